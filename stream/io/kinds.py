"""What tables of tracks, hits and digis share: rows that belong to events by a number or by their time, in ns."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from flesim.stream.data.timeslice import LATEST_PS
from flesim.stream.errors import BadInput
from flesim.stream.io.formats import Types, noted, plain_name, require_once
from flesim.stream.io.tables import converted, open_table

KEY_TYPES: Types = {"event": pa.int64(), "time": pa.float64()}

LATEST_NS = LATEST_PS // 4 / 1000
"""13 days. Even there, a float64 resolves a quarter of a nanosecond."""
LATEST_FLOAT32_NS = 2.0**23


@dataclass(frozen=True)
class TableKind:
    row: str
    """What a row is, in a word."""
    types: Types
    required: Sequence[str]
    optional: Callable[[Sequence[str]], Sequence[Sequence[str]]]
    """The groups of columns that count in a table with these names. Each comes whole or not at all."""
    converted: Callable[[pa.Table, Types, object], pa.Table]
    has_events: bool = True
    """Whether a column `event` counts."""
    _conforming: deque[tuple[pa.Schema, list[int]]] = field(default_factory=lambda: deque(maxlen=8))
    """Schemas whose known columns, at those places, need no change. Comparing is far cheaper than checking again."""

    def known_columns(self, names: Sequence[str], source: object) -> Types:
        """The columns of this kind of table among `names`."""
        if self.has_events and "event" not in names and "time" not in names:
            require_once(names, ["event (or time)", *self.required], source)
        wanted = [*self.required]
        for group in (*([("event",), ("time",)] if self.has_events else []), *self.optional(names)):
            if any(name in names for name in group):
                wanted += group
        require_once(names, wanted, source)
        return {name: self.types[name] for name in wanted}

    def conformed(self, table: pa.Table, source: object) -> pa.Table:
        """Any table with the right columns, reduced to them, with their own names and types."""
        schema = table.schema
        for known, places in self._conforming.copy():
            if schema.equals(known):
                return table if len(places) == len(schema) else table.select(places)
        names = [plain_name(name) for name in schema.names]
        types = self.known_columns(names, source)
        places = [place for place, name in enumerate(names) if name in types]
        conformed = self.converted(table.rename_columns(names).select(places), types, source)
        if conformed.schema.equals(table.select(places).schema):
            self._conforming.appendleft((schema, places))
        return conformed


def converted_with_time(table: pa.Table, types: Types, source: object) -> pa.Table:
    if "time" in types and table["time"].type == pa.float32():
        check_float32_time(pc.max(pc.abs(table["time"])).as_py() or 0, source)
    return converted(table, types, source)


def check_float32_time(latest_ns: float, source: object) -> None:
    if latest_ns > LATEST_FLOAT32_NS:
        raise BadInput(f"{source}: time is float32, which cannot resolve a nanosecond beyond 8 ms. Save it as float64")


def picoseconds(time_ns: NDArray[np.float64], source: object) -> NDArray[np.int64]:
    if len(time_ns) and max(-time_ns.min(), time_ns.max()) > LATEST_NS:
        raise BadInput(f"{source}: time reaches {np.abs(time_ns).max():g} ns. Count it from the start of the run")
    scaled = time_ns * 1000
    return np.rint(scaled, out=scaled).astype(np.int64)


class FileOfKind:
    """Opening one reads only its header."""

    kind: ClassVar[TableKind]

    def __init__(self, path: Path, threads: int = 1, column_map: Mapping[str, str] | None = None) -> None:
        self.path, self._threads = path, threads
        self._file = open_table(path, [f"{self.kind.row}s"], column_map)
        self.types = self.kind.known_columns(self._file.names, path)
        self.notes = self._file.notes

    def whole(self) -> pa.Table:
        return noted(self.kind.converted(self._file.whole(self.types), self.types, self.path), self.notes)

    def chunks(self, names: Sequence[str] | None = None) -> Iterator[pa.Table]:
        types = {name: self.types[name] for name in names or self.types}
        for chunk in self._file.chunks(types, self._threads):
            yield self.kind.converted(chunk, types, self.path)
