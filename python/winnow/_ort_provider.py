"""An ONNX Runtime provider as the other side of a diff. Only that use imports this module."""

import os
from collections.abc import Mapping
from typing import Any

import onnx
import onnxruntime

from ._errors import DeviceError

# What ONNX Runtime can return as NumPy arrays.
READABLE_TYPES = {
    f"tensor({element})"
    for element in ["float", "double", "float16", "bool", "string"]
    + [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
}


class OrtProvider:
    """Gives a model's outputs and the values of its main graph.

    Asking for every value stops ONNX Runtime from fusing nodes, so the outputs come from a second
    session, of the model as it is.
    """

    def __init__(self, provider: str, source: bytes, folder: bytes | None) -> None:
        if provider not in (available := onnxruntime.get_available_providers()):
            raise DeviceError(f"ONNX Runtime has no {provider}; it has {', '.join(available)}")
        if folder is None:
            model = onnx.load(os.fsdecode(source), load_external_data=False)
            folder = os.path.dirname(os.path.abspath(source))
        else:
            model = onnx.load_from_string(source)
        self._plain = open_session(model, provider, folder)

        outputs = {output.name for output in model.graph.output}
        inner = [name for node in model.graph.node for name in node.output if name]
        model.graph.output.extend(
            onnx.ValueInfoProto(name=name) for name in inner if name not in outputs
        )
        self._exposed = open_session(model, provider, folder)
        self._inner = [
            value.name
            for value in self._exposed.get_outputs()
            if value.name not in outputs and value.type in READABLE_TYPES
        ]

    def __call__(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        outputs = [output.name for output in self._plain.get_outputs()]
        return fetch(self._exposed, self._inner, feeds) | fetch(self._plain, outputs, feeds)


def open_session(model: onnx.ModelProto, provider: str, weights_folder: bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", os.fsdecode(weights_folder)
    )
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, [provider])
    # It would otherwise fall back to its CPU provider, and that would be compared instead.
    if provider not in session.get_providers():
        raise DeviceError(f"ONNX Runtime could not start {provider}")
    session.disable_fallback()
    return session


def fetch(session: Any, names: list[str], feeds: Mapping[str, Any]) -> dict[str, Any]:
    return dict(zip(names, session.run(names, dict(feeds)), strict=True)) if names else {}
