"""What is run on a card, in order. No time counts until the results are right."""

import importlib.util
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from driver import native, table

from card.jobs import Job
from card.models import MODELS

WORKER = Path(__file__).resolve().parent.parent / "card_worker.py"
SANITIZERS = ("memcheck", "racecheck", "initcheck", "synccheck")
METRICS = {
    "gpu__time_duration.sum": "Time, ns",
    "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed": "Memory, %",
    "sm__throughput.avg.pct_of_peak_sustained_elapsed": "Compute, %",
    "sm__warps_active.avg.pct_of_peak_sustained_active": "Occupancy, %",
}
# What stands for the whole under gpusim.
_REHEARSED = {
    "tests": "DevicePool.*",
    "workloads": "positions|kv_decode",
    "sweeps": "nms_min_chained_boxes",
}


@dataclass(frozen=True)
class Stage:
    name: str
    seconds: float
    jobs: list[Job]
    at_once: int


def _googletest(name: str, command: list[str], shards: int, **options: bool) -> list[Job]:
    return [
        Job(
            f"{name} {shard + 1}/{shards}",
            command,
            {"GTEST_TOTAL_SHARDS": str(shards), "GTEST_SHARD_INDEX": str(shard)},
            **options,
        )
        for shard in range(shards)
    ]


def _worker(*arguments: str) -> list[str]:
    return [sys.executable, str(WORKER), *arguments]


def _dealt(task: str, names: list[str], workers: int) -> list[Job]:
    hands = [names[first::workers] for first in range(min(workers, len(names)))]
    return [Job(f"{task} {at + 1}", _worker(task, *hand)) for at, hand in enumerate(hands)]


def _tests(unit_tests: list[str], shards: int, simulated: bool) -> list[Job]:
    programs, tests = native.programs_folder(), native.ROOT / "tests"
    chosen = "trim" if simulated else "not guide"
    pytest = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", chosen]
    commands = {
        "Python": [*pytest, str(tests / "python/cuda_cases.py")],
        "the simulator's assumptions": [str(programs / "gpusim_tests")],
    }
    if not simulated:
        commands |= {
            "PyTorch and JAX": [*pytest, str(tests / "python/peer_cases.py")],
            "ONNX Runtime": [*pytest, str(tests / "integrations/ort_cases.py")],
            "stress": [str(programs / "winnow_stress"), "cuda", "20000"],
        }
    return [
        *(Job(name, command, must_finish=True) for name, command in commands.items()),
        *_googletest("C++", unit_tests, shards, must_finish=True),
    ]


def _profile(name: str) -> Job:
    options = ["--csv", "--page=raw", "--print-units=base", "--clock-control=none"]
    options += ["--profile-from-start=off", "--metrics", ",".join(METRICS)]
    return Job(name, ["ncu", *options, *_worker("once", name)], is_tool=True)


def stages(cores: int, simulated: bool) -> list[Stage]:
    def chosen(kind: str, names: list[str]) -> list[str]:
        return [name for name in names if not simulated or re.search(_REHEARSED[kind], name)]

    unit_tests = [str(native.programs_folder() / "winnow_tests")]
    unit_tests += [f"--gtest_filter={_REHEARSED['tests']}"] if simulated else []
    tests = _tests(unit_tests, 1 if simulated else max(cores - 4, 1), simulated)
    # They seldom get through all the tests, so each call starts with others.
    sanitized = ["--error-exitcode=1", "--report-api-errors=no", *unit_tests, "--gtest_shuffle"]
    sanitizers = [
        job
        for tool in SANITIZERS
        for job in _googletest(
            tool,
            ["compute-sanitizer", f"--tool={tool}", *sanitized],
            max(cores // len(SANITIZERS), 1),
            is_tool=True,
        )
    ]
    workloads = chosen("workloads", [listing.name for listing in table.workloads()])
    sweeps = chosen("sweeps", [entry for entry, *_ in table.read_columns("sweeps.txt")])
    models = ["decoder"] if simulated else list(MODELS)
    compiled = [name for name in models if name != "decoder"]
    host_times = [sys.executable, str(WORKER.with_name("host_times.py"))]
    host_times += ["--layers=1"] if simulated else []
    can_trace = not simulated and importlib.util.find_spec("torch") is not None
    # The others leave cores free, for the host's side of what is being timed.
    half = 1 if simulated else max(cores // 2, 1)
    return [
        Stage("tests", 100, tests, len(tests)),
        Stage("sanitizers", 50, [] if simulated else sanitizers, len(sanitizers)),
        Stage("soak", 25, [Job("soak", _worker("soak"), must_finish=True)], 1),
        Stage("workloads", 100, _dealt("workloads", workloads, half), half),
        Stage("kernels", 30, _dealt("kernels", workloads if can_trace else [], half), half),
        Stage("models", 50, _dealt("models", models, half), half),
        Stage("compiled", 45, _dealt("compiled", compiled, half), half),
        Stage("host", 25, [Job("host times", host_times)], 1),
        Stage("sweeps", 30, _dealt("sweeps", list(dict.fromkeys(sweeps)), half), half),
        Stage(
            "profile", 25, [] if simulated else [_profile(name) for name in workloads[::-1]], half
        ),
    ]
