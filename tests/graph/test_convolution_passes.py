"""What is folded into a convolution, and how far its layout carries."""

import numpy as np
import pytest
from programs import DEVICES, HAS_CUDA
from saved_model import SavedModel, assert_same, floats, ints

X = floats(2, 4, 5, 6)
WEIGHTS = {"w": floats(4, 4, 1, 3, seed=1), "point": floats(4, 4, 1, 1, seed=2)}
NORM = {name: abs(floats(4, seed=seed)) + 0.1 for seed, name in enumerate("bsomv")}


def network(folder, nodes, element="float", **weights):
    graph = f"g ({element}[n, 4, h, w] x) => ({element}[] y) {{ {nodes} }}"
    return SavedModel(folder, graph, **weights)


@pytest.mark.parametrize("conv", ["Conv<group = 2>", "ConvTranspose<group = 2>"])
def test_maps_by_channel_go_into_the_weights(tmp_path, conv):
    nodes = f"""a = {conv}(x, w)  biased = Add(shift, a)  scaled = Mul(biased, gain)
        normal = BatchNormalization(scaled, s, o, m, v)  y = Mul(normal, half)"""
    maps = {"shift": floats(4, 1, 1), "gain": floats(1, 4, 1, 1, seed=3), "half": np.float32(0.5)}
    model = network(tmp_path, nodes, w=floats(4, 2, 2, 3), **maps, **NORM)
    assert model.ops(X) == [conv.partition("<")[0], "Transpose"]
    model.assert_rewrites_change_nothing(X, rtol=1e-5)


@pytest.mark.parametrize("shape", [(4,), (2, 4, 1, 1), (4, 1, 1, 1, 1)])
def test_other_constants_stay_out(tmp_path, shape):
    model = network(tmp_path, "a = Conv(x, w)  y = Mul(a, gain)", gain=floats(*shape), **WEIGHTS)
    assert "Mul" in model.ops(X)
    model.assert_rewrites_change_nothing(X, rtol=1e-5)


@pytest.mark.parametrize(("gain", "folds"), [(3, True), (6e4, False), (1e-6, False)])
def test_float16_weights_take_only_what_keeps_them_in_range(tmp_path, gain, folds):
    weights = {"w": np.float16(WEIGHTS["w"]), "gain": np.float16(gain)}
    model = network(tmp_path, "a = Conv(x, w)  y = Mul(a, gain)", "float16", **weights)
    x = np.float16(X / 100)
    assert ("Mul" not in model.ops(x)) == folds
    model.assert_rewrites_change_nothing(x, rtol=2e-3)


BETWEEN = {
    "slice": "b = Slice(a, one, three, two)",
    "slice_by_position": "b = Slice(a, starts, ends)",
    "pad": 'b = Pad<mode = "reflect">(a, pads)',
    "gate": "mean = ReduceMean(a, spatial)  b = Mul(a, mean)",
    "casts": "half = Cast<to = 10>(a)  b = Cast<to = 1>(half)",
    "shape": "size = Shape<start = 1, end = -1>(a)  real = Cast<to = 1>(size)"
    "  most = ReduceSum<keepdims = 0>(real)  b = Identity(a)  y = Mul(last, most)",
    "transposed": "b = ConvTranspose<strides = [2, 1]>(a, w)",
}


@pytest.mark.parametrize("case", BETWEEN)
def test_channels_stay_last_between_convolutions(tmp_path, case):
    between, _, after = BETWEEN[case].partition("  y = ")
    nodes = f"a = Conv(x, w)  {between}  last = Conv(b, point)  y = {after or 'Neg(last)'}"
    lists = {"one": ints(1), "two": ints(2), "three": ints(3), "spatial": ints(2, -1)}
    lists |= {"starts": ints(1, 0, 2), "ends": ints(2, 4, 5), "pads": ints(0, 0, 1, 0, 0, 0, 2, 3)}
    model = network(tmp_path, nodes, **WEIGHTS, **lists)
    assert model.ops(X).count("Transpose") == 1
    model.assert_rewrites_change_nothing(X, rtol=1e-3)


@pytest.mark.parametrize(
    ("last", "transposes"),
    [
        ("ReduceMean<keepdims = 0>(a, spatial)", 0),
        ("ReduceMax<keepdims = 0>(a, channels)", 0),
        ("ReduceMax<keepdims = 0>(a, rows)", 1),
        ("Transpose<perm = [3, 0, 1, 2]>(a)", 1),
    ],
)
def test_what_ends_a_network_reads_its_layout(tmp_path, last, transposes):
    lists = {"spatial": ints(2, 3), "channels": ints(1), "rows": ints(2)}
    model = network(tmp_path, f"a = Conv(x, w)  y = {last}", **WEIGHTS, **lists)
    assert model.ops(X).count("Transpose") == transposes
    model.assert_rewrites_change_nothing(X, rtol=1e-5)


def test_a_residual_with_its_channels_first_is_transposed_once(tmp_path):
    nodes = """a = Conv(x, point)  b = Add(x, a)  c = Conv(b, point)  d = Add(b, c)
        e = Conv(d, point)  y = Add(d, e)"""
    model = network(tmp_path, nodes, **WEIGHTS)
    assert model.ops(X) == ["Transpose", "Conv", "Conv", "Conv", "Transpose"]
    model.assert_rewrites_change_nothing(X, rtol=1e-4)


def test_crops_are_made_when_they_are_first_read(tmp_path):
    nodes = """fine = RoiAlign(x, boxes, images)
        coarse = RoiAlign<spatial_scale = 0.5>(x, boxes, images)
        other = RoiAlign<spatial_scale = 2.0>(x, boxes, images)
        first = Neg(fine)  both = Sub(first, coarse)  count = Size(x)  some = Cast<to = 9>(count)
        y = If(some) <then_branch = t () => (float[] a) { a = Sub(both, other) },
            else_branch = e () => (float[] b) { b = Neg(both) }>"""
    model = network(tmp_path, nodes, boxes=np.float32([[0, 1, 2, 3]]), images=ints(1))
    assert model.ops(X)[:7] == ["RoiAlign", "Neg", "RoiAlign", "Sub", "Size", "Cast", "RoiAlign"]
    model.assert_rewrites_change_nothing(X)


@pytest.mark.skipif(not HAS_CUDA, reason="the build has no CUDA")
def test_weights_are_laid_out_before_any_run(tmp_path):
    """In a branch too, and for each node that shares them."""
    nodes = """first = Transpose<perm = [0, 3, 1, 2]>(x)  a = Conv(first, w)
        count = Size(x)  some = Cast<to = 9>(count)
        b = If(some) <then_branch = t () => (float[] c) {
                c0 = Conv(a, w)  c = Transpose<perm = [0, 2, 3, 1]>(c0) },
            else_branch = e () => (float[] d) { d = Identity(x) }>
        y = Identity(b)"""
    model, x = network(tmp_path, nodes, w=WEIGHTS["w"]), floats(1, 4, 7, 4)
    [segment] = model.plan(x, flags=["--no-fusion"], device="cuda")["segments"]
    assert [launch["kernel"] for launch in segment["launches"]] == ["cudnn_conv"] * 2
    expected = model.run(x, flags=["--no-rewrites"])
    for device in DEVICES:
        assert_same(model.run(x, device=device), expected, rtol=1e-4)
