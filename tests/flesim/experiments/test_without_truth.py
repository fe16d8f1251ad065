import numpy as np
import pytest
import xgboost

import flesim
from flesim.analysis.peaks import Windows, estimated_peak
from flesim.analysis.values import Measured
from flesim.config import load_settings
from flesim.studies.scan.study import run_scan
from tests.support.menu_streams import stream
from tests.support.user_tables import simulated

NO_LAMBDA = [f"simulation.yields.{species}=0" for species in ("lambda", "sigma_zero", "xi", "xi_zero", "omega")]
QUICK = ("store.mode=none", "slice_tracks=90000", "seed=11")


@pytest.mark.parametrize(("model", "collisions"), [("default", 25_000), ("bdt", 25_000), ("paper", 3000)])
def test_signal_to_background_is_within_30_percent_of_the_truths(model, collisions):
    summary = stream("central", collisions, f"model={model}", *QUICK).summary["lambda"]
    for selection, method in (("cuts", "sidebands"), ("model", "rotation")):
        estimate, true = (summary[key][selection]["signal_to_background"] for key in ("sidebands", "figures"))
        assert estimate["value"] == pytest.approx(true["value"], rel=0.3)
        assert summary["sidebands"][selection]["method"] == method


@pytest.mark.parametrize("model", ["default", "bdt", "paper"])
def test_a_beam_with_no_lambda_shows_none(model):
    summary = stream("central", 5000, f"model={model}", "simulation.truth=false", *NO_LAMBDA, *QUICK).summary
    for estimate in summary["lambda"]["sidebands"].values():
        assert estimate["background"]["value"] > 10
        assert abs(estimate["significance"]) < 3 and abs(estimate["signal"]["value"]) < 3 * estimate["signal"]["error"]
    assert summary["lambda"].keys() == {"candidates", "sidebands"}


def test_rotated_pairs_are_the_ghosts_and_change_no_decision():
    few, every = (stream("minbias", 5000, "model=paper", f"finder.rotated_share={s}", *QUICK) for s in (0.01, 1))
    assert few.digest == every.digest and few.summary["lambda"]["candidates"] == every.summary["lambda"]["candidates"]
    for selection in ("cuts", "model"):
        rotated = every.figures.totals.values("rotated_candidates", "lambda", selection, "peak")
        assert rotated == pytest.approx(every.summary["lambda"][selection]["ghost"], rel=0.15)


def test_the_estimate_does_not_depend_on_the_slices():
    short, long = (stream("fles", 2000, "store.mode=none", f"slice_tracks={size}").counts for size in (3000, 90_000))
    assert long["rotated_candidates"][:, 0].sum(axis=1).all()
    np.testing.assert_equal(short, long)


def test_sidebands_are_never_trusted_behind_a_model_that_may_see_the_mass():
    counts = {("real", "peak"): Measured(1000, 32), ("real", "sidebands"): Measured(140, 12)}
    assert estimated_peak(Windows(counts, blind=True)).background.value == pytest.approx(30)
    assert estimated_peak(Windows(counts, blind=False)) is None


@pytest.mark.parametrize("model", ["none", "paper"])
def test_a_scan_estimates_what_a_run_does_even_where_a_line_cuts_the_sidebands_away(model):
    given = [f"model={model}", "simulation.truth=false", "lines.narrow.mass=[1.11, 1.122]", *QUICK]
    scan, run = run_scan(load_settings("minbias", [*given, "events=3000"])), stream("minbias", 3000, *given)
    expected = run.summary["lambda"]["sidebands"]["model"]["signal_to_background"]
    for line in ("lambda", "narrow"):
        assert scan.figures(line)["signal_to_background"]._asdict() == pytest.approx(expected)


def test_a_users_model_that_is_given_the_mass_is_estimated_as_well(tmp_path):
    found = flesim.find_lambdas(simulated(3000, config="central"), field_scale=1).to_pandas()
    names = ["mass", "chi2_geo", "chi2_prim", "l_over_dl", "chi2_prim_pos", "chi2_prim_neg", "dca", "impact", "z"]
    rows = xgboost.DMatrix(found[names], label=found["truth"] == "signal")
    booster = xgboost.train({"objective": "binary:logistic", "max_depth": 5, "nthread": 1}, rows, 60)
    booster.save_model(tmp_path / "mine.json")
    given = [f"model={tmp_path / 'mine.json'}", "threshold=0.9", "finder.rotated_share=1", *QUICK]
    beam, empty = (stream("central", 8000, *given, *more).summary["lambda"] for more in ([], NO_LAMBDA))
    estimate, true = (beam[key]["model"]["signal_to_background"]["value"] for key in ("sidebands", "figures"))
    assert estimate == pytest.approx(true, rel=0.3)
    assert abs(empty["sidebands"]["model"]["significance"]) < 2


def test_a_model_that_lets_conversions_through_shows_no_false_peak(tmp_path):
    found = flesim.find_lambdas(simulated(2000, config="central"), field_scale=1).to_pandas()
    rows = xgboost.DMatrix(found[["chi2_geo", "chi2_prim", "l_over_dl", "dca"]], label=found["truth"] == "signal")
    booster = xgboost.train({"objective": "binary:logistic", "max_depth": 2, "nthread": 1}, rows, 20)
    booster.save_model(tmp_path / "mine.json")
    given = [f"model={tmp_path / 'mine.json'}", "finder.rotated_share=1", *NO_LAMBDA, *QUICK]
    summary = stream("central", 20_000, *given).summary["lambda"]
    estimate, true = (summary[key]["model"]["background"]["value"] for key in ("sidebands", "figures"))
    assert true > 500 and estimate == pytest.approx(true, rel=0.2)
