"""A model that cannot run, or that passes a limit, is refused quickly and by name."""

import os
import resource
import subprocess

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from programs import BIN, parse_model
from saved_model import SavedModel, assert_same, floats, ints, refusal, with_imports

GIB = 1 << 30


def graph_of(nodes):
    return f"g (float[3] x) => (float[3] y) {{ {nodes} }}"


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("[n] y = Frobnicate(x)", ["'n'", "Frobnicate", "ai.onnx 18"]),
        ("[n] y = org.acme.Neg(x)", ["'n'", "org.acme"]),
        ("[n] y = winnow.EmbeddingBag(x)", ["'n'", "not supported"]),
        ("[n] y = Swish(x)", ["'n'", "Swish", "opset 18", "24 to 29"]),
        ("[n] a = Neg(y) y = Neg(a)", ["cycle"]),
        ("[n] y = Add(x, y)", ["cycle", "'n'"]),
        ("[n] y = Neg(nowhere)", ["'n'", "'nowhere'"]),
        ("z = Neg(x)", ["'y'", "not defined"]),
        ("y = Neg(x) [n] y = Abs(x)", ["'n'", "'y'", "second time"]),
        ("[n] y = Add(x)", ["'n'", "inputs must be 2"]),
        ('[n] y = Add(x, "")', ["'n'", "required"]),
        ("[n] y = Neg<gain = 2>(x)", ["'n'", "'gain'"]),
        ("[n] y = Softmax<axis = 1.5>(x)", ["'n'", "'axis'", "INT"]),
        ("[n] y = Concat(x, x)", ["'n'", "'axis'", "missing"]),
        ("[n] y = Cast<to = 999>(x)", ["'n'", "999"]),
        ("[n] y = Gather(x, x)", ["'n'", "float", "int64"]),
        ("s = Shape(x) [n] y = Add(x, s)", ["'n'", "float", "int64"]),
        (
            "c = IsNaN(x) [n] y = If(c) <then_branch = t () => (float[3] x) {},"
            "else_branch = e () => (bool[3] c) {}>",
            ["'n'", "float", "bool"],
        ),
    ],
)
def test_a_bad_node_is_named(tmp_path, nodes, words):
    message = SavedModel(tmp_path, graph_of(nodes)).refusal(floats(3))
    assert [word for word in ["model.onnx", *words] if word not in message] == [], message


def test_an_opset_from_the_future_is_named(tmp_path):
    message = SavedModel(tmp_path, graph_of("y = Neg(x)"), opset=99).refusal(floats(3))
    assert "opset 99" in message
    assert "1 to 29" in message


@pytest.mark.parametrize("op", ["Resize", "RoiAlign", "GridSample", "DFT", "CastLike", "Scatter"])
def test_an_op_from_a_later_opset_is_named(tmp_path, op):
    message = SavedModel(tmp_path, graph_of(f'y = {op}("", x)'), opset=8).refusal(floats(3))
    assert op in message
    assert "opset 8" in message


def test_no_prefix_of_a_model_loads(tmp_path):
    whole = SavedModel(tmp_path, graph_of("y = Add(x, w)"), w=floats(3)).path.read_bytes()
    for length in [0, 1, 2, *range(5, len(whole), 13), len(whole) - 1]:
        (tmp_path / "cut.onnx").write_bytes(whole[:length])
        assert "cut.onnx" in refusal("run", tmp_path / "cut.onnx"), length


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"dims": [3], "raw_data": bytes(8)}, "12"),
        ({"dims": [3], "float_data": [1, 2, 3, 4]}, "4"),
        ({"dims": [3]}, "0"),
        ({"dims": [-3], "raw_data": bytes(12)}, "-3"),
        ({"dims": [2**40, 2**40], "raw_data": bytes(12)}, "overflow"),
        ({"dims": [2**40], "float_data": [1]}, str(2**40)),
        ({"dims": [1] * 33, "float_data": [1]}, "rank 33"),
    ],
)
def test_a_weight_of_the_wrong_size_is_named(tmp_path, fields, cause):
    proto = parse_model(graph_of("y = Add(x, w)"))
    proto.graph.initializer.append(TensorProto(name="w", data_type=TensorProto.FLOAT, **fields))
    assert cause in SavedModel(tmp_path, proto).refusal(floats(3)).partition("initializer 'w'")[2]


def with_external_weight(folder, graph, shape, element=TensorProto.FLOAT, **entries):
    weight = TensorProto(name="w", data_type=element, dims=shape, data_location="EXTERNAL")
    for key, value in entries.items():
        weight.external_data.add(key=key, value=str(value))
    proto = parse_model(graph)
    proto.graph.initializer.append(weight)
    return SavedModel(folder, proto)


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"location": "../outside.bin"}, "outside the model's folder"),
        ({"location": "{root}/outside.bin"}, "outside the model's folder"),
        ({"location": "link.bin"}, "outside the model's folder"),
        ({"location": "absent.bin"}, "No such file"),
        ({"location": "pointer.bin"}, "Git LFS"),
        ({"location": "w.bin", "offset": 8}, "too few"),
        ({"location": "w.bin", "offset": -4}, "-4"),
        ({"location": "w.bin", "length": 8}, "12"),
    ],
)
def test_bad_external_data_is_named(tmp_path, entries, cause):
    folder = tmp_path / "model"
    folder.mkdir()
    floats(3).tofile(tmp_path / "outside.bin")
    floats(3).tofile(folder / "w.bin")
    (folder / "link.bin").symlink_to(tmp_path / "outside.bin")
    (folder / "pointer.bin").write_text("version https://git-lfs.github.com/spec/v1\nsize 12\n")
    entries = entries | {"location": entries["location"].format(root=tmp_path)}
    model = with_external_weight(folder, graph_of("y = Add(x, w)"), [3], **entries)
    assert cause in model.refusal(floats(3)).partition("initializer 'w'")[2]


def test_external_data_may_lie_in_a_subfolder_at_an_odd_offset(tmp_path):
    (tmp_path / "weights").mkdir()
    (tmp_path / "weights/w.bin").write_bytes(b"odd" + floats(3).tobytes())
    graph = graph_of("y = Add(x, w)")
    model = with_external_weight(tmp_path, graph, [3], location="weights/w.bin", offset=3)
    assert_same(model.run(floats(3)), [2 * floats(3)])


def usage_of(*arguments, code=0):
    """Runs winnow on the CPU, and gives its CPU seconds, its peak bytes and its messages."""
    command = [BIN / "winnow", *arguments, "--device", "cpu", "--threads", "1"]
    with subprocess.Popen(
        command,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CPU, (60, 60)),
    ) as process:
        message = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) == code, message
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024, message


def test_a_table_over_2_gb_is_mapped_and_gathered_past_2_to_the_31(tmp_path):
    length = 3 * GIB
    with (tmp_path / "w.bin").open("wb") as file:
        file.seek(length - 2)
        file.write(bytes([7, 9]))
    graph = "g (int64[n] ids) => (uint8[n] y) { y = Gather(w, ids) }"
    model = with_external_weight(tmp_path, graph, [length], TensorProto.UINT8, location="w.bin")
    ids = ints(length - 1, 2**31, -2)
    assert_same(model.run(ids, flags=["--map-weights"]), [np.uint8([9, 0, 7])])
    assert usage_of("run", model.path, *model.data([ids]), "--map-weights")[1] < GIB


def test_only_the_weights_that_a_model_names_are_read(tmp_path):
    with (tmp_path / "w.bin").open("wb") as file:
        file.seek(3 * GIB)
        file.write(floats(3).tobytes())
    graph = graph_of("y = Add(x, w)")
    model = with_external_weight(tmp_path, graph, [3], location="w.bin", offset=3 * GIB)
    assert_same(model.run(floats(3)), [2 * floats(3)])
    assert usage_of("run", model.path)[1] < GIB


def test_weights_that_memory_cannot_hold_are_refused_unread(tmp_path):
    length = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") + 1
    with (tmp_path / "w.bin").open("wb") as file:
        file.truncate(length)
    graph = "g (int64[n] ids) => (uint8[n] y) { y = Gather(w, ids) }"
    model = with_external_weight(tmp_path, graph, [length], TensorProto.UINT8, location="w.bin")
    assert "--map-weights" in usage_of("run", model.path, code=3)[2]


def nested_ifs(depth):
    """As bytes, since Python's protobuf has a lower limit of its own."""

    def field(number, payload):
        size, prefix = len(payload), bytes([number << 3 | 2])
        while size > 127:
            size, prefix = size >> 7, prefix + bytes([size & 127 | 128])
        return prefix + bytes([size]) + payload

    def graph(text):
        return onnx.parser.parse_graph(text).SerializeToString()

    leaf = onnx.parser.parse_graph("leaf () => (float[3] x) {}")
    branch = onnx.AttributeProto(name="then_branch", type="GRAPH").SerializeToString()
    inner = leaf.SerializeToString()
    for level in reversed(range(depth)):
        node = helper.make_node("If", ["c"], [f"y{level}"], else_branch=leaf).SerializeToString()
        node += field(5, branch + field(6, inner))
        inputs = "" if level else "float[3] x, bool c"
        inner = graph(f"g ({inputs}) => (float[3] y{level}) {{}}") + field(1, node)
    header = onnx.ModelProto(ir_version=10, opset_import=[helper.make_opsetid("", 18)])
    return header.SerializeToString() + field(7, inner)


def test_the_limit_on_nesting_is_exact_and_adjustable(tmp_path):
    path = tmp_path / "nested.onnx"
    path.write_bytes(nested_ifs(32))
    usage_of("run", path)
    path.write_bytes(nested_ifs(33))
    assert "limit of 32" in refusal("run", path)
    usage_of("run", path, "--max-nesting", "33")


def calls(depth, copies, last="y = Neg(x)"):
    """Functions that each call the next, `copies` times."""
    text = graph_of("y = f.F0(x)")
    for level in range(depth):
        values = ["x", *(f"v{copy}" for copy in range(1, copies)), "y"]
        body = " ".join(f"{values[at + 1]} = f.F{level + 1}({values[at]})" for at in range(copies))
        text += f'<domain: "f", opset_import: ["": 18, "f": 1]> F{level} (x) => (y) '
        text += f"{{ {body if level + 1 < depth else last} }}"
    return with_imports(text, {"": 18, "f": 1}).SerializeToString()


def huge_sparse_weight():
    proto = parse_model(graph_of("y = Add(x, w)"))
    values = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[0])
    proto.graph.sparse_initializer.add(values=values, dims=[2**20, 2**20])
    return proto.SerializeToString()


def huge_constant():
    nodes = f"s = Constant<value_ints = [{2**20}, {2**20}]>() c = ConstantOfShape(s) y = Neg(c)"
    return parse_model(graph_of(nodes)).SerializeToString()


def long_text(nodes):
    weights = f'string[1] s0 = {{"{"a" * 1000}"}}, int64[1] n = {{{10**6}}}'
    return f"g () => (y) <{weights}> {{ {nodes} }}"


@pytest.mark.parametrize(
    "nodes",
    [
        " ".join(f"s{n + 1} = StringConcat(s{n}, s{n})" for n in range(20)) + " y = Identity(s20)",
        "y = Expand(s0, n)",
        "i = ConstantOfShape<value = int64[1] {0}>(n) y = Gather(s0, i)",
    ],
    ids=["doubled", "expanded", "gathered"],
)
def test_the_text_of_strings_counts_as_host_memory(tmp_path, nodes):
    model = SavedModel(tmp_path, long_text(nodes), opset=20)
    _, peak, message = usage_of("run", model.path, "--host-memory", "64MiB", code=2)
    assert "host memory limit" in message
    assert peak < GIB / 2  # The text would take twice that.


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: nested_ifs(2000), "nest deeper"),
        (lambda: b"<ir_version: 10> g (" + b"seq(" * 100_000, "nest deeper"),
        (lambda: calls(3, 1, last="y = f.F0(x)"), "recursive"),
        (lambda: calls(65, 1), "limit of 64"),
        (lambda: calls(40, 2), "limit of 2000000"),
        (huge_sparse_weight, "limit"),
        (huge_constant, "limit"),
    ],
)
def test_a_small_file_that_asks_for_too_much_is_refused_quickly(tmp_path, make, cause):
    (tmp_path / "model.onnx").write_bytes(make())
    seconds, peak, message = usage_of("run", tmp_path / "model.onnx", code=2)
    assert cause in message
    assert seconds < 10
    assert peak < 4 * GIB


def test_the_limits_on_functions_and_nodes_are_adjustable(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(calls(65, 1))
    usage_of("run", path, "--max-function-depth", "65")
    assert "limit of 10" in refusal("run", path, "--max-function-depth", "65", "--max-nodes", "10")


def test_the_limit_on_rank_is_exact_and_adjustable(tmp_path):
    def of_rank(rank):
        graph = "g (float[1] x) => (y) { y = Reshape(x, shape) }"
        return SavedModel(tmp_path, graph, shape=np.ones(rank, np.int64)).path

    usage_of("run", of_rank(32))
    assert "limit of 32" in refusal("run", of_rank(33))
    usage_of("run", of_rank(33), "--max-rank", "33")


def chain(count):
    nodes = [f"v{at + 1} = Add(v{at}, one)" for at in range(count)]
    return f"v0 = Neg(x) {' '.join(reversed(nodes))} y = Neg(v{count})"


def fan(count):
    count //= 4  # The passes make four nodes of each.
    nodes = " ".join(f"v{at} = Compress(x, mask)" for at in range(count))
    return f"mask = Less(x, one) {nodes} y = Sum({', '.join(f'v{at}' for at in range(count))})"


def branches(count):
    count //= 3
    nodes = " ".join(
        f"v{at + 1} = If(c) <then_branch = t () => (a) {{ a = Neg(v{at}) }},"
        f"else_branch = e () => (b) {{ b = Abs(v{at}) }}>"
        for at in range(count)
    )
    return f"v0 = ReduceMax(x) c = Less(v0, one) {nodes} y = Neg(v{count})"


@pytest.mark.parametrize("nodes", [chain, fan, branches])
def test_time_and_memory_grow_in_proportion_to_the_nodes(tmp_path, nodes):
    def usage(count):
        return usage_of("run", SavedModel(tmp_path, graph_of(nodes(count)), one=np.float32(1)).path)

    small_seconds, small_peak, _ = usage(10_000)
    seconds, peak, _ = usage(100_000)
    assert seconds < 25 * small_seconds
    assert peak < min(12 * small_peak, GIB)
