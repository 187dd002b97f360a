"""conda-forge's onnx shares its protobuf library with the ONNX that is built into winnow."""

import sys

import pytest
from programs import execute


@pytest.mark.parametrize("order", ["onnx, winnow", "winnow, onnx"])
def test_both_load_in_one_process(order):
    result = execute(sys.executable, "-c", f"import {order}")
    assert (result.returncode, result.stderr) == (0, "")
