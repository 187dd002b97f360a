"""Measures again, and rewrites benchmarks/recorded and the tables of docs/performance.md."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from cpu_models import light_models
from driver import native, recorded, report, targets
from driver.compare import Row

FOLDER = Path(__file__).resolve().parent
PAGE = FOLDER.parent / "docs/performance.md"
CHART = recorded.FOLDER / "cpu-workloads.svg"


def printed_by(*command: object) -> str:
    environment = os.environ | {"PYTHONPATH": str(native.programs_folder().parent / "python")}
    return subprocess.check_output(list(map(str, command)), env=environment, text=True)


def run(output: Path, *arguments: str) -> Path:
    printed_by(sys.executable, FOLDER / "run.py", *arguments, "--output", output)
    return output


def compare(output: Path, *arguments: str) -> tuple[str, list[Row]]:
    results = json.loads((run(output, "--device=cpu", *arguments) / "results.json").read_text())
    rows = [Row.of(row) for row in results["rows"]]
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    return f"{results['hardware'].rpartition(',')[0]}; {versions}", rows


def op_tables(output: Path) -> dict[str, str]:
    threads = len(os.sched_getaffinity(0))
    hardware, alone = compare(output, "--threads=1", "--seconds=0.4")
    # After a pause, a scheduler can take tens of milliseconds to spread threads over the cores.
    _, shared = compare(output, f"--threads={threads}", "--seconds=1", "--peers", "onnxruntime")
    bars = [
        (row.name, row.peers["onnxruntime"].speedup, "")
        for row in alone
        if "onnxruntime" in row.peers
    ]
    CHART.write_text(report.chart("winnow over ONNX Runtime, one thread of the CPU", bars))

    many = f"{threads} threads"
    verdicts = [[goal.goal, goal.verdict(alone), goal.verdict(shared)] for goal in targets.ON_CPU]
    header = ["Workload", "MB", "Copy, us", "winnow, us", "Over ORT", "Over NumPy"]
    rows = [
        [
            one.name,
            f"{one.compulsory_bytes / 1e6:.1f}",
            report.microseconds(one.floor),
            report.microseconds(one.seconds),
            report.peer_cell(one, "onnxruntime"),
            report.peer_cell(one, "numpy"),
            report.microseconds(several.seconds),
            report.peer_cell(several, "onnxruntime"),
        ]
        for one, several in zip(alone, shared, strict=True)
    ]
    scaling = run(output, "scaling", "--device=cpu", "--threads=1") / "scaling.md"
    return {
        "cpu-targets": f"On {hardware}:\n\n"
        + report.markdown(["Target", "1 thread", many], verdicts),
        "cpu-workloads": f"![winnow's speed over ONNX Runtime's]({CHART.name})\n\n"
        + report.markdown([*header, f"{many}, us", f"Over ORT, {many}"], rows),
        "cpu-scaling": scaling.read_text().partition("\n\n")[2],
    }


def model_tables(output: Path) -> dict[str, str]:
    written = printed_by(sys.executable, FOLDER / "vision_models.py", output).splitlines()
    arguments = [*light_models(), *written, "--winnow", native.programs_folder() / "winnow"]
    return {"cpu-models": printed_by(sys.executable, FOLDER / "cpu_models.py", *arguments)}


def quantized_tables(output: Path) -> dict[str, str]:
    models = printed_by(sys.executable, FOLDER / "quantized_models.py", output).splitlines()
    options = ["--winnow", native.programs_folder() / "winnow"]
    return {
        "cpu-quantized": printed_by(sys.executable, FOLDER / "cpu_models.py", *models, *options)
    }


def call_tables(_: Path) -> dict[str, str]:
    program = native.programs_folder() / "winnow_run_overhead"
    options = ["format=json", "repetitions=5", "min_time=0.1s"]
    entries = json.loads(printed_by(program, *(f"--benchmark_{each}" for each in options)))
    medians = {
        entry["run_name"]: f"{entry['real_time'] / 1000:.2f}"
        for entry in entries["benchmarks"]
        if entry.get("aggregate_name") == "median"
    }
    from_python = printed_by(sys.executable, FOLDER / "python_overhead.py")
    from_cpp = report.markdown(["Op", *medians], [["winnow, us", *medians.values()]])
    return {"cpu-calls": f"From Python:\n\n{from_python}\nFrom C++:\n\n{from_cpp}"}


def host_tables(_: Path) -> dict[str, str]:
    gpusim = [native.programs_folder() / "gpusim", "--no-checks", "--"]
    return {"gpu-host-times": printed_by(*gpusim, sys.executable, FOLDER / "host_times.py")}


def gpu_tables(output: Path) -> dict[str, str]:
    return {path.stem: path.read_text() for path in run(output, "counts", "--sass").glob("gpu-*")}


def rewrite(tables: dict[str, str]) -> None:
    """A table goes to its file, if `recorded.TITLES` has one, and else to its block of the page."""
    for name in tables.keys() & recorded.TITLES.keys():
        recorded.write(name, tables.pop(name))
    page = PAGE.read_text()
    for name, text in (tables | {"summary": recorded.summary()}).items():
        block = re.search(f"<!-- {name} -->\n(.*?)<!-- end -->", page, re.DOTALL)
        if block is None:
            sys.exit(f"{PAGE} has no block for {name}")
        page = f"{page[: block.start(1)]}{text}\n{page[block.end(1) :]}"
    PAGE.write_text(page)


def main() -> None:
    parts: dict[str, list[Callable[[Path], dict[str, str]]]] = {
        "cpu": [op_tables, model_tables, call_tables],
        "ops": [op_tables],
        "models": [model_tables],
        "quantized": [quantized_tables],
        "calls": [call_tables],
        "counts": [gpu_tables],
        "host": [host_tables],
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="+", choices=list(parts), help="cpu is ops, models and calls"
    )
    for part in parser.parse_args().parts:
        for measure in parts[part]:
            with tempfile.TemporaryDirectory() as folder:
                rewrite(measure(Path(folder)))


if __name__ == "__main__":
    main()
