"""The benchmark programs, on small workloads. No time is checked."""

import importlib.util
import json
import sys
import xml.etree.ElementTree as ElementTree

import numpy as np
import pytest
from programs import BIN, HAS_CUDA, NOT_FOR_CI, ROOT, execute

sys.path.insert(0, str(ROOT / "benchmarks"))
from driver import agreement, compare, native, peers, report, sweep, table, targets
from driver.peers.peer import Call, Setting
from driver.timing import Timer

needs_cuda = pytest.mark.skipif(not HAS_CUDA, reason="the build has no CUDA")
SMALL = [
    "Gather data=50x6 items=40",
    "Gather data=5x60 items=40 axis=1 type=float16",
    "GatherND data=5x6x3 depth=2 items=40",
    "ScatterND data=5x6x3 depth=2 items=20 targets=distinct in_place=1",
    "ScatterND data=9x4 items=40 reduction=add targets=hot",
    "ScatterND data=9x4 items=40 reduction=max",
    "TopK data=3x200 k=1",
    "TopK data=3x2000 k=100 type=float16",
    "TopK data=20x3 k=4 axis=0",
    "NonMaxSuppression batch=2 classes=3 boxes=200 objects=6 limit=2 score=0.01",
    "NonMaxSuppression boxes=200 objects=20 shifted=4",
    "CumSum data=300",
    "CumSum data=4x30x5 axis=1 type=int64",
    "Slice data=4x9x10 axes=1x2 starts=1x-1 ends=8x2 steps=2x-3",
    "GreaterOrEqual a=4x9 b=4x1",
    "Not a=40 type=bool",
    "BitShift a=9x1 b=1x8 type=uint32",
    "yolo batch=2 classes=3 boxes=300 objects=5",
    "detr batch=2 queries=30 classes=9 score=0.8",
    "sample batch=4 vocabulary=500",
]


def run_driver(folder, *arguments, simulated=False):
    prefix = [BIN / "gpusim", "--"] if simulated else []
    script = ROOT / "benchmarks/run.py"
    return execute(*prefix, sys.executable, script, "--output", folder, "--seconds=0", *arguments)


def measure(spec, present):
    setting = Setting(gpu=False, threads=1)
    return compare.measure("name", spec, present, setting, Timer(setting, 0))


@pytest.mark.parametrize(
    "name", [name for name in peers.NAMES if name not in ("cub", "flashinfer")]
)
@pytest.mark.parametrize("gpu", [False, True])
def test_each_peer_computes_what_winnow_does(name, gpu):
    roster = peers.gather_peers([name], Setting(gpu, threads=1, simulated=gpu))
    if name in roster.absent:
        is_installed_for_tests = name in peers.ON_CPU and not gpu
        assert not is_installed_for_tests, roster.absent[name]
        pytest.skip(f"{NOT_FOR_CI} {roster.absent[name]}")
    rows = [measure(spec, roster.present) for spec in SMALL]
    assert [(row.family, row.dropped) for row in rows if row.dropped] == []
    assert any(name in row.peers for row in rows)


class Planted:
    def __init__(self, change):
        self.change = change

    def prepare(self, workload):
        return Call(lambda: [array.copy() for array in workload.expected()], self.change)


def test_a_peer_that_differs_or_fails_is_named_and_not_timed():
    planted = {
        "right": Planted(lambda outputs: outputs),
        "wrong": Planted(lambda outputs: [outputs[0] + np.eye(1, 8)[0]]),
        "broken": Planted(lambda outputs: outputs[5]),
    }
    row = measure("CumSum data=8", planted)
    assert list(row.peers) == ["right"]
    assert [report.peer_cell(row, name) for name in ("wrong", "broken")] == ["differs", "fails"]
    assert "1 of 8 elements" in row.dropped["wrong"]


@pytest.mark.parametrize("spec", ["TopK data=2x99 k=5", "NonMaxSuppression boxes=50 objects=9"])
def test_wrong_indices_are_noticed(spec):
    workload = native.Workload(spec)
    *values, indices = workload.expected()
    assert agreement.disagreement(workload, [*values, indices]) is None
    assert agreement.disagreement(workload, [*values, indices ^ 1]) is not None


@pytest.mark.parametrize(
    ("spec", "on_gpu", "expected"),
    [
        ("Gather data=1x4 items=10", False, 32 + 10 * 8 + 10 * 16),
        ("Slice data=4x64 axes=1 starts=0 steps=16", False, 16 * 32 + 16 * 4),
        ("Slice data=64 axes=0 starts=1 steps=2", False, 64 * 4 + 32 * 4),
        ("ScatterND data=99x8 items=3 targets=distinct in_place=1", True, 3 * (8 + 32 + 32)),
        ("ScatterND data=99x8 items=3 targets=distinct in_place=1", False, 3 * 40 + 2 * 99 * 32),
        ("Less a=100 b=1", False, 404 + 100),
    ],
)
def test_compulsory_bytes_count_the_sectors_that_are_read(spec, on_gpu, expected):
    assert native.Workload(spec).compulsory_bytes(on_gpu) == expected


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("TopK data=4x9", "needs k"),
        ("TopK data=4x9 k=2 kk=3", "no parameter kk"),
        ("TopK data=4xnine k=2", "'nine' is not a number"),
        ("Gather data=0x4 items=1", "at least 1"),
        ("CumSum data=4 axis=1", "axis 1 is outside"),
        ("ScatterND data=4 items=5 targets=distinct", "more items than distinct targets"),
        ("Tan2 a=1 b=1", "Tan2"),
    ],
)
def test_a_bad_workload_names_its_cause(spec, cause):
    with pytest.raises(native.HarnessError, match=cause):
        native.Workload(spec)


def test_every_listed_workload_can_be_made():
    specs = [listing.cpu for listing in table.workloads()]
    specs += [each for _, spec in table.read_columns("scaling.txt") for each in table.expand(spec)]
    specs += [spec for each in sweep.sweeps() for spec in each.specs]
    for spec in specs:
        assert native.Workload(spec, blank=True).inputs
    names = [listing.name for listing in table.workloads()]
    assert len(set(names)) == len(names)
    assert all(any(map(target.covers, names)) for target in targets.ON_CPU + targets.ON_GPU)


@needs_cuda
def test_every_sweep_names_an_entry_of_the_tuning_table():
    words = " ".join(each.tuning(each.values[0]) for each in sweep.sweeps())
    assert native.Workload(f"Not a=99999 type=bool {words}").kernels()
    with pytest.raises(native.HarnessError, match="no entry 'nothing'"):
        native.Workload("Not a=99999 type=bool tune.nothing=1").kernels()


def test_a_sweep_changes_a_value_only_for_a_clear_gain():
    def outcome(entry, *seconds):
        times = [dict(zip(["current", "1", "2"], each, strict=True)) for each in seconds]
        return sweep.Outcome(sweep.Sweep(entry, ["1", "2"], []), times)

    text = sweep.summary([outcome("a", (4, 1, 2), (4, 16, 2)), outcome("b", (4, 3.95, 5))])
    assert "| a | 2 | 2.00x |" in text
    assert "`--tune a=2`" in text


def test_targets_are_judged_by_their_own_summary():
    def row(name, speedup):
        result = compare.PeerResult(speedup, speedup, weaker=False, by_host=False)
        return compare.Row(name, "", {}, 0, 1, 1, {"onnxruntime": result})

    rows = [row("gather_a", 50), row("topk_b", 0.5), row("tail_c", 0.1)]
    assert [target.verdict(rows) for target in targets.ON_CPU] == [
        "5x over 2: met",
        "0.5x over 2: **missed**",
    ]
    assert {target.verdict([]) for target in targets.ON_GPU} == {"not measured"}


def test_the_driver_writes_a_table_and_a_chart_and_lists_absent_peers(tmp_path):
    result = run_driver(
        tmp_path, "--device=cpu", "--filter=positions|export_1000", "--peers", "numpy", "cub"
    )
    assert result.returncode == 0, result.stderr
    assert "| cumsum_positions_int64 | 0.3 |" in result.stdout
    assert "- cub: absent" in result.stdout
    assert (tmp_path / "results.md").read_text() + "\n" == result.stdout
    labels = [element.text for element in ElementTree.parse(tmp_path / "ratios.svg").iter()]
    assert {"nms_export_1000", "cumsum_positions_int64"} <= set(labels)


@needs_cuda
def test_the_gpu_path_runs_and_claims_no_time_on_gpusim(tmp_path):
    wanted = ["onnxruntime", "cupy", *["torch"] * bool(importlib.util.find_spec("torch"))]
    options = ["--filter=positions|kv_decode", "--peers", *wanted]
    result = run_driver(tmp_path, *options, simulated=True)
    assert result.returncode == 0, result.stderr
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["hardware"].startswith("gpusim")
    assert [list(row["peers"]) for row in results["rows"]] == [wanted, wanted]
    assert "met" not in result.stdout.split() and "missed" not in result.stdout


@needs_cuda
def test_a_sweep_runs(tmp_path):
    result = run_driver(tmp_path, "sweep", "--filter=nms_min_chained_boxes", simulated=True)
    assert result.returncode == 0, result.stderr
    assert "| Microseconds | current | 256 | 2048 |" in result.stdout


@pytest.mark.parametrize("arguments", [["--filter=nothing"], ["--filter=("], ["--threads=-1"]])
def test_bad_usage_is_refused(tmp_path, arguments):
    result = run_driver(tmp_path, *arguments)
    assert result.returncode == 2
    assert "Traceback" not in result.stderr


def test_the_google_benchmark_program_has_the_same_table():
    program = [BIN / "winnow_benchmarks", "--device=cpu"]
    listed = execute(*program, "--benchmark_list_tests").stdout.split()
    assert [name.split("/")[0] for name in listed] == [each.name for each in table.workloads()]
    options = ["--benchmark_filter=positions", "--benchmark_min_time=2x", "--benchmark_format=json"]
    (entry,) = json.loads(execute(*program, *options).stdout)["benchmarks"]
    assert entry["bytes_per_second"] * entry["real_time"] / 1e6 == pytest.approx(2 * 32 * 512 * 8)
    assert execute(*program, "--threads=two").returncode == 2
