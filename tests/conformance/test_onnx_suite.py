"""ONNX's own backend tests."""

import re
from pathlib import Path

import onnx
import pytest
from onnx_cases import PACKAGED, node_cases
from programs import DEVICES, HAS_CUDA, winnow

SUITES = [node_cases(), PACKAGED / "simple"]
TOLERANCE = ["--rtol", "1e-3", "--atol", "1e-7"]

NAMED_OPS = {
    *("Gather", "GatherND", "ScatterND", "TopK", "NonMaxSuppression", "CumSum", "Slice"),
    *("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual", "And", "Or", "Xor", "Not"),
    *("BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot"),
}


def known_failures():
    lines = Path(__file__).with_name("known_failures.txt").read_text().splitlines()
    return {line.split(":")[0] for line in lines if line and not line.startswith("#")}


@pytest.fixture(scope="module")
def verdicts():
    """For each device, from a case's name to whether it passed and the details."""

    def run(device):
        result = winnow("test", *SUITES, *TOLERANCE, device=device)
        assert result.returncode in (0, 1), result.stdout[-500:] + result.stderr
        lines = re.findall(r"^(PASS|FAIL) (.+?): (.*)$", result.stdout, re.MULTILINE)
        return {
            "/".join(Path(folder).parts[-2:]): (verdict == "PASS", details)
            for verdict, folder, details in lines
        }

    return {device: run(device) for device in DEVICES}


@pytest.mark.parametrize("device", DEVICES)
def test_only_the_known_cases_fail(verdicts, device):
    cases = verdicts[device]
    assert len(cases) == sum(len(list(suite.glob("*/model.onnx"))) for suite in SUITES)
    failures = {name: details for name, (passed, details) in cases.items() if not passed}
    known = known_failures()
    assert {name: details for name, details in failures.items() if name not in known} == {}
    assert known - set(failures) == set(), "these pass now: take them off the list"


@pytest.mark.skipif(not HAS_CUDA, reason="built without CUDA")
def test_the_named_ops_really_launch_kernels(verdicts):
    checked = 0
    for path in sorted(node_cases().glob("*/model.onnx")):
        graph = onnx.load(path).graph
        ops = {node.op_type for node in graph.node}
        types = {value.type.tensor_type.elem_type for value in graph.input}
        if not ops <= NAMED_OPS or onnx.TensorProto.STRING in types:
            continue
        passed, details = verdicts["cuda"][f"node/{path.parent.name}"]
        assert passed, path.parent.name
        on_gpu, on_cpu, launches = map(int, re.findall(r"\d+", details)[1:4])
        is_formula = any(each.s == b"mean" for node in graph.node for each in node.attribute)
        assert on_cpu == 0 and (on_gpu == len(graph.node) or is_formula), path.parent.name
        assert launches > 0 or ops == {"Slice"}, path.parent.name
        checked += 1
    assert checked > 100
