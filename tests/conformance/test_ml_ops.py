"""The ai.onnx.ml, text and sequence ops, against onnxruntime on models built here."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from programs import winnow

ML = "ai.onnx.ml"
random = np.random.default_rng(7)
X = random.normal(size=(40, 4)).astype(np.float32)
# Whole numbers meet thresholds exactly.
WHOLE = random.integers(-2, 3, size=(40, 4))
HOLES = np.where(random.random((40, 4)) < 0.2, np.nan, WHOLE).astype(np.float32)
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
TESTS = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]


def reals(count, low=-1, high=1):
    return random.uniform(low, high, count).tolist()


def texts(*values):
    return np.array(values, dtype=object)


def tensor(values, dtype):
    return numpy_helper.from_array(np.array(values, dtype=dtype))


def map_proto(entries):
    """numpy_helper.from_dict takes no string keys."""
    values = numpy_helper.from_list(list(entries.values()))
    if all(isinstance(key, str) for key in entries):
        keys = [key.encode() for key in entries]
        return onnx.MapProto(key_type=onnx.TensorProto.STRING, string_keys=keys, values=values)
    return onnx.MapProto(key_type=onnx.TensorProto.INT64, keys=entries, values=values)


def type_of(value):
    if isinstance(value, list):
        return helper.make_sequence_type_proto(type_of(value[0]))
    if isinstance(value, dict):
        entries = map_proto(value)
        element = helper.make_tensor_type_proto(entries.values.tensor_values[0].data_type, [])
        return helper.make_map_type_proto(entries.key_type, element)
    element = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_type_proto(element, [None] * value.ndim)


def to_proto(value):
    if not isinstance(value, list):
        return map_proto(value) if isinstance(value, dict) else numpy_helper.from_array(value)
    if isinstance(value[0], dict):
        return onnx.SequenceProto(
            elem_type=onnx.SequenceProto.MAP, map_values=map(map_proto, value)
        )
    return numpy_helper.from_list(value)


def mapping(entries, dtype):
    return {key: np.array(value, dtype=dtype) for key, value in entries.items()}


class Case:
    def __init__(self, op, *inputs, domain=ML, opset=3, outputs=1, **attributes):
        self.inputs = {f"x{n}": value for n, value in enumerate(inputs)}
        results = [f"y{n}" for n in range(outputs)]
        graph = helper.make_graph(
            [helper.make_node(op, list(self.inputs), results, domain=domain, **attributes)],
            op,
            [helper.make_value_info(name, type_of(value)) for name, value in self.inputs.items()],
            [onnx.ValueInfoProto(name=name) for name in results],
        )
        imports = [helper.make_opsetid(*entry) for entry in {"": 21, domain: opset}.items()]
        self.model = helper.make_model(graph, opset_imports=imports, ir_version=10)

    def peer_outputs(self):
        session = onnxruntime.InferenceSession(self.model.SerializeToString())
        feeds = {
            name: {k: v.item() for k, v in value.items()} if isinstance(value, dict) else value
            for name, value in self.inputs.items()
        }
        return [
            [mapping(item, np.float32) if isinstance(item, dict) else item for item in output]
            if isinstance(output, list)
            else output
            for output in session.run(None, feeds)
        ]

    def write(self, folder, outputs=()):
        data = folder / "test_data_set_0"
        data.mkdir(parents=True)
        for declared, value in zip(self.model.graph.output, outputs, strict=False):
            declared.type.CopyFrom(type_of(value))
        onnx.save(self.model, folder / "model.onnx")
        for prefix, values in [("input", self.inputs.values()), ("output", outputs)]:
            for n, value in enumerate(values):
                (data / f"{prefix}_{n}.pb").write_bytes(to_proto(value).SerializeToString())
        return data


def standard(op, *inputs, **attributes):
    return Case(op, *inputs, domain="", opset=21, **attributes)


def listed_trees(prefix, targets, low=-1, high=1, trees=5):
    """Full trees of three levels of branches, with a weight in each leaf for each target."""
    nodes = [(tree, node) for tree in range(trees) for node in range(15)]
    weights = [(tree, node, target) for tree, node in nodes if node >= 7 for target in targets]
    return {
        "nodes_treeids": [tree for tree, _ in nodes],
        "nodes_nodeids": [node for _, node in nodes],
        "nodes_modes": [TESTS[(tree + node) % 6] if node < 7 else "LEAF" for tree, node in nodes],
        "nodes_featureids": random.integers(0, 4, len(nodes)).tolist(),
        "nodes_values": random.integers(-1, 2, len(nodes)).astype(float).tolist(),
        "nodes_missing_value_tracks_true": random.integers(0, 2, len(nodes)).tolist(),
        "nodes_truenodeids": [2 * node + 1 if node < 7 else 0 for _, node in nodes],
        "nodes_falsenodeids": [2 * node + 2 if node < 7 else 0 for _, node in nodes],
        f"{prefix}_treeids": [weight[0] for weight in weights],
        f"{prefix}_nodeids": [weight[1] for weight in weights],
        f"{prefix}_ids": [weight[2] for weight in weights],
        f"{prefix}_weights": reals(len(weights), low, high),
    }


def regressor(x=HOLES, **changes):
    attributes = listed_trees("target", [0, 1]) | {"n_targets": 2} | changes
    return Case("TreeEnsembleRegressor", x, **attributes)


def indexed_trees(dtype=np.float32, **changes):
    attributes = {
        "tree_roots": [0, 2],
        "nodes_modes": tensor([6, 1, 2], np.uint8),
        "nodes_featureids": [0, 1, 3],
        "nodes_splits": tensor([0, 1, 0], dtype),
        "nodes_truenodeids": [1, 0, 3],
        "nodes_trueleafs": [0, 1, 1],
        "nodes_falsenodeids": [2, 1, 4],
        "nodes_falseleafs": [1, 1, 1],
        "nodes_missing_value_tracks_true": [0, 1, 0],
        "membership_values": tensor([2, -1, np.nan], dtype),
        "leaf_targetids": [0, 1, 1, 0, 1],
        "leaf_weights": tensor(reals(5), dtype),
        "n_targets": 2,
    }
    return Case("TreeEnsemble", HOLES.astype(dtype), opset=5, **attributes | changes)


def tree_cases():
    for number, aggregate in enumerate(["AVERAGE", "SUM", "MIN", "MAX"]):
        yield regressor(aggregate_function=aggregate, base_values=reals(2))
        yield indexed_trees(aggregate_function=number)
    yield indexed_trees(post_transform=3)
    yield indexed_trees(np.float64)
    yield regressor(opset=1)
    yield regressor(post_transform="PROBIT", target_weights=reals(80, 0.05, 0.15))
    as_tensors = listed_trees("target", [0])
    for name in ["nodes_values", "target_weights"]:
        as_tensors[f"{name}_as_tensor"] = tensor(as_tensors.pop(name), np.float64)
    yield Case("TreeEnsembleRegressor", HOLES.astype(np.float64), n_targets=1, **as_tensors)

    def classifier(x, **attributes):
        return Case("TreeEnsembleClassifier", x, outputs=2, **attributes)

    for transform in TRANSFORMS:
        three = listed_trees("class", [0, 1, 2]) | {"classlabels_strings": ["a", "b", "c"]}
        yield classifier(HOLES, post_transform=transform, base_values=reals(3), **three)
    # Two classes with one score, as boosted trees are exported.
    two = {"classlabels_int64s": [3, 8]}
    for transform in ["NONE", "LOGISTIC"]:
        boosted = listed_trees("class", [0]) | {"base_values": [0.1], "post_transform": transform}
        yield classifier(HOLES, **boosted, **two)


def linear_cases():
    for transform in TRANSFORMS:
        three = {"coefficients": reals(12), "intercepts": reals(3), "post_transform": transform}
        yield Case("LinearRegressor", X, targets=3, **three)
        yield Case("LinearClassifier", WHOLE, outputs=2, classlabels_ints=[5, 6, 7], **three)
    yield Case("LinearRegressor", X[0], coefficients=reals(4))
    one_row = {"coefficients": reals(4), "intercepts": [0.1], "classlabels_strings": ["n", "y"]}
    yield Case("LinearClassifier", X.astype(np.float64), outputs=2, **one_row)


def svm_cases():
    for kernel in ["LINEAR", "POLY", "RBF", "SIGMOID"]:
        machine = {"kernel_type": kernel, "kernel_params": [0.3, 0.5, 3.0]}
        vectors = {"support_vectors": reals(20), "coefficients": reals(5), "rho": [0.2]}
        yield Case("SVMRegressor", X, n_supports=5, **machine, **vectors)
        yield Case("SVMRegressor", X, n_supports=5, one_class=1, **machine, **vectors)
        for per_class in [[2, 3], [1, 3, 2, 2]]:
            classes, count = len(per_class), sum(per_class)
            pairs = classes * (classes - 1) // 2
            attributes = machine | {
                "classlabels_ints": list(range(10, 10 + classes)),
                "vectors_per_class": per_class,
                "support_vectors": reals(4 * count),
                "coefficients": reals((classes - 1) * count),
                "rho": reals(pairs),
            }
            platt = {"prob_a": reals(pairs, -2, -1), "prob_b": reals(pairs)}
            yield Case("SVMClassifier", X, outputs=2, **attributes)
            yield Case("SVMClassifier", X, outputs=2, **attributes, **platt)
    flat = {"rho": [0.2], "kernel_params": [0.0, 0.0, 0.0]}
    yield Case("SVMRegressor", X, n_supports=0, coefficients=reals(4), **flat)
    labels = {"classlabels_strings": ["a", "b", "c"]}
    yield Case("SVMClassifier", X, outputs=2, coefficients=reals(12), **labels, **flat)


def feature_cases():
    for x in [X, X.astype(np.float64), WHOLE, WHOLE.astype(np.int32)]:
        yield Case("Scaler", x, offset=reals(4), scale=reals(4))
        yield Case("ArrayFeatureExtractor", x, np.array([3, 0, 3]))
        yield Case("FeatureVectorizer", x, x, inputdimensions=[3, 6])
    for norm in ["MAX", "L1", "L2"]:
        yield Case("Normalizer", np.vstack([X, np.zeros_like(X)]), norm=norm)
    yield Case("Scaler", X[0], offset=[1.0], scale=[2.0])
    yield Case("ArrayFeatureExtractor", texts("a", "b"), np.array([[1], [0]]))
    yield Case("Binarizer", WHOLE.astype(np.float32), threshold=1.0)
    yield Case("Imputer", HOLES, imputed_value_floats=reals(4), replaced_value_float=np.nan)
    yield Case("Imputer", WHOLE, imputed_value_int64s=[9], replaced_value_int64=-1)


def encoder_cases():
    words = texts("b", "?", "a", "")
    for x in [words, WHOLE]:
        yield Case("CategoryMapper", x, cats_strings=["a", "b"], cats_int64s=[2, -1])
        yield Case("LabelEncoder", x, opset=1, classes_strings=["a", "b"], default_int64=7)
    yield Case("LabelEncoder", words, opset=2, keys_strings=["a", ""], values_floats=[1.5, 2.5])
    yield Case(
        "LabelEncoder", HOLES, opset=4, keys_floats=[np.nan, -0.0], values_strings=["n", "z"]
    )
    yield Case(
        "LabelEncoder",
        words,
        opset=4,
        keys_strings=["a", "b"],
        values_tensor=tensor([4, 5], np.int16),
        default_tensor=tensor([9], np.int16),
    )
    yield Case("OneHotEncoder", words, cats_strings=["a", "b"])
    yield Case("OneHotEncoder", X, cats_int64s=[1, 0, -1])
    yield Case("ZipMap", X[:3], classlabels_strings=["a", "b", "c", "d"])
    yield Case("ZipMap", X[0], classlabels_int64s=[1, 2, 5, 9])
    by_word = mapping({"b": 1.5, "z": 2}, np.float32)
    by_number = mapping({4: 1.5, 1: -2.75}, np.float32)
    yield Case("DictVectorizer", by_word, string_vocabulary=["a", "b"])
    yield Case("DictVectorizer", by_number, int64_vocabulary=[4, 0, 1])
    for target in ["TO_FLOAT", "TO_STRING", "TO_INT64"]:
        yield Case("CastMap", by_number, cast_to=target)
    yield Case("CastMap", by_number, map_form="SPARSE", max_map=6)


def text_cases():
    keys = texts("", "a", "ab", "abc", "abcd", "grüße aus köln")
    for x in [keys, WHOLE, WHOLE.astype(np.int32), X]:
        for positive in [0, 1]:
            yield Case(
                "MurmurHash3", x, domain="com.microsoft", opset=1, seed=42, positive=positive
            )
    yield standard("StringConcat", keys.reshape(3, 2), texts("x", "y", "z").reshape(3, 1))
    yield standard("RegexFullMatch", keys, pattern=r"a.?|\pL+( \pL+)+")
    lines = texts("a,b,,c", ",", "one", "x  y z")
    yield standard("StringSplit", lines, outputs=2, delimiter=",", maxsplit=2)
    yield standard("StringSplit", lines, outputs=2)
    for mode, shortest, skip in [("TF", 1, 0), ("IDF", 2, 1), ("TFIDF", 1, 2)]:
        yield standard(
            "TfIdfVectorizer",
            random.integers(0, 3, size=(5, 30)),
            mode=mode,
            min_gram_length=shortest,
            max_gram_length=3,
            max_skip_count=skip,
            pool_int64s=[0, 2, 0, 1, 2, 2, 0, 1, 2],
            ngram_counts=[0, 2, 6],
            ngram_indexes=[4, 0, 2, 1, 3],
            weights=reals(5),
        )


def sequence_cases():
    items = [X[:2], X[2:4], X[4:6]]
    yield standard("SequenceInsert", items, X[:1], np.array(-1))
    yield standard("SequenceErase", items)
    yield standard("SequenceAt", items, np.array(-3))
    yield standard("ConcatFromSequence", items, axis=-1, new_axis=1)
    yield standard("SplitToSequence", X, np.array(3), axis=1)
    yield standard("SplitToSequence", X, axis=-1, keepdims=0)


def name_of(value):
    return value.model.graph.name if isinstance(value, Case) else ""


FAMILIES = [tree_cases, linear_cases, svm_cases, feature_cases, encoder_cases, text_cases]
CASES = [case for family in [*FAMILIES, sequence_cases] for case in family()]


def expect_outputs(case, outputs, folder, atol="1e-5"):
    case.write(folder, outputs)
    result = winnow("test", folder, "--rtol", "1e-4", "--atol", atol, device="cpu")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "1 passed" in result.stdout


@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_matches_onnxruntime(case, tmp_path):
    # onnxruntime only approximates the probit function.
    is_probit = any(entry.s == b"PROBIT" for entry in case.model.graph.node[0].attribute)
    expect_outputs(case, case.peer_outputs(), tmp_path, "1e-3" if is_probit else "1e-5")


def test_tree_ensemble_numbers_its_transforms_as_the_spec_does(tmp_path):
    """onnxruntime 1.26 swaps these two."""
    weights = {"leaf_weights": tensor(reals(5), np.float32)}
    powers = np.exp(indexed_trees(**weights).peer_outputs()[0])
    softmax, logistic = powers / powers.sum(axis=1, keepdims=True), powers / (1 + powers)
    for number, scores in [(1, softmax), (2, logistic)]:
        case = indexed_trees(post_transform=number, **weights)
        expect_outputs(case, [scores], tmp_path / str(number))


def test_a_random_forest_of_two_classes_gives_probabilities(tmp_path):
    """onnxruntime 1.26 gives the first class a negative score, so ONNX's reference is the peer."""
    trees = listed_trees("class", [0], 0, 0.2)
    case = Case("TreeEnsembleClassifier", WHOLE, outputs=2, classlabels_int64s=[3, 8], **trees)
    expect_outputs(case, ReferenceEvaluator(case.model).run(None, case.inputs), tmp_path)


def test_every_ml_op_is_compared():
    schemas = onnx.defs.get_all_schemas()
    assert {schema.name for schema in schemas if schema.domain == ML} <= set(map(name_of, CASES))


def test_changes_case_with_no_locale(tmp_path):
    words = texts("Köln", "ÜBER", "привет")
    case = standard("StringNormalizer", words, case_change_action="UPPER", stopwords=["über"])
    expect_outputs(case, [texts("KÖLN", "ПРИВЕТ")], tmp_path)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (regressor(nodes_truenodeids=[0] * 75), "form a cycle"),
        (regressor(nodes_truenodeids=[99] * 75), "has no node 99"),
        (regressor(nodes_featureids=[4] * 75), "test 5 features, but the input has 4"),
        (regressor(n_targets=1), "adds to target 1 of 1"),
        (regressor(nodes_values=[0.0]), "nodes_values has 1 entries, but needs 75"),
        (indexed_trees(nodes_truenodeids=[1, 0, 5]), "leaf 5 of 5"),
        (Case("LinearRegressor", X, coefficients=reals(3)), "has 3 entries, but needs 4"),
        (Case("ArrayFeatureExtractor", X, np.array([4])), "index 4"),
        (Case("OneHotEncoder", texts("c"), cats_strings=["a"], zeros=0), '"c" at position 0'),
        (standard("RegexFullMatch", texts("a"), pattern="(a"), '"(a" is not valid'),
        (standard("SequenceAt", [X], np.array(1)), "position 1 is out of range"),
        (standard("SplitToSequence", X, np.array(0)), "split 0 is not positive"),
    ],
    ids=name_of,
)
def test_names_what_is_wrong(case, message, tmp_path):
    data = case.write(tmp_path)
    result = winnow("run", tmp_path / "model.onnx", "--data", data, device="cpu")
    assert result.returncode == 2
    assert message in result.stderr
