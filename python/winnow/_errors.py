"""What winnow raises. A session stays usable after any of these."""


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


class LimitExceeded(Error):
    """A size overflows, or passes one of the session's limits."""


class Cancelled(Error):
    """The run was terminated, or passed its timeout."""


class ResourceExhausted(Error, MemoryError):
    """Host memory, device memory or disk space ran out."""


class DeviceError(Error, RuntimeError):
    """There is no usable GPU, or a CUDA call failed."""
