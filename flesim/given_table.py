"""A table that a Python function was given: its order, field and checks, and the hits or the tracker that it needs."""

import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from flesim.arguments import as_settings, as_target, file_stamp
from flesim.stream.data.geometry import ORIGIN, Target
from flesim.stream.io import hits as hits_table
from flesim.stream.io.digis import DIGIS_TABLE
from flesim.stream.io.fields import FieldOptions, FieldSettings, field_for
from flesim.stream.io.formats import noted, notes_of
from flesim.stream.io.kinds import TableKind
from flesim.stream.io.ordering import keyed

if TYPE_CHECKING:
    from flesim.consumers.cbm.checks.table_start import TableStart
    from flesim.consumers.cbm.settings import HitFinderSettings, TrackerSettings
    from flesim.digis import DigiCounts, TableHitFinder
    from flesim.stream.io.hit_pieces import HitsPiece
    from flesim.track import TableTracker

_FIELD_ARGUMENTS = FieldOptions("field_tesla=B", "field_map=FILE", "field_scale=1")
_checked: dict[object, Any] = {}
"""For the tables that passed the check and still exist. One is often searched again, for another decay."""


class GivenTable:
    """A table in order, with its field and with what is asked of its check."""

    def __init__(
        self, table: pa.Table, kind: TableKind, named: FieldSettings, target: Sequence[float] | None, check: bool
    ) -> None:
        self._table, self._notes, self.source = table, notes_of(table.schema), f"the {kind.row}s table"
        self.field = field_for(named, self._notes, self.source, _FIELD_ARGUMENTS)
        self.target, self._check = as_target(target), bool(check)
        self._stored = keyed(kind.conformed(table, self.source), self.source, what=kind.row)
        self.rows, self._kind, self._input_rows = self._stored.in_order(), kind, len(table)
        # A table that shares NumPy's memory may change in place
        first_rows = b"".join(batch.serialize() for batch in self._stored.table[:64].to_batches())
        self._asked = id(table), first_rows, self.field, file_stamp(self.field.map), self.target, self._check

    def start(self) -> TableStart:
        from flesim.consumers.cbm.checks.table_start import TableStart

        unordered = None if self.rows is self._stored else lambda _: [self._stored]
        return TableStart.noting(self.source, self.rows, self._input_rows, self._notes, unordered)

    def remembered[Checked](self, question: object, check: Callable[[], Checked]) -> Checked:
        asked = self._asked, question
        answer: Checked | None = _checked.get(asked)
        if answer is None:
            answer = _checked[asked] = check()
            weakref.finalize(self._table, _checked.pop, asked, None)
        return answer

    def found_hits(self, keywords: dict[str, Any], threads: int) -> tuple[pa.Table, DigiCounts]:
        """Of digis."""
        from flesim.consumers.cbm.checks.digis import check_digis
        from flesim.consumers.cbm.settings import HitFinderSettings
        from flesim.digis import DigiCounts
        from flesim.track import given_target

        settings, counts = as_settings(HitFinderSettings, keywords), DigiCounts()
        if self._check:
            check_digis(self.rows, self.source, settings)
        target = given_target(self.target, self._notes) or ORIGIN
        finder = _hit_finder(settings, self.field, target, file_stamp(self.field.map))
        tables = [chunk.table for chunk in finder.chunks([self.rows], self.source, threads, counts)]
        hits = concatenated(tables or [finder.empty(self.rows.table.schema)])
        return noted(hits, {**finder.notes, **counts.notes}), counts

    def for_tracking(self, keywords: dict[str, Any], threads: int) -> tuple[GivenTable, TableTracker, DigiCounts]:
        """The hits, which are these rows or are found in them, and a tracker for them."""
        from flesim.consumers.cbm.settings import HitFinderSettings, TrackerSettings
        from flesim.digis import DigiCounts
        from flesim.track import hits_in

        if self._kind is not DIGIS_TABLE:
            return self, self._tracker(as_settings(TrackerSettings, keywords)), DigiCounts()
        own = {key: value for key, value in keywords.items() if key in HitFinderSettings.model_fields}
        settings = as_settings(TrackerSettings, {key: value for key, value in keywords.items() if key not in own})
        table, counts = self.found_hits(own, threads)
        hits = GivenTable(table, hits_table.HITS_TABLE, self.field, None, self._check)
        hits.target, hits.source, hits._input_rows = self.target, hits_in(self.source), self._input_rows
        return hits, hits._tracker(settings, of_digis=True), counts

    def _tracker(self, settings: TrackerSettings, of_digis: bool = False) -> TableTracker:
        from flesim.consumers.cbm.checks.hits import check_hits
        from flesim.track import given_target

        named = given_target(self.target, self._notes)
        target = self.remembered(
            settings, lambda: check_hits(self.start(), self.field, named, settings, self._check, of_digis)
        )
        return _tracker(settings, self.field, target, file_stamp(self.field.map))

    def hit_pieces(self, threads: int) -> Iterator[HitsPiece]:
        from flesim.stream.io.hit_pieces import pieces_in_memory
        from flesim.track import PIECE_HITS

        return pieces_in_memory(self.rows, min(PIECE_HITS, len(self.rows) // threads + 1), self.source)


def concatenated(tables: list[pa.Table]) -> pa.Table:
    return tables[0] if len(tables) == 1 else pa.concat_tables(tables)


@functools.lru_cache(maxsize=2)
def _hit_finder(settings: HitFinderSettings, field: FieldSettings, target: Target, stamp: object) -> TableHitFinder:
    """Kept between calls, like the tracker."""
    from flesim.digis import TableHitFinder

    return TableHitFinder(settings, field, target)


@functools.lru_cache(maxsize=4)
def _tracker(settings: TrackerSettings, field: FieldSettings, target: Target, stamp: object) -> TableTracker:
    """Kept between calls, with its scratch memory. `stamp` renews it when a field map changes."""
    from flesim.track import TableTracker

    return TableTracker(settings, field, target)
