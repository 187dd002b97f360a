"""winnow.diff. The comparing itself is tested through the command, in tests/cli/test_diff.py."""

import sys
import xml.etree.ElementTree as ElementTree

import numpy as np
import onnx
import onnxruntime
import programs
import pytest
import winnow
from programs import BIN, HAS_CUDA, execute, has_real_gpu, parse_model, write_model

MODEL = parse_model("g (float[N] x) => (float[N] y) { [neg] n = Neg(x) [relu] y = Relu(n) }")
X = np.float32([1, -2, 3])
Y = np.float32([0, 2, 0])
CPU_PROVIDER = "CPUExecutionProvider"


def diff(*arguments, **options):
    return winnow.diff(*arguments, device="cpu", **options)


@pytest.mark.skipif(not HAS_CUDA, reason="built without CUDA")
def test_compares_the_gpu_with_the_reference(tmp_path):
    onnx.save(MODEL, tmp_path / "model.onnx")
    script = "import sys, winnow; r = winnow.diff(sys.argv[1]); print(r.passed, r.gpu_nodes)"
    prefix = [] if has_real_gpu() else [BIN / "gpusim", "--"]
    result = execute(*prefix, sys.executable, "-c", script, tmp_path / "model.onnx")
    assert result.stdout == "True 2\n", result.stderr


def test_never_compares_the_cpu_with_itself():
    with pytest.raises(winnow.InvalidArgument, match="with itself"):
        diff(MODEL)
    if winnow.gpu_count() == 0:
        with pytest.raises(winnow.DeviceError):
            winnow.diff(MODEL)
    assert not diff(MODEL, [], trials=0)


def test_takes_saved_results_as_a_list_or_by_name():
    assert diff(MODEL, {"x": X}, against=[Y])
    assert diff(MODEL, [{"x": X}, {"x": -X}], against=[{"y": Y}, [np.maximum(X, 0)]])
    wrong = {"y": Y + 1}
    assert diff(MODEL, {"x": X}, against=wrong).first_difference["node"] == "relu"
    assert diff(MODEL, {"x": X}, against=wrong, atol={"y": 1}).first_difference is None
    assert diff(MODEL, {"x": X}, against=wrong, rtol=1)


def test_inner_values_locate_the_node_and_give_a_repro(tmp_path):
    report = diff(MODEL, {"x": X}, against={"n": X, "y": np.maximum(X, 0)})
    assert not report and report.first_difference["node"] == "neg"
    assert "first to differ: node 'neg'" in str(report)
    assert ElementTree.fromstring(report.to_junit()).get("failures") == "1"
    assert "'neg'" in report.write_repro(tmp_path)
    assert programs.winnow("test", tmp_path, device="cpu").returncode == 1


def test_a_function_gets_each_drawn_data_set():
    seen = []

    def other(feeds):
        seen.append(feeds["x"])
        return [np.maximum(-feeds["x"], 0)]

    report = diff(MODEL, against=other, trials=2, seed=7, shapes={"x": [50]}, ranges=(-3, -2))
    assert report and [data["name"] for data in report.to_dict()["data_sets"]] == [
        "seed 7",
        "seed 8",
    ]
    assert np.shape(seen) == (2, 50) and (seen[0] != seen[1]).any()
    assert np.min(seen) >= -3 and np.max(seen) <= -2


def test_takes_a_live_session():
    assert diff(MODEL, {"x": X}, against=onnxruntime.InferenceSession(MODEL.SerializeToString()))
    unlike = parse_model("g (float[N] x) => (float[N] y) { y = Abs(x) }").SerializeToString()
    assert not diff(MODEL, {"x": X}, against=onnxruntime.InferenceSession(unlike))


def test_a_provider_is_compared_node_by_node(tmp_path):
    model = parse_model(
        """g (float[3] x) => (float[3] y) {
          [scale] s = Mul(x, w)
          [narrow] b = Cast<to = 16>(s)
          [widen] f = Cast<to = 1>(b)
          [soft] y = Softmax(f)
        }"""
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(X, "w"))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    report = diff(tmp_path / "model.onnx", {"x": X}, against=CPU_PROVIDER)
    nodes = report.to_dict()["data_sets"][0]["against"]["nodes"]
    assert report and [node["node"] for node in nodes] == ["scale", "widen", "soft"]


def test_names_the_node_where_a_provider_disagrees():
    # ONNX leaves this open. winnow gives 0, and ONNX Runtime whatever the processor does.
    model = parse_model(
        """g (uint32[1] x, uint32[1] n) => (uint32[1] y) {
          [shift] s = BitShift<direction = "LEFT">(x, n)
          [flip] y = BitwiseNot(s)
        }"""
    )
    report = diff(model, {"x": np.uint32([1]), "n": np.uint32([33])}, against=CPU_PROVIDER)
    assert not report and report.first_difference["node"] == "shift"


def test_onnx_runtime_stays_optional(tmp_path):
    script = """import sys, winnow
assert winnow.diff(sys.argv[1], against=lambda feeds: [-feeds["x"]], device="cpu")
assert not {"onnx", "onnxruntime"} & sys.modules.keys()"""
    model = write_model(tmp_path, "g (float[2] x) => (y) { y = Neg(x) }")
    result = execute(sys.executable, "-c", script, model)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"against": "AbacusExecutionProvider"}, winnow.DeviceError, "no AbacusExecutionProvider"),
        ({"against": [Y, Y]}, winnow.InvalidArgument, "2 results for 1 outputs"),
        ({"against": {"z": Y}}, winnow.InvalidArgument, "lack output 'y'"),
        ({"against": Y}, TypeError, "ndarray"),
        ({"against": [Y], "trials": 1}, winnow.InvalidArgument, "2 data sets"),
        ({"against": [Y], "atol": {"w": 1}}, winnow.InvalidArgument, "'w'"),
        ({"against": [Y], "reference": "fp128"}, winnow.InvalidArgument, "fp128"),
        (
            {"against": [Y], "run_options": winnow.RunOptions(timeout=0)},
            winnow.Cancelled,
            "deadline",
        ),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        diff(MODEL, {"x": X}, **options)
