from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._builder import GraphBuilder
from .._errors import InvalidArgument
from .._onnx_model import OnnxModel
from ._library import axis_of, call, define, into
from ._sessions import OPSET, cached_session, tensor_input


@cached_session()
def _session(dtype: torch.dtype, rank: int, axis: int, largest: bool) -> OnnxModel:
    graph = GraphBuilder(OPSET)
    x, k = tensor_input(graph, "input", dtype, rank), graph.input("k", np.int64, [1])
    values, indices = graph.topk(x, k, axis=axis, largest=int(largest))
    return graph.build(values=values, indices=indices)


def _allocate(x: Tensor, k: int, dim: int, largest: bool) -> tuple[Tensor, Tensor]:
    shape = list(x.shape)
    axis = axis_of(dim, len(shape))
    length = shape[axis] if shape else 1
    if type(k) is int and type(length) is int and not 0 <= k <= length:
        raise InvalidArgument(f"k is {k}, but the axis has {length} elements", value=k)
    if shape:
        shape[axis] = k
    return x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)


def _kernel(x: Tensor, k: int, dim: int, largest: bool) -> tuple[Tensor, ...]:
    outputs, rank = _allocate(x, k, dim, largest), x.ndim
    if rank == 0:
        return outputs[0].copy_(x), outputs[1].zero_()
    return _session(x.get_device(), x.dtype, rank, dim % rank, largest).run((x, k), outputs)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.shape, ctx.dim = inputs[0].shape, inputs[2]
    ctx.save_for_backward(output[1])


def _backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    return grad.new_zeros(ctx.shape).scatter(ctx.dim, ctx.saved_tensors[0], grad), None, None, None


_op = define(
    "topk(Tensor input, SymInt k, int dim, bool largest) -> (Tensor, Tensor)",
    _kernel,
    _allocate,
    save=_save,
    backward=_backward,
)


def topk(
    input: Tensor,
    k: int,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    *,
    out: tuple[Tensor, Tensor] | None = None,
) -> torch.return_types.topk:
    """`torch.topk`. The result is always sorted, and of equal values the first comes first."""
    result = call(_op, input.requires_grad, input, k, dim, largest)
    if out is not None:
        result = into(out[0], result[0]), into(out[1], result[1])
    return torch.return_types.topk(result)
