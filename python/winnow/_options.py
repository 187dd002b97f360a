"""What a session is made from: a model and its options."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias, TypedDict

from . import _native
from ._errors import InvalidArgument, InvalidType, own_errors_in_methods


class ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


FilePath: TypeAlias = str | os.PathLike[str]
ModelSource: TypeAlias = FilePath | bytes | bytearray | memoryview | ModelProto


class PoolStats(NamedTuple):
    used_bytes: int
    peak_bytes: int
    reserved_bytes: int


class MemoryStats(NamedTuple):
    host_used_bytes: int
    host_cached_bytes: int
    device: PoolStats


@own_errors_in_methods()
class Runtime:
    """What sessions can share: threads, memory, library handles and compiled kernels.

    Its arguments stand for the sessions' options of the same names.
    """

    def __init__(self, *, threads: int = 0, host_memory: int = 0, device_memory: int = 0) -> None:
        self._runtime = _native.Runtime(threads, host_memory, device_memory)

    def memory(self) -> MemoryStats:
        """Summed over its GPUs."""
        used, cached, device = self._runtime.memory()
        return MemoryStats(used, cached, PoolStats(*device))

    def trim(self) -> None:
        """Gives back the memory that no session holds."""
        self._runtime.trim()


@own_errors_in_methods()
class GpuPool:
    """One GPU's memory pool, for sessions to share. A limit of 0 is whatever the card has."""

    def __init__(self, device: int = 0, limit_bytes: int = 0) -> None:
        self._pool = _native.Pool(device, limit_bytes)

    def stats(self) -> PoolStats:
        return PoolStats(*self._pool.stats())

    def trim(self) -> None:
        """Hands memory that nothing uses back to the driver."""
        self._pool.trim()


class SessionOptions(TypedDict, total=False):
    """The keyword arguments of InferenceSession."""

    threads: int
    data_folder: FilePath
    map_weights: bool
    tf32: bool
    overridable: Sequence[str]
    device_weights: Mapping[str, Any]
    pool: GpuPool | None
    runtime: Runtime | None
    kernel_cache: FilePath | None
    host_memory: int
    device_memory: int
    max_rank: int
    max_nodes: int
    max_nesting: int
    max_function_depth: int
    reference_kernels: bool
    rewrites: bool
    fusion: bool
    cuda_graphs: bool
    separate_buffers: bool
    dump_kernels: FilePath | None
    tuning: Mapping[str, int]


def native_source(model: ModelSource, options: SessionOptions) -> tuple[bytes, bytes | None]:
    """A path and None, or the model's bytes and the folder of its external weights."""
    if isinstance(model, str | os.PathLike):
        if "data_folder" in options:
            raise InvalidType(
                "data_folder is for a model in memory; a file's weights lie beside it"
            )
        path = os.fsencode(model)
        if b"\0" in path:
            raise InvalidArgument("the model's path holds a null byte")
        return path, None
    folder = os.fsencode(options.get("data_folder", ""))
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model), folder
    if not hasattr(model, "SerializeToString"):
        raise InvalidType(f"expected a path, bytes or a ModelProto, but got {type(model).__name__}")
    return model.SerializeToString(), folder


def _native_folder(folder: FilePath | None) -> bytes | None:
    path = None if folder is None else os.fsencode(folder)
    if path and b"\0" in path:
        raise ValueError(f"the folder {folder!r} holds a null byte")
    return path


def native_options(device: str, options: SessionOptions) -> dict[str, Any]:
    if unknown := options.keys() - SessionOptions.__optional_keys__:
        known = ", ".join(SessionOptions.__annotations__)
        raise InvalidType(f"unknown option '{min(unknown)}'; there are: {known}")
    pool, runtime = options.get("pool"), options.get("runtime")
    return {
        **options,
        "kernel_cache": _native_folder(options.get("kernel_cache")),
        "dump_kernels": _native_folder(options.get("dump_kernels")),
        "device": device,
        "pool": pool._pool if isinstance(pool, GpuPool) else pool,
        "runtime": runtime._runtime if isinstance(runtime, Runtime) else runtime,
        "device_weights": dict(options.get("device_weights", {})),
    }
