# Everything that `make build` and `make test` need beyond g++ and the CUDA Toolkit.
name: winnow
channels:
  - conda-forge
dependencies:
  - python=3.11
  - onnx=1.22
  - libonnx=1.22
  - onnxruntime=1.26=*cpu*
  - cmake
  - ninja
  - ccache
  - patchelf
  - fmt
  - cli11
  - nlohmann_json
  - libhwy
  - re2
  - libutf8proc
  - libzip
  - gtest
  - gmock
  - benchmark
  - pytest
  - ruff
  - mypy
