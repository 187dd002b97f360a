"""ONNX Runtime's way to choose a device."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from . import _native
from ._errors import InvalidArgument, InvalidType

CPU_PROVIDER = "CPUExecutionProvider"
CUDA_PROVIDER = "CUDAExecutionProvider"
GPU_PROVIDERS = (CUDA_PROVIDER, "TensorrtExecutionProvider", "NvTensorRTRTXExecutionProvider")

NO_MEMORY_LIMIT = 2**63  # ONNX Runtime reports its default as the largest size_t.

Provider: TypeAlias = str | tuple[str, Mapping[str, Any]]


class Choice(NamedTuple):
    device: str
    device_memory: int = 0


def by_name(
    providers: Sequence[Provider], options: Sequence[Mapping[str, Any]] | None = None
) -> dict[str, Mapping[str, Any]]:
    """Each provider's options, in order of preference."""
    if isinstance(providers, str):
        raise InvalidType(f"providers must be a list, such as [{providers!r}]")
    if options is not None and len(options) != len(providers):
        raise InvalidArgument("provider_options must have one entry for each of providers")
    listed: dict[str, Mapping[str, Any]] = {}
    for at, entry in enumerate(providers):
        name, own = (entry, {}) if isinstance(entry, str) else entry
        listed.setdefault(name, {**own, **(options[at] if options else {})})
    return listed


def choose(listed: Mapping[str, Mapping[str, Any]]) -> Choice:
    """As in ONNX Runtime, a provider that is not available is passed over with a warning."""
    for name in listed:
        if name == CPU_PROVIDER:
            break
        if name in GPU_PROVIDERS and _native.gpu_count() > 0:
            return choose_gpu(listed, name)
        reason = "there is no GPU" if name in GPU_PROVIDERS else "winnow has no such provider"
        warnings.warn(f"{name} is not available: {reason}", stacklevel=4)
    return Choice("cpu" if listed else "auto")


def choose_gpu(listed: Mapping[str, Mapping[str, Any]], first: str) -> Choice:
    options = {**listed.get(CUDA_PROVIDER, {}), **listed[first]}
    gpu = int(options.pop("device_id", 0))
    limit = int(options.pop("gpu_mem_limit", 0))
    if options:
        logging.getLogger("winnow").info("provider options with no effect: %s", ", ".join(options))
    device = "auto" if CPU_PROVIDER in listed and gpu == 0 else f"cuda:{gpu}"
    return Choice(device, limit if limit < NO_MEMORY_LIMIT else 0)
