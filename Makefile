# Each target sets up what it needs, then hands over to CMake or a script.

BUILD ?= build
PREFIX ?= /usr/local
TOOLS := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/proa
PEERS ?= $(TOOLS)/peers
ARROW ?= $(TOOLS)/arrow
CLIENTS ?= $(TOOLS)/clients
NANOBIND ?= $(TOOLS)/nanobind
PYTHON ?= /usr/bin/python3
export PROA_ARROW := $(ARROW)
export PROA := $(abspath $(BUILD))/proa

.PHONY: all configure configure-python python arrow cudnn peers test test-arm test-cudnn test-wheel sanitize sanitize-threads fuzz lint parity bench bundle demo install clean
.NOTPARALLEL:

# Without Apache Arrow, all works but Parquet and Arrow files.
all: configure
	@scripts/install-arrow.sh $(ARROW) || echo "warning: this build cannot read Parquet or Arrow files" >&2
	cmake --build $(BUILD) --target proa

# After the first time, Ninja configures again when a CMake file changes or a source is added.
configure: $(BUILD)/packages.stamp
$(BUILD)/packages.stamp: scripts/install-packages.sh CMakePresets.json
	@scripts/install-packages.sh build
	@cmake --preset $(or $(PRESET),release) -B $(BUILD) -DPROA_ARROW=$(ARROW) --log-level=WARNING >/dev/null
	@touch $@

arrow:
	@scripts/install-arrow.sh $(ARROW)

cudnn: configure
	@scripts/install-cudnn-frontend.sh $(TOOLS)/cudnn-frontend
	@cmake -B $(BUILD) -DPROA_CUDNN_FRONTEND=$(TOOLS)/cudnn-frontend --log-level=WARNING >/dev/null
	cmake --build $(BUILD) --target proa proa_cudnn

test-cudnn: cudnn
	cmake --build $(BUILD) --target cudnn_plans_test
	$(BUILD)/cudnn_plans_test

# The package is then in $(BUILD)/python, for PYTHONPATH.
configure-python: $(BUILD)/python.stamp
$(BUILD)/python.stamp: $(BUILD)/packages.stamp scripts/install-nanobind.sh
	@scripts/install-nanobind.sh $(NANOBIND)
	@cmake -B $(BUILD) -DPROA_PYTHON=ON -DPython_EXECUTABLE=$(PYTHON) \
	  -Dnanobind_DIR=$(NANOBIND)/nanobind/cmake --log-level=WARNING >/dev/null
	@touch $@

python: configure-python
	cmake --build $(BUILD) --target python

peers:
	@scripts/install-peers.sh $(PEERS)

# An interpreter cannot load a module that was built with the sanitizers.
test: arrow $(if $(PRESET),configure,configure-python)
	@scripts/install-packages.sh test
	@scripts/install-disassembler.sh $(TOOLS)/disassembler
	cmake --build $(BUILD)
	ctest --test-dir $(BUILD) --output-on-failure --no-tests=error -j 2
	@scripts/install-clients.sh $(CLIENTS)
	PYTHONPATH=$(CLIENTS):$(abspath $(BUILD))/python /usr/bin/python3 -m pytest -q -n 2 \
	  $(if $(PRESET),,tests/python) tests/e2e

# QEMU's "max" has the dot product and bfloat16 extensions, and a Cortex-A57 has neither.
test-arm: export PROA_ARM_ROOT := $(TOOLS)/arm-root
test-arm: QEMU = qemu-aarch64 -L $(PROA_ARM_ROOT)
test-arm:
	@scripts/install-packages.sh build
	@scripts/install-packages.sh arm
	@scripts/install-arm-root.sh $(PROA_ARM_ROOT)
	@cmake --preset release -B build-arm --toolchain cmake/Arm.cmake --log-level=WARNING >/dev/null
	cmake --build build-arm --target proa device_test check_test
	$(QEMU) -cpu max build-arm/device_test --gtest_brief=1
	$(QEMU) -cpu cortex-a57 build-arm/device_test --gtest_brief=1 --gtest_filter='*Int8*'
	$(QEMU) -cpu max build-arm/check_test --gtest_brief=1 --gtest_filter='OpTable.*-*FiniteDifferences*'
	printf '#!/bin/sh\nexec $(QEMU) -cpu max %s "$$@"\n' $(abspath build-arm/proa) >build-arm/emulated
	chmod +x build-arm/emulated
	PROA=$(abspath build-arm/emulated) /usr/bin/python3 -m pytest -q tests/e2e/test_narrow_products.py \
	  tests/e2e/test_precision.py -k 'llama- or resumes or a_cpu'

test-wheel:
	@scripts/test-wheel.sh

sanitize:
	$(MAKE) test PRESET=sanitizers BUILD=build-sanitizers

# ThreadSanitizer cannot start where addresses are widely randomized.
sanitize-threads: configure
	cmake --build $(BUILD) --target scheduler_threads
	setarch -R $(BUILD)/scheduler_threads

# FUZZ names the targets; by default, all of them.
FUZZ_SECONDS ?= 60
fuzz:
	@scripts/install-packages.sh fuzz
	$(MAKE) configure PRESET=fuzz BUILD=build-fuzz
	cmake --build build-fuzz --target proa_fuzz
	cd build-fuzz && for target in $(or $(FUZZ),$$(./proa_fuzz)); do \
	  PROA_NUM_THREADS=1 ./proa_fuzz $$target -max_total_time=$(FUZZ_SECONDS) -timeout=60 || exit 1; \
	done

lint: arrow python  # The type checker reads the generated stubs.
	@scripts/install-packages.sh lint
	/usr/bin/python3 scripts/lint.py --build $(BUILD) --tools $(TOOLS) $(ARGS)

parity: all peers
	@scripts/install-packages.sh speech
	@scripts/install-packages.sh bundle
	$(MAKE) python BUILD=$(BUILD)-peers PYTHON=$(PEERS)/bin/python
	PYTHONPATH=$(abspath $(BUILD))-peers/python $(PEERS)/bin/python -m pytest -q tests/parity $(ARGS)

ifeq ($(filter-out cpu,$(DEVICE)),)
bench: python peers
	cmake --build $(BUILD) --target proa_bench proa_bench_passes
	PROA_PYTHON=$(PYTHON) $(PEERS)/bin/python bench/run.py $(ARGS)
else
# The check comes first, so that a missing or faulty device stops it before anything is installed.
bench: TORCH = $(if $(filter cuda%,$(DEVICE)),cuda)
bench: all
	$(PROA) devices --check $(DEVICE)
	@scripts/install-peers.sh $(PEERS)$(TORCH:%=-%) $(TORCH)
	$(PEERS)$(TORCH:%=-%)/bin/python bench/gpu.py --device $(DEVICE) $(ARGS)
endif

bundle: all
	@scripts/install-packages.sh bundle
	@scripts/bundle.sh $(PROA) dist/proa-linux-$$(uname -m).tar.gz

demo: all
	@scripts/demo.sh $(BUILD)/demo

install: all
	cmake --build $(BUILD) --target proa_shared
	cmake --install $(BUILD) --prefix $(PREFIX)

clean:
	rm -rf build build-arm build-fuzz build-peers build-sanitizers build-wheel
