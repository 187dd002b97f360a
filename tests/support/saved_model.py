"""A model in a folder of its own, to run through the command line."""

import json
import shutil

import numpy as np
import onnx
from onnx import numpy_helper
from programs import parse_model, read_outputs, winnow, write_data


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


def refusal(*arguments, **options):
    """The message of a command that must end as bad input does."""
    result = winnow(*arguments, **options)
    assert result.returncode == 2, result.stdout + result.stderr
    return result.stderr


class SavedModel:
    def __init__(self, folder, model, opset=18, **weights):
        """`model` is a ModelProto, or a graph in ONNX's text format."""
        self.proto = parse_model(model, opset) if isinstance(model, str) else model
        self.proto.graph.initializer.extend(
            numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items()
        )
        self.folder = folder
        self.path = folder / "model.onnx"
        self.path.write_bytes(self.proto.SerializeToString())

    def data(self, inputs):
        shutil.rmtree(self.folder / "in", ignore_errors=True)
        return ["--data", write_data(self.folder / "in", "input", map(np.asarray, inputs))]

    def run(self, *inputs, flags=(), device="cpu"):
        out = self.folder / "out"
        arguments = [*self.data(inputs), "--output-dir", out, *flags]
        result = winnow("run", self.path, *arguments, device=device)
        assert result.returncode == 0, result.stdout + result.stderr
        return read_outputs(out)

    def refusal(self, *inputs, flags=(), device="cpu"):
        return refusal("run", self.path, *self.data(inputs), *flags, device=device)

    def plan(self, *inputs, flags=(), device="cpu"):
        result = winnow("plan", self.path, *self.data(inputs), "--json", "--device", device, *flags)
        assert result.returncode == 0, result.stdout + result.stderr
        return json.loads(result.stdout)

    def ops(self, *inputs, flags=()):
        return [node["op"] for node in self.plan(*inputs, flags=flags)["nodes"]]

    def assert_rewrites_change_nothing(self, *inputs, device="cpu", rtol=0):
        expected = self.run(*inputs, flags=["--no-rewrites"])
        assert_same(self.run(*inputs, device=device), expected, rtol)
        return expected


def assert_same(actual, expected, rtol=0):
    assert len(actual) == len(expected)
    for ours, theirs in zip(actual, expected, strict=True):
        if rtol:
            np.testing.assert_allclose(ours, theirs, rtol=rtol, atol=rtol, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)


def with_imports(graph, imports, ir_version=10):
    listed = ", ".join(f'"{domain}": {version}' for domain, version in imports.items())
    return onnx.parser.parse_model(f"<ir_version: {ir_version}, opset_import: [{listed}]>\n{graph}")
