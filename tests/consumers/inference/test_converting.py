import numpy as np
import onnx
import pandas
import pytest

import flesim
from flesim.consumers.inference import converting
from flesim.consumers.inference.forest import Forest
from flesim.stream.errors import BadInput, FlesimError

torch, xgboost = (pytest.importorskip(name, reason="it needs the train extra") for name in ("torch", "xgboost"))
pytest.importorskip("skl2onnx", reason="it needs the export extra")

import lightgbm  # noqa: E402
from sklearn import compose, ensemble, linear_model, pipeline, preprocessing, svm  # noqa: E402

NAMES = ["chi2_geo", "pt", "tof_m2_pos"]
RANDOM = np.random.default_rng(1)
ROWS = RANDOM.lognormal(0, 1, (1500, 3)).astype(np.float32)
ROWS[:, 1] = 1 + RANDOM.integers(0, 8, len(ROWS)) * np.finfo(np.float32).eps  # A cut lies between neighbouring floats
TRUE = np.log(ROWS[:, 0]) + (ROWS[:, 1].view(np.int32) & 1) + RANDOM.normal(0, 0.5, len(ROWS)) > 0.5
ROWS[::7, 2] = np.nan
FRAME = pandas.DataFrame(ROWS, columns=NAMES)
WORDS = np.where(TRUE, "signal", np.where(ROWS[:, 0] < 0.5, "ghost", "unrelated"))
SMALL = {"n_estimators": 8, "n_jobs": 1}

TRAINED = {
    "LightGBM": lambda: lightgbm.LGBMClassifier(**SMALL, verbose=-1).fit(FRAME, TRUE),
    "LightGBM, three classes": lambda: lightgbm.LGBMClassifier(**SMALL, verbose=-1).fit(FRAME, WORDS),
    "XGBoost, stopped early": lambda: xgboost.XGBClassifier(early_stopping_rounds=2, n_jobs=1).fit(
        FRAME[:700], TRUE[:700], eval_set=[(FRAME[700:], TRUE[700:])], verbose=False
    ),
    "boosted histograms": lambda: ensemble.HistGradientBoostingClassifier(max_iter=8).fit(FRAME, TRUE),
    "a pipeline by names": lambda: pipeline.make_pipeline(
        compose.make_column_transformer((preprocessing.StandardScaler(), ["chi2_geo"]), ("passthrough", NAMES[1:])),
        ensemble.HistGradientBoostingClassifier(max_iter=8),
    ).fit(FRAME, WORDS),
}


def scores(path):
    return flesim.load_model(path).score(dict(zip(NAMES, ROWS.T, strict=True)))


@pytest.mark.parametrize("kind", TRAINED)
def test_a_saved_classifier_gives_its_library_s_scores(tmp_path, kind):
    trained = TRAINED[kind]()
    path = flesim.save_model(trained, tmp_path / "m.zip", threshold=0.8, channel="lambda")
    np.testing.assert_allclose(scores(path), trained.predict_proba(FRAME)[:, 1], atol=1e-5)
    model = flesim.load_model(path)
    assert (model.threshold, model.card.channel) == (0.8, "lambda") and model.card.parity < 1e-5
    assert isinstance(model.evaluator, Forest) == ("pipeline" not in kind)


def test_a_torch_network_of_logits_is_saved_in_evaluation_mode_and_left_as_it_was(tmp_path):
    torch.manual_seed(1)
    layers = torch.nn.Linear(2, 8), torch.nn.Dropout(), torch.nn.ReLU(), torch.nn.Linear(8, 1), torch.nn.Flatten(0)
    network = torch.nn.Sequential(*layers)
    path = flesim.save_model(network, tmp_path / "m.zip", NAMES[:2])
    assert network.training and b".py" not in flesim.load_model(path).payload
    expected = network.eval()(torch.from_numpy(ROWS[:, :2])).sigmoid().detach()
    np.testing.assert_allclose(scores(path), expected, atol=1e-5)


def one_row_at_a_time(shape):
    steps = [("Reshape", ["x", "shape"], "row"), ("MatMul", ["row", "weights"], "logit"), ("Sigmoid", ["logit"], "p")]
    constants = {"shape": np.array(shape), "weights": np.float32([[0.5], [-1]])}
    ports = (onnx.helper.make_tensor_value_info(name, 1, sizes) for name, sizes in (("x", [1, 2]), ("p", None)))
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(kind, inputs, [output]) for kind, inputs, output in steps],
        "fixed",
        *([port] for port in ports),
        [onnx.numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=9)


def test_a_fixed_batch_is_freed_where_the_scores_stay_the_same(tmp_path):
    expected = 1 / (1 + np.exp(ROWS[:, 1] - 0.5 * ROWS[:, 0]))
    onnx.save(one_row_at_a_time([1, -1]), tmp_path / "m.onnx")
    path = flesim.save_model(tmp_path / "m.onnx", tmp_path / "m.zip", NAMES[:2])
    assert flesim.load_model(path).evaluator.fixed_rows is None
    np.testing.assert_allclose(scores(path), expected, atol=1e-6)
    with pytest.warns(UserWarning, match="takes its rows 1 at a time"):
        path = flesim.save_model(one_row_at_a_time([2]), tmp_path / "stuck.zip", NAMES[:2])
    np.testing.assert_allclose(scores(path), expected, atol=1e-6)


def test_nothing_is_written_for_what_would_score_wrongly(tmp_path, monkeypatch):
    plain, trees = linear_model.LogisticRegression().fit(ROWS[:, :2], TRUE), TRAINED["LightGBM"]()
    for model, arguments, cause in [
        (object(), {"features": NAMES}, "must be a classifier"),
        (plain, {}, "does not name its inputs"),
        (plain, {"features": NAMES}, "takes 2 features"),
        (plain, {"features": NAMES[1:]}, "NaN"),
        (plain, {"features": NAMES[:2], "threshold": 1.5}, "threshold"),
        (trees, {"features": NAMES[::-1]}, "in that order"),
        (trees, {"example": FRAME[["pt"]]}, "example lacks chi2_geo"),
        (svm.LinearSVC(), {"features": NAMES}, "no predict_proba"),
        (linear_model.LogisticRegression(), {"features": NAMES}, "not fitted"),
        (linear_model.LogisticRegression().fit(ROWS[:, :2], TRUE + 1), {"features": NAMES[:2]}, "as `classes`"),
    ]:
        with pytest.raises(BadInput, match=cause):
            flesim.save_model(model, tmp_path / "m.zip", **arguments)
    monkeypatch.setattr(converting, "_rounded_down", lambda cuts: np.asarray(cuts, float))
    with pytest.raises(FlesimError, match="differs from the library's"):
        flesim.save_model(trees, tmp_path / "m.zip", example=FRAME)
    assert not list(tmp_path.iterdir())
