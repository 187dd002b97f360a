from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

version: str

def gpu_count() -> int:
    """The number of usable GPUs: 0 with no driver, or in a build without CUDA."""

def numpy_dtype(number: int, /) -> np.dtype[Any]: ...

class CudaTensor:
    """A dense tensor on a GPU. Other libraries take it with their `from_dlpack`."""

    def __init__(self, array: npt.ArrayLike, device: int = 0) -> None:
        """Copies a host array to the GPU."""
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def device(self) -> int: ...
    def data_ptr(self) -> int: ...
    def numpy(self) -> npt.NDArray[Any]:
        """A copy on the host, once the stream that produced the tensor has caught up."""
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

class PendingRun:
    """A run on a stream. Dropping it does not cancel it."""

    @property
    def outputs(self) -> list[CudaTensor]:
        """Without waiting. Where a shape depends on the data, this has its upper bound."""
    @property
    def actual_shapes(self) -> list[CudaTensor | None]:
        """For each such output, its actual shape as int64 on the GPU; None for the others."""
    def ready(self) -> bool: ...
    def wait(self) -> list[CudaTensor]:
        """Raises what went wrong on the device, or gives the outputs in their actual shapes."""
    def download(self) -> list[npt.NDArray[Any]]:
        """The same, copied to the host."""

class RunOptions:
    """Ends the runs that it is passed to with Cancelled, between two nodes or trips of a loop."""

    terminate: bool
    timeout: float | None
    def __init__(self, *, timeout: float | None = None) -> None: ...

class Pool:
    def __init__(self, device: int, limit_bytes: int, /) -> None: ...
    def stats(self) -> tuple[int, int, int]: ...
    def trim(self) -> None: ...

class Differ:
    def __init__(
        self,
        source: bytes,
        folder: bytes | None,
        options: dict[str, Any],
        atol: dict[str, float],
        rtol: dict[str, float],
        ignore: list[str],
        detections: list[str],
        iou: float,
        fp64: bool,
    ) -> None: ...
    def output_names(self) -> list[str]: ...
    def draw(
        self,
        seed: int,
        shapes: dict[str, Sequence[int]],
        ranges: dict[str, tuple[float, float]],
        like: dict[str, Any],
        control: RunOptions | None,
    ) -> dict[str, Any]: ...
    def compare(
        self,
        name: str,
        feeds: dict[str, Any],
        against: dict[str, Any] | None,
        control: RunOptions | None,
    ) -> None: ...
    def text(self) -> str: ...
    def json(self) -> str: ...
    def junit(self) -> str: ...
    def write_repro(self, folder: str, /) -> str | None: ...

class Session:
    def __init__(self, source: bytes, folder: bytes | None, options: dict[str, Any]) -> None: ...
    def inputs(self) -> list[Any]: ...
    def outputs(self) -> list[Any]: ...
    def device_index(self) -> int: ...
    def device_name(self) -> str: ...
    def run(
        self, names: Sequence[str] | None, feeds: dict[str, Any], control: RunOptions | None
    ) -> list[Any]: ...
    def enqueue(
        self,
        feeds: dict[str, Any],
        stream: Any,
        outputs: dict[str, Any],
        strict: bool,
        control: RunOptions | None,
    ) -> PendingRun: ...
    def plan(self, feeds: dict[str, Any], device: str, /) -> tuple[Any, Any, bool, str]: ...
    def warm_up(self, shapes: dict[str, Sequence[int]], concurrency: int, /) -> None: ...
    def memory(self) -> tuple[int, int, tuple[int, int, int]]: ...
    def trim(self) -> None: ...
