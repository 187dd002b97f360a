"""winnow as an `onnx.backend`. The module itself can be handed to `BackendTest`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
from onnx.backend import base

from . import InferenceSession, InvalidArgument, InvalidModel, SessionOptions, gpu_count
from ._errors import own_errors


class WinnowRep(base.BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self.session = session
        self._inputs = [port.name for port in session.get_inputs()]
        self._outputs = base.namedtupledict("Outputs", [p.name for p in session.get_outputs()])

    @own_errors
    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a dict, a list in the order of the model's inputs, or its only input."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) > len(self._inputs):
                raise InvalidArgument(
                    f"{len(values)} inputs were given, but the model has {len(self._inputs)}"
                )
            inputs = dict(zip(self._inputs, values, strict=False))
        return self._outputs(*self.session.run(None, inputs))


class WinnowBackend(base.Backend):
    @classmethod
    @own_errors
    def supports_device(cls, device: str) -> bool:
        cuda = re.fullmatch(r"CUDA(?::(\d+))?", device.upper())
        return int(cuda[1] or 0) < gpu_count() if cuda else device.upper() == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            cls.prepare(model, "CPU", **kwargs)
        except InvalidModel:
            return False
        return cls.supports_device(device)

    @classmethod
    @own_errors
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> WinnowRep:
        # ONNX's runner passes its own arguments, such as tolerances, along with the backend's.
        options: Any = {
            key: kwargs[key] for key in kwargs.keys() & SessionOptions.__optional_keys__
        }
        return WinnowRep(InferenceSession(model, device.lower(), **options))

    @classmethod
    @own_errors
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[npt.DTypeLike, tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """`opset_version` is that of the node's domain, and by default the newest."""
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), inputs, strict=True))
        feeds = {name: np.asarray(value) for name, value in inputs.items()}
        ports = [
            onnx.helper.make_tensor_value_info(
                name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
            )
            for name, array in feeds.items()
        ]
        results = [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name]
        newest = {
            "": onnx.defs.onnx_opset_version(),
            "ai.onnx.ml": onnx.defs.onnx_ml_opset_version(),
        }
        opsets = newest | {node.domain: kwargs.get("opset_version", newest.get(node.domain, 1))}
        model = onnx.helper.make_model(
            onnx.helper.make_graph([node], "node", ports, results),
            opset_imports=[onnx.helper.make_opsetid(*opset) for opset in opsets.items()],
        )
        return cls.prepare(model, device, **kwargs).run(feeds)


is_compatible = WinnowBackend.is_compatible
prepare = WinnowBackend.prepare
run_model = WinnowBackend.run_model
run_node = WinnowBackend.run_node
supports_device = WinnowBackend.supports_device
