"""Times winnow against its peers on the workloads of workloads.txt. See docs/performance.md."""

import argparse
import dataclasses
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from driver import assembly, compare, counts, native, peers, report, scaling, sweep, table, targets
from driver.peers.peer import Setting
from driver.timing import Timer, processor_name

Item = TypeVar("Item")
SIMULATED = "gpusim, whose times mean nothing"
RESULTS_DIFFER, BAD_USAGE, NO_DEVICE = 1, 2, 3


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def choose_setting(device: str, threads: int) -> Setting:
    has_gpu = device != "cpu" and native.gpu_count() > 0
    if device == "cuda" and not has_gpu:
        raise Refusal(NO_DEVICE, "no GPU was found")
    simulated = has_gpu and bool(native.simulator_counters())
    return Setting(has_gpu, threads or len(os.sched_getaffinity(0)), simulated)


def describe(setting: Setting) -> str:
    if setting.simulated:
        return SIMULATED
    if setting.gpu:
        return native.Runner(native.Workload("Not a=1 type=bool"), "cuda").device_name()
    threads = f"{setting.threads} thread{'s' * (setting.threads > 1)}"
    return f"{processor_name()}, {threads}"


def matching(items: list[Item], pattern: str) -> list[Item]:
    if not items:
        raise Refusal(BAD_USAGE, f"no name matches '{pattern}'")
    return items


def in_time(items: Sequence[Item], minutes: float) -> Iterator[Item]:
    deadline = time.monotonic() + 60 * minutes
    for item in items:
        if time.monotonic() > deadline:
            return
        yield item


def save(options: argparse.Namespace, file: str, text: str) -> None:
    options.output.mkdir(parents=True, exist_ok=True)
    (options.output / file).write_text(text)


def comparison_text(
    rows: list[compare.Row], setting: Setting, roster: peers.Roster, notes: list[str]
) -> str:
    goals = targets.ON_GPU if setting.gpu else targets.ON_CPU
    timed = [] if setting.simulated else rows
    verdicts = [[goal.subject, goal.goal, goal.verdict(timed)] for goal in goals]
    lines = [f"{name}: {peer.version}" for name, peer in roster.present.items()]
    lines += [f"{name}: absent ({reason})" for name, reason in roster.absent.items()]
    lines += [f"{name} on {row.name}: {why}" for row in rows for name, why in row.dropped.items()]
    return "\n".join(
        [
            report.results_table(rows, list(roster.present)),
            report.markdown(["Workloads", "Target", "Result"], verdicts),
            "".join(f"- {line}\n" for line in lines + notes),
        ]
    )


def run_compare(options: argparse.Namespace) -> int:
    listings = matching(table.workloads(options.filter), options.filter)
    setting = choose_setting(options.device, options.threads)
    usual = peers.ON_GPU if setting.gpu else peers.ON_CPU
    roster = peers.gather_peers(usual if options.peers is None else options.peers, setting)
    timer, hardware = Timer(setting, options.seconds, options.thread_time), describe(setting)
    rows: list[compare.Row] = []
    failures: dict[str, str] = {}
    text = ""
    for listing in in_time(listings, options.minutes):
        print(listing.name, file=sys.stderr, flush=True)
        spec = (
            listing.simulated if setting.simulated else listing.gpu if setting.gpu else listing.cpu
        )
        try:
            rows.append(compare.measure(listing.name, spec, roster.present, setting, timer))
        except native.HarnessError as error:
            failures[listing.name] = str(error)

        # Saved as it goes, so that a run that is killed leaves what it has.
        notes = [f"winnow FAILED on {name}: {error}" for name, error in failures.items()]
        if left := listings[len(rows) + len(failures) :]:
            notes.append("Not run: " + ", ".join(each.name for each in left))
        text = f"# winnow on {hardware}\n\n" + comparison_text(rows, setting, roster, notes)
        bars = [(row.name, best[1].speedup, best[0]) for row in rows if (best := row.best_peer())]
        results = {
            "hardware": hardware,
            "versions": {name: peer.version for name, peer in roster.present.items()},
            "absent": roster.absent,
            "failures": failures,
            "rows": [dataclasses.asdict(row) for row in rows],
        }
        save(options, "results.md", text)
        save(options, "results.json", json.dumps(results, indent=1))
        save(options, "ratios.svg", report.chart(f"Over the best equal peer: {hardware}", bars))
    print(text)
    return RESULTS_DIFFER if failures else 0


def run_sweep(options: argparse.Namespace) -> int:
    chosen = matching(sweep.sweeps(options.filter), options.filter)
    setting = choose_setting("cuda", options.threads)
    timer, hardware = Timer(setting, options.seconds), describe(setting)
    outcomes: list[sweep.Outcome] = []
    text = ""
    for each in in_time(chosen, options.minutes):
        print(each.entry, file=sys.stderr, flush=True)
        outcomes.append(sweep.measure(each, timer))
        title = f"# {len(outcomes)} of {len(chosen)} sweeps on {hardware}\n"
        parts = [title, *(outcome.details() for outcome in outcomes), sweep.summary(outcomes)]
        text = "\n".join(parts)
        save(options, "sweep.md", text)
    print(text)
    return 0


def run_scaling(options: argparse.Namespace) -> int:
    setting = choose_setting(options.device, options.threads)
    timer = Timer(setting, options.seconds, options.thread_time)
    text = f"On {describe(setting)}:\n\n" + scaling.measure(options.filter, setting, timer)
    save(options, "scaling.md", text)
    print(text)
    return 0


def run_counts(options: argparse.Namespace) -> int:
    listings = matching(table.workloads(options.filter), options.filter)
    if options.kernels is None:
        with tempfile.TemporaryDirectory() as folder:
            gpusim = [str(native.programs_folder() / "gpusim"), "--no-checks", "--kernels", folder]
            return subprocess.call([*gpusim, "--", sys.executable, *sys.argv, "--kernels", folder])
    found = [each for listing in listings for each in counts.count(listing, options.kernels)]
    used = assembly.resources([launch for each in found for launch in each.launches], options.sass)
    for name, text in [
        ("gpu-targets", counts.targets_table(found)),
        ("gpu-counts", counts.workloads_table(found)),
        ("gpu-kernels", counts.kernels_table(used)),
    ]:
        save(options, f"{name}.md", text)
        print(text)
    save(options, "counts.json", counts.as_json(found, used))
    return 0


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("mode", nargs="?", default="compare", choices=["compare", "sweep", "scaling", "counts"])
    add("--device", default="auto", choices=["auto", "cpu", "cuda"])
    add("--threads", type=int, default=0, help="for winnow and the peers; 0 is one for each core")
    add("--filter", default="", help="a regular expression for the names to run")
    add("--peers", nargs="*", choices=peers.NAMES, help="by default, those for the device")
    add("--seconds", type=float, default=0.1, help="of timed runs, for each peer and workload")
    add("--minutes", type=float, default=7, help="after which no more workloads are started")
    add("--thread-time", action="store_true", help="for a busy machine: one thread's CPU time")
    add("--sass", action="store_true", help="counts: also the width of accesses, by nvdisasm")
    add("--output", type=Path, default=Path("bench-results"), help="the folder for the results")
    add("--kernels", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.threads < 0 or not options.seconds >= 0 or not options.minutes > 0:
        parser.error("--threads and --seconds must be at least 0, and --minutes more than 0")
    if options.thread_time:
        if options.threads > 1 or options.device == "cuda":
            parser.error("--thread-time is for one thread of the CPU")
        options.threads, options.device = 1, "cpu"
    try:
        re.compile(options.filter)
    except re.error as error:
        parser.error(f"--filter: {error}")
    return options


def main() -> int:
    options = parse_options()
    modes = {
        "compare": run_compare,
        "sweep": run_sweep,
        "scaling": run_scaling,
        "counts": run_counts,
    }
    try:
        return modes[options.mode](options)
    except Refusal as refusal:
        print(f"run.py: {refusal}", file=sys.stderr)
        return refusal.status
    except (OSError, native.HarnessError) as error:
        print(f"run.py: {error}", file=sys.stderr)
        return BAD_USAGE if isinstance(error, OSError) else RESULTS_DIFFER


if __name__ == "__main__":
    sys.exit(main())
