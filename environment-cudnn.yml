# cuDNN, for convolutions on the GPU. It is installed with --no-deps, so that it uses the CUDA
# Toolkit's cuBLAS and NVRTC.
name: winnow-cudnn
channels:
  - conda-forge
dependencies:
  - cuda-version=13
  - libcudnn-dev=9
  - libcudnn=9
