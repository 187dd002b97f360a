"""Runs a stage's programs side by side, within its time."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from enum import StrEnum

# What a program that is cut short may already have reported: GoogleTest, and compute-sanitizer.
_REPORTED_FAILURE = re.compile(
    r"^(\[  FAILED  \]|========= +(at |Error:|Invalid|Uninitialized|Race reported))", re.MULTILINE
)
_UNSUPPORTED = re.compile("Device not supported|Failed to initialize the profiler|ERR_NVGPUCTRPERM")


class Verdict(StrEnum):
    """From best to worst."""

    PASSED = "passed"
    CUT_SHORT = "cut short"
    UNAVAILABLE = "not available"
    FAILED = "FAILED"


@dataclass(frozen=True)
class Job:
    name: str
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)
    must_finish: bool = False
    is_tool: bool = False  # The program is one of NVIDIA's, which a machine may lack or refuse.


@dataclass(frozen=True)
class Outcome:
    name: str
    verdict: Verdict
    log: str


def _judge(job: Job, status: int | None, log: str) -> Verdict:
    if job.is_tool and _UNSUPPORTED.search(log):
        return Verdict.UNAVAILABLE
    if status or _REPORTED_FAILURE.search(log) or (status is None and job.must_finish):
        return Verdict.FAILED
    return Verdict.CUT_SHORT if status is None else Verdict.PASSED


def _run(job: Job, deadline: float) -> Outcome:
    if time.monotonic() >= deadline:
        return Outcome(job.name, _judge(job, None, ""), "There was no time to start it.")
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        try:
            process = subprocess.Popen(
                job.command,
                env=os.environ | job.environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=0,
            )
        except OSError as error:
            verdict = Verdict.UNAVAILABLE if job.is_tool else Verdict.FAILED
            return Outcome(job.name, verdict, str(error))
        status = None
        try:
            status = process.wait(deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            # A process in a hung kernel may take long to go, and later stages need not wait.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(2)
        output.seek(0)
        log = output.read() + ("\nIt ran out of time." if status is None else "")
    return Outcome(job.name, _judge(job, status, log), log)


def run_jobs(jobs: list[Job], at_once: int, seconds: float) -> list[Outcome]:
    deadline = time.monotonic() + seconds
    with ThreadPoolExecutor(at_once) as pool:
        return list(pool.map(lambda job: _run(job, deadline), jobs))


def worst(outcomes: list[Outcome]) -> Verdict:
    return max((each.verdict for each in outcomes), key=list(Verdict).index)
