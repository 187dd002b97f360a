"""One spelling of each op must mean the same at every opset."""

import numpy as np
import onnx
import pytest
import winnow
from built_models import NEWEST, assert_outputs, build, check, floats, ints, sessions
from documented import snippets
from onnx.reference import ReferenceEvaluator
from programs import parse_model
from winnow import GraphBuilder, InvalidArgument, LoopStep

EVERY_OPSET = range(9, NEWEST + 1)
X = floats(3, 4, 5)
ODD = np.float32([np.nan, -np.inf, -1, 0, 2, 3, np.inf])
WHOLE = ints(-7, -1, 0, 2, 9)


def proto(model):
    return onnx.load_from_string(bytes(model))


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def sorted_part(x, k, axis, sign):
    order = np.argsort(sign * x, axis).take(range(k), axis)
    return np.take_along_axis(x, order, axis), order


def test_one_graph_at_every_opset():
    def write(g, x):
        values, indices = g.topk(g.pad(g.clip(x, -1, 9), [1, 0], -2, [1]), 2)
        left, right = g.split(g.squeeze(g.slice(values, 1, 2, 0), 0), [1, 4])
        return g.less_or_equal(left, right), g.reduce_max(right, [-1]), indices

    def meaning(x):
        padded = np.pad(x.clip(-1, 9), [(0, 0), (1, 0), (0, 0)], constant_values=-2)
        indices = np.argsort(-padded, kind="stable")[..., :2]
        left, right = np.split(np.take_along_axis(padded, indices, -1)[1], [1])
        return left <= right, right.max(-1, keepdims=True), indices

    check(write, meaning, X, opsets=EVERY_OPSET)


NEAREST = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}

# The first opset, the graph, its meaning, and the inputs.
SPELLINGS = {
    "slice with steps": (
        9,
        lambda g, x: g.slice(x, [-1, 1], [-9, 9], [-1, 0], [-2, 1]),
        lambda x: x[1:, :, ::-2],
        X,
    ),
    "computed slice": (9, lambda g, x, n: g.slice(x, 1, n, 1), lambda x, n: x[:, 1:n], (X, -1)),
    "smallest k": (
        9,
        lambda g, x: g.topk(x, 2, axis=1, largest=False),
        lambda x: sorted_part(x, 2, 1, 1),
        X,
    ),
    "computed k": (
        10,
        lambda g, x, k: g.topk(x, k),
        lambda x, k: sorted_part(x, k, -1, -1),
        (X, 3),
    ),
    "computed pads": (
        11,
        lambda g, x, n: g.pad(x, [n, 1], axes=[0]),
        lambda x, n: np.pad(x, (n, 1)),
        (ODD, 2),
    ),
    "wrapped pads": (
        19,
        lambda g, x: g.pad(x, [2, 1], mode="wrap"),
        lambda x: np.pad(x, (2, 1), "wrap"),
        ODD,
    ),
    "clip on one side": (9, lambda g, x: g.clip(x, max=2), lambda x: x.clip(None, 2), ODD[2:]),
    "clip integers": (9, lambda g, x: g.clip(x, -1, 3), lambda x: x.clip(-1, 3), WHOLE),
    "computed axes": (
        13,
        lambda g, x, a: g.unsqueeze(x, a).with_shape([None] * 4),
        lambda x, a: x[:, None],
        (X, ints(1)),
    ),
    "uneven split": (
        9,
        lambda g, x: g.split(x, axis=2, num_outputs=2),
        lambda x: (x[..., :3], x[..., 3:]),
        X,
    ),
    "resize": (
        9,
        lambda g, x: g.resize(x, scales=[2.0, 3.0], axes=[2, 3], **NEAREST),
        lambda x: x.repeat(2, 2).repeat(3, 3),
        X[None],
    ),
    "resize to sizes": (
        11,
        lambda g, x: g.resize(x, sizes=[8], axes=[2]),
        lambda x: x.repeat(2, 2),
        X[None],
    ),
    "comparisons": (
        9,
        lambda g, x: (x <= 2, x >= 0, g.equal(x, x), g.is_inf(x)),
        lambda x: (x <= 2, x >= 0, x == x, np.isinf(x)),
        ODD,
    ),
    "integers": (
        9,
        lambda g, x: (x % -4, g.min(x, 1), g.max(x, 0), 1 - x),
        lambda x: (x % -4, x.clip(None, 1), x.clip(0), 1 - x),
        WHOLE,
    ),
    "range": (9, lambda g, n: g.range(9, n, -2), lambda n: np.arange(9, n, -2), 2),
    "trilu": (9, lambda g, x: g.trilu(x, 1, upper=False), lambda x: np.tril(x, 1), X),
    "part of a shape": (9, lambda g, x: g.shape(x, start=-2), lambda x: ints(4, 5), X),
    "softmax": (
        9,
        lambda g, x: (g.softmax(x, axis=1), g.softmax(x)),
        lambda x: (softmax(x, 1), softmax(x, 2)),
        X,
    ),
    "reshape to zero": (
        9,
        lambda g, x: g.reshape(x, [2, 0], allowzero=1),
        lambda x: x.reshape(2, 0),
        X[:0],
    ),
    "gather from the end": (
        9,
        lambda g, x: g.gather(x, [-1, 0], axis=-1),
        lambda x: x[..., [-1, 0]],
        X,
    ),
    "gather_elements": (
        9,
        lambda g, x: g.gather_elements(x, [[-1], [0]], axis=1),
        lambda x: x[[[0], [1]], [[-1], [0]]],
        X[0],
    ),
    "gemm": (9, lambda g, x: g.gemm(x, x, transB=True), lambda x: x @ x.T, X[0]),
    "reduce nothing": (9, lambda g, x: g.reduce_l1(x, noop_with_empty_axes=1), np.abs, X),
    "hard_swish": (9, lambda g, x: g.hard_swish(x), lambda x: x * (x / 6 + 0.5).clip(0, 1), X),
    "bits": (18, lambda g, x: g.bitwise_and(x, 6), lambda x: x & 6, WHOLE),
    "cum_sum": (11, lambda g, x: g.cum_sum(x, 0), np.cumsum, WHOLE),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spelling(name):
    since, write, meaning, case = SPELLINGS[name]
    check(write, meaning, case, since=since, opsets=[10, 11, 12, 13, 17, NEWEST])


@pytest.mark.parametrize(
    ("op", "more", "named"),
    [
        ("Gelu", [], {"approximate": "tanh"}),
        ("Mish", [], {}),
        ("Celu", [], {"alpha": 2.0}),
        ("Swish", [], {}),
        ("LayerNormalization", [floats(5, seed=1)], {"epsilon": 0.1}),
    ],
)
def test_later_ops_are_expanded_as_onnx_defines_them(op, more, named):
    def write(g, x):
        return g.op(op, x, *more, **named)

    reference = ReferenceEvaluator(proto(build(write, NEWEST, [X], True)))
    check(write, lambda x: reference.run(None, {"x0": x})[0], X, opsets=[13])


def test_arguments_become_attributes_or_inputs():
    def node(opset):
        (only,) = proto(build(lambda g, x: g.slice(x, 1, 2, 0), opset, [X], True)).graph.node
        return len(only.input), sorted(each.name for each in only.attribute)

    assert node(9) == (1, ["axes", "ends", "starts"])
    assert node(10) == (4, [])


@pytest.mark.parametrize("opset", range(9, NEWEST))  # ONNX's own table ends there.
def test_the_ir_version_is_the_lowest_that_fits(opset):
    model = proto(build(lambda g, x: x + 1, opset, [X], True))
    assert model.ir_version == onnx.helper.find_min_ir_version_for(model.opset_import)


def test_literals_take_their_type_from_their_use():
    half = X.astype(np.float16)
    check(lambda g, x: g.where(x > 0, 2 * x, 1), lambda x: np.where(x > 0, 2 * x, 1), half)
    check(lambda g, x: WHOLE + g.cast(x, np.int64), lambda x: WHOLE + x.astype(np.int64), X)


def test_a_constant_is_copied_and_stored_once():
    g, table = GraphBuilder(18), np.ones(3, np.float32)
    x = g.input("x", np.float32, [3])
    y = (x + table) * table
    table[:] = 5
    (stored,) = proto(g.build(y=y)).graph.initializer
    assert onnx.numpy_helper.to_array(stored).tolist() == [1, 1, 1]


def test_names_never_clash():
    g = GraphBuilder(13)
    x = g.input("Neg_out", np.float32, ["n"])
    first = -x
    second = first * 2
    g.exp(x)
    model = g.build(**{first.name: second, "constant": first, "again": second, "same": x, "two": 2})
    assert "Exp" not in [node.op_type for node in proto(model).graph.node]
    for _, session in sessions(model):
        assert_outputs(session.run(None, {"Neg_out": ODD}), [-2 * ODD, -ODD, -2 * ODD, ODD, 2])


def test_branches_read_outer_values():
    def write(g, x, flag):
        return g.branch(flag, lambda: (g.slice(x, 0, 1, 0), x), lambda: (x + 1, -x))

    check(write, lambda x, flag: (x[:1], x) if flag else (x + 1, -x), (X, True), (X, False))


def test_loops_carry_scan_stop_and_nest():
    def write(g, x, trips):
        def body(trip, total):
            total = g.branch(g.equal(trip % 2, 0), lambda: total + x, lambda: total * 2)
            return LoopStep(total, g.reduce_sum(total, keepdims=0), keep_going=trip < 2)

        return g.loop(body, x, trips=trips)

    def meaning(x, trips):
        totals = [2 * x, 4 * x, 5 * x][:trips]
        return totals[-1], np.sum(totals, 1)

    check(write, meaning, (X[0, 0], 2), (X[0, 0], 9))


@pytest.mark.parametrize("inner_opset", [9, 12, 21])
def test_a_called_model_is_converted_both_ways(inner_opset):
    weights = floats(5, 60)

    def inner(g, x):
        y = g.squeeze(g.slice(g.softmax(x @ weights, axis=1), 0, 1, 0), 0)
        return g.loop(lambda _, y: g.clip(y * 2, 0, 1), y, trips=2)

    def meaning(x):
        return (softmax(x @ weights, 1)[0] * 4).clip(0, 1)

    model = build(inner, inner_opset, [X], False)
    check(
        lambda g, x: (g.call(model, x), g.call(model, -x)), lambda x: (meaning(x), meaning(-x)), X
    )


def test_a_called_model_may_need_a_later_opset():
    model = parse_model("g (int64[n] x) => (int64[n] y) { y = BitwiseNot(x) }", 21)
    check(lambda g, x: g.call(model, x), np.invert, WHOLE, since=18)


def test_going_on_from_a_model():
    model = parse_model("g (float[n] x) => (float[n] y) { t = Neg(x)  y = Relu(t) }", 11)
    g = GraphBuilder(model=model)
    assert (g.opset, g.value("t").shape, g.value("t").dtype) == (11, ("n",), np.float32)
    for _, session in sessions(g.build(y=g.value("y") + g.value("t"))):
        assert_outputs(session.run(None, {"x": X[0, 0]}), [(-X[0, 0]).clip(0) - X[0, 0]])


def leak(g, x):
    inside = []
    g.branch(True, lambda: inside.append(-x) or x, lambda: x)
    return inside[0] + 1


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda g, x: g.top_q(x), "no op 'top_q'"),
        (lambda g, x: g.topk(x), "needs its input 'K'"),
        (lambda g, x: g.topk(x, 1, axes=0), "no argument 'axes'; it has X, K, axis"),
        (lambda g, x: g.topk(x, 1, k=1), "given twice"),
        (lambda g, x: g.topk(x, 1.5), "cannot hold 1.5"),
        (lambda g, x: g.relu(x, x), "at most 1 inputs"),
        (lambda g, x: g.transpose(x, perm=x), "perm must be constant"),
        (lambda g, x: x + np.ones(3, np.int64), "int64"),
        (lambda g, x: x + np.ones(2, np.float32), "Add"),
        (lambda g, x: x + [[1], [2, 3]], "rectangular"),  # noqa: RUF005
        (lambda g, x: g.cast(x, np.uint8) + 256, "cannot hold 256"),
        (lambda g, x: x + GraphBuilder(13).input("z", np.float32, []), "another graph"),
        (lambda g, x: g.input("x", np.float32, []), "'x' is taken"),
        (lambda g, x: g.branch(x, lambda: x, lambda: x), "must be bool"),
        (lambda g, x: g.branch(True, lambda: x, lambda: (x, x)), "give 1 and 2 results"),
        (lambda g, x: g.loop(lambda _, y: y, x), "nothing ends it"),
        (lambda g, x: g.call(build(lambda _, y: -y, 13, [X], True), x), r"is float\[3, 4, 5\]"),
        (lambda g, x: g.resize(x, scales=[2.0], antialias=1), "Resize needs opset 18 or later"),
        (lambda g, x: g.build(), "no output"),
        (lambda g, x: GraphBuilder(8), "outside 9 to 29"),
        (leak, "outside the body"),
    ],
)
def test_a_mistake_is_named_and_the_builder_goes_on(mistake, message):
    g = GraphBuilder(13)
    x = g.input("x", np.float32, [3])
    with pytest.raises(InvalidArgument, match=message):
        mistake(g, x)
    assert [node.op_type for node in proto(g.build(y=abs(x))).graph.node] == ["Abs"]


def test_an_exception_in_a_body_passes_through():
    g = GraphBuilder(13)
    x = g.input("x", np.float32, [3])
    with pytest.raises(ZeroDivisionError):
        g.branch(True, lambda: 1 / 0, lambda: x)
    with pytest.raises(TypeError, match="no value until the graph runs"):
        bool(x > 0)
    assert g.build(y=-x).output_names == ["y"]


def test_attach_and_split(tmp_path):
    weights = floats(5, 7)
    model = build(lambda g, x: x @ weights, 9, [X[0]], False)
    corpus = floats(20, 7, seed=1)
    attached = winnow.attach(model, "retrieve", corpus=corpus, k=2, inputs="ids", keep_outputs=True)
    assert (attached.input_names, attached.output_names) == (
        ["x0", "ids"],
        ["scores", "retrieve_ids", "y0"],
    )
    attached.save(tmp_path / "model.onnx")
    backbone, tail = winnow.split(tmp_path / "model.onnx", at="y0")
    (middle,) = winnow.InferenceSession(backbone, "cpu").run(None, {"x0": X[0]})
    ids = winnow.InferenceSession(tail, "cpu").run(None, {"y0": middle, "ids": np.arange(20)})[1]
    assert_outputs([ids], [np.argsort(-X[0] @ weights @ corpus.T)[:, :2]])
    assert ("k", "How many", False, "10") in winnow.recipes()["retrieve"].parameters


def test_the_documented_graph(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, logits = {}, floats(2, 1000)
    exec("\n".join(snippets("builder.md", "python")), names)
    labels, _ = names["session"].run(None, {"logits": logits})
    assert_outputs([labels], [np.argsort(-logits)[:, :5]])
    assert winnow.OnnxModel("top5.onnx").opset == 9
