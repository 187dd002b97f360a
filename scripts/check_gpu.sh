#!/bin/sh
# The GPU bundle's one command; see `check_gpu.sh --help`. $PYTHON may name the Python to use.
# cuBLAS, NVRTC and NVIDIA's tools are too large to bundle, so they come from the CUDA Toolkit.
toolkit=${CUDA_HOME:-/usr/local/cuda}
python=${PYTHON:-python3}
# cuDNN may come from NVIDIA's wheel, which PyTorch installs.
cudnn=$("$python" -c 'import sysconfig; print(sysconfig.get_path("platlib"))')/nvidia/cudnn/lib
export PATH="$PATH:$toolkit/bin"
export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$cudnn:$toolkit/lib64"
exec "$python" "$(dirname "$(readlink -f "$0")")/benchmarks/check_card.py" "$@"
