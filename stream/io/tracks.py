"""The tracks table: a row per track, in cm, GeV and ns."""

from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from flesim.stream.data.timeslice import LATEST_PS
from flesim.stream.data.tracks import COVARIANCE, PRIMARY_VERTEX, STATE
from flesim.stream.errors import BadInput
from flesim.stream.io.formats import Types, noted, plain_name, require_once
from flesim.stream.io.tables import converted, open_table

TRUTH = ("mc_pdg", "mc_mother", "mc_mother_pdg")

TYPES: Types = {
    "event": pa.int64(),
    "time": pa.float64(),
    **dict.fromkeys((*STATE, *COVARIANCE, *PRIMARY_VERTEX, "tof_m2"), pa.float32()),
    **dict.fromkeys(TRUTH, pa.int64()),
}

LATEST_NS = LATEST_PS // 4 / 1000
"""13 days. Even there, a float64 resolves a quarter of a nanosecond."""
LATEST_FLOAT32_NS = 2.0**23

_conforming: deque[pa.Schema] = deque(maxlen=8)
"""Schemas that need no change. Comparing with them is far cheaper than checking every column again."""


def known_columns(names: Sequence[str], source: object) -> Types:
    """The columns of the tracks table among `names`. An optional group comes whole or not at all."""
    if "event" not in names and "time" not in names:
        require_once(names, ["event (or time)", *STATE, *COVARIANCE], source)
    wanted = [*STATE, *COVARIANCE]
    for group in (("event",), ("time",), PRIMARY_VERTEX, ("tof_m2",), TRUTH):
        if any(name in names for name in group):
            wanted += group
    require_once(names, wanted, source)
    return {name: TYPES[name] for name in wanted}


def conformed(table: pa.Table, source: object) -> pa.Table:
    """Any table with the right columns, reduced to them, with their own names and types."""
    schema = table.schema
    if any(schema.equals(known) for known in _conforming.copy()):
        return table
    names = [plain_name(name) for name in schema.names]
    types = known_columns(names, source)
    table = _converted(table.rename_columns(names).select([name for name in names if name in types]), types, source)
    _conforming.appendleft(table.schema)
    return table


def _converted(table: pa.Table, types: Types, source: object) -> pa.Table:
    coarse = "time" in types and table["time"].type == pa.float32()
    if coarse and (pc.max(pc.abs(table["time"])).as_py() or 0) > LATEST_FLOAT32_NS:
        raise BadInput(f"{source}: time is float32, which cannot resolve a nanosecond beyond 8 ms. Save it as float64")
    return converted(table, types, source)


def picoseconds(time_ns: NDArray[np.float64], source: object) -> NDArray[np.int64]:
    if len(time_ns) and max(-time_ns.min(), time_ns.max()) > LATEST_NS:
        raise BadInput(f"{source}: time reaches {np.abs(time_ns).max():g} ns. Count it from the start of the run")
    scaled = time_ns * 1000
    return np.rint(scaled, out=scaled).astype(np.int64)


def read_tracks(path: Path) -> pa.Table:
    """The whole file in its own order, with any further columns that it has."""
    return TracksFile(path).whole()


class TracksFile:
    """Opening one reads only its header."""

    def __init__(self, path: Path, threads: int = 1) -> None:
        self.path, self._threads = path, threads
        self._file = open_table(path)
        self.types = known_columns(self._file.names, path)
        self.notes = self._file.notes
        self.has_truth = TRUTH[0] in self.types

    def whole(self) -> pa.Table:
        return noted(_converted(self._file.whole(self.types), self.types, self.path), self.notes)

    def chunks(self, names: Sequence[str] | None = None) -> Iterator[pa.Table]:
        types = {name: self.types[name] for name in names or self.types}
        for chunk in self._file.chunks(types, self._threads):
            yield _converted(chunk, types, self.path)
