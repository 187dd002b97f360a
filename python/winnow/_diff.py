"""Finds the node at which the GPU's answer departs from the reference's, or another runtime's."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias, Unpack, runtime_checkable

from . import _native
from ._errors import InvalidArgument, InvalidType, own_errors, own_errors_in_methods
from ._options import FilePath, ModelSource, SessionOptions, native_options, native_source

Feeds: TypeAlias = Mapping[str, Any]
Results: TypeAlias = Mapping[str, Any] | Sequence[Any]
Tolerance: TypeAlias = float | Mapping[str, float] | None
Range: TypeAlias = tuple[float, float]


@runtime_checkable
class OtherSession(Protocol):
    """Such as onnxruntime.InferenceSession."""

    def get_outputs(self) -> Sequence[Any]: ...
    def run(self, output_names: None, input_feed: dict[str, Any], /) -> Sequence[Any]: ...


Other: TypeAlias = str | OtherSession | Callable[[Feeds], Results] | Results


@own_errors_in_methods()
class DiffReport:
    """True if all agreed. As a string, it is the report of `winnow diff`."""

    def __init__(self, differ: _native.Differ) -> None:
        self._differ = differ
        self._found = self.to_dict()

    @property
    def passed(self) -> bool:
        return bool(self._found["passed"])

    @property
    def gpu_nodes(self) -> int:
        return int(self._found["gpu_nodes"])

    @property
    def first_difference(self) -> dict[str, Any] | None:
        """The first node to differ in the first check that failed, or else its first output."""
        for data in self._found["data_sets"]:
            for key in ("isolated", "end_to_end", "plan", "against"):
                if key not in data or data[key]["passed"]:
                    continue
                findings: list[dict[str, Any]] = [data[key]["first_difference"]]
                findings += data[key]["outputs"]
                for finding in findings:
                    if finding and not finding["passed"]:
                        return finding
        return None

    def to_dict(self) -> dict[str, Any]:
        """What `winnow diff --json` prints."""
        return dict(json.loads(self._differ.json()))

    def to_junit(self) -> str:
        return self._differ.junit()

    def write_repro(self, folder: FilePath) -> str | None:
        """Writes the failing node alone as a test case, and says how to run it.

        Gives None, and writes nothing, where no one node is to blame.
        """
        return None if self.passed else self._differ.write_repro(os.fsdecode(folder))

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return self._differ.text().rstrip()


@own_errors
def diff(
    model: ModelSource,
    data: Feeds | Sequence[Feeds] | None = None,
    *,
    against: Other | None = None,
    device: str = "auto",
    trials: int | None = None,
    seed: int = 0,
    shapes: Mapping[str, Sequence[int]] | None = None,
    ranges: Range | Mapping[str, Range] | None = None,
    atol: Tolerance = None,
    rtol: Tolerance = None,
    ignore: Sequence[str] = (),
    detections: Sequence[str] = (),
    iou: float = 0.99,
    reference: Literal["native", "fp64"] = "native",
    run_options: _native.RunOptions | None = None,
    **options: Unpack[SessionOptions],
) -> DiffReport:
    """Compares the GPU with the CPU reference, node by node, as `winnow diff` does.

    `data` is one dict of feeds or a list of them. `trials` more are drawn: by default one if there
    is no data. `atol`, `rtol` and `ranges` hold for all values, or are dicts by name, where the
    name "" serves the rest.

    `against` adds another runtime, and then no GPU is needed. It is the name of an ONNX Runtime
    provider, a session like ONNX Runtime's, a function from feeds to results, or saved results:
    one for each data set if `data` is a list. Results are a list of outputs, or a dict by name
    that may also hold values of the main graph.
    """
    if reference not in ("native", "fp64"):
        raise InvalidArgument(f"reference must be 'native' or 'fp64', not {reference!r}")
    if trials is not None and trials < 0:
        raise InvalidArgument(f"{trials} trials cannot be drawn")
    if against is not None and device == "auto" and _native.gpu_count() == 0:
        device = "cpu"
    source, folder = native_source(model, options)
    differ = _native.Differ(
        source,
        folder,
        native_options(device, options),
        by_name(atol),
        by_name(rtol),
        [ignore] if isinstance(ignore, str) else list(ignore),
        [detections] if isinstance(detections, str) else list(detections),
        iou,
        reference == "fp64",
    )

    given = [dict(feeds) for feeds in ([data] if isinstance(data, Mapping) else data or [])]
    if trials is None:
        trials = 0 if given else 1
    other: Callable[[Feeds], Results] | None = None
    if isinstance(against, str):
        from ._ort_provider import OrtProvider

        other = OrtProvider(against, source, folder)
    elif isinstance(against, OtherSession):
        other = session_runner(against)
    elif callable(against):
        other = against
    elif against is not None:
        one_set = data is None or isinstance(data, Mapping)
        other = saved_results([against] if one_set else against, len(given) + trials)

    def compare(name: str, feeds: dict[str, Any]) -> None:
        theirs = None if other is None else named(other(feeds), differ.output_names())
        differ.compare(name, feeds, theirs, run_options)

    for number, feeds in enumerate(given):
        compare(f"data set {number}", feeds)
    like = given[0] if given else {}
    for drawn in range(seed, seed + trials):
        feeds = differ.draw(drawn, dict(shapes or {}), by_name(ranges), like, run_options)
        compare(f"seed {drawn}", feeds)
    return DiffReport(differ)


def by_name(setting: Any) -> dict[str, Any]:
    if isinstance(setting, Mapping):
        return dict(setting)
    return {} if setting is None else {"": setting}


def session_runner(session: OtherSession) -> Callable[[Feeds], Results]:
    names = [output.name for output in session.get_outputs()]
    return lambda feeds: dict(zip(names, session.run(None, dict(feeds)), strict=True))


def saved_results(saved: Results, data_sets: int) -> Callable[[Feeds], Results]:
    if isinstance(saved, Mapping) or len(saved) != data_sets:
        raise InvalidArgument(f"against must list results for each of {data_sets} data sets")
    remaining = iter(saved)
    return lambda _feeds: next(remaining)


def named(results: Results, outputs: Sequence[str]) -> dict[str, Any]:
    if isinstance(results, Mapping):
        return dict(results)
    if not isinstance(results, list | tuple):
        raise InvalidType(f"results must be a list or a dict, not {type(results).__name__}")
    if len(results) != len(outputs):
        raise InvalidArgument(f"against gives {len(results)} results for {len(outputs)} outputs")
    return dict(zip(outputs, results, strict=True))
