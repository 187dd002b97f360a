"""The project's speed targets: which workloads count towards each, and how."""

import re
import statistics
from collections.abc import Callable
from dataclasses import dataclass

from driver.compare import Row

_LARGE_BYTES = 64 << 20


@dataclass(frozen=True)
class Target:
    subject: str
    goal: str
    pattern: str  # Of the workloads' names.
    values: Callable[[Row], float | None]
    summary: Callable[[list[float]], float]
    unit: str
    bound: float  # The most for a time, and else the least.

    def covers(self, name: str) -> bool:
        return re.search(self.pattern, name) is not None

    def verdict(self, rows: list[Row]) -> str:
        found = [self.values(row) for row in rows if self.covers(row.name)]
        values = [value for value in found if value is not None]
        if not values:
            return "not measured"
        figure = self.summary(values)
        met = figure <= self.bound if self.unit == " us" else figure >= self.bound
        return f"{figure:.3g}{self.unit} over {len(values)}: {'met' if met else '**missed**'}"


def _over(peer: str) -> Callable[[Row], float | None]:
    return lambda row: row.peers[peer].speedup if peer in row.peers else None


def _over_best(row: Row) -> float | None:
    best = row.best_peer()
    return best[1].speedup if best else None


def _share_of_copy(row: Row) -> float | None:
    return 100 * row.floor / row.seconds if row.compulsory_bytes >= _LARGE_BYTES else None


def _microseconds(row: Row) -> float:
    return row.seconds * 1e6


_mean = statistics.geometric_mean
_OPS = "^(?!tail_)"
_ELEMENTWISE = "^(greater|less|equal|and|or|xor|not|shift|bitwise)_"

FAMILIES = {
    "Gather, GatherND": "^gather_",
    "ScatterND": "^scatter_",
    "TopK": "^topk_",
    "NonMaxSuppression": "^nms_",
    "CumSum": "^cumsum_",
    "Slice": "^slice_",
    "Comparisons, logical and bitwise ops": _ELEMENTWISE,
    "Whole tails": "^tail_",
}
ON_CPU = [
    Target(
        "The named ops",
        "4.5x ONNX Runtime, geometric mean",
        _OPS,
        _over("onnxruntime"),
        _mean,
        "x",
        4.5,
    ),
    Target(
        "The named ops", "None below 0.9x ONNX Runtime", _OPS, _over("onnxruntime"), min, "x", 0.9
    ),
]
ON_GPU = [
    Target("Gathers", "90% of a copy, from 64 MB", "^gather_", _share_of_copy, min, "%", 90),
    Target("Slice", "90% of a copy, from 64 MB", "^slice_", _share_of_copy, min, "%", 90),
    Target(
        "Comparisons, bitwise",
        "90% of a copy, from 64 MB",
        _ELEMENTWISE,
        _share_of_copy,
        min,
        "%",
        90,
    ),
    Target("CumSum", "85% of a copy, from 64 MB", "^cumsum_", _share_of_copy, min, "%", 85),
    Target("TopK", "5x `torch.topk`, geometric mean", "^topk_", _over("torch"), _mean, "x", 5),
    Target("TopK", "1x FlashInfer, geometric mean", "^topk_", _over("flashinfer"), _mean, "x", 1),
    Target(
        "TopK of 1 x 128,000, k = 50",
        "15 us",
        r"^topk_vocab_1_k50\b",
        _microseconds,
        max,
        " us",
        15,
    ),
    Target(
        "NMS by class",
        "20x `batched_nms`, geometric mean",
        "^nms_(yolo|ssd)",
        _over("torchvision"),
        _mean,
        "x",
        20,
    ),
    Target("NMS of 80 x 8,400", "25 us", r"^nms_yolo\b", _microseconds, max, " us", 25),
    Target(
        "NMS, one class, no limit",
        "5x `nms`, geometric mean",
        "^nms_export_",
        _over("torchvision"),
        _mean,
        "x",
        5,
    ),
    Target(
        "ScatterND add",
        "3x deterministic `index_put_`, geometric mean",
        "^scatter_add_",
        _over("torch-exact"),
        _mean,
        "x",
        3,
    ),
    Target("Tails", "10x eager PyTorch, each", "^tail_", _over("torch"), min, "x", 10),
    Target("Tails", "3x `torch.compile`, each", "^tail_", _over("torch.compile"), min, "x", 3),
    Target(
        "Every workload", "1x the best peer with the same guarantees", "", _over_best, min, "x", 1
    ),
]
