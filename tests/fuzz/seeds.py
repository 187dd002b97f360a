"""Writes first inputs for the fuzzers, from ONNX's test cases and any other cases."""

import argparse
import hashlib
import io
import struct
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper
from onnx_cases import PACKAGED, node_cases

MOST_BYTES = 16384

# As files_fuzzer.cc numbers its parsers.
NPY, NPZ, TENSOR, SEQUENCE, MAP, OPTIONAL, IMAGE = (bytes([n]) for n in range(7))
PARSERS = {"sequence_type": SEQUENCE, "map_type": MAP, "optional_type": OPTIONAL}


def embed(graph, name, value):
    """Makes the graph hold an input's value, with no declared type, so that it may change."""
    if isinstance(value, onnx.TensorProto):
        graph.initializer.append(numpy_helper.from_array(numpy_helper.to_array(value), name))
        graph.input.add(name=name)
    elif isinstance(value, onnx.SequenceProto):
        names = [f"{name}{at}" for at in range(len(value.tensor_values))]
        for item_name, item in zip(names, value.tensor_values, strict=True):
            embed(graph, item_name, item)
        op = "SequenceConstruct" if names else "SequenceEmpty"
        graph.node.append(helper.make_node(op, names, [name]))
    else:
        content = value.tensor_value if value.HasField("tensor_value") else value.sequence_value
        embed(graph, f"{name}?", content)
        graph.node.append(helper.make_node("Optional", [f"{name}?"], [name]))


def seeds_of(path):
    """Pairs of a fuzzer and an input, from a model and the first input_N.pb files beside it."""
    model = onnx.load(path)
    graph = model.graph
    weights = {weight.name for weight in graph.initializer}
    ports = [port for port in graph.input if port.name not in weights]
    graph.ClearField("input")
    graph.ClearField("value_info")
    for output in graph.output:
        output.ClearField("type")
    for at, port in enumerate(ports):
        contents = min(path.parent.glob(f"*/input_{at}.pb")).read_bytes()
        parser = PARSERS.get(port.type.WhichOneof("value"), TENSOR)
        yield "files", parser + contents
        kind = {TENSOR: onnx.TensorProto, SEQUENCE: onnx.SequenceProto}.get(parser)
        embed(graph, port.name, (kind or onnx.OptionalProto).FromString(contents))
    if [node.op_type for node in graph.node] == ["ImageDecoder"]:
        yield "files", IMAGE + graph.initializer[0].raw_data
    yield "models", model.SerializeToString()


def saved(save, array):
    file = io.BytesIO()
    save(file, array)
    return file.getvalue()


def made_files():
    grid = np.arange(6).reshape(2, 3)
    for code in ["?", "<i2", ">f4", "c8", "U2", ">U1", "S3"]:
        for array in [grid.astype(code), grid.astype(code).T]:
            yield NPY + saved(np.save, array)
            yield from (NPZ + saved(save, array) for save in [np.savez, np.savez_compressed])
    yield from (IMAGE + b"P%d 2 2 9\n1 0 1 0 1 0 1 0 1 0 1 0 " % kind for kind in range(1, 7))
    for depth, compression in [(1, 0), (4, 2), (8, 1), (16, 3), (24, 0), (32, 3)]:
        header = struct.pack("<2s8xIIiiHHI20x", b"BM", 70, 40, 3, 2, 1, depth, compression)
        yield IMAGE + header + bytes(range(16)) + b"\2\1\0\3\1\0\1\0\0\0\0\2\1\0" * 2
    yield MAP + numpy_helper.from_dict({np.int64(1): np.ones(1, np.float32)}).SerializeToString()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="gets the folders models/ and files/")
    parser.add_argument("cases", type=Path, nargs="*", help="folders to search for model.onnx")
    options = parser.parse_args()

    seeds = [("files", contents) for contents in made_files()]
    for folder in [node_cases(), PACKAGED, *options.cases]:
        for path in folder.rglob("model.onnx"):
            try:
                seeds += seeds_of(path)
            except (DecodeError, OSError, TypeError, ValueError, onnx.checker.ValidationError):
                continue  # It has no inputs, or is broken on purpose.
    for fuzzer, contents in seeds:
        if len(contents) <= MOST_BYTES:
            (options.corpus / fuzzer).mkdir(parents=True, exist_ok=True)
            (options.corpus / fuzzer / hashlib.sha1(contents).hexdigest()).write_bytes(contents)


if __name__ == "__main__":
    main()
