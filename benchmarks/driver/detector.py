"""A detector with the layers of YOLO11n and random weights, from pixels to suppressed boxes."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from driver.graph_writer import Array, GraphWriter

_BINS = 16  # A box's side is predicted as a distribution over this many distances.
_STRIDES = (8, 16, 32)
_LEAST_SCORE, _MOST_OVERLAP, _MOST_BOXES = 0.25, 0.7, 300
_CLASS_OFFSET = 4096  # Boxes of different classes are moved this far apart.


class _Layers(GraphWriter):
    def __init__(self, dtype: type) -> None:
        super().__init__()
        self.dtype = dtype
        self.channels = {"images": 3}

    def image(self, channels: int, kind: str, *inputs: str, **attributes: Any) -> str:
        value = self.op(kind, *inputs, **attributes)
        self.channels[value] = channels
        return value

    def linear(
        self, x: str, width: int, kernel: int = 1, stride: int = 1, groups: int = 1, bias: float = 0
    ) -> str:
        shape = (width, self.channels[x] // groups, kernel, kernel)
        weights = self.random.normal(0, 1.5 / np.prod(shape[1:]) ** 0.5, shape)
        parameters = [
            self.constant(each, self.dtype)
            for each in (weights, self.random.normal(bias, 0.1, width))
        ]
        window = {"strides": [stride] * 2, "pads": [kernel // 2] * 4, "group": groups}
        return self.image(width, "Conv", x, *parameters, **window)

    def conv(self, x: str, width: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> str:
        y = self.linear(x, width, kernel, stride, groups)
        return self.image(width, "Mul", y, self.op("Sigmoid", y))

    def add(self, a: str, b: str) -> str:
        return self.image(self.channels[b], "Add", a, b)

    def concat(self, *parts: str) -> str:
        return self.image(sum(self.channels[part] for part in parts), "Concat", *parts, axis=1)

    def split(self, x: str, lengths: list[int], axis: int = 1) -> list[str]:
        parts = [f"v{len(self.nodes)}_{at}" for at in range(len(lengths))]
        self.nodes.append(helper.make_node("Split", [x, self.constant(lengths)], parts, axis=axis))
        self.channels.update(zip(parts, lengths, strict=True))
        return parts

    def reshape(self, x: str, *shape: int) -> str:
        return self.image(shape[1], "Reshape", x, self.constant(shape))

    def upsample(self, x: str) -> str:
        scales = self.constant([1, 1, 2, 2], np.float32)
        nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return self.image(self.channels[x], "Resize", x, "", scales, **nearest)

    def bottleneck(self, x: str, narrowing: int = 2) -> str:
        width = self.channels[x]
        return self.add(x, self.conv(self.conv(x, width // narrowing, 3), width, 3))

    def double_bottleneck(self, x: str) -> str:
        width = self.channels[x]
        deep, shallow = self.conv(x, width // 2), self.conv(x, width // 2)
        return self.conv(self.concat(self.bottleneck(self.bottleneck(deep, 1), 1), shallow), width)

    def cross_stage(self, x: str, width: int, inner: int, block: Callable[[str], str]) -> str:
        kept, passed = self.split(self.conv(x, 2 * inner), [inner, inner])
        return self.conv(self.concat(kept, passed, block(passed)), width)

    def pyramid_pool(self, x: str) -> str:
        levels = [self.conv(x, width := self.channels[x] // 2)]
        for _ in range(3):
            levels.append(
                self.image(width, "MaxPool", levels[-1], kernel_shape=[5, 5], pads=[2] * 4)
            )
        return self.conv(self.concat(*levels), 2 * width)

    def attention(self, x: str, side: int) -> str:
        width = self.channels[x] // 2
        kept, x = self.split(self.conv(x, 2 * width), [width, width])
        heads = self.reshape(self.linear(x, 2 * width), 1, 2, width, side * side)
        q, k, v = self.split(heads, [width // 4, width // 4, width // 2], axis=2)
        q = self.op("Mul", q, self.constant((width // 4) ** -0.5, self.dtype))
        swap = functools.partial(self.op, "Transpose", perm=[0, 1, 3, 2])
        shares = self.op("Softmax", self.op("MatMul", swap(q), k), axis=-1)
        mixed = self.reshape(self.op("MatMul", v, swap(shares)), 1, width, side, side)
        placed = self.linear(self.reshape(v, 1, width, side, side), width, 3, groups=width)
        x = self.add(x, self.linear(self.add(mixed, placed), width))
        x = self.add(x, self.linear(self.conv(x, 2 * width), width))
        return self.conv(self.concat(kept, x), 2 * width)


@dataclass(frozen=True)
class Detector:
    side: int = 640
    width: int = 16  # Of the first layer.
    classes: int = 80
    dtype: type = np.float32
    class_bias: float = -1.53  # At the full size, about a hundred anchors then pass.

    def inputs(self) -> dict[str, Array]:
        pixels = np.random.default_rng(1).random((1, 3, self.side, self.side))
        return {"images": pixels.astype(self.dtype)}

    def _features(self, g: _Layers) -> list[str]:
        w, light, deep = self.width, g.bottleneck, g.double_bottleneck
        x = g.cross_stage(g.conv(g.conv("images", w, 3, 2), 2 * w, 3, 2), 4 * w, w, light)
        fine = g.cross_stage(g.conv(x, 4 * w, 3, 2), 8 * w, 2 * w, light)
        middle = g.cross_stage(g.conv(fine, 8 * w, 3, 2), 8 * w, 4 * w, deep)
        x = g.cross_stage(g.conv(middle, 16 * w, 3, 2), 16 * w, 8 * w, deep)
        coarse = g.attention(g.pyramid_pool(x), self.side // _STRIDES[-1])

        def merge(a: str, b: str, width: int, block: Callable[[str], str]) -> str:
            return g.cross_stage(g.concat(a, b), width, width // 2, block)

        middle = merge(g.upsample(coarse), middle, 8 * w, light)
        fine = merge(g.upsample(middle), fine, 4 * w, light)
        middle = merge(g.conv(fine, 4 * w, 3, 2), middle, 8 * w, light)
        return [fine, middle, merge(g.conv(middle, 8 * w, 3, 2), coarse, 16 * w, deep)]

    def _predictions(self, g: _Layers) -> str:
        """[1, anchors, 4 + classes]: corners, then scores."""
        sides, scores = [], []
        for x in self._features(g):
            y = g.conv(g.conv(x, 4 * self.width, 3), 4 * self.width, 3)
            sides.append(g.reshape(g.linear(y, 4 * _BINS), 1, 4 * _BINS, -1))
            for _ in range(2):
                x = g.conv(g.conv(x, g.channels[x], 3, groups=g.channels[x]), self.classes)
            x = g.linear(x, self.classes, bias=self.class_bias)
            scores.append(g.reshape(x, 1, self.classes, -1))

        bins = g.reshape(g.op("Concat", *sides, axis=2), 1, 4, _BINS, -1)
        shares = g.op("Softmax", g.op("Transpose", bins, perm=[0, 2, 1, 3]), axis=1)
        distances = g.constant(np.arange(_BINS).reshape(1, -1, 1, 1), self.dtype)
        before, after = g.split(g.reshape(g.op("Conv", shares, distances), 1, 4, -1), [2, 2])
        grids = [np.indices([self.side // stride] * 2)[::-1].reshape(2, -1) for stride in _STRIDES]
        centres = g.constant(np.concatenate(grids, 1) + 0.5, self.dtype)
        strides = g.constant(np.repeat(_STRIDES, [grid.shape[1] for grid in grids]), self.dtype)
        corners = g.op("Concat", g.op("Sub", centres, before), g.op("Add", centres, after), axis=1)
        chances = g.op("Sigmoid", g.op("Concat", *scores, axis=2))
        both = g.op("Concat", g.op("Mul", corners, strides), chances, axis=1)
        return g.op("Transpose", both, perm=[0, 2, 1])

    def _suppress(self, g: _Layers, predictions: str) -> None:
        def real(value: float) -> str:
            return g.constant(value, np.float32)

        rows = g.op("Cast", g.reshape(predictions, -1, 4 + self.classes), to=TensorProto.FLOAT)
        boxes, chances = g.split(rows, [4, self.classes])
        scores = g.op("ReduceMax", chances, g.constant([1]), keepdims=0)
        labels = g.op("ArgMax", chances, axis=1, keepdims=0)
        passed = g.op("Transpose", g.op("NonZero", g.op("Greater", scores, real(_LEAST_SCORE))))
        boxes, scores, labels = (g.op("GatherND", each, passed) for each in (boxes, scores, labels))
        offsets = g.op("Mul", g.op("Cast", labels, to=TensorProto.FLOAT), real(_CLASS_OFFSET))
        apart = g.unsqueeze(g.op("Add", boxes, g.unsqueeze(offsets, 1)), 0)
        limits = g.constant([_MOST_BOXES]), real(_MOST_OVERLAP)
        chosen = g.op("NonMaxSuppression", apart, g.unsqueeze(scores, 0, 1), *limits)
        kept = g.op("Gather", chosen, g.constant(2), axis=1)
        for name, each in {"boxes": boxes, "scores": scores, "labels": labels}.items():
            g.op("Gather", each, kept, output=name)

    def model(self) -> bytes:
        g = _Layers(self.dtype)
        self._suppress(g, self._predictions(g))
        port = helper.make_tensor_value_info
        pixels = self.inputs()["images"]
        inputs = [port("images", helper.np_dtype_to_tensor_dtype(pixels.dtype), pixels.shape)]
        outputs = [
            port("boxes", TensorProto.FLOAT, ["found", 4]),
            port("scores", TensorProto.FLOAT, ["found"]),
            port("labels", TensorProto.INT64, ["found"]),
        ]
        graph = helper.make_graph(g.nodes, "detector", inputs, outputs, g.weights)
        model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])
        return bytes(model.SerializeToString())

    def in_pytorch(self, device: str, compiler: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """The same function of a tensor of images. `compiler` gets all but the suppression."""
        import torch
        from torch.nn import functional
        from torchvision.ops import batched_nms

        ops: dict[str, Callable[..., Any]] = {
            "Conv": lambda x, w, b=None, strides=1, pads=(0,), group=1: functional.conv2d(
                x, w, b, strides, pads[0], groups=group
            ),
            "MaxPool": lambda x, kernel_shape, pads: functional.max_pool2d(
                x, kernel_shape, 1, pads[0]
            ),
            "Resize": lambda x, *_, **__: functional.interpolate(x, scale_factor=2.0),
            "Concat": lambda *parts, axis: torch.cat(parts, axis),
            "Split": lambda x, lengths, axis: x.split(lengths, axis),
            "Softmax": lambda x, axis: x.softmax(axis),
            "Transpose": lambda x, perm: x.permute(perm),
            "Reshape": torch.reshape,
        } | {
            kind: getattr(torch, kind.lower())
            for kind in ("Add", "Sub", "Mul", "MatMul", "Sigmoid")
        }
        g = _Layers(self.dtype)
        last = self._predictions(g)
        arrays = {each.name: numpy_helper.to_array(each) for each in g.weights}
        constants = {
            name: each.tolist() if each.dtype == np.int64 else torch.tensor(each, device=device)
            for name, each in arrays.items()
        }
        steps = [
            (
                ops[node.op_type],
                list(node.input),
                {each.name: helper.get_attribute_value(each) for each in node.attribute},
                list(node.output),
            )
            for node in g.nodes
        ]

        def network(images: Any) -> Any:
            values = constants | {"": None, "images": images}
            for op, inputs, attributes, outputs in steps:
                results = op(*[values[name] for name in inputs], **attributes)
                for at, name in enumerate(outputs):
                    values[name] = results[at] if len(outputs) > 1 else results
            rows = values[last][0].float()
            return rows[:, :4], *rows[:, 4:].max(1)

        predict = compiler(network)

        def detect(images: Any) -> Any:
            found = predict(images)
            passed = (found[1] > _LEAST_SCORE).nonzero()[:, 0]
            boxes, scores, labels = (each[passed] for each in found)
            kept = batched_nms(boxes, scores, labels, _MOST_OVERLAP)[:_MOST_BOXES]
            return boxes[kept], scores[kept], labels[kept]

        return detect
