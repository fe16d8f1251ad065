"""ONNX files of any origin, run by ONNX Runtime on one thread."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from flesim.consumers.inference.card import Card, channel_of, classes_of
from flesim.consumers.inference.layers import PRODUCER
from flesim.stream.errors import BadInput

BLOCK = 512
"""Rows a call: enough to hide its overhead, and few enough for the layers to stay in the cache."""
PADDING = 64
"""Calls are padded to a multiple of this. The runtime has other code, with other rounding, for a vector's tail."""

_TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64}
PASSING_ON = ("Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten")
_LOOKING_UP = ("ArrayFeatureExtractor", "Gather")
_LABEL_TYPES = ("tensor(string)", "tensor(int64)", "tensor(int32)", "tensor(bool)")


class Network:
    """Takes one matrix, with its features named in the metadata, or one input per feature, named after it."""

    def __init__(self, payload: bytes, name: str, path: Path | None = None, free_batch: bool = True) -> None:
        """With `path`, the runtime finds weights that lie in files beside it."""
        self._name, self.payload = name, payload
        self._session = open_session(path or payload, name)
        self._inputs = self._session.get_inputs()
        if not self._inputs or any(port.type not in _TYPES or len(port.shape) not in (1, 2) for port in self._inputs):
            raise BadInput(f"{name} must take vectors or one matrix, of float32 or float64")
        about = self._session.get_modelmeta()
        metadata, self.is_own = (
            about.custom_metadata_map,
            about.producer_name == PRODUCER and len(self._session.get_outputs()) == 1,
        )
        features = self._features(metadata)
        self._output = self._probability_output()
        rows = self._inputs[0].shape[1 if self._by_feature else 0]
        self.fixed_rows = rows if isinstance(rows, int) and rows > 0 else None

        others = [port.name for port in self._session.get_outputs() if port.type in _LABEL_TYPES]
        self._labels: Sequence[object] = [] if self.is_own else _graph_labels(payload, [*others, self._output])

        labels = self._probed_labels(len(features), others)
        classes = classes_of(labels, _names(metadata["classes"]) if "classes" in metadata else None, name)
        threshold = metadata.get("threshold", 0.5)
        self.card = Card(
            kind="mlp", features=features, classes=classes, channel=channel_of(classes), threshold=threshold
        )
        if self.fixed_rows and free_batch and not self._by_feature:
            self._free_batch(path or payload, self.fixed_rows)

    def _free_batch(self, source: bytes | Path, rows: int) -> None:
        """A call for each row would take a hundred times as long. The graph stays as it is unless the scores do."""
        from flesim.consumers.inference.batching import with_free_batch

        probes = list(np.random.default_rng(0).lognormal(0, 1, (len(self.card.features), 2 * PADDING + 3)))
        expected, session = self.unchecked(probes), self._session
        for payload in with_free_batch(source, rows):
            with suppress(BadInput, ValueError):
                self._session, self.fixed_rows = open_session(payload, self._name), None
                if np.allclose(self.unchecked(probes), expected, rtol=0, atol=1e-5, equal_nan=True):
                    self.payload = payload
                    return
        self._session, self.fixed_rows = session, rows

    def _probed_labels(self, features: int, label_outputs: list[str]) -> Sequence[object]:
        """Scores a row of ones among its like and among zeros, which shows a file that cannot be used.

        If it predicts a label that was not found in the graph, nothing says which column is the signal.
        """
        block = np.ones((features, self.fixed_rows or PADDING), np.float32)
        alone = self._run(block)
        check_probabilities(alone, self._name)
        block[:, 1:] = 0
        if not np.allclose(self._run(block)[0], alone[0], rtol=1e-3, atol=1e-6):
            raise BadInput(
                f"{self._name} gives a row a score that depends on the other rows, or on chance. Export it in "
                "evaluation mode, with any Softmax along the classes"
            )
        count = alone.shape[1]
        if count == 1:
            return range(2)
        labels = self._labels if len(self._labels) == count else range(count)
        predicted = {label for output in label_outputs for label in np.ravel(self._evaluate(output, block)).tolist()}
        return labels if predicted <= set(labels) else [f"column {place}" for place in range(count)]

    def probabilities(self, columns: Sequence[NDArray[Any]]) -> NDArray[np.float32]:
        result = self.unchecked(columns)
        check_probabilities(result, self._name)
        return np.concatenate([1 - result, result], axis=1) if result.shape[1] == 1 else result

    def unchecked(self, columns: Sequence[NDArray[Any]]) -> NDArray[np.float32]:
        """The graph's own output, with a row for each row."""
        rows, step = len(columns[0]), self.fixed_rows or BLOCK
        full, rest = divmod(rows, step)
        blocks = np.empty((full + 1, len(columns), step), np.float32)
        for index, column in enumerate(columns):
            blocks[:full, index] = column[: full * step].reshape(full, step)
            blocks[full, index, :rest] = column[full * step :]
        results = [self._run(block) for block in blocks[:full]]
        if rest:
            last = blocks[full, :, : self.fixed_rows or -(-rest // PADDING) * PADDING]
            last[:, rest:] = last[:, :1]
            results.append(self._run(np.ascontiguousarray(last))[:rest])
        return np.concatenate(results, dtype=np.float32)

    def _run(self, block: NDArray[np.float32]) -> NDArray[np.float32]:
        """`block` has a row per feature, and the result a column per class."""
        output, rows = self._evaluate(self._output, block), block.shape[1]
        if isinstance(output, list) and output:  # a map of label to probability for each row, sorted by label
            if set(output[0]) != set(self._labels):
                self._labels = list(output[0])
            output = [[row[label] for label in self._labels] for row in output]
        result: NDArray[np.float32] = np.asarray(output)
        if result.size != rows and (result.shape[:1] != (rows,) or not result.size):
            raise BadInput(f"{self._name} must give (rows, classes), and for {rows} rows it gives {result.shape}")
        return result.reshape(rows, -1)

    def _evaluate(self, output: str, block: NDArray[np.float32]) -> Any:
        if self._by_feature:
            values = [block]
        elif len(self._inputs) > 1:
            values = [
                row.reshape(-1, *[1] * (len(port.shape) - 1)) for row, port in zip(block, self._inputs, strict=True)
            ]
        else:
            values = [block.T if len(self._inputs[0].shape) == 2 else block[0]]
        feed = {
            port.name: np.ascontiguousarray(value, _TYPES[port.type])
            for port, value in zip(self._inputs, values, strict=True)
        }
        try:
            return self._session.run([output], feed)[0]
        except Exception as error:  # the runtime's errors share no narrower base
            raise BadInput(f"{self._name} cannot score a batch of rows: {error}") from None

    @property
    def _by_feature(self) -> bool:
        """Whether the matrix has a row per feature, as ours do: that makes each step on a feature one vector loop."""
        return bool(self._inputs[0].name == "columns" and self._inputs[0].shape[-1] == "rows")

    def _features(self, metadata: dict[str, str]) -> tuple[str, ...]:
        widths = [port.shape[0 if self._by_feature else 1] if len(port.shape) == 2 else 1 for port in self._inputs]
        if len(widths) == 1 and "feature_names" in metadata:
            features = _names(metadata["feature_names"])
            if isinstance(widths[0], int) and widths[0] != len(features):
                raise BadInput(f"{self._name} names {len(features)} features, and takes {widths[0]}")
            return features
        if all(width == 1 for width in widths):
            return tuple(port.name for port in self._inputs)
        raise BadInput(
            f"{self._name} does not name its features. List them in order, with commas, in the ONNX metadata entry "
            "`feature_names`, or give it one input per feature, named after it"
        )

    def _probability_output(self) -> str:
        ports = [port for port in self._session.get_outputs() if port.type in _TYPES or port.type.startswith("seq(map")]
        named = [port for port in ports if "prob" in port.name.lower()]
        if len(named or ports) != 1:
            raise BadInput(f"{self._name} must have one output of floating-point numbers, or one named `probabilities`")
        return str((named or ports)[0].name)


def check_probabilities(result: NDArray[np.float32], name: str) -> None:
    if result.min() >= -1e-5 and result.max() <= 1 + 1e-5:
        return
    if np.isnan(result).any():
        raise BadInput(f"{name} gave NaN. It must cope with missing inputs, which are NaN, and with any finite value")
    raise BadInput(f"{name} gave numbers outside 0 to 1. End it with a Sigmoid or a Softmax, to give probabilities")


def open_session(source: bytes | Path, name: str) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    try:
        return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"], enable_fallback=False)
    except Exception as error:  # the runtime's errors share no narrower base
        reason = str(error).splitlines()[0]
        raise BadInput(f"{name} is not a flesim model, an XGBoost model or a usable ONNX file: {reason}") from None


def _names(text: str) -> tuple[str, ...]:
    """A JSON list, or names with commas between."""
    try:
        return tuple(str(name) for name in json.loads(text))
    except ValueError, TypeError:
        return tuple(name.strip() for name in text.split(","))


def _graph_labels(payload: bytes, outputs: list[str]) -> list[Any]:
    """The class labels, where the converters of scikit-learn, LightGBM and XGBoost put them; none if there are none.

    They are traced back from the first of `outputs` that has any, since an ensemble's members have labels of their own.
    """
    import onnx
    from google.protobuf.message import DecodeError

    def own_labels(node: Any) -> list[Any]:
        """Those of a classifier or a ZipMap."""
        lists = (entry for entry in node.attribute if entry.name.startswith("classlabels_"))
        return next(filter(None, ([text.decode() for text in each.strings] or [*each.ints] for each in lists)), [])

    def traced(value: str) -> list[Any]:
        while value in makers and makers[value].op_type in PASSING_ON:
            value = makers[value].input[0]
        if value not in makers or makers[value].op_type not in _LOOKING_UP:
            return own_labels(makers[value]) if value in makers else []
        table = tensors.get(makers[value].input[0])
        if table is None or table.data_location == onnx.TensorProto.EXTERNAL:
            return []
        labels = onnx.numpy_helper.to_array(table).ravel()
        return [] if labels.dtype.kind == "f" else list(labels.tolist())

    try:
        graph = onnx.load_from_string(payload).graph
        makers = {output: node for node in graph.node for output in node.output}
        tensors = {tensor.name: tensor for tensor in graph.initializer}
        tensors |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
        classifiers = [labels for labels in map(own_labels, graph.node) if labels]
        return next(filter(None, map(traced, outputs)), classifiers[0] if len(classifiers) == 1 else [])
    except DecodeError, LookupError, TypeError, ValueError:  # such as the runtime's own format, which is not protobuf
        return []
