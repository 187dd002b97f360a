"""Runs a model in ONNX Runtime with and without the plugin, and reads its profile."""

import json
import os
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import winnow.ort
from winnow.ort import PROVIDER


def options():
    made = onnxruntime.SessionOptions()
    made.intra_op_num_threads = 1
    return made


def profiling_options():
    made = options()
    made.enable_profiling = True
    made.profile_file_prefix = os.path.join(tempfile.gettempdir(), f"winnow-ort-{os.getpid()}")
    return made


def steps(session):
    """What ran, by the profile: "winnow" for one of its regions, and otherwise the op."""
    path = Path(session.end_profiling())
    events = json.loads(path.read_text())
    path.unlink()
    nodes = [event["args"] for event in events if event["name"].endswith("_kernel_time")]
    return ["winnow" if node["op_name"].startswith(PROVIDER) else node["op_name"] for node in nodes]


def computing(steps):
    return [step for step in steps if not step.startswith("Memcpy")]


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if ours.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)
        else:
            np.testing.assert_array_equal(ours, theirs)


def compare(model, device, *runs):
    """Checks each run against plain ONNX Runtime, and gives the steps of all of them."""
    plain = onnxruntime.InferenceSession(model.SerializeToString(), options())
    session = winnow.ort.session(model, profiling_options(), device=device)
    for feeds in runs:
        assert_same(session.run(None, feeds), plain.run(None, feeds))
    return computing(steps(session))
