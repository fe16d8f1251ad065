"""Write a table in chunks, in the format that its name asks for."""

import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from types import TracebackType
from typing import Protocol, Self

import pyarrow as pa

from stream.data.errors import BadInput
from stream.data.tables.fields import FieldSettings, field_notes
from stream.data.tables.formats import CHUNK_ROWS
from stream.data.tables.notes import Notes, with_notes
from stream.data.tables.output import new_file, writing_to
from stream.data.tables.parquet import ParquetWriter
from stream.data.tables.text import CsvWriter


class _Writer(Protocol):
    def write(self, table: pa.Table) -> None: ...

    def close(self) -> None: ...


def _writer_for(path: Path) -> Callable[[Path, pa.Schema, str], _Writer]:
    match path.suffix.lower():
        case ".parquet" | ".pq":
            return ParquetWriter
        case ".csv":
            return CsvWriter
        case ".root":
            from stream.data.tables.root import RootWriter  # uproot takes most of a second to load

            return RootWriter
        case _:
            raise BadInput(f"cannot tell which format {path} should have: end its name in .parquet, .csv or .root")


class TableWriter:
    """A context manager. The file appears only when the block ends without an error, and replaces none."""

    def __init__(
        self, path: Path, field: FieldSettings | None, notes: Notes | None = None, tree: str = "tracks"
    ) -> None:
        self.rows = 0
        self._path, self._tree, self._open = path, tree, _writer_for(path)
        self._notes = {**(notes or {}), **({} if field is None else field_notes(field))}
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

    def finish(self) -> None:
        """All but giving the file its name. Of files that belong together, finish each before any appears."""
        with writing_to(self._path), self._format:
            self._flush()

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


def write_table(
    path: Path, table: pa.Table, field: FieldSettings | None, notes: Notes | None = None, tree: str = "tracks"
) -> None:
    with TableWriter(path, field, notes, tree) as writer:
        writer.write(table)
