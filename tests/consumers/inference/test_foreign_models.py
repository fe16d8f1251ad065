"""Files that users made themselves, with XGBoost or any exporter to ONNX."""

import contextlib
import json

import numpy as np
import onnx
import pyarrow.parquet as pq
import pytest
import xgboost
from onnx import TensorProto, helper, numpy_helper
from scipy.special import expit

from flesim.consumers.inference.model import load_model
from flesim.stream.errors import BadInput
from tests.support.ml_samples import blobs


def boosted(classes=2, rounds=6, named=True, rows=3000, **parameters):
    samples = blobs(rows, classes)
    labels = np.where(np.arange(rows) % 3, samples.labels, 0)  # noisy, for deep trees, and unbalanced
    objective = (
        {"objective": "binary:logistic"} if classes == 2 else {"objective": "multi:softprob", "num_class": classes}
    )
    matrix = xgboost.DMatrix(samples.matrix(), labels, feature_names=list(samples.features) if named else None)
    return xgboost.train(objective | {"nthread": 1} | parameters, matrix, rounds)


@pytest.mark.parametrize("suffix", ["json", "ubj"])
@pytest.mark.parametrize(
    "parameters",
    [
        {"max_depth": 1},
        {"max_depth": 6},
        {"max_depth": 15, "min_child_weight": 0, "classes": 5},
        {"max_depth": 0, "grow_policy": "lossguide", "max_leaves": 40},
        {"max_depth": 5, "gamma": 5, "tree_method": "exact"},
        {"gamma": 1e9},
        {"num_parallel_tree": 3, "subsample": 0.5, "classes": 3},
        {"booster": "dart", "rate_drop": 0.4},
        {"booster": "dart", "rate_drop": 0.4, "classes": 3},
        {"objective": "reg:logistic", "base_score": 0.2},
    ],
    ids=str,
)
def test_trees_give_what_xgboost_gives(tmp_path, suffix, parameters):
    booster = boosted(**parameters)
    booster.save_model(path := tmp_path / f"own.{suffix}")
    rows = blobs(3000, parameters.get("classes", 2))  # the training rows, many of which lie exactly on a cut
    rows.columns["noise"][::7] = np.nan
    expected = booster.inplace_predict(rows.matrix(), validate_features=False).reshape(len(rows), -1)
    np.testing.assert_allclose(load_model(path).predict(rows.columns)[:, -expected.shape[1] :], expected, atol=1e-6)


def test_a_classifier_that_stopped_early_uses_its_best_trees(tmp_path):
    training, validation = blobs(300), blobs(300, seed=1)
    classifier = xgboost.XGBClassifier(n_estimators=60, learning_rate=1, early_stopping_rounds=10, n_jobs=1)
    classifier.fit(
        training.matrix(), training.labels, eval_set=[(validation.matrix(), validation.labels)], verbose=False
    )
    expected = classifier.predict_proba(validation.matrix())
    classifier.get_booster().feature_names = list(training.features)
    classifier.save_model(tmp_path / "own.json")
    np.testing.assert_allclose(load_model(tmp_path / "own.json").predict(validation.columns), expected, atol=1e-6)


def edited(path, booster, edit):
    """The model of a file whose `learner` is rearranged as another version of XGBoost has it."""
    document = json.loads(booster.save_raw("json"))
    edit(document["learner"])
    path.write_text(json.dumps(document))
    return load_model(path)


@pytest.mark.parametrize("place", ["beside the model", "in the model"])
def test_dart_that_calls_itself_gbtree_keeps_its_weights(tmp_path, place):
    def edit(learner):
        old = learner["gradient_booster"]
        weights = old.pop("weight_drop", None) or old["model"].pop("weight_drop")
        new = learner["gradient_booster"] = old.get("gbtree", old)
        (new if place == "beside the model" else new["model"])["weight_drop"] = weights

    booster, rows = boosted(booster="dart", rate_drop=0.5, rows=300), blobs(300)
    expected = booster.inplace_predict(rows.matrix(), validate_features=False)
    np.testing.assert_allclose(edited(tmp_path / "m", booster, edit).score(rows.columns), expected, atol=1e-6)


@pytest.mark.parametrize("version", ["1.5", "1.7"])
@pytest.mark.parametrize(("classes", "parallel"), [(2, 1), (2, 3), (3, 2)])
def test_an_old_classifier_uses_its_best_rounds(tmp_path, version, classes, parallel):
    def edit(learner):
        learner["attributes"] = {"best_iteration": "2", "best_ntree_limit": str(3 * parallel), "scikit_learn": "{}"}
        model = learner["gradient_booster"]["model"]
        del model["iteration_indptr"]
        if version == "1.5":
            del model["gbtree_model_param"]["num_parallel_tree"]

    booster, rows = boosted(classes, rows=300, num_parallel_tree=parallel, subsample=0.5), blobs(300, classes)
    expected = booster.inplace_predict(rows.matrix(), iteration_range=(0, 3), validate_features=False).reshape(300, -1)
    predicted = edited(tmp_path / "m", booster, edit).predict(rows.columns)
    np.testing.assert_allclose(predicted[:, -expected.shape[1] :], expected, atol=1e-6)


@pytest.mark.parametrize("attribute", [{"scikit_learn": '{"missing": -999}'}, {"missing": "-999"}])
def test_a_value_that_the_file_calls_missing_is_so(tmp_path, attribute):
    booster, rows = boosted(rows=600), blobs(600)
    rows.columns["chi2"][::2] = -999
    expected = booster.inplace_predict(rows.matrix(), missing=-999, validate_features=False)
    assert np.abs(expected - booster.inplace_predict(rows.matrix(), validate_features=False)).max() > 0.1
    model = edited(tmp_path / "m", booster, lambda learner: learner.update(attributes=attribute))
    np.testing.assert_allclose(model.score(rows.columns), expected, atol=1e-6)


def test_an_old_classifiers_own_labels_are_read(tmp_path):
    attributes = {"scikit_learn": '{"classes_": ["lambda", "other"], "missing": NaN}'}
    model = edited(tmp_path / "m", boosted(rows=100), lambda learner: learner.update(attributes=attributes))
    assert model.classes == ("lambda", "other")


@pytest.mark.parametrize(
    ("name", "column"), [("xgboost-3.4-dart.ubj", "dart"), ("xgboost-1.7-classifier.json", "classifier")]
)
def test_files_of_other_versions_give_what_those_gave(reference_data, name, column):
    table = pq.read_table(reference_data / "faults" / "xgboost-probabilities.parquet")
    columns = {name: table[name].to_numpy() for name in table.column_names}
    np.testing.assert_allclose(load_model(reference_data / "faults" / name).score(columns), columns[column], atol=1e-6)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"named": False}, "does not name its features"),
        ({"objective": "reg:squarederror"}, "objective"),
        ({"objective": "binary:logitraw"}, "objective"),
        ({"booster": "gblinear"}, "gbtree or dart"),
        ({"classes": 3, "multi_strategy": "multi_output_tree"}, "vector leaves"),
    ],
)
def test_unusable_trees_are_refused(tmp_path, parameters, message):
    boosted(rows=100, **parameters).save_model(tmp_path / "own.json")
    with pytest.raises(BadInput, match=message):
        load_model(tmp_path / "own.json")


@pytest.mark.parametrize(
    ("table", "value"),
    [
        ("left_children", 0),
        ("left_children", 10**6),
        ("right_children", -5),
        ("split_indices", 4),
        ("split_indices", -1),
    ],
)
def test_indices_out_of_range_never_reach_the_kernel(tmp_path, table, value):
    document = json.loads(boosted(rows=200).save_raw("json"))
    document["learner"]["gradient_booster"]["model"]["trees"][0][table][0] = value
    (tmp_path / "own.json").write_text(json.dumps(document))
    with pytest.raises(BadInput, match="not a whole XGBoost model"):
        load_model(tmp_path / "own.json")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("encoding", ["json", "ubj"])
def test_a_damaged_file_is_refused_or_evaluated(tmp_path, encoding):
    content = boosted(rounds=2, rows=200, max_depth=3).save_raw(encoding)
    generator, columns, evaluated = np.random.default_rng(0), blobs(70).columns, 0
    for _ in range(300):
        damaged = bytearray(content)
        damaged[generator.integers(1, len(content))] = generator.choice([*b"0123456789-\0\1\x7f\xff"])
        (tmp_path / "own").write_bytes(damaged)
        with contextlib.suppress(BadInput):
            model = load_model(tmp_path / "own")
            assert model.predict(columns).shape == (70, 2)
            evaluated += 1
    assert 0 < evaluated < 300


WEIGHTS = np.array([[0.5], [-2.0]])


def logistic(path, inputs, metadata=None, last="Sigmoid", dtype=np.float32):
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    nodes = [
        helper.make_node("Concat", list(inputs), ["x"], axis=1),
        helper.make_node("MatMul", ["x", "w"], ["logit"]),
        helper.make_node(last, ["logit"], ["y"]),
        helper.make_node("ArgMax", ["y"], ["label"], axis=1),
    ]
    ports = [helper.make_tensor_value_info(name, kind, shape) for name, shape in inputs.items()]
    outputs = [
        helper.make_tensor_value_info("label", TensorProto.INT64, None),
        helper.make_tensor_value_info("y", kind, None),
    ]
    graph = helper.make_graph(nodes, "own", ports, outputs, [numpy_helper.from_array(WEIGHTS.astype(dtype), "w")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, metadata or {})
    onnx.save(model, path)
    return path


@pytest.mark.parametrize(
    "layout",
    [
        {"inputs": {"input": ["n", 2]}, "metadata": {"feature_names": "noise, mass"}},
        {"inputs": {"input": [None, 2]}, "metadata": {"feature_names": '["noise", "mass"]'}, "dtype": np.float64},
        {"inputs": {"input": [1, 2]}, "metadata": {"feature_names": "noise,mass"}},
        {"inputs": {"noise": ["n", 1], "mass": ["n", 1]}},
    ],
    ids=["matrix", "float64", "fixed batch", "an input each"],
)
def test_an_onnx_file_is_fed_by_name(tmp_path, layout):
    model, columns = load_model(logistic(tmp_path / "own.onnx", **layout)), blobs(600).columns
    np.testing.assert_allclose(model.score(columns), expit(0.5 * columns["noise"] - 2 * columns["mass"]), atol=1e-6)
    assert model.threshold == 0.5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "does not name its features"),
        ({"metadata": {"feature_names": "a,b,c"}}, "names 3 features, and takes 2"),
        ({"metadata": {"feature_names": "a,a"}}, "twice"),
        ({"metadata": {"feature_names": "a,b"}, "last": "Identity"}, "Sigmoid"),
    ],
)
def test_an_unusable_onnx_file_is_refused(tmp_path, arguments, message):
    with pytest.raises(BadInput, match=message):
        load_model(logistic(tmp_path / "own.onnx", {"input": ["n", 2]}, **arguments))


def test_a_nan_score_is_an_error_and_not_a_silent_rejection(tmp_path):
    model = load_model(logistic(tmp_path / "own.onnx", {"noise": ["n", 1], "m2": ["n", 1]}))
    with pytest.raises(BadInput, match="gave NaN"):
        model.score(blobs(50).columns)


def test_a_map_of_classes_as_scikit_learn_exports_it_is_read(tmp_path):
    nodes = [
        helper.make_node("Softmax", ["input"], ["chances"]),
        helper.make_node("ZipMap", ["chances"], ["output_probability"], domain="ai.onnx.ml", classlabels_int64s=[0, 1]),
    ]
    row = helper.make_map_type_proto(TensorProto.INT64, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    output = helper.make_value_info("output_probability", helper.make_sequence_type_proto(row))
    graph = helper.make_graph(
        nodes, "own", [helper.make_tensor_value_info("input", TensorProto.FLOAT, [None, 2])], [output]
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 1)]
    network = helper.make_model(graph, opset_imports=opsets, ir_version=8)
    helper.set_model_props(network, {"feature_names": "mass,noise", "threshold": "0.9"})
    onnx.save(network, tmp_path / "own.onnx")
    model, columns = load_model(tmp_path / "own.onnx"), blobs(70).columns
    np.testing.assert_allclose(model.score(columns), expit(columns["noise"] - columns["mass"]), atol=1e-6)
    assert model.threshold == 0.9
