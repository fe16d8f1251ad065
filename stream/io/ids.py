"""Users' ids, which may be any whole numbers: hash tables for them, and small numbers in their place."""

import numpy as np
from numpy.typing import NDArray

from flesim.stream.data.columns import Array
from flesim.stream.data.hashing import GOLDEN_GAMMA
from flesim.stream.kernels.compile import compiled, inline


@inline
def first_slot(key: int, bits: int) -> np.int64:
    """In a hash table of 2**bits slots."""
    return np.int64((np.uint64(key) * GOLDEN_GAMMA) >> np.uint64(64 - bits))


@inline
def slot_bits(entries: int) -> int:
    """For a hash table that stays under half full."""
    bits = 1
    while 1 << bits <= 2 * entries:
        bits += 1
    return bits


@compiled
def renumber(ids: Array, offsets: NDArray[np.int64], keeps_near: bool, close: NDArray[np.int32]) -> None:
    """Fills `close` with small numbers, of which the same are equal within each run of rows. −1 stays.

    They count up as ids first appear. With `keeps_near`, those near the run's middle id are just shifted, for speed.
    """
    longest = 0
    for run in range(len(offsets) - 1):
        longest = max(longest, offsets[run + 1] - offsets[run])
    slots = np.full(1 << slot_bits(longest), -1, np.int32)  # A slot that names an earlier run's row is free
    for run in range(len(offsets) - 1):
        first, size = offsets[run], offsets[run + 1] - offsets[run]
        own, out, near, far = ids[first : first + size], close[first : first + size], 2 * size * keeps_near, 0
        lowest = np.uint64(np.int64(own[size // 2]) - size) if size else np.uint64(0)
        for row in range(size):
            above = np.uint64(np.int64(own[row])) - lowest
            out[row] = -1 if own[row] == -1 else np.int32(above) if above < np.uint64(near) else -2
            far += out[row] == -2
        bits, count = slot_bits(far), near
        for row in range(size if far else 0):
            if out[row] == -2:
                slot = first_slot(own[row], bits)
                while slots[slot] >= first and ids[np.uint32(slots[slot])] != own[row]:
                    slot = (slot + 1) & ((1 << bits) - 1)
                if slots[slot] < first:
                    slots[slot], out[row] = first + row, count
                    count += 1
                out[row] = close[np.uint32(slots[slot])]
