"""One call of a vendor's op, on winnow and on ONNX Runtime.

The tests that use it run on the CPU. test_vendor_cuda.py runs them again on the GPU.
"""

import os

import numpy as np
import onnxruntime
import pytest
import winnow
from onnx import helper

DEVICE = os.environ.get("WINNOW_TEST_DEVICE", "cpu")
CPU_ONLY = {"DynamicQuantizeLSTM", "Inverse", "Tokenizer"}

on_the_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="not for CI: test_vendor_cuda.py runs it")


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def int32(*values):
    return np.array(values, np.int32)


def declared_shape(op, x):
    """Only an input that is declared small can be a parameter, which the host reads at no wait."""
    return x.shape if x.ndim == 0 or op == "Pad" else None


class Call:
    """`outputs` is their number, or says for each whether it is wanted."""

    def __init__(self, op, inputs, outputs=1, domain="com.microsoft", **attributes):
        self.feeds = {f"x{n}": np.asarray(x) for n, x in enumerate(inputs) if x is not None}
        wanted = [True] * outputs if isinstance(outputs, int) else outputs
        node = helper.make_node(
            op,
            ["" if x is None else f"x{n}" for n, x in enumerate(inputs)],
            [f"y{n}" if is_wanted else "" for n, is_wanted in enumerate(wanted)],
            domain=domain,
            **attributes,
        )
        ports = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(x.dtype), declared_shape(op, x)
            )
            for name, x in self.feeds.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        imports = [helper.make_opsetid(*entry) for entry in {domain: 1, "": 21}.items()]
        graph = helper.make_graph([node], "g", ports, results)
        self.model = helper.make_model(graph, opset_imports=imports, ir_version=10)

    def session(self, **options):
        # Compiling fused kernels would take most of the tests' time.
        return winnow.InferenceSession(self.model, DEVICE, **{"fusion": False} | options)

    def run(self, **options):
        return self.session(**options).run(None, self.feeds)

    def on_ort(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        peer = onnxruntime.InferenceSession(self.model.SerializeToString(), options)
        return peer.run(None, self.feeds)

    def gives(self, expected, tolerance=2e-5, **options):
        variants = [{}, {"reference_kernels": True}] if DEVICE == "cpu" else [{}]
        for variant in variants:
            assert_close(self.run(**variant, **options), expected, tolerance)
        if DEVICE == "cuda" and self.model.graph.node[0].op_type not in CPU_ONLY:
            self.plan_without_cpu_nodes()

    def agrees_with_ort(self, tolerance=2e-5, **options):
        self.gives(self.on_ort(), tolerance, **options)

    def plan_without_cpu_nodes(self):
        plan = self.session(fusion=True).plan(self.feeds)
        assert [node.name for node in plan.nodes if node.place == "cpu"] == []
        assert (plan.incomplete, plan.waits) == ("", 1)
        return plan


def assert_close(actual, expected, tolerance):
    for ours, theirs in zip(actual, expected, strict=True):
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)
