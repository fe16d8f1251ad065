"""The layers of a network that flesim trained, read back from its ONNX file.

The `onnx` package takes half a second to import, so the few fields needed are taken by their numbers in onnx.proto.
"""

import re
from collections import defaultdict
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from numpy.typing import NDArray

PLAIN, LOGARITHM, FLAG = range(3)
"""How an input is made of its feature. A flag is 1 where the feature is missing."""

_OUR_GRAPH = re.compile(
    r"IsNaN Where Max Min (Gather )?(Gather Log )?(Gather Cast )?Concat Sub "
    r"((Gemm Relu )*|(Gemm LeakyRelu )*)Gemm (Sigmoid|Softmax)"
)
_MODEL = {"producer_name": 2, "graph": 7}
_GRAPH = {"node": 1, "initializer": 5}
_NODE = {"input": 1, "output": 2, "op_type": 4, "attribute": 5}
_ATTRIBUTE = {"name": 1, "f": 2}
_TENSOR = {"dims": 1, "data_type": 2, "name": 8, "raw_data": 9}
_DATA_TYPES = {1: "<f4", 7: "<i8"}


class Inputs(NamedTuple):
    """For each input of the first layer: its feature is filled in, clipped, put into its form and centred."""

    feature: NDArray[np.int64]
    fill: NDArray[np.float32]
    low: NDArray[np.float32]
    high: NDArray[np.float32]
    form: NDArray[np.int64]
    mean: NDArray[np.float32]


class Layers(NamedTuple):
    inputs: Inputs
    weights: list[NDArray[np.float32]]
    """Each (inputs, outputs). The last gives a logit for every class."""
    biases: list[NDArray[np.float32]]
    slope: float
    """Of the activation, below zero."""


class _Node(NamedTuple):
    operation: str
    input: bytes
    """The first."""
    output: bytes
    constants: list[NDArray[Any]]
    attributes: dict[bytes, list[int]]
    """With the bits of the value, where that is a real number."""


def read_layers(payload: bytes) -> Layers | None:
    """Of a file that ONNX Runtime accepts. None unless it is as `flesim.training.graph` writes them."""
    model = _fields(payload, _MODEL)
    if model["producer_name"] != [b"flesim"]:
        return None
    try:
        nodes = _nodes(model["graph"][0])
        return _layers(nodes) if _is_ours(nodes) else None
    except (LookupError, ValueError):  # another tool has stored its constants in another way
        return None


def _is_ours(nodes: list[_Node]) -> bool:
    """Users edit files, so the name of its producer is not enough."""
    if not _OUR_GRAPH.fullmatch(" ".join(node.operation for node in nodes)):
        return False
    layers = nodes[[node.operation for node in nodes].index("Sub") :]
    attributes = {name for node in layers if node.operation != "LeakyRelu" for name in node.attributes}
    return attributes <= {b"transA"} and all(after.input == before.output for before, after in pairwise(layers))


def _layers(nodes: list[_Node]) -> Layers:
    by_operation = defaultdict(list)
    for node in nodes:
        by_operation[node.operation].append(node)
    fill, low, high, mean = (by_operation[name][0].constants[0].ravel() for name in ("Where", "Max", "Min", "Sub"))
    picks = [
        (node.constants[0], {"Log": LOGARITHM, "Cast": FLAG}.get(after.operation, PLAIN))
        for node, after in pairwise(nodes)
        if node.operation == "Gather"
    ]
    feature = np.concatenate([rows for rows, _ in picks]) % len(fill)
    form = np.concatenate([np.full(len(rows), form) for rows, form in picks])
    inputs = Inputs(feature, fill[feature], low[feature], high[feature], form, mean.reshape(len(feature)))

    weights, biases = ([node.constants[which] for node in by_operation["Gemm"]] for which in (0, 1))
    widths = [len(feature), *(len(bias) for bias in biases)]
    if [matrix.shape for matrix in weights] != list(pairwise(widths)):
        raise ValueError("the layers do not fit together")
    if by_operation["Sigmoid"]:  # which is a softmax beside a logit of zero
        weights[-1], biases[-1] = np.pad(weights[-1], ((0, 0), (1, 0))), np.pad(biases[-1], (1, 0))
    (slope_bits,) = {node.attributes[b"alpha"][0] for node in by_operation["LeakyRelu"]} or {0}
    return Layers(inputs, weights, biases, float(np.uint32(slope_bits).view(np.float32)))


def _nodes(graph: bytes) -> list[_Node]:
    fields = _fields(graph, _GRAPH)
    constants = dict(map(_tensor, fields["initializer"]))
    nodes = []
    for node in (_fields(message, _NODE) for message in fields["node"]):
        taken = [constants[name] for name in node["input"] if name in constants]
        attributes = {each["name"][0]: each["f"] for each in (_fields(item, _ATTRIBUTE) for item in node["attribute"])}
        nodes.append(_Node(node["op_type"][0].decode(), node["input"][0], node["output"][0], taken, attributes))
    return nodes


def _tensor(message: bytes) -> tuple[bytes, NDArray[Any]]:
    tensor = _fields(message, _TENSOR)
    values = np.frombuffer(tensor["raw_data"][0], _DATA_TYPES[tensor["data_type"][0]])
    return tensor["name"][0], values.reshape([int(length) for length in tensor["dims"]]).copy()


def _fields(message: bytes, numbers: dict[str, int]) -> dict[str, list[Any]]:
    """To a message with no fields of its own, every field is an unknown one."""
    found = UnknownFieldSet(Empty.FromString(message))
    return {name: [field.data for field in found if field.field_number == number] for name, number in numbers.items()}
