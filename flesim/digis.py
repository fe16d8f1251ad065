"""The finding of hits in a digis table, behind `find_hits`, and ahead of the tracker in `track` and `find`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from dataclasses import field as attribute

import numpy as np
import pyarrow as pa

from flesim.consumers.cbm.hits.clusters import CROWDED, ENDLESS, NO_SENSOR, REPEATED
from flesim.consumers.cbm.hits.finder import DigiHits, HitFinder
from flesim.consumers.cbm.settings import HitFinderSettings
from flesim.consumers.cbm.tallies import count_fates
from flesim.consumers.cbm.truth.hit_labels import hit_truth
from flesim.stream.data.columns import Array, Columns, columns_of, taken
from flesim.stream.data.geometry import NOTE, Target
from flesim.stream.data.hits import CLUSTERS
from flesim.stream.io.digis import DigisPiece
from flesim.stream.io.fields import FieldSettings, field_notes
from flesim.stream.io.formats import FLAGGED, Notes
from flesim.stream.io.ordering import KeyedRows
from flesim.stream.io.pieces import pieces
from flesim.stream.threads import ObjectPool, map_in_threads

PIECE_DIGIS = 200_000
"""More would spend less on the overlaps, but no longer fit the processor's cache."""

_CAUSES = {
    NO_SENSOR: "were skipped for a time, module, channel or charge that is empty or out of range",
    REPEATED: "were skipped for following another of their channel sooner than a front end can",
    ENDLESS: "were skipped for lying in a cluster that lasts over 100 ns, or closes round its sensor",
    CROWDED: "made no hits, as their sensors then had more clusters than hit_finder.max_clusters",
}


@dataclass
class DigiCounts:
    by_fate: Array = attribute(default_factory=lambda: np.zeros(CROWDED + 1, np.int64))

    @property
    def digis(self) -> int:
        return int(self.by_fate.sum())

    @property
    def notes(self) -> Notes:
        return {f"{FLAGGED}_digis": str(self.by_fate[CROWDED])} if self.by_fate[CROWDED] else {}

    def warnings(self) -> Iterator[str]:
        for fate, cause in _CAUSES.items():
            if self.by_fate[fate]:
                yield f"{self.by_fate[fate]:,} of {self.digis:,} digis {cause}"


class TableHitFinder:
    """Safe to share between threads: each piece borrows a hit finder."""

    def __init__(self, settings: HitFinderSettings, field: FieldSettings, target: Target) -> None:
        self._field = field.build(target)
        self.notes = field_notes(field) | {NOTE: "/".join(map(repr, target.place))}
        """Of the hits. They name even the origin, as the sensors were placed from there."""
        self._finders = ObjectPool(lambda: HitFinder(settings, self._field, target))

    def chunks(
        self, digis: Iterable[KeyedRows], source: object, threads: int, counts: DigiCounts
    ) -> Iterator[KeyedRows]:
        """Of the hits table, for digis in order."""
        first = 0
        for parts, fates in map_in_threads(self._found, pieces(DigisPiece, digis, PIECE_DIGIS, source), threads):
            counts.by_fate += fates
            for table, time_ps in parts:
                if len(table):
                    yield KeyedRows(table, time_ps, range(first, first + len(table)))
                    first += len(table)

    def empty(self, digis: pa.Schema) -> pa.Table:
        return self._found(DigisPiece.empty(digis))[0][0][0]

    def _found(self, piece: DigisPiece) -> tuple[list[tuple[pa.Table, Array]], Array]:
        """The core's hits with their times in ps, and how many of its digis had each fate."""
        with self._finders.borrowed() as finder:
            stretches = [(first, finder.find(digis, start_ps)) for first, digis, start_ps in piece.stretches()]
        fates = np.concatenate([found.fates for _, found in stretches])[piece.core]
        return [_core_hits(piece, first, found) for first, found in stretches], count_fates(fates)


def _core_hits(piece: DigisPiece, first: int, found: DigiHits) -> tuple[pa.Table, Array]:
    """`first` is the piece's row that `found` counts its digis from."""
    start, stop = found.hits["time"].to_numpy().searchsorted([piece.core_start_ps, piece.core_stop_ps])
    found = found._replace(hits=found.hits[start:stop])
    hits, clusters = columns_of(found.hits), columns_of(found.clusters)
    ids = piece.rows.places_of(found.members.take(clusters["first"]) + first)
    columns: Columns = hits | {"time": hits["time"] / 1000, "module": clusters["module"].take(hits["front"])}
    columns |= {side: ids.take(hits[side]) for side in CLUSTERS}
    for name in ("charge", "strips"):
        columns |= {f"{side}_{name}": clusters[name].take(hits[side]) for side in CLUSTERS}
    if truth := piece.truth():
        columns |= hit_truth(found, taken(truth, slice(first, None)), piece.read_out()[-1][first:])
    return pa.table(columns), hits["time"]
