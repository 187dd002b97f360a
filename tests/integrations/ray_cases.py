"""Deploys serve.yaml on a local cluster. `make test-ray` runs this, cut off from the network."""

import contextlib
import ctypes
import io
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import winnow
import yaml

# Ray looks for cloud metadata services and for its own outside address.
if [name for _, name in socket.if_nameindex()] != ["lo"]:
    pytest.exit("these need a network namespace with only loopback: use `make test-ray`", 1)
os.environ.update(
    RAY_USAGE_STATS_ENABLED="0",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # On Linux too, this keeps the node on its loopback.
    RAY_worker_niceness="0",  # Or a busy machine starves the replicas.
    RAY_enable_worker_prestart="0",
)

import ray
from ray import serve

FOLDER = Path(__file__).resolve().parents[2] / "integrations/ray_serve"
ON_GPU = winnow.gpu_count() > 0
MODEL = """<ir_version: 10, opset_import: ["": 18]>
ranked (float[batch, 8] scores, int64[batch, n] candidates) => (float[batch, 2] best)
    <int64[1] k = {2}> {
    picked = GatherElements<axis = 1>(scores, candidates)
    best, where = TopK(picked, k) }"""


def request(body=None, content_type="application/json"):
    message = urllib.request.Request("http://127.0.0.1:8000", body, {"Content-Type": content_type})
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(message, timeout=120) as response:
            return response.status, response.read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()


def post(feeds):
    return request(json.dumps({name: array.tolist() for name, array in feeds.items()}).encode())


def case(seed):
    random = np.random.default_rng(seed)
    rows = 1 + seed % 2
    scores = random.standard_normal((rows, 8), np.float32)
    candidates = random.integers(0, 8, (rows, 4))
    best = -np.sort(-np.take_along_axis(scores, candidates, 1))[:, :2]
    return {"scores": scores, "candidates": candidates}, best.tolist()


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return result


def two_replicas(without=None):
    seen = {}

    def look():
        status, body = request()
        if status == 200 and (replica := json.loads(body))["pid"] != without:
            seen[replica["pid"]] = replica
        return len(seen) == 2

    wait_for(look)
    return list(seen.values())


def is_ours(pid):
    while pid > 1 and pid != os.getpid():
        pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
    return pid == os.getpid()


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with contextlib.ExitStack() as stack:
        # A short name, since Ray puts sockets there.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ray")))
        (folder / "model.txt").write_text(MODEL)
        config = yaml.safe_load((FOLDER / "serve.yaml").read_text())
        config["http_options"]["host"] = "127.0.0.1"
        (application,) = config["applications"]
        application["args"] |= {"model": str(folder / "model.txt"), "batch_wait_s": 0.05}
        paths = [FOLDER, Path(winnow.__file__).parents[1]]
        application["runtime_env"]["env_vars"]["PYTHONPATH"] = ":".join(map(str, paths))
        if not ON_GPU:
            application["deployments"][0]["ray_actor_options"]["num_gpus"] = 0
        (folder / "serve.yaml").write_text(yaml.safe_dump(config))

        stack.callback(ray.shutdown)
        context = ray.init(
            "local",
            num_cpus=2,
            num_gpus=int(ON_GPU),
            object_store_memory=100 << 20,
            include_dashboard=False,
            _node_ip_address="127.0.0.1",
            _temp_dir=str(folder),
        )
        command = [Path(sys.executable).with_name("serve"), "run", "--non-blocking"]
        address = context.address_info["gcs_address"]
        subprocess.run([*command, "--address", address, folder / "serve.yaml"], check=True)
        two_replicas()
        yield


def test_two_replicas_share_a_gpu_and_each_keeps_to_its_half():
    if not ON_GPU:
        pytest.skip("built without CUDA")
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    ctypes.CDLL("libcudart.so.13").cudaMemGetInfo(ctypes.byref(free), ctypes.byref(total))
    for replica in two_replicas():
        assert replica["device"] == "cuda:0"
        assert 0.4 < replica["pool_limit"] / total.value < 0.5


def test_npz_and_handles():
    feeds, best = case(1)
    body = io.BytesIO()
    np.savez(body, **feeds)
    status, answer = request(body.getvalue(), "application/x-npz")
    assert status == 200
    assert np.load(io.BytesIO(answer))["best"].tolist() == best
    assert serve.get_app_handle("winnow").run.remote(feeds).result()["best"].tolist() == best


@pytest.mark.parametrize(
    ("body", "content_type", "cause"),
    [
        (b"{", "application/json", "not JSON"),
        (b"[1]", "application/json", "must be an object"),
        (b'{"candidates": [[0, 1]]}', "application/json", "'scores'"),
        (b'{"scores": [[1], [1, 2]], "candidates": [[0, 1]]}', "application/json", "'scores'"),
        (b'{"scores": {"a": null}, "candidates": "text"}', "application/json", "'scores'"),
        (b"{}", "application/x-npz", "not an .npz"),
    ],
)
def test_a_bad_request_is_told_why(body, content_type, cause):
    status, answer = request(body, content_type)
    assert status == 400
    assert cause in json.loads(answer)["error"]


def test_requests_are_batched_and_a_bad_index_fails_only_its_own():
    cases = [case(seed) for seed in range(24)]
    cases[5][0]["candidates"][0, 0] = 99
    with ThreadPoolExecutor(len(cases)) as pool:
        answers = list(pool.map(post, [feeds for feeds, _ in cases]))
    status, body = answers.pop(5)
    assert (status, b"99" in body) == (400, True)
    del cases[5]
    assert [json.loads(body) for _, body in answers] == [{"best": best} for _, best in cases]
    assert max(replica["largest_batch"] for replica in two_replicas()) > 1


def test_killing_a_replica_under_load_gives_right_answers_or_errors():
    victim = two_replicas()[0]["pid"]
    assert is_ours(victim)
    stop = threading.Event()
    statuses = []

    def client(seed):
        while not stop.is_set():
            feeds, best = case(seed := seed + 1)
            status, body = post(feeds)
            assert status >= 500 or json.loads(body) == {"best": best}
            statuses.append(status)

    def wait_for_answers():
        enough = statuses.count(200) + 50
        wait_for(lambda: statuses.count(200) >= enough or any(c.done() for c in clients))

    with ThreadPoolExecutor(8) as pool:
        clients = [pool.submit(client, n * 1_000_001) for n in range(8)]
        try:
            wait_for_answers()
            os.kill(victim, signal.SIGKILL)
            wait_for_answers()
            two_replicas(without=victim)
            wait_for_answers()
        finally:
            stop.set()
    for each in clients:
        each.result()
    print(f"{statuses.count(200)} right answers, and {len(statuses) - statuses.count(200)} errors")
    assert set(statuses[-20:]) == {200}
