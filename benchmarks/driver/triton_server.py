"""The real Triton server with winnow's backend, on loopback."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tritonclient.http as triton
from tritonclient.utils import np_to_triton_dtype

LOOPBACK = "127.0.0.1"
TOOLS = Path(sys.executable).parent
# `make test` installs nvidia-pytriton beside the environment.
SERVER = Path(
    os.environ.get("TRITON_SERVER")
    or TOOLS.parents[1] / "triton/pytriton/tritonserver/bin/tritonserver"
)
START_SECONDS = 300


def install_backend(build: Path, backends: Path) -> None:
    command = [TOOLS / "cmake", "--install", build, "--component=triton", f"--prefix={backends}"]
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)


def add_model(
    repository: Path, name: str, model: bytes, config: str = "", version: int = 1
) -> None:
    folder = repository / name / str(version)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(model)
    (folder.parent / "config.pbtxt").write_text(f'backend: "winnow"\n{config}')


def tensors(arrays: Mapping[str, Any]) -> list[Any]:
    inputs = []
    for name, array in arrays.items():
        given = triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
        inputs.append(given.set_data_from_numpy(array))
    return inputs


def _is_ready(address: str) -> bool:
    with contextlib.suppress(OSError), triton.InferenceServerClient(address) as client:
        return bool(client.is_server_ready())
    return False


@contextlib.contextmanager
def serving(
    backends: Path, repository: Path, *options: str, prefix: Sequence[str | Path] = ()
) -> Iterator[str]:
    """Gives the address of a server that loads models when asked. Its log goes beside them."""
    with socket.create_server((LOOPBACK, 0)) as free:
        port = free.getsockname()[1]
    command = [*prefix, SERVER, f"--backend-directory={backends}", *options]
    command += [f"--model-repository={repository}", "--model-control-mode=explicit"]
    command += [f"--http-address={LOOPBACK}", f"--http-port={port}"]
    command += ["--allow-grpc=false", "--allow-metrics=false"]
    log, address = repository.with_suffix(".log"), f"{LOOPBACK}:{port}"
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            deadline = time.monotonic() + START_SECONDS
            while not _is_ready(address):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"Triton did not start:\n{log.read_text()}")
                time.sleep(0.05)
            yield address
        finally:
            process.terminate()
    if process.returncode != 0:
        raise RuntimeError(f"Triton ended with status {process.returncode}:\n{log.read_text()}")
