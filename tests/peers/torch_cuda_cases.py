"""winnow.torch on CUDA tensors. gpusim also faults on any access that no stream orders."""

import runpy
import sys

import pytest
import torch
import torch_on_gpusim as simulated
import winnow
import winnow.torch as wt
from cuda_calls import Graph, Stream, current_device
from programs import ROOT, parse_model
from torch.testing import assert_close

torch.manual_seed(0)
X = torch.randint(0, 4, (5, 6, 7)).float()
INDEX = torch.tensor([4, 0, 4, 1, 0, 4])
CORNERS = torch.rand(90, 2) * 40
BOXES, SCORES = torch.cat([CORNERS, CORNERS + 20], 1), torch.randint(0, 30, (90,)).float()
LABELS = torch.randint(3, (90,))

NEVER_WAIT = {
    "topk": (lambda x: wt.topk(x, 3, 1), X),
    "topk_half": (lambda x: wt.topk(x, 2, largest=False), X.bfloat16()),
    "cumsum": (lambda x: wt.cumsum(x, -1), X),
    "cumsum_bool": (lambda x: wt.cumsum(x, 0), X.bool()),
    "index_add": (lambda x, index: wt.index_add(x, 1, index, x), X, INDEX),
    "sample": (
        lambda logits, seed, mask: wt.sample(
            logits, seed=seed, offset=3, p=0.9, mask=mask, logprobs=2
        ),
        X,
        INDEX[:5],
        torch.tensor([[1], [6], [-1], [85], [96]], dtype=torch.int32),
    ),
    "nonzero_padded": (lambda x: (*wt.nonzero_padded(x, 20), *wt.nonzero_padded(x)), X),
    "nms_padded": (lambda *given: wt.nms_padded(*given, 0.5, 40), BOXES, SCORES),
    "batched_padded": (
        lambda *given: wt.batched_nms_padded(*given, 0.5, 70, 3),
        BOXES,
        SCORES,
        LABELS,
    ),
}
WAIT = {
    "nonzero": (wt.nonzero, X),
    "nonzero_of_zeros": (wt.nonzero, X * 0),
    "nms": (lambda *given: wt.nms(*given, 0.5), BOXES, SCORES),
    "nms_of_nothing": (lambda *given: wt.nms(*given, 0.5), BOXES[:0], SCORES[:0]),
    "batched": (lambda *given: wt.batched_nms(*given, 0.5), BOXES, SCORES, LABELS),
}
PICK = parse_model("g (float[5, 6, 7] x, int64[m] i) => (float[m, 6, 7] y) { y = Gather(x, i) }")


def tensors(result):
    return list(result) if isinstance(result, tuple) else [result]


def assert_same(on_gpu, on_cpu):
    for ours, expected in zip(tensors(on_gpu), tensors(on_cpu), strict=True):
        assert ours.is_cuda and ours.data_ptr() in (0, *simulated.blocks)
        assert_close(ours.cpu(), expected, rtol=0, atol=0)


def reversed_strides(tensor):
    order = list(range(tensor.ndim))[::-1]
    return tensor.permute(order).contiguous().to("cuda:0").permute(order)


@pytest.fixture(autouse=True)
def stream():
    simulated.streams[0] = Stream()
    yield simulated.streams[0]
    wt.empty_cache()


@pytest.mark.parametrize("name", NEVER_WAIT | WAIT)
def test_the_gpu_gives_the_cpus_bits_in_pytorchs_memory(name):
    function, *inputs = (NEVER_WAIT | WAIT)[name]
    for upload in lambda tensor: tensor.to("cuda:0"), reversed_strides:
        assert_same(function(*map(upload, inputs)), function(*inputs))


@pytest.mark.parametrize("name", NEVER_WAIT)
def test_a_graph_captures_it_cold_and_replays_it_on_new_inputs(name, stream):
    function, *inputs = NEVER_WAIT[name]
    on_gpu, graph = [tensor.to("cuda:0") for tensor in inputs], Graph()
    with graph.capture(stream):
        outputs = function(*on_gpu)
    for _ in range(2):
        inputs = [tensor.roll(1) if tensor.ndim != 2 else tensor.flip(0) for tensor in inputs]
        for to, tensor in zip(on_gpu, inputs, strict=True):
            to.copy_(tensor)
        graph.launch(stream)
        assert_same(outputs, function(*inputs))
    graph.destroy()


def test_a_graph_refuses_a_size_that_depends_on_the_data(stream):
    x, graph = X.to("cuda:0"), Graph()
    with graph.capture(stream), pytest.raises(winnow.InvalidArgument, match="cannot capture"):
        wt.nonzero(x)
    graph.destroy()
    assert_same(wt.nonzero(x), torch.nonzero(X))


def test_a_small_result_does_not_keep_its_upper_bound():
    x = torch.eye(30).to("cuda:0")
    assert simulated.blocks[wt.nonzero(x).data_ptr()].shape == (30 * 2 * 8,)


def test_calls_in_flight_share_their_scratch():
    source, index = torch.ones(3, 1 << 16, dtype=torch.float64), torch.tensor([0, 1])
    arguments = source.T.contiguous().to("cuda:0"), 1, index.to("cuda:0"), source[:2].T.to("cuda:0")
    sums = [wt.index_add(*arguments) for _ in range(2)]
    pool = wt.runtime().memory().device
    assert pool.used_bytes < 1 << 20 <= pool.peak_bytes
    for each in sums:
        assert_same(each, torch.index_add(source.T, 1, index, source[:2].T).contiguous())


def test_cumsum_widens_halves_under_autocast_as_pytorchs_does():
    torch.set_autocast_enabled("cuda", True)
    try:
        sums = wt.cumsum(X.half().to("cuda:0"), 0)
    finally:
        torch.set_autocast_enabled("cuda", False)
    assert_same(sums, X.cumsum(0))


def test_calls_chain_on_the_current_stream_of_the_tensors_gpu():
    for gpu in 0, 1:
        sums = wt.cumsum(wt.topk(X.to(f"cuda:{gpu}"), 3).values, 0)
        assert sums.get_device() == gpu and current_device() == 0
        assert_same(sums, torch.cumsum(torch.topk(X, 3).values, 0))
    with pytest.raises(winnow.InvalidArgument, match="on GPU 1, but the call runs on GPU 0"):
        wt.nms(BOXES.to("cuda:0"), SCORES.to("cuda:1"), 0.5)
    with pytest.raises(winnow.InvalidArgument, match="on GPU 0, but the call runs on the CPU"):
        wt.nms(BOXES, SCORES.to("cuda:0"), 0.5)


@pytest.mark.parametrize("bad", [6, -1])
@pytest.mark.parametrize("later_call", [wt.synchronize, lambda: wt.topk(X.to("cuda:0"), 1)])
def test_a_bad_index_is_raised_once_by_a_later_call(bad, later_call):
    x, index = X.to("cuda:0"), torch.tensor([0, 1, bad, 3, 4, 5]).to("cuda:0")
    wt.index_add(x, 1, index, x)
    with pytest.raises(winnow.InvalidArgument, match=f"earlier call.*index {bad} ") as raised:
        later_call()
    assert raised.value.value == bad
    assert_same(wt.index_add(x, 1, INDEX.to("cuda:0"), x), torch.index_add(X, 1, INDEX, X))
    wt.synchronize()


def test_a_bad_index_in_a_replayed_graph_is_raised(stream, caplog):
    x, index, graph = X.to("cuda:0"), INDEX.to("cuda:0"), Graph()
    with graph.capture(stream):
        sums = wt.index_add(x, 1, index, x)
    for given in INDEX + 5, INDEX:
        index.copy_(given)
        graph.launch(stream)
    with pytest.raises(winnow.InvalidArgument, match="launches of a CUDA graph failed"):
        wt.synchronize()
    assert "index 9" in caplog.text
    assert_same(sums, torch.index_add(X, 1, INDEX, X))
    graph.destroy()


@pytest.mark.parametrize("from_session", [False, True])
def test_a_module_runs_where_its_inputs_are(from_session):
    module = wt.Module(winnow.InferenceSession(PICK, "cuda") if from_session else PICK, "cuda:0")
    x = X.to("cuda:0")
    for index in INDEX, INDEX.to("cuda:0"):
        assert_same(module(x, index), X[INDEX])
    assert_close(module(X, INDEX), X[INDEX])
    module(x, (INDEX + 1).to("cuda:0"))
    with pytest.raises(winnow.InvalidArgument, match="index 5"):
        wt.synchronize()


def test_the_benchmark_of_calls_runs(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", "--rounds=1"])
    monkeypatch.setattr(simulated, "recycled", None)  # It sets this.
    runpy.run_path(str(ROOT / "tests/peers/torch_calls_on_gpusim.py"))
    assert "| `nms_padded` |" in capsys.readouterr().out
