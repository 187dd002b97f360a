"""Threads share sessions, and overwrite their buffers for each run. Every answer must repeat."""

import ctypes
import itertools
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import winnow
from driver import native, table
from driver.agreement import disagreement
from driver.native import Array
from driver.peers.peer import Setting

from card.sharing import Card, record

# Their kernels keep scratch between runs, or have blocks that wait for one another.
WORKLOADS = (
    "^(topk_vocab_1_k(50|1000)|topk_proposals_k5000|nms_(yolo|export_5000)|cumsum_(vocab|long_row)"
    "|scatter_(elements|add_cora|add_hot_target)|tail_(yolo|detr|sample))$"
)
_THREADS = 8
_SECONDS = 12
_RUNS_IN_FLIGHT = 4
_PER_THREAD_STREAM = 2
_DEVICE_TO_DEVICE = 3


class Case:
    """A session, and two values of its first input with the answers of a quiet card."""

    def __init__(self, name: str, spec: str) -> None:
        workload = native.Workload(spec)
        self.name, self.session = name, winnow.InferenceSession(workload.model(), "cuda")
        self._first, *others = workload.input_names
        self._arrays = [workload.inputs[0].copy(), np.roll(workload.inputs[0], 4)]
        self._values = [winnow.CudaTensor(array) for array in self._arrays]
        self._others = dict(zip(others, map(winnow.CudaTensor, workload.inputs[1:]), strict=True))
        runs = [self.session.enqueue(self._others | {self._first: v}) for v in self._values]
        self._answers = [run.download() for run in runs]
        self._capacities = [np.zeros(output.shape, output.dtype) for output in runs[0].outputs]
        if how := disagreement(workload, self._answers[0]):
            raise AssertionError(f"{name} differs from the reference in {how}")

    def runs(self) -> Iterator[int]:
        """Each step makes and checks a few runs on this thread's stream, and counts them."""
        buffer = winnow.CudaTensor(self._arrays[0])
        feeds = self._others | {self._first: buffer}
        names = [port.name for port in self.session.get_outputs()]
        bound = dict(zip(names, map(winnow.CudaTensor, self._capacities), strict=True))
        for step in itertools.count():
            pending = []
            for at in range(_RUNS_IN_FLIGHT):
                which = (step + at) % 2
                _copy(buffer, self._values[which], self._arrays[which].nbytes)
                outputs = bound if at == _RUNS_IN_FLIGHT - 1 else None
                run = self.session.enqueue(feeds, _PER_THREAD_STREAM, outputs=outputs)
                pending.append((which, run))
            for which, run in pending:
                if _bits(run.download()) != _bits(self._answers[which]):
                    raise AssertionError(f"{self.name} gave another answer in step {step}")
            yield len(pending)


def _bits(outputs: list[Array]) -> list[bytes]:
    return [output.tobytes() for output in outputs]


def _copy(to: winnow.CudaTensor, source: winnow.CudaTensor, size: int) -> None:
    pointers = [ctypes.c_void_p(tensor.data_ptr()) for tensor in (to, source)]
    stream = ctypes.c_void_p(_PER_THREAD_STREAM)
    copy = ctypes.CDLL("libcudart.so.13").cudaMemcpyAsync
    if status := copy(*pointers, ctypes.c_size_t(size), _DEVICE_TO_DEVICE, stream):
        raise RuntimeError(f"copying failed with CUDA error {status}")


def soak(_: list[str], card: Card, setting: Setting) -> bool:
    listings = table.workloads("nms_export_1000" if setting.simulated else WORKLOADS)
    specs = [
        (each.name, f"{each.gpu} boxes=100 objects=9" if setting.simulated else each.cpu)
        for each in listings
    ]
    cases = [Case(name, spec) for name, spec in specs]
    threads, seconds = (2, 0) if setting.simulated else (_THREADS, _SECONDS)
    end = time.monotonic() + seconds

    def work(thread: int) -> int:
        steps, count = [case.runs() for case in cases], 0
        for turn in itertools.count():
            if turn >= 2 * len(steps) and time.monotonic() > end:
                break
            count += next(steps[(thread // 2 + turn) % len(steps)])
        return count

    with ThreadPoolExecutor(threads) as pool:
        runs = sum(pool.map(work, range(threads)))
    text = f"The soak made {runs:,} runs of {len(cases)} workloads on {threads} streams."
    record("note", text=text)
    return True
