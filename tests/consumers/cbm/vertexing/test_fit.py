import numpy as np
import pytest
from scipy import stats

from flesim.consumers.cbm.decays.finder import Finder
from flesim.consumers.cbm.settings import Cuts, FinderSettings
from flesim.stream.data.channels import CHANNELS
from flesim.stream.data.field import Dipole, Uniform
from flesim.stream.data.particles import LAMBDA, MASS
from tests.support.exact_fit import Toy, batch_of, follow, smear

OPEN = Cuts(chi2_prim=0, chi2_geo=1e3, l_over_dl=-1e3)
FIELDS = [Uniform(-1.0), Uniform(0.5), Uniform(2.0), Uniform(0.0), Dipole(), Dipole(-0.6)]


def find(toy, channel="lambda"):
    return Finder(FinderSettings(), toy.field, [channel], cuts=OPEN).find(toy.tracks, toy.events).candidates[channel]


def assert_unit_gaussian(pulls):
    low, middle, high = np.quantile(pulls, stats.norm.cdf([-1, 0, 1]))
    assert middle == pytest.approx(0, abs=0.06)
    assert (high - low) / 2 == pytest.approx(1, abs=0.05)


def assert_chi2(values, ndf):
    assert stats.kstest(values, stats.chi2(ndf).cdf).statistic < 0.025


@pytest.mark.parametrize("field", FIELDS, ids=str)
def test_pulls_have_width_one_and_chi2_follow_their_distributions(field):
    toy = Toy(field, 8000, seed=1)
    found = find(toy)
    assert len(found["mass"]) > 0.995 * toy.count
    assert_unit_gaussian((found["mass"] - MASS[LAMBDA]) / found["mass_err"])
    assert_unit_gaussian((found["z"] - toy.point[found["event_row"], 2]) / found["z_err"])
    length = np.linalg.norm(toy.point - toy.primary, axis=1)[found["event_row"]]
    assert_unit_gaussian((1 - length / found["decay_length"]) * found["l_over_dl"])
    for name, ndf in (("chi2_geo", 1), ("chi2_prim", 2), ("chi2_topo", 3)):
        assert_chi2(found[name], ndf)


@pytest.mark.parametrize("field", [Uniform(1.5), Dipole()], ids=str)
def test_the_fit_agrees_with_exact_least_squares(field):
    toy = Toy(field, 12, seed=2)
    found = find(toy)
    exact = [toy.exact(event) for event in found["event_row"]]
    assert len(exact) == toy.count
    for name, bound in {
        "mass": 3e-5,
        "mass_err": 1e-5,
        "z": 6e-3,
        "pt": 1e-4,
        "chi2_geo": 8e-3,
        "chi2_topo": 0.05,
    }.items():
        assert np.median(np.abs(found[name] - [fit[name] for fit in exact])) < bound, name
    assert np.median(np.abs(found["l_over_dl"] / [fit["l_over_dl"] for fit in exact] - 1)) < 0.02


@pytest.mark.parametrize("field", [Uniform(-1.0), Dipole()], ids=str)
def test_a_primary_tracks_chi2_has_two_degrees_of_freedom(field):
    toy = Toy(field, 4000, seed=3)
    rng, point = toy.rng, np.repeat(toy.primary, 2, axis=0)
    pz = rng.uniform(0.4, 4, len(point))
    momentum = np.column_stack([rng.uniform(-0.3, 0.3, (len(point), 2)) * pz[:, None], pz])
    tracks = batch_of(*smear(rng, follow(field, point, momentum, rng.choice([-1, 1], len(point)), 30.0)))
    assert_chi2(Finder(FinderSettings(), field).find(tracks, toy.events).track_chi2_prim, 2)


@pytest.mark.parametrize("channel", ["xi", "omega"])
def test_cascades_peak_at_their_table_mass_and_point_to_the_primary_vertex(channel):
    toy = Toy(Dipole(), 8000, seed=4, mother=CHANNELS[channel].pdg)
    found = find(toy, channel)
    true = (found["track_neg"] % 3 == 1) & (found["track_bachelor"] % 3 == 2)
    assert true.sum() > 0.97 * toy.count
    excess = found["mass"][true] - CHANNELS[channel].mass
    assert np.median(excess) == pytest.approx(0, abs=1e-4)
    assert_unit_gaussian(excess / found["mass_err"][true])
    assert_chi2(found["chi2_geo"][true], 1)
    assert_chi2(found["chi2_prim"][true], 2)
    assert (found["track_neg"] != found["track_bachelor"]).all()
