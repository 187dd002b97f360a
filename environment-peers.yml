# PyTorch and the other peers, for tests/peers, the benchmarks and the tests on pretrained models.
# `make test` installs it in .deps/peers.
name: winnow-peers
channels:
  - conda-forge
dependencies:
  - python=3.11
  - onnx=1.22
  - onnxruntime=1.26=*cpu*
  - pytorch=*=cpu_generic*
  - torchvision
  - faiss-cpu
  - transformers
  - timm
  - pillow
  - pytest
