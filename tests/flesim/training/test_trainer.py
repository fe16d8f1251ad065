import itertools
from dataclasses import replace

import numpy as np
import pytest

from flesim.analysis.values import confusion, threshold_keeping
from flesim.stream.errors import BadInput, FlesimError
from flesim.training import mlp
from flesim.training.explain import explain
from flesim.training.hyperband import hyperband
from flesim.training.mlp_graph import write_graph
from flesim.training.recipes import BdtRecipe, MlpRecipe
from flesim.training.samples import Samples
from flesim.training.trainer import train
from tests.support.ml_samples import blobs

MLP = MlpRecipe(
    hidden=(16, 16), activation="leaky_relu", epochs=8, batch_size=100, learning_rate=0.01, logarithms=("chi2",)
)
BDT = BdtRecipe(depth=3, rounds=24, rounds_per_step=3, learning_rate=0.3, subsample=0.8)
both_kinds = pytest.mark.parametrize("recipe", [MLP, BDT], ids=["mlp", "bdt"])


@both_kinds
@pytest.mark.parametrize("classes", [2, 3])
def test_it_learns_and_the_seed_fixes_the_file(recipe, classes):
    training, validation = blobs(classes=classes).split(0.25, seed=1)
    first, again, other = (train(recipe, training, validation, seed=seed) for seed in (1, 1, 2))
    best_possible = {2: 0.93, 3: 0.906}[classes]
    fresh = blobs(20_000, classes=classes, seed=5)
    assert np.mean(first.model.predict(fresh.columns).argmax(axis=1) == fresh.labels) > best_possible - 0.04
    assert first.model.card.parity < 1e-5
    assert first.model.payload == again.model.payload != other.model.payload


@both_kinds
def test_it_stops_early_on_the_given_metric_and_exports_the_best_step(recipe):
    values, seen = iter([0.1, 0.5, 0.505, 0.4, 0.9]), []

    def metric(probabilities):
        seen.append(probabilities)
        return next(values)

    validation = blobs(200, seed=1)
    trained = train(
        recipe.model_copy(update={"patience": 2, "min_delta": 0.01}), blobs(), validation, seed=1, metric=metric
    )
    assert (len(trained.history), trained.best.step) == (4, 3)
    np.testing.assert_allclose(trained.model.predict(validation.columns), seen[2], atol=1e-5)


@both_kinds
def test_weights_set_the_prior(recipe):
    labels = np.arange(2000) % 2
    samples = Samples({"chi2": np.ones(2000)}, labels, ("background", "signal"), weights=1 + 3.0 * labels)
    assert train(recipe, samples, samples, seed=1).model.score(samples.columns)[0] == pytest.approx(0.8, abs=0.03)


def test_null_values_stand_in_for_missing_ones():
    recipe = MlpRecipe(epochs=1, standardise=False, null_values={"m2": -5})
    model = train(recipe, blobs().with_features(["m2"]), blobs(100).with_features(["m2"]), seed=1).model
    missing, null, other = model.score({"m2": np.array([np.nan, -5, -6])})
    assert missing == null != other


def test_an_export_that_differs_from_its_source_fails(monkeypatch):
    write = write_graph
    monkeypatch.setattr(mlp, "write_graph", lambda *arguments: write(*arguments[:-1], slope=0.5))
    with pytest.raises(FlesimError, match="differs from the trained one"):
        train(MLP, blobs(), blobs(200), seed=1)


def test_decorrelation_flattens_the_background_across_the_nuisance():
    samples = blobs(6000)
    bins = np.where(samples.labels == 0, samples.columns["mass"] > 1.1, -1)
    samples = replace(samples, nuisance=bins)

    def ratio(strength):
        recipe = MLP.model_copy(update={"decorrelation": strength, "batch_size": 500, "epochs": 12})
        steps = itertools.count()  # as the metric, it keeps the last epoch
        scores = train(recipe, samples, samples, seed=1, metric=lambda _: next(steps)).model.score(samples.columns)
        return scores[bins == 1].mean() / scores[bins == 0].mean()

    assert ratio(0) > 4
    assert ratio(3) < 1.4


def test_a_split_parts_no_event_and_balance_is_exact():
    samples = blobs(classes=3)
    training, validation = samples.split(0.2, seed=1)
    assert (len(training), len(validation)) == (1600, 400)
    assert not set(training.groups) & set(validation.groups)
    assert np.bincount(samples.balanced(seed=1, size=300).labels).tolist() == [100] * 3


def test_a_class_without_rows_is_refused():
    samples = blobs()
    with pytest.raises(BadInput, match="signal"):
        train(BDT, samples.take(samples.labels == 0), samples, seed=1)


def test_figures():
    scores = np.array([0.1, 0.9, 0.5, 0.7])
    assert [threshold_keeping(scores, count) for count in (1, 1.2, 4, 5)] == [0.9, 0.7, 0.1, 0]
    assert confusion(np.array([0, 0, 1]), np.array([1, 1, 1]), 2).tolist() == [[0, 2], [0, 1]]


def space(trial):
    rate = trial.suggest_float("rate", 1e-4, 0.1, log=True)
    if trial.suggest_categorical("kind", ["mlp", "bdt"]) == "mlp":
        return MlpRecipe(hidden=(trial.suggest_int("width", 4, 16),), learning_rate=rate, epochs=9)
    return BdtRecipe(depth=trial.suggest_int("depth", 1, 4), learning_rate=rate, rounds=9, rounds_per_step=1)


def test_a_resumed_search_ends_as_an_unbroken_one(tmp_path):
    def search(seed=1, **options):
        return hyperband(space, blobs(400), blobs(200, seed=1), trials=14, seed=seed, max_steps=9, **options)

    def interrupt(trial):
        if trial.number == 8:
            raise KeyboardInterrupt

    unbroken = search()
    with pytest.raises(KeyboardInterrupt):
        search(folder=tmp_path, on_trial=interrupt)
    resumed = search(folder=tmp_path)
    assert [(t.recipe, t.history, t.pruned) for t in resumed.trials] == [
        (t.recipe, t.history, t.pruned) for t in unbroken.trials
    ]
    assert resumed.best.model.payload == unbroken.best.model.payload
    assert any(trial.pruned and trial.steps < 9 for trial in unbroken.trials)
    with pytest.raises(BadInput, match="cannot be resumed"):
        search(seed=2, folder=tmp_path)
    cheap_trees = search(penalty=lambda recipe: 10 * isinstance(recipe, MlpRecipe))
    assert (unbroken.best.model.card.kind, cheap_trees.best.model.card.kind) == ("mlp", "bdt")


@both_kinds
@pytest.mark.parametrize("classes", [2, 3])
def test_shap_values_add_up_to_the_log_odds(recipe, classes):
    model = train(recipe, blobs(classes=classes), blobs(200, classes), seed=1).model
    rows, background = blobs(40, classes, seed=2).columns, blobs(30, classes).columns
    first, last = (explain(model, rows, background, model.classes[index]) for index in (0, -1))
    summed = last.base + last.values.sum(axis=1) - (first.base + first.values.sum(axis=1)) * (classes > 2)
    probabilities = model.predict(rows)
    np.testing.assert_allclose(
        1 / (1 + np.exp(-summed)), probabilities[:, -1] / probabilities[:, [0, -1]].sum(axis=1), atol=1e-4
    )
    assert last.ranking()[-1] == "noise"
