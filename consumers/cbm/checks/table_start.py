"""The part of a table that the checks of tracks and of hits read."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from flesim.stream.data.geometry import ORIGIN, Target
from flesim.stream.io.formats import Notes
from flesim.stream.io.ordering import KeyedRows, OrderedTable
from flesim.stream.io.tracks import HITS_NOTE

SAMPLE_TRACKS = 40_000
HITS_TO_A_TRACK = 15

Stored = Callable[[Sequence[str] | None], Iterable[KeyedRows]]


@dataclass(frozen=True)
class TableStart:
    """A table, as far as the check reads it."""

    name: object
    head: KeyedRows
    """Its start, in order: all of it, or more rows than the check takes."""
    rows: int
    """About how many it has."""
    noted: Target = ORIGIN
    """Where its notes put the target. They outlive a change of its columns, so the tracks have the last word."""
    unordered: Stored | None = None
    """Gives those columns as they are stored, if that is not in order."""

    @classmethod
    def noting(cls, name: object, head: KeyedRows, rows: int, notes: Notes, unordered: Stored | None = None) -> Self:
        """Tracks that were found in hits are sized by those, so they get one target whether written down or not."""
        hits = notes.get(HITS_NOTE, "")
        rows = int(hits) // HITS_TO_A_TRACK if hits.isdecimal() and "qp" in head.table.column_names else rows
        return cls(name, head, rows, Target.noted(notes), unordered)

    @classmethod
    def of_file(cls, table: OrderedTable, chunks: Iterator[KeyedRows], head_rows: int = 2 * SAMPLE_TRACKS) -> Self:
        """Takes its head from `chunks`, which then has the rest."""
        unordered = None if table.is_ordered else table.as_stored
        return cls.noting(table.file.path, table.head(chunks, head_rows), table.rows, table.file.notes, unordered)
