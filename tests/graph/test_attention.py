"""Attention, against its meaning in NumPy."""

import numpy as np
import pytest
from programs import DEVICES
from saved_model import SavedModel, assert_same, floats, ints, with_imports

Q, K, V = floats(2, 4, 3, 8), floats(2, 2, 5, 8, seed=1), floats(2, 2, 5, 6, seed=2)
KEY, QUERY = np.arange(5), np.arange(3)[:, None]


def attend(bias, q=Q, k=K, v=V):
    k, v = (np.repeat(x.astype(np.float64), 2, 1) for x in (k, v))
    weights = np.exp(q @ k.swapaxes(2, 3) / np.sqrt(8) + bias)
    return (weights @ v / np.maximum(weights.sum(3, keepdims=True), 1e-300)).astype(q.dtype)


def hiding(is_seen):
    return np.where(is_seen, 0, -np.inf)


def model(folder, call, more="", opset=24, element="float", outputs="y"):
    inputs = ", ".join([*(f"{element}[] {name}" for name in "qkv"), *filter(None, [more])])
    return SavedModel(folder, f"g ({inputs}) => ({outputs}) {{ {outputs} = {call} }}", opset)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("opset", [23, 24])
def test_a_query_that_sees_no_key_gives_zeros(tmp_path, device, opset):
    mask = ints(2, 0).reshape(2, 1, 1, 1) <= KEY
    causal = model(tmp_path, "Attention<is_causal = 1>(q, k, v, m)", "bool[] m", opset)
    (y,) = causal.run(Q, K, V, mask, device=device)
    assert_same([y], [attend(hiding(mask & (KEY <= QUERY)))], 1e-5)
    assert not y[0, :, :2].any()

    biased = model(tmp_path, "Attention(q, k, v, m)", "float[] m", opset)
    bias = (hiding(QUERY != 1) + floats(3, 5)).astype(np.float32)
    assert_same(biased.run(Q, K, V, bias, device=device), [attend(bias)], 1e-5)


@pytest.mark.parametrize("device", DEVICES)
def test_the_last_query_sees_the_last_valid_key(tmp_path, device):
    counts = ints(4, 2)
    ends = counts.reshape(2, 1, 1, 1)
    keys = np.where((KEY[:, None] < ends), K, np.float32(np.nan))
    cached = model(tmp_path, 'Attention<is_causal = 1>(q, k, v, "", "", "", n)', "int64[] n")
    expected = attend(hiding(QUERY + ends - 3 >= KEY))
    assert_same(cached.run(Q, keys, V, counts, device=device), [expected], 1e-5)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("element", "dtype"), [("float16", np.float16), ("double", np.float64)])
def test_a_causal_bias_in_other_types(tmp_path, device, element, dtype):
    q, k, v, bias = (x.astype(dtype) for x in (Q, K, V, floats(3, 5)))
    call = "Attention<is_causal = 1>(q, k, v, m)"
    actual = model(tmp_path, call, f"{element}[] m", 23, element).run(q, k, v, bias, device=device)
    expected = attend(bias + hiding(KEY <= QUERY), q, k, v)
    assert_same(actual, [expected], 4e-3 if dtype == np.float16 else 1e-12)


@pytest.mark.parametrize("device", DEVICES)
def test_heads_may_be_joined_or_apart_after_a_past(tmp_path, device):
    def joined(x):
        return x.swapaxes(1, 2).reshape(2, x.shape[2], -1)

    call = 'Attention<is_causal = 1, q_num_heads = 4, kv_num_heads = 2>(q, k, v, "", pk, pv)'
    step = model(tmp_path, call, "float[] pk, float[] pv", outputs="y, keys, values")
    new, past = (Q, K[:, :, 2:], V[:, :, 2:]), (K[:, :, :2], V[:, :, :2])
    y = attend(hiding(KEY <= QUERY + 2))
    assert_same(step.run(*new, *past, device=device), [y, K, V], 1e-5)
    assert_same(step.run(*map(joined, new), *past, device=device), [joined(y), K, V], 1e-5)


@pytest.mark.parametrize("device", DEVICES)
def test_flex_attention_gives_zeros_where_every_key_is_hidden(tmp_path, device):
    graph = """g (float[] q, float[] k, float[] v, float[3, 5] bias) => (y) {
        y = ai.onnx.preview.FlexAttention(q, k, v)
            <score_mod = m (float[b, h, l, s] x) => (float[b, h, l, s] z) { z = Add(x, bias) }> }"""
    flex = SavedModel(tmp_path, with_imports(graph, {"": 26, "ai.onnx.preview": 1}))
    bias = hiding(KEY < QUERY).astype(np.float32)
    assert_same(flex.run(Q, K, V, bias, device=device), [attend(bias)], 1e-5)
