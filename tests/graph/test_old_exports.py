"""What older exporters wrote, against NumPy's answer."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from programs import DEVICES, parse_model
from saved_model import SavedModel, assert_same, floats, ints, with_imports

X = floats(2, 3, 4, 5)
CHANNELS = floats(3, seed=1)
PER_CHANNEL = CHANNELS[:, None, None]
IMAGE = np.arange(4, dtype=np.float32).reshape(1, 1, 2, 2)
DOUBLED = IMAGE.repeat(2, 2).repeat(2, 3)
MATRIX = floats(4, 4)
FLAGS = X > 0
ONE_TO_SIX = np.arange(1, 7, dtype=np.float32)


def real(*values):
    return np.array(values, np.float32)


def softmax_of_rows(x):
    powers = np.exp(x.reshape(len(x), -1))
    return (powers / powers.sum(1, keepdims=True)).reshape(x.shape)


# Opset, node, inputs (named a, b, c...) and outputs (named y, z).
FORMS = [
    (1, "Add<broadcast = 1, axis = 1, consumed_inputs = [0, 0]>", [X, CHANNELS], [X + PER_CHANNEL]),
    (6, "Sub<broadcast = 1>", [X, X[0, 0]], [X - X[0, 0]]),
    (6, "Mul<broadcast = 1, axis = 0>", [X, X[:, :, 0, 0]], [X * X[:, :, :1, :1]]),
    (6, "Div<broadcast = 1, axis = 1>", [X, np.float32(2)], [X / 2]),
    (1, "Pow<broadcast = 1, axis = 1>", [abs(X), CHANNELS], [abs(X) ** PER_CHANNEL]),
    (1, "Less<broadcast = 1, axis = 1>", [X, CHANNELS], [X < PER_CHANNEL]),
    (1, "Xor<broadcast = 1, axis = 1>", [FLAGS, CHANNELS > 0], [FLAGS ^ (PER_CHANNEL > 0)]),
    (1, "Relu<consumed_inputs = [0]>", [X], [X.clip(0)]),
    (1, "Sum<consumed_inputs = [0, 0]>", [X, X], [X + X]),
    (6, "PRelu", [X, CHANNELS], [np.where(X < 0, X * PER_CHANNEL, X)]),
    (6, "Gemm<broadcast = 1>", [MATRIX, MATRIX, MATRIX[0]], [MATRIX @ MATRIX + MATRIX[0]]),
    (1, 'Cast<to = "INT32">', [X], [X.astype(np.int32)]),
    (1, "Clip<min = -0.5>", [X], [X.clip(-0.5)]),
    (6, "Clip<min = -0.5, max = 0.25>", [X], [X.clip(-0.5, 0.25)]),
    (1, "Concat", [X, X], [np.concatenate([X, X], 1)]),
    (1, "Reshape<shape = [0, -1]>", [X], [X.reshape(2, -1)]),
    (1, "Pad<paddings = [1, 2], value = 7.0>", [real(1)], [real(7, 1, 7, 7)]),
    (2, 'Pad<pads = [2, 0], mode = "reflect">', [real(1, 2, 3)], [real(3, 2, 1, 2, 3)]),
    (1, "Split<axis = 0>", [ONE_TO_SIX, real(2, 4)], np.split(ONE_TO_SIX, [2])),
    (2, "Split<split = [5, 1]>", [ONE_TO_SIX], np.split(ONE_TO_SIX, [5])),
    (13, "Split", [ONE_TO_SIX], np.split(ONE_TO_SIX, 2)),
    (1, "Tile", [MATRIX, np.float32(2), np.float32(1)], [np.tile(MATRIX, (1, 2))]),
    (1, "Slice<starts = [1], ends = [-1], axes = [3]>", [X], [X[..., 1:-1]]),
    (1, "Squeeze", [IMAGE], [IMAGE[0, 0]]),
    (1, "Unsqueeze<axes = [0, 2]>", [CHANNELS], [CHANNELS[None, :, None]]),
    (1, "ReduceSum<axes = [1], keepdims = 0>", [X], [X.sum(1)]),
    (1, "TopK<k = 2>", [real(1, 5, 3)], [real(5, 3), ints(1, 2)]),
    (1, "Softmax", [X], [softmax_of_rows(X)]),
    (6, "Dropout<is_test = 1, ratio = 0.9>", [X], [X, np.ones_like(X)]),
    (
        1,
        "BatchNormalization<is_test = 1, epsilon = 1.0, consumed_inputs = [0, 0, 0, 1, 1]>",
        [X, CHANNELS, CHANNELS, CHANNELS, real(3, 3, 3)],
        [(X - PER_CHANNEL) / 2 * PER_CHANNEL + PER_CHANNEL],
    ),
    (1, "GlobalLpPool<p = 1.0>", [X], [abs(X).sum((2, 3), keepdims=True)]),
    (9, "Scatter", [real(1, 2, 3), ints(2), real(9)], [real(1, 2, 9)]),
    (1, "Upsample<height_scale = 2.0, width_scale = 2.0>", [IMAGE], [DOUBLED]),
    (7, "Upsample<scales = [1.0, 1.0, 2.0, 2.0]>", [IMAGE], [DOUBLED]),
    (
        9,
        'Upsample<mode = "bilinear">',
        [IMAGE, real(1, 1, 1, 2)],
        [real([[[0, 0.5, 1, 1], [2, 2.5, 3, 3]]])],
    ),
    (11, "Upsample", [IMAGE, real(1, 1, 2, 2)], [DOUBLED]),
    (10, "Resize", [real(1, 2, 3, 4), real(0.6)], [real(1, 3)]),
    (7, "Affine<alpha = 2.0, beta = 3.0>", [X], [2 * X + 3]),
    (7, "Scale<scale = 2.0>", [X], [2 * X]),
    (7, "Crop<border = [2, 1, 1, 0]>", [X], [X[:, :, 1:, 2:-1]]),
    (7, "Crop<border = [2, 1, 0, 0], scale = [2, 3]>", [X], [X[:, :, 1:3, 2:5]]),
    (
        7,
        "ImageScaler<scale = 0.5, bias = [1.0, 2.0, 3.0]>",
        [X],
        [X / 2 + real([[1]], [[2]], [[3]])],
    ),
    (9, "DynamicSlice", [X, ints(1), ints(3), ints(2)], [X[:, :, 1:3]]),
    (7, "ScaledTanh<alpha = 2.0, beta = 3.0>", [X], [2 * np.tanh(3 * X)]),
    (7, "ParametricSoftplus<alpha = 2.0, beta = 3.0>", [X], [2 * np.log1p(np.exp(3 * X))]),
    (7, "ThresholdedRelu<alpha = 0.5>", [X], [np.where(X > 0.5, X, 0)]),
    (7, "ConstantFill<input_as_shape = 1, value = 2.0>", [ints(3)], [real(2, 2, 2)]),
    (7, "MeanVarianceNormalization<across_channels = 1>", [X], [(X - X.mean()) / X.std()]),
    (7, "com.microsoft.Range", [np.int32(2), np.int32(5)], [np.arange(2, 5, dtype=np.int32)]),
    (7, "com.microsoft.Range", [ints(9), ints(2), ints(-3)], [ints(9, 6, 3)]),
    (11, "com.microsoft.Gelu", [real(-1, 0, 2)], [real(-0.15865526, 0, 1.9544997)]),
    (9, "com.microsoft.MurmurHash3", [np.int32([3, 4])], [np.uint32([847579505, 1889779975])]),
]


def one_node(opset, node, inputs, outputs):
    def ports(names, arrays):
        return [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), None)
            for name, array in zip(names, arrays, strict=False)
        ]

    text = f"{', '.join('yz'[: len(outputs)])} = {node}({', '.join('abcde'[: len(inputs)])})"
    graph = helper.make_graph(
        [onnx.parser.parse_node(text)], "g", ports("abcde", inputs), ports("yz", outputs)
    )
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=imports, ir_version=3)


@pytest.mark.parametrize(
    ("opset", "node", "inputs", "outputs"), FORMS, ids=[f"{form[0]}-{form[1]}" for form in FORMS]
)
def test_an_old_spelling_gives_its_result(tmp_path, opset, node, inputs, outputs):
    model = SavedModel(tmp_path, one_node(opset, node, inputs, outputs))
    assert_same(model.run(*inputs), outputs, rtol=1e-5)


NEGATE = "g (float[3] x) => (float[3] y) { y = Neg(x) }"


@pytest.mark.parametrize("imports", [{"ai.onnx": 13}, {"": 13, "org.unused": 7, "ai.onnx.ml": 99}])
def test_imports_may_be_spelled_out_or_unused(tmp_path, imports):
    assert_same(SavedModel(tmp_path, with_imports(NEGATE, imports)).run(CHANNELS), [-CHANNELS])


@pytest.mark.parametrize("imports", [{"": 13}, {"ai.onnx.ml": 1}])
def test_a_domain_need_not_be_imported(tmp_path, imports):
    graph = "g (float[3] x) => (float[3] y) { n = Neg(x) y = ai.onnx.ml.Binarizer(n) }"
    model = SavedModel(tmp_path, with_imports(graph, imports))
    assert_same(model.run(real(-1, 0, 1)), [real(1, 0, 0)])


def test_the_first_files_have_no_imports_and_no_attribute_types(tmp_path):
    proto = parse_model("g (float[3] x) => (float[3] y) { y = LeakyRelu<alpha = 0.5>(x) }")
    proto.ir_version = 1
    del proto.opset_import[:]
    proto.graph.node[0].attribute[0].ClearField("type")
    assert_same(SavedModel(tmp_path, proto).run(real(-2, 0, 2)), [real(-1, 0, 2)])


@pytest.mark.parametrize("inputs", ["float[3] w, float[3] x", "float[3] x"])
def test_an_initializer_is_a_default(tmp_path, inputs):
    graph = f"g ({inputs}) => (float[3] y) {{ n = Neg(w) y = Add(x, n) }}"
    model = SavedModel(tmp_path, graph, w=real(1, 2, 3))
    assert_same(model.run(real(0, 0, 0)), [real(-1, -2, -3)])
    assert model.ops(real(0, 0, 0)) == ["Add"]

    np.save(tmp_path / "w.npy", real(4, 5, 6))
    flags = ["--input", f"w={tmp_path / 'w.npy'}"]
    np.savez(tmp_path / "x.npz", x=real(0, 0, 1))
    assert_same(model.run(flags=[*flags, "--input", tmp_path / "x.npz"]), [real(-4, -5, -5)])
    np.save(tmp_path / "w.npy", real(4, 5))
    assert "input 'w' must be float[3]" in model.refusal(flags=flags)


@pytest.mark.parametrize("indices", [ints(1, 5), ints([0, 1], [1, 2])])
def test_sparse_initializers_and_constants(tmp_path, indices):
    values = numpy_helper.from_array(real(7, 8), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(indices), [2, 3])
    proto = parse_model("g () => (float[2, 3] y) { y = Add(w, c) }")
    proto.graph.sparse_initializer.append(sparse)
    proto.graph.node.insert(0, helper.make_node("Constant", [], ["c"], sparse_value=sparse))
    assert_same(SavedModel(tmp_path, proto).run(), [real([0, 14, 0], [0, 0, 16])])


@pytest.mark.parametrize("device", DEVICES)
def test_nodes_out_of_order_and_outer_values_three_levels_up(tmp_path, device):
    model = SavedModel(
        tmp_path,
        """g (float[3] x, int64 n, bool c) => (float[3] y) {
            y = Loop(n, "", x) <body = outer (int64 i, bool go, float[3] sum)
                                    => (bool go, float[3] next) {
                next = If(c) <
                    then_branch = t () => (float[3] p) {
                        p = If(c) <then_branch = tt () => (float[3] u) { u = Add(step, sum) },
                                   else_branch = te () => (float[3] late) {}>
                    },
                    else_branch = e () => (float[3] sum) {}>
                step = Mul(late, w)
            }>
            late = Neg(x)
        }""",
        w=np.float32(2),
    )
    x = real(1, 2, 3)
    assert_same(model.run(x, 3, True, device=device), [x - 6 * x])
    assert_same(model.run(x, 3, False, device=device), [x])


def test_wrong_declared_shapes_of_intermediates_are_only_hints(tmp_path):
    graph = """g (float[n] x) => (int64[7] y) <float[5] a> { a = Neg(x) y = Shape(a) }"""
    assert_same(SavedModel(tmp_path, graph).run(CHANNELS), [ints(3)])


def test_a_model_may_return_its_input_and_its_weight(tmp_path):
    model = SavedModel(
        tmp_path, "g (float[3] x) => (float[3] x, float[1] w, float[3] x) {}", w=real(4)
    )
    assert_same(model.run(CHANNELS), [CHANNELS, real(4), CHANNELS])


FUNCTIONS = """
<ir_version: 10, opset_import: ["": 18, "local": 1]>
g (float[3] x, bool c) => (float[3] y, float[3] z, float[3] w) {
    [twice] y = local.Twice<gain = 3.0>(x)
    z = local.Leak(x, "")
    w = local.Choose(c, x)
}
<domain: "local", opset_import: ["": 6]>
Leak <slope: float = 0.5> (x, unused) => (y) {
    leaked = LeakyRelu<alpha: float = @slope>(x)
    y = Clip<min = -100.0>(leaked)
}
<domain: "local", opset_import: ["": 18, "local": 1]>
Twice <gain> (x) => (y) {
    z = local.Leak<slope: float = @gain>(x)
    y = local.Leak<slope: float = @gain>(z)
}
<domain: "local", opset_import: ["": 18, "local": 1]>
Choose (c, x) => (y) {
    y = If(c) <then_branch = t () => (float[3] p) { p = local.Twice(x) },
               else_branch = e () => (float[3] q) { q = Identity(x) }>
}
"""


def test_local_functions_nest_and_pass_attributes(tmp_path):
    model = SavedModel(tmp_path, onnx.parser.parse_model(FUNCTIONS))
    x = real(-4, -40, 1)
    assert_same(model.run(x, True), [real(-36, -100, 1), real(-2, -20, 1), real(-1, -10, 1)])
    assert model.plan(x, True)["nodes"][0]["sources"] == ["twice"]


def test_overloads_of_a_function_are_told_apart(tmp_path):
    text = """<ir_version: 10, opset_import: ["": 18, "local": 1]>
        g (float[3] x) => (float[3] y, float[3] z) { y = local.F:neg(x) z = local.F:abs(x) }
        <domain: "local", overload: "neg", opset_import: ["": 18]> F (x) => (y) { y = Neg(x) }
        <domain: "local", overload: "abs", opset_import: ["": 18]> F (x) => (y) { y = Abs(x) }"""
    model = SavedModel(tmp_path, onnx.parser.parse_model(text))
    assert_same(model.run(CHANNELS), [-CHANNELS, abs(CHANNELS)])


def test_an_op_with_only_a_function_body_is_expanded(tmp_path):
    graph = "g (float[2, 3, 4, 5] x) => (float[] y) { [mvn] y = MeanVarianceNormalization(x) }"
    model = SavedModel(tmp_path, graph)
    mean, deviation = X.mean((0, 2, 3), keepdims=True), X.std((0, 2, 3), keepdims=True)
    assert_same(model.run(X), [(X - mean) / deviation], rtol=1e-5)
    nodes = model.plan(X)["nodes"]
    assert len(nodes) > 1
    assert all(set(node["sources"]) == {"mvn"} for node in nodes)
