"""The silicon tracker's raw data: a digi is one strip's time and charge, in 8 bytes."""

from typing import Any

import pyarrow as pa

from flesim.stream.data.columns import Array
from flesim.stream.data.tracks import LONGEST_EVENT_PS

TICK_PS = 3125
CHARGE_BITS, CHANNEL_BITS, MODULE_BITS, TICK_BITS = 5, 11, 17, 31
"""From the lowest bit up, so that digis in order of value are in order of time."""
CHANNEL_SHIFT = CHARGE_BITS
MODULE_SHIFT = CHANNEL_SHIFT + CHANNEL_BITS
TICK_SHIFT = MODULE_SHIFT + MODULE_BITS

DIGIS = pa.schema([("digi", pa.uint64())])
"""`module` is a row of the sensors. Channels below STRIPS are the front strips, and the rest the back ones."""

DIGI_CLOCK = pa.schema([("start_ps", pa.int64())])
"""A slice's `digi_clock`, of one row: the time of its digis' tick 0."""

HIT_REACH_PS = 350_000
"""A hit depends on no digi that is further from it in time, with any front end."""
DIGI_OVERLAP_PS = LONGEST_EVENT_PS + HIT_REACH_PS
"""On each side of a core. With that, the events seeded in the core have the same hits as in an uncut stream."""


def packed(tick: Any, module: Any, channel: Any, charge: Any) -> Any:
    """Of unsigned 64-bit numbers, or arrays of them. `charge` is in counts of the ADC."""
    return tick << TICK_SHIFT | module << MODULE_SHIFT | channel << CHANNEL_SHIFT | charge


def slice_data(digis: Array, start_ps: int) -> dict[str, pa.RecordBatch]:
    """What a slice holds of packed digis in order of time, whose ticks count from `start_ps`."""
    return {
        "digis": pa.record_batch([digis], schema=DIGIS),
        "digi_clock": pa.record_batch([[start_ps]], schema=DIGI_CLOCK),
    }
