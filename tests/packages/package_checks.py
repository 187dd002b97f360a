"""What every package has to do, once it is installed."""

import os
import re
import sys
from pathlib import Path

from documented import KEPT, snippets, write_tail
from onnx_cases import node_cases
from programs import BIN, HAS_CUDA, ROOT, execute

TOOLS = Path(sys.executable).parent
SYSTEM_LIBRARY = r"/(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|cuda|nvidia.*)\.so[.\d]*)$"


def run(*command, cwd=None, timeout=900, **variables):
    """Runs a command that must succeed, with no search path into the checkout."""
    inherited = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "LD_LIBRARY_PATH")}
    environment = inherited | {name: str(value) for name, value in variables.items()}
    result = execute(*command, cwd=cwd, env=environment, timeout=timeout)
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]
    return result


def run_traced(*command, cwd):
    """Gives the output, and the libraries that were loaded beyond the C and C++ runtimes."""
    result = run(*command, cwd=cwd, LD_DEBUG="files")
    loaded = re.findall(r"calling init: (/.+)", result.stderr)
    return result.stdout, [Path(p).resolve() for p in loaded if not re.search(SYSTEM_LIBRARY, p)]


def check_self_contained(prefix, *command, cwd):
    write_tail(cwd)
    output, loaded = run_traced(*command, cwd=cwd)
    assert any(path.name == "libwinnow.so.0" for path in loaded)
    assert [path for path in loaded if not path.is_relative_to(prefix.resolve())] == []
    return output


def check_command(prefix, folder):
    command = [prefix / "bin/winnow", "run", "tail.onnx", "--shape", "boxes=1x9x4"]
    assert "kept" in check_self_contained(prefix, *command, cwd=folder)
    if HAS_CUDA:
        run(ROOT / "tests/support/with_gpu.sh", BIN, *command, "--device", "cuda", cwd=folder)


def check_licenses(bundle, *compiled_in):
    """Each package in the list has a text, and the list has winnow's main dependencies."""
    lines = (bundle / "licenses/README").read_text().splitlines()[2:]
    texts = {
        package: b"".join(
            path.read_bytes() for path in bundle.glob(f"licenses/{package}/**/*") if path.is_file()
        )
        for package in (line.partition(":")[0] for line in lines)
    }
    assert [package for package, text in texts.items() if len(text) < 500] == []
    assert {"libprotobuf", "libabseil", "fmt", "libhwy", "cli11", *compiled_in} <= set(texts)
    assert b"Apache License" in texts["libonnx"]
    assert not HAS_CUDA or b"NVIDIA" in texts["libcudart"]


def write_project(folder, lists):
    folder.mkdir(exist_ok=True)
    (folder / "main.cc").write_text(snippets("install.md", "cpp")[0])
    (folder / "CMakeLists.txt").write_text(lists)


def cmake(*arguments, **options):
    return run(TOOLS / "cmake", *arguments, **options)


def configure(source, build, *arguments, **options):
    ninja = ["-GNinja", f"-DCMAKE_MAKE_PROGRAM={TOOLS / 'ninja'}"]
    return cmake("-S", source, "-B", build, *ninja, *arguments, **options)


def check_python(venv, folder):
    """The docs' first snippet, beside ONNX's own libraries where the environment has them."""
    write_tail(folder)
    script = snippets("python.md", "python")[0] + "print(*(f'{x:g} ' for x in kept.flat), sep='')"
    output, loaded = run_traced(venv / "bin/python", "-c", script, cwd=folder)
    assert output == KEPT + "\n"
    ours = [path for path in loaded if re.search("winnow|cudart|onnx|protobuf", path.name)]
    assert ours
    assert all(path.is_relative_to(venv.resolve()) for path in ours)
    assert "kept" in run(venv / "bin/winnow", "run", "tail.onnx", cwd=folder).stdout
    if "WINNOW_IMAGES:BOOL=ON" in (BIN.parent / "CMakeCache.txt").read_text():
        case = node_cases() / "test_image_decoder_decode_png_rgb"
        run(venv / "bin/winnow", "test", case, cwd=folder)
    (package,) = venv.glob("lib/*/site-packages/winnow")
    assert (package / "py.typed").exists() and (package / "torch/__init__.py").exists()
    check_licenses(package / "lib/winnow", "nanobind", "robin_map", "dlpack")
