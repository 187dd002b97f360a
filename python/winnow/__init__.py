"""An ONNX backend for the part of a model that selects things: gather, top-k, suppression."""

import logging

from . import _native
from ._diff import DiffReport, diff
from ._errors import (
    Cancelled,
    DeviceError,
    Error,
    InvalidArgument,
    InvalidModel,
    LimitExceeded,
    ResourceExhausted,
)
from ._native import CudaTensor, PendingRun, RunOptions, gpu_count
from ._options import GpuPool, PoolStats, SessionOptions
from ._plan import Plan, PlannedLaunch, PlannedNode, PlannedSegment, PlannedTransfer
from ._ports import NodeArg
from ._session import InferenceSession, MemoryStats, plan

__version__ = _native.version

__all__ = [
    "Cancelled",
    "CudaTensor",
    "DeviceError",
    "DiffReport",
    "Error",
    "GpuPool",
    "InferenceSession",
    "InvalidArgument",
    "InvalidModel",
    "LimitExceeded",
    "MemoryStats",
    "NodeArg",
    "PendingRun",
    "Plan",
    "PlannedLaunch",
    "PlannedNode",
    "PlannedSegment",
    "PlannedTransfer",
    "PoolStats",
    "ResourceExhausted",
    "RunOptions",
    "SessionOptions",
    "diff",
    "gpu_count",
    "plan",
]

logging.getLogger(__name__).addHandler(logging.NullHandler())
