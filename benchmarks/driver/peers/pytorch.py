"""PyTorch's ops, as they come and as they have to be called for winnow's guarantees."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from driver.native import TAILS, Array, Workload
from driver.peers.peer import OPERATORS, Absent, Call, Setting, is_order_free, slices


class TorchPeer:
    def __init__(self, setting: Setting) -> None:
        self.version = str(torch.__version__)
        self._setting = setting
        if setting.on_card and not torch.cuda.is_available():
            raise Absent(f"torch {self.version} has no CUDA")
        if setting.threads > 0:
            torch.set_num_threads(setting.threads)

    def _upload(self, array: Array) -> Any:
        # PyTorch has few ops for uint32, and the workloads' values fit in 31 bits.
        signed = array.view(np.int32) if array.dtype == np.uint32 else array
        return torch.tensor(signed, device="cuda" if self._setting.on_card else "cpu")

    def _inputs(self, workload: Workload) -> list[Any]:
        return [self._upload(array) for array in workload.inputs]


def to_host(result: Any) -> list[Array]:
    return [part.cpu().numpy() for part in (result if isinstance(result, tuple) else [result])]


def _slice(workload: Workload, data: Any) -> Callable[[], Any]:
    """PyTorch has no negative steps, so those become a flip, which copies."""
    flipped, cuts = [], []
    for axis, cut in enumerate(slices(workload)):
        picked = range(data.shape[axis])[cut]
        if picked.step < 0:
            flipped.append(axis)
            picked = picked[::-1]
        cuts.append(slice(picked.start, picked.stop, picked.step))
    view = data[tuple(cuts)]
    return (
        functools.partial(torch.flip, view, flipped)
        if flipped
        else functools.partial(view.contiguous)
    )


class Eager(TorchPeer):
    def prepare(self, workload: Workload) -> Call | None:
        if workload.family in TAILS:
            from driver.peers.vision import Tails  # Only these need torchvision.

            return Tails(self._setting).prepare(workload)
        inputs = self._inputs(workload)
        data = inputs[0]
        match workload.family:
            case "Gather":
                axis = workload.integer("axis")
                return Call(lambda: torch.index_select(data, axis, inputs[1]), to_host)
            case "GatherND":
                targets = tuple(inputs[1].T.contiguous())
                return Call(lambda: data[targets], to_host)
            case "ScatterND":
                return Call(self._scatter(workload, *inputs), to_host, not is_order_free(workload))
            case "TopK":
                k, axis = workload.integer("k"), workload.integer("axis")
                return Call(lambda: torch.topk(data, k, axis), to_host, weaker=True)
            case "CumSum":
                axis = workload.integer("axis")
                by_look_back = data.numel() == data.shape[axis] and not is_order_free(workload)
                return Call(lambda: torch.cumsum(data, axis), to_host, by_look_back)
            case "Slice":
                return Call(_slice(workload, data), to_host)
            case op if op in OPERATORS:
                return Call(functools.partial(OPERATORS[op], *inputs), to_host)
        return None

    def _scatter(
        self, workload: Workload, data: Any, indices: Any, updates: Any, ordered: bool = False
    ) -> Callable[[], Any]:
        targets, reduction = tuple(indices.T.contiguous()), workload.parameters["reduction"]
        in_place = self._setting.in_place(workload)

        def run() -> Any:
            result = data if in_place else data.clone()
            if reduction == "none" or (reduction == "add" and (ordered or len(targets) > 1)):
                return result.index_put_(targets, updates, accumulate=reduction == "add")
            (rows,) = targets
            if reduction == "add":
                return result.index_add_(0, rows, updates)
            name = {"max": "amax", "min": "amin", "mul": "prod"}[reduction]
            return result.index_reduce_(0, rows, updates, name)

        return run


class Exact(Eager):
    """Deterministic algorithms, and a stable sort for TopK, where the usual call gives less."""

    def prepare(self, workload: Workload) -> Call | None:
        if workload.family not in ("TopK", "ScatterND", "CumSum"):
            return None
        usual = super().prepare(workload)
        if usual is None or not usual.weaker:
            return None
        function = usual.run
        if workload.family == "ScatterND":
            data, indices, updates = self._inputs(workload)
            function = self._scatter(workload, data, indices, updates, ordered=True)
        if workload.family == "TopK":
            (data,), k, axis = (
                self._inputs(workload),
                workload.integer("k"),
                workload.integer("axis"),
            )

            def sort() -> Any:
                order = torch.sort(data, stable=True, dim=axis, descending=True)
                return tuple(part.narrow(axis, 0, k) for part in order)

            return Call(sort, to_host)

        # The public switch also imports and configures the compiler, at every call.
        switch = torch._C._set_deterministic_algorithms
        torch._C._set_deterministic_fill_uninitialized_memory(False)

        def run() -> Any:
            switch(True)
            try:
                return function()
            finally:
                switch(False)

        return Call(run, to_host)
