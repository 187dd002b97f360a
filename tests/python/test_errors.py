"""Whatever a caller gets wrong, `except winnow.Error` catches it."""

import numpy as np
import pytest
import winnow
import winnow.backend
from programs import parse_model

MODEL = parse_model("g (float[n] x) => (float[n] y) { y = Neg(x) }")
SESSION = winnow.InferenceSession(MODEL, "cpu")
X = {"x": np.float32([1])}


@pytest.mark.parametrize(
    "mistake",
    [
        "winnow.InferenceSession()",
        "winnow.InferenceSession(3)",
        "winnow.InferenceSession('a\\0b')",
        "winnow.InferenceSession(MODEL, 0)",
        "winnow.InferenceSession(MODEL, thread=2)",
        "winnow.InferenceSession(MODEL, threads=2**40)",
        "winnow.InferenceSession(MODEL, data_folder=3)",
        "winnow.InferenceSession(MODEL, device_weights=3)",
        "winnow.InferenceSession(MODEL, providers='CPUExecutionProvider')",
        "winnow.InferenceSession(MODEL, providers=[3])",
        "winnow.InferenceSession(MODEL, 'cpu', providers=[])",
        "SESSION.run(X, None)",
        "SESSION.run(3, X)",
        "SESSION.run(None, [1, 2])",
        "SESSION.run(None, {3: [1.0]})",
        "SESSION.run(None, X, 5)",
        "SESSION.enqueue(None)",
        "SESSION.enqueue(X, outputs=3)",
        "SESSION.warm_up({'x': 'long'})",
        "SESSION.warm_up({'x': [2**70]})",
        "SESSION.plan(shapes={'x': [-1]})",
        "SESSION.plan(shapes={'x': [2**50]})",
        "winnow.RunOptions(timeout='soon')",
        "winnow.RunOptions(5)",
        "setattr(winnow.RunOptions(), 'timeout', 'soon')",
        "winnow.CudaTensor([[1], [2, 3]])",
        "winnow.CudaTensor([1], 'cuda:0')",
        "winnow.GpuPool('cuda')",
        "winnow.OnnxModel(MODEL).save(None)",
        "winnow.OnnxModel(MODEL).save('a\\0b')",
        "winnow.split(MODEL, at=3)",
        "winnow.attach(MODEL, 3)",
        "winnow.attach(MODEL, 'top_k', k=2**64)",
        "winnow.diff(MODEL, against=[np.float32([1])], seed=-1)",
        "winnow.diff(MODEL, X, against=lambda feeds: 3)",
        "winnow.GraphBuilder()",
        "winnow.GraphBuilder('newest')",
        "winnow.GraphBuilder(18).input('x', 'no such type', [1])",
        "winnow.GraphBuilder(18).input('x', np.float32, [1.5])",
        "winnow.GraphBuilder(18).constant(object())",
        "winnow.GraphBuilder(18).input('x', np.int32, [1]) + 2**40",
        "bool(winnow.GraphBuilder(18).constant(1))",
        "winnow.backend.prepare(MODEL, 0)",
    ],
)
def test_a_mistake_raises_a_winnow_error(mistake):
    with pytest.raises(winnow.Error) as caught:
        eval(mistake)
    assert str(caught.value)
    assert (caught.value.node, caught.value.value) == ("", None)


def test_an_error_of_the_callers_own_code_passes_through():
    def other_runtime(feeds):
        return np.reshape(feeds["x"], [7])

    with pytest.raises(ValueError, match="cannot reshape") as caught:
        winnow.diff(MODEL, X, against=other_runtime)
    assert not isinstance(caught.value, winnow.Error)
