"""A model's inputs and outputs."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import _native
from ._errors import InvalidArgument


@dataclasses.dataclass(frozen=True)
class NodeArg:
    """As in ONNX Runtime: `type` is such as "tensor(float)", and a free axis is a name or None."""

    name: str
    type: str
    shape: list[int | str | None]


class Port(NamedTuple):
    name: str
    kind: str
    optional: bool
    element: str
    element_number: int
    key: str
    shape: list[int | str | None] | None
    required: bool

    @property
    def is_initializer(self) -> bool:
        return not self.required and not self.optional

    def node_arg(self) -> NodeArg:
        text = f"tensor({self.element})" if self.element else "unknown"
        if self.key:
            text = f"map({self.key},{text})"
        if self.kind == "sequence":
            text = f"seq({text})"
        shape = list(self.shape or []) if self.kind == "tensor" else []
        return NodeArg(self.name, f"optional({text})" if self.optional else text, shape)


def stand_in_feeds(ports: Sequence[Port], shapes: Mapping[str, Sequence[int]]) -> dict[str, Any]:
    """Zeros, which suit an index, or a lone 1, which suits a count. A free axis has length 1."""
    by_name = {port.name: port for port in ports}
    if unknown := shapes.keys() - by_name.keys():
        raise InvalidArgument(f"shapes: the model has no input '{min(unknown)}' without a feed")
    named_lengths = {
        axis: length
        for name, shape in shapes.items()
        for axis, length in zip(by_name[name].shape or [], shape, strict=False)
        if axis is not None
    }

    def stand_in(port: Port) -> Any:
        if port.kind != "tensor":
            raise InvalidArgument(f"input '{port.name}' is not a tensor, so it needs a feed")
        declared = [None] if port.shape is None else port.shape
        shape = shapes.get(port.name) or [
            axis if isinstance(axis, int) else named_lengths.get(axis or "", 1) for axis in declared
        ]
        array = np.zeros(shape, _native.numpy_dtype(port.element_number))
        if array.size == 1 or port.element == "string":
            array[...] = "1" if port.element == "string" else 1
        return array

    return {port.name: stand_in(port) for port in ports if port.required or port.name in shapes}
