"""Runs the tests of the vendors' ops again, in a process that has a GPU, real or simulated."""

import os
import sys
from pathlib import Path

import pytest
from programs import BIN, HAS_CUDA, ROOT, execute


@pytest.mark.skipif(not HAS_CUDA, reason="built without CUDA")
def test_the_vendors_ops_on_the_gpu():
    families = ["attention", "detection", "layers", "quantized"]
    files = [Path(__file__).with_name(f"test_vendor_{family}.py") for family in families]
    command = [ROOT / "tests/support/with_gpu.sh", BIN, sys.executable, "-m", "pytest", *files]
    result = execute(*command, env=os.environ | {"WINNOW_TEST_DEVICE": "cuda"})
    assert result.returncode == 0, result.stdout + result.stderr
