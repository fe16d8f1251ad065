"""The paper's cuts-based identification of charged particles (its section 4.1, Tables 3 and 4).

A hypothesis needs Δt²/t_flight below 0.075 ns, and either of its two conditions: dE/dx or E/p for electrons and pions,
dE/dx or Δt for kaons and protons. Of those that pass, the lowest Δt²/t_flight wins.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flesim.consumers.gluex.rows import HypothesisRows, Verdicts
from flesim.stream.data.gluex import ELECTRON, NO_ID
from flesim.stream.data.particles import KAON, PION, PROTON

LARGEST_CHI2 = 0.075
ELECTRON_E_OVER_P = 0.83
WINDOWS_NS = {KAON: (0.75, 2.5), PROTON: (1.0, 2.0)}
"""On |Δt|, in the BCAL and in the FCAL."""


class BandEdge(NamedTuple):
    """A boundary between two dE/dx bands: exp(a p + b) + c, in GeV/cm."""

    a: float
    b: float
    c: float

    def at(self, p: NDArray[Any]) -> NDArray[np.float64]:
        return np.asarray(np.exp(self.a * p.astype(float) + self.b) + self.c)


class Curves(NamedTuple):
    """Each is named for the band above it. The paper calls them f1, f2 and f3."""

    proton: BandEdge
    kaon: BandEdge
    electron: BandEdge


PAPER_CURVES = Curves(
    BandEdge(-5.095, -10.205, 2.080e-6), BandEdge(-3.947, -12.284, 1.936e-6), BandEdge(-0.185, -19.215, 2.190e-6)
)


def in_band(species: NDArray[Any], p: NDArray[Any], dedx: NDArray[Any], curves: Curves) -> NDArray[np.bool_]:
    """Whether dE/dx lies in the band of that species, given as the absolute PDG code of its hypothesis."""
    proton, kaon, electron = (curve.at(p) for curve in curves)
    return np.select(
        [species == PROTON, species == KAON, species == ELECTRON, species == PION],
        [dedx > proton, (kaon < dedx) & (dedx < proton), (electron < dedx) & (dedx < kaon), dedx < electron],
        False,
    )


def identify_by_cuts(rows: HypothesisRows, curves: Curves = PAPER_CURVES) -> Verdicts:
    """There are no cuts for neutral particles, which all get NO_ID."""
    species, late = np.abs(rows["hypothesis"]), rows["tShower"] - rows["tFlight"]
    with np.errstate(divide="ignore", invalid="ignore"):
        chi2, e_over_p = late**2 / rows["tFlight"], rows["E"] / rows.p
    passes = in_band(species, rows.p, rows["dEdxCDC"], curves)
    passes |= (species == ELECTRON) & (e_over_p > ELECTRON_E_OVER_P)
    passes |= (species == PION) & (e_over_p < ELECTRON_E_OVER_P)
    for heavy, (barrel, forward) in WINDOWS_NS.items():
        passes |= (species == heavy) & (np.abs(late) < np.where(np.isnan(rows["E1E9"]), barrel, forward))
    return rows.elect(np.where(passes & (chi2 < LARGEST_CHI2), rows.hypothesis, NO_ID), -chi2)
