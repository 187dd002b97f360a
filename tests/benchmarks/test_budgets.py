"""Holds each GPU workload to the counts that benchmarks/recorded/gpu-counts.md gives for it."""

import json
import re
import sys

import pytest
from programs import HAS_CUDA, ROOT, execute

sys.path.insert(0, str(ROOT / "benchmarks"))
from driver import recorded
from driver.counts import AS_AT_FULL_SIZE
from driver.in_flight import bytes_in_flight

pytestmark = pytest.mark.skipif(not HAS_CUDA, reason="the build has no CUDA")

SECTOR_BYTES = 32
ROUNDING_AND_COMPILERS = 1.03
STREAMING_WORKLOADS = "(?!scatter|topk|nms|tail)"
STREAMING_KERNELS = "`(claim|copy|cumsum|gather|list|map|partition|reduce|sum|write_winners)"
BUDGETS = recorded.read("gpu-counts")

# The most sectors and launches, whatever is recorded.
CEILINGS = {
    STREAMING_WORKLOADS: (1.25, 1),
    "scatter_add_degrees": (6, 3),
    "nms_export_30000": (6, 4),
    "topk_proposals_k5000": (2.7, 3),
}


@pytest.fixture(scope="module")
def counts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("counts")
    result = execute(sys.executable, ROOT / "benchmarks/run.py", "counts", "--output", folder)
    assert result.returncode == 0, result.stderr
    found = json.loads((folder / "counts.json").read_text())
    return found | {
        name + AS_AT_FULL_SIZE: each["full_size_regime"]
        for name, each in found.items()
        if "full_size_regime" in each
    }


def test_the_summary_is_that_of_the_recorded_tables():
    assert recorded.summary() in (ROOT / "docs/performance.md").read_text()


def test_every_workload_has_a_budget(counts):
    assert sorted(counts) == sorted(BUDGETS)


def test_the_kernels_of_every_full_size_are_counted(counts):
    """Where this fails, benchmarks/regimes.txt needs a line."""
    uncounted = [
        name
        for name in counts
        if not counts.get(name + AS_AT_FULL_SIZE, counts[name])["same_kernels"]
    ]
    assert uncounted == []


@pytest.mark.parametrize("name", BUDGETS)
def test_a_warm_run_keeps_to_its_budget(counts, name):
    found, budget = counts[name], BUDGETS[name]
    assert found["waits"] == 0
    assert 0 < found["launches"] <= int(budget["Launches"])
    sectors = found["sectors"] * SECTOR_BYTES / found["compulsory_bytes"]
    assert sectors <= float(budget["Sectors"]) * ROUNDING_AND_COMPILERS
    for pattern, (most_sectors, most_launches) in CEILINGS.items():
        if re.match(pattern, name):
            assert sectors <= most_sectors and found["launches"] <= most_launches
    if re.match(STREAMING_WORKLOADS, name):
        assert found["instructions"] * 1024 / found["compulsory_bytes"] <= 130


@pytest.mark.parametrize("name", BUDGETS)
def test_no_kernel_spills(counts, name):
    assert {kernel["spilled_bytes"] for kernel in counts[name]["kernels"]} == {0}


def test_streaming_kernels_keep_32_kilobytes_in_flight():
    """By the recorded table, since not every toolkit has nvdisasm."""
    least = {
        name: int(row["KB in flight"].split()[0])
        for name, row in recorded.read("gpu-kernels").items()
        if re.match(STREAMING_KERNELS, name)
    }
    assert "`map_aligned`" in least
    assert {name: size for name, size in least.items() if size < 32} == {}


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("LDG.E.128 R4, [R2.64]; LDG.E.U16 R8, [R2.64]; FADD R0, R7, R8", 18),
        ("LDG.E.128 R4, [R2.64]; FADD R0, R7, R0; LDG.E.64 R8, [R2.64]", 16),
        ("LDG.E.64 R4, [R2.64]; LDG.E R8, [R4.64]", 8),
        ("LDG.E R4, [R2.64]; LDG.E R5, [R2.64]; MOV R0, R4; LDG.E.64 R8, [R2.64]", 12),
        ("@P0 LDG.E.64 R4, [R2.64]; @!P0 LDG.E R4, [R2.64]; LDS.128 R8, [R1]", 8),
        ("PLAIN R8, [R2.64]; LDG.E R4, [R2.64]", 4),
        # The two arms of a branch do not add up, but each adds to what came before.
        (
            "LDG.E R4, [R2.64]; @P0 BRA `(.L_a); LDG.E R5, [R2.64]; BRA `(.L_b);"
            ".L_a:; LDG.E.64 R6, [R2.64]; .L_b:; EXIT",
            12,
        ),
    ],
)
def test_loads_are_in_flight_until_their_first_use(code, expected):
    read_only = re.sub(r"(LDG\S*) ", r"\1.CONSTANT ", code).replace("PLAIN", "LDG.E.128")
    lines = [line.strip() for line in read_only.split(";")]
    sass = "\n".join(line if line.endswith(":") else f"  /*0000*/  {line} ;" for line in lines)
    assert bytes_in_flight(sass) == expected
