"""Random numbers for one particle, from a 64-bit key, so that no particle depends on another."""

import math

import numpy as np
from numpy.typing import NDArray

from flesim.stream.kernels.compile import compiled

RandomState = NDArray[np.uint64]
"""One word of state."""


@compiled
def uniform(rng: RandomState) -> float:
    """In (0, 1), by Marsaglia's xorshift with Vigna's multiplier."""
    state = rng[0]
    state ^= state >> np.uint64(12)
    state ^= state << np.uint64(25)
    state ^= state >> np.uint64(27)
    rng[0] = state
    return (float((state * np.uint64(0x2545F4914F6CDD1D)) >> np.uint64(12)) + 0.5) / 2.0**52


@compiled
def exponential(rng: RandomState) -> float:
    return -math.log(uniform(rng))


@compiled
def normal(rng: RandomState) -> float:
    return math.sqrt(2.0 * exponential(rng)) * math.cos(2.0 * math.pi * uniform(rng))


@compiled
def gamma(rng: RandomState, shape: float) -> float:
    """By the Wilson–Hilferty approximation, which is good for a shape above 1."""
    return shape * max(1.0 - 1.0 / (9.0 * shape) + normal(rng) / math.sqrt(9.0 * shape), 0.0) ** 3
