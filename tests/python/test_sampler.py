"""The `sample` recipe draws from the right distribution, and the same token wherever it runs."""

import numpy as np
import onnx
import programs
import pytest
import winnow
from built_models import floats, ints, ort_session, uniform
from sampler_statement import (
    assert_drawn,
    assert_logprobs,
    distribution,
    pack,
    requests,
    row_of,
    uniform_of,
)

needs_cuda = pytest.mark.skipif(not programs.HAS_CUDA, reason="built without CUDA")


def sampler(batch, opset=18, **constants):
    graph = winnow.GraphBuilder(opset)
    inputs = {
        name: graph.input(name, array.dtype, ["batch", *[None] * (array.ndim - 1)])
        for name, array in batch.items()
    }
    return graph.build(**graph.recipe("sample", **inputs, **constants))


def on_cpu(model, batch, **options):
    return winnow.InferenceSession(model, "cpu", **{"threads": 1} | options).run(None, batch)


def on_gpu(model, batch, folder, **tuning):
    """The second of two runs, which finds the scratch as the first left it."""
    model.save(folder / "model.onnx")
    flags = [word for name, value in tuning.items() for word in ("--tune", f"{name}={value}")]
    data = programs.write_data(folder / "in", "input", batch.values())
    arguments = ["--data", data, "--repeat", 2, "--output-dir", folder, *flags]
    result = programs.winnow("run", folder / "model.onnx", *arguments, device="cuda")
    assert result.returncode == 0, result.stdout + result.stderr
    return programs.read_outputs(folder)


def assert_same_bits(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
        assert ours.tobytes() == theirs.tobytes()


def only(batch, *names):
    return {name: batch[name] for name in names}


def hard_rows(vocabulary):
    """Ties, a flat row, infinities, NaN and nothing allowed, under every kind of cut."""
    rng = np.random.default_rng(1)
    logits = np.float32(
        [
            np.zeros(vocabulary),
            rng.choice([-0.0, 0.0, 0.25], vocabulary),
            np.linspace(0, 1e-3, vocabulary),
            rng.choice([-np.inf, -3e38, -90, 3], vocabulary, p=[0.4, 0.3, 0.29, 0.01]),
            rng.choice([np.inf, 1], vocabulary, p=[0.02, 0.98]),
            rng.choice([np.nan, 1], vocabulary, p=[0.02, 0.98]),
            np.full(vocabulary, -np.inf),
        ]
    )
    settings = [(1, 0, 0.8), (1e-45, vocabulary - 9, 1), (np.inf, 2, np.nan)]
    temperature, k, p = np.repeat(settings, len(logits), 0).T
    return {
        "logits": np.tile(logits, (len(settings), 1)),
        "uniform": np.resize(np.float32([0.7, 1, 0, 0.999, np.nan]), len(k)),
        "temperature": temperature.astype(np.float32),
        "k": k.astype(np.int64),
        "p": p.astype(np.float32),
    }


@pytest.mark.parametrize(
    ("vocabulary", "dtype"),
    [(7, np.float32), (65, np.float64), (1000, np.float16), (20_011, np.float32)],
)
def test_every_control_has_its_meaning_on_any_runtime(vocabulary, dtype):
    batch = requests(48, vocabulary, dtype=dtype)
    model = sampler(batch, logprobs=9)
    onnx.checker.check_model(bytes(model), full_check=True)
    results = on_cpu(model, batch, threads=2)
    assert_drawn(batch, *results[:2])
    assert_logprobs(batch["logits"], 9, results[0], *results[2:])
    assert_same_bits(on_cpu(model, batch, reference_kernels=True), results)

    by_body = ort_session(model).run(None, batch)
    assert_same_bits(by_body[:2], results[:2])
    assert_logprobs(batch["logits"], 9, by_body[0], *by_body[2:])


@pytest.mark.parametrize(
    "names",
    [
        (),
        ("p",),
        ("min_p", "temperature"),
        ("mask",),
        ("prompt_tokens", "repetition_penalty"),
        ("output_tokens", "presence_penalty"),
        ("bias_tokens", "logit_bias"),
    ],
    ids=str,
)
def test_controls_that_are_left_out_do_nothing(names):
    batch = only(requests(24, 300), "logits", "seed", "offset", *names)
    model = sampler(batch)
    results = on_cpu(model, batch)
    assert_drawn(batch, *results)
    assert_same_bits(ort_session(model).run(None, batch), results)


def test_one_value_or_list_serves_all_rows():
    batch = {"logits": floats(20, 3, 90), "seed": np.arange(20, dtype=np.int32)}
    shared = {
        "offset": 4,
        "logit_bias": floats(90, seed=1),
        "mask": pack(uniform(1, 90) < 0.5)[0],
        "output_tokens": ints(3, 3, 8),
        "frequency_penalty": 0.5,
    }
    model = sampler(batch, **shared)
    results = on_cpu(model, batch)
    spelled_out = {name: np.array([value] * 20) for name, value in shared.items()}
    assert_drawn(batch | spelled_out | {"logits": batch["logits"][:, -1]}, *results)
    assert_same_bits(ort_session(model).run(None, batch), results)


@pytest.mark.parametrize("varied", ["seed", "offset"])
@pytest.mark.parametrize(
    "controls",
    [{}, {"temperature": 0.6, "k": 30, "p": 0.95}, {"temperature": 1.5, "min_p": 0.05}],
    ids=str,
)
def test_frequencies_follow_the_distribution(varied, controls):
    draws = 20_000
    request = only(row_of(requests(1, 70), 0), "output_tokens", "mask") | controls
    request |= {"logits": floats(70), "mask": request["mask"] | 0x55555555, "presence_penalty": 1.0}
    batch = {"logits": np.tile(request["logits"], (draws, 1)), varied: np.arange(draws)}
    constants = {"seed": 5, "offset": 0} | request
    model = sampler(batch, **{name: constants[name] for name in constants.keys() - batch.keys()})
    counts = np.bincount(on_cpu(model, batch)[0], minlength=70)

    tokens, shares = distribution(request)
    assert counts[tokens].sum() == draws
    chi_square = ((counts[tokens] - draws * shares) ** 2 / (draws * shares)).sum()
    freedom = len(tokens) - 1
    assert freedom > 10 and abs(chi_square - freedom) < 4 * np.sqrt(2 * freedom)


def test_the_stream_of_seed_0_is_splitmix64s():
    assert uniform_of({"seed": 0, "offset": 0}) == (0xE220A8397B1DCDAF >> 11) / 2**53


def test_top_p_reaches_over_the_whole_vocabulary():
    batch = {"logits": np.zeros((3, 150_000), np.float32), "uniform": np.float32([0, 0.5, 1])}
    tokens, probabilities = on_cpu(sampler(batch, k=0, p=0.75), batch)
    assert tokens.tolist() == [0, 56_250, 112_499]
    assert probabilities.tolist() == [np.float32(1 / 112_500)] * 3


def test_a_token_depends_on_its_own_row_alone():
    batch = requests(30, 3000)
    session = winnow.InferenceSession(sampler(batch, logprobs=2), "cpu", threads=2)
    together = session.run(None, batch)
    for rows in [[7], [29, 3, 3], [], list(range(30))[::-1]]:
        apart = session.run(None, {name: values[rows] for name, values in batch.items()})
        assert_same_bits(apart, [result[rows] for result in together])


def test_requests_can_be_batched():
    batch = requests(2, 100)
    session = winnow.InferenceSession(sampler(batch, logprobs=2), "cpu", threads=1)
    assert session.analyze_batching()


def test_rows_with_ties_infinities_or_no_candidate():
    batch = hard_rows(300)
    model = sampler(batch, logprobs=300)
    results = on_cpu(model, batch)
    assert_same_bits(on_cpu(model, batch, reference_kernels=True), results)
    tokens, probabilities = results[:2]
    assert_drawn(only(batch, "logits", "uniform", "p"), tokens[:4], probabilities[:4])
    infinite, undefined = batch["logits"][4:6]
    assert np.isposinf(infinite[tokens[4::7]]).all()
    assert tokens[5::7].tolist() == [np.isnan(undefined).argmax()] * 3
    assert tokens[6::7].tolist() == [0] * 3
    assert np.isnan(probabilities).tolist() == ([False] * 5 + [True] * 2) * 3


@pytest.mark.parametrize("device", programs.DEVICES)
def test_skipping_light_tokens_changes_no_draw(tmp_path, device):
    """Min-p without top-p, and low temperatures, with tokens on either side of the cut."""
    min_p, temperature = np.float32(
        [[1e-11, 1e-3, 0.25, 0.4999, 1, 0], [0.02, 0.1, 1, 1e-40, 9, 0.01]]
    )
    batch = {"logits": floats(6, 900).round(2), "min_p": min_p, "temperature": temperature}
    model = sampler(batch, uniform=1.0, k=0)
    found = on_cpu(model, batch) if device == "cpu" else on_gpu(model, batch, tmp_path)
    assert_same_bits(found, on_cpu(model, batch, reference_kernels=True))


def test_uniform_is_clamped():
    batch = {"logits": np.zeros((3, 10), np.float32), "uniform": np.float32([-1, np.nan, 2])}
    for constants in {}, {"min_p": 0.0}:
        assert on_cpu(sampler(batch, **constants), batch)[0].tolist() == [0, 0, 9]


def test_both_functions_draw_the_same_token():
    batch = only(requests(200, 400), "logits", "temperature", "p") | {"uniform": uniform(200)}
    batch["logits"] = batch["logits"].round(1)
    models = [sampler(batch, 11, k=30), sampler(batch, k=30, min_p=0.0)]
    functions = [[each.name for each in onnx.load_from_string(bytes(m)).functions] for m in models]
    assert functions == [["SampleTopP"], ["Sample"]]
    expected = on_cpu(models[0], batch)
    for model in models:
        assert_same_bits(on_cpu(model, batch), expected)
        assert_same_bits(ort_session(model).run(None, batch), expected)


def test_editing_a_model_keeps_its_sampler():
    batch = requests(6, 100)
    model = sampler(batch)
    graph = winnow.GraphBuilder(21)
    inputs = [graph.input(name, array.dtype, array.shape) for name, array in batch.items()]
    tokens, probabilities = graph.call(model, *inputs)
    called = graph.build(tokens=tokens, probabilities=probabilities)
    graph = winnow.GraphBuilder(23, model=model)
    raised = graph.build(tokens=graph.value("tokens"), probabilities=graph.value("probabilities"))
    for edited in (called, raised):
        onnx.checker.check_model(bytes(edited), full_check=True)
        assert "Sample" in [node.op for node in winnow.plan(edited, batch, device="cpu").nodes]
        assert_same_bits(ort_session(edited).run(None, batch), on_cpu(model, batch))


def decoder(opset=13):
    graph = winnow.GraphBuilder(opset)
    return graph.build(logits=-graph.input("x", np.float32, ["batch", 40]))


@pytest.mark.parametrize("k", [0, 5])
def test_attached_inputs_pass_the_checker_and_take_scalars_or_vectors(k):
    attached = winnow.attach(decoder(), "sample", inputs=["temperature", "p"], k=k)
    onnx.checker.check_model(bytes(attached), full_check=True)
    batch = {"x": floats(3, 40), "uniform": uniform(3)}
    for temperature, p in [(0.7, 0.9), ([0, 1, 2], 0.9), (2, [0.1, 0.5, 1])]:
        given = {"temperature": np.array(temperature, "f"), "p": np.array(p, "f")}
        results = on_cpu(attached, batch | given)
        meant = {name: np.broadcast_to(value, 3) for name, value in (given | {"k": k}).items()}
        assert_drawn(meant | {"logits": -batch["x"], "uniform": batch["uniform"]}, *results)
        assert_same_bits(ort_session(attached).run(None, batch | given), results)


def test_attaching_with_a_seed_makes_every_input_a_requests_own():
    attached = winnow.attach(decoder(), "sample", inputs=["seed", "temperature", "mask"])
    onnx.checker.check_model(bytes(attached), full_check=True)
    ports = winnow.InferenceSession(attached, "cpu").get_inputs()
    ranks = {port.name: len(port.shape) for port in ports}
    assert ranks == {"x": 2, "seed": 1, "temperature": 1, "mask": 2, "offset": 1}
    assert attached.opset == 18


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "needs 'uniform'"),
        ({"seed": 1}, "needs 'offset'"),
        ({"uniform": 0.5, "seed": 1, "offset": 0}, "either uniform or seed"),
        ({"uniform": 0.5, "offset": 0}, "offset needs seed"),
        ({"uniform": 0.5, "presence_penalty": 1.0}, "needs output_tokens"),
        ({"uniform": 0.5, "repetition_penalty": 0, "prompt_tokens": [1]}, "above 0"),
        ({"uniform": 0.5, "bias_tokens": [1]}, "needs logit_bias"),
        ({"uniform": 0.5, "mask": np.ones(40, bool)}, "a bit for each token"),
        ({"uniform": 0.5, "mask": np.ones(1, np.int32)}, "2 words of int32 for 40 tokens"),
        ({"uniform": 0.5, "logit_bias": [1.0]}, "the vocabulary has 40"),
        ({"uniform": 0.5, "logit_bias": [1.0], "bias_tokens": [1, 2]}, "bias_tokens has 2"),
        ({"uniform": 0.5, "min_p": [0.1, 0.2]}, "one for each of 3 rows"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    batch = {"logits": floats(3, 40)}
    with pytest.raises(winnow.InvalidArgument, match=message):
        on_cpu(sampler(batch, **arguments), batch)


def test_a_node_with_too_many_outputs_is_refused():
    batch = {"logits": floats(3, 40)}
    model = onnx.load_from_string(bytes(sampler(batch, uniform=0.5)))
    next(node for node in model.graph.node if node.domain).output.append("spare")
    with pytest.raises(winnow.InvalidArgument, match="3 outputs, but may have 2"):
        on_cpu(model, batch)


@needs_cuda
@pytest.mark.parametrize(("rows", "launches"), [(256, 1), (4, 2)])
def test_launches_at_full_size(rows, launches):
    def cost(batch, **constants):
        batch = batch | {"logits": np.zeros((rows, 1, 150_000), np.float16)}
        plan = winnow.plan(sampler(batch, **constants), batch, device="cuda", threads=1)
        assert (plan.incomplete, plan.waits, plan.replayable) == ("", 1, True)  # For the outputs.
        return plan.launches

    everything = requests(rows, 10) | {"mask": np.zeros((rows, 4688), np.int32)}
    assert cost(everything) == launches
    assert cost(everything, logprobs=20) == launches + 1
    simple = only(everything, "temperature", "p") | {"uniform": uniform(rows)}
    assert [cost(simple, k=k) for k in (50, 0, 5000)] == [1, launches, launches]


@needs_cuda
@pytest.mark.parametrize(
    ("rows", "vocabulary", "dtype", "tuning"),
    [
        (8, 1100, np.float32, {}),
        (5, 8300, np.float16, {}),
        (2, 4200, np.float32, {"sample_max_lone_k": 0}),
        (8, 300, np.float32, {"sample_max_sorted": 1, "sample_busy_blocks": 0}),
    ],
)
def test_the_gpu_gives_the_cpus_bits(tmp_path, rows, vocabulary, dtype, tuning):
    batch = requests(rows, vocabulary, dtype=dtype)
    model = sampler(batch, logprobs=3)
    assert_same_bits(on_gpu(model, batch, tmp_path, **tuning), on_cpu(model, batch))


@needs_cuda
@pytest.mark.parametrize(
    "constants", [{}, {"logit_bias": np.zeros(600, np.float16), "logprobs": 40}]
)
def test_the_gpu_gives_the_cpus_bits_on_hard_rows(tmp_path, constants):
    batch = hard_rows(600)
    model = sampler(batch, **constants)
    assert_same_bits(on_gpu(model, batch, tmp_path, sample_max_sorted=32), on_cpu(model, batch))


@needs_cuda
def test_the_gpu_gives_the_cpus_bits_with_a_small_constant_k(tmp_path):
    batch = {"logits": floats(2, 2, 8500).round(1), "uniform": uniform(2)}
    model = sampler(batch, 11, k=20, p=0.9)
    assert_same_bits(on_gpu(model, batch, tmp_path), on_cpu(model, batch))


@needs_cuda
def test_the_gpu_gives_the_cpus_bits_with_fewer_allowed_tokens_than_k(tmp_path):
    """With over 512 groups of tokens, a pass takes two rounds."""
    is_allowed = np.zeros((2, 66_000), bool)
    is_allowed[:, [3, 40_000, 65_990, 65_999]] = True
    batch = {"logits": floats(2, 66_000), "mask": pack(is_allowed), "uniform": np.float32([0, 1])}
    model = sampler(batch, k=50)
    expected = on_cpu(model, batch)
    assert_drawn(batch, *expected)
    assert_same_bits(on_gpu(model, batch, tmp_path), expected)
