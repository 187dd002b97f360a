"""The routines that ONNX lacks, each against its meaning in NumPy."""

import itertools

import numpy as np
import pytest
import winnow
from built_models import build, check, floats, ints, recipe, sessions

NOTHING = ints()


def texts(*words):
    return np.array(words, object)


def masks_of(index):
    spec = {"begin": [], "end": [], "strides": []}
    masks = dict.fromkeys(["begin", "end", "ellipsis", "new_axis", "shrink_axis"], 0)
    for n, item in enumerate(index):
        part = item if isinstance(item, slice) else slice(item if type(item) is int else 0, 0)
        for name, number in zip(spec, [part.start or 0, part.stop or 0, part.step or 1]):  # noqa: B905
            spec[name].append(number)
        flags = [
            part.start is None,
            part.stop is None,
            item is ...,
            item is None,
            type(item) is int,
        ]
        for name, flag in zip(masks, flags, strict=True):
            masks[name] |= flag << n
    return spec | {f"{name}_mask": mask for name, mask in masks.items()}


@pytest.mark.parametrize(
    "index",
    [
        np.s_[1:3, ::2],
        np.s_[..., None, -1],
        np.s_[::-1, None, 2, 3:0:-2],
        np.s_[:, -9::-1, ...],
        np.s_[None, 5:, -100:100, :-7:-1],
    ],
    ids=str,
)
def test_strided_slice(index):
    write = recipe("strided_slice", **masks_of(index))
    check(write, lambda x: x[index], floats(4, 3, 5), floats(0, 3, 1))


def test_strided_slice_with_computed_bounds():
    check(
        recipe("strided_slice", strides=[2, -1]),
        lambda x, begin, end: x[begin[0] : end[0] : 2, begin[1] : end[1] : -1],
        (floats(5, 4), ints(1, 3), ints(9, -9)),
        (floats(5, 4), ints(4, -9), ints(2, -9)),
        fixed=True,
    )


@pytest.mark.parametrize("axis", [1, 2])
def test_batched_gather(axis):
    def meaning(x, indices):
        if len(x) == 0:
            return x.take(np.zeros(indices.shape[1:], int), axis)
        return np.stack([row.take(i, axis - 1) for row, i in zip(x, indices, strict=True)])

    indices = ints([[0, 2], [-1, 1]], [[-3, 0], [2, 2]])
    x = floats(2, 3, 4, 2)
    cases = [(x, indices), (x, indices[:, :0]), (x[:0], indices[:0]), (x[..., :0], indices)]
    check(recipe("batched_gather", axis=axis), meaning, *cases)


def test_batched_gather_never_reads_another_batch_entry():
    arrays = floats(2, 3), ints([3], [0])
    for _, session in sessions(build(recipe("batched_gather"), 13, arrays, False)):
        with pytest.raises(Exception, match=r"out of|outside"):
            session.run(None, {"x0": arrays[0], "x1": arrays[1]})


def test_roll():
    check(
        recipe("roll", axes=[0, -1, 0]),
        lambda x, shift: np.roll(x, shift, (0, -1, 0)),
        (floats(3, 5), ints(1, -7, 3)),
        (floats(3, 5), ints(0, 5, -2)),
        (floats(0, 5), ints(1, 2, 3)),
    )
    check(recipe("roll", shift=2), lambda x: np.roll(x, 2), ints(1, 2, 3), NOTHING)


@pytest.mark.parametrize("axes", [None, (-1, 0)])
def test_reverse(axes):
    check(
        recipe("reverse", axes=axes), lambda x: np.flip(x, axes), floats(2, 3, 4), floats(2, 3, 0)
    )


def test_bincount():
    check(recipe("bincount"), np.bincount, ints(3, 0, 3, 7, 1), NOTHING)


def test_bincount_with_weights_ignores_values_outside_the_bins():
    def meaning(values, size, weights):
        inside = (values >= 0) & (values < size)
        return np.bincount(values[inside], weights[inside], size).astype(np.float32)

    values = ints(3, 0, 3, 7, -1)
    cases = [(values, 5, floats(5)), (values, 0, floats(5)), (NOTHING, 2, floats(0))]
    check(recipe("bincount"), meaning, *cases)


@pytest.mark.parametrize("x", [ints(4, 1, 4, 2, 1, 4).astype(np.int32), texts("b", "a", "b")])
@pytest.mark.parametrize("rising", [False, True])
def test_unique_with_counts(x, rising):
    def meaning(x):
        values = (sorted if rising else list)(dict.fromkeys(x))
        inverse = ints(*map(values.index, x))
        return np.array(values, x.dtype), inverse, np.bincount(inverse)

    check(recipe("unique_with_counts", sorted=rising), meaning, x, x[:0], since=11)


def test_dynamic_partition():
    check(
        recipe("dynamic_partition", count=3),
        lambda x, parts: tuple(x[parts == part] for part in range(3)),
        (floats(2, 2, 3), ints([2, 0], [0, 2])),
        (floats(0, 2, 3), np.zeros((0, 2), np.int64)),
    )


@pytest.mark.parametrize("stray", [-1, 3])
@pytest.mark.parametrize(
    ("write", "arguments"),
    [
        (recipe("dynamic_partition", count=3), lambda stray: (floats(2), ints(0, stray))),
        (recipe("dynamic_stitch"), lambda stray: (ints(2, -abs(stray)), floats(2))),
        (recipe("sparse_to_dense"), lambda stray: (ints([0, stray]), floats(1), ints(4, 3))),
        (recipe("sparse_fill_empty_rows"), lambda stray: (ints([stray, 0]), floats(1), ints(3, 4))),
    ],
)
def test_a_place_that_does_not_exist_is_refused(write, arguments, stray):
    arrays = arguments(stray)
    for _, session in sessions(build(write, 11, arrays, True)):
        with pytest.raises(Exception, match=r"out of range|out of data bounds|invalid indice"):
            session.run(None, {f"x{n}": array for n, array in enumerate(arrays)})


def test_dynamic_stitch():
    def meaning(first, second, *data):
        indices = [*first.ravel(), *second.ravel()]
        result = np.zeros((max(indices, default=-1) + 1, 2), np.float32)
        for index, row in zip(indices, [*data[0], *data[1].reshape(-1, 2)], strict=True):
            result[index] = row
        return result

    case = ints(5, 1, 1), ints([0, 5], [2, 0]), floats(3, 2), floats(2, 2, 2, seed=1)
    check(recipe("dynamic_stitch"), meaning, case, tuple(each[:0] for each in case), since=11)


def to_batch(x, margins):
    padded = np.pad(x, [(0, 0), *margins, (0, 0)])
    return np.concatenate([padded[:, row::2, column::3] for row in (0, 1) for column in (0, 1, 2)])


MARGINS = ints([1, 0], [0, 2])
IMAGES = [floats(2, 3, 4, 2), floats(0, 3, 4, 2), floats(1, 1, 1, 0)]


def test_space_to_batch():
    write = recipe("space_to_batch", block_shape=[2, 3], paddings=MARGINS)
    check(write, lambda x: to_batch(x, MARGINS), *IMAGES)
    write = recipe("space_to_batch", "x", "paddings", block_shape=[2, 3])
    check(write, to_batch, (IMAGES[0], MARGINS), since=11)


@pytest.mark.parametrize("x", IMAGES)
def test_batch_to_space_undoes_it(x):
    write = recipe("batch_to_space", "x", "crops", block_shape=[2, 3])
    check(write, lambda *_: x, (to_batch(x, MARGINS), MARGINS))


def band_places(rows, columns, k, align):
    """Pairs a place in the packed band with one in the matrix, and gives the band's shape."""
    low, high = k
    longest = max(0, min(rows + min(high, 0), columns - max(low, 0)))
    pairs = []
    for d in range(low, high + 1):
        cells = [(r, r + d) for r in range(rows) if 0 <= r + d < columns]
        indent = longest - len(cells) if align.split("_")[d < 0] == "RIGHT" else 0
        pairs += [((..., high - d, indent + n), (..., *cell)) for n, cell in enumerate(cells)]
    return pairs, (high - low + 1, longest)


@pytest.mark.parametrize(
    ("k", "align"), [((-1, 2), "RIGHT_LEFT"), ((-2, -1), "LEFT_RIGHT"), ((1, 2), "RIGHT_RIGHT")]
)
def test_bands_of_diagonals(k, align):
    pairs, shape = band_places(3, 4, k, align)

    def part(x):
        band = np.full((len(x), *shape), 9, np.float32)
        for packed, cell in pairs:
            band[packed] = x[cell]
        return band

    def set_band(x, band):
        x = x.copy()
        for packed, cell in pairs:
            x[cell] = band[packed]
        return x

    x, band = floats(2, 3, 4), floats(2, *shape, seed=1)
    check(recipe("matrix_diag_part", k=k, align=align, padding=9), part, x, x[:0])
    check(recipe("matrix_set_diag", k=k, align=align), set_band, (x, band), (x[:0], band[:0]))
    write = recipe("matrix_diag", k=k, align=align, rows=3, columns=4, padding=7)
    check(write, lambda band: set_band(np.full_like(x, 7)[: len(band)], band), band, band[:0])


def test_single_diagonals():
    check(recipe("matrix_diag", k=-2), lambda v: np.diag(v, -2), ints(1, 2, 3), NOTHING)
    check(recipe("matrix_diag_part", k=1), lambda x: np.diag(x, 1), floats(3, 4), floats(0, 0))


def test_matrix_band_part():
    def meaning(x, lower, upper):
        x = x if lower < 0 else np.triu(x, -lower)
        return x if upper < 0 else np.tril(x, upper)

    x = floats(2, 4, 5)
    check(recipe("matrix_band_part"), meaning, (x, 1, 2), (x, -1, 0), (x, 0, -1), (x[:, :0], 0, 0))


def ragged(rows, dtype=np.int64):
    return np.array([*itertools.chain(*rows)], dtype), np.cumsum([0, *map(len, rows)])


def rows_of(values, splits):
    return [values[start:end] for start, end in itertools.pairwise(splits)]


RAGGED = [ragged([[], [1, 2, 3], [], [4], [5, 6], []]), ragged([[], []]), ragged([])]


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_ragged_range(dtype):
    def meaning(*bounds):
        return ragged([np.arange(*row) for row in zip(*bounds, strict=True)], dtype)

    bounds = np.array([[2, 5, 8, 0], [9, 5, 1, -3], [3, 1, -2, 1]], dtype)
    cases = [tuple(bounds), tuple(bounds[:, 1:2]), tuple(bounds[:, :0])]
    check(recipe("ragged_range"), meaning, *cases, since=11)


def test_ragged_gather():
    def meaning(values, splits, indices):
        return ragged([rows_of(values, splits)[index] for index in indices])

    cases = [(*RAGGED[0], ints(4, 0, 1, -2)), (*RAGGED[1], ints(1)), (*RAGGED[2], NOTHING)]
    check(recipe("ragged_gather"), meaning, *cases, since=11)


@pytest.mark.parametrize("width", [None, 2])
def test_ragged_to_dense(width):
    def meaning(values, splits):
        rows = rows_of(values, splits)
        dense = np.full((len(rows), width or max(map(len, rows), default=0)), -1)
        for line, row in zip(dense, rows, strict=True):
            line[: len(row)] = row[:width]
        return dense

    check(recipe("ragged_to_dense", default_value=-1, width=width), meaning, *RAGGED)


def test_ragged_to_sparse():
    def meaning(values, splits):
        lengths = np.diff(splits)
        is_there = np.arange(lengths.max(initial=0)) < lengths[:, None]
        return np.argwhere(is_there), values, ints(*is_there.shape)

    check(recipe("ragged_to_sparse"), meaning, *RAGGED, since=11)


INDICES = ints([3, 1], [0, 2], [3, 0])
SPARSE = [
    (INDICES, floats(3), ints(5, 3)),
    (INDICES[:0], floats(0), ints(2, 3)),
    (INDICES[:0], floats(0), ints(0, 3)),
]


def test_sparse_to_dense():
    def meaning(indices, values, shape):
        dense = np.full(shape, 7, np.float32)
        dense[tuple(indices.T)] = values
        return dense

    check(recipe("sparse_to_dense", default_value=7), meaning, *SPARSE, since=11, fixed=True)


def test_sparse_reshape():
    def meaning(indices, shape):
        new = np.empty(shape).reshape(3, -1, 1).shape
        flat = indices[:, 0] * shape[1] + indices[:, 1]
        return ints(*[np.unravel_index(at, new) for at in flat]).reshape(-1, 3), ints(*new)

    cases = [(indices, shape) for indices, _, shape in SPARSE]
    check(recipe("sparse_reshape", new_shape=[3, -1, 1]), meaning, *cases, fixed=True)


def test_sparse_fill_empty_rows():
    def meaning(indices, values, shape):
        is_empty = ~np.isin(np.arange(shape[0]), indices[:, 0])
        added = np.flatnonzero(is_empty)[:, None] * [1, 0]
        all_indices = np.concatenate([indices, added])
        all_values = np.concatenate([values, np.full(len(added), 7, np.float32)])
        order = np.argsort(all_indices[:, 0], kind="stable")
        return all_indices[order], all_values[order], is_empty, order.argsort()[: len(values)]

    check(recipe("sparse_fill_empty_rows", default_value=7), meaning, *SPARSE, since=11)


@pytest.mark.parametrize("operation", ["union", "intersection", "difference"])
def test_set_operations(operation):
    def meaning(a, b):
        rows = [sorted(getattr(set(x), operation)(y)) for x, y in zip(a, b, strict=True)]
        return ragged(rows, a.dtype)

    a, b = ints([3, 1, 3, -2], [5, 5, 5, 5], [1, 2, 3, 4]), ints([3, 9], [5, 5], [7, 0])
    cases = [(a, b), (a, b[:, :0]), (a[:, :0], b[:, :0]), (a[:0], b[:0])]
    check(recipe(f"set_{operation}"), meaning, *cases, since=11)
    words = texts(["b", "a"], ["c", "c"]), texts(["a"], ["d"])
    check(recipe(f"set_{operation}"), meaning, words, since=11, opsets=[])


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("rol", {}, "no recipe 'rol'; there are .*roll"),
        ("roll", {}, "roll needs 'shift'"),
        ("roll", {"shift": 1, "axis": 0}, "no parameter 'axis'; it has x, shift, axes"),
        ("roll", {"shift": [1, 2]}, "2 shifts for 1 axes"),
        ("roll", {"shift": 0.5}, "shift.*cannot hold 0.5"),
        ("reverse", {"axes": [0, -2]}, "an axis repeats"),
        ("reverse", {"axes": 2}, "axis 2"),
        ("bincount", {}, "values must hold integers"),
        ("space_to_batch", {"block_shape": 2}, "length of 3 is no multiple of 2"),
        ("matrix_diag_part", {"k": [2, 1]}, "lowest and the highest"),
        ("strided_slice", {"begin": [0], "end": [1], "strides": [0]}, "stride 0 is 0"),
    ],
)
def test_bad_arguments_are_named(name, arguments, message):
    with pytest.raises(winnow.InvalidArgument, match=message):
        build(recipe(name, **arguments), 18, [floats(2, 3)], True)
