"""A sampler's TopK in the real Triton server on the CPU, with requests joined and alone."""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import tritonclient.http as triton
import winnow
from driver import native
from driver.report import markdown
from driver.triton_server import add_model, install_backend, serving, tensors

COLUMNS, K = 1000, 10
CONFIGS = {
    "Alone": "max_batch_size: 1",
    "Joined": "max_batch_size: 32\ndynamic_batching { max_queue_delay_microseconds: 2000 }",
}
PHASES = ("compute_input", "compute_infer", "compute_output")


def top_labels() -> bytes:
    graph = winnow.GraphBuilder(18)
    scores, labels = graph.topk(graph.softmax(graph.input("x", np.float32, ["n", COLUMNS])), K)
    return graph.build(scores=scores, labels=labels).SerializeToString()


def measure(address: str, name: str, clients: int, requests: int) -> list[str]:
    x = np.random.default_rng(0).permutation(COLUMNS)[None].astype(np.float32) / COLUMNS

    # Each has a thread, since the client's async_infer sleeps for 10 ms after each request.
    def ask(_: int) -> Any:
        inputs = tensors({"x": x})
        with triton.InferenceServerClient(address) as own:
            answers = [own.infer(name, inputs) for _ in range(requests // clients)]
        return answers[-1].as_numpy("labels")

    with triton.InferenceServerClient(address) as client, ThreadPoolExecutor(clients) as threads:
        client.load_model(name)
        start = time.perf_counter()
        labels = list(threads.map(ask, range(clients)))
        seconds = time.perf_counter() - start
        (stats,) = client.get_inference_statistics(name)["model_stats"]
    np.testing.assert_array_equal(np.concatenate(labels), np.argsort(-x)[[0] * clients, :K])
    count = stats["inference_count"]
    spent = [sum(batch[phase]["ns"] for batch in stats["batch_stats"]) for phase in PHASES]
    rows = count / stats["execution_count"]
    return [
        name,
        f"{rows:.1f}",
        *(f"{ns / count / 1e3:.1f}" for ns in spent),
        f"{count / seconds:,.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--requests", type=int, default=3200)
    parser.add_argument("--backends", type=Path, help="where the backend is installed already")
    options = parser.parse_args()
    if not 0 < options.clients <= options.requests:
        parser.error("--clients must be from 1 to --requests")
    with tempfile.TemporaryDirectory() as folder:
        backends, repository = options.backends or Path(folder, "backends"), Path(folder, "models")
        if not options.backends:
            install_backend(native.programs_folder().parent, backends)
        for name, config in CONFIGS.items():
            add_model(repository, name, top_labels(), config)
        with serving(backends, repository) as address:
            rows = [measure(address, name, options.clients, options.requests) for name in CONFIGS]
    header = ["Requests", "In a run", "Inputs, us", "Run, us", "Outputs, us", "A second"]
    print(markdown(header, rows), end="")


if __name__ == "__main__":
    main()
