"""Results of a fixed size for ops whose own depends on the data."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._builder import Expr, GraphBuilder
from .._errors import InvalidArgument

# A padded op never waits for a count, however much memory its upper bound takes.
NEVER_WAIT = {"max_capacity_bytes": 1 << 62}


class Padded(NamedTuple):
    """`indices[:count]` is the result, and the rest is filled. `count` is a scalar tensor."""

    indices: Tensor
    count: Tensor  # type: ignore[assignment, unused-ignore]


def count_and_pad(graph: GraphBuilder, found: Expr, size: Expr) -> tuple[Expr, Expr]:
    """A vector's length, and its first `size` elements, followed by -1 where it has fewer."""
    padding = graph.expand(np.int64(-1), size)
    return graph.size(found), graph.slice(graph.concat([found, padding], 0), [0], size)


def allocate_padded(like: Tensor, size: int, *columns: int) -> tuple[Tensor, Tensor]:
    if type(size) is int and size < 0:
        raise InvalidArgument(f"size is {size}, which is negative", value=size)
    indices = like.new_empty((size, *columns), dtype=torch.int64)
    return indices, indices.new_empty(())
