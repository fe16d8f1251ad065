"""Nuclei and hypernuclei, which come only with a generator's collisions."""

from collections import Counter

import numpy as np
import pytest
from particle import Particle
from scipy import stats

from flesim.producers.cbm.generated import BOUND_NUCLEI, species_of
from flesim.producers.cbm.species import SPECIES
from flesim.stream.data.truth import Origin
from tests.support.sim_collisions import NO_FAKES, Gun, momentum, simulate

D, T, HE3, HE4 = 1000010020, 1000010030, 1000020030, 1000020040
HYPERNUCLEI = {
    1010010030: (2.99115, 240, {(HE3, -211): 0.25, (D, 2212, -211): 0.40}),
    1010010040: (3.92244, 218, {(HE4, -211): 0.50}),
    1010020040: (3.92173, 250, {(HE3, 2212, -211): 0.30}),
}


def nucleons(pdg):
    return pdg // 10 % 1000 if pdg > 10**9 else int(pdg in (2212, 2112))


@pytest.mark.parametrize("pdg", HYPERNUCLEI)
def test_a_hypernucleus_decays_into_its_own_charge_and_nucleons(pdg):
    species = SPECIES[pdg]
    assert species.mass == pytest.approx(HYPERNUCLEI[pdg][0], abs=1e-5)
    assert sum(species.decays.values()) == pytest.approx(1)
    for daughters in species.decays:
        assert sum(SPECIES[code].charge for code in daughters) == species.charge == pdg // 10**4 % 1000
        assert sum(map(nucleons, daughters)) == nucleons(pdg)
        assert sum(SPECIES[code].mass for code in daughters) < species.mass


@pytest.mark.parametrize("pdg", HYPERNUCLEI)
@pytest.mark.parametrize("sign", [1, -1])
def test_hypernuclei_decay_with_their_lifetime_branching_and_mass(pdg, sign):
    (mass, lifetime_ps, shares), count = HYPERNUCLEI[pdg], 4000
    gun = Gun(count, (sign * pdg, 0, 1.5, 9))
    made = simulate(count, generator=gun, beam={"width_mm": 0, "target_um": 0}, detector=NO_FAKES)
    particles = made.particles
    rows = np.flatnonzero(particles.mother_pdg == sign * pdg)
    assert (particles.origin[rows] == Origin.HYPERON_DECAY).all()
    families = np.split(rows, np.flatnonzero(np.diff(particles.collision[rows])) + 1)
    assert len(families) == count

    first = [family[0] for family in families]
    flight = np.linalg.norm([particles.x[first], particles.y[first], particles.z[first]], axis=0)
    assert stats.kstest(flight * mass / np.hypot(1.5, 9) / (0.029979 * lifetime_ps), "expon").pvalue > 1e-3
    modes = Counter(tuple(sign * particles.pdg[family]) for family in families)
    for daughters, share in shares.items():
        assert modes[daughters] / count == pytest.approx(share, abs=0.025)
    p = momentum(particles)
    for family in families[:100]:
        energy = np.hypot(np.linalg.norm(p[family], axis=1), [SPECIES[code].mass for code in particles.pdg[family]])
        assert np.sqrt(energy.sum() ** 2 - (p[family].sum(axis=0) ** 2).sum()) == pytest.approx(mass, abs=3e-5)
    reach_four_stations = np.exp(-60 * mass / 9 / (0.029979 * lifetime_ps))
    assert (made.truth.mc_pdg == sign * pdg).sum() < reach_four_stations * count


def test_the_bound_nuclei_are_those_that_cannot_shed_nucleons():
    """By the atoms' masses, so a proton leaves with an electron."""
    atoms = {(p.pdgid.Z, p.pdgid.A): p.mass for p in Particle.all() if p.pdgid > 10**9 and p.mass}
    atoms[1, 1] += 0.511
    shed = {(0, 1): 1, (1, 1): 1, (2, 4): 1, (0, 2): 2, (2, 2): 2}
    for (z, a), mass in atoms.items():
        left = [
            atoms[z - dz, a - da] + times * atoms[dz // times, da // times]
            for (dz, da), times in shed.items()
            if (z - dz, a - da) in atoms
        ]
        bound = all(mass < rest for rest in left)
        if z in BOUND_NUCLEI:
            assert (a in BOUND_NUCLEI[z]) == bound, (z, a)
        elif z and bound:
            assert species_of(10**9 + z * 10**4 + a * 10).charge == z
