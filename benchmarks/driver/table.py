"""Reads workloads.txt, regimes.txt, sweeps.txt and scaling.txt."""

import re
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Listing:
    name: str
    gpu: str
    cpu: str
    simulated: str
    full_size_regime: str | None  # Where `simulated` does not work as `gpu` does.


def read_columns(file: str) -> list[list[str]]:
    lines = [line.strip() for line in (FOLDER / file).read_text().splitlines()]
    kept = [line for line in lines if line and not line.startswith("#")]
    return [[column.strip() for column in line.split("|")] for line in kept]


def workloads(pattern: str = "") -> list[Listing]:
    regimes = {name: words for name, words in read_columns("regimes.txt")}
    return [
        Listing(
            name,
            spec,
            f"{spec} {cpu}",
            f"{spec} {simulated}",
            f"{spec} {simulated} {regimes[name]}" if name in regimes else None,
        )
        for name, spec, cpu, simulated in read_columns("workloads.txt")
        if re.search(pattern, name)
    ]


def expand(spec: str) -> list[str]:
    """`data=1x8,1x16 k=2` stands for two workloads. Several lists advance together."""
    words = [word.rpartition("=") for word in spec.split()]
    count = max(len(values.split(",")) for _, _, values in words)
    choices = [
        [name + equals + value for value in values.split(",")] * (1 if "," in values else count)
        for name, equals, values in words
    ]
    return [" ".join(chosen) for chosen in zip(*choices, strict=True)]
