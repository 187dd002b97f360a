"""Checks and times winnow on a GPU, within a fixed time. Under gpusim it rehearses at tiny sizes.

Exits 1 if a stage failed, 2 for bad usage, and 3 without a GPU.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from card import sharing
from card.jobs import Verdict, run_jobs
from card.stages import Stage, stages
from card.summary import Finished, summary
from driver import native

# For this program's own start, and for ending jobs that run out of time.
_RESERVED_SECONDS = 15


def describe_card(simulated: bool) -> str:
    if simulated:
        return "gpusim, whose times mean nothing"
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    return subprocess.run(query, capture_output=True, text=True).stdout.partition("\n")[0]


def prepare_environment(results: Path, scratch: str) -> None:
    paths = [native.programs_folder().parent / "python", native.ROOT / "tests/support"]
    paths += map(Path, filter(None, [os.environ.get("PYTHONPATH")]))
    os.environ.update(
        PYTHONPATH=os.pathsep.join(map(str, paths)),
        PYTHONUNBUFFERED="1",
        WINNOW_BIN=str(native.programs_folder()),
        WINNOW_KERNEL_CACHE=scratch,
    )
    os.environ[sharing.RECORDS_VARIABLE] = str(results)


def run_stages(chosen: list[Stage], seconds: float, output: Path, simulated: bool) -> bool:
    """Each stage gets its share of the time that is left, so one that ends early helps the rest."""
    deadline, hardware = time.monotonic() + seconds, describe_card(simulated)
    finished: list[Finished] = []
    for at, stage in enumerate(chosen):
        began = time.monotonic()
        share = (deadline - began) * stage.seconds / sum(each.seconds for each in chosen[at:])
        outcomes = run_jobs(stage.jobs, stage.at_once, share)
        finished.append(Finished(stage.name, time.monotonic() - began, outcomes))
        print(f"{stage.name}: {finished[-1].verdict}, {finished[-1].seconds:.0f} s", flush=True)
        with (output / "logs.txt").open("a") as logs:
            for each in outcomes:
                print(f"--- {stage.name}, {each.name}: {each.verdict}\n{each.log}", file=logs)
        records = sharing.records(output / "results.jsonl")
        (output / "report.md").write_text(summary(hardware, simulated, finished, records))
    return all(stage.verdict != Verdict.FAILED for stage in finished)


def main() -> int:
    simulated = bool(native.simulator_counters())
    known = {stage.name: stage for stage in stages(len(os.sched_getaffinity(0)), simulated)}
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("output", nargs="?", type=Path, default=Path("gpu-results"), help="the results' folder")
    add("--stages", nargs="+", choices=list(known), default=list(known))
    add("--minutes", type=float, default=8, help="for all the chosen stages together")
    options = parser.parse_args()
    seconds = 60 * options.minutes - _RESERVED_SECONDS
    if not seconds > 0:
        parser.error(f"--minutes must come to more than {_RESERVED_SECONDS} seconds")
    if native.gpu_count() == 0:
        print("check_card.py: no GPU was found that this build can use", file=sys.stderr)
        return 3

    output = options.output.resolve()
    try:
        output.mkdir(parents=True, exist_ok=True)
        for name in ("results.jsonl", "logs.txt", "report.md"):
            (output / name).write_text("")
    except OSError as error:
        parser.error(f"the results cannot be written: {error}")
    with tempfile.TemporaryDirectory() as scratch:
        prepare_environment(output / "results.jsonl", scratch)
        passed = run_stages([known[name] for name in options.stages], seconds, output, simulated)
    print(f"The report is {output / 'report.md'}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
