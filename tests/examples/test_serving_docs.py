"""The snippets of docs/serving.md and docs/cpp-api.md."""

import contextlib
import http.client
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from documented import snippets, write_tail
from programs import BIN, HAS_CUDA, ROOT, execute

DEPENDENCIES = Path(sys.prefix)
SERVER, *FRAGMENTS = snippets("serving.md", "cpp")


def compile_cpp(source, *flags):
    includes = ["-I", ROOT / "include", "-isystem", DEPENDENCIES / "include"]
    strict = ["-std=c++20", "-Wall", "-Werror"]
    result = execute("c++", *strict, *includes, "-xc++", "-", *flags, input=source)
    assert result.returncode == 0, result.stderr


def test_the_snippets_compile():
    compile_cpp("".join(FRAGMENTS + snippets("cpp-api.md", "cpp")), "-fsyntax-only")


@pytest.mark.skipif(not HAS_CUDA, reason="built without CUDA")
def test_twenty_lines_make_a_gpu_server(tmp_path):
    assert len(SERVER.splitlines()) <= 20
    folders = [BIN.parent / "lib", DEPENDENCIES / "lib"]
    paths = [f"-L{folder}" for folder in folders] + [f"-Wl,-rpath,{folder}" for folder in folders]
    compile_cpp(SERVER, *paths, "-lwinnow", "-o", tmp_path / "serve")
    write_tail(tmp_path)
    boxes = np.float32([0, 0, 10, 10, 0, 1, 10, 11, 20, 20, 30, 30])
    body = boxes.tobytes() + np.float32([0.8, 0.9, 0.7]).tobytes()

    def post(content):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("POST", "/detect", content)
            response = connection.getresponse()
            return response.status, response.read()

    command = [ROOT / "tests/support/with_gpu.sh", BIN, "./serve"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            port = int(process.stdout.readline().removeprefix("port "))
            assert post(body) == (200, boxes[4:].tobytes())
            assert post(body[1:]) == (400, b"")
        finally:
            process.terminate()


@pytest.mark.parametrize(
    "header", ["session", "cuda", "custom_op", "tensor", "value", "error", "plan", "io"]
)
def test_the_reference_names_every_public_type_function_and_field(header):
    text = (ROOT / f"include/winnow/{header}.h").read_text()
    public = re.sub(r"//[^\n]*|^ private:.*?^};", "", text, flags=re.DOTALL | re.MULTILINE)
    types = re.findall(r"^(?:struct|class WINNOW_API|enum class|using) (\w+) [{:=]", public, re.M)
    members = re.findall(r"^(?:  |WINNOW_API )\w[^=(\n]*[ *&](\w+)(?:[(;]| =)", public, re.M)
    quoted = re.findall(r"`([^`\n]+)`", (ROOT / "docs/cpp-api.md").read_text())
    assert members
    assert set(types + members) - set(re.findall(r"\w+", " ".join(quoted))) <= {"State"}
