"""A product that feeds only TopK is made in tiles, and gives the answer of the whole."""

import numpy as np
import pytest
from programs import DEVICES, HAS_CUDA
from saved_model import SavedModel, assert_same, floats, ints

needs_cuda = pytest.mark.skipif(not HAS_CUDA, reason="built without CUDA")
TYPE_NAMES = {np.float16: "float16", np.float32: "float", np.float64: "double"}
DEPTH = 3
UNCOMPILED = ["--no-fusion"]  # Each fused kernel takes a second to compile.

# The nodes that make the scores `s`, how they want the queries and the table, and TopK's axis.
FORMS = {
    "columns": ("s = MatMul(q, t)", np.asarray, np.transpose, -1),
    "batch": ("s = MatMul(q, t)", lambda q: q.reshape(2, -1, DEPTH), np.transpose, 2),
    "transposed": ("u = Transpose<perm = [1, 0]>(t) s = MatMul(q, u)", np.asarray, np.asarray, 1),
    "gemm": ("s = Gemm<transB = 1>(q, t)", np.asarray, np.asarray, 1),
    "rows": ("s = MatMul(t, q)", np.transpose, np.asarray, 0),
    "gemm rows": ("s = Gemm<transB = 1>(t, q)", np.asarray, np.asarray, 0),
}


def whole(*shape, seed=0):
    """So few values that sums are exact and many scores tie."""
    return np.random.default_rng(seed).integers(-6, 7, shape).astype(np.float32)


def search(folder, nodes="s = MatMul(q, t)", axis=-1, largest=1, element="float"):
    graph = f"""g ({element}[] q, {element}[] t, int64[1] k) => ({element}[] v, int64[] i) {{
        {nodes} [best] v, i = TopK<axis = {axis}, largest = {largest}>(s, k) }}"""
    return SavedModel(folder, graph)


def best_of(scores, k, largest=1):
    order = np.where(np.isnan(scores), np.inf, scores)
    indices = np.argsort(-order if largest else order, axis=-1, kind="stable")[..., :k]
    return [np.take_along_axis(scores, indices, -1), indices]


def tiles_of(size):
    return ["--tune", f"matmul_topk_tile_bytes={size}"]


def launches(plan):
    return [launch["kernel"] for segment in plan["segments"] for launch in segment["launches"]]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("form", "dtype", "k", "largest"),
    [
        ("columns", np.float32, 10, 1),
        ("columns", np.float16, 130, 0),
        ("batch", np.float64, 1, 1),
        ("transposed", np.float16, 64, 1),
        ("gemm", np.float32, 7, 0),
        ("rows", np.float32, 65, 1),
        ("gemm rows", np.float16, 5, 1),
    ],
)
def test_tiles_give_the_answer_of_the_whole(tmp_path, device, form, dtype, k, largest):
    nodes, arrange_queries, arrange_table, axis = FORMS[form]
    count, items = (256, 9001) if device == "cpu" else (4, 901)  # The CPU's tiles take 4 MiB.
    queries, table = whole(count, DEPTH).astype(dtype), whole(items, DEPTH, seed=1).astype(dtype)
    table[[5, items // 2, items - 1], 0] = np.nan
    model = search(tmp_path, nodes, axis, largest, TYPE_NAMES[dtype])
    inputs = [arrange_queries(queries), arrange_table(table), ints(k)]
    flags = tiles_of(200 * count * queries.itemsize)
    found = model.run(*inputs, flags=flags, device=device)
    found = [result.T if axis == 0 else result.reshape(count, k) for result in found]
    assert_same(found, best_of(queries @ table.T, k, largest))
    if device == "cuda":
        assert launches(model.plan(*inputs, flags=flags, device=device)).count("cublas_gemm") > 2


@pytest.mark.parametrize("device", DEVICES)
def test_a_search_fits_a_limit_that_its_scores_pass(tmp_path, device):
    count, items, limit = (256, 20_000, "16MiB") if device == "cpu" else (32, 10_000, "1MiB")
    inputs = [whole(count, DEPTH), whole(DEPTH, items, seed=1), ints(3)]
    flags = ["--host-memory" if device == "cpu" else "--device-memory", limit]
    model = search(tmp_path)
    assert "limit" in model.refusal(*inputs, flags=[*flags, "--no-rewrites"], device=device)
    assert_same(model.run(*inputs, flags=flags, device=device), best_of(inputs[0] @ inputs[1], 3))


@needs_cuda
def test_a_small_search_costs_no_extra_launch(tmp_path):
    model, inputs = search(tmp_path), [floats(4, DEPTH), floats(DEPTH, 2000), ints(3)]
    assert model.ops(*inputs) == ["MatMulTopK"]
    plain = model.plan(*inputs, flags=["--no-rewrites"], device="cuda")
    assert launches(model.plan(*inputs, device="cuda")) == launches(plain)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("queries", "table", "k"),
    [
        ((DEPTH,), (DEPTH, 300), 2),
        ((300, DEPTH), (DEPTH,), 2),
        ((2, 1, DEPTH), (2, DEPTH, 300), 2),
        ((1, DEPTH), (DEPTH, 300), 300),
        ((1, DEPTH), (DEPTH, 300), 0),
        ((0, DEPTH), (DEPTH, 300), 2),
        ((1, 0), (0, 300), 2),
    ],
)
def test_vectors_batches_and_empty_operands(tmp_path, device, queries, table, k):
    inputs = [whole(*queries), whole(*table, seed=1), ints(k)]
    found = search(tmp_path).run(*inputs, flags=tiles_of(256), device=device)
    assert_same(found, best_of(inputs[0] @ inputs[1], k))


@needs_cuda
@pytest.mark.parametrize(("tile_bytes", "waits"), [(1 << 20, 1), (1024, 2)])
def test_queries_whose_count_is_on_the_device(tmp_path, tile_bytes, waits):
    nodes = """first = Constant<value_int = 0>() x = Gather<axis = 1>(q, first)
        keep = Cast<to = 9>(x) some = Compress<axis = 0>(q, keep) s = MatMul(some, t)"""
    model, flags = search(tmp_path, nodes), tiles_of(tile_bytes)
    inputs = [np.float32([[1, 2, 3], [0, 1, 1], [2, -1, 0]]), whole(DEPTH, 300), ints(4)]
    found = model.run(*inputs, flags=flags, device="cuda")
    assert_same(found, best_of(inputs[0][::2] @ inputs[1], 4))
    assert model.plan(*inputs, flags=flags, device="cuda")["waits"] == waits


@pytest.mark.parametrize("device", DEVICES)
def test_too_large_a_k_is_the_same_error(tmp_path, device):
    model, inputs = search(tmp_path), [whole(2, DEPTH), whole(DEPTH, 300), ints(301)]
    plain = model.refusal(*inputs, flags=["--no-rewrites"])
    assert model.refusal(*inputs, flags=tiles_of(256), device=device) == plain.replace(
        "(TopK)", "(MatMulTopK)"
    )


def test_scores_that_have_another_reader_are_kept(tmp_path):
    graph = """g (float[] q, float[] t, int64[1] k) => (float[] v, float[] s) {
        s = MatMul(q, t) v, i = TopK(s, k) }"""
    inputs = [whole(2, DEPTH), whole(DEPTH, 300), ints(1)]
    assert SavedModel(tmp_path, graph).ops(*inputs) == ["MatMul", "TopK"]


def rounded(x):
    return x.astype(np.float16).astype(np.float32)


# The nodes after `p = q @ t.T`, and their meaning. `bias` has a number for each item, `scale` for
# each query, and `mask` a flag for each pair.
STEPS = {
    "bias": ("s = Add(bias, p)", lambda p, bias, **_: p + bias),
    "mask": ("s = Where(mask, p, low)", lambda p, mask, **_: np.where(mask, p, -np.inf)),
    "cosine": (
        "lengths = Mul(scale, bias) least = Clip(lengths, one) s = Div(p, least)",
        lambda p, bias, scale, **_: p / np.maximum(scale * bias, 1),
    ),
    "l2": (
        "squares = Add(scale, bias) twice = Add(p, p) far = Sub(squares, twice) s = Neg(far)",
        lambda p, bias, scale, **_: -(scale + bias - 2 * p),
    ),
    "threshold": (
        """above = Greater(p, scale) hidden = Not(mask) both = And(above, hidden)
        half = Cast<to = 10>(p) back = Cast<to = 1>(half) s = Where(both, bias, back)""",
        lambda p, bias, scale, mask: np.where((p > scale) & ~mask, bias, rounded(p)),
    ),
}


def search_with_steps(folder, nodes, largest=1):
    graph = f"""g (float[n, d] q, float[m, d] t, float[] bias, float[] scale, bool[] mask,
        int64[1] k) => (float[] v, int64[] i) {{
        u = Transpose(t) p = MatMul(q, u) {nodes} v, i = TopK<largest = {largest}>(s, k) }}"""
    return SavedModel(folder, graph, low=np.float32(-np.inf), one=np.float32(1))


def side_inputs(count, items):
    mask = whole(count, items, seed=4) > 0
    mask[0, 2:] = False
    return {"bias": whole(items, seed=2), "scale": whole(count, 1, seed=3), "mask": mask}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("name", "largest"), [*((name, 1) for name in STEPS), ("l2", 0)])
def test_steps_between_the_product_and_topk_stay_in_the_tile(tmp_path, device, name, largest):
    nodes, meaning = STEPS[name]
    count, items = (401, 3001) if device == "cpu" else (3, 701)
    queries, table = whole(count, DEPTH), whole(items, DEPTH, seed=1)
    sides, model = side_inputs(count, items), search_with_steps(tmp_path, nodes, largest)
    inputs, flags = [queries, table, *sides.values(), ints(30)], tiles_of(2000 * count)
    flags += [] if name in ("mask", "cosine") else UNCOMPILED
    expected = best_of(meaning(queries @ table.T, **sides), 30, largest)
    found = model.run(*inputs, flags=[*flags, "--threads", 3], device=device)
    assert_same(found, expected)
    plan = model.plan(*inputs, flags=flags, device=device)
    assert [node["op"] for node in plan["nodes"]] == ["MatMulTopK"]
    if device == "cuda":
        assert launches(plan).count("cublas_gemm") > 2
    else:
        assert_same(model.run(*inputs, flags=["--reference-kernels"]), expected)
        assert found[0].tobytes() == model.run(*inputs, flags=["--no-rewrites"])[0].tobytes()


@pytest.mark.parametrize(
    ("nodes", "shape"),
    [
        ("s = Where(mask, p, low)", (5000,)),
        ("s = Where(mask, p, one)", (8, 5000)),
        ("hidden = Not(mask) x = Add(p, bias) s = Where(hidden, bias, x)", (1, 5000)),
        ("x = Neg(p) s = Where(mask, p, x)", (5000,)),
        ("s = Where(mask, low, p)", (5000,)),
        ("s = Where(mask, p, low)", (8, 1)),
    ],
)
def test_skipping_what_a_mask_hides_changes_no_result(tmp_path, nodes, shape):
    model, mask = search_with_steps(tmp_path, nodes), whole(*shape, seed=4) > 5
    inputs = [whole(8, 9), whole(5000, 9, seed=1), whole(5000, seed=2), whole(1), mask, ints(600)]
    assert_same(model.run(*inputs), model.run(*inputs, flags=["--no-rewrites"]))


@pytest.mark.parametrize("device", DEVICES)
def test_a_search_with_steps_fits_a_limit_that_its_scores_pass(tmp_path, device):
    count, items, limit = (256, 20_000, "8MiB") if device == "cpu" else (32, 10_000, "1MiB")
    sides = side_inputs(count, items)
    inputs = [whole(count, DEPTH), whole(items, DEPTH, seed=1), *sides.values(), ints(3)]
    flags = ["--host-memory" if device == "cpu" else "--device-memory", limit]
    nodes, meaning = STEPS["mask"]
    model = search_with_steps(tmp_path, nodes)
    assert "limit" in model.refusal(*inputs, flags=[*flags, "--no-rewrites"], device=device)
    expected = best_of(meaning(inputs[0] @ inputs[1].T, **sides), 3)
    assert_same(model.run(*inputs, flags=flags, device=device), expected)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("nodes", "axis", "shape"),
    [
        ("s = Gemm<transB = 1, alpha = 2.0, beta = -3.0>(q, t, c)", 1, (300,)),
        ("s = Gemm<transB = 1>(t, q, c)", 0, (300, 1)),
        ("p = Gemm<transB = 1>(t, q) s = Mul(p, c)", 0, (300, 2)),
        ("p = Gemm<transB = 1>(q, t) s = Sub(c, p)", -1, (3, 1, 300)),
    ],
    ids=["scaled", "rows", "rows of pairs", "repeated"],
)
def test_a_gemms_bias_and_operands_of_other_shapes(tmp_path, device, nodes, axis, shape):
    graph = f"""g (float[] q, float[] t, float[] c, int64[1] k) => (float[] v, int64[] i) {{
        {nodes} v, i = TopK<axis = {axis}>(s, k) }}"""
    model = SavedModel(tmp_path, graph)
    inputs = [whole(2, DEPTH), whole(300, DEPTH, seed=1), whole(*shape, seed=2), ints(5)]
    assert model.ops(*inputs) == ["MatMulTopK"]
    found = model.run(*inputs, flags=tiles_of(1024) + UNCOMPILED, device=device)
    assert_same(found, model.run(*inputs, flags=["--no-rewrites"]))
