"""Tables in Parquet."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from flesim.stream.errors import BadInput
from flesim.stream.io.files import copy_of
from flesim.stream.io.formats import CHUNK_ROWS, Notes, Types, list_depth, notes_of, plain_name, with_notes

READ_BYTES = 1 << 16
"""Unbuffered, Arrow holds a whole row group, and that can be the whole file."""


class ParquetFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        with self._opened() as file:
            self._spelling = {plain_name(name): name for name in file.schema_arrow.names}
            self.names: Sequence[str] = [plain_name(name) for name in file.schema_arrow.names]
            self._types = file.schema_arrow.types
            self.notes: Mapping[str, str] = notes_of(file.schema_arrow)

    def depth(self, name: str) -> int:
        return list_depth(self._types[self.names.index(name)])

    def chunks(self, types: Types, threads: int, entries: int | None = None) -> Iterator[pa.Table]:
        columns = [self._spelling[name] for name in types]
        with self._opened() as file:
            for batch in file.iter_batches(entries or CHUNK_ROWS, columns=columns, use_threads=threads > 1):
                yield pa.table([batch[column] for column in columns], names=list(types))

    def whole(self, types: Types) -> pa.Table:
        with self._opened() as file:
            return file.read(use_threads=False).rename_columns(self.names)

    @contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        try:
            with pq.ParquetFile(
                self._path, buffer_size=READ_BYTES, pre_buffer=False, page_checksum_verification=True
            ) as file:
                yield file
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise BadInput(f"{self._path} is a truncated or damaged Parquet file: {error}") from None


def quick_options(schema: pa.Schema) -> dict[str, Any]:
    """Dictionaries and statistics of measured numbers cost much of the default's time, and save next to nothing."""
    return {
        "compression": "lz4",
        "write_batch_size": 16_384,
        "use_dictionary": [field.name for field in schema if pa.types.is_string(field.type)],
        "write_statistics": [name for name in schema.names if name == "event"],
    }


class ParquetWriter:
    def __init__(self, path: Path, schema: pa.Schema, tree: str) -> None:
        self._path, self._schema = path, schema
        self._writer = pq.ParquetWriter(path, schema, write_page_checksum=True, **quick_options(schema))

    def write(self, table: pa.Table) -> None:
        self._writer.write_table(table)

    def close(self) -> None:
        self._writer.close()

    def renote(self, notes: Notes) -> None:
        schema = with_notes(self._schema, notes)
        with copy_of(self._path) as copy, closing(ParquetWriter(self._path, schema, "")) as writer:
            file = pq.ParquetFile(copy)
            for group in range(file.num_row_groups):
                writer.write(file.read_row_group(group, use_threads=False))
