"""The passes that keep quantised weights packed."""

import ml_dtypes
import numpy as np
import pytest
from programs import DEVICES
from saved_model import SavedModel, assert_same, floats, with_imports

DEPTH, COLUMNS = 72, 20
X = floats(2, DEPTH)


def codes(*shape, dtype=np.int8):
    limits = ml_dtypes.iinfo(dtype)
    return np.random.default_rng(0).integers(limits.min, limits.max + 1, shape).astype(dtype)


def scales(*shape):
    return np.abs(floats(*shape, seed=1)) / 50 + np.float32(0.01)


def working_ops(model):
    return [op for op in model.ops(X) if op != "Identity"]


def graph(body, outputs="y"):
    return f"g (float[n, {DEPTH}] x) => ({outputs}) {{ {body} }}"


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("columns", [(), (COLUMNS,)])
def test_a_dynamically_quantised_layer_is_two_nodes_with_the_same_bits(tmp_path, device, columns):
    body = """q, step, zero = DynamicQuantizeLinear(x)
              both = Mul(step, s)
              sums = MatMulInteger(q, w, zero, z)
              reals = Cast<to = 1>(sums)
              scaled = Mul(reals, both)
              y = Add(b, scaled)"""
    weights = {"w": codes(DEPTH, COLUMNS), "s": scales(*columns), "z": codes(*columns)}
    model = SavedModel(tmp_path, graph(body), **weights, b=floats(COLUMNS))
    model.assert_rewrites_change_nothing(X, device=device)
    assert model.ops(X) == ["DynamicQuantizeLinear", "PackedMatMulInteger"]


@pytest.mark.parametrize("shape", [(2, 1), (1, 1, COLUMNS)])
def test_a_scale_that_is_not_along_the_columns_stays_apart(tmp_path, shape):
    body = """q, step, zero = DynamicQuantizeLinear(x)
              sums = MatMulInteger(q, w, zero)
              reals = Cast<to = 1>(sums)
              y = Mul(reals, s)"""
    model = SavedModel(tmp_path, graph(body), w=codes(DEPTH, COLUMNS), s=scales(*shape))
    model.assert_rewrites_change_nothing(X)
    assert model.ops(X)[-1] == "Mul"


@pytest.mark.parametrize("product", ["MatMul(x, w)", "Gemm<transB = 1, alpha = 2.0>(x, w, b)"])
@pytest.mark.parametrize(
    ("dtype", "form", "has_zeros"),
    [
        (np.int8, "tensor", True),
        (np.uint8, "column", False),
        (np.int8, "block", False),
        (ml_dtypes.int4, "block", True),
        (ml_dtypes.uint4, "block", False),
        (ml_dtypes.int4, "column", False),
    ],
)
def test_dequantised_weights_stay_codes(tmp_path, product, dtype, form, has_zeros):
    order = -1 if "transB" in product else 1
    depth_axis = 1 if "transB" in product else 0
    shape, attributes = {
        "tensor": ((), ""),
        "column": ((COLUMNS,), f"<axis = {-1 - depth_axis}>"),
        "block": ((3, COLUMNS)[::order], f"<axis = {depth_axis}, block_size = 32>"),
    }[form]
    weights = {"q": codes(*(DEPTH, COLUMNS)[::order], dtype=dtype), "s": scales(*shape)}
    weights |= {"z": codes(*shape, dtype=dtype), "b": floats(COLUMNS)}
    body = f"w = DequantizeLinear{attributes}(q, s{', z' * has_zeros}) y = {product}"
    model = SavedModel(tmp_path, graph(body), 21, **weights)
    model.assert_rewrites_change_nothing(X, device=DEVICES[-1], rtol=1e-4)
    assert model.ops(X)[0] == "PackedMatMulNBits"


@pytest.mark.parametrize("device", DEVICES)
def test_a_statically_quantised_layer_multiplies_bytes(tmp_path, device):
    body = """bytes = QuantizeLinear(x, step, zero)
              a = DequantizeLinear(bytes, step, zero)
              w = DequantizeLinear<axis = 0>(q, s)
              y = Gemm<transB = 1>(a, w, b)"""
    weights = {"q": codes(COLUMNS, DEPTH), "s": scales(COLUMNS), "b": floats(COLUMNS)}
    model = SavedModel(tmp_path, graph(body), **weights, step=scales(), zero=np.uint8(120))
    model.assert_rewrites_change_nothing(X, device=device, rtol=1e-4)
    assert working_ops(model) == ["QuantizeLinear", "PackedMatMulInteger"]


@pytest.mark.parametrize("device", DEVICES)
def test_qlinear_matmul_multiplies_packed_bytes(tmp_path, device):
    body = """a = QuantizeLinear(x, step, zero)
              y = QLinearMatMul(a, step, zero, q, s, z, wide, zero)"""
    weights = {"q": codes(DEPTH, COLUMNS), "s": scales(COLUMNS), "z": codes(COLUMNS)}
    weights |= {"step": scales(), "zero": np.uint8(120), "wide": np.float32(0.7)}
    model = SavedModel(tmp_path, graph(body), **weights)
    model.assert_rewrites_change_nothing(X, device=device)
    assert working_ops(model) == ["QuantizeLinear", "PackedMatMulInteger", "QuantizeLinear"]


@pytest.mark.parametrize("device", DEVICES)
def test_branches_that_share_weights_both_run(tmp_path, device):
    product = f"com.microsoft.MatMulNBits<K = {DEPTH}, N = {COLUMNS}, block_size = 32>"
    text = f"""g (float[2, {DEPTH}] x, bool c) => (y) {{
      y = If(c) <then_branch = t () => (a) {{ a = {product}(x, q, s) }},
                 else_branch = e () => (b) {{ n = Neg(x) b = {product}(n, q, s) }}>
    }}"""
    weights = {"q": codes(COLUMNS, 3, 16, dtype=np.uint8), "s": scales(COLUMNS, 3)}
    model = SavedModel(tmp_path, with_imports(text, {"": 21, "com.microsoft": 1}), **weights)
    (y,) = model.run(X, True, device=device)
    assert y.all()
    assert_same(model.run(X, False, device=device), [-y])
    assert "PackPanels" not in model.ops(X, False)


@pytest.mark.parametrize(
    ("filters", "attributes", "product"),
    [
        ((5, 4, 3, 2), "pads = [1, 0, 2, 1], strides = [2, 1], dilations = [1, 3]", "Packed"),
        ((5, 4, 1, 1), "strides = [1, 2]", "Packed"),
        ((3, 4, 4, 3), 'auto_pad = "SAME_UPPER", strides = [2, 3]', "Packed"),
        ((3, 4, 2), 'auto_pad = "SAME_LOWER", strides = [2]', "Packed"),
        ((8, 1, 3, 3), "group = 4, pads = [1, 1, 1, 1]", "Conv"),
    ],
)
def test_integer_convolutions_keep_their_sums(tmp_path, filters, attributes, product):
    x = codes(2, 4, *(7, 8)[: len(filters) - 2], dtype=np.uint8)
    text = f"""g (uint8{list(x.shape)} x) => (sums, plain, y) {{
      sums = ConvInteger<{attributes}>(x, w, zero, z)
      plain = ConvInteger<{attributes}>(x, w)
      y = QLinearConv<{attributes}>(x, step, zero, w, s, z, wide, zero, b)
    }}"""
    weights = {"w": codes(*filters), "s": scales(filters[0]), "z": codes(filters[0]) // 9}
    weights |= {"step": scales(), "zero": np.uint8(120), "wide": np.float32(0.17)}
    model = SavedModel(tmp_path, text, **weights, b=codes(filters[0]).astype(np.int32) * 50)
    expected = model.run(x, flags=["--no-rewrites"])
    assert len(np.unique(expected[2])) > 10
    for device in DEVICES:
        assert_same(model.run(x, device=device, flags=["--no-fusion"]), expected)
    ops = model.ops(x)
    assert not {"ConvInteger", "QLinearConv"} & set(ops)
    assert any(op.startswith(product) for op in ops)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_a_pool_of_bytes_keeps_its_results_where_a_window_is_only_padding(tmp_path, dtype):
    x = codes(1, 2, 5, dtype=dtype)
    pool = "MaxPool<kernel_shape = [2], pads = [2, 0]>"
    model = SavedModel(tmp_path, f"g ({x.dtype}[1, 2, 5] x) => (y) {{ y = {pool}(x) }}")
    model.assert_rewrites_change_nothing(x)
    assert "Cast" in model.ops(x)


def test_a_convolution_with_bad_attributes_is_still_refused(tmp_path):
    text = "g (uint8[1, 2, 5] x) => (y) { y = ConvInteger<strides = [0]>(x, w) }"
    model = SavedModel(tmp_path, text, w=codes(3, 2, 2))
    assert "strides must be at least 1" in model.refusal(codes(1, 2, 5, dtype=np.uint8))
