# Each target first installs what it lacks, and says so. See README.md.
BUILD ?= build
VENV := $(CURDIR)/.venv
JOBS ?= $(shell nproc)
export TIERLINE_TEST_DATA ?= $(abspath ../shared/data)
export PATH := $(VENV)/bin:$(PATH)

.PHONY: all install package host plugin chat demo test test-build lint fuzz benchmarks gpu-kit gpu-check clean
# Only steps that leave a core idle run side by side.
ifndef SIDE_BY_SIDE
.NOTPARALLEL:
endif

all:
	@tools/scripts/install_packages.sh build
	cmake -S . -B $(BUILD) -G Ninja --log-level=WARNING
	cmake --build $(BUILD) -j $(JOBS) --target tierline tierline_command

PREFIX ?= /usr/local
install: all
	cmake --install $(BUILD) --prefix $(PREFIX)

package: all
	@tools/scripts/install_packages.sh package
	cd $(BUILD) && cpack

demo: all
	@tools/scripts/demo.sh $(BUILD)

# LLAMA is a checkout of llama.cpp whose build folder has llama-server. Without one, a pinned one is built.
LLAMA_BUILD ?= $(abspath $(if $(LLAMA),$(LLAMA)/build,$(BUILD)/host/build))
host:
	@tools/scripts/install_packages.sh host
	@test -n "$(LLAMA)" -o -x $(LLAMA_BUILD)/bin/llama-server || tools/scripts/build_host.sh $(BUILD)/host

plugin: host
	cmake -S . -B $(BUILD) -G Ninja --log-level=WARNING -DTIERLINE_LLAMA_BUILD=$(LLAMA_BUILD)
	cmake --build $(BUILD) -j $(JOBS) --target tierline_command ggml-tierline

chat: plugin $(VENV)/installed
	@tools/scripts/chat.sh $(BUILD)

test: test-build lint
	ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure
	$(MAKE) -j 2 --output-sync=target --no-print-directory SIDE_BY_SIDE=1 emulated-tests python-tests

emulated-tests:
	tests/emulation/run_all.sh $(BUILD)

python-tests:
	TIERLINE_BUILD=$(abspath $(BUILD)) PYTHONPATH=$(abspath $(BUILD))/python pytest

test-build: test-packages
	$(MAKE) -j 2 --no-print-directory SIDE_BY_SIDE=1 $(VENV)/installed host
	cmake -S . -B $(BUILD) -G Ninja --log-level=WARNING -DTIERLINE_TESTS=ON -DTIERLINE_PYTHON=ON \
	  -DTIERLINE_BENCHMARKS=ON -DPython_EXECUTABLE=$(VENV)/bin/python \
	  -DTIERLINE_LLAMA_BUILD=$(LLAMA_BUILD)
	cmake --build $(BUILD) -j $(JOBS)

lint: test-build
	tools/scripts/lint.sh $(BUILD)

# FUZZERS may name some of those in tests/fuzz.
FUZZ_SECONDS ?= 600
fuzz:
	@tools/scripts/install_packages.sh fuzz
	CC=clang-19 CXX=clang++-19 cmake -S . -B $(BUILD)/fuzz -G Ninja --log-level=WARNING -DTIERLINE_TESTS=ON \
	  -DTIERLINE_CUDA=OFF -DCMAKE_BUILD_TYPE=Fuzz \
	  -DCMAKE_CXX_FLAGS="-O1 -g1 -DNDEBUG -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all"
	cmake --build $(BUILD)/fuzz -j $(JOBS) --target fuzzers
	tests/fuzz/run_all.sh $(BUILD)/fuzz $(FUZZ_SECONDS) $(FUZZERS)

# The yardstick is the host's ggml.
benchmarks: test-build
	cd $(BUILD) && TIERLINE_GGML_CPU=$(LLAMA_BUILD)/bin/libggml-cpu.so ./tierline_benchmarks \
	  --benchmark_counters_tabular --benchmark_time_unit=us $(BENCHMARK_FLAGS)

gpu-kit: test-packages
	cmake -S . -B $(BUILD) -G Ninja --log-level=WARNING -DTIERLINE_TESTS=ON
	cmake --build $(BUILD) -j $(JOBS) --target tierline_command gpu_tests
	tools/scripts/make_gpu_kit.sh $(BUILD)

gpu-check: gpu-kit
	$(BUILD)/gpu-kit/gpu_check.py --folder $(BUILD)

.PHONY: test-packages emulated-tests python-tests
test-packages:
	@tools/scripts/install_packages.sh test

$(VENV)/installed: tests/requirements.txt | test-packages
	@echo "Installing with pip into $(VENV), about 6 GB:" $$(grep -v '^#' $<)
	test -d $(VENV) || python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet -r $<
	@touch $@

clean:
	rm -rf $(BUILD)
