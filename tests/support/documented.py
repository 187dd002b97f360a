"""The docs' snippets, and the detector's tail that they run."""

import re

import onnx
from programs import ROOT, parse_model

TAIL = """tail (float[1, n, 4] boxes, float[1, classes, n] scores) => (float[k, 4] kept)
    <int64 most = {100}, float overlap = {0.5}, int64 zero = {0}, int64 two = {2}> {
    selected = NonMaxSuppression(boxes, scores, most, overlap)
    rows = Gather<axis = 1>(selected, two)
    image = Gather(boxes, zero)
    kept = Gather(image, rows) }"""
KEPT = "0 1 10 11 20 20 30 30 "


def write_tail(folder):
    onnx.save(parse_model(TAIL), folder / "tail.onnx")


def snippets(page, language):
    text = (ROOT / "docs" / page).read_text()
    found = re.findall(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)
    assert found, f"{page} has no {language}"
    return found
