"""What the detector makes of particles."""

import numpy as np
import pytest
from pydantic import ValidationError
from scipy import stats
from scipy.integrate import solve_ivp

from flesim.producers.cbm.settings import SimulationSettings
from flesim.stream.data.field import KAPPA, Dipole, Uniform
from flesim.stream.data.tracks import COVARIANCE
from flesim.stream.errors import BadInput
from tests.support.sim_collisions import Gun, momentum, simulate

GAUSSIAN = {"scattering_tail": 0, "tracking": {"mixed": 0, "fakes": 0}}


class Skewed:
    """Has all three components, and changes along all three axes."""

    def at(self, x, y, z):
        return 0.2 + 0.002 * y, -np.exp(-(((z - 40) / 60) ** 2)) + 0.002 * x, 0.003 * y


class Walled:
    def at(self, x, y, z):
        return 0 * z, np.where(abs(x) < 5, -1.0, 0.0), 0 * z


def errors_of(made, pdg):
    """Of (x, y, tx, ty, qp), with their stated covariances."""
    rows = (made.particles.track >= 0) & (made.particles.pdg == pdg)
    track, p = made.particles.track[rows], np.linalg.norm(momentum(made.particles)[rows], axis=1)
    true = [getattr(made.particles, f"hit_{name}")[rows] for name in ("x", "y", "tx", "ty")] + [np.sign(pdg) / p]
    fitted = [getattr(made.tracks, name)[track] for name in ("x", "y", "tx", "ty", "qp")]
    return (np.array(fitted) - true).T, covariances(made.tracks)[track]


def covariances(tracks):
    matrices = np.zeros((len(tracks.x), 5, 5))
    for name in COVARIANCE:
        matrices[:, int(name[1]), int(name[2])] = matrices[:, int(name[2]), int(name[1])] = getattr(tracks, name)
    return matrices


@pytest.mark.parametrize("field", [Dipole(), Dipole(-0.5), Uniform(1.0), Skewed()])
def test_flight_agrees_with_an_adaptive_integrator(field):
    made = simulate(6, field, centrality="central")
    particles = made.particles
    pions = np.flatnonzero((particles.track >= 0) & (particles.pdg == -211))
    primaries, secondaries = pions[particles.mother[pions] < 0], pions[particles.mother[pions] >= 0]
    misses = []
    for row in [*primaries[:25], *secondaries[:25]]:
        p = momentum(particles)[row]

        def per_z(z, state):
            b = np.array(field.at(*map(np.array, ([state[0]], [state[1]], [z])))).ravel()
            velocity = state[2:] / state[4]
            return [*velocity[:2], *(-KAPPA * np.cross(velocity, b))]

        span = float(particles.z[row]), float(made.tracks.z[particles.track[row]])
        x, y, px, py, pz = solve_ivp(per_z, span, [particles.x[row], particles.y[row], *p], rtol=1e-8, atol=1e-9).y[
            :, -1
        ]
        turned = np.hypot(particles.hit_tx[row] - px / pz, particles.hit_ty[row] - py / pz)
        moved = np.hypot(particles.hit_x[row] - x, particles.hit_y[row] - y) / (span[1] - span[0])
        misses.append(max(turned, moved) / (1e-3 / np.linalg.norm(p)))
    # In units of one station's scattering angle. The worst are slow tracks that start at 60° and curl back in.
    assert np.quantile(misses, 0.9) < 0.05 and max(misses) < 2


def test_gaussian_errors_follow_the_stated_covariance():
    """Without scattering, whose core is drawn narrower than the fit assumes, the χ² is exact."""
    errors, stated = errors_of(simulate(60, centrality="central", detector=GAUSSIAN | {"thickness": 0}), -211)
    chi2 = np.einsum("ni,nij,nj->n", errors, np.linalg.inv(stated), errors)
    assert stats.kstest(chi2, stats.chi2(5).cdf).pvalue > 1e-3

    errors, stated = errors_of(simulate(60, centrality="central", detector=GAUSSIAN), -211)
    whitened = np.linalg.solve(np.linalg.cholesky(stated), errors[..., None])[..., 0]
    np.testing.assert_allclose(np.cov(whitened.T), 0.96 * np.eye(5), atol=0.09)


def test_every_track_is_usable():
    tracks = simulate(200, centrality="central").tracks
    matrices = covariances(tracks)
    sigma = np.sqrt(np.einsum("nii->ni", matrices))
    assert np.linalg.eigvalsh(matrices / sigma[:, None] / sigma[..., None]).min() > 1e-3
    assert np.isfinite([tracks.x, tracks.y, tracks.tx, tracks.ty, tracks.qp]).all()


def test_slow_protons_scatter_more_but_their_covariance_does_not_tell():
    made = simulate(3000, generator=Gun(3000, (2212, 0.1, 0.1, 0.6), (211, 0.1, 0.1, 0.6)), detector=GAUSSIAN)
    (proton, proton_stated), (pion, pion_stated) = errors_of(made, 2212), errors_of(made, 211)
    assert proton[:, 3].std() / pion[:, 3].std() == pytest.approx(1.77, rel=0.1)
    np.testing.assert_allclose(np.median(proton_stated, axis=0), np.median(pion_stated, axis=0), rtol=0.01)


def test_time_of_flight_and_track_times():
    made = simulate(4000, generator=Gun(4000, (2212, 0, 0.5, 2.45), (321, 0, 0.5, 2.45)), detector=GAUSSIAN)
    protons, kaons = (made.tracks.tof_m2[made.truth.mc_pdg == pdg] for pdg in (2212, 321))
    assert np.nanmedian(protons) == pytest.approx(0.880, abs=0.005)
    assert np.nanmedian(kaons) == pytest.approx(0.244, abs=0.005)
    assert np.isfinite(kaons).mean() / np.isfinite(protons).mean() == pytest.approx(0.71, abs=0.05)
    assert (made.tracks.time - made.collisions.time[made.truth.collision]).std() == pytest.approx(1800, rel=0.05)


@pytest.mark.parametrize(
    ("change", "low", "high"),
    [
        ({"field": Dipole(0.5)}, 1.8, 2.2),
        ({"detector": {"hit_resolution_um": 200}}, 1.15, 2),
        ({"detector": {"thickness": 0.03}}, 1.8, 2.3),
        ({"detector": {"dead_stations": [7, 8]}}, 1.05, 1.5),
    ],
)
def test_what_if_the_detector_were_worse(change, low, high):
    def spread(**settings):
        return stats.iqr(errors_of(simulate(2000, generator=Gun(2000, (211, 0, 0.4, 2)), **settings), 211)[0][:, 4])

    assert low < spread(**change) / spread() < high


def test_a_dead_station_gives_no_hits():
    assert set(simulate(5, centrality="central", detector={"dead_stations": [1, 3]}).tracks.z) == {40, 60, 70}


@pytest.mark.parametrize(("field", "message"), [(Uniform(0.0), "measures no momentum"), (Walled(), "too abruptly")])
def test_a_useless_field_is_refused(field, message):
    with pytest.raises(BadInput, match=message):
        simulate(1, field)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"detector": {"dead_stations": [0]}}, "counted from 1 to 8"),
        ({"detector": {"dead_stations": [1, 2, 3, 4, 5]}}, "needs 4 stations"),
        ({"detector": {"stations_cm": [30, 50, 40, 60]}}, "must rise"),
        ({"yields": {"lamda": 3}}, "no species is called 'lamda'"),
        ({"centrality": [0.5, 0.1]}, "more central end first"),
    ],
)
def test_impossible_settings_are_refused(settings, message):
    with pytest.raises(ValidationError, match=message):
        SimulationSettings(**settings)
