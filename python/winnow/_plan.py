"""What a run does for given inputs. The fields are those of `winnow plan --json`."""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class PlannedNode:
    name: str
    op: str
    place: Literal["cpu", "cuda", "host"]  # "host" is settled while the run is planned.
    reason: str
    region: int  # Connected GPU nodes share one; -1 for the others.
    depth: int  # How many If, Loop and Scan nodes enclose it.
    executions: int
    inputs: list[str]
    outputs: list[str]
    sources: list[str]  # The model's nodes that it stands for.


@dataclass(frozen=True)
class PlannedTransfer:
    value: str
    bytes: int


@dataclass(frozen=True)
class PlannedLaunch:
    kernel: str
    nodes: list[str]


@dataclass(frozen=True)
class PlannedSegment:
    """GPU work that is enqueued in one go, and then waited for."""

    uploads: list[PlannedTransfer]
    launches: list[PlannedLaunch]
    downloads: list[PlannedTransfer]
    arena_bytes: int
    wait_node: str  # Empty for the wait at the end.
    wait_reason: str


@dataclass(frozen=True)
class Plan:
    nodes: list[PlannedNode]
    segments: list[PlannedSegment]
    replayable: bool  # Whether it is one segment, with no work on the host.
    incomplete: str  # Why planning stopped early, if it did.

    @property
    def waits(self) -> int:
        return len(self.segments)

    @property
    def launches(self) -> int:
        return sum(len(segment.launches) for segment in self.segments)


def plan_from_tuples(nodes: Any, segments: Any, replayable: bool, incomplete: str) -> Plan:
    planned_segments = [
        PlannedSegment(
            [PlannedTransfer(*upload) for upload in uploads],
            [PlannedLaunch(*launch) for launch in launches],
            [PlannedTransfer(*download) for download in downloads],
            *rest,
        )
        for uploads, launches, downloads, *rest in segments
    ]
    return Plan([PlannedNode(*node) for node in nodes], planned_segments, replayable, incomplete)
