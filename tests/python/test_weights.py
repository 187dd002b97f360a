"""Weights in files that change, and initializers that runs give a value for."""

import numpy as np
import onnx
import onnxruntime
import pytest
import winnow
from onnx import numpy_helper
from programs import parse_model

TABLE = np.arange(64 * 256, dtype=np.float32).reshape(64, 256)
LOOK_UP = "g (int64[n] i) => (float[n, 256] y) { y = Gather(w, i) }"
AFFINE = """g (float[2] x, float[2] w, float[2] b) => (float[2] y)
    <float[2] w = {1, 2}, float[2] b = {10, 20}> { n = Neg(w)  m = Mul(x, n)  y = Add(m, b) }"""
X = np.float32([1, 1])


@pytest.fixture
def saved(tmp_path):
    model = parse_model(LOOK_UP)
    model.graph.initializer.append(numpy_helper.from_array(TABLE, "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    return tmp_path / "m.onnx"


def last_row(session):
    return session.run(None, {"i": [-1]})[0][0]


@pytest.mark.parametrize("contents", [b"", bytes(TABLE.nbytes)], ids=["truncated", "zeroed"])
def test_rewriting_external_weights_changes_nothing_that_is_loaded(saved, contents):
    from_file = winnow.InferenceSession(saved, "cpu")
    from_bytes = winnow.InferenceSession(saved.read_bytes(), "cpu", data_folder=saved.parent)
    to_edit = winnow.OnnxModel(saved)
    saved.with_suffix(".data").write_bytes(contents)
    for session in (from_file, from_bytes, winnow.InferenceSession(to_edit, "cpu")):
        assert np.array_equal(last_row(session), TABLE[-1])


def test_weights_are_mapped_only_on_request(saved):
    def is_mapped():
        with open("/proc/self/maps") as maps:
            return str(saved.with_suffix(".data")) in maps.read()

    read = winnow.InferenceSession(saved, "cpu")
    assert not is_mapped()
    mapped = winnow.InferenceSession(saved, "cpu", map_weights=True)
    assert is_mapped() and np.array_equal(last_row(mapped), last_row(read))
    del mapped
    assert not is_mapped()
    to_edit = winnow.OnnxModel(saved, map_weights=True)
    assert is_mapped() and to_edit.input_names == ["i"]


def test_tensors_may_overlap_in_their_file(saved):
    model = parse_model("g () => (float[m] a, float[m] b, float[m] c, float[m] d) {}")
    spans = {"a": (0, 12_000), "b": (0, 12_000), "c": (100, 12_000), "d": (16_000, 384)}
    for name, (start, count) in spans.items():
        tensor = model.graph.initializer.add(name=name, data_type=1, dims=[count], data_location=1)
        tensor.external_data.add(key="location", value="m.data")
        tensor.external_data.add(key="offset", value=str(4 * start))
    outputs = winnow.InferenceSession(model, "cpu", data_folder=saved.parent).run(None, {})
    for output, (start, count) in zip(outputs, spans.values(), strict=True):
        assert np.array_equal(output, TABLE.ravel()[start : start + count])


def test_an_initializer_that_is_an_input_is_fed_as_in_onnx_runtime(tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(parse_model(AFFINE), path)
    ours, peer = winnow.InferenceSession(path, "cpu"), onnxruntime.InferenceSession(path)
    path.unlink()
    assert [port.name for port in ours.get_inputs()] == ["x"]
    assert [port.name for port in ours.get_overridable_initializers()] == ["w", "b"]
    for fed in ({}, {"w": [5, 6]}, {}, {"b": [0, 1]}, {"b": [3, 4], "w": [7, 8]}, {"w": [0, 9]}):
        expected = peer.run(None, {"x": X} | {k: np.float32(v) for k, v in fed.items()})
        assert np.array_equal(ours.run(None, fed | {"x": X}), expected)
    assert [node.op for node in ours.plan().nodes] == ["Mul", "Add"]
    assert [node.op for node in ours.plan({"w": X}).nodes] == ["Neg", "Mul", "Add"]
    with pytest.raises(winnow.InvalidArgument, match=r"'w' must be float\[2\]"):
        ours.run(None, {"x": X, "w": [1.0]})


def test_before_ir_version_4_an_initializer_is_constant_as_in_onnx_runtime():
    model = parse_model(AFFINE, opset=8)
    model.ir_version = 3
    assert (
        onnxruntime.InferenceSession(model.SerializeToString()).get_overridable_initializers() == []
    )
    assert winnow.InferenceSession(model, "cpu").get_overridable_initializers() == []
    named = winnow.InferenceSession(model, "cpu", overridable=["w"])
    assert named.run(None, {"x": X, "w": X})[0].tolist() == [9, 19]
