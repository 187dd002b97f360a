"""Measures one workload: winnow, each peer and the floor."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from driver import native
from driver.agreement import disagreement
from driver.peers.peer import Call, Peer, Setting
from driver.timing import Entrant, Timer, Work


@dataclass
class PeerResult:
    seconds: float
    speedup: float  # winnow's over this peer, with both on the same clock.
    weaker: bool
    by_host: bool
    latency: float | None = None


@dataclass
class Row:
    name: str
    family: str
    parameters: dict[str, str]
    compulsory_bytes: int
    seconds: float
    floor: float
    peers: dict[str, PeerResult] = field(default_factory=dict)
    dropped: dict[str, str] = field(default_factory=dict)  # Peers that failed, with the reason.
    latency: float | None = None  # On a GPU: from the call until the card is idle.

    @staticmethod
    def of(fields: dict[str, Any]) -> "Row":
        """The inverse of dataclasses.asdict."""
        peers = {name: PeerResult(**peer) for name, peer in fields["peers"].items()}
        return Row(**fields | {"peers": peers})

    def best_peer(self) -> tuple[str, PeerResult] | None:
        """The fastest of those that give the same guarantees."""
        equals = [(name, result) for name, result in self.peers.items() if not result.weaker]
        return min(equals, key=lambda peer: peer[1].speedup, default=None)


def copy_of(compulsory_bytes: int, on_gpu: bool) -> Work:
    """A copy that moves as many bytes, half of them each way."""
    size = max(compulsory_bytes // 2, 1)
    if on_gpu:
        to, source = native.DeviceBuffer(size), native.DeviceBuffer(size)
        return lambda: to.copy_from(source)
    host_to, host_source = np.ones(size, np.uint8), np.ones(size, np.uint8)
    return lambda: np.copyto(host_to, host_source)


def _checked_calls(
    workload: native.Workload, peers: dict[str, Peer]
) -> tuple[dict[str, Call], dict[str, str]]:
    calls, dropped = {}, {}
    for name, peer in peers.items():
        try:
            call = peer.prepare(workload)
            if call is None:
                continue
            if how := disagreement(workload, call.outputs(call.run())):
                dropped[name] = f"differs in {how}"
            else:
                calls[name] = call
        except Exception as error:  # One peer's gap must not cost the rest of the run.
            first_line = str(error).strip().partition("\n")[0]
            dropped[name] = f"{type(error).__name__}: {first_line[:160]}"
    return calls, dropped


def measure(name: str, spec: str, peers: dict[str, Peer], setting: Setting, timer: Timer) -> Row:
    return measure_workload(name, native.Workload(spec), peers, setting, timer)


def measure_workload(
    name: str, workload: native.Workload, peers: dict[str, Peer], setting: Setting, timer: Timer
) -> Row:
    runner = native.Runner(workload, "cuda" if setting.gpu else "cpu", setting.threads)
    runner.check()
    calls, dropped = _checked_calls(workload, peers)
    compulsory = workload.compulsory_bytes(setting.gpu)

    entrants = {"winnow": Entrant(runner.run), "copy": Entrant(copy_of(compulsory, setting.gpu))}
    if setting.gpu:
        entrants["launch"] = Entrant(native.harness().bind("card_launch_nothing"))
    for peer, call in calls.items():
        entrants[peer] = Entrant(call.run, by_host=setting.gpu and call.own_stream)
    for each in ["winnow", *calls] if setting.gpu else []:
        if not entrants[each].by_host:
            entrants[f"{each} by host"] = Entrant(entrants[each].work, by_host=True)
    times = timer.medians(entrants)

    floor = max(times["copy"], times.get("launch", 0))
    row = Row(name, workload.family, workload.parameters, compulsory, times["winnow"], floor)
    row.dropped, row.latency = dropped, times.get("winnow by host")
    for peer, call in calls.items():
        by_host = entrants[peer].by_host
        speedup = times[peer] / times["winnow by host" if by_host else "winnow"]
        latency = times[peer] if by_host else times.get(f"{peer} by host")
        row.peers[peer] = PeerResult(times[peer], speedup, call.weaker, by_host, latency)
    return row
