import numpy as np
import pytest

import flesim
from flesim.consumers.inference.model import load_model
from flesim.models import model_path, shipped_names
from flesim.stream.data.channels import in_peak, in_sidebands
from flesim.stream.data.truth import SIGNAL
from flesim.stream.errors import BadInput
from flesim.training.cbm import blind, paper
from flesim.training.cbm.simulated import cbm_settings, gather, shipped, with_features, without


@pytest.mark.parametrize("name", shipped_names())
def test_it_has_a_full_card(name):
    card = load_model(model_path(name)).card
    assert card.data and card.seed is not None and card.command.startswith("flesim ")
    assert card.parity < 1e-4  # Rounding in float32: the largest is 1.3e-5


def test_an_unknown_name_lists_the_known():
    with pytest.raises(BadInput, match="default"):
        model_path("defualt")


def test_the_files_are_of_the_recipes_in_the_source():
    assert shipped("default").features == shipped("bdt").features == blind.FEATURES
    assert not {"mass", "mass_err", "pt_pos", "pt_neg"} & set(blind.FEATURES)
    assert shipped("paper").features == paper.FEATURES
    for name, recipe in {"default": blind.DEFAULT, "bdt": blind.BDT, "paper": paper.RECIPE}.items():
        assert recipe.model_dump(mode="json").items() <= shipped(name).card.recipe.items()


def gain_and_signal(signal, peak, standard, accepted):
    counts = [(np.sum(peak & chosen & signal), np.sum(peak & chosen & ~signal)) for chosen in (accepted, standard)]
    (signal, background), (cuts_signal, cuts_background) = counts
    return signal / (background + 1) / (cuts_signal / cuts_background), signal / cuts_signal


@pytest.fixture(scope="module")
def minbias():
    return gather(cbm_settings("minbias"), 20_000, 1, "a test of the shipped models", dict)


@pytest.mark.parametrize("name", ["default", "bdt"])
@pytest.mark.parametrize(("lacking", "usual_gain", "usual_signal"), [((), 33, 1.046), (("tof_m2", "dt"), 24.5, 1.005)])
def test_at_10_mhz_it_has_its_gain_and_keeps_the_signal(minbias, name, lacking, usual_gain, usual_signal):
    """The usual values are those on the default model's card, and the margins are 3σ."""
    columns = minbias
    for stem in lacking:
        columns = without(columns, stem)
    accepted = shipped(name).score(with_features(columns)) >= shipped(name).threshold
    gain, signal = gain_and_signal(
        columns["truth"] == SIGNAL, in_peak("lambda", columns["mass"]), columns["standard"], accepted
    )
    assert usual_gain / gain < 1 + 3 / 60**0.5  # Some 60 background candidates are accepted
    assert signal > usual_signal - 3 * 3100**0.5 / 17_500  # Of 17,500 Λ, the model and the cuts differ on up to 3,100


def test_the_paper_network_carves_a_peak_and_the_default_does_not(minbias):
    def peak_over_sidebands(name):
        """At a loose threshold, for enough survivors."""
        accepted, background = shipped(name).score(with_features(minbias)) > 0.3, minbias["truth"] != SIGNAL
        peak, sidebands = (
            accepted[background & window("lambda", minbias["mass"])].mean() for window in (in_peak, in_sidebands)
        )
        return peak / sidebands

    # The paper's network leaves few candidates in the sidebands, so its ratio is the less precise
    assert peak_over_sidebands("paper") == pytest.approx(46, rel=0.2)
    assert peak_over_sidebands("default") == pytest.approx(1, abs=0.15)


def test_the_default_works_on_tracks_from_another_simulation(reference_data):
    tracks = flesim.read_tracks(reference_data / "tracks.parquet")
    relaxed, standard = (
        flesim.find_lambdas(tracks, cuts, "default", -1.0).to_pandas() for cuts in ("relaxed", "standard")
    )
    passes = relaxed.set_index(["track_pos", "track_neg"]).index.isin(
        standard.set_index(["track_pos", "track_neg"]).index
    )
    peak = in_peak("lambda", relaxed["mass"].to_numpy())
    gain, signal = gain_and_signal(relaxed["truth"] == "signal", peak, passes, relaxed["accepted"])
    assert gain > 10  # It is 31, as none of the cuts' 32 background candidates is left. This allows two: 10.4
    assert signal > 0.92  # It is 0.974 ± 0.017: of 604 Λ, the model and the cuts differ on 110
