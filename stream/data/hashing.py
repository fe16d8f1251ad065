"""Hashes of event identities, for prescales and the run's digest."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def salted(value: Any, salt: Any) -> Any:
    """Two rounds of the SplitMix64 finaliser, on uint64: arrays, or in a kernel single numbers."""
    state = np.uint64(0)
    for word in (value, salt):
        state = word + state + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state = state ^ (state >> np.uint64(31))
    return state


def mix(values: NDArray[np.integer], salt: NDArray[np.integer] | int) -> NDArray[np.uint64]:
    """64 well-mixed bits for each (value, salt)."""
    mixed: NDArray[np.uint64] = salted(np.asarray(values).astype(np.uint64), np.asarray(salt).astype(np.uint64))
    return mixed
