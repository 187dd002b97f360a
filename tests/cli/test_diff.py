import json
import xml.etree.ElementTree as ElementTree

import numpy as np
import onnx
import pytest
from programs import (
    HAS_CUDA,
    has_real_gpu,
    parse_model,
    winnow,
    write_data,
    write_model,
)

needs_cuda = pytest.mark.skipif(not HAS_CUDA, reason="built without CUDA")

TWO_OUTPUTS = "g (float[4] x) => (float[4] y, float[4] z) { [neg] y = Neg(x) [abs] z = Abs(x) }"
X = np.array([1, -2, 3, -4], np.float32)


def report(*arguments, device="cuda"):
    result = winnow("diff", *arguments, "--json", device=device)
    assert result.returncode in (0, 1), result.stderr
    parsed = json.loads(result.stdout)
    assert parsed["passed"] == (result.returncode == 0)
    return parsed


def saved_run(folder, graph, inputs, outputs):
    """Arguments that compare a model with these outputs."""
    write_data(folder / "saved", "input", inputs)
    write_data(folder / "saved", "output", outputs)
    return write_model(folder, graph), "--against", folder / "saved"


@needs_cuda
def test_compares_subgraphs_and_the_captured_plan_for_each_data_set(tmp_path):
    write_model(
        tmp_path,
        """g (bool c, float[N] x) => (float[N] y) {
          y = If(c) <then_branch = t () => (a) { [soft] a = Softmax(x) },
                     else_branch = e () => (b) { [flip] b = Neg(x) }>
        }""",
    )
    for n, condition in enumerate([True, False]):
        write_data(tmp_path / f"test_data_set_{n}", "input", [np.array(condition), X])
    found = report(tmp_path)
    assert found["passed"] and found["gpu_nodes"] == 1
    for data, name in zip(found["data_sets"], ["soft", "flip"], strict=True):
        for check in ("isolated", "end_to_end"):
            node = data[check]["nodes"][0]
            assert (node["node"], node["place"]) == (name, "cuda")
            assert (node["tolerance"] is None) == (name == "flip")
        assert data["plan"]["passed"] and not data["plan"]["cuda_graph"]  # It is one launch.


@needs_cuda
def test_fails_where_no_node_ran_on_the_gpu(tmp_path):
    model = write_model(tmp_path, "g (string[2] x) => (bool[2] y) { y = Equal(x, x) }", opset=19)
    result = winnow("diff", model, "--junit", tmp_path / "out.xml", device="cuda")
    assert result.returncode == 1
    assert "no node ran on the GPU" in result.stdout
    assert ElementTree.parse(tmp_path / "out.xml").getroot().get("failures") == "1"


def test_never_compares_the_cpu_with_itself(tmp_path):
    model = write_model(tmp_path, TWO_OUTPUTS)
    assert winnow("diff", model, device="cpu").returncode == 2
    if not has_real_gpu():
        assert winnow("diff", model).returncode == 3


@needs_cuda
def test_an_input_that_both_sides_refuse_is_bad_input(tmp_path):
    model = write_model(tmp_path, "g (float[4] x, int64[1] i) => (y) { y = Gather(x, i) }")
    data = write_data(tmp_path / "data", "input", [X, np.array([77])])
    result = winnow("diff", model, "--data", data, device="cuda")
    assert result.returncode == 2
    assert "77" in result.stderr and str(data) in result.stderr


@needs_cuda
def test_trials_imitate_the_data_and_keep_its_parameters(tmp_path):
    model = write_model(
        tmp_path,
        "g (float[N] x, int64[1] k, int64[M] i) => (v, w) { v, j = TopK(x, k) w = Gather(x, i) }",
    )
    data = write_data(tmp_path / "data", "input", [X, np.array([3]), np.zeros(50, np.int64)])
    found = report(model, "--data", data, "--trials", 2, "--seed", 5)
    assert found["passed"]
    assert [data["name"] for data in found["data_sets"]] == [str(data), "seed 5", "seed 6"]
    assert [output["elements"] for output in found["data_sets"][2]["plan"]["outputs"]] == [3, 50]


@needs_cuda
def test_trials_keep_integers_that_the_model_refuses_when_drawn(tmp_path):
    model = write_model(tmp_path, "g (int64[50] a, int64[50] b) => (y) { y = Div(a, b) }")
    signs = np.tile([-1, 1], 25)
    data = write_data(tmp_path / "data", "input", [signs, signs])
    assert report(model, "--data", data, "--trials", 1)["passed"]


@needs_cuda
def test_random_ops_do_not_fail_it(tmp_path):
    model = write_model(
        tmp_path, "g (float[4] x) => (y) { r = RandomUniformLike(x) y = Add(x, r) }"
    )
    data = report(model)["data_sets"][0]
    assert data["passed"] and data["isolated"]["nodes"][0]["op"] == "Add"
    assert "random" in data["plan"]["outputs"][0]["note"]


def test_fails_where_random_ops_leave_nothing_to_compare(tmp_path):
    arguments = saved_run(tmp_path, "g (float[4] x) => (y) { y = RandomUniformLike(x) }", [X], [X])
    assert "nothing was compared" in report(*arguments, device="cpu")["error"]


def test_the_least_tolerances_pass_and_apply_to_one_output(tmp_path):
    arguments = saved_run(tmp_path, TWO_OUTPUTS, [X], [-X + np.float32([0, 0.25, 0, 0]), abs(X)])
    first = report(*arguments, device="cpu")["data_sets"][0]["against"]["first_difference"]
    assert (first["node"], first["first"]["index"]) == ("neg", [1])
    assert (first["first"]["expected"], first["first"]["actual"]) == ("2.25", "2")
    for kind, least in first["least_tolerance"].items():
        assert report(*arguments, f"--{kind}", f"y={least}", device="cpu")["passed"]
        assert not report(*arguments, f"--{kind}", f"y={least * 0.98}", device="cpu")["passed"]
        assert not report(*arguments, f"--{kind}", f"z={least}", device="cpu")["passed"]
    assert report(*arguments, "--ignore", "y", device="cpu")["passed"]


def test_padding_does_not_loosen_the_default_tolerance(tmp_path):
    x = np.float32([1, 1, 1, -3e38])
    arguments = saved_run(tmp_path, TWO_OUTPUTS, [x], [-x + np.float32(0.01), abs(x)])
    assert not report(*arguments, device="cpu")["passed"]


def test_fp64_does_not_round_between_nodes(tmp_path):
    graph = """g (float[1] x, float[1] big) => (y) {
      sum = Add(x, big)
      same = Cast<to = 1>(sum)
      y = Sub(same, big)
    }"""
    one = np.float32([1])
    arguments = saved_run(tmp_path, graph, [one, np.float32([2**30])], [one])
    found = report(*arguments, "--reference", "fp64", device="cpu")
    errors = found["data_sets"][0]["against"]["outputs"][0]["fp64_error"]
    assert errors == {"expected": 0, "actual": 1}


def test_repro_is_a_case_that_fails(tmp_path):
    arguments = saved_run(tmp_path, TWO_OUTPUTS, [X], [-X, X])
    result = winnow("diff", *arguments, "--repro", tmp_path / "repro", device="cpu")
    assert result.returncode == 1 and "winnow test" in result.stderr
    model = onnx.load(tmp_path / "repro/model.onnx")
    onnx.checker.check_model(model)
    assert [node.op_type for node in model.graph.node] == ["Abs"]
    rerun = winnow("test", tmp_path / "repro", device="cpu")
    assert "2 of 4 elements differ" in rerun.stdout


def test_reports_escape_names(tmp_path):
    arguments = saved_run(tmp_path, TWO_OUTPUTS, [X], [X, abs(X)])
    model = parse_model(TWO_OUTPUTS)
    model.graph.node[0].name = 'é<&">\x1b\n@'
    arguments[0].write_bytes(model.SerializeToString().replace(b"\n@", b"\n\xff"))
    found = report(*arguments, "--junit", tmp_path / "out.xml", device="cpu")
    assert found["data_sets"][0]["against"]["first_difference"]["node"] == 'é<&">\x1b\n\ufffd'
    failure = ElementTree.parse(tmp_path / "out.xml").find(".//failure")
    assert 'é<&">\\x1b\\n\\xff' in failure.get("message")
    assert "\x1b" not in winnow("diff", *arguments, device="cpu").stdout


ROWS = np.float32(
    [[0, 0, 10, 10, 0.9, 1], [5, 5, 20, 20, 0.8, 2], [0, 0, 0, 0, 0, 0], [0, 0, 10, 10, 0.7, 3]]
)


def changed(row, column, value):
    rows = ROWS.copy()
    rows[row, column] = value
    return rows[::-1]


@pytest.mark.parametrize(
    ("theirs", "flags", "passes"),
    [
        (ROWS[::-1], [], True),
        (changed(1, 2, 20.01), [], True),
        (changed(1, 2, 22), [], False),
        (changed(1, 2, 22), ["--iou", 0.8], True),
        (changed(1, 4, 0.81), [], False),
        (changed(1, 5, 1), [], False),
        (ROWS[:3], [], False),
        (ROWS[[0, 1, 2, 3, 3]], [], False),
    ],
)
def test_detections_match_in_any_order(tmp_path, theirs, flags, passes):
    arguments = saved_run(tmp_path, "g (float[N, 6] x) => (y) { y = Abs(x) }", [ROWS], [theirs])
    assert not report(*arguments, device="cpu")["passed"]
    for spelling in ("y", "y@0,y@4,y@5"):
        found = report(*arguments, "--detections", spelling, *flags, device="cpu")
        assert found["passed"] == passes


def test_detections_stay_in_their_image(tmp_path):
    graph = "g (float[2, 2, 4] x, int64[2, 2] c) => (b, s, l) { b = Abs(x) s = Abs(c) l = Abs(c) }"
    boxes, classes = ROWS[:, :4].reshape(2, 2, 4), np.arange(4).reshape(2, 2)
    for axis, passes in ((1, True), (0, False)):
        theirs = [np.flip(array, axis) for array in (boxes, classes, classes)]
        arguments = saved_run(tmp_path, graph, [boxes, classes], theirs)
        assert report(*arguments, "--detections", "b,s,l", device="cpu")["passed"] == passes


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--atol", "w=1"], "'w'"),
        (["--rtol", "-1"], "-1"),
        (["--atol", "much"], "'much'"),
        (["--ignore", "w"], "'w'"),
        (["--ignore", "y", "--ignore", "z"], "every output"),
        (["--detections", "w"], "'w'"),
        (["--detections", "y"], "float[4]"),
        (["--against", "nowhere"], "nowhere"),
    ],
)
def test_bad_options(tmp_path, flags, message):
    arguments = saved_run(tmp_path, TWO_OUTPUTS, [X], [-X, abs(X)])
    result = winnow("diff", *arguments, *flags, device="cpu")
    assert result.returncode == 2 and message in result.stderr


def test_saved_outputs_must_be_whole(tmp_path):
    result = winnow("diff", *saved_run(tmp_path, TWO_OUTPUTS, [X], [-X]), device="cpu")
    assert result.returncode == 2 and "'z'" in result.stderr
