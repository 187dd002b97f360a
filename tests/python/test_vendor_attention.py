"""ONNX Runtime's attention ops, against ONNX Runtime."""

import itertools
import math

import ml_dtypes
import numpy as np
import onnx
import pytest
import winnow
from vendor_calls import Call, assert_close, int32, normal, on_the_gpu

HEADS, SIZE = 4, 16
WIDTH = HEADS * SIZE


def label(options):
    return " ".join(
        f"{name}={getattr(value, 'shape', value)}" for name, value in dict(options).items()
    )


def flags(*shape):
    mask = (normal(*shape) > -0.5).astype(np.int32)
    mask[..., 0] = 1
    return mask


def angles(rows, width, dtype=np.float32):
    turns = 3 * normal(rows, width)
    return np.cos(turns).astype(dtype), np.sin(turns).astype(dtype)


def grouped(
    lengths,
    new,
    stored=None,
    key_heads=2,
    packed=False,
    pairs=0,
    positions=None,
    bias=None,
    sinks=False,
    dtype=np.float32,
    norms=None,
    counts=None,
    **attributes,
):
    """`lengths` include the `new` tokens. The past is a buffer of `stored`, or just long enough."""
    batch, total = len(lengths), max(lengths)
    q, k, v = (
        normal(batch, new, heads * SIZE, dtype=dtype, seed=seed)
        for seed, heads in enumerate([HEADS, key_heads, key_heads])
    )
    rows = total - new if stored is None else stored
    past = [normal(batch, key_heads, rows, SIZE, dtype=dtype, seed=n) for n in range(2)]
    inputs = [
        *([np.concatenate([q, k, v], 2), None, None] if packed else [q, k, v]),
        *(past if rows else [None, None]),
        int32(*lengths) - 1,
        np.int32(total),
        *(angles(total + 9, pairs, dtype) if pairs else [None, None]),
        positions,
        normal(*bias, new, total, dtype=dtype) if bias else None,
        normal(HEADS, dtype=dtype) if sinks else None,
    ]
    if norms or counts:
        inputs += [None, None, *(norms or [None, None]), int32(*counts) if counts else None]
    attributes |= {"num_heads": HEADS, "kv_num_heads": key_heads, "do_rotary": int(pairs > 0)}
    return Call("GroupQueryAttention", inputs, 3 + ("qk_output" in attributes), **attributes)


PHASES = {
    "prompt": {"lengths": [7, 7], "new": 7},
    "prompt into a buffer": {"lengths": [6], "new": 6, "stored": 11},
    "more of a prompt": {"lengths": [9], "new": 3},
    "step": {"lengths": [70, 5, 66], "new": 1},
    "step in a buffer": {"lengths": [4, 9], "new": 1, "stored": 12},
}


@pytest.mark.parametrize("phase", PHASES)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"key_heads": 1, "packed": True, "pairs": 8, "scale": 0.4},
        {"key_heads": 4, "pairs": 8, "rotary_interleaved": 1, "local_window_size": 3},
        {"softcap": 1.5, "sinks": True},
        {"smooth_softmax": 1, "bias": (1, HEADS)},
    ],
    ids=label,
)
def test_group_query_attention(phase, options):
    grouped(**PHASES[phase], **options).agrees_with_ort()


@pytest.mark.parametrize(
    "options",
    [
        {"lengths": [5, 3], "new": 1, "pairs": 8, "positions": np.int64([[11], [2]])},
        {"lengths": [8], "new": 3, "pairs": 8, "positions": np.int64([[4, 4, 9]])},
        {"lengths": [3, 3], "new": 3, "pairs": 8, "positions": np.int64([[4, 4, 9], [1, 2, 3]])},
        {"lengths": [6, 6], "new": 6, "bias": (2, 1), "softcap": 2.0},
        {"lengths": [6], "new": 2, "qk_output": 1, "softcap": 2.0, "bias": (1, 1)},
        {"lengths": [6], "new": 6, "qk_output": 2, "local_window_size": 2, "sinks": True},
        {"lengths": [140], "new": 4, "key_heads": 1, "local_window_size": 70},
        {"lengths": [110], "new": 110, "key_heads": 2, "local_window_size": 9},
    ],
    ids=label,
)
def test_group_query_attention_options(options):
    grouped(**options).agrees_with_ort()


@on_the_gpu
def test_a_long_prompts_scores_come_some_heads_at_a_time():
    call = grouped([7, 7], 7, bias=(2, HEADS), sinks=True, qk_output=2)
    three_heads = {"attention_max_score_bytes": 3 * 2 * 7 * 7 * 4}
    assert_close(call.run(tuning=three_heads), call.on_ort(), 2e-5)
    call = grouped([64, 64], 64)
    whole, parts = (
        call.session(tuning=tuning).plan(call.feeds).segments[0].arena_bytes
        for tuning in [{}, three_heads]
    )
    assert parts < whole


# ONNX Runtime 1.26 lacks the next options, so equal calls stand in.


def test_queries_and_keys_are_normalized_before_they_turn():
    weights = [normal(SIZE), normal(SIZE, seed=1)]
    plain = grouped(**PHASES["step"], pairs=8)
    for name, weight, epsilon in zip(["x0", "x1"], weights, [0.5, 2], strict=True):
        heads = plain.feeds[name].reshape(-1, SIZE)
        heads *= weight / np.sqrt((heads**2).mean(1, keepdims=True) + epsilon)
    call = grouped(
        **PHASES["step"], pairs=8, norms=weights, qk_norm_epsilon=0.5, k_norm_epsilon=2.0
    )
    call.gives(plain.on_ort())


def test_group_query_attention_both_ways():
    call = grouped([6, 6], 6, key_heads=HEADS, causal=0)
    inputs = [call.feeds[f"x{n}"] for n in range(3)]
    call.gives(Call("MultiHeadAttention", inputs, 3, num_heads=HEADS).on_ort())


def test_a_layer_without_keys_of_its_own_finds_them_in_its_past():
    expected = grouped([9], 3, pairs=8).on_ort()
    call = grouped([9], 3, pairs=8)
    call.feeds |= {name: call.feeds[name][:, :0] for name in ["x1", "x2"]}
    call.feeds |= {"x3": expected[1], "x4": expected[2]}
    call.gives(expected)


def test_chunks_padded_on_the_right():
    call = grouped([9, 4], 3, stored=12, pairs=8, counts=[3, 2])
    y, keys, _ = call.run()
    for sample, (length, count) in enumerate([(9, 3), (4, 2)]):
        alone = grouped([length], count, stored=12, pairs=8)
        alone.feeds |= {f"x{n}": call.feeds[f"x{n}"][[sample], :count] for n in range(3)}
        alone.feeds |= {name: call.feeds[name][[sample]] for name in ["x3", "x4"]}
        alone.feeds |= {name: call.feeds[name] for name in ["x7", "x8"]}
        expected = alone.on_ort()
        assert_close(
            [y[sample, :count], keys[sample, :, :length]],
            [expected[0][0], expected[1][0, :, :length]],
            2e-5,
        )
    call.feeds["x16"][1] = 4
    with pytest.raises(winnow.InvalidArgument, match="is outside"):
        call.run()


@pytest.mark.parametrize("capacity", [3, 5])
def test_a_sliding_cache_keeps_the_window(capacity):
    options = {"pairs": 8, "local_window_size": 3}
    whole = grouped([16], 16, **options)
    y, keys, _ = whole.on_ort()
    call = grouped([16], 16, stored=capacity, sliding_window_cache=1, **options)
    session, at_once = call.session(), capacity - 2
    for start, end in itertools.pairwise([0, 2, 3, 4, 5, 6, 13, 14, 16]):
        call.feeds |= {f"x{n}": whole.feeds[f"x{n}"][:, start:end] for n in range(3)}
        call.feeds |= {"x5": int32(end - 1), "x6": np.array(end, np.int32)}
        step, call.feeds["x3"], call.feeds["x4"] = session.run(None, call.feeds)
        first = at_once * math.ceil(max(end - capacity, 0) / at_once)
        kept = call.feeds["x3"][:, :, : end - first]
        assert_close([step, kept], [y[:, start:end], keys[:, :, first:end]], 2e-5)
    with pytest.raises(winnow.InvalidArgument, match="cannot hold a window of 3"):
        grouped([1], 1, stored=2, sliding_window_cache=1, **options).run()


@pytest.mark.parametrize("phase", ["prompt", "step"])
def test_16_bit_floats(phase):
    expected = grouped(**PHASES[phase], pairs=8, sinks=True).on_ort()
    for dtype, tolerance in [(np.float16, 1e-2), (ml_dtypes.bfloat16, 6e-2)]:
        actual = grouped(**PHASES[phase], pairs=8, sinks=True, dtype=dtype).run()
        assert {y.dtype for y in actual} == {np.dtype(dtype)}
        assert_close([y.astype(np.float32) for y in actual], expected, tolerance)


def test_a_prompt_padded_on_the_right():
    call = grouped([7, 4], 7, pairs=8)
    actual, expected = call.run(fusion=True), call.on_ort()
    assert np.isfinite(actual[0]).all()
    actual[0][1, 4:] = expected[0][1, 4:] = 0
    assert_close(actual, expected, 2e-5)


@pytest.mark.parametrize("last_key", [-3, 5, 2**31 - 1])
@pytest.mark.parametrize("new", [1, 5])
def test_a_length_beyond_the_cache_is_an_error(last_key, new):
    call = grouped([5, 5], new, stored=8)
    call.feeds["x5"][1] = last_key
    with pytest.raises(winnow.InvalidArgument, match="at position 1 is outside"):
        call.run()


def test_an_empty_batch():
    call = grouped([5], 1, pairs=8)
    call.feeds |= {f"x{n}": call.feeds[f"x{n}"][:0] for n in range(6)}
    assert [y.shape for y in call.run()] == [(0, 1, WIDTH), (0, 2, 5, SIZE), (0, 2, 5, SIZE)]


@on_the_gpu
def test_a_cache_that_is_bound_as_state_is_updated_in_place():
    caches = [winnow.CudaTensor(np.full((2, 2, 12, SIZE), np.nan, np.float32)) for _ in range(2)]
    past = [np.zeros((2, 2, 12, SIZE), np.float32)] * 2
    session = grouped([6, 3], 6, stored=12, pairs=8).session(fusion=True)

    def step(call):
        feeds = call.feeds | {"x3": caches[0], "x4": caches[1]}
        return session.enqueue(feeds, outputs={"y1": caches[0], "y2": caches[1]}).download()

    for lengths, new in [([6, 6], 6), ([7, 4], 1), ([8, 5], 1), ([9, 6], 1)]:
        call = grouped(lengths, new, stored=12, pairs=8)
        call.feeds |= {"x3": past[0], "x4": past[1]}
        (y, *kept), (expected, *past) = step(call), call.on_ort()
        assert_close([y], [expected], 2e-5)
        assert np.isnan(kept[0][:, :, max(lengths) :]).all()

    call.feeds["x5"] += 2  # Past the total length, which only the last kernel finds.
    with pytest.raises(winnow.InvalidArgument):
        step(call)
    for cache, before in zip(caches, kept, strict=True):
        np.testing.assert_array_equal(cache.numpy(), before)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"mask": int32(5, 2), "scale": 0.1},
        {"mask": int32(5, 4, 0, 2)},
        {"mask": flags(2, 5), "mask_filter_value": -2.0},
        {"mask": flags(2, 5, 5), "unidirectional": 1},
        {"mask": np.int32([[0], [1]])},
        {"score_bias": normal(1, HEADS, 5, 5), "qkv_hidden_sizes": [WIDTH, WIDTH, 24]},
        {"past": normal(2, 2, HEADS, 3, SIZE), "unidirectional": 1, "mask": flags(2, 8)},
        {"past": normal(2, 2, HEADS, 3, SIZE), "unidirectional": 1, "new": 1},
    ],
    ids=label,
)
def test_attention(options):
    attributes = dict(options)
    mask, past, bias = (attributes.pop(name, None) for name in ["mask", "past", "score_bias"])
    width = sum(attributes.get("qkv_hidden_sizes", [WIDTH] * 3))
    x = normal(2, attributes.pop("new", 5), 12)
    inputs = [x, normal(12, width) / 3, normal(width), mask, past, bias]
    Call(
        "Attention", inputs, 1 + (past is not None), num_heads=HEADS, **attributes
    ).agrees_with_ort()


Q, K, V = normal(2, 3, WIDTH), normal(2, 5, WIDTH, seed=1), normal(2, 5, WIDTH, seed=2)
PAST = [normal(2, HEADS, 4, SIZE, seed=seed) for seed in range(2)]
BIAS = normal(3 * WIDTH)


@pytest.mark.parametrize(
    ("inputs", "outputs", "attributes"),
    [
        ([Q, K, V], 1, {"scale": 0.5}),
        ([Q, K, V[..., :24], BIAS[: 2 * WIDTH + 24], int32(5, 3)], 1, {}),
        ([Q, K, V, None, flags(2, 5), normal(2, 1, 3, 5)], 1, {"mask_filter_value": -1.0}),
        ([Q, K, V, None, flags(2, 3, 5)], 1, {}),
        ([K, K, V, BIAS], 3, {"unidirectional": 1}),
        ([Q, *PAST, BIAS], 1, {}),
        ([Q, Q, Q, BIAS, flags(2, 7), None, *PAST], 3, {"unidirectional": 1}),
        ([Q, Q, Q, None, None, None, *PAST], 4, {}),
    ],
)
def test_multi_head_attention(inputs, outputs, attributes):
    call = Call("MultiHeadAttention", inputs, outputs, num_heads=HEADS, **attributes)
    # ONNX Runtime cannot infer the type of the scores.
    call.model.graph.output[-1].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    call.agrees_with_ort()


# ONNX Runtime has these forms only on the GPU, so an equal call stands in.


def test_packed_inputs_of_multi_head_attention():
    def packed(*parts):
        return np.stack([x.reshape(2, -1, HEADS, SIZE) for x in parts], 3)

    expected = Call("MultiHeadAttention", [-K, K, V, BIAS], num_heads=HEADS).on_ort()
    for inputs in [[packed(-K, K, V), None, None], [-K, packed(K, V), None]]:
        Call("MultiHeadAttention", [*inputs, BIAS], num_heads=HEADS).gives(expected)


def test_a_shared_buffer_of_multi_head_attention():
    def call(past, *more):
        inputs = [Q, Q, Q, None, flags(2, 7), None, *past, *more]
        return Call("MultiHeadAttention", inputs, 3, num_heads=HEADS, unidirectional=1)

    def with_room(heads):
        return np.pad(
            heads, [(0, 0), (0, 0), (0, 9 - heads.shape[2]), (0, 0)], constant_values=np.nan
        )

    y, *present = call(PAST).on_ort()
    call(map(with_room, PAST), np.int32(4)).gives([y, *map(with_room, present)])


@pytest.mark.parametrize(
    ("shape", "positions", "pairs", "attributes"),
    [
        ((2, 3, WIDTH), [[0, 1, 2], [7, 3, 3]], 8, {}),
        ((2, 3, WIDTH), [4], 8, {"interleaved": 1}),
        ((2, HEADS, 3, SIZE), [[0, 1, 2], [7, 3, 3]], 8, {"interleaved": 1}),
        ((2, 3, WIDTH), [2], 3, {"num_heads": HEADS, "rotary_embedding_dim": 6}),
        ((1, HEADS, 1, SIZE), [[8]], 2, {"num_heads": HEADS, "rotary_embedding_dim": 4}),
    ],
)
def test_rotary_embedding(shape, positions, pairs, attributes):
    inputs = [normal(*shape), np.int64(positions), *angles(9, pairs)]
    Call("RotaryEmbedding", inputs, **attributes).agrees_with_ort()


@pytest.mark.parametrize(
    ("layout", "streams"), [(0, [0, 0, 0, 0, 1, 1, 1, 2]), (1, [0, 1, 2, 0, 1, 0, 0, 1])]
)
def test_rotary_embedding_by_time_height_and_width(layout, streams):
    positions, tables = np.random.default_rng(0).integers(0, 9, (3, 2, 3)), angles(9, 8)
    own = [table[positions.reshape(3, 6)[streams].T, range(8)] / 2 for table in tables]
    expected = Call("RotaryEmbedding", [Q, np.arange(6).reshape(2, 3), *own]).on_ort()
    attributes = {"mrope_section": [4, 3, 1], "mrope_layout": layout, "scale": 0.5}
    attributes["num_heads"] = HEADS
    Call("MRotaryEmbedding", [Q, positions, *tables], **attributes).gives(expected)


@pytest.mark.parametrize(("positions", "bad"), [([[0, -1, 9]], -1), ([7], 9)])
def test_a_position_outside_the_table_is_an_error(positions, bad):
    call = Call("RotaryEmbedding", [normal(1, 3, WIDTH), np.int64(positions), *angles(9, 8)])
    with pytest.raises(winnow.InvalidArgument) as failure:
        call.run()
    assert failure.value.value == bad


def test_an_encoders_requests_can_be_joined():
    call = Call("MultiHeadAttention", [Q, K, V, None, flags(2, 5)], num_heads=HEADS)
    for port, x in zip(call.model.graph.input, call.feeds.values(), strict=True):
        port.type.tensor_type.shape.dim.add(dim_param="batch")
        for length in x.shape[1:]:
            port.type.tensor_type.shape.dim.add(dim_value=length)
    batching = call.session().analyze_batching()
    assert batching, batching.reason
