"""A Llama-style decoder with a growing cache, spelled as PyTorch's tracing exporter spells one."""

from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper

from driver.graph_writer import Array, GraphWriter


@dataclass(frozen=True)
class Decoder:
    layers: int = 30
    heads: int = 2  # They share one head of keys and values.
    head_width: int = 8
    vocabulary: int = 64

    @property
    def width(self) -> int:
        return self.heads * self.head_width

    def caches(self) -> list[str]:
        return [f"{layer}.{part}" for layer in range(self.layers) for part in ("key", "value")]

    def inputs(self, past: int) -> dict[str, Array]:
        """One new token after `past` others."""
        random = np.random.default_rng(past)
        shape = (1, 1, past, self.head_width)
        return {
            "ids": random.integers(self.vocabulary, size=(1, 1)),
            "mask": np.ones((1, past + 1), np.int64),
            "positions": np.full((1, 1), past, np.int64),
        } | {f"past.{name}": random.standard_normal(shape, np.float32) for name in self.caches()}

    def model(self) -> bytes:
        g = GraphWriter()
        x = g.op("Gather", g.weight(self.vocabulary, self.width), "ids")
        rotation, bias = self._rotation(g), self._attention_bias(g)
        for layer in range(self.layers):
            x = g.op("Add", x, self._attention(g, self._normalize(g, x), layer, rotation, bias))
            x = g.op("Add", x, self._feed_forward(g, self._normalize(g, x)))
        head = g.weight(self.width, self.vocabulary)
        g.op("MatMul", self._normalize(g, x), head, output="logits")

        port = helper.make_tensor_value_info
        tokens = [("ids", "tokens"), ("mask", "all"), ("positions", "tokens")]
        inputs = [port(name, TensorProto.INT64, ["batch", axis]) for name, axis in tokens]
        outputs = [port("logits", TensorProto.FLOAT, ["batch", "tokens", self.vocabulary])]
        for name in self.caches():
            for ports, time, axis in ((inputs, "past", "past"), (outputs, "present", "all")):
                shape: list[str | int] = ["batch", 1, axis, self.head_width]
                ports.append(port(f"{time}.{name}", TensorProto.FLOAT, shape))
        graph = helper.make_graph(g.nodes, "decoder", inputs, outputs, g.weights)
        model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])
        return bytes(model.SerializeToString())

    def _rotation(self, g: GraphWriter) -> tuple[str, str]:
        rates = 1e4 ** -np.tile(np.arange(0, 1, 2 / self.head_width), 2)
        positions = g.unsqueeze(g.op("Cast", "positions", to=TensorProto.FLOAT), 1, 3)
        angles = g.op("Mul", positions, g.constant(rates, np.float32))
        return g.op("Cos", angles), g.op("Sin", angles)

    def _attention_bias(self, g: GraphWriter) -> str:
        past, total, one = g.length("past.0.key", 2), g.length("mask", 1), g.constant(1)
        queries = g.unsqueeze(g.op("Range", past, total, one), 1)
        causal = g.op("LessOrEqual", g.op("Range", g.constant(0), total, one), queries)
        given = g.unsqueeze(g.op("Cast", "mask", to=TensorProto.BOOL), 1, 2)
        allowed, barred = g.constant(0, np.float32), g.constant(-1e30, np.float32)
        return g.op("Where", g.op("And", causal, given), allowed, barred)

    def _normalize(self, g: GraphWriter, x: str) -> str:
        mean = g.op("ReduceMean", g.op("Pow", x, g.constant(2, np.float32)), g.constant([-1]))
        root = g.op("Sqrt", g.op("Add", mean, g.constant(1e-6, np.float32)))
        scaled = g.op("Mul", x, g.op("Div", g.constant(1, np.float32), root))
        return g.op("Mul", g.weight(self.width), scaled)

    def _attention(
        self, g: GraphWriter, x: str, layer: int, rotation: tuple[str, str], bias: str
    ) -> str:
        batch, tokens, half = g.length(x, 0), g.length(x, 1), self.head_width // 2

        def project(heads: int) -> str:
            flat = g.op("MatMul", x, g.weight(self.width, heads * self.head_width))
            split = g.op("Reshape", flat, g.shape(batch, tokens, -1, self.head_width))
            return g.op("Transpose", split, perm=[0, 2, 1, 3])

        def rotate(value: str) -> str:
            upper = g.op("Neg", g.last_axis(value, half, self.head_width))
            turned = g.op("Concat", upper, g.last_axis(value, 0, half), axis=-1)
            return g.op("Add", g.op("Mul", value, rotation[0]), g.op("Mul", turned, rotation[1]))

        def extend(part: str, new: str) -> str:
            name = f"{layer}.{part}"
            cache = g.op("Concat", f"past.{name}", new, axis=2, output=f"present.{name}")
            total = g.length(cache, 2)
            wide = g.shape(batch, 1, self.heads, total, self.head_width)
            repeated = g.op("Expand", g.unsqueeze(cache, 2), wide)
            return g.op("Reshape", repeated, g.shape(batch, self.heads, total, self.head_width))

        keys = g.op("Transpose", extend("key", rotate(project(1))), perm=[0, 1, 3, 2])
        scale = g.constant(self.head_width**-0.25, np.float32)
        queries = g.op("Mul", rotate(project(self.heads)), scale)
        scores = g.op("Add", g.op("MatMul", queries, g.op("Mul", keys, scale)), bias)
        weights = g.op("Softmax", scores, axis=-1)
        weights = g.op("Where", g.op("IsNaN", weights), g.constant(0, np.float32), weights)
        mixed = g.op("MatMul", weights, extend("value", project(1)))
        by_token = g.op("Transpose", mixed, perm=[0, 2, 1, 3])
        joined = g.op("Reshape", by_token, g.shape(batch, tokens, -1))
        return g.op("MatMul", joined, g.weight(self.width, self.width))

    def _feed_forward(self, g: GraphWriter, x: str) -> str:
        gate, up = (g.op("MatMul", x, g.weight(self.width, 2 * self.width)) for _ in range(2))
        gated = g.op("Mul", g.op("Mul", gate, g.op("Sigmoid", gate)), up)
        return g.op("MatMul", gated, g.weight(2 * self.width, self.width))
