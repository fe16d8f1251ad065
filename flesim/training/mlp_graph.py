"""An MLP as an ONNX graph, with the encoding of its inputs, which is fitted to the training rows.

The input `columns` is (features, rows). `encoded` is what the first layer sees, `logits` what the last gives (a single
log-odds for two classes), and `probabilities` is (rows, classes), or (rows, 1) for the second of two classes.
`flesim.consumers.inference.layers` reads this very sequence of operations back, so the two change together.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

from flesim.consumers.inference.layers import PRODUCER, seal
from flesim.stream.errors import BadInput
from flesim.training.recipes import MlpRecipe
from flesim.training.samples import Samples

TAIL = 1e-4
"""The share of training values clipped at each end. A network extrapolates badly, so it is never asked to."""
UNBOUNDED = 1e30


@dataclass(frozen=True)
class Encoding:
    """In order: fill in missing values, clip, take logarithms, append the missing flags, standardise."""

    fill: NDArray[np.float32]
    low: NDArray[np.float32]
    high: NDArray[np.float32]
    logarithm: NDArray[np.bool_]
    flagged: NDArray[np.int64]
    """Features whose absence is an input of its own."""
    mean: NDArray[np.float32]
    width: NDArray[np.float32]

    def apply(self, matrix: NDArray[np.float32]) -> NDArray[np.float32]:
        missing = np.isnan(matrix)
        values = np.clip(np.where(missing, self.fill, matrix), self.low, self.high)
        values[:, self.logarithm] = np.log(values[:, self.logarithm])
        encoded: NDArray[np.float32] = np.concatenate([values, missing[:, self.flagged]], axis=1, dtype=np.float32)
        encoded -= self.mean
        encoded /= self.width
        return encoded


def fit_encoding(recipe: MlpRecipe, samples: Samples) -> Encoding:
    rows, flags = [], dict[bytes, int]()
    for index, (name, column) in enumerate(samples.columns.items()):
        missing = np.isnan(column)
        rows.append(_fit_feature(recipe, name, column[~missing].astype(np.float32)))
        if missing.any() and not missing.all() and name not in recipe.null_values:
            flags.setdefault(np.packbits(missing).tobytes(), index)  # a detector's features go missing together
    fill, low, high, mean, width = np.array(rows, np.float32).T
    return Encoding(
        fill,
        low,
        high,
        logarithm=np.isin(samples.features, recipe.logarithms),
        flagged=np.array(list(flags.values()), np.int64),
        mean=np.append(mean, np.zeros(len(flags), np.float32)),
        width=np.append(width, np.ones(len(flags), np.float32)),
    )


def _fit_feature(recipe: MlpRecipe, name: str, values: NDArray[np.float32]) -> tuple[float, float, float, float, float]:
    """Its fill value, its range, and its mean and width after any logarithm."""
    logarithm = name in recipe.logarithms
    usable = values[np.isfinite(values) & ((values > 0) | (not logarithm))]
    if len(usable) == 0:
        if logarithm and len(values):
            raise BadInput(f"the feature {name} has no positive value, so it cannot enter as a logarithm")
        return 1.0, 1.0, 1.0, float(not logarithm), 1.0  # never seen, so always encoded as 0
    low, high = np.quantile(usable, [TAIL, 1 - TAIL])
    clipped = np.clip(values, low, high)
    scaled = np.log(clipped) if logarithm else clipped
    mean, width = scaled.mean(dtype=np.float64), scaled.std(dtype=np.float64)
    fill = recipe.null_values.get(name, np.exp(mean) if logarithm else mean)
    if not recipe.standardise:
        return fill, low if logarithm else -UNBOUNDED, UNBOUNDED, 0.0, 1.0
    return (
        fill,
        low if logarithm else min(low, fill),
        max(high, fill),
        mean,
        width if high > low else max(abs(mean), 1.0),
    )


OPSET, IR_VERSION = 17, 8

Layer = tuple[NDArray[np.float32], NDArray[np.float32]]
"""Weights (outputs, inputs) and biases."""


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(self, operation: str, *inputs: str | NDArray[Any], output: str = "", **attributes: Any) -> str:
        output = output or f"{operation.lower()}_{len(self.nodes)}"
        names = [item if isinstance(item, str) else self._constant(item) for item in inputs]
        self.nodes.append(helper.make_node(operation, names, [output], **attributes))
        return output

    def _constant(self, array: NDArray[Any]) -> str:
        self.constants.append(numpy_helper.from_array(np.ascontiguousarray(array), f"constant_{len(self.constants)}"))
        return str(self.constants[-1].name)


def input_order(encoding: Encoding) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The features that enter as they are, and those that enter as logarithms. The flags follow."""
    return np.flatnonzero(~encoding.logarithm), np.flatnonzero(encoding.logarithm)


def write_graph(
    features: Sequence[str], classes: Sequence[str], encoding: Encoding, layers: Sequence[Layer], slope: float
) -> bytes:
    graph = _Graph()
    missing = graph.add("IsNaN", "columns")
    values = graph.add("Where", missing, encoding.fill[:, None], "columns")
    values = graph.add("Min", graph.add("Max", values, encoding.low[:, None]), encoding.high[:, None])
    plain, logarithms = input_order(encoding)
    parts = []
    if len(plain):
        parts.append(graph.add("Gather", values, plain))
    if len(logarithms):
        parts.append(graph.add("Log", graph.add("Gather", values, logarithms)))
    if len(encoding.flagged):
        parts.append(graph.add("Cast", graph.add("Gather", missing, encoding.flagged), to=TensorProto.FLOAT))
    order = np.concatenate([plain, logarithms, len(features) + np.arange(len(encoding.flagged))])
    values = graph.add("Sub", graph.add("Concat", *parts, axis=0), encoding.mean[order, None], output="encoded")

    folded = [((layers[0][0] / encoding.width)[:, order], layers[0][1]), *layers[1:]]
    if len(classes) == 2:
        folded[-1] = np.diff(folded[-1][0], axis=0), np.diff(folded[-1][1])
    for index, (weights, biases) in enumerate(folded[:-1]):
        values = graph.add("Gemm", values, weights.T, biases, transA=int(index == 0))
        values = graph.add("LeakyRelu", values, alpha=slope) if slope else graph.add("Relu", values)
    graph.add("Gemm", values, folded[-1][0].T, folded[-1][1], output="logits")
    graph.add("Sigmoid" if len(classes) == 2 else "Softmax", "logits", output="probabilities")

    model = helper.make_model(
        helper.make_graph(
            graph.nodes,
            "mlp",
            [helper.make_tensor_value_info("columns", TensorProto.FLOAT, [len(features), "rows"])],
            [helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["rows", len(folded[-1][1])])],
            graph.constants,
        ),
        producer_name=PRODUCER,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
    )
    model.producer_version = seal(model.graph.SerializeToString())
    metadata = {"feature_names": list(features), "classes": list(classes)}
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    return bytes(model.SerializeToString())
