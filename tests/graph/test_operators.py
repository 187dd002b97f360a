"""`winnow ops`, and the page that it writes."""

import json

import onnx
import pytest
from programs import HAS_CUDA, ROOT, winnow
from saved_model import refusal


@pytest.fixture(scope="module")
def ops():
    return {(op["domain"], op["name"]): op for op in json.loads(winnow("ops", "--json").stdout)}


def test_every_op_of_onnx_runs_but_those_for_training(ops):
    for schema in onnx.defs.get_all_schemas():
        op = ops[schema.domain or "ai.onnx", schema.name]
        assert (op["implementation"] == "none") == schema.domain.endswith("training"), op["name"]


def test_opsets_types_and_devices(ops):
    gather = {entry.pop("type"): entry for entry in ops["ai.onnx", "Gather"]["types"]}
    assert gather["bfloat16"] == {"first_opset": 13, "has_cuda_kernel": HAS_CUDA}
    assert gather["string"] == {"first_opset": 1, "has_cuda_kernel": False}
    assert [ops["ai.onnx", "CumSum"][end] for end in ("first_opset", "last_opset")] == [11, 27]
    assert ops["ai.onnx", "ThresholdedRelu"]["first_opset"] == 1
    assert ops["ai.onnx", "MeanVarianceNormalization"]["implementation"] == "function"
    assert ops["com.microsoft", "Gelu"]["implementation"] == "rewrite"
    assert "winnow" not in {domain for domain, _ in ops}


def test_ops_are_picked_by_name():
    listing = winnow("ops", "CumSum").stdout
    assert "11-27" in listing
    assert "Gather" not in listing
    assert "Frobnicate" in refusal("ops", "Frobnicate")


@pytest.mark.skipif(not HAS_CUDA, reason="the page describes a build with CUDA")
def test_the_docs_page_is_current():
    page = (ROOT / "docs/operators.md").read_text()
    is_current = page == winnow("ops", "--markdown").stdout
    assert is_current, "run: build/bin/winnow ops --markdown > docs/operators.md"
