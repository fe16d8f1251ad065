import numpy as np
import pytest
from particle import Particle

from flesim.consumers.gluex.cuts import PAPER_CURVES, identify_by_cuts
from flesim.consumers.gluex.tallies import confusion_matrix, count_selection
from flesim.experiments.gluex.scores import PAPER_ACCURACY, PAPER_SELECTION, Scores
from flesim.producers.gluex.gun import fire
from flesim.producers.gluex.motion import State, Vector, advance
from flesim.stream.data.gluex import ACCEPTED, FEATURES, LIGHT_CM_PER_NS, SHOWER_FEATURES, SPECIES, mass_of
from flesim.studies.pid.evaluation import Evaluation
from tests.support.gluex_samples import PER_SPECIES, shots, split

BARREL = ("preshowerE", "E_L2", "E_L3", "E_L4", "sigLong", "sigTrans", "sigTheta")


def has(rows, name):
    return ~np.isnan(rows[name])


def test_the_species_are_those_of_the_particle_tables():
    for species in SPECIES:
        listed = Particle.from_pdgid(species.pdg)
        assert (species.charge, species.mass) == (listed.charge, pytest.approx(listed.mass / 1000, abs=1e-6))


def test_a_particle_depends_only_on_the_seed_and_its_number():
    chosen = np.arange(5, 3000, 7)
    together = shots().rows.filter(np.isin(shots().rows["event"], chosen))
    alone = fire(chosen, seed=2024).rows
    assert len(alone) > 300
    for name in alone.schema.names:
        np.testing.assert_array_equal(alone[name], together[name])
    assert not np.isin(fire(chosen, seed=2025).rows["tShower"], alone["tShower"]).all()


@pytest.mark.parametrize("charge", [1, -1])
def test_steps_follow_the_helix(charge):
    state = State(Vector(0.0, 0.0, 0.0), Vector(1.0, 0.0, 0.0), 0.3, 0.0, 0.0)
    radius = 0.3 / (0.00299792458 * 2.08)
    for _ in range(10):
        state = advance(state, np.pi * radius / 20, charge, 0.4, 0.0)
    assert state.at == pytest.approx((radius, -charge * radius, 0), abs=0.01)
    assert state.time == pytest.approx(np.pi * radius / 2 / (0.6 * LIGHT_CM_PER_NS))


def test_the_selection_is_near_the_papers_table_1():
    counts = count_selection(shots().fired)
    assert np.abs(counts / PER_SPECIES - PAPER_SELECTION).max() < 0.11
    assert counts[:, ACCEPTED].sum() == len(split().rows.starts)


def test_the_cuts_do_about_as_well_as_in_the_paper():
    charged = split().of_kind("charged")
    scores = Scores(confusion_matrix(charged.classes, identify_by_cuts(charged.rows).identified))
    assert scores.mean_accuracy("charged") == pytest.approx(0.738, abs=0.05)
    assert scores.accuracy == pytest.approx(PAPER_ACCURACY["cuts"], abs=0.12)


def test_the_energy_loss_bands_are_the_papers():
    bands = Evaluation(split(), {}, {}, {"cuts": PAPER_CURVES}).bands()
    assert [band["kev_per_cm"] for band in bands] == pytest.approx([10, 6.5, 3.3, 2.8, 1.85, 2.5], rel=0.05)
    assert all(0.07 < band["width"] < 0.125 for band in bands)


def test_a_row_has_one_calorimeters_features():
    rows = split().rows
    barrel = has(rows, "E_L2")
    for name in BARREL:
        assert np.array_equal(has(rows, name), barrel)
    for name in ("E1E9", "E9E25"):
        assert np.array_equal(has(rows, name), ~barrel)
    for name in ("bCalPathLength", "DOCA", "deltaz", "deltaphi"):
        assert np.array_equal(has(rows, name), barrel & rows.charged)
    for name in ("fCalPathLength", "docaTrack"):
        assert np.array_equal(has(rows, name), ~barrel & rows.charged)
    assert 0.9 < barrel.mean() < 0.99
    assert np.all(rows["E"] >= np.where(barrel, 0.055, 0.1).astype(np.float32))


def test_forward_detectors_see_forward_tracks_only():
    rows = split().rows
    for name in ("thetac", "dEdxTOF", "tofTOF", "pathLengthTOF"):
        seen = rows.take(has(rows, name))
        assert np.all(seen["pz"] > 0.5 * seen.p)
        assert np.mean(has(seen, "E1E9")) > 0.9  # the rest clip the barrel's far end on their way
    assert np.all(rows["pz"][has(rows, "dEdxFDC")] > 0)
    assert not has(rows, "thetac")[np.abs(split().pdg) == 2212][rows.p[np.abs(split().pdg) == 2212] < 0.8].any()


def test_every_feature_occurs_and_neutrals_have_shower_features_alone():
    charged, neutral = (split().of_kind(kind).rows for kind in ("charged", "neutral"))
    assert len(FEATURES) == 38 and len(SHOWER_FEATURES) == 15
    assert all(has(charged, name).any() and not np.isinf(charged[name]).any() for name in FEATURES)
    assert {name for name in FEATURES if has(neutral, name).any()} == set(SHOWER_FEATURES) - {"docaTrack"} | {"q"}
    assert np.all(neutral.sizes == 1) and np.all(neutral["q"] == 0)


def test_each_track_has_two_to_four_fits_that_differ_as_their_masses_do():
    rows = split().of_kind("charged").rows
    assert set(rows.sizes) == {2, 3, 4}
    same_event = np.diff(rows["event"]) == 0
    assert np.all(np.diff(mass_of(rows["hypothesis"]))[same_event] > 0)
    assert np.mean(np.diff(rows["tFlight"])[same_event] > 0) > 0.99
    assert np.all(np.diff(rows["tShower"])[same_event] == 0)


@pytest.mark.parametrize(("pdg", "lowest"), [(2212, 0.36), (-321, 0.25), (-211, 0.17), (11, 0.17)])
def test_the_true_hypothesis_recovers_the_momentum(pdg, lowest):
    true = split().true_hypotheses()
    rows = true.rows.take(true.pdg == pdg)
    generated = np.asarray(shots().fired["p"])[rows["event"]]
    low, median, high = np.quantile(rows.p / generated, [0.16, 0.5, 0.84])
    assert median == pytest.approx(1, abs=0.003) and 0.01 < (high - low) / 2 < 0.03
    assert generated.min() == pytest.approx(lowest, abs=0.05)  # a slow K⁺ or π⁺ stops, decays and is rejected
