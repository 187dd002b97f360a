"""A model computes the same after its opset is raised, on winnow and on ONNX Runtime."""

import numpy as np
import onnx
import pytest
import winnow
from built_models import assert_outputs, floats, sessions

X = floats(2, 4, 6, 6)
CONSTANTS = {
    "grow": np.float32([1, 1, 1.25, 2]),
    "mixed": np.float32([1, 1, 0.7, 1.5]),
    "four": floats(4, seed=1),
    "positive": np.float32([1, 2, 3, 4]),
    "two": floats(2, seed=2),
    "labels": np.int64([0, -1, 2, 3]),
    "depth": np.int64([3]),
    "places": np.ones((1, 1, 1, 2), np.int64),
    "updates": floats(1, 1, 1, 2),
    "rois": np.float32([[0.5, 1, 4, 5]]),
    "images": np.int64([1]),
    "grid": floats(2, 3, 3, 2) / 2,
    "yes": np.array(True),
}
NODES = [
    (1, "y = Pad<paddings = [0, 0, 1, 0, 0, 0, 0, 2], value = 1.5>(x)"),
    (1, "y = GlobalLpPool<p = 3.0>(x)"),
    (1, "y = Concat(x, x)"),
    (1, "y = Reshape<shape = [0, -1]>(x)"),
    (1, 'd = Cast<to = "INT32">(x)  y = Cast<to = "FLOAT">(d)'),
    (1, "y = Selu<consumed_inputs = [0]>(x)"),
    (1, 'y = Upsample<height_scale = 2.0, width_scale = 1.5, mode = "bilinear">(x)'),
    (6, "y = Sub<broadcast = 1, axis = 1>(x, four)"),
    (6, "b = Less<broadcast = 1, axis = 0>(x, two)  y = Cast<to = 1>(b)"),
    (6, "y = PRelu(x, four)"),
    (6, "y = BatchNormalization<is_test = 1>(x, four, four, four, positive)"),
    (7, "y = Upsample<scales = [1.0, 1.0, 1.5, 2.0]>(x)"),
    (7, "d, y = Dropout<ratio = 0.3>(x)"),
    (9, 'y = Upsample<mode = "linear">(x, grow)'),
    (9, "y = Slice<starts = [1], ends = [-1], axes = [2]>(x)"),
    (9, "y, i = TopK<k = 2, axis = 1>(x)"),
    (9, "y = Scatter<axis = 1>(x, places, updates)"),
    (9, "unchecked = Identity(labels) y = OneHot(unchecked, depth, two)"),
    (10, "y = Clip<max = 0.5>(x)"),
    (10, 'y = Pad<pads = [0, 0, 1, 0, 0, 0, 0, 2], mode = "edge">(x)'),
    (10, 'y = Resize<mode = "linear">(x, mixed)'),
    (10, "y = Resize(x, grow)"),
    (10, "y = Resize(x, mixed)"),
    (10, "s = Abs(mixed)  y = Resize(x, s)"),
    (10, "y = Hardmax(x)"),
    (10, "y = RoiAlign<output_height = 2, output_width = 2>(x, rois, images)"),
    (11, "y = Softmax<axis = 2>(x)"),
    (11, "y = LogSoftmax<axis = 3>(x)"),
    (11, "s = ReduceSum<axes = [1]>(x)  t = Squeeze<axes = [1]>(s)  y = Unsqueeze<axes = [0]>(t)"),
    (11, "a, y = Split<axis = 1, split = [1, 3]>(x)"),
    (11, "a, y = Split(x)"),
    (13, "m = ReduceMax(x)  n = ReduceMean<axes = [2, 3]>(x)  y = Add(m, n)"),
    (16, 'y = GridSample<mode = "bicubic">(x, grid)'),
    (16, "y = GridSample(x, grid)"),
    (17, "r = ReduceSum(x, depth)  y = DFT(r)"),
    (18, "y = GroupNormalization<num_groups = 2>(x, two, two)"),
    (
        10,
        """y = If(yes) <then_branch = a () => (float[] p) { r = Resize(x, mixed)  p = Hardmax(r) },
                        else_branch = b () => (float[] q) { q = Clip<min = 0.0>(x) }>""",
    ),
]


def old_model(opset, nodes, functions=""):
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["": {opset}, "local": 1]>
        g (float[2, 4, 6, 6] x) => (float[] y) {{ {nodes} }} {functions}"""
    )
    for name, array in CONSTANTS.items():
        if name in nodes:
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def run(model):
    return winnow.InferenceSession(model, "cpu", threads=1).run(["y"], {"x": X})


def raised(model, opset, shape):
    going_on = winnow.GraphBuilder(opset, model=model)
    yield going_on.build(y=going_on.value("y").with_shape(shape))
    caller = winnow.GraphBuilder(opset)
    yield caller.build(y=caller.call(model, caller.input("x", X.dtype, X.shape)).with_shape(shape))


@pytest.mark.parametrize(("opset", "nodes"), NODES)
def test_results_are_kept(opset, nodes):
    model = old_model(opset, nodes)
    expected = run(model)
    for target in [later for later in (9, 10, 11, 13, 18, 21, 27, 29) if later > opset]:
        if "GroupNormalization" in nodes and target < 21:
            continue
        for converted in raised(model, target, expected[0].shape):
            assert converted.opset == target
            for runtime, session in sessions(converted):
                if runtime != "winnow" and (
                    target < 12 and ("OneHot" in nodes or "Dropout" in nodes)
                ):
                    continue  # ONNX Runtime itself strays from these old forms.
                actual = session.run(None, {"x": X})
                assert_outputs(actual, expected, f"on {runtime} at opset {target}")


def test_a_function_keeps_the_meaning_of_its_own_opset():
    function = """<domain: "local", opset_import: ["": 10]>
        f <axis> (a, s) => (b) {
            r = Resize<mode = "linear">(a, s)  b = Hardmax<axis: int = @axis>(r) }"""
    model = old_model(13, "y = local.f<axis = 2>(x, grow)", function)
    expected = run(model)
    assert expected[0].sum() == 8
    for converted in raised(model, 18, expected[0].shape):
        assert_outputs(run(converted), expected)


def test_attach_keeps_an_old_models_own_output():
    model = old_model(10, 'y = Resize<mode = "linear">(x, grow)  logits = Flatten(y)')
    attached = winnow.attach(model, "sample", logits="logits", uniform=0.5)
    assert attached.opset == 11
    assert_outputs(run(attached), run(model))


@pytest.mark.parametrize(
    ("opset", "nodes", "cause"),
    [
        (1, "[it] y = Tile(x, x, x)", "mean something else"),
        (7, "[it] y = BatchNormalization<spatial = 0>(x, x, x, x, x)", "spatial"),
        (9, "[it] y, m, v, a, b = BatchNormalization(x, four, four, four, four)", "training"),
        (
            11,
            '[it] y = Resize<coordinate_transformation_mode = "tf_half_pixel_for_nn">'
            "(x, grow, grow)",
            "withdrawn",
        ),
        (9, "[it] y = TopK(x)", "outputs"),
    ],
)
def test_what_cannot_be_converted_is_refused(opset, nodes, cause):
    with pytest.raises(winnow.InvalidModel, match=f"'it'.*from opset {opset} to 18.*{cause}"):
        winnow.GraphBuilder(18, model=old_model(opset, nodes))
