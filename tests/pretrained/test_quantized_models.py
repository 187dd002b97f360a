"""A quantised encoder and decoder against ONNX Runtime. test_pretrained.py says how to run them."""

import json
import sys

import numpy as np
import onnxruntime
import pytest
from programs import BIN, HAS_CUDA, ROOT, has_real_gpu, read_outputs, winnow

transformers = pytest.importorskip("transformers", reason="see environment-peers.yml")
hub = pytest.importorskip("huggingface_hub")

sys.path.insert(0, str(ROOT / "benchmarks"))
import language_models  # noqa: E402

MODELS = BIN.parent / "models"  # Exports are kept there.

# The simulator would take minutes over models of this size.
DEVICES = ["cpu", "cuda"] if has_real_gpu() else ["cpu"]


def peer_of(model):
    options = onnxruntime.SessionOptions()
    # Without VNNI, its sums of signed weights would saturate.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def run(model, feeds, device, folder):
    np.savez(folder / "in.npz", **feeds)
    arguments = ["--input", folder / "in.npz", "--output-dir", folder / "out"]
    result = winnow("run", model, *arguments, device=device)
    assert result.returncode == 0, result.stderr
    return read_outputs(folder / "out")


def assert_the_last_run_needs_no_cpu_node(model, folder):
    if HAS_CUDA:
        result = winnow("plan", model, "--input", folder / "in.npz", "--json", "--device", "cuda")
        plan = json.loads(result.stdout)
        assert [node for node in plan["nodes"] if node["place"] == "cpu"] == []
        assert (plan["waits"], plan["incomplete"]) == (1, "")


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


@pytest.mark.parametrize("device", DEVICES)
def test_minilm_in_int8_gives_the_same_embeddings(device, tmp_path):
    name = "Xenova/all-MiniLM-L6-v2"
    model = hub.hf_hub_download(name, "onnx/model_quantized.onnx")
    texts = ["How do I bake bread?", "Rates rose again.", "Knead the dough, and let it rise."]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    feeds = dict(tokenizer(texts, padding=True, return_tensors="np", return_token_type_ids=True))
    ours, peers, floats = (
        unit((states * feeds["attention_mask"][..., None]).sum(1))
        for (states,) in (
            run(model, feeds, device, tmp_path),
            peer_of(model).run(None, feeds),
            peer_of(hub.hf_hub_download(name, "onnx/model.onnx")).run(None, feeds),
        )
    )
    # A last bit can move an activation to the next byte, so the measure is what quantising costs.
    assert np.linalg.norm(ours - peers) < 0.75 * np.linalg.norm(peers - floats)
    assert np.linalg.norm(ours - floats) < 1.1 * np.linalg.norm(peers - floats)
    assert (ours[1:] @ ours[0]).argmax() == 1
    assert_the_last_run_needs_no_cpu_node(model, tmp_path)


@pytest.mark.parametrize("device", DEVICES)
def test_smollm2_in_four_bits_writes_the_same_answer(device, tmp_path):
    MODELS.mkdir(exist_ok=True)
    model = language_models.decoder(MODELS, "q4")
    tokenizer = transformers.AutoTokenizer.from_pretrained(language_models.DECODER)
    peer = peer_of(model)
    names = [port.name for port in peer.get_inputs()]
    _, heads, _, size = peer.get_inputs()[1].shape
    ours = peers = [None] + [np.zeros((1, heads, 0, size), np.float32)] * (len(names) - 1)
    ids = tokenizer("Monday, Tuesday, Wednesday,", return_tensors="np")["input_ids"]
    answer = []
    for _ in range(3):
        ours = run(model, dict(zip(names, [ids, *ours[1:]], strict=True)), device, tmp_path)
        peers = peer.run(None, dict(zip(names, [ids, *peers[1:]], strict=True)))
        np.testing.assert_allclose(ours[0], peers[0], atol=2e-3)
        ids = ours[0][:, -1:].argmax(-1)
        assert ids == peers[0][:, -1:].argmax(-1)
        answer.append(ids.item())
    assert "Thursday, Friday" in tokenizer.decode(answer)
    assert_the_last_run_needs_no_cpu_node(model, tmp_path)
