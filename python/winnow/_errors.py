"""What winnow raises. A session stays usable after any of these."""

import functools
import sys
import traceback
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar, cast


class Error(Exception):
    """`node` and `op` are empty where no node is at fault; `value` is the offending integer."""

    def __init__(self, message: str, node: str = "", op: str = "", value: int | None = None):
        super().__init__(message)
        self.node = node
        self.op = op
        self.value = value


class InvalidModel(Error, ValueError):
    """The model cannot be read or cannot run."""


class InvalidArgument(Error, ValueError):
    """An input, an option, or a value computed from them is wrong."""


class InvalidType(InvalidArgument, TypeError):
    """An argument is of a kind that the call does not take."""


class LimitExceeded(Error):
    """A size overflows, or passes one of the session's limits."""


class Cancelled(Error):
    """The run was terminated, or passed its timeout."""


class ResourceExhausted(Error, MemoryError):
    """Host memory, device memory or disk space ran out."""


class DeviceError(Error, RuntimeError):
    """There is no usable GPU, or a CUDA call failed."""


class NotShareable(Error, BufferError):
    """A tensor cannot go through DLPack in the way that was asked for."""


class MissingDependency(Error, ImportError):
    """A package, or a part of winnow that a build may leave out, is not installed."""


# What Python, NumPy and the bindings raise when winnow hands them a caller's bad argument.
_OWN_KINDS: dict[type[Exception], type[Error]] = {
    TypeError: InvalidType,
    AttributeError: InvalidType,
    ValueError: InvalidArgument,
    OverflowError: InvalidArgument,
    MemoryError: ResourceExhausted,
    ImportError: MissingDependency,
    RuntimeError: Error,
}
_OWN_PACKAGES = {"winnow", "numpy", *sys.stdlib_module_names}

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)


def raise_as_own(error: Exception) -> NoReturn:
    """What the caller's own code raised, such as a loop's body, passes through as it is."""
    frames = traceback.walk_tb(error.__traceback__)
    packages = {frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames}
    if not isinstance(error, Error) and packages <= _OWN_PACKAGES:
        for kind, own in _OWN_KINDS.items():
            if isinstance(error, kind):
                raise own(str(error)) from error
    raise error


def own_errors(function: Function) -> Function:
    """Makes a public function raise only kinds of Error."""

    @functools.wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        try:
            return function(*arguments, **named)
        except Exception as error:
            raise_as_own(error)

    return cast(Function, call)


def own_errors_in_methods(*, but: tuple[str, ...] = ()) -> Callable[[Class], Class]:
    """The same for a class's constructor and public methods."""

    def decorate(cls: Class) -> Class:
        for name, member in vars(cls).items():
            is_public = name == "__init__" or not name.startswith("_")
            if is_public and callable(member) and name not in but:
                setattr(cls, name, own_errors(member))
        return cls

    return decorate
