"""The layers of a network that flesim trained, for its own kernel: from the ONNX graph, or as a model file has them.

The `onnx` library takes 0.4 s to import. So a model file also holds the layers as JSON, with the hash of their graph.
"""

import hashlib
import json
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

PLAIN, LOGARITHM, FLAG = range(3)
"""How an input is made of its feature. A flag is 1 where the feature is missing."""
PRODUCER = "flesim"


class Inputs(NamedTuple):
    """For each input of the first layer: its feature is filled in, clipped, put into its form and centred."""

    feature: NDArray[np.int64]
    fill: NDArray[np.float32]
    low: NDArray[np.float32]
    high: NDArray[np.float32]
    form: NDArray[np.int64]
    mean: NDArray[np.float32]


@dataclass(frozen=True)
class Layers:
    inputs: Inputs
    weights: list[NDArray[np.float32]]
    """Each (inputs, outputs). The last gives a logit for every class."""
    biases: list[NDArray[np.float32]]
    slope: float
    """Of the activation, below zero."""

    def fit(self, features: int, classes: int) -> bool:
        """Whether they fit each other and such a model, as they must before a kernel sees them."""
        feature, widths = self.inputs.feature, [self.inputs.feature.size, *(bias.size for bias in self.biases)]
        return (
            all(column.shape == (widths[0],) for column in self.inputs)
            and all(bias.ndim == 1 for bias in self.biases)
            and [matrix.shape for matrix in self.weights] == list(pairwise(widths))
            and len(widths) > 1
            and widths[-1] == classes
            and bool(((feature >= 0) & (feature < features)).all())
        )


def seal(graph: bytes) -> str:
    """A file's `producer_version`. An edit of the graph breaks it, and leaves the file to the runtime."""
    return f"layers 1 {hashlib.sha256(graph).hexdigest()}"


def layers_json(layers: Layers, payload: bytes) -> bytes:
    stored = vars(layers) | {"inputs": layers.inputs._asdict(), "of": hashlib.sha256(payload).hexdigest()}
    return json.dumps(stored, default=np.ndarray.tolist).encode()


def stored_layers(text: bytes, payload: bytes) -> Layers | None:
    """None if the ONNX file has been changed since."""
    stored = json.loads(text)
    if stored["of"] != hashlib.sha256(payload).hexdigest():
        return None
    whole = ("feature", "form")
    inputs: dict[str, Any] = {
        name: np.array(row, np.int64 if name in whole else np.float32) for name, row in dict(stored["inputs"]).items()
    }
    weights, biases = ([np.array(rows, np.float32) for rows in stored[name]] for name in ("weights", "biases"))
    return Layers(Inputs(**inputs), weights, biases, float(stored["slope"]))


def read_layers(payload: bytes) -> Layers | None:
    """Of a file that ONNX Runtime accepts. None unless its graph is as `flesim.training.mlp_graph` wrote it."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load_from_string(payload)
        if model.producer_version != seal(model.graph.SerializeToString()):
            return None
        tensors = [tensor for tensor in model.graph.initializer if tensor.data_location != onnx.TensorProto.EXTERNAL]
        return _layers(model.graph.node, {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors})
    except DecodeError, LookupError, TypeError, ValueError:  # such as the runtime's own format, which is not protobuf
        return None


def _layers(nodes: Any, constants: dict[str, NDArray[Any]]) -> Layers:
    taken = defaultdict(list)
    for node in nodes:
        taken[node.op_type].append([constants[name].copy() for name in node.input if name in constants])
    fill, low, high, mean = (taken[name][0][0].ravel() for name in ("Where", "Max", "Min", "Sub"))
    picks = [rows for (rows,) in taken["Gather"]]
    uses = [after.op_type for node, after in pairwise(nodes) if node.op_type == "Gather"]
    feature = np.concatenate(picks)
    form = np.repeat([{"Log": LOGARITHM, "Cast": FLAG}.get(use, PLAIN) for use in uses], [len(rows) for rows in picks])
    weights, biases = map(list, zip(*taken["Gemm"], strict=True))
    if taken["Sigmoid"]:  # which is a softmax beside a logit of zero
        weights[-1], biases[-1] = np.pad(weights[-1], ((0, 0), (1, 0))), np.pad(biases[-1], (1, 0))
    (slope,) = {node.attribute[0].f for node in nodes if node.op_type == "LeakyRelu"} or {0.0}
    return Layers(Inputs(feature, fill[feature], low[feature], high[feature], form, mean), weights, biases, slope)
