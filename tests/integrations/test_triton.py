"""The installed backend in the real Triton server, on loopback, with Triton's own client."""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.http as triton
from documented import snippets, write_tail
from programs import BIN, HAS_CUDA, ROOT, execute, parse_model
from tritonclient.utils import InferenceServerException

sys.path.insert(0, str(ROOT / "benchmarks"))
from driver import triton_server
from driver.triton_server import install_backend, serving, tensors

pytestmark = pytest.mark.skipif(not triton_server.SERVER.exists(), reason="no Triton server")

CLIENTS = 32
PICK = """g (float[batch, n] gpu_x, int64[batch, m] i) => (float[batch, m] y, float[batch] most)
    <int64[1] axes = {1}> {
    [pick] y = GatherElements<axis = 1>(gpu_x, i)  most = ReduceMax<keepdims = 0>(gpu_x, axes) }"""
RUNNING_SUM = (
    "g (float[batch, 2] x) => (float[batch, 2] y) <int64 axis = {0}> { y = CumSum(x, axis) }"
)
FIND = "g (float[n] gpu_x) => (int64[1, found] y) { y = NonZero(gpu_x) }"
# The batcher holds requests until it has 8 rows, so that the tests decide what is joined.
EIGHT_ROWS = "max_batch_size: 8\ndynamic_batching { max_queue_delay_microseconds: 60000000 }\n"
BRIEF_WAIT = "max_batch_size: 16\ndynamic_batching { max_queue_delay_microseconds: 20000 }\n"


class Server:
    def __init__(self, address, repository):
        self.address, self.repository = address, repository
        self.client = self.new_client()

    def new_client(self):
        return triton.InferenceServerClient(self.address, concurrency=CLIENTS, network_timeout=300)

    def load(self, name, graph, config="", version=1):
        model = parse_model(graph).SerializeToString()
        triton_server.add_model(self.repository, name, model, config, version)
        self.client.load_model(name)
        return self.client.get_model_config(name)

    def infer(self, name, **arrays):
        return self.infer_at_once(name, [arrays])[0]

    def infer_at_once(self, name, requests):
        """Each request's outputs, or its error's message."""
        pending = [self.client.async_infer(name, tensors(arrays)) for arrays in requests]
        return [outcome(each.get_result) for each in pending]

    def stats(self, name):
        return self.client.get_inference_statistics(name)["model_stats"][0]

    def log(self):
        return self.repository.with_suffix(".log").read_text()


def outcome(get_result):
    try:
        result = get_result()
    except InferenceServerException as error:
        return error.message()
    return {
        port["name"]: result.as_numpy(port["name"]) for port in result.get_response()["outputs"]
    }


def pick_request(seed, rows=1, n=5):
    random = np.random.default_rng(seed)
    return {"gpu_x": random.random((rows, n), np.float32), "i": random.integers(0, n, (rows, 3))}


def picked(gpu_x, i):
    return {"y": np.take_along_axis(gpu_x, i, 1), "most": gpu_x.max(1, keepdims=True)}


def ports(config, role):
    return {port["name"]: (port["data_type"], port["dims"]) for port in config[role]}


@pytest.fixture(scope="module")
def backends(tmp_path_factory):
    folder = tmp_path_factory.mktemp("triton")
    install_backend(BIN.parent, folder / "first")
    return (folder / "first").rename(folder / "moved")


def start(backends, name, *options, prefix=()):
    repository = backends.with_name(name)
    repository.mkdir()
    with serving(backends, repository, *options, prefix=prefix) as address:
        server = Server(address, repository)
        with server.client:  # Triton does not stop while a connection is open.
            yield server


@pytest.fixture(scope="module")
def server(backends):
    yield from start(backends, "models", "--backend-config=winnow,max-host-bytes=50000000")


@pytest.fixture(scope="module")
def server_with_device_tensors(backends):
    if not HAS_CUDA:
        pytest.skip("built without CUDA")
    preload = f"LD_PRELOAD={BIN.parent}/lib/libtriton_device_tensors.so"
    yield from start(backends, "gpu_models", prefix=[BIN / "gpusim", "--", "env", preload])


def test_a_model_with_independent_rows_is_completed_and_batched(server):
    config = server.load("completed", PICK)
    assert config["max_batch_size"] == 4 and "dynamic_batching" in config
    assert ports(config, "input") == {"gpu_x": ("TYPE_FP32", [-1]), "i": ("TYPE_INT64", [-1])}
    assert ports(config, "output") == {"y": ("TYPE_FP32", [-1]), "most": ("TYPE_FP32", [1])}
    request = pick_request(0, rows=3)
    np.testing.assert_equal(server.infer("completed", **request), picked(**request))
    only = server.client.infer(
        "completed", tensors(request), outputs=[triton.InferRequestedOutput("y")]
    )
    assert list(outcome(lambda: only)) == ["y"]


@pytest.mark.parametrize(("size", "dims"), [(0, [-1, 2]), (8, [2])])
def test_rows_that_reach_one_another_are_never_joined_by_default(server, size, dims):
    name = f"running_sum_{size}"
    config = server.load(name, RUNNING_SUM, f"max_batch_size: {size}")
    assert "dynamic_batching" not in config
    assert ports(config, "input") == {"x": ("TYPE_FP32", dims)}
    assert f"{name} runs each request alone" in server.log()
    answers = server.infer_at_once(name, [{"x": np.ones((2, 2), np.float32)}] * CLIENTS)
    np.testing.assert_equal(answers, [{"y": [[1, 1], [2, 2]]}] * CLIENTS)


def test_a_configured_batcher_is_warned_of_and_outputs_without_rows_are_not_cut(server):
    graph = "g (float[batch, 1] x) => (float[1, 1] y) { y = ReduceSum(x) }"
    server.load("total", graph, EIGHT_ROWS)
    assert "total joins requests as configured" in server.log()
    answers = server.infer_at_once("total", [{"x": np.float32([[n]])} for n in range(8)])
    assert [answer["y"].item() for answer in answers] == list(range(8))


def check_joining(server, name, instance):
    server.load(name, PICK, EIGHT_ROWS + instance)
    requests = [pick_request(rows, rows) for rows in (1, 4, 3)]
    np.testing.assert_equal(server.infer_at_once(name, requests), [picked(**r) for r in requests])
    stats = server.stats(name)
    assert (stats["inference_count"], stats["execution_count"]) == (8, 1)
    assert stats["inference_stats"]["compute_infer"]["ns"] > 0

    requests = [pick_request(seed) for seed in range(8)]
    expected = [picked(**request) for request in requests]
    requests[5]["i"][0, 2] = 99
    answers = server.infer_at_once(name, requests)
    assert "index 99 at position 2" in answers.pop(5)
    np.testing.assert_equal(answers, expected[:5] + expected[6:])
    counts = server.stats(name)["inference_stats"]
    assert (counts["success"]["count"], counts["fail"]["count"]) == (10, 1)


def test_requests_are_joined_and_a_bad_one_fails_alone(server):
    check_joining(server, "joined", "")


@pytest.mark.parametrize("kind", ["KIND_MODEL", "KIND_CPU"])
def test_device_tensors_go_in_and_out(server_with_device_tensors, kind):
    server, instance = server_with_device_tensors, f"instance_group {{ kind: {kind} }}"
    check_joining(server, f"pick_{kind}", instance)
    server.load(f"find_{kind}", FIND, instance)
    for x in [0, 3, 0, 4], [0, 0]:
        np.testing.assert_equal(
            server.infer(f"find_{kind}", gpu_x=np.float32(x))["y"], np.nonzero(x)
        )
    assert ("nodes for the CPU" if kind == "KIND_CPU" else "gpusim") in server.log()


def test_ragged_requests_are_joined_only_with_their_like(server):
    ragged = 'input { name: "gpu_x" allow_ragged_batch: true }'
    server.load("ragged", PICK, EIGHT_ROWS + ragged)
    requests = [pick_request(seed, n=4 + seed % 2) for seed in range(8)]
    np.testing.assert_equal(
        server.infer_at_once("ragged", requests), [picked(**r) for r in requests]
    )
    assert server.stats("ragged")["execution_count"] == 2


def test_every_type_goes_through_a_joined_run(server):
    numbers = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    types = {name: name for name in [*numbers, "float16", "bool"]}
    types |= {"float": "float32", "double": "float64", "string": "bytes"}
    inputs, outputs = (", ".join(f"{t}[batch, 2] {v}_{t}" for t in types) for v in "xy")
    nodes = " ".join(f"y_{t} = Identity(x_{t})" for t in types)
    server.load("types", f"g ({inputs}) => ({outputs}) {{ {nodes} }}", EIGHT_ROWS)
    requests = [
        {f"x_{t}": np.array([[n, 10 * n]]).astype(dtype) for t, dtype in types.items()}
        for n in range(8)
    ]
    for request, answer in zip(requests, server.infer_at_once("types", requests), strict=True):
        assert [answer[f"y_{t}"].tolist() for t in types] == [x.tolist() for x in request.values()]
    assert server.stats("types")["execution_count"] == 1


def test_scalars_have_one_element_and_any_byte_is_true(server):
    config = server.load("scalars", "g (bool a, bool b) => (bool y) { y = And(a, b) }")
    assert ports(config, "output") == {"y": ("TYPE_BOOL", [1])}
    a, b = (np.uint8([byte]).view(bool) for byte in (2, 1))
    assert server.infer("scalars", a=a, b=b)["y"].view(np.uint8).tolist() == [1]


def test_the_memory_limit_fails_a_request_and_not_the_model(server):
    server.load("fill", "g (int64[1] shape) => (float[n] y) { y = ConstantOfShape(shape) }")
    assert "limit of 50000000" in server.infer("fill", shape=np.int64([10**8]))
    for n in 3, 0:
        assert server.infer("fill", shape=np.int64([n]))["y"].tolist() == [0] * n


@pytest.mark.parametrize(
    ("graph", "config", "message"),
    [
        (FIND, 'input { name: "z" }', "no input 'z'"),
        (FIND, 'output { name: "y" data_type: TYPE_FP32 }', "configured as TYPE_FP32"),
        (FIND, 'default_model_filename: "absent.onnx"', "absent.onnx"),
        ("g (seq(float[n]) x) => (int64 y) { y = SequenceLength(x) }", "", "cannot carry"),
        ("g (float x) => (float y) { y = Neg(x) }", "max_batch_size: 2", "no axis for a batch"),
    ],
)
def test_a_model_that_cannot_be_served_says_why(server, graph, config, message):
    with pytest.raises(InferenceServerException, match=message):
        server.load("refused", graph, config)


def test_32_clients_with_a_bad_index_among_them_and_reloads(server):
    config = BRIEF_WAIT + "instance_group { count: 2 kind: KIND_CPU }"
    server.load("busy", PICK, config)
    has_answer, reloaded = threading.Barrier(CLIENTS + 1, timeout=120), threading.Event()

    def work(number):
        versions = []
        with server.new_client() as client:
            while len(versions) < 2 or not reloaded.is_set() or versions[-1] != "3":
                request = pick_request((number, len(versions)), rows=1 + number % 2)
                if number == 0:
                    request["i"][0, 0] = -6
                    with pytest.raises(InferenceServerException, match="index -6 at position 0"):
                        client.infer("busy", tensors(request))
                    request = pick_request(0)
                result = client.infer("busy", tensors(request))
                np.testing.assert_equal(outcome(lambda result=result: result), picked(**request))
                versions.append(result.get_response()["model_version"])
                if len(versions) == 1:
                    has_answer.wait()
        return versions

    with ThreadPoolExecutor(CLIENTS) as threads:
        clients = [threads.submit(work, number) for number in range(CLIENTS)]
        try:
            has_answer.wait()
            for version in 2, 3:
                server.load("busy", PICK, config, version)
        finally:
            reloaded.set()
        assert all(client.result()[0] == "1" for client in clients)
    stats = server.stats("busy")
    assert stats["inference_count"] > 2 * stats["execution_count"]


def test_the_guides_snippets_run(server, tmp_path):
    write_tail(tmp_path)
    (tmp_path / "models").symlink_to(server.repository)
    layout = execute("sh", "-ec", snippets("triton.md", "sh")[1], cwd=tmp_path)
    assert layout.returncode == 0, layout.stderr
    server.client.load_model("detector")
    server.load("configured", PICK, snippets("triton.md", "protobuf")[0])
    script = snippets("triton.md", "python")[0].replace("127.0.0.1:8000", server.address)
    result = execute(sys.executable, "-c", script)
    assert json.loads(result.stdout) == [[0, 1, 10, 11], [20, 20, 30, 30]], result.stderr


def test_the_benchmark_runs(backends):
    options = [f"--backends={backends}", "--requests=64"]
    result = execute(sys.executable, ROOT / "benchmarks/triton_serving.py", *options)
    assert result.returncode == 0, result.stderr
    assert "| Alone | 1.0 |" in result.stdout and "| Joined | " in result.stdout
