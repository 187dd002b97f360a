"""The tables that record.py keeps under benchmarks/recorded, and their summary."""

import re
import statistics
from pathlib import Path

from driver import report, targets
from driver.timing import processor_name

FOLDER = Path(__file__).resolve().parent.parent / "recorded"
TITLES = {
    "cpu-workloads": "Times of each workload on the CPU",
    "cpu-scaling": "Times on the CPU at ten times the size",
    "cpu-models": "Whole models on the CPU",
    "cpu-quantized": "Quantised models on the CPU",
    "cpu-calls": "The cost of a call on the CPU",
    "gpu-counts": "Counts of each workload on the simulator",
    "gpu-kernels": "The kernels that the workloads launch",
    "gpu-targets": "The targets on a card, beside their counts",
    "gpu-host-times": "The host's share of a GPU run",
}


def write(name: str, text: str) -> None:
    is_timed = name.startswith("cpu-") or name.endswith("-times")
    where = f" on {processor_name()}" if is_timed else ""
    note = (
        f"Written by `record.py`{where}. [Performance](../../docs/performance.md) has the method."
    )
    (FOLDER / f"{name}.md").write_text(f"# {TITLES[name]}\n\n{note}\n\n{text}")


def read(name: str) -> dict[str, dict[str, str]]:
    """The rows of a file's table, by their first cell."""
    lines = (FOLDER / f"{name}.md").read_text().splitlines()
    header, _, *rows = (
        [cell.strip() for cell in line[1:-1].split("|")] for line in lines if line.startswith("|")
    )
    return {row[0]: dict(zip(header, row, strict=True)) for row in rows}


def summary() -> str:
    """One row for each family of workloads."""
    times, counts = read("cpu-workloads"), read("gpu-counts")

    def column(table: dict[str, dict[str, str]], pattern: str, title: str) -> list[float]:
        cells = (row[title] for name, row in table.items() if re.search(pattern, name))
        return [float(number[0]) for cell in cells if (number := re.match(r"[\d.]+", cell))]

    rows = [
        [
            family,
            report.ratio(statistics.geometric_mean(column(times, pattern, "Over ORT"))),
            report.span(column(counts, pattern, "Launches"), ".0f"),
            report.span(column(counts, pattern, "Sectors"), ".2f"),
            report.span(column(counts, pattern, "Instructions a KB"), ",.0f"),
        ]
        for family, pattern in targets.FAMILIES.items()
    ]
    header = ["Workloads", "CPU, over ONNX Runtime", "GPU launches", "Sectors", "Instructions a KB"]
    return report.markdown(header, rows)
