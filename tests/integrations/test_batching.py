"""The Ray Serve deployment's batching, which needs no Ray."""

import sys

import numpy as np
import pytest
import winnow
from programs import ROOT, parse_model

sys.path.insert(0, str(ROOT / "integrations/ray_serve"))
from winnow_batching import find_batch_axis, run_batch

LOOKUP = """g (int64[batch, n] ids) => (float[batch, n] found) <float[3] table = {10, 11, 12}> {
    found = Gather(table, ids) }"""


class CountingSession(winnow.InferenceSession):
    runs = 0

    def run(self, *arguments):
        self.runs += 1
        return super().run(*arguments)


def load(graph):
    return CountingSession(parse_model(graph), "cpu")


def negation(shape, output_shape):
    return load(f"g (float{shape} x) => (float{output_shape} y) {{ y = Neg(x) }}")


@pytest.mark.parametrize(
    ("shape", "output_shape", "axis"),
    [
        ("[batch_size, 3]", "[batch_size, 3]", "batch_size"),
        ("[Batch, n]", "[Batch, n]", "Batch"),
        ("[rows, 3]", "[rows, 3]", "rows"),
        ("[?, 3]", "[?, 3]", "first"),
        ("[1, 3]", "[1, 3]", None),
        ("", "", None),
        ("[batch, n]", "[kept, longest]", "batch"),
        ("[batch, batch]", "[batch, batch]", None),
    ],
)
def test_which_models_have_a_batch_axis(shape, output_shape, axis):
    assert find_batch_axis(negation(shape, output_shape)) == axis


def quantizing(output_shape):
    return load(f"""g (float[batch, 3] x) => (float{output_shape} y) {{
        [scale] q, s, z = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, s, z) }}""")


def test_a_model_that_mixes_rows_is_not_batched_and_the_log_says_why(caplog):
    assert find_batch_axis(quantizing("[batch, 3]")) is None
    assert "'scale' (DynamicQuantizeLinear)" in caplog.text


def test_a_batch_axis_can_be_vouched_for():
    assert find_batch_axis(quantizing("[batch, 3]"), "batch") == "batch"
    with pytest.raises(winnow.InvalidArgument, match=r"along 'batch'.*kept"):
        find_batch_axis(quantizing("[kept, 3]"), "batch")


def test_requests_that_the_proof_does_not_cover_run_alone():
    session = load("""g (float[batch, n] a, float[batch, n] b, float[m] w) => (y)
        <float[1] w = {1}> { s = Add(a, b)  y = Mul(s, w) }""")
    assert find_batch_axis(session) == "batch"
    with_weight = [{"a": [[1]], "b": [[1]], "w": [w]} for w in (2, 3)]
    uneven = [{"a": [[1, 2]], "b": [[b]]} for b in (0, 10)]
    results = run_batch(session, with_weight + uneven)
    assert [result["y"].tolist() for result in results] == [[[4]], [[6]], [[1, 2]], [[11, 12]]]
    assert session.runs == 4


def test_requests_that_are_alike_share_a_run():
    session = load(LOOKUP)
    ids = [[[0, 1]], np.int64([[2]]), [[2, 2], [1, 0]], np.zeros((0, 1), np.int64), np.int64([[1]])]
    results = run_batch(session, [{"ids": each} for each in ids])
    found = [result["found"].tolist() for result in results]
    assert found == [[[10, 11]], [[12]], [[12, 12], [11, 10]], [], [[11]]]
    assert session.runs == 3


@pytest.mark.parametrize(
    "bad", [{"ids": [[7]]}, {"ids": [[0.5]]}, {"ids": [[0], []]}, {"ids": 0}, {"other": [[0]]}, {}]
)
def test_a_bad_request_fails_alone(bad):
    before, error, after = run_batch(load(LOOKUP), [{"ids": [[0]]}, bad, {"ids": [[2]]}])
    assert isinstance(error, winnow.InvalidArgument)
    assert (before["found"].tolist(), after["found"].tolist()) == ([[10]], [[12]])


def test_an_output_that_only_claims_the_axis_is_not_cut_up():
    session = load("g (float[batch] x) => (float[batch] y) { y = Concat<axis = 0>(x, x) }")
    results = run_batch(session, [{"x": [1]}, {"x": [2]}])
    assert [result["y"].tolist() for result in results] == [[1, 1], [2, 2]]
