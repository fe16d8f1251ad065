"""Hashes of event identities, for prescales and the run's digest."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def stirred(state: Any) -> Any:
    """The SplitMix64 finaliser, of uint64: an array, or in a kernel one number."""
    state = state + np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


def mix(values: NDArray[np.integer], salt: NDArray[np.integer] | int) -> NDArray[np.uint64]:
    """64 well-mixed bits for each (value, salt)."""
    mixed: NDArray[np.uint64] = stirred(
        stirred(np.asarray(values).astype(np.uint64)) + np.asarray(salt).astype(np.uint64)
    )
    return mixed


def digest(events: NDArray[np.integer], lines_fired: NDArray[np.integer]) -> int:
    """The sum modulo 2⁶⁴ of the events' hashes, which no order changes. `lines_fired` has a bit per line."""
    return int(mix(events, lines_fired).sum(dtype=np.uint64))
