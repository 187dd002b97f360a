"""One card, several processes: they prepare side by side, and each is timed alone."""

import contextlib
import fcntl
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from driver.peers.peer import Setting
from driver.timing import Entrant, Timer

RECORDS_VARIABLE = "WINNOW_CARD_RECORDS"


def record(kind: str, **fields: Any) -> None:
    """Appends a result at once, so that it outlasts a process that runs out of time."""
    with open(os.environ[RECORDS_VARIABLE], "ab", buffering=0) as file:
        file.write(json.dumps({"kind": kind} | fields).encode() + b"\n")


def records(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().splitlines() if line.endswith("}")]


class Card:
    """Made before a process's first use of the card, which it then shares except while timing."""

    def __init__(self) -> None:
        self._lock = os.open(os.environ[RECORDS_VARIABLE], os.O_RDONLY)
        fcntl.flock(self._lock, fcntl.LOCK_SH)

    @contextlib.contextmanager
    def _holding(self, mode: int) -> Iterator[None]:
        fcntl.flock(self._lock, mode)
        try:
            yield
        finally:
            fcntl.flock(self._lock, fcntl.LOCK_SH)

    def alone(self) -> contextlib.AbstractContextManager[None]:
        return self._holding(fcntl.LOCK_EX)

    def away(self) -> contextlib.AbstractContextManager[None]:
        """For work on the host, which others need not wait for."""
        return self._holding(fcntl.LOCK_UN)


class TurnTimer(Timer):
    def __init__(self, card: Card, setting: Setting, seconds: float) -> None:
        super().__init__(setting, seconds)
        self._card = card

    def medians(self, entrants: dict[str, Entrant]) -> dict[str, float]:
        with self._card.alone():
            return super().medians(entrants)
