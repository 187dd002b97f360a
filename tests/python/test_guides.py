"""Runs the snippets of the guides to sampling and search, in order."""

import pytest
from documented import snippets


@pytest.mark.parametrize("page", ["sampling.md", "search.md"])
def test_the_snippets_run(page):
    without_pytorch = [each for each in snippets(page, "python") if "import torch" not in each]
    exec("\n".join(without_pytorch), {})
