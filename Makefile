# make          target/release/libmixprec.so and libmixprec.a
# make demo     dequantize a checkpoint from C; CHECKPOINT=path picks another file or model folder
# make chat     talk to a small language model through examples/llama
# make install  into PREFIX, by default /usr/local; DESTDIR and LIBDIR work too
# make dist     target/dist/mixprec-*.tar.gz: the installed files, to unpack anywhere
# make wheel    target/dist/mixprec-*.whl: the Python package, with the library inside
# make spills   check that no kernel spills registers on any of the archive's GPUs
# make test     every test; those that need a GPU, or a tool that is missing, are skipped
# make lint     formatters, linters and the type checker
# make header   regenerate include/mixprec.h, and the generated parts of the C++ and Python layers
# make freeze   freeze that header, the exports and the solver names, unless that breaks a release and FORCE is not 1
# make hashes   a hash of each kernel's machine code; with SINCE=an earlier output, only those that changed
# make plans    plans, statuses and the CPU's bits for a grid of calls; takes SINCE too, and LIBRARY=another build
# make bundle   target/bundle: the library, tests and benchmarks, for a GPU machine with no Rust and no network
#
# scripts/aarch64.mk and benches/cpu/bench.mk have the targets for aarch64 and for the CPU's benchmarks.
# CUDA=0 builds for the CPU alone. docs/building.md has the other settings.

CARGO ?= cargo
PYTHON ?= python3
CFLAGS ?= -O2
CHECKPOINT ?= tests/data/checkpoint.safetensors
PREFIX ?= /usr/local
LIBDIR ?= lib
DIST ?= target/dist
DIST_ARCHS ?= $(or $(MIXPREC_CUDA_ARCHS),75 80 89 90 100 120)

RELEASE := target/release
PROGRAMS := $(patsubst %.c,target/c/%,$(wildcard examples/*.c benches/*.c))
C_SOURCES := $(shell find cuda examples benches scripts tests \( -name node_modules -o -name target \) -prune -o -path tests/abi/frozen -prune -o \
    -regextype posix-extended -regex '.*\.(c|h|cpp|hpp|cu|cuh)' -print) \
    $(filter-out %/enums.hpp %/operations.hpp,$(wildcard include/*.hpp include/mixprec/*.hpp))
# No `mod` line that `cargo fmt` can see leads to these.
UNLISTED_RUST := $(wildcard tests/packaging/*.rs) examples/candle/main.rs $(wildcard src/format/*.rs)
JAVASCRIPT := examples/dlopen/node
LLAMA := examples/llama/Makefile
LINTERS := .tools/lint
TESTERS := .tools/test
PACKERS := .tools/pack
TORCH := .tools/torch
PORTABLE := target/portable/libmixprec.so
CUOBJDUMP := .tools/cuobjdump
FETCHED_NVCC := .tools/cuda/nvidia/cu13/bin/nvcc
MINIMUM_NVCC := 12.6
SYSTEM_NVCCS := $(shell command -v nvcc) $(wildcard $(CUDA_HOME:%=%/bin/nvcc) $(CUDA_PATH:%=%/bin/nvcc) /usr/local/cuda/bin/nvcc)
new_enough = $(shell { echo $(MINIMUM_NVCC); $1 --version | sed -n 's/.*release \([0-9.]*\),.*/\1/p'; } | sort -CV && echo $1)
FOUND_NVCC := $(or $(NVCC),$(firstword $(foreach nvcc,$(SYSTEM_NVCCS),$(call new_enough,$(nvcc)))))

ifeq ($(CUDA),0)
FEATURES := --no-default-features
else ifeq ($(FOUND_NVCC),)
TOOLCHAIN := $(FETCHED_NVCC)
USED_NVCC := $(abspath $(FETCHED_NVCC))
else
USED_NVCC := $(if $(findstring /,$(FOUND_NVCC)),$(abspath $(firstword $(FOUND_NVCC))),$(FOUND_NVCC))
endif

# Shared by every Cargo profile and by clippy, so that a kernel is compiled once.
export MIXPREC_KERNEL_CACHE ?= $(CURDIR)/target/kernels
# Gives the build script a way round Cargo to standard error, for a line per kernel file.
PROGRESS := MIXPREC_PROGRESS_FD=9 9>&2

.PHONY: library programs engine demo chat install portable dist wheel spills test test-rust test-programs test-clients test-torch lint format header freeze hashes plans bundle clean

library: $(TOOLCHAIN)
	$(PROGRESS) $(CARGO) build --release --locked $(FEATURES) $(addprefix --features=,$(CARGO_FEATURES))
	ln -sf libmixprec.so $(RELEASE)/libmixprec.so.1
	ln -sf ../../$(RELEASE)/libmixprec.so python/mixprec/libmixprec.so.1

$(FETCHED_NVCC):
	$(PYTHON) scripts/fetch.py .tools/cuda 'cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]==13.0.*'

programs: $(PROGRAMS) engine

engine chat: library
	$(MAKE) -f $(LLAMA) $@

# The first run path serves the checkout, and the second the bundle.
target/c/%: %.c include/mixprec.h $(wildcard examples/*.h) | library
	@mkdir -p $(@D)
	$(CC) -std=c99 -Wall -Wextra -pedantic $(CFLAGS) -Iinclude $< -o $@ -L$(RELEASE) -lmixprec -ldl -lm \
	    -Wl,-rpath,'$$ORIGIN/../../release:$$ORIGIN/..'

demo: target/c/examples/dequantize
	$< "$(CHECKPOINT)"

# Under sudo it builds nothing: root may have no Rust, and would leave files of its own in target/.
install: $(if $(SUDO_USER),,library)
	$(PYTHON) -B scripts/install.py --prefix "$(PREFIX)" --libdir "$(LIBDIR)" --destdir "$(DESTDIR)"

portable dist wheel spills: export MIXPREC_CUDA_ARCHS := $(DIST_ARCHS)

spills: $(TOOLCHAIN)
	$(PROGRESS) $(CARGO) test --release --locked --lib no_kernel_spills

portable: library $(PACKERS)/installed
	ZIG_GLOBAL_CACHE_DIR="$(abspath target/portable/cache)" $(PYTHON) scripts/portable.py $(PACKERS)/ziglang/zig $(PORTABLE)

dist: portable
	$(PYTHON) scripts/dist.py "$(DIST)" $(PORTABLE) --cargo "$(CARGO)" --nvcc "$(USED_NVCC)"

wheel: portable
	rm -f "$(DIST)"/mixprec-*.whl
	MIXPREC_WHEEL_LIBRARY=$(PORTABLE) PYTHONPATH="$(abspath $(PACKERS))" $(PYTHON) -m hatchling build -t wheel -d "$(DIST)"

# The Rust tests and the rest each keep about one core busy, so they run side by side.
test: $(TOOLCHAIN)
	@mkdir -p target
	$(MAKE) test-rust > target/test-rust.log 2>&1 & rust=$$!; \
	$(MAKE) programs test-clients test-torch test-programs; rest=$$?; \
	wait $$rust; rust=$$?; cat target/test-rust.log; exit $$((rust || rest))

# In a folder of its own, since other tests use Cargo meanwhile. Optimizing the unit tests would take longer than they do.
CARGO_TEST = $(CARGO) test --release --locked --target-dir target/tests $(FEATURES) $(if $(FEATURES),,--workspace)
test-rust: $(TOOLCHAIN)
	$(CARGO_TEST) --test '*'
	$(CARGO_TEST) --doc
	$(CARGO_TEST) --lib --config profile.release.package.mixprec.opt-level=0

test-programs: programs
	set -e; for example in $(filter target/c/examples/%,$(PROGRAMS)); do $$example; done
	$(MAKE) -f $(LLAMA) test

test-clients: library $(TESTERS)/installed
	PYTHONPATH="$(abspath $(TESTERS))" MIXPREC_TEST_NVCC="$(USED_NVCC)" $(PYTHON) -m pytest $(PYTEST_FLAGS)

# TORCH_PYTHON names a Python that has torch and tests/torch/requirements.txt. Otherwise micromamba makes one, since
# conda-forge's torch for the CPU is a fifteenth of the download that pip's is.
ifneq ($(TORCH_PYTHON)$(shell command -v micromamba)$(MIXPREC_REQUIRE_TOOLS),)
test-torch: library $(if $(TORCH_PYTHON),,$(TORCH)/installed)
	MIXPREC_TEST_SOURCES=$(TORCH) $(or $(TORCH_PYTHON),$(TORCH)/bin/python) -m pytest tests/torch $(PYTEST_FLAGS)
else
test-torch:
	@echo "skipped the tests of mixprec.torch: set TORCH_PYTHON, or install micromamba"
endif

$(TORCH)/installed: tests/torch/requirements.txt
	rm -rf $(@D)
	micromamba create --quiet --yes --prefix "$(abspath $(@D))" -c conda-forge python=3.12 pip 'pytorch=2.13.*=cpu_generic*'
	$(@D)/bin/python -m pip install --quiet -r $<
	$(@D)/bin/python -m pip download --quiet --no-deps --no-build-isolation -d $(@D) pytorch-fast-transformers==0.4.0
	touch $@

$(LINTERS)/installed: scripts/linters.txt
$(TESTERS)/installed: scripts/testers.txt
$(PACKERS)/installed: scripts/packers.txt
$(LINTERS)/installed $(TESTERS)/installed $(PACKERS)/installed:
	$(PYTHON) scripts/fetch.py $(@D) -r $<
	touch $@

lint format: export PYTHONPATH := $(CURDIR)/$(LINTERS)

ifneq ($(shell command -v npm)$(MIXPREC_REQUIRE_TOOLS),)
lint format: $(JAVASCRIPT)/node_modules/.package-lock.json
BIOME = npm run --silent --prefix $(JAVASCRIPT) $@
else
BIOME = @echo "skipped the JavaScript: npm is not installed"
endif

$(JAVASCRIPT)/node_modules/.package-lock.json: $(JAVASCRIPT)/package-lock.json
	cd $(JAVASCRIPT) && npm ci

lint: $(TOOLCHAIN) $(LINTERS)/installed
	$(CARGO) fmt --all --check
	rustfmt --edition 2024 --check $(UNLISTED_RUST)
	$(PROGRESS) $(CARGO) clippy --release --locked --workspace --all-targets -- -D warnings
	$(CARGO) clippy --release --locked --no-default-features --features=mistralrs-fp8 -- -D warnings
	$(LINTERS)/clang_format/data/bin/clang-format --dry-run --Werror $(C_SOURCES)
	$(LINTERS)/bin/ruff check
	$(LINTERS)/bin/ruff format --check
	$(PYTHON) -m mypy
	$(BIOME)

format: $(LINTERS)/installed
	$(CARGO) fmt --all
	rustfmt --edition 2024 $(UNLISTED_RUST)
	$(LINTERS)/clang_format/data/bin/clang-format -i $(C_SOURCES)
	$(LINTERS)/bin/ruff format
	$(BIOME)

header:
	MIXPREC_UPDATE_HEADER=1 $(CARGO) check --release --locked --no-default-features

freeze: header library
	$(PYTHON) scripts/freeze.py $(if $(filter 1,$(FORCE)),--force)

$(CUOBJDUMP):
	@$(PYTHON) scripts/fetch.py $@ 'nvidia-cuda-cuobjdump==13.2.*'

hashes: $(TOOLCHAIN) $(CUOBJDUMP)
	@$(PROGRESS) $(CARGO) check --release --locked --message-format=json-render-diagnostics | \
	    $(PYTHON) scripts/machine_code.py $(CUOBJDUMP) $(SINCE)

# Only the record goes to standard output.
plans:
	@$(if $(LIBRARY),,$(MAKE) --no-print-directory library >&2)
	@MIXPREC_LIBRARY="$(abspath $(or $(LIBRARY),$(RELEASE)/libmixprec.so))" PYTHONPATH=python \
	    $(PYTHON) scripts/plans/record.py $(SINCE)

bundle: library programs
	$(CARGO) test --release --locked $(FEATURES) --test suite --no-run --message-format=json | $(PYTHON) scripts/bundle.py

clean:
	$(CARGO) clean

include scripts/aarch64.mk benches/cpu/bench.mk
