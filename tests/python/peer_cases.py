"""Tensors that pass to and from the real PyTorch and JAX. The GPU bundle runs these on a card."""

import os

import numpy as np
import pytest
import winnow
from programs import parse_model

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")

NEGATE = "g (float[n] x) => (float[n] y) { y = Neg(x) }"
BUSY_CYCLES = 200_000_000


def load(graph):
    return winnow.InferenceSession(parse_model(graph), "cuda")


def filled(value):
    return torch.full((1 << 20,), value, dtype=torch.float32, device="cuda")


def test_an_output_outlasts_a_side_streams_read():
    session, side, first, second = load(NEGATE), torch.cuda.Stream(), filled(1), filled(2)
    kept = torch.empty_like(first)
    (output,) = session.enqueue({"x": first}).wait()
    with torch.cuda.stream(side):
        shared = torch.from_dlpack(output)
        torch.cuda._sleep(BUSY_CYCLES)
        kept.copy_(shared)
    del output, shared
    session.enqueue({"x": second}).wait()
    side.synchronize()
    assert (kept == -1).all()


@pytest.mark.parametrize("same_stream", [False, True])
def test_warming_up_and_capturing(same_stream):
    session, warm, x, graph = load(NEGATE), torch.cuda.Stream(), filled(1), torch.cuda.CUDAGraph()

    def negate():
        run = session.enqueue({"x": x}, torch.cuda.current_stream())
        return torch.from_dlpack(run.outputs[0])

    warm.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(warm):
        for _ in range(3):
            y = negate()
    with torch.cuda.graph(graph, stream=warm if same_stream else None):
        y = negate()
    x.fill_(3)
    graph.replay()
    assert (y == -3).all()


def test_trimming_gives_the_driver_its_memory_back():
    session = load(NEGATE)
    session.run(None, {"x": np.ones(32 << 20, np.float32)})
    session.trim()
    assert session.memory().device.reserved_bytes == 0


def test_jax_takes_outputs_and_their_shapes():
    jax = pytest.importorskip("jax")
    graph = """g (float[n] x, bool[n] c, bool[n] d) => (float[a] y, float[b] z) {
        y = Compress(x, c)
        z = Compress(x, d) }"""
    x = np.arange(8, dtype=np.float32)
    run = load(graph).enqueue({"x": x, "c": x < 3, "d": x > 2})
    with jax.enable_x64():
        lengths = [int((jax.dlpack.from_dlpack(shape) + 0)[0]) for shape in run.actual_shapes]
    assert lengths == [3, 5]
    assert (jax.dlpack.from_dlpack(run.outputs[1]) + 0)[:5].tolist() == [3, 4, 5, 6, 7]
