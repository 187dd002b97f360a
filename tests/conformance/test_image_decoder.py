"""ImageDecoder, on kinds of file that ONNX's own cases leave out and on damaged ones."""

import struct
import zlib

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx_cases import node_cases
from programs import read_outputs, winnow, write_data, write_model

ONNX_CASES = sorted(node_cases().glob("test_image_decoder_*"))
BLACK, WHITE, RED, BLUE = [0, 0, 0], [255, 255, 255], [255, 0, 0], [0, 0, 255]


def decode(folder, files):
    names = range(len(files))
    inputs = ", ".join(f"uint8[size{n}] x{n}" for n in names)
    outputs = ", ".join(f"y{n}" for n in names)
    nodes = "\n".join(f"y{n} = ImageDecoder(x{n})" for n in names)
    model = write_model(folder, f"g ({inputs}) => ({outputs}) {{ {nodes} }}", opset=20)
    data = write_data(folder / "in", "input", [np.frombuffer(file, np.uint8) for file in files])
    result = winnow("run", model, "--data", data, "--output-dir", folder / "out", device="cpu")
    if "no image decoders" in result.stderr:
        pytest.skip("built without WINNOW_IMAGES")
    assert (result.returncode, result.stderr) == (0, "")
    return read_outputs(folder / "out")


def bmp(height, depth, pixels, compression=0, tables=b""):
    info = struct.pack("<IiiHHI20x", 40, 2, height, 1, depth, compression)
    return struct.pack("<2s8xI", b"BM", 54 + len(tables)) + info + tables + pixels


def png(depth, color_type, row):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBB3x", 2, 1, depth, color_type)
    chunks = [header, b"IDAT" + zlib.compress(b"\0" + row), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))


def test_onnxs_cases_match_exactly():
    result = winnow("test", *ONNX_CASES, "--rtol", "0", "--atol", "0", device="cpu")
    if "no image decoders" in result.stdout:
        pytest.skip("built without WINNOW_IMAGES")
    assert "9 passed, 0 failed" in result.stdout


def test_decodes_other_kinds_of_file(tmp_path):
    palette = bytes([0, 0, 255, 0, 255, 0, 0, 0])
    masks = struct.pack("<3I", 0xF800, 0x7E0, 0x1F)
    images = {
        b"P1 2 1 # a comment\n10": [[BLACK, WHITE]],
        b"P4 2 2\n\x80\x40": [[BLACK, WHITE], [WHITE, BLACK]],
        b"P2 2 1 15 0 15": [[BLACK, WHITE]],
        b"P6 1 1 65535\n\xff\xff\0\0\0\0": [[RED]],
        bmp(2, 1, b"\x40\0\0\0\xc0\0\0\0", tables=palette): [[BLUE, BLUE], [RED, BLUE]],
        bmp(-2, 1, b"\x40\0\0\0\xc0\0\0\0", tables=palette): [[RED, BLUE], [BLUE, BLUE]],
        bmp(2, 8, b"\2\1\0\0\1\0\0\1", 1, palette): [[RED, BLACK], [BLUE, BLUE]],
        bmp(1, 16, b"\0\xf8\x1f\0", 3, masks): [[RED, BLUE]],
        png(8, 6, bytes([*RED, 0, *BLUE, 128])): [[RED, BLUE]],
        png(16, 0, b"\x80\x80\xff\xff"): [[[128] * 3, WHITE]],
    }
    assert [image.tolist() for image in decode(tmp_path, list(images))] == list(images.values())


def test_a_damaged_file_gives_an_empty_image(tmp_path):
    files = [b"", b"not an image", b"P6 1000000 1000000 255\n"]
    for case in ONNX_CASES:
        whole = numpy_helper.to_array(onnx.load_tensor(case / "test_data_set_0/input_0.pb"))
        files += [whole[:length].tobytes() for length in (9, 30, len(whole) // 2)]
    assert {image.shape for image in decode(tmp_path, files)} == {(0, 0, 3)}
