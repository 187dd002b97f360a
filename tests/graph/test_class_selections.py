"""SSD's loop over classes, as torchvision exports it, becomes one selection."""

import numpy as np
import pytest
from programs import DEVICES, HAS_CUDA
from saved_model import SavedModel, assert_same, floats, ints

TURN = """
    class_@ = Constant<value = int64 {@}>()
    column_@ = Gather<axis = 1>(scores, class_@)
    passes_@ = Greater(column_@, threshold)
    found_@ = NonZero(passes_@)
    passed_@ = Transpose<perm = [1, 0]>(found_@)
    passed_scores_@ = GatherND(column_@, passed_@)
    passed_boxes_@ = GatherND(boxes, passed_@)
    shape_@ = Shape(passed_scores_@)
    count_@ = Gather(shape_@, zero)
    counts_@ = Unsqueeze(count_@, first)
    bounds_@ = Concat<axis = 0>(limit, counts_@)
    least_@ = ReduceMin<keepdims = 0>(bounds_@)
    k_@ = Reshape(least_@, one)
    best_@, at_@ = TopK(passed_scores_@, k_@)
    boxes_@ = Gather(passed_boxes_@, at_@)
    length_@ = Shape(best_@)
    labels_@ = ConstantOfShape<value = int64[1] {@0}>(length_@)"""


def ssd(folder, classes, limit=3, last_turn=TURN):
    turns = [TURN.replace("@", str(each)) for each in classes[:-1]]
    turns.append(last_turn.replace("@", str(classes[-1])))
    lists = ("best", "boxes", "labels")
    joins = [
        f"all_{name} = Concat<axis = 0>({', '.join(f'{name}_{each}' for each in classes)})"
        for name in lists
    ]
    outputs = "float[] all_best, float[] all_boxes, int64[] all_labels"
    graph = f"g (float[] scores, float[] boxes) => ({outputs}) {{ {' '.join(turns + joins)} }}"
    constants = {"zero": np.int64(0), "first": ints(0), "one": ints(1), "limit": ints(limit)}
    return SavedModel(folder, graph, threshold=np.float32(0), **constants)


def tied_scores(*shape):
    scores = np.round(floats(*shape))
    scores.flat[::7] = np.nan
    return scores


@pytest.mark.parametrize(
    ("shape", "limit"), [((20, 4), 3), ((2, 4), 9), ((0, 4), 3), ((5, 4), 0), ((4, 4, 3, 2), 5)]
)
def test_the_lists_stay_the_same(tmp_path, shape, limit):
    model = ssd(tmp_path, [3, 1, 2], limit)
    inputs = tied_scores(*shape), floats(shape[0], *shape[2:], 4, seed=1)
    assert model.ops(*inputs).count("TopK") == 1
    expected = model.run(*inputs, flags=["--no-rewrites"])
    for device in DEVICES:
        assert_same(model.run(*inputs, flags=["--no-fusion"], device=device), expected)


@pytest.mark.parametrize(
    "change",
    [
        ("TopK", "TopK<largest = 0>"),
        ("Greater", "GreaterOrEqual"),
        ("(limit,", "(one,"),
        ("Gather<axis = 1>(scores", "Gather<axis = 0>(scores"),
        ("Gather<axis = 1>(scores", "Gather<axis = 1>(boxes"),
    ],
)
def test_a_class_that_is_treated_differently_keeps_the_loop(tmp_path, change):
    model = ssd(tmp_path, [1, 2], last_turn=TURN.replace(*change))
    inputs = tied_scores(9, 4), floats(9, 4, seed=1)
    assert model.ops(*inputs).count("TopK") == 2
    model.assert_rewrites_change_nothing(*inputs)


@pytest.mark.skipif(not HAS_CUDA, reason="the build has no CUDA")
def test_ninety_classes_take_one_wait_and_few_launches(tmp_path):
    model = ssd(tmp_path, range(1, 91), 300)
    plan = model.plan(floats(3234, 91), floats(3234, 4), device="cuda")
    [segment] = plan["segments"]
    assert all(node["place"] != "cpu" for node in plan["nodes"])
    assert len(segment["launches"]) <= 8
