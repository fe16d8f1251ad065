"""UniGen's ROOT files, in which CBM keeps its generated samples.

The tree `events` has an entry for each time step of each collision, and the object `run` has both nuclei's momenta per
nucleon in the file's own frame.
"""

import math
import struct
import weakref
from functools import lru_cache
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
import uproot
from numpy.typing import NDArray

from flesim.producers.generators.plausibility import NUCLEON_GEV
from flesim.producers.generators.records import CollisionRecord, Malformed, Rapidities, UnequalWeights, checked_momentum
from flesim.stream.errors import BadInput
from flesim.stream.io.formats import file_and_tree
from flesim.stream.io.root_access import UNIGEN_TREE, ObjectBytes, leaves_of, reading

BLOCK_PARTICLES = 200_000
MOST_PARTICLES = 5_000_000
"""In one entry."""
_MOMENTUM = ("fE", "fPx", "fPy", "fPz")
_EVENT = ("fEventNr", "fStepNr", "fNpa")
_PARTICLE = ("fIndex", "fPdg", "fParent", "fDecay", *_MOMENTUM)

Values = NDArray[Any]


class UnigenCollisions:
    def __init__(self, path: Path) -> None:
        self._path = path = file_and_tree(path)[0]
        with reading(path):
            raw = path.open("rb")
            weakref.finalize(self, raw.close)
            file = uproot.open(raw, array_cache=None)
            self._frame = _frame(file)
            self._branches = _branches(leaves_of(file[UNIGEN_TREE]), path)
            event, step, sizes = (self._branches[name].array(library="np") for name in _EVENT)
        if len(large := np.flatnonzero(sizes > MOST_PARTICLES)):
            raise BadInput(f"{path}, entry {large[0]}: over {MOST_PARTICLES:,} particles in one collision")
        self._follows = np.append(False, (event[1:] == event[:-1]) & (step[1:] > step[:-1]))[: len(event)]
        """For each entry, whether it is a later step of the collision before."""
        self._entries = np.flatnonzero(~np.append(self._follows[1:], False)[: len(event)])
        starts = np.unique((np.cumsum(sizes.clip(1)) - sizes.clip(1)) // BLOCK_PARTICLES, return_index=True)[1]
        self._edges = np.append(starts, len(event))
        self._block = lru_cache(maxsize=4)(self._read)

    def __len__(self) -> int:
        return len(self._entries)

    def place_of(self, number: int) -> str:
        return f"{self._path}, entry {self._entries[number]}"

    def record(self, number: int) -> CollisionRecord:
        entry = self._entries[number]
        block = int(self._edges.searchsorted(entry, "right")) - 1
        offsets, columns = self._block(block, _PARTICLE)
        start, stop = offsets[entry - self._edges[block] :][:2]
        index = columns["fIndex"][start:stop]
        if self._follows[entry] and len(index):  # urqmd2u leaves the earlier steps' particles in front
            start += np.flatnonzero(index == index[0])[-1] if (np.diff(index) > 0).any() else 0
        own = {name: column[start:stop] for name, column in columns.items()}
        if np.isin(own["fIndex"][own["fDecay"] > 0], own["fParent"]).any():
            raise BadInput(
                f"{self.place_of(number)}: it holds decayed particles beside their daughters, which would count twice. "
                "Write the final state alone"
            )
        try:
            momentum = checked_momentum(np.array([own[name] for name in _MOMENTUM], float).T, range(stop - start))
        except Malformed as fault:
            raise BadInput(f"{self.place_of(number)}, particle {fault.line} (counted from 0): {fault}") from None
        return CollisionRecord(own["fPdg"].astype(np.int32), momentum, self._frame)

    def unequal_weights(self) -> UnequalWeights | None:
        """UniGen gives each particle a weight."""
        first = None
        for block, first_entry in enumerate(self._edges[:-1]):
            offsets, columns = self._read(block, ("fWeight",))
            if len(weights := columns["fWeight"]):
                first = float(weights[0]) if first is None else first
                if len(others := np.flatnonzero(weights != first)):
                    entry = first_entry + offsets.searchsorted(others[0], "right") - 1
                    return first, float(weights[others[0]]), int(self._entries.searchsorted(entry))
        return None

    def _read(self, block: int, names: tuple[str, ...]) -> tuple[Values, dict[str, Values]]:
        """Where each entry's particles start, and their columns."""
        start, stop = self._edges[block : block + 2]
        with reading(self._path):
            lists = ak.zip({name: self._branches[name].array(entry_start=start, entry_stop=stop) for name in names})
            offsets = np.append(0, np.cumsum(np.asarray(ak.num(lists))))
            return offsets, {name: np.asarray(ak.flatten(lists[name])) for name in names}


def _branches(leaves: dict[str, Any], path: Path) -> dict[str, Any]:
    found = {}
    for name in (*_EVENT, *(f"fParticles.{member}" for member in (*_PARTICLE, "fWeight"))):
        if f"event.{name}" not in leaves:
            raise BadInput(f"{path} has no branch event.{name}. UniGen's events must be split, as its converters do")
        found[name.removeprefix("fParticles.")] = leaves[f"event.{name}"]
    return found


def _frame(file: Any) -> Rapidities | None:
    """uproot takes URun's numbers in a wrong order. A generator with no beam leaves both momenta at zero."""
    if file.classnames(cycle=False).get("run") != "URun":
        return None
    try:
        run = ObjectBytes.of_key(file.key("run"))
        run.part()  # TNamed
        for _ in ("generator", "comment", "decayer"):
            run.text()
        _, _, beam, _, _, target, *_ = run.numbers("iifiifffifffi")
    except struct.error:
        return None
    is_beam = run.version == 1 and -math.inf < target < beam < math.inf
    return Rapidities(math.asinh(target / NUCLEON_GEV), math.asinh(beam / NUCLEON_GEV)) if is_beam else None
