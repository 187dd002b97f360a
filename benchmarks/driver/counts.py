"""What a warm GPU run costs by gpusim's counters, and what its kernels need by ptxas."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from driver import native, targets
from driver.assembly import Launch, Resources, kilobytes_in_flight, occupancy
from driver.report import markdown, span
from driver.table import Listing

_SECTOR_BYTES = 32
AS_AT_FULL_SIZE = ", as at full size"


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


def _plain_name(signature: str) -> str:
    unqualified = re.sub(r"(\(anonymous namespace\)|\w+)::|^void ", "", signature)
    return re.split(r"[<(]", unqualified)[0]


def _planned_kernels(spec: str) -> set[str]:
    """A plan is for outputs on the host. These stay on the device, so nothing packs them."""
    never_packed = f"tune.max_packed_download_bytes={1 << 62}"
    return set(native.Workload(f"{spec} {never_packed}", blank=True).kernels())


def count(listing: Listing, folder: Path) -> list[Counts]:
    """For a process that runs under `gpusim --kernels folder`."""
    specs = {"": listing.simulated, AS_AT_FULL_SIZE: listing.full_size_regime}
    full_size = _planned_kernels(listing.gpu)
    return [
        _count(listing.name + suffix, spec, full_size, folder)
        for suffix, spec in specs.items()
        if spec
    ]


def _count(name: str, spec: str, full_size: set[str], folder: Path) -> Counts:
    workload = native.Workload(spec)
    runner = native.Runner(workload, "cuda")
    runner.check()
    log = folder / "launches.tsv"
    log.write_text("")
    before = native.simulator_counters()
    runner.run()
    counters = {key: now - before[key] for key, now in native.simulator_counters().items()}
    lines = [line.split("\t") for line in log.read_text().splitlines()]
    launches = [
        Launch(folder / file, entry, int(threads), int(shared), _plain_name(signature))
        for file, entry, _, threads, shared, signature in lines
    ]
    same = full_size == _planned_kernels(spec)
    return Counts(name, workload.compulsory_bytes(True), counters, launches, same)


def targets_table(counts: list[Counts]) -> str:
    rows = []
    for target in targets.ON_GPU:
        if covered := [each for each in counts if target.covers(each.name)]:
            launches, waits = (
                [each.counters[name] + 0.0 for each in covered] for name in ("launches", "waits")
            )
            sectors = span([each.sectors_ratio for each in covered], ".2f")
            cells = [span(launches, ".0f"), span(waits, ".0f"), sectors]
            rows.append([target.subject, target.goal, target.verdict([]), *cells])
    return markdown(
        ["Workloads", "Target on an H100", "Time", "Launches", "Waits", "Sectors"], rows
    )


def workloads_table(counts: list[Counts]) -> str:
    rows = [
        [
            each.name,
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


def kernels_table(used: dict[Launch, Resources]) -> str:
    rows = []
    for name in sorted({launch.name for launch in used}):
        variants = {launch: need for launch, need in used.items() if launch.name == name}
        needs = variants.values()
        in_flight = [kilobytes_in_flight(*variant) for variant in variants.items()]
        rows.append(
            [
                f"`{name}`",
                span([need.registers for need in needs], "d"),
                max(need.spilled_bytes for need in needs),
                max(need.stack_bytes for need in needs),
                span([occupancy(*variant) for variant in variants.items()], ".0%"),
                span([each for each in in_flight if each], ".0f"),
                span([need.widest_load for need in needs if need.widest_load is not None], "d"),
                span([need.widest_store for need in needs if need.widest_store is not None], "d"),
            ]
        )
    header = [
        "Registers",
        "Spilled",
        "Stack",
        "Occupancy",
        "KB in flight",
        "Widest load",
        "Widest store",
    ]
    return markdown(["Kernel", *header], rows)


def as_json(counts: list[Counts], used: dict[Launch, Resources]) -> str:
    records: dict[str, dict[str, object]] = {
        each.name: {
            **each.counters,
            "compulsory_bytes": each.compulsory_bytes,
            "same_kernels": each.same_kernels,
            "kernels": [{"name": launch.name, **vars(used[launch])} for launch in each.launches],
        }
        for each in counts
    }
    for name in [name for name in records if name.endswith(AS_AT_FULL_SIZE)]:
        records[name.removesuffix(AS_AT_FULL_SIZE)]["full_size_regime"] = records.pop(name)
    return json.dumps(records, indent=1)
