"""Checks a built graph against NumPy, on winnow and ONNX Runtime, at several opsets."""

import numpy as np
import onnx
import onnxruntime
import pytest
import winnow

NEWEST = 29
NEWEST_IN_ORT = 26


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def uniform(*shape, seed=0):
    return np.random.default_rng(seed).random(shape, np.float32)


def ints(*values):
    return np.array(values, np.int64)


def ort_session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(bytes(model), options)


def sessions(model):
    onnx.checker.check_model(bytes(model), full_check=True)
    yield "winnow", winnow.InferenceSession(model, "cpu", threads=1)
    if model.opset <= NEWEST_IN_ORT:
        yield "ONNX Runtime", ort_session(model)


def listed(values):
    values = tuple(values.values()) if isinstance(values, dict) else values
    return values if isinstance(values, tuple) else (values,)


def assert_outputs(actual, expected, context="", tolerance=1e-5):
    assert len(actual) == len(expected), context
    for n, (ours, wanted) in enumerate(zip(actual, map(np.asarray, expected), strict=True)):
        options = {"strict": True, "err_msg": f"output {n} {context}"}
        if wanted.dtype.kind == "f":
            rtol = 2e-3 if wanted.dtype == np.float16 else tolerance
            np.testing.assert_allclose(ours, wanted, rtol, tolerance, **options)
        else:
            np.testing.assert_array_equal(ours, wanted, **options)


def build(write, opset, arrays, fixed):
    graph = winnow.GraphBuilder(opset)
    inputs = [
        graph.input(f"x{n}", array.dtype, array.shape if fixed else [None] * array.ndim)
        for n, array in enumerate(arrays)
    ]
    return graph.build(**{f"y{n}": y for n, y in enumerate(listed(write(graph, *inputs)))})


def check(write, meaning, *cases, since=9, opsets=(11, 13, 18, NEWEST), fixed=False, lowest=9):
    """`write(graph, *inputs)` must give `meaning(*arrays)` for each case, from opset `since` on.

    One model with free lengths takes all the cases, unless `fixed`. Each case is also built with
    its own lengths, at one of the opsets. None below `lowest` is run.
    """
    cases = [tuple(map(np.asarray, listed(case))) for case in cases]
    expected = [listed(meaning(*case)) for case in cases]
    if since > 9:
        with pytest.raises(winnow.InvalidArgument, match=f"needs opset {since} or") as refusal:
            build(write, 9, cases[0], fixed)
        assert refusal.value.value == since

    def run(opset, numbers, fixed):
        for runtime, session in sessions(build(write, opset, cases[numbers[0]], fixed)):
            for n in numbers:
                actual = session.run(None, {f"x{k}": array for k, array in enumerate(cases[n])})
                assert_outputs(actual, expected[n], f"of case {n} on {runtime} at opset {opset}")

    opsets = sorted({max(opset, since, lowest) for opset in (9, *opsets)})
    for n in range(len(cases)):
        for opset in opsets if fixed else [opsets[(n + 1) % len(opsets)]]:
            run(opset, [n], True)
    for opset in [] if fixed else opsets:
        run(opset, range(len(cases)), False)


def recipe(name, *parameters, **constants):
    """A `write` for check(). The inputs go to `parameters`, or else in order."""

    def write(graph, *inputs):
        if parameters:
            return graph.recipe(name, **dict(zip(parameters, inputs, strict=True)), **constants)
        return graph.recipe(name, *inputs, **constants)

    return write
