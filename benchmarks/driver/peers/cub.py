"""Bare CUB in float, through cub_peer.cu: a scan of one row, and a sort in place of TopK."""

from collections.abc import Callable
from ctypes import byref, c_size_t

import numpy as np

from driver.native import Array, DeviceBuffer, Library, Workload
from driver.peers.peer import Absent, Call, Setting


class Cub:
    version = "of the CUDA Toolkit"

    def __init__(self, setting: Setting) -> None:
        if not setting.gpu:
            raise Absent("it needs a GPU")
        self._library = Library("libwinnow_cub_peer.so")

    def _bind(self, name: str, buffers: list[DeviceBuffer], *sizes: int) -> Callable[[], object]:
        arguments, scratch_bytes = [*(buffer.address for buffer in buffers), *sizes], c_size_t()
        self._library.bind(name, None, byref(scratch_bytes), *arguments)()
        scratch = DeviceBuffer(scratch_bytes.value)
        call = self._library.bind(name, scratch.address, byref(scratch_bytes), *arguments)

        def run() -> object:
            call()
            return scratch, buffers  # They must live as long as this function.

        return run

    def prepare(self, workload: Workload) -> Call | None:
        data = workload.inputs[0]
        if workload.family not in ("CumSum", "TopK") or data.dtype != np.float32:
            return None
        length = data.shape[-1]
        if workload.integer("axis") not in (-1, data.ndim - 1):
            return None
        if workload.family == "TopK":
            return self._topk(data, workload.integer("k"))
        if data.size != length:
            return None
        sums = DeviceBuffer(data.nbytes)
        run = self._bind("cub_sum", [DeviceBuffer.of(data), sums], length)
        return Call(run, lambda _: [sums.download(data)], weaker=True)

    def _topk(self, data: Array, k: int) -> Call:
        length = data.shape[-1]
        positions = np.broadcast_to(np.arange(length, dtype=np.int32), data.shape)
        starts = DeviceBuffer.of(np.arange(0, data.size + 1, length, dtype=np.int32))
        values, order = DeviceBuffer(data.nbytes), DeviceBuffer(positions.nbytes)
        buffers = [DeviceBuffer.of(data), values, DeviceBuffer.of(positions), order, starts]
        return Call(
            self._bind("cub_sort_rows", buffers, data.size // length, data.size),
            lambda _: [values.download(data)[..., :k], order.download(positions)[..., :k]],
        )
