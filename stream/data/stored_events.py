"""A run's stored events, as they travel to be reconstructed again. Times are in ps.

Neighbours share rows, so each event is moved in time to a stretch of its own. What is found in it then depends on no
other event, and on no slice.
"""

import pyarrow as pa

SPACING_PS = 2_000_000
"""At least, from one event's last track to the next one's first. No stage looks half as far."""

STORED_EVENTS = pa.schema([(name, pa.int64()) for name in ("event", "first", "last")])
"""A slice's `stored_events`, in order: each one's identity, and when it starts and ends on the slice's own clock."""
