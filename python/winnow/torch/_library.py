"""Registers ops under torch.ops.winnow."""

from collections.abc import Callable
from typing import Any

import torch
from torch._C import _are_functorch_transforms_active, _AutoDispatchBelowAutograd
from torch.compiler import is_compiling

from .._errors import InvalidArgument

_LIBRARY = torch.library.Library("winnow", "FRAGMENT")  # type: ignore[no-untyped-call, unused-ignore]


def define(
    schema: str,
    kernel: Callable[..., Any],
    fake: Callable[..., Any],
    *,
    save: Callable[..., None] | None = None,
    backward: Callable[..., Any] | None = None,
    tags: tuple[torch.Tag, ...] = (),
) -> Any:
    """Gives the op. Without `backward`, its outputs have no gradient."""
    name = schema.partition("(")[0]
    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag, *tags))
    for device in ("CPU", "CUDA"):
        _LIBRARY.impl(name, kernel, device)
    torch.library.register_fake(f"winnow::{name}", fake, lib=_LIBRARY)
    if backward is None:
        _LIBRARY.impl(name, torch.library.fallthrough_kernel, "Autograd")
    else:
        torch.library.register_autograd(
            f"winnow::{name}", backward, setup_context=save, lib=_LIBRARY
        )
    return getattr(torch.ops.winnow, name).default


def call(op: Any, needs_gradient: bool, *arguments: Any) -> Any:
    """Calls an op that has a backward. Its autograd kernel would be a third of the time."""
    # Under vmap, a tensor does not tell whether the one that it wraps needs a gradient.
    if needs_gradient or is_compiling() or _are_functorch_transforms_active():
        return op(*arguments)
    with _AutoDispatchBelowAutograd():
        return op(*arguments)


def empty_like(x: torch.Tensor) -> torch.Tensor:
    """Dense. It takes half the time of `x.new_empty(x.shape)`."""
    return torch.empty_like(x, memory_format=torch.contiguous_format)


# For an op whose shape depends on the data. It has to wait, which a CUDA graph cannot.
WAITS = (torch.Tag.dynamic_output_shape, torch.Tag.cudagraph_unsafe)


def unknown_length() -> Any:
    """For a fake kernel: a length that depends on the data."""
    return torch.library.get_ctx().new_dynamic_size()


def axis_of(dim: int, rank: int) -> int:
    """As in PyTorch, a scalar has one axis."""
    rank = rank or 1
    if not -rank <= dim < rank:
        raise InvalidArgument(f"dim {dim} is not in [{-rank}, {rank - 1}]", value=dim)
    return dim % rank


def into(out: torch.Tensor, result: torch.Tensor) -> torch.Tensor:
    """Serves an `out` argument."""
    if (out.dtype, out.device) != (result.dtype, result.device):
        raise InvalidArgument(
            f"out is {out.dtype} on {out.device}, "
            f"but the result is {result.dtype} on {result.device}"
        )
    if result.requires_grad:
        raise InvalidArgument("out is given, but an input requires a gradient")
    return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)
