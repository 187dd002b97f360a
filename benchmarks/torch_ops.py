"""winnow.torch beside its namesakes in PyTorch and torchvision, on sizes that models use."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torchvision
import winnow.torch as wt
from driver.report import markdown, microseconds, ratio


def detections(count: int, classes: int) -> tuple[torch.Tensor, ...]:
    """Ten boxes around each object. Whole corners let torchvision move classes apart exactly."""
    objects = torch.randint(count // 10, (count,))
    corners = torch.randint(600, (count // 10, 2))[objects] + torch.randint(10, (count, 2))
    boxes = torch.cat([corners, corners + 50], 1).float()
    return boxes, torch.randperm(count) / count, objects % classes


def whole_numbers(*shape: int) -> torch.Tensor:
    """Their sums are exact in any order."""
    return torch.randint(8, shape).float()


def workloads() -> list[tuple[str, str, tuple[Any, ...]]]:
    torch.manual_seed(0)
    rows, index = whole_numbers(4096, 256), torch.randint(4096, (4096,))
    boxes, scores, labels = detections(5000, 80)
    return [
        ("topk", "8 x 128,000, k = 50", (torch.randn(8, 128_000), 50)),
        ("topk", "4,096 x 64, k = 8", (torch.randn(4096, 64), 8)),
        ("cumsum", "8 x 128,000", (whole_numbers(8, 128_000), 1)),
        ("nonzero", "1,000 x 1,000, a tenth set", (torch.rand(1000, 1000) < 0.1,)),
        ("index_add", "4,096 rows of 256", (rows, 0, index, rows)),
        ("index_add", "256 columns of 4,096", (rows, 1, index[:256] % 256, rows)),
        ("nms", "5,000 boxes", (boxes, scores, 0.5)),
        ("batched_nms", "5,000 boxes, 80 classes", (boxes, scores, labels, 0.5)),
    ]


def seconds(work: Callable[[], object], on_gpu: bool) -> float:
    clock = time.perf_counter if on_gpu or torch.get_num_threads() > 1 else time.thread_time
    start = clock()
    work()
    if on_gpu:
        torch.cuda.synchronize()
    return clock() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=20)
    options = parser.parse_args()
    if min(options.rounds, options.threads) < 1:
        parser.error("--rounds and --threads must be at least 1")
    torch.set_num_threads(options.threads)
    rows = []
    for name, size, given in workloads():
        arguments = [each.to(options.device) if torch.is_tensor(each) else each for each in given]
        peer = torchvision.ops if name.endswith("nms") else torch
        works = [partial(getattr(module, name), *arguments) for module in (wt, peer)]
        results = [work().values if name == "topk" else work() for work in works]
        torch.testing.assert_close(*results, rtol=0, atol=0)
        on_gpu = options.device == "cuda"
        times = [[seconds(work, on_gpu) for work in works] for _ in range(options.rounds)]
        ours, theirs = map(min, zip(*times, strict=True))
        rows.append([f"`{name}`", size, *map(microseconds, (ours, theirs)), ratio(theirs / ours)])
    print(markdown(["Op", "Size", "winnow, us", "PyTorch, us", "Speed-up"], rows), end="")


if __name__ == "__main__":
    main()
