"""Detection, sampling, retrieval and routing, each against its meaning in NumPy."""

import numpy as np
import pytest
import winnow
from built_models import build, check, floats, ints, ort_session, recipe, sessions, uniform


def softmax(x):
    exponentials = np.exp(x - x.max(-1, keepdims=True))
    return exponentials / exponentials.sum(-1, keepdims=True)


def best(scores, k):
    order = np.argsort(-scores, kind="stable")[..., :k]
    return np.take_along_axis(scores, order, -1), order


def corners(boxes):
    centers, halves = boxes[..., :2], boxes[..., 2:] / 2
    return np.concatenate([centers - halves, centers + halves], -1)


def overlap(a, b):
    shared = np.clip(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0, None).prod()
    return shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared)


def padded(images, places, dtype):
    """From each image's list of (box, score, class, index), which is in order."""
    shape = len(images), places
    counts, classes = np.zeros((len(images), 1), np.int32), np.zeros(shape, np.int32)
    outputs = np.zeros((*shape, 4), dtype), np.zeros(shape, dtype), classes, classes - 1
    for image, found in enumerate(images):
        counts[image] = len(found[:places])
        for place, detection in enumerate(found[:places]):
            for output, value in zip(outputs, detection, strict=True):
                output[image, place] = value
    return counts, *outputs


def combined_nms(
    boxes,
    scores,
    dtype=np.float32,
    max_detections=100,
    score_threshold=0.25,
    iou_threshold=0.45,
    max_per_class=None,
    best_class_only=False,
    class_agnostic=False,
):
    def detect(boxes, scores):
        kept = []
        for flat in np.argsort(-scores.T, axis=None, kind="stable"):
            label, index = divmod(flat, len(scores))
            box = boxes[index] if boxes.ndim == 2 else boxes[index, label]
            rivals = [each[0] for each in kept if class_agnostic or each[2] == label]
            may_compete = label == scores[index].argmax() or not (best_class_only or class_agnostic)
            if (
                may_compete
                and scores[index, label] > score_threshold
                and len(rivals) != max_per_class
                and all(overlap(box, rival) <= iou_threshold for rival in rivals)
            ):
                kept.append((box, scores[index, label], label, index))
        return kept

    return padded(list(map(detect, boxes, scores)), max_detections, dtype)


def centered_boxes(*shape):
    return uniform(*shape, 4, seed=1) * np.float32([30, 30, 20, 20]) + np.float32(10)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_detections": 5, "score_threshold": 0.6, "iou_threshold": 0.2},
        {"max_per_class": 2},
        {"best_class_only": True},
        {"class_agnostic": True, "iou_threshold": 0.1},
    ],
    ids=str,
)
def test_combined_nms(options):
    boxes, scores = corners(centered_boxes(3, 20)), uniform(3, 20, 3)
    scores[1] /= 5  # An image with no detection.
    check(
        recipe("combined_nms", **options),
        lambda *case: combined_nms(*case, **options),
        (boxes, scores),
        (boxes, scores / 5),
        (boxes[:, :0], scores[:, :0]),
        (boxes[:0], scores[:0]),
        since=10,
    )


def test_combined_nms_with_boxes_for_each_class_and_tied_scores():
    boxes, scores = centered_boxes(2, 12, 3), uniform(2, 12, 3).round(1)
    check(
        recipe("combined_nms", box_format="center", max_detections=9),
        lambda boxes, scores: combined_nms(corners(boxes), scores, max_detections=9),
        (boxes, scores),
        (boxes[:, :0], scores[:, :0]),
        since=10,
    )


def test_thresholds_may_change_from_run_to_run():
    def meaning(boxes, scores, score, iou):
        return combined_nms(boxes, scores, score_threshold=score, iou_threshold=iou)

    case = corners(centered_boxes(1, 20)), uniform(1, 20, 2)
    write = recipe("combined_nms", "boxes", "scores", "score_threshold", "iou_threshold")
    cases = [(*case, *np.float32(pair)) for pair in [(0.1, 0.1), (0.7, 0.9)]]
    check(write, meaning, *cases, since=10)


def yolo_head(layout, batch, boxes, classes, dtype=np.float32):
    scores = uniform(batch, boxes, classes + (layout == "v5"))
    head = np.concatenate([centered_boxes(batch, boxes), scores], -1).astype(dtype)
    return head if layout == "v5" else head.transpose(0, 2, 1).copy()


def yolo_decode(head, layout):
    head = head.astype(np.float32)
    if layout == "v5":
        return corners(head[..., :4]), head[..., 5:] * head[..., 4:5]
    head = head.transpose(0, 2, 1)
    return corners(head[..., :4]), head[..., 4:]


@pytest.mark.parametrize("layout", ["v5", "v8"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_yolo(layout, dtype):
    heads = [yolo_head(layout, *shape, 3, dtype) for shape in [(2, 24), (2, 0), (0, 24)]]
    check(
        recipe("yolo_decode", layout=layout),
        lambda head: tuple(each.astype(dtype) for each in yolo_decode(head, layout)),
        *heads,
    )

    def meaning(head):
        return combined_nms(*yolo_decode(head, layout), dtype)

    check(recipe("yolo", layout=layout), meaning, *heads, since=10)
    check(recipe("yolo"), meaning, heads[0], since=10, opsets=[], fixed=True)


def test_yolo_leaves_out_channels_after_the_classes():
    write = recipe("yolo", layout="v8", classes=2)
    head = yolo_head("v8", 1, 20, 5)
    check(write, lambda head: combined_nms(*yolo_decode(head[:, :6], "v8")), head, since=10)


def detr(logits, boxes, sizes, activation="softmax", max_detections=100):
    def detect(logits, boxes, size):
        boxes = corners(boxes) * size[[1, 0, 1, 0]].astype(np.float32)
        if activation == "softmax":
            scores = softmax(logits)[:, :-1]
            pairs = list(enumerate(scores.argmax(1)))
        else:
            scores = 1 / (1 + np.exp(-logits))
            pairs = list(np.ndindex(scores.shape))
        found = [(boxes[query], scores[query, label], label, query) for query, label in pairs]
        return sorted((each for each in found if each[1] > 0.25), key=lambda each: -each[1])

    wide = logits.astype(np.float32), boxes.astype(np.float32)
    return padded(list(map(detect, *wide, sizes)), max_detections, logits.dtype)


@pytest.mark.parametrize("activation", ["softmax", "sigmoid"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_detr(activation, dtype):
    logits, boxes = floats(2, 9, 5).astype(dtype), uniform(2, 9, 4).astype(dtype)
    sizes = ints([4, 6], [10, 2])
    write = recipe("detr", activation=activation, max_detections=12)

    def meaning(*case):
        return detr(*case, activation, 12)

    check(write, meaning, (logits, boxes, sizes), (logits[:, :0], boxes[:, :0], sizes))
    check(write, meaning, (logits[:0], boxes[:0], sizes[:0]), lowest=10)


@pytest.mark.parametrize("activation", ["none", "softmax", "sigmoid"])
def test_top_k(activation):
    activate = {"none": np.array, "softmax": softmax, "sigmoid": lambda x: 1 / (1 + np.exp(-x))}
    write, cases = (
        recipe("top_k", activation=activation),
        [floats(3, 9), floats(2, 4), floats(0, 9)],
    )
    check(write, lambda x: best(activate[activation](x), 5), *cases, since=10)
    check(write, lambda x: best(activate[activation](x), 5), cases[0], opsets=[], fixed=True)


def sample(logits, draws, k=50, p=1.0, temperature=1.0):
    tokens, probabilities = np.zeros(len(logits), np.int64), np.zeros(len(logits), np.float32)
    for n, row in enumerate(logits.astype(np.float64)):
        values, order = best(row, k or None)
        shares = softmax(values / temperature) if temperature else np.ones(1)
        shares = shares[: np.searchsorted(shares.cumsum(), p) + 1]
        shares /= shares.sum()
        pick = np.searchsorted(shares.cumsum(), draws[n], "right")
        tokens[n], probabilities[n] = order[pick], shares[pick]
    return tokens, probabilities


@pytest.mark.parametrize(
    "options",
    [{"k": 4}, {"k": 0, "p": 0.8, "temperature": 0.7}, {"p": 0.0}, {"temperature": 0.0}],
    ids=str,
)
def test_sample(options):
    logits = floats(40, 30) * 2
    logits[:, ::3] = -np.inf
    draws = np.append(uniform(38), np.float32([0, 0.9999]))
    cases = [(logits, draws), (logits[:0], draws[:0])]
    check(recipe("sample", **options), lambda *case: sample(*case, **options), *cases, since=11)


def test_sample_takes_the_last_position_and_settings_for_each_row():
    def meaning(logits, draws, p, temperature):
        rows = [sample(logits[[n], -1], draws[[n]], 50, p[n], temperature[n]) for n in range(6)]
        return tuple(map(np.concatenate, zip(*rows, strict=True)))

    case = floats(6, 3, 20).astype(np.float16), *uniform(3, 6)
    check(recipe("sample", "logits", "uniform", "p", "temperature"), meaning, case, since=11)


def retrieve(queries, corpus, k=10, metric="dot"):
    if metric == "l2":
        closeness, order = best(-((queries[:, None] - corpus) ** 2).sum(-1), k)
        return -closeness, order
    if metric == "cosine":
        queries, corpus = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (queries, corpus))
    return best(queries @ corpus.T, k)


@pytest.mark.parametrize("metric", ["dot", "cosine", "l2"])
def test_retrieve(metric):
    def meaning(queries, corpus, ids):
        scores, order = retrieve(queries, corpus, 4, metric)
        return scores, ids[order]

    queries, corpus, ids = floats(3, 8), floats(30, 8, seed=1), np.arange(30) * 7
    cases = [
        (queries[:rows], corpus[:n], ids[:n]) for rows, n in [(3, 30), (3, 2), (3, 0), (0, 30)]
    ]
    check(
        recipe("retrieve", "queries", "corpus", "ids", k=4, metric=metric),
        meaning,
        *cases,
        since=10,
    )


@pytest.mark.parametrize("metric", ["dot", "cosine", "l2"])
@pytest.mark.parametrize("for_each_query", [True, False])
def test_retrieve_finds_only_what_its_filter_allows(metric, for_each_query):
    def meaning(queries, corpus, ids, is_allowed):
        scores = np.full((len(queries), 4), np.inf if metric == "l2" else -np.inf, np.float32)
        found = np.full(scores.shape, -1)
        for row, allowed in enumerate(np.broadcast_to(is_allowed, (len(queries), len(corpus)))):
            nearest, order = retrieve(queries[[row]], corpus[allowed], 4, metric)
            scores[row, : order.size], found[row, : order.size] = nearest, ids[allowed][order]
        return scores, found

    queries, corpus, ids = floats(3, 8), floats(30, 8, seed=1), np.arange(30) * 7
    filters = np.array([uniform(30) < 0.5, ids % 15 == 0, ids < 0])
    cases = [(queries, corpus, ids, each) for each in ([filters] if for_each_query else filters)]
    write = recipe("retrieve", "queries", "corpus", "ids", "filter", k=4, metric=metric)
    check(write, meaning, *cases, since=10)


@pytest.mark.parametrize("metric", ["dot", "cosine", "l2"])
def test_retrieve_never_holds_all_its_scores(metric):
    corpus, queries, is_allowed = floats(40_000, 4), floats(128, 4, seed=1), uniform(40_000) < 0.5
    write = recipe("retrieve", "queries", "corpus", "filter", metric=metric)
    model = build(write, 18, (queries, corpus, is_allowed), False)
    session = winnow.InferenceSession(model, "cpu", threads=2, host_memory=4 << 20)
    scores, ids = session.run(None, {"x0": queries, "x1": corpus, "x2": is_allowed})
    assert is_allowed[ids].all()
    np.testing.assert_allclose(
        scores[:3], retrieve(queries[:3], corpus[is_allowed], 10, metric)[0], 1e-4, 1e-4
    )


@pytest.mark.parametrize("metric", ["cosine", "l2"])
def test_retrieve_measures_a_constant_corpus_of_halves_once(metric):
    corpus, is_allowed = floats(9000, 64).astype(np.float16), uniform(9000) < 0.1
    queries = corpus[is_allowed][[0, -1]]
    model = build(
        recipe("retrieve", corpus=corpus, metric=metric, filter=is_allowed), 18, [queries], True
    )
    ops = [node.op for node in winnow.plan(model, device="cpu").nodes]
    assert ops.count("ReduceSumSquare") == 1  # The queries'.
    session = winnow.InferenceSession(model, "cpu", threads=1)
    nearest = session.run(None, {"x0": queries})[1][:, 0]
    assert nearest.tolist() == np.flatnonzero(is_allowed)[[0, -1]].tolist()


@pytest.mark.parametrize("normalize", [True, False])
def test_moe_route(normalize):
    def meaning(logits):
        weights, experts = best(softmax(logits), 2)
        weights = weights / weights.sum(1, keepdims=True) if normalize else weights
        order = np.argsort(experts, axis=None, kind="stable")
        counts = np.bincount(experts.ravel(), minlength=6)
        return weights, experts, counts, order // 2, order.argsort().reshape(-1, 2)

    check(recipe("moe_route", normalize=normalize), meaning, floats(11, 6), floats(0, 6), since=11)


def test_rows_without_a_candidate_still_give_a_token():
    logits = np.float32([[-np.inf] * 3, [np.nan] * 3, [0, np.inf, 1]])
    for _, session in sessions(build(recipe("sample"), 18, (logits, uniform(3)), False)):
        tokens, _ = session.run(None, {"x0": logits, "x1": uniform(3)})
        assert set(tokens[:2]) <= {0, 1, 2} and tokens[2] == 1


@pytest.mark.parametrize(
    ("name", "shapes", "arguments", "message"),
    [
        ("yolo", [(1, 84)], {}, r"head is float\[1, 84\], but must have rank 3"),
        ("yolo", [(1, 9, 9)], {}, "not evident; give v5 or v8"),
        ("yolo", [(1, 4, 99)], {}, "too few channels"),
        ("yolo", [(1, 9, 99)], {"layout": "v7"}, "one of auto, v5, v8"),
        ("yolo", [(1, 9, 99)], {"iou_threshold": 2}, r"2 is outside \[0, 1\]"),
        ("yolo", [(1, 9, 99)], {"max_detections": 0}, "at least 1"),
        ("combined_nms", [(1, 9, 5), (1, 9, 2)], {}, "last axis must have length 4"),
        ("combined_nms", [(1, 9, 4), (1, 2, 9)], {}, "do not describe the same boxes"),
        ("detr", [(1, 9, 3), (1, 8, 4)], {}, "do not describe the same boxes"),
        ("sample", [(1, 9), (1,)], {"temperature": -1}, "at least 0"),
        ("retrieve", [(1, 9), (5, 8)], {}, "do not fit a corpus"),
        ("retrieve", [(1, 8), (5, 8)], {"filter": [1] * 5}, "filter must be bool"),
        ("retrieve", [(1, 8), (5, 8)], {"filter": [True] * 4}, "does not fit 5 items"),
        ("moe_route", [(5, 2)], {"k": 3}, "there are 2 experts"),
    ],
)
def test_bad_arguments_are_named(name, shapes, arguments, message):
    with pytest.raises(winnow.InvalidArgument, match=message):
        build(recipe(name, **arguments), 18, [floats(*shape) for shape in shapes], True)


def attach_yolo(shape, **options):
    graph = winnow.GraphBuilder(18)
    model = graph.build(head=-graph.input("x", np.float32, shape))
    return bytes(winnow.attach(model, "yolo", **options))


@pytest.mark.parametrize(
    ("layout", "shape"),
    [
        *(("v8", (1, *sides)) for sides in [(84, 8400), (605, 8400), (84, 189), (105, 2100)]),
        *(("v5", (1, *sides)) for sides in [(25200, 85), (6300, 84), (1575, 606), (None, 85)]),
        ("v8", (None, 84, None)),
    ],
)
def test_an_evident_layout_is_read_from_the_shape(layout, shape):
    assert attach_yolo(shape) == attach_yolo(shape, layout=layout)


@pytest.mark.parametrize(
    "sides", [(605, 525), (4589, 2100), (605, 84), (189, 606), (100, 80), (None, 8400), (50, 50)]
)
def test_an_ambiguous_layout_is_refused(sides):
    with pytest.raises(winnow.InvalidArgument, match=r"layout of a head .* v5 or v8"):
        attach_yolo((1, *sides))


def test_images_without_detections_may_lie_between_others():
    head = yolo_head("v8", 9, 24, 3)
    head[[0, 2, 3, 8], 4:] = 0

    def meaning(head):
        return combined_nms(*yolo_decode(head, "v8"), np.float32)

    check(recipe("yolo", layout="v8"), meaning, head, head[1:2], head[:1], since=10)


def test_a_samplers_inputs_take_one_number_or_one_for_each_row():
    graph = winnow.GraphBuilder(18)
    model = graph.build(logits=-graph.input("x", np.float32, ["batch", 4]))
    attached = winnow.attach(model, "sample", inputs=["temperature", "p"])
    feeds = {"x": np.float32([[3, 2, 1, 0]] * 2), "uniform": np.float32([0.9, 0.9])}
    for session in (winnow.InferenceSession(attached, "cpu"), ort_session(attached)):
        for temperature, p, tokens in [
            (0, 1, [3, 3]),
            ([1e3], 1, [0, 0]),
            ([0, 1e3], 1, [3, 0]),
            (1e3, [1, 0.4], [0, 2]),
        ]:
            given = {"temperature": np.array(temperature, np.float32), "p": np.array(p, np.float32)}
            assert session.run(["tokens"], feeds | given)[0].tolist() == tokens
