"""Whole networks on the GPU, and what becomes of them without cuDNN."""

import json
import os
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from programs import BIN, HAS_CUDA, ROOT, execute, read_outputs, simulated_counters, winnow
from saved_model import SavedModel, assert_same, floats, ints

sys.path.insert(0, str(ROOT / "benchmarks"))
from driver.detector import Detector

pytestmark = pytest.mark.skipif(not HAS_CUDA, reason="the build has no CUDA")
SMALL = Detector(side=32, width=4, classes=3, class_bias=-1)


def saved(folder, detector):
    return SavedModel(folder, onnx.load_from_string(detector.model())), detector.inputs()["images"]


def cpu_nodes(plan):
    return [node for node in plan["nodes"] if node["place"] == "cpu"]


def largest_live_bytes(model):
    """Of the tensors whose shapes are known, as the nodes run in the model's order."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    sizes = {}
    for value in (*graph.input, *graph.value_info):
        declared = value.type.tensor_type
        width = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type).itemsize
        sizes[value.name] = width * int(np.prod([axis.dim_value for axis in declared.shape.dim]))
    last_use = {name: at for at, node in enumerate(graph.node) for name in node.input}
    live, largest = {each.name for each in graph.input}, 0
    for at, node in enumerate(graph.node):
        live |= set(node.output)
        largest = max(largest, sum(sizes.get(name, 0) for name in live))
        live = {name for name in live if last_use.get(name, 0) > at}
    return largest


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_yolo11n_takes_one_wait_and_200_launches_in_little_memory(tmp_path, dtype):
    model, pixels = saved(tmp_path, Detector(dtype=dtype))
    plan = model.plan(pixels, device="cuda")
    [segment] = plan["segments"]
    kernels = [launch["kernel"] for launch in segment["launches"]]
    assert cpu_nodes(plan) == [] and plan["replayable"]
    assert kernels.count("cudnn_conv") == 88 and len(kernels) <= 200
    assert segment["arena_bytes"] <= 1.5 * largest_live_bytes(model.proto)
    assert len(model.run(pixels)[0]) > 10, "the benchmark would have nothing to suppress"


def test_a_small_yolo_finds_what_onnxruntime_does_in_one_graph(tmp_path):
    model, pixels = saved(tmp_path, SMALL)
    peer = onnxruntime.InferenceSession(model.path, providers=["CPUExecutionProvider"])
    expected = peer.run(None, {"images": pixels})
    assert len(expected[0]) > 1
    arguments = [*model.data([pixels]), "--output-dir", tmp_path / "out", "--repeat", 3]
    counters = simulated_counters("run", model.path, *arguments)
    assert_same(read_outputs(tmp_path / "out"), expected, rtol=1e-3)
    assert counters["graph_launches"] == 1


TWO_STAGES = """g (float[1, 2, 8, 8] image, float[n, 4] boxes, float[n] scores) => (float[] masks)
    <float half = {0.5}, int64[1] zero = {0}> {
    features = Conv<pads = [1, 1, 1, 1]>(image, w)
    passes = Greater(scores, half)
    proposals = Compress<axis = 0>(boxes, passes)
    count = Shape<end = 1>(proposals)
    images = Expand(zero, count)
    crops = RoiAlign<output_height = 3, output_width = 3>(features, proposals, images)
    hidden = Conv<pads = [1, 1, 1, 1]>(crops, w, b)
    active = Relu(hidden)
    large = ConvTranspose<strides = [2, 2]>(active, w, b)
    masks = Sigmoid(large)
}"""


@pytest.mark.parametrize(("most_terms", "waits"), [(2**34, 1), (0, 2)])
def test_a_head_runs_on_as_many_proposals_as_pass(tmp_path, most_terms, waits):
    model = SavedModel(tmp_path, TWO_STAGES, w=floats(2, 2, 3, 3), b=floats(2))
    image, boxes = floats(1, 2, 8, 8), np.float32(np.sort(abs(floats(4, 4)) * 3))
    flags = ["--tune", f"conv_max_padded_terms={most_terms}"]
    for passing in (ints(1, 0, 1, 1), ints(0, 0, 0, 0)):
        inputs = image, boxes, np.float32(passing)
        plan = model.plan(*inputs, flags=flags, device="cuda")
        assert cpu_nodes(plan) == [] and len(plan["segments"]) <= waits
        [masks] = model.run(*inputs, flags=flags, device="cuda")
        assert masks.shape == (passing.sum(), 2, 7, 7)
        assert_same([masks], model.run(*inputs), rtol=1e-5)


@pytest.mark.parametrize("element", ["float", "float16", "bfloat16"])
def test_the_real_cudnn_accepts_the_descriptors_and_agrees_on_shapes(tmp_path, element):
    """A plan builds them for the library that is installed, and asks it for the result's shape."""
    random, inputs, nodes = np.random.default_rng(0), [], []
    for at in range(120):
        op, rank = ("Conv", "ConvTranspose")[at % 2], at % 3 + 1
        groups, depth = random.integers(1, 4, 2)
        window = {"strides": (1, 4, rank), "dilations": (1, 3, rank), "pads": (0, 4, 2 * rank)}
        listed = ", ".join(f"{name} = {random.integers(*r).tolist()}" for name, r in window.items())
        x = [random.integers(1, 3), groups * depth, *random.integers(7, 10, rank)]
        w = [groups * depth, depth, *random.integers(1, 4, rank)]
        inputs += [f"{element}{list(map(int, shape))} {n}{at}" for n, shape in (("x", x), ("w", w))]
        nodes.append(f"y{at} = {op}<group = {groups}, {listed}>(x{at}, w{at})")
    outputs = ", ".join(f"{element}[] y{at}" for at in range(len(nodes)))
    model = SavedModel(
        tmp_path, f"g ({', '.join(inputs)}) => ({outputs}) {{ {' '.join(nodes)} }}", opset=22
    )
    result = winnow("plan", model.path, "--json", "--device", "cuda")
    assert result.returncode == 0, result.stderr
    plan = json.loads(result.stdout)
    assert cpu_nodes(plan) == []
    [segment] = plan["segments"]
    assert sum(launch["kernel"].startswith("cudnn") for launch in segment["launches"]) == len(nodes)


def test_without_cudnn_the_network_stays_on_the_cpu_and_the_plan_says_why(tmp_path):
    model = SavedModel(
        tmp_path,
        """g (float[1, 2, 6, 6] x) => (float[] best, int64[] at) <int64[1] k = {2}> {
            a = Conv(x, w)  gate = Sigmoid(a)  b = Mul(a, gate)  c = Conv(b, w)
            scores = Flatten(c)  best, at = TopK(scores, k) }""",
        w=floats(2, 2, 3, 3),
    )
    (tmp_path / "libcudnn.so.9").touch()
    libraries = f"{tmp_path}:{BIN.parent / 'lib/gpusim'}"
    environment = os.environ | {"LD_LIBRARY_PATH": libraries}
    x = floats(1, 2, 6, 6)
    arguments = [model.path, *model.data([x]), "--device", "cuda"]
    plan = json.loads(execute(BIN / "winnow", "plan", *arguments, "--json", env=environment).stdout)
    assert [node["op"] for node in cpu_nodes(plan)] == ["Conv", "Sigmoid", "Mul", "Conv"]
    assert "install nvidia-cudnn-cu13" in cpu_nodes(plan)[0]["reason"]
    assert len(plan["segments"]) == 1

    found = tmp_path / "found"
    result = execute(BIN / "winnow", "run", *arguments, "--output-dir", found, env=environment)
    assert result.returncode == 0, result.stderr
    assert_same(read_outputs(found), model.run(x))


def test_a_cpu_session_never_loads_cudnn(tmp_path):
    """Its host may want a version of its own."""
    graph = "g (float[1, 1, 3] x) => (float[] y) { y = Conv(x, w) }"
    model = SavedModel(tmp_path, graph, w=floats(1, 1, 2))
    loading = os.environ | {"LD_DEBUG": "files"}
    assert "libcudnn" not in winnow("run", model.path, device="cpu", env=loading).stderr
    assert "libcudnn" in winnow("plan", model.path, "--device", "cuda", env=loading).stderr


def test_diff_allows_tf32_its_rounding_and_a_sum_that_cancels_its_bound(tmp_path):
    def isolated(model, x, *flags):
        result = winnow("diff", model.path, *model.data([x]), "--json", *flags, device="cuda")
        [found] = json.loads(result.stdout)["data_sets"][0]["isolated"]["nodes"]
        return found

    graph = "g (float[1, 64, 4] x) => (float[] y) { y = Conv(x, w) }"
    model, x = SavedModel(tmp_path, graph, w=floats(8, 64, 1)), floats(1, 64, 4, seed=1)
    exact, rounded = isolated(model, x), isolated(model, x, "--tf32")
    assert exact["passed"] and rounded["passed"]
    assert rounded["tolerance"]["atol"] > 10 * exact["tolerance"]["atol"]

    # Each filter's second half undoes its first, so that only the error is left.
    half = floats(8, 32, 1)
    model = SavedModel(tmp_path, graph, w=np.concatenate([half, -half], 1))
    x = np.tile(x[:, :32], (1, 2, 1))
    cancelled = isolated(model, x)
    assert cancelled["passed"] and cancelled["unequal"] > 0
    assert cancelled["tolerance"]["atol"] < 65 * 2**-24 * 64 * 2
    assert not isolated(model, x, "--atol", "0")["passed"]
