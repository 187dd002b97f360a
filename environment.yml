# Everything that `make build` and `make test` need beyond g++ and the CUDA Toolkit.
name: winnow
channels:
  - conda-forge
dependencies:
  - python=3.11
  - libprotobuf
  - onnxruntime=1.26=*cpu*
  - onnxruntime-cpp=1.24=*cpu*  # Headers only, from the oldest release that the plugin serves.
  - cmake
  - ninja
  - ccache
  - patchelf>=0.19
  - fmt
  - cli11
  - nlohmann_json
  - libhwy
  - re2
  - libutf8proc
  - libzip
  - onednn=3.13.4=threadpool*
  - libjpeg-turbo>=3
  - libpng
  - libtiff>=4.5
  - libwebp-base
  - openjpeg=2.5
  - dlpack
  - nanobind
  - scikit-build-core
  - cpp-httplib
  - prometheus-cpp
  - pip
  - pkg-config
  - ml_dtypes
  # The rest is only for the tests.
  - gtest
  - gmock
  - benchmark
  - zstd
  - pytest
  - ruff
  - mypy
  - tritonclient
  - prometheus_client
  - gevent
  - certifi
  - pip:
      - onnx==1.24.0  # Not only for the tests: cmake/Onnx.cmake compiles its C++ sources.
      - geventhttpclient  # For tritonclient. conda-forge has no build for this Python.
