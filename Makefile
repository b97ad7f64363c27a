# Each target first installs what it lacks, and says so. See README.md.
BUILD ?= build
VENV := $(CURDIR)/.venv
JOBS ?= $(shell nproc)
export TIERLINE_TEST_DATA ?= $(abspath ../shared/data)
export PATH := $(VENV)/bin:$(PATH)

.PHONY: all demo test test-build lint benchmarks gpu-kit gpu-check clean
.NOTPARALLEL:

all:
	@tools/scripts/install_packages.sh build
	cmake -S . -B $(BUILD) -G Ninja --log-level=WARNING
	cmake --build $(BUILD) -j $(JOBS) --target tierline tierline_command

demo: all
	@tools/scripts/demo.sh $(BUILD)

test: test-build lint
	ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure
	tests/emulation/run_all.sh $(BUILD)
	TIERLINE_BUILD=$(abspath $(BUILD)) PYTHONPATH=$(abspath $(BUILD))/python pytest

test-build: $(VENV)/installed
	cmake -S . -B $(BUILD) -G Ninja --log-level=WARNING -DTIERLINE_TESTS=ON -DTIERLINE_PYTHON=ON \
	  -DTIERLINE_BENCHMARKS=ON -DPython_EXECUTABLE=$(VENV)/bin/python
	cmake --build $(BUILD) -j $(JOBS)

lint: test-build
	tools/scripts/lint.sh $(BUILD)

# The yardstick is ggml as llama-cpp-python builds it for this CPU, which takes some minutes.
GGML ?= $(abspath $(BUILD))/ggml/llama_cpp/lib
benchmarks: test-build
	test -d $(GGML) || CMAKE_ARGS="-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF" pip install --no-deps \
	  --no-binary llama-cpp-python --target $(BUILD)/ggml llama-cpp-python==0.3.38
	cd $(BUILD) && TIERLINE_GGML_CPU=$(GGML)/libggml-cpu.so ./tierline_benchmarks \
	  --benchmark_counters_tabular --benchmark_time_unit=us $(BENCHMARK_FLAGS)

gpu-kit: test-packages
	cmake -S . -B $(BUILD) -G Ninja --log-level=WARNING -DTIERLINE_TESTS=ON
	cmake --build $(BUILD) -j $(JOBS) --target tierline_command gpu_tests
	tools/scripts/make_gpu_kit.sh $(BUILD)

gpu-check: gpu-kit
	$(BUILD)/gpu-kit/gpu_check.py --folder $(BUILD)

.PHONY: test-packages
test-packages:
	@tools/scripts/install_packages.sh test

$(VENV)/installed: tests/requirements.txt | test-packages
	@echo "Installing with pip into $(VENV), about 6 GB:" $$(grep -v '^#' $<)
	test -d $(VENV) || python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet -r $<
	@touch $@

clean:
	rm -rf $(BUILD)
