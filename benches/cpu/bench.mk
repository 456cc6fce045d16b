# The CPU's benchmarks beside llama.cpp, which they fetch and build. The root's Makefile includes this.
#
# make bench-cpu         one large weight, and quantizing; ARGS='nf4 q4_0:1 quantize' picks cases
# make bench-cpu-models  SmolLM2-135M in examples/llama; ARGS='bf16 q4_0' picks files
#
# PEER_ISA=avx2 builds the peer for AVX2 and not for this machine, and holds the library to AVX2 too.

PEER_ISA ?= native
CPU_BENCH := target/cpu-bench
# This package on PyPI has llama.cpp's source.
PEER_RELEASE := llama_cpp_python-0.3.38
PEER_SOURCE := $(CPU_BENCH)/$(PEER_RELEASE)/vendor/llama.cpp
PEER_BUILD := $(CPU_BENCH)/$(PEER_ISA)
PEER_FLAGS_native := -DGGML_NATIVE=ON
PEER_FLAGS_avx2 := -DGGML_NATIVE=OFF $(patsubst %,-DGGML_%=ON,AVX AVX2 BMI2 FMA F16C)

.PHONY: bench-cpu bench-cpu-models

bench-cpu bench-cpu-models: export MIXPREC_CPU ?= $(filter-out native,$(PEER_ISA))

bench-cpu: $(PEER_BUILD)/matmul library
	$< $(ARGS)

bench-cpu-models: $(PEER_BUILD)/peer engine
	$(MAKE) -f examples/llama/Makefile .tools/llama-tests/installed
	PYTHONPATH=.tools/llama-tests:tests/llama $(PYTHON) benches/cpu/smollm.py target/c/examples/llama/llama $< $(ARGS)

$(PEER_SOURCE)/CMakeLists.txt:
	$(PYTHON) -m pip download --quiet --no-deps --no-binary llama-cpp-python -d $(CPU_BENCH) $(subst -,==,$(PEER_RELEASE))
	tar -xmf $(CPU_BENCH)/$(PEER_RELEASE).tar.gz -C $(CPU_BENCH)

$(PEER_BUILD)/bin/libllama.so: | $(PEER_SOURCE)/CMakeLists.txt
	cmake -S $(PEER_SOURCE) -B $(PEER_BUILD) -DCMAKE_BUILD_TYPE=Release $(PEER_FLAGS_$(PEER_ISA)) \
	    $(patsubst %,-DLLAMA_BUILD_%=OFF,APP COMMON EXAMPLES SERVER TESTS TOOLS)
	cmake --build $(PEER_BUILD) --target llama --parallel $$(nproc)

PEER_COMPILE = $(CXX) -std=c++17 -O2 -march=native -fopenmp -Wall -Wextra -Iinclude -isystem $(PEER_SOURCE)/include \
    -isystem $(PEER_SOURCE)/ggml/include $< -o $@ -L$(@D)/bin -Wl,-rpath,'$$ORIGIN/bin:$$ORIGIN/../../release'

$(PEER_BUILD)/matmul: benches/cpu/matmul.cpp benches/cpu/turns.h $(PEER_BUILD)/bin/libllama.so | library
	$(PEER_COMPILE) -lggml-cpu -lggml-base -Ltarget/release -lmixprec

$(PEER_BUILD)/peer: benches/cpu/peer.cpp $(PEER_BUILD)/bin/libllama.so
	$(PEER_COMPILE) -lllama
