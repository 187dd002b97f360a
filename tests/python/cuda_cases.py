"""Streams, device tensors and pools. gpusim also faults on any access that no wait orders."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import winnow
from cuda_calls import PER_THREAD, Graph, Stream, call, copy_async
from programs import parse_model

GATHER = "g (float[4] x, int64[n] i) => (float[n] y) { [pick] y = Gather(x, i) }"
NEGATE = "g (float[n] x) => (float[n] y) { y = Neg(x) }"
X = np.array([5, 0, 7, 8], np.float32)


def load(graph, **options):
    return winnow.InferenceSession(parse_model(graph), "cuda", **options)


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
    graph = Graph()
    with graph.capture(stream):
        run = session.enqueue({"x": x}, stream)
    graph.launch(stream)
    assert np.array_equal(run.outputs[0].numpy(), -X)
    graph.destroy()


def consume(output, stream, into):
    """As a library does: it takes the tensor, enqueues a read, and lets go at once."""
    capsule = output.__dlpack__(stream=stream, max_version=(1, 0))
    copy_async(into.data_ptr(), output.data_ptr(), X, stream)
    del capsule


def on_another_thread(work, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work, *arguments).result()


@pytest.mark.parametrize("gone_first", [None, "stream", "session"])
def test_an_output_outlasts_its_consumers_reads(gone_first):
    session, side, kept = load(NEGATE), Stream(), winnow.CudaTensor(X)
    (y,) = session.enqueue({"x": X}, Stream()).wait()
    capsule = y.__dlpack__(stream=side.cuda_stream)
    copy_async(kept.data_ptr(), y.data_ptr(), X, side.cuda_stream)
    if gone_first == "stream":
        del side
    if gone_first == "session":
        session = load(NEGATE)
    del y, capsule
    session.enqueue({"x": 2 * X}).wait()
    session.trim()
    assert session.memory().device.used_bytes == 0
    call("cudaDeviceSynchronize")
    assert np.array_equal(kept.numpy(), -X)


@pytest.mark.parametrize("fresh_streams", [False, True])
@pytest.mark.parametrize("limit", [0, 3 << 16])
def test_consumed_outputs_do_not_pile_up(fresh_streams, limit):
    session, side = load(NEGATE, device_memory=limit), Stream()
    x, kept = winnow.CudaTensor(np.ones(1 << 14, np.float32)), winnow.CudaTensor(X)
    for _ in range(80):
        side = Stream() if fresh_streams else side
        consume(session.enqueue({"x": x}).wait()[0], side.cuda_stream, kept)
        side.synchronize()
    assert session.memory().device.peak_bytes < (70 if fresh_streams else 5) << 16


def test_another_threads_default_stream_is_another_stream():
    session, kept = load(NEGATE), winnow.CudaTensor(X)
    outputs = session.enqueue({"x": winnow.CudaTensor(X)}, PER_THREAD).outputs
    on_another_thread(lambda: consume(outputs.pop(), PER_THREAD, kept))
    outputs = session.enqueue({"x": X}, PER_THREAD).outputs
    on_another_thread(outputs.clear)
    session.trim()
    assert np.array_equal(kept.numpy(), -X)


@pytest.mark.parametrize("same_stream", [False, True])
def test_warming_up_on_a_side_stream_and_then_capturing(same_stream):
    session, warm, x = load(NEGATE), Stream(), winnow.CudaTensor(X)
    for _ in range(3):
        y = session.enqueue({"x": x}, warm).outputs[0]
    warm.synchronize()
    graph, stream, upload = Graph(), warm if same_stream else Stream(), winnow.CudaTensor(X)
    with graph.capture(stream):
        run = session.enqueue({"x": x}, stream)
        y = run.outputs[0]  # This drops the last of the warm-up's outputs.
        del upload
    graph.launch(stream)
    assert np.array_equal(y.numpy(), -X)
    graph.destroy()
    del run, y
    session.trim()
    stats = session.memory().device
    assert (stats.used_bytes, stats.reserved_bytes) == (0, 0)


def test_a_capture_takes_an_earlier_runs_output():
    session, stream, graph = load(NEGATE), Stream(), Graph()
    (y,) = session.enqueue({"x": winnow.CudaTensor(X)}, Stream()).outputs
    with graph.capture(stream):
        run = session.enqueue({"x": y}, stream)
    graph.launch(stream)
    assert np.array_equal(run.outputs[0].numpy(), X)
    graph.destroy()


def test_tensors_come_and_go_while_another_thread_captures():
    session = load(NEGATE)
    outputs = session.enqueue({"x": X}, Stream()).wait()

    def work():
        assert np.array_equal(winnow.CudaTensor(outputs.pop().numpy()).numpy(), -X)
        session.trim()
        return session.memory().device.used_bytes

    with Graph().capture(Stream()):
        assert on_another_thread(work) == 0


def test_an_error_that_nobody_waits_for_is_logged_and_counted(caplog):
    session = load(GATHER)
    session.enqueue({"x": winnow.CudaTensor(X), "i": np.array([9])})
    call("cudaDeviceSynchronize")
    assert session.unseen_errors() == 1
    assert "'pick' (Gather): index 9" in caplog.text


def test_warming_up_with_k_leaves_nothing_to_trace(caplog):
    session = load("g (float[n] x, int64[1] k) => (y, at) { y, at = TopK(x, k) }")
    session.warm_up({"x": [4]}, values={"k": [2]})
    with caplog.at_level("DEBUG", "winnow"):
        assert session.run(None, {"x": X, "k": [2]})[0].tolist() == [8, 7]
        assert "traced" not in caplog.text
        session.run(None, {"x": X, "k": [0]})
        assert "traced" in caplog.text


def test_trim_gives_everything_back():
    session = load(NEGATE)
    session.run(None, {"x": X})
    session.enqueue({"x": X}, Stream()).wait()
    assert session.memory().device.reserved_bytes > 0
    session.trim()
    assert session.memory().device.reserved_bytes == 0
