import os

import pytest
from programs import BIN, HAS_CUDA, execute

DETECTIONS = """5 detections among 2100 candidates:
  person   0.94  [75, 85, 125, 215]
  bicycle  0.88  [65, 115, 135, 225]
  car      0.81  [160, 160, 300, 240]
  person   0.67  [275, 45, 305, 135]
  dog      0.52  [10, 250, 70, 290]
"""


def test_without_a_gpu_it_says_so_and_finds_each_object_once():
    result = execute(BIN / "winnow_demo", env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert "on the CPU, since no GPU was found" in result.stdout
    assert result.stdout.endswith(DETECTIONS)


@pytest.mark.skipif(not HAS_CUDA, reason="built without CUDA")
def test_a_gpu_finds_the_same_with_one_wait():
    result = execute(BIN / "gpusim", "--", BIN / "winnow_demo")
    assert "CPU" not in result.stdout
    assert result.stdout.count("then one wait") == 1
    assert result.stdout.endswith(DETECTIONS)
