"""An ONNX backend for the part of a model that selects things: gather, top-k, suppression."""

import logging

from . import _native
from ._builder import Expr, GraphBuilder, LoopStep
from ._diff import DiffReport, diff
from ._errors import (
    Cancelled,
    DeviceError,
    Error,
    InvalidArgument,
    InvalidModel,
    InvalidType,
    LimitExceeded,
    MissingDependency,
    NotShareable,
    ResourceExhausted,
)
from ._native import CudaTensor, PendingRun, RunOptions, gpu_count
from ._onnx_model import OnnxModel, SplitModel, split
from ._options import GpuPool, MemoryStats, PoolStats, Runtime, SessionOptions
from ._plan import Plan, PlannedLaunch, PlannedNode, PlannedSegment, PlannedTransfer
from ._ports import NodeArg
from ._recipes import Recipe, RecipeParameter, attach, recipes
from ._session import Batching, InferenceSession, plan

__version__ = _native.version

__all__ = [
    "Batching",
    "Cancelled",
    "CudaTensor",
    "DeviceError",
    "DiffReport",
    "Error",
    "Expr",
    "GpuPool",
    "GraphBuilder",
    "InferenceSession",
    "InvalidArgument",
    "InvalidModel",
    "InvalidType",
    "LimitExceeded",
    "LoopStep",
    "MemoryStats",
    "MissingDependency",
    "NodeArg",
    "NotShareable",
    "OnnxModel",
    "PendingRun",
    "Plan",
    "PlannedLaunch",
    "PlannedNode",
    "PlannedSegment",
    "PlannedTransfer",
    "PoolStats",
    "Recipe",
    "RecipeParameter",
    "ResourceExhausted",
    "RunOptions",
    "Runtime",
    "SessionOptions",
    "SplitModel",
    "attach",
    "diff",
    "gpu_count",
    "plan",
    "recipes",
    "split",
]

logging.getLogger(__name__).addHandler(logging.NullHandler())
