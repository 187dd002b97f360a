# PyTorch and the other peers, for the benchmarks and the opt-in tests on pretrained models.
# Keep it in a prefix of its own: micromamba create -p .deps/peers -f environment-peers.yml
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
