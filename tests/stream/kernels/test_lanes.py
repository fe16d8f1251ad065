"""Each compiled loop is compared with the same function run as plain Python, where there is one lane."""

import numba
import numpy as np
import pytest

from flesim.stream.kernels import lanes
from flesim.stream.kernels.compile import compiled
from flesim.stream.kernels.lanes import ONE, ZERO, F


def arithmetic(a, out, stop):
    for start in range(0, stop, lanes.width()):
        x = lanes.load(a, start, stop)
        y = lanes.where((x > ZERO) & lanes.unless(x > ONE), lanes.sqrt(abs(x)), -x / F(3))
        y += lanes.clip(x, -ONE, ONE)
        lanes.store(out, y, start, stop)


def survivors(a, out, stop):
    counters = np.zeros(1, np.int32)
    smallest, summed = lanes.spread(lanes.INFINITY), lanes.spread(np.int32(0))
    for start in range(0, stop, lanes.width()):
        index = lanes.indices(start)
        x = lanes.gather(a, lanes.where(index < stop, index, 0))
        keep = (index < stop) & (x > ZERO)
        lanes.pack(out, x, lanes.reserve(counters, 0, lanes.count(keep)), keep)
        smallest, summed = lanes.minimum(x, smallest), summed + lanes.where(keep, index, 0)
    out[counters[0] :] = 0
    return counters[0], lanes.least(smallest), lanes.total(summed)


def reverse_rows(rows, out, stop):
    for start in range(0, stop, lanes.width()):
        index = lanes.maximum(stop - 1 - lanes.indices(start), 0)
        lanes.store_rows(out, lanes.load_rows(rows, index), start, stop)


@pytest.mark.parametrize(
    ("loop", "shape"), [(arithmetic, (50,)), (survivors, (50 + lanes.LINE,)), (reverse_rows, (50, lanes.ROW))]
)
def test_vector_code_equals_plain_python_at_every_length(loop, shape):
    values = np.random.default_rng(1).normal(size=shape).astype(F)
    vector = compiled(loop)
    for stop in range(51):
        got, expected = np.zeros_like(values), np.zeros_like(values)
        assert vector(values, got, stop) == loop(values, expected, stop)
        np.testing.assert_allclose(got, expected, rtol=1e-6)


def test_lanes_are_packed_instructions_and_obey_bounds_checks():
    checked = numba.njit(boundscheck=True)(arithmetic)
    with pytest.raises(IndexError):
        checked(np.zeros(20, F), np.zeros(21, F), 21)
    assert "llvm.sqrt.v" in checked.inspect_llvm(checked.signatures[0])
