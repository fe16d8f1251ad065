"""GlueX particles as they travel: a row of features per hypothesis, and the truth beside it. Units: cm, GeV, ns.

The features, their names and their null values are those of Table 2 of "Particle identification in the GlueX detector
with machine learning". Energy losses are in GeV/cm, as in its authors' files.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from flesim.stream.data.particles import KAON, MASS, PION, PROTON

LIGHT_CM_PER_NS = 29.9792458
TARGET_START, TARGET_CENTRE, TARGET_END = 50.0, 65.0, 80.0
ELECTRON, MUON, PHOTON, K_LONG, NEUTRON = 11, 13, 22, 130, 2112
ELECTRON_MASS, MUON_MASS, NEUTRON_MASS = 0.000510999, 0.1056583755, 0.9395654219

CHARGED_CLASSES = ("p", "pbar", "K+", "K-", "e-", "e+", "pi+", "pi-")
NEUTRAL_CLASSES = ("gamma", "KL", "n")
KINDS = {"charged": CHARGED_CLASSES, "neutral": NEUTRAL_CLASSES}
CLASSES = (*CHARGED_CLASSES, *NEUTRAL_CLASSES)
VERDICTS = (*CLASSES, "no_id")
NO_ID = len(CLASSES)
CONFIDENCE = 0.4
"""The paper takes a prediction only if its probability is above this."""


class Species(NamedTuple):
    name: str
    symbol: str
    pdg: int
    charge: int
    mass: float
    counts_as: str
    """Its class. The detector cannot tell a muon from a pion, and fits no muon hypothesis."""


SPECIES = (
    Species("p", "p", PROTON, 1, MASS[PROTON], "p"),
    Species("pbar", "p̄", -PROTON, -1, MASS[PROTON], "pbar"),
    Species("K+", "K⁺", KAON, 1, MASS[KAON], "K+"),
    Species("K-", "K⁻", -KAON, -1, MASS[KAON], "K-"),
    Species("mu+", "μ⁺", -MUON, 1, MUON_MASS, "pi+"),
    Species("mu-", "μ⁻", MUON, -1, MUON_MASS, "pi-"),
    Species("pi+", "π⁺", PION, 1, MASS[PION], "pi+"),
    Species("pi-", "π⁻", -PION, -1, MASS[PION], "pi-"),
    Species("e+", "e⁺", -ELECTRON, 1, ELECTRON_MASS, "e+"),
    Species("e-", "e⁻", ELECTRON, -1, ELECTRON_MASS, "e-"),
    Species("gamma", "γ", PHOTON, 0, 0.0, "gamma"),
    Species("KL", "K_L", K_LONG, 0, MASS[310], "KL"),
    Species("n", "n", NEUTRON, 0, NEUTRON_MASS, "n"),
)

SELECTION = ("accepted", "undetected", "multiple_particles", "multiple_vertices")
ACCEPTED, UNDETECTED, MULTIPLE_PARTICLES, MULTIPLE_VERTICES = range(len(SELECTION))

NULL_VALUES = {
    "E": -5.0,
    **dict.fromkeys(("px", "py", "pz"), -500.0),
    "q": -10.0,
    **dict.fromkeys(("E1E9", "E9E25", "docaTrack", "preshowerE", "sigLong", "sigTrans", "sigTheta"), -5.0),
    **dict.fromkeys(("E_L2", "E_L3", "E_L4", "dEdxCDC", "dEdxFDC"), -5.0),
    "tShower": -10.0,
    **dict.fromkeys(("thetac", "bCalPathLength", "fCalPathLength", "dEdxTOF", "tofTOF", "pathLengthTOF"), -5.0),
    "dEdxSc": -5.0,
    **dict.fromkeys(("pathLengthSc", "tofSc"), -100.0),
    **dict.fromkeys(("xShower", "yShower", "zShower", "xTrack", "yTrack", "zTrack"), -500.0),
    **dict.fromkeys(("CDChits", "FDChits", "DOCA"), -5.0),
    "deltaz": -100.0,
    "deltaphi": -10.0,
}
"""What the paper writes in place of a missing feature. Here a missing feature is NaN."""

FEATURES = tuple(NULL_VALUES)
SHOWER_FEATURES = (
    *("E", "E1E9", "E9E25", "docaTrack", "preshowerE", "sigLong", "sigTrans", "sigTheta", "E_L2", "E_L3", "E_L4"),
    *("tShower", "xShower", "yShower", "zShower"),
)
"""All that a neutral particle has, besides q = 0."""

ROWS = pa.schema(
    [("event", pa.int64()), ("hypothesis", pa.int32()), *((name, pa.float32()) for name in (*FEATURES, "tFlight"))]
)
"""A slice's `rows`, in order of event. `hypothesis` is the PDG code that the track was fitted as, or 0 for a lone
shower. `tFlight` is the time that this hypothesis predicts from the vertex to the calorimeter."""

FIRED = pa.schema([("event", pa.int64()), ("pdg", pa.int32()), ("p", pa.float32()), ("selection", pa.int8())])
"""The truth's `fired`: every particle, whether or not the event selection accepted it."""

IDENTIFIED_PARTICLES = pa.schema(
    [("event", pa.int64()), ("identified", pa.int8())]
    + [(name, pa.float32()) for name in ("confidence", "px", "py", "pz", "E", "xShower", "yShower", "zShower")]
)
"""What is stored of an identified particle: its verdict, and the momentum of the hypothesis that won."""


def row_bytes(schema: pa.Schema) -> int:
    return sum(kind.byte_width for kind in schema.types)


def _look_up(pdg: NDArray[np.integer], values: list[Any], otherwise: float) -> NDArray[Any]:
    return np.asarray(np.select([pdg == species.pdg for species in SPECIES], values, otherwise))


def species_of(pdg: NDArray[np.integer]) -> NDArray[np.int64]:
    """Places in SPECIES; −1 for any other code."""
    return _look_up(pdg, list(range(len(SPECIES))), -1)


def class_of(pdg: NDArray[np.integer]) -> NDArray[np.int64]:
    """Places in CLASSES; NO_ID for any other code."""
    return _look_up(pdg, [CLASSES.index(species.counts_as) for species in SPECIES], NO_ID)


def mass_of(pdg: NDArray[np.integer]) -> NDArray[np.float64]:
    return _look_up(pdg, [species.mass for species in SPECIES], np.nan)
