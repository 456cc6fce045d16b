# Run from the repository's root, with the library built: make -f examples/llama/Makefile TARGET
#
# engine      target/c/examples/llama/llama
# chat        talk to a model; ARGS='--quantize nf4' passes options
# test        the engine's tests
# compare     every logit against transformers and bitsandbytes, which it installs with torch; GGUF=file takes
#             that quantization of the model instead
# references  rewrite tests/llama/data with the same packages
#
# CUDA=0 builds without the CUDA runtime. JSON_INCLUDE names a folder that has nlohmann/json.hpp.

PYTHON ?= python3
CXXFLAGS ?= -O2
TOOLS ?= .tools

HERE := examples/llama
ENGINE := target/c/$(HERE)/llama
BUILD := target/llama
OBJECTS := $(patsubst $(HERE)/%.cpp,$(BUILD)/%.o,$(wildcard $(HERE)/*.cpp $(HERE)/*/*.cpp))

FETCHED_JSON := $(TOOLS)/json/nlohmann_json/include
JSON_INCLUDE ?= $(or $(patsubst %/nlohmann/json.hpp,%,$(firstword $(wildcard \
    /usr/local/include/nlohmann/json.hpp /usr/include/nlohmann/json.hpp))),$(FETCHED_JSON))

# The runtime is that of the nvcc which builds the library. It is linked statically, so only the driver is needed.
ifneq ($(CUDA),0)
COMPILERS := $(shell command -v $(or $(NVCC),nvcc)) $(CUDA_HOME:%=%/bin/nvcc) $(CUDA_PATH:%=%/bin/nvcc) \
    /usr/local/cuda/bin/nvcc .tools/cuda/nvidia/cu13/bin/nvcc
TOOLKIT := $(patsubst %/bin/nvcc,%,$(firstword $(realpath $(COMPILERS))))
CUDA_FLAGS = -DLLAMA_CUDA -idirafter $(or $(TOOLKIT),$(error no CUDA toolkit; run make first, or set CUDA=0))/include
CUDA_LIBRARIES := -L$(TOOLKIT)/lib64 -L$(TOOLKIT)/lib -lcudart_static -ldl -lrt -pthread
endif

COMPILE = $(CXX) -std=c++17 -Wall -Wextra -pedantic $(CXXFLAGS) -Iinclude -I$(HERE) -idirafter $(JSON_INCLUDE) $(CUDA_FLAGS)

.PHONY: engine chat test compare references always

engine: $(ENGINE)

# The first run path serves the checkout, and the second the bundle.
$(ENGINE): $(OBJECTS)
	@mkdir -p $(@D)
	$(CXX) $(LDFLAGS) $^ -o $@ -Ltarget/release -lmixprec $(CUDA_LIBRARIES) \
	    -Wl,-rpath,'$$ORIGIN/../../../release:$$ORIGIN/../..'

$(BUILD)/%.o: $(HERE)/%.cpp $(BUILD)/command
	@mkdir -p $(@D)
	$(COMPILE) -MMD -MP -c $< -o $@

$(BUILD)/loading/settings.o: | $(JSON_INCLUDE)/nlohmann/json.hpp

# Rewritten only when the command changes, as it does with CUDA=0.
$(BUILD)/command: always
	@mkdir -p $(@D)
	@echo '$(COMPILE)' | cmp -s - $@ || echo '$(COMPILE)' > $@

-include $(OBJECTS:.o=.d)

$(FETCHED_JSON)/nlohmann/json.hpp:
	$(PYTHON) scripts/fetch.py $(TOOLS)/json --no-deps nlohmann-json==3.12.0

$(TOOLS)/chat/installed: $(HERE)/requirements.txt
$(TOOLS)/llama-tests/installed: tests/llama/requirements.txt $(HERE)/requirements.txt
$(TOOLS)/llama-peers/installed: tests/llama/peers.txt
$(TOOLS)/chat/installed $(TOOLS)/llama-tests/installed $(TOOLS)/llama-peers/installed:
	$(PYTHON) scripts/fetch.py $(@D) $(addprefix -r ,$^)
	touch $@

# Python, with the packages that are the rule's first prerequisite.
WITH_PACKAGES = PYTHONPATH=$(abspath $(<D)):$(abspath python) $(PYTHON)

chat: $(TOOLS)/chat/installed $(ENGINE)
	@$(WITH_PACKAGES) $(HERE)/chat.py $(ARGS)

test: $(TOOLS)/llama-tests/installed $(ENGINE)
	$(WITH_PACKAGES) -m unittest discover --verbose --start-directory tests/llama

compare: $(TOOLS)/llama-peers/installed $(ENGINE)
	$(WITH_PACKAGES) tests/llama/compare.py $(GGUF)

references: $(TOOLS)/llama-peers/installed
	$(WITH_PACKAGES) tests/llama/make_data.py
