"""Where ONNX is silent or was later corrected, results are those that exporters rely on."""

import numpy as np
import pytest
from programs import DEVICES
from saved_model import SavedModel, assert_same, floats, ints

on_each_device = pytest.mark.parametrize("device", DEVICES)


@pytest.mark.parametrize(("scale", "length"), [(1.5, 7), (0.7, 3)])
@pytest.mark.parametrize(
    ("mapping", "first", "last"), [("align_corners", 0, 40), ("tf_crop_and_resize", 10, 30)]
)
def test_a_resize_ends_on_the_corner(tmp_path, scale, length, mapping, first, last):
    graph = f"""g (float[5] x) => (y) <float[2] roi = {{0.25, 0.75}}, float[1] s = {{{scale}}}> {{
        y = Resize<mode = "linear", coordinate_transformation_mode = "{mapping}">(x, roi, s) }}"""
    actual = SavedModel(tmp_path, graph).run(np.float32([0, 10, 20, 30, 40]))
    assert_same(actual, [np.linspace(first, last, length, dtype=np.float32)], 1e-6)


@pytest.mark.parametrize("shape", [(2, 3, 5), (2, 2, 5, 7), (1, 2, 3, 4, 5)])
def test_unpooling_puts_each_maximum_back(tmp_path, shape):
    twos = [2] * (len(shape) - 2)
    window = f"<kernel_shape = {twos}, strides = {twos}>"
    graph = f"""g (float[] x) => (y, at) {{
        p, at = MaxPool{window}(x)  s = Shape(x)  y = MaxUnpool{window}(p, at, s) }}"""
    x = floats(*shape)
    y, at = SavedModel(tmp_path, graph).run(x)
    assert_same([y], [np.where(np.isin(np.arange(x.size), at).reshape(shape), x, 0)])


@pytest.mark.parametrize("x", [np.zeros(4), np.zeros(0), np.full(2, 1e-45)])
def test_quantising_no_range_has_a_scale_of_one(tmp_path, x):
    model = SavedModel(
        tmp_path, "g (float[n] x) => (y, s, z) { y, s, z = DynamicQuantizeLinear(x) }"
    )
    expected = [np.zeros(x.shape, np.uint8), np.float32(1), np.uint8(0)]
    assert_same(model.run(x.astype(np.float32)), expected)


@on_each_device
@pytest.mark.parametrize("opset", [9, 13, 18])
@pytest.mark.parametrize(
    ("element", "dtype"), [("float16", np.float16), ("float", np.float32), ("double", np.float64)]
)
def test_mean_variance_normalization_far_from_zero(tmp_path, device, opset, element, dtype):
    graph = f"g ({element}[3, 4] x) => (y) {{ y = MeanVarianceNormalization<axes = [1]>(x) }}"
    x = np.array([[1, 3, 1, 3], [8192, 8200, 8200, 8192], [7, 7, 7, 7]], dtype)
    expected = np.array([[-1, 1, -1, 1], [-1, 1, 1, -1], [0, 0, 0, 0]], dtype)
    assert_same(SavedModel(tmp_path, graph, opset).run(x, device=device), [expected], 1e-6)


def test_mean_variance_normalization_of_a_constant_is_zero(tmp_path):
    graph = "g (float[m, n] x) => (y) { y = MeanVarianceNormalization<axes = [1]>(x) }"
    x = np.repeat(floats(20, 1) * 1000, 7, 1)
    assert_same(SavedModel(tmp_path, graph).run(x), [np.zeros_like(x)])


@on_each_device
@pytest.mark.parametrize(("opset", "scale"), [(18, [2, 3]), (21, [2, 2, 3, 3])])
@pytest.mark.parametrize(("element", "dtype"), [("float16", np.float16), ("float", np.float32)])
def test_group_normalization_far_from_zero(tmp_path, device, opset, scale, element, dtype):
    graph = f"g ({element}[1, 4, 2] x) => (y) {{ y = GroupNormalization<num_groups = 2>(x, s, s) }}"
    model = SavedModel(tmp_path, graph, opset, s=np.array(scale, dtype))
    x = np.array([[[8192, 8200], [8200, 8192], [1000.1, 1000.1], [1000.1, 1000.1]]], dtype)
    expected = np.array([[[0, 4], [4, 0], [3, 3], [3, 3]]], dtype)
    assert_same(model.run(x, device=device), [expected], 1e-5)


@on_each_device
def test_squeeze_takes_an_axis_that_is_named_twice(tmp_path, device):
    graph = "g (float[1, 3, 1] x) => (y) <int64[3] axes = {2, -1, 2}> { y = Squeeze(x, axes) }"
    x = floats(1, 3, 1)
    assert_same(SavedModel(tmp_path, graph).run(x, device=device), [x[..., 0]])


@on_each_device
def test_concat_skips_an_empty_tensor_of_any_shape(tmp_path, device):
    graph = """g (float[] a, float[] b) => (y, z) {
        y = Concat<axis = 0>(a, b)  z = Concat<axis = -1>(b, a) }"""
    model, x = SavedModel(tmp_path, graph), floats(2, 3)
    for shape in [(0,), (0, 0), (0, 5), (0, 1, 1)]:
        assert_same(model.run(floats(*shape), x, device=device), [x, x])
    assert "cannot be joined" in model.refusal(floats(1, 5), x, device=device)


@on_each_device
def test_concat_skips_a_tensor_that_turns_out_empty(tmp_path, device):
    graph = """g (float[4, 5] a, bool[4] keep, float[2, 3] b) => (y) {
        kept = Compress<axis = 0>(a, keep)  y = Concat<axis = 0>(kept, b) }"""
    model, a, b = SavedModel(tmp_path, graph), floats(4, 5), floats(2, 3)
    assert_same(model.run(a, np.zeros(4, bool), b, device=device), [b])
    assert "cannot be joined" in model.refusal(a, np.ones(4, bool), b, device=device)


def test_a_nan_from_overflow_outlives_a_convolutions_activation(tmp_path):
    graph = "g (float[1, 32, 32, 32] x) => (y) { c = Conv(x, w)  y = Relu(c) }"
    w = np.ones((32, 32, 3, 3), np.float32)
    w[:, 16:] = -1
    model = SavedModel(tmp_path, graph, w=w * np.float32(1e30))
    model.assert_rewrites_change_nothing(np.full((1, 32, 32, 32), 1e30, np.float32))


def test_an_old_prelu_after_a_convolution_keeps_its_slope_for_each_channel(tmp_path):
    graph = "g (float[1, 4, 4, 4] x) => (y) { c = Conv(x, w)  y = PRelu(c, slope) }"
    w, slope = np.eye(4, dtype=np.float32).reshape(4, 4, 1, 1), np.float32([1, 2, 3, 4])
    x = -np.ones((1, 4, 4, 4), np.float32)
    model = SavedModel(tmp_path, graph, 6, w=w, slope=slope)
    assert_same(model.run(x), [x * slope[:, None, None]])


def test_sequences_that_branch_from_one_keep_their_own_items(tmp_path):
    graph = """g (int64[1] a, int64[1] b, int64[1] c) => (w, x, y, z) {
        none = SequenceEmpty<dtype = 7>()
        with_a = SequenceInsert(none, a)
        with_ab = SequenceInsert(with_a, b)
        with_ac = SequenceInsert(with_a, c)
        shorter = SequenceErase(with_ab)
        with_aa = SequenceInsert(shorter, a)
        w = ConcatFromSequence<axis = 0>(with_aa)
        x = ConcatFromSequence<axis = 0>(with_ac)
        y = ConcatFromSequence<axis = 0>(with_ab)
        z = ConcatFromSequence<axis = 0>(with_a)
    }"""
    actual = SavedModel(tmp_path, graph).run(ints(1), ints(2), ints(3))
    assert_same(actual, [ints(1, 1), ints(1, 3), ints(1, 2), ints(1)])
