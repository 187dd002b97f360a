from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._builder import GraphBuilder
from .._errors import InvalidType
from .._onnx_model import OnnxModel
from ._library import WAITS, define, into, unknown_length
from ._padding import NEVER_WAIT, Padded, allocate_padded, count_and_pad
from ._sessions import OPSET, cached_session, tensor_input


@cached_session(waits=True)
def _session(dtype: torch.dtype, rank: int) -> OnnxModel:
    graph = GraphBuilder(OPSET)
    return graph.build(indices=graph.op("NonZero", tensor_input(graph, "input", dtype, rank)))


def _kernel(x: Tensor) -> Tensor:
    if x.ndim == 0:
        return x.new_empty((0, len(_kernel(x.view(1)))), dtype=torch.int64).t_()
    indices: Tensor = _session(x.get_device(), x.dtype, x.ndim).run((x,))[0]
    return indices.t_()  # By columns, as PyTorch's is.


def _fake(x: Tensor) -> Tensor:
    return x.new_empty((x.ndim, unknown_length()), dtype=torch.int64).t_()


_op = define("nonzero(Tensor input) -> Tensor", _kernel, _fake, tags=WAITS)


def nonzero(input: Tensor, *, out: Tensor | None = None, as_tuple: bool = False) -> Any:
    """`torch.nonzero`. On a GPU it waits for the count."""
    if not as_tuple:
        return _op(input) if out is None else into(out, _op(input))
    if out is not None:
        raise InvalidType("nonzero takes out or as_tuple, but not both")
    return _op(torch.atleast_1d(input)).unbind(1)


@cached_session(tuning=NEVER_WAIT)
def _padded_session(dtype: torch.dtype, rank: int, fill: int) -> OnnxModel:
    graph = GraphBuilder(OPSET)
    x = tensor_input(graph, "input", dtype, rank)
    size = graph.input("size", np.int64, [1])

    # Flat positions take the least scratch. Only those that are kept become coordinates.
    flat = x if rank == 1 else graph.reshape(x, [-1])
    count, kept = count_and_pad(graph, graph.squeeze(graph.op("NonZero", flat), 0), size)
    coordinates = kept = graph.unsqueeze(kept, 1)
    if rank != 1:
        lengths = graph.max(graph.shape(x), 1)
        is_inner = np.triu(np.ones((rank, rank), bool), 1)
        strides = graph.reduce_prod(graph.where(is_inner, lengths, 1), [1], keepdims=0)
        coordinates = kept / strides % lengths
    if rank != 1 or fill != -1:
        coordinates = graph.where(kept < 0, fill, coordinates)
    return graph.build(indices=coordinates, count=count)


def _allocate_padded(x: Tensor, size: int, fill_value: int) -> tuple[Tensor, Tensor]:
    return allocate_padded(x, size, x.ndim)


def _padded_kernel(x: Tensor, size: int, fill_value: int) -> tuple[Tensor, ...]:
    rank = x.ndim
    outputs = allocate_padded(x, size, rank)
    if rank == 0:
        return outputs[0], _padded_kernel(x.view(1), 0, fill_value)[1]
    return _padded_session(x.get_device(), x.dtype, rank, fill_value).run((x, size), outputs)


_padded_op = define(
    "nonzero_padded(Tensor input, SymInt size, int fill_value) -> (Tensor, Tensor)",
    _padded_kernel,
    _allocate_padded,
)


def nonzero_padded(input: Tensor, size: int | None = None, fill_value: int = -1) -> Padded:
    """The first `size` rows of `nonzero`, without waiting. By default there is room for all.

    The count is of all the elements that are not zero, and so may pass `size`.
    """
    return Padded(*_padded_op(input, input.numel() if size is None else size, fill_value))
