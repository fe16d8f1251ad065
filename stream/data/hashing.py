"""Hashes of 64-bit numbers, for prescales, the run's digest and the simulations' random keys."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)


def splitmix(state: Any) -> Any:
    """A step of SplitMix64, on uint64: arrays, or in a kernel single numbers."""
    bits = state + GOLDEN_GAMMA
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def salted(value: Any, salt: Any) -> Any:
    return splitmix(splitmix(value) + salt)


def mix(values: NDArray[np.integer], salt: NDArray[np.integer] | int) -> NDArray[np.uint64]:
    """64 well-mixed bits for each (value, salt)."""
    mixed: NDArray[np.uint64] = salted(np.asarray(values).astype(np.uint64), np.asarray(salt).astype(np.uint64))
    return mixed
