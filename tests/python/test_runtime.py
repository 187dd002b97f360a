"""Sessions that share a Runtime, from Python."""

import sys

import numpy as np
import pytest
import winnow
from programs import ROOT, execute, parse_model

NEGATE = parse_model("g (float[n] x) => (float[n] y) { y = Neg(x) }")


def test_its_limit_and_its_cache_are_those_of_all_its_sessions():
    runtime = winnow.Runtime(host_memory=1 << 20)
    first, second = (winnow.InferenceSession(NEGATE, "cpu", runtime=runtime) for _ in range(2))
    assert first.run(None, {"x": np.ones(1 << 16, np.float32)})[0].sum() == -(1 << 16)
    assert second.memory() == runtime.memory()
    assert runtime.memory().host_cached_bytes >= 1 << 18
    runtime.trim()
    assert first.memory().host_cached_bytes == 0
    with pytest.raises(winnow.LimitExceeded, match="limit of 1048576"):
        second.run(None, {"x": np.ones(1 << 19, np.float32)})


def test_the_benchmark_counts_the_threads_of_one_session():
    result = execute(sys.executable, ROOT / "benchmarks/shared_runtime.py", "--sessions=5")
    assert "| Each by itself | 15 |" in result.stdout, result.stdout + result.stderr
    assert "| On one runtime | 3 |" in result.stdout
