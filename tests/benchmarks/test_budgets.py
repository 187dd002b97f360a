"""Holds each GPU workload to the counts that benchmarks/recorded/gpu-counts.md gives for it."""

import json
import sys

import pytest
from programs import HAS_CUDA, ROOT, execute

sys.path.insert(0, str(ROOT / "benchmarks"))
from driver import recorded

pytestmark = pytest.mark.skipif(not HAS_CUDA, reason="the build has no CUDA")

SECTOR_BYTES = 32
ROUNDING_AND_COMPILERS = 1.03
BUDGETS = {name.split()[0]: row for name, row in recorded.read("gpu-counts").items()}


@pytest.fixture(scope="module")
def counts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("counts")
    result = execute(sys.executable, ROOT / "benchmarks/run.py", "counts", "--output", folder)
    assert result.returncode == 0, result.stderr
    return json.loads((folder / "counts.json").read_text())


def test_the_summary_is_that_of_the_recorded_tables():
    assert recorded.summary() in (ROOT / "docs/performance.md").read_text()


def test_every_workload_has_a_budget(counts):
    assert list(counts) == list(BUDGETS)


@pytest.mark.parametrize("name", BUDGETS)
def test_a_warm_run_keeps_to_its_budget(counts, name):
    found, budget = counts[name], BUDGETS[name]
    assert found["waits"] == 0
    assert 0 < found["launches"] <= int(budget["Launches"])
    sectors = found["sectors"] * SECTOR_BYTES / found["compulsory_bytes"]
    assert sectors <= float(budget["Sectors"]) * ROUNDING_AND_COMPILERS


@pytest.mark.parametrize("name", BUDGETS)
def test_no_kernel_spills(counts, name):
    assert {kernel["spilled_bytes"] for kernel in counts[name]["kernels"]} == {0}
