"""Finds includes that point the wrong way between the project's layers."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

BELOW_BACKEND = ["core", "graph", "allocator", "cpu_kernels", "cuda_kernels"]

# What each layer may include, besides the public headers and whatever those layers may.
USES: dict[str, list[str]] = {
    "core": [],
    "graph": ["core"],
    "graph/authoring": ["graph"],
    "allocator": ["core"],
    "cpu_kernels": ["core"],
    "cuda_kernels": ["allocator"],
    "backend/ops": BELOW_BACKEND,
    "backend/executor": ["backend/ops"],
    "backend/schedule": ["backend/ops"],
    "backend/runtime": ["backend/executor", "backend/schedule"],
    "backend/trace": ["backend/runtime"],
    "backend/session": ["backend/trace"],
    "backend/tools": ["backend/session", "graph/authoring"],
    "backend/c_api": ["backend/session"],
}

INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)
PROTOBUF = re.compile(r"(google/protobuf|onnx)/|graph/load/onnx/protos\.h")


def layer_of(path: str) -> str | None:
    folders = (str(folder) for folder in PurePosixPath(path).parents)
    return next((folder for folder in folders if folder in USES), None)


def reachable(layer: str) -> set[str]:
    return {layer}.union(*map(reachable, USES[layer]))


def objection(source: str, included: str) -> str | None:
    """Why the file at `source` may not have this include. Both paths start at the root."""
    if source.startswith("tests/"):
        return None
    if PROTOBUF.match(included) and not source.startswith("graph/"):
        return "only graph/ sees protobuf"
    own, other = layer_of(source), layer_of(included)
    if own is None:
        if source.startswith("backend/"):
            return "it lies in no layer of backend/"
        return None if other is None else "a client or a public header sees only the public API"
    if other is not None and other not in reachable(own):
        return f"{own} does not use {other}"
    if included.startswith(
        ("cli/", "python/", "integrations/", "examples/", "benchmarks/", "tests/")
    ):
        return "the library does not use its clients"
    return None


def wrong_includes(root: Path, files: Iterable[Path]) -> list[str]:
    found = []
    for path in files:
        source = path.relative_to(root).as_posix()
        for included in INCLUDE.findall(path.read_text()):
            if reason := objection(source, included):
                found.append(f"{source} includes {included}: {reason}")
    return found
