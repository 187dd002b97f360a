"""InferenceSession on the CPU."""

import importlib.util
import inspect
import json
import logging
import os
import pickle
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import programs
import pytest
import winnow
from programs import execute, parse_model, write_model
from winnow._providers import by_name, choose

TOP = """g (float[batch, 4] x) => (float[batch, 2] best, int64[batch, 2] where) <int64[1] k = {2}>
    { best, where = TopK(x, k) }"""
GATHER = "g (float[3] x, int64[n] i) => (float[n] y) { [pick] y = Gather(x, i) }"
COUNT = """g (int64 n) => (int64 total) <int64 zero = {0}, int64 one = {1}> {
    total = Loop(n, "", zero) <body = b (int64 i, bool c, int64 s) => (bool d, int64 t) {
        d = Identity(c)
        t = Add(s, one) }> }"""
X = np.array([[1, 9, 3, 7]], np.float32)
FOREVER = {"n": np.array(2**62)}


def load(graph, **options):
    return winnow.InferenceSession(parse_model(graph), "cpu", **options)


def test_a_model_comes_from_a_path_bytes_or_a_proto(tmp_path):
    path = write_model(tmp_path, TOP)
    data = path.read_bytes()
    for source in (path, str(path), data, bytearray(data), memoryview(data), onnx.load(path)):
        best, where = winnow.InferenceSession(source).run(None, {"x": X})
        assert (best.tolist(), where.tolist()) == ([[9, 7]], [[1, 3]])
    with pytest.raises(TypeError, match="a path, bytes or a ModelProto"):
        winnow.InferenceSession(3)
    with pytest.raises(winnow.InvalidModel, match="absent"):
        winnow.InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(winnow.InvalidModel):
        winnow.InferenceSession(b"\xff\xfe not a model")


def test_bytes_find_their_external_weights_in_data_folder(tmp_path):
    model = parse_model("g (float[1, 4] x) => (float[1, 4] y) { y = Add(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(X, "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    session = winnow.InferenceSession((tmp_path / "m.onnx").read_bytes(), data_folder=tmp_path)
    assert np.array_equal(session.run(None, {"x": X})[0], 2 * X)


def test_outputs_come_in_the_order_asked_for():
    session = load(TOP)
    assert [a.tolist() for a in session.run(["where", "best"], {"x": X})] == [[[1, 3]], [[9, 7]]]
    assert len(session.run([], input_feed={"x": X})) == 2
    with pytest.raises(winnow.InvalidArgument, match="no output 'bets'; it has 'best', 'where'"):
        session.run(["bets"], {"x": X})
    with pytest.raises(winnow.InvalidArgument, match="a list or None"):
        session.run("best", {"x": X})


def test_ports_read_as_in_onnx_runtime():
    model = parse_model("""g (float[batch, ?, 3] a, seq(int64[2]) b, optional(float[2]) c, string d,
        map(string, float) e, float[1] w) => (float[batch, ?, 3] y) <float[1] w = {1}>
        { y = Add(a, w) }""").SerializeToString()
    ours, peer = (
        winnow.InferenceSession(model),
        onnxruntime.InferenceSession(model),
    )
    for ports in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        mine, theirs = (
            [(p.name, p.type, p.shape) for p in getattr(s, ports)()] for s in (ours, peer)
        )
        assert mine == theirs


def test_providers_choose_the_device():
    session = winnow.InferenceSession(parse_model(TOP), providers=["CPUExecutionProvider"])
    assert (session.device, session.device_name) == ("cpu", "CPU")
    assert session.get_providers() == ["CPUExecutionProvider"]
    assert winnow.InferenceSession(parse_model(TOP), providers=[]).run(None, {"x": X})


def test_a_provider_that_is_not_available_is_passed_over_with_a_warning(monkeypatch):
    monkeypatch.setattr(winnow._native, "gpu_count", lambda: 0)
    cuda = ("CUDAExecutionProvider", {"cudnn_conv_algo_search": "DEFAULT"})
    with pytest.warns(UserWarning) as warned:
        session = winnow.InferenceSession(parse_model(TOP), providers=["CUDAProvider", cuda])
    assert [str(each.message) for each in warned] == [
        "CUDAProvider is not available: winnow has no such provider",
        "CUDAExecutionProvider is not available: there is no GPU",
    ]
    assert warned[0].filename == __file__
    assert session.get_providers() == ["CPUExecutionProvider"]


@pytest.mark.parametrize(
    ("providers", "options", "chosen"),
    [
        (["Tensorrt", "CUDA", "CPU"], None, ("auto", 0)),
        (["CPU", "CUDA"], None, ("cpu", 0)),
        (["CUDA"], [{"gpu_mem_limit": str(2**64 - 1)}], ("cuda:0", 0)),
        (["Tensorrt", "CUDA"], [{"device_id": "1"}, {"gpu_mem_limit": 64}], ("cuda:1", 64)),
    ],
)
def test_providers_choose_a_gpu_and_its_limit(monkeypatch, providers, options, chosen):
    monkeypatch.setattr(winnow._native, "gpu_count", lambda: 2)
    listed = by_name([f"{name}ExecutionProvider" for name in providers], options)
    assert choose(listed) == chosen


def test_bad_options_are_named():
    with pytest.raises(TypeError, match="unknown option 'thread'"):
        load(TOP, thread=2)
    with pytest.raises(winnow.InvalidArgument, match="threads cannot be 'two'"):
        load(TOP, threads="two")
    with pytest.raises(winnow.InvalidArgument, match="tpu"):
        winnow.InferenceSession(parse_model(TOP), "tpu")
    with pytest.raises(winnow.DeviceError):
        winnow.InferenceSession(parse_model(TOP), f"cuda:{winnow.gpu_count()}")
    with pytest.raises(winnow.LimitExceeded, match="host memory"):
        load(TOP, host_memory=1000).run(None, {"x": np.zeros((1000, 4), np.float32)})


def test_an_error_names_its_node_and_leaves_the_session_usable():
    session = load(GATHER)
    with pytest.raises(winnow.InvalidArgument) as caught:
        session.run(None, {"x": [1, 2, 3], "i": [0, 7]})
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert (error.node, error.op, error.value) == ("pick", "Gather", 7)
        assert isinstance(error, ValueError)
    assert session.run(None, {"x": [1, 2, 3], "i": [2]})[0].tolist() == [3]


def test_threads_share_a_session():
    session = load(GATHER)

    def work(n):
        x = np.arange(3, dtype=np.float32) + n
        if n % 10 == 0:
            with pytest.raises(winnow.InvalidArgument) as caught:
                session.run(None, {"x": x, "i": [n + 3]})
            return caught.value.value == n + 3
        return session.run(None, {"x": x, "i": [2] * (n % 7)})[0].tolist() == [n + 2] * (n % 7)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(1000)))


def test_another_thread_can_terminate_a_run_since_the_gil_is_released():
    session, options = load(COUNT), winnow.RunOptions()
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    with pytest.raises(winnow.Cancelled):
        session.run(None, FOREVER, options)
    with pytest.raises(winnow.Cancelled):
        session.run(None, {"n": 3}, options)
    options.terminate = False
    assert session.run(None, {"n": 3}, options) == [3]


def test_a_timeout_ends_a_run():
    with pytest.raises(winnow.Cancelled, match="deadline"):
        load(COUNT).run(None, FOREVER, winnow.RunOptions(timeout=0.02))
    with pytest.raises(winnow.InvalidArgument, match="timeout"):
        winnow.RunOptions(timeout=float("nan"))


@pytest.fixture
def interrupt_with():
    previous = signal.getsignal(signal.SIGINT)

    def arrange(handler):
        signal.signal(signal.SIGINT, handler)
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()

    yield arrange
    signal.signal(signal.SIGINT, previous)


def test_ctrl_c_ends_a_run(interrupt_with):
    session = load(COUNT)
    started = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        interrupt_with(signal.default_int_handler)
        session.run(None, FOREVER, winnow.RunOptions(timeout=60))
    assert time.monotonic() - started < 30
    assert session.run(None, {"n": 3}) == [3]


def test_a_handler_that_raises_nothing_lets_the_run_go_on(interrupt_with):
    session, seen = load(COUNT), []
    interrupt_with(lambda number, frame: seen.append(number))
    with pytest.raises(winnow.Cancelled, match="deadline"):
        session.run(None, FOREVER, winnow.RunOptions(timeout=1))
    assert seen == [signal.SIGINT]


def test_warm_up_keeps_memory_until_trim():
    session = load(TOP)
    session.warm_up({"x": (100_000, 4)})
    assert session.memory().host_cached_bytes > 0
    session.trim()
    assert session.memory().host_cached_bytes == 0
    with pytest.raises(winnow.InvalidArgument, match="needs a shape"):
        session.warm_up()


def test_the_log_goes_to_logging(caplog):
    with caplog.at_level(logging.INFO, "winnow"):
        load(TOP)
    assert "loaded 1 nodes" in caplog.text


@pytest.mark.skipif(not programs.HAS_CUDA, reason="built without CUDA")
def test_plan_tells_what_the_command_does(tmp_path):
    path = write_model(tmp_path, GATHER)
    plan = winnow.plan(path, shapes={"i": [5]}, device="cuda")
    printed = programs.winnow("plan", path, "--shape", "i=5", "--json", "--device", "cuda").stdout
    assert json.loads(printed) == json.loads(json.dumps(plan, default=vars)) | {"waits": 1}
    assert (plan.nodes[0].place, plan.waits, plan.launches > 0) == ("cuda", 1, True)
    with pytest.raises(winnow.InvalidArgument, match="no input 'j'"):
        winnow.plan(path, shapes={"j": [5]})


def test_the_command_runs_as_a_module(tmp_path):
    assert execute(sys.executable, "-m", "winnow", "--version").stdout.strip() == winnow.__version__
    assert execute(sys.executable, "-m", "winnow", "run", tmp_path / "absent").returncode == 2


def test_the_stub_lists_what_the_extension_has():
    stub = {}
    source = inspect.getfile(winnow).replace("__init__.py", "_native.pyi")
    with open(source) as file:
        exec(compile("from __future__ import annotations\n" + file.read(), source, "exec"), stub)

    def public(names):
        return {name for name in names if not name.startswith("_")}

    for name in public(vars(winnow._native)):
        assert name in stub or name in stub["__annotations__"]
        if type(real := getattr(winnow._native, name)).__name__.startswith("nb_type"):
            listed = [*vars(stub[name]), *inspect.get_annotations(stub[name])]
            assert public(listed) == public(vars(real)), name


@pytest.mark.parametrize("step", [1, -1])
def test_it_imports_beside_its_peers_in_either_order(step):
    peers = ["onnx", "onnxruntime", *["torch"] * bool(importlib.util.find_spec("torch"))]
    script = f"""import {", ".join(["winnow", *peers][::step])}, numpy, onnx.parser
model = onnx.parser.parse_model('''<ir_version: 10, opset_import: ["": 18]> {TOP}''')
onnx.checker.check_model(model, full_check=True)
for runtime in (winnow, onnxruntime):
    session = runtime.InferenceSession(model.SerializeToString())
    print(session.run(["where"], dict(x=numpy.float32([[1, 9, 3, 7]])))[0])"""
    result = execute(sys.executable, "-c", script)
    assert (result.returncode, result.stdout) == (0, "[[1 3]]\n" * 2), result.stderr
