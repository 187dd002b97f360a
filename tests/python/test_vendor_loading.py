"""What the loader does with ops that are not ONNX's."""

import numpy as np
import onnx
import pytest
import winnow
from vendor_calls import Call, int32, normal

X = normal(1, 2, 8)
HEAD = '<ir_version: 10, opset_import: ["": 18, "com.microsoft": 1, "mine": 1]>'
STEP = [X, X, X, None, None, int32(1), np.int32(2)]
ONE_HEAD = {"num_heads": 1, "kv_num_heads": 1}


def test_a_refusal_lists_every_missing_op():
    model = onnx.parser.parse_model(f"""{HEAD}
        g (float[2] x, bool c) => (y) {{
          [first] a = mine.Alpha(x)
          b = com.microsoft.FastGelu(a)
          d = If(c) <then_branch = t () => (u) {{ u = com.microsoft.Beta(b) }},
                     else_branch = e () => (v) {{ v = mine.Alpha(b) }}>
          y = mine.Wrapper(d) }}
        <domain: "mine", opset_import: ["": 18]> Wrapper (p) => (q) {{ q = Gamma(p) }}
        <domain: "mine", opset_import: ["": 18]> Unused (p) => (q) {{ q = Delta(p) }}""")
    with pytest.raises(winnow.InvalidModel) as failure:
        winnow.InferenceSession(model, "cpu")
    assert (failure.value.node, failure.value.op) == ("first", "Alpha")
    assert str(failure.value).endswith(
        "3 ops are missing: 'Alpha' of 'mine' at opset 1 (2 nodes), "
        "'Beta' of 'com.microsoft' at opset 1 (1 node), 'Gamma' of 'ai.onnx' at opset 18 (1 node)"
    )


@pytest.mark.parametrize("op", ["FastGelu", "Inverse"])
def test_a_models_own_function_wins(op):
    model = onnx.parser.parse_model(f"""{HEAD}
        g (float[1, 2, 8] x) => (y) {{ y = com.microsoft.{op}(x) }}
        <domain: "com.microsoft", opset_import: ["": 18]> {op} (p) => (q) {{ q = Neg(p) }}""")
    (y,) = winnow.InferenceSession(model, "cpu").run(None, {"x": X})
    np.testing.assert_array_equal(y, -X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (Call("FastGelu", [X], beta=1.0), "no attribute 'beta'"),
        (Call("FastGelu", [X, X, X]), "number of inputs must be 1 to 2"),
        (Call("FastGelu", [X, np.float16(X)]), "must have one type"),
        (Call("FastGelu", [X], domain="mine"), "not supported"),
        (Call("QuickGelu", [X], alpha=1), "must be of type FLOAT"),
        (Call("MultiHeadAttention", [X, X, X]), "'num_heads' is missing"),
        (Call("MultiHeadAttention", [X, X, X], num_heads=0), "not a number of heads"),
        (Call("MultiHeadAttention", [X, X, X, *[None] * 6, int32(0)], num_heads=1), "indirection"),
        (Call("Attention", [X, X[0]], num_heads=1, do_rotary=1), "not support do_rotary"),
        (Call("GroupQueryAttention", STEP, 3, k_quant_type="PER_TENSOR", **ONE_HEAD), "quantised"),
        (Call("GroupQueryAttention", STEP, 3, do_rotary=1, **ONE_HEAD), "needs cos_cache"),
        (Call("FusedGemm", [X[0], X[0]], activation="Abs"), "activation 'Abs'"),
        (Call("EfficientNMS_TRT", [X, X], 4, "TRT", plugin_version="2"), "plugin_version"),
        (Call("EfficientNMS_TRT", [X, X], 4, "TRT", max_output_boxes=0), "number of detections"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_wrong_or_unsupported_is_refused(call, message):
    with pytest.raises(winnow.InvalidModel, match=message):
        call.session()
