"""How an op gets a session on the process's one runtime, and runs it on tensors."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from .. import _native
from .._builder import Expr, GraphBuilder
from .._errors import InvalidArgument
from .._options import ModelSource, Runtime
from .._session import InferenceSession

OPSET = 24
CPU = -1  # What Tensor.get_device() gives there.

# By ONNX's numbers.
DTYPES = {
    1: torch.float32,
    2: torch.uint8,
    3: torch.int8,
    4: torch.uint16,
    5: torch.int16,
    6: torch.int32,
    7: torch.int64,
    9: torch.bool,
    10: torch.float16,
    11: torch.float64,
    12: torch.uint32,
    13: torch.uint64,
    14: torch.complex64,
    15: torch.complex128,
    16: torch.bfloat16,
    17: torch.float8_e4m3fn,
    18: torch.float8_e4m3fnuz,
    19: torch.float8_e5m2,
    20: torch.float8_e5m2fnuz,
}
_ELEMENTS = {dtype: element for element, dtype in DTYPES.items()}


def _empty(shape: list[int], element: int, gpu: int) -> torch.Tensor:
    if element not in DTYPES:
        raise InvalidArgument(f"PyTorch has no element type for ONNX's number {element}")
    return torch.empty(shape, dtype=DTYPES[element], device=_device(gpu))


@functools.cache
def _device(gpu: int) -> torch.device:
    return torch.device("cpu" if gpu == CPU else f"cuda:{gpu}")


# torch.cuda.current_stream() costs more than all the rest of a call. A CPU build lacks this.
_current_stream: Any = getattr(torch._C, "_cuda_getCurrentRawStream", int)
_framework = _native.Framework(torch.Tensor.__dlpack_c_exchange_api__, _empty, _current_stream)


@functools.cache
def runtime() -> Runtime:
    """What the ops' sessions share. It has as many threads as PyTorch had at the first call."""
    return Runtime(threads=torch.get_num_threads())


_live: weakref.WeakSet[_native.TensorSession] = weakref.WeakSet()


def bind(session: InferenceSession, *, can_fail: bool, strict: bool) -> _native.TensorSession:
    """The session, as one that takes tensors."""
    bound = _native.TensorSession(_framework, session._session, can_fail, strict)
    _live.add(bound)
    return bound


def open_session(model: ModelSource, gpu: int, **options: Any) -> InferenceSession:
    """On the shared runtime, unless that would override one of the options."""
    if not options.keys() & {"runtime", "threads", "host_memory", "device_memory"}:
        options["runtime"] = runtime()
    return InferenceSession(model, str(_device(gpu)), **options)


def cached_session(
    *, can_fail: bool = False, waits: bool = False, **options: Any
) -> Callable[[Callable[..., ModelSource]], Callable[..., _native.TensorSession]]:
    """Turns `build(*key)`, which gives a model, into `find(gpu, *key)`, which gives its session.

    The session's `run(inputs, outputs)` takes tuples. An input is a tensor, an int for int64 or a
    float for float32. Outputs are fresh from `new_empty`; left out, they are allocated as the run
    asks. `can_fail` is for a graph whose data can be bad, and `waits` for one that may block.
    """

    def decorate(build: Callable[..., ModelSource]) -> Callable[..., _native.TensorSession]:
        @functools.cache
        def find(gpu: int, *key: Any) -> _native.TensorSession:
            session = open_session(build(*key), gpu, **options)
            return bind(session, can_fail=can_fail, strict=not waits)

        return find

    return decorate


def numpy_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    if dtype not in _ELEMENTS:
        raise InvalidArgument(f"ONNX has no element type for {dtype}")
    return _native.numpy_dtype(_ELEMENTS[dtype])


def tensor_input(graph: GraphBuilder, name: str, dtype: torch.dtype, rank: int) -> Expr:
    """An input of any lengths."""
    return graph.input(name, numpy_dtype(dtype), [None] * rank)


def not_negative(indices: Expr) -> Expr:
    """Makes a negative index an error, where ONNX would count it from the end."""
    moved: Expr = indices.graph.where(indices < 0, indices + _native.negative_index_shift, indices)
    return moved


def synchronize() -> None:
    """Waits for the calls that can still fail on the GPU, and raises the first error among them."""
    _framework.check_runs()
    for session in list(_live):
        session.check_graphs()


def empty_cache() -> None:
    """Gives back the scratch memory that winnow keeps for later calls, after `synchronize()`."""
    synchronize()
    for session in list(_live):
        session.trim()
