import functools

import numpy as np
import torch
from torch import Tensor

from .._builder import Expr, GraphBuilder
from .._errors import InvalidArgument
from .._onnx_model import OnnxModel
from ._library import WAITS, define, unknown_length
from ._padding import NEVER_WAIT, Padded, allocate_padded, count_and_pad
from ._sessions import OPSET, cached_session, not_negative, numpy_dtype, tensor_input


@functools.lru_cache
def _float_threshold(threshold: float) -> float:
    """torchvision compares a float IoU with a double, which is to round the double down."""
    if not threshold >= 0:
        raise InvalidArgument(f"iou_threshold is {threshold}, but must be 0 or more")
    nearest = np.float32(min(threshold, 1))
    return float(np.nextafter(nearest, np.float32(0)) if float(nearest) > threshold else nearest)


class _Suppression:
    """A graph whose inputs are boxes, scores, the threshold and the limit, and then any others."""

    def __init__(self, boxes_dtype: torch.dtype, scores_dtype: torch.dtype) -> None:
        self.graph = graph = GraphBuilder(OPSET)
        boxes = graph.cast(graph.input("boxes", numpy_dtype(boxes_dtype), ["n", 4]), np.float32)
        # ONNX would flip a box that is inside out. torchvision gives it no area.
        self.boxes = graph.max(boxes, graph.gather(boxes, [0, 1, 0, 1], axis=1))
        self.scores = graph.input("scores", numpy_dtype(scores_dtype), ["n"])
        self.fits_float = scores_dtype in (torch.float32, torch.float16, torch.bfloat16)
        self.threshold = graph.input("iou_threshold", np.float32, [1])
        self.limit = graph.input("size", np.int64, [1])

    def keep(self) -> Expr:
        graph = self.graph
        if not self.fits_float:
            order, ties = self._by_score()
            return self._gather(order, self._suppress(self._gather(self.boxes, order), ties))
        # ONNX would drop a NaN score. torchvision takes it first.
        scores = graph.cast(self.scores, np.float32)
        return self._suppress(self.boxes, graph.where(graph.is_nan(scores), np.inf, scores))

    def keep_in_classes(self, labels: Expr, classes: Expr) -> Expr:
        """Each class gets a row of scores, with NaN for the others' boxes.

        Moving each class's boxes aside, as torchvision may, would round their corners.
        """
        graph = self.graph
        order, ties = self._by_score()
        absent = graph.expand(np.float32("nan"), graph.concat([classes, graph.shape(order)], 0))
        rows = graph.unsqueeze(self._gather(labels, order), 0)
        scores = graph.scatter_elements(absent, rows, graph.unsqueeze(ties, 0), axis=0)
        ranks = self._suppress(self._gather(self.boxes, order), scores, (0,))
        best, _ = graph.topk(ranks, graph.min(graph.shape(ranks), self.limit), largest=0)
        return self._gather(order, best)

    def build(self, kept: Expr, padded: bool) -> OnnxModel:
        if not padded:
            return self.graph.build(indices=kept)
        count, indices = count_and_pad(self.graph, kept, self.limit)
        return self.graph.build(indices=indices, count=count)

    def _by_score(self) -> tuple[Expr, Expr]:
        """The boxes' order, and equal scores, with which suppression keeps to that order."""
        length = self.graph.shape(self.scores)
        return self.graph.topk(self.scores, length)[1], self.graph.expand(np.float32(0), length)

    def _suppress(self, boxes: Expr, scores: Expr, new_axes: tuple[int, ...] = (0, 1)) -> Expr:
        graph = self.graph
        boxes, scores = graph.unsqueeze(boxes, 0), graph.unsqueeze(scores, new_axes)
        selected = graph.non_max_suppression(boxes, scores, self.limit, self.threshold)
        return self._gather(selected, 2, axis=1)

    def _gather(self, data: Expr, indices: Expr | int, axis: int = 0) -> Expr:
        gathered: Expr = self.graph.gather(data, indices, axis=axis)
        return gathered


@cached_session(waits=True)
def _nms_session(boxes: torch.dtype, scores: torch.dtype) -> OnnxModel:
    suppression = _Suppression(boxes, scores)
    return suppression.build(suppression.keep(), padded=False)


@cached_session(tuning=NEVER_WAIT)
def _nms_padded_session(boxes: torch.dtype, scores: torch.dtype) -> OnnxModel:
    suppression = _Suppression(boxes, scores)
    return suppression.build(suppression.keep(), padded=True)


# Any box may have a class of its own. Waiting for their number is better than room for that.
@cached_session(waits=True, tuning={"max_capacity_bytes": 4 << 20})
def _batched_session(boxes: torch.dtype, scores: torch.dtype, idxs: torch.dtype) -> OnnxModel:
    suppression = _Suppression(boxes, scores)
    graph = suppression.graph
    classes, _, labels = graph.unique(tensor_input(graph, "idxs", idxs, 1), outputs=3)
    return suppression.build(suppression.keep_in_classes(labels, graph.shape(classes)), False)


@cached_session(can_fail=True, tuning=NEVER_WAIT)
def _batched_padded_session(
    boxes: torch.dtype, scores: torch.dtype, idxs: torch.dtype
) -> OnnxModel:
    suppression = _Suppression(boxes, scores)
    graph = suppression.graph
    labels = not_negative(graph.cast(tensor_input(graph, "idxs", idxs, 1), np.int64))
    classes = graph.input("num_classes", np.int64, [1])
    return suppression.build(suppression.keep_in_classes(labels, classes), True)


def _count_boxes(boxes: Tensor, scores: Tensor, idxs: Tensor | None = None) -> int:
    """The session checks the ranks."""
    count: int = scores.numel()
    if boxes.numel() != 4 * count:
        raise InvalidArgument(
            f"boxes {list(boxes.shape)} and scores {list(scores.shape)} are not [n, 4] and [n]"
        )
    if idxs is not None and idxs.numel() != count:
        raise InvalidArgument(f"idxs {list(idxs.shape)} is not one for each of {count} boxes")
    return count


def _nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    inputs = boxes, scores, _float_threshold(iou_threshold), _count_boxes(boxes, scores)
    kept: Tensor = _nms_session(boxes.get_device(), boxes.dtype, scores.dtype).run(inputs)[0]
    return kept


def _nms_padded(
    boxes: Tensor, scores: Tensor, iou_threshold: float, size: int
) -> tuple[Tensor, ...]:
    _count_boxes(boxes, scores)
    session = _nms_padded_session(boxes.get_device(), boxes.dtype, scores.dtype)
    inputs = boxes, scores, _float_threshold(iou_threshold), size
    return session.run(inputs, allocate_padded(boxes, size))


def _batched(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    inputs = boxes, scores, _float_threshold(iou_threshold), _count_boxes(boxes, scores, idxs), idxs
    session = _batched_session(boxes.get_device(), boxes.dtype, scores.dtype, idxs.dtype)
    kept: Tensor = session.run(inputs)[0]
    return kept


def _batched_padded(
    boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float, size: int, num_classes: int
) -> tuple[Tensor, ...]:
    _count_boxes(boxes, scores, idxs)
    if num_classes < 1:
        raise InvalidArgument(f"num_classes is {num_classes}, but must be 1 or more")
    session = _batched_padded_session(boxes.get_device(), boxes.dtype, scores.dtype, idxs.dtype)
    inputs = boxes, scores, _float_threshold(iou_threshold), size, idxs, num_classes
    return session.run(inputs, allocate_padded(boxes, size))


def _fake(boxes: Tensor, *_: object) -> Tensor:
    return boxes.new_empty((unknown_length(),), dtype=torch.int64)


_nms_op = define(
    "nms(Tensor boxes, Tensor scores, float iou_threshold) -> Tensor", _nms, _fake, tags=WAITS
)
_nms_padded_op = define(
    "nms_padded(Tensor boxes, Tensor scores, float iou_threshold, SymInt size) -> (Tensor, Tensor)",
    _nms_padded,
    lambda boxes, scores, iou_threshold, size: allocate_padded(boxes, size),
)
_batched_op = define(
    "batched_nms(Tensor boxes, Tensor scores, Tensor idxs, float iou_threshold) -> Tensor",
    _batched,
    _fake,
    tags=WAITS,
)
_batched_padded_op = define(
    "batched_nms_padded(Tensor boxes, Tensor scores, Tensor idxs, float iou_threshold, "
    "SymInt size, SymInt num_classes) -> (Tensor, Tensor)",
    _batched_padded,
    lambda boxes, scores, idxs, iou_threshold, size, num_classes: allocate_padded(boxes, size),
)


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """`torchvision.ops.nms`. Of equal scores the first comes first. On a GPU it waits."""
    kept: Tensor = _nms_op(boxes, scores, iou_threshold)
    return kept


def nms_padded(boxes: Tensor, scores: Tensor, iou_threshold: float, size: int) -> Padded:
    """The first `size` results of `nms`, followed by -1, without waiting."""
    return Padded(*_nms_padded_op(boxes, scores, iou_threshold, size))


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """`torchvision.ops.batched_nms`: only boxes with the same `idxs` suppress one another."""
    kept: Tensor = _batched_op(boxes, scores, idxs, iou_threshold)
    return kept


def batched_nms_padded(
    boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float, size: int, num_classes: int
) -> Padded:
    """The same for `batched_nms`. Each of `idxs` must be in [0, `num_classes`)."""
    return Padded(*_batched_padded_op(boxes, scores, idxs, iou_threshold, size, num_classes))
