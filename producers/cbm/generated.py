"""Collisions from a user's generator, in place of the built-in spectra."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from flesim.producers.cbm.species import FAKE_PLUS, HADRON_OPACITY, SPECIES, ParticleType, species_table
from flesim.producers.cbm.spectra import CENTRAL_ACCEPTED
from flesim.stream.errors import BadInput


@dataclass(frozen=True)
class Collisions:
    """Particles as they leave the collision, before any weak decay."""

    offsets: NDArray[np.int64]
    """Collision i owns particles offsets[i] to offsets[i + 1]."""
    pdg: NDArray[np.int32]
    px: NDArray[np.float64]
    py: NDArray[np.float64]
    pz: NDArray[np.float64]
    """In GeV/c, in the laboratory, with the beam along +z."""

    def __len__(self) -> int:
        return len(self.offsets) - 1


ATOMIC_MASS_GEV = 0.931494
SIZE_SLOPES = math.tan(math.radians(2.5)), math.tan(math.radians(25))
OTHER_NEUTRINOS = (12, 16)
BOUND_NUCLEI = {
    1: (1, 2, 3),
    2: (3, 4, 6, 8),
    3: (6, 7, 8, 9, 11),
    4: (7, 9, 10, 11, 12, 14),
    5: (8, *range(10, 16), 17, 19),
    6: (*range(9, 21), 22),
    7: tuple(range(12, 24)),
    8: tuple(range(13, 25)),
    9: (*range(17, 28), 29, 31),
    10: (*range(17, 33), 34),
}
"""By Z, the A that hold their nucleons. They may β-decay, but only long after they have left the detector."""


class Generator(Protocol):
    def __len__(self) -> int: ...

    def read(self, first: int, stop: int, /) -> Collisions: ...


class Catalogue:
    """The species table, which grows by the nuclei that a file holds."""

    def __init__(self) -> None:
        self._known = dict(SPECIES)
        self.table = species_table(self._known)

    def kinds(self, pdg: NDArray[np.int32]) -> NDArray[np.int32]:
        if new := np.unique(pdg[~np.isin(pdg, self.table.pdg)]).tolist():
            self._known |= {code: species_of(code) for code in new}
            self.table = species_table(self._known)
        order = np.argsort(self.table.pdg).astype(np.int32)
        return order[np.searchsorted(self.table.pdg[order], pdg)]


def species_of(pdg: int) -> ParticleType:
    """Refuses what it could neither decay nor take for stable. A nucleus's code is ±10LZZZAAAI."""
    code = abs(pdg)
    if pdg in SPECIES and code != FAKE_PLUS:
        return SPECIES[pdg]
    if code in OTHER_NEUTRINOS:
        return ParticleType(0.0, 0)
    hyperons, protons, nucleons, level = code // 10**7 % 10, code // 10**4 % 1000, code // 10 % 1000, code % 10
    if code // 10**8 != 10:
        raise BadInput(f"flesim knows no decay for the particle with PDG code {pdg}")
    if not hyperons and not level and _is_bound(protons, nucleons):
        return ParticleType(nucleons * ATOMIC_MASS_GEV + 0.01, protons if pdg > 0 else -protons, opacity=HADRON_OPACITY)
    kind = "hypernucleus" if hyperons else "excited nucleus" if level else "unbound nucleus"
    raise BadInput(f"flesim knows no decay for the {kind} with Z = {protons} and A = {nucleons}, PDG code {pdg}")


def _is_bound(protons: int, nucleons: int) -> bool:
    """Beyond neon, by straight lines about the drip lines."""
    if protons in BOUND_NUCLEI:
        return nucleons in BOUND_NUCLEI[protons]
    return protons > 0 and 2 * protons - 6 <= nucleons <= 3 * protons + 6


def sizes(given: Collisions, collision: NDArray[np.int64], charge: NDArray[np.float32]) -> NDArray[np.float64]:
    """Relative to a central collision, by the charged particles at CBM's angles, which leaves out the spectators."""
    pt = np.hypot(given.px, given.py)
    counted = (charge != 0) & (pt > SIZE_SLOPES[0] * given.pz) & (pt < SIZE_SLOPES[1] * given.pz)
    return np.bincount(collision[counted], minlength=len(given)) / CENTRAL_ACCEPTED
