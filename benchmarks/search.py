"""Times the `retrieve` recipe on the CPU beside Faiss's flat index, and checks that they agree."""

import argparse
import itertools
from functools import partial
from typing import Any

import faiss
import numpy as np
import winnow
from driver.peers.peer import Setting
from driver.report import markdown, microseconds, ratio
from driver.timing import Entrant, Timer
from numpy.typing import NDArray

# Dot products, with this share of the items allowed.
FILTERS = {"half": 0.5, "hundredth": 0.01}
METRICS = ("dot", "cosine", "l2", *FILTERS)
Floats = NDArray[np.float32]


def open_session(corpus: Floats, metric: str, k: int, threads: int) -> winnow.InferenceSession:
    graph = winnow.GraphBuilder(18)
    arguments: dict[str, Any] = {"metric": metric}
    queries = graph.input("queries", np.float32, ["batch", corpus.shape[1]])
    if metric in FILTERS:
        arguments = {"filter": graph.input("filter", np.bool_, [len(corpus)])}
    model = graph.build(**graph.recipe("retrieve", queries, corpus, k, **arguments))
    return winnow.InferenceSession(model, "cpu", threads=threads)


def unit(rows: Floats) -> Floats:
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True))


def compare(corpus: Floats, metric: str, k: int, options: argparse.Namespace) -> list[list[object]]:
    rng = np.random.default_rng(1)
    session = open_session(corpus, metric, k, options.threads)
    index = (faiss.IndexFlatL2 if metric == "l2" else faiss.IndexFlatIP)(corpus.shape[1])
    index.add(unit(corpus) if metric == "cosine" else corpus)
    feeds, parameters = {}, None
    if metric in FILTERS:
        feeds["filter"] = rng.random(len(corpus)) < FILTERS[metric]
        bitmap = np.packbits(feeds["filter"], bitorder="little")
        selector = faiss.IDSelectorBitmap(len(bitmap), faiss.swig_ptr(bitmap))
        parameters = faiss.SearchParameters(sel=selector)

    timer = Timer(Setting(False, options.threads), options.seconds, options.threads == 1)
    rows: list[list[object]] = []
    for count in options.queries:
        queries = rng.standard_normal((count, corpus.shape[1]), np.float32)
        ours = partial(session.run, None, feeds | {"queries": queries})
        theirs = partial(
            index.search, unit(queries) if metric == "cosine" else queries, k, params=parameters
        )
        (scores, ids), (their_scores, their_ids) = ours(), theirs()
        np.testing.assert_allclose(scores[ids >= 0], their_scores[their_ids >= 0], 1e-4, 1e-4)
        times = timer.medians({"winnow": Entrant(ours), "faiss": Entrant(theirs)})
        speedup = ratio(times["faiss"] / times["winnow"])
        rows.append([metric, count, k, *map(microseconds, times.values()), speedup])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=100_000)
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--queries", type=int, nargs="+", default=[1, 16, 256])
    parser.add_argument("--k", type=int, nargs="+", default=[10, 100])
    parser.add_argument("--metrics", choices=METRICS, nargs="+", default=METRICS)
    parser.add_argument("--threads", type=int, default=1, help="with 1, times are the thread's own")
    parser.add_argument("--seconds", type=float, default=0.3, help="for each entry of the table")
    options = parser.parse_args()
    if min(options.items, options.width, options.threads, *options.queries, *options.k) < 1:
        parser.error("sizes and --threads must be at least 1")

    faiss.omp_set_num_threads(options.threads)
    corpus = np.random.default_rng(0).standard_normal((options.items, options.width), np.float32)
    cases = itertools.product(options.metrics, options.k)
    rows = [row for metric, k in cases for row in compare(corpus, metric, k, options)]
    print(markdown(["Metric", "Queries", "k", "winnow, us", "Faiss, us", "Speed-up"], rows), end="")


if __name__ == "__main__":
    main()
