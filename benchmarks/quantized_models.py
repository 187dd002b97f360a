"""Writes quantised models and their float twins for cpu_models.py, each with its inputs.

It needs the packages of environment-peers.yml, and downloads the pretrained models.
"""

import argparse
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import language_models
import numpy
import onnx

Feeds = dict[str, Any]
ENCODER = "Xenova/all-MiniLM-L6-v2"
ENCODED_TOKENS = 128
CACHED_TOKENS = 64


def normal(*shape: int) -> Any:
    return numpy.random.default_rng(0).standard_normal(shape, numpy.float32)


def product(
    path: Path, rows: int, width: int, quantize: Callable[[Path, Path], None] | None = None
) -> Feeds:
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 17]>
        product (float[{rows}, {width}] x) => (float[{rows}, {width}] y) {{ y = MatMul(x, w) }}"""
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(width, width), "w"))
    onnx.save(model, path)
    if quantize is not None:
        quantize(path, path)
    return {"x": normal(rows, width)}


def encoder(path: Path) -> Feeds:
    import huggingface_hub  # type: ignore[import-not-found, unused-ignore]

    shutil.copyfile(huggingface_hub.hf_hub_download(ENCODER, "onnx/model_quantized.onnx"), path)
    ids = numpy.random.default_rng(0).integers(1000, 30000, (1, ENCODED_TOKENS))
    ones = numpy.ones_like(ids)
    return {"input_ids": ids, "attention_mask": ones, "token_type_ids": 0 * ones}


def decoding_step(path: Path, kind: str) -> Feeds:
    assert language_models.decoder(path.parent, kind) == path
    feeds = {"input_ids": numpy.array([[504]])}
    for port in onnx.load(path).graph.input[1:]:
        _, heads, _, size = (axis.dim_value for axis in port.type.tensor_type.shape.dim)
        feeds[port.name] = normal(1, heads, CACHED_TOKENS, size)
    return feeds


def main() -> None:
    int8, four_bits = language_models.quantize_to_int8, language_models.quantize_to_four_bits
    one_row = partial(product, rows=1, width=4096)
    batched = partial(product, rows=128, width=2048)
    writers: dict[str, Callable[[Path], Feeds]] = {
        "one_row_fp32": one_row,
        "one_row_int8": partial(one_row, quantize=int8),
        "one_row_q4": partial(one_row, quantize=four_bits),
        "one_row_q4_level4": partial(one_row, quantize=partial(four_bits, accuracy_level=4)),
        "batched_int8": partial(batched, quantize=int8),
        "batched_int8_per_channel": partial(batched, quantize=partial(int8, per_channel=True)),
        "minilm_int8": encoder,
        **{f"smollm2_{kind}": partial(decoding_step, kind=kind) for kind in ("fp32", "int8", "q4")},
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=list(writers), default=list(writers))
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.only:
        path = options.folder / f"{name}.onnx"
        numpy.savez(path.with_suffix(".npz"), **writers[name](path))
        print(path)


if __name__ == "__main__":
    main()
