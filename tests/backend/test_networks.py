"""Whole convolutional networks on the CPU, and how they use oneDNN."""

import os
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from programs import BIN, parse_model, read_outputs, winnow, write_data

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"
HAS_ONEDNN = "WINNOW_ONEDNN:BOOL=ON" in (BIN.parent / "CMakeCache.txt").read_text()


def with_random_weights(model):
    """A light model fills each weight with one value, which would hide any mix-up of channels."""
    graph, random = model.graph, np.random.default_rng(0)
    shapes = {each.name: numpy_helper.to_array(each).tolist() for each in graph.initializer}
    for fill in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        name, shape = fill.output[0], shapes[fill.input[0]]
        if len(shape) > 1:
            values = random.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        else:
            values = random.uniform(0.5, 1, shape)
        graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), name))
        graph.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
        graph.node.remove(fill)
    return model


@pytest.mark.parametrize("name", ["squeezenet", "inception_v1", "shufflenet"])
def test_a_network_matches_onnxruntime(name, tmp_path):
    model = tmp_path / "model.onnx"
    onnx.save(with_random_weights(onnx.load(LIGHT / f"light_{name}.onnx")), model)
    peer = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    [port] = peer.get_inputs()
    image = np.random.default_rng(1).random(port.shape, np.float32)
    data = write_data(tmp_path / "data", "input", [image])
    result = winnow("run", model, "--data", data, "--output-dir", tmp_path / "out", device="cpu")
    assert result.returncode == 0, result.stderr
    [expected] = peer.run(None, {port.name: image})
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(read_outputs(tmp_path / "out")[0], expected, rtol=1e-3, atol=1e-7)


@pytest.mark.skipif(not HAS_ONEDNN, reason="built without oneDNN")
def test_onednn_packs_weights_once_and_leaves_the_reference_alone(tmp_path):
    model = parse_model("""g (float[1, 16, 32, 32] x) => (float[1, 32, 15, 512] y) {
        features = Conv(x, filters)
        active = Relu(features)
        pooled = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(active)
        y = MatMul(pooled, table)
    }""")
    for name, shape in {"filters": (32, 16, 3, 3), "table": (15, 512)}.items():
        model.graph.initializer.append(numpy_helper.from_array(np.ones(shape, np.float32), name))
    onnx.save(model, tmp_path / "model.onnx")

    def calls(*flags):
        verbose = os.environ | {"ONEDNN_VERBOSE": "profile_exec"}
        result = winnow("run", tmp_path / "model.onnx", *flags, device="cpu", env=verbose)
        assert result.returncode == 0, result.stderr
        lines = [line.partition(",exec,cpu,")[2] for line in result.stdout.splitlines()]
        return Counter(line.split(",")[0] for line in lines if line)

    packings = calls()["reorder"]
    assert packings > 0
    assert calls("--repeat", 3) == {"pooling": 3, "matmul": 3, "reorder": packings}
    assert calls("--reference-kernels") == {}
