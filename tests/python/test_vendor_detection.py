"""The suppression plugins of TensorRT and mmdeploy, against their rules written as loops."""

import numpy as np
import pytest
from vendor_calls import Call, assert_close, normal, on_the_gpu

BATCH, BOXES, CLASSES = 3, 30, 4


def scene(sets=1, dtype=np.float32, boxes=BOXES):
    """Whole corners and coarse scores, so that overlaps and scores meet their thresholds."""
    random = np.random.default_rng(1)
    low = random.integers(0, 4, (BATCH, boxes, sets, 2))
    corners = np.concatenate([low, low + random.integers(2, 5, low.shape)], 3)
    scores = random.integers(0, 17, (BATCH, boxes, CLASSES)) / 16
    scores[1] /= 8  # This image has few detections or none.
    return corners.astype(dtype), scores.astype(dtype)


def overlap(a, b, extent=0):
    def area(low, high):
        return np.prod(np.maximum(high - low + extent, 0))

    shared = area(np.maximum(a[:2], b[:2]), np.minimum(a[2:], b[2:]))
    return shared / (area(a[:2], a[2:]) + area(b[:2], b[2:]) - shared) if shared else 0


def detect(boxes, scores, places, competes, suppresses, top_k=None, agnostic=False):
    """Counts, boxes, scores, classes and box numbers; the last two are -1 in the empty places."""
    boxes = np.broadcast_to(boxes, (*scores.shape, 4))
    results = [np.zeros((len(scores), 1), np.int32)]
    results += [np.zeros((len(scores), places, *more), scores.dtype) for more in [[4], []]]
    results += [np.full((len(scores), places), -1, np.int32) for _ in range(2)]
    for image, (corners, by_box) in enumerate(zip(np.float64(boxes), scores, strict=True)):
        candidates = [
            (-by_box[box, label], *((box, label) if agnostic else (label, box)))
            for label in range(by_box.shape[1])
            for box in np.argsort(-by_box[:, label], kind="stable")[:top_k]
            if competes(by_box[box, label], label)
        ]
        kept = []
        for _, *place in sorted(candidates):
            box, label = place if agnostic else place[::-1]
            rivals = [other for other in kept if agnostic or other[1] == label]
            if not any(suppresses(corners[box, label], corners[other]) for other in rivals):
                kept.append((box, label))
        results[0][image] = len(kept[:places])
        for at, (box, label) in enumerate(kept[:places]):
            found = [corners[box, label], by_box[box, label], label, box]
            for result, value in zip(results[1:], found, strict=True):
                result[image, at] = value
    return results


def efficient(boxes, scores, **given):
    attributes = {"score_threshold": 0.5, "iou_threshold": 0.5, "max_output_boxes": 40} | given
    count, corners, kept_scores, classes, _ = detect(
        boxes,
        scores,
        attributes["max_output_boxes"],
        lambda score, label: (
            score >= attributes["score_threshold"] and label != attributes.get("background_class")
        ),
        lambda a, b: overlap(a, b) >= attributes["iou_threshold"],
        agnostic=attributes.get("class_agnostic"),
    )
    return attributes, [count, corners, kept_scores, np.maximum(classes, 0)]


@pytest.mark.parametrize(
    ("sets", "options"),
    [
        (1, {}),
        (1, {"background_class": 1, "score_threshold": 0.0, "max_output_boxes": 200}),
        (1, {"class_agnostic": 1, "background_class": 0}),
        (1, {"iou_threshold": 0.0}),
        (1, {"iou_threshold": 1.0, "max_output_boxes": 3}),
        (CLASSES, {"iou_threshold": 0.25}),
        (CLASSES, {"class_agnostic": 1}),
    ],
)
def test_efficient_nms(sets, options):
    boxes, scores = scene(sets)
    attributes, expected = efficient(boxes, scores, **options)
    Call("EfficientNMS_TRT", [boxes, scores], 4, "TRT", **attributes).gives(expected)


@pytest.mark.parametrize("domain", ["", "TRT", "trt.plugins"])
def test_efficient_nms_as_yolov7_exports_it(domain):
    boxes, scores = scene(dtype=np.float16)
    attributes, expected = efficient(boxes, scores)
    low, high = boxes[:, :, 0, :2], boxes[:, :, 0, 2:]
    centred = np.concatenate([(low + high) / 2, high - low], 2)
    attributes |= {"box_coding": [1], "background_class": [-1], "plugin_version": "1"}
    Call("EfficientNMS_TRT", [centred, scores], 4, domain, **attributes).gives(
        expected, fusion=True
    )


@pytest.mark.parametrize("box_coding", [0, 1])
def test_efficient_nms_decodes_anchors_and_logits(box_coding):
    anchors, logits = scene()[0][:1, :, 0] + 1, normal(BATCH, BOXES, CLASSES)
    steps = normal(BATCH, BOXES, 4, seed=1) / 4
    if box_coding:
        centres = steps[..., :2] * anchors[..., 2:] + anchors[..., :2]
        halves = anchors[..., 2:] * np.exp(steps[..., 2:]) / 2
        boxes = np.concatenate([centres - halves, centres + halves], 2)
    else:
        boxes = np.sort(steps.reshape(BATCH, BOXES, 2, 2), 2).reshape(steps.shape) + anchors
    attributes, expected = efficient(
        boxes[:, :, None], 1 / (1 + np.exp(-logits)), score_threshold=0.7
    )
    attributes |= {"box_coding": box_coding, "score_activation": 1}
    Call("EfficientNMS_TRT", [steps, logits, anchors], 4, "TRT", **attributes).gives(expected)


def batched(boxes, scores, top_k, places, background=-1, extent=0):
    return detect(
        boxes,
        scores,
        places,
        lambda score, label: score > 0.125 and label != background,
        lambda a, b: overlap(a, b, extent) > 0.5,
        top_k,
    )


def tensorrt_batched(op, boxes, scores, **attributes):
    attributes |= {"numClasses": scores.shape[2], "shareLocation": int(boxes.shape[2] == 1)}
    attributes |= {"scoreThreshold": 0.125, "iouThreshold": 0.5}
    return Call(op, [boxes, scores], 4, "TRT", **{"backgroundLabelId": -1} | attributes)


@pytest.mark.parametrize(("sets", "top_k", "normalized"), [(1, 100, 1), (1, 6, 0), (CLASSES, 9, 1)])
def test_batched_nms(sets, top_k, normalized):
    boxes, scores = scene(sets)
    count, corners, kept, classes, _ = batched(boxes, scores, top_k, 25, 2, 1 - normalized)
    options = {"topK": top_k, "keepTopK": 25, "backgroundLabelId": 2, "isNormalized": normalized}
    call = tensorrt_batched("BatchedNMSDynamic_TRT", boxes, scores, clipBoxes=0, **options)
    call.gives([count, corners, kept, np.float32(classes)])
    call = tensorrt_batched("BatchedNMS_TRT", boxes, scores[..., None], **options)
    call.gives([count[:, 0], corners.clip(0, 1), kept, np.float32(classes)])


@pytest.mark.parametrize(("sets", "top_k"), [(1, -1), (CLASSES, 7)])
def test_mmdeploys_batched_nms(sets, top_k):
    boxes, scores = scene(sets)
    boxes[:, ::5] = boxes[:, ::5, :, [2, 3, 0, 1]]  # These have no area.
    _, corners, kept, classes, box = batched(boxes, scores, top_k if top_k > 0 else None, 20)
    index = box + (sets > 1) * np.maximum(classes, 0) * BOXES
    attributes = {"num_classes": CLASSES, "topk": top_k, "keep_topk": 20, "return_index": 1}
    attributes |= {"score_threshold": 0.125, "iou_threshold": 0.5, "background_label_id": -1}
    call = Call("TRTBatchedNMS", [boxes, scores], 3, "mmdeploy", clip_boxes=0, **attributes)
    call.gives([np.concatenate([corners, kept[..., None]], 2), classes, index])


def test_an_images_detections_do_not_depend_on_its_batch_or_on_earlier_runs():
    boxes, scores = scene()
    attributes, expected = efficient(boxes, scores)
    session = Call("EfficientNMS_TRT", [boxes, scores], 4, "TRT", **attributes).session()
    for images in [[0, 1, 2], [2, 0, 1], [1, 1, 0], [1, 1, 1], [2, 2, 0], [2], [], [0, 2]]:
        actual = session.run(None, {"x0": boxes[images], "x1": scores[images]})
        assert_close(actual, [result[images] for result in expected], 0)


def test_no_boxes_give_padding():
    boxes, scores = scene(boxes=0)
    for agnostic in [0, 1]:
        attributes, expected = efficient(boxes, scores, class_agnostic=agnostic)
        Call("EfficientNMS_TRT", [boxes, scores], 4, "TRT", **attributes).gives(expected)
    *expected, classes, _ = batched(boxes, scores, 5, 5)
    call = tensorrt_batched("BatchedNMSDynamic_TRT", boxes, scores, topK=5, keepTopK=5)
    call.gives([*expected, np.float32(classes)])


def test_candidates_past_the_plugins_cap_still_count():
    boxes, scores = (
        np.tile(np.float32([0, 0, 1, 1]), (1, 5001, 1)),
        np.ones((1, 5001, 1), np.float32),
    )
    boxes[0, -1], scores[0, -1] = [2, 2, 3, 3], 0.75
    count, _, kept, _ = Call(
        "EfficientNMS_TRT", [boxes, scores], 4, "TRT", max_output_boxes=3
    ).run()
    assert (count.tolist(), kept.tolist()) == ([[2]], [[1, 0.75, 0]])


@on_the_gpu
@pytest.mark.parametrize("batch", [1, 16])
def test_a_full_sized_tail_takes_one_wait_and_few_launches(batch):
    boxes, scores = (
        np.zeros((batch, 8400, 1, 4), np.float32),
        np.zeros((batch, 8400, 80), np.float32),
    )
    plan = Call("EfficientNMS_TRT", [boxes, scores], 4, "TRT").plan_without_cpu_nodes()
    assert plan.launches <= 10
    call = tensorrt_batched("BatchedNMSDynamic_TRT", boxes, scores, topK=1000, keepTopK=100)
    assert call.plan_without_cpu_nodes().launches <= 15
