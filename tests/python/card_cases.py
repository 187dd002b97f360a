"""Cases that each need a fresh process on a certain machine. test_cards.py starts them by name."""

import gc
import logging
import os
import sys

import numpy as np
import pytest
import winnow
from cuda_calls import call, current_device, has_context
from programs import parse_model

PRODUCT = parse_model("""g (float[n, 2] x) => (float[n, 1] y) <int64[1] k = {1}> {
    xt = Transpose(x)
    products = MatMul(x, xt)
    negated = Neg(products)
    doubled = Add(negated, negated)
    y, at = TopK(doubled, k) }""")
X = np.float32([[1, 2], [3, 4]])
Y = [[-10], [-22]]


def unusable(reason):
    warnings = []
    logging.getLogger("winnow").addFilter(lambda record: warnings.append(record.getMessage()))
    session = winnow.InferenceSession(PRODUCT, "auto")
    assert (session.device, session.run(None, {"x": X})[0].tolist()) == ("cpu", Y)
    assert len(warnings) == 1
    assert reason in warnings[0]
    with pytest.raises(winnow.DeviceError, match=reason):
        winnow.InferenceSession(PRODUCT, "cuda")


def broken():
    assert winnow.gpu_count() == 0
    with pytest.raises(winnow.DeviceError, match="cudaErrorSystemDriverMismatch"):
        winnow.InferenceSession(PRODUCT, "auto")
    assert winnow.InferenceSession(PRODUCT, "cpu").run(None, {"x": X})[0].tolist() == Y


class OnlyOnItsDevice:
    """As PyTorch's tensors are."""

    def __init__(self, tensor):
        self.tensor, self.__dlpack_device__ = tensor, tensor.__dlpack_device__

    def __dlpack__(self, **arguments):
        if current_device() != self.tensor.device:
            raise BufferError("another device is current")
        return self.tensor.__dlpack__(**arguments)


def use_the_second_card():
    session = winnow.InferenceSession(PRODUCT, "cuda:1")
    x = OnlyOnItsDevice(winnow.CudaTensor(X, 1))
    for _ in range(3):
        assert session.run(None, {"x": X})[0].tolist() == Y
        run = session.enqueue({"x": x})
        run.ready()
        assert run.wait()[0].numpy().tolist() == run.download()[0].tolist() == Y
    session.enqueue({"x": x})
    session.memory()
    session.trim()


def second_card():
    assert winnow.gpu_count() == 2
    use_the_second_card()
    gc.collect()
    assert (current_device(), has_context(0), has_context(1)) == (0, False, True)
    call("cudaSetDevice", 0)
    use_the_second_card()
    assert current_device() == 0


def forked():
    session, x = winnow.InferenceSession(PRODUCT, "cuda"), winnow.CudaTensor(X)
    for _ in range(3):
        session.run(None, {"x": X})
    session.enqueue({"x": x})
    run = session.enqueue({"x": x})
    if (child := os.fork()) == 0:
        for attempt in (
            lambda: session.run(None, {"x": X}),
            lambda: session.enqueue({"x": x}),
            run.wait,
            x.numpy,
            lambda: winnow.InferenceSession(PRODUCT, "auto"),
        ):
            with pytest.raises(winnow.DeviceError, match="forked"):
                attempt()
        del session, x, run, attempt
        gc.collect()
        assert winnow.InferenceSession(PRODUCT, "cpu").run(None, {"x": X})[0].tolist() == Y
        sys.exit(0)
    assert os.waitpid(child, 0)[1] == 0
    assert run.download()[0].tolist() == session.run(None, {"x": X})[0].tolist() == Y


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
