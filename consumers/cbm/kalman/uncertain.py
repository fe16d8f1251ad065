"""Quantities that carry their errors with them: the square-root form of the Kalman filter.

A quantity's `error` says how far it moves for one σ of each independent source: five for a track, ten for a pair.
That is a row of the square root of the covariance matrix. Covariances are then dot products, and a measurement
update is a projection, which stays positive definite in float32 where subtracting matrices does not.
"""

from typing import Annotated, Any, NamedTuple

from flesim.stream.kernels.compile import compiled_as, inline
from flesim.stream.kernels.lanes import ONE, ZERO, Real, spread


class Uncertain(NamedTuple):
    value: Real
    error: Annotated[tuple[Real, ...], 5]


def propagate(value: Real, *terms: tuple[Real, Uncertain]) -> Uncertain:
    """A function of other quantities, from its value and each (derivative, quantity)."""
    return Uncertain(value, weighted_sum(*((slope, of.error) for slope, of in terms)))


def weighted_sum(*terms: tuple[Real, tuple[Real, ...]]) -> tuple[Real, ...]:
    """Of tuples, item by item, from each (weight, tuple)."""
    return tuple(sum(weight * items[item] for weight, items in terms) for item in range(len(terms[0][1])))


def dot(a: tuple[Real, ...], b: Any) -> Real:
    return sum(a[item] * b[item] for item in range(len(a)))


# Numba cannot build a tuple in a loop, so these write the sums above out for each length.
def _sums(terms: int, items: int, part: str) -> str:
    products = (
        [f"terms[{term}][0] * terms[{term}][1]{part}[{item}]" for term in range(terms)] for item in range(items)
    )
    return f"({', '.join(map(' + '.join, products))})"


@compiled_as(weighted_sum)
def _weighted_sum(*terms: Any) -> Any:
    return eval(f"lambda *terms: {_sums(len(terms), len(terms[0][1]), '')}")


@compiled_as(propagate)
def _propagate(value: Any, *terms: Any) -> Any:
    return eval(f"lambda value, *terms: Uncertain(value, {_sums(len(terms), len(terms[0][1][1]), '.error')})")


@compiled_as(dot)
def _dot(a: Any, b: Any) -> Any:
    return eval("lambda a, b: " + " + ".join(f"a[{item}] * b[{item}]" for item in range(len(a))))


@inline
def covariance(a: Uncertain, b: Uncertain) -> Real:
    return dot(a.error, b.error)


@inline
def variance(a: Uncertain) -> Real:
    return dot(a.error, a.error)


@inline
def plus(a: Uncertain, factor: Real, b: Uncertain) -> Uncertain:
    """a + factor × b, for an exact factor."""
    return propagate(a.value + factor * b.value, (spread(ONE), a), (factor, b))


@inline
def constrain(quantity: Uncertain, residual: Uncertain, weight: Real) -> Uncertain:
    """The Kalman update of a quantity, on learning that the residual is zero. `weight` is 1 / variance(residual)."""
    gain = covariance(quantity, residual) * weight
    return plus(quantity, -gain, residual)


@inline
def of_first(quantity: Uncertain) -> Uncertain:
    """A quantity of the first of two independent tracks, among the sources of both."""
    return Uncertain(quantity.value, quantity.error + _none())


@inline
def of_second(quantity: Uncertain) -> Uncertain:
    return Uncertain(quantity.value, _none() + quantity.error)


@inline
def _none() -> tuple[Real, ...]:
    zero = spread(ZERO)
    return zero, zero, zero, zero, zero
