"""winnow's selection ops for PyTorch's tensors, under the names of PyTorch and torchvision."""

from .._errors import MissingDependency

try:
    import torch as _torch
except ImportError as error:
    raise MissingDependency(f"winnow.torch needs PyTorch: {error}") from error
else:
    if not hasattr(_torch.Tensor, "__dlpack_c_exchange_api__"):
        raise MissingDependency(
            f"winnow.torch needs DLPack's C exchange API, which PyTorch {_torch.__version__} lacks"
        )

from ._cumsum import cumsum
from ._index_add import index_add
from ._module import Module
from ._nms import batched_nms, batched_nms_padded, nms, nms_padded
from ._nonzero import nonzero, nonzero_padded
from ._padding import Padded
from ._sample import Sampled, sample
from ._sessions import empty_cache, runtime, synchronize
from ._topk import topk

__all__ = [
    "Module",
    "Padded",
    "Sampled",
    "batched_nms",
    "batched_nms_padded",
    "cumsum",
    "empty_cache",
    "index_add",
    "nms",
    "nms_padded",
    "nonzero",
    "nonzero_padded",
    "runtime",
    "sample",
    "synchronize",
    "topk",
]
