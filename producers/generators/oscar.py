"""OSCAR2013 particle lists, plain and extended, as SMASH writes them.

The first line names the columns. A collision is any number of blocks `# event N [ensemble K] in|out COUNT`, of which
the last `out` is the final state, closed by `# event N [ensemble K] end`. The file does not state its frame.
"""

import re
from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from flesim.producers.generators.records import (
    CollisionRecord,
    Lines,
    Malformed,
    checked_momentum,
    numbers,
    shown,
    whole,
)

_TITLE = re.compile(rb"#!(?:oscar2013\w*|ascii\w*)\s+(\S+)\s+(.*)")
_END = re.compile(rb"#[ \t]*event[^\n]*[ \t]end\b[^\n]*\n?")
_MARKER = re.compile(rb"#\s*event\s+(\d+)(?:\s+ensemble\s+(\d+))?\s+(?:(in|out)\s+(\d{1,9})\b|end\b)")


class OscarReader:
    unequal_weights: tuple[float, float, int] | None = None

    def __init__(self, head: Lines) -> None:
        place = next((place for place, line in enumerate(head) if b"#!" in line or b"osc199" in line), 0)
        title = _TITLE.search(head[place])
        if title is None:
            raise Malformed(place, f"of the OSCAR formats, only OSCAR2013 is read. This is {shown(head[place])}")
        if title[1] in (b"full_event_history", b"collisions", b"smash_ic"):
            raise Malformed(place, f"this is {shown(title[1])}, not a final state: give the particle_lists file")
        self._title, names = title[0], title[2].split()
        wanted = [b"e" if b"e" in names and b"p0" not in names else b"p0", b"px", b"py", b"pz", b"pdg"]
        if missing := [name for name in wanted if name not in names]:
            raise Malformed(place, f"the header names no column {shown(b', '.join(missing))}")
        self._width = len(names)
        *self._momentum, self._pdg = (names.index(name) for name in wanted)
        for place, line in enumerate(head):
            units = line.partition(b"units:")[2].split() if line.startswith(b"#") else []
            if len(units) == len(names) and any(units[column] != b"gev" for column in self._momentum):
                raise Malformed(place, "momenta must be in GeV")

    def cuts(self, block: bytes) -> Iterable[int]:
        return (match.end() for match in _END.finditer(block))

    def records(self, cuts: list[int], size: int) -> list[int]:
        return [0, *cuts]

    def check_end(self, lines: Lines) -> None:
        if any(not line.startswith(b"#") or b"event" in line for line in lines):
            raise Malformed(len(lines) - 1, "the file is truncated: its last collision has no line '# event N end'")

    def parse(self, lines: Lines) -> CollisionRecord:
        markers = self._markers(lines)
        closing = markers[-1][1]
        final: list[int] = []
        for (start, marker), (stop, _) in pairwise(markers):
            places = [place for place in range(start, stop) if not lines[place].startswith(b"#")]
            if marker[1] != closing[1] or marker[4] is None:
                raise Malformed(stop, f"event {marker[1].decode()} has no line '# event N end' before this one")
            if len(places) != int(marker[4]):
                numbers(lines, places, self._width)
                raise Malformed(start, f"{int(marker[4])} particles are announced here, and {len(places)} follow")
            final = places
        _check_final_block(markers)
        rows = numbers(lines, final, self._width)
        momentum = checked_momentum(np.take(rows, self._momentum, axis=1), final)
        return CollisionRecord(whole(rows[:, self._pdg], final, "the PDG code"), momentum)

    def _markers(self, lines: Lines) -> list[tuple[int, re.Match[bytes]]]:
        markers: list[tuple[int, re.Match[bytes]]] = []
        for place, line in enumerate(lines):
            if not line.startswith(b"#"):
                if not markers and len(line.split()) >= self._width:
                    raise Malformed(place, "a particle outside any block '# event N out COUNT'")
            elif marker := _MARKER.match(line):
                markers.append((place, marker))
            elif (title := _TITLE.match(line)) and title[0] != self._title:
                raise Malformed(place, "files with different columns were joined here")
        if not markers or markers[-1][1][3] is not None:
            raise Malformed(len(lines) - 1, f"expected '# event N end', found {shown(lines[-1])}")
        return markers


def _check_final_block(markers: list[tuple[int, re.Match[bytes]]]) -> None:
    """Earlier blocks, which may be of other ensembles, hold earlier times. Any other order would lose particles."""
    *blocks, (end, closing) = markers
    if not blocks:
        return
    last = blocks[-1][1]
    if last[3] != b"out":
        raise Malformed(end, f"event {closing[1].decode()} ends without its final state, a block '# event N out COUNT'")
    ensembles = {last[2], closing[2]} if closing[2] else {marker[2] for _, marker in blocks}
    if len(ensembles - {None}) > 1:
        raise Malformed(end, "each ensemble's last block must be followed by its own line '# event N ensemble K end'")
