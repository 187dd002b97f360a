"""The EmbeddingBag of PyTorch's default exporter becomes one op, with the same results."""

import numpy as np
import pytest
from programs import DEVICES
from saved_model import SavedModel, assert_same, floats, ints

IDS = ints(1, 2, 2, 7, -8, 0, 9, 3, 3, 2, 5, 4)
OFFSETS = ints(0, 1, 3, 3, 9, 10)  # With a bag of padding, an empty one, and a short last bound.
REDUCE = {"sum": "ReduceSum", "mean": "ReduceMean", "max": "ReduceMax"}

APPEND_PLACE = "listed_a = Concat<axis = 0>(so_far, place)"


def choice(name, condition, then, otherwise):
    """An If whose branches each define `NAME_a` and `NAME_b`."""
    return f"""{name} = If({condition}) <then_branch = a () => ({name}_a) {{ {then} }},
                                         else_branch = b () => ({name}_b) {{ {otherwise} }}>"""


def plain_bag(mode):
    whole = "bag = Slice(rows, start, end)"
    last_mean = choice(
        "share",
        "has_ids",
        "by = CastLike(length, sum)  share_a = Div(sum, by)",
        "share_b = Identity(sum)",
    )
    reductions = {
        "sum": f"{whole}  row_b = ReduceSum(bag, first)",
        "mean": whole
        + choice(
            "row_b",
            "is_last",
            f"""sum = ReduceSum(bag, first)  total = Shape<end = 1>(ids)  length = Sub(total, start)
                has_ids = Greater(length, zero)  {last_mean}  row_b_a = Identity(share)""",
            "row_b_b = ReduceMean(bag, first)",
        ),
        "max": choice(
            "bag", "is_last", "bag_a = Slice(rows, start, size)", "bag_b = Slice(rows, start, end)"
        )
        + "row_b = ReduceMax(bag, first)",
    }
    return f"""at = Reshape(i, flat)  after = Add(at, one)  later = Add(at, two)
        start = Slice(bounds, at, after)  end = Slice(bounds, after, later)
        last = Sub(count, one)  is_last = Equal(i, last)  has_none = Equal(start, end)
        {choice("row", "has_none", "row_a = Identity(zeros)", reductions[mode])}"""


def padded_bag(mode):
    reduction = f"bag = Gather(rows, places)  row_b = {REDUCE[mode]}(bag, first)"
    return f"""start = Gather(bounds, i)  after = Add(i, one)  end = Gather(bounds, after)
        any = Less(start, end)  nowhere = Shape<end = 0>(ids)
        places, unused = Loop("", any, nowhere, start) <body = l (int64 n, bool c, so_far, j)
                                                           => (again, listed, next_j) {{
            id = Gather(ids, j)  is_negative = Less(id, zero)
            {choice("plain", "is_negative", "plain_a = Add(id, ten)", "plain_b = Identity(id)")}
            is_padding = Equal(plain, two)  is_kept = Not(is_padding)  place = Reshape(j, flat)
            {choice("listed", "is_kept", APPEND_PLACE, "listed_b = Identity(so_far)")}
            next_j = Add(j, one)  again = Less(next_j, end)
        }}>
        found = Size(places)  has_none = Equal(found, zero)
        {choice("row", "has_none", "row_a = Identity(zeros)", reduction)}"""


def bag_sequence(folder, table, bag, last_offset=False, weighted=False):
    element = {"float32": "float", "float16": "float16"}[table.dtype.name]
    bounds = (
        "bounds = Identity(offsets)  count = Sub(offset_count, one)"
        if last_offset
        else "bounds = Concat<axis = 0>(offsets, size)  count = Identity(offset_count)"
    )
    graph = f"""g (int64[n] ids, int64[b] offsets, {element}[n] weights) => ({element}[] y)
        <int64 zero = {{0}}, int64 one = {{1}}, int64 two = {{2}}, int64 ten = {{10}},
         int64[1] first = {{0}}, int64[1] second = {{1}}, int64[1] flat = {{-1}}> {{
        size = Shape(ids)  offset_count = Size(offsets)  {bounds}
        unit = CastLike(one, table)  ones = Expand(unit, size)
        column = Unsqueeze({"weights" if weighted else "ones"}, second)
        found_rows = Gather(table, ids)  scaled = Mul(found_rows, column)
        rows = Cast<to = 1>(scaled)  none = SequenceEmpty()  go = Less(zero, count)
        trips, all = Loop("", go, zero, none) <body = o (int64 t, bool d, i, before)
                                                    => (more, next_i, longer) {{
            {bag}
            longer = SequenceInsert(before, row)  next_i = Add(i, one)  more = Less(next_i, count)
        }}>
        joined = ConcatFromSequence<axis = 0>(all)
        y = CastLike(joined, table)
    }}"""
    return SavedModel(folder, graph, table=table, zeros=np.zeros((1, 4), np.float32))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("mode", REDUCE)
@pytest.mark.parametrize(
    ("bag", "dtype", "form"),
    [
        (plain_bag, np.float32, {}),
        (plain_bag, np.float16, {"last_offset": True, "weighted": True}),
        (padded_bag, np.float32, {"weighted": True}),
    ],
)
def test_it_becomes_one_op_with_one_wait(tmp_path, device, mode, bag, dtype, form):
    model = bag_sequence(tmp_path, floats(10, 4).astype(dtype), bag(mode), **form)
    inputs = IDS, OFFSETS, floats(12).astype(dtype)
    rtol = 2e-3 if dtype == np.float16 else 1e-6
    (y,) = model.assert_rewrites_change_nothing(*inputs, device=device, rtol=rtol)
    assert not y[2].any()
    plan = model.plan(*inputs, device=device)
    ops = [node["op"] for node in plan["nodes"]]
    assert (ops.count("EmbeddingBag"), ops.count("Loop")) == (1, 0)
    assert plan["waits"] == (device == "cuda")


@pytest.mark.parametrize(
    ("part", "replacement"),
    [
        ("later = Add(at, two)", "later = Add(at, ten)"),
        ("row_a = Identity(zeros)", "row_a = Cos(zeros)"),
        ("bag = Slice(rows, start, end)", "own = Add(rows, rows)  bag = Slice(own, start, end)"),
    ],
)
def test_a_loop_that_differs_is_kept(tmp_path, part, replacement):
    assert part in plain_bag("sum")
    model = bag_sequence(tmp_path, floats(10, 4), plain_bag("sum").replace(part, replacement))
    assert "EmbeddingBag" not in model.ops(IDS, ints(0), floats(12))


@pytest.mark.parametrize("device", DEVICES)
def test_sums_are_those_of_each_bag(tmp_path, device):
    table = floats(10, 4)
    model = bag_sequence(tmp_path, table, plain_bag("sum"))
    expected = np.stack([table[ids].sum(0) for ids in np.split(IDS, OFFSETS[1:])])
    assert_same(model.run(IDS, OFFSETS, floats(12), device=device), [expected], 1e-6)
    assert "99" in model.refusal(ints(1, 99), ints(0), floats(2), device=device)
