import json
import os
import pty
import subprocess

import pytest
from programs import BIN, DEVICES, HAS_CUDA, simulated_counters, winnow, write_model

needs_cuda = pytest.mark.skipif(not HAS_CUDA, reason="built without CUDA")


@pytest.fixture
def model(tmp_path):
    return write_model(
        tmp_path,
        """g (float[8, 512] x) => (y) <int64 axis = {1}> {
          [sums] s = CumSum(x, axis)
          [sign] t = Neg(s)
          [size] y = Abs(t)
        }""",
    )


def bench(model, *flags, device):
    result = winnow("bench", model, "--json", "--runs", 3, "--no-fusion", *flags, device=device)
    assert result.returncode == 0 and "\r" not in result.stderr, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize("device", DEVICES)
def test_times_the_run_and_each_node(model, tmp_path, device):
    found = bench(model, "--trace", tmp_path / "trace.json", device=device)
    times = [found[f"{name}_ms"] for name in ("min", "median", "p90", "p95", "p99", "max")]
    assert times[0] > 0 and times == sorted(times) and found["runs"] == 3
    assert found["runs_per_second"] == pytest.approx(1000 / found["mean_ms"])
    rows = [(row["nodes"], row["place"], row["calls"], row["ms"] > 0) for row in found["nodes"]]
    assert rows == [([name], device, 1, True) for name in ("sums", "sign", "size")]

    on_gpu = device == "cuda"
    assert (found["device"] != "CPU", found["transfers"], found["cuda_graph"]) == (on_gpu,) * 3
    for part in ("enqueue", "gpu", "upload", "compute", "download"):
        assert (found.get(f"{part}_ms", 0) > 0) == on_gpu

    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    spans = {event["name"]: event for event in events if event["ph"] == "X"}
    assert spans["sums"]["ts"] + spans["sums"]["dur"] <= spans["sign"]["ts"] + 1e-6
    assert ("upload" in spans) == on_gpu


@needs_cuda
def test_switches_do_what_the_report_says(model):
    found = bench(model, "--no-transfers", "--no-graphs", device="cuda")
    assert not found["transfers"] and not found["cuda_graph"]
    command = ["bench", model, "--runs", 2, "--warmup", 0]
    counters = simulated_counters(*command, "--no-transfers", "--no-graphs")
    assert counters["graph_launches"] == 0
    assert counters["d2h_bytes"] < 8 * 512 * 4 <= counters["h2d_bytes"] < 2 * 8 * 512 * 4


@pytest.mark.parametrize("device", DEVICES)
def test_counts_each_trip_and_cpu_nodes_between_segments(tmp_path, device):
    model = write_model(
        tmp_path,
        """g (float[4] x) => (y) <int64 trips = {3}> {
          z = Loop(trips, , x) <body = b (int64 i, bool c, v) => (c, w) { [twice] w = Add(v, v) }>
          [text] y = Cast<to = 8>(z)
        }""",
    )
    found = [row for row in bench(model, device=device)["nodes"] if row["ops"] != ["Identity"]]
    rows = [(row["nodes"], row["place"], row["calls"]) for row in found]
    assert rows == [(["twice"], device, 3), (["text"], "cpu", 1)]


def test_without_a_count_it_runs_for_a_time_and_shows_progress_on_a_terminal(model):
    reader, terminal = pty.openpty()
    command = [BIN / "winnow", "bench", model, "--device", "cpu", "--duration", "0"]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, text=True, check=True)
    os.close(terminal)
    with os.fdopen(reader, "rb", buffering=0) as screen:
        assert b"%" in screen.read(4096)
    assert "10, after 5 to warm up" in result.stdout and "CumSum" in result.stdout


def test_warns_of_a_noisy_run(tmp_path):
    # Each run loops for a random time.
    model = write_model(
        tmp_path,
        """g (float x) => (y) <float most = {2000}> {
          share = RandomUniformLike(x)
          length = Mul(share, most)
          trips = Cast<to = 7>(length)
          y = Loop(trips, , x) <body = b (int64 i, bool c, v) => (c, w) { w = Neg(v) }>
        }""",
    )
    assert "warning: noisy run" in winnow("bench", model, "--runs", 40, device="cpu").stdout


@pytest.mark.parametrize("flags", [["--runs", 0], ["--duration", -1], ["--warmup", -1]])
def test_bad_options(model, flags):
    assert winnow("bench", model, *flags, device="cpu").returncode == 2
