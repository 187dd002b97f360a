"""winnow.torch on the CPU, against PyTorch and torchvision."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torchvision
import winnow
import winnow.torch as wt
from torch.testing import assert_close

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def assert_same(ours, theirs):
    assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True)


def small_numbers(*shape, dtype=torch.float32):
    """They tie, and their sums are exact in every type."""
    return torch.randint(0, 4, shape).to(dtype)


def layouts(x):
    """Dense, permuted, stepped from an offset, and broadcast."""
    return [x, x.permute(2, 0, 1), x[1:, ::2, 1:], x[:1].expand(3, -1, -1)]


def detections(n, classes=5, dtype=torch.float32):
    corners = torch.rand(n, 2) * 60
    boxes = torch.cat([corners, corners + 10 + torch.rand(n, 2) * 30], 1)
    return boxes.to(dtype), torch.rand(n, dtype=dtype), torch.randint(classes, (n,))


def nms_in_each_class(boxes, scores, idxs, threshold):
    members = [torch.nonzero(idxs == label)[:, 0] for label in idxs.unique()]
    kept = [each[torchvision.ops.nms(boxes[each], scores[each], threshold)] for each in members]
    kept = torch.cat(kept).sort().values
    return kept[scores[kept].argsort(descending=True, stable=True)]


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
def test_topk_is_the_start_of_a_stable_sort(dtype):
    for x in layouts(small_numbers(4, 7, 6, dtype=dtype)):
        for dim, k, largest in [(-1, 3, True), (0, 2, False), (1, 0, True), (-3, 3, True)]:
            ours, order = (
                wt.topk(x, k, dim, largest),
                x.sort(dim=dim, descending=largest, stable=True),
            )
            assert_same(ours.values, torch.topk(x, k, dim, largest).values)
            assert_same(ours.indices, order.indices.narrow(dim, 0, k))


def test_topk_takes_nan_as_greatest_and_scalars_and_no_rows():
    for x in torch.tensor([1, torch.nan, torch.inf]), torch.tensor(3.0), torch.empty(0, 4):
        assert_same(wt.topk(x, 1), torch.topk(x, 1))
    assert isinstance(wt.topk(x, 1), torch.return_types.topk)


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, torch.bool, torch.complex64])
def test_cumsum(dtype):
    for x in layouts(small_numbers(4, 7, 6, dtype=dtype)):
        for dim in (0, 1, -1):
            assert_same(wt.cumsum(x, dim), torch.cumsum(x, dim))
    for x in torch.ones((), dtype=dtype), torch.ones(0, 3, dtype=dtype):
        assert_same(wt.cumsum(x, 0), torch.cumsum(x, 0))


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32, torch.float64])
def test_cumsum_casts_first_and_wraps(dtype):
    x = torch.rand(50) * 100
    assert_close(wt.cumsum(x, 0, dtype=dtype), torch.cumsum(x, 0, dtype=dtype))


def test_lazily_negated_and_conjugated_tensors_are_read_as_they_stand():
    z = torch.complex(small_numbers(9), small_numbers(9)).conj()
    for x in z, z.imag:
        assert_same(wt.cumsum(x, 0), torch.cumsum(x, 0))


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, torch.bool, torch.complex64])
def test_nonzero(dtype):
    odd = [torch.tensor(1), torch.tensor(0), torch.ones(2, 0), torch.zeros(5), torch.ones(3)]
    for x in layouts(small_numbers(4, 7, 6, dtype=dtype)) + [each.to(dtype) for each in odd]:
        assert_same(wt.nonzero(x), torch.nonzero(x))
        assert_same(wt.nonzero(x, as_tuple=True), torch.nonzero(x, as_tuple=True))
        for size in (0, 5, 200):
            indices, count = wt.nonzero_padded(x, size, fill_value=-7)
            assert_same(indices, torch.nonzero_static(x, size=size, fill_value=-7))
            assert_same(count, torch.count_nonzero(x))
        assert len(wt.nonzero_padded(x).indices) == x.numel()


@pytest.mark.parametrize("shape", [(70_001,), (3, 23_334), (35_000, 2), (7, 1, 3, 3334)])
def test_nonzero_of_many_parts(shape):
    for share in 0.001, 0.5, 1:
        x = torch.where(torch.rand(shape) < share, torch.randn(shape), -0.0)
        assert_same(wt.nonzero(x), torch.nonzero(x))
    assert wt.nonzero(x).stride() == torch.nonzero(x).stride()


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, torch.bool, torch.complex64])
def test_index_add(dtype):
    for x in layouts(small_numbers(4, 7, 6, dtype=dtype)):
        for dim, index_type, alpha in [
            (0, torch.int64, 1),
            (1, torch.int32, 2),
            (-1, torch.int64, 0),
            (-1, torch.int32, 1),
        ]:
            index = torch.randint(x.shape[dim], (18,), dtype=index_type)[::2]
            source = x.index_select(dim, index).flip(dim)
            before = x.clone()
            ours = wt.index_add(x, dim, index, source, alpha=alpha)
            assert_same(ours, torch.index_add(x, dim, index.long(), source, alpha=alpha))
            assert_same(x, before)


def test_index_add_of_scalars_and_of_nothing():
    one, none = torch.tensor(0), torch.empty(0, dtype=torch.int64)
    for x, index, source in [
        (torch.tensor(2.0), one, torch.tensor(3.0)),
        (torch.ones(3), one, torch.ones(1)),
        (torch.ones(3, 2), none, torch.ones(0, 2)),
    ]:
        assert_same(wt.index_add(x, 0, index, source), torch.index_add(x, 0, index, source))


def test_index_add_adds_in_the_order_of_the_index():
    source, expected = torch.randn(3000, 40) * 10 ** torch.randn(3000, 1), torch.zeros(2, 40)
    index = torch.randint(2, (3000,))
    for row, term in zip(index.tolist(), source, strict=True):
        expected[row] += term
    assert_same(wt.index_add(torch.zeros(2, 40), 0, index, source), expected)
    assert_same(wt.index_add(torch.zeros(40, 2), 1, index, source.T), expected.T.contiguous())


@pytest.mark.parametrize("bad", [3, -1, -4, 2**40])
def test_index_add_names_a_bad_index(bad):
    with pytest.raises(winnow.InvalidArgument, match=f"index {bad} ") as raised:
        wt.index_add(torch.zeros(3), 0, torch.tensor([0, bad]), torch.ones(2))
    assert raised.value.value == bad


@pytest.mark.parametrize("bad", [3, -1])
@pytest.mark.parametrize("rows", [0, 2])
def test_index_add_names_a_bad_column(rows, bad):
    with pytest.raises(winnow.InvalidArgument, match=f"index {bad} "):
        wt.index_add(torch.zeros(rows, 3), 1, torch.tensor([0, bad]), torch.ones(rows, 2))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("n", [0, 1, 300, 2000])
def test_nms(n, dtype):
    boxes, scores, _ = detections(n, dtype=dtype)
    boxes = boxes.T.contiguous().T
    for threshold in (0, 0.3, 0.7, 1, 1.5):
        expected = torchvision.ops.nms(boxes, scores, threshold)
        assert_same(wt.nms(boxes, scores, threshold), expected)
        for size in (0, 20, n + 3):
            indices, count = wt.nms_padded(boxes, scores, threshold, size)
            assert indices.tolist() == (expected.tolist() + [-1] * size)[:size]
            assert count == min(size, len(expected))


def test_nms_follows_torchvision_where_onnx_would_not():
    """Boxes that are inside out, NaN scores, and an IoU that rounds to the threshold."""
    boxes = torch.randint(0, 11, (400, 4)).float()
    scores = torch.randint(0, 9, (400,)).float().sub(2).log()
    for threshold in (0.1, 0.3, 1 / 3, 0.5, 0.7):
        assert_same(wt.nms(boxes, scores, threshold), torchvision.ops.nms(boxes, scores, threshold))
    boxes, scores = torch.tensor([[0.0, 0, 10, 1], [0, 0, 3, 1]]), torch.ones(2)
    assert_same(wt.nms(boxes, scores, 0.3), torchvision.ops.nms(boxes, scores, 0.3))


def test_nms_orders_doubles_that_are_one_float_and_widens_halves():
    boxes = detections(200)[0]
    scores = 1 + torch.randperm(200).double() * 1e-12
    assert_same(
        wt.nms(boxes.double(), scores, 0.5), torchvision.ops.nms(boxes.double(), scores, 0.5)
    )
    boxes, scores = boxes.half(), torch.rand(200).half()
    assert_same(wt.nms(boxes, scores, 0.5), torchvision.ops.nms(boxes.float(), scores.float(), 0.5))


@pytest.mark.parametrize("n", [0, 1, 300, 2000])
def test_batched_nms(n):
    boxes, scores, idxs = detections(n)
    expected = torchvision.ops.batched_nms(boxes, scores, idxs, 0.5)
    assert_same(wt.batched_nms(boxes, scores, idxs, 0.5), expected)
    for size in (0, 20, n + 3):
        indices, count = wt.batched_nms_padded(boxes, scores, idxs, 0.5, size, 7)
        assert indices.tolist() == (expected.tolist() + [-1] * size)[:size]
        assert count == min(size, len(expected))


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32, torch.float32])
def test_batched_nms_is_exact_for_any_labels_coordinates_and_ties(dtype):
    boxes, _, idxs = detections(500)
    arguments = boxes - 50, small_numbers(500), (idxs * 10**7 - 3).to(dtype), 0.4
    assert_same(wt.batched_nms(*arguments), nms_in_each_class(*arguments))


def test_out_gets_the_result():
    x, index = torch.rand(3, 4), torch.tensor([2, 2, 0])
    out = torch.empty(0), torch.empty(0, dtype=torch.int64)
    assert wt.topk(x, 2, out=out).values is out[0]
    assert_same(out, tuple(torch.topk(x, 2)))
    assert_same(wt.nonzero(x, out=torch.empty(0, dtype=torch.int64)), torch.nonzero(x))
    assert_close(wt.cumsum(x, 0, out=torch.empty(0).double()), torch.cumsum(x.double(), 0))
    expected = torch.index_add(x, 0, index, x.flip(0))
    assert wt.index_add(x, 0, index, x.flip(0), out=x) is x
    assert_same(x, expected)


X, INDEX = torch.ones(3, 4), torch.tensor([0, 1, 2])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wt.topk(X, 5), "k is 5"),
        (lambda: wt.topk(X, -1), "k is -1"),
        (lambda: wt.topk(X, 1, dim=2), "dim 2"),
        (lambda: wt.topk(X.bool(), 1), "bool"),
        (lambda: wt.topk(X, 1, out=(X.int(), INDEX)), "out is torch.int32"),
        (lambda: wt.cumsum(X, -3), "dim -3"),
        (lambda: wt.nonzero_padded(X, -1), "size is -1"),
        (lambda: wt.index_add(X, 0, INDEX.float(), X), "int32 or int64"),
        (lambda: wt.index_add(X, 0, INDEX, X.double()), "'source' must be float"),
        (lambda: wt.index_add(X, 0, INDEX[:2], X), r"\[3, 4\]"),
        (lambda: wt.index_add(X, 1, INDEX, X), r"source \[3, 4\] is not 3 slices"),
        (lambda: wt.index_add(X, 0, INDEX[None], X), "'index'"),
        (lambda: wt.nms(X, X[0], 0.5), r"\[n, 4\] and \[n\]"),
        (lambda: wt.nms(X.T, X[:, 0], 0.5), "'boxes'"),
        (lambda: wt.nms(X, X[:, :1], 0.5), "'scores'"),
        (lambda: wt.nms(X, X[:, 0], -0.1), "iou_threshold"),
        (lambda: wt.batched_nms(X, X[:, 0], INDEX[:2], 0.5), "idxs"),
        (lambda: wt.batched_nms_padded(X, X[:, 0], INDEX, 0.5, 3, 2), "index 2"),
        (lambda: wt.batched_nms_padded(X, X[:, 0], INDEX - 1, 0.5, 3, 2), "index -1"),
    ],
)
def test_a_bad_argument_is_named(call, message):
    with pytest.raises(winnow.Error, match=message):
        call()


def test_outputs_are_pytorchs_own_and_take_none_of_winnows_memory():
    wt.empty_cache()
    sums = wt.cumsum(torch.ones(1 << 20), 0)
    assert sums.untyped_storage().resizable()
    del sums
    assert wt.runtime().memory().host_cached_bytes < 1 << 20


def test_sessions_add_no_threads_and_threads_share_sessions():
    x = torch.arange(1 << 18).reshape(64, -1)
    inputs = [x.to(dtype) for dtype in (torch.float32, torch.float64, torch.int32, torch.int64)]
    wt.topk(x, 2)
    before = len(os.listdir("/proc/self/task"))
    for each in inputs:
        wt.topk(each, 2)
    assert len(os.listdir("/proc/self/task")) <= before
    with ThreadPoolExecutor(4) as threads:
        for k, top in enumerate(threads.map(wt.topk, inputs * 10, range(40))):
            assert top.indices[-1].tolist() == list(range(4095, 4095 - k, -1))
