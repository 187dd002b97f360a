from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._builder import GraphBuilder
from .._errors import InvalidArgument
from .._onnx_model import OnnxModel
from ._library import axis_of, call, define, empty_like, into
from ._sessions import OPSET, cached_session, not_negative, tensor_input


@cached_session(can_fail=True)
def _session(
    dtype: torch.dtype, index_dtype: torch.dtype, rank: int, axis: int, within_lines: bool
) -> OnnxModel:
    if index_dtype not in (torch.int32, torch.int64):
        raise InvalidArgument(f"index must be int32 or int64, but is {index_dtype}")
    graph = GraphBuilder(OPSET)
    x = tensor_input(graph, "input", dtype, rank)
    index = not_negative(graph.cast(tensor_input(graph, "index", index_dtype, 1), np.int64))
    source = tensor_input(graph, "source", dtype, rank)

    if within_lines:
        places = graph.expand(index, graph.shape(source))
        return graph.build(
            sums=graph.scatter_elements(x, places, source, axis=axis, reduction="add")
        )

    # ScatterND indexes leading axes, so the one in question goes first and then back.
    order = [axis, *range(axis), *range(axis + 1, rank)]
    if axis > 0:
        x, source = graph.transpose(x, perm=order), graph.transpose(source, perm=order)
    sums = graph.op("ScatterND", x, graph.unsqueeze(index, 1), source, reduction="add")
    if axis > 0:
        sums = graph.transpose(sums, perm=np.argsort(order).tolist())
    return graph.build(sums=sums)


def _allocate(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    axis_of(dim, x.ndim)
    return empty_like(x)


def _kernel(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    rank = x.ndim
    result = sums = empty_like(x)
    axis = axis_of(dim, rank)
    if rank == 0:
        x, sums, source = x.view(1), result.view(1), source.reshape(-1)
    if index.ndim == 0:
        index = index.view(1)
    # ScatterND checks this too, but would name the shapes with their axes moved.
    if axis > 0 and source.shape != (*x.shape[:axis], index.numel(), *x.shape[axis + 1 :]):
        raise InvalidArgument(
            f"source {list(source.shape)} is not {index.numel()} slices "
            f"of input {list(x.shape)} along dim {dim}"
        )
    # The CPU adds within lines faster than it transposes. With no lines, no index would be checked.
    within_lines = 0 < axis == rank - 1 and x.is_cpu and source.numel() > 0
    session = _session(x.get_device(), x.dtype, index.dtype, rank or 1, axis, within_lines)
    session.run((x, index, source), (sums,))
    return result


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, ctx.dim, index, source = inputs
    ctx.source_shape = source.shape
    ctx.save_for_backward(index)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    if not ctx.needs_input_grad[3]:
        return grad, None, None, None
    if grad.numel() == 0:
        return grad, None, None, grad.new_zeros(ctx.source_shape)
    # On a GPU, a bad index may not have been raised yet, and PyTorch's check would end the context.
    last = grad.shape[ctx.dim] - 1 if grad.ndim else 0
    picked = grad.index_select(ctx.dim, ctx.saved_tensors[0].clamp(0, last))
    return grad, None, None, picked.reshape(ctx.source_shape)


_op = define(
    "index_add(Tensor input, int dim, Tensor index, Tensor source) -> Tensor",
    _kernel,
    _allocate,
    save=_save,
    backward=_backward,
)


def index_add(
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    *,
    alpha: complex = 1,
    out: Tensor | None = None,
) -> Tensor:
    """`torch.index_add`. Each element's terms are added in the order of `index`."""
    if alpha != 1:
        source = source * (alpha if source.is_floating_point() else source.new_full((), alpha))
    needs_gradient = input.requires_grad or source.requires_grad
    result: Tensor = call(_op, needs_gradient, input, dim, index, source)
    return result if out is None else into(out, result)
