"""Random numbers without a state: each is a hash of a particle's key and of what the number is for.

A collision's key comes from the seed and its number, and a particle's from its mother's. So nothing depends on which
particles are simulated together, or in what order.
"""

from typing import Any, NamedTuple

import numpy as np

from flesim.stream.data.hashing import GOLDEN_GAMMA, splitmix
from flesim.stream.kernels.compile import inline
from flesim.stream.kernels.functions import circle, log, real
from flesim.stream.kernels.lanes import HALF, TWO, F, Index, Real, sqrt

U64 = np.uint64
LOW_31_BITS = 0x7FFFFFFF


class Key(NamedTuple):
    """64 bits in two halves, for lanes."""

    low: Index
    high: Index


@inline
def _stir(bits: Index) -> Index:
    """The finaliser of MurmurHash3. Lanes shift in their sign, hence the masks."""
    bits = (bits ^ (bits >> 16) & 0xFFFF) * 0x85EBCA6B
    bits = (bits ^ (bits >> 13) & 0x7FFFF) * 0xC2B2AE35
    return bits ^ (bits >> 16) & 0xFFFF


@inline
def unit(bits: Index) -> Real:
    """In (0, 1], and finely spaced near 0, where the tails come from."""
    return (real(bits & LOW_31_BITS) + HALF) * F(2.0**-31)


@inline
def uniform(key: Key, draw: int) -> Real:
    return unit(_stir(_stir(skipped(key, draw).high) ^ key.low))


@inline
def skipped(key: Key, draws: int) -> Key:
    """The key whose draws are this one's from that number on."""
    return Key(key.low, key.high + draws * 0x9E3779B9)


@inline
def exponential(key: Key, draw: int) -> Real:
    return -log(uniform(key, draw))


@inline
def normal_pair(key: Key, draw: int) -> tuple[Real, Real]:
    """Box and Muller's method. It uses up draws `draw` and `draw + 1`."""
    radius = sqrt(TWO * exponential(key, draw))
    cosine, sine = circle(uniform(key, draw + 1))
    return radius * cosine, radius * sine


# One particle at a time, a key is one uint64.
inline(splitmix)


@inline
def derive(key: Any, label: int) -> Any:
    """Another key, unrelated to this one and to those of other labels."""
    return splitmix(key + U64(label) * GOLDEN_GAMMA)


@inline
def uniform_double(key: Any, draw: int) -> float:
    """Uniform in (0, 1), as float64."""
    return float((np.int64(derive(key, draw) >> U64(12)) + 0.5) * 2.0**-52)


@inline
def poisson(key: Any, mean: float) -> int:
    """By inversion, in parts whose exp(−mean) cannot underflow."""
    parts = int(mean / 500) + 1
    mean /= parts
    total = 0
    for part in range(parts):
        term, count = np.exp(-mean), 0
        left = uniform_double(key, part) - term
        while left > 0 and term > 0:
            count += 1
            term *= mean / count
            left -= term
        total += count
    return total
