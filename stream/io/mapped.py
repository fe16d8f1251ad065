"""A table in another shape as one of ours: with our names and units, and a row for each track, hit or candidate."""

from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from flesim.stream.errors import BadInput
from flesim.stream.io.column_map import LEFT_OUT, ColumnSource, sources
from flesim.stream.io.formats import CHUNK_ROWS, TableFile, Types, list_depth, plain_name, require_once

ROW_COLUMNS = ("tx", "station", "channel", "mass")
"""Tracks, hits, digis and candidates each have one. Where it holds a list, the table has an entry per event."""
PROBED_ENTRIES, MOST_CHUNK_ENTRIES = 64, 2048
NO_VALUE = {"tof_m2": [-9999.0, -999.0, -99.0, -1.0], "pv_z": [-9999.0, -999.0]}
"""Placeholders are known by being whole numbers, so these are not scaled."""

Counts = NDArray[np.int64]


def mapped(file: TableFile, columns: Mapping[str, str], source: object) -> TableFile:
    """`columns` is the setting of that name."""
    table = MappedTable(file, columns, source)
    return table if columns or table.row_column else file


class MappedTable:
    def __init__(self, file: TableFile, columns: Mapping[str, str], source: object) -> None:
        self._file, self._source, given = file, source, sources(columns)
        named = {plain_name(key) for key in columns}
        moved = {ours: own for ours, own in given.items() if ours in named or own.name != ours}
        taken = [own.name for own in moved.values() if own.name != LEFT_OUT]
        require_once(file.names, taken, f"{source}, for the setting `columns`,")
        stay = [name for name in file.names if name not in taken and name not in moved]
        self._sources = {name: given.get(name, ColumnSource(name, None, 1.0)) for name in stay}
        self._sources |= {ours: own for ours, own in moved.items() if own.name != LEFT_OUT}
        self._named = moved.keys()
        first = next((name for name in ROW_COLUMNS if name in self._sources), None)
        self.row_column = first if first is not None and self._lists(first) == 1 else None
        self._numbers_events = self.row_column is not None and "event" not in self._sources and "event" not in moved
        renamed = [name for name in moved if name in self._sources]
        self.names: Sequence[str] = [*["event"] * self._numbers_events, *stay, *renamed]
        self.notes: Mapping[str, str] = file.notes

    def depth(self, name: str) -> int:
        return max(self._lists(name) - bool(self.row_column), 0) if name in self._sources else 0

    def chunks(self, types: Types, threads: int, entries: int | None = None) -> Iterator[pa.Table]:
        first = 0
        for table in self._file.chunks(self._stored_types(types), threads, self._chunk_entries()):
            yield self._shaped(table, list(types), types, first)
            first += len(table)

    def whole(self, types: Types) -> pa.Table:
        table = self._file.whole(self._stored_types(types))
        names = [
            name for name in self.names if name not in self._sources or self._sources[name].name in table.schema.names
        ]
        return self._shaped(table, names, {*types, *self._named}, 0)

    def _lists(self, name: str) -> int:
        """How deeply they are nested in an entry, once an index is applied."""
        own = self._sources[name]
        depth = self._file.depth(own.name) - (own.element is not None)
        if depth < 0:
            raise BadInput(f"{self._source}: {own.name} holds no array, so it has no element {own.element} for {name}")
        return depth

    def _stored_types(self, types: Types) -> Types:
        """What is to be scaled is read in full, so that it is rounded only once."""
        wanted = {**({self.row_column: pa.float64()} if self.row_column else {}), **types}
        return {
            own.name: kind if own.factor == 1 else pa.float64()
            for name, kind in wanted.items()
            if (own := self._sources.get(name))
        }

    def _chunk_entries(self) -> int | None:
        if self.row_column is None:
            return None
        start = next(self._file.chunks(self._stored_types({}), 1, PROBED_ENTRIES), None)
        rows = 0 if start is None else len(pc.list_flatten(start.column(0)))
        return min(CHUNK_ROWS * PROBED_ENTRIES // (rows + 1) + 1, MOST_CHUNK_ENTRIES)

    def _shaped(self, table: pa.Table, names: Sequence[str], required: Container[str], first: int) -> pa.Table:
        """A further column that does not fit the rows is of another collection, and is left out."""
        counts = None if self.row_column is None else _lengths(table[self._sources[self.row_column].name])
        columns = []
        for name in names:
            with suppress(*() if name in required else (BadInput,)):
                columns.append((name, self._column(table, name, counts, first)))
        return pa.table([column for _, column in columns], names=[name for name, _ in columns])

    def _column(self, table: pa.Table, name: str, counts: Counts | None, first: int) -> pa.ChunkedArray:
        if name not in self._sources:
            assert counts is not None
            return pa.chunked_array([np.repeat(np.arange(first, first + len(table)), counts)])
        own = self._sources[name]
        column = table.column(table.schema.names.index(own.name))
        if counts is not None and list_depth(column.type) > (own.element is not None):
            if len(unequal := np.flatnonzero((lengths := _lengths(column)) != counts)):
                raise BadInput(
                    f"{self._source}: entry {first + unequal[0]} (counted from 0) has {lengths[unequal[0]]} values of "
                    f"{own.name}, and {counts[unequal[0]]} of {self._sources[str(self.row_column)].name}"
                )
            column = pc.list_flatten(column)
        elif counts is not None:
            column = column.take(np.repeat(np.arange(len(table)), counts))
        if own.element is not None:
            column = self._element(column, name, own.element)
        if own.factor == 1:
            return column
        if not (pa.types.is_floating(column.type) or pa.types.is_integer(column.type) or pa.types.is_null(column.type)):
            raise BadInput(f"{self._source}: {own.name} must hold plain numbers, not {column.type}")
        values = column.cast(pa.float64(), safe=False)
        scaled = pc.multiply(values, own.factor)
        if name in NO_VALUE:
            scaled = pc.if_else(pc.is_in(values, pa.array(NO_VALUE[name])), values, scaled)
        # A time in float32 stays so, for the check that it resolves a nanosecond
        return scaled.cast(column.type) if column.type == pa.float32() else scaled

    def _element(self, column: pa.ChunkedArray, name: str, place: int) -> pa.ChunkedArray:
        own = self._sources[name]
        if not list_depth(column.type):
            raise BadInput(f"{self._source}: {own.name} holds no array, so it has no element {place} for {name}")
        lengths = _lengths(column)
        if len(short := lengths[lengths <= place]):
            raise BadInput(f"{self._source}: {own.name} has {short[0]} elements, so none numbered {place} for {name}")
        if own.among and len(other := lengths[lengths != own.among]):
            raise BadInput(
                f"{self._source}: {own.name} has {other[0]} elements, where the covariance's lower triangle has "
                f"{own.among}. Name each element, as in c11 = {own.name}[6]"
            )
        return pc.list_element(column, place)


def _lengths(lists: pa.ChunkedArray) -> Counts:
    return np.asarray(pc.list_value_length(lists).fill_null(0).to_numpy(), np.int64)
