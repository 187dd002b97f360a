"""Models and inputs, as people save them, give the result of the clean file."""

import pickle
import zipfile

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from programs import parse_model, read_outputs, winnow
from saved_model import SavedModel, assert_same, floats, refusal

X = floats(2, 3, 4)
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"


def copier(folder, arrays, names=None):
    """A model that returns its inputs."""
    names = names or [f"x{at}" for at in range(len(arrays))]
    types = [numpy_helper.from_array(array).data_type for array in arrays]
    ports = [helper.make_tensor_value_info(*port, None) for port in zip(names, types, strict=True)]
    return SavedModel(folder, helper.make_model(helper.make_graph([], "g", ports, ports)))


def run_on_files(model, paths, *flags):
    inputs = [word for at, path in enumerate(paths) for word in ("--input", f"x{at}={path}")]
    return model.run(flags=[*inputs, *flags])


def native(array):
    if array.dtype.kind in "SU":
        return array.astype(str).astype(object)
    return array.astype(array.dtype.newbyteorder("="))


TYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]
ARRAYS = [
    *((abs(X) * 9).astype(order + code) for code in TYPES for order in "<>"),
    np.asfortranarray(X),
    np.asfortranarray(X.astype(">f8")),
    np.array(2.5, np.float32),
    np.zeros((0, 3), np.int64),
    np.array(["", "größe", "日本語🙂"]),
    np.asfortranarray(np.array([["a", "bc"], ["d", "é"]], ">U2")),
    np.array([b"ab", b"c"]),
]
EXPECTED = [native(array) for array in ARRAYS]


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_of_each_version_type_and_order(tmp_path, version):
    paths = [tmp_path / f"{at}.npy" for at in range(len(ARRAYS))]
    for path, array in zip(paths, ARRAYS, strict=True):
        with path.open("wb") as file:
            np.lib.format.write_array(file, array, version)
    assert_same(run_on_files(copier(tmp_path, EXPECTED), paths), EXPECTED)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_feeds_inputs_by_name(tmp_path, save):
    save(tmp_path / "all.npz", **{f"x{at}": ARRAYS[at] for at in reversed(range(len(ARRAYS)))})
    assert_same(copier(tmp_path, EXPECTED).run(flags=["--input", tmp_path / "all.npz"]), EXPECTED)


def test_numpy_reads_the_npy_files_that_a_run_writes(tmp_path):
    copier(tmp_path, EXPECTED).run(*EXPECTED, flags=["--format", "npy"])
    written = [native(np.load(tmp_path / f"out/output_{at}.npy")) for at in range(len(ARRAYS))]
    assert_same(written, EXPECTED)


def test_pb_with_typed_fields(tmp_path):
    arrays = [*EXPECTED, np.int8([-128, 127]), np.uint64([2**64 - 1]), np.float16([-1.5])]
    paths = [tmp_path / f"{at}.pb" for at in range(len(arrays))]
    for path, array in zip(paths, arrays, strict=True):
        element = numpy_helper.from_array(array).data_type
        onnx.save_tensor(helper.make_tensor("", element, array.shape, array.flatten()), path)
    assert_same(run_on_files(copier(tmp_path, arrays), paths), arrays)


GRAPH = "g (float[2, 3, 4] x) => (float[2, 3, 4] y) <float w = {2}> {\n  y = Mul(x, w)\n}\n"
TEXT = onnx.printer.to_text(parse_model(GRAPH))
CONSTANT_TEXT = '<ir_version: 10, opset_import: ["": 18]> g () => (y) <float y = {%s}> {}'


def double_x(folder, model, x_file="x.npy"):
    np.save(folder / x_file, X)
    arguments = [model, "--input", f"x={x_file}", "--output-dir", "ré sultats"]
    result = winnow("run", *arguments, device="cpu", cwd=folder)
    assert result.returncode == 0, result.stderr
    assert_same(read_outputs(folder / "ré sultats"), [2 * X])


@pytest.mark.parametrize(
    "contents",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode(),
        f"\n# Größe (\n{TEXT}\n# The end.".encode(),
    ],
)
def test_onnx_text(tmp_path, contents):
    (tmp_path / "model.txt").write_bytes(contents)
    double_x(tmp_path, "model.txt")


def test_onnx_text_keeps_a_subnormal(tmp_path):
    (tmp_path / "model.txt").write_text(CONSTANT_TEXT % "1e-40")
    result = winnow("run", tmp_path / "model.txt", "--output-dir", tmp_path / "out", device="cpu")
    assert result.returncode == 0, result.stderr
    assert_same(read_outputs(tmp_path / "out"), [np.array(1e-40, np.float32)])


@pytest.mark.parametrize("name", ["model.onnxtxt", "model.textproto", "model.json"])
def test_each_format_that_onnx_saves(tmp_path, name):
    onnx.save(parse_model(GRAPH), tmp_path / name)
    double_x(tmp_path, name)


@pytest.mark.parametrize("first", ["graph", "opset_import", "producer_name", "metadata_props"])
def test_protobuf_text_may_start_with_any_field(tmp_path, first):
    model = parse_model(GRAPH)
    model.producer_name = "me"
    model.metadata_props.add(key="k", value="v")
    head = onnx.ModelProto(**{first: getattr(model, first)})
    model.ClearField(first)
    (tmp_path / "model.pbtxt").write_text(f"# proto-message: ModelProto\n\n{head}{model}")
    double_x(tmp_path, "model.pbtxt")


def test_paths_with_spaces_and_other_letters(tmp_path):
    folder = tmp_path / "моя папка"
    folder.mkdir()
    proto = parse_model("g (float[2, 3, 4] x) => (float[2, 3, 4] y) { y = Mul(x, w) }")
    proto.graph.initializer.append(numpy_helper.from_array(np.float32([2] * 4), "w"))
    external = {"save_as_external_data": True, "location": "重み 1.bin", "size_threshold": 0}
    onnx.save(proto, folder / "modèle 1.onnx", **external)
    double_x(tmp_path, "моя папка/modèle 1.onnx", "a=b ü.npy")
    double_x(folder, "modèle 1.onnx")


def test_a_model_in_a_cache_of_symbolic_links(tmp_path):
    """As Hugging Face's cache keeps them: the model and its data both link into one folder."""
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir()
    snapshot.mkdir()
    proto = parse_model("g (float[2, 3, 4] x) => (float[2, 3, 4] y) { y = Mul(x, w) }")
    proto.graph.initializer.append(numpy_helper.from_array(np.float32([2] * 4), "w"))
    external = {"save_as_external_data": True, "location": "model.data", "size_threshold": 0}
    onnx.save(proto, snapshot / "model.onnx", **external)
    for name, blob in [("model.onnx", "1f"), ("model.data", "2e")]:
        (snapshot / name).rename(blobs / blob)
        (snapshot / name).symlink_to(f"../blobs/{blob}")
    double_x(tmp_path, "snapshot/model.onnx")


def test_names_with_slashes_write_nothing_outside_the_output_folder(tmp_path):
    names = ["../escaped", f"{tmp_path}/absolute", "a/b:0"]
    assert_same(copier(tmp_path, [X] * 3, names).run(X, X, X), [X] * 3)
    assert {path.name for path in tmp_path.iterdir()} == {"model.onnx", "in", "out"}
    assert onnx.load_tensor(tmp_path / "out/output_0.pb").name == "../escaped"


def checkpoint(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))


def cut(save, length):
    def write(path):
        save(path, X)
        path.write_bytes(path.read_bytes()[:length])

    return write


def holding(contents):
    return lambda path: path.write_bytes(contents)


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("x.npy", lambda path: np.save(path, np.array([{}])), "pickled"),
        ("x.npz", lambda path: np.savez(path, x0=np.array([{}])), "pickled"),
        ("x.npy", X.dump, "pickle"),
        ("x.pt", checkpoint, "PyTorch"),
        ("x.npy", holding(LFS_POINTER), "Git LFS"),
        ("x.pb", holding(LFS_POINTER), "Git LFS"),
        ("x.npy", holding(b""), "empty"),
        ("x.pb", holding(b""), "empty"),
        ("x.csv", holding(b"1.5,2.5\n"), "not an onnx.TensorProto"),
        ("x.npy", cut(np.save, 40), "truncated"),
        ("x.npy", cut(np.save, -4), "96"),
        ("x.npz", cut(np.savez, -4), "truncated"),
        ("x.npy", lambda path: np.save(path, np.zeros(2, "f4,i4")), "structured"),
        ("x.npy", lambda path: np.save(path, np.zeros(2, "M8[s]")), "M8"),
        ("x.npy", lambda path: path.mkdir(), "folder"),
        ("x.npy", lambda path: None, "No such file"),
    ],
)
def test_a_file_that_holds_no_tensor_is_named(tmp_path, name, write, cause):
    write(tmp_path / name)
    message = copier(tmp_path, [X]).refusal(flags=["--input", f"x0={tmp_path / name}"])
    assert cause in message.partition(f"{name}'")[2]


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (holding(LFS_POINTER), "Git LFS"),
        (holding(b"\x14\0\0\0ORTM\0\0\x0a\0"), ".ort"),
        (holding(pickle.dumps({"weights": [1]})), "pickle"),
        (checkpoint, "PyTorch"),
        (holding(b"<!DOCTYPE html>\n<html>"), "web page"),
        (holding(b"Not found\n"), "not an ONNX model"),
        (holding(b"```json\n{}\n```"), 'text that starts with "```json"'),
        (holding(numpy_helper.from_array(X).SerializeToString()), "not an ONNX model"),
        (holding(TEXT.replace("=>", "->").encode()), "line: 5"),
        (holding(b'{"graph": {"initializer": [{"float_data": [null]}]}}'), "null"),
        (holding((CONSTANT_TEXT % "1e99").encode()), "1e99"),
        (holding(b"graph { nodes {} }"), '"onnx.GraphProto" has no field named "nodes"'),
        (holding(TEXT.encode("utf-16")), "UTF-16"),
        (holding(f"{TEXT}\n}} trailing".encode()), "not valid ONNX text"),
    ],
)
def test_a_file_that_holds_no_model_is_named(tmp_path, write, cause):
    write(tmp_path / "model.onnx")
    assert cause in refusal("run", tmp_path / "model.onnx").partition("model.onnx'")[2]


@pytest.mark.parametrize(
    ("array", "words"),
    [(X.astype(np.float64), "double[2, 3, 4]"), (X[0], "float[3, 4]"), (X[:1], "float[1, 3, 4]")],
)
def test_a_mistyped_or_misshapen_input_is_named(tmp_path, array, words):
    message = SavedModel(tmp_path, GRAPH).refusal(array)
    assert "input 'x'" in message
    assert words in message
