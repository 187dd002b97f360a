"""Runs the snippets of docs/python.md, in order."""

import sys

from documented import snippets, write_tail
from programs import BIN, HAS_CUDA, ROOT, execute


def test_the_snippets_run(tmp_path):
    write_tail(tmp_path)
    script = "\n".join(snippets("python.md", "python"))
    with_gpu = [ROOT / "tests/support/with_gpu.sh", BIN] if HAS_CUDA else []
    result = execute(*with_gpu, sys.executable, "-c", script, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "cancelled" in result.stdout
    assert "NonMaxSuppression" in result.stdout
