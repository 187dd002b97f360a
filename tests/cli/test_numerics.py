"""Holds the kernels, and diff's idea of them, to the tables of docs/numerics.md."""

import json
import re

import ml_dtypes
import numpy as np
import pytest
from programs import DEVICES, HAS_CUDA, ROOT, read_outputs, winnow, write_data, write_model

needs_cuda = pytest.mark.skipif(not HAS_CUDA, reason="built without CUDA")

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


def image_findings(folder, graph, inputs, *flags):
    data = write_data(folder / "data", "input", inputs)
    model = write_model(folder, graph, 22)
    result = winnow("diff", model, "--data", data, "--json", "--no-fusion", *flags, device="cuda")
    findings = json.loads(result.stdout)["data_sets"][0]["isolated"]["nodes"]
    return [finding for finding in findings if finding["place"] == "cuda"]


@needs_cuda
def test_image_ops(tmp_path):
    random = np.random.default_rng(0)
    x, grid, offsets, w = (
        random.uniform(-1, 1, shape).astype(np.float32)
        for shape in [(1, 4, 12, 12), (1, 9, 9, 2), (1, 18, 10, 10), (2, 4, 3, 3)]
    )
    # In units of u. M is 1, and the uniform distribution has s = 0.58 and abs(z) < 2.
    bounds = {
        "MaxPool<kernel_shape = [3, 3]>(x)": 0,
        "BatchNormalization(x, s, s, s, s)": 0,
        "DepthToSpace<blocksize = 2>(x)": 0,
        'Resize(x, "", scales)': 0,
        "GlobalMaxPool(x)": 0,
        "AveragePool<kernel_shape = [3, 3]>(x)": 9,
        "GlobalAveragePool(x)": 144,
        "LpPool<kernel_shape = [2, 2]>(x)": (4 + 16) * 2,
        "LRN<size = 3, alpha = 0.5>(x)": 3 + 16,
        'Resize<mode = "linear">(x, "", scales)': 16 * 4,
        'Resize<mode = "cubic">(x, "", scales)': 16 * 16,
        "GridSample(x, grid)": 16 * 4,
        'GridSample<mode = "cubic">(x, grid)': 16 * 16,
        "DeformConv(x, w, offsets)": (36 + 16 * 4) * abs(w).sum((1, 2, 3)).max(),
        "InstanceNormalization(x, s, s)": 16 * 3 / 0.58,
        "GroupNormalization<num_groups = 2>(x, s, s)": 16 * 3 / 0.58,
    }
    graph = f"""g (float[1, 4, 12, 12] x, float[1, 9, 9, 2] grid, float[1, 18, 10, 10] offsets,
                   float[2, 4, 3, 3] w) => ({", ".join(f"y{n}" for n in range(len(bounds)))})
        <float[4] s = {{1, 1, 1, 1}}, float[4] scales = {{1, 1, 1.7, 0.6}}>
        {{ {" ".join(f"y{n} = {call}" for n, call in enumerate(bounds))} }}"""
    findings = image_findings(tmp_path, graph, [x, grid, offsets, w])
    for found, (call, bound) in zip(findings, bounds.items(), strict=True):
        assert found["unequal"] == 0 or found["largest"]["absolute"] <= bound * 2**-24, call


@needs_cuda
@pytest.mark.parametrize(
    ("call", "centre", "roundings"),
    [("GlobalAveragePool(x)", 0, 400), ("InstanceNormalization(x, s, s)", 30000.001, 16 * (1 + 4))],
)
def test_diff_allows_the_bound_where_the_usual_tolerance_fails(tmp_path, call, centre, roundings):
    x = np.random.default_rng(0).normal(0, 1, (2, 2, 20, 20))
    x = (x - x.mean((2, 3), keepdims=True) + centre).astype(np.float32)
    graph = f"g (float[2, 2, 20, 20] x) => (y) <float[2] s = {{1, 1}}> {{ y = {call} }}"
    [bounded] = image_findings(tmp_path, graph, [x])
    [usual] = image_findings(tmp_path, graph, [x], "--rtol", 1e-3)
    assert bounded["passed"] and not usual["passed"]
    assert bounded["tolerance"]["atol"] == pytest.approx(roundings * 2**-24 * abs(x).max(), 0.1)
