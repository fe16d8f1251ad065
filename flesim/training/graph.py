"""An MLP as an ONNX graph, written for speed in ONNX Runtime and with few kinds of operation.

The input `columns` is (features, rows). `encoded` is what the first layer sees, `logits` what the last gives (a single
log-odds for two classes), and `probabilities` is (rows, classes), or (rows, 1) for the second of two classes.
`consumers.inference.layers` reads this very sequence of operations back, so the two change together.
"""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

from consumers.inference.layers import seal
from flesim.training.encoding import Encoding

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
        producer_name="flesim",
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
    )
    model.producer_version = seal(model.graph.SerializeToString())
    metadata = {"feature_names": list(features), "classes": list(classes)}
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    return bytes(model.SerializeToString())
