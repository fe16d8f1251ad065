"""The tracks table: a row per track, in cm, GeV and ns."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from flesim.stream.data.tracks import COVARIANCE, PRIMARY_VERTEX, STATE
from flesim.stream.io.formats import Types, notes_of
from flesim.stream.io.kinds import KEY_TYPES, FileOfKind, TableKind, converted_with_time

TRUTH = ("mc_pdg", "mc_mother", "mc_mother_pdg")

TYPES: Types = {
    **KEY_TYPES,
    **dict.fromkeys((*STATE, *COVARIANCE, *PRIMARY_VERTEX, "tof_m2"), pa.float32()),
    **dict.fromkeys(TRUTH, pa.int64()),
}
HIT_ROWS = pa.list_(pa.int64())
"""The column `hits`: a track's rows of the hits table in which it was found."""
HITS_NOTE = "hits"
"""How many rows that table has."""


def _optional(names: Sequence[str]) -> list[Sequence[str]]:
    return [PRIMARY_VERTEX, ("tof_m2",), TRUTH, *([("mc_event",)] if TRUTH[0] in names else [])]


TRACKS_TABLE = TableKind(
    "track", {**TYPES, "mc_event": pa.int64()}, (*STATE, *COVARIANCE), _optional, converted_with_time
)


def read_tracks(path: Path, column_map: Mapping[str, str] | None = None) -> pa.Table:
    """The whole file in its own order, with any further columns that it has."""
    return with_hit_lists(TracksFile(path, column_map=column_map).whole())


def with_hit_lists(tracks: pa.Table) -> pa.Table:
    """CSV holds `hits` as numbers between spaces, and ROOT with a branch that counts them. Any other `hits` stays."""
    if tracks.column_names.count("hits") != 1:
        return tracks
    hits = tracks["hits"]
    if not len(tracks):
        hits = pa.chunked_array([], HIT_ROWS)
    elif pa.types.is_string(hits.type) and pc.all(pc.match_substring_regex(hits, r"^\d{1,18}( \d{1,18})*$")).as_py():
        hits = pc.split_pattern(hits, " ")
    elif not (hasattr(hits.type, "value_field") and hits.type.value_type == pa.int64()):
        return tracks
    names = tracks.column_names
    tracks = tracks.set_column(names.index("hits"), "hits", hits.cast(HIT_ROWS))
    return tracks.drop_columns(["nhits"]) if HITS_NOTE in notes_of(tracks.schema) and "nhits" in names else tracks


class TracksFile(FileOfKind):
    kind = TRACKS_TABLE

    @property
    def has_truth(self) -> bool:
        return TRUTH[0] in self.types
