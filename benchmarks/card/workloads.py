"""The workloads of workloads.txt and the sweeps of sweeps.txt, for a process's share of them."""

import ctypes
import dataclasses
import importlib
from collections import defaultdict

from driver import compare, native, peers, sweep, table
from driver.peers.peer import Setting
from driver.timing import Work

from card.sharing import Card, TurnTimer, record

_SECONDS = 0.015  # For each entrant.
_TRACED_RUNS = 5
_TRACED_PEERS = ["torch", "torch-exact", "torchvision", "cub"]


def _make(name: str, card: Card, setting: Setting, with_answer: bool = False) -> native.Workload:
    (listing,) = table.workloads(f"^{name}$")
    with card.away():
        workload = native.Workload(listing.simulated if setting.simulated else listing.gpu)
        if with_answer:
            workload.expected()
    return workload


def beside_peers(names: list[str], card: Card, setting: Setting) -> bool:
    roster = peers.gather_peers(["onnxruntime"] if setting.simulated else peers.ON_GPU, setting)
    versions = {name: peer.version for name, peer in roster.present.items()}
    record("peers", versions=versions, absent=roster.absent)
    timer, right = TurnTimer(card, setting, _SECONDS), True
    for name in names:
        try:
            workload = _make(name, card, setting, with_answer=True)
            row = compare.measure_workload(name, workload, roster.present, setting, timer)
            record("workload", row=dataclasses.asdict(row))
        except native.HarnessError as error:
            print(f"winnow failed on {name}: {error}")
            right = False
        if "torch" in roster.present:  # Or each process would keep its largest workload's memory.
            importlib.import_module("torch").cuda.empty_cache()
    return right


def _trace(work: Work, stopwatch: native.Stopwatch) -> dict[str, float]:
    """The seconds that each kernel or copy runs in one call, by PyTorch's profiler."""
    from torch.profiler import ProfilerActivity, profile

    with profile(activities=[ProfilerActivity.CUDA]) as trace:
        for _ in range(_TRACED_RUNS):
            stopwatch.time(work, by_host=True)
    seconds: dict[str, float] = defaultdict(float)
    for event in trace.events():
        is_flush = "read_zeros" in event.name
        if event.device_type.name == "CUDA" and not is_flush:
            seconds[event.name] += event.device_time / 1e6 / _TRACED_RUNS
    return seconds


def kernel_times(names: list[str], card: Card, setting: Setting) -> bool:
    """In processes of their own, since a profiler slows every later launch."""
    roster, stopwatch = peers.gather_peers(_TRACED_PEERS, setting), native.Stopwatch()
    for name in names:
        workload = _make(name, card, setting)
        works: dict[str, Work] = {"winnow": native.Runner(workload, "cuda").run}
        for peer_name, peer in roster.present.items():
            try:
                if call := peer.prepare(workload):
                    call.run()
                    works[peer_name] = call.run
            except Exception as error:  # The stage before this one has reported it.
                print(f"{peer_name} on {name}: {error}")
        for _ in range(3):
            stopwatch.time(works["winnow"], by_host=True)
        with card.alone():
            traces = {entrant: _trace(work, stopwatch) for entrant, work in works.items()}
        record("kernels", name=name, seconds=traces)
    return True


def sweeps(entries: list[str], card: Card, setting: Setting) -> bool:
    timer = TurnTimer(card, setting, _SECONDS / 3)
    for each in sweep.sweeps():
        if each.entry in entries:
            record("sweep", outcome=dataclasses.asdict(sweep.measure(each, timer)))
    return True


def once(names: list[str], card: Card, setting: Setting) -> bool:
    """One warm run, for Nsight Compute."""
    runtime = ctypes.CDLL("libcudart.so.13")
    for name in names:
        runner = native.Runner(_make(name, card, setting), "cuda")
        runner.run()
        with card.alone():
            runtime.cudaProfilerStart()
            runner.run()
            runtime.cudaDeviceSynchronize()
            runtime.cudaProfilerStop()
    return True
