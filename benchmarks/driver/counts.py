"""What a warm GPU run costs by gpusim's counters, and what its kernels need by ptxas."""

import functools
import json
import math
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from driver import native, targets
from driver.report import markdown
from driver.table import Listing

_SECTOR_BYTES = 32


@dataclass(frozen=True)
class Launch:
    """A line of the launches.tsv that `gpusim --kernels` writes."""

    ptx: Path
    entry: str
    threads: int
    dynamic_shared_bytes: int
    name: str


@dataclass
class Counts:
    name: str
    compulsory_bytes: int
    counters: dict[str, int]
    launches: list[Launch]
    same_kernels: bool  # Whether the plan at full size has the kernels that were counted.

    @property
    def bytes_ratio(self) -> float:
        return self.counters["bytes"] / self.compulsory_bytes

    @property
    def sectors_ratio(self) -> float:
        return self.counters["sectors"] * _SECTOR_BYTES / self.compulsory_bytes

    @property
    def instructions_per_kilobyte(self) -> float:
        return self.counters["instructions"] * 1024 / self.compulsory_bytes


@dataclass(frozen=True)
class Resources:
    registers: int
    spilled_bytes: int
    stack_bytes: int
    shared_bytes: int


def _plain_name(signature: str) -> str:
    unqualified = re.sub(r"(\(anonymous namespace\)|\w+)::|^void ", "", signature)
    return re.split(r"[<(]", unqualified)[0]


def count(listing: Listing, folder: Path) -> Counts:
    """For a process that runs under `gpusim --kernels folder`."""
    workload = native.Workload(listing.simulated)
    runner = native.Runner(workload, "cuda")
    runner.check()
    log = folder / "launches.tsv"
    log.write_text("")
    before = native.simulator_counters()
    runner.run()
    counters = {name: now - before[name] for name, now in native.simulator_counters().items()}
    lines = [line.split("\t") for line in log.read_text().splitlines()]
    launches = [
        Launch(folder / file, entry, int(threads), int(shared), _plain_name(signature))
        for file, entry, _, threads, shared, signature in lines
    ]
    full_size = native.Workload(listing.gpu, blank=True)
    same = set(full_size.kernels()) == set(workload.kernels())
    return Counts(listing.name, workload.compulsory_bytes(True), counters, launches, same)


@functools.cache
def _assemble(ptx: Path, entries: frozenset[str]) -> dict[str, Resources]:
    ptxas = shutil.which("ptxas") or "/usr/local/cuda/bin/ptxas"
    options = ["-v", "-arch=sm_90", "--fmad=false", f"--entry={','.join(entries)}"]
    command = [ptxas, *options, "-o", str(ptx.with_suffix(".cubin")), str(ptx)]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    found = {}
    for section in log.split("Compiling entry function '")[1:]:
        amounts = {
            what: int(amount)
            for amount, what in re.findall(
                r"(\d+) (registers|bytes (?:spill stores|stack|smem))", section
            )[::-1]
        }
        found[section.partition("'")[0]] = Resources(
            amounts["registers"],
            amounts["bytes spill stores"],
            amounts["bytes stack"],
            amounts.get("bytes smem", 0),
        )
    return found


def resources(launches: list[Launch]) -> dict[Launch, Resources]:
    return {
        launch: _assemble(
            launch.ptx, frozenset(other.entry for other in launches if other.ptx == launch.ptx)
        )[launch.entry]
        for launch in launches
    }


def occupancy(launch: Launch, used: Resources) -> float:
    """The share of a multiprocessor's 64 warps that can be resident, for compute capability 9.0."""
    warps = math.ceil(launch.threads / 32)
    warps_by_registers = 4 * (16384 // (256 * math.ceil(used.registers / 8)))
    shared = 1024 + 128 * math.ceil((used.shared_bytes + launch.dynamic_shared_bytes) / 128)
    return min(32, min(64, warps_by_registers) // warps, 228 * 1024 // shared) * warps / 64


def _span(values: list[float], pattern: str) -> str:
    least, most = format(min(values), pattern), format(max(values), pattern)
    return least if least == most else f"{least} to {most}"


def targets_table(counts: list[Counts]) -> str:
    rows = []
    for target in targets.ON_GPU:
        if covered := [each for each in counts if target.covers(each.name)]:
            launches, waits = (
                [each.counters[name] + 0.0 for each in covered] for name in ("launches", "waits")
            )
            sectors = _span([each.sectors_ratio for each in covered], ".2f")
            cells = [_span(launches, ".0f"), _span(waits, ".0f"), sectors]
            rows.append([target.subject, target.goal, target.verdict([]), *cells])
    return markdown(
        ["Workloads", "Target on an H100", "Time", "Launches", "Waits", "Sectors"], rows
    )


def workloads_table(counts: list[Counts]) -> str:
    rows = [
        [
            each.name + ("" if each.same_kernels else " (other kernels at full size)"),
            f"{each.compulsory_bytes / 1024:,.0f}",
            each.counters["launches"],
            each.counters["waits"],
            f"{each.bytes_ratio:.2f}",
            f"{each.sectors_ratio:.2f}",
            f"{each.instructions_per_kilobyte:.0f}",
        ]
        for each in counts
    ]
    header = [
        "Workload",
        "Compulsory KB",
        "Launches",
        "Waits",
        "Bytes",
        "Sectors",
        "Instructions a KB",
    ]
    return markdown(header, rows)


def kernels_table(counts: list[Counts]) -> str:
    used = resources([launch for each in counts for launch in each.launches])
    rows = []
    for name in sorted({launch.name for launch in used}):
        variants = {launch: need for launch, need in used.items() if launch.name == name}
        rows.append(
            [
                f"`{name}`",
                _span([need.registers for need in variants.values()], "d"),
                max(need.spilled_bytes for need in variants.values()),
                max(need.stack_bytes for need in variants.values()),
                _span([occupancy(*variant) for variant in variants.items()], ".0%"),
            ]
        )
    return markdown(["Kernel", "Registers", "Spilled bytes", "Stack bytes", "Occupancy"], rows)


def as_json(counts: list[Counts]) -> str:
    used = resources([launch for each in counts for launch in each.launches])
    records = {
        each.name: {
            **each.counters,
            "compulsory_bytes": each.compulsory_bytes,
            "same_kernels": each.same_kernels,
            "kernels": [{"name": launch.name, **vars(used[launch])} for launch in each.launches],
        }
        for each in counts
    }
    return json.dumps(records, indent=1)
