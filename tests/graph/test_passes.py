"""Each pass applies where it should, and leaves results and errors as they were."""

import numpy as np
import pytest
from programs import DEVICES, HAS_CUDA
from saved_model import SavedModel, assert_same, floats, ints

needs_cuda = pytest.mark.skipif(not HAS_CUDA, reason="built without CUDA")


def test_equal_nodes_are_merged_and_keep_their_sources(tmp_path):
    model = SavedModel(
        tmp_path,
        """g (float[3] x) => (float[3] y, float[3] z) <float two = {2}, float also_two = {2}> {
            [first] a = Mul(x, two)
            [second] b = Mul(x, also_two)
            y = Neg(a)
            z = Neg(b)
        }""",
    )
    x = floats(3)
    assert_same(model.run(x), [-2 * x, -2 * x])
    nodes = model.plan(x)["nodes"]
    assert [node["op"] for node in nodes] == ["Mul", "Neg", "Identity"]
    assert nodes[0]["sources"] == ["first", "second"]


def test_nodes_that_only_look_equal_are_kept(tmp_path):
    model = SavedModel(
        tmp_path,
        """g (float[3] x) => (float[] a, float[] b, float[] c, float[] d, float[] e, float[] f)
            <float zero = {0.0}, float minus_zero = {-0.0}> {
            a = Div(x, zero)
            b = Div(x, minus_zero)
            c = LeakyRelu<alpha = 0.5>(x)
            d = LeakyRelu<alpha = 0.25>(x)
            e = RandomUniformLike(x)
            f = RandomUniformLike(x)
        }""",
    )
    x = -np.ones(3, np.float32)
    *fixed, first_draw, second_draw = model.run(x)
    assert_same(fixed, [x * np.inf, -x * np.inf, x / 2, x / 4])
    assert (first_draw != second_draw).any()


def test_a_node_is_not_merged_with_one_inside_a_branch(tmp_path):
    model = SavedModel(
        tmp_path,
        """g (bool c, float[3] x) => (float[3] y) {
            a = If(c) <then_branch = t () => (float[3] p) { p = Neg(x) },
                       else_branch = e () => (float[3] q) { n = Neg(x) q = Abs(n) }>
            b = Neg(x)
            y = Add(a, b)
        }""",
    )
    x = floats(3)
    assert_same(model.run(False, x), [abs(x) - x])


def test_no_ops_dead_nodes_and_constant_ifs_are_gone(tmp_path):
    model = SavedModel(
        tmp_path,
        """g (float[3] x) => (float[3] y) <int64 one = {1}> {
            unused = Exp(x)
            a = Identity(x)
            b = Cast<to = 1>(a)
            c = Dropout(b)
            yes = Equal(one, one)
            d = If(yes) <then_branch = t () => (float[3] p) { p = Neg(c) },
                         else_branch = e () => (float[3] q) { q = Sqrt(c) }>
            y = Abs(d)
        }""",
    )
    x = floats(3)
    assert model.ops(x) == ["Neg", "Abs"]
    assert_same(model.run(x), [abs(x)])


def test_a_constant_that_fails_in_a_branch_fails_only_the_runs_that_take_it(tmp_path):
    model = SavedModel(
        tmp_path,
        """g (bool c) => (int64 y) <int64 zero = {0}, int64 one = {1}> {
            y = If(c) <then_branch = t () => (int64 p) { [bad] p = Div(one, zero) },
                       else_branch = e () => (int64 q) { q = Add(one, one) }>
        }""",
    )
    assert model.run(False) == [2]
    assert "bad" in model.refusal(True)


COMPRESS = """g (float[3, 2] x, int64[3] ids, bool[n] mask) => (float[] y, int64[] z, float[] all) {
    [rows] y = Compress<axis = 0>(x, mask)
    z = Compress<axis = -1>(ids, mask)
    all = Compress(x, mask)
}"""


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("mask", [[1, 0, 1], [0, 0, 0], [0, 1], [1, 1, 0, 0]])
def test_compress_selects_as_numpy_does(tmp_path, device, mask):
    x, ids, mask = floats(3, 2), ints(7, 8, 9), np.array(mask, bool)
    outputs = SavedModel(tmp_path, COMPRESS).run(x, ids, mask, device=device)
    assert_same(outputs, [x.compress(mask, 0), ids.compress(mask), x.compress(mask)])


def test_compresses_share_their_mask_and_keep_their_error(tmp_path):
    model = SavedModel(tmp_path, COMPRESS)
    inputs = floats(3, 2), ints(7, 8, 9)
    assert model.ops(*inputs, np.ones(3, bool)).count("NonZero") == 1
    assert "rows" in model.refusal(*inputs, np.ones(4, bool))


TABLE = np.random.default_rng(0).integers(-128, 128, (600, 8)).astype(np.int8)


@pytest.mark.parametrize(
    ("conversion", "scale"),
    [
        ("Cast<to = 1>(table)", floats()),
        ("DequantizeLinear(table, scale)", floats()),
        ("DequantizeLinear<axis = 0>(table, scale)", floats(600)),
        ("DequantizeLinear<axis = 1>(table, scale)", floats(8)),
        ("DequantizeLinear<axis = 1, block_size = 4>(table, scale)", floats(600, 2)),
    ],
)
def test_only_the_gathered_rows_of_a_table_are_converted(tmp_path, conversion, scale):
    graph = f"g (int64[a, b] ids) => (float[] y) {{ w = {conversion} [pick] y = Gather(w, ids) }}"
    model = SavedModel(tmp_path, graph, 21, table=TABLE, scale=scale)
    ids = ints([599, -1, 0], [3, 3, 17])
    ops = model.ops(ids)
    assert ops.index("Gather") < ops.index(conversion.split("<")[0].split("(")[0])
    model.assert_rewrites_change_nothing(ids)
    message = model.refusal(ints([600]))
    assert "pick" in message
    assert "600" in message


def test_batch_norm_goes_into_the_conv_that_only_it_reads(tmp_path):
    weights = {"w": floats(4, 2, 3, 3), "v": abs(floats(4)) + 0.1}
    weights |= {name: floats(4, seed=seed) for seed, name in enumerate("bsom", 1)}
    graph = """g (float[1, 2, 5, 5] x) => (float[] y %s) {
        [conv] c = Conv(x, w, b)
        [norm] y = BatchNormalization(c, s, o, m, v)
    }"""
    x = floats(1, 2, 5, 5)
    model = SavedModel(tmp_path, graph % "", **weights)
    assert model.ops(x) == ["Conv", "Transpose"]
    assert model.plan(x)["nodes"][0]["sources"] == ["conv", "norm"]
    model.assert_rewrites_change_nothing(x, rtol=1e-5)
    assert "BatchNormalization" in SavedModel(tmp_path, graph % ", float[] c", **weights).ops(x)


def guarded_nms(test, early="int64[0] {}"):
    """torchvision's batched_nms, on the boxes that pass a score threshold."""
    return f"""g (float[n, 4] all_boxes, float[n] all_scores) => (int64[] keep)
        <int64 zero = {{0}}, int64[1] first = {{0}}, int64[1] second = {{1}},
         int64[1] third = {{2}}, int64[1] most = {{100}}, float half = {{0.5}}> {{
        passes = Greater(all_scores, half)
        boxes = Compress<axis = 0>(all_boxes, passes)
        scores = Compress(all_scores, passes)
        shape = Shape(boxes)
        {test}
        keep = If(none) <
            then_branch = t () => (int64[] nothing) {{ nothing = Constant<value = {early}>() }},
            else_branch = e () => (int64[] kept) {{
                top = ReduceMax<keepdims = 0>(boxes)
                moved = Add(boxes, top)
                b = Unsqueeze(moved, first)
                row = Unsqueeze(scores, first)
                s = Unsqueeze(row, first)
                picks = NonMaxSuppression(b, s, most, half)
                column = Gather<axis = 1>(picks, third)
                kept = Squeeze(column, second)
            }}>
    }}"""


BOXES = np.array([[0, 0, 2, 2], [0, 0, 2, 2.1], [5, 5, 6, 6], [8, 8, 9, 9]], np.float32)
SCORES = np.array([0.7, 0.9, 0.6, 0.1], np.float32)
COUNT_IS_ZERO = "count = ReduceProd<keepdims = 0>(shape) none = Equal(count, zero)"


@pytest.mark.parametrize(
    "test",
    [
        COUNT_IS_ZERO,
        "count = Size(boxes) is_zero = Equal(zero, count) none = Cast<to = 9>(is_zero)",
        "count = Gather(shape, zero) some = Greater(count, zero) none = Not(some)",
    ],
)
def test_the_if_on_no_boxes_is_gone(tmp_path, test):
    model = SavedModel(tmp_path, guarded_nms(test))
    assert "If" not in model.ops(BOXES, SCORES)
    assert_same(model.run(BOXES, SCORES), [ints(1, 2)])
    assert_same(model.run(BOXES, SCORES / 2), [ints()])


@needs_cuda
def test_guarded_nms_waits_once(tmp_path):
    model = SavedModel(tmp_path, guarded_nms(COUNT_IS_ZERO))
    assert model.plan(BOXES, SCORES, device="cuda")["waits"] == 1
    assert_same(model.run(BOXES, SCORES, device="cuda"), [ints(1, 2)])
    assert_same(model.run(BOXES, SCORES / 2, device="cuda"), [ints()])


def test_an_if_with_another_early_result_stays(tmp_path):
    model = SavedModel(tmp_path, guarded_nms(COUNT_IS_ZERO, early="int64[1] {-1}"))
    assert_same(model.run(BOXES, SCORES / 2), [ints(-1)])


def bag_loop(folder, table, opset=14, reduce="ReduceSum", weighted=False, last_offset=False):
    """What TorchScript's exporter writes for torch.nn.EmbeddingBag."""

    def over_axis(op, value, axis, attributes=""):
        if opset >= (13 if op in ("Unsqueeze", "ReduceSum") else 18):
            return f"{op}{f'<{attributes}>' if attributes else ''}({value}, list_{axis})"
        return f"{op}<{', '.join(filter(None, [f'axes = [{axis}]', attributes]))}>({value})"

    weigh = f"""slice = Slice(weights, start, end, list_0)
                column = {over_axis("Unsqueeze", "slice", 1)}
                weighted = Mul(rows, column)"""
    element = {"float32": "float", "float16": "float16", "float64": "double"}[table.dtype.name]
    graph = f"""g (int64[n] ids, int64[bags] offsets, {element}[n] weights) => ({element}[] y) {{
        shape = Shape(ids)
        bounds = {"Identity(offsets)" if last_offset else "Concat<axis = 0>(offsets, shape)"}
        starts = Slice(bounds, list_0, to_the_end, list_0)
        ends = Slice(bounds, list_1, to_the_end, list_0, list_1)
        ends_shape = Shape(ends)
        length = Shape(ids)
        trips = Gather(ends_shape, zero)
        [bags] y = Loop(trips, yes) <body = b (int64 i, bool go) => (bool more, {element}[] bag) {{
            from = Gather(starts, i)
            to = Gather(ends, i)
            start = {over_axis("Unsqueeze", "from", 0)}
            end = {over_axis("Unsqueeze", "to", 0)}
            members = Slice(ids, start, end, list_0)
            [lookup] rows = Gather(table, members)
            {weigh if weighted else ""}
            bag = {over_axis(reduce, "weighted" if weighted else "rows", 0, "keepdims = 0")}
            more = Cast<to = 9>(yes)
        }}>
    }}"""
    constants = {"list_0": ints(0), "list_1": ints(1), "to_the_end": ints(2**63 - 1)}
    return SavedModel(folder, graph, opset, table=table, zero=np.int64(0), yes=True, **constants)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("width", "dtype", "count", "form"),
    [
        (8, np.float32, 20, {}),
        (5, np.float32, 20, {"opset": 11, "reduce": "ReduceMean"}),
        (8, np.float16, 20, {"opset": 18, "reduce": "ReduceMax"}),
        (3, np.float64, 20, {"opset": 17, "weighted": True, "last_offset": True}),
        (4, np.float32, 700, {"weighted": True}),  # Long bags, which groups of threads share.
    ],
)
def test_the_loop_over_bags_becomes_one_op(tmp_path, device, width, dtype, count, form):
    model = bag_loop(tmp_path, floats(30, width).astype(dtype), **form)
    ids = np.random.default_rng(1).integers(-30, 30, count)
    inputs = ids, ints(0, 3, 3, 4, 17), floats(count).astype(dtype)
    model.assert_rewrites_change_nothing(*inputs, device=device, rtol=1e-5)
    nodes = model.plan(*inputs, device=device)["nodes"]
    assert nodes[-1]["op"] == "EmbeddingBag"
    assert {"bags", "lookup"} <= set(nodes[-1]["sources"])


@pytest.mark.parametrize("device", DEVICES)
def test_bags_report_only_the_bad_ids_that_they_hold(tmp_path, device):
    model = bag_loop(tmp_path, floats(30, 4))
    ids = ints(77, 1, 2, 99, 88)
    message = model.refusal(ids, ints(1, 2), floats(5), device=device)
    assert "bags" in message
    assert "99" in message


def test_a_constant_that_an_inlined_branch_passes_on_outlives_its_readers(tmp_path):
    model = SavedModel(
        tmp_path,
        """g (float[1] x) => (float[] y) <bool yes = {1}, float[1] w = {3}> {
            c = If(yes) <
                then_branch = t () => (a) { n = Neg(w) a = Identity(n) },
                else_branch = e () => (b) { b = Identity(w) }>
            p = Abs(c)
            q = Neg(c)
            r = Relu(c)
            s = Sign(c)
            y = Sum(x, c, p, q, r, s)
        }""",
    )
    x = np.float32([10])
    assert_same(model.run(x), [x + 2])
