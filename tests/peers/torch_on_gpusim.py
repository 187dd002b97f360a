"""Gives a CPU build of PyTorch CUDA tensors, in gpusim's memory. Import it before winnow.torch.

The tensors and the dispatcher are PyTorch's own. This stands in for its allocator and its current
stream, and runs its own CUDA ops on the host.
"""

import ctypes
import itertools
import math

import numpy as np
import torch
import winnow
from cuda_calls import Stream, call
from torch.utils._pytree import tree_map_only

ATEN = torch.ops.aten
ANY_DIRECTION = 4

streams = {}  # The current one of each GPU. A test may put another here.
blocks = {}  # By address. None is freed, since cudaFree would wait for every stream.
recycled = None  # For timing: a dict here makes `empty` hand out a few tensors in turn.


def current_stream(gpu=0):
    if gpu not in streams:
        call("cudaSetDevice", gpu)
        streams[gpu] = Stream()
        call("cudaSetDevice", 0)
    return streams[gpu]


def span(size, stride):
    return math.prod(size) and 1 + sum((n - 1) * step for n, step in zip(size, stride, strict=True))


def empty_strided(size, stride, dtype=None, layout=None, device=None, pin_memory=None):
    dtype = dtype or torch.get_default_dtype()
    garbage = np.full(max(span(size, stride), 1) * dtype.itemsize, 0xAB, np.uint8)
    block = winnow.CudaTensor(garbage, device.index or 0)
    blocks[block.data_ptr()] = block
    return torch._C._from_dlpack(block.__dlpack__()).view(dtype).as_strided(size, stride)


def empty(size, memory_format=None, **options):
    def fresh():
        return empty_strided(size, torch.empty(size, device="meta").stride(), **options)

    if recycled is None:
        return fresh()
    key = (*size, options.get("dtype"))
    if key not in recycled:
        recycled[key] = itertools.cycle([fresh(), fresh()])
    return next(recycled[key])


def move(to, source, like):
    """Copies all that `like` spans, in the order of its GPU's current stream."""
    stream = current_stream(like.get_device())
    size = ctypes.c_size_t(span(like.shape, like.stride()) * like.itemsize)
    addresses = (ctypes.c_void_p(tensor.data_ptr()) for tensor in (to, source))
    if like.numel():
        call("cudaMemcpyAsync", *addresses, size, ANY_DIRECTION, stream.handle)
    stream.synchronize()


def on_host(tensor):
    if tensor.is_cpu:
        return tensor
    host = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype)
    move(host, tensor, tensor)
    return host


def copy_(to, source, non_blocking=False):
    host = on_host(to).copy_(on_host(source))
    if to.is_cuda:
        move(to, host, to)
    return to


def through_host(op, *arguments, **named):
    given = [*arguments, *named.values()]
    device = next(each.device for each in given if torch.is_tensor(each) and each.is_cuda)
    host_arguments, host_named = tree_map_only(torch.Tensor, on_host, (arguments, named))
    result = op(*host_arguments, **host_named)
    if op._schema.is_mutable:
        return copy_(named.get("out", arguments[0]), result)
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), result)


def as_on_cpu(op):
    keys = torch.DispatchKeySet(torch.DispatchKey.CPU)
    return lambda *arguments: op.redispatch(keys, *arguments)


# A tensor's device needs a guard, so CUDA gets the CPU's, which does nothing. That takes
# "cuda" with no index for the CPU.
c10 = ctypes.CDLL("libc10.so")
guards = (ctypes.c_void_p * 2).in_dll(c10, "_ZN3c104impl26device_guard_impl_registryE")
guards[1] = guards[0]
torch.cuda._lazy_init = lambda: None
torch._C._cuda_getCurrentRawStream = lambda gpu: current_stream(gpu).cuda_stream
kernels, fallbacks = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
fallbacks.fallback(through_host, "CUDA")
for op, kernel in [
    (ATEN.empty.memory_format, empty),
    (ATEN.empty_strided.default, empty_strided),
    (ATEN.copy_.default, copy_),
    *(
        (view.default, as_on_cpu(view.default))
        for view in (ATEN.view, ATEN.as_strided, ATEN._reshape_alias, ATEN.view_as_real)
    ),
]:
    kernels.impl(op, kernel, "CUDA")
