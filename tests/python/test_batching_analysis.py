"""Which graphs are proven to keep a batch's rows apart. Each proof is checked by running it."""

import random

import numpy as np
import onnx
import pytest
import winnow
from onnx import helper, numpy_helper
from programs import parse_model

RANDOM = np.random.default_rng(0)
FREE_LENGTH = 6


def load(graph, opset=18, **weights):
    """Tuples are shapes of random weights, and lists and numbers are integers."""
    model = parse_model(graph, opset)
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 3))
    for name, given in weights.items():
        array = RANDOM.standard_normal(given, np.float32) if type(given) is tuple else given
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return winnow.InferenceSession(model, "cpu", threads=1)


def request(session, rows):
    def draw(port):
        shape = [rows, *(n if isinstance(n, int) else FREE_LENGTH for n in port.shape[1:])]
        if port.type == "tensor(int64)":
            return RANDOM.integers(0, 2, shape)
        return RANDOM.standard_normal(shape, np.float32)

    return {port.name: draw(port) for port in session.get_inputs()}


def assert_joining_changes_nothing(session):
    requests = [request(session, rows) for rows in (1, 3, 2)]
    apart = [session.run(None, feeds) for feeds in requests]
    feeds = {name: np.concatenate([each[name] for each in requests]) for name in requests[0]}
    for joined, *parts in zip(session.run(None, feeds), *apart, strict=True):
        assert [len(part) for part in parts] == [1, 3, 2]
        np.testing.assert_allclose(joined, np.concatenate(parts), rtol=1e-3, atol=1e-3)


def assert_proven(session):
    batching = session.analyze_batching()
    assert batching.rows_are_independent, batching.reason
    assert_joining_changes_nothing(session)


def test_a_perceptron_with_a_top_k_tail():
    graph = """g (float[?, 8] x) => (best, picked) {
        a = Gemm<transB = 1>(x, w, b)  r = Relu(a)  l = MatMul(r, v)  p = Softmax(l)
        best, where = TopK(p, k)  picked = GatherElements<axis = 1>(l, where) }"""
    assert_proven(load(graph, w=(5, 8), b=(5,), v=(5, 9), k=[3]))


def test_a_search_of_a_table():
    graph = """g (float[n, 8] x) => (best, rows) {
        scores = MatMul(x, table)  best, where = TopK(scores, k)  rows = Gather(extra, where) }"""
    session = load(graph, table=(8, 2000), extra=(2000, 2), k=[3])
    assert "MatMulTopK" in [node.op for node in session.plan().nodes]
    assert_proven(session)


@pytest.mark.parametrize(
    ("size", "head", "features"),
    [
        ("8, 8", "f = Reshape(u, by_features)", 256),
        ("h, w", "m = GlobalAveragePool(u)  f = Reshape(m, by_features)", 4),
        ("h, w", "m = GlobalMaxPool(u)  f = Flatten(m)", 4),
    ],
)
def test_a_convolutional_network(size, head, features):
    graph = f"""g (float[batch, 3, {size}] x) => (y) {{
        a = Conv<pads = [1, 1, 1, 1]>(x, first)  n = BatchNormalization(a, b, b, b, ones)
        r = Relu(n)  c = Conv(r, second)  s = Add(c, r)
        p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(s)  u = Resize(p, "", twice)
        {head}  y = MatMul(f, last) }}"""
    constants = {"ones": np.ones(4, np.float32), "twice": np.float32([1, 1, 2, 2])}
    weights = {"first": (4, 3, 3, 3), "second": (4, 4, 1, 1), "b": (4,), "last": (features, 2)}
    assert_proven(load(graph, by_features=[-1, features], **constants, **weights))


SIZES = """shape = Shape(ids)  B = Gather(shape, first)  S = Gather(shape, second)
    e = Gather(table, ids)  length = Squeeze(S)  places = Range(zero, length, one)
    at = Gather(table, places)  sum = Add(e, at)  x = LayerNormalization(sum, scale)"""
ENCODER = {"table": (9, 8), "scale": (8,), "w": (8, 8), "first": [0], "second": [1]}
ENCODER |= {"zero": 0, "one": 1, "heads": [2], "width": [4], "rest": [-1], "axes": [1, 2]}


def test_attention_with_a_mask_expanded_as_pytorch_does():
    graph = f"""g (int64[batch, seq] ids, int64[batch, seq] mask) => (y, pooled) {{ {SIZES}
        by_head = Concat<axis = 0>(B, S, heads, width)  q = Reshape(x, by_head)
        queries = Transpose<perm = [0, 2, 1, 3]>(q)  keys = Transpose<perm = [0, 2, 3, 1]>(q)
        scores = MatMul(queries, keys)
        wanted = Concat<axis = 0>(B, second, S, rest)  count = Shape(wanted)
        ones = ConstantOfShape<value = int64[1] {{1}}>(count)  minus = Mul(ones, rest)
        free = Equal(wanted, minus)  target = Where(free, ones, wanted)
        m = Unsqueeze(mask, axes)  wide = Expand(m, target)  bias = Cast<to = 1>(wide)
        masked = Add(scores, bias)  p = Softmax(masked)  mixed = MatMul(p, queries)
        t = Transpose<perm = [0, 2, 1, 3]>(mixed)  joined = Concat<axis = 0>(B, S, rest)
        y = Reshape(t, joined)  pooled = Gather<axis = 1>(y, zero) }}"""
    assert_proven(load(graph, **ENCODER))


def test_attention_with_the_sequence_first_and_merged_with_the_batch():
    graph = f"""g (int64[batch, seq] ids) => (y) {{ {SIZES}
        t = Transpose<perm = [1, 0, 2]>(x)  rows = Mul(B, heads)
        by_head = Concat<axis = 0>(S, rows, width)  r = Reshape(t, by_head)
        q = Transpose<perm = [1, 0, 2]>(r)  scores = Einsum<equation = "bik,bjk->bij">(q, q)
        p = Softmax(scores)  mixed = MatMul(p, q)  u = Transpose<perm = [1, 0, 2]>(mixed)
        tokens = Mul(B, S)  flat = Concat<axis = 0>(tokens, rest)  f = Reshape(u, flat)
        o = Gemm(f, w, scale)  apart = Concat<axis = 0>(S, B, rest)  v = Reshape(o, apart)
        y = Transpose<perm = [1, 0, 2]>(v) }}"""
    assert_proven(load(graph, **ENCODER))


CONSTANTS = {"i0": [0], "i1": [1], "i2": [2], "minus": [-1], "zero": 0, "one": 1, "end": [2**62]}
CONSTANTS |= {"w": (4, 4), "v": (4,), "cls": (1, 1, 4), "gates": (1, 16, 4), "pair": (2, 1, 4)}
CONSTANTS |= {"scale": np.float32(0.1), "scales": np.float32([1, 2]), "yes": True}
CONSTANTS |= {"three": 3, "four": 4}
CONSTANTS |= {"by_8": [-1, 8], "by_4": [-1, 4], "back": [-1, 3, 4], "after": [0, 0, 0, 0, 1, 0]}
CONSTANTS |= {"shift": [1, 0, 0, -1, 0, 0], "stretch": np.float32([2, 1, 1])}
BATCH = "shape = Shape(x)  B = Gather(shape, i0)"

NUMBERS = f"""{BATCH}  n = Squeeze(B)  r = Range(zero, n, one)
    best = ReduceMax<keepdims = 0>(x, i2)  j = ArgMax<axis = 1>(best)"""
BY_OFFSETS = """f = Flatten<axis = 2>(x)  column = Unsqueeze(r, i1)  starts = Mul(column, three)
    steps = Range(zero, three, one)  i = Add(steps, starts)  [bad] y = Gather(f, i)"""


def load_body(body, opset=18):
    return load(f"g (float[batch, 3, 4] x) => (y) {{ {body} }}", opset, **CONSTANTS)


@pytest.mark.parametrize(
    "body",
    [
        "y = ReduceMean<keepdims = 0>(x, i1)",
        "y = ArgMax<axis = -1>(x)",
        "y = CumSum(x, one)",
        "y = Slice(x, i0, end, i0)",
        "y = Slice(x, minus, i0, i2, minus)",
        "y = Pad(x, after)",
        "y = Trilu(x)",
        "a, y = Split<axis = 2, num_outputs = 2>(x)",
        "q = QuantizeLinear(x, scale)  y = DequantizeLinear(q, scale)",
        "f = Reshape(x, by_4)  m = MatMul(f, w)  y = Reshape(m, back)",
        f"{BATCH}  n = Concat<axis = 0>(B, i1, i1)  c = Tile(cls, n)  y = Concat<axis = 1>(c, x)",
        f"{NUMBERS}  i = Unsqueeze(r, i1)  t = Concat<axis = 1>(i, j)  y = GatherND(x, t)",
        f"{NUMBERS}  {BY_OFFSETS}",
        f"{BATCH}  n = Gather(shape, i2)  f = Cast<to = 1>(n)  y = Div(x, f)",
        "t = Transpose<perm = [1, 0, 2]>(x)  a, h = LSTM<hidden_size = 4>(t, gates, gates)"
        "  y = Squeeze(h, i0)",
        'f = Flatten(x)  y = ai.onnx.ml.Normalizer<norm = "L2">(f)',
        f"{BATCH}  n = Gather(shape, i1)  c = Equal(n, i1)  y = If(c) <then_branch ="
        " t () => (a) { a = ReduceSum(x) }, else_branch = e () => (b) { b = Neg(x) }>",
    ],
)
def test_rows_stay_apart(body):
    assert_proven(load_body(body))


@pytest.mark.parametrize(
    "body",
    [
        "[bad] q, s, z = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, s, z)",
        "[bad] m = ReduceMax(x)  y = Div(x, m)",
        "[bad] y = Softmax<axis = -3>(x)",
        "[bad] y = CumSum(x, zero)",
        "[bad] y = LayerNormalization<axis = 0>(x, v)",
        "[bad] y = LpNormalization<axis = 0>(x)",
        "[bad] y, i = TopK<axis = 0>(x, i1)",
        "[bad] y = Concat<axis = 0>(x, x)",
        "[bad] y = Slice(x, minus, end, i0, minus)",
        "[bad] y = Pad(x, shift)",
        '[bad] y = Resize(x, "", stretch)',
        "[bad] y = Squeeze(x)",
        "[bad] y = Add(x, pair)",
        "[bad] f = Reshape(x, by_8)  y = Reshape(f, back)",
        "t = Transpose<perm = [1, 0, 2]>(x)  [bad] y = Reshape(t, back)",
        "f = Flatten(x)  [bad] y = Trilu(f)",
        "f = Flatten(x)  [bad] y = Gemm<transB = 1>(f, f)",
        "f = Flatten(x)  [bad] g = Gemm<transA = 1>(f, f)  y = MatMul(f, g)",
        '[bad] y = Einsum<equation = "aij,bij->ai">(x, x)',
        "i = ArgMax<axis = 1>(x)  [bad] y = Gather(x, i)",
        "i = ArgMax<axis = 1>(x)  [bad] y = GatherElements<axis = 0>(x, i)",
        "i = ArgMax<axis = 2>(x)  [bad] y = GatherND(x, i)",
        "[bad] y = QuantizeLinear<axis = 0>(x, scales)",
        "[bad] y, places = MaxPool<kernel_shape = [2]>(x)",
        "t = Transpose<perm = [0, 2, 1]>(x)"
        "  [bad] y, m, s = BatchNormalization<training_mode = 1>(t, v, v, v, v)",
        "[bad] y = LSTM<hidden_size = 4>(x, gates, gates)",
        "[bad] y = Dropout(x, scale, yes)",
        f"{BATCH}  f = Cast<to = 1>(B)  [bad] y = Div(x, f)",
        f"{BATCH}  [bad] y = Slice(x, i0, B, i1)",
        f"{BATCH}  [bad] y, i = TopK(x, B)",
        f"{NUMBERS}  [bad] y = Cast<to = 1>(r)",
        f"{NUMBERS}  i = Add(r, one)  [bad] y = Gather(x, i)",
        f"{NUMBERS}  f = Reshape(x, minus)  [bad] y = Gather(f, r)",
        f"{NUMBERS}  [bad] y = Gather<axis = 1>(x, r)",
        f"{NUMBERS}  i = Unsqueeze(r, i1)  z = Sub(j, j)"
        "  [bad] t = Concat<axis = 1>(z, i)  y = GatherND(x, t)",
        f"{NUMBERS}  {BY_OFFSETS.replace('Range(zero, three', 'Range(zero, four')}",
        f"{BATCH}  [bad] c = Equal(B, i1)  y = Where(c, x, v)",
        "m = ReduceMax<keepdims = 0>(x, i1)  [bad] i = NonZero(m)  y = Transpose(i)",
        "[bad] y = Loop(one, yes, x) <body = b (int64 i, bool c, s) => (bool d, t)"
        " { d = Identity(c)  t = Neg(s) }>",
    ],
)
def test_the_node_that_may_mix_rows_is_named(body):
    batching = load_body(body).analyze_batching()
    assert not batching and batching.node == "bad"
    assert "'bad'" in batching.reason


def test_an_old_softmax_takes_every_axis_from_its_own_on():
    body = "t = Transpose(x)  s = Softmax<axis = 1>(t)  y = Transpose(s)"
    assert not load_body(body, opset=11).analyze_batching()
    assert_proven(load_body(body, opset=13))


@pytest.mark.parametrize(
    ("graph", "words"),
    [
        ("g (float[1, 3] x) => (y) { y = Neg(x) }", "input 'x' (float[1, 3]) has no free first"),
        ("g (float[n] x, float k) => (y) { y = Mul(x, k) }", "input 'k'"),
        ("g (float[n, n] x) => (y) { y = Neg(x) }", "axis 'n'"),
        ("g (float[n, 3] x) => (float[n, 3] y) { y = Transpose(x) }", "output 'y'"),
        ("g (float[n, 3] x) => (int64[n] y) { y = Shape(x) }", "output 'y'"),
        (
            "g (float[n] x) => (y) <int64 a = {0}, int64 b = {1}>"
            "{ n = Size(x) y = Range(a, n, b) }",
            "rows' numbers",
        ),
    ],
)
def test_a_port_without_the_batchs_axis_is_named(graph, words):
    batching = load(graph).analyze_batching()
    assert not batching and words in batching.reason


# Each step is called within its own trip of the loop.
# ruff: noqa: B023
def random_model(dice):
    """Built along an example of 5 rows, so that a multiple of 5 marks the batch's axis."""
    graph = winnow.GraphBuilder(18)
    x = graph.input("x", np.float32, ["batch", 2, dice.choice([FREE_LENGTH, "length"])])
    values = [(x, np.zeros((5, 2, FREE_LENGTH)))]

    def reshaped(value, example):
        factors = [2, 2, 2, 2, 3, 3, 5]
        lengths, left = [1] * dice.randint(1, 3), example.size
        for prime in factors * 4:
            if left % prime == 0:
                left //= prime
                lengths[dice.randrange(len(lengths))] *= prime
        lengths[0] *= left
        rows = graph.gather(graph.op("Shape", x), 0)
        by_rows = dice.choice([lambda n: -1, lambda n: rows * (n // 5)])
        target = [by_rows(n) if n % 5 == 0 else n for n in lengths]
        return graph.reshape(value, target), example.reshape(lengths)

    for _ in range(dice.randint(2, 6)):
        (value, example), (other, second) = values[-1], dice.choice(values)
        axis, order = dice.randrange(example.ndim), dice.sample(range(example.ndim), example.ndim)
        steps = [
            lambda: reshaped(value, example),
            lambda: reshaped(value, example),
            lambda: (graph.transpose(value, perm=order), example.transpose(order)),
            lambda: (graph.op("CumSum", value, np.int64(axis)), example),
            lambda: (graph.softmax(value, axis=axis), example),
            lambda: (graph.reduce_max(value, [axis]), example.max(axis, keepdims=True)),
            lambda: (graph.slice(value, [-1], [-(2**62)], [axis], [-1]), example),
            lambda: (graph.unsqueeze(value, [axis]), np.expand_dims(example, axis)),
            lambda: (graph.gather(value, [0], axis=axis), example.take([0], axis)),
            lambda: (graph.concat([value, -value], axis), np.concatenate([example] * 2, axis)),
            lambda: (graph.tile(value, [2] * example.ndim), np.tile(example, [2] * example.ndim)),
            lambda: (value + other, example + second),
        ]
        try:
            values.append(dice.choice(steps)())
        except ValueError:
            continue
    rows = graph.gather(graph.op("Shape", x), 0)
    y = graph.reshape(values[-1][0], [rows, -1])
    return graph.build(y=y.with_shape(["batch", None]))


def test_no_random_graph_is_wrongly_proven():
    proven = 0
    for seed in range(400):
        model = random_model(random.Random(seed))
        session = winnow.InferenceSession(model, "cpu", threads=1)
        if session.analyze_batching():
            proven += 1
            try:
                assert_joining_changes_nothing(session)
            except AssertionError as error:
                error.add_note(onnx.printer.to_text(onnx.load_from_string(bytes(model))))
                raise
    assert 40 < proven < 360
