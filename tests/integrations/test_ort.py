"""Runs the plugin's cases in a process with no GPU, and in one that has a real or simulated GPU."""

import json
import os
import sys
from pathlib import Path

import pytest
from programs import BIN, HAS_CUDA, ROOT, execute

FOLDER = Path(__file__).parent
CASES = [sys.executable, "-m", "pytest", FOLDER / "ort_cases.py"]
needs_cuda = pytest.mark.skipif(not HAS_CUDA, reason="built without CUDA")


def run(*command, **variables):
    result = execute(*command, env=os.environ | variables)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_without_a_gpu():
    run(*CASES, CUDA_VISIBLE_DEVICES="", WINNOW_NO_SKIPS="")


@needs_cuda
def test_with_a_gpu():
    assert "skipped" not in run(ROOT / "tests/support/with_gpu.sh", BIN, *CASES)


def simulate(folder, stream):
    """A run's steps, and gpusim's counts for one run once the session has settled."""
    paths = os.pathsep.join(map(str, [BIN.parent / "python", ROOT / "tests/support"]))
    counts = []
    for runs in (4, 5):
        command = [sys.executable, FOLDER / "ort_shared_gpu.py", runs, stream]
        stats = folder / "stats.json"
        ran = run(BIN / "gpusim", "--stats", stats, "--", *command, PYTHONPATH=paths).split()
        counts.append(json.loads(stats.read_text()))
    return ran, {key: n - counts[0][key] for key, n in counts[1].items() if isinstance(n, int)}


@needs_cuda
def test_tensors_pass_to_and_from_another_gpu_provider_in_place(tmp_path):
    ran, counts = simulate(tmp_path, "shared")
    assert ran == ["StandInExecutionProvider", "winnow"] * 2
    assert (counts["device_copies"], counts["device_allocations"]) == (0, 0)


@needs_cuda
@pytest.mark.parametrize("stream", ["own", "none"])
def test_beside_the_cpu_provider(tmp_path, stream):
    ran, counts = simulate(tmp_path, stream)
    upload, download = ["MatMul", "MemcpyFromHost", "winnow"], ["MemcpyToHost"]
    assert ran == upload + download + upload
    assert (counts["device_copies"], counts["device_allocations"]) == (0, 0)
    assert (counts["launches"], counts["graph_launches"]) == (2, 0)  # One kernel for each region.
