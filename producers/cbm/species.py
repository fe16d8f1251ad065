"""The particles that the simulation follows: masses in GeV, cτ in cm, and their decays (Particle Data Group).

docs/simulation.md has the sources of the hypernuclei's figures.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flesim.stream.data.channels import CHANNELS
from flesim.stream.data.particles import K_SHORT, KAON, LAMBDA, MASS, OMEGA, PION, PROTON, XI
from flesim.stream.data.truth import Origin

PHOTON, ELECTRON, MUON, NEUTRINO, NEUTRON = 22, 11, 13, 14, 2112
PI_ZERO, ETA, K_LONG, K_ZERO, SIGMA_ZERO, XI_ZERO = 111, 221, 130, 311, 3212, 3322
DEUTERON, TRITON, HELIUM_3, HELIUM_4 = 1000010020, 1000010030, 1000020030, 1000020040
HYPERTRITON, HYPERHYDROGEN_4, HYPERHELIUM_4 = 1010010030, 1010010040, 1010020040
FAKE_PLUS, FAKE_MINUS = 81, -81
"""Codes that the PDG leaves to programs. A fake track is simulated as a particle that leaves few hits."""
STABLE = math.inf
SELF_CONJUGATE = {PHOTON, PI_ZERO, ETA, K_SHORT, K_LONG, 113, 223, 331, 333}

PHOTON_OPACITY = 7 / 9
HADRON_OPACITY = 0.3
"""Inelastic interactions per radiation length, in silicon, carbon and aluminium."""

Decays = dict[tuple[int, ...], float]


class ParticleType(NamedTuple):
    mass: float
    charge: int
    ctau: float = STABLE
    decays: Decays = {}  # noqa: RUF012
    """Branching fractions, scaled to a sum of 1 when they are used."""
    opacity: float = 0.0
    """Interactions per radiation length. Those of K⁰s and hyperons are left out, being rare."""
    offspring: Origin = Origin.PRIMARY
    """The origin of its decay products. PRIMARY for a prompt decay, whose products inherit their mother's."""


_E_PAIR, _PI_PAIR = (-ELECTRON, ELECTRON), (PION, -PION)
_IN_FLIGHT = (HADRON_OPACITY, Origin.DECAY_IN_FLIGHT)
_HYPERON = (0.0, Origin.HYPERON_DECAY)
_K_PLUS_DECAYS: Decays = {
    (-MUON, NEUTRINO): 0.636,
    (PION, PI_ZERO): 0.207,
    (PION, *_PI_PAIR): 0.056,
    (PI_ZERO, -ELECTRON, NEUTRINO): 0.051,
    (PI_ZERO, -MUON, NEUTRINO): 0.034,
    (PION, PI_ZERO, PI_ZERO): 0.018,
}
_K_LONG_DECAYS: Decays = {
    (PION, ELECTRON, NEUTRINO): 0.203,
    (-PION, -ELECTRON, NEUTRINO): 0.203,
    (PION, MUON, NEUTRINO): 0.135,
    (-PION, -MUON, NEUTRINO): 0.135,
    (PI_ZERO, PI_ZERO, PI_ZERO): 0.195,
    (*_PI_PAIR, PI_ZERO): 0.125,
}
_ETA_DECAYS: Decays = {
    (PHOTON, PHOTON): 0.394,
    (PI_ZERO, PI_ZERO, PI_ZERO): 0.326,
    (*_PI_PAIR, PI_ZERO): 0.230,
    (*_PI_PAIR, PHOTON): 0.043,
}
_OMEGA_DECAYS: Decays = {(LAMBDA, -KAON): 0.677, (XI_ZERO, -PION): 0.243, (XI, PI_ZERO): 0.085}
_LAMBDA_1520_DECAYS: Decays = {
    (PROTON, -KAON): 0.225,
    (NEUTRON, -K_ZERO): 0.225,
    (3222, -PION): 0.14,
    (SIGMA_ZERO, PI_ZERO): 0.14,
    (3112, PION): 0.14,
    (LAMBDA, *_PI_PAIR): 0.067,
    (LAMBDA, PI_ZERO, PI_ZERO): 0.033,
}
_HYPERTRITON_DECAYS: Decays = {
    (HELIUM_3, -PION): 0.25,
    (DEUTERON, PROTON, -PION): 0.40,
    (TRITON, PI_ZERO): 0.125,
    (DEUTERON, NEUTRON, PI_ZERO): 0.20,
    (PROTON, NEUTRON, NEUTRON): 0.025,
}
_HYPERHYDROGEN_4_DECAYS: Decays = {
    (HELIUM_4, -PION): 0.50,
    (TRITON, PROTON, -PION): 0.22,
    (TRITON, NEUTRON, PI_ZERO): 0.12,
    (DEUTERON, NEUTRON, NEUTRON): 0.16,
}
_HYPERHELIUM_4_DECAYS: Decays = {
    (HELIUM_3, PROTON, -PION): 0.30,
    (HELIUM_4, PI_ZERO): 0.37,
    (HELIUM_3, NEUTRON, PI_ZERO): 0.16,
    (DEUTERON, PROTON, NEUTRON): 0.17,
}
_NUCLEI = {
    DEUTERON: ParticleType(1.875613, 1, opacity=HADRON_OPACITY),
    TRITON: ParticleType(2.808921, 1, opacity=HADRON_OPACITY),
    HELIUM_3: ParticleType(2.808392, 2, opacity=HADRON_OPACITY),
    HELIUM_4: ParticleType(3.727379, 2, opacity=HADRON_OPACITY),
}


def _hypernucleus(core: int, binding_mev: float, ctau: float, decays: Decays) -> ParticleType:
    mass = _NUCLEI[core].mass + MASS[LAMBDA] - binding_mev / 1000
    return ParticleType(mass, _NUCLEI[core].charge, ctau, decays, *_HYPERON)


_PARTICLES = {
    PHOTON: ParticleType(0.0, 0, opacity=PHOTON_OPACITY),
    ELECTRON: ParticleType(0.000511, -1),
    MUON: ParticleType(0.105658, -1),
    NEUTRINO: ParticleType(0.0, 0),
    PION: ParticleType(MASS[PION], 1, 780.45, {(-MUON, NEUTRINO): 1}, *_IN_FLIGHT),
    KAON: ParticleType(MASS[KAON], 1, 371.1, _K_PLUS_DECAYS, *_IN_FLIGHT),
    K_LONG: ParticleType(MASS[K_SHORT], 0, 1534.0, _K_LONG_DECAYS, *_IN_FLIGHT),
    PROTON: ParticleType(MASS[PROTON], 1, opacity=HADRON_OPACITY),
    NEUTRON: ParticleType(0.939565, 0, opacity=HADRON_OPACITY),
    **_NUCLEI,
    K_SHORT: ParticleType(
        MASS[K_SHORT], 0, 2.6844, {_PI_PAIR: 0.692, (PI_ZERO, PI_ZERO): 0.307}, 0, Origin.KSHORT_DECAY
    ),
    LAMBDA: ParticleType(
        MASS[LAMBDA], 0, 7.845, {(PROTON, -PION): 0.641, (NEUTRON, PI_ZERO): 0.359}, 0, Origin.LAMBDA_DECAY
    ),
    3222: ParticleType(1.18937, 1, 2.404, {(PROTON, PI_ZERO): 0.516, (NEUTRON, PION): 0.483}, *_HYPERON),
    3112: ParticleType(1.197449, -1, 4.434, {(NEUTRON, -PION): 1}, *_HYPERON),
    XI: ParticleType(MASS[XI], -1, 4.91, {(LAMBDA, -PION): 1}, *_HYPERON),
    XI_ZERO: ParticleType(1.31486, 0, 8.71, {(LAMBDA, PI_ZERO): 1}, *_HYPERON),
    OMEGA: ParticleType(MASS[OMEGA], -1, 2.461, _OMEGA_DECAYS, *_HYPERON),
    SIGMA_ZERO: ParticleType(1.192642, 0, 0.0, {(LAMBDA, PHOTON): 1}),
    PI_ZERO: ParticleType(0.134977, 0, 0.0, {(PHOTON, PHOTON): 0.9883, (*_E_PAIR, PHOTON): 0.0117}),
    # The rest come only from generators' files.
    K_ZERO: ParticleType(MASS[K_SHORT], 0, 0.0, {(K_SHORT,): 0.5, (K_LONG,): 0.5}),
    ETA: ParticleType(0.547862, 0, 0.0, _ETA_DECAYS),
    113: ParticleType(0.77526, 0, 0.0, {_PI_PAIR: 1}),
    213: ParticleType(0.77511, 1, 0.0, {(PION, PI_ZERO): 1}),
    223: ParticleType(0.78266, 0, 0.0, {(*_PI_PAIR, PI_ZERO): 0.892, (PI_ZERO, PHOTON): 0.083, _PI_PAIR: 0.015}),
    331: ParticleType(0.95778, 0, 0.0, {(*_PI_PAIR, ETA): 0.425, (113, PHOTON): 0.295, (PI_ZERO, PI_ZERO, ETA): 0.224}),
    333: ParticleType(1.01946, 0, 0.0, {(KAON, -KAON): 0.499, (K_SHORT, K_LONG): 0.336, (*_PI_PAIR, PI_ZERO): 0.149}),
    313: ParticleType(0.89555, 0, 0.0, {(KAON, -PION): 2, (K_ZERO, PI_ZERO): 1}),
    323: ParticleType(0.89167, 1, 0.0, {(K_ZERO, PION): 2, (KAON, PI_ZERO): 1}),
    2224: ParticleType(1.232, 2, 0.0, {(PROTON, PION): 1}),
    2214: ParticleType(1.232, 1, 0.0, {(PROTON, PI_ZERO): 2, (NEUTRON, PION): 1}),
    2114: ParticleType(1.232, 0, 0.0, {(NEUTRON, PI_ZERO): 2, (PROTON, -PION): 1}),
    1114: ParticleType(1.232, -1, 0.0, {(NEUTRON, -PION): 1}),
    3224: ParticleType(1.38283, 1, 0.0, {(LAMBDA, PION): 0.88, (SIGMA_ZERO, PION): 0.06, (3222, PI_ZERO): 0.06}),
    3214: ParticleType(1.3837, 0, 0.0, {(LAMBDA, PI_ZERO): 0.88, (3222, -PION): 0.06, (3112, PION): 0.06}),
    3114: ParticleType(1.3872, -1, 0.0, {(LAMBDA, -PION): 0.88, (SIGMA_ZERO, -PION): 0.06, (3112, PI_ZERO): 0.06}),
    3324: ParticleType(1.5318, 0, 0.0, {(XI, PION): 2, (XI_ZERO, PI_ZERO): 1}),
    3314: ParticleType(1.535, -1, 0.0, {(XI_ZERO, -PION): 2, (XI, PI_ZERO): 1}),
    3124: ParticleType(1.5194, 0, 0.0, _LAMBDA_1520_DECAYS),
    HYPERTRITON: _hypernucleus(DEUTERON, 0.15, 7.195, _HYPERTRITON_DECAYS),  # 240 ps
    HYPERHYDROGEN_4: _hypernucleus(TRITON, 2.16, 6.535, _HYPERHYDROGEN_4_DECAYS),  # 218 ps
    HYPERHELIUM_4: _hypernucleus(HELIUM_3, 2.35, 7.495, _HYPERHELIUM_4_DECAYS),  # 250 ps
    FAKE_PLUS: ParticleType(MASS[PION], 1),
}


def conjugate(pdg: int) -> int:
    return pdg if pdg in SELF_CONJUGATE else -pdg


def _antiparticle(species: ParticleType) -> ParticleType:
    decays = {tuple(map(conjugate, daughters)): share for daughters, share in species.decays.items()}
    return species._replace(charge=-species.charge, decays=decays)


SPECIES = _PARTICLES | {-pdg: _antiparticle(species) for pdg, species in _PARTICLES.items() if conjugate(pdg) != pdg}
KIND = {pdg: kind for kind, pdg in enumerate(SPECIES)}
"""A particle's kind is its row in the species table."""


class SpeciesTable(NamedTuple):
    """`Species` as columns for the kernels. A kind's decay modes are rows first_mode[kind] to first_mode[kind + 1]."""

    pdg: NDArray[np.int32]
    mass: NDArray[np.float32]
    charge: NDArray[np.float32]
    ctau: NDArray[np.float32]
    opacity: NDArray[np.float32]
    offspring: NDArray[np.int32]
    first_mode: NDArray[np.int32]
    share_so_far: NDArray[np.float32]
    daughters: NDArray[np.int32]
    """Three kinds a mode, padded with −1."""
    sought: NDArray[np.bool_]
    """Whether the mode is one of the finder's channels."""


def species_table(known: dict[int, ParticleType]) -> SpeciesTable:
    """`known` must start with SPECIES, so that KIND holds."""
    channels = {(channel.pdg, frozenset(channel.daughters)) for channel in CHANNELS.values()}
    rows = known.values()
    modes = [(pdg, daughters) for pdg, species in known.items() for daughters in species.decays]
    shares = [np.cumsum(list(row.decays.values())) / sum(row.decays.values()) for row in rows if row.decays]
    return SpeciesTable(
        pdg=np.array(list(known), np.int32),
        mass=np.array([row.mass for row in rows], np.float32),
        charge=np.array([row.charge for row in rows], np.float32),
        ctau=np.array([row.ctau for row in rows], np.float32),
        opacity=np.array([row.opacity for row in rows], np.float32),
        offspring=np.array([row.offspring for row in rows], np.int32),
        first_mode=np.cumsum([0, *(len(row.decays) for row in rows)], dtype=np.int32),
        share_so_far=np.concatenate(shares, dtype=np.float32),
        daughters=np.array([[*(KIND[code] for code in daughters), -1, -1][:3] for _, daughters in modes], np.int32),
        sought=np.array([(pdg, frozenset(daughters)) in channels for pdg, daughters in modes]),
    )
