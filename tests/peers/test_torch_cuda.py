"""Runs torch_cuda_cases.py under gpusim."""

import sys
from pathlib import Path

import pytest
from programs import BIN, HAS_CUDA, execute


@pytest.mark.skipif(not HAS_CUDA, reason="built without CUDA")
def test_the_cuda_cases():
    simulated = [BIN / "gpusim", "--devices", 2, "--"]
    hollow = ["env", f"LD_PRELOAD={BIN.parent}/lib/libwinnow_hollow_cuda.so"]  # For the benchmark.
    cases = Path(__file__).with_name("torch_cuda_cases.py")
    result = execute(*simulated, *hollow, sys.executable, "-m", "pytest", cases)
    assert result.returncode == 0, result.stdout + result.stderr
