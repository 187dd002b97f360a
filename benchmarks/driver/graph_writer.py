"""Writes the nodes and random weights of the benchmarks' whole models."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Array = NDArray[Any]


class GraphWriter:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.weights: list[Any] = []
        self.random = np.random.default_rng(0)

    def constant(self, value: Any, dtype: type = np.int64) -> str:
        self.weights.append(
            numpy_helper.from_array(np.array(value, dtype), f"c{len(self.weights)}")
        )
        return str(self.weights[-1].name)

    def weight(self, *shape: int) -> str:
        return self.constant(self.random.standard_normal(shape) / shape[0] ** 0.5, np.float32)

    def op(self, kind: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [output], **attributes))
        return output

    def length(self, value: str, axis: int) -> str:
        return self.op("Gather", self.op("Shape", value), self.constant(axis))

    def unsqueeze(self, value: str, *axes: int) -> str:
        return self.op("Unsqueeze", value, self.constant(axes))

    def shape(self, *lengths: str | int) -> str:
        parts = [
            self.unsqueeze(n, 0) if isinstance(n, str) else self.constant([n]) for n in lengths
        ]
        return self.op("Concat", *parts, axis=0)

    def last_axis(self, value: str, start: int, end: int) -> str:
        return self.op("Slice", value, *(self.constant([n]) for n in (start, end, -1)))
