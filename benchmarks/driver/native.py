"""winnow, the workloads and the GPU's clock, through harness/exports.cc."""

import ctypes
import functools
import itertools
import json
import os
import weakref
from collections.abc import Callable
from ctypes import POINTER, byref, c_char_p, c_double, c_int64, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
ROOT = Path(__file__).resolve().parents[2]
TAILS = ("yolo", "detr", "sample")


class HarnessError(Exception):
    pass


def programs_folder() -> Path:
    """That of the bundle, where this file is part of one, or else that of the build."""
    usual = ROOT / "bin" if (ROOT / "bin").is_dir() else ROOT / "build/bin"
    return Path(os.environ.get("WINNOW_BIN", usual))


class Library:
    """Calls functions that take 64-bit integers, text and pointers, and return an error or null."""

    def __init__(self, name: str) -> None:
        self._library = ctypes.CDLL(str(programs_folder().parent / "lib" / name))

    def bind(self, name: str, *arguments: Any) -> Callable[[], None]:
        function = getattr(self._library, name)
        function.restype = c_char_p
        converted = [
            c_int64(each)
            if isinstance(each, int)
            else each.encode()
            if isinstance(each, str)
            else each
            for each in arguments
        ]

        def call() -> None:
            if error := function(*converted):
                raise HarnessError(error.decode())

        return call

    def get(self, kind: type, name: str, *arguments: Any) -> Any:
        """Calls a function whose last parameter receives the result."""
        result = kind()
        self.bind(name, *arguments, byref(result))()
        return result


@functools.cache
def harness() -> Library:
    return Library("libwinnow_harness.so")


def _text(name: str, *arguments: Any) -> str:
    return str(harness().get(c_char_p, name, *arguments).value.decode())


def _integer(name: str, *arguments: Any) -> int:
    return int(harness().get(c_int64, name, *arguments).value)


def gpu_count() -> int:
    return _integer("harness_gpu_count")


def simulator_counters() -> dict[str, int]:
    """Empty unless this process runs on gpusim."""
    return dict(json.loads(_text("harness_counters")))


class _Owner:
    def __init__(self, create: str, *arguments: Any) -> None:
        self.handle = harness().get(c_void_p, create, *arguments)
        weakref.finalize(self, harness().bind("harness_release", self.handle))


class _TensorView(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("type", c_char_p),
        ("data", c_void_p),
        ("extents", POINTER(c_int64)),
        ("rank", c_int64),
    )


class Workload(_Owner):
    """Its arrays are the harness's own memory, so they last only as long as it does."""

    def __init__(self, spec: str, blank: bool = False) -> None:
        super().__init__("workload_create", spec, blank)
        self.spec = _text("workload_spec", self.handle)
        self.family, *words = self.spec.split()
        self.parameters = dict(word.split("=") for word in words)
        named = self._tensors(outputs=False)
        self.input_names = [name for name, _ in named]
        self.inputs = [array for _, array in named]

    def _tensors(self, outputs: bool) -> list[tuple[str, Array]]:
        tensors = []
        for index in itertools.count():
            view = harness().get(_TensorView, "workload_tensor", self.handle, outputs, index)
            if view.type is None:
                break
            dtype = np.dtype(np.float32 if view.type == b"float" else view.type.decode())
            shape = view.extents[: view.rank]
            memory = (ctypes.c_byte * (int(np.prod(shape)) * dtype.itemsize)).from_address(
                view.data or 0
            )
            tensors.append((view.name.decode(), np.ndarray(shape, dtype, memoryview(memory))))
        return tensors

    def integer(self, name: str) -> int:
        return int(self.parameters[name])

    def integers(self, name: str) -> list[int]:
        return [int(part) for part in self.parameters[name].split("x") if part]

    def real(self, name: str) -> float:
        return float(self.parameters[name])

    def expected(self) -> list[Array]:
        return [array for _, array in self._tensors(outputs=True)]

    def model(self) -> bytes:
        data = c_void_p()
        size = _integer("workload_model", self.handle, byref(data))
        return ctypes.string_at(data, size)

    def compulsory_bytes(self, on_gpu: bool) -> int:
        return _integer("workload_compulsory_bytes", self.handle, on_gpu)

    def kernels(self) -> list[str]:
        return _text("workload_kernels", self.handle).splitlines()


class Runner(_Owner):
    def __init__(self, workload: Workload, device: str, threads: int = 0, tuning: str = "") -> None:
        super().__init__("runner_create", workload.handle, device, threads, tuning)
        self.workload = workload
        self.run = harness().bind("runner_run", self.handle)
        self.check = harness().bind("runner_check", self.handle)

    def repeat(self, runs: int) -> None:
        harness().bind("runner_repeat", self.handle, runs)()

    def device_name(self) -> str:
        return _text("runner_device_name", self.handle)

    def memory_bytes(self) -> int:
        return _integer("runner_memory_bytes", self.handle)


class DeviceBuffer(_Owner):
    def __init__(self, size: int) -> None:
        self.size, self.address = size, c_void_p()
        super().__init__("card_allocate", max(size, 1), byref(self.address))

    @staticmethod
    def of(array: Array) -> "DeviceBuffer":
        buffer, dense = DeviceBuffer(array.nbytes), np.ascontiguousarray(array)
        harness().bind("card_copy", buffer.address, c_void_p(dense.ctypes.data), buffer.size)()
        return buffer

    def download(self, like: Array) -> Array:
        array = np.empty(like.shape, like.dtype)
        harness().bind("card_copy", c_void_p(array.ctypes.data), self.address, array.nbytes)()
        return array

    def copy_from(self, other: "DeviceBuffer") -> None:
        harness().bind("card_copy", self.address, other.address, self.size)()


class Stopwatch(_Owner):
    def __init__(self, flush_bytes: int | None = None) -> None:
        super().__init__("stopwatch_create", -1 if flush_bytes is None else flush_bytes)

    def time(self, work: Callable[[], object], by_host: bool) -> float:
        failures: list[BaseException] = []

        def call() -> None:
            try:
                work()
            except BaseException as failure:  # ctypes would only print it.
                failures.append(failure)

        callback = ctypes.CFUNCTYPE(None)(call)
        seconds = harness().get(c_double, "stopwatch_time", self.handle, by_host, callback)
        if failures:
            raise failures[0]
        return float(seconds.value)
