"""Compares winnow's time and peak memory with ONNX Runtime's, on whole models on the CPU.

Each runtime gets a process of its own for each round, and the rounds alternate. The time is the
best round's median. ONNX Runtime's memory leaves out what Python and NumPy take.
"""

import argparse
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LIGHT_MODELS = ["resnet50", "squeezenet", "inception_v1"]
WARM_UP_RUNS = 3


@dataclass
class Figures:
    milliseconds: float
    megabytes: float


def light_models() -> list[Path]:
    # Not imported, since a child's peak memory starts from its parent's.
    package = importlib.util.find_spec("onnx")
    assert package is not None and package.origin is not None, "onnx is not installed"
    folder = Path(package.origin).parent / "backend/test/data/light"
    return [folder / f"light_{name}.onnx" for name in LIGHT_MODELS]


def time_peer(model: Path, threads: int, runs: int) -> float:
    import numpy
    import onnxruntime  # type: ignore[import-untyped, unused-ignore]

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    random = numpy.random.default_rng(0)
    if (saved := model.with_suffix(".npz")).exists():
        feeds = dict(numpy.load(saved))
    else:
        feeds = {x.name: random.random(x.shape, numpy.float32) for x in session.get_inputs()}
    times = []
    for _ in range(WARM_UP_RUNS + runs):
        start = time.perf_counter()
        session.run(None, feeds)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[WARM_UP_RUNS:])


def run_child(*command: object) -> tuple[bytes, float]:
    """Its output, and its peak resident megabytes."""
    with subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE) as child:
        assert child.stdout is not None
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit(f"{command[0]} failed on {command[2]}")
    return output, usage.ru_maxrss / 1024


def measure(commands: list[list[object]], rounds: int) -> list[Figures]:
    results = [[run_child(*command) for command in commands] for _ in range(rounds)]
    return [
        Figures(
            min(json.loads(output)["median_ms"] for output, _ in each),
            max(megabytes for _, megabytes in each),
        )
        for each in zip(*results, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models",
        nargs="*",
        type=Path,
        help="with inputs in NAME.npz, or else floats of fixed shape",
    )
    parser.add_argument("--winnow", type=Path, default=ROOT / "build/bin/winnow")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--runs", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peer", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.peer:
        print(
            json.dumps({"median_ms": time_peer(options.models[0], options.threads, options.runs)})
        )
        return

    _, python_megabytes = run_child(sys.executable, "-c", "import numpy")
    print("| Model | winnow ms | ORT ms | Ratio | winnow MB | ORT MB | Ratio |")
    print("| --- " * 7 + "|")
    for model in options.models or light_models():
        common = [model, "--threads", options.threads, "--runs", options.runs]
        saved = model.with_suffix(".npz")
        inputs = ["--input", saved] if saved.exists() else []
        ours, peers = measure(
            [
                [options.winnow, "bench", *common, *inputs, "--device", "cpu", "--json"],
                [sys.executable, __file__, *common, "--peer"],
            ],
            options.rounds,
        )
        peers.megabytes -= python_megabytes
        print(
            f"| {model.stem} | {ours.milliseconds:.3g} | {peers.milliseconds:.3g} "
            f"| {ours.milliseconds / peers.milliseconds:.2f} | {ours.megabytes:.0f} "
            f"| {peers.megabytes:.0f} | {ours.megabytes / peers.megabytes:.2f} |"
        )


if __name__ == "__main__":
    main()
