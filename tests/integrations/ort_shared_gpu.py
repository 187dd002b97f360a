"""Runs a model N times on the GPU. `ort_shared_gpu.py N own|shared|none` says whose stream."""

import sys

import numpy as np
import onnxruntime
import winnow.ort
from ort_support import assert_same, options, profiling_options, steps
from programs import BIN, parse_model

STAND_IN = "StandInExecutionProvider"
MODEL = """g (float[8, 8] x) => (float[8, 2] y) <int64[1] k = {2}, int64 axis = {1}> {
    squared = MatMul(x, x)
    sums = CumSum(squared, axis)
    cubed = MatMul(sums, x)
    y, at = TopK(cubed, k) }"""

count, stream = int(sys.argv[1]), sys.argv[2]
settings = profiling_options()
settings.add_provider_for_devices([winnow.ort.ep_device("cuda")], {})
if stream != "own":
    library = BIN.parent / "lib/libonnxruntime_providers_cuda_stand_in.so"
    onnxruntime.register_execution_provider_library(STAND_IN, str(library))
if stream == "shared":
    devices = [each for each in onnxruntime.get_ep_devices() if each.ep_name == STAND_IN]
    settings.add_provider_for_devices(devices[:1], {})

model = parse_model(MODEL).SerializeToString()
session = onnxruntime.InferenceSession(model, settings, enable_fallback=False)
plain = onnxruntime.InferenceSession(model, options())
for seed in range(count):
    feeds = {"x": np.float32(np.random.default_rng(seed).integers(-9, 9, (8, 8)))}
    assert_same(session.run(None, feeds), plain.run(None, feeds))
ran = steps(session)
print(*(step.partition("_")[0] for step in ran[: len(ran) // count]))
