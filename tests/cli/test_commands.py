"""The contracts of run and test, and what all commands share: help, exit codes and bad input."""

import os
import re
import resource
import shlex
import signal
import subprocess

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from programs import (
    BIN,
    DEVICES,
    ROOT,
    read_outputs,
    winnow,
    write_data,
    write_model,
)

LOOKUP = "g (float[4] x, int64[N] i) => (float[N] y) { [lookup] y = Gather(x, i) }"
X = np.float32([10, 20, 30, 40])
INDICES = np.array([3, 0])

ENDLESS = """g (float[4] x) => (y) <bool yes = {1}> {
  y = Loop(, yes, x) <body = b (int64 i, bool c, v) => (c, w) { w = Neg(v) }>
}"""


@pytest.fixture
def case(tmp_path):
    write_model(tmp_path, LOOKUP)
    write_data(tmp_path / "test_data_set_0", "input", [X, INDICES])
    write_data(tmp_path / "test_data_set_0", "output", [X[INDICES]])
    return tmp_path


def run_case(case, *flags, **options):
    return winnow("run", case / "model.onnx", "--data", case / "test_data_set_0", *flags, **options)


COMMANDS = ["run", "plan", "test", "diff", "bench"]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples_whose_flags_exist(command):
    result = winnow(command, "--help")
    flags, examples = result.stdout.split("Examples:\n")
    assert result.returncode == 0 and f"  winnow {command} " in examples
    pages = (ROOT / "docs/cli.md").read_text() + (ROOT / "docs/diff.md").read_text()
    lines = re.findall(rf"^ *winnow {command} ([^|#\n]*)", examples + pages, re.MULTILINE)
    used = {word.split("=")[0] for line in lines for word in shlex.split(line) if word[:2] == "--"}
    known = set(re.findall(r"--[a-z-]+", flags))
    assert used | {"--device", "--threads", "--shape", "--seed"} <= known
    assert not {flag for flag in known if flag not in pages}


def test_the_top_level_lists_commands_and_exit_codes():
    result = winnow("--help")
    assert result.returncode == 0 and "Exit codes" in result.stdout
    assert all(re.search(rf"^ +{command} ", result.stdout, re.MULTILINE) for command in COMMANDS)
    assert re.fullmatch(r"\d+\.\d+\.\d+\n", winnow("--version").stdout)
    assert winnow().returncode == winnow("walk").returncode == 2


@pytest.mark.parametrize("command", COMMANDS)
def test_a_missing_model_is_bad_usage(tmp_path, command):
    assert winnow(command).returncode == 2
    result = winnow(command, tmp_path / "absent", device=DEVICES[-1])
    assert result.returncode == 2 and "absent" in result.stderr


@pytest.mark.parametrize("device", DEVICES)
def test_run_prints_and_writes_outputs(case, device):
    result = run_case(case, "--output-dir", case / "a b/é", "--repeat", 3, device=device)
    assert result.returncode == 0 and "y: float[2] = [40, 10]" in result.stdout
    assert read_outputs(case / "a b/é")[0].tolist() == [40, 10]


def test_inputs_go_by_name_before_position_and_a_flag_wins(case):
    data = case / "test_data_set_0"
    onnx.save_tensor(numpy_helper.from_array(INDICES, "i"), data / "input_0.pb")
    onnx.save_tensor(numpy_helper.from_array(X, "x"), data / "input_1.pb")
    np.save(case / "i.npy", np.array([1]))
    run_case(case, "--input", f"i={case}/i.npy", "--output-dir", case, "--format", "npy")
    assert np.load(case / "output_0.npy").tolist() == [20]


def test_sequences_and_optionals_are_written_as_their_protos(tmp_path):
    graph = """g (float[4] x) => (seq(float[4]) s, optional(float[4]) o) {
      s = SequenceConstruct(x, x)
      o = Optional(x)
    }"""
    data = write_data(tmp_path / "data", "input", [X])
    winnow("run", write_model(tmp_path, graph), "--data", data, "--output-dir", tmp_path)
    sequence = onnx.SequenceProto.FromString((tmp_path / "output_0.pb").read_bytes())
    optional = onnx.OptionalProto.FromString((tmp_path / "output_1.pb").read_bytes())
    assert np.array_equal(numpy_helper.to_list(sequence), [X, X])
    assert np.array_equal(numpy_helper.to_optional(optional), X)


def test_an_outputs_name_is_never_a_path(tmp_path):
    model = write_model(tmp_path, 'g (float x) => (float "../y") { "../y" = Neg(x) }')
    assert winnow("run", model, "--output-dir", tmp_path / "out").returncode == 0
    assert {path.name for path in tmp_path.rglob("*")} == {"model.onnx", "out", "output_0.pb"}


BIG = 2**62


@pytest.mark.parametrize(
    ("graph", "inputs", "parts"),
    [
        (LOOKUP, [X], ["'i'", "missing"]),
        (LOOKUP, [X, X], ["'i'", "int64", "float"]),
        (LOOKUP, [X[:3], INDICES], ["'x'", "[4]", "[3]"]),
        (LOOKUP, [X, INDICES, X], ["3 inputs"]),
        (LOOKUP, [X, np.array([0, 4, -9])], ["lookup", "Gather", " 4 "]),
        (
            "g (float[4] x, int64[1, 1] i, float[1] u) => (y) { [put] y = ScatterND(x, i, u) }",
            [X, np.array([[-5]]), X[:1]],
            ["put", "-5"],
        ),
        (
            "g (float[4] x, int64[1] k) => (y) { [top] y, i = TopK(x, k) }",
            [X, np.array([9])],
            ["top", "9"],
        ),
        (
            "g (int64[2] a, int64[2] b) => (y) { [ratio] y = Div(a, b) }",
            [INDICES, INDICES],
            ["ratio", "zero"],
        ),
        (
            "g (float[4] x, int64[3] s) => (y) { [grow] y = Expand(x, s) }",
            [X, np.array([BIG, BIG, 4])],
            ["grow", str(BIG)],
        ),
        (
            "g (float[4] x, int64[1] s) => (y) { [fit] y = Reshape(x, s) }",
            [X, np.array([7])],
            ["fit", "7"],
        ),
    ],
)
def test_bad_input_gets_one_message_on_both_devices(tmp_path, graph, inputs, parts):
    model = write_model(tmp_path, graph)
    data = write_data(tmp_path / "data", "input", inputs)
    command = ["run", model, "--data", data, "--output-dir", tmp_path / "out"]
    results = [winnow(*command, device=device) for device in DEVICES]
    assert {(result.returncode, result.stderr) for result in results} == {(2, results[0].stderr)}
    assert all(part in results[0].stderr for part in parts), results[0].stderr
    assert not list(tmp_path.glob("out/*"))


@pytest.mark.parametrize("device", DEVICES)
def test_bench_refuses_bad_input_as_run_does(case, device):
    write_data(case / "test_data_set_0", "input", [X, np.array([4])])
    command = [case / "model.onnx", "--data", case / "test_data_set_0"]
    result = winnow("bench", *command, "--no-transfers", device=device)
    assert (result.returncode, result.stderr) == (2, run_case(case, device="cpu").stderr)


@pytest.mark.parametrize("name", ["model.onnx", "test_data_set_0/input_0.pb"])
@pytest.mark.parametrize("damage", [lambda _: b"", lambda whole: whole[:-7], lambda _: b"\xffno"])
def test_a_damaged_file_is_named(case, name, damage):
    (case / name).write_bytes(damage((case / name).read_bytes()))
    result = run_case(case, device="cpu")
    assert result.returncode == 2 and name in result.stderr, result.stderr


@pytest.mark.parametrize(
    ("flags", "part"),
    [
        (["--device", "tpu"], "tpu"),
        (["--threads", -1], "-1"),
        (["--shape", "i=2xq"], "'q'"),
        (["--shape", "i=-2"], "-2"),
        (["--shape", "w=2"], "'w'"),
        (["--shape", "x=5"], "[5]"),
        (["--shape", f"i={BIG}"], "'i'"),
        (["--shape", "i=100000", "--host-memory", "1KiB"], "1024"),
        (["--range", "3:1"], "3 to 1"),
        (["--input", "x=absent.npy"], "absent.npy"),
        (["--data", "absent"], "absent"),
        (["--format", "csv"], "csv"),
        (["--bogus"], "--bogus"),
    ],
)
def test_bad_usage(case, flags, part):
    result = winnow("run", case / "model.onnx", *flags)
    assert result.returncode == 2 and part in result.stderr, result.stderr


@pytest.mark.parametrize("command", ["run", "bench", "test", "diff"])
def test_a_missing_gpu_is_never_a_silent_fallback(case, command):
    target = case if command == "test" else case / "model.onnx"
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    assert winnow(command, target, "--device", "cuda", env=hidden).returncode == 3


@pytest.mark.parametrize("device", DEVICES)
def test_a_deadline_stops_an_endless_loop(tmp_path, device):
    result = winnow("run", write_model(tmp_path, ENDLESS), "--timeout", 0.2, device=device)
    assert result.returncode == 2 and "deadline" in result.stderr


def limit_file_size():
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))


def test_a_full_disk_leaves_the_last_outputs_as_they_were(tmp_path):
    model = write_model(tmp_path, "g (float[2] a, float[9000] b) => (a, b) {}")
    out = tmp_path / "out"
    assert winnow("run", model, "--output-dir", out).returncode == 0
    before = {path: path.read_bytes() for path in out.iterdir()}
    result = winnow("run", model, "--output-dir", out, "--seed", 1, preexec_fn=limit_file_size)
    assert result.returncode == 3 and "output_1.pb" in result.stderr
    assert {path: path.read_bytes() for path in out.iterdir()} == before


def test_a_report_that_cannot_be_printed_is_a_failure(case):
    with open("/dev/full", "w") as full:
        command = [BIN / "winnow", "plan", case / "model.onnx", "--json"]
        assert subprocess.run(command, stdout=full, stderr=subprocess.DEVNULL).returncode == 3


def test_a_kill_leaves_no_half_written_output(tmp_path):
    model = write_model(tmp_path, "g (float[4000000] a) => (a) {}")
    out = tmp_path / "out"
    command = [BIN / "winnow", "run", model, "--output-dir", out, "--format", "npy"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not any(path.is_file() for path in out.rglob("*")):
            pass
        process.send_signal(signal.SIGKILL)
    assert all(np.load(path).size == 4000000 for path in out.glob("output_*"))


@pytest.mark.parametrize("device", DEVICES)
def test_test_counts_cases_and_goes_on_after_a_broken_one(tmp_path, device):
    for name, indices, expected in [("a", [9], [0]), ("b", [1], [20]), ("c", [1], [21])]:
        write_data(tmp_path / name / "test_data_set_0", "input", [X, np.array(indices)])
        write_data(tmp_path / name / "test_data_set_0", "output", [np.float32(expected)])
        write_model(tmp_path / name, LOOKUP)
    result = winnow("test", tmp_path, device=device)
    assert result.returncode == 1 and result.stdout.endswith("1 passed, 2 failed\n")
    assert winnow("test", tmp_path / "c", "--atol", 1, device=device).returncode == 0


def test_test_refuses_a_folder_without_cases(tmp_path):
    assert winnow("test", tmp_path).returncode == 2
