"""Times winnow.torch.sample beside PyTorch and, on a card that has it, FlashInfer."""

import argparse
import importlib.util
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import winnow.torch as wt
from driver.peers.peer import Setting
from driver.report import markdown, microseconds, ratio
from driver.timing import Entrant, Timer
from torch import Tensor

Controls = dict[str, Any]
CASES = ("top-k", "top-p", "min-p", "everything")
PROMPT_LENGTH, OUTPUT_LENGTH, BIASES, WORD_BITS = 512, 128, 16, 32


def make_controls(case: str, rows: int, vocabulary: int) -> Controls:
    def for_each_row(*values: float) -> Tensor:
        return torch.tensor(values).repeat(rows)[:rows]

    controls: Controls = {"temperature": for_each_row(0.8), "uniform": torch.rand(rows)}
    if case == "min-p":
        return controls | {"min_p": for_each_row(0.05)}
    controls["p"] = for_each_row(0.9)
    if case != "everything":
        return controls | ({"k": min(50, vocabulary)} if case == "top-k" else {})
    words = -(-vocabulary // WORD_BITS)
    return controls | {
        "k": for_each_row(vocabulary, 50),
        "min_p": for_each_row(0.001),
        "repetition_penalty": for_each_row(1.1),
        "frequency_penalty": for_each_row(0.2),
        "presence_penalty": for_each_row(0.3),
        "prompt_tokens": torch.randint(vocabulary, (rows, PROMPT_LENGTH)),
        "output_tokens": torch.randint(vocabulary, (rows, OUTPUT_LENGTH)),
        "bias_tokens": torch.randperm(vocabulary)[:BIASES].repeat(rows, 1),
        "logit_bias": torch.randn(rows, min(BIASES, vocabulary)),
        "mask": torch.randint(-(2**31), 2**31, (rows, words), dtype=torch.int32),
        "logprobs": min(5, vocabulary),
    }


def adjusted(logits: Tensor, given: Controls) -> Tensor:
    """The logits after the bias, the penalties and the mask. Lists have no padding."""
    if "mask" not in given:
        return logits
    scores = logits.scatter_add(1, given["bias_tokens"], given["logit_bias"])
    drawn = given["output_tokens"]
    seen = torch.cat([given["prompt_tokens"], drawn], 1)
    repeated, repetition = scores.gather(1, seen), given["repetition_penalty"][:, None]
    repeated = torch.where(repeated > 0, repeated / repetition, repeated * repetition)
    scores.scatter_(1, seen, repeated)
    scores.scatter_add_(1, drawn, -given["frequency_penalty"][:, None].expand(drawn.shape))
    scores.scatter_(1, drawn, scores.gather(1, drawn) - given["presence_penalty"][:, None])
    places = torch.arange(WORD_BITS, dtype=torch.int32, device=logits.device)
    bits = (given["mask"][..., None] >> places & 1).flatten(1)[:, : logits.shape[1]]
    return scores.masked_fill_(bits == 0, -torch.inf)


def kept_shares(logits: Tensor, given: Controls) -> tuple[Tensor, Tensor | None]:
    """Probabilities, 0 for what is cut off, and their tokens if they had to be ranked."""
    scores, tokens, k = adjusted(logits, given), None, given.get("k")
    if isinstance(k, int):
        scores, tokens = scores.topk(k)
    elif "p" in given:
        scores, tokens = scores.sort(descending=True)
    if isinstance(k, Tensor):
        ranks = torch.arange(scores.shape[1], device=scores.device)
        scores.masked_fill_(ranks >= k[:, None], -torch.inf)
    shares = torch.softmax(scores / given["temperature"][:, None], -1)
    if "p" in given:
        shares.masked_fill_(shares.cumsum(-1) - shares >= given["p"][:, None], 0)
    if "min_p" in given:
        shares.masked_fill_(shares < given["min_p"][:, None] * shares.amax(-1, True), 0)
    return shares, tokens


def by_pytorch(logits: Tensor, given: Controls) -> tuple[Tensor, ...]:
    """It searches a running sum, which is faster than torch.multinomial and does not wait."""
    shares, tokens = kept_shares(logits, given)
    sums = shares.cumsum(-1)
    picks = torch.searchsorted(sums, given["uniform"][:, None] * sums[:, -1:])
    drawn = picks if tokens is None else tokens.gather(1, picks)
    if "logprobs" not in given:
        return (drawn[:, 0],)
    logprobs = logits.log_softmax(-1)
    return drawn[:, 0], logprobs.gather(1, drawn), *logprobs.topk(given["logprobs"])


def by_flashinfer(logits: Tensor, given: Controls) -> tuple[Tensor, ...]:
    from flashinfer import sampling

    temperature = given["temperature"]
    if "k" in given:
        scaled = logits / temperature[:, None]
        return (sampling.top_k_top_p_sampling_from_logits(scaled, given["k"], given["p"]),)
    shares = sampling.softmax(logits, temperature)
    if "p" in given:
        return (sampling.top_p_sampling_from_probs(shares, given["p"]),)
    return (sampling.min_p_sampling_from_probs(shares, given["min_p"]),)


def check_against_pytorch(logits: Tensor, given: Controls) -> None:
    """PyTorch's rounding can move a cut, so shares are compared, and not the tokens drawn."""
    ours = wt.sample(logits, **given)
    shares, tokens = kept_shares(logits, given)
    if tokens is not None:
        shares = torch.zeros_like(logits).scatter(1, tokens, shares)
    theirs = shares.gather(1, ours.tokens[:, None])[:, 0] / shares.sum(-1)
    torch.testing.assert_close(ours.probabilities, theirs, rtol=1e-2, atol=1e-5)


def compare(case: str, rows: int, options: argparse.Namespace, timer: Timer) -> list[object]:
    torch.manual_seed(0)
    logits = (3 * torch.randn(rows, options.vocabulary)).to(options.device)
    given = {
        name: value.to(options.device) if isinstance(value, Tensor) else value
        for name, value in make_controls(case, rows, options.vocabulary).items()
    }
    check_against_pytorch(logits, given)
    works: dict[str, Callable[[], object]] = {
        "winnow": partial(wt.sample, logits, **given),
        "torch": partial(by_pytorch, logits, given),
    }
    # FlashInfer has no penalties, bias or mask.
    if logits.is_cuda and case != "everything" and importlib.util.find_spec("flashinfer"):
        works["flashinfer"] = partial(by_flashinfer, logits, given)
    for work in works.values():
        work()
    times = timer.medians({name: Entrant(work) for name, work in works.items()})
    speedups = [
        ratio(times[peer] / times["winnow"]) if peer in times else "not run"
        for peer in ("torch", "flashinfer")
    ]
    return [case, rows, microseconds(times["winnow"]), *speedups]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    usual = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", choices=["cpu", "cuda"], default=usual)
    parser.add_argument("--vocabulary", type=int, default=150_000)
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 32, 256])
    parser.add_argument("--cases", choices=CASES, nargs="+", default=CASES)
    parser.add_argument("--threads", type=int, default=1, help="with 1, times are the thread's own")
    parser.add_argument("--seconds", type=float, default=0.3, help="for each entry of the table")
    options = parser.parse_args()
    if min(options.vocabulary, options.threads, *options.rows) < 1:
        parser.error("--vocabulary, --rows and --threads must be at least 1")
    if options.device == "cuda" and usual != "cuda":
        parser.error("this PyTorch finds no GPU")

    torch.set_num_threads(options.threads)
    setting = Setting(options.device == "cuda", options.threads)
    timer = Timer(setting, options.seconds, options.threads == 1)
    cases = itertools.product(options.cases, options.rows)
    rows = [compare(case, count, options, timer) for case, count in cases]
    header = ["Controls", "Rows", "winnow, us", "Over PyTorch", "Over FlashInfer"]
    print(markdown(header, rows), end="")


if __name__ == "__main__":
    main()
