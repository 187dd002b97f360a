"""Runs torch_cuda_cases.py and the benchmark of host time under gpusim."""

import sys
from pathlib import Path

import pytest
from programs import BIN, HAS_CUDA, ROOT, execute


@pytest.mark.skipif(not HAS_CUDA, reason="built without CUDA")
def test_the_cuda_cases():
    cases = Path(__file__).with_name("torch_cuda_cases.py")
    result = execute(BIN / "gpusim", "--devices", 2, "--", sys.executable, "-m", "pytest", cases)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_benchmark_runs():
    result = execute(sys.executable, ROOT / "benchmarks/torch_calls.py", "--rounds=1")
    assert result.returncode == 0, result.stderr
    assert "| `nms_padded` |" in result.stdout
