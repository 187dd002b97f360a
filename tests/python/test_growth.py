"""Ten times the work costs about ten times as much, not a hundred."""

import time

import numpy as np
import pytest
import winnow
from built_models import build, recipe, uniform
from programs import parse_model

APPEND = "longer = SequenceInsert(items, i)"
APPEND_IF = """longer = If(go) <then_branch = t () => (a) { a = SequenceInsert(items, i) },
                               else_branch = e () => (b) { b = Identity(items) }>"""
PUSH_AND_POP = """a = SequenceInsert(items, i)  b = SequenceInsert(a, i)  top = SequenceAt(b, i)
                  c = SequenceErase(b)  d = SequenceErase(c)  longer = SequenceInsert(d, top)"""


@pytest.mark.parametrize("step", [APPEND, APPEND_IF, PUSH_AND_POP])
def test_appending_to_a_sequence(step):
    model = parse_model(f"""g (int64 n) => (int64[] y) {{
        none = SequenceEmpty<dtype = 7>()
        all = Loop(n, "", none) <body = b (int64 i, bool go, items) => (more, longer) {{
            more = Identity(go)  {step} }}>
        y = ConcatFromSequence<axis = 0, new_axis = 1>(all)
    }}""")
    session = winnow.InferenceSession(model, "cpu", threads=1)

    def cost(count):
        start = time.process_time()
        (y,) = session.run(None, {"n": np.array(count)})
        np.testing.assert_array_equal(y, np.arange(count))
        return time.process_time() - start

    assert min(cost(20_000) for _ in range(3)) < 40 * min(cost(2_000) for _ in range(3))


@pytest.mark.parametrize("fixed", [False, True])
def test_the_batch_of_a_detector(fixed):
    def held(batch):
        head = uniform(batch, 24, 100) * np.float32([640, 640, 9, 9] + [1] * 20)[:, None]
        model = build(recipe("yolo", layout="v8"), 18, [head], fixed)
        session = winnow.InferenceSession(model, "cpu", threads=1)
        assert (session.run(None, {"x0": head})[0] == 100).all()
        return session.memory().host_cached_bytes

    assert held(100) < 15 * held(10)
