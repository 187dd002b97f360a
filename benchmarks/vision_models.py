"""Writes a detector and two exported layers for cpu_models.py, each with its inputs."""

import argparse
from pathlib import Path

import numpy as np
from driver.detector import Detector
from driver.graph_writer import Array
from onnx import numpy_helper, parser

Case = tuple[bytes, dict[str, Array]]


def from_text(graph: str, **weights: Array) -> bytes:
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> {graph}')
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    return bytes(model.SerializeToString())


def yolo11n(dtype: type) -> Case:
    detector = Detector(dtype=dtype, class_bias=-1.35)
    return detector.model(), detector.inputs()


def roi_align(regions: int = 300) -> Case:
    """The box head of Faster R-CNN, on one level of features for 800 by 1,088 pixels."""
    graph = """g (float[1, 256, 50, 68] x, float[n, 4] boxes, int64[n] images)
            => (float[n, 256, 7, 7] y) {
        y = RoiAlign<output_height = 7, output_width = 7, sampling_ratio = 2,
                     spatial_scale = 0.0625>(x, boxes, images) }"""
    random = np.random.default_rng(0)
    corners = np.sort(random.random((regions, 2, 2)), axis=1) * (1088, 800)
    return from_text(graph), {
        "x": random.random((1, 256, 50, 68), np.float32),
        "boxes": corners.reshape(-1, 4).astype(np.float32),
        "images": np.zeros(regions, np.int64),
    }


def embedding_bag(bags: int = 512, bag_size: int = 20, rows: int = 100_000) -> Case:
    """torch.nn.EmbeddingBag with the mode "sum", in the form of PyTorch's default exporter."""
    graph = """g (int64[n] ids, int64[b] offsets) => (float[b, 64] y)
        <int64 zero = {0}, int64 one = {1}, int64 two = {2}, float[1] unit = {1},
         int64[1] first = {0}, int64[1] second = {1}, int64[1] flat = {-1}> {
        size = Shape(ids)  count = Size(offsets)  bounds = Concat<axis = 0>(offsets, size)
        ones = Expand(unit, size)  column = Unsqueeze(ones, second)
        found = Gather(table, ids)  rows = Mul(found, column)
        none = SequenceEmpty()  any = Less(zero, count)
        trips, sums = Loop("", any, zero, none) <body = bag (int64 t, bool c, i, before)
                                                         => (more, next, longer) {
            at = Reshape(i, flat)  after = Add(at, one)  later = Add(at, two)
            start = Slice(bounds, at, after)  end = Slice(bounds, after, later)
            is_empty = Equal(start, end)
            sum = If(is_empty) <then_branch = a () => (nothing) { nothing = Identity(zeros) },
                else_branch = b () => (total) {
                    own = Slice(rows, start, end)  total = ReduceSum(own, first) }>
            longer = SequenceInsert(before, sum)  next = Add(i, one)  more = Less(next, count)
        }>
        joined = ConcatFromSequence<axis = 0>(sums)  y = Cast<to = 1>(joined) }"""
    random = np.random.default_rng(0)
    table = random.random((rows, 64), np.float32)
    return from_text(graph, table=table, zeros=np.zeros((1, 64), np.float32)), {
        "ids": random.integers(0, rows, bags * bag_size),
        "offsets": np.arange(bags) * bag_size,
    }


def write_all(folder: Path) -> None:
    cases = {
        "yolo11n_fp32": yolo11n(np.float32),
        "yolo11n_fp16": yolo11n(np.float16),
        "roi_align": roi_align(),
        "embedding_bag": embedding_bag(),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, (model, inputs) in cases.items():
        (folder / f"{name}.onnx").write_bytes(model)
        np.savez(folder / f"{name}.npz", allow_pickle=False, **inputs)
        print(folder / f"{name}.onnx")


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folder", type=Path)
    write_all(options.parse_args().folder)
