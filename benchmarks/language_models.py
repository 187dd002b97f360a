"""SmolLM2 as an ONNX decoder with a cache, in float, int8 and 4 bits. It needs PyTorch."""

from pathlib import Path
from typing import Any

import numpy
import onnx

DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"
BLOCK_SIZE = 32


def export_decoder(path: Path) -> None:
    import torch  # type: ignore[import-not-found, unused-ignore]
    import transformers  # type: ignore[import-not-found, unused-ignore]

    model = transformers.AutoModelForCausalLM.from_pretrained(
        DECODER, dtype=torch.float32, attn_implementation="eager"
    )
    config = model.config

    class Step(torch.nn.Module):  # type: ignore[misc, unused-ignore]
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, ids: Any, *past: Any) -> Any:
            cache = transformers.DynamicCache()
            for layer in range(config.num_hidden_layers):
                cache.update(past[2 * layer][:, :, :0], past[2 * layer + 1][:, :, :0], layer)
                cache.layers[layer].keys, cache.layers[layer].values = past[2 * layer :][:2]
            seen = torch.arange(past[0].shape[2] + ids.shape[1])
            positions = seen[past[0].shape[2] :]
            mask = torch.where(seen > positions[:, None], torch.finfo(torch.float32).min, 0.0)
            logits = self.model(
                ids, mask[None, None], position_ids=positions[None], past_key_values=cache
            ).logits
            return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    caches = [f"{i}.{kind}" for i in range(config.num_hidden_layers) for kind in ("key", "value")]
    past = [torch.zeros(1, config.num_key_value_heads, 3, config.head_dim) for _ in caches]
    torch.onnx.export(
        Step().eval(),
        (torch.ones(1, 2, dtype=torch.int64), *past),
        path,
        input_names=["input_ids", *(f"past.{name}" for name in caches)],
        output_names=["logits", *(f"present.{name}" for name in caches)],
        dynamic_axes={"input_ids": {0: "batch", 1: "new"}}
        | {f"past.{name}": {0: "batch", 2: "seen"} for name in caches},
        opset_version=17,
        dynamo=False,
    )


def four_bit_product(
    node: onnx.NodeProto, weights: Any, accuracy_level: int
) -> list[onnx.TensorProto]:
    """Turns a MatMul into a symmetric MatMulNBits, and gives its initializers."""
    depth, columns = weights.shape
    blocks = weights.T.reshape(columns, -1, BLOCK_SIZE)
    extremes = numpy.take_along_axis(blocks, numpy.abs(blocks).argmax(-1)[..., None], -1)
    scales = numpy.where(extremes == 0, 1, extremes / -8).astype(numpy.float32)
    codes = numpy.clip(numpy.rint(blocks / scales) + 8, 0, 15).astype(numpy.uint8)
    tensors = [
        onnx.numpy_helper.from_array(codes[..., ::2] | codes[..., 1::2] << 4, f"{node.input[1]}.q"),
        onnx.numpy_helper.from_array(scales[..., 0], f"{node.input[1]}.scales"),
    ]
    node.CopyFrom(
        onnx.helper.make_node(
            "MatMulNBits",
            [node.input[0], *(tensor.name for tensor in tensors)],
            node.output,
            domain="com.microsoft",
            K=depth,
            N=columns,
            block_size=BLOCK_SIZE,
            accuracy_level=accuracy_level,
        )
    )
    return tensors


def quantize_to_four_bits(source: Path, path: Path, accuracy_level: int = 0) -> None:
    model = onnx.load(source)
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "MatMul" and node.input[1] in tensors:
            weights = tensors.pop(node.input[1])
            model.graph.initializer.remove(weights)
            model.graph.initializer.extend(
                four_bit_product(node, onnx.numpy_helper.to_array(weights), accuracy_level)
            )
    model.opset_import.add(domain="com.microsoft", version=1)
    onnx.save(model, path)


def quantize_to_int8(source: Path, path: Path, per_channel: bool = False) -> None:
    from onnxruntime import quantization  # type: ignore[import-untyped, unused-ignore]

    quantization.quantize_dynamic(source, path, per_channel=per_channel)


def decoder(folder: Path, kind: str) -> Path:
    """The file of the kind "fp32", "int8" or "q4", which is made unless the folder has it."""
    path = folder / f"smollm2_{kind}.onnx"
    if not path.exists():
        unfinished = path.with_suffix(".partial.onnx")
        if kind == "fp32":
            export_decoder(unfinished)
        elif kind == "int8":
            quantize_to_int8(decoder(folder, "fp32"), unfinished)
        else:
            quantize_to_four_bits(decoder(folder, "fp32"), unfinished)
        unfinished.rename(path)
    return path
