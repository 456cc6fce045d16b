# aarch64 Linux from an x86-64 machine. The root's Makefile includes this. The tools come from conda-forge, by micromamba.
#
# make aarch64       target/aarch64-unknown-linux-gnu/release/libmixprec.so; CUDA=0 works too
# make lint-aarch64  clippy for that target
# make test-aarch64  the CPU kernels' tests under qemu; ARGS='strips::' picks other cases of the suite

AARCH64 := aarch64-unknown-linux-gnu
CROSS_TOOLS ?= .tools/aarch64
CROSS_PREFIX := $(abspath $(CROSS_TOOLS))
CROSS_GNU := $(CROSS_PREFIX)/bin/aarch64-conda-linux-gnu
QEMU := $(CROSS_PREFIX)/bin/qemu-execve-aarch64
# Some that reach each kernel, since the whole suite would take hours.
KERNEL_CASES := strips:: blockwise:: encoder_edges:: formats:: gemm::every_type attention::narrow_heads \
    attention::pages_of_any norms::rms rotary::any both_gates flush_to_zero

# QEMU_EXECVE has a test's child processes emulated too.
CROSS_CARGO = PATH="$(CROSS_PREFIX)/bin:$$PATH" \
    CXX_$(subst -,_,$(AARCH64))=$(CROSS_GNU)-g++ \
    CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=$(CROSS_GNU)-gcc \
    CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER=$(QEMU) \
    QEMU_EXECVE=$(QEMU) QEMU_LD_PREFIX=$(CROSS_PREFIX)/aarch64-conda-linux-gnu/sysroot \
    QEMU_SET_ENV=LD_LIBRARY_PATH=$$(dirname $$($(CROSS_GNU)-gcc -print-file-name=libgcc_s.so.1)) \
    $(CROSS_PREFIX)/bin/cargo
CROSS_FLAGS := --release --locked --target $(AARCH64)

.PHONY: aarch64 lint-aarch64 test-aarch64

$(CROSS_TOOLS)/installed:
	micromamba create --yes --quiet --prefix $(CROSS_PREFIX) --override-channels --channel conda-forge \
	    rust=1.94 rust-std-$(AARCH64)=1.94 gxx_impl_linux-aarch64=14 qemu-execve-aarch64
	touch $@

aarch64: $(CROSS_TOOLS)/installed $(TOOLCHAIN)
	$(PROGRESS) $(CROSS_CARGO) build $(CROSS_FLAGS) $(FEATURES)

lint-aarch64: $(CROSS_TOOLS)/installed $(TOOLCHAIN)
	$(PROGRESS) $(CROSS_CARGO) clippy $(CROSS_FLAGS) $(FEATURES) --all-targets -- -D warnings

test-aarch64: $(CROSS_TOOLS)/installed
	$(CROSS_CARGO) test $(CROSS_FLAGS) --no-default-features --lib -- runtime::cpu::simd base::
	set -e; for cases in $(or $(ARGS),$(KERNEL_CASES)); do \
	    $(CROSS_CARGO) test $(CROSS_FLAGS) --no-default-features --test suite -- $$cases; \
	done
