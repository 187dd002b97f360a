import numpy as np
import pytest
from programs import read_outputs, winnow, write_model


@pytest.fixture
def draw(tmp_path):
    def run(graph, *flags):
        model = write_model(tmp_path, graph)
        result = winnow("run", model, "--output-dir", tmp_path / "out", *flags, device="cpu")
        assert result.returncode == 0 and "random values" in result.stderr, result.stderr
        return read_outputs(tmp_path / "out")

    return run


def test_the_seed_decides_and_named_axes_follow_a_shape(draw):
    graph = "g (float[N, 2] a, float16[N, M] b) => (a, b) {}"
    a, b = draw(graph, "--shape", "a=50x2")
    assert b.shape == (50, 1) and 0 < a.min() < 0.1 and 0.9 < a.max() <= 1
    assert np.array_equal(a, draw(graph, "--shape", "a=50x2")[0])
    assert not np.array_equal(a, draw(graph, "--shape", "a=50x2", "--seed", 1)[0])


def test_ranges(draw):
    graph = "g (float[200] a, int32[200] b) => (a, b) {}"
    a, b = draw(graph, "--range=-5:-3", "--range", "b=-1:2")
    assert -5 <= a.min() < a.max() <= -3 and set(b) == {-1, 0, 1, 2}


def test_indices_cover_the_shortest_axis_that_they_index(draw):
    graph = """g (float[7, 5] x, int32[200] i) => (i, a, b) {
      wide = Cast<to = 7>(i)
      a = Gather(x, i)
      b = Gather<axis = 1>(x, wide)
    }"""
    assert set(draw(graph)[0]) == set(range(5))


def test_each_column_of_a_tuple_has_its_own_bound(draw):
    indices = draw("g (float[2, 9] x, int64[200, 2] i) => (i, y) { y = GatherND(x, i) }")[0]
    assert [set(column) for column in indices.T] == [set(range(2)), set(range(9))]


@pytest.mark.parametrize(
    "graph",
    [
        "g (float[N] x, int64[20] i) => (y) { y = Gather(x, i) }",
        "g (float[3] x, int64[20] i) => (y) <int64 two = {2}> { j = Add(i, two) y = Gather(x, j) }",
        "g (float[3] x, int64[1] k) => (y) { y, i = TopK(x, k) }",
        "g (int32[50] a, int32[50] b) => (y) { y = Div(a, b) }",
        "g (float[3, 20] x, int64[20] n) => (y) { y = ReverseSequence(x, n) }",
    ],
)
def test_drawn_integers_suit_their_use(draw, graph):
    assert draw(graph)[0].size > 0


def test_free_axes_grow_until_k_fits(draw):
    graph = "g (float[2, N] x) => (x, y) <int64[1] k = {40}> { y, i = TopK(x, k) }"
    assert [array.shape for array in draw(graph)] == [(2, 64), (2, 40)]


def test_a_table_grows_until_k_fits_its_scores(draw):
    graph = """g (float[3, N] t, float[2, 3] q) => (t, y) <int64[1] k = {40}> {
        s = MatMul(q, t) y, i = TopK(s, k) }"""
    assert [array.shape for array in draw(graph)] == [(3, 64), (2, 40)]
