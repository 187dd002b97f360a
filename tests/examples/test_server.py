"""The example server, started here on a free loopback port, with tritonclient as its client."""

import contextlib
import http.client
import json
import re
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
import tritonclient.http as triton
from documented import snippets
from programs import BIN, HAS_CUDA, ROOT, execute, parse_model
from prometheus_client.parser import text_string_to_metric_families
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

SERVER = BIN / "example_server"
TAIL = ROOT / "examples/tail.onnxtxt"
LOOPBACK = "127.0.0.1"
BOXES = np.float32([[[0, 0, 10, 10], [0, 1, 10, 11], [20, 20, 30, 30]]])
SCORES = np.float32([[[0.8, 0.9, 0.7]]])

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
SAMPLES = {name: np.array([np.iinfo(name).min, np.iinfo(name).max], name) for name in INTEGERS} | {
    "bool": np.array([True, False]),
    "float16": np.float16([0.1, -65504]),
    "float": np.float32([0.1, np.finfo(np.float32).max]),
    "double": np.float64([0.1, -1e300]),
    "string": np.array(["", "naïve"], object),
}
GRAPHS = {
    "pick": "g (float[n] x, int64[m] i) => (float[m] y, float[n] logs)"
    "{ [look_up] y = Gather(x, i)  logs = Log(x) }",
    "spin": """g (int64 trips) => (int64 total) <int64 zero = {0}> {
        total = Loop<body = b (int64 i, bool go, int64 sum) => (bool more, int64 next) {
            more = Identity(go)  next = Add(sum, i) }>(trips, "", zero) }""",
    "fill": "g (int64[1] shape) => (float[n] y) { y = ConstantOfShape(shape) }",
} | {name: f"g ({name}[n] x) => ({name}[n] y) {{ y = Identity(x) }}" for name in SAMPLES}


class Server:
    def __init__(self, process):
        self.process = process
        self.host, port = re.search(r"http://(.*):(\d+)", process.stdout.readline()).groups()
        self.port = int(port)
        self.client = self.new_client()

    def new_client(self):
        return triton.InferenceServerClient(f"{LOOPBACK}:{self.port}")

    def connect(self):
        return http.client.HTTPConnection(LOOPBACK, self.port, timeout=60)

    def request(self, method, path, body=None, headers=None):
        with contextlib.closing(self.connect()) as connection:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return response.status, response.read()

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.request("GET", "/metrics")[1].decode())
        samples = (sample for family in families for sample in family.samples)
        return sum(s.value for s in samples if s.name == name and s.labels == labels)

    def begin_upload(self):
        """Sends a request but for its last byte, and gives a function that completes it."""
        connection, body = self.connect(), pick_request()
        waiting = self.metric("winnow_requests_in_flight", state="waiting")
        connection.request("POST", PICK, body[:-1], {"Content-Length": len(body)})
        wait_until(lambda: self.metric("winnow_requests_in_flight", state="waiting") > waiting)

        def finish():
            with contextlib.closing(connection):
                connection.send(body[-1:])
                return json.load(connection.getresponse())["outputs"][0]["data"]

        return finish


@contextlib.contextmanager
def serving(*arguments, prefix=()):
    command = [str(word) for word in (*prefix, SERVER, "--port", 0, *arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Server(process)
        finally:
            process.terminate()
    assert process.returncode == 0


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def tensors(binary=True, **arrays):
    return [
        triton.InferInput(name, list(a.shape), np_to_triton_dtype(a.dtype)).set_data_from_numpy(
            a, binary_data=binary
        )
        for name, a in arrays.items()
    ]


def refusal_of(action):
    with pytest.raises(InferenceServerException) as caught:
        action()
    return int(caught.value.status()), caught.value.message()


PICK = "/v2/models/pick/infer"


def pick_request(outputs=(), **changes):
    x = {"name": "x", "datatype": "FP32", "shape": [2], "data": [5, 6]}
    i = {"name": "i", "datatype": "INT64", "shape": [1], "data": [1]}
    return json.dumps({"inputs": [x, i | changes], "outputs": outputs}).encode()


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, graph in GRAPHS.items():
        onnx.save(parse_model(graph), folder / f"{name}.onnx")
    return {name: folder / f"{name}.onnx" for name in GRAPHS}


@pytest.fixture(scope="module")
def server(models):
    with serving(TAIL, *models.values(), "--device", "cpu", "--max-body", "1MiB") as running:
        yield running


def test_health_and_metadata(server):
    client = server.client
    assert server.host == LOOPBACK
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("tail") and client.is_model_ready("tail", "1")
    assert not client.is_model_ready("tail", "2") and not client.is_model_ready("other")
    assert client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    metadata = client.get_model_metadata("tail")
    assert metadata["inputs"][0] == {"name": "boxes", "datatype": "FP32", "shape": [1, -1, 4]}
    assert metadata["outputs"] == [{"name": "kept", "datatype": "FP32", "shape": [-1, 4]}]


@pytest.mark.parametrize("binary_in", [True, False])
@pytest.mark.parametrize("binary_out", [None, True, False])
def test_a_tail_in_binary_or_json(server, binary_in, binary_out):
    outputs = None if binary_out is None else [triton.InferRequestedOutput("kept", binary_out)]
    inputs = tensors(binary_in, scores=SCORES, boxes=BOXES)
    result = server.client.infer("tail", inputs, outputs=outputs, request_id="frame 7")
    np.testing.assert_array_equal(result.as_numpy("kept"), BOXES[0, 1:])
    assert result.get_response()["id"] == "frame 7"
    assert ("data" in result.get_output("kept")) == (binary_out is False)


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("name", SAMPLES)
def test_each_datatype_comes_back_unchanged(server, name, binary):
    def echo(x):
        outputs = [triton.InferRequestedOutput("y", binary)]
        return server.client.infer(name, tensors(binary, x=x), outputs=outputs).as_numpy("y")

    if name == "float16" and not binary:
        assert refusal_of(lambda: echo(SAMPLES[name]))[0] == 400
        return
    for x in (SAMPLES[name], SAMPLES[name][:0]):
        assert [y.decode() if isinstance(y, bytes) else y for y in echo(x)] == list(x)


def test_binary_and_json_tensors_mix_and_data_may_be_nested(server):
    inputs = tensors(False, x=np.float32([1, 2])) + tensors(True, i=np.int64([1, 1]))
    outputs = [triton.InferRequestedOutput("logs", False), triton.InferRequestedOutput("y")]
    result = server.client.infer("pick", inputs, outputs=outputs)
    assert result.as_numpy("y").tolist() == [2, 2]
    np.testing.assert_allclose(result.as_numpy("logs"), np.log([1, 2]), rtol=1e-6)

    nested = [
        {"name": name, "datatype": "FP32", "shape": array.shape, "data": array.tolist()}
        for name, array in {"boxes": BOXES, "scores": SCORES}.items()
    ]
    _, body = server.request("POST", "/v2/models/tail/infer", json.dumps({"inputs": nested}))
    assert json.loads(body)["outputs"][0]["data"] == BOXES[0, 1:].ravel().tolist()


def test_json_may_be_indented_sorted_and_long_and_hold_brackets_in_strings(server):
    words = ['"]', "[\\", "a\nb", "{"] * 3000
    x = {"name": "x", "datatype": "BYTES", "shape": [len(words)], "data": words}
    body = json.dumps({"inputs": [x], "id": '[[["  '}, indent="\t", sort_keys=True)
    answer = json.loads(server.request("POST", "/v2/models/string/infer", body)[1])
    assert (answer["id"], answer["outputs"][0]["data"]) == ('[[["  ', words)


@pytest.mark.parametrize(
    "fields",
    [
        {"id": None, "parameters": None, "outputs": None},
        {"parameters": {"binary_data_output": None, "classification": None}},
        {"outputs": [{"name": "y", "parameters": None}]},
        {"outputs": [{"name": "y", "parameters": {"binary_data": None}}]},
    ],
)
@pytest.mark.parametrize("parameters", [None, {"binary_data_size": None}])
def test_null_counts_as_absent(server, fields, parameters):
    body = json.dumps(json.loads(pick_request(parameters=parameters)) | fields)
    assert json.loads(server.request("POST", PICK, body)[1])["outputs"][0]["data"] == [6]


def test_what_json_cannot_hold_needs_binary_data(server):
    for model, x, output in [
        ("pick", {"x": np.float32([0]), "i": np.int64([0])}, "logs"),
        ("string", {"x": np.array([b"\xff"], object)}, "y"),
    ]:
        as_json = [triton.InferRequestedOutput(output, binary_data=False)]
        with pytest.raises(InferenceServerException, match=r"400.*binary data"):
            server.client.infer(model, tensors(**x), outputs=as_json)
        assert server.client.infer(model, tensors(**x)).as_numpy(output)[0] in (-np.inf, b"\xff")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "parse error"),
        (b'{"inputs": [\xff', "parse error"),
        (b"[]", "the request"),
        (b"{}", "'inputs' not found"),
        (b'{"inputs": 3}', "'inputs' must be a list"),
        (b'{"inputs": []}', "input 'x' (float[n]) is missing"),
        (pick_request(name="j"), "no input 'j'"),
        (pick_request(name="x"), "given twice"),
        (pick_request(datatype="INT128"), "no datatype 'INT128'"),
        (pick_request(datatype="INT32"), "must be int64[m]"),
        (pick_request(shape=[-1]), "not negative"),
        (pick_request(shape=[1.5]), "whole number"),
        (pick_request(shape=[10**15]), "1 values do not fit"),
        (pick_request(data=[0.5]), "element 0"),
        (pick_request(data=[2**63]), "element 0"),
        (pick_request(data=["1"]), "element 0"),
        (pick_request(datatype="UINT8", data=[-1]), "element 0"),
        (pick_request(datatype="FP32", data=[1e39]), "element 0"),
        (pick_request().replace(b"[1]}", b"[" * 50000 + b"]" * 50000 + b"}"), "element 0"),
        (pick_request(data=[None]), "element 0"),
        (pick_request(data=[1, 1]), "2 values do not fit"),
        (pick_request(data=None), "'data' not found"),
        (pick_request().replace(b"[1]}", b"[1 1]}"), "parse error"),
        (pick_request(shape=[1] * 33), "at most 32 axes"),
        (b'{"a":' * 33, "nests deeper"),
        (pick_request(data=[2]), "look_up"),
        (pick_request(parameters={"binary_data_size": 8}), "8 bytes are needed"),
        (pick_request(parameters={"shared_memory_region": "r"}), "not supported"),
        (pick_request([{"name": "z"}]), "no output 'z'"),
        (pick_request([{"name": "y"}] * 2), "asked for twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_400_and_its_cause(server, body, words):
    status, answer = server.request("POST", PICK, body)
    assert status == 400
    assert words in json.loads(answer)["error"]


@pytest.mark.parametrize(
    ("datatype", "data", "size", "words"),
    [
        ("INT64", bytes(4), 4, "do not fill"),
        ("INT64", bytes(12), 12, "4 bytes over"),
        ("INT64", bytes(12), 8, "4 bytes follow"),
        ("BOOL", b"\2", 1, "0 or 1"),
        ("BYTES", b"\5\0\0\0abc", 7, "5 bytes are needed"),
    ],
)
def test_bad_binary_data_gets_400(server, datatype, data, size, words):
    head = pick_request(datatype=datatype, parameters={"binary_data_size": size})
    headers = {"Inference-Header-Content-Length": len(head)}
    status, answer = server.request("POST", PICK, head + data, headers)
    assert status == 400
    assert words in json.loads(answer)["error"]


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        (PICK, {"Inference-Header-Content-Length": "many"}, 400),
        (PICK, {"Inference-Header-Content-Length": 9999}, 400),
        (PICK, {"Content-Type": "multipart/form-data; boundary=b"}, 415),
        (PICK, {"Content-Encoding": "gzip"}, 415),
        ("/v2/models/other/infer", {}, 404),
        ("/v2/models/pick/versions/2/infer", {}, 404),
        ("/v1/models/pick:predict", {}, 404),
    ],
)
def test_bad_headers_and_paths(server, path, headers, status):
    got, answer = server.request("POST", path, pick_request(), headers)
    assert got == status
    assert json.loads(answer)["error"]


def test_limits_on_the_body_and_on_memory(server):
    def echo(count):
        return server.client.infer("uint8", tensors(x=np.ones(count, np.uint8))).as_numpy("y")

    assert echo(1_000_000).sum() == 1_000_000
    assert refusal_of(lambda: echo(1 << 20)) == (413, "the body passes the limit of 1048576 bytes")
    huge = tensors(shape=np.int64([1 << 50]))
    assert refusal_of(lambda: server.new_client().infer("fill", huge))[0] == 413


BODY_BYTES = 4_000_000


def with_data(data, count):
    return pick_request(data="DATA", shape=[count]).replace(b'"DATA"', data)


@pytest.mark.parametrize(
    ("make", "status"),
    [
        (lambda n: b"[" * n, 400),
        (lambda n: b'{"inputs": [' + b"{}," * (n // 3) + b"{}]}", 413),
        (lambda n: with_data(b"[" + b"\n" * n + b"x]", 1), 400),
        (lambda n: with_data(b"[" + b"1," * (n // 2) + b"1]", n // 2 + 1), 200),
    ],
    ids=["nested", "objects", "blank", "valid"],
)
def test_a_body_takes_a_small_multiple_of_its_size(models, make, status):
    def peak():
        report = Path(f"/proc/{server.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", report)[1]) * 1024

    with serving(models["pick"], "--device", "cpu", "--timeout", 300) as server:
        server.request("POST", PICK, pick_request())
        before = peak()
        assert server.request("POST", PICK, make(BODY_BYTES))[0] == status
        assert peak() - before < 12 * BODY_BYTES


@contextlib.contextmanager
def slow_clients(server, count, start):
    """Each sends `start`, and then a byte at a time."""

    def drip():
        while not done.wait(0.1):
            for client in clients:
                with contextlib.suppress(OSError):
                    client.send(b"a")

    clients = [socket.create_connection((LOOPBACK, server.port), 60) for _ in range(count)]
    for client in clients:
        with contextlib.suppress(OSError):
            client.sendall(start)
    done, dripper = threading.Event(), threading.Thread(target=drip)
    dripper.start()
    try:
        yield clients
    finally:
        done.set()
        dripper.join()
        for client in clients:
            client.close()


SLOW_HEADER = b"GET /v2 HTTP/1.1\r\nX: "
SLOW_BODY = f"POST {PICK} HTTP/1.1\r\nContent-Length: 100000\r\n\r\n".encode()


@pytest.mark.parametrize("start", [SLOW_HEADER, SLOW_BODY], ids=["header", "body"])
def test_a_slow_request_gets_408_at_the_timeout(models, start):
    with (
        serving(models["pick"], "--device", "cpu", "--timeout", 0.5) as server,
        slow_clients(server, 1, start) as (client,),
    ):
        assert client.recv(12) == b"HTTP/1.1 408"


@pytest.mark.parametrize("start", [b"", SLOW_HEADER, SLOW_BODY], ids=["line", "header", "body"])
def test_more_slow_clients_than_threads_leave_the_probe_answered(models, start):
    arguments = [models["pick"], "--device", "cpu", "--workers", 1, "--queue", 1, "--timeout", 600]
    with serving(*arguments) as server, slow_clients(server, 300, start):
        started = time.monotonic()
        assert server.request("GET", "/v2/health/live")[0] == 200
        assert time.monotonic() - started < 5


def test_slow_headers_do_not_hold_off_sigterm(models):
    with (
        serving(models["pick"], "--device", "cpu", "--timeout", 600) as server,
        slow_clients(server, 3, SLOW_HEADER),
    ):
        assert server.client.is_server_live()
        server.process.terminate()
        assert server.process.wait(8) == 0


def test_an_answer_that_is_not_read_holds_its_place_and_then_arrives_whole(models):
    shape = {"name": "shape", "datatype": "INT64", "shape": [1], "data": [1 << 23]}
    body = json.dumps({"inputs": [shape], "parameters": {"binary_data_output": True}})
    with serving(models["fill"], "--device", "cpu", "--workers", 1, "--queue", 0) as server:
        with contextlib.closing(server.connect()) as connection:
            connection.request("POST", "/v2/models/fill/infer", body)
            response = connection.getresponse()
            assert server.request("POST", "/v2/models/fill/infer", body)[0] == 503
            assert response.read().endswith(bytes(4 << 23))
        assert server.request("POST", "/v2/models/fill/infer", body)[0] == 200


def ask_concurrently(server, requests_each):
    def ask(thread):
        client = server.new_client()
        for n in range(requests_each):
            x = np.arange(1 + n % 3, dtype=np.float32) + 100 * thread + n
            if n % 5 == 4:
                with pytest.raises(InferenceServerException, match=f"400.*{1000 + thread}"):
                    client.infer("pick", tensors(x=x, i=np.int64([1000 + thread])))
            else:
                assert client.infer("pick", tensors(x=x, i=np.int64([-1]))).as_numpy("y") == x[-1]
        client.close()

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(ask, range(8)))


@pytest.mark.parametrize("device", ["cpu", "cuda"] if HAS_CUDA else ["cpu"])
def test_concurrent_clients_get_their_own_answers_and_are_counted(models, device):
    prefix = [ROOT / "tests/support/with_gpu.sh", BIN] if device == "cuda" else []
    with serving(models["pick"], "--device", device, prefix=prefix) as server:
        ask_concurrently(server, 10)
        assert server.metric("winnow_requests_total", model="pick", code="200") == 64
        assert server.metric("winnow_requests_total", model="pick", code="400") == 16
        assert server.metric("winnow_request_seconds_count", model="pick") == 80
        on_device = server.metric("winnow_memory_bytes", model="pick", where="device")
        assert (on_device > 0) == (device == "cuda")


def test_a_full_queue_refuses_and_probes_are_still_answered(models):
    with serving(models["pick"], "--workers", 1, "--queue", 1) as server:
        uploads = [server.begin_upload() for _ in range(2)]
        status, answer = server.request("POST", PICK, pick_request())
        assert (status, json.loads(answer)) == (503, {"error": "the queue is full"})
        assert server.client.is_server_ready()
        assert [finish() for finish in uploads] == [[6], [6]]
        assert server.request("POST", PICK, pick_request())[0] == 200


def test_a_run_ends_at_the_timeout(models):
    with serving(models["spin"], "--timeout", 0.3, "--workers", 1) as server:
        endless = tensors(trips=np.array(2**62))
        assert refusal_of(lambda: server.client.infer("spin", endless))[0] == 504
        result = server.new_client().infer("spin", tensors(trips=np.array(4)))
        assert result.as_numpy("total") == 6


def test_sigterm_closes_the_port_and_answers_what_was_let_in(models):
    def is_closed():
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, server.port)) != 0

    with serving(models["pick"], "--workers", 1) as server:
        uploads = [server.begin_upload() for _ in range(3)]
        server.process.terminate()
        wait_until(is_closed)
        assert server.process.poll() is None
        assert [finish() for finish in uploads] == [[6]] * 3
        assert server.process.wait(60) == 0


@pytest.mark.skipif(not HAS_CUDA, reason="built without CUDA")
def test_a_failed_gpu_fails_the_liveness_probe(models):
    failing = [BIN / "gpusim", "--fail-call", 150, "--"]
    with serving(models["pick"], "--device", "cuda", prefix=failing) as server:
        assert server.client.is_server_live()
        statuses = [server.request("POST", PICK, pick_request())[0] for _ in range(60)]
        assert list(dict.fromkeys(statuses)) == [200, 500, 503]
        assert not server.client.is_server_live()


def test_it_refuses_to_start_and_says_why(server, tmp_path):
    listed = tmp_path / "listed.onnx"
    onnx.save(parse_model("g (float x) => (seq(float) y) { y = SequenceConstruct(x) }"), listed)
    for arguments, words in [
        ([listed, "--port", 0], "'y': the protocol carries only tensors"),
        ([TAIL, TAIL, "--port", 0], "two models are named 'tail'"),
        ([TAIL, "--port", server.port], "cannot listen"),
    ]:
        result = execute(SERVER, *arguments, timeout=60)
        assert result.returncode == 1
        assert words in result.stderr


def test_the_documented_client(server, capsys):
    exec(snippets("serving.md", "python")[0].replace(":8000", f":{server.port}"))
    assert capsys.readouterr().out == f"{BOXES[0, 1:]}\n"
