"""Runs cuda_cases.py in a process that has a GPU, real or simulated."""

import sys
from pathlib import Path

import pytest
from programs import BIN, HAS_CUDA, ROOT, execute


@pytest.mark.skipif(not HAS_CUDA, reason="built without CUDA")
def test_the_cuda_cases():
    cases = Path(__file__).with_name("cuda_cases.py")
    result = execute(ROOT / "tests/support/with_gpu.sh", BIN, sys.executable, "-m", "pytest", cases)
    assert result.returncode == 0, result.stdout + result.stderr
