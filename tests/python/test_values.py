"""Values on their way into and out of a run."""

import gc
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
import winnow
from onnx import helper
from programs import parse_model

TYPES = [n for n in onnx.TensorProto.DataType.values() if n not in (0, onnx.TensorProto.STRING)]


def load(graph, opset=28):
    model = parse_model(graph, opset)
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 3))
    return winnow.InferenceSession(model, "cpu")


def echo(type_, value, op="Identity"):
    return load(f"g ({type_} x) => ({type_} y) {{ y = {op}(x) }}").run(None, {"x": value})[0]


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OldDlpack(OnlyDlpack):
    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream=None: array.__dlpack__()


@pytest.mark.parametrize("number", TYPES)
def test_every_element_type_keeps_its_bytes(number):
    array = np.array([1, 0, -1, -2]).astype(helper.tensor_dtype_to_np_dtype(number))
    name = onnx.TensorProto.DataType.Name(number).lower()
    # ONNX's Identity does not take the 6-bit floats.
    op = f"Cast<to = {number}>" if name.startswith("float6") else "Identity"
    result = echo(f"{name}[4]", array, op)
    assert (result.dtype, result.tobytes()) == (array.dtype, array.tobytes())


def test_narrow_integers_keep_their_sign():
    session = load("g (int4[3] x) => (float[3] y) { y = Cast<to = 1>(x) }")
    assert session.run(None, {"x": np.array([-8, -1, 7], ml_dtypes.int4)})[0].tolist() == [
        -8,
        -1,
        7,
    ]


@pytest.mark.parametrize("length", [3, 200])
def test_any_byte_but_zero_is_true(length):
    mask = np.zeros(length, np.uint8)
    mask[1] = 255
    session = load("g (bool[n] x) => (int32[n] y) { y = Cast<to = 6>(x) }")
    assert session.run(None, {"x": mask.view(bool)})[0].sum() == 1


GRID = np.arange(12, dtype=np.float32).reshape(3, 4)
VIEWS = [GRID, GRID.T, GRID[::-1, ::2], GRID[:0], np.broadcast_to(GRID[0], (2, 4))]
UNALIGNED = np.frombuffer(b"\0" + GRID.tobytes(), np.float32, offset=1).reshape(3, 4)


@pytest.mark.parametrize("array", [*VIEWS, UNALIGNED, GRID.astype(">f4"), GRID.astype(">f4").T])
def test_any_layout_and_byte_order_is_read(array):
    assert np.array_equal(echo("float[a, b]", array), array)


@pytest.mark.parametrize("array", [*VIEWS, UNALIGNED])
def test_dlpack_tensors_are_read_and_released(array):
    producer = OnlyDlpack(array)
    references = sys.getrefcount(array)
    assert np.array_equal(echo("float[a, b]", producer), array)
    assert sys.getrefcount(array) == references


def test_dlpack_from_before_version_1_is_read():
    assert np.array_equal(echo("float[a, b]", OldDlpack(GRID.T)), GRID.T)


def test_an_output_is_the_callers_own_and_outlives_the_session():
    result = echo("float[a, b]", GRID)
    gc.collect()
    result += 1
    assert GRID[0, 0] == 0
    assert np.array_equal(np.from_dlpack(result), GRID + 1)


def test_python_values_take_the_declared_type():
    assert echo("float[2]", [1, 2.5]).dtype == np.float32
    assert echo("uint8[0]", []).dtype == np.uint8
    assert echo("bfloat16", 1.5) == 1.5
    assert echo("int32", np.int32(4)).shape == ()
    assert echo("int32[1, 2]", [np.array([-(2**31), 5])]).tolist() == [[-(2**31), 5]]
    assert echo("uint64[2]", [1, 2**64 - 1]).tolist() == [1, 2**64 - 1]
    assert echo("int4[2]", [-8, 7]).tolist() == [-8, 7]
    assert echo("double", 2**70) == 2.0**70


def test_a_builders_large_integers_stay_whole():
    graph = winnow.GraphBuilder(18)
    model = graph.build(y=graph.identity(graph.constant([1, 2**64 - 1])))
    assert winnow.InferenceSession(model, "cpu").run(None, {})[0].tolist() == [1, 2**64 - 1]
    with pytest.raises(winnow.InvalidArgument, match=f"no integer type holds -1 and {2**63}"):
        graph.constant([-1, 2**63])


@pytest.mark.parametrize(
    ("type_", "value", "message"),
    [
        ("int64[1]", [1.5], "does not hold values of type int64"),
        ("float[1]", ["1"], "does not hold values of type float"),
        ("uint8[1]", [300], "300"),
        ("int32[1, 1]", [np.array([2**40 + 5])], str(2**40 + 5)),
        ("int32[2]", (1, np.int64(-(2**31) - 1)), str(-(2**31) - 1)),
        ("uint64[1]", [np.int8(-1)], "-1 is out of bounds"),
        ("int64[2]", [1, 2**63], str(2**63)),
        ("int64[1]", [2**70], str(2**70)),
        ("uint8[1]", memoryview(np.int16([256])), "256"),
        ("uint8[2]", range(255, 257), "256"),
        ("int4[1]", [8], "8 is out of bounds"),
        ("uint2", 4, "4 is out of bounds"),
        ("int4[1]", [1.5], "does not hold values of type int4"),
        ("float16[1]", [70000], "70000"),
        ("seq(int8[1])", [[np.int16(128)]], "128"),
        ("float[2, 2]", [[1, 2], [3]], "inhomogeneous"),
        ("float[1]", np.ones(1), r"must be float\[1\], but is double\[1\]"),
        ("float[1]", np.zeros(1, "datetime64[s]"), "no element type"),
        ("string[1]", [3], "expected a string, but got int"),
        ("float[1]", None, "but is none"),
    ],
)
def test_a_bad_feed_is_named(type_, value, message):
    with pytest.raises(winnow.InvalidArgument, match="input 'x'.*" + message):
        echo(type_, value)


@pytest.mark.parametrize("dtype", [object, str, np.dtypes.StringDType()])
def test_strings(dtype):
    words = np.array([["a", "né"], ["", "x\0y"]], dtype).T
    result = echo("string[2, 2]", words)
    assert (result.dtype, result.tolist()) == (object, words.tolist())


def test_bytes_that_are_not_utf8_survive():
    (text,) = echo("string[1]", [b"\xff!"])
    assert text.encode(errors="surrogateescape") == b"\xff!"
    assert echo("string[1]", [text])[0] == text


def test_sequences_and_optionals():
    assert [a.tolist() for a in echo("seq(int64[n])", [np.arange(2), [5]])] == [[0, 1], [5]]
    assert echo("seq(float[n])", []) == []
    assert echo("optional(float[1])", None) is None
    assert echo("optional(float[1])", [2]).tolist() == [2]


def test_maps():
    session = load("""g (map(string, float) x) => (seq(map(int64, float)) y) {
        row = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b"]>(x)
        y = ai.onnx.ml.ZipMap<classlabels_int64s = [10, 20]>(row) }""")
    assert session.run(None, {"x": {"b": 2.5}}) == [[{10: 0, 20: 2.5}]]
    assert session.run(None, {"x": {}}) == [[{10: 0, 20: 0}]]


def test_a_type_that_numpy_lacks_asks_for_ml_dtypes(monkeypatch):
    session = load("g (float x) => (bfloat16 y) { y = Cast<to = 16>(x) }")
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    with pytest.raises(ImportError, match="ml_dtypes package for bfloat16"):
        session.run(None, {"x": 1})
