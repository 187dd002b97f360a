"""The ops as PyTorch's machinery sees them: opcheck, gradients, torch.compile, and modules."""

import copy
import runpy
import subprocess
import sys

import pytest
import torch
import winnow
import winnow.torch as wt
from documented import snippets, write_tail
from programs import ROOT, parse_model
from torch.testing import assert_close

OPS = torch.ops.winnow
INDEX = torch.tensor([2, 0, 2])
BOXES = torch.tensor([[0.0, 0, 10, 10], [0, 1, 10, 11], [20, 20, 30, 30]])
SCORES = torch.tensor([0.8, 0.9, 0.7])
PICK = """g (float[n, 4] x, int64[m] i) => (float[m, 4] rows, int64[1, found] where) {
    rows = Gather(x, i) where = NonZero(i) }"""


def leaf(*shape):
    generator = torch.Generator().manual_seed(0)
    return torch.randn(shape, dtype=torch.float64, generator=generator).requires_grad_()


@pytest.mark.parametrize(
    ("op", "arguments"),
    [
        (OPS.topk, (leaf(3, 5).T, 2, 0, True)),
        (OPS.cumsum, (leaf(3, 5).T, 1, False)),
        (OPS.cumsum, (INDEX.int(), 0, True)),
        (OPS.index_add, (leaf(4, 3).T, 0, INDEX, leaf(3, 4))),
        (OPS.nonzero, (leaf(3, 5).T,)),
        (OPS.nonzero_padded, (leaf(3, 5), 4, -1)),
        (OPS.nms, (BOXES, SCORES, 0.5)),
        (OPS.nms_padded, (BOXES, SCORES, 0.5, 4)),
        (OPS.batched_nms, (BOXES, SCORES, INDEX, 0.5)),
        (OPS.batched_nms_padded, (BOXES, SCORES, INDEX, 0.5, 4, 3)),
    ],
)
def test_opcheck(op, arguments):
    arguments = [
        each.detach().requires_grad_(each.requires_grad) if torch.is_tensor(each) else each
        for each in arguments
    ]
    assert set(torch.library.opcheck(op.default, arguments).values()) == {"SUCCESS"}


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (lambda x: wt.topk(x.T, 2, 0, False).values, [leaf(3, 5)]),
        (lambda x: wt.topk(x, 1).values, [leaf()]),
        (lambda x: wt.cumsum(x, 1), [leaf(3, 5)]),
        (lambda x, y: wt.index_add(x, 1, INDEX, y, alpha=0.5), [leaf(2, 4), leaf(2, 3)]),
        (lambda x, y: wt.index_add(x, 0, INDEX[1], y), [leaf(), leaf()]),
    ],
)
def test_first_and_second_gradients(function, inputs):
    assert torch.autograd.gradcheck(function, inputs)
    assert torch.autograd.gradgradcheck(function, inputs)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_gradients_pass_through_vmap_and_reach_either_operand():
    x, fixed = leaf(3, 5), leaf(3, 5).detach()
    for work in (
        lambda ops: torch.vmap(lambda row: ops.cumsum(row, 0))(x),
        lambda ops: ops.index_add(fixed, 0, INDEX, x),
        lambda ops: ops.index_add(x, 0, INDEX, fixed),
    ):
        assert_close(*(torch.autograd.grad(work(ops).square().sum(), x) for ops in (wt, torch)))


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_compiled_function_is_one_graph_with_pytorchs_results_and_gradients(dynamic):
    def nucleus(ops, x):
        top = ops.topk(x, 3)
        sums = ops.cumsum(top.values, -1)
        return ops.index_add(x.T, 0, top.indices[0], sums.T, alpha=2)

    compiled = torch.compile(nucleus, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    for x in leaf(4, 6), leaf(5, 7):
        ours, theirs = compiled(wt, x), nucleus(torch, x)
        assert_close(ours, theirs)
        assert_close(*(torch.autograd.grad(each.square().sum(), x) for each in (ours, theirs)))


def test_sizes_that_depend_on_data_compile_padded_or_not():
    def detect(boxes, scores, labels):
        padded = wt.batched_nms_padded(boxes, scores, labels, 0.5, 4, 3)
        return (
            boxes[wt.nms(boxes, scores, 0.5)],
            wt.batched_nms(boxes, scores, labels, 0.5),
            wt.nonzero(labels, as_tuple=True),
            padded.indices + padded.count,
            *wt.nms_padded(boxes, scores, 0.5, 4),
            *wt.nonzero_padded(boxes),
        )

    compiled = torch.compile(detect, fullgraph=True, backend="aot_eager")
    assert_close(compiled(BOXES, SCORES, INDEX), detect(BOXES, SCORES, INDEX))


def test_padded_ops_and_gradients_work_on_the_meta_device():
    boxes, scores = BOXES.to("meta"), SCORES.to("meta").requires_grad_()
    assert wt.nms_padded(boxes, scores, 0.5, 7).indices.shape == (7,)
    assert torch.autograd.grad(wt.topk(scores, 2).values.sum(), scores)[0].shape == (3,)


@pytest.mark.parametrize("from_session", [False, True])
def test_a_module_takes_tensors_by_position_or_name(from_session):
    model = parse_model(PICK)
    module = copy.deepcopy(wt.Module(winnow.InferenceSession(model) if from_session else model))
    x = leaf(4, 3).float().T
    expected = x.detach()[INDEX], torch.nonzero(INDEX).T
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    for outputs in module(x, INDEX), module(i=INDEX, x=x), compiled(x, i=INDEX):
        assert_close(outputs, expected)
        assert not outputs[0].requires_grad
    for inputs, message in [((x,), "takes the inputs x, i"), ((x, INDEX + 1), "index 3")]:
        with pytest.raises(winnow.InvalidArgument, match=message):
            module(*inputs)


def test_a_module_keeps_to_its_own_limits():
    module = wt.Module(parse_model(PICK), host_memory=4096)
    with pytest.raises(winnow.LimitExceeded, match="limit of 4096"):
        module(torch.ones(3, 4), INDEX.repeat(100))


def test_a_module_refuses_what_is_no_tensor():
    with pytest.raises(winnow.InvalidModel, match="'x' is no tensor"):
        wt.Module(parse_model("g (string[1] x) => (string[1] y) { y = Identity(x) }"))


def test_pytorch_stays_optional():
    script = """import sys, winnow
assert "torch" not in sys.modules
sys.modules["torch"] = None
try:
    import winnow.torch
except winnow.MissingDependency as error:
    print(error)"""
    assert "needs PyTorch" in subprocess.check_output([sys.executable, "-c", script], text=True)


def test_the_guides_snippets_run(tmp_path, monkeypatch):
    write_tail(tmp_path)
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(snippets("pytorch.md", "python")), names)
    assert names["kept"].tolist() == [1, 2]
    assert_close(names["survivors"], BOXES[1:])


@pytest.mark.parametrize("name", ["torch_calls", "torch_ops"])
def test_the_benchmarks_run(name, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.setattr(sys, "argv", ["", "--rounds=1"])
    runpy.run_module(name, run_name="__main__")
    assert "| `batched_nms` |" in capsys.readouterr().out
