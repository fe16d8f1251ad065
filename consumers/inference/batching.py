"""Frees the batch size of an ONNX graph that was exported with a fixed one, as torch does unless told otherwise."""

from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError


def with_free_batch(source: bytes | Path, rows: int) -> Iterator[bytes]:
    """Graphs that may compute the same for any number of rows. The caller tries each against the original."""
    try:
        model = onnx.load(source) if isinstance(source, Path) else onnx.load_from_string(source)
    except DecodeError, OSError, ValueError:  # such as the runtime's own format, which is not protobuf
        return
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    constants |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    del graph.value_info[:]
    for port in graph.input:
        if port.name not in constants and port.type.tensor_type.shape.dim:
            port.type.tensor_type.shape.dim[0].dim_param = "batch"
    for port in graph.output:
        if port.type.HasField("tensor_type"):
            port.type.tensor_type.ClearField("shape")
    yield model.SerializeToString()

    # An exporter writes the batch size into each `view` or `flatten`. A zero there keeps the input's own
    for node in graph.node:
        shape = constants.get(node.input[1]) if node.op_type == "Reshape" and len(node.input) > 1 else None
        if shape is None or shape.data_type != onnx.TensorProto.INT64 or node.input[0] in constants:
            continue
        sizes = onnx.numpy_helper.to_array(shape).flatten()
        if sizes.size and sizes[0] == rows:
            sizes[0], node.input[1] = 0, f"{node.output[0]}/free shape"
            graph.initializer.append(onnx.numpy_helper.from_array(sizes, node.input[1]))
            del node.attribute[:]
    yield model.SerializeToString()
