"""Times several functions in turn, so that a change in the machine's speed hits them all."""

import os
import re
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from driver import native
from driver.peers.peer import Setting

Work = Callable[[], object]
_ROUNDS = 3
_SIMULATED_FLUSH_BYTES = 1024


@dataclass(frozen=True)
class Entrant:
    work: Work
    by_host: bool = False  # On a GPU, in place of CUDA events.


def processor_name() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return model[1] if model else os.uname().machine


def _await_quiet() -> None:
    """A peer's threads spin for a while after its last run, and would slow the next entrant."""
    pause, longest_wait = 0.002, 0.5
    for _ in range(int(longest_wait / pause)):
        before = time.process_time()
        time.sleep(pause)
        if time.process_time() - before < pause / 4:
            return


class Timer:
    def __init__(self, setting: Setting, seconds: float, thread_time: bool = False) -> None:
        self._setting, self._seconds = setting, seconds
        self._clock = time.thread_time if thread_time else time.perf_counter
        if setting.gpu:
            self._stopwatch = native.Stopwatch(
                _SIMULATED_FLUSH_BYTES if setting.simulated else None
            )

    def _once(self, entrant: Entrant) -> float:
        if self._setting.gpu:
            return self._stopwatch.time(entrant.work, entrant.by_host)
        start = self._clock()
        entrant.work()
        return self._clock() - start

    def medians(self, entrants: dict[str, Entrant]) -> dict[str, float]:
        """Each entrant gets about `seconds`, and at least one run in each round."""
        samples: dict[str, list[float]] = {name: [] for name in entrants}
        for _ in range(1 if self._setting.simulated else _ROUNDS):
            for name, entrant in entrants.items():
                if not self._setting.gpu and self._setting.threads != 1:
                    _await_quiet()
                end = time.perf_counter() + self._seconds / _ROUNDS
                times = [self._once(entrant)]
                while time.perf_counter() < end:
                    times.append(self._once(entrant))
                samples[name] += times[1:] or times  # The first found another's data in the cache.
        return {name: statistics.median(times) for name, times in samples.items()}
