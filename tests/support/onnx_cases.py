"""ONNX's own test cases as folders. Its package holds the node cases only as code."""

import fcntl
import os
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_node_model_tests

PACKAGED = Path(onnx.__file__).parent / "backend/test/data"
CONVERTERS = {
    "tensor_type": lambda value, name: numpy_helper.from_array(np.asarray(value), name),
    "sequence_type": numpy_helper.from_list,
    "map_type": numpy_helper.from_dict,
    "optional_type": numpy_helper.from_optional,
}


def write_values(folder, prefix, ports, values):
    for n, (port, value) in enumerate(zip(ports, values, strict=False)):
        if not isinstance(value, onnx.TensorProto):
            value = CONVERTERS[port.type.WhichOneof("value")](value, port.name)
        (folder / f"{prefix}_{n}.pb").write_bytes(value.SerializeToString())


def write_node_cases(root):
    with warnings.catch_warnings(action="ignore"):  # Cases overflow on purpose.
        cases = load_node_model_tests()
    for case in cases:
        for n, (inputs, outputs) in enumerate(case.data_sets):
            folder = root / case.name / f"test_data_set_{n}"
            folder.mkdir(parents=True, exist_ok=True)
            write_values(folder, "input", case.model.graph.input, inputs)
            write_values(folder, "output", case.model.graph.output, outputs)
        onnx.save(case.model, root / case.name / "model.onnx")


def node_cases():
    """Written into the build tree by the first test that asks."""
    programs = Path(os.environ.get("WINNOW_BIN", Path(__file__).parents[2] / "build/bin"))
    root = programs.resolve().parent / f"onnx-{onnx.__version__}-cases"
    root.mkdir(parents=True, exist_ok=True)
    with (root / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (root / "node").exists():
            write_node_cases(root / "partial")
            (root / "partial").rename(root / "node")
    return root / "node"
