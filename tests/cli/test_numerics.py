"""Holds the kernels, and diff's idea of them, to the tables of docs/numerics.md."""

import json
import re

import ml_dtypes
import numpy as np
import pytest
from programs import DEVICES, ROOT, read_outputs, winnow, write_data, write_model

PAGE = (ROOT / "docs/numerics.md").read_text()
TYPES = {
    "float": np.float32,
    "float16": np.float16,
    "bfloat16": ml_dtypes.bfloat16,
    "double": np.float64,
}


def row(label):
    return re.search(rf"^\| {label} \| (.*) \|$", PAGE, re.MULTILINE)[1]


def number(text):
    return 2.0 ** int(text[2:]) if text.startswith("2^") else float(text)


def isolated_findings(folder, device, calls, inputs, type_name, *flags):
    nodes = " ".join(f"y{n} = {call}" for n, call in enumerate(calls))
    outputs = ", ".join(f"y{n}" for n in range(len(calls)))
    graph = f"g ({type_name}[R, C] a, {type_name}[R, C] b) => ({outputs}) {{ {nodes} }}"
    model = write_model(folder, graph.replace("{ ", "{ one = Constant<value_int = 1>() ", 1), 22)
    data = write_data(folder / "data", "input", inputs)
    # Saved outputs let diff check the tuned CPU kernels too.
    winnow("run", model, "--data", data, "--output-dir", data, "--reference-kernels", device="cpu")
    assert len(read_outputs(data)) == len(calls)
    result = winnow(
        "diff", model, "--against", data, "--json", "--no-fusion", *flags, device=device
    )
    findings = json.loads(result.stdout)["data_sets"][0]["isolated"]["nodes"]
    assert [finding["place"] for finding in findings] == [device] * len(calls)
    return findings


def awkward_values(type_name):
    random = np.random.default_rng(0)
    info = ml_dtypes.finfo(TYPES[type_name])
    special = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, info.max, info.smallest_subnormal, 2.5]
    values = np.concatenate([np.float64(special), random.normal(0, 2, 119)]).astype(
        TYPES[type_name]
    )
    return [values.reshape(2, -1), random.permutation(values).reshape(2, -1)]


@pytest.mark.parametrize("type_name", TYPES)
@pytest.mark.parametrize("device", DEVICES)
def test_exact_ops(tmp_path, device, type_name):
    calls = [f"{op}(a)" for op in row("Arithmetic on one operand").split(", ")]
    calls += [f"{op}(a, b)" for op in row("Arithmetic on several").split(", ")]
    calls += ["ReduceMax(a)", "Transpose(a)", "Cast<to = 16>(a)", "Mod<fmod = 1>(a, b)"]
    if type_name == "bfloat16":
        calls.remove("Shrink(a)")  # ONNX does not define it for this type.
    for found in isolated_findings(tmp_path, device, calls, awkward_values(type_name), type_name):
        assert found["tolerance"] is None and found["unequal"] == 0, found


@pytest.mark.parametrize("type_name", TYPES)
@pytest.mark.parametrize("device", DEVICES)
def test_functions(tmp_path, device, type_name):
    relative, absolute = map(number, row(type_name).split(" | "))
    calls = [f"{op}(a)" for op in row("Functions").split(", ")] + ["Pow(a, b)"]
    flags = ["--rtol", relative, "--atol", absolute]
    inputs = awkward_values(type_name)
    for found in isolated_findings(tmp_path, device, calls, inputs, type_name, *flags):
        assert found["passed"], found


@pytest.mark.parametrize("device", DEVICES)
def test_sums(tmp_path, device):
    length = 200
    inputs = list(np.random.default_rng(0).uniform(-1, 1, (2, 2, length)).astype(np.float32))
    calls = ["CumSum(a, one)", "ReduceMean(a)", "Gemm<transB = 1>(a, b)"]
    flags = ["--reference", "fp64"]
    for found in isolated_findings(tmp_path, device, calls, inputs, "float", *flags):
        assert 0 < found["fp64_error"]["actual"] <= length * 2**-24 * abs(inputs[0]).sum(1).max()
