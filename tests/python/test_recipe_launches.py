"""The detection, sampling and retrieval recipes take one wait and few launches on the GPU."""

import numpy as np
import pytest
import winnow
from built_models import assert_outputs, build, floats, ints, recipe, uniform
from programs import HAS_CUDA, read_outputs, simulated_counters, write_data

pytestmark = pytest.mark.skipif(not HAS_CUDA, reason="built without CUDA")

MOST_LAUNCHES = 15


def half(array):
    return array.astype(np.float16)


def full_sized(name, *shapes, **options):
    label = " ".join(map(str, [name, *shapes, *options.items()]))
    return pytest.param(recipe(name, **options), shapes, id=label)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("write", "shapes"),
    [
        full_sized("yolo", (1, 84, 8400), layout="v8"),
        full_sized("yolo", (40, 84, 300), layout="v8", class_agnostic=True),
        full_sized("yolo", (1, 25200, 85), layout="v5", best_class_only=True),
        full_sized("yolo", (40, 300, 85), layout="v5"),
        full_sized("yolo", (2, 5, 8400), layout="v8", max_detections=300),
        full_sized("combined_nms", (4, 2000, 4), (4, 2000, 90)),
        full_sized("combined_nms", (2, 1000, 90, 4), (2, 1000, 90)),
        full_sized("detr", (8, 100, 92), (8, 100, 4), (8, 2)),
        full_sized("detr", (16, 300, 80), (16, 300, 4), activation="sigmoid"),
        full_sized("top_k", (8, 50257), activation="softmax"),
        full_sized("sample", (4, 2, 128256), (4,), p=0.9),
        full_sized("sample", (8, 2, 151936), (8,), k=0, p=0.9),
        full_sized("retrieve", (8, 16), (100000, 16), metric="cosine", k=100),
        full_sized("retrieve", (8, 16), (100000, 16), metric="l2", k=5000),
    ],
)
def test_plans_at_full_size(write, shapes, dtype):
    feeds = {f"x{n}": np.zeros(shape, dtype) for n, shape in enumerate(shapes)}
    for opset, fixed in [(11, False), (18, True)]:
        model = build(write, opset, feeds.values(), fixed)
        plan = winnow.plan(model, feeds, device="cuda", threads=1)
        assert (plan.incomplete, plan.waits, plan.replayable) == ("", 1, True), opset
        assert plan.launches <= MOST_LAUNCHES, opset


@pytest.mark.parametrize(
    ("write", "shapes", "launches"),
    [
        (recipe("yolo", layout="v8"), [(1, 84, 8400)], 3),
        (recipe("yolo", layout="v8"), [(2, 84, 8400)], 3),
        (recipe("detr", activation="sigmoid"), [(8, 300, 91), (8, 300, 4), (8, 2)], 2),
        (recipe("sample", k=50, p=0.9, temperature=0.8), [(1, 128000), (1,)], 1),
        (recipe("sample", k=50, p=0.9, temperature=0.8), [(32, 128000), (32,)], 1),
    ],
    ids=["yolo", "yolo of 2", "detr", "sample", "sample of 32"],
)
def test_the_usual_tails_take_their_fewest_launches(write, shapes, launches):
    feeds = {f"x{n}": np.zeros(shape, np.float32) for n, shape in enumerate(shapes)}
    model = build(write, 18, feeds.values(), True)
    assert winnow.plan(model, feeds, device="cuda", threads=1).launches == launches


RUNS = {
    "yolo v5": (recipe("yolo", layout="v5", max_detections=8), [half(uniform(2, 40, 8))]),
    "yolo v8": (recipe("yolo", layout="v8", max_detections=8), [uniform(2, 7, 40)]),
    "detr": (
        recipe("detr", max_detections=8),
        [floats(2, 9, 5), uniform(2, 9, 4), ints([4, 6], [10, 2])],
    ),
    "top_k": (recipe("top_k", k=20, activation="sigmoid"), [floats(3, 300)]),
    "sample": (recipe("sample", k=20, p=0.9), [floats(3, 300), uniform(3)]),
    "retrieve": (recipe("retrieve", metric="cosine"), [floats(3, 8), floats(50, 8, seed=1)]),
}


@pytest.mark.parametrize("name", RUNS)
def test_runs_under_the_simulator(name, tmp_path):
    write, arrays = RUNS[name]
    model = build(write, 17, arrays, False)
    model.save(tmp_path / "model.onnx")
    command = ["run", tmp_path / "model.onnx", "--data", write_data(tmp_path, "input", arrays)]

    # Loading and tearing down wait too, so a run's share is what a further one adds.
    once = simulated_counters(*command)
    twice = simulated_counters(*command, "--repeat", 2, "--output-dir", tmp_path)
    assert twice["host_syncs"] - once["host_syncs"] == 1
    assert 0 < twice["launches"] - once["launches"] <= MOST_LAUNCHES

    feeds = {f"x{n}": array for n, array in enumerate(arrays)}
    assert_outputs(read_outputs(tmp_path), winnow.InferenceSession(model, "cpu").run(None, feeds))


def test_a_plan_writes_out_the_source_of_its_kernels(tmp_path):
    write, arrays = RUNS["top_k"]
    feeds = {f"x{n}": array for n, array in enumerate(arrays)}
    model = build(write, 17, arrays, True)
    winnow.plan(model, feeds, device="cuda", dump_kernels=tmp_path / "new", kernel_cache="")
    (source,) = (tmp_path / "new").iterdir()
    assert "topk_in_blocks" in source.read_text()
