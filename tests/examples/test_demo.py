import os
from xml.etree import ElementTree

import pytest
from programs import BIN, HAS_CUDA, execute

DETECTIONS = """5 detections among 2100 candidates:
  person   0.94  [75, 85, 125, 215]
  bicycle  0.88  [65, 115, 135, 225]
  car      0.81  [160, 160, 300, 240]
  person   0.67  [275, 45, 305, 135]
  dog      0.52  [10, 250, 70, 290]

They are drawn in winnow_demo.svg.
"""


def test_without_a_gpu_it_says_so_and_finds_each_object_once(tmp_path):
    no_gpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    result = execute(BIN / "winnow_demo", env=no_gpu, cwd=tmp_path)
    assert "on the CPU, since no GPU was found" in result.stdout
    assert result.stdout.endswith(DETECTIONS)


@pytest.mark.skipif(not HAS_CUDA, reason="built without CUDA")
def test_a_gpu_finds_the_same_with_one_wait(tmp_path):
    result = execute(BIN / "gpusim", "--", BIN / "winnow_demo", cwd=tmp_path)
    assert "CPU" not in result.stdout
    assert result.stdout.count("then one wait") == 1
    assert result.stdout.endswith(DETECTIONS)


def test_draws_each_detection_over_its_candidates(tmp_path):
    assert execute(BIN / "winnow_demo", tmp_path / "scene.svg").returncode == 0
    picture = ElementTree.parse(tmp_path / "scene.svg")
    labels = [text.text for text in picture.findall("{*}text")]
    assert labels == ["person 0.94", "bicycle 0.88", "car 0.81", "person 0.67", "dog 0.52"]
    boxes = [box for box in picture.findall("{*}rect") if box.get("opacity") is None]
    sides = [[float(box.get(side)) for side in ("x", "y", "width", "height")] for box in boxes]
    assert (len(sides), sides[2]) == (5, [160, 160, 140, 80])
    assert len(picture.findall("{*}rect")) > 100

    result = execute(BIN / "winnow_demo", tmp_path / "missing/scene.svg")
    assert result.returncode == 1 and "missing/scene.svg" in result.stderr
