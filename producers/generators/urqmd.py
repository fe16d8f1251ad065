"""UrQMD's f14, and its f13, which only adds columns.

A collision is a header that ends at the line `pvec:`, then one or more snapshots, of which the last is the final state.
A snapshot is a line with the number of particles and the time, a line of counters, and the particles.
"""

import math
import re
from collections.abc import Iterable, Sequence

import numpy as np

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

MOMENTUM, MASS, SPECIES, CHARGE, COLLISIONS = slice(4, 8), 8, 9, 11, 13
FEWEST_COLUMNS = 15
PDG_OFFSET = 1000
"""A species that UrQMD has no number for gets its PDG code plus this."""

PDG = {
    1: {0: 2112, 1: 2212},
    17: {-1: 1114, 0: 2114, 1: 2214, 2: 2224},
    27: {0: 3122},
    29: {0: 3124},
    40: {-1: 3112, 0: 3212, 1: 3222},
    41: {-1: 3114, 0: 3214, 1: 3224},
    49: {-1: 3312, 0: 3322},
    50: {-1: 3314, 0: 3324},
    55: {-1: 3334},
    100: {0: 22},
    101: {-1: -211, 0: 111, 1: 211},
    102: {0: 221},
    103: {0: 223},
    104: {-1: -213, 0: 113, 1: 213},
    106: {0: 311, 1: 321},
    107: {0: 331},
    108: {0: 313, 1: 323},
    109: {0: 333},
    133: {0: 421, 1: 411},
    135: {0: 443},
    138: {1: 431},
}
"""By `ityp`, then charge. An antiparticle has both negated. UrQMD decays the other resonances before it writes."""
PDG_FROM_VERSION_4 = {
    species + (0 if species == 1 or species >= 100 else 7 if species == 17 else 14): codes
    for species, codes in PDG.items()
}
"""UrQMD 4 has seven more N* and seven more Δ*, which moves Λ from 27 to 41."""
SIGMA_STAR_ZERO, LIGHTEST_SIGMA_STAR_GEV = 3214, 1.2

_START = re.compile(rb"qmd\s+version:")
_VERSION_4 = re.compile(rb"qmd\s+version:\s*[4-9]\d{4}\b")
_BETAS = re.compile(rb"transformation betas \(nn,lab,pro\)\s*(\S+)\s+(\S+)\s+(\S+)")
_TIMES = re.compile(rb"total_time\(fm/c\):\s*(\d{1,9})\s+delta\(t\)_o\(fm/c\):\s*(\d{1,9})")
_SNAPSHOT = re.compile(rb"(\d{1,9})\s+(-?\d{1,9})")


class UrqmdReader:
    unequal_weights: tuple[float, float, int] | None = None

    def __init__(self, head: Lines) -> None:
        """Every collision has a header of its own."""

    def cuts(self, block: bytes) -> Iterable[int]:
        return (block.rfind(b"\n", 0, match.start()) + 1 for match in _START.finditer(block))

    def records(self, cuts: list[int], size: int) -> list[int]:
        return [0, *cuts[1:], size] if cuts else [0]

    def check_end(self, lines: Lines) -> None:
        """The format has no last line: a truncated file shows in its last record."""

    def parse(self, lines: Lines) -> CollisionRecord:
        body = next((place + 1 for place, line in enumerate(lines) if line.startswith(b"pvec:")), len(lines))
        if body == len(lines):
            raise Malformed(body - 1, "the collision is truncated: it ends before its particles")
        header = b"\n".join(lines[:body])
        aside, final, time = _last_snapshot(lines, body)
        places = [*aside, *final]
        if (times := _TIMES.search(header)) and time < int(times[1]) and int(times[2]) < int(times[1]):
            raise Malformed(len(lines) - 1, f"the collision is truncated: it stops at {time} of {int(times[1])} fm/c")

        if places and b"d" in lines[places[0]]:
            lines = [line.replace(b"d", b"e") for line in lines]  # Fortran's exponent for double precision
        rows = np.concatenate([_rows(lines, run) for run in (aside, final)])
        species, charges = whole(rows[:, SPECIES], places, "ityp"), whole(rows[:, CHARGE], places, "the charge")
        _, first, kind = np.unique(species + 1j * charges, return_index=True, return_inverse=True)
        table = PDG_FROM_VERSION_4 if _VERSION_4.search(header) else PDG
        codes = [_pdg(table, int(species[row]), int(charges[row]), places[row]) for row in first]
        pdg = np.array(codes, np.int32)[kind]
        misnumbered = (np.abs(pdg) == SIGMA_STAR_ZERO) & (rows[:, MASS] < LIGHTEST_SIGMA_STAR_GEV)
        require(~misnumbered, places, "a Λ has the ityp of Σ(1385): the species are not numbered as in this version")
        unknown = tuple(f"UrQMD's species of ityp {number}" for number in np.unique(species[pdg == 0]))
        momentum = rows[:, MOMENTUM]
        # Option 28 gives the nucleons that have not collided each other's Fermi momenta, and leaves their energies
        untouched = (species == 1) & (rows[:, COLLISIONS] <= 0)
        momentum[untouched, 0] = np.hypot.reduce(rows[untouched, MOMENTUM.start + 1 : MASS + 1], axis=1)
        return CollisionRecord(pdg[pdg != 0], checked_momentum(momentum, places)[pdg != 0], _frame(header), unknown)


def _last_snapshot(lines: Lines, place: int) -> tuple[list[int], range, int]:
    """With option 28 the spectators are set aside, and no count has them. They are written once outside any snapshot
    and, by some versions with the option at 2, again at the start of each snapshot."""
    aside: list[int] = []
    while True:
        while place + 1 < len(lines) and _is_spectator(lines[place]):
            aside.append(place)
            place += 1
        counts = _SNAPSHOT.fullmatch(lines[place])
        if counts is None:
            raise Malformed(place, f"expected the number of particles and the time, found {shown(lines[place])}")
        start = spectators_end = place + 2
        while spectators_end < len(lines) and lines[spectators_end].split()[12:14] == [b"-1", b"-1"]:
            spectators_end += 1
        stop = spectators_end + int(counts[1])
        if stop > len(lines):
            found = max(0, len(lines) - spectators_end)
            raise Malformed(len(lines) - 1, f"the collision is truncated: {found} of its {int(counts[1])} particles")
        if stop == len(lines):
            return aside if spectators_end == start else [], range(start, stop), int(counts[2])
        place = stop


def _rows(lines: Lines, places: Sequence[int]) -> Doubles:
    """Some options add columns to a snapshot, and not to the spectators outside it."""
    width = max(FEWEST_COLUMNS, len(lines[places[0]].split()) if places else 0)
    return numbers(lines, places, width)[:, :FEWEST_COLUMNS]


def _is_spectator(line: bytes) -> bool:
    """A nucleon that has not collided."""
    words = line.split()
    return len(words) >= FEWEST_COLUMNS and words[SPECIES] == b"1" and words[COLLISIONS] in (b"0", b"-1")


def _pdg(table: dict[int, dict[int, int]], species: int, charge: int, place: int) -> int:
    """0 for a species that is not in the table."""
    sign = -1 if species < 0 else 1
    if abs(species) > PDG_OFFSET:
        return species - sign * PDG_OFFSET
    if abs(species) not in table:
        return 0
    if sign * charge not in table[abs(species)]:
        raise Malformed(place, f"no particle of ityp {species} has charge {charge}")
    return sign * table[abs(species)][sign * charge]


def _frame(header: bytes) -> Rapidities | None:
    """The header gives the velocities of the file's frame as seen from the target and from the projectile."""
    betas = _BETAS.search(header)
    try:
        frame = None if betas is None else Rapidities(-math.atanh(float(betas[2])), -math.atanh(float(betas[3])))
    except ValueError:
        return None
    return frame if frame is not None and frame.beam > frame.target else None
