"""What the loader does with ops that are not ONNX's."""

import json
import re

import numpy as np
import onnx
import onnxruntime
import programs
import pytest
import winnow
from onnxruntime.capi._pybind_state import get_all_operator_schema
from vendor_calls import Call, assert_close, int32, normal

MICROSOFT = "com.microsoft"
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


def test_every_input_and_attribute_of_onnx_runtimes_schemas_is_known():
    examples = {
        "INT": 1,
        "FLOAT": 1.0,
        "STRING": "a",
        "INTS": [1],
        "FLOATS": [1.0],
        "STRINGS": ["a"],
    }
    listed = json.loads(programs.winnow("ops", "--json").stdout)
    ours = {(op["domain"], op["name"]) for op in listed}
    schemas = [
        s for s in get_all_operator_schema() if (s.domain, s.name) in ours and s.domain == MICROSOFT
    ]
    assert len(schemas) > 50
    unknown = {}
    for schema in schemas:
        attributes = {name: examples[a.type.name] for name, a in schema.attributes.items()}
        inputs = [X] * len(schema.inputs)
        try:
            Call(schema.name, inputs, len(schema.outputs), **attributes).session()
        except winnow.Error as failure:
            if re.search("no attribute|must be of type|the number of", str(failure)):
                unknown[schema.name] = str(failure)
    assert unknown == {}


def test_a_model_that_onnx_runtime_has_optimised(tmp_path):
    model = onnx.parser.parse_model(f"""{HEAD}
        g (float[1, 2, 8] x, float[1, 2, 4, 4] image) => (y, features)
          <float half = {{0.5}}, float one = {{1}}, float root = {{1.4142135}}> {{
          h = MatMul(x, w)  b = Add(h, row)
          d = Div(b, root)  e = Erf(d)  s = Add(e, one)  p = Mul(b, s)  gelu = Mul(p, half)
          sum = Add(gelu, x)  norm = LayerNormalization(sum, row, row)
          gate = Sigmoid(norm)  silu = Mul(norm, gate)
          keys = Transpose<perm = [0, 2, 1]>(silu)  scores = MatMul(silu, keys)
          y = Mul(scores, half)
          c = Conv(image, filters)  features = LeakyRelu<alpha = 0.2>(c) }}""")
    weights = {"w": normal(8, 8), "row": normal(8), "filters": normal(3, 2, 2, 2)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, n) for n, w in weights.items())
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = path = str(tmp_path / "optimised.onnx")
    feeds = {"x": X, "image": normal(1, 2, 4, 4)}
    expected = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    ops = {node.op_type for node in onnx.load(path).graph.node}
    assert ops >= {"Gelu", "QuickGelu", "FusedMatMul", "FusedConv"}
    assert_close(winnow.InferenceSession(path, "cpu").run(None, feeds), expected, 1e-4)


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
        (Call("GroupQueryAttention", STEP, 3, sliding_window_cache=1, **ONE_HEAD), "needs a past"),
        (Call("MoE", [X, X, X, None, X], use_sparse_mixer=1), "not support use_sparse_mixer"),
        (Call("FusedGemm", [X[0], X[0]], activation="Abs"), "activation 'Abs'"),
        (Call("EfficientNMS_TRT", [X, X], 4, "TRT", plugin_version="2"), "plugin_version"),
        (Call("EfficientNMS_TRT", [X, X], 4, "TRT", max_output_boxes=0), "number of detections"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_wrong_or_unsupported_is_refused(call, message):
    with pytest.raises(winnow.InvalidModel, match=message):
        call.session()
