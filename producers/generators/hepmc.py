"""HepMC3's text format, Asciiv3. It is read here, and not by the HepMC3 library, so that a fault gets its line number.

A collision is a line `E number vertices particles`, then a line per vertex (V), particle (P) and attribute. Its beam
particles, where it has them, give its frame.
"""

import math
import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from flesim.producers.generators.records import (
    CollisionRecord,
    Lines,
    Malformed,
    Rapidities,
    checked_momentum,
    numbers,
    require,
    shown,
    whole,
)
from flesim.stream.data.field import Doubles

NUMBER, ORIGIN, PDG, MOMENTUM, STATUS = 0, 1, 2, [6, 3, 4, 5], 8
FINAL, DECAYED, BEAM = 1, 2, 4
LONG_LIVED = (13, 130, 211, 310, 321, 3112, 3122, 3222, 3312, 3322, 3334)
"""These fly before they decay. The simulation decays them itself, where and how it needs to know."""
FIRST_HYPERNUCLEUS = 1_010_000_000
"""Those in their ground state fly too."""
GEV_PER_UNIT = {b"gev": 1.0, b"mev": 1e-3}

_MARK = re.compile(rb"\n(e |hepmc::|w [ \t]*(\S+))")
_EVENT = re.compile(rb"e\s+-?\d+\s+\d+\s+(\d{1,9})(\s|$)")
_VERTEX = re.compile(rb"v\s+(-\d{1,9})\s+-?\d+(?:\s+\[(\d{0,9})[\d,]*\])?(\s+@|$)")
_OTHER_LINES = (b"a ", b"w ", b"t ", b"hepmc::", b"#")


class HepmcReader:
    def __init__(self, head: Lines) -> None:
        if not any(b"hepmc::asciiv3-start" in line for line in head):
            place = next((place for place, line in enumerate(head) if b"-start_event" in line), 0)
            raise Malformed(place, f"of the HepMC formats, only HepMC3's Asciiv3 is read. This is {shown(head[place])}")
        self.unequal_weights: tuple[float, float, int] | None = None
        self._collisions, self._in_collision = 0, False
        self._first_weight = self._weight = 1.0

    def cuts(self, block: bytes) -> Iterable[int]:
        """A collision's first weight is its own, and any others are variations. Outside one, W gives their names."""
        for mark in _MARK.finditer(block):
            if mark[2] is None:
                self._end_collision()
            elif self._in_collision:
                self._weight = _number(mark[2])
            if mark[1] == b"e ":
                self._in_collision, self._weight = True, 1.0
                yield mark.start(1)

    def _end_collision(self) -> None:
        if not self._in_collision:
            return
        if not self._collisions:
            self._first_weight = self._weight
        elif not math.isclose(self._weight, self._first_weight, rel_tol=1e-6):
            self.unequal_weights = self.unequal_weights or (self._first_weight, self._weight, self._collisions)
        self._collisions, self._in_collision = self._collisions + 1, False

    def records(self, cuts: list[int], size: int) -> list[int]:
        return [0, *cuts[1:], size] if cuts else [0]

    def check_end(self, lines: Lines) -> None:
        if not any(line.startswith(b"hepmc::asciiv3-end") for line in lines):
            raise Malformed(len(lines) - 1, "the file is truncated: it lacks HepMC::Asciiv3-END_EVENT_LISTING")

    def parse(self, lines: Lines) -> CollisionRecord:
        start = next((place for place, line in enumerate(lines) if line.startswith((b"e ", b"p "))), 0)
        event = _EVENT.match(lines[start])
        if event is None:
            raise Malformed(start, f"expected 'E number vertices particles', found {shown(lines[start])}")
        places, entering, unit = _survey(lines, start + 1)
        rows = numbers([line[1:] for line in lines], places, STATUS + 1)
        if len(places) != int(event[1]):
            raise Malformed(start, f"{int(event[1])} particles are announced here, and {len(places)} follow")
        require(rows[:, NUMBER] == np.arange(1, len(rows) + 1), places, "particles must be numbered 1, 2, 3, …")
        pdg, status = whole(rows[:, PDG], places, "the PDG code"), whole(rows[:, STATUS], places, "the status")

        taken = status == FINAL
        if not taken.any() and (status != BEAM).any():
            found = ", ".join(map(str, np.unique(status)))
            raise Malformed(start, f"no particle of this collision is final (status 1). It has the statuses {found}")
        hypernuclei = (np.abs(pdg) >= FIRST_HYPERNUCLEUS) & (pdg % 10 == 0)
        flown = (status == DECAYED) & (np.isin(np.abs(pdg), LONG_LIVED) | hypernuclei)
        if flown.any():
            origins = whole(rows[:, ORIGIN], places, "the origin")
            mothers = np.array([entering.get(origin, origin) for origin in origins.tolist()])
            require((mothers >= 0) & (mothers <= len(rows)), places, "the particle's origin is not in this collision")
            taken = (taken | flown) & ~_descendants(flown, mothers)
        momentum = unit * rows[:, MOMENTUM]
        kept = checked_momentum(momentum[taken], np.compress(taken, places).tolist())
        return _oriented(pdg[taken], kept, momentum[status == BEAM])


def _number(text: bytes) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _survey(lines: Lines, start: int) -> tuple[list[int], dict[int, int], float]:
    """The particles' lines, the first particle to enter each vertex, and the unit of momentum."""
    places, entering, unit = [], {}, 1.0
    for place, line in enumerate(lines[start:], start):
        if line.startswith(b"p "):
            places.append(place)
        elif vertex := _VERTEX.match(line):
            entering[int(vertex[1])] = int(vertex[2] or 0)
        elif line.startswith(b"u ") and line.split()[1] in GEV_PER_UNIT:
            unit = GEV_PER_UNIT[line.split()[1]]
        elif not line.startswith(_OTHER_LINES):
            raise Malformed(place, f"this is no line of HepMC3: {shown(line)}")
    return places, entering, unit


def _descendants(ancestors: NDArray[np.bool_], mothers: NDArray[np.int64]) -> NDArray[np.bool_]:
    """`mothers` count from 1, with 0 for none."""
    found = np.zeros_like(ancestors)
    while True:
        children = np.concatenate([[False], ancestors | found])[mothers]
        if (children == found).all():
            return found
        found = children


def _oriented(pdg: NDArray[np.int32], momentum: Doubles, beams: Doubles) -> CollisionRecord:
    """The target is the beam particle at rest or, if both move, the one that moves towards −z."""
    if len(beams) != 2 or not (np.abs(beams[:, 3]) < beams[:, 0]).all():
        return CollisionRecord(pdg, momentum)
    target, beam = sorted(math.atanh(pz / energy) for energy, _, _, pz in beams.tolist())
    if abs(beam) < 0.01 < -target:
        return CollisionRecord(pdg, momentum * [1, -1, 1, -1], Rapidities(-beam, -target))
    return CollisionRecord(pdg, momentum, Rapidities(target, beam) if beam > target else None)
