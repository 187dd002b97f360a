"""Ready-made pieces of graph, in plain ONNX."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from . import _native
from ._builder import to_constant
from ._errors import own_errors
from ._onnx_model import OnnxModel
from ._options import ModelSource


class RecipeParameter(NamedTuple):
    name: str
    help: str
    required: bool
    default: str


class Recipe(NamedTuple):
    summary: str
    parameters: list[RecipeParameter]


def recipes() -> dict[str, Recipe]:
    """What `attach` and `GraphBuilder.recipe` take, by name."""
    return {
        name: Recipe(summary, [RecipeParameter(*each) for each in parameters])
        for name, summary, parameters in _native.recipes()
    }


@own_errors
def attach(
    model: ModelSource,
    recipe: str,
    /,
    *,
    inputs: str | Sequence[str] = (),
    keep_outputs: bool = False,
    opset: int | None = None,
    **arguments: Any,
) -> OnnxModel:
    """The model followed by a recipe, whose results come first among the outputs.

    An argument is a constant, or the name of one of the model's tensors. Tensors that are not named
    come from its outputs. `inputs` lists parameters to make inputs of the model.
    """
    named = [(name, to_constant(value)) for name, value in arguments.items() if value is not None]
    inputs = [inputs] if isinstance(inputs, str) else list(inputs)
    source = OnnxModel(model)._model
    return OnnxModel(_native.attach(source, recipe, named, inputs, keep_outputs, opset or 0))
