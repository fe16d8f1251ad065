import numpy as np
import pytest
from scipy import stats

from flesim.consumers.cbm.settings import TrackerSettings
from flesim.consumers.cbm.tracking.tracker import Tracker
from flesim.stream.data.particles import MASS, PION, PROTON
from flesim.stream.data.tracks import COVARIANCE
from tests.support.exact_track_fit import exact_track_fit
from tests.support.hit_samples import hit_sample

GAUSSIAN = (
    "simulation.detector.scattering_tail=0",
    "simulation.detector.energy_loss_fluctuations=false",
    "simulation.centrality=[0.6,0.7]",
)
PARAMETERS = ("x", "y", "tx", "ty", "qp")


def pure(sample, found, pdg):
    """The tracks whose hits are all one such particle's."""
    particle, starts = sample.columns["particle"][found.hit_rows], found.hit_offsets[:-1]
    is_pure = np.minimum.reduceat(particle, starts) == np.maximum.reduceat(particle, starts)
    return np.flatnonzero(is_pure & (abs(sample.columns["mc_pdg"][found.hit_rows[starts]]) == pdg))


def covariances(tracks):
    matrices, (rows, columns) = np.zeros((len(tracks), 5, 5)), np.tril_indices(5)
    matrices[:, rows, columns] = matrices[:, columns, rows] = np.transpose([tracks[name] for name in COVARIANCE])
    return matrices


@pytest.fixture(params=["field.tesla=-1", "field.scale=1"])
def sample(request):
    return hit_sample(1500, *GAUSSIAN, request.param)


@pytest.mark.parametrize("pdg", [PION, PROTON])
def test_pulls_have_width_one_and_chi2_follows_its_distribution(sample, pdg):
    found = sample.tracked(mass=MASS[pdg])
    chosen = pure(sample, found, pdg)
    first = found.hit_rows[found.hit_offsets[chosen]]
    assert len(chosen) > 9000
    for place, name in enumerate(PARAMETERS):
        error = found.tracks[name].to_numpy()[chosen] - sample.columns[f"mc_{name}"][first]
        pulls = error / np.sqrt(found.tracks[f"c{place}{place}"].to_numpy()[chosen])
        assert pulls.std() == pytest.approx(1, abs=0.05) and abs(pulls.mean()) < 0.05, name
    assert stats.kstest(stats.chi2.sf(found.chi2[chosen], found.ndf[chosen]), "uniform").statistic < 0.035


@pytest.mark.parametrize("pdg", [PION, PROTON])
def test_state_covariance_and_chi2_are_those_of_an_exact_fit(sample, pdg):
    found = sample.tracked(mass=MASS[pdg])
    chosen = pure(sample, found, pdg)
    chosen = chosen[found.ndf[chosen] == 11][:500]
    rows = found.hit_rows[found.hit_offsets[chosen] + np.arange(8)[:, None]]
    hits, tracks = {name: column[rows] for name, column in sample.columns.items()}, found.tracks.take(chosen)
    truth = np.array([hits[f"mc_{name}"][0] for name in PARAMETERS], float)
    state, covariance, chi2 = exact_track_fit(sample.field, hits, truth, MASS[pdg], TrackerSettings().thickness)
    sigma = np.sqrt(covariance.diagonal(axis1=1, axis2=2))
    apart = (np.transpose([tracks[name] for name in PARAMETERS]) - state.T) / sigma
    assert np.sqrt(np.mean(apart**2, axis=0)).max() < 0.06
    scaled = (covariances(tracks) - covariance) / (sigma[:, :, None] * sigma[:, None])
    assert np.quantile(abs(scaled).max(axis=(1, 2)), 0.95) < 0.06
    assert np.quantile(abs(found.chi2[chosen] - chi2), 0.95) < 0.5


def test_every_covariance_is_positive_definite_and_each_time_is_its_collision_s():
    sample = hit_sample(10)
    found = sample.tracked()
    assert len(found.chi2) > 3500 and np.linalg.cholesky(covariances(found.tracks)).diagonal(axis1=1, axis2=2).min() > 0
    is_fast = abs(found.tracks["qp"].to_numpy()) < 0.4
    time, event = found.tracks["time"].to_numpy(), np.repeat(np.arange(10), np.diff(found.events.offsets))
    lag_ps = np.concatenate([own - np.median(own) for own in (time[is_fast & (event == one)] for one in range(10))])
    assert lag_ps.std() == pytest.approx(3536 / np.sqrt(7.3), rel=0.1)


def test_a_displaced_hit_is_left_out_and_good_ones_stay():
    sample = hit_sample(1500, *GAUSSIAN, "field.tesla=-1")
    clean = sample.tracked()
    long = pure(sample, clean, PION)
    long = long[(clean.ndf[long] == 11) & (abs(clean.tracks["qp"].to_numpy()[long]) < 0.5)]
    rows = clean.hit_rows[clean.hit_offsets[long] + 3]
    x = sample.columns["x"].copy()
    x[rows] += 0.02
    whole, cleaned = (
        Tracker(TrackerSettings(remove_outliers=removes), sample.field).find(sample.batch(x=x), sample.events)
        for removes in (False, True)
    )
    has_one = np.add.reduceat(np.isin(whole.hit_rows, rows), whole.hit_offsets[:-1]) > 0
    keeps_it = np.add.reduceat(np.isin(cleaned.hit_rows, rows), cleaned.hit_offsets[:-1]) > 0
    shortened = has_one & (cleaned.ndf < whole.ndf)
    assert shortened.sum() > 200 and keeps_it[shortened].mean() < 0.2
    assert np.median(cleaned.chi2[shortened] / cleaned.ndf[shortened]) < 1
    assert len(clean.hit_rows) > 0.997 * len(sample.tracked(remove_outliers=False).hit_rows)
