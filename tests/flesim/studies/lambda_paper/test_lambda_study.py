import json

import numpy as np
import pytest

from flesim.analysis.fits import fit_edges, fit_peak
from flesim.consumers.inference.model import load_model
from flesim.stream.data.particles import K_SHORT, LAMBDA, MASS
from flesim.studies.lambda_paper import replication
from flesim.studies.lambda_paper.comparison import ABOVE, BELOW, tune_cuts
from flesim.studies.lambda_paper.other_decays import wins
from flesim.studies.lambda_paper.reproduce import write_study
from flesim.studies.lambda_paper.spectra import Chunk, fill, relaxed, standard
from flesim.studies.lambda_paper.study import Size


def test_the_fit_recovers_a_peak_with_tails_and_the_background_under_it():
    generator = np.random.default_rng(1)
    signal, background = 1.1e-3 * generator.standard_t(3, 50_000), generator.triangular(-0.04, 0.08, 0.08, 60_000)
    fit = fit_peak("lambda", np.histogram(MASS[LAMBDA] + np.append(signal, background), fit_edges("lambda"))[0])
    for fitted, offsets in ((fit.signal, signal), (fit.background, background)):
        assert fitted.value == pytest.approx(np.sum(np.abs(offsets) < 3e-3), abs=3 * fitted.error)
        assert 0 < fitted.error < 0.05 * fitted.value
    assert fit.mass_gev.value == pytest.approx(MASS[LAMBDA], abs=5e-5)


def test_an_empty_spectrum_has_no_fit():
    assert np.isnan(fit_peak("lambda", np.zeros(len(fit_edges("lambda")) - 1, int)).background.value)


def test_tuned_cuts_are_as_good_as_the_best_on_a_grid():
    generator = np.random.default_rng(1)
    signal = np.arange(20_000) < 5000
    columns = {
        "a": generator.normal(2.0 * signal),
        "b": generator.normal(-1.5 * signal),
        "c": generator.normal(size=20_000),
    }
    accepted = tune_cuts(columns, {"a": ABOVE, "b": BELOW, "c": ABOVE}, signal, ~signal, 4000).accept(columns)
    best = min(
        np.sum(~signal & passed & (columns["b"] <= np.sort(columns["b"][signal & passed])[3999]))
        for passed in (columns["a"] >= cut for cut in np.linspace(0, 1.1, 40))
    )
    assert np.sum(accepted & signal) >= 4000
    assert np.sum(accepted & ~signal) < 1.05 * best


def test_the_five_figures_follow_from_the_papers_counts():
    """It prints all but the false positives outside its mass range, which its precision fixes."""
    figures = replication.five_figures(np.array([[2_006_910, 28_051], [2_758, 179_891]]))
    for name in ("accuracy", "precision", "recall", "f1"):
        assert figures[name].value == pytest.approx(replication.PUBLISHED_FIGURES[name], abs=5e-4)


def test_spectra_count_the_peak_and_the_sidebands():
    offsets = np.array([0, 2.9, 3.1, 0, -1, 7, -19, 21, 500]) * 1e-3
    columns = {
        "mass": MASS[LAMBDA] + offsets,
        "truth": np.array([0, 0, 0, 1, 2, 2, 2, 2, 2]),
        "standard": np.arange(9) % 3 == 0,
    }
    spectra = fill([Chunk(columns)] * 2, {"all": relaxed, "cuts": standard})
    assert (spectra["all"].signal.value, spectra["all"].background.value, spectra["all"].counts.sum()) == (4, 4, 16)
    assert spectra["all"].signal_over(spectra["cuts"]).value == 2
    assert spectra["cuts"].peak_over_sidebands(spectra["all"]).value == 1


def test_the_nearer_hypothesis_wins_a_pair_and_an_unrivalled_one_stays():
    def candidates(mass, negatives, pulls):
        rows = np.zeros(len(pulls), np.int32)
        return {
            "event_row": rows,
            "track_pos": rows,
            "track_neg": np.array(negatives),
            "mass": mass + 1e-3 * np.array(pulls),
            "mass_err": rows + 1e-3,
        }

    chunk = {
        "lambda": candidates(MASS[LAMBDA], [1, 2, 3], [1, -3, 9]),
        "kshort": candidates(MASS[K_SHORT], [1, 2], [-2, 2]),
    }
    assert wins(chunk, "lambda").tolist() == [True, False, True]
    assert wins(chunk, "kshort").tolist() == [False, True]


def test_the_whole_study_runs_and_reports(tmp_path):
    size = Size(
        "tracks",
        4000,
        2,
        400,
        search_collisions=1200,
        trials=2,
        choice=300,
        test=600,
        minbias=1000,
        variant=100,
        explained=20,
    )
    write_study(tmp_path, size, seed=2)
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["paper"]["networks"]["all ten"]["test"]["balanced_accuracy"]["value"] > 0.8
    assert results["central"]["working_points"]["its own threshold"]["default"]["gain"]["value"] > 10
    assert not next(target for target in results["targets"] if target["low"] == 1000)["met"]
    assert load_model(tmp_path / "paper.zip").card.seed == 2
    assert "The simulations differ" in (tmp_path / "report.html").read_text()
