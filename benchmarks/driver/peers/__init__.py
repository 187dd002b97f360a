"""Each peer's usual way to compute a workload."""

import importlib
from dataclasses import dataclass

from driver.peers.peer import Absent, Peer, Setting

# The module, and the class in it.
_PEERS = {
    "onnxruntime": ("ort", "OnnxRuntime"),
    "numpy": ("arrays", "NumPy"),
    "torch": ("pytorch", "Eager"),
    "torch-exact": ("pytorch", "Exact"),
    "torch.compile": ("vision", "CompiledTails"),
    "torchvision": ("vision", "Torchvision"),
    "flashinfer": ("flash", "FlashInfer"),
    "cupy": ("arrays", "CuPy"),
    "jax": ("xla", "Jax"),
    "cub": ("cub", "Cub"),
}
NAMES = list(_PEERS)
ON_CPU = ["onnxruntime", "numpy"]
ON_GPU = [name for name in NAMES if name != "numpy"]


@dataclass
class Roster:
    present: dict[str, Peer]
    absent: dict[str, str]  # With the reason.


def gather_peers(names: list[str], setting: Setting) -> Roster:
    roster = Roster({}, {})
    for name in names:
        module, kind = _PEERS[name]
        try:
            roster.present[name] = getattr(importlib.import_module(f"{__name__}.{module}"), kind)(
                setting
            )
        except (ImportError, OSError, Absent) as reason:
            roster.absent[name] = str(reason).splitlines()[0]
    return roster
