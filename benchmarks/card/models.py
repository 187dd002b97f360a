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
_THREADS = 4


@dataclass
class Network:
    model: bytes
    feeds: dict[str, Array]
    in_pytorch: Callable[[], Run] | None = None


def _decoder(setting: Setting) -> Network:
    from driver.decoder import Decoder

    decoder = Decoder(1) if setting.simulated else Decoder(12, 8, 64, 32000)
    return Network(decoder.model(), decoder.inputs(3 if setting.simulated else 512))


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

    def in_pytorch() -> Run:
        torch.set_grad_enabled(False)
        on_card = module.cuda()
        return lambda: [output.cpu().numpy() for output in on_card(image.cuda())]

    return Network(file.getvalue(), {"x": image.numpy()}, in_pytorch)


MODELS: dict[str, Callable[[Setting], Network]] = {
    "decoder": _decoder,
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

    def ours(device: str) -> Run:
        session = winnow.InferenceSession(network.model, device, threads=_THREADS)
        return lambda: session.run(None, network.feeds)

    def theirs(provider: str) -> Run:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = _THREADS, 3
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        session = onnxruntime.InferenceSession(network.model, options, providers=[provider])
        return lambda: session.run(None, network.feeds)

    makers: dict[str, Callable[[], Run]] = {
        f"winnow {device}": functools.partial(ours, device) for device in ("cpu", "cuda", "auto")
    }
    if importlib.util.find_spec("onnxruntime"):
        import onnxruntime

        has_cuda = "CUDAExecutionProvider" in onnxruntime.get_available_providers()
        device = "CUDA" if has_cuda else "CPU"
        makers[f"ONNX Runtime {device}"] = functools.partial(theirs, f"{device}ExecutionProvider")
    return makers | ({"PyTorch CUDA": network.in_pytorch} if network.in_pytorch else {})


def _agree(found: list[Any], expected: list[Any]) -> bool:
    return all(
        ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=1e-2, atol=1e-3)
        for ours, theirs in zip(found, expected, strict=True)
    )


def whole_models(names: list[str], card: Card, setting: Setting) -> bool:
    timer, right = TurnTimer(card, setting, 0.2), True
    for name in names:
        try:
            with card.away():
                network = MODELS[name](setting)
        except Exception as error:  # PyTorch may be absent, or its exporter may fail.
            record("note", text=f"{name} was left out: {str(error).splitlines()[0]}")
            continue
        expected = None
        for runtime, make in _runtimes(network).items():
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
            run()
            latency = timer.medians({"": Entrant(run, by_host=True)})[""]
            agrees = _agree(run(), expected)
            record("model", name=name, runtime=runtime, start=start, latency=latency, agrees=agrees)
            # The others end by ranking random scores, where rounding can change the order.
            right &= agrees or name != "decoder" or not runtime.startswith("winnow")
    return right
