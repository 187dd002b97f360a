# PyTorch and the other peers, for tests/peers, the benchmarks and the tests on pretrained models.
# `make test` installs it in .deps/peers.
name: winnow-peers
channels:
  - conda-forge
dependencies:
  - python=3.11
  - onnxruntime=1.26=*cpu*
  - pytorch=*=cpu_generic*
  - torchvision
  - faiss-cpu
  - transformers
  - timm
  - pillow
  - pytest
  - ml_dtypes
  - pip
  - pip:
      - onnx==1.24.0  # conda-forge's shares a protobuf with the build tree's ONNX, and they clash.
