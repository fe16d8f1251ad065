"""AnalysisTree files as tables: the tracks that CbmRoot's converter writes, or PFSimple's candidates.

An entry is an event, and a branch such as VtxTracks has a channel for each track. A channel's fields lie unnamed in
vectors of floats, ints and bools, and the object `Configuration` gives each name's place. uproot reads the vectors,
but not that object.
"""

import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from flesim.stream.data.tracks import COVARIANCE
from flesim.stream.errors import BadInput
from flesim.stream.io.formats import Types, file_and_tree, plain_name
from flesim.stream.io.root import chosen_tree
from flesim.stream.io.root_access import ObjectBytes, leaves_of, opened

CHUNK_EVENTS = 256
TRACKS, CANDIDATES, TOF, SIMULATED = "VtxTracks", "Candidates", "TofHits", "SimParticles"
_VECTORS = {3: ("ints_", "floats_", "bools_"), 4: ("ints_", "floats_", "doubles_", "bools_")}
_MEMBERS = {"px": "px_", "py": "py_", "pz": "pz_", "mass": "mass_", "pid": "pid_", "id": "id_"}
_OUR_NAMES = {f"cov{number}": name for number, name in enumerate(COVARIANCE, 1)}

Values = NDArray[Any]
Fields = dict[str, tuple[str, int]]
"""For each name, its vector and its place in that."""


def read_configuration(key: Any) -> dict[str, Fields]:
    """By branch. Version 1 of the library keeps the branches in a vector, member by member, and version 2 in a map."""
    configuration = ObjectBytes.of_key(key)
    configuration.numbers("HII")  # TObject
    configuration.part()  # its name
    branches = configuration.part()
    (count,) = branches.numbers("I")
    if configuration.version < 3:
        vectors = []
        for _ in _VECTORS[3]:
            maps = branches.part()
            vectors.append([_places(maps) for _ in range(count)])
            branches.numbers(f"{count}h")
        names = branches.part()
        return {names.text(): _fields(places) for places in zip(*vectors, strict=True)}
    branches.numbers(f"{count}Q")
    found = {}
    for _ in range(count):
        branch = branches.part()
        places = [_places(branch.part().part()) for _ in _VECTORS[4 if branch.version >= 5 else 3]]
        found[branch.part().text()] = _fields(places)
    return found


def _places(stored: ObjectBytes) -> dict[str, int]:
    """A map from names to a number or, since fields have titles, to an object that starts with it."""
    (count,) = stored.numbers("I")
    keys = stored.part() if count else stored
    names = [keys.text() for _ in range(count)]
    return {name: (stored.part() if stored.at_part else stored).numbers("h")[0] for name in names}


def _fields(vectors: Sequence[Mapping[str, int]]) -> Fields:
    """A negative place stands for a member of the channel's class, or for what follows from those."""
    return {
        name: (vector, place)
        for vector, places in zip(_VECTORS[len(vectors)], vectors, strict=True)
        for name, place in places.items()
        if place >= 0
    }


class _Events:
    """Some entries of the tree. Columns have a row for each channel of a branch."""

    def __init__(self, leaves: Mapping[str, Any], fields: Mapping[str, Fields], start: int, stop: int) -> None:
        self._fields, self.numbers = fields, np.arange(start, stop)
        self._read = cache(lambda leaf: leaves[leaf].array(entry_start=start, entry_stop=stop))
        self._leaves = leaves

    def counts(self, branch: str) -> Values:
        return np.asarray(ak.num(self._read(f"{branch}.channels_.id_")))

    def event(self, branch: str) -> Values:
        return np.repeat(self.numbers, self.counts(branch))

    def member(self, branch: str, name: str) -> Values:
        return np.asarray(ak.flatten(self._read(f"{branch}.channels_.{name}")))

    def field(self, branch: str, name: str) -> Values:
        vector, place = self._fields[branch][name]
        return np.asarray(ak.flatten(self._read(f"{branch}.channels_.{vector}"))[:, place])

    def matched(self, branch: str, other: str, values: Values, otherwise: float) -> Values:
        """For each channel of `branch`, the value of the first that it is matched to, among `other`'s `values`."""
        matching = f"{branch}2{other}"
        if f"{matching}.offsets_" in self._leaves:  # Since version 3 of a matching
            offsets = self._read(f"{matching}.offsets_")
            has_partner = offsets[:, 1:] > offsets[:, :-1]
            own = ak.local_index(has_partner)[has_partner]
            partners = self._read(f"{matching}.ids2_")[offsets[:, :-1][has_partner]]
        else:
            own, partners = self._read(f"{matching}.match_.first"), self._read(f"{matching}.match_.second")
        entry = np.repeat(np.arange(len(self.numbers)), np.asarray(ak.num(own)))
        rows, theirs = (
            self._rows(name, entry, np.asarray(ak.flatten(ids))) for name, ids in ((branch, own), (other, partners))
        )
        column = np.full(self.counts(branch).sum(), otherwise, values.dtype)
        known = (rows >= 0) & (theirs >= 0)
        column[rows[known]] = values[theirs[known]]
        return column

    def tof_m2(self, branch: str) -> Values:
        return self.matched(branch, TOF, self.field(TOF, "mass2"), np.nan)

    def mc_pdg(self, branch: str) -> Values:
        return self.matched(branch, SIMULATED, self.member(SIMULATED, "pid_"), 0)

    def mc_mother(self, branch: str) -> Values:
        return self.matched(branch, SIMULATED, self.field(SIMULATED, "mother_id").clip(-1), -1)

    def mc_mother_pdg(self, branch: str) -> Values:
        mothers = self._rows(SIMULATED, self.event(branch) - self.numbers[:1], self.mc_mother(branch))
        return np.append(self.member(SIMULATED, "pid_"), 0)[mothers]

    def _rows(self, branch: str, entry: Values, ids: Values) -> Values:
        """A channel's id is its place in its event. −1 where there is no such channel."""
        counts = self.counts(branch)
        return np.where((ids >= 0) & (ids < counts[entry]), (np.cumsum(counts) - counts)[entry] + ids, -1)


class AnalysisTreeFile:
    """A row for each channel of one branch, with the entry's number as `event`."""

    def __init__(self, path: Path) -> None:
        self._path, self._named = file_and_tree(path)
        with opened(self._path) as file:
            try:
                self._fields = read_configuration(file.key("Configuration"))
            except struct.error:
                raise BadInput(f"{self._path} has an AnalysisTree Configuration that flesim cannot read") from None
            leaves = leaves_of(self._tree(file))
        branch = self._branch(leaves)
        columns: dict[str, Callable[[_Events], Values]] = {"event": partial(_Events.event, branch=branch)}
        for name, member in _MEMBERS.items():
            if f"{branch}.channels_.{member}" in leaves:
                columns[name] = partial(_Events.member, branch=branch, name=member)
        for name in self._fields[branch]:
            columns[_OUR_NAMES.get(name, plain_name(name))] = partial(_Events.field, branch=branch, name=name)
        columns.pop("mc_pdg", None)  # CbmRoot declares this field, and does not fill it
        for other, needed, readers in (
            (TOF, "mass2", [_Events.tof_m2]),
            (SIMULATED, "mother_id", [_Events.mc_pdg, _Events.mc_mother, _Events.mc_mother_pdg]),
        ):
            if needed in self._fields.get(other, ()) and f"{branch}2{other}.match_.first" in leaves:
                columns |= {reader.__name__: partial(reader, branch=branch) for reader in readers}
        self._columns = columns
        self.names: Sequence[str] = list(columns)
        self.notes: Mapping[str, str] = {}

    def depth(self, name: str) -> int:
        return 0

    def chunks(self, types: Types, threads: int, entries: int | None = None) -> Iterator[pa.Table]:
        with opened(self._path) as file:
            tree = self._tree(file)
            leaves = leaves_of(tree)
            for start in range(0, max(tree.num_entries, 1), CHUNK_EVENTS):
                events = _Events(leaves, self._fields, start, min(start + CHUNK_EVENTS, tree.num_entries))
                yield pa.table({name: self._columns[name](events) for name in types})

    def whole(self, types: Types) -> pa.Table:
        return pa.concat_tables(self.chunks(dict.fromkeys(self.names, pa.null()), 1))

    def _tree(self, file: Any) -> Any:
        return chosen_tree(file, self._path, self._named, ("rTree", "pTree"))

    def _branch(self, leaves: Mapping[str, Any]) -> str:
        stored = [name for name in self._fields if f"{name}.channels_.id_" in leaves]
        tracks = [name for name in stored if self._fields[name].keys() >= _OUR_NAMES.keys()]
        for choice in ({CANDIDATES}.intersection(stored), {TRACKS}.intersection(tracks), tracks):
            if len(choice) == 1:
                return next(iter(choice))
        raise BadInput(
            f"{self._path} is an AnalysisTree with neither PFSimple's {CANDIDATES} nor one branch of tracks that have "
            f"their covariance, cov1 to cov15. CbmRoot writes that with SetIsWriteKFInfo(). It has: {', '.join(stored)}"
        )
