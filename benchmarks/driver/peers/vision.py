"""torchvision's suppression, and the three tails as PyTorch programs write them."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torchvision
from torchvision.ops import batched_nms, nms

from driver.native import TAILS, Array, Workload
from driver.peers.peer import Call, Setting
from driver.peers.pytorch import TorchPeer, to_host


class Torchvision(TorchPeer):
    """Only the call is timed: not filtering by score before it, nor the limit and order after."""

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.version = torchvision.__version__

    def prepare(self, workload: Workload) -> Call | None:
        if workload.family != "NonMaxSuppression":
            return None
        all_boxes, all_scores = workload.inputs
        candidates = np.argwhere(all_scores > workload.real("score"))
        images, labels, positions = candidates.T
        lists = images * all_scores.shape[1] + labels
        boxes = self._upload(all_boxes[images, positions])
        scores = self._upload(all_scores[images, labels, positions])
        limit, iou = workload.integer("limit") or len(candidates), workload.real("iou")

        def outputs(result: Any) -> list[Array]:
            (kept,) = to_host(result)
            kept = kept[np.argsort(lists[kept], kind="stable")]
            ranks = np.arange(len(kept)) - np.searchsorted(lists[kept], lists[kept])
            return [candidates[kept[ranks < limit]]]

        if all_scores.shape[:2] == (1, 1):
            return Call(functools.partial(nms, boxes, scores, iou), outputs)
        return Call(
            functools.partial(batched_nms, boxes, scores, self._upload(lists), iou), outputs
        )


def _corners(boxes: Any) -> Any:
    centers, halves = boxes[..., :2], boxes[..., 2:] / 2
    return torch.cat([centers - halves, centers + halves], -1)


def yolo(head: Any, limit: int, least_score: float, iou: float) -> list[tuple[Any, ...]]:
    detections = []
    for image in head:
        labels, positions = torch.nonzero(image[4:] > least_score, as_tuple=True)
        boxes, scores = _corners(image[:4].T[positions]), image[4:][labels, positions]
        kept = batched_nms(boxes, scores, labels, iou)[:limit]
        detections.append((boxes[kept], scores[kept], labels[kept], positions[kept]))
    return detections


def detr(logits: Any, boxes: Any, sizes: Any, limit: int, least_score: float) -> tuple[Any, ...]:
    scores, positions = torch.topk(logits.sigmoid().flatten(1), limit)
    queries, labels = positions // logits.shape[2], positions % logits.shape[2]
    corners = torch.gather(_corners(boxes), 1, queries[..., None].expand(-1, -1, 4))
    scale = sizes.flip(1).repeat(1, 2)[:, None]
    return corners * scale, scores, labels, queries, scores > least_score


def sample(logits: Any, uniform: Any, k: int, p: float, temperature: float) -> tuple[Any, ...]:
    values, tokens = torch.topk(logits, k)
    shares = torch.softmax(values / temperature, -1)
    before = shares.cumsum(-1) - shares
    is_kept = before < p
    total = (shares * is_kept).sum(-1, keepdim=True)
    pick = (is_kept & (before <= uniform[:, None] * total)).sum(-1, keepdim=True) - 1
    return tokens.gather(1, pick)[:, 0], (shares.gather(1, pick) / total)[:, 0]


def _padded(detections: list[list[Array]], limit: int) -> list[Array]:
    """Each image's boxes, scores, classes and indices, as the recipes give them."""

    def pad(array: Array, value: int) -> Array:
        widths = [(0, limit - len(array))] + [(0, 0)] * (array.ndim - 1)
        return np.pad(array, widths, constant_values=value)

    counts = np.array([[len(image[0])] for image in detections])
    fields = zip(zip(*detections, strict=True), (0, 0, 0, -1), strict=True)
    return [counts, *(np.stack([pad(part, value) for part in parts]) for parts, value in fields)]


class Tails(TorchPeer):
    def _wrap(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function

    def prepare(self, workload: Workload) -> Call | None:
        if workload.family not in TAILS:
            return None
        inputs, real = self._inputs(workload), workload.real
        if workload.family == "sample":
            options = workload.integer("k"), real("p"), real("temperature")
            return Call(functools.partial(self._wrap(sample), *inputs, *options), to_host)

        limit = workload.integer("limit")
        if workload.family == "yolo":
            return Call(
                functools.partial(self._wrap(yolo), *inputs, limit, real("score"), real("iou")),
                lambda result: _padded([to_host(image) for image in result], limit),
            )

        def outputs(result: Any) -> list[Array]:
            *fields, is_valid = to_host(result)
            images = [[field[at][valid] for field in fields] for at, valid in enumerate(is_valid)]
            return _padded(images, limit)

        return Call(functools.partial(self._wrap(detr), *inputs, limit, real("score")), outputs)


class CompiledTails(Tails):
    def _wrap(self, function: Callable[..., Any]) -> Callable[..., Any]:
        torch.compiler.reset()  # Or a second shape would be compiled as a dynamic one.
        backend = "inductor" if self._setting.on_card else "aot_eager"
        compiled: Callable[..., Any] = torch.compile(function, backend=backend)
        return compiled
