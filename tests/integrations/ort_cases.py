"""The plugin in real ONNX Runtime, on the GPU if the process has one, and else on the CPU."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
import winnow
import winnow.ort
from documented import TAIL, snippets
from onnx import numpy_helper
from ort_support import assert_same, compare, computing, options, profiling_options, steps
from programs import parse_model

DEVICE = "cuda" if winnow.gpu_count() > 0 else "cpu"
gpu_only = pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")

CLASSIFIER = """g (float[n, 1, 4, 4] image, float[6, 1, 4, 4] w)
    => (float[n, 2] best, int64[n, 2] label)
    <int64[1] k = {2}> {
    features = Conv(image, w)
    logits = Flatten(features)
    chances = Softmax(logits)
    best, label = TopK(chances, k) }"""
LOOKUP = """g (int64[n] ids) => (float[n] y) <float[3] table = {10, 11, 12}> {
    [look] y = Gather(table, ids) }"""


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def test_winnow_runs_the_tail_and_onnx_runtime_the_convolution():
    runs = [{"image": normal(n, 1, 4, 4, seed=n), "w": normal(6, 1, 4, 4)} for n in (3, 1)]
    assert compare(parse_model(CLASSIFIER), DEVICE, *runs) == ["Conv", "winnow"] * 2


def test_it_is_an_ordinary_session_with_winnow_first():
    session = winnow.ort.session(parse_model(LOOKUP))
    assert type(session) is onnxruntime.InferenceSession
    assert session.get_providers()[0] == winnow.ort.PROVIDER
    assert [each.ep_metadata["device"] for each in session.get_input_epdevices() if each] == (
        ["cuda:0"] if DEVICE == "cuda" else ["cpu"]
    )


def test_sizes_that_depend_on_data_change_from_run_to_run():
    boxes = np.float32([[[0, 0, 10, 10], [0, 1, 10, 11], [20, 20, 30, 30]]])
    scores = np.float32([[[0.8, 0.9, 0.7]]])
    runs = [{"boxes": each, "scores": scores} for each in (boxes, boxes[:, [0, 0, 0]], boxes)]
    runs.append({"boxes": boxes[:, :0], "scores": scores[:, :, :0]})
    model = parse_model(TAIL)
    assert compare(model, DEVICE, *runs) == ["winnow"] * 4


def test_a_shape_that_an_input_decides_is_not_remembered():
    model = parse_model("g (float[9] x, int64[1] k) => (float[?] y) { y, at = TopK(x, k) }")
    runs = [{"x": normal(9), "k": np.int64([k])} for k in (2, 2, 5, 0, 1)]
    assert compare(model, DEVICE, *runs) == ["winnow"] * 5


def test_fixed_and_varying_outputs_stay_right_as_runs_repeat():
    model = parse_model("""g (float[n] x) => (float[n] sums, int64[1, ?] at, int64[1] length)
        <int64 axis = {0}> {
        sums = CumSum(x, axis)
        positive = Relu(sums)
        at = NonZero(positive)
        length = Shape(sums) }""")
    runs = [{"x": normal(n, seed=seed)} for seed, n in enumerate([7, 7, 7, 7, 7, 3, 0, 0, 7])]
    assert compare(model, DEVICE, *runs) == ["winnow"] * len(runs)


def test_a_foreign_node_between_two_selections_splits_the_region():
    model = parse_model("""g (float[4, 4] x) => (float[4, 2] y) <int64[1] k = {2}> {
        top, at = TopK(x, k)
        mixed = MatMul(x, top)
        other = GatherElements<axis = 1>(x, at)
        both = Max(mixed, other)
        y, again = TopK(both, k) }""")
    assert compare(model, DEVICE, {"x": normal(4, 4)}) == ["winnow", "MatMul", "winnow"]


def test_a_backbone_keeps_its_slices_masks_and_shape_arithmetic():
    model = parse_model("""g (float[n, 4] x, float[2, 2] w) => (float[n, 2] y)
        <int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, float nothing = {0}> {
        half = Slice(x, zero, two, one)
        mask = Greater(half, nothing)
        masked = Where(mask, half, nothing)
        shape = Shape(x)
        rows = Gather(shape, zero)
        target = Concat<axis = 0>(rows, two)
        flat = Reshape(masked, target)
        y = MatMul(flat, w) }""")
    ran = compare(model, DEVICE, {"x": normal(3, 4), "w": normal(2, 2)})
    assert "Slice" in ran
    assert "winnow" not in ran


def test_heads_at_different_depths_share_one_region():
    model = parse_model("""g (float[2, 4] x, float[4, 4] w) => (float[2, 2] a, bool[2, 4] b)
        <int64[1] k = {2}> {
        shallow = MatMul(x, w)
        a, at = TopK(shallow, k)
        deep = MatMul(shallow, w)
        b = Less(deep, x) }""")
    assert compare(model, DEVICE, {"x": normal(2, 4), "w": normal(4, 4)}) == [
        "MatMul",
        "MatMul",
        "winnow",
    ]


@pytest.mark.parametrize("seed", range(12))
def test_regions_never_make_a_cycle(seed):
    """Given a group that a path leaves and re-enters, ONNX Runtime drops every claim."""
    random = np.random.default_rng(seed)
    forms = ["Add({}, {})", "Max({}, {})", "MatMul({}, {})", "Sin({})", "CumSum({}, axis)"]
    lines = ["v1 = CumSum(v0, axis)"]
    for n in range(2, 16):
        sources = [f"v{each}" for each in random.integers(max(0, n - 5), n, 2)]
        lines.append(f"v{n} = {random.choice(forms).format(*sources)}")
    outputs = ", ".join(f"double[2, 2] v{n}" for n in range(1, 16))
    graph = f"g (double[2, 2] v0) => ({outputs}) <int64 axis = {{0}}> {{ {' '.join(lines)} }}"
    ran = compare(parse_model(graph), DEVICE, {"v0": np.float64(normal(2, 2)) / 4})
    assert "winnow" in ran
    assert "CumSum" not in ran


def test_selections_in_bodies_read_outer_values():
    model = parse_model("""g (float[5] x, bool flag, int64 trips) => (float[?] y, float[5] z)
        <int64[1] k = {2}, int64 axis = {0}> {
        y = If(flag) <
            then_branch = a () => (float[?] high) { high, i = TopK(x, k) },
            else_branch = b () => (float[?] low) { low, j = TopK<largest = 0>(x, k) }>
        z = Loop(trips, "", x) <
            body = c (int64 trip, bool go, float[5] v) => (bool on, float[5] w) {
            on = Identity(go)
            w = CumSum(v, axis) }> }""")
    runs = [{"x": normal(5), "flag": np.array(f), "trips": np.array(3)} for f in (True, False)]
    ran = compare(model, DEVICE, *runs)
    assert ran.count("winnow") == 8
    assert not {"TopK", "CumSum"} & set(ran)


def test_strings_stay_with_onnx_runtime():
    model = parse_model("""g (float[3] x) => (string[1] name)
        <int64[1] k = {1}, string[3] names = {"a", "b", "c"}> {
        best, at = TopK(x, k)
        name = Gather(names, at) }""")
    assert compare(model, DEVICE, {"x": np.float32([1, 3, 2])}) == ["winnow", "Gather"]


def test_old_opsets_attributes_and_odd_names_carry_over():
    model = parse_model(
        """g (float[2, 5] x) => (float[2, 3] y, float[2, 5] filled) {
        part = Slice<starts = [1], ends = [-1], axes = [1]>(x)
        clipped = Clip<min = -0.1>(part)
        padded = Pad<mode = "constant", pads = [0, 1, 0, 0], value = 0.3>(clipped)
        y, at = TopK<k = 3>(padded)
        shape = Shape(x)
        ones = ConstantOfShape<value = float[1] {1.5}>(shape)
        mask = Greater(x, ones)
        filled = Where(mask, x, ones) }""",
        opset=9,
    )
    model.graph.node[0].output[0] = model.graph.node[1].input[0] = 'a "b"\\\n\N{SNOWMAN}'
    assert compare(model, DEVICE, {"x": normal(2, 5)}) == ["winnow"]


def test_a_selection_that_nothing_reads_is_no_region():
    model = parse_model("g (float[3] x) => (float[3] y) { unused = NonZero(x)  y = Sin(x) }")
    assert "winnow" not in compare(model, DEVICE, {"x": normal(3)})


def test_a_large_external_table_and_an_overridden_initializer(tmp_path):
    model = parse_model("""g (int64[2] ids) => (float[2, 8] y) <int64[2] ids = {1, 2}> {
        y = Gather(table, ids) }""")
    table = normal(4000, 8)
    model.graph.initializer.append(numpy_helper.from_array(table, "table"))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True)
    session = winnow.ort.session(tmp_path / "model.onnx", profiling_options())
    assert_same(session.run(None, {}), [table[[1, 2]]])
    assert_same(session.run(None, {"ids": np.int64([-1, 0])}), [table[[-1, 0]]])
    assert computing(steps(session)) == ["winnow"] * 2


def test_a_type_that_onnx_runtime_has_no_kernel_for():
    graph = (
        'g (uint16[2] x, uint16[2] n) => (uint16[2] y) { y = BitShift<direction = "LEFT">(x, n) }'
    )
    session = winnow.ort.session(parse_model(graph), options())
    assert_same(
        session.run(None, {"x": np.uint16([3, 3]), "n": np.uint16([2, 16])}), [np.uint16([12, 0])]
    )


def test_a_bad_index_names_its_node_and_the_session_goes_on():
    session = winnow.ort.session(parse_model(LOOKUP), options())
    for _ in range(2):
        with pytest.raises(Exception, match=r"INVALID_ARGUMENT.*look.*77"):
            session.run(None, {"ids": np.int64([0, 77])})
        assert_same(session.run(None, {"ids": np.int64([2, 0])}), [np.float32([12, 10])])


def test_threads_share_a_session():
    session = winnow.ort.session(parse_model(LOOKUP), options())
    runs = [np.arange(n, 2 * n + 1) % 3 for n in [1, 2, 2, 2, 5, 5] * 8]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda ids: session.run(None, {"ids": ids})[0], runs))
    assert_same(found, [np.float32(ids + 10) for ids in runs])


def test_a_memory_limit_holds():
    model = parse_model("g (float[n] x) => (int64[1, ?] y) { y = NonZero(x) }")
    session = winnow.ort.session(model, options(), host_memory=1 << 16, device_memory=1 << 16)
    with pytest.raises(Exception, match="limit"):
        session.run(None, {"x": np.ones(20_000, np.float32)})


def test_bad_arguments_are_refused():
    model = parse_model(LOOKUP)
    with pytest.raises(winnow.InvalidArgument, match="'gpu' is not one of"):
        winnow.ort.session(model, device="gpu")
    with pytest.raises(winnow.DeviceError, match="no cuda:99"):
        winnow.ort.session(model, device="cuda:99")
    with pytest.raises(Exception, match=r"device_memory.*'-1'"):
        winnow.ort.session(model, device_memory=-1)
    used = options()
    used.add_provider_for_devices([winnow.ort.ep_device()], {"speed": "1"})
    with pytest.raises(Exception, match="no option 'speed'"):
        onnxruntime.InferenceSession(model.SerializeToString(), used, enable_fallback=False)
    with pytest.raises(winnow.InvalidArgument, match="must come first"):
        winnow.ort.session(model, used)


def test_other_providers_follow_winnow():
    session = winnow.ort.session(parse_model(LOOKUP), providers=["CPUExecutionProvider"])
    assert session.get_providers() == [winnow.ort.PROVIDER, "CPUExecutionProvider"]


@gpu_only
def test_the_cpu_can_be_chosen_beside_a_gpu():
    session = winnow.ort.session(parse_model(CLASSIFIER), profiling_options(), device="cpu")
    session.run(None, {"image": normal(1, 1, 4, 4), "w": normal(6, 1, 4, 4)})
    assert steps(session) == ["Conv", "winnow"]


@gpu_only
def test_bound_tensors_stay_on_the_gpu_and_may_outlive_their_session():
    session = winnow.ort.session(parse_model(LOOKUP), options())
    ids, y = (
        onnxruntime.OrtValue.ortvalue_from_numpy(array, "gpu", 0, vendor_id=0x10DE)
        for array in (np.int64([2, 1]), np.float32([0, 0]))
    )
    binding = session.io_binding()
    binding.bind_ortvalue_input("ids", ids)
    binding.bind_ortvalue_output("y", y)
    for _ in range(2):
        session.run_with_iobinding(binding)
    del session, binding
    gc.collect()
    assert y.numpy().tolist() == [12, 11]


@gpu_only
def test_a_copy_without_a_stream_follows_work_on_any_stream():
    from cuda_calls import Stream, copy_async

    winnow.ort.ep_device("cuda")
    value = onnxruntime.OrtValue.ortvalue_from_numpy(normal(2), "gpu", 0, vendor_id=0x10DE)
    fresh = np.float32([7, 8])
    source, stream = winnow.CudaTensor(fresh), Stream()
    copy_async(value.data_ptr(), source.data_ptr(), fresh, stream.cuda_stream)
    assert value.numpy().tolist() == [7, 8]


@gpu_only
def test_a_full_card_is_an_error_and_the_session_goes_on():
    from cuda_calls import CUDA

    if not hasattr(CUDA, "gpusimFillCard"):
        return  # Only gpusim can fill the card on demand.
    session = winnow.ort.session(parse_model(LOOKUP), options(), device="cuda")
    CUDA.gpusimFillCard(True)
    with pytest.raises(Exception, match="out of memory"):
        session.run(None, {"ids": np.zeros(54321, np.int64)})
    CUDA.gpusimFillCard(False)
    assert session.run(None, {"ids": np.int64([2])})[0].tolist() == [12]


def test_nodes_that_winnow_cannot_load_stay_with_onnx_runtime():
    rank = 40  # Past winnow's limit.
    ones = ", ".join("1" * rank)
    model = parse_model(f"""g (float[3] x, int64[1] ids) => (float[1] y, float[{ones}] z) {{
        y = Gather(x, ids)
        z = Add(y, deep) }}""")
    model.graph.initializer.append(numpy_helper.from_array(np.ones([1] * rank, np.float32), "deep"))
    feeds = {"x": normal(3), "ids": np.int64([1])}
    assert compare(model, DEVICE, feeds) == ["winnow", "Add"]


def test_the_guide(tmp_path, monkeypatch):
    onnx.save(parse_model(TAIL), tmp_path / "tail.onnx")
    monkeypatch.chdir(tmp_path)
    exec("\n".join(snippets("onnxruntime.md", "python")), {})
