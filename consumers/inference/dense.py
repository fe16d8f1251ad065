"""A network as one kernel, which takes two vectors of rows through all its layers within the first cache.

ONNX Runtime makes a pass over memory for each step, and in our small networks those cost more than the arithmetic.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flesim.consumers.inference.card import Card
from flesim.consumers.inference.layers import FLAG, LOGARITHM, Inputs, Layers
from flesim.consumers.inference.network import check_probabilities
from flesim.stream.data.columns import Array
from flesim.stream.kernels.compile import inline
from flesim.stream.kernels.functions import exp, kernel, log
from flesim.stream.kernels.lanes import ONE, ZERO, F, Real, clip, load, maximum, spread, store, where, width
from flesim.stream.kernels.simd import WIDTH

NEURONS, VECTORS = 4, 2
"""Summed at once: eight sums keep the multipliers busy, and fit any processor's registers."""
LEAST_LOGIT = F(-80)

Sums = tuple[Real, Real, Real, Real]


class DenseTables(NamedTuple):
    inputs: Inputs
    widths: Array
    """Of the inputs, then of each layer."""
    numbers: Array
    """In the order of their use: for each NEURONS of each layer, their biases, then their weights input by input."""
    slope: Real


class Dense:
    def __init__(self, layers: Layers, card: Card, name: str) -> None:
        self.card, self._name = card, name
        widths = np.array([len(layers.inputs.feature), *map(len, layers.biases)])
        numbers = np.concatenate(list(map(_in_order_of_use, layers.weights, layers.biases, strict=True)), dtype=F)
        self._tables = DenseTables(layers.inputs, widths, numbers, F(layers.slope))
        self._classes, self._room = int(widths[-1]), (int(widths.max()) + NEURONS) * VECTORS * WIDTH

    def probabilities(self, columns: Sequence[NDArray[Any]]) -> NDArray[np.float32]:
        matrix = np.concatenate(columns, dtype=F).reshape(len(columns), -1)
        result = np.empty((self._classes, matrix.shape[1]), F)
        _evaluate(matrix, self._tables, np.empty((2, self._room), F), result)
        check_probabilities(result, self._name)
        return result.T


def _in_order_of_use(weights: Array, biases: Array) -> Array:
    both = np.pad(np.vstack([biases, weights]), ((0, 0), (0, -len(biases) % NEURONS)))
    return both.reshape(len(both), -1, NEURONS).swapaxes(0, 1).ravel()


@inline
def _get(values: Array, neuron: int, vector: int) -> Real:
    place = (neuron * VECTORS + vector) * width()
    return load(values, place, place + width())


@inline
def _put(values: Array, value: Real, neuron: int, vector: int) -> None:
    place = (neuron * VECTORS + vector) * width()
    store(values, value, place, place + width())


@inline
def _encode(matrix: Array, start: int, inputs: Inputs, values: Array) -> None:
    for place in range(len(inputs.feature)):
        for vector in range(VECTORS):
            raw = load(matrix[inputs.feature[place]], start + vector * width(), matrix.shape[1])
            value = clip(where(raw == raw, raw, inputs.fill[place]), inputs.low[place], inputs.high[place])
            if inputs.form[place] == LOGARITHM:
                value = log(value)
            elif inputs.form[place] == FLAG:
                value = where(raw == raw, ZERO, ONE)
            _put(values, value - inputs.mean[place], place, vector)


@inline
def _next_numbers(numbers: Array, at: int) -> Sums:
    a, b, c, d = np.uint64(at), np.uint64(at + 1), np.uint64(at + 2), np.uint64(at + 3)
    return spread(numbers[a]), spread(numbers[b]), spread(numbers[c]), spread(numbers[d])


@inline
def _added(sums: Sums, weights: Sums, x: Real) -> Sums:
    return sums[0] + weights[0] * x, sums[1] + weights[1] * x, sums[2] + weights[2] * x, sums[3] + weights[3] * x


@inline
def _layer(numbers: Array, at: int, inputs: int, outputs: int, slope: Real, values: Array, results: Array) -> int:
    """Returns where the next layer's numbers start."""
    for first in range(0, outputs, NEURONS):
        one = other = _next_numbers(numbers, at)
        for place in range(inputs):
            weights = _next_numbers(numbers, at + (place + 1) * NEURONS)
            one, other = _added(one, weights, _get(values, place, 0)), _added(other, weights, _get(values, place, 1))
        at += (inputs + 1) * NEURONS
        for neuron in range(NEURONS):
            _put(results, where(one[neuron] > ZERO, one[neuron], slope * one[neuron]), first + neuron, 0)
            _put(results, where(other[neuron] > ZERO, other[neuron], slope * other[neuron]), first + neuron, 1)
    return at


@inline
def _softmax(logits: Array, vector: int, start: int, result: Array) -> None:
    highest, total = _get(logits, 0, vector), spread(ZERO)
    for place in range(1, len(result)):
        highest = maximum(highest, _get(logits, place, vector))
    for place in range(len(result)):
        gap = _get(logits, place, vector) - highest
        odds = exp(maximum(gap, LEAST_LOGIT)) + ZERO * gap  # so that an overflow shows, as NaN
        _put(logits, odds, place, vector)
        total += odds
    for place in range(len(result)):
        store(result[place], _get(logits, place, vector) / total, start + vector * width(), result.shape[1])


@kernel
def _evaluate(matrix: Array, tables: DenseTables, scratch: Array, result: Array) -> None:
    widths, last = tables.widths, len(tables.widths) - 1
    for start in range(0, matrix.shape[1], VECTORS * width()):
        _encode(matrix, start, tables.inputs, scratch[0])
        at = 0
        for layer in range(last):
            slope, values, results = tables.slope if layer + 1 < last else ONE, scratch[layer & 1], scratch[~layer & 1]
            at = _layer(tables.numbers, at, widths[layer], widths[layer + 1], slope, values, results)
        for vector in range(VECTORS):
            _softmax(scratch[last & 1], vector, start, result)
