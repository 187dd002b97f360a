import json
import re

import numpy as np
import pytest
from programs import HAS_CUDA, simulated_counters, winnow, write_data, write_model

pytestmark = pytest.mark.skipif(not HAS_CUDA, reason="built without CUDA")

# A node without a CUDA kernel parts two regions.
PARTED = """g (float[1000] x) => (y) {
  [magnitude] a = Abs(x)
  [root] r = Sqrt(a)
  [print] text = Cast<to = 8>(r)
  [parse] b = Cast<to = 1>(text)
  [soft] y = Softmax(b)
}"""


def plan(model, *flags):
    """Never under gpusim, since a plan needs no GPU."""
    result = winnow("plan", model, "--device", "cuda", *flags)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout) if "--json" in flags else result.stdout


def test_places_nodes_in_regions_and_gives_reasons(tmp_path):
    nodes = plan(write_model(tmp_path, PARTED), "--json")["nodes"]
    assert [(node["name"], node["place"], node["region"]) for node in nodes] == [
        ("magnitude", "cuda", 0),
        ("root", "cuda", 0),
        ("print", "cpu", -1),
        ("parse", "cpu", -1),
        ("soft", "cuda", 1),
    ]
    assert "string" in nodes[2]["reason"]


def test_lists_fused_groups_transfers_and_the_node_that_forces_a_wait(tmp_path):
    model = write_model(tmp_path, PARTED)
    first, last = plan(model, "--json")["segments"]
    assert [launch["nodes"] for launch in first["launches"]] == [["magnitude", "root"]]
    assert first["uploads"] == [{"value": "x", "bytes": 4000}]
    assert first["downloads"] == [{"value": "r", "bytes": 4000}]
    assert (first["wait_node"], last["wait_node"]) == ("print", "")
    assert len(plan(model, "--json", "--no-fusion")["segments"][0]["launches"]) == 2

    text = plan(model, "--nodes")
    assert ": magnitude, root\n" in text and "wait      for node 'print'" in text
    assert f"in an arena of {first['arena_bytes']} bytes" in text
    assert "3 nodes on the GPU, 2 on the CPU, 0 settled on the host; 2 launches, 2 waits" in text


def test_opens_with_a_summary_and_lists_nodes_only_when_asked(tmp_path):
    model = write_model(tmp_path, PARTED)
    lines = plan(model).splitlines()
    assert lines[0].startswith("3 nodes on the GPU, 2 on the CPU")
    assert [line.split() for line in lines[1:3]] == [
        ["GPU", "Abs,", "Softmax,", "Sqrt"],
        ["CPU", "Cast", "x2"],
    ]
    assert "string" in lines[lines.index("Why nodes are on the CPU") + 1]
    assert lines[lines.index("What forces a wait") + 1].startswith("  node 'print': ")
    assert not any("magnitude" in line for line in lines)
    assert plan(model, "--nodes").splitlines()[: len(lines) - 1] == lines[:-1]


def test_the_summary_of_a_large_model_fits_a_screen(tmp_path):
    ops = "Abs Acos Asin Atan Ceil Cos Cosh Elu Erf Exp Floor Log Mish Neg Relu Round Selu Sigmoid"
    links = "".join(
        f"a{n} = {op}(v{n}) k{n}, i{n} = TopK(a{n}, k) b{n} = Cast<to = {(8, 17, 19, 21)[n % 4]}>"
        f"(k{n}) v{n + 1} = Cast<to = 1>(b{n})\n"
        for n, op in enumerate(ops.split())
    )
    graph = f"g (float[9] v0) => (v18) <int64[1] k = {{9}}> {{ {links} }}"
    text = plan(write_model(tmp_path, graph, opset=21), "--no-fusion")
    assert " more\n" in text and " more nodes\n" in text
    assert len(text.splitlines()) <= 24 and max(map(len, text.splitlines())) <= 100


def test_a_run_makes_the_launches_that_were_planned(tmp_path):
    model = write_model(tmp_path, PARTED)
    segments = plan(model, "--json", "--no-fusion")["segments"]
    counters = simulated_counters("run", model, "--no-fusion")
    assert counters["launches"] == sum(len(segment["launches"]) for segment in segments) == 3


def test_the_arena_follows_the_shape_and_not_the_length_of_a_chain(tmp_path):
    def arena(links, length):
        chain = " ".join(f"v{n + 1} = Softmax(v{n})" for n in range(links))
        model = write_model(tmp_path, f"g (float[N] v0) => (v{links}) {{ {chain} }}")
        return plan(model, "--json", "--shape", f"v0={length}")["segments"][0]["arena_bytes"]

    assert 4096 <= arena(4, 1024) == arena(12, 1024) < arena(4, 2048)


@pytest.mark.parametrize(("op", "if_small"), [("Neg", "cpu"), ("Softmax", "cuda")])
def test_auto_keeps_a_small_region_on_the_cpu_if_it_is_exact(tmp_path, op, if_small):
    model = write_model(tmp_path, f"g (float[N] x) => (y) {{ y = {op}(x) }}")
    for length, place in ((4, if_small), (4_000_000, "cuda")):
        found = json.loads(winnow("plan", model, "--json", "--shape", f"x={length}").stdout)
        assert (found["nodes"][0]["place"], found["waits"]) == (place, int(place == "cuda"))


def test_dot_draws_edges_groups_and_waits(tmp_path):
    text = plan(write_model(tmp_path, PARTED.replace("[root]", r'["a \"b\""]')), "--dot")
    assert text.startswith("digraph plan {") and text.endswith("}\n")
    edges = re.findall(r"n(\d) -> n\d( \[style=dashed\])?;", text)
    assert [(int(start), bool(crosses)) for start, crosses in edges] == [
        (0, False),
        (1, True),
        (2, False),
        (3, True),
    ]
    assert re.search(r"subgraph cluster_0 \{.* n0; n1; \}", text)
    assert re.search(r"n2 \[.*waits for the GPU", text) and r"a \"b\"" in text


def test_says_where_it_stops_early(tmp_path):
    endless = """g (float[4] x) => (y) <bool yes = {1}> {
      y = Loop(, yes, x) <body = b (int64 i, bool c, v) => (c, w) { w = Neg(v) }>
    }"""
    assert "stops early" in plan(write_model(tmp_path, endless), "--no-fusion")
    model = write_model(tmp_path, "g (float[4] x, int64[1] s) => (y) { [fit] y = Reshape(x, s) }")
    data = write_data(tmp_path / "data", "input", [np.zeros(4, np.float32), np.array([7])])
    assert "'fit'" in plan(model, "--json", "--data", data)["incomplete"]
