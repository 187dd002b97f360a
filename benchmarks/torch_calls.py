"""The host time of a warm call of winnow.torch, beside an op that only allocates its outputs.

Both are registered in one way. On the CPU the time includes the work on a few elements. For
--device cuda:0, preload libwinnow_hollow_cuda.so, which makes CUDA's own calls return at once.
Without a card, tests/peers/torch_calls_on_gpusim.py runs it.
"""

import argparse
import contextlib
import time
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import winnow.torch as wt
from driver.report import markdown
from host_times import without_cuda
from winnow.torch._library import define

CALLS, TARGET_SECONDS = 25, 5e-6
WAIT = {"nonzero", "nms", "batched_nms"}


def empty_twin(name: str, outputs: list[torch.Tensor]) -> Any:
    """An op with the schema of winnow's, and a gradient if that has one."""
    forms = [(tuple(output.shape), output.dtype) for output in outputs]
    first, last = forms[0], forms[-1]

    def one(x: torch.Tensor, *_: object) -> Any:
        return x.new_empty(first[0], dtype=first[1])

    def two(x: torch.Tensor, *_: object) -> Any:
        return x.new_empty(first[0], dtype=first[1]), x.new_empty(last[0], dtype=last[1])

    schema = str(getattr(torch.ops.winnow, name).default._schema).replace("winnow::", "empty_")
    allocate = one if len(outputs) == 1 else two
    backward = torch.zeros_like if outputs[0].is_floating_point() else None
    return define(schema, allocate, allocate, backward=backward)


def calls(device: str) -> dict[str, tuple[tuple[Any, ...], tuple[Any, ...]]]:
    """For each function, its arguments and those that only its op takes."""
    x, index = torch.rand(4, 8).to(device), torch.tensor([2, 0, 2, 1]).to(device)
    boxes = torch.tensor([[0.0, 0, 9, 9], [0, 1, 9, 9], [9, 9, 12, 12], [1, 0, 9, 9]]).to(device)
    scores = torch.rand(4).to(device)
    return {
        "topk": ((x, 2), (-1, True)),
        "cumsum": ((x, 1), (False,)),
        "index_add": ((x, 0, index, x), ()),
        "nonzero": ((x,), ()),
        "nonzero_padded": ((x, 8), (-1,)),
        "nms": ((boxes, scores, 0.5), ()),
        "nms_padded": ((boxes, scores, 0.5, 4), ()),
        "batched_nms": ((boxes, scores, index, 0.5), ()),
        "batched_nms_padded": ((boxes, scores, index, 0.5, 4, 3), ()),
    }


def best_seconds(works: list[Callable[[], object]], rounds: int) -> list[float]:
    timers = [timeit.Timer(work, timer=time.thread_time) for work in works]
    times = [[timer.timeit(CALLS) / CALLS for timer in timers] for _ in range(rounds)]
    return [min(column) for column in zip(*times, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda:0"], default="cpu")
    parser.add_argument("--rounds", type=int, default=200)
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    on_gpu, rows = options.device != "cpu", []
    for name, (arguments, further) in calls(options.device).items():
        if on_gpu and name in WAIT:
            continue
        ours = partial(getattr(wt, name), *arguments)
        for _ in range(4):
            result = ours()
            outputs = [each.cpu() for each in (result if isinstance(result, tuple) else [result])]
            wt.synchronize()
        twin = empty_twin(name, outputs)
        with without_cuda() if on_gpu else contextlib.nullcontext():
            call, empty = best_seconds([ours, partial(twin, *arguments, *further)], options.rounds)
            wt.synchronize()
        figures = (f"{seconds * 1e6:.1f}" for seconds in (call, empty, call - empty))
        rows.append([f"`{name}`", *figures, "met" if call - empty <= TARGET_SECONDS else "missed"])
    print(markdown(["Op", "Call, us", "Empty op, us", "More, us", "Target of 5 us"], rows), end="")


if __name__ == "__main__":
    main()
