"""NumPy, and CuPy by the same calls."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from driver.native import Array, Workload
from driver.peers.peer import OPERATORS, Call, Setting, is_order_free, slices


def suppress(boxes: Array, scores: Array, limit: int, least_score: float, iou: float) -> Array:
    areas = (boxes[..., 2:] - boxes[..., :2]).prod(axis=-1)
    selected = []
    for image, label in np.ndindex(scores.shape[:2]):
        corners, area, score = boxes[image], areas[image], scores[image, label]
        left = np.flatnonzero(score > least_score)
        left = left[np.argsort(-score[left], kind="stable")]
        for _ in range(limit or len(left)):
            if len(left) == 0:
                break
            best, left = left[0], left[1:]
            selected.append((image, label, best))
            others = corners[left]
            sides = np.minimum(others[:, 2:], corners[best, 2:]) - np.maximum(
                others[:, :2], corners[best, :2]
            )
            shared = np.maximum(sides[:, 0], 0) * np.maximum(sides[:, 1], 0)
            left = left[shared / (area[best] + area[left] - shared) <= iou]
    return np.array(selected, np.int64).reshape(-1, 3)


class NumPy:
    def __init__(self, setting: Setting) -> None:
        self.version: str = np.__version__
        self._setting = setting
        self._xp: Any = np
        self._to_host: Callable[[Any], Array] = np.asarray

    def prepare(self, workload: Workload) -> Call | None:
        run = self._function(workload, [self._xp.asarray(array) for array in workload.inputs])
        if run is None:
            return None

        def outputs(result: Any) -> list[Array]:
            parts = result if isinstance(result, tuple) else (result,)
            return [self._to_host(part) for part in parts]

        unordered = self._setting.gpu and workload.family == "ScatterND"
        weaker = workload.family == "TopK" or (unordered and not is_order_free(workload))
        return Call(run, outputs, weaker)

    def _function(self, workload: Workload, inputs: list[Any]) -> Callable[[], Any] | None:
        xp, data = self._xp, inputs[0]
        match workload.family:
            case "Gather":
                return functools.partial(xp.take, *inputs, axis=workload.integer("axis"))
            case "GatherND":
                return functools.partial(data.__getitem__, tuple(inputs[1].T.copy()))
            case "ScatterND":
                return self._scatter(workload, *inputs)
            case "TopK":
                return functools.partial(
                    self._topk, data, workload.integer("k"), workload.integer("axis")
                )
            case "NonMaxSuppression" if not self._setting.gpu:
                thresholds = workload.real("score"), workload.real("iou")
                limit = workload.integer("limit")
                return functools.partial(suppress, data, inputs[1], limit, *thresholds)
            case "CumSum":
                return functools.partial(xp.cumsum, data, axis=workload.integer("axis"))
            case "Slice":
                return functools.partial(xp.ascontiguousarray, data[slices(workload)])
            case op if op in OPERATORS:
                return functools.partial(OPERATORS[op], *inputs)
        return None

    def _scatter(
        self, workload: Workload, data: Any, indices: Any, updates: Any
    ) -> Callable[[], Any]:
        xp, targets = self._xp, tuple(indices.T.copy())
        reductions = {"add": xp.add, "mul": xp.multiply, "max": xp.maximum, "min": xp.minimum}
        reduction = reductions.get(workload.parameters["reduction"])
        cache = data.copy() if self._setting.in_place(workload) else None

        def run() -> Any:
            result = data.copy() if cache is None else cache
            if reduction is None:
                result[targets] = updates
            else:
                reduction.at(result, targets, updates)
            return result

        return run

    def _topk(self, data: Any, k: int, axis: int) -> tuple[Any, Any]:
        xp, length = self._xp, data.shape[axis]
        if k == 1:
            positions = xp.expand_dims(xp.argmax(data, axis), axis)
        else:
            order = xp.argpartition(data, length - k, axis)
            chosen = order.swapaxes(axis, 0)[length - k :].swapaxes(axis, 0)
            ranks = xp.argsort(-xp.take_along_axis(data, chosen, axis), axis)
            positions = xp.take_along_axis(chosen, ranks, axis)
        return xp.take_along_axis(data, positions, axis), positions


class CuPy(NumPy):
    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        if setting.on_card:
            self._xp = importlib.import_module("cupy")
            self.version, self._to_host = self._xp.__version__, self._xp.asnumpy
        else:
            self.version = "played by NumPy, since it has no CPU build"
