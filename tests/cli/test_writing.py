"""What each command does to the files that it writes over."""

import os
import stat
import subprocess

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from programs import BIN, parse_model, winnow, write_data, write_model

GRAPH = (
    "g (float[8, 8] x) => (float[8, 8] y, float[8, 8] z) { a = MatMul(x, x) y = Neg(a) z = Abs(a) }"
)
ATTACH = ["attach", "model.onnx", "--recipe", "top_k", "--k", "2", "--logits", "y", "-o"]
SPLIT = ["split", "model.onnx", "--backbone"]
RUN = ["run", "model.onnx", "--device", "cpu", "--output-dir", "out"]
WRITERS = {
    "attach": [*ATTACH, "out/output_0.pb"],
    "split": [*SPLIT, "out/output_0.pb"],
    "run": RUN,
    "bench": [
        "bench",
        "model.onnx",
        "--device",
        "cpu",
        "--runs",
        "1",
        "--trace",
        "out/output_0.pb",
    ],
    "diff": ["diff", "model.onnx", "--against", "saved", "--junit", "out/output_0.pb"],
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    write_model(tmp_path, GRAPH)
    zeros = np.zeros((8, 8), np.float32)
    write_data(write_data(tmp_path / "saved", "input", [zeros]), "output", [zeros, zeros])
    (tmp_path / "out").mkdir()
    monkeypatch.chdir(tmp_path)
    return tmp_path


def succeed(*arguments):
    result = winnow(*arguments)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("command", WRITERS)
def test_a_file_keeps_its_mode_and_is_written_through_links(folder, command):
    real = folder / "store/real"
    real.parent.mkdir()
    real.write_bytes(b"old")
    real.chmod(0o660)
    (folder / "store/hop").symlink_to("real")
    (folder / "out/output_0.pb").symlink_to("../store/hop")
    succeed(*WRITERS[command])
    assert (folder / "out/output_0.pb").is_symlink()
    assert sorted(os.listdir("store")) == ["hop", "real"]
    assert real.stat().st_size > 3
    assert stat.S_IMODE(real.stat().st_mode) == 0o660


def test_a_dangling_link_gets_its_file_and_a_loop_of_links_is_refused(folder):
    (folder / "link").symlink_to("out/new.onnx")
    succeed(*ATTACH, "link")
    assert onnx.load("out/new.onnx").graph.node
    (folder / "loop").symlink_to("loop")
    assert "symbolic links" in winnow(*ATTACH, "loop").stderr
    assert (folder / "loop").is_symlink()


@pytest.mark.parametrize("mode", ["wb", "ab"])
def test_a_link_to_standard_output_writes_to_its_descriptor(folder, mode):
    (folder / "stdout").symlink_to("/proc/self/fd/1")
    succeed(*ATTACH, "expected.onnx")
    with open("redirected", mode) as file:
        file.write(b"before")
        file.flush()
        subprocess.run([BIN / "winnow", *ATTACH, "stdout"], stdout=file, check=True)
    assert (folder / "stdout").is_symlink()
    expected = b"before" + (folder / "expected.onnx").read_bytes()
    assert (folder / "redirected").read_bytes() == expected


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("other", ["./z", "out/../z", "{folder}/z", "link", "here/z"])
def test_split_refuses_two_names_for_one_file(folder, other, exists):
    (folder / "link").symlink_to("z")
    (folder / "here").symlink_to(".")
    if exists:
        (folder / "z").write_text("old")
    before = sorted(os.listdir())
    result = winnow(*SPLIT, "z", "--tail", other.format(folder=folder))
    assert result.returncode == 2 and "written twice" in result.stderr
    assert sorted(os.listdir()) == before
    assert not exists or (folder / "z").read_text() == "old"


def test_a_model_may_not_land_on_the_other_halfs_weights(folder):
    model = parse_model("g (float[1, 64] x) => (float[1, 64] y) { a = MatMul(x, w) y = Neg(a) }")
    model.graph.initializer.append(numpy_helper.from_array(np.eye(64, dtype=np.float32), "w"))
    onnx.save(model, "external.onnx", save_as_external_data=True, location="weights")
    result = winnow("split", "external.onnx", "--backbone", "b", "--tail", "./b.data")
    assert result.returncode == 2 and "written twice" in result.stderr
    os.link("weights", "alias")
    assert "destroy the weights" in winnow("split", "external.onnx", "--tail", "alias").stderr


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_run_refuses_two_names_for_one_file(folder, link):
    (folder / "out/output_0.pb").write_text("old")
    link(folder / "out/output_0.pb", "out/output_1.pb")
    result = winnow(*RUN)
    assert result.returncode == 2 and "written twice" in result.stderr
    assert (folder / "out/output_0.pb").read_text() == "old"
    assert len(os.listdir("out")) == 2


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--repro", "out", "--junit", "./out/model.onnx"], "written twice"),
        (["--repro", "out", "--junit", "out/test_data_set_0/input_0.pb"], "written twice"),
        (["--repro", "."], "would replace the model"),
    ],
)
def test_diff_refuses_to_write_over_its_own_files(flags, words):
    result = winnow("diff", "model.onnx", "--against", "saved", *flags)
    assert result.returncode == 2 and words in result.stderr
