"""The hits table: a row per hit of the silicon tracker, in cm and ns."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pyarrow as pa

from flesim.stream.data.hits import CLUSTERS, MEASURED
from flesim.stream.io.formats import Types, plain_name
from flesim.stream.io.kinds import KEY_TYPES, FileOfKind, TableKind, converted_with_time
from flesim.stream.io.tracks import TRACKS_TABLE, TRUTH

HIT_TRUTH = ("mc_particle", "mc_event", *TRUTH, "mc_primary", "mc_p")
"""The others count only beside the first."""

_TYPES: Types = {
    **KEY_TYPES,
    **dict.fromkeys(("station", *CLUSTERS, *HIT_TRUTH), pa.int64()),
    **dict.fromkeys((*MEASURED, "var_time", "mc_p"), pa.float32()),
    "mc_primary": pa.bool_(),
}


def _optional(names: Sequence[str]) -> list[Sequence[str]]:
    single = [*(["var_time"] if "time" in names else []), *(HIT_TRUTH if HIT_TRUTH[0] in names else [])]
    return [CLUSTERS, *((name,) for name in single)]


def _converted(table: pa.Table, types: Types, source: object) -> pa.Table:
    for name in CLUSTERS:
        if name in types and table[name].type == pa.uint64():  # Only which ids are equal matters
            table = table.set_column(table.column_names.index(name), name, table[name].cast(pa.int64(), safe=False))
    if "event" in types and "time" in types and table["time"].type == pa.float32():
        types = {name: kind for name, kind in types.items() if name != "time"}  # Each piece converts and checks it
    return converted_with_time(table, types, source)


HITS_TABLE = TableKind("hit", _TYPES, ("station", *MEASURED), _optional, _converted)


def are_hits(names: Iterable[str]) -> bool:
    """Whether a table with these columns comes nearer to a hits table than to a tracks table."""
    names = set(map(plain_name, names)) - {"x", "y", "z"}
    hits, tracks = (
        len(names.intersection(one.required)) / (len(one.required) - 3) for one in (HITS_TABLE, TRACKS_TABLE)
    )
    return hits > tracks


def read_hits(path: Path, column_map: Mapping[str, str] | None = None) -> pa.Table:
    """The whole file in its own order, with any further columns. Each is in one chunk, which no piece need copy."""
    return HitsFile(path, column_map=column_map).whole().combine_chunks()


class HitsFile(FileOfKind):
    kind = HITS_TABLE
