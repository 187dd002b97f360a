"""What a warm CPU run of a one-node model costs from Python, in winnow and in ONNX Runtime."""

import time
import timeit
from functools import partial

import numpy as np
import onnx
import onnxruntime
import winnow
from driver.report import markdown

HEADER = '<ir_version: 10, opset_import: ["": 18]>'
FEEDS = {"x": np.arange(8, dtype=np.float32), "i": np.array([3, 0])}
GRAPHS = {
    "Neg": "g (float[8] x) => (float[8] y) { y = Neg(x) }",
    "Gather": "g (float[8] x, int64[2] i) => (float[2] y) { y = Gather(x, i) }",
}
RUNS, ROUNDS = 2000, 25


def main() -> None:
    rows = []
    for name, graph in GRAPHS.items():
        model = onnx.parser.parse_model(HEADER + graph).SerializeToString()
        ours = winnow.InferenceSession(model, "cpu")
        peer = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
        feeds = {port.name: FEEDS[port.name] for port in ours.get_inputs()}
        np.testing.assert_array_equal(ours.run(None, feeds), peer.run(None, feeds))
        # Naming the output is the faster way to call ONNX Runtime.
        timers = [
            timeit.Timer(partial(session.run, ["y"], feeds), timer=time.thread_time)
            for session in (ours, peer)
        ]
        best = np.min([[timer.timeit(RUNS) for timer in timers] for _ in range(ROUNDS)], axis=0)
        rows.append([name, *(f"{seconds / RUNS * 1e6:.2f}" for seconds in best)])
    print(markdown(["Op", "winnow, us", "ORT, us"], rows), end="")


if __name__ == "__main__":
    main()
