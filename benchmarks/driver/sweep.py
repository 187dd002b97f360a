"""Times other values for entries of the tuning table, on workloads around each boundary."""

import re
import statistics
from dataclasses import dataclass

from driver import native, table
from driver.report import markdown, microseconds, ratio
from driver.timing import Entrant, Timer

CURRENT = "current"
_LEAST_GAIN = 1.03  # Less is noise.


@dataclass(frozen=True)
class Sweep:
    entry: str
    values: list[str]
    specs: list[str]

    def tuning(self, value: str) -> str:
        return "" if value == CURRENT else f"tune.{self.entry}={value}"


@dataclass
class Outcome:
    sweep: Sweep
    seconds: list[dict[str, float]]  # For each workload, by value.

    def gain(self, value: str) -> float:
        return statistics.geometric_mean(times[CURRENT] / times[value] for times in self.seconds)

    def winner(self) -> str:
        best = max(self.sweep.values, key=self.gain)
        return best if self.gain(best) >= _LEAST_GAIN else CURRENT

    def details(self) -> str:
        values = [CURRENT, *self.sweep.values]
        rows = [
            [f"`{spec}`", *(microseconds(times[value]) for value in values)]
            for spec, times in zip(self.sweep.specs, self.seconds, strict=True)
        ]
        return f"### {self.sweep.entry}\n\n" + markdown(["Microseconds", *values], rows)


def sweeps(pattern: str = "") -> list[Sweep]:
    return [
        Sweep(entry, values.split(","), [each for spec in specs for each in table.expand(spec)])
        for entry, values, *specs in table.read_columns("sweeps.txt")
        if re.search(pattern, entry)
    ]


def measure(sweep: Sweep, timer: Timer) -> Outcome:
    outcome = Outcome(sweep, [])
    for spec in sweep.specs:
        workload = native.Workload(spec)
        runners = {
            value: native.Runner(workload, "cuda", tuning=sweep.tuning(value))
            for value in [CURRENT, *sweep.values]
        }
        for runner in runners.values():
            runner.check()
        entrants = {value: Entrant(runner.run) for value, runner in runners.items()}
        outcome.seconds.append(timer.medians(entrants))
    return outcome


def summary(outcomes: list[Outcome]) -> str:
    changed = [outcome for outcome in outcomes if outcome.winner() != CURRENT]
    if not changed:
        return "The current tuning table wins.\n"
    rows = [[each.sweep.entry, each.winner(), ratio(each.gain(each.winner()))] for each in changed]
    options = " ".join(f"--tune {entry}={value}" for entry, value, _ in rows)
    return (
        "These values beat those of cuda_kernels/tuning.cc:\n\n"
        + markdown(["Entry", "Value", "Gain"], rows)
        + f"\nTo try them: `{options}`\n"
    )
