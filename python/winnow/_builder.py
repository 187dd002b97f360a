"""Writes ONNX graphs: ops as the newest opset spells them come out as the target opset does."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from . import _native
from ._errors import InvalidArgument, InvalidType, own_errors_in_methods
from ._onnx_model import OnnxModel
from ._options import ModelSource

Shape = Sequence[int | str | None]


def _binary(op: str, reflected: bool = False) -> Callable[["Expr", Any], "Expr"]:
    def apply(self: "Expr", other: Any) -> "Expr":
        result: Expr = self.graph.op(op, *((other, self) if reflected else (self, other)))
        return result

    return apply


def _unary(op: str) -> Callable[["Expr"], "Expr"]:
    def apply(self: "Expr") -> "Expr":
        result: Expr = self.graph.op(op, self)
        return result

    return apply


@own_errors_in_methods()
class Expr:
    """A value of a graph. Its operators are ONNX's, so `/` on integers truncates."""

    __array_ufunc__ = None  # So that `array + expr` comes here.

    def __init__(self, graph: "GraphBuilder", handle: _native.Expr) -> None:
        self.graph = graph
        self._handle = handle

    @property
    def name(self) -> str:
        return self._handle.name()

    @property
    def dtype(self) -> np.dtype[Any] | None:
        element = self._handle.element()
        return _native.numpy_dtype(element) if element else None

    @property
    def shape(self) -> tuple[int | str | None, ...] | None:
        """As far as ONNX's inference can tell."""
        return self._handle.shape()

    def with_shape(self, shape: Shape) -> "Expr":
        """The same value, with a shape that the caller knows better."""
        return Expr(self.graph, self._handle.with_shape(_axes(shape)))

    __add__, __radd__ = _binary("Add"), _binary("Add", True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", True)
    __mod__, __rmod__ = _binary("Mod"), _binary("Mod", True)
    __pow__, __rpow__ = _binary("Pow"), _binary("Pow", True)
    __matmul__, __rmatmul__ = _binary("MatMul"), _binary("MatMul", True)
    __and__, __rand__ = _binary("And"), _binary("And", True)
    __or__, __ror__ = _binary("Or"), _binary("Or", True)
    __xor__, __rxor__ = _binary("Xor"), _binary("Xor", True)
    __lt__, __le__ = _binary("Less"), _binary("LessOrEqual")
    __gt__, __ge__ = _binary("Greater"), _binary("GreaterOrEqual")
    __neg__, __abs__, __invert__ = _unary("Neg"), _unary("Abs"), _unary("Not")

    def __bool__(self) -> bool:
        raise InvalidType("an Expr has no value until the graph runs; use branch, where, & or |")

    def __repr__(self) -> str:
        return f"<Expr {self.name}: {self._handle.type()}>"


class LoopStep(NamedTuple):
    """What a Loop's body gives. `scanned` values are stacked along a new first axis."""

    carried: Any = ()
    scanned: Any = ()
    keep_going: Any = None


def _axes(shape: Shape) -> list[tuple[int, str]]:
    return [
        (-1, axis or "") if axis is None or isinstance(axis, str) else (operator.index(axis), "")
        for axis in shape
    ]


def _element(dtype: npt.DTypeLike) -> int:
    return _native.Expr.constant(np.empty(0, dtype)).element()


def _keep_whole(value: Any, array: npt.NDArray[Any]) -> npt.NDArray[Any]:
    """NumPy makes floats or objects of integers that int64 does not hold."""
    items = np.array(value, object)
    if not all(isinstance(item, int | np.integer) for item in items.flat):
        return array
    least, most = min(map(int, items.flat)), max(map(int, items.flat))
    for dtype in (np.int64, np.uint64):
        if np.iinfo(dtype).min <= least and most <= np.iinfo(dtype).max:
            return items.astype(dtype)
    raise InvalidArgument(f"no integer type holds {least}" + f" and {most}" * (most != least))


def to_constant(value: Any) -> _native.Expr:
    """NumPy values keep their type, while Python numbers take the one that their use calls for."""
    if value is None:
        return _native.Expr()
    if isinstance(value, np.ndarray | np.generic) or hasattr(value, "__dlpack__"):
        return _native.Expr.constant(value)
    if isinstance(value, np.dtype | type):
        value = _element(value)
    try:
        array = np.array(value)
    except ValueError as error:
        raise InvalidArgument(f"a constant must be rectangular: {error}") from None
    if array.dtype.kind in "fO" and array.size > 0:
        array = _keep_whole(value, array)
    if array.dtype.kind == "U":
        return _native.Expr.constant(array)
    kind = "i" if array.size == 0 else array.dtype.kind
    if kind not in "biuf":
        raise InvalidType(f"this {type(value).__name__} is neither an Expr nor a constant")
    if kind == "u" and array.max() > np.iinfo(np.int64).max:
        return _native.Expr.constant(array)
    return _native.Expr.literal(array.astype({"b": bool, "f": np.float64}.get(kind, np.int64)))


@own_errors_in_methods()
class GraphBuilder:
    """Any ONNX op is a method in snake case: `graph.less_or_equal(x, 3)`, `graph.topk(x, 5)`.

    Where the opset cannot express a call, InvalidArgument names the first that can.
    """

    def __init__(self, opset: int | None = None, *, model: ModelSource | None = None) -> None:
        """With `model`, goes on from it, keeping its inputs and names but none of its outputs."""
        if model is not None:
            self._graph = _native.Graph(OnnxModel(model)._model, opset or 0)
        elif opset is not None:
            self._graph = _native.Graph(opset)
        else:
            raise InvalidType("GraphBuilder needs an opset, or a model to go on from")

    @property
    def opset(self) -> int:
        return self._graph.opset()

    def input(self, name: str, dtype: npt.DTypeLike, shape: Shape) -> Expr:
        """A length is a number, a name such as "batch", or None."""
        return Expr(self, self._graph.input(name, _element(dtype), _axes(shape)))

    def output(self, name: str, value: Any) -> None:
        self._graph.output(name, self._handle(value))

    def value(self, name: str) -> Expr:
        """A tensor of the model that the builder started from."""
        return Expr(self, self._graph.value(name))

    def constant(self, value: Any, dtype: npt.DTypeLike | None = None) -> Expr:
        element = 0 if dtype is None else _element(dtype)
        return Expr(self, self._graph.constant(self._handle(value), element))

    def op(self, op: str, /, *inputs: Any, outputs: int = 0, **named: Any) -> Any:
        """`named` holds attributes and inputs alike. Gives an Expr, or a tuple of several.

        By default, optional outputs are left out.
        """
        return self._results(self._graph.op(op, self._handles(inputs), self._named(named), outputs))

    def __getattr__(self, op: str) -> Callable[..., Any]:
        if op.startswith("_"):
            raise AttributeError(op)
        return functools.partial(self.op, op)

    def cast(self, x: Any, to: npt.DTypeLike) -> Expr:
        return Expr(self, self._graph.cast(self._handle(x), _element(to)))

    def concat(self, parts: Sequence[Any], axis: int) -> Expr:
        joined: Expr = self.op("Concat", *parts, axis=axis)
        return joined

    def branch(self, condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        """An If. What the callables add goes into its bodies; each gives a value or a tuple."""
        return self._results(
            self._graph.branch(
                self._handle(condition),
                lambda: self._handles(then()),
                lambda: self._handles(otherwise()),
            )
        )

    def loop(
        self, body: Callable[..., Any], carried: Any = (), trips: Any = None, condition: Any = None
    ) -> Any:
        """A Loop. `body(trip, *carried)` gives the next carried values, or a LoopStep.

        The result is the carried values, then the scanned ones.
        """

        def fill(trip: _native.Expr, state: list[_native.Expr]) -> list[list[_native.Expr]]:
            step = body(*(Expr(self, each) for each in [trip, *state]))
            step = step if isinstance(step, LoopStep) else LoopStep(step)
            keep_going = [self._handle(step.keep_going)]
            return [keep_going, self._handles(step.carried), self._handles(step.scanned)]

        controls = self._handle(trips), self._handle(condition)
        return self._results(self._graph.loop(*controls, self._handles(carried), fill))

    def call(self, model: ModelSource, *inputs: Any) -> Any:
        """Copies in another model's graph, converted to this opset, and gives its outputs."""
        return self._results(self._graph.call(OnnxModel(model)._model, self._handles(inputs)))

    def recipe(self, recipe: str, /, *arguments: Any, **named: Any) -> dict[str, Expr]:
        """Adds a recipe's nodes, and gives its results by name."""
        results = self._graph.recipe(recipe, self._handles(arguments), self._named(named))
        return {name: Expr(self, handle) for name, handle in results}

    def build(self, **outputs: Any) -> OnnxModel:
        """The model, after declaring any further `outputs`."""
        for name, value in outputs.items():
            self.output(name, value)
        return OnnxModel(self._graph.build())

    def _handle(self, value: Any) -> _native.Expr:
        if isinstance(value, Expr):
            return value._handle
        if isinstance(value, list | tuple) and any(isinstance(each, Expr) for each in value):
            return self.concat([self._as_vector(each) for each in value], 0)._handle
        return to_constant(value)

    def _as_vector(self, value: Any) -> Any:
        if not isinstance(value, Expr):
            return np.ravel(value).tolist()
        return self.op("Unsqueeze", value, 0) if value.shape == () else value

    def _handles(self, values: Any) -> list[_native.Expr]:
        several = isinstance(values, list | tuple)
        return [self._handle(each) for each in (values if several else [values])]

    def _named(self, named: Mapping[str, Any]) -> list[tuple[str, _native.Expr]]:
        return [(name, self._handle(value)) for name, value in named.items()]

    def _results(self, handles: list[_native.Expr]) -> Any:
        results = tuple(Expr(self, handle) for handle in handles)
        return results[0] if len(results) == 1 else results
