"""The examples that run once and print."""

import pytest
from programs import BIN, HAS_CUDA, ROOT, execute

TAIL = ROOT / "examples/tail.onnxtxt"
WITH_GPU = [ROOT / "tests/support/with_gpu.sh", BIN]
needs_cuda = pytest.mark.skipif(not HAS_CUDA, reason="built without CUDA")


def lines_of(*command):
    result = execute(*command)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


@pytest.mark.parametrize("program", ["example_minimal", "example_minimal_c"])
def test_a_minimal_program_prints_the_kept_boxes_or_the_error(program):
    assert lines_of(BIN / program, TAIL) == ["0 1 10 11", "20 20 30 30"]
    failed = execute(BIN / program, "absent.onnx")
    assert failed.returncode == 1
    assert "absent.onnx" in failed.stderr


@needs_cuda
def test_the_pipeline_measures_each_frames_objects():
    # Object i's best box is 10 by 10 + i / 64.
    areas = [sum(10 * (10 + i / 64) for i in range(frame + 1)) for frame in range(8)]
    assert lines_of(*WITH_GPU, BIN / "example_pipeline", TAIL) == [
        f"frame {frame}: {frame + 1} kept, area {area:.2f}" for frame, area in enumerate(areas)
    ]


@needs_cuda
@pytest.mark.parametrize(("device", "place"), [("cpu", "CPU"), ("cuda", "GPU")])
def test_the_custom_op_runs_on_either_device_and_can_refuse(device, place):
    *clipped, refusal = lines_of(*WITH_GPU, BIN / "example_custom_op", device)
    boxes = ["0 20 200 200", "0 20 600 480", "0 20 640 480"]
    assert clipped == [f"{box} ({place})" for box in boxes]
    assert "'clip'" in refusal
    assert "boxes have 4 coordinates, unlike [1, 3]" in refusal
