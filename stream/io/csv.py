"""Tables in CSV, as programs and spreadsheets save them."""

import csv
import io
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from flesim.stream.errors import BadInput
from flesim.stream.io.files import copy_of
from flesim.stream.io.formats import (
    FLAGGED,
    KEY,
    READ_ERRORS,
    Notes,
    Types,
    decoded,
    encoded,
    notes_of,
    open_bytes,
    plain_name,
)
from flesim.stream.threads import map_in_threads

DELIMITERS = ",;\t|"
HEAD_LINES = 100
"""The header is sought in this many lines, and the decimal mark is judged from the rest of them."""
LONGEST_LINE = 100_000
BLOCK_CHARACTERS = 1 << 23
MOST_THREADS = 8
"""One thread cuts the blocks, and cannot feed more."""

_NAME = re.compile(r"(?!(nan|inf)$)[a-z_].*")
_NUMBERS = {mark: re.compile(rf"\s*[-+]?\d*{re.escape(mark)}\d+([eE][-+]?\d+)?\s*") for mark in ".,"}
_EMPTY = [*arrow_csv.ConvertOptions().null_values, " ", "None", "none", "\\N"]
_FILLER = re.compile(r'\n(?:[ \t,;|"\x1a]+|# .*)(?=\n|\Z)')
_BAD_VALUE = re.compile(r"In CSV column #(?P<column>\d+): Row #(?P<row>\d+): .*?invalid value (?P<value>.*)")
_BAD_ROW = re.compile(r"Row #(?P<row>\d+): Expected \d+ columns, got (?P<cells>\d+)")


class CsvFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        with self._opened() as text:
            lines = [text.readline(LONGEST_LINE) for _ in range(HEAD_LINES)]
        splits = {delimiter: [_cells(line, delimiter) for line in lines] for delimiter in DELIMITERS}
        self._header = max(
            range(HEAD_LINES), key=lambda row: max(_likeness_to_header(rows[row]) for rows in splits.values())
        )
        self._delimiter = max(DELIMITERS, key=lambda delimiter: _likeness_to_table(splits[delimiter][self._header :]))
        header, *body = splits[self._delimiter][self._header :]
        if _likeness_to_header(header) < 2:
            raise BadInput(f"{path} has no header row of names separated by commas, semicolons or tabs")
        self._columns = _names(header)
        self.names: Sequence[str] = [name for name in self._columns if name and name != KEY]

        rows = [row for row in body if len(row) == len(header) and any(cell.strip() for cell in row)]
        self._decimal = max(".,", key=lambda mark: sum(bool(_NUMBERS[mark].fullmatch(c)) for row in rows for c in row))
        noted = rows and KEY in self._columns
        self._note = rows[0][self._columns.index(KEY)].strip() if noted else ""
        self.notes: Mapping[str, str] = decoded(self._note)

    def depth(self, name: str) -> int:
        return 0

    def chunks(self, types: Types, threads: int, entries: int | None = None) -> Iterator[pa.Table]:
        return self._tables(types, list(types), BLOCK_CHARACTERS, min(threads, MOST_THREADS))

    def whole(self, types: Types) -> pa.Table:
        tables = list(self._tables(types, list(dict.fromkeys(self.names)), -1))
        return tables[0] if tables else pa.schema((n, types.get(n, pa.float64())) for n in self.names).empty_table()

    def _tables(self, types: Types, names: list[str], characters: int, threads: int = 1) -> Iterator[pa.Table]:
        def table_of(numbered: tuple[int, str]) -> pa.Table:
            line, block = numbered
            table = self._parsed(_FILLER.sub("\n", "\n" + block).encode()[1:] or b"\n", types, names, line)
            return self._tidied(table, types, line).select(names)

        with self._opened() as text:
            yield from map_in_threads(table_of, self._blocks(text, characters), threads)

    def _blocks(self, text: TextIO, characters: int) -> Iterator[tuple[int, str]]:
        """Whole lines, with the number of the first."""
        for _ in range(self._header + 1):
            text.readline(LONGEST_LINE)
        line = self._header + 2
        while block := text.read(characters) + text.readline(LONGEST_LINE):
            yield line, block
            line += block.count("\n")

    def _parsed(self, block: bytes, types: Types, names: list[str], first_line: int) -> pa.Table:
        """An empty line gives a row of nulls, so that rows keep step with lines."""
        # Whole numbers are read as text: people save them as 3.0 too, and a float64 cannot hold every identity.
        read_as = {name: pa.string() if pa.types.is_integer(kind) else kind for name, kind in types.items()}
        read_as |= {KEY: pa.string()} if self._note else {}
        try:
            return arrow_csv.read_csv(
                pa.BufferReader(block),
                arrow_csv.ReadOptions(use_threads=False, block_size=2 * BLOCK_CHARACTERS, column_names=self._columns),
                arrow_csv.ParseOptions(delimiter=self._delimiter, ignore_empty_lines=False),
                arrow_csv.ConvertOptions(
                    column_types=read_as,
                    include_columns=list(dict.fromkeys([*names, *read_as])),
                    decimal_point=self._decimal,
                    null_values=_EMPTY,
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid as error:
            if bad := _BAD_VALUE.search(str(error)):
                name, mark = self._columns[int(bad["column"])], "point" if self._decimal == "." else "comma"
                reason = f"{name} is {bad['value'][:40]}, not a plain number with a decimal {mark}"
            elif bad := _BAD_ROW.search(str(error)):
                reason = f"{bad['cells']} cells, where the header has {len(self._columns)}"
            else:
                raise
            raise BadInput(f"{self._path}, line {first_line + int(bad['row']) - 1}: {reason}") from None

    def _tidied(self, table: pa.Table, types: Types, first_line: int) -> pa.Table:
        """With whole numbers parsed, and without blank rows."""
        for name, kind in types.items():
            if pa.types.is_integer(kind):
                numbers = self._whole_numbers(table[name], name, first_line)
                table = table.set_column(table.column_names.index(name), name, numbers)
        notes = pc.unique(pc.utf8_trim_whitespace(table[KEY])).drop_null().to_pylist() if self._note else []
        if len({_shared_note(note) for note in (self._note, *notes)}) > 1:
            raise BadInput(f"{self._path} mixes rows of different fields or formats: see its column {KEY}")
        if all(column.null_count for column in table.columns):
            table = table.filter(np.any([column.is_valid().to_numpy() for column in table.columns], axis=0))
        return table

    def _whole_numbers(self, column: pa.ChunkedArray, name: str, first_line: int) -> pa.ChunkedArray:
        try:
            return column.cast(pa.int64())
        except pa.ArrowInvalid:
            # No more than two zeros go: 1.000 may be a thousand.
            digits = pc.replace_substring_regex(column, rf"^\s*\+?(-?\d+)([{self._decimal}]00?)?\s*$", r"\1")
        exponent = pc.match_substring_regex(digits, rf"^-?\d+[{self._decimal}](\d+[eE][-+]?\d+|0{{4,}})$")
        if pc.any(exponent).as_py():
            floats = pc.replace_substring(pc.if_else(exponent, digits, None), ",", ".").cast(pa.float64())
            whole = pc.and_(pc.equal(floats, pc.floor(floats)), pc.less(pc.abs(floats), 2.0**53))
            digits = pc.coalesce(pc.if_else(whole, floats, None).cast(pa.int64()).cast(pa.string()), digits)
        row = pc.index(pc.match_substring_regex(digits, r"^-?\d{1,19}$"), False).as_py()
        if row >= 0:
            value = column[row].as_py()
            raise BadInput(f"{self._path}, line {first_line + row}: {name} is {value!r}, not a plain whole number")
        return digits.cast(pa.int64())

    @contextmanager
    def _opened(self) -> Iterator[TextIO]:
        try:
            with io.TextIOWrapper(open_bytes(self._path), encoding="utf-8-sig", errors="replace") as text:
                yield text
        except (pa.ArrowException, *READ_ERRORS) as error:
            raise BadInput(f"cannot read {self._path} as CSV: {error}") from None


def _shared_note(note: str) -> str:
    """The part that every row has."""
    return note.partition(f"&{FLAGGED}")[0]


def _likeness_to_header(cells: list[str]) -> int:
    return sum(bool(_NAME.fullmatch(cell.strip("# ").lower())) for cell in set(cells))


def _likeness_to_table(rows: list[list[str]]) -> tuple[bool, int]:
    """The rows below count first, as a column's name may hold another delimiter."""
    header, *body = rows
    likeness = _likeness_to_header(header)
    return likeness > 1 and any(len(row) == len(header) for row in body), likeness


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _names(cells: list[str]) -> list[str]:
    return [plain_name(cell.lstrip("#")) for cell in cells]


class CsvWriter:
    def __init__(self, path: Path, schema: pa.Schema, tree: str) -> None:
        self._path, self._notes = path, notes_of(schema)
        self._note = _shared_note(encoded(self._notes))
        self._file = path.open("wb")
        header = io.StringIO()
        csv.writer(header, lineterminator="\n").writerow([*schema.names, KEY])
        self._file.write(header.getvalue().encode())

    def write(self, table: pa.Table) -> None:
        for place, field in enumerate(table.schema):
            if pa.types.is_list(field.type) or pa.types.is_large_list(field.type):
                spaced = pc.binary_join(table.column(place).cast(pa.list_(pa.string())), " ")
                table = table.set_column(place, field.name, spaced)
        noted = table.append_column(KEY, pa.repeat(self._note, len(table)))
        arrow_csv.write_csv(noted, self._file, arrow_csv.WriteOptions(include_header=False))

    def close(self) -> None:
        self._file.close()
        if encoded(self._notes) != self._note:
            self.renote(self._notes)

    def renote(self, notes: Notes) -> None:
        """In the first row alone, as a list of events can be long."""
        with copy_of(self._path) as copy, self._path.open("wb") as file:
            file.write(copy.readline())
            if cells := copy.readline().rpartition(b",")[0]:
                file.write(cells + f',"{encoded(notes)}"\n'.encode())
            shutil.copyfileobj(copy, file)
