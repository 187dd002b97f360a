"""benchmarks/torch_calls.py on CUDA tensors, with a CPU build of PyTorch. See docs/pytorch.md."""

import runpy
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path += [str(ROOT / "tests/support"), str(ROOT / "benchmarks")]
import torch_on_gpusim  # noqa: E402

torch_on_gpusim.recycled = {}
sys.argv.append("--device=cuda:0")
runpy.run_module("torch_calls", run_name="__main__")
