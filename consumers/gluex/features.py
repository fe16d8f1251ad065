"""The paper's features, and the ratios of them that our models take as well.

None uses a row's hypothesis or its predicted time. Training sees true hypotheses only, so a model that could tell a
row's hypothesis would learn to repeat it.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flesim.consumers.gluex.rows import HypothesisRows
from flesim.stream.data.columns import ReadColumns
from flesim.stream.data.gluex import FEATURES, LIGHT_CM_PER_NS, TARGET_CENTRE

Column = NDArray[Any]

SLOW_IONISATION = 1.39e-6
"""dE/dx times β² in the CDC, in GeV/cm, for a slow particle."""


def _distance(rows: HypothesisRows) -> Column:
    return np.asarray(np.hypot(np.hypot(rows["xShower"], rows["yShower"]), rows["zShower"] - TARGET_CENTRE))


def _inverse_beta(rows: HypothesisRows) -> Column:
    """Over the track's path to either calorimeter or, without a track, the line from the target's centre."""
    path = np.where(rows.charged, np.fmax(rows["bCalPathLength"], rows["fCalPathLength"]), _distance(rows))
    return np.asarray(rows["tShower"] * LIGHT_CM_PER_NS / path)


def _mass(rows: HypothesisRows, inverse_beta_squared: Column) -> Column:
    """Negative for a particle that seems faster than light."""
    excess = inverse_beta_squared - 1
    return np.asarray(rows.p * np.sign(excess) * np.sqrt(np.abs(excess)))


DERIVED: dict[str, Callable[[HypothesisRows], Column]] = {
    "p": lambda rows: rows.p,
    "cosTheta": lambda rows: rows["pz"] / rows.p,
    "EOverP": lambda rows: rows["E"] / rows.p,
    "massTime": lambda rows: _mass(rows, _inverse_beta(rows) ** 2),
    "massDEdx": lambda rows: _mass(rows, rows["dEdxCDC"] / SLOW_IONISATION),
    "inverseBeta": _inverse_beta,
    "showerDistance": _distance,
    "showerRadius": lambda rows: np.hypot(rows["xShower"], rows["yShower"]),
}
DERIVED_FOR_SHOWERS = ("inverseBeta", "showerDistance", "showerRadius")
AVAILABLE = (*FEATURES, *DERIVED)


def features(rows: HypothesisRows, names: Iterable[str]) -> ReadColumns:
    with np.errstate(all="ignore"):
        return {name: DERIVED[name](rows) if name in DERIVED else rows[name] for name in names}
