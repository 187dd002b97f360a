"""card_worker.py TASK [NAME]...: one of the processes that check_card.py starts."""

import functools
import sys
from collections.abc import Callable

from card import models, soak, workloads
from card.sharing import Card
from driver import native
from driver.peers.peer import Setting

TASKS: dict[str, Callable[[list[str], Card, Setting], bool]] = {
    "soak": soak.soak,
    "workloads": workloads.beside_peers,
    "kernels": workloads.kernel_times,
    "models": models.whole_models,
    "compiled": functools.partial(models.whole_models, compiled=True),
    "sweeps": workloads.sweeps,
    "once": workloads.once,
}

if __name__ == "__main__":
    setting = Setting(gpu=True, threads=2, simulated=bool(native.simulator_counters()))
    sys.exit(0 if TASKS[sys.argv[1]](sys.argv[2:], Card(), setting) else 1)
