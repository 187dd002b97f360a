"""ONNX Runtime's quantised ops, with their weights as inputs and as constants."""

import ml_dtypes
import numpy as np
import pytest
import winnow
from onnx import numpy_helper
from vendor_calls import DEVICE, Call, int32, normal

u8, i8 = np.uint8, np.int8


def codes(*shape, dtype=u8, seed=0, most=None):
    """`most` keeps weights within 7 bits, where ONNX Runtime's sums saturate on no processor."""
    limits = ml_dtypes.iinfo(dtype)
    low, high = (max(limits.min, -most), most) if most else (limits.min, limits.max)
    return np.random.default_rng([seed, *shape]).integers(low, high + 1, shape).astype(dtype)


def weights(*shape, dtype=i8, seed=0):
    return codes(*shape, dtype=dtype, seed=seed, most=63)


def scales(*shape, seed=0):
    return np.float32(0.0071) + np.abs(normal(*shape, seed=seed)) / np.float32(97)


def tensor(*shape, dtype=u8, seed=0):
    return [codes(*shape, dtype=dtype, seed=seed), *result(dtype, seed)]


def result(dtype=u8, seed=9):
    return [scales(seed=seed), dtype((110 if dtype == u8 else -9) + seed)]


def frozen(call, keep=("x0",)):
    """The same call, whose other inputs are initializers."""
    graph = call.model.graph
    for port in [port for port in graph.input if port.name not in keep]:
        graph.input.remove(port)
        graph.initializer.append(numpy_helper.from_array(call.feeds.pop(port.name), port.name))
    return call


def name_of(call):
    return call.model.graph.node[0].op_type if isinstance(call, Call) else ""


def nbits(rows=3, bits=4, block=32, zeros=None, groups=None, bias=None, **attributes):
    depth, columns = 96, 21
    blocks = -(-depth // block)
    if zeros == "packed":
        zeros = codes(columns, -(-blocks * bits // 8), seed=1)
    elif zeros == "real":
        zeros = normal(columns, blocks) + 8
    packed = codes(columns, blocks, block * bits // 8)
    inputs = [normal(2, rows, depth), packed, scales(columns, blocks), zeros, groups, bias]
    return Call(
        "MatMulNBits", inputs, K=depth, N=columns, bits=bits, block_size=block, **attributes
    )


SHUFFLED = np.random.default_rng(0).permutation(96).astype(np.int32)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"rows": 9, "zeros": "packed", "bias": normal(21)},
        {"block": 16, "zeros": "real"},
        {"block": 64, "zeros": "packed"},
        {"bits": 2, "zeros": "packed"},
        {"bits": 8, "zeros": "packed"},
        {"accuracy_level": 4, "zeros": "packed", "bias": normal(21)},
        {"accuracy_level": 4, "block": 16, "rows": 9},
        {"accuracy_level": 4, "block": 128, "bits": 8},
        {"accuracy_level": 4, "zeros": "real"},
        {"groups": SHUFFLED // 32, "zeros": "real"},
        {"groups": SHUFFLED % 5 % 3, "bias": normal(21)},
    ],
    ids=lambda options: "-".join(options),
)
def test_matmul_nbits(options):
    call = frozen(nbits(**options))
    expected = call.on_ort()
    call.gives(expected, 1e-4)
    nbits(**options).gives(expected, 1e-4)


def test_g_idx_picks_packed_zero_points_too():
    # ONNX Runtime 1.26 passes over these, so it gets them as reals.
    call, twin = (nbits(groups=SHUFFLED // 32, zeros=kind) for kind in ("packed", "real"))
    nibbles = np.stack([call.feeds["x3"] & 15, call.feeds["x3"] >> 4], -1)
    twin.feeds["x3"] = nibbles.reshape(21, 4)[:, :3].astype(np.float32)
    expected = frozen(twin).on_ort()
    call.gives(expected, 1e-4)
    frozen(call).gives(expected, 1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"block": 24}, "power of two from 16, but is 24"),
        ({"bits": 3}, "2, 4 or 8, but is 3"),
        ({"accuracy_level": 5}, "accuracy_level 5"),
        ({"weight_prepacked": 1}, "weight_prepacked"),
    ],
)
def test_matmul_nbits_refuses(options, message):
    with pytest.raises(winnow.InvalidModel, match=message):
        nbits(**options).session()


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(
    ("dtype", "shape", "blocks", "zeros", "attributes"),
    [
        (ml_dtypes.int4, (7, 40), (7, 3), (7, 3), {}),
        (ml_dtypes.uint4, (7, 33), (7, 3), (7, 3), {"quantize_axis": -1}),
        (ml_dtypes.uint4, (20, 5, 2), (2, 5, 2), (2, 5, 2), {"quantize_axis": 0, "gather_axis": 1}),
        (ml_dtypes.int4, (20, 4), (2, 4), (2, 4), {"quantize_axis": 0}),
        (ml_dtypes.int4, (3, 20), (3, 2), (3, 2), {"gather_axis": -1}),
        (u8, (7, 32), (7, 4), (7, 2), {}),
        (u8, (7, 2, 32), (7, 2, 2), (7, 2, 2), {"bits": 8, "quantize_axis": 2}),
    ],
)
def test_gather_block_quantized(dtype, shape, blocks, zeros, attributes, has_zeros):
    def call():
        zero_points = codes(*zeros, dtype=dtype, seed=1) if has_zeros else None
        inputs = [codes(*shape, dtype=dtype), np.int64([[4, 0, -1]]), scales(*blocks), zero_points]
        return Call("GatherBlockQuantized", inputs, block_size=16, **attributes)

    constant = frozen(call(), keep=["x1"])
    expected = constant.on_ort()
    constant.gives(expected, 0)
    constant.gives(expected, 0, overridable=["x0"])
    constant.feeds["x1"] = np.int64([20])
    with pytest.raises(winnow.Error, match="out of range"):
        constant.run()


def test_each_row_of_zero_points_starts_at_a_byte():
    # As ONNX Runtime's quantiser writes them. Its 1.26 kernel reads them as one list.
    inputs = [np.full((2, 8), 0x97, u8), np.int64([1]), np.float32([[1], [2]]), u8([[1], [4]])]
    Call("GatherBlockQuantized", inputs, block_size=16).gives([np.float32([[6, 10] * 8])], 0)


def lstm(directions=1, per_column=False, dtype=i8, extra=(None,) * 4, **attributes):
    each = (directions, 12) if per_column else (directions,)
    zeros = np.full(each, 0 if dtype == i8 else 31, dtype)
    inputs = [normal(4, 2, 5), weights(directions, 5, 12, dtype=dtype)]
    inputs += [weights(directions, 3, 12, dtype=dtype), normal(directions, 24), *extra]
    inputs += [scales(*each), zeros, scales(*each, seed=1), zeros]
    return Call("DynamicQuantizeLSTM", inputs, 3, hidden_size=3, **attributes)


def embedding():
    tables = [codes(5, 8), codes(7, 8), codes(2, 8), codes(8), codes(8, seed=1)]
    ids = np.int32([[1, 4, 0], [3, 3, 2]])
    inputs = [ids, ids % 2, *tables, np.int32([[1, 1, 0], [1, 1, 1]])]
    inputs += [*(scales(seed=n) for n in range(5)), *(u8(120 + n) for n in range(5))]
    return Call("QEmbedLayerNormalization", inputs, 2)


def attention(mask=None, past=None, columns=(), **attributes):
    x, step, zero = tensor(2, 3, 8)
    inputs = [x, weights(8, 24), normal(24), step, scales(*columns), mask, zero]
    inputs += [np.zeros(columns, i8), past]
    return Call("QAttention", inputs, 1 if past is None else 2, num_heads=2, **attributes)


def bnb4(depth, columns, quant_type):
    count = depth * columns
    inputs = [normal(2, 3, depth), codes(-(-count // 2)), 50 * scales(-(-count // 16))]
    return Call("MatMulBnb4", inputs, K=depth, N=columns, block_size=16, quant_type=quant_type)


A, B = tensor(5, 9), [weights(9, 7), scales(7), np.zeros(7, i8)]
IMAGE = tensor(2, 3, 5, 4)
POOL = {"kernel_shape": [2, 3], "pads": [1, 0, 1, 1], "strides": [1, 2]}
STATE = (None, normal(2, 2, 3), normal(2, 2, 3, seed=1), normal(2, 9))
FILTERS = [weights(3, 4, 2, 2), scales(3), np.zeros(3, i8)]


def layers():
    return [
        Call("DynamicQuantizeMatMul", [normal(2, 5, 9), *B, normal(7)]),
        Call("DynamicQuantizeMatMul", [normal(9), codes(9, 7), scales(), u8(100)]),
        Call("DynamicQuantizeMatMul", [normal(2, 5, 9), weights(2, 9, 7), scales(1)]),
        Call("MatMulIntegerToFloat", [A[0], B[0], A[1], B[1], A[2], B[2], normal(7)]),
        Call("MatMulIntegerToFloat", [codes(5, 9, dtype=i8), B[0], scales(), scales()]),
        Call("QGemm", [*A, *B, int32(*range(-300, 400, 100)), scales() * 90, u8(99)]),
        Call(
            "QGemm", [*tensor(9, 5), weights(7, 9), scales(), i8(3)], transA=1, transB=1, alpha=0.7
        ),
        Call("QLinearAdd", [*IMAGE, *tensor(3, 1, 1, seed=1), *result()]),
        Call("QLinearAdd", [*tensor(9, dtype=i8), *tensor(9, dtype=i8, seed=1), scales()]),
        Call("QLinearMul", [*IMAGE, *tensor(4, seed=1), *result()]),
        Call("QLinearSigmoid", [*IMAGE, *result()]),
        Call("QLinearLeakyRelu", [*tensor(40, dtype=i8), *result(i8)], alpha=0.3),
        Call("QLinearConcat", [*result(), *IMAGE, *tensor(2, 1, 5, 4, seed=1)], axis=1),
        Call("QLinearWhere", [normal(5, 4) > 0, *IMAGE, *tensor(4, seed=1), *result()]),
        Call("QLinearSoftmax", [*IMAGE, np.float32(1 / 256), u8(0)], axis=1, opset=13),
        Call("QLinearSoftmax", [*IMAGE, np.float32(1 / 256), u8(0)], axis=2, opset=11),
        Call("QLinearGlobalAveragePool", [*IMAGE, *result()]),
        Call("QLinearGlobalAveragePool", [*IMAGE, *result()], channels_last=1),
        Call("QLinearAveragePool", [*IMAGE, *result()], **POOL),
        Call(
            "QLinearAveragePool", [*IMAGE, *result()], channels_last=1, count_include_pad=1, **POOL
        ),
        Call("QLinearConv", [*IMAGE, *FILTERS, *result()], channels_last=1, kernel_shape=[2, 2]),
        Call(
            "QuantizeLinear", [normal(3, 4), scales(4), codes(4, dtype=np.int16, most=99)], axis=1
        ),
        Call("QuantizeLinear", [normal(3, 4), scales()]),
        Call(
            "DequantizeLinear",
            [codes(3, 4, dtype=np.uint16), scales(3), np.uint16([1, 2, 3])],
            axis=0,
        ),
        lstm(),
        lstm(dtype=u8, direction="reverse", input_forget=1),
        lstm(2, per_column=True, extra=STATE, direction="bidirectional"),
        embedding(),
        attention(int32(2, 3), columns=(24,), scale=0.2),
        attention(np.int32([[0, 1, 1, 1], [1] * 4]), normal(2, 2, 2, 1, 4), unidirectional=1),
        bnb4(32, 6, quant_type=0),
        bnb4(19, 7, quant_type=1),
        Call("NhwcMaxPool", IMAGE[:1], **POOL),
    ]


@pytest.mark.parametrize("place", range(len(layers())), ids=[name_of(each) for each in layers()])
def test_a_layer_agrees_with_onnx_runtime(place):
    call = layers()[place]
    expected = call.on_ort()
    if name_of(call) != "QLinearConv" or DEVICE == "cpu":  # The GPU needs constant filters.
        call.gives(expected)
    frozen(call).gives(expected)


def test_a_mean_of_bytes():
    # ONNX Runtime has the schema, and no kernel.
    inputs = [u8([[1, 3, 11], [5, 6, 7]]), np.float32(2), u8(1), np.float32(0.5), u8(3)]
    Call("QLinearReduceMean", inputs, axes=[1], keepdims=0).gives([u8([19, 23])])
