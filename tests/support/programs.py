"""Runs the built programs, on a real GPU where there is one and otherwise under gpusim."""

import functools
import json
import os
import subprocess
import tempfile
from pathlib import Path

import onnx
from onnx import numpy_helper

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("WINNOW_BIN", ROOT / "build/bin"))
# From what the program links, so that a missing simulator fails the tests that need it.
HAS_CUDA = b"libcudart" in subprocess.check_output(["ldd", BIN / "winnow"])
DEVICES = ["cpu", "cuda"] if HAS_CUDA else ["cpu"]
NOT_FOR_CI = "not for CI:"  # Starts the reason of a skip that WINNOW_NO_SKIPS allows.


def execute(*command, timeout=900, **options):
    command = [str(word) for word in command]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)


@functools.cache
def has_real_gpu():
    with tempfile.TemporaryDirectory() as folder:
        model = write_model(Path(folder), "g (float x) => (float y) { y = Neg(x) }")
        return execute(BIN / "winnow", "run", model, "--device", "cuda").returncode == 0


def winnow(*arguments, device=None, **options):
    simulated = device not in (None, "cpu") and not has_real_gpu()
    prefix = [BIN / "gpusim", "--"] if simulated else []
    suffix = ["--device", device] if device else []
    return execute(*prefix, BIN / "winnow", *arguments, *suffix, **options)


def simulated_counters(*arguments):
    """gpusim's totals for one successful winnow command on the GPU."""
    with tempfile.NamedTemporaryFile() as stats:
        command = [BIN / "gpusim", "--stats", stats.name, "--", BIN / "winnow", *arguments]
        result = execute(*command, "--device", "cuda")
        assert result.returncode == 0, result.stdout + result.stderr
        return json.loads(Path(stats.name).read_text())


def parse_model(graph, opset=18):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]>\n{graph}')


def write_model(folder, graph, opset=18):
    """Saves a graph in ONNX's text format as folder/model.onnx."""
    path = folder / "model.onnx"
    onnx.save(parse_model(graph, opset), path)
    return path


def write_data(folder, prefix, arrays):
    folder.mkdir(parents=True, exist_ok=True)
    for n, array in enumerate(arrays):
        onnx.save_tensor(numpy_helper.from_array(array), folder / f"{prefix}_{n}.pb")
    return folder


def read_outputs(folder):
    count = len(list(folder.glob("output_*.pb")))
    return [
        numpy_helper.to_array(onnx.load_tensor(folder / f"output_{n}.pb")) for n in range(count)
    ]
