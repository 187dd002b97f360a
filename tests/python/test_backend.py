"""winnow.backend, as ONNX's runner uses it."""

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.backend.test import runner
from onnx_cases import node_cases
from programs import parse_model
from winnow import InvalidArgument, backend


@pytest.mark.parametrize(
    "name",
    [
        "top_k",
        "nonmaxsuppression_two_batches",
        "identity_opt",
        "sequence_insert_at_back",
        "string_concat_utf8",
        "cast_FLOAT_to_INT4",
        "cast_FLOAT8E4M3FN_to_FLOAT",
    ],
)
def test_onnx_cases_pass_through_its_runner(name):
    folder = node_cases() / f"test_{name}"
    model = onnx.load(folder / "model.onnx")
    inputs, expected = [], []
    for prefix, ports, values in (
        ("input", model.graph.input, inputs),
        ("output", model.graph.output, expected),
    ):
        for n, port in enumerate(ports):
            file = folder / f"test_data_set_0/{prefix}_{n}.pb"
            runner.Runner._load_proto(None, file, values, port.type)
    outputs = backend.prepare(model, "CPU", rtol=1e-3).run(inputs)
    runner.Runner.assert_similar_outputs(expected, outputs, 1e-3, 1e-7)


def test_inputs_come_as_a_list_a_dict_or_alone():
    model = parse_model("g (float[1] x) => (float[1] y) { y = Neg(x) }")
    x = np.ones(1, np.float32)
    for inputs in ([x], {"x": x}, x):
        assert backend.run_model(model, inputs)["y"] == -1
    with pytest.raises(InvalidArgument, match="2 inputs"):
        backend.run_model(model, [x, x])


def test_run_node_honours_the_opset():
    x = np.arange(5, dtype=np.float32)
    old = helper.make_node("Slice", ["x"], ["y"], starts=[1], ends=[3])
    assert backend.run_node(old, [x], opset_version=9)[0].tolist() == [1, 2]
    clip = helper.make_node("Clip", ["x", "", "high"], ["y"])
    assert backend.run_node(clip, [x, np.float32(2)])[0].tolist() == [0, 1, 2, 2, 2]


def test_what_is_supported():
    assert [backend.supports_device(d) for d in ("CPU", "CUDA:99", "TPU")] == [True, False, False]
    assert backend.is_compatible(parse_model("g (float x) => (float y) { y = Neg(x) }"))
    assert not backend.is_compatible(parse_model("g (float x) => (float y) { y = Nope(x) }"))
