"""A whole model as a torch.nn.Module."""

import itertools
import os
import weakref
import zlib
from typing import Any, Self, Unpack

import torch
from torch import Tensor

from .. import _native
from .._errors import InvalidArgument, InvalidModel, InvalidType
from .._options import ModelSource, SessionOptions
from .._ports import Port
from .._session import InferenceSession
from ._library import define, unknown_length
from ._sessions import DTYPES, bind, open_session

_serial_numbers = itertools.count()


class _Model:
    """A model's sessions, by GPU. An op can only be given its `key`."""

    def __init__(
        self, source: ModelSource | InferenceSession, gpu: int, options: SessionOptions
    ) -> None:
        if isinstance(source, InferenceSession) and options:
            raise InvalidType("a session has its options already")
        if isinstance(source, str | os.PathLike):
            source = os.path.join(os.getcwd(), source)  # Another device may load it much later.
        self._source, self._options = source, options
        self._sessions: dict[int, _native.TensorSession] = {}
        first = self._open(gpu)._session
        self.inputs = [port for each in first.inputs() if not (port := Port(*each)).is_initializer]
        self.outputs = [Port(*each) for each in first.outputs()]
        for port in (*self.inputs, *self.outputs):
            if port.kind not in ("tensor", "unknown") or port.element_number not in (0, *DTYPES):
                raise InvalidModel(f"'{port.name}' is no tensor of a type that PyTorch has")
        # PyTorch keeps compiled graphs on disk, and must not take one for another model's.
        ports = zlib.crc32(repr((self.inputs, self.outputs)).encode())
        self.key = next(_serial_numbers) << 32 | ports
        _models[self.key] = self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def _open(self, gpu: int) -> InferenceSession:
        source = self._source
        if not isinstance(source, InferenceSession):
            source = open_session(source, gpu, **self._options)
        self._sessions[gpu] = bind(source, can_fail=True, strict=False)
        return source

    def run(self, inputs: list[Tensor]) -> list[Tensor]:
        gpu = max(tensor.get_device() for tensor in inputs)
        if gpu not in self._sessions:
            self._open(gpu)
        return list(self._sessions[gpu].run(tuple(inputs)))

    def fake_outputs(self, inputs: list[Tensor]) -> list[Tensor]:
        lengths = {
            axis: length
            for port, tensor in zip(self.inputs, inputs, strict=True)
            for axis, length in zip(port.shape or (), tensor.shape, strict=False)
            if isinstance(axis, str)
        }

        def length_of(axis: int | str | None) -> Any:
            if isinstance(axis, str) and axis in lengths:
                return lengths[axis]
            return axis if isinstance(axis, int) else unknown_length()

        like = max(inputs, key=lambda tensor: tensor.is_cuda)
        outputs = []
        for port in self.outputs:
            if port.shape is None or not port.element:
                raise InvalidModel(f"to be compiled, output '{port.name}' needs a type and a rank")
            shape = [length_of(axis) for axis in port.shape]
            outputs.append(like.new_empty(shape, dtype=DTYPES[port.element_number]))
        return outputs


_models: weakref.WeakValueDictionary[int, _Model] = weakref.WeakValueDictionary()

_op = define(
    "run(Tensor[] inputs, int model) -> Tensor[]",
    lambda inputs, model: _models[model].run(inputs),
    lambda inputs, model: _models[model].fake_outputs(inputs),
    tags=(torch.Tag.dynamic_output_shape,),
)


class Module(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """Calls an ONNX model or an InferenceSession with tensors, by position or by name.

    It gives a tensor, or a tuple of several, on the GPU if any input is. They have no gradient.
    The model is loaded on `device` at once, and on any other when inputs first come from there.
    """

    def __init__(
        self,
        model: ModelSource | InferenceSession,
        device: torch.device | str = "cpu",
        **options: Unpack[SessionOptions],
    ) -> None:
        super().__init__()
        self._model = _Model(model, torch.empty(0, device=device).get_device(), options)
        self._key = self._model.key
        self.input_names = tuple(port.name for port in self._model.inputs)
        self.output_names = tuple(port.name for port in self._model.outputs)
        if not self.input_names:
            raise InvalidModel("a model with no inputs has no device to run on")

    def forward(self, /, *inputs: Tensor, **named: Tensor) -> Any:
        rest = self.input_names[len(inputs) :]
        if len(inputs) > len(self.input_names) or set(named) != set(rest):
            raise InvalidArgument(f"the model takes the inputs {', '.join(self.input_names)}")
        outputs = _op([*inputs, *(named[name] for name in rest)], self._key)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)
