import json
import shutil

import numpy as np
import pytest

from flesim.consumers.gluex.cuts import PAPER_CURVES
from flesim.consumers.gluex.features import features
from flesim.experiments.gluex.models import load_identifier, models_in
from flesim.experiments.gluex.scores import Scores
from flesim.stream.data.gluex import CLASSES, FEATURES, NO_ID, SHOWER_FEATURES
from flesim.stream.errors import BadInput
from flesim.studies.pid import commands
from flesim.studies.pid.commands import run_study
from flesim.studies.pid.dataset import SPLITS, check_apart, read_split
from flesim.studies.pid.recipes import TrainingBudget
from flesim.studies.pid.report import layers_of
from flesim.studies.pid.training import fit_curves, misplaced
from tests.support.gluex_samples import split

EVENTS = {"training": 120, "validation": 40, "test": 150}
BUDGET = TrainingBudget(trials=2, search_events=60, search_steps=4, epochs=12, rounds=6)
OPTIONS = {"seed": 3, "threads": 1}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    out = tmp_path_factory.mktemp("study")
    run_study(out, EVENTS, BUDGET, 12, resume=False, command="a test", **OPTIONS)
    return out


def test_the_study_writes_its_figures_beside_the_papers(study):
    results = json.loads((study / "results.json").read_text())
    assert results["charged_mean_accuracy"].keys() == {"cuts", "cuts_fitted", "paper", "mlp", "bdt"}
    assert results["neutral_mean_accuracy"].keys() == {"paper", "mlp", "bdt"}
    assert results["charged_mean_accuracy"]["bdt"] > results["charged_mean_accuracy"]["cuts"] > 0.6
    assert {counts["accepted"] for counts in results["selection"].values()} == {sum(EVENTS.values())}
    assert [len(results["shap"]["top_features"][name]) for name in CLASSES] == [5] * len(CLASSES)
    report = (study / "report.html").read_text()
    assert all(text in report for text in ("neither reproduce nor beat", "Cuts in the paper", "73.8", "SHAP values"))


def test_no_event_is_on_both_sides_of_a_split(study):
    splits = [read_split(study / "data", name) for name in SPLITS]
    times = [each.rows["xShower"][each.rows.starts] + 1j * each.rows["tShower"][each.rows.starts] for each in splits]
    assert len(np.unique(np.concatenate(times))) == sum(map(len, times))
    assert len(splits[0].true_hypotheses().rows) == len(splits[0].rows) > 0.98 * 13 * EVENTS["training"]
    assert np.unique(splits[2].pdg[splits[2].rows.starts], return_counts=True)[1].tolist() == [EVENTS["test"]] * 13


def test_a_data_set_whose_splits_overlap_is_refused(study, tmp_path):
    for name in ("validation", "test"):
        shutil.copy(study / "data" / "test.parquet", tmp_path / f"{name}.parquet")
    with pytest.raises(BadInput, match="among both the validation and the test events"):
        check_apart(tmp_path, required=["test"])
    with pytest.raises(BadInput, match=r"there is no .*training\.parquet"):
        check_apart(tmp_path, required=SPLITS)


@pytest.mark.parametrize("method", ["mlp", "bdt"])
@pytest.mark.parametrize(("kind", "names"), [("charged", CLASSES[:8]), ("neutral", CLASSES[8:])])
def test_shap_values_add_up_to_the_output(study, method, kind, names):
    model = getattr(load_identifier(models_in(study / "models")[method]), kind)
    for name in names:
        with np.load(study / "shap" / f"{method}_{name}.npz") as stored:
            np.testing.assert_allclose(stored["base"] + stored["values"].sum(axis=1), stored["output"], atol=1e-3)
            assert tuple(stored["features"]) == model.features and stored["values"].any()


def test_the_papers_recipe_has_its_inputs_and_no_more(study):
    identifier = load_identifier(models_in(study / "models")["paper"])
    assert (identifier.charged.features, identifier.neutral.features) == (FEATURES, SHOWER_FEATURES)
    assert identifier.charged.card.recipe["standardise"] is False
    rows = features(split().of_kind("charged").rows.take(slice(50)), FEATURES)
    filled = {name: np.nan_to_num(rows[name], nan=identifier.charged.card.recipe["null_values"][name]) for name in rows}
    assert np.array_equal(identifier.charged.predict(rows), identifier.charged.predict(filled))


def test_a_broken_training_resumes_to_the_same_models(study, tmp_path):
    commands.train(study / "data", tmp_path, BUDGET, ["bdt"], resume=False, **OPTIONS)
    unbroken = (tmp_path / "gluex_neutral_bdt.zip").read_bytes()
    (tmp_path / "gluex_neutral_bdt.zip").unlink()
    shutil.rmtree(tmp_path / "search" / "neutral_bdt" / "trial-1")
    with pytest.raises(BadInput, match="continue it with --resume"):
        commands.train(study / "data", tmp_path, BUDGET, ["bdt"], resume=False, **OPTIONS)
    with pytest.raises(BadInput, match="begun with seed = 3"):
        commands.train(study / "data", tmp_path, BUDGET, ["bdt"], seed=4, threads=1, resume=True)
    commands.train(study / "data", tmp_path, BUDGET, ["bdt"], resume=True, **OPTIONS)
    assert (tmp_path / "gluex_neutral_bdt.zip").read_bytes() == unbroken
    here, there = (load_identifier(models_in(folder)["bdt"]) for folder in (tmp_path, study / "models"))
    assert here.charged.payload == there.charged.payload


def test_fitted_curves_beat_the_papers_on_other_tracks():
    half = split().rows["event"] < 30_000
    other = split().take(~half).of_kind("charged").true_hypotheses().rows
    other = other.take(~np.isnan(other["dEdxCDC"]))
    fitted, paper = (
        misplaced(curves, np.abs(other["hypothesis"]), other.p, other["dEdxCDC"])
        for curves in (fit_curves(split().take(half)), PAPER_CURVES)
    )
    assert fitted < paper - 0.02


def test_purity_leaves_out_no_id_and_precision_goes_by_column():
    confusion = np.zeros((11, 12), np.int64)
    confusion[0, [0, 2, NO_ID]], confusion[2, [0, 2]] = (6, 2, 2), (4, 16)
    scores = Scores(confusion)
    assert (scores.accuracy, scores.no_id) == ({"p": 0.6, "K+": 0.8}, {"p": 0.2, "K+": 0})
    assert (scores.purity, scores.precision) == ({"p": 0.75, "K+": 0.8}, {"p": 0.6, "K+": 16 / 18})
    assert (scores.mean_accuracy("charged"), scores.mean_accuracy("neutral")) == (pytest.approx(0.7), None)


def test_violin_layers_go_by_rank():
    assert layers_of(np.array([40, 10, np.nan, 30, 20])).tolist() == [3, 0, 4, 2, 1]
    assert layers_of(np.array([np.nan, np.nan])).tolist() == [4, 4]
