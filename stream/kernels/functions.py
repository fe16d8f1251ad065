"""Lanes on a CPU only: conversions, scattering, and elementary functions that are good to 10⁻⁶."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numba import types

from flesim.stream.data.columns import Array
from flesim.stream.kernels.compile import compiled, inline
from flesim.stream.kernels.lanes import HALF, ONE, TWO, F, Index, Real, where
from flesim.stream.kernels.simd import I32, INDICES, REALS, WIDTH, Call, primitive

LN2, ROOT2 = F(math.log(2)), F(math.sqrt(2))
MANTISSA_BITS, EXPONENT_BIAS = 23, 127


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """An entry point that allocates nothing, so that handing on a tuple of arrays need not count references."""
    return compiled(function, _nrt=False)


def real(value: Index) -> Real:
    return np.float32(value)


def truncated(value: Real) -> Index:
    return np.int32(value)


def scatter(array: Array, value: Any, index: Index) -> None:
    """The converse of `gather`."""
    array[index] = value


def _bits(value: Real) -> Index:
    return np.float32(value).view(np.int32)


def _from_bits(value: Index) -> Real:
    return np.int32(value).view(np.float32)


def _convert(instruction: str, call: Call) -> Any:
    return getattr(call.builder, instruction)(call.values[0], call.context.get_value_type(call.result))


@primitive(scatter, lambda array, value, index: types.none)
def _scatter(call: Call) -> None:
    for lane in range(WIDTH):
        call.builder.store(call.builder.extract_element(call.values[1], I32(lane)), call.address(call.lane(2, lane)))


primitive(real, lambda value: REALS)(partial(_convert, "sitofp"))
primitive(truncated, lambda value: INDICES)(partial(_convert, "fptosi"))
primitive(_bits, lambda value: INDICES)(partial(_convert, "bitcast"))
primitive(_from_bits, lambda value: REALS)(partial(_convert, "bitcast"))


@inline
def log(value: Real) -> Real:
    """Of a positive value: its exponent, and the series of 2·artanh for its mantissa."""
    exponent = (_bits(value * ROOT2) >> MANTISSA_BITS) - EXPONENT_BIAS
    mantissa = _from_bits(_bits(value) - (exponent << MANTISSA_BITS))
    s = (mantissa - ONE) / (mantissa + ONE)
    s2 = s * s
    return real(exponent) * LN2 + TWO * s * (ONE + s2 * (F(1 / 3) + s2 * (F(1 / 5) + s2 * F(1 / 7))))


@inline
def exp(value: Real) -> Real:
    """For values within ±80."""
    biased = truncated(value * (ONE / LN2) + F(EXPONENT_BIAS + 0.5))
    r = value - real(biased - EXPONENT_BIAS) * LN2
    series = ONE + r * (ONE + r * (HALF + r * (F(1 / 6) + r * (F(1 / 24) + r * (F(1 / 120) + r * F(1 / 720))))))
    return series * _from_bits(biased << MANTISSA_BITS)


@inline
def circle(turn: Real) -> tuple[Real, Real]:
    """Cosine and sine of an angle of 0 to 1 turns, from the series for half the angle within one half of the circle."""
    far = turn > HALF
    a = F(math.pi) * (turn - where(far, F(0.75), F(0.25)))
    a2 = a * a
    sine = a * (ONE - a2 * (F(1 / 6) - a2 * (F(1 / 120) - a2 * F(1 / 5040))))
    cosine = ONE - a2 * (HALF - a2 * (F(1 / 24) - a2 * (F(1 / 720) - a2 * F(1 / 40320))))
    sign = where(far, -ONE, ONE)
    return -sign * TWO * sine * cosine, sign * (ONE - TWO * sine * sine)
