"""Pretrained models, downloaded by name, against ONNX Runtime. `make test` leaves these out:

micromamba create -y -p .deps/peers -f environment-peers.yml
.deps/peers/bin/pytest tests/pretrained
"""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from programs import HAS_CUDA, has_real_gpu, parse_model, read_outputs, winnow, write_data

transformers = pytest.importorskip("transformers", reason="see environment-peers.yml")
torch = pytest.importorskip("torch")
hub = pytest.importorskip("huggingface_hub")

# The simulator would take hours over models of this size.
DEVICES = ["cpu", "cuda"] if has_real_gpu() else ["cpu"]

DOCUMENTS = [
    "The kettle is boiling, so the tea will be ready soon.",
    "A goalkeeper saved the penalty in the last minute.",
    "Interest rates rose for the third month in a row.",
    "The telescope found water vapour around a distant planet.",
    "Knead the dough, and leave it to rise for an hour.",
    "The night train to Vienna leaves from platform four.",
]
QUERIES = {"How do I bake bread?": 4, "football match": 1, "astronomy discoveries": 3}

# Mean pooling, then the three documents closest in angle to each query.
SEARCH = f"""
search (float[n, t, 384] states, int64[n, t] mask) => (float[?, 3] scores, int64[?, 3] found) {{
  k = Constant <value = int64[1] {{3}}> ()
  queries_at = Constant <value = int64[{len(QUERIES)}] {{0, 1, 2}}> ()
  documents_at = Constant <value = int64[{len(DOCUMENTS)}] {{3, 4, 5, 6, 7, 8}}> ()
  weights = Cast <to = 1> (mask)
  each = Transpose <perm = [2, 0, 1]> (states)
  masked = Mul (each, weights)
  sums = ReduceSum <axes = [2], keepdims = 0> (masked)
  totals = Transpose (sums)
  unit = LpNormalization <axis = 1> (totals)
  queries = Gather (unit, queries_at)
  documents = Gather (unit, documents_at)
  columns = Transpose (documents)
  similarity = MatMul (queries, columns)
  scores, found = TopK (similarity, k)
}}
"""


def both_runtimes(model, feeds, device, folder):
    peer = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    data = write_data(folder / "data", "input", [feeds[port.name] for port in peer.get_inputs()])
    result = winnow("run", model, "--data", data, "--output-dir", folder / "out", device=device)
    assert result.returncode == 0, result.stderr
    return read_outputs(folder / "out"), peer.run(None, feeds)


def assert_all_on_the_gpu_with_one_wait(model, folder):
    if not HAS_CUDA:
        return
    result = winnow("plan", model, "--data", folder / "data", "--json", "--device", "cuda")
    plan = json.loads(result.stdout)
    assert [node for node in plan["nodes"] if node["place"] == "cpu"] == []
    assert (plan["waits"], plan["incomplete"]) == (1, "")


@pytest.mark.parametrize("device", DEVICES)
def test_minilm_finds_the_same_documents(device, tmp_path):
    name = "Xenova/all-MiniLM-L6-v2"
    encoder = onnx.load(hub.hf_hub_download(name, "onnx/model.onnx"))
    search = parse_model(SEARCH).graph
    states = encoder.graph.output[0].name
    for node in search.node:
        node.input[:] = [{"states": states, "mask": "attention_mask"}.get(x, x) for x in node.input]
    encoder.graph.node.extend(search.node)
    encoder.graph.output.extend(search.output)
    onnx.save(encoder, tmp_path / "model.onnx")

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokens = tokenizer(
        [*QUERIES, *DOCUMENTS], padding=True, return_tensors="np", return_token_type_ids=True
    )
    ours, peers = both_runtimes(tmp_path / "model.onnx", dict(tokens), device, tmp_path)
    np.testing.assert_allclose(ours[0], peers[0], atol=1e-4)
    np.testing.assert_allclose(ours[1], peers[1], atol=1e-5)
    np.testing.assert_array_equal(ours[2], peers[2])
    assert ours[2][:, 0].tolist() == list(QUERIES.values())


class DetrWithPostProcessing(torch.nn.Module):
    """Gives the best detections above a threshold, as corners in pixels."""

    def __init__(self, threshold):
        super().__init__()
        self.detr = transformers.DetrForObjectDetection.from_pretrained(
            "facebook/detr-resnet-50", attn_implementation="eager"
        )
        self.threshold = threshold

    def forward(self, pixels, size):
        outputs = self.detr(pixel_values=pixels)
        scores, labels = outputs.logits[0].softmax(-1)[:, :-1].max(-1)
        centre, extent = outputs.pred_boxes[0].split(2, -1)
        boxes = torch.cat([centre - extent / 2, centre + extent / 2], -1) * size.repeat(2)
        scores, best = scores.topk(10)
        kept = scores > self.threshold
        return scores[kept], labels[best][kept], boxes[best][kept]


def draw_clock(height, width):
    """A wall clock, as the normalised pixels that DETR takes."""
    from PIL import Image, ImageDraw

    image = Image.new("RGB", (width, height), (170, 150, 120))
    draw = ImageDraw.Draw(image)
    centre = np.array([width, height]) / 2

    def at(hour, radius):
        angle = hour * np.pi / 6
        return tuple(centre + radius * np.array([np.sin(angle), -np.cos(angle)]))

    draw.circle(tuple(centre), 100, fill="white", outline="black", width=8)
    for hour in range(1, 13):
        draw.text(at(hour, 76), str(hour), fill="black", anchor="mm", font_size=20)
    for hour, length in ((10, 45), (2, 65)):
        draw.line([tuple(centre), at(hour, length)], fill="black", width=5)
    pixels = (np.asarray(image) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)


@pytest.mark.parametrize("device", DEVICES)
def test_detr_detects_the_same_objects(device, tmp_path):
    feeds = {"pixels": draw_clock(320, 416), "size": np.array([416, 320], np.float32)}
    module = DetrWithPostProcessing(threshold=0.5).eval()
    arguments = tuple(map(torch.from_numpy, feeds.values()))
    model = tmp_path / "model.onnx"
    torch.onnx.export(
        module, arguments, model, input_names=[*feeds], opset_version=17, dynamo=False
    )

    (scores, labels, boxes), peers = both_runtimes(model, feeds, device, tmp_path)
    np.testing.assert_allclose(scores, peers[0], atol=1e-4)
    np.testing.assert_array_equal(labels, peers[1])
    np.testing.assert_allclose(boxes, peers[2], atol=0.05)
    assert module.detr.config.id2label[labels[0]] == "clock"
    assert_all_on_the_gpu_with_one_wait(model, tmp_path)


@pytest.mark.parametrize("device", DEVICES)
def test_a_classifier_with_an_attached_top_k_gives_the_same_labels(device, tmp_path):
    timm = pytest.importorskip("timm")
    classifier = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    clock = draw_clock(224, 224)
    images = np.concatenate([clock, clock[..., ::-1], -clock, clock.swapaxes(2, 3)])
    plain, model = tmp_path / "resnet.onnx", tmp_path / "model.onnx"
    torch.onnx.export(
        classifier,
        (torch.from_numpy(clock),),
        plain,
        input_names=["images"],
        dynamic_axes={"images": {0: "batch", 2: "height", 3: "width"}},
        opset_version=17,
        dynamo=False,
    )
    result = winnow("attach", plain, "--recipe", "top_k", "--activation", "softmax", "-o", model)
    assert result.returncode == 0, result.stderr

    (scores, labels), peers = both_runtimes(model, {"images": images}, device, tmp_path)
    np.testing.assert_allclose(scores, peers[0], atol=1e-4)
    np.testing.assert_array_equal(labels, peers[1])
    with torch.no_grad():
        np.testing.assert_array_equal(labels, classifier(torch.from_numpy(images)).topk(5).indices)
    assert "clock" in timm.data.ImageNetInfo().index_to_description(labels[0, 0])

    # Small enough for the simulator.
    if HAS_CUDA:
        small = {"images": np.ascontiguousarray(clock[..., 1::3, 1::3])}
        (scores, labels), peers = both_runtimes(model, small, "cuda", tmp_path)
        np.testing.assert_allclose(scores, peers[0], atol=1e-4)
        np.testing.assert_array_equal(labels, peers[1])
        assert_all_on_the_gpu_with_one_wait(model, tmp_path)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("fasterrcnn_mobilenet_v3_large_320_fpn", {"box_score_thresh": 0.01}),
        ("ssdlite320_mobilenet_v3_large", {}),
        ("retinanet_resnet50_fpn", {"min_size": 320, "score_thresh": 0.01}),
    ],
)
def test_a_torchvision_detector_takes_one_wait(name, options, tmp_path):
    """The weights are random, so only the plan is checked."""
    models = pytest.importorskip("torchvision").models

    class OfOneImage(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.detector = models.get_model(name, weights=None, weights_backbone=None, **options)

        def forward(self, image):
            return tuple(self.detector([image])[0].values())

    torch.manual_seed(0)
    image, model = torch.rand(3, 320, 320), tmp_path / "model.onnx"
    torch.onnx.export(OfOneImage().eval(), (image,), model, opset_version=17, dynamo=False)
    write_data(tmp_path / "data", "input", [image.numpy()])
    assert_all_on_the_gpu_with_one_wait(model, tmp_path)
