#!/bin/sh
# Names each tool that the Makefile cannot install, and how to get it.
status=0
need() {
  command -v "$1" >/dev/null && return
  echo "winnow needs $1: $2" >&2
  status=1
}
need "${CXX:-g++}" "install version 12 or later, as with 'apt install g++'."
need micromamba "see https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
command -v nvcc >/dev/null ||
  echo "nvcc was not found, so winnow is built for the CPU only. For the GPU, install CUDA" \
    "Toolkit 13 from https://developer.nvidia.com/cuda-downloads and put nvcc on PATH." >&2
exit $status
