"""Runs the snippets of the guides to sampling and search, in order."""

import shlex

import onnx
import programs
import pytest
import winnow
from documented import snippets


@pytest.mark.parametrize("page", ["sampling.md", "search.md"])
def test_the_snippets_run(page):
    without_pytorch = [each for each in snippets(page, "python") if "import torch" not in each]
    exec("\n".join(without_pytorch), {})


def test_the_command_attaches_a_sampler(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    decoder = (
        "g (float[batch, length, 50] x) => (float[batch, length, 50] logits) { logits = Neg(x) }"
    )
    onnx.save(programs.parse_model(decoder), "gpt2.onnx")
    (command,) = snippets("sampling.md", "sh")
    result = programs.execute(programs.BIN / "winnow", *shlex.split(command)[1:])
    assert result.returncode == 0, result.stderr
    inputs = winnow.InferenceSession("next_token.onnx", "cpu").get_inputs()
    assert {each.name for each in inputs} == {"x", "seed", "offset", "temperature", "p", "mask"}
