"""Reads and writes a table in any of the three formats, which its file tells apart."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from types import TracebackType
from typing import Protocol, Self

import pyarrow as pa
import pyarrow.compute as pc

from flesim.stream.errors import BadInput
from flesim.stream.io.csv import CsvFile, CsvWriter
from flesim.stream.io.files import new_file, writing_to
from flesim.stream.io.formats import CHUNK_ROWS, Notes, TableFile, Types, format_of, noted, require_once, with_notes
from flesim.stream.io.mapped import mapped
from flesim.stream.io.parquet import ParquetFile, ParquetWriter
from flesim.stream.io.pfsimple import PfSimpleTable, is_pfsimple


def open_table(
    path: Path, trees: Sequence[str] = ("tracks",), column_map: Mapping[str, str] | None = None
) -> TableFile:
    """Of a ROOT file with several trees, the first of `trees` that it has is read. `column_map` is the setting
    `columns`."""
    file = _stored_table(path, trees)
    if is_pfsimple(file.names):
        file = PfSimpleTable(mapped(file, {}, path), path)
    return mapped(file, column_map or {}, path)


def _stored_table(path: Path, trees: Sequence[str]) -> TableFile:
    match format_of(path):
        case "parquet":
            return ParquetFile(path)
        case "csv":
            return CsvFile(path)
        case "root":
            from flesim.stream.io.root import RootFile  # uproot takes most of a second to load

            return RootFile(path, trees)
        case "analysis_tree":
            from flesim.stream.io.analysis_tree import AnalysisTreeFile

            return AnalysisTreeFile(path)
        case "cbmroot_map":
            raise BadInput(f"{path} is a field map of CbmRoot's, not a table: give it as --field-map")
        case _:
            raise BadInput(f"{path} holds generated particles, not a table: `flesim simulate --input` makes its tracks")


def read_table(
    path: Path,
    columns: Sequence[str] | None = None,
    types: Types | None = None,
    column_map: Mapping[str, str] | None = None,
) -> pa.Table:
    """With names in lower case and the file's notes in the schema. Columns in `types` are required and converted."""
    file, types = open_table(path, column_map=column_map), types or {}
    require_once(file.names, [*(columns or ()), *types], path)
    table = converted(file.whole(types), types, path)
    return noted(table if columns is None else table.select(columns), file.notes)


def converted(table: pa.Table, types: Types, source: object) -> pa.Table:
    """Floats may be rounded. Whole numbers must stay exact, and an int32 is left to stand for an int64."""
    for place, field in enumerate(table.schema):
        kind = types.get(field.name, field.type)
        if field.type == kind or (field.type, kind) == (pa.int32(), pa.int64()):
            continue
        stored = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        if pa.types.is_nested(stored):
            raise BadInput(f"{source}: {field.name} holds a list in each row, where a flat table has one number")
        if pa.types.is_temporal(stored) or pa.types.is_boolean(stored):
            raise BadInput(f"{source}: {field.name} must hold plain numbers, not {stored}")
        column = table.column(place)
        if pa.types.is_floating(field.type) and pa.types.is_integer(kind):
            column = pc.if_else(pc.is_nan(column), None, column)
        try:
            column = column.cast(kind, safe=pa.types.is_integer(kind))
        except pa.ArrowException as error:
            wanted = "whole numbers" if pa.types.is_integer(kind) else "numbers"
            raise BadInput(f"{source}: {field.name} must hold {wanted} ({error})") from None
        table = table.set_column(place, field.name, column)
    return table


class _Writer(Protocol):
    def write(self, table: pa.Table) -> None: ...

    def close(self) -> None: ...

    def renote(self, notes: Notes) -> None:
        """Once it is closed: these notes, which add to its own, take their place."""


def _writer_for(path: Path) -> Callable[[Path, pa.Schema, str], _Writer]:
    match path.suffix.lower():
        case ".parquet" | ".pq":
            return ParquetWriter
        case ".csv":
            return CsvWriter
        case ".root":
            from flesim.stream.io.root import RootWriter  # uproot takes most of a second to load

            return RootWriter
        case _:
            raise BadInput(f"cannot tell which format {path} should have: end its name in .parquet, .csv or .root")


class TableWriter:
    """A context manager. The file appears only when the block ends without an error, and replaces none."""

    def __init__(self, path: Path, notes: Notes | None = None, tree: str = "tracks") -> None:
        self.rows = 0
        self._path, self._tree, self._open = path, tree, _writer_for(path)
        self._notes = dict(notes or {})
        self._late_notes: Notes = {}
        self._writer: _Writer | None = None
        self._waiting: list[pa.Table] = []
        self._flushed = 0
        self._file, self._format = ExitStack(), ExitStack()
        self._lock = threading.Lock()
        """Ctrl-C can end the block while another thread writes, and closing under its hands would crash Arrow."""

    def __enter__(self) -> Self:
        self._temporary = self._file.enter_context(new_file(self._path))
        return self

    def write(self, rows: pa.Table | pa.RecordBatch) -> None:
        """Every call has the same columns. Rows are regrouped, since a reader takes a row group or basket at a time."""
        table = pa.Table.from_batches([rows]) if isinstance(rows, pa.RecordBatch) else rows
        with self._lock, writing_to(self._path):
            if self._writer is None:
                self._writer = self._open(self._temporary, with_notes(table.schema, self._notes), self._tree)
                self._format.callback(self._writer.close)
            for start in range(0, len(table), CHUNK_ROWS):
                self._waiting.append(table[start : start + CHUNK_ROWS])
                self.rows += len(self._waiting[-1])
                if self.rows - self._flushed >= CHUNK_ROWS:
                    self._flush()

    def add_notes(self, notes: Notes) -> None:
        """For the FLAGGED notes. If there are any, a Parquet or CSV file is written a second time."""
        self._late_notes = notes

    def finish(self) -> None:
        """All but giving the file its name. Of files that belong together, finish each before any appears."""
        with writing_to(self._path), self._format:
            self._flush()
        if self._late_notes and self._writer is not None:
            with writing_to(self._path):
                self._writer.renote({**self._notes, **self._late_notes})
            self._late_notes = {}

    def _flush(self) -> None:
        if self._writer is None:
            raise ValueError("a table needs one write, if only an empty one, to know its columns")
        if self._waiting:
            self._writer.write(pa.concat_tables(self._waiting).combine_chunks())
        self._waiting, self._flushed = [], self.rows

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is not None:
            # The file is lost anyway, and a failure to close it would hide the cause
            with self._lock, suppress(OSError):
                self._format.close()
            self._file.__exit__(kind, error, traceback)
            return
        with self._file:
            self.finish()


def write_table(path: Path, table: pa.Table, notes: Notes | None = None, tree: str = "tracks") -> None:
    with TableWriter(path, notes, tree) as writer:
        writer.write(table)
