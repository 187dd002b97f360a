"""ONNX Runtime's normalisations, activations, fused layers and small ops."""

import numpy as np
import pytest
from vendor_calls import Call, int32, normal

X, SKIP = normal(2, 3, 8), normal(2, 3, 8, seed=1)
GAMMA, BETA, BIAS = (normal(8, seed=seed) for seed in range(3))
IMAGE, FILTERS = normal(2, 4, 5, 6), normal(6, 2, 3, 2)
CONV = {"group": 2, "pads": [1, 0, 1, 1], "strides": [1, 2]}
IDS = np.int32([[1, 4, 0], [3, 3, 2]])
WORDS, PLACES, SEGMENTS = normal(5, 8), normal(7, 8), normal(2, 8)
TEXTS = np.array(["the cat, a dog;  ", "", "žluťoučký kůň;a,b"], object)
GLU = {"activation_alpha": 1.7, "activation_beta": 1.0, "swiglu_limit": 1.5}
WITH_SUM = [True, False, False, True]


def tokenizer(texts, mark=0, mincharnum=1, **patterns):
    return Call("Tokenizer", [texts], mark=mark, mincharnum=mincharnum, pad_value="#", **patterns)


def linear_attention(query_heads, key_heads, value_heads, **attributes):
    heads = [normal(2, 3, 4 * count) / 2 for count in [query_heads, key_heads, value_heads]]
    gates = [-abs(normal(2, 3, value_heads)), abs(normal(2, 3, value_heads, seed=1)) / 3]
    if attributes.get("update_rule") == "delta":
        gates[0] = None
    attributes |= {"q_num_heads": query_heads, "kv_num_heads": value_heads}
    return Call("LinearAttention", [*heads, normal(2, value_heads, 4, 4), *gates], 2, **attributes)


def experts(width=6, **attributes):
    layers = [normal(4, width, 8) / 2, normal(4, width), normal(4, 8, 6) / 2, normal(4, 8)]
    return Call("MoE", [X, normal(6, 4), *layers], k=2, **attributes)


def name_of(call):
    return call.model.graph.node[0].op_type if isinstance(call, Call) else ""


@pytest.mark.parametrize(
    "call",
    [
        Call("BiasGelu", [X, BIAS]),
        Call("FastGelu", [X]),
        Call("FastGelu", [X, BIAS]),
        Call("QuickGelu", [X]),
        Call("QuickGelu", [X], alpha=1.0),
        Call("SkipLayerNormalization", [X, SKIP, GAMMA]),
        Call("SkipLayerNormalization", [X, SKIP[0], GAMMA, BETA, BIAS], WITH_SUM, epsilon=0.1),
        Call("SkipSimplifiedLayerNormalization", [X[0], SKIP[0], GAMMA]),
        Call("SkipSimplifiedLayerNormalization", [X, SKIP[:1], GAMMA, BIAS], WITH_SUM, epsilon=0.1),
        Call("SimplifiedLayerNormalization", [X, GAMMA], 2, ""),
        Call("SimplifiedLayerNormalization", [X, SKIP[0]], 2, "", axis=1, epsilon=0.1),
        Call("SimplifiedLayerNormalization", [X, SKIP[0]], 1, "", axis=-2),
        Call("EmbedLayerNormalization", [IDS, None, WORDS, PLACES, None, GAMMA, BETA], 2),
        Call(
            "EmbedLayerNormalization",
            [IDS, IDS % 2, WORDS, PLACES, SEGMENTS, GAMMA, BETA, IDS % 2, IDS[:1] + 2],
            3,
            epsilon=0.1,
        ),
        Call("FusedMatMul", [X, normal(8)], alpha=0.5),
        Call("FusedMatMul", [normal(8), normal(2, 5, 8)], transA=1, transB=1),
        Call("FusedMatMul", [X, normal(3, 4)], transA=1),
        Call("FusedMatMul", [normal(3, 2, 4, 5), normal(2, 4, 5, 6)], transBatchA=1),
        Call("FusedMatMul", [normal(2, 4, 3, 5), normal(6, 2, 4, 5)], transB=1, transBatchB=1),
        Call("TransposeMatMul", [X, SKIP], transB=1, alpha=2.0),
        Call("FusedGemm", [WORDS, PLACES, normal(7)], transB=1, beta=2.0, activation="Relu"),
        Call("FusedGemm", [WORDS, WORDS], transA=1, activation="LeakyRelu", activation_alpha=0.3),
        *(
            Call("FusedGemm", [WORDS, WORDS.T], alpha=0.1, activation=name, **parameters)
            for name, parameters in {
                "HardSigmoid": {"activation_alpha": 0.3, "activation_beta": 0.4},
                "Selu": {"activation_alpha": 1.5, "activation_gamma": 0.7},
                "ScaledTanh": {"activation_alpha": 1.5, "activation_beta": 0.7},
                "ParametricSoftplus": {"activation_alpha": 1.5, "activation_beta": 0.7},
            }.items()
        ),
        Call("FusedConv", [IMAGE, FILTERS], activation="Tanh", **CONV),
        Call(
            "FusedConv", [IMAGE, FILTERS, normal(6), normal(2, 6, 5, 3)], activation="Relu", **CONV
        ),
        *(
            Call(
                "FusedConv", [IMAGE, FILTERS], activation=name, activation_params=[0.2, 0.6], **CONV
            )
            for name in ["Clip", "HardSigmoid"]
        ),
        Call("CDist", [WORDS, PLACES]),
        Call("CDist", [np.float64(WORDS), np.float64(PLACES)], metric="euclidean"),
        Call(
            "CausalConvWithState", [X, normal(3, 1, 4), normal(3), X[..., :3]], 2, activation="silu"
        ),
        linear_attention(4, 2, 2),
        linear_attention(2, 2, 4, update_rule="delta", scale=0.5),
        *(experts(activation_type=name) for name in ["relu", "gelu", "silu"]),
        experts(12, activation_type="swiglu", swiglu_fusion=1, normalize_routing_weights=1, **GLU),
        Call("MemcpyToHost", [X], 1, ""),
        Call("ExpandDims", [X, np.int32(-1)]),
        Call("ExpandDims", [IDS, np.int32(1)]),
        Call("GatherND", [X, np.int32([[1, 2], [0, -1]])]),
        Call("GridSample", [IMAGE, normal(2, 3, 3, 2)], mode="bicubic", padding_mode="border"),
        Call("GridSample", [IMAGE, normal(2, 3, 3, 2)], align_corners=1),
        Call("Inverse", [normal(3, 4, 4) + np.float32(4 * np.eye(4)[::-1])]),
        Call("Pad", [X, np.int64([0, 1, 2, 0, 0, -1]), np.float32([7])]),
        Call("Pad", [X, np.int64([[0, 1, 2, 0, 0, 3]])], mode="reflect"),
        Call("Trilu", [X]),
        Call("Trilu", [X, np.int64(1)], upper=0),
        Call("Unique", [np.float32([2, 1, 1, 3, 4, 3])], 3),
        tokenizer(TEXTS, tokenexp=r"\w|\w\w+"),
        tokenizer(TEXTS, 1, 3, tokenexp=r"[^ ,;]*"),
        tokenizer(TEXTS, separators=[" ", "[,;]"]),
        tokenizer(TEXTS[None], 1, 2, separators=[";", " +", "a"]),
        tokenizer(TEXTS, 1, separators=[""]),
        tokenizer(TEXTS, 1, 20, separators=[" "]),
        tokenizer(TEXTS[:0], separators=[" "]),
    ],
    ids=name_of,
)
def test_agrees_with_onnx_runtime(call):
    call.agrees_with_ort()


# ONNX Runtime has no CPU kernel for the rest, or leaves these outputs unwritten.


def gelu(x, op="Gelu"):
    return Call(op, [x]).on_ort()[0]


def softmax(x):
    weights = np.exp(x.reshape(*x.shape[:2], -1))
    return (weights / weights.sum(2, keepdims=True)).reshape(x.shape)


def group_norm(x, silu=False):
    """With the channels last, in two groups."""
    groups = x.reshape(len(x), -1, 2, 4)
    deviation = np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)
    y = ((groups - groups.mean((1, 3), keepdims=True)) / deviation).reshape(x.shape) * GAMMA + BETA
    return y / (1 + np.exp(-y)) if silu else y


def test_fused_activations():
    Call("BiasAdd", [X, BIAS, SKIP]).gives([X + BIAS + SKIP])
    Call("BiasSplitGelu", [X, BIAS]).gives([(X + BIAS)[..., :4] * gelu((X + BIAS)[..., 4:])])
    Call("GemmFastGelu", [X, WORDS.T, BIAS[:5]]).gives([gelu(X @ WORDS.T + BIAS[:5], "FastGelu")])
    for is_inner, bias in [(1, IMAGE[:, :1]), (0, IMAGE[:1])]:
        call = Call("BiasSoftmax", [IMAGE, bias], axis=2, is_inner_broadcast=is_inner)
        call.gives([softmax(IMAGE + bias)])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def test_gates():
    Call("GatedAdd", [X, SKIP, X[..., :1]]).gives([X + SKIP * X[..., :1]])
    Call("GatedAdd", [X, SKIP, X, BIAS[:, None]]).gives([X + SKIP * sigmoid(X @ BIAS[:, None])])
    call = Call("LinearAttentionGate", [X, BIAS, GAMMA, SKIP], 2)
    call.gives([GAMMA * np.log1p(np.exp(X + BIAS)), sigmoid(SKIP)])

    Call("SwiGLU", [np.concatenate([X, SKIP], 2)]).gives([X * sigmoid(X) * SKIP])
    gate = np.minimum(X, 1)
    call = Call("SwiGLU", [X, SKIP], limit=1.0, activation_alpha=2.0, activation_beta=0.5)
    call.gives([gate * sigmoid(2 * gate) * (SKIP.clip(-1, 1) + 0.5)])

    runs = X.reshape(2, 3, 2, 4)
    y = (runs / np.sqrt((runs**2).mean(3, keepdims=True) + 0.1) * GAMMA[:4]).reshape(X.shape)
    Call("GatedRMSNorm", [X, GAMMA[:4], SKIP], epsilon=0.1).gives([y * SKIP * sigmoid(SKIP)])


def test_experts_whose_gates_are_not_interleaved():
    interleaved = experts(12, activation_type="swiglu", swiglu_fusion=1)
    x, logits, weights, bias, *last = interleaved.feeds.values()
    gate, up = ([weights[:, start::2], bias[:, start::2]] for start in [0, 1])
    joined = [np.concatenate(parts, 1) for parts in zip(gate, up, strict=True)]
    for layers, name, fusion in [
        ([*joined, *last], "swiglu", 2),
        ([*gate, *last, *up], "swiglu", 0),
        ([*gate, *last, *up], "silu", 0),
    ]:
        call = Call("MoE", [x, logits, *layers], k=2, activation_type=name, swiglu_fusion=fusion)
        call.gives(interleaved.on_ort())


def test_a_dilated_causal_convolution_with_the_channels_last():
    x, weights, past = normal(2, 6, 5), normal(6, 1, 3), normal(2, 6, 4)
    padded = np.concatenate([past, x], 2)
    (y,) = Call("Conv", [padded, weights], 1, "", group=6, dilations=[2]).on_ort()
    x, past, y, present = (
        np.moveaxis(a, 1, 2).reshape(2, -1, 2, 3) for a in [x, past, y, padded[..., 5:]]
    )
    call = Call("CausalConvWithState", [x, weights, None, past], 2, dilation=2, channels_last=1)
    call.gives([y, present])


def test_the_statistics_of_a_skip_normalization():
    total = X + SKIP
    y = Call("SkipLayerNormalization", [X, SKIP, GAMMA]).on_ort()[0]
    statistics = [total.mean(2, keepdims=True), 1 / total.std(2, keepdims=True)]
    Call("SkipLayerNormalization", [X, SKIP, GAMMA], 3).gives([y, *statistics])
    inverse = 1 / np.sqrt((total**2).mean(2, keepdims=True))
    call = Call("SkipSimplifiedLayerNormalization", [X, SKIP, GAMMA], 3)
    call.gives([total * inverse * GAMMA, 0 * inverse, inverse])


def test_rms_normalization_of_large_halves_does_not_overflow():
    x = np.float16(X * 3000)
    Call("SimplifiedLayerNormalization", [x, np.float16(GAMMA)], 1, "").agrees_with_ort(2e-3)


def test_group_normalizations():
    x = normal(2, 3, 5, 8)
    Call("GroupNorm", [x, GAMMA, BETA], groups=2, activation=1).gives([group_norm(x, True)])
    call = Call(
        "GroupNorm", [np.moveaxis(x, 3, 1), GAMMA, BETA], groups=2, activation=0, channels_last=0
    )
    call.gives([np.moveaxis(group_norm(x), 3, 1)])
    for skip in [x[::-1], x[:, :1, :1], x[:, 0, 0]]:
        total = x + (skip if skip.ndim == 4 else skip[:, None, None]) + BIAS
        call = Call("SkipGroupNorm", [x, GAMMA, BETA, skip, BIAS], 2, groups=2, activation=0)
        call.gives([group_norm(total), total])


def test_convolutions_with_the_channels_last():
    x, weights, residual = (np.moveaxis(a, 1, 3) for a in [IMAGE, FILTERS, normal(2, 6, 5, 3)])
    y = np.moveaxis(Call("Conv", [IMAGE, FILTERS, BIAS[:6]], 1, "", **CONV).on_ort()[0], 1, 3)
    Call("NhwcConv", [x, weights, BIAS[:6]], **CONV).gives([y])
    call = Call("NhwcFusedConv", [x, weights, BIAS[:6], residual], activation="Relu", **CONV)
    call.gives([np.maximum(y + residual, 0)])


@pytest.mark.parametrize(
    ("number", "mode", "padding"),
    [(0, "linear", "zeros"), (1, "nearest", "border"), (2, "cubic", "reflection")],
)
def test_mmdeploys_grid_sampler(number, mode, padding):
    inputs, corners = [IMAGE, normal(2, 3, 3, 2)], {"align_corners": number % 2}
    standard = Call("GridSample", inputs, 1, "", mode=mode, padding_mode=padding, **corners)
    modes = {"interpolation_mode": number, "padding_mode": number}
    Call("grid_sampler", inputs, 1, "mmdeploy", **modes, **corners).gives(standard.on_ort())


def test_mmdeploys_deformable_convolutions():
    offset, mask = normal(2, 24, 5, 2), normal(2, 12, 5, 2)
    shared = {"stride": [1, 2], "dilation": [1, 2], "groups": 2, "deform_groups": 2}

    def standard(*more):
        named = {"strides": [1, 2], "dilations": [1, 2], "group": 2, "offset_group": 2}
        inputs = [IMAGE, FILTERS, offset, *more]
        return Call("DeformConv", inputs, 1, "", pads=[1, 0, 1, 0], **named).on_ort()

    inputs = [IMAGE, offset, mask, FILTERS, BIAS[:6]]
    call = Call("MMCVModulatedDeformConv2d", inputs, 1, "mmcv", padding=[1, 0], **shared)
    call.gives(standard(BIAS[:6], mask))
    inputs = [IMAGE, offset, FILTERS]
    Call("MMCVDeformConv2d", inputs, 1, "mmdeploy", padding=[1, 1, 0, 0], **shared).gives(
        standard()
    )


@pytest.mark.parametrize(("aligned", "factor"), [(1, -1.0), (0, 1.5)])
def test_mmdeploys_region_pooling(aligned, factor):
    rois = np.float32([[1, 1, 2, 6, 5], [0, 0, 3, 15, 14], [1, 2, 1, 10, 9], [0, 1, 1, 40, 30]])
    strides, maps = [1.0, 2.0, 4.0], [normal(2, 3, side, side) for side in [16, 8, 4]]
    bins = {"output_height": 2, "output_width": 3, "sampling_ratio": 0}
    mode = {"coordinate_transformation_mode": "half_pixel" if aligned else "output_half_pixel"}

    def standard(level, corners):
        inputs = [maps[level], corners, np.int64(rois[:, 0])]
        scale = 1 / strides[level]
        return Call("RoiAlign", inputs, 1, "", spatial_scale=scale, **bins, **mode).on_ort()[0]

    low, high = rois[:, 1:3], rois[:, 3:]
    options = bins | {"aligned": aligned}
    call = Call(
        "MMCVRoiAlign", [maps[1], rois], 1, "mmcv", spatial_scale=0.5, mode="avg", **options
    )
    call.gives([standard(1, rois[:, 1:])])

    growth = (high - low + 1) * (max(factor, 1) - 1) / 2
    corners = np.concatenate([low - growth, high + growth], 1)
    options |= {"pool_mode": 1, "finest_scale": 4, "roi_scale_factor": factor}
    for count in [1, 3]:
        inputs, levels = [rois, *maps[:count]], np.minimum([0, 1, 1, 2], count - 1)
        call = Call(
            "MMCVMultiLevelRoiAlign",
            inputs,
            1,
            "mmdeploy",
            featmap_strides=strides[:count],
            **options,
        )
        call.gives([np.stack([standard(level, corners)[n] for n, level in enumerate(levels)])])


def test_mmdeploys_other_layers():
    picks = np.int32([[2, 0], [1, 1]])
    Call("GatherTopk", [X, picks], 1, "mmdeploy").gives([X[[[0], [1]], picks]])
    Call("GatherTopk", [WORDS, int32(4, 0)], 1, "mmdeploy").gives([WORDS[[4, 0]]])

    anchors, grid = normal(2, 4), [np.zeros(2, np.int64), np.zeros(3, np.int64)]
    priors = [a + [8 * x, 4 * y] * 2 for y in range(2) for x in range(3) for a in anchors]
    call = Call("GridPriorsTRT", [anchors, *grid], 1, "mmdeploy", stride_h=4, stride_w=8)
    call.gives([np.float32(priors)])

    inputs = [IMAGE, GAMMA[:4], BETA[:4]]
    expected = Call("InstanceNormalization", inputs, 1, "", epsilon=0.1).on_ort()
    Call("TRTInstanceNormalization", inputs, 1, "mmdeploy", epsilon=0.1).gives(expected)
