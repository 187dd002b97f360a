from typing import NamedTuple

import torch
from torch import Tensor

from .._builder import GraphBuilder
from .._errors import InvalidArgument
from .._onnx_model import OnnxModel
from ._library import define
from ._sessions import OPSET, cached_session, tensor_input

_NO_LOGPROBS = -1
_INTEGERS = {"k", "seed", "offset"}
_LISTS = {"prompt_tokens", "output_tokens", "logit_bias", "bias_tokens", "mask"}
_NEVER_NEGATIVE = {"uniform", "temperature", "k", "p", "min_p"}


class Sampled(NamedTuple):
    """The outputs of the `sample` recipe. Those that were not asked for are None."""

    tokens: Tensor
    probabilities: Tensor
    token_logprobs: Tensor | None = None
    top_tokens: Tensor | None = None
    top_logprobs: Tensor | None = None


@cached_session()
def _session(names: str, logprobs: int, *forms: tuple[torch.dtype, int]) -> OnnxModel:
    """Numbers are inputs too, so that a new value needs no new session."""
    graph = GraphBuilder(OPSET)
    inputs = {
        name: tensor_input(graph, name, *form)
        for name, form in zip(["logits", *names.split()], forms, strict=True)
    }
    constants = {} if logprobs == _NO_LOGPROBS else {"logprobs": logprobs}
    return graph.build(**graph.recipe("sample", **{"k": 0} | constants | inputs))


def _count_rows(logits: Tensor) -> int:
    if logits.ndim not in (2, 3):
        raise InvalidArgument(f"logits have shape {list(logits.shape)}, but must have rank 2 or 3")
    rows: int = logits.shape[0]
    return rows


def _allocate(logits: Tensor, logprobs: int, *_: object) -> list[Tensor]:
    rows = _count_rows(logits)
    forms: list[tuple[tuple[int, ...], torch.dtype]]
    forms = [((rows,), torch.int64), ((rows,), torch.float32)]
    if logprobs >= 0:
        forms.append(forms[1])
    if logprobs > 0:
        top = rows, torch.sym_min(logprobs, logits.shape[-1])
        forms += [(top, torch.int64), (top, torch.float32)]
    return [logits.new_empty(shape, dtype=dtype) for shape, dtype in forms]


def _check_numbers(names: list[str], numbers: list[float]) -> None:
    for name, number in zip(names, numbers, strict=True):
        if name in _NEVER_NEGATIVE and not number >= 0:
            raise InvalidArgument(f"{name} is {number}, but must be at least 0")
        if name == "repetition_penalty" and not number > 0:
            raise InvalidArgument(f"{name} is {number}, but must be above 0")


def _kernel(
    logits: Tensor,
    logprobs: int,
    names: str,
    tensors: list[Tensor],
    reals: list[float],
    integers: list[int],
) -> list[Tensor]:
    """`names` has a word for each of the tensors, the reals and the integers, in that order."""
    forms = [(each.dtype, each.ndim) for each in (logits, *tensors)]
    if reals or integers:
        _check_numbers(names.split()[len(tensors) :], [*reals, *integers])
        forms += [(torch.float32, 0)] * len(reals) + [(torch.int64, 0)] * len(integers)
    session = _session(logits.get_device(), names, logprobs, *forms)
    outputs = _allocate(logits, logprobs)
    session.run((logits, *tensors, *reals, *integers), tuple(outputs))
    return outputs


_op = define(
    "sample(Tensor logits, int logprobs, str names, Tensor[] tensors, float[] reals,"
    " SymInt[] integers) -> Tensor[]",
    _kernel,
    _allocate,
)


def sample(
    logits: Tensor,
    *,
    temperature: Tensor | float | None = None,
    k: Tensor | int | None = None,
    p: Tensor | float | None = None,
    min_p: Tensor | float | None = None,
    seed: Tensor | int | None = None,
    offset: Tensor | int | None = None,
    uniform: Tensor | float | None = None,
    repetition_penalty: Tensor | float | None = None,
    frequency_penalty: Tensor | float | None = None,
    presence_penalty: Tensor | float | None = None,
    prompt_tokens: Tensor | None = None,
    output_tokens: Tensor | None = None,
    logit_bias: Tensor | None = None,
    bias_tokens: Tensor | None = None,
    mask: Tensor | None = None,
    logprobs: int | None = None,
) -> Sampled:
    """Draws a token for each row, by the `sample` recipe. A control that is None does nothing.

    With neither `seed` nor `uniform`, the random numbers come from PyTorch's generator.
    """
    if logprobs is not None and logprobs < 0:
        raise InvalidArgument(f"logprobs is {logprobs}, but must be at least 0")
    if seed is None and uniform is None:
        uniform = torch.rand(_count_rows(logits), dtype=torch.float32, device=logits.device)
    if isinstance(seed, int) and seed >= 1 << 63:  # As torch.seed() may give.
        seed -= 1 << 64
    controls = {
        "temperature": temperature,
        "k": k,
        "p": p,
        "min_p": min_p,
        "seed": seed,
        "offset": offset,
        "uniform": uniform,
        "repetition_penalty": repetition_penalty,
        "frequency_penalty": frequency_penalty,
        "presence_penalty": presence_penalty,
        "prompt_tokens": prompt_tokens,
        "output_tokens": output_tokens,
        "logit_bias": logit_bias,
        "bias_tokens": bias_tokens,
        "mask": mask,
    }
    tensors: dict[str, Tensor] = {}
    reals: dict[str, float] = {}
    integers: dict[str, float] = {}
    for name, value in controls.items():
        if value is None:
            continue
        if isinstance(value, Tensor):
            tensors[name] = value
        elif name in _LISTS:
            raise InvalidArgument(f"{name} must be a tensor, but is {type(value).__name__}")
        elif name in _INTEGERS and isinstance(value, float):
            raise InvalidArgument(f"{name} is {value}, but must be an integer")
        else:
            (integers if name in _INTEGERS else reals)[name] = value
    outputs = _op(
        logits,
        _NO_LOGPROBS if logprobs is None else logprobs,
        " ".join([*tensors, *reals, *integers]),
        [*tensors.values()],
        [*reals.values()],
        [*integers.values()],
    )
    return Sampled(*outputs)
