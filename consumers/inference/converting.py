"""Other libraries' classifiers as model files, each checked against the library's own probabilities.

XGBoost's trees are kept as they are. The rest become ONNX through their ecosystem's converter, from the `export` extra.
"""

import copy
import importlib
import json
import logging
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import pyarrow as pa
from numpy.typing import NDArray

from flesim.consumers.inference.card import Kind, channel_of, classes_of
from flesim.consumers.inference.model import Model, build_model
from flesim.consumers.inference.network import PASSING_ON, Network, open_session
from flesim.stream.errors import BadInput, FlesimError

TOLERANCE = 1e-4
"""In a probability."""
PROBES = 2000
OPSETS = {"": 17, "ai.onnx.ml": 3}
NAME = "the model"

type Rows = NDArray[np.float32]


class Converted(NamedTuple):
    kind: Kind
    payload: bytes
    predict: Callable[[Rows], Any]
    """The library's own probabilities, for a matrix of (rows, features)."""


def converted(
    classifier: Any,
    features: Sequence[str] | None,
    rows: Rows | None = None,
    classes: Sequence[str] | None = None,
    logits: bool | None = None,
) -> Model:
    """Parity is checked on `rows`, or else on random ones."""
    library = library_of(classifier)
    names = feature_names_of(classifier, features)
    probes = _probes(names)
    try:
        with _quietly():
            if library == "torch":
                kind, payload, predict = _from_torch(classifier, names, probes, logits)
            else:
                kind, payload, predict = _CONVERTERS[library](classifier, names)
            rows = probes if rows is None else rows
            expected = np.asarray(predict(rows), np.float64).reshape(len(rows), -1)
    except FlesimError:
        raise
    except Exception as error:  # the converters' errors share no narrower base
        reason = str(error).strip().partition("\n")[0][:400]
        raise BadInput(f"this {type(classifier).__name__} cannot be converted: {reason}") from error
    model = build_model(kind, payload)
    if isinstance(network := model.evaluator, Network):
        model = replace(model, payload=network.payload)
        if network.fixed_rows:
            warnings.warn(
                f"the model's graph takes its rows {network.fixed_rows} at a time, which is slow", stacklevel=3
            )
    named = model.classes if classes is None else classes_of(model.classes, classes, NAME)
    parity = _parity(model, rows, np.hstack([1 - expected, expected]) if expected.shape[1] == 1 else expected)
    return model.with_card(classes=named, channel=channel_of(named), parity=parity, recipe={"library": library})


def library_of(classifier: Any) -> str:
    if isinstance(classifier, Path):
        return "onnx"
    packages = [kind.__module__.partition(".")[0] for kind in type(classifier).__mro__]
    if library := next((package for package in packages if package in (*_CONVERTERS, "torch")), None):
        return library
    raise BadInput(
        "model must be a classifier of scikit-learn, LightGBM, XGBoost or torch, or an ONNX model, "
        f"not a {type(classifier).__name__}"
    )


def feature_names_of(classifier: Any, given: Sequence[str] | None) -> list[str]:
    """A model that was trained on named columns knows their order."""
    own = getattr(classifier, "feature_names_in_", getattr(classifier, "feature_names", None))
    if own is None and library_of(classifier) == "lightgbm" and hasattr(classifier, "feature_name"):
        own = classifier.feature_name()
    own = [] if own is None else [str(name) for name in own]
    if all(re.fullmatch(r"(Column_|f|x)?\d+", name) for name in own):
        own = []
    if given is None and not own:
        raise BadInput("the model does not name its inputs: list them in order, as `features`")
    if given is not None and any(name in own and own.index(name) != place for place, name in enumerate(given)):
        raise BadInput(f"the model was trained on {', '.join(own)}, in that order, not on {', '.join(given)}")
    names = own if given is None else list(given)
    if (count := getattr(classifier, "n_features_in_", len(own) or len(names))) != len(names):
        raise BadInput(f"the model takes {count} features, and `features` names {len(names)}")
    return names


def _probes(names: Sequence[str]) -> Rows:
    """Over the range of the candidates' quantities. Of those, only a time of flight is ever missing."""
    generator = np.random.default_rng(0)
    rows = (10 ** generator.uniform(-2, 2, (PROBES, len(names)))).astype(np.float32)
    rows[::4] *= generator.choice([-1, 1], rows[::4].shape)
    rows[::5, [name.startswith("tof_m2") for name in names]] = np.nan
    return rows


def _parity(model: Model, rows: Rows, expected: NDArray[np.float64]) -> float:
    """Rows that the library itself cannot score, such as by a logarithm of less than zero, are left out."""
    scored, lacking = np.isfinite(expected).all(axis=1), np.isnan(rows).any(axis=1)
    if not scored.any() or (lacking.any() and not scored[lacking].any()):
        raise BadInput("the model gives NaN. It must cope with missing inputs, which are NaN")
    found = model.predict(dict(zip(model.features, rows[scored].T, strict=True)))
    if found.shape != expected[scored].shape:
        raise BadInput(f"the model has {expected.shape[1]} outputs, and its converted file {found.shape[1]}")
    differences = np.abs(found - expected[scored]).max(axis=1)
    if not differences.max() <= TOLERANCE:
        raise FlesimError(
            f"the converted model differs from the library's by up to {differences.max():.2g} in a probability, in "
            f"{np.sum(differences > TOLERANCE):,} of {len(differences):,} rows, so it was not saved. "
            "It computes in float32: train it on float32, and scale its inputs"
        )
    return float(differences.max())


@contextmanager
def _quietly() -> Iterator[None]:
    """The converters warn of their own insides. What matters to the user, the parity check shows."""
    exporter = logging.getLogger("torch.onnx")
    level = exporter.level
    exporter.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        exporter.setLevel(level)


def _converter(module: str) -> Any:
    if find_spec(package := module.partition(".")[0]) is None:
        raise BadInput(f"this needs {package}. Install the `export` extra: pip install 'flesim[export]'")
    return importlib.import_module(module)


def _named(graph: onnx.ModelProto, names: Sequence[str]) -> bytes:
    entries = {entry.key: entry.value for entry in graph.metadata_props}
    onnx.helper.set_model_props(graph, entries | {"feature_names": json.dumps(list(names))})
    content: bytes = graph.SerializeToString()
    return content


def _rounded_down(cuts: Any) -> NDArray[np.float64]:
    """ONNX keeps a tree's cuts in float32. Rounded to the nearest, one could come to equal the value just above it."""
    exact = np.asarray(cuts, np.float64)
    nearest = exact.astype(np.float32)
    lower: NDArray[np.float32] = np.where(nearest > exact, np.nextafter(nearest, np.float32(-np.inf)), nearest)
    return np.where(np.isfinite(exact), lower, exact)


def _from_xgboost(classifier: Any, names: Sequence[str]) -> Converted:
    is_estimator = hasattr(classifier, "get_booster")
    booster = classifier.get_booster() if is_estimator else classifier
    saved = booster.copy()
    if is_estimator:
        if booster.attr("best_iteration") is not None:
            saved = booster[: booster.best_iteration + 1]
        saved.set_attr(missing=None if classifier.missing is None else str(classifier.missing))
    saved.feature_names = list(names)

    def predict(rows: Rows) -> Any:
        if is_estimator:
            return classifier.predict_proba(rows, validate_features=False)
        return booster.inplace_predict(rows, missing=float(booster.attr("missing") or "nan"), validate_features=False)

    return Converted("bdt", bytes(saved.save_raw("json")), predict)


def _from_lightgbm(classifier: Any, names: Sequence[str]) -> Converted:
    import lightgbm

    def lowered(line: re.Match[str]) -> str:
        return " ".join(map(repr, _rounded_down(line[0].split()).tolist()))

    convert, types = _converter("onnxmltools").convert_lightgbm, _converter("onnxmltools.convert.common.data_types")
    is_estimator = not isinstance(classifier, lightgbm.Booster)
    text = (classifier.booster_ if is_estimator else classifier).model_to_string()
    text = re.sub(r"(?m)^tree_sizes=.*\n", "", re.sub(r"(?m)(?<=^threshold=).*$", lowered, text))
    inputs = [("input", types.FloatTensorType([None, len(names)]))]
    graph = convert(lightgbm.Booster(model_str=text), "classifier", inputs, zipmap=False, target_opset=15)
    if is_estimator:
        onnx.helper.set_model_props(graph, {"classes": json.dumps(list(map(str, classifier.classes_)))})
    return Converted("mlp", _named(graph, names), classifier.predict_proba if is_estimator else classifier.predict)


def _from_sklearn(classifier: Any, names: Sequence[str]) -> Converted:
    from sklearn.preprocessing import StandardScaler
    from sklearn.utils.validation import check_is_fitted

    if not hasattr(classifier, "predict_proba"):
        raise BadInput(f"this {type(classifier).__name__} gives no probabilities: it has no predict_proba")
    check_is_fitted(classifier)
    estimator = copy.deepcopy(getattr(classifier, "best_estimator_", classifier))
    last = estimator[-1] if hasattr(estimator, "steps") else estimator
    if library_of(last) != "sklearn":
        raise BadInput(f"trees need no scaling: save the pipeline's {type(last).__name__} alone, trained on raw inputs")
    for trees in getattr(last, "_predictors", ()):  # of HistGradientBoostingClassifier
        for tree in trees:
            tree.nodes["num_threshold"] = _rounded_down(tree.nodes["num_threshold"])
    if last.classes_.dtype == np.bool_:
        with suppress(AttributeError):  # Where it can be set, the converter may take it for text
            last.classes_ = last.classes_.astype(np.int64)
    by_name = hasattr(estimator, "steps") and hasattr(estimator[0], "transformers")

    def as_input(rows: Rows) -> Any:
        return pa.table(list(rows.T), names=list(names)).to_pandas() if by_name else rows

    # A scaler divides. The converter would multiply, and a last bit can decide a tree's branch
    options = {id(last): {"zipmap": False}, StandardScaler: {"div": "div"}}
    example = as_input(np.ones((1, len(names)), np.float32))
    graph = _converter("skl2onnx").to_onnx(estimator, example, "classifier", options=options, target_opset=OPSETS)
    return Converted("mlp", _named(graph, names), lambda rows: classifier.predict_proba(as_input(rows)))


def _from_torch(classifier: Any, names: Sequence[str], probes: Rows, logits: bool | None) -> Converted:
    import torch

    _converter("onnxscript")
    network = copy.deepcopy(classifier).to("cpu", torch.float32).eval()

    def predict(rows: Rows) -> Any:
        with torch.no_grad():
            return network(torch.from_numpy(rows)).numpy()

    outputs = predict(probes).reshape(len(probes), -1)
    is_bounded = not ((outputs < 0) | (outputs > 1)).any()
    if logits or (logits is None and not is_bounded):
        network = torch.nn.Sequential(network, torch.nn.Softmax(-1) if outputs.shape[1] > 1 else torch.nn.Sigmoid())
    example, shapes = (torch.ones(8, len(names)),), ({0: torch.export.Dim.AUTO},)
    program = torch.onnx.export(network.eval(), example, dynamic_shapes=shapes, verbose=False)
    assert program is not None
    graph = program.model_proto
    if logits is None and is_bounded and _last_step(graph) not in ("Sigmoid", "Softmax"):
        raise BadInput("the network's outputs could be logits or probabilities: say which, with logits=True or False")
    for node in graph.graph.node:
        del node.metadata_props[:]  # They quote the user's source files, with their paths
    return Converted("mlp", _named(graph, names), predict)


def _last_step(graph: onnx.ModelProto) -> str:
    makers = {output: node for node in graph.graph.node for output in node.output}
    node = makers[graph.graph.output[0].name]
    while node.op_type in (*PASSING_ON, "Gather", "Slice") and node.input[0] in makers:
        node = makers[node.input[0]]
    return str(node.op_type)


def _from_onnx(source: onnx.ModelProto | Path, names: Sequence[str]) -> Converted:
    if isinstance(source, Path):
        open_session(source, f"the model {source}")
    payload = _named(onnx.load(source) if isinstance(source, Path) else copy.deepcopy(source), names)
    original = Network(payload, NAME, free_batch=False)
    if list(original.card.features) != list(names):
        raise BadInput(f"the model's inputs are named {', '.join(original.card.features)}, not {', '.join(names)}")
    return Converted("mlp", payload, lambda rows: original.unchecked(list(rows.T)))


_CONVERTERS = {"xgboost": _from_xgboost, "lightgbm": _from_lightgbm, "sklearn": _from_sklearn, "onnx": _from_onnx}
