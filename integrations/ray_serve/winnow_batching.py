"""Runs several requests as one, where a model has a batch axis."""

import logging
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import winnow

Values: TypeAlias = Mapping[str, Any]


def find_batch_axis(session: winnow.InferenceSession, name: str | None = None) -> str | None:
    """The name of the inputs' first axis, if the graph proves that requests can be joined along it.

    With `name`, the caller vouches that the rows along that axis are independent.
    """
    inputs = session.get_inputs()
    batching = session.analyze_batching()
    if batching and inputs and name in (None, inputs[0].shape[0]):
        return str(inputs[0].shape[0] or "first")
    if name is None:
        logging.getLogger("winnow").warning("requests run one by one: %s", batching.reason)
        return None
    _expect_declared_axis(inputs, session.get_outputs(), name)
    logging.getLogger("winnow").warning("requests may change each other: %s", batching.reason)
    return name


def _expect_declared_axis(
    inputs: list[winnow.NodeArg], outputs: list[winnow.NodeArg], name: str
) -> None:
    fed_axes = {length for port in inputs for length in port.shape[1:]} - {None}
    # Any other free axis of an output may depend on the other requests, as padding does.
    if not (
        all(port.shape[:1] == [name] for port in inputs + outputs)
        and name not in fed_axes
        and all(isinstance(n, int) or n in fed_axes for port in outputs for n in port.shape[1:])
    ):
        shapes = ", ".join(f"{port.name} {port.shape}" for port in inputs + outputs)
        raise winnow.InvalidArgument(f"requests cannot be joined along '{name}': {shapes}")


def run_one(session: winnow.InferenceSession, feeds: Values) -> Values:
    names = [port.name for port in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def run_batch(
    session: winnow.InferenceSession, requests: Sequence[Values]
) -> list[Values | Exception]:
    """Gives each request its outputs or its own error. Those that are alike share a run."""
    inputs = session.get_inputs()
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for position, feeds in enumerate(requests):
        groups[_layout(inputs, feeds) or position].append(position)
    results: dict[int, Values | Exception] = {}
    for positions in groups.values():
        outcomes = _run_alike(session, [requests[position] for position in positions])
        results.update(zip(positions, outcomes, strict=True))
    return [results[position] for position in range(len(requests))]


def _layout(inputs: Sequence[winnow.NodeArg], feeds: Values) -> Hashable | None:
    """What requests must share to be joined, or None for one that has to run alone."""
    if feeds.keys() != {port.name for port in inputs}:
        return None
    if not all(isinstance(value, list | np.ndarray) for value in feeds.values()):
        return None
    try:
        shapes = {name: np.shape(value) for name, value in feeds.items()}
    except ValueError:  # Ragged lists, which winnow will refuse.
        return None
    if () in shapes.values() or len({shape[0] for shape in shapes.values()}) != 1:
        return None
    # What the proof of independence assumes.
    named: dict[int | str, int] = {}
    for port in inputs:
        for axis, length in zip(port.shape, shapes[port.name], strict=False):
            if length == 0 or (axis is not None and named.setdefault(axis, length) != length):
                return None
    return frozenset(
        (name, shape[1:], str(getattr(feeds[name], "dtype", list)))
        for name, shape in shapes.items()
    )


def _run_alike(
    session: winnow.InferenceSession, requests: Sequence[Values]
) -> Sequence[Values | Exception]:
    try:
        return _run_joined(session, requests)
    except Exception as error:
        if len(requests) == 1:
            return [error]
    # One bad request must not fail the others.
    half = len(requests) // 2
    return [*_run_alike(session, requests[:half]), *_run_alike(session, requests[half:])]


def _run_joined(session: winnow.InferenceSession, requests: Sequence[Values]) -> list[Values]:
    if len(requests) == 1:
        return [run_one(session, requests[0])]
    joined = {name: _join([feeds[name] for feeds in requests]) for name in requests[0]}
    outputs = run_one(session, joined)
    *ends, rows = np.cumsum([len(next(iter(feeds.values()))) for feeds in requests])
    if any(len(output) != rows for output in outputs.values()):
        raise winnow.InvalidModel("an output does not have the batch axis that it declares")
    parts = zip(*(np.split(output, ends) for output in outputs.values()), strict=True)
    return [dict(zip(outputs, part, strict=True)) for part in parts]


def _join(parts: Sequence[Any]) -> Any:
    # Lists stay lists, for winnow to give them the declared type.
    if isinstance(parts[0], list):
        return [row for part in parts for row in part]
    return np.concatenate(parts)
