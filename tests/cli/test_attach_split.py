"""`winnow attach` and `winnow split`, with ONNX Runtime as the other runtime."""

import resource

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from programs import parse_model, read_outputs, winnow, write_data

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.random((2, 3, 8, 8), np.float32)
DETECTIONS = [
    "num_detections",
    "detection_boxes",
    "detection_scores",
    "detection_classes",
    "detection_indices",
]

DETECTOR = """g (float[batch, 3, 8, 8] images) => (float[batch, 7, 64] head) {
  features = Conv(images, kernel)
  active = Relu(features)
  shape = Constant<value_ints = [0, 7, 64]>()
  flat = Reshape(active, shape)
  head = Sigmoid(flat)
}"""

ENCODER = """g (float[batch, 16] x) => (float[batch, 32] logits, float[batch, 16] extra) {
  logits = MatMul(x, weights)
  extra = Neg(x)
}"""


def save(folder, graph, opset=13, external=False, **shapes):
    model = parse_model(graph, opset)
    for name, shape in shapes.items():
        weights = np.random.default_rng(1).standard_normal(shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(weights, name))
    onnx.helper.set_model_props(model, {"names": "cat, dog"})
    onnx.save(model, folder / "model.onnx", save_as_external_data=external, location="weights.bin")
    return folder / "model.onnx"


def succeed(*arguments):
    result = winnow(*arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def attach(model, recipe, *flags):
    output = model.with_name("attached.onnx")
    succeed("attach", model, "--recipe", recipe, *flags, "-o", output)
    onnx.checker.check_model(output, full_check=True)
    return output


def run_ort(path, **feeds):
    session = onnxruntime.InferenceSession(path)
    outputs = session.run(None, {each.name: feeds[each.name] for each in session.get_inputs()})
    return {port.name: array for port, array in zip(session.get_outputs(), outputs, strict=True)}


def assert_winnow_gives(expected, path, **feeds):
    arrays = [feeds[each.name] for each in onnx.load(path).graph.input]
    data, out = write_data(path.with_suffix(".in"), "input", arrays), path.with_suffix(".out")
    succeed("run", path, "--data", data, "--output-dir", out, "--device", "cpu")
    for ours, theirs in zip(read_outputs(out), expected.values(), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-5, 1e-5, strict=True)


def assert_halves_give_the_whole(model, *flags, **feeds):
    """Returns the names that cross the cut, and the tail's ops."""
    succeed("split", model, *flags)
    backbone, tail = (model.with_suffix(f".{half}.onnx") for half in ("backbone", "tail"))
    onnx.checker.check_model(backbone, full_check=True)
    onnx.checker.check_model(tail, full_check=True)
    middle = run_ort(backbone, **feeds)
    assert_winnow_gives(run_ort(model, **feeds), tail, **feeds, **middle)
    return list(middle), {node.op_type for node in onnx.load(tail).graph.node}


def test_a_detector_gains_a_tail_and_is_split_again(tmp_path):
    model = save(tmp_path, DETECTOR, kernel=(7, 3, 1, 1))
    attached = attach(model, "yolo", "--max-detections", 6, "--iou-threshold", 0.99)
    found, head = run_ort(attached, images=IMAGES), run_ort(model, images=IMAGES)["head"]
    assert list(found) == DETECTIONS
    assert found["num_detections"].tolist() == [[6], [6]]
    sources = head[[[0], [1]], found["detection_classes"] + 4, found["detection_indices"]]
    np.testing.assert_array_equal(found["detection_scores"], sources)
    assert onnx.load(attached).metadata_props[0].value == "cat, dog"

    crossing, tail_ops = assert_halves_give_the_whole(attached, images=IMAGES)
    assert crossing == ["active"] and "NonMaxSuppression" in tail_ops
    assert assert_halves_give_the_whole(attached, "--at", "head", images=IMAGES)[0] == ["head"]


def test_arguments_come_from_files_tensors_and_new_inputs(tmp_path):
    model = save(tmp_path, ENCODER, weights=(16, 32))
    x, corpus = RANDOM.random((3, 16), np.float32), RANDOM.random((40, 16), np.float32)
    np.save(tmp_path / "corpus.npy", corpus)
    flags = ["--queries", "extra", "--corpus", f"@{tmp_path}/corpus.npy", "--ids", "input"]
    found = run_ort(attach(model, "retrieve", *flags, "--k", 2), x=x, ids=np.arange(40) + 100)
    assert list(found) == ["scores", "retrieve_ids", "logits"]
    np.testing.assert_array_equal(found["retrieve_ids"], np.argsort(x @ corpus.T)[:, :2] + 100)

    rolled = run_ort(
        attach(model, "roll", "--shift", "-1,2", "--axes", "0,1", "--keep-outputs"), x=x
    )
    np.testing.assert_array_equal(rolled["result"], np.roll(rolled["logits"], (-1, 2), (0, 1)))


def test_an_old_model_is_raised_to_the_first_opset_that_suffices(tmp_path):
    attached = attach(save(tmp_path, ENCODER, 7, weights=(16, 32)), "sample")
    assert onnx.load(attached).opset_import[0].version == 11
    feeds = {"x": RANDOM.random((3, 16), np.float32), "uniform": np.float32([0.1, 0.5, 0.9])}
    assert_winnow_gives(run_ort(attached, **feeds), attached, **feeds)


def test_external_weights_go_beside_the_new_model(tmp_path):
    model, x = save(tmp_path, ENCODER, external=True, weights=(16, 32)), IMAGES.reshape(-1, 16)
    logits = run_ort(model, x=x)["logits"]
    attached = attach(model, "top_k")
    (tmp_path / "weights.bin").unlink()
    assert attached.stat().st_size < 2048 <= (tmp_path / "attached.onnx.data").stat().st_size
    np.testing.assert_array_equal(run_ort(attached, x=x)["labels"], np.argsort(-logits)[:, :5])
    assert assert_halves_give_the_whole(attached, x=x)[0] == ["logits"]


def test_heavy_nodes_after_a_selection_and_values_that_bodies_read_go_to_the_tail(tmp_path):
    graph = """g (float[n, 16] x, bool[n] wanted, bool flip) => (float[m, 16] y) {
      first = MatMul(x, weights)
      second = MatMul(first, weights)
      rows = Compress<axis = 0>(second, wanted)
      late = MatMul(rows, weights)
      y = If(flip) <
        then_branch = a () => (float[m, 16] t) { t = Sub(late, first) },
        else_branch = b () => (float[m, 16] e) { e = Identity(late) }>
    }"""
    feeds = {"x": IMAGES.reshape(-1, 16)[:2], "wanted": np.array([True, False])}
    model = save(tmp_path, graph, weights=(16, 16))
    crossing, ops = assert_halves_give_the_whole(model, flip=np.array(True), **feeds)
    assert (crossing, ops) == (["first", "second"], {"Compress", "MatMul", "If"})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("attach missing.onnx --recipe top_k", "missing.onnx"),
        ("attach junk.onnx --recipe top_k", "junk.onnx"),
        ("attach model.onnx --recipe best", "no recipe 'best'; there are combined_nms"),
        ("attach model.onnx --recipe yolo", "head is float[batch, 32], but must have rank 3"),
        ("attach model.onnx --recipe top_k --k 0", "k is 0, but must be at least 1"),
        ("attach model.onnx --recipe top_k --k many", "k: the model has no tensor 'many'"),
        ("attach model.onnx --recipe top_k --k input", "'k' cannot be an input"),
        ("attach model.onnx --recipe top_k --p 1", "no parameter 'p'"),
        ("attach model.onnx --recipe top_k --opset 8", "outside 9 to 29"),
        ("attach model.onnx --recipe sample --opset 10", "sample needs opset 11 or later"),
        ("attach model.onnx --recipe retrieve --corpus @none.npy", "none.npy"),
        ("attach model.onnx --recipe top_k -o none/out.onnx", "cannot write 'none/out.onnx"),
        ("attach model.onnx --recipe top_k -o weights.bin", "would destroy the weights"),
        ("split junk.onnx", "junk.onnx"),
        ("split model.onnx --at nothing", "no tensor 'nothing'"),
        ("split model.onnx --at weights", "a constant"),
        ("split model.onnx --at logits,extra", "leaves nothing for a tail"),
        ("split model.onnx --backbone out.onnx --tail out.onnx", "written twice"),
        ("split model.onnx --backbone out.onnx --tail none/tail.onnx", "cannot write"),
        ("split model.onnx --backbone out.onnx --tail .", "cannot write"),
    ],
)
def test_bad_input_is_named_and_changes_no_file(tmp_path, arguments, message):
    save(tmp_path, ENCODER, 9, external=True, weights=(16, 32))
    (tmp_path / "junk.onnx").write_bytes(b"\xff" * 20)
    (tmp_path / "out.onnx").write_text("precious")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    needs_output = arguments.startswith("attach") and " -o " not in arguments
    result = winnow(*arguments.split(), *["-o", "out.onnx"] * needs_output, cwd=tmp_path)
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_write_that_fails_midway_keeps_the_old_model(tmp_path):
    model = save(tmp_path, ENCODER, weights=(16, 32))
    before = model.read_bytes()
    result = winnow(
        *["attach", model, "--recipe", "top_k", "-o", model],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
    )
    assert result.returncode == 3 and "cannot write" in result.stderr
    assert list(tmp_path.iterdir()) == [model] and model.read_bytes() == before


def test_help_has_examples_and_each_recipes_flags():
    assert "winnow split detector.onnx" in succeed("split", "--help")
    text = succeed("attach", "--help")
    assert "winnow attach yolov8n.onnx" in text and "--iou-threshold" in text
