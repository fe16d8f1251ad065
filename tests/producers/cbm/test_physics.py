"""What collisions make, and what it turns into."""

import numpy as np
import pytest
from particle import Particle
from scipy import stats

from flesim.producers.cbm.species import (
    FAKE_PLUS,
    HYPERHELIUM_4,
    HYPERHYDROGEN_4,
    HYPERTRITON,
    NEUTRINO,
    SPECIES,
    STABLE,
)
from flesim.producers.cbm.spectra import SPECTRA
from flesim.stream.data.particles import LAMBDA, MASS, OMEGA, XI
from flesim.stream.data.truth import Origin
from flesim.stream.errors import BadInput
from tests.support.sim_collisions import NO_FAKES, Gun, momentum, simulate

CENTRAL = 300
HYPERNUCLEI = (HYPERTRITON, HYPERHYDROGEN_4, HYPERHELIUM_4)
"""The Particle Data Group lists none. They have tests of their own."""


@pytest.fixture(scope="module")
def central():
    return simulate(CENTRAL, centrality="central")


def test_species_are_as_the_particle_data_group_has_them():
    for pdg, species in SPECIES.items():
        if abs(pdg) in (FAKE_PLUS, NEUTRINO, *HYPERNUCLEI):
            continue
        known = Particle.from_pdgid(pdg)
        assert species.mass == pytest.approx(known.mass / 1e3, rel=1e-3), pdg
        assert species.charge == known.charge
        if 0 < species.ctau < STABLE:
            assert species.ctau == pytest.approx(known.ctau / 10, rel=0.02), pdg
        for daughters in species.decays:
            assert sum(SPECIES[code].charge for code in daughters) == species.charge
            assert sum(SPECIES[code].mass for code in daughters) <= species.mass


@pytest.mark.parametrize("name", ["proton", "pi_minus", "k_plus", "lambda"])
def test_yields_and_spectra(central, name):
    spectrum, particles = SPECTRA[name], central.particles
    rows = (particles.pdg == spectrum.pdg) & (particles.mother < 0)
    counts = np.bincount(particles.collision[rows])
    assert counts.mean() == pytest.approx(spectrum.per_central_collision, rel=0.04)
    assert counts.var() == pytest.approx(counts.mean(), rel=0.35)

    (px, py, pz), mass, slope = momentum(particles)[rows].T, SPECIES[spectrum.pdg].mass, spectrum.slope_gev
    mt = np.sqrt(mass**2 + px**2 + py**2)
    beyond = (mt + slope) / (mass + slope) * np.exp((mass - mt) / slope)
    assert stats.kstest(beyond, "uniform").pvalue > 1e-3
    assert stats.kstest(np.arcsinh(pz / mt), stats.norm(1.622, spectrum.rapidity_width).cdf).pvalue > 1e-3


def test_another_beam_moves_the_centre_of_mass(central):
    particles = simulate(100, centrality="central", beam={"momentum_gev": 6}).particles
    px, py, pz = momentum(particles)[(particles.pdg == -211) & (particles.mother < 0)].T
    assert np.arcsinh(pz / np.sqrt(MASS[211] ** 2 + px**2 + py**2)).mean() == pytest.approx(1.278, abs=0.03)
    assert 100 < len(px) / 100 < 170


@pytest.mark.parametrize(("pdg", "ctau", "share"), [(LAMBDA, 7.845, 0.641), (-XI, 4.91, 0.641), (OMEGA, 2.461, 0.432)])
@pytest.mark.parametrize("direction", [1, -1])
def test_hyperons_decay_in_all_directions_with_their_lifetime(pdg, ctau, share, direction):
    count = 4000
    made = simulate(count, generator=Gun(count, (pdg, 0, 0.4, direction * 3)), beam={"width_mm": 0, "target_um": 0})
    decays, particles = made.decays, made.particles
    rows = decays.pdg == pdg
    assert rows.mean() > 0 and rows.sum() / count == pytest.approx(share, abs=0.03)
    flight = np.linalg.norm([decays.x[rows], decays.y[rows], decays.z[rows]], axis=0)
    assert stats.kstest(flight * MASS[abs(pdg)] / np.hypot(0.4, 3) / ctau, "expon").pvalue > 1e-3

    daughters = np.isin(particles.mother, decays.particle[rows])
    p = momentum(particles)[daughters]
    masses = np.array([SPECIES[code].mass for code in particles.pdg[daughters]])
    total, energy = p.reshape(-1, 2, 3).sum(axis=1), np.sqrt((p**2).sum(axis=1) + masses**2).reshape(-1, 2).sum(axis=1)
    np.testing.assert_allclose(total, momentum(decays)[rows], atol=1e-5)
    np.testing.assert_allclose(np.sqrt(energy**2 - (total**2).sum(axis=1)), MASS[abs(pdg)], atol=1e-5)


def test_material_converts_photons_and_stops_hadrons():
    count = 20_000
    made = simulate(count, generator=Gun(count, (111, 0, 0.6, 3), (2112, 0, 0.6, 3)), detector=NO_FAKES).particles
    in_target = (made.origin == Origin.CONVERSION) & (made.pdg == 11) & (made.z < 1)
    assert in_target.sum() / count == pytest.approx(2 * 7 / 9 * 0.0125 / 0.3344, rel=0.1)
    neutrons = made.particle[(made.pdg == 2112) & (made.mother < 0)]
    assert np.isin(neutrons, made.mother).mean() == pytest.approx(8 * 0.0075 * 0.3, rel=0.2)


def test_every_cause_makes_tracks(central):
    assert set(central.truth.origin) == set(Origin)
    fake = central.truth.origin == Origin.FAKE
    assert not central.truth.mc_pdg[fake].any() and (central.truth.mc_mother[fake] == -1).all()


def test_a_generators_neutral_kaons_nuclei_and_strangers():
    gun = Gun(1000, (-311, 0, 0.3, 2), (1000020040, 0, 1, 8), (2112, 0, 0, 0))
    made = simulate(1000, generator=gun, detector=NO_FAKES)
    assert (made.particles.pdg == 310).sum() == pytest.approx(500, abs=60)
    assert np.median(made.tracks.qp[made.truth.mc_pdg == 1000020040]) == pytest.approx(2 / np.hypot(1, 8), rel=0.01)
    assert np.isnan(made.collisions.centrality).all()
    with pytest.raises(BadInput, match="443"):
        simulate(1, generator=Gun(1, (443, 0, 1, 8)))


def test_weights_undo_embedding():
    count = 8000
    sparse = dict.fromkeys(SPECTRA, 0) | {"xi": 0.4, "omega": 0.005}
    made = simulate(count, yields=sparse, embedding={"xi": 0.4, "omega": 0.5}, detector=NO_FAKES)
    weight, particles, decays = made.collisions.weight, made.particles, made.decays
    size = (0.006 + 1.04 * (1 - made.collisions.centrality) ** 3).mean()
    assert weight.mean() == pytest.approx(1, abs=0.025)
    for pdg, real, extra, share in ((XI, 0.4, 0.4, 0.641), (OMEGA, 0.005, 0.5, 0.432)):
        primaries = (particles.pdg == pdg) & (particles.mother < 0)
        assert primaries.sum() / count == pytest.approx((real + extra) * size, rel=0.1)
        assert weight[particles.collision[primaries]].sum() / count == pytest.approx(real * size, rel=0.15)
        assert decays.weight[decays.pdg == pdg].sum() / count == pytest.approx(real * size * share, rel=0.15)
    np.testing.assert_allclose(decays.weight[decays.mother_pdg == OMEGA], 0.005 / 0.505)


def test_without_embedding_all_weights_are_one(central):
    assert (central.collisions.weight == 1).all() and (central.decays.weight == 1).all()
