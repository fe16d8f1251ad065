"""The GlueX detector as rings of uniform material around the beam, in its solenoid. Units: cm, GeV, T."""

import math
from typing import NamedTuple

import numpy as np

from flesim.stream.data.gluex import TARGET_END, TARGET_START
from flesim.stream.kernels.compile import inline

PASSIVE, START_COUNTER, CDC, FDC, DIRC, TOF, BCAL, FCAL, MAGNET = range(9)
PARTS = MAGNET + 1

BEAM_SPOT = 0.2
BCAL_EDGES = (65.0, 67.1, 71.2, 77.4, 87.3)
FCAL_FACE, FCAL_BLOCK = 625.0, 4.0
CDC_STRAW = 46.0 / 28
FDC_PACKAGE, FDC_PLANES = 12.0, 6
SILICA_INDEX, LEAD_GLASS_INDEX = 1.473, 1.62
SOLENOID_TESLA, SOLENOID_END, FRINGE_LENGTH = 2.08, 400.0, 35.0


class Material(NamedTuple):
    least_loss: float
    """Of a minimum-ionising particle, in GeV/cm."""
    radiation_length: float
    interaction_length: float
    """For a fast nucleon."""


AIR = Material(2.2e-6, 30400.0, 75000.0)
HYDROGEN = Material(2.9e-4, 890.0, 730.0)
FOAM = Material(2.1e-4, 380.0, 750.0)
PLASTIC = Material(2.0e-3, 42.0, 79.0)
STRAWS = Material(2.5e-5, 2100.0, 6000.0)
CATHODES = Material(2.5e-5, 3000.0, 7000.0)
FRAMES = Material(9.0e-4, 70.0, 180.0)
SILICA = Material(3.7e-3, 12.3, 44.0)
LEAD_AND_FIBRES = Material(7.0e-3, 1.45, 32.0)
LEAD_GLASS = Material(5.2e-3, 3.1, 36.0)
COIL_AND_YOKE = Material(6.0e-3, 3.5, 45.0)


class Ring(NamedTuple):
    part: int
    material: Material
    radii: tuple[float, float]
    z: tuple[float, float]


RINGS = (
    Ring(PASSIVE, AIR, (0.0, 190.0), (-100.0, 700.0)),
    Ring(PASSIVE, HYDROGEN, (0.0, 1.0), (TARGET_START, TARGET_END)),
    Ring(PASSIVE, FOAM, (5.65, 7.65), (40.0, 97.0)),  # the scattering chamber and the counter's support
    Ring(START_COUNTER, PLASTIC, (7.65, 7.95), (40.0, 97.3)),
    Ring(START_COUNTER, PLASTIC, (3.0, 7.65), (97.0, 97.3)),  # its nose
    Ring(CDC, STRAWS, (10.0, 56.0), (18.0, 168.0)),
    Ring(PASSIVE, FRAMES, (10.0, 60.0), (168.0, 170.0)),  # its end plate
    *(Ring(FDC, CATHODES, (3.0, 50.0), (z - FDC_PACKAGE / 2, z + FDC_PACKAGE / 2)) for z in (182, 241, 299, 338)),
    *(Ring(PASSIVE, FRAMES, (50.0, 60.0), (z - FDC_PACKAGE / 2, z + FDC_PACKAGE / 2)) for z in (182, 241, 299, 338)),
    Ring(BCAL, LEAD_AND_FIBRES, (BCAL_EDGES[0], BCAL_EDGES[-1]), (17.0, 407.0)),
    Ring(MAGNET, COIL_AND_YOKE, (95.0, 190.0), (-40.0, 440.0)),
    Ring(DIRC, SILICA, (18.0, 120.0), (585.0, 586.7)),
    Ring(TOF, PLASTIC, (7.65, 120.0), (606.0, 611.0)),
    Ring(FCAL, LEAD_GLASS, (7.65, 120.0), (FCAL_FACE, 670.0)),
)
"""A later ring displaces an earlier one."""

RADII = np.unique([ring.radii for ring in RINGS])
PLANES = np.unique([ring.z for ring in RINGS])


def _cells() -> np.ndarray:
    """The part and material between each two RADII and each two PLANES."""
    cells = np.zeros((len(RADII) - 1, len(PLANES) - 1), [("part", int), *((name, float) for name in Material._fields)])
    for ring in RINGS:
        cells[slice(*RADII.searchsorted(ring.radii)), slice(*PLANES.searchsorted(ring.z))] = (ring.part, *ring.material)
    return cells


CELLS = _cells()


@inline
def field_tesla(z: float) -> float:
    """Along the beam. It fades past the solenoid's downstream end."""
    return SOLENOID_TESLA / (1.0 + math.exp((z - SOLENOID_END) / FRINGE_LENGTH))


@inline
def calorimeter_at(x: float, y: float, z: float) -> int:
    """BCAL, FCAL or, anywhere else, PASSIVE."""
    ring, plane = cell_of(x, y, z)
    part = CELLS[ring, plane]["part"] if ring >= 0 else PASSIVE
    return part if part in (BCAL, FCAL) else PASSIVE


@inline
def cell_of(x: float, y: float, z: float) -> tuple[int, int]:
    """Indices into CELLS; −1 outside the hall."""
    radius = math.sqrt(x * x + y * y)
    if not (radius < RADII[-1] and PLANES[0] <= z < PLANES[-1]):
        return -1, -1
    ring = plane = 0
    while RADII[ring + 1] <= radius:
        ring += 1
    while PLANES[plane + 1] <= z:
        plane += 1
    return ring, plane
