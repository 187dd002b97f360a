"""winnow.torch.sample, beside the NumPy statement and PyTorch's own ops."""

import runpy
import sys

import pytest
import torch
import winnow
import winnow.torch as wt
from documented import snippets
from programs import ROOT
from sampler_statement import assert_drawn, assert_logprobs, requests
from torch.testing import assert_close

LOGITS = torch.randn(5, 40, generator=torch.Generator().manual_seed(0))


def as_tensors(batch):
    return {name: torch.from_numpy(array) for name, array in batch.items()}


def assert_same(actual, expected):
    assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_every_control_has_its_meaning(dtype):
    batch = requests(24, 500)
    given = as_tensors(batch)
    given["logits"] = given["logits"].to(dtype).T.contiguous().T.requires_grad_()
    given |= {name: given[name].int() for name in ("k", "prompt_tokens")}
    batch["logits"] = given["logits"].detach().float().numpy()
    tokens, probabilities, *logprobs = (each.numpy() for each in wt.sample(**given, logprobs=4))
    assert_drawn(batch, tokens, probabilities)
    assert_logprobs(batch["logits"], 4, tokens, *logprobs)


@pytest.mark.parametrize("count", [0, 3, 41])
def test_logprobs_are_pytorchs(count):
    drawn = wt.sample(LOGITS.expand(2, -1, -1).transpose(0, 1), temperature=0, logprobs=count)
    expected = LOGITS.log_softmax(-1)
    assert_same(drawn.tokens, LOGITS.argmax(-1))
    assert_close(drawn.token_logprobs, expected.amax(-1))
    top = tuple(expected.topk(min(count, 40))) if count else (None, None)
    assert_close((drawn.top_logprobs, drawn.top_tokens), top)


def test_a_number_serves_all_rows():
    numbers = {"temperature": 2, "k": 9, "p": 0.9, "min_p": 0.1, "offset": 3}
    tensors = {name: torch.full((5,), value) for name, value in numbers.items()}
    for seed in 7, -7:
        expected = wt.sample(LOGITS, seed=torch.full((5,), seed), **tensors)
        assert_same(wt.sample(LOGITS, seed=seed % 2**64, **numbers), expected)


def test_by_default_it_follows_softmax_with_pytorchs_generator():
    draws, logits = 20_000, LOGITS.flatten()[:70] / 2
    torch.manual_seed(1)
    first, second = (wt.sample(logits.expand(draws, -1)) for _ in range(2))
    torch.manual_seed(1)
    assert_same(wt.sample(logits.expand(draws, -1)), first)
    assert not torch.equal(first.tokens, second.tokens)

    shares = logits.softmax(0)
    assert_close(first.probabilities, shares[first.tokens])
    counts = torch.bincount(first.tokens, minlength=70)
    chi_square = ((counts - draws * shares) ** 2 / (draws * shares)).sum()
    assert abs(chi_square - 69) < 4 * (2 * 69) ** 0.5


def test_an_empty_batch():
    assert wt.sample(LOGITS[:0], logprobs=2).top_tokens.shape == (0, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"logits": LOGITS[0]}, "rank 2 or 3"),
        ({"logits": LOGITS[:, :0]}, "a token to draw"),
        ({"temperature": -1}, "temperature is -1"),
        ({"repetition_penalty": 0, "prompt_tokens": torch.tensor([1])}, "above 0"),
        ({"logprobs": -1}, "at least 0"),
        ({"seed": 1}, "needs 'offset'"),
        ({"k": torch.ones(5)}, "must hold integers"),
        ({"k": 2.5}, "must be an integer"),
        ({"p": torch.ones(4)}, "one for each of 5 rows"),
        ({"prompt_tokens": [1, 2]}, "must be a tensor"),
        ({"mask": torch.ones(5, 40, dtype=torch.bool)}, "a bit for each token"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(winnow.InvalidArgument, match=message):
        wt.sample(**{"logits": LOGITS} | arguments)


def test_opcheck():
    arguments = LOGITS.T, 2, "seed p offset", [torch.arange(40)], [0.9], [3]
    assert set(torch.library.opcheck(torch.ops.winnow.sample, arguments).values()) == {"SUCCESS"}


def test_it_compiles_into_one_graph_for_any_batch_and_offset():
    def step(logits, seeds, offset):
        return wt.sample(logits * 2, seed=seeds, offset=offset, p=0.9, logprobs=2)

    compiled = torch.compile(step, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows, stance in (4, "default"), (3, "fail_on_recompile"):
        arguments = LOGITS[:rows].clone(), torch.arange(rows), 10 + rows
        with torch.compiler.set_stance(stance):
            assert_same(compiled(*arguments), step(*arguments))


def test_the_guides_snippets_run():
    exec("\n".join(each for each in snippets("sampling.md", "python") if "torch" in each), {})


def test_the_benchmark_agrees_with_pytorch(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.setattr(sys, "argv", ["", "--vocabulary=3000", "--rows=8", "--seconds=0"])
    threads = torch.get_num_threads()
    runpy.run_module("sampling", run_name="__main__")
    torch.set_num_threads(threads)
    assert "| everything | 8 |" in capsys.readouterr().out
