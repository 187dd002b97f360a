"""The `retrieve` recipe finds what Faiss's flat index does."""

import runpy
import sys

import faiss
import numpy as np
import pytest
import winnow
from programs import ROOT

ITEMS, WIDTH, K = 6001, 22, 20
RNG = np.random.default_rng(0)
CORPUS = RNG.standard_normal((ITEMS, WIDTH), np.float32)


def by_faiss(queries, metric, is_allowed):
    corpus, queries = CORPUS.copy(), queries.copy()
    if metric == "cosine":
        faiss.normalize_L2(corpus)
        faiss.normalize_L2(queries)
    index = (faiss.IndexFlatL2 if metric == "l2" else faiss.IndexFlatIP)(WIDTH)
    index.add(corpus)
    if is_allowed is None:
        return index.search(queries, K)
    selector = faiss.IDSelectorBatch(np.flatnonzero(is_allowed))
    return index.search(queries, K, params=faiss.SearchParameters(sel=selector))


@pytest.mark.parametrize("metric", ["dot", "cosine", "l2"])
@pytest.mark.parametrize("allowed", [None, 0.9, 0.3, 0.002, 0])
def test_the_same_neighbours(metric, allowed):
    rng = np.random.default_rng(1)
    graph = winnow.GraphBuilder(18)
    inputs = {"queries": graph.input("queries", np.float32, ["batch", WIDTH])}
    feeds = {}
    if allowed is not None:
        inputs["filter"] = graph.input("filter", np.bool_, [ITEMS])
        feeds["filter"] = rng.random(ITEMS) < allowed
    model = graph.build(**graph.recipe("retrieve", corpus=CORPUS, k=K, metric=metric, **inputs))
    session = winnow.InferenceSession(model, "cpu", threads=2)

    for count in 1, 7, 400:
        queries = rng.standard_normal((count, WIDTH), np.float32)
        scores, ids = session.run(None, feeds | {"queries": queries})
        their_scores, their_ids = by_faiss(queries, metric, feeds.get("filter"))
        is_found = their_ids >= 0
        np.testing.assert_array_equal(ids >= 0, is_found)
        np.testing.assert_allclose(scores[is_found], their_scores[is_found], 1e-5, 1e-5)
        assert (ids != their_ids).mean() < 0.002  # Rounding may swap a near tie.


def test_the_benchmark_runs(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.setattr(sys, "argv", ["", "--items=5000", "--queries=2", "--k=10", "--seconds=0"])
    runpy.run_module("search", run_name="__main__")
    assert "| l2 | 2 | 10 |" in capsys.readouterr().out
