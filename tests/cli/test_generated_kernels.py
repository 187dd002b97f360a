"""Where generated kernels are kept, and what happens when NVRTC cannot make them."""

import ctypes
import os
import re
from pathlib import Path

import numpy as np
import pytest
from documented import snippets
from programs import BIN, HAS_CUDA, ROOT, execute, read_outputs, winnow, write_data, write_model

pytestmark = pytest.mark.skipif(not HAS_CUDA, reason="built without CUDA")

X = np.arange(6, dtype=np.float32)


@pytest.fixture
def command(tmp_path):
    model = write_model(tmp_path, "g (float[n] x) => (float[n] y) { a = Mul(x, x) y = Sub(a, x) }")
    data = write_data(tmp_path, "input", [X])
    return ["run", model, "--data", data, "--output-dir", tmp_path, "--tune", "max_host_bytes=-1"]


def environment(**variables):
    chosen = {"WINNOW_KERNEL_CACHE", "XDG_CACHE_HOME"}
    kept = {name: value for name, value in os.environ.items() if name not in chosen}
    return kept | {name: str(value) for name, value in variables.items()}


def run(command, *flags, **variables):
    result = winnow(*command, *flags, device="cuda", env=environment(**variables))
    assert result.returncode == 0, result.stderr
    np.testing.assert_array_equal(read_outputs(command[1].parent)[0], X * X - X)
    return result.stderr


def entries(folder):
    return {path: path.stat().st_ino for path in folder.rglob("winnow-kernel-*")}


def test_a_later_process_compiles_only_what_was_damaged(command, tmp_path):
    assert run(command, HOME=tmp_path) == ""
    first = entries(tmp_path / ".cache/winnow/kernels")
    (entry,) = first
    run(command, HOME=tmp_path)
    assert entries(tmp_path) == first

    whole = entry.read_bytes()
    entry.write_bytes(whole[:-100] + bytes(100))
    assert run(command, HOME=tmp_path) == ""
    assert entry.read_bytes() == whole


def test_the_cache_can_be_moved_or_turned_off(command, tmp_path):
    run(command, "--kernel-cache", "", HOME=tmp_path)
    run(command, HOME=tmp_path, WINNOW_KERNEL_CACHE="")
    assert run(command, "--kernel-cache", command[1] / "under a file") == ""
    assert entries(tmp_path) == {}

    run(command, XDG_CACHE_HOME=tmp_path / "xdg")
    run(command, XDG_CACHE_HOME=tmp_path / "unused", WINNOW_KERNEL_CACHE=tmp_path / "variable")
    run(command, "--kernel-cache", tmp_path / "flag", WINNOW_KERNEL_CACHE=tmp_path / "unused")
    folders = sorted(str(path.parent.relative_to(tmp_path)) for path in entries(tmp_path))
    assert folders == ["flag", "variable", "xdg/winnow/kernels"]


def test_the_source_is_written_out_even_with_no_gpu(command, tmp_path):
    run(command, "--dump-kernels", tmp_path / "run", WINNOW_KERNEL_CACHE="")
    plan = ["plan", *command[1:4], *command[6:], "--device", "cuda"]
    assert winnow(*plan, "--dump-kernels", tmp_path / "plan").returncode == 0
    (source,) = (tmp_path / "run").iterdir()
    assert "winnow_fused" in source.read_text()
    assert (tmp_path / "plan" / source.name).read_text() == source.read_text()


def test_the_worked_example_is_what_the_generator_writes(tmp_path):
    def tokens(source):
        return re.findall(r"\w+|\S", re.sub(r"//.*", "", source))

    (graph,), (documented,) = snippets("fusion.md", "onnxtxt"), snippets("fusion.md", "cpp")
    options = ["--device", "cuda", "--dump-kernels", tmp_path / "kernels"]
    assert winnow("plan", write_model(tmp_path, graph), *options).returncode == 0
    (dumped,) = (tmp_path / "kernels").iterdir()
    kernel = re.search(r'extern "C".*?^}', dumped.read_text(), re.DOTALL | re.MULTILINE)[0]

    header = (ROOT / "core/scalar_ops.h").read_text()
    members = re.search(r"enum class ScalarOp.*?{(.*?)};", header, re.DOTALL)[1]
    names = [name for name in tokens(members) if name != ","]
    kernel = re.sub(r"ScalarOp\((\d+)\)", lambda op: f"ScalarOp::{names[int(op[1])]}", kernel)
    assert tokens(kernel) == tokens(documented)


def mapped_file(pattern):
    ctypes.CDLL("libnvrtc.so.13")
    return Path(re.search(rf"/\S*{pattern}\S*", Path("/proc/self/maps").read_text())[0])


@pytest.fixture
def wheel(tmp_path):
    """NVRTC and its builtins in a folder of their own, as NVIDIA's wheel has them."""
    nvrtc = mapped_file(r"libnvrtc\.so")
    folder = tmp_path / "wheel"
    folder.mkdir()
    (folder / "libnvrtc.so.13").symlink_to(nvrtc)
    for builtins in nvrtc.parent.glob("libnvrtc-builtins.so.*"):
        (folder / builtins.name).symlink_to(builtins)
    return folder


@pytest.mark.parametrize(
    ("damaged", "cause"),
    [("libnvrtc.so.*", "NVRTC cannot be loaded"), ("libnvrtc-builtins.*", "libnvrtc-builtins")],
)
def test_a_broken_nvrtc_costs_the_fusion_and_one_warning(command, wheel, damaged, cause):
    for library in wheel.glob(damaged):
        library.unlink()
        library.write_text("damaged")
    path = f"{wheel}:{os.environ.get('LD_LIBRARY_PATH', '')}"
    said = run(command, "--repeat", 3, LD_LIBRARY_PATH=path, WINNOW_KERNEL_CACHE="")
    assert said.count("ops run unfused") == 1
    assert cause in said


def test_the_builtins_are_found_beside_nvrtc(command, wheel, tmp_path):
    loader = [mapped_file("ld-linux"), "--inhibit-cache", "--preload", wheel / "libnvrtc.so.13"]
    program = [BIN / "winnow", *command, "--device", "cuda", "--kernel-cache", tmp_path]
    result = execute(BIN / "gpusim", "--", *loader, *program, env=environment(LD_LIBRARY_PATH=""))
    assert (result.returncode, result.stderr) == (0, "")
    assert len(entries(tmp_path)) == 1
