"""The docs' snippets, and the detector's tail that they run."""

import re

import onnx
from programs import ROOT, parse_model

TAIL = (ROOT / "examples/tail.onnxtxt").read_text().partition("\n")[2]  # Without its header.
KEPT = "0 1 10 11 20 20 30 30 "


def write_tail(folder):
    onnx.save(parse_model(TAIL), folder / "tail.onnx")


def snippets(page, language):
    text = (ROOT / "docs" / page).read_text()
    found = re.findall(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)
    assert found, f"{page} has no {language}"
    return found
