# Set-up and everyday commands. With your own dependencies, use CMake's presets instead.
DEPS ?= $(CURDIR)/.deps
JOBS ?= $(shell nproc)
CMAKE_ARGS ?=

ENV := $(DEPS)/env
LINT_ENV := $(DEPS)/lint
RAY_ENV := $(DEPS)/ray
PYTHON := $(ENV)/bin/python
CMAKE := $(ENV)/bin/cmake
CONFIGURE = $(CMAKE) --log-level=NOTICE -DCMAKE_PREFIX_PATH="$(ENV)" \
  -DCMAKE_MAKE_PROGRAM="$(ENV)/bin/ninja" -DCMAKE_CXX_COMPILER_LAUNCHER="$(ENV)/bin/ccache" \
  -DCMAKE_CUDA_COMPILER_LAUNCHER="$(ENV)/bin/ccache" $(CMAKE_ARGS)

export PATH := $(PATH):/usr/local/cuda/bin
export CCACHE_DIR ?= $(DEPS)/ccache
export CCACHE_BASEDIR ?= $(CURDIR)
export CCACHE_DEPEND := 1
export CCACHE_SLOPPINESS := pch_defines,time_macros

.PHONY: build demo test test-ray lint format gpu-bundle configure prerequisites clean

build: configure
	$(CMAKE) --build build -j $(JOBS)

demo: configure
	$(CMAKE) --build build -j $(JOBS) --target winnow_demo
	build/bin/winnow_demo

test: build
	$(ENV)/bin/ctest --test-dir build -j $(JOBS) --output-on-failure

.PHONY: tsan
tsan: configure
	$(CONFIGURE) --preset tsan
	$(CMAKE) --build build-tsan -j $(JOBS) --target winnow_stress
	$(CMAKE) --build build -j $(JOBS) --target gpusim
	build-tsan/bin/winnow_stress cpu 100000
	build/bin/gpusim -- build-tsan/bin/winnow_stress cuda 2000

# BENCH_PYTHON may be any Python that has NumPy; its other packages are the peers.
BENCH_PYTHON ?= $(PYTHON)
BENCH_ARGS ?=
.PHONY: bench bench-docs

bench: configure
	$(CMAKE) --build build -j $(JOBS) --target bench_programs
	$(BENCH_PYTHON) benchmarks/run.py $(BENCH_ARGS)

bench-docs: build
	$(PYTHON) benchmarks/record.py cpu counts

test-ray: build $(RAY_ENV)/.installed
	PYTHONPATH="$(CURDIR)/build/python" scripts/isolated.sh \
	  $$(test -x build/bin/gpusim && echo tests/support/with_gpu.sh build/bin) \
	  $(RAY_ENV)/bin/python -m pytest --disable-warnings tests/integrations/ray_cases.py

lint: configure $(LINT_ENV)/.installed
	$(PYTHON) scripts/lint.py --clang "$(LINT_ENV)" --jobs $(JOBS)

format: $(ENV)/.installed $(LINT_ENV)/.installed
	$(PYTHON) scripts/lint.py --clang "$(LINT_ENV)" --fix

gpu-bundle: $(ENV)/.installed | prerequisites
	$(CONFIGURE) --preset bundle
	$(CMAKE) --build build-bundle -j $(JOBS) --target gpu_bundle
	rm -rf dist/gpu-bundle
	$(CMAKE) --install build-bundle --component gpu-bundle --strip --prefix dist/gpu-bundle
	du -sh dist/gpu-bundle

configure: $(ENV)/.installed | prerequisites
	$(CONFIGURE) --preset default

prerequisites:
	@scripts/check_prerequisites.sh

$(ENV)/.installed: environment.yml | prerequisites
	micromamba create --yes --quiet --prefix "$(ENV)" --file $<
	touch "$@"

$(LINT_ENV)/.installed: environment-lint.yml | prerequisites
	micromamba create --yes --quiet --prefix "$(LINT_ENV)" --file $<
	touch "$@"

$(RAY_ENV)/.installed: environment-ray.yml | prerequisites
	micromamba create --yes --quiet --prefix "$(RAY_ENV)" --file $<
	touch "$@"

clean:
	rm -rf build build-* dist
