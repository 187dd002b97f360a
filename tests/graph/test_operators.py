"""`winnow ops`, and the page that it writes."""

import json

import numpy as np
import onnx
import pytest
from programs import HAS_CUDA, ROOT, winnow
from saved_model import SavedModel, floats, refusal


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
    assert [ops["ai.onnx", "CumSum"][end] for end in ("first_opset", "last_opset")] == [11, 29]
    assert ops["ai.onnx", "ThresholdedRelu"]["first_opset"] == 1
    assert ops["ai.onnx", "MeanVarianceNormalization"]["implementation"] == "function"
    assert ops["com.microsoft", "Gelu"]["implementation"] == "rewrite"
    assert "winnow" not in {domain for domain, _ in ops}


def test_ops_are_picked_by_name():
    listing = winnow("ops", "CumSum").stdout
    assert "11-29" in listing
    assert "Gather" not in listing
    assert "Frobnicate" in refusal("ops", "Frobnicate")


@pytest.mark.skipif(not HAS_CUDA, reason="the page describes a build with CUDA")
def test_the_docs_page_is_current():
    page = (ROOT / "docs/operators.md").read_text()
    is_current = page == winnow("ops", "--markdown").stdout
    assert is_current, "run: build/bin/winnow ops --markdown > docs/operators.md"


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("size", [(1, 3, 5, 6), (2, 1, 1, 4), (1, 2, 3, 4, 2), (3, 1, 2, 1, 5)])
def test_affine_grid_takes_any_batch_and_sides_of_one(tmp_path, size, align_corners):
    batch, _, *sides = size
    theta = floats(batch, len(sides), len(sides) + 1)
    axes = [(2 * np.arange(side) + 1 - side) / max(side - align_corners, 1) for side in sides]
    points = np.stack([*np.meshgrid(*axes, indexing="ij")[::-1], np.ones(sides)], -1)
    model = SavedModel(
        tmp_path,
        f"""g (float[n, r, c] theta, int64[k] size) => (float[] y) {{
            y = AffineGrid<align_corners = {align_corners}>(theta, size) }}""",
        opset=20,
    )
    (grid,) = model.run(theta, np.int64(size))
    np.testing.assert_allclose(grid, np.einsum("...c,nrc->n...r", points, theta), atol=1e-5)
