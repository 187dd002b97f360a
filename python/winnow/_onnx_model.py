"""ONNX models as files to edit, rather than to run."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from . import _native
from ._errors import own_errors, own_errors_in_methods
from ._options import FilePath, ModelSource, native_source


@own_errors_in_methods()
class OnnxModel:
    """An immutable model, from a path, bytes or an onnx.ModelProto. A session takes it as it is."""

    def __init__(self, source: ModelSource | _native.Model, *, map_weights: bool = False) -> None:
        """`map_weights` is as for a session."""
        self._model: _native.Model
        if isinstance(source, _native.Model):
            self._model = source
        elif isinstance(source, OnnxModel):
            self._model = source._model
        else:
            data, folder = native_source(source, {})
            self._model = (
                _native.Model.load(data, map_weights)
                if folder is None
                else _native.Model.parse(data)
            )

    @property
    def opset(self) -> int:
        return self._model.opset()

    @property
    def input_names(self) -> list[str]:
        return self._model.input_names()

    @property
    def output_names(self) -> list[str]:
        return self._model.output_names()

    def save(self, path: FilePath) -> None:
        """Writes it whole or not at all. External weights, and any past 2 GiB, go to PATH.data."""
        self._model.save(os.fsencode(path))

    def SerializeToString(self) -> bytes:
        """The binary format, with the weights inside."""
        return self._model.bytes()

    __bytes__ = SerializeToString

    def __repr__(self) -> str:
        return f"<OnnxModel {self.input_names} -> {self.output_names}, opset {self.opset}>"


class SplitModel(NamedTuple):
    """The tail takes the backbone's outputs, and any of the model's inputs that it needs."""

    backbone: OnnxModel
    tail: OnnxModel


@own_errors
def split(model: ModelSource, at: str | Sequence[str] = ()) -> SplitModel:
    """Cuts a model at some tensors; by default, after its last convolutions and matrix products."""
    halves = _native.split(OnnxModel(model)._model, [at] if isinstance(at, str) else list(at))
    return SplitModel(*map(OnnxModel, halves))
