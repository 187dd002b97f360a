"""winnow as an execution provider of ONNX Runtime 1.24 or later, which this module needs."""

import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnxruntime

from ._errors import DeviceError, InvalidArgument, MissingDependency, own_errors
from ._options import ModelSource, native_source
from ._providers import CPU_PROVIDER, CUDA_PROVIDER, Provider, by_name

__all__ = ["PROVIDER", "ep_device", "library_path", "session"]

PROVIDER = "WinnowExecutionProvider"

_registering = threading.Lock()


def library_path() -> str:
    """The plugin, for `onnxruntime.register_execution_provider_library`."""
    path = Path(__file__).parent / "lib/libwinnow_ort.so"
    if not path.exists():
        raise MissingDependency(f"there is no {path}: winnow was built with WINNOW_ORT off")
    return str(path)


@own_errors
def ep_device(device: str = "auto") -> Any:
    """Registers the plugin if need be, and gives its `onnxruntime.OrtEpDevice` for `device`.

    That is "cpu", "cuda", "cuda:N", or "auto": the first GPU where there is one.
    """
    kind, _, number = device.partition(":")
    if device not in ("auto", "cpu", "cuda") and not (kind == "cuda" and number.isdecimal()):
        raise InvalidArgument(f"device '{device}' is not one of auto, cpu, cuda and cuda:N")
    with _registering:
        if not _offered():
            onnxruntime.register_execution_provider_library(PROVIDER, library_path())
    offered = _offered()
    if device == "cpu" or (device == "auto" and "cuda:0" not in offered):
        return offered["cpu"]
    if (name := f"cuda:{int(number or 0)}") not in offered:
        raise DeviceError(f"there is no {name}; winnow can use {', '.join(offered)}")
    return offered[name]


@own_errors
def session(
    model: ModelSource,
    sess_options: Any = None,
    *,
    device: str = "auto",
    providers: Sequence[Provider] | None = None,
    host_memory: int = 0,
    device_memory: int = 0,
) -> Any:
    """An `onnxruntime.InferenceSession` in which winnow runs the model's selection regions.

    `providers` get the rest, and then ONNX Runtime's CPU provider. By default that is its CUDA
    provider, where it has one and winnow is on a GPU. They are all added to `sess_options`.
    """
    source, folder = native_source(model, {})
    chosen = ep_device(device)
    options = sess_options or onnxruntime.SessionOptions()
    if options.has_providers():
        raise InvalidArgument(
            "winnow must come first, but sess_options has a provider already; "
            "make new options for each session, and name other providers in `providers`"
        )
    if providers is None:
        _, on_gpu, number = chosen.ep_metadata["device"].partition(":")
        has_cuda = on_gpu and CUDA_PROVIDER in onnxruntime.get_available_providers()
        providers = [(CUDA_PROVIDER, {"device_id": number})] if has_cuda else []

    own = {
        "threads": options.intra_op_num_threads,
        "host_memory": host_memory,
        "device_memory": device_memory,
    }
    options.add_provider_for_devices([chosen], {key: str(value) for key, value in own.items()})
    others = by_name(providers)
    others.setdefault(CPU_PROVIDER, {})  # Or it warns that nodes were left to that one.
    for name, settings in others.items():
        options.add_provider(name, {key: str(value) for key, value in settings.items()})
    # After an error it would otherwise go on without winnow.
    path_or_bytes = os.fsdecode(source) if folder is None else source
    return onnxruntime.InferenceSession(path_or_bytes, options, enable_fallback=False)


def _offered() -> dict[str, Any]:
    if tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 24):
        raise MissingDependency(
            f"winnow needs ONNX Runtime 1.24 or later, not {onnxruntime.__version__}"
        )
    devices = onnxruntime.get_ep_devices()
    return {each.ep_metadata["device"]: each for each in devices if each.ep_name == PROVIDER}
