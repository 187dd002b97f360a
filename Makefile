# Set-up and everyday commands. With your own dependencies, use CMake's presets instead.
DEPS ?= $(CURDIR)/.deps
JOBS ?= $(shell nproc)
CMAKE_ARGS ?=
FUZZ_SECONDS ?= 1200
MAX_BUNDLE_BYTES ?= 40000000

ENV := $(DEPS)/env
BUNDLE_ENV := $(DEPS)/bundle
CUDNN_ENV := $(DEPS)/cudnn
LINT_ENV := $(DEPS)/lint
PEERS_ENV := $(DEPS)/peers
RAY_ENV := $(DEPS)/ray
SANITIZE_ENV := $(DEPS)/sanitize
TRITON := $(DEPS)/triton
PYTHON := $(ENV)/bin/python
CMAKE := $(ENV)/bin/cmake
CONFIGURE = $(CMAKE) --log-level=NOTICE -DCMAKE_PREFIX_PATH="$(ENV);$(CUDNN_ENV)" \
  -DCMAKE_MAKE_PROGRAM="$(ENV)/bin/ninja" -DCMAKE_CXX_COMPILER_LAUNCHER="$(ENV)/bin/ccache" \
  -DCMAKE_CUDA_COMPILER_LAUNCHER="$(ENV)/bin/ccache" \
  -DWINNOW_PEERS_PYTHON="$(PEERS_ENV)/bin/python" $(CMAKE_ARGS)
# clang with the system's headers and libraries, which nvcc uses too.
CLANG_FLAGS = --no-default-config --sysroot=/ --target=$(shell g++ -dumpmachine)
WITH_CLANG = CC="$(SANITIZE_ENV)/bin/clang $(CLANG_FLAGS)" \
  CXX="$(SANITIZE_ENV)/bin/clang++ $(CLANG_FLAGS)"

export PATH := $(PATH):/usr/local/cuda/bin
export CCACHE_DIR ?= $(DEPS)/ccache
export CCACHE_BASEDIR ?= $(CURDIR)
export CCACHE_DEPEND := 1
export CCACHE_SLOPPINESS := pch_defines,time_macros

.PHONY: build demo test test-ray lint format asan fuzz gpu-bundle configure prerequisites clean

build: configure
	$(CMAKE) --build build -j $(JOBS)

demo: configure
	$(CMAKE) --build build -j $(JOBS) --target winnow_demo
	build/bin/winnow_demo build/demo.svg

test: build $(PEERS_ENV)/.installed $(TRITON)/.installed
	$(ENV)/bin/ctest --test-dir build -j $(JOBS) --output-on-failure

.PHONY: tsan
tsan: export TSAN_OPTIONS = suppressions=tests/stress/tsan.supp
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

asan fuzz: export ASAN_SYMBOLIZER_PATH = $(SANITIZE_ENV)/bin/llvm-symbolizer
# Protobuf's headers mark its containers, and its uninstrumented parser fills them without doing so.
asan fuzz: export ASAN_OPTIONS = detect_container_overflow=0
asan fuzz: export UBSAN_OPTIONS = print_stacktrace=1

asan: $(ENV)/.installed $(CUDNN_ENV)/.installed $(SANITIZE_ENV)/.installed
	$(WITH_CLANG) $(CONFIGURE) --preset asan
	$(CMAKE) --build build-asan -j $(JOBS)
	$(ENV)/bin/ctest --test-dir build-asan -j $(JOBS) --output-on-failure -R '^(unit_|c_api$$)'

fuzz: $(ENV)/.installed $(SANITIZE_ENV)/.installed
	$(WITH_CLANG) $(CONFIGURE) --preset fuzz
	$(CMAKE) --build build-fuzz -j $(JOBS) --target fuzz_files fuzz_models
	WINNOW_BIN=build-fuzz/bin PYTHONPATH=tests/support $(PYTHON) tests/fuzz/seeds.py build-fuzz/corpus
	for name in files models; do \
	  build-fuzz/bin/fuzz_$$name build-fuzz/corpus/$$name -artifact_prefix=build-fuzz/ \
	    -max_total_time=$(FUZZ_SECONDS) -max_len=16384 -timeout=30 || exit; \
	done

gpu-bundle: $(ENV)/.installed $(CUDNN_ENV)/.installed $(BUNDLE_ENV)/.installed | prerequisites
	$(CONFIGURE) --preset default -DWINNOW_BUNDLED_PYTHON="$(BUNDLE_ENV)/bin/python"
	$(CMAKE) --build build -j $(JOBS) --target gpu_bundle
	rm -rf dist/gpu-bundle
	$(CMAKE) --install build --component gpu-bundle --strip --prefix "$(CURDIR)/dist/gpu-bundle"
	$(CMAKE) -E chdir dist $(CMAKE) -E tar cJf gpu-bundle.tar.xz gpu-bundle
	wc -c dist/gpu-bundle.tar.xz
	test $$(wc -c <dist/gpu-bundle.tar.xz) -le $(MAX_BUNDLE_BYTES)

configure: $(ENV)/.installed $(CUDNN_ENV)/.installed | prerequisites
	$(CONFIGURE) --preset default

prerequisites:
	@scripts/check_prerequisites.sh

$(ENV)/.installed: environment.yml | prerequisites
	micromamba create --yes --quiet --prefix "$(ENV)" --file $<
	touch "$@"

$(BUNDLE_ENV)/.installed: environment-bundle.yml | prerequisites
	micromamba create --yes --quiet --prefix "$(BUNDLE_ENV)" --file $<
	touch "$@"

# Without nvcc there is no use for it.
$(CUDNN_ENV)/.installed: environment-cudnn.yml | prerequisites
	if command -v nvcc >/dev/null; then \
	  micromamba create --yes --quiet --no-deps --prefix "$(CUDNN_ENV)" --file $< && touch "$@"; \
	fi

$(LINT_ENV)/.installed: environment-lint.yml | prerequisites
	micromamba create --yes --quiet --prefix "$(LINT_ENV)" --file $<
	touch "$@"

$(PEERS_ENV)/.installed: environment-peers.yml | prerequisites
	micromamba create --yes --quiet --prefix "$(PEERS_ENV)" --file $<
	touch "$@"

# The wheel holds a whole Triton server, which needs none of the wheel's dependencies.
$(TRITON)/.installed: | $(ENV)/.installed
	$(PYTHON) -m pip install --quiet --no-deps --upgrade --target "$(TRITON)" nvidia-pytriton==0.7.0
	touch "$@"

$(RAY_ENV)/.installed: environment-ray.yml | prerequisites
	micromamba create --yes --quiet --prefix "$(RAY_ENV)" --file $<
	touch "$@"

$(SANITIZE_ENV)/.installed: environment-sanitize.yml | prerequisites
	micromamba create --yes --quiet --prefix "$(SANITIZE_ENV)" --file $<
	touch "$@"

clean:
	rm -rf build build-* dist
