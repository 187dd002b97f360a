"""What a kernel needs on an H100 by ptxas, and how wide its accesses are in the SASS."""

import math
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from driver.in_flight import access_bytes, bytes_in_flight


@dataclass(frozen=True)
class Launch:
    """A line of the launches.tsv that `gpusim --kernels` writes."""

    ptx: Path
    entry: str
    threads: int
    dynamic_shared_bytes: int
    name: str


@dataclass
class Resources:
    registers: int
    spilled_bytes: int
    stack_bytes: int
    shared_bytes: int
    widest_load: int | None = None  # Of global memory, in bytes.
    widest_store: int | None = None
    loading_bytes: int | None = None  # The most that one thread has in flight.


def _run_tool(name: str, *arguments: object) -> subprocess.CompletedProcess[str]:
    command = [shutil.which(name) or f"/usr/local/cuda/bin/{name}", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True)


def _most(pattern: str, log: str) -> int:
    return max(map(int, re.findall(rf"(\d+) {pattern}", log)), default=0)


def read_ptxas_log(log: str) -> dict[str, Resources]:
    """A spill in a function that a kernel calls counts as the kernel's."""
    return {
        section.partition("'")[0]: Resources(
            _most("registers", section),
            _most("bytes spill stores", section),
            _most("bytes stack", section),
            _most("bytes smem", section),
        )
        for section in log.split("Compiling entry function '")[1:]
    }


def widest_access(opcode: str, sass: str) -> int:
    """For the opcode LD or ST, with a global or a generic address."""
    return max(map(access_bytes, re.findall(rf"\b{opcode}G?\.E[.\w]*", sass)), default=0)


def _assemble(ptx: Path, entries: set[str], with_sass: bool) -> dict[str, Resources]:
    cubin = ptx.with_suffix(".cubin")
    options = ["-v", "-arch=sm_90", "--fmad=false", f"--entry={','.join(entries)}"]
    found = read_ptxas_log(_run_tool("ptxas", *options, "-o", cubin, ptx).stderr)
    if with_sass:
        for section in _run_tool("nvdisasm", "--print-code", cubin).stdout.split("\n.text.")[1:]:
            if used := found.get(section.partition(":")[0]):
                used.widest_load = widest_access("LD", section)
                used.widest_store = widest_access("ST", section)
                used.loading_bytes = bytes_in_flight(section)
    return found


def resources(launches: list[Launch], with_sass: bool) -> dict[Launch, Resources]:
    assembled = {
        ptx: _assemble(ptx, {each.entry for each in launches if each.ptx == ptx}, with_sass)
        for ptx in {launch.ptx for launch in launches}
    }
    return {launch: assembled[launch.ptx][launch.entry] for launch in launches}


def occupancy(launch: Launch, used: Resources) -> float:
    """The share of a multiprocessor's 64 warps that can be resident, for compute capability 9.0."""
    warps = math.ceil(launch.threads / 32)
    warps_by_registers = 4 * (16384 // (256 * math.ceil(used.registers / 8)))
    shared = 1024 + 128 * math.ceil((used.shared_bytes + launch.dynamic_shared_bytes) / 128)
    return min(32, min(64, warps_by_registers) // warps, 228 * 1024 // shared) * warps / 64


def kilobytes_in_flight(launch: Launch, used: Resources) -> float | None:
    """Of the loads of all the threads that are resident on a multiprocessor."""
    if used.loading_bytes is None:
        return None
    return used.loading_bytes * occupancy(launch, used) * 64 * 32 / 1024
