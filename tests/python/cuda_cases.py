"""Streams, device tensors and pools. gpusim also faults on any access that no wait orders."""

import ctypes
import gc
import sys

import numpy as np
import pytest
import winnow
from programs import parse_model

GATHER = "g (float[4] x, int64[n] i) => (float[n] y) { [pick] y = Gather(x, i) }"
NEGATE = "g (float[n] x) => (float[n] y) { y = Neg(x) }"
X = np.array([5, 0, 7, 8], np.float32)
CUDA = ctypes.CDLL("libcudart.so.13")  # The one that winnow has loaded.


def load(graph, **options):
    return winnow.InferenceSession(parse_model(graph), "cuda", **options)


def call(name, *arguments):
    assert getattr(CUDA, name)(*arguments) == 0, name


class Stream:
    """Shaped like PyTorch's. It does not wait for the default stream."""

    def __init__(self):
        self.handle = ctypes.c_void_p()
        call("cudaStreamCreateWithFlags", ctypes.byref(self.handle), 1)
        self.cuda_stream = self.handle.value

    def __del__(self):
        call("cudaStreamDestroy", self.handle)


class Producer:
    """Records the streams that it is asked to order its work before."""

    def __init__(self, tensor):
        self.tensor, self.streams = tensor, []
        self.__dlpack_device__ = tensor.__dlpack_device__

    def __dlpack__(self, stream=None):
        self.streams.append(stream)
        return self.tensor.__dlpack__(stream=stream)


def test_run_takes_host_and_device_tensors():
    session = load(GATHER)
    assert session.device == "cuda:0"
    for x in (X, winnow.CudaTensor(X)):
        assert session.run(None, {"x": x, "i": [3, 0]})[0].tolist() == [8, 5]


def test_a_producer_is_told_the_stream():
    session, stream, x = load(NEGATE), Stream(), Producer(winnow.CudaTensor(X))
    for given in (None, 0, stream, stream.cuda_stream):
        assert np.array_equal(session.enqueue({"x": x}, given).download()[0], -X)
    assert x.streams == [1, 1, stream.cuda_stream, stream.cuda_stream]
    with pytest.raises(winnow.InvalidArgument, match="not a CUDA stream"):
        session.enqueue({"x": x}, "default")


def test_a_consumer_on_another_stream_waits_for_the_output():
    session = load(NEGATE)
    (y,) = session.enqueue({"x": X}, Stream()).outputs
    gc.collect()
    assert np.array_equal(session.enqueue({"x": y}, Stream()).download()[0], X)
    assert np.array_equal(np.from_dlpack(y, device="cpu"), -X)
    with pytest.raises(ValueError, match="no stream 0"):
        y.__dlpack__(stream=0)
    with pytest.raises(BufferError):
        y.__dlpack__(dl_device=(1, 0), copy=False)


def test_a_size_that_depends_on_the_data_stays_on_the_device():
    run = load("g (float[4] x) => (int64[1, n] y) { y = NonZero(x) }").enqueue(
        {"x": X}, strict=True
    )
    assert run.outputs[0].shape == (1, 4)
    assert run.actual_shapes[0].numpy().tolist() == [1, 3]
    (y,) = run.wait()
    assert run.ready()
    assert (y.shape, y.dtype, y.numpy().tolist()) == ((1, 3), np.int64, [[0, 2, 3]])


def test_a_cache_is_updated_in_place_and_a_bad_index_leaves_it_alone():
    session = load(
        "g (float[4] c, int64[1, 1] i, float[1] u) => (float[4] d) { d = ScatterND(c, i, u) }"
    )
    cache = winnow.CudaTensor(X)
    (updated,) = session.enqueue({"c": cache, "i": [[1]], "u": [6]}, outputs={"d": cache}).wait()
    assert updated.data_ptr() == cache.data_ptr()
    with pytest.raises(winnow.InvalidArgument) as caught:
        session.enqueue({"c": cache, "i": [[9]], "u": [1]}, outputs={"d": cache}).wait()
    assert caught.value.value == 9
    assert cache.numpy().tolist() == [5, 6, 7, 8]


@pytest.mark.parametrize(
    ("buffer", "message"),
    [
        (lambda: X, "expected a CUDA tensor"),
        (lambda: winnow.CudaTensor(X[:2]), "needs 16 bytes"),
        (lambda: winnow.CudaTensor(np.arange(4)), "holds int64"),
    ],
)
def test_a_bad_buffer_is_refused(buffer, message):
    with pytest.raises(winnow.InvalidArgument, match="output 'y'.*" + message):
        load(NEGATE).enqueue({"x": X}, outputs={"y": buffer()})


def test_a_session_on_the_cpu_refuses_device_tensors():
    session = winnow.InferenceSession(parse_model(NEGATE), "cpu")
    with pytest.raises(winnow.InvalidArgument, match=r"input 'x'.*runs on the CPU"):
        session.run(None, {"x": winnow.CudaTensor(X)})


def test_strict_names_the_node_that_would_block():
    session = load("g (float[2, 2] x) => (float y) { [slow] y = Det(x) }")
    with pytest.raises(winnow.InvalidArgument, match="slow"):
        session.enqueue({"x": winnow.CudaTensor(X.reshape(2, 2))}, strict=True)


def test_sessions_share_a_weight_and_a_pool():
    graph = "g (int64[1] i) => (float[1] y) <float[4] w = {0, 0, 0, 0}> { y = Gather(w, i) }"
    pool, table = winnow.GpuPool(limit_bytes=1 << 20), winnow.CudaTensor(X)
    sessions = [load(graph, pool=pool, device_weights={"w": table}) for _ in range(2)]
    assert [session.run(None, {"i": [2]})[0] for session in sessions] == [7, 7]
    load(NEGATE).enqueue({"x": X}, outputs={"y": table}).wait()
    del table
    assert sessions[0].run(None, {"i": [2]})[0] == -7
    assert pool.stats() == sessions[1].memory().device
    with pytest.raises(winnow.LimitExceeded, match="device memory limit"):
        load(NEGATE, pool=pool).run(None, {"x": np.zeros(1 << 20, np.float32)})


def test_dropped_runs_release_what_they_borrowed():
    session, stream, x = load(NEGATE), Stream(), winnow.CudaTensor(X)
    references = sys.getrefcount(stream)
    for _ in range(20):
        session.enqueue({"x": x}, stream).outputs[0].__dlpack__(max_version=(1, 0))
    call("cudaStreamSynchronize", stream.handle)
    session.trim()
    assert session.memory().device.used_bytes == 0
    assert sys.getrefcount(stream) == references


def test_a_run_can_be_captured():
    session, stream, x = load(NEGATE), Stream(), winnow.CudaTensor(X)
    session.warm_up({"x": [4]})
    graph, launchable = ctypes.c_void_p(), ctypes.c_void_p()
    call("cudaStreamBeginCapture", stream.handle, 0)
    run = session.enqueue({"x": x}, stream)
    call("cudaStreamEndCapture", stream.handle, ctypes.byref(graph))
    call("cudaGraphInstantiate", ctypes.byref(launchable), graph, ctypes.c_ulonglong(0))
    call("cudaGraphLaunch", launchable, stream.handle)
    assert np.array_equal(run.outputs[0].numpy(), -X)
    call("cudaGraphExecDestroy", launchable)
    call("cudaGraphDestroy", graph)
