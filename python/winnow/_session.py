"""Loading and running a model."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Unpack

from . import _native
from ._errors import InvalidType, own_errors, own_errors_in_methods, raise_as_own
from ._native import PendingRun, RunOptions
from ._options import (
    MemoryStats,
    ModelSource,
    PoolStats,
    SessionOptions,
    native_options,
    native_source,
)
from ._plan import Plan, plan_from_tuples
from ._ports import NodeArg, Port, stand_in_feeds
from ._providers import CPU_PROVIDER, CUDA_PROVIDER, Provider, by_name, choose


class Batching(NamedTuple):
    """True where rows are independent. Otherwise it has why, and the node at fault if any."""

    rows_are_independent: bool
    reason: str
    node: str

    def __bool__(self) -> bool:
        return self.rows_are_independent


# The two calls of each request catch for themselves, since a wrapper costs as much as a small run.
@own_errors_in_methods(but=("run", "enqueue"))
class InferenceSession:
    """A loaded model. Any number of threads may run it at once.

    `device` is "cpu", "cuda", "cuda:N", or "auto": the GPU if any, but for small exact work.
    `providers` is ONNX Runtime's way to say the same.
    """

    def __init__(
        self,
        path_or_bytes: ModelSource,
        device: str = "auto",
        *,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **options: Unpack[SessionOptions],
    ) -> None:
        if providers is not None:
            if device != "auto":
                raise InvalidType("give either device or providers, not both")
            device, device_memory = choose(by_name(providers, provider_options))
            options.setdefault("device_memory", device_memory)
        source, folder = native_source(path_or_bytes, options)
        self._session = _native.Session(source, folder, native_options(device, options))
        self._inputs = [Port(*port) for port in self._session.inputs()]

    def get_inputs(self) -> list[NodeArg]:
        return [port.node_arg() for port in self._inputs if not port.is_initializer]

    def get_outputs(self) -> list[NodeArg]:
        return [Port(*port).node_arg() for port in self._session.outputs()]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [port.node_arg() for port in self._inputs if port.is_initializer]

    def get_providers(self) -> list[str]:
        return [CPU_PROVIDER] if self.device == "cpu" else [CUDA_PROVIDER, CPU_PROVIDER]

    @property
    def device(self) -> str:
        """Either "cpu" or "cuda:N"."""
        index = self._session.device_index()
        return "cpu" if index < 0 else f"cuda:{index}"

    @property
    def device_name(self) -> str:
        """The card's name, or "CPU"."""
        return self._session.device_name()

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Gives the named outputs, or all of them for None, as NumPy arrays, lists and dicts."""
        try:
            feeds = input_feed if type(input_feed) is dict else dict(input_feed)
            return self._session.run(output_names, feeds, run_options)
        except Exception as error:
            raise_as_own(error)

    def enqueue(
        self,
        input_feed: Mapping[str, Any],
        stream: Any = None,
        *,
        outputs: Mapping[str, Any] | None = None,
        strict: bool = False,
        run_options: RunOptions | None = None,
    ) -> PendingRun:
        """Puts a run on a CUDA stream, and returns without waiting unless the plan has to.

        `outputs` holds CUDA tensors to write into, by name; one may also be an input. `strict`
        refuses a plan that would block.
        """
        try:
            buffers = dict(outputs or {})
            return self._session.enqueue(dict(input_feed), stream, buffers, strict, run_options)
        except Exception as error:
            raise_as_own(error)

    def warm_up(
        self,
        shapes: Mapping[str, Sequence[int]] | None = None,
        concurrency: int = 1,
        values: Mapping[str, Any] | None = None,
    ) -> None:
        """Does the tracing, compiling and allocating of the first runs with these shapes.

        Inputs are zeros, but for `values`, which is for those that decide the work, such as K.
        """
        self._session.warm_up(dict(shapes or {}), concurrency, dict(values or {}))

    def unseen_errors(self) -> int:
        """How many finished runs have failed on the GPU with nobody waiting. Each is logged too."""
        return self._session.unseen_errors()

    def plan(
        self,
        input_feed: Mapping[str, Any] | None = None,
        *,
        shapes: Mapping[str, Sequence[int]] | None = None,
        device: str | None = None,
    ) -> Plan:
        """What `run` would do on `device`, which need not be present, or on the session's own.

        Inputs without a feed get stand-in values, of the shape in `shapes` or in the model.
        """
        feeds = dict(input_feed or {})
        unfed = [port for port in self._inputs if port.name not in feeds]
        feeds |= stand_in_feeds(unfed, shapes or {})
        return plan_from_tuples(*self._session.plan(feeds, device or ""))

    def analyze_batching(self) -> Batching:
        """Whether the graph proves that requests can be joined along their first axis.

        It may cost about as much as one run on the CPU, so call it once.
        """
        return Batching(*self._session.analyze_batching())

    def memory(self) -> MemoryStats:
        used, cached, device = self._session.memory()
        return MemoryStats(used, cached, PoolStats(*device))

    def trim(self) -> None:
        """Gives back the memory that is kept for later runs."""
        self._session.trim()


@own_errors
def plan(
    model: ModelSource,
    input_feed: Mapping[str, Any] | None = None,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    device: str = "auto",
    **options: Unpack[SessionOptions],
) -> Plan:
    """Placement, reasons, transfers and waits, as `winnow plan` shows them. Needs no GPU."""
    return InferenceSession(model, "cpu", **options).plan(input_feed, shapes=shapes, device=device)
