#!/bin/sh
# The GPU bundle's one command; see `check_gpu.sh --help`. $PYTHON may name the Python to use.
# cuBLAS, NVRTC and NVIDIA's tools are too large to bundle, so they come from the CUDA Toolkit.
toolkit=${CUDA_HOME:-/usr/local/cuda}
export PATH="$PATH:$toolkit/bin" LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$toolkit/lib64"
exec "${PYTHON:-python3}" "$(dirname "$(readlink -f "$0")")/benchmarks/check_card.py" "$@"
