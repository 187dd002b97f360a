"""What many one-op sessions cost a process, each by itself and on one Runtime."""

import argparse
import os
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import winnow
from driver.report import markdown

ROWS, COLUMNS = 64, 4096  # Enough for a run to start the worker threads.


def threads_and_bytes() -> tuple[int, int]:
    resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
    return len(os.listdir("/proc/self/task")), resident_pages * os.sysconf("SC_PAGE_SIZE")


def measure(is_shared: bool, count: int, threads: int, device: str) -> list[str]:
    graph = winnow.GraphBuilder(18)
    model = graph.build(y=-graph.input("x", np.float32, [ROWS, COLUMNS])).SerializeToString()
    x = np.ones((ROWS, COLUMNS), np.float32)
    winnow.InferenceSession(model, device, threads=1).run(None, {"x": x})  # Loads the libraries.
    before, start = threads_and_bytes(), time.process_time()
    runtime = winnow.Runtime(threads=threads) if is_shared else None
    sessions = []
    for _ in range(count):
        sessions.append(winnow.InferenceSession(model, device, threads=threads, runtime=runtime))
        sessions[-1].run(None, {"x": x})
    seconds, after = time.process_time() - start, threads_and_bytes()
    owners = [runtime] if runtime else sessions
    reserved = sum(owner.memory().device.reserved_bytes for owner in owners)
    sizes = (f"{size / 2**20:.1f}" for size in (after[1] - before[1], reserved))
    name = "On one runtime" if is_shared else "Each by itself"
    return [name, str(after[0] - before[0]), *sizes, f"{seconds / count * 1e6:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=100)
    parser.add_argument("--threads", type=int, default=4)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    if options.sessions < 1:
        parser.error("--sessions must be at least 1")
    rows = []
    for is_shared in False, True:
        with ProcessPoolExecutor(1) as fresh:
            arguments = is_shared, options.sessions, options.threads, options.device
            rows.append(fresh.submit(measure, *arguments).result())
    header = ["Sessions", "New threads", "Resident, MiB", "GPU pools, MiB", "Load and run, us each"]
    print(markdown(header, rows), end="")


if __name__ == "__main__":
    main()
