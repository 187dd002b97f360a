"""Every operator of ONNX and ai.onnx.ml loads at every opset, as a kernel or a function body."""

import re

from onnx import defs
from programs import winnow

NEWEST_OPSETS = {"": 29, "ai.onnx.ml": 5}

Kind = defs.OpSchema.AttrType

USUAL_VALUES = {
    Kind.INT: "1",
    Kind.INTS: "[1]",
    Kind.FLOAT: "1.0",
    Kind.FLOATS: "[1.0]",
    Kind.STRING: '"FLOAT"',
    Kind.STRINGS: '["a"]',
    Kind.TENSOR: "float[1] {1}",
    Kind.GRAPH: "body (float[] item) => (float[] copy) { copy = Identity (item) }",
}

# Attributes for which no usual value will do, or that are needed though the schema is silent.
BRANCH = "branch () => (float[] one) { one = Constant <value = float {1}> () }"
ATTRIBUTES = {
    "CategoryMapper": {"cats_int64s": "[1]", "cats_strings": '["a"]'},
    "Constant": {"value": USUAL_VALUES[Kind.TENSOR]},
    "DequantizePacked": {"format": '"gguf:q4_0"', "shape": "[32]"},
    "If": {"then_branch": BRANCH, "else_branch": BRANCH},
    "LabelEncoder": {"keys_floats": "[1.0]", "values_int64s": "[1]"},
    "LinearAttention": {"update_rule": '"linear"'},
    "Loop": {"body": "body (int64 i, bool go, float[] item) => (go, item) {}"},
    "TreeEnsembleClassifier": {"classlabels_int64s": "[1]"},
    "Pack": {"bits": "4"},
    "Unpack": {"bits": "4"},
    "ZipMap": {"classlabels_int64s": "[1]"},
}
INPUT_COUNTS = {"Loop": 3, "Optional": 1}


def type_of(parameter):
    """One that the parameter takes, in the text format."""
    chosen = "tensor(float)" if "tensor(float)" in parameter.types else min(parameter.types)
    return re.sub(r"tensor\((\w+)\)", r"\1[]", chosen)


def model_of(schema, opset):
    last = len(schema.inputs) - 1
    count = max(schema.min_input, INPUT_COUNTS.get(schema.name, 0))
    inputs = {f"x{n}": type_of(schema.inputs[min(n, last)]) for n in range(count)}
    outputs = ", ".join(f"y{n}" for n in range(max(schema.min_output, 1)))
    special = ATTRIBUTES.get(schema.name, {})
    attributes = {
        name: special.get(name) or USUAL_VALUES[attribute.type]
        for name, attribute in schema.attributes.items()
        if attribute.required or name in special
    }
    settings = ", ".join(f"{name} = {value}" for name, value in attributes.items())
    op = f"{schema.domain}.{schema.name}".lstrip(".") + (f" <{settings}>" if settings else "")
    return f"""<ir_version: 10, opset_import: ["{schema.domain}": {opset}]>
        g ({", ".join(f"{kind} {name}" for name, kind in inputs.items())}) => ({outputs})
        {{ {outputs} = {op} ({", ".join(inputs)}) }}"""


def test_every_operator_loads_at_every_opset(tmp_path):
    first_opsets = {}
    for schema in defs.get_all_schemas_with_history():
        if schema.domain in NEWEST_OPSETS:
            key = (schema.name, schema.domain)
            first_opsets[key] = min(schema.since_version, first_opsets.get(key, 99))
    assert len(first_opsets) == 211 + 19

    for (name, domain), first in first_opsets.items():
        for opset in range(first, NEWEST_OPSETS[domain] + 1):
            folder = tmp_path / f"{name}-{opset}"
            folder.mkdir()
            (folder / "model.onnx").write_text(
                model_of(defs.get_schema(name, opset, domain), opset)
            )

    # A case with no data gets as far as loading its model.
    report = winnow("test", tmp_path, device="cpu").stdout
    verdicts = dict(re.findall(r"^FAIL .*?/(\w+-\d+): (.*)$", report, re.MULTILINE))
    assert len(verdicts) == len(list(tmp_path.iterdir()))
    assert {case: why for case, why in verdicts.items() if "no test_data_set" not in why} == {}
