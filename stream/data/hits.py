"""The silicon tracker's hits, as they travel and as the track finder takes them. Units: cm, ps; `var_time` in ns²."""

from typing import NamedTuple

import pyarrow as pa

from flesim.stream.data.tracks import Events

MOST_STATIONS = 16
MEASURED = ("x", "y", "z", "var_x", "var_y", "cov_xy")
CLUSTERS = ("front", "back")
"""A hit is where a cluster of front strips crosses one of back strips. So it shares them with the fakes around it."""

HITS = pa.schema(
    [
        ("time", pa.int64()),
        ("station", pa.int32()),
        *((name, pa.float32()) for name in (*MEASURED, "var_time")),
        *((name, pa.int32()) for name in CLUSTERS),
    ]
)
"""A slice's `hits`. No nulls: a hit with no time has a `var_time` of NaN, and one with no clusters has −1 for them.

Stations count from 0. The front clusters' ids are unique within an event, or in a stream of hits within a slice, and
so are the back clusters'.
"""


class HitEvents(NamedTuple):
    """Hits with their events built. Within an event they may be in any order."""

    hits: pa.RecordBatch
    events: Events
