"""Whole model tails on the GPU: their results, and what a warm run costs by gpusim's counters."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from programs import HAS_CUDA, read_outputs, simulated_counters, winnow, write_data

pytestmark = pytest.mark.skipif(not HAS_CUDA, reason="built without CUDA")
TAILS = Path(__file__).parent / "tails"


def uniform(*shape):
    return np.random.default_rng(shape).random(shape, np.float32)


def integers(limit, count):
    return np.random.default_rng(count).integers(0, limit, count)


def boxes(*shape):
    low = uniform(*shape, 2)
    return np.concatenate([low, low + 0.5], axis=-1)


def recommender(batch):
    offsets = np.sort(integers(40, batch))
    weights = [uniform(30, 8), uniform(16, 12) - 0.4, uniform(16), uniform(16, 50)]
    return [integers(30, 40), offsets - offsets[0], uniform(batch, 4), *weights]


def ragged(*rows):
    return [uniform(12), np.array([0, 3, 3, 8, 12]), np.array(rows)]


# For each tail: host waits, launches and device copies together, and sets of inputs.
BUDGETS = {
    "detr": (1, 3, [[uniform(2, 30, 7), uniform(2, 30, 4), 600 * uniform(2, 2)]]),
    "retrieval": (1, 5, [[uniform(3, 8), uniform(200, 8), integers(10**9, 200)]]),
    "batched_nms": (1, 4, [[boxes(n), uniform(n), integers(3, n)] for n in (60, 0)]),
    "sampling": (1, 9, [[8 * uniform(2, 500), 0.5 + uniform(2, 1), uniform(2, 1)]]),
    "recommender": (1, 8, [recommender(3), recommender(33)]),
    "combined_nms": (1, 9, [[boxes(2, 40), peak * uniform(2, 40, 3)] for peak in (1, 0.2)]),
    "yolo": (1, 10, [[peak * uniform(1, 7, 150)] for peak in (1, 0.5)]),
    "ragged_gather": (2, 7, [ragged(2, 1, 0, 3, 2), ragged(1, 1)]),
}
CASES = [
    pytest.param(name, inputs, id=f"{name}-{n}")
    for name, (_, _, input_sets) in BUDGETS.items()
    for n, inputs in enumerate(input_sets)
]


def arguments(name, inputs, folder):
    return ["run", TAILS / f"{name}.onnxtxt", "--data", write_data(folder, "input", inputs)]


@pytest.mark.parametrize(("name", "inputs"), CASES)
def test_a_warm_run_keeps_to_its_budget(name, inputs, tmp_path):
    command = arguments(name, inputs, tmp_path)
    before, after = (simulated_counters(*command, "--repeat", n) for n in (4, 5))

    def warm(counter):
        return after[counter] - before[counter]

    waits, operations, _ = BUDGETS[name]
    assert warm("device_allocations") == 0
    assert warm("host_syncs") <= waits
    assert warm("launches") + warm("device_copies") <= operations


@pytest.mark.parametrize(("name", "inputs"), CASES)
def test_fusion_and_graphs_change_no_bit_of_the_right_result(name, inputs, tmp_path):
    command = [*arguments(name, inputs, tmp_path), "--repeat", 4, "--output-dir"]
    results = []
    for n, options in enumerate([[], ["--no-fusion", "--no-graphs"]]):
        run = winnow(*command, tmp_path / str(n), *options, device="cuda")
        assert run.returncode == 0, run.stderr
        results.append(read_outputs(tmp_path / str(n)))

    model = onnx.parser.parse_model((TAILS / f"{name}.onnxtxt").read_text())
    feeds = {port.name: value for port, value in zip(model.graph.input, inputs, strict=True)}
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    for fused, plain, wanted in zip(*results, expected, strict=True):
        assert fused.tobytes() == plain.tobytes()
        np.testing.assert_allclose(fused, wanted, rtol=1e-5, strict=True)
