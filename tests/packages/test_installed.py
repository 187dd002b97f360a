"""The prefix, the archive and the wheel, made from the existing build."""

import re
import shutil
import signal
import sys

import pytest
from documented import KEPT, snippets, write_tail
from package_checks import (
    TOOLS,
    check_command,
    check_licenses,
    check_python,
    check_self_contained,
    cmake,
    configure,
    run,
    run_traced,
    write_project,
)
from programs import BIN, HAS_CUDA, ROOT, execute

BUILD = BIN.parent
DEPENDENCIES = TOOLS.parent


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    cmake("--install", BUILD, "--prefix", folder / "first place")
    yield (folder / "first place").rename(folder / "moved")
    shutil.rmtree(folder)


def symbols(library, which):
    lines = run("nm", "--dynamic", "--portability", which, library).stdout.splitlines()
    return [line.split()[0].split("@")[0] for line in lines]


def build_c_program(prefix, folder, *flags):
    (folder / "main.c").write_text(snippets("c-api.md", "c")[0])
    command = snippets("install.md", "sh")[0].replace("pkg-config", str(TOOLS / "pkg-config"))
    command = " ".join([command.strip(), *map(str, flags)])
    run("sh", "-c", command, cwd=folder, PKG_CONFIG_PATH=prefix / "lib/pkgconfig")
    return folder / "detect"


def test_the_command_runs(prefix, tmp_path):
    check_command(prefix, tmp_path)


def test_the_bundled_libraries_come_with_their_licences(prefix):
    check_licenses(prefix / "lib/winnow")


def test_find_package(prefix, tmp_path):
    write_project(tmp_path, snippets("install.md", "cmake")[0])
    configure(tmp_path, tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    cmake("--build", tmp_path / "build")
    assert check_self_contained(prefix, tmp_path / "build/detect", cwd=tmp_path) == KEPT


def test_pkg_config(prefix, tmp_path):
    assert check_self_contained(prefix, build_c_program(prefix, tmp_path), cwd=tmp_path) == KEPT


@pytest.mark.skipif(not (BUILD / "lib/libwinnow_ort.so").exists(), reason="built without it")
def test_onnx_runtime_loads_the_plugin(prefix, tmp_path):
    script = """import sys, numpy, onnxruntime as ort
ort.register_execution_provider_library("winnow", sys.argv[1])
offered = [each for each in ort.get_ep_devices() if each.ep_name == "WinnowExecutionProvider"]
options = ort.SessionOptions()
options.add_provider_for_devices(offered[:1], {})
options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
boxes, scores = numpy.float32([[[0, 0, 9, 9], [0, 1, 9, 9]]]), numpy.float32([[[0.8, 0.9]]])
session = ort.InferenceSession("tail.onnx", options, enable_fallback=False)
print(session.run(None, {"boxes": boxes, "scores": scores})[0].tolist())"""
    write_tail(tmp_path)
    plugin = prefix / "lib/libwinnow_ort.so"
    output, loaded = run_traced(sys.executable, "-c", script, plugin, cwd=tmp_path)
    assert output == "[[0.0, 1.0, 9.0, 9.0]]\n"
    folders = {path.parent for path in loaded if "libwinnow" in path.name}
    assert folders == {plugin.parent.resolve(), plugin.parent.resolve() / "winnow"}


def test_the_c_snippets_compile(prefix):
    for snippet in snippets("c-api.md", "c"):
        flags = ["-std=c99", "-Wall", "-Wpedantic", "-Werror", "-fsyntax-only", "-xc", "-"]
        result = execute("cc", "-I", prefix / "include", *flags, input=snippet)
        assert result.returncode == 0, result.stderr


def test_only_the_public_api_is_exported(prefix):
    headers = "".join(path.read_text() for path in (prefix / "include/winnow").glob("*.h"))
    declared = set(re.findall(r"WINNOW_API [^;({]*?(\w+)\W*?(?: final)?(?:\(| \{| :)", headers))
    exported = set()
    for symbol in symbols(prefix / "lib/libwinnow.so", "--defined-only"):
        mangled = re.match(r"_Z(?:T[ISV])?NK?[RO]?6winnow(\d*)(.*)", symbol)
        if not mangled:
            exported.add(symbol)
        else:
            exported.add(mangled[2][: int(mangled[1])] if mangled[1] else "operator")
    assert exported - declared <= {"kDTypeOf"}  # A constant, which is public without the mark.
    assert {name for name in declared if name.startswith("winnow_")} - exported == set()
    assert {"Session", "winnow_session_run"} <= exported


def test_a_host_can_link_its_own_onnx_and_protobuf(prefix, tmp_path):
    """Two copies that saw each other would abort, on registering the same protos twice."""
    folders = [f"-L{root}/lib -Wl,-rpath,{root}/lib" for root in (DEPENDENCIES, BUILD)]
    flags = [*folders, "-Wl,--no-as-needed -lonnx -lprotobuf"]
    write_tail(tmp_path)
    assert run(build_c_program(prefix, tmp_path, *flags), cwd=tmp_path).stdout == KEPT


def test_a_hosts_symbols_never_stand_in_for_winnows(prefix, tmp_path):
    """The worst of other versions: each function that winnow calls has a namesake that traps."""
    built = BUILD / "lib/libwinnow.so"
    theirs = [s for s in symbols(built, "--undefined-only") if re.search("onnx|protobuf|absl", s)]
    stubs = "".join(f".globl {symbol}\n{symbol}: ud2\n" for symbol in theirs)
    (tmp_path / "other.s").write_text(stubs + '.section .note.GNU-stack,"",@progbits\n')
    program = build_c_program(prefix, tmp_path, "other.s", "-rdynamic")
    write_tail(tmp_path)
    assert run(program, cwd=tmp_path).stdout == KEPT
    unbundled = execute(program, cwd=tmp_path, env={"LD_LIBRARY_PATH": built.parent})
    assert -unbundled.returncode in (signal.SIGILL, signal.SIGSEGV)


def test_the_archive_holds_the_same(prefix, tmp_path):
    fast = ["-D", "CPACK_ARCHIVE_COMPRESSION_LEVEL=1"]
    run(TOOLS / "cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path / "out", *fast)
    (archive,) = (tmp_path / "out").glob("*.tar.gz")
    run("tar", "-xf", archive, "-C", tmp_path)
    shutil.rmtree(tmp_path / "out")
    (unpacked,) = tmp_path.glob("winnow-*")
    files = [{path.relative_to(root) for path in root.rglob("*")} for root in (prefix, unpacked)]
    assert files[0] == files[1]
    check_command(unpacked, tmp_path)
    shutil.rmtree(unpacked)


def test_the_wheel(tmp_path):
    stage, venv = tmp_path / "stage", tmp_path / "venv"
    cmake("--install", BUILD, "--component", "python", "--strip", "--prefix", stage)
    shutil.copytree(ROOT / "python/winnow", stage / "winnow", dirs_exist_ok=True)
    pip, offline = [sys.executable, "-m", "pip"], ["--no-index", "--no-deps", "--no-cache-dir"]
    prebuilt = ["-Cwheel.cmake=false", "-Cwheel.platlib=true", f"-Cwheel.packages={stage}/winnow"]
    run(*pip, "wheel", ROOT, *offline, "--no-build-isolation", *prebuilt, "-w", tmp_path)
    shutil.rmtree(stage)
    (wheel,) = tmp_path.glob("winnow_onnx-*.whl")
    assert ("-cp312-abi3-" if sys.version_info >= (3, 12) else "-cp311-cp311-") in wheel.name
    run(sys.executable, "-m", "venv", "--without-pip", "--system-site-packages", venv)
    run(venv / "bin/python", "-m", "pip", "install", *offline, wheel)
    check_python(venv, tmp_path)

    with_gpu = [ROOT / "tests/support/with_gpu.sh", BIN] if HAS_CUDA else []
    script = "import onnx, onnxruntime\n" + "\n".join(snippets("python.md", "python"))
    run(*with_gpu, venv / "bin/python", "-c", script, cwd=tmp_path)
    if (BUILD / "lib/libwinnow_ort.so").exists():
        script = "\n".join(snippets("onnxruntime.md", "python"))
        run(*with_gpu, venv / "bin/python", "-c", script, cwd=tmp_path)
    shutil.rmtree(venv)
