"""The report of a card, from the stages' outcomes and records so far."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from driver import sweep, targets
from driver.compare import Row
from driver.report import markdown, microseconds

from card.jobs import Outcome, Verdict, worst
from card.models import ORT, OURS, WITH_TF32
from card.stages import METRICS

Record = dict[str, Any]
_PROGRESS = re.compile(r"\[( RUN      |       OK |  SKIPPED |-+|=+)\]|$")
_MOST_LINES = 60


@dataclass(frozen=True)
class Finished:
    name: str
    seconds: float
    outcomes: list[Outcome]

    @property
    def verdict(self) -> Verdict:
        return worst(self.outcomes) if self.outcomes else Verdict.UNAVAILABLE


def _tests_passed(log: str) -> int:
    by_pytest = re.findall(r"(\d+) passed.* in [\d.]+s", log)
    return log.count("[       OK ]") + sum(map(int, by_pytest))


def _stages(stages: list[Finished]) -> Iterator[str]:
    yield markdown(
        ["Stage", "Result", "Programs that passed", "Tests passed", "Seconds"],
        (
            [
                stage.name,
                stage.verdict,
                f"{sum(each.verdict == Verdict.PASSED for each in stage.outcomes)}"
                f" of {len(stage.outcomes)}",
                sum(_tests_passed(each.log) for each in stage.outcomes) or "",
                f"{stage.seconds:.0f}",
            ]
            for stage in stages
        ),
    )
    for stage in stages:
        for failed in (each for each in stage.outcomes if each.verdict == Verdict.FAILED):
            lines = [line for line in failed.log.splitlines() if not _PROGRESS.match(line)]
            quoted = "".join(f"    {line}\n" for line in lines[:_MOST_LINES])
            yield f"## FAILED: {stage.name}, {failed.name}\n\n{quoted}"


def _workloads(rows: list[Row], traces: dict[str, Record], simulated: bool) -> Iterator[str]:
    def cells(row: Row, entrant: str, stream: float | None, latency: float | None) -> list[str]:
        kernels = sum(traces.get(row.name, {}).get(entrant, {}).values())
        times = [kernels or None, stream, latency]
        return [entrant, *("" if each is None else microseconds(each) for each in times)]

    lines = []
    for row in rows:
        ours = cells(row, "winnow", row.seconds, row.latency)
        lines.append([row.name, microseconds(row.floor), *ours])
        for name, peer in row.peers.items():
            stream = None if peer.by_host else peer.seconds
            lines.append(["", "†" * peer.weaker, *cells(row, name, stream, peer.latency)])
    yield "## Workloads, in microseconds\n"
    yield (
        "Kernels is the time that they run. Stream is between events around the call. Latency is\n"
        "from the call on an idle card until it is idle again. † leaves ties or order to chance.\n"
    )
    yield markdown(["Workload", "Floor", "By", "Kernels", "Stream", "Latency"], lines)
    yield "".join(f"- {by} on {r.name}: {why}\n" for r in rows for by, why in r.dropped.items())
    timed = [] if simulated else rows
    verdicts = ([goal.subject, goal.goal, goal.verdict(timed)] for goal in targets.ON_GPU)
    yield markdown(["Workloads", "Target", "Result"], verdicts)


def _models(found: list[Record]) -> Iterator[str]:
    yield "## Whole models\n"
    yield markdown(
        ["Model", "Runtime", "Load and first run, s", "Latency, ms", "As winnow on the CPU"],
        (
            [
                each["name"],
                each["runtime"],
                f"{each['start']:.2f}",
                f"{each['latency'] * 1e3:.2f}",
                "yes" if each["agrees"] else "no",
            ]
            for each in sorted(found, key=lambda each: each["name"])
        ),
    )
    runs = {(each["name"], each["runtime"]): each for each in found}
    for name, precision in (("yolo11n", ""), ("yolo11n", WITH_TF32), ("yolo11n_fp16", "")):
        ours, theirs = runs.get((name, OURS + precision)), runs.get((name, ORT + precision))
        if ours and theirs:
            yield (
                f"- {name}{precision}: {theirs['latency'] / ours['latency']:.1f}x the speed of"
                f" {ORT} (target 3x), and a first result after {ours['start']:.1f} s (target 2 s)"
            )


def _sweeps(found: list[Record]) -> Iterator[str]:
    outcomes = [sweep.Outcome(sweep.Sweep(**each["sweep"]), each["seconds"]) for each in found]
    yield f"## {len(outcomes)} sweeps of the tuning table\n"
    yield sweep.summary(outcomes)
    yield from (outcome.details() for outcome in outcomes)


def profile_rows(outcome: Outcome) -> Iterator[list[str]]:
    """From the CSV that Nsight Compute prints among its messages. Its second row has the units."""
    for kernel in csv.DictReader(line for line in outcome.log.splitlines() if line[:1] == '"'):
        if name := kernel.get("Kernel Name"):
            plain = re.sub(r"^void |\w+::|<unnamed>::", "", name).partition("(")[0]
            yield [outcome.name, f"`{plain[:60]}`", *(kernel.get(each, "") for each in METRICS)]


def summary(hardware: str, simulated: bool, stages: list[Finished], records: list[Record]) -> str:
    def of(kind: str) -> list[Record]:
        return [each for each in records if each["kind"] == kind]

    def outcomes(name: str) -> list[Outcome]:
        return [each for stage in stages if stage.name == name for each in stage.outcomes]

    notes = [each["text"] for each in of("note")]
    for each in of("peers"):
        notes += [f"{name}: {version}" for name, version in each["versions"].items()]
        notes += [f"{name}: absent ({reason})" for name, reason in each["absent"].items()]
    parts = [f"# winnow on {hardware}\n", *_stages(stages)]
    parts.append("".join(f"- {note}\n" for note in dict.fromkeys(notes)))
    if rows := sorted((Row.of(each["row"]) for each in of("workload")), key=lambda row: row.name):
        traces = {each["name"]: each["seconds"] for each in of("kernels")}
        parts += _workloads(rows, traces, simulated)
    if models := of("model"):
        parts += _models(models)
    for host in (each for each in outcomes("host") if each.verdict == Verdict.PASSED):
        parts += ["## Host times, without CUDA's calls\n", host.log]
    if sweeps := of("sweep"):
        parts += _sweeps([each["outcome"] for each in sweeps])
    if kernels := [row for each in outcomes("profile") for row in profile_rows(each)]:
        parts += ["## Profile\n", markdown(["Workload", "Kernel", *METRICS.values()], kernels)]
    return "\n".join(part for part in parts if part)
