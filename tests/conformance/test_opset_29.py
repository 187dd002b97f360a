"""What opsets 28 and 29 added, beyond the few cases that ONNX's own suite has of each."""

import json

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS
from programs import DEVICES, read_outputs, winnow, write_data, write_model

CODEBOOK_FORMATS = [name for name in GGUF_FORMATS if name[5:8] in ("iq1", "iq2", "iq3")]
NAMES = {"float32": "float", "float64": "double"}


def declared(name, array):
    return f"{NAMES.get(array.dtype.name, array.dtype.name)}[] {name}"


def model_of(folder, nodes, inputs):
    """Its outputs are y0, y1 and so on, one for each node."""
    outputs = [f"y{n}" for n in range(len(nodes))]
    body = "\n".join(f"{y} = {node}" for y, node in zip(outputs, nodes, strict=True))
    ports = ", ".join(declared(*port) for port in inputs.items())
    return write_model(folder, f"g ({ports}) => ({', '.join(outputs)}) {{ {body} }}", opset=29)


def run(model, inputs, device="cpu"):
    folder = model.parent
    data = write_data(folder / "in", "input", inputs.values())
    result = winnow("run", model, "--data", data, "--output-dir", folder / "out", device=device)
    assert result.returncode == 0, result.stdout + result.stderr
    return read_outputs(folder / "out")


def assert_as_reference(folder, nodes, inputs, device):
    """Bit for bit but for a NaN's payload, and with every node on the device."""
    model = model_of(folder, nodes, inputs)
    with np.errstate(all="ignore"):
        expected = ReferenceEvaluator(onnx.load(model)).run(None, inputs)
    for node, ours, theirs in zip(nodes, run(model, inputs, device), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, err_msg=node, strict=True)
        is_number = theirs == theirs
        assert ours[is_number].tobytes() == theirs[is_number].tobytes(), node
    if device == "cuda":
        plan = winnow("plan", model, "--data", folder / "in", "--json", device=device).stdout
        assert {node["place"] for node in json.loads(plan)["nodes"]} - {"host"} == {"cuda"}


@pytest.mark.parametrize("device", DEVICES)
def test_signed_shifts_by_any_count(tmp_path, device):
    inputs, nodes = {}, []
    for bits in (8, 16, 32, 64):
        limits = np.iinfo(f"int{bits}")
        values = np.array([limits.min, -77, -1, 0, 1, 77, limits.max], limits.dtype)
        counts = np.array([limits.min, -1, *range(bits + 2), limits.max], limits.dtype)
        inputs[f"x{bits}"], inputs[f"n{bits}"] = (a.copy() for a in np.meshgrid(values, counts))
        nodes += [f'BitShift<direction="{way}">(x{bits}, n{bits})' for way in ("LEFT", "RIGHT")]
    assert_as_reference(tmp_path, nodes, inputs, device)


@pytest.mark.parametrize("device", DEVICES)
def test_a_floored_remainder_of_floats_takes_the_divisors_sign(tmp_path, device):
    values = np.array([-np.inf, -4, -2.5, -0.0, 0, 2, 3, np.inf, np.nan], np.float32)
    assert_as_reference(tmp_path, ["Mod(a, b)"], {"a": values[:, None], "b": values}, device)


@pytest.mark.parametrize("device", DEVICES)
def test_32_bit_tuples_of_indices(tmp_path, device):
    random = np.random.default_rng(0)
    inputs = {
        "x": random.standard_normal((9, 7, 5), np.float32),
        "at": random.integers(-7, 7, (300, 2), np.int32),
        "new": random.standard_normal((300, 5), np.float32),
    }
    nodes = ["GatherND(x, at)", "ScatterND(x, at, new)", 'ScatterND<reduction="add">(x, at, new)']
    assert_as_reference(tmp_path, nodes, inputs, device)


@pytest.mark.parametrize("device", DEVICES)
def test_a_scattered_mean_of_integers_is_floored_and_never_overflows(tmp_path, device):
    random = np.random.default_rng(1)
    inputs, nodes = {"at": random.integers(-6, 5, (40, 1)), "cell": random.integers(3, 9, 40)}, []
    for name in ("int8", "int64", "uint64"):
        limits = np.iinfo(name)
        choices = np.array([limits.min, limits.min + 1, 0, 5, limits.max - 2, limits.max], name)
        inputs[f"x_{name}"], inputs[f"u_{name}"] = (random.choice(choices, n) for n in (12, 40))
        nodes += [
            f'ScatterND<reduction="mean">(x_{name}, at, u_{name})',
            f'ScatterElements<reduction="mean">(x_{name}, cell, u_{name})',
        ]
    assert_as_reference(tmp_path, nodes, inputs, device)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_scattered_mean_of_floats_is_infinite_only_if_a_term_is(tmp_path, device, dtype):
    big = 2.0 ** (np.finfo(dtype).maxexp - 1)
    inputs = {
        "x": np.array([big, big, np.inf, -0.0, 1], dtype),
        "at": np.array([0, 0, 0, 1, 1, 2, 4]),
        "u": np.array([big, big, big, big, -np.inf, -np.inf, 2], dtype),
    }
    model = model_of(tmp_path, ['ScatterElements<reduction="mean">(x, at, u)'], inputs)
    (mean,) = run(model, inputs, device)
    np.testing.assert_array_equal(mean, np.array([big, -np.inf, np.nan, 0, 1.5], dtype))
    assert np.signbit(mean[3])


def test_gguf_blocks_decode_as_in_onnxs_reference(tmp_path):
    random = np.random.default_rng(2)
    inputs, nodes = {}, []
    for name, kind in GGUF_FORMATS.items():
        if name not in CODEBOOK_FORMATS:
            elements, size = GGUF_BLOCK_SIZES[kind]
            inputs[name[5:]] = random.integers(0, 256, 300 * size, np.uint8)
            settings = f'format="{name}", shape=[150, {2 * elements}]'
            nodes.append(f"DequantizePacked<{settings}>({name[5:]})")
    assert len(nodes) == 20
    assert_as_reference(tmp_path, nodes, inputs, "cpu")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('format="gguf:iq2_xs", shape=[256]', "'gguf:iq2_xs' is not supported; these are: gguf:"),
        ('format="gguf:q4_0", shape=[16, 2]', "a multiple of the quantization block size"),
        ('format="gguf:q4_0", shape=[2, 32]', "takes 36 bytes in gguf:q4_0"),
    ],
)
def test_a_packed_tensor_that_does_not_fit_is_refused(tmp_path, settings, message):
    inputs = {"x": np.zeros(18, np.uint8)}
    model = model_of(tmp_path, [f"DequantizePacked<{settings}>(x)"], inputs)
    data = write_data(tmp_path / "in", "input", inputs.values())
    assert message in winnow("run", model, "--data", data, device="cpu").stderr


@pytest.mark.parametrize("dtype", [ml_dtypes.float6_e2m3fn, ml_dtypes.float6_e3m2fn])
def test_every_6_bit_float_is_read_cast_and_written(tmp_path, dtype):
    every = np.arange(67, dtype=np.uint8).__and__(63).view(dtype)  # It ends inside a byte.
    packed = numpy_helper.from_array(every, "packed")
    listed = onnx.TensorProto(name="listed", data_type=packed.data_type, dims=every.shape)
    listed.int32_data.extend(every.view(np.uint8))
    inputs = {"x": np.linspace(-40, 40, 5121, dtype=np.float32)}
    nodes = ["Cast<to=1>(packed)", "Cast<to=1>(listed)", f"Cast<to={packed.data_type}>(x)"]
    path = model_of(tmp_path, nodes, inputs)
    model = onnx.load(path)
    model.graph.initializer.extend([packed, listed])
    onnx.save(model, path)
    expected = [every.astype(np.float32)] * 2 + [inputs["x"].astype(dtype)]
    assert [y.tobytes() for y in run(path, inputs)] == [y.tobytes() for y in expected]


@pytest.mark.parametrize("device", DEVICES)
def test_gemm_of_any_rank(tmp_path, device):
    rng = np.random.default_rng(0)
    shapes = {"a": (2, 3, 4, 4), "v": (4,), "none": (0, 4, 4), "b": (4, 4), "c": (2, 1, 4, 1)}
    inputs = {name: rng.integers(-4, 5, shape).astype("f4") for name, shape in shapes.items()}
    nodes = [
        f"Gemm<transA={flip}, transB={1 - flip}, alpha=0.5, beta=2.0>({operands})"
        for flip in (0, 1)
        for operands in ("a, b, c", "a, b, v", "v, b, v", "b, b", "none, b, v")
    ]
    model = model_of(tmp_path, nodes, inputs)
    expected = ReferenceEvaluator(onnx.load(model)).run(None, inputs)
    for node, ours, theirs in zip(nodes, run(model, inputs, device), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, err_msg=node, strict=True)
