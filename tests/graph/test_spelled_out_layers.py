"""LayerNormalization and Gelu, as exporters write them for old opsets."""

import numpy as np
import pytest
from saved_model import SavedModel, floats

LAYER_NORM = """mean = ReduceMean<axes = [-1]>(x)
                centred = Sub(x, mean)
                squares = Pow(centred, two)
                variance = ReduceMean<axes = [-1]>(squares)
                padded = Add(variance, small)
                root = Sqrt(padded)
                unit = Div(centred, root)
                scaled = Mul(unit, scale)
                y = Add(scaled, bias)"""
GELU = """narrow = Div(x, root_two)
          erf = Erf(narrow)
          twice = Add(erf, one)
          gated = Mul(x, twice)
          y = Mul(gated, half)"""
NUMBERS = {"two": 2, "small": 0.1, "root_two": 2**0.5, "one": 1, "half": 0.5}


def ops_of(folder, body, outputs="y", length=6):
    weights = {name: np.float32(number) for name, number in NUMBERS.items()}
    weights |= {"scale": floats(length, seed=1), "bias": floats(length, seed=2)}
    model = SavedModel(folder, f"g (float[6, 6] x) => ({outputs}) {{ {body} }}", 11, **weights)
    model.assert_rewrites_change_nothing(floats(6, 6), rtol=1e-5)
    return model.ops(floats(6, 6))


@pytest.mark.parametrize("length", [1, 6])
def test_layer_normalization_becomes_one_node(tmp_path, length):
    assert ops_of(tmp_path, LAYER_NORM, length=length) == ["LayerNormalization"]


def test_gelu_becomes_one_node(tmp_path):
    assert ops_of(tmp_path, GELU) == ["Gelu"]


@pytest.mark.parametrize(
    ("body", "outputs"),
    [
        (LAYER_NORM.replace("[-1]", "[0]", 1), "y"),
        (LAYER_NORM.replace("[-1]>(squares", "[-1], keepdims = 0>(squares"), "y"),
        (LAYER_NORM, "y, root"),
        (GELU.replace("root_two", "two"), "y"),
        (GELU.replace("Mul(x,", "Mul(scale,"), "y"),
    ],
    ids=["axis", "keepdims", "read", "divisor", "factor"],
)
def test_a_near_miss_stays_as_it_is(tmp_path, body, outputs):
    assert not {"LayerNormalization", "Gelu"} & set(ops_of(tmp_path, body, outputs))
