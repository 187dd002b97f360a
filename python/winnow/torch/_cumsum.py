from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._builder import GraphBuilder
from .._onnx_model import OnnxModel
from ._library import axis_of, call, define, empty_like, into
from ._sessions import OPSET, cached_session, tensor_input


def _is_whole(dtype: torch.dtype) -> bool:
    return not (dtype.is_floating_point or dtype.is_complex)


@cached_session()
def _session(dtype: torch.dtype, rank: int, axis: int, reverse: bool) -> OnnxModel:
    graph = GraphBuilder(OPSET)
    x = tensor_input(graph, "input", dtype, rank)
    if _is_whole(dtype):
        x = graph.cast(x, np.int64)
    return graph.build(sums=graph.op("CumSum", x, np.int64(axis), reverse=int(reverse)))


def _allocate(x: Tensor, dim: int, reverse: bool) -> Tensor:
    axis_of(dim, x.ndim)
    return x.new_empty([*x.shape], dtype=torch.int64) if _is_whole(x.dtype) else empty_like(x)


def _kernel(x: Tensor, dim: int, reverse: bool) -> Tensor:
    result, rank = _allocate(x, dim, reverse), x.ndim
    if rank == 0:
        return result.copy_(x)
    sums = result
    if x.dtype.is_complex:
        x, sums = torch.view_as_real(x), torch.view_as_real(result)
    _session(x.get_device(), x.dtype, x.ndim, dim % rank, reverse).run((x,), (sums,))
    return result


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, ctx.dim, ctx.reverse = inputs


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return _op(grad, ctx.dim, not ctx.reverse), None, None


_op = define(
    "cumsum(Tensor input, int dim, bool reverse) -> Tensor",
    _kernel,
    _allocate,
    save=_save,
    backward=_backward,
)
torch.library.register_autocast(_op, "cuda", torch.float32)  # As torch.cumsum is.


def cumsum(
    input: Tensor, dim: int, *, dtype: torch.dtype | None = None, out: Tensor | None = None
) -> Tensor:
    """`torch.cumsum`. Floats are added in one order in every run."""
    if dtype is None and out is not None:
        dtype = out.dtype
    # Narrow integers wrap to the same sums, whether that is done first or last.
    x = input if dtype is None else input.to(dtype)
    result: Tensor = call(_op, x.requires_grad, x, dim, False)
    if dtype is not None:
        result = result.to(dtype)
    return result if out is None else into(out, result)
