"""What the driver asks of a peer, and what several peers share."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from driver.native import Array, Workload

OPERATORS: dict[str, Callable[..., Any]] = {
    "Equal": operator.eq,
    "Less": operator.lt,
    "Greater": operator.gt,
    "LessOrEqual": operator.le,
    "GreaterOrEqual": operator.ge,
    "And": operator.and_,
    "Or": operator.or_,
    "Xor": operator.xor,
    "Not": operator.invert,
    "BitShift": operator.rshift,
    "BitwiseAnd": operator.and_,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
    "BitwiseNot": operator.invert,
}


class Absent(Exception):
    """The peer cannot be used here."""


@dataclass(frozen=True)
class Setting:
    gpu: bool
    threads: int = 0
    simulated: bool = False  # The GPU is gpusim, so peers take their GPU paths on their CPU builds.

    @property
    def on_card(self) -> bool:
        return self.gpu and not self.simulated

    def in_place(self, workload: Workload) -> bool:
        return self.gpu and workload.parameters.get("in_place", "0") != "0"


@dataclass
class Call:
    run: Callable[[], Any]

    # Turns what `run` gave into the model's outputs. It is not timed.
    outputs: Callable[[Any], list[Array]]

    # Whether ties, duplicates or the order of additions are left to chance.
    weaker: bool = False

    # Whether `run` waits for a stream of the peer's own, which the driver's events cannot time.
    own_stream: bool = False


class Peer(Protocol):
    version: str

    def prepare(self, workload: Workload) -> Call | None:
        """Moves the inputs to the device. None where the peer has nothing for this workload."""


def slices(workload: Workload) -> tuple[slice, ...]:
    cuts = [slice(None)] * workload.inputs[0].ndim
    ends, steps = (
        dict(enumerate(workload.integers("ends"))),
        dict(enumerate(workload.integers("steps"))),
    )
    for at, axis in enumerate(workload.integers("axes")):
        cuts[axis] = slice(workload.integers("starts")[at], ends.get(at), steps.get(at))
    return tuple(cuts)


def is_order_free(workload: Workload) -> bool:
    """Whether a scatter or a scan gives the same bits in whatever order it is done."""
    reduction = workload.parameters.get("reduction", "add")
    if reduction == "none":
        return workload.parameters["targets"] == "distinct"
    return reduction in ("min", "max") or workload.inputs[0].dtype.kind != "f"
