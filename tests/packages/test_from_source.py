"""The routes that compile the whole library, from the last commit. WINNOW_TEST_REBUILD=1 runs them.

Each builds in `build` beside the sources, as the Makefile does, so that ccache can serve it when
CMAKE_CXX_COMPILER_LAUNCHER and CMAKE_CUDA_COMPILER_LAUNCHER name it in the environment.
"""

import os
import re
import shutil
import sys

import pytest
from documented import KEPT, snippets, write_tail
from package_checks import (
    TOOLS,
    check_command,
    check_python,
    check_self_contained,
    cmake,
    configure,
    run,
    write_project,
)
from programs import NOT_FOR_CI, ROOT

pytestmark = pytest.mark.skipif(
    os.environ.get("WINNOW_TEST_REBUILD") != "1",
    reason=f"{NOT_FOR_CI} set WINNOW_TEST_REBUILD=1 to rebuild",
)
HOURS = 2 * 3600


@pytest.fixture
def repository(tmp_path):
    run("git", "clone", "--quiet", ROOT, tmp_path / "repository")
    run("git", "checkout", "-B", "main", cwd=tmp_path / "repository")
    return tmp_path / "repository"


@pytest.mark.parametrize("route", ["FetchContent", "add_subdirectory"])
def test_inside_another_project(route, repository, tmp_path):
    lists, source = snippets("install.md", "cmake")[1], tmp_path / "fetched/winnow-src"
    build = source / "build"
    if route == "add_subdirectory":
        source, build = repository, repository / "build"
        lists = re.sub("(.*FetchContent.*\n)+", f"add_subdirectory({source} winnow)\n", lists)
    write_project(tmp_path / "project", lists)
    options = [
        f"-DWINNOW_SOURCE={repository}",
        f"-DFETCHCONTENT_BASE_DIR={tmp_path}/fetched",
        f"-DCMAKE_PREFIX_PATH={TOOLS.parent}",
        "-DCMAKE_BUILD_TYPE=Release",
    ]
    if route == "FetchContent":  # Fetching empties the folder, so it comes first.
        configure(tmp_path / "project", tmp_path / "fetched/first", *options)
    configure(tmp_path / "project", build, *options)
    cmake("--build", build, timeout=HOURS, CCACHE_BASEDIR=tmp_path)
    write_tail(tmp_path)
    assert run(build / "detect", cwd=tmp_path).stdout == KEPT

    prefix = tmp_path / "prefix"
    cmake("--install", build, "--prefix", prefix)
    shutil.rmtree(source)
    shutil.rmtree(tmp_path / "fetched", ignore_errors=True)
    assert check_self_contained(prefix, prefix / "bin/detect", cwd=tmp_path) == KEPT
    check_command(prefix, tmp_path)


def test_pip_installs_from_git(repository, tmp_path):
    venv, scratch = tmp_path / "venv", tmp_path / "scratch"
    scratch.mkdir()
    run(sys.executable, "-m", "venv", venv)
    command = [venv / "bin/pip", "install", f"git+file://{repository}", "-Cbuild-dir=build"]
    variables = {"CMAKE_PREFIX_PATH": TOOLS.parent, "TMPDIR": scratch, "CCACHE_BASEDIR": scratch}
    run(*command, timeout=HOURS, **variables)
    shutil.rmtree(repository)
    shutil.rmtree(scratch)
    check_python(venv, tmp_path)
