"""Runs the formatters, the check of layers, clang-tidy and mypy on every file that git knows."""

import argparse
import json
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from layers import wrong_includes

ROOT = Path(__file__).resolve().parent.parent
PYTHON_TOOLS = Path(sys.executable).parent
NATIVE_SUFFIXES = {".c", ".cc", ".cu", ".cuh", ".h"}
# Highway would have clang parse a file again for each instruction set.
ONE_HIGHWAY_TARGET = ["-DHWY_COMPILE_ONLY_STATIC", "-march=haswell", "-maes"]


def tracked_files() -> list[Path]:
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(command, cwd=ROOT, text=True).split("\0")
    return [ROOT / name for name in names if (ROOT / name).is_file()]


def passes(*command: str | Path) -> bool:
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
    return result.returncode == 0


def preprocessor_flags(command: str) -> list[str]:
    """The flags that matter to parsing. clang knows few of nvcc's others."""
    words = iter(shlex.split(command))
    flags: list[str] = []
    for word in words:
        if word in {"-isystem", "-include"}:
            flags += [word, next(words)]
        elif word == "--options-file":
            flags += preprocessor_flags((ROOT / "build" / next(words)).read_text())
        elif word.startswith(("-I", "-D", "-isystem")):
            flags.append(word.replace("-isystem=", "-isystem"))
    return flags


def language_flags(source: Path) -> list[str]:
    if source.suffix != ".cu":
        return ["-std=c11"] if source.suffix == ".c" else ["-std=c++20", *ONE_HIGHWAY_TARGET]
    toolkit = Path(shutil.which("nvcc") or "").parent.parent
    cuda = ["-xcuda", "--cuda-host-only", "--cuda-gpu-arch=sm_90", f"--cuda-path={toolkit}"]
    return [*cuda, "-Wno-unknown-cuda-version", f"-isystem{toolkit}/include/cccl", "-std=c++20"]


def precompile(commands: list[list[str]], clang: Path, folder: Path) -> None:
    """Points each command at clang's own build of the header that g++ precompiles for it."""
    built: dict[str, str] = {}
    for words in (words for words in commands if "-include" in words):
        at = words.index("-include")
        header = words[at + 1]
        del words[at : at + 2]
        if header not in built:
            built[header] = str(folder / f"{len(built)}.pch")
            options = ["-w", "-fpch-instantiate-templates", "-xc++-header", header]
            subprocess.check_call([clang / "bin/clang++", *words, *options, "-o", built[header]])
        words += ["-include-pch", built[header]]


def tidy(sources: list[Path], clang: Path, jobs: int) -> bool:
    database = json.loads((ROOT / "build/compile_commands.json").read_text())
    flags = {Path(entry["file"]): preprocessor_flags(entry["command"]) for entry in database}
    # For files that this configuration does not build, such as the stand-ins for CUDA.
    usual = next(found for path, found in flags.items() if path.parent.name == "core")
    gcc = Path(subprocess.check_output(["g++", "-print-libgcc-file-name"], text=True)).parent
    # The headers that the build uses, not those of the toolchain that came with clang.
    toolchain = ["--no-default-config", "--sysroot=/", f"--gcc-install-dir={gcc}"]
    toolchain.append("--target=" + gcc.parent.name)

    if not any(path.suffix == ".cu" for path in flags):
        sources = [source for source in sources if source in flags]
    arguments = {
        source: [*toolchain, *language_flags(source), *flags.get(source, usual)]
        for source in sources
    }

    def check(source: Path) -> bool:
        return passes(clang / "bin/clang-tidy", "--quiet", source, "--", *arguments[source])

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(jobs) as pool:
        precompile(list(arguments.values()), clang, Path(folder))
        return all(list(pool.map(check, sources)))


def keeps_to_layers(files: list[Path]) -> bool:
    wrong = wrong_includes(ROOT, files)
    for line in wrong:
        print(line)
    return not wrong


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clang", type=Path, required=True, help="where clang-tools is installed")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--fix", action="store_true", help="only reformat")
    parser.add_argument("paths", nargs="*", type=Path, help="check only what lies under these")
    options = parser.parse_args()

    roots = [path.resolve() for path in options.paths] or [ROOT]
    files = [path for path in tracked_files() if any(map(path.is_relative_to, roots))]
    native = [path for path in files if path.suffix in NATIVE_SUFFIXES]
    clang_format, ruff = options.clang / "bin/clang-format", PYTHON_TOOLS / "ruff"
    if options.fix:
        return 0 if passes(clang_format, "-i", *native) and passes(ruff, "format") else 1

    sources = [path for path in native if path.suffix in {".c", ".cc", ".cu"}]
    results = {
        "clang-format": not native or passes(clang_format, "--dry-run", "--Werror", *native),
        "layers": keeps_to_layers(native),
        "ruff format": passes(ruff, "format", "--diff"),
        "ruff": passes(ruff, "check"),
        "mypy": passes(PYTHON_TOOLS / "mypy"),
        "clang-tidy": tidy(sources, options.clang, options.jobs),
    }
    for tool, passed in results.items():
        print(f"{tool}: {'clean' if passed else 'FAILED'}")
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
