# What `make lint` adds. It has a folder of its own, since clang brings a second C++ toolchain.
name: winnow-lint
channels:
  - conda-forge
dependencies:
  - clang-tools=22
  - clangxx=22  # For the headers that clang-tidy needs to parse CUDA.
