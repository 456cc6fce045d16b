# make         target/release/libmixprec.so and libmixprec.a
# make demo    dequantize a checkpoint from C; CHECKPOINT=path picks another file or model folder
# make test    every test; those that need a GPU are skipped without one
# make lint    formatters, linters and the type checker
# make header  regenerate include/mixprec.h
# make bundle  target/bundle: the library, tests and benchmarks, for a GPU machine with no Rust and no network
#
# CUDA=0 builds for the CPU alone. docs/building.md has the other settings.

CARGO ?= cargo
PYTHON ?= python3
CFLAGS ?= -O2
CHECKPOINT ?= tests/data/checkpoint.safetensors

RELEASE := target/release
PROGRAMS := $(patsubst %.c,target/c/%,$(wildcard examples/*.c benches/*.c))
C_SOURCES := $(shell find cuda examples benches tests -name '*.c' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh')
LINTERS := .tools/lint
FETCHED_NVCC := .tools/cuda/nvidia/cu13/bin/nvcc
FOUND_NVCC := $(or $(NVCC),$(shell command -v nvcc),$(wildcard $(CUDA_HOME:%=%/bin/nvcc) $(CUDA_PATH:%=%/bin/nvcc) /usr/local/cuda/bin/nvcc))

ifeq ($(CUDA),0)
FEATURES := --no-default-features
else ifeq ($(FOUND_NVCC),)
TOOLCHAIN := $(FETCHED_NVCC)
endif

# Shared by every Cargo profile and by clippy, so that a kernel is compiled once.
export MIXPREC_KERNEL_CACHE ?= $(CURDIR)/target/kernels

.PHONY: library programs demo test lint format header bundle clean

library: $(TOOLCHAIN)
	$(CARGO) build --release --locked $(FEATURES)
	ln -sf libmixprec.so $(RELEASE)/libmixprec.so.1

$(FETCHED_NVCC):
	$(PYTHON) scripts/fetch.py .tools/cuda 'cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]==13.0.*'

programs: $(PROGRAMS)

# The first run path serves the checkout, and the second the bundle.
target/c/%: %.c include/mixprec.h $(wildcard examples/*.h) | library
	@mkdir -p $(@D)
	$(CC) -std=c99 -Wall -Wextra -pedantic $(CFLAGS) -Iinclude $< -o $@ -L$(RELEASE) -lmixprec -ldl -lm \
	    -Wl,-rpath,'$$ORIGIN/../../release:$$ORIGIN/..'

demo: target/c/examples/dequantize
	$< "$(CHECKPOINT)"

test: library programs
	$(CARGO) test --release --locked $(FEATURES) $(if $(FEATURES),,--workspace)
	set -e; for example in $(filter target/c/examples/%,$(PROGRAMS)); do $$example; done

$(LINTERS)/installed: scripts/linters.txt
	$(PYTHON) scripts/fetch.py $(LINTERS) -r $<
	touch $@

lint format: export PYTHONPATH := $(CURDIR)/$(LINTERS)

lint: $(TOOLCHAIN) $(LINTERS)/installed
	$(CARGO) fmt --all --check
	$(CARGO) clippy --release --locked --workspace --all-targets -- -D warnings
	$(CARGO) clippy --release --locked --no-default-features -- -D warnings
	$(LINTERS)/clang_format/data/bin/clang-format --dry-run --Werror $(C_SOURCES)
	$(LINTERS)/bin/ruff check
	$(LINTERS)/bin/ruff format --check
	$(PYTHON) -m mypy

format: $(LINTERS)/installed
	$(CARGO) fmt --all
	$(LINTERS)/clang_format/data/bin/clang-format -i $(C_SOURCES)
	$(LINTERS)/bin/ruff format

header:
	MIXPREC_UPDATE_HEADER=1 $(CARGO) check --release --locked --no-default-features

bundle: library programs
	$(CARGO) test --release --locked $(FEATURES) --test suite --no-run --message-format=json | $(PYTHON) scripts/bundle.py

clean:
	$(CARGO) clean
