"""FlashInfer's radix top-k, in its deterministic mode."""

import flashinfer
from flashinfer.topk import TopKTieBreak, top_k

from driver.native import Workload
from driver.peers.peer import Absent, Call, Setting
from driver.peers.pytorch import TorchPeer, to_host

_MOST_TIE_BROKEN_K = 2048


class FlashInfer(TorchPeer):
    def __init__(self, setting: Setting) -> None:
        if not setting.on_card:
            raise Absent("it needs a card")
        super().__init__(setting)
        self.version = str(flashinfer.__version__)

    def prepare(self, workload: Workload) -> Call | None:
        data = workload.inputs[0]
        if workload.family != "TopK" or data.ndim != 2 or workload.integer("axis") not in (-1, 1):
            return None
        (rows,), k = self._inputs(workload), workload.integer("k")
        # Beyond this k its results repeat, but a tie need not go to the lower index.
        breaks_ties = k <= _MOST_TIE_BROKEN_K
        ties = TopKTieBreak.SMALL if breaks_ties else TopKTieBreak.NONE
        return Call(
            lambda: top_k(rows, k, sorted=True, deterministic=True, tie_break=ties),
            to_host,
            weaker=not breaks_ties,
        )
