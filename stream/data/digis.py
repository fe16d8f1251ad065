"""The silicon tracker's raw data: a digi is one strip's time and charge, in 8 bytes."""

from typing import Any

import pyarrow as pa

TICK_PS = 3125
CHARGE_BITS, CHANNEL_BITS, MODULE_BITS, TICK_BITS = 5, 11, 17, 31
"""From the lowest bit up, so that digis in order of value are in order of time."""
CHANNEL_SHIFT = CHARGE_BITS
MODULE_SHIFT = CHANNEL_SHIFT + CHANNEL_BITS
TICK_SHIFT = MODULE_SHIFT + MODULE_BITS

DIGIS = pa.schema([("digi", pa.uint64())])
"""`module` is a row of the sensors. Channels below STRIPS are the front strips, and the rest the back ones."""


def packed(tick: Any, module: Any, channel: Any, charge: Any) -> Any:
    """Of unsigned 64-bit numbers, or arrays of them. `charge` is in counts of the ADC."""
    return tick << TICK_SHIFT | module << MODULE_SHIFT | channel << CHANNEL_SHIFT | charge
