"""A model on an NVIDIA card: its layers run by CuPy and cuBLAS, on columns that stay there."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flesim.consumers.inference.layers import FLAG, LOGARITHM, Inputs
from flesim.consumers.inference.model import Model
from flesim.stream.errors import BadInput

BLOCK = 1 << 19
"""Rows a pass. Always the same, because cuBLAS picks its method, and so its rounding, by the matrices' sizes."""


class GpuNetwork:
    def __init__(self, model: Model, xp: ModuleType) -> None:
        if (layers := model.layers) is None:
            raise BadInput(f"--device cuda runs networks trained by flesim, and {model.name} is not one: use the CPU")
        self.card, self._xp, self._slope = model.card, xp, np.float32(layers.slope)
        self._inputs = Inputs(*(xp.asarray(column[:, None]) for column in layers.inputs))
        self._logarithms, self._flags = (
            xp.asarray(np.flatnonzero(layers.inputs.form == form)) for form in (LOGARITHM, FLAG)
        )
        self._layers = [(xp.asarray(w), xp.asarray(b)) for w, b in zip(layers.weights, layers.biases, strict=True)]

    def probabilities(self, columns: Sequence[NDArray[Any]]) -> NDArray[np.float32]:
        xp, rows = self._xp, len(columns[0])
        padded = xp.ones((len(columns), -(-rows // BLOCK) * BLOCK), np.float32)
        xp.stack([xp.asarray(column, np.float32) for column in columns], out=padded[:, :rows])
        blocks = [self._run(padded[:, start : start + BLOCK]) for start in range(0, rows, BLOCK)]
        result: NDArray[np.float32] = xp.concatenate(blocks)[:rows]
        return result

    def _run(self, block: Any) -> Any:
        xp, values = self._xp, self._encoded(block).T
        for layer, (weights, biases) in enumerate(self._layers):
            if layer:
                values = xp.maximum(values, self._slope * values if self._slope else 0)
            values = values @ weights
            values += biases
        classes = xp.ascontiguousarray(values.T)  # reducing a short last axis is slow on a card
        odds = xp.exp(classes - functools.reduce(xp.maximum, classes))
        return (odds / sum(odds)).T

    def _encoded(self, block: Any) -> Any:
        xp, inputs = self._xp, self._inputs
        raw = block[inputs.feature[:, 0]]
        missing = xp.isnan(raw)
        values = xp.minimum(xp.maximum(xp.where(missing, inputs.fill, raw), inputs.low), inputs.high)
        values[self._logarithms] = xp.log(values[self._logarithms])
        values[self._flags] = missing[self._flags].astype(np.float32)
        return values - inputs.mean


def on_gpu(model: Model, xp: ModuleType) -> Model:
    return replace(model, evaluator=GpuNetwork(model, xp))
