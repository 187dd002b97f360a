"""How time and memory grow when a workload is made ten times as large."""

import re

from driver import native, table
from driver.compare import copy_of
from driver.peers.peer import Setting
from driver.report import markdown, ratio
from driver.timing import Entrant, Timer


def _growth(specs: list[str], setting: Setting, timer: Timer) -> list[str]:
    entrants, memory = {}, []
    for size, spec in zip(("small", "large"), specs, strict=True):
        workload = native.Workload(spec)
        runner = native.Runner(workload, "cuda" if setting.gpu else "cpu", setting.threads)
        runner.check()
        memory.append(runner)
        entrants[size] = Entrant(runner.run)
        copy = copy_of(workload.compulsory_bytes(setting.gpu), setting.gpu)
        entrants[f"{size} copy"] = Entrant(copy)
    times = timer.medians(entrants)
    small, large = (runner.memory_bytes() for runner in memory)
    return [
        ratio(times["large"] / times["small"]),
        ratio(times["large copy"] / times["small copy"]),
        f"{small / 1e6:.2f} to {large / 1e6:.2f}",
    ]


def measure(pattern: str, setting: Setting, timer: Timer) -> str:
    rows = [
        [name, f"`{spec}`", *_growth(table.expand(spec), setting, timer)]
        for name, spec in table.read_columns("scaling.txt")
        if re.search(pattern, name)
    ]
    return markdown(["What grows", "Workloads", "Time", "A copy's time", "Memory, MB"], rows)
