"""A Ray Serve application that runs one ONNX model. serve.yaml deploys it on a cluster."""

import asyncio
import ctypes
import dataclasses
import io
import json
import os
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
import ray
import winnow
from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from winnow_batching import Values, find_batch_axis, run_batch, run_one

NPZ = "application/x-npz"

# Left out of a replica's share of its GPU, for what CUDA itself keeps there for each process.
CONTEXT_BYTES = 512 << 20


@dataclasses.dataclass(frozen=True)
class Settings:
    """The application's `args`."""

    model: str
    batch_axis: str | None = None
    max_batch_size: int = 16
    batch_wait_s: float = 0.002
    device_memory: int | None = None


def pool_limit(gpu_share: float) -> int:
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    runtime = ctypes.CDLL("libcudart.so.13")  # The one that winnow has loaded.
    if status := runtime.cudaMemGetInfo(ctypes.byref(free), ctypes.byref(total)):
        raise winnow.DeviceError(f"reading the size of the GPU's memory: CUDA error {status}")
    limit = int(min(gpu_share, 1) * total.value) - CONTEXT_BYTES
    if limit <= 0:
        raise winnow.InvalidArgument(f"num_gpus={gpu_share} leaves no memory for the model")
    return limit


def decode(body: bytes, is_npz: bool) -> Values:
    try:
        if is_npz:
            return dict(np.lib.npyio.NpzFile(io.BytesIO(body), allow_pickle=False))
        feeds = json.loads(body)
    except Exception as error:
        kind = "an .npz file" if is_npz else "JSON"
        raise winnow.InvalidArgument(f"the request is not {kind}: {error}") from error
    if not isinstance(feeds, dict):
        raise winnow.InvalidArgument("the request must be an object, with a value for each input")
    return feeds


def encode(outputs: Values, as_npz: bool) -> Response:
    if not as_npz:
        text = json.dumps(outputs, default=lambda array: array.tolist())
        return Response(text, media_type="application/json")
    body = io.BytesIO()
    with zipfile.ZipFile(body, "w") as archive:
        for name, output in outputs.items():
            if not isinstance(output, np.ndarray):
                raise winnow.InvalidArgument(f"output '{name}' is not a tensor, so send JSON")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, output.astype(str) if output.dtype == object else output)
    return Response(body.getvalue(), media_type=NPZ)


@serve.deployment
class Model:
    """A replica: one session, on the cores and the share of a GPU that Ray gave it."""

    def __init__(self, settings: Settings) -> None:
        resources = ray.get_runtime_context().get_assigned_resources()
        gpu_share = resources.get("GPU", 0)
        if gpu_share and winnow.gpu_count() == 0:
            raise winnow.DeviceError("Ray gave this replica a GPU, but winnow can use none")
        self._pool_limit = (settings.device_memory or pool_limit(gpu_share)) if gpu_share else 0
        self._session = winnow.InferenceSession(
            settings.model,
            "cuda" if gpu_share else "cpu",
            threads=max(1, int(resources.get("CPU", 1))),
            device_memory=self._pool_limit,
        )
        batches = settings.max_batch_size > 1
        self._batch_axis = find_batch_axis(self._session, settings.batch_axis) if batches else None
        self._run_batch.set_max_batch_size(settings.max_batch_size)
        self._run_batch.set_batch_wait_timeout_s(settings.batch_wait_s)
        self._largest_batch = 0
        self._device_error: winnow.DeviceError | None = None

    async def __call__(self, request: Request) -> Response:
        if request.method == "GET":
            return JSONResponse(await self.describe())
        is_npz = request.headers.get("content-type", "").startswith(NPZ)
        try:
            return encode(await self.run(decode(await request.body(), is_npz)), is_npz)
        except (winnow.InvalidArgument, winnow.LimitExceeded) as error:
            return JSONResponse({"error": str(error)}, 400)
        except (winnow.ResourceExhausted, winnow.DeviceError) as error:
            return JSONResponse({"error": str(error)}, 503)

    async def run(self, feeds: Values) -> Values:
        """The outputs by name. Other deployments call this through a handle."""
        try:
            if self._batch_axis is None:
                return await asyncio.to_thread(run_one, self._session, feeds)
            outcome: Values | Exception = await self._run_batch(dict(feeds))
            if isinstance(outcome, Exception):
                raise outcome
            return outcome
        except winnow.DeviceError as error:
            self._device_error = error
            raise

    async def describe(self) -> dict[str, Any]:
        return {
            "inputs": [dataclasses.asdict(port) for port in self._session.get_inputs()],
            "outputs": [dataclasses.asdict(port) for port in self._session.get_outputs()],
            "batch_axis": self._batch_axis,
            "largest_batch": self._largest_batch,
            "device": self._session.device,
            "pool_limit": self._pool_limit,
            "pid": os.getpid(),
        }

    async def check_health(self) -> None:
        """A CUDA context may not survive an error, so Serve is told to replace the process."""
        if self._device_error is not None:
            raise self._device_error

    @serve.batch
    async def _run_batch(self, requests: list[Values]) -> list[Values | Exception]:
        self._largest_batch = max(self._largest_batch, len(requests))
        return await asyncio.to_thread(run_batch, self._session, requests)


def build(args: Mapping[str, Any]) -> Any:
    """The application. `args` come from a config file, or as text from `serve run`."""
    types = {"max_batch_size": int, "batch_wait_s": float, "device_memory": int}
    settings = Settings(**{key: types.get(key, str)(value) for key, value in args.items()})
    ongoing = max(8, 2 * settings.max_batch_size)  # One batch fills while another runs.
    deployment: Any = Model
    return deployment.options(max_ongoing_requests=ongoing).bind(settings)
