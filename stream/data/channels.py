"""The two-body decays that the finder can look for, with their mass bins. A channel is data: to add one, add a row.

For Λ a bin is 1 MeV: the peak is ±3 MeV and the sidebands lie 6–20 MeV away. Wider peaks scale all three together.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from flesim.stream.data.particles import K_SHORT, KAON, LAMBDA, MASS, OMEGA, PION, PROTON, XI


@dataclass(frozen=True)
class Channel:
    name: str
    symbol: str
    pdg: int
    daughters: tuple[int, int]
    """PDG codes. A V⁰'s are its positive and its negative track; a cascade's are its V⁰ and its bachelor track."""
    window: tuple[float, float]
    """Candidates are kept between these masses, in GeV."""
    bin_gev: float
    """A third of the peak window's half-width."""
    model: str | None = None
    """The shipped model that `default` stands for. One may serve a particle and its antiparticle."""
    rival: str | None = None
    """The channel that mimics this one, when a daughter is given the wrong mass."""
    v0: str | None = None
    """The channel that supplies a cascade's first daughter."""

    def up_to(self, highest_mass: float) -> Channel:
        """As the setting `finder.highest_mass` has it, which is for Λ and anti-Λ."""
        return replace(self, window=(0.0, highest_mass)) if abs(self.pdg) == LAMBDA else self

    @property
    def mass(self) -> float:
        return MASS[abs(self.pdg)]

    @property
    def daughter_masses(self) -> tuple[float, float]:
        return MASS[abs(self.daughters[0])], MASS[abs(self.daughters[1])]


CHANNELS = {
    channel.name: channel
    for channel in (
        Channel("lambda", "Λ", LAMBDA, (PROTON, -PION), (0.0, 1.2), 1e-3, "default", "kshort"),
        Channel("antilambda", "anti-Λ", -LAMBDA, (PION, -PROTON), (0.0, 1.2), 1e-3, "antilambda", "kshort"),
        Channel("kshort", "K⁰s", K_SHORT, (PION, -PION), (0.4, 0.6), 2.5e-3, "kshort", "lambda"),
        Channel("xi", "Ξ⁻", XI, (LAMBDA, -PION), (1.28, 1.36), 1.5e-3, "xi", v0="lambda"),
        Channel("antixi", "anti-Ξ⁺", -XI, (-LAMBDA, PION), (1.28, 1.36), 1.5e-3, "xi", v0="antilambda"),
        Channel("omega", "Ω⁻", OMEGA, (LAMBDA, -KAON), (1.63, 1.71), 1.5e-3, "omega", "xi", v0="lambda"),
        Channel("antiomega", "anti-Ω⁺", -OMEGA, (-LAMBDA, KAON), (1.63, 1.71), 1.5e-3, "omega", "antixi", "antilambda"),
    )
}

BINS = 80
"""Centred on the table mass. Tables also have a first and a last bin for all that lies beyond."""
PEAK_BINS = 3
SIDEBAND_BINS = (6, 20)
SIDEBAND_SCALE = PEAK_BINS / (SIDEBAND_BINS[1] - SIDEBAND_BINS[0])
"""The background under the peak, for each candidate in the sidebands, if it is linear in mass."""
ROTATED_BINS = slice(BINS // 2 - SIDEBAND_BINS[1], BINS // 2 + SIDEBAND_BINS[1])
"""Pairs with a rotated daughter are sought only as far as the sidebands reach."""

_DISTANCE = np.abs(np.arange(BINS + 2) - (BINS + 1) / 2)
WINDOWS = np.stack(
    [_DISTANCE < PEAK_BINS, (SIDEBAND_BINS[0] < _DISTANCE) & (SIDEBAND_BINS[1] > _DISTANCE)], axis=1
).astype(np.int64)
"""For each bin, whether it is in the peak and whether in a sideband."""


def bin_width(channel: str) -> float:
    return CHANNELS[channel].bin_gev


def mass_edges(channel: str) -> NDArray[np.float64]:
    return CHANNELS[channel].mass + bin_width(channel) * (np.arange(BINS + 1.0) - BINS // 2)


def peak_half_width(channel: str) -> float:
    return PEAK_BINS * bin_width(channel)


def sideband_range(channel: str) -> tuple[float, float]:
    reach = SIDEBAND_BINS[1] * bin_width(channel)
    return CHANNELS[channel].mass - reach, CHANNELS[channel].mass + reach


def in_peak(channel: str, mass: NDArray[np.floating]) -> NDArray[np.bool_]:
    return np.abs(mass.astype(np.float64) - CHANNELS[channel].mass) < peak_half_width(channel)


def in_sidebands(channel: str, mass: NDArray[np.floating]) -> NDArray[np.bool_]:
    distance = np.abs(mass.astype(np.float64) - CHANNELS[channel].mass) / bin_width(channel)
    return (distance > SIDEBAND_BINS[0]) & (distance < SIDEBAND_BINS[1])
