"""Whole networks with random weights, from NumPy to NumPy: the latency that a caller sees."""

import functools
import importlib.util
import io
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from driver.native import Array
from driver.peers.peer import Setting
from driver.timing import Entrant

from card.sharing import Card, TurnTimer, record

Run = Callable[[], list[Any]]
Compiler = Callable[[Any], Any]
_THREADS = 4
OURS, ORT, WITH_TF32 = "winnow cuda", "ONNX Runtime CUDA", ", TF32"


@dataclass
class Network:
    model: bytes
    feeds: dict[str, Array]
    in_pytorch: Callable[[Compiler], Run] | None = None


def _decoder(setting: Setting) -> Network:
    from driver.decoder import Decoder

    decoder = Decoder(1) if setting.simulated else Decoder(12, 8, 64, 32000)
    return Network(decoder.model(), decoder.inputs(3 if setting.simulated else 512))


def _from_numpy(function: Callable[[Any], Any], x: Array) -> Run:
    import torch

    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    return lambda: [output.cpu().numpy() for output in function(torch.from_numpy(x).cuda())]


def _detector(dtype: type, setting: Setting) -> Network:
    from driver.detector import Detector

    detector = Detector(32, 4, 3, dtype) if setting.simulated else Detector(dtype=dtype)
    feeds = detector.inputs()

    def in_pytorch(compiler: Compiler) -> Run:
        return _from_numpy(detector.in_pytorch("cuda", compiler), feeds["images"])

    return Network(detector.model(), feeds, None if setting.simulated else in_pytorch)


def _torchvision(name: str, side: int, _: Setting, **options: Any) -> Network:
    import torch
    import torchvision

    torch.manual_seed(0)
    torch.set_num_threads(_THREADS)
    is_detector = "weights_backbone" in options

    class WithTail(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.network = torchvision.models.get_model(name, weights=None, **options)

        def forward(self, image: Any) -> tuple[Any, ...]:
            if is_detector:
                return tuple(self.network([image])[0].values())
            return tuple(self.network(image[None]).topk(5))

    module, image, file = WithTail().eval(), torch.rand(3, side, side), io.BytesIO()
    with torch.no_grad():
        torch.onnx.export(module, (image,), file, input_names=["x"], opset_version=17, dynamo=False)

    def in_pytorch(compiler: Compiler) -> Run:
        return _from_numpy(compiler(module.cuda()), image.numpy())

    return Network(file.getvalue(), {"x": image.numpy()}, in_pytorch)


MODELS: dict[str, Callable[[Setting], Network]] = {
    "decoder": _decoder,
    "yolo11n": functools.partial(_detector, np.float32),
    "yolo11n_fp16": functools.partial(_detector, np.float16),
    "resnet50": functools.partial(_torchvision, "resnet50", 224),
    "ssdlite": functools.partial(
        _torchvision, "ssdlite320_mobilenet_v3_large", 320, weights_backbone=None
    ),
    "faster_rcnn": functools.partial(
        _torchvision,
        "fasterrcnn_mobilenet_v3_large_320_fpn",
        320,
        weights_backbone=None,
        box_score_thresh=0.01,
    ),
}


def _runtimes(network: Network) -> dict[str, Callable[[], Run]]:
    import winnow

    def ours(device: str, tf32: bool = False) -> Run:
        session = winnow.InferenceSession(network.model, device, threads=_THREADS, tf32=tf32)
        return lambda: session.run(None, network.feeds)

    def theirs(provider: str, **settings: str) -> Run:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = _THREADS, 3
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        session = onnxruntime.InferenceSession(network.model, options, [provider], [settings])
        return lambda: session.run(None, network.feeds)

    makers: dict[str, Callable[[], Run]] = {
        f"winnow {device}": functools.partial(ours, device) for device in ("cpu", "cuda", "auto")
    }
    makers[OURS + WITH_TF32] = functools.partial(ours, "cuda", tf32=True)
    if importlib.util.find_spec("onnxruntime"):
        import onnxruntime

        if (cuda := "CUDAExecutionProvider") in onnxruntime.get_available_providers():
            makers[ORT] = functools.partial(theirs, cuda, use_tf32="0")
            makers[ORT + WITH_TF32] = functools.partial(theirs, cuda, use_tf32="1")
        else:
            makers["ONNX Runtime CPU"] = functools.partial(theirs, "CPUExecutionProvider")
    if network.in_pytorch:
        makers["PyTorch CUDA"] = functools.partial(network.in_pytorch, lambda function: function)
    return makers


def _compiled(network: Network) -> dict[str, Callable[[], Run]]:
    def make() -> Run:
        import torch

        assert network.in_pytorch
        return network.in_pytorch(functools.partial(torch.compile, mode="reduce-overhead"))

    return {"winnow cpu": _runtimes(network)["winnow cpu"], "torch.compile": make}


def _agree(found: list[Any], expected: list[Any]) -> bool:
    return all(
        ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=1e-2, atol=1e-3)
        for ours, theirs in zip(found, expected, strict=True)
    )


def whole_models(names: list[str], card: Card, setting: Setting, compiled: bool = False) -> bool:
    timer, right = TurnTimer(card, setting, 0.2), True
    for name in names:
        try:
            with card.away():
                network = MODELS[name](setting)
        except Exception as error:  # PyTorch may be absent, or its exporter may fail.
            record("note", text=f"{name} was left out: {str(error).splitlines()[0]}")
            continue
        expected = None
        for runtime, make in (_compiled if compiled else _runtimes)(network).items():
            try:
                began = time.perf_counter()
                run = make()
                outputs = run()
            except Exception as error:
                if runtime.startswith("winnow"):
                    raise
                record("note", text=f"{runtime} failed on {name}: {str(error).splitlines()[0]}")
                continue
            start, expected = time.perf_counter() - began, expected or outputs
            if compiled and runtime.startswith("winnow"):
                continue
            for _ in range(2):  # Graphs are made in a third run.
                run()
            latency = timer.medians({"": Entrant(run, by_host=True)})[""]
            agrees = _agree(run(), expected)
            record("model", name=name, runtime=runtime, start=start, latency=latency, agrees=agrees)
            is_exacting = runtime.startswith("winnow") and not runtime.endswith(WITH_TF32)
            # The others end by ranking random scores, where rounding can change the order.
            right &= agrees or name != "decoder" or not is_exacting
    return right
