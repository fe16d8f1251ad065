"""What Au+Au collisions produce at 12 AGeV/c, before weak decays, and how that changes with centrality and energy."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

NUCLEON_GEV = 0.938
REFERENCE_BEAM_GEV = 12.0
NUCLEAR = (2212, 2112, 1000010020)
"""Species that the nuclei bring with them, so that their yields do not grow with energy."""


class ThermalSpectrum(NamedTuple):
    """dN/dmT ∝ mT·exp(−mT/slope), times a Gaussian in rapidity about the centre of mass."""

    pdg: int
    per_central_collision: float
    slope_gev: float
    rapidity_width: float


SPECTRA = {
    "proton": ThermalSpectrum(2212, 170, 0.240, 0.85),
    "pi_plus": ThermalSpectrum(211, 170, 0.150, 0.9),
    "pi_minus": ThermalSpectrum(-211, 200, 0.150, 0.9),
    "k_plus": ThermalSpectrum(321, 23, 0.215, 0.7),
    "k_minus": ThermalSpectrum(-321, 6, 0.200, 0.65),
    "deuteron": ThermalSpectrum(1000010020, 6.3, 0.330, 0.85),
    "antiproton": ThermalSpectrum(-2212, 0.02, 0.200, 0.5),
    "sigma_plus": ThermalSpectrum(3222, 5.5, 0.240, 0.6),
    "sigma_minus": ThermalSpectrum(3112, 5.5, 0.240, 0.6),
    "xi": ThermalSpectrum(3312, 0.4, 0.200, 0.5),
    "antixi": ThermalSpectrum(-3312, 0.003, 0.200, 0.45),
    "omega": ThermalSpectrum(3334, 0.005, 0.200, 0.45),
    "antiomega": ThermalSpectrum(-3334, 0.0005, 0.200, 0.4),
    "neutron": ThermalSpectrum(2112, 200, 0.240, 0.85),
    "klong": ThermalSpectrum(130, 14, 0.215, 0.7),
    "kshort": ThermalSpectrum(310, 14, 0.215, 0.7),
    "lambda": ThermalSpectrum(3122, 16, 0.225, 0.6),
    "antilambda": ThermalSpectrum(-3122, 0.024, 0.225, 0.5),
    "xi_zero": ThermalSpectrum(3322, 0.4, 0.200, 0.5),
    "sigma_zero": ThermalSpectrum(3212, 5, 0.215, 0.65),
    "pi_zero": ThermalSpectrum(111, 185, 0.150, 0.9),
}
"""Charged species come first, so that the vectors that carry neutral ones can skip the field."""

CENTRAL_ACCEPTED = 366
"""Charged particles in CBM's acceptance, in a central collision."""

CENTRALITY_CLASSES = {"minbias": (0.0, 1.0), "central": (0.0, 0.03)}


def size_at(centrality: NDArray[np.float64]) -> NDArray[np.float64]:
    """Participants, and so every yield, relative to a central collision's.

    The cubic has the mean, median and 90th percentile of CBM's minimum-bias multiplicity, and ends at two nucleons.
    """
    return 0.006 + 1.04 * (1 - centrality) ** 3


def centre_of_mass_rapidity(beam_gev: float) -> float:
    return math.asinh(beam_gev / NUCLEON_GEV) / 2


def production_scale(beam_gev: float) -> float:
    """Produced particles relative to the reference beam, by Fermi's measure (√s − 2m)^¾ / √s^¼. Crude for rare ones."""

    def fermi(momentum: float) -> float:
        root_s = 2 * NUCLEON_GEV * math.cosh(centre_of_mass_rapidity(momentum))
        return math.pow(root_s - 2 * NUCLEON_GEV, 0.75) / math.pow(root_s, 0.25)

    return fermi(beam_gev) / fermi(REFERENCE_BEAM_GEV)
