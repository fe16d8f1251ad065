"""A line's efficiency in pT and rapidity, and against centrality, for each of the three denominators."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from consumers.cbm.tallies import DENOMINATORS
from consumers.menu.figures import Measured
from consumers.truth.knowledge import SIGNAL
from flesim.studies.sample import Columns

EDGES = {
    "rapidity": np.linspace(0, 3.5, 15),
    "pt": np.linspace(0, 2.5, 11),
    "centrality": np.array([0, 0.05, 0.1, 0.2, 0.3, 0.4, 0.6, 0.8, 1.0]),
}


@dataclass(frozen=True)
class Fractions:
    """NaN where no decay fell."""

    value: NDArray[np.float64]
    error: NDArray[np.float64]


@dataclass(frozen=True)
class Efficiencies:
    overall: Fractions
    by_rapidity_and_pt: Fractions
    by_centrality: Fractions


def efficiencies(candidates: Columns, counted: NDArray[np.intp], decays: Columns) -> dict[str, Efficiencies]:
    """By denominator, in true kinematics."""
    rows = counted[candidates["truth"][counted] == SIGNAL]
    kept = {name: candidates[name][rows] for name in ("centrality", "weight")}
    kept |= {name: candidates[f"true_{name}"][rows] for name in ("pt", "rapidity")}
    result = {}
    for denominator in DENOMINATORS:
        every = {name: decays[name][decays.get(denominator, slice(None))] for name in kept}
        maps = (_fractions(_sums(kept, axes), _sums(every, axes)) for axes in ((), ("rapidity", "pt"), ("centrality",)))
        result[denominator] = Efficiencies(*maps)
    return result


def _sums(columns: Columns, axes: tuple[str, ...]) -> NDArray[np.float64]:
    """Of the weights and of their squares, in the bins of these axes."""
    powers = [columns["weight"].astype(np.float64) ** power for power in (1, 2)]
    if not axes:
        return np.array([weights.sum() for weights in powers])
    points, edges = np.column_stack([columns[name] for name in axes]), [EDGES[name] for name in axes]
    return np.array([np.histogramdd(points, edges, weights=weights)[0] for weights in powers])


def _fractions(part: NDArray[np.float64], whole: NDArray[np.float64]) -> Fractions:
    result = Fractions(np.full(part.shape[1:], np.nan), np.full(part.shape[1:], np.nan))
    for place in np.ndindex(result.value.shape):
        some, every = (Measured(sums[0][place], np.sqrt(sums[1][place])) for sums in (part, whole))
        if fraction := some.out_of(every):
            result.value[place], result.error[place] = fraction
    return result
