"""The reference against ONNX Runtime, on the portable graphs of tests/backend/property."""

import os

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel
from programs import BIN, execute, read_outputs


def drop_dead_nodes(graph):
    """Gives the names that the rest read. ONNX Runtime would fail on a dead division by zero."""
    needed = {output.name for output in graph.output}
    for at, node in reversed(list(enumerate(graph.node))):
        if needed.isdisjoint(node.output):
            del graph.node[at]
            continue
        needed.update(node.input, *(drop_dead_nodes(each.g) for each in node.attribute))
    return needed


def peer_session(model):
    drop_dead_nodes(model.graph)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1  # With more, duplicate scatter targets race.
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def read_inputs(folder):
    tensors = map(onnx.load_tensor, folder.glob("input_*.pb"))
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in tensors}


def agrees(actual, expected):
    if actual.dtype != expected.dtype or actual.shape != expected.shape:
        return False
    if actual.dtype.kind == "f":
        return np.allclose(actual, expected, rtol=1e-5, atol=0)
    return np.array_equal(actual, expected)


def test_the_reference_matches_onnxruntime(tmp_path):
    # These graphs run on the CPU alone, so a missing GPU is no skip.
    inherited = {name: value for name, value in os.environ.items() if name != "WINNOW_NO_SKIPS"}
    result = execute(
        BIN / "winnow_tests",
        "--gtest_filter=Property.Portable*",
        env={"WINNOW_PROPERTY_CASES": "6000", **inherited, "WINNOW_PROPERTY_SAVE": str(tmp_path)},
    )
    assert result.returncode == 0, result.stdout

    compared, differences = 0, {}
    for folder in tmp_path.iterdir():
        text = (folder / "model.onnxtxt").read_text()
        try:
            session = peer_session(onnx.parser.parse_model(text))
            for data in folder.glob("test_data_set_*"):
                outputs = zip(session.run(None, read_inputs(data)), read_outputs(data), strict=True)
                if not all(agrees(*pair) for pair in outputs):
                    differences[folder.name] = text
                compared += 1
        except NoKernel:
            continue
        except Exception as error:
            error.add_note(f"seed {folder.name}: {text}")
            raise
    print(f"{compared} cases compared")
    assert not differences, "\n".join(f"seed {seed}: {text}" for seed, text in differences.items())
    assert compared > len(list(tmp_path.glob("*/test_data_set_*"))) / 2
