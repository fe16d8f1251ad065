"""CBM tracks as they travel and as reconstruction takes them. Units: cm, GeV, ps."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

STATE = ("x", "y", "z", "tx", "ty", "qp")
"""At the first hit: tx = px/pz, ty = py/pz, qp = charge/p."""
COVARIANCE = tuple(f"c{row}{column}" for row in range(5) for column in range(row + 1))
"""The lower triangle of the covariance of (x, y, tx, ty, qp)."""
PRIMARY_VERTEX = ("pv_x", "pv_y", "pv_z", "pv_var_x", "pv_var_y", "pv_var_z")

TRACKS = pa.schema([("time", pa.int64()), *((name, pa.float32()) for name in (*STATE, *COVARIANCE, "tof_m2"))])
"""A slice's `tracks`. No nulls: `tof_m2` is NaN without a time-of-flight hit, and `time` is 0 where none is known."""

EVENTS = pa.schema([("event", pa.int64()), ("tracks", pa.int32()), *((name, pa.float32()) for name in PRIMARY_VERTEX)])
"""A slice's `events`, only when they come ready built. Each owns the next `tracks` rows; a NaN vertex is fitted."""

SLICE_TRACKS, LONG_SLICE_TRACKS = 30_000, 90_000
"""A usual slice has 3 MB. Under a heavy load, a worker's fixed cost for each slice matters more than its latency."""

LONGEST_EVENT_PS = 200_000
OVERLAP_PS = 500_000
"""On each side of a core. It exceeds the longest event and the neighbourhood that event building looks at, together."""


@dataclass(frozen=True)
class Events:
    """Runs of consecutive tracks."""

    identity: NDArray[np.int64]
    """The seed time in ps, or the table's own event number."""
    offsets: NDArray[np.int64]
    """Event i owns rows offsets[i] to offsets[i + 1]. Rows outside all events lie in the overlaps."""
    vertex: NDArray[np.float32] | None = None
    """Given primary vertices, a row of PRIMARY_VERTEX per event; NaN where it is to be fitted."""

    def __len__(self) -> int:
        return len(self.identity)


class TrackEvents(NamedTuple):
    """Tracks with their events built."""

    tracks: pa.RecordBatch
    events: Events
