"""Vector lanes: the words that data-parallel kernels are written in.

A lanes value holds one float32, int32 or bool per lane and has the ordinary operators; a scalar beside it counts for
every lane. So a formula is written once, without branches, as if for one track. What a lane is depends on the device:

    CPU            a slot of a vector register: 16 with AVX-512, else 8     simd.py
    GPU            a thread of a warp: 32                                   warp.py
    plain Python   there is one                                             the bodies below, which define the meaning

A loop reads `for start in range(first, stop, width())`. Lanes at or past `stop` load zeros and store nothing.
"""

from typing import Any

import numpy as np

from flesim.stream.data.columns import Array as Array
from flesim.stream.kernels.compile import inline

type Real = Any
"""float32, in lanes or as a scalar."""
type Index = Any
"""int32, in lanes or as a scalar."""
type Mask = Any
"""bool, in lanes or as a scalar. Combine with & and |, and negate with `unless`."""

F = np.float32
"""Wraps every constant: on a GPU, one Python float would promote a whole expression to float64."""
ZERO, HALF, ONE, TWO, NAN, INFINITY = F(0), F(0.5), F(1), F(2), F("nan"), F("inf")


def width() -> int:
    return 1


def indices(start: int) -> Index:
    """start, start + 1, … across the lanes."""
    return np.int32(start)


def spread(value: Any) -> Any:
    """A float32, int32 or bool scalar in every lane: the start of an accumulator."""
    return value


def where(mask: Mask, yes: Any, no: Any) -> Any:
    return yes if mask else no


def unless(mask: Mask) -> Mask:
    return not mask


def sqrt(value: Real) -> Real:
    return np.sqrt(value)


def load(array: Array, start: int, stop: int) -> Any:
    return array[start] if start < stop else array.dtype.type(0)


def store(array: Array, value: Any, start: int, stop: int) -> None:
    if start < stop:
        array[start] = value


def gather(array: Array, index: Index) -> Any:
    """Every lane's index must be in range."""
    return array[index]


def pack(array: Array, value: Any, start: int, mask: Mask) -> None:
    """Stores the chosen lanes side by side from `start`. A CPU spoils the rest of a vector, which must be there."""
    if mask:
        array[start] = value


def load_rows(rows: Array, index: Index) -> Any:
    """Each lane's row of a float32 table ROW wide, to be indexed by constants. Far cheaper than ROW gathers."""
    return rows[index]


def store_rows(rows: Array, values: tuple[Real, ...], start: int, stop: int) -> None:
    """Writes ROW values as one row per lane."""
    if start < stop:
        rows[start] = values


ROW = 48
LINE = 16
"""Elements of four bytes in a cache line."""


def prefetch(array: Array, index: int) -> None:
    """A hint that this element, or this row ROW wide, is needed soon. It need not exist."""


def count(mask: Mask) -> int:
    return int(mask)


def total(value: Any) -> Any:
    """The sum over the lanes, in a fixed order."""
    return value


def least(value: Any) -> Any:
    """The minimum over the lanes, none of which may be NaN."""
    return value


def reserve(counters: Array, which: int, amount: int) -> int:
    """Adds to a counter that all work items share, and returns what it held."""
    before = int(counters[which])
    counters[which] = before + amount
    return before


@inline
def minimum(a: Any, b: Any) -> Any:
    """`b` where either is NaN."""
    return where(a < b, a, b)


@inline
def maximum(a: Any, b: Any) -> Any:
    """`b` where either is NaN."""
    return where(a > b, a, b)


@inline
def clip(value: Real, low: Real, high: Real) -> Real:
    """`low` where the value is NaN."""
    return minimum(maximum(value, low), high)
