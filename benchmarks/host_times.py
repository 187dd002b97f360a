"""What the host spends on GPU runs: a warm enqueue, a first run, and a new cache length.

It needs a GPU or gpusim. CUDA's own calls are made to return at once, so both give the same times.
"""

import argparse
import contextlib
import ctypes
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import winnow
from driver import native
from driver.decoder import Decoder
from driver.report import markdown

HOLLOW_CUDA = native.programs_folder().parent / "lib/libwinnow_hollow_cuda.so"
WORKLOADS = {
    "TopK": "TopK data=1x1000 k=10",
    "NMS": "NonMaxSuppression boxes=300 objects=30",
    "Gather": "Gather data=100x16 items=32",
}
RUNS, ROUNDS = 1000, 20
FIRST_LENGTH, NEW_LENGTHS = 40, 12


@contextlib.contextmanager
def without_cuda() -> Iterator[None]:
    switch = ctypes.CDLL(str(HOLLOW_CUDA)).make_cuda_hollow
    switch(True)
    try:
        yield
    finally:
        switch(False)


def seconds(work: Callable[[], object], clock: Callable[[], float] = time.thread_time) -> float:
    start = clock()
    work()
    return clock() - start


def on_gpu(arrays: dict[str, Any]) -> dict[str, winnow.CudaTensor]:
    return {name: winnow.CudaTensor(array) for name, array in arrays.items()}


def buffers_like(session: winnow.InferenceSession, outputs: list[Any]) -> dict[str, Any]:
    ports = zip(session.get_outputs(), outputs, strict=True)
    return on_gpu({port.name: np.zeros(output.shape, output.dtype) for port, output in ports})


def warm_enqueue(spec: str) -> tuple[float, float]:
    """From C++ and from Python, with inputs and outputs on the device."""
    workload = native.Workload(spec)
    runner = native.Runner(workload, "cuda")
    runner.check()
    session = winnow.InferenceSession(workload.model(), "cuda")
    feeds = on_gpu(dict(zip(workload.input_names, workload.inputs, strict=True)))
    outputs = buffers_like(session, session.enqueue(feeds).outputs)
    for _ in range(3):
        session.enqueue(feeds, outputs=outputs).wait()

    def from_python() -> None:
        for _ in range(RUNS):
            session.enqueue(feeds, outputs=outputs)

    with without_cuda():
        native_time, python_time = (
            min(seconds(work) for _ in range(ROUNDS)) / RUNS
            for work in (lambda: runner.repeat(RUNS), from_python)
        )
    return native_time, python_time


def start(decoder: Decoder) -> None:
    """Prints the seconds from the model's bytes to the end of the first enqueue."""
    model, feeds = decoder.model(), on_gpu(decoder.inputs(FIRST_LENGTH))
    with without_cuda():
        began = time.perf_counter()
        session = winnow.InferenceSession(model, "cuda")
        session.enqueue(feeds)
        print(time.perf_counter() - began, flush=True)
    os._exit(0)  # Nothing has run, so nothing may be read back.


def cold_and_cached_start(decoder: Decoder, cache: str) -> tuple[float, float]:
    command = [sys.executable, __file__, "--start", f"--layers={decoder.layers}"]
    environment = os.environ | {"WINNOW_KERNEL_CACHE": cache}
    cold, *cached = (float(subprocess.check_output(command, env=environment)) for _ in range(3))
    return cold, min(cached)


def new_length(decoder: Decoder) -> tuple[float, float]:
    """The host's time for a length that is new to the session, and the CPU's for a whole run."""
    model, lengths = decoder.model(), range(FIRST_LENGTH, FIRST_LENGTH + 3 + NEW_LENGTHS)
    gpu, cpu = (winnow.InferenceSession(model, device, threads=1) for device in ("cuda", "cpu"))
    arrays = [decoder.inputs(length) for length in lengths]
    outputs = buffers_like(gpu, cpu.run(None, arrays[-1]))
    feeds = [on_gpu(each) for each in arrays]
    for each, host in zip(feeds[:3], arrays, strict=False):
        logits = gpu.enqueue(each, outputs=outputs).download()[0]
        np.testing.assert_allclose(logits, cpu.run(None, host)[0], rtol=1e-3, atol=1e-4)
    with without_cuda():
        ours = [seconds(partial(gpu.enqueue, each, outputs=outputs)) for each in feeds[3:]]
    whole = [seconds(partial(cpu.run, None, each)) for each in arrays[3:]]
    return statistics.median(ours), statistics.median(whole)


def measure(decoder: Decoder) -> str:
    def row(work: str, found: float, target: float, unit: str) -> list[str]:
        scale = {"us": 1e6, "ms": 1e3, "s": 1}[unit]
        verdict = "met" if found <= target else "**missed**"
        return [work, f"{found * scale:.2f} {unit}", f"{target * scale:.3g} {unit}: {verdict}"]

    rows = []
    for name, spec in WORKLOADS.items():
        native_time, python_time = warm_enqueue(spec)
        rows.append(row(f"A warm enqueue of {name}, from C++", native_time, 1.5e-6, "us"))
        rows.append(row(f"A warm enqueue of {name}, from Python", python_time, 5e-6, "us"))
    with tempfile.TemporaryDirectory() as cache:
        cold, cached = cold_and_cached_start(decoder, cache)
        os.environ["WINNOW_KERNEL_CACHE"] = cache
        ours, whole = new_length(decoder)
    name, cores = f"a decoder of {decoder.layers} layers", len(os.sched_getaffinity(0))
    rows.append(row(f"Loading, compiling and enqueuing {name}, on {cores} cores", cold, 3, "s"))
    rows.append(row("The same with cached kernels", cached, 0.5, "s"))
    rows.append(row("Its new cache length, against one thread's whole CPU run", ours, whole, "ms"))
    return markdown(["Host time", "Measured", "Target"], rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=Decoder.layers, help="of the decoder")
    parser.add_argument("--start", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.layers < 1:
        parser.error("--layers must be at least 1")
    if winnow.gpu_count() == 0:
        print("host_times.py: no GPU was found; run it under gpusim", file=sys.stderr)
        return 3
    if str(HOLLOW_CUDA) not in (preloaded := os.environ.get("LD_PRELOAD", "")):
        os.environ["LD_PRELOAD"] = f"{HOLLOW_CUDA} {preloaded}".strip()
        os.execv(sys.executable, [sys.executable, *sys.argv])
    if options.start:
        start(Decoder(options.layers))
    print(measure(Decoder(options.layers)), end="")
    return 0


if __name__ == "__main__":
    sys.exit(main())
