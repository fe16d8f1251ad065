"""SHAP values of a model's raw output for one class: an MLP's logit or a BDT's margin, the log-odds for two classes."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flesim.consumers.inference.model import Model
from flesim.stream.data.columns import ReadColumns
from flesim.stream.errors import BadInput, FlesimError

TOLERANCE = 1e-3
"""On base + sum − output, relative to the largest output or 1."""


@dataclass(frozen=True)
class Explanation:
    features: tuple[str, ...]
    inputs: NDArray[np.float32]
    """(rows, features), as given."""
    values: NDArray[np.float32]
    """(rows, features). A feature's value includes that of its missing flag."""
    base: float
    output: NDArray[np.float32]
    """From the evaluator that the stream uses, not from the explainer."""

    @property
    def error(self) -> float:
        """The most by which a row's values fail to add up to its output."""
        return float(np.abs(self.base + self.values.sum(axis=1, dtype=np.float64) - self.output).max())

    def importance(self) -> dict[str, float]:
        """The mean |SHAP| of each feature, largest first."""
        means = np.abs(self.values).mean(axis=0)
        return {self.features[index]: float(means[index]) for index in np.argsort(-means, kind="stable")}

    def ranking(self) -> list[str]:
        return list(self.importance())


def explain(model: Model, columns: ReadColumns, background: ReadColumns, target: str = "signal") -> Explanation:
    """An MLP is explained against the `background` rows (Deep SHAP), and a BDT against its own training (Tree SHAP)."""
    model.require(columns)
    index = model.class_index(target)
    inputs = _matrix(model, columns)
    if model.card.kind == "mlp":
        values, base, output = _deep_shap(model, inputs, _matrix(model, background), index)
    else:
        values, base, output = _tree_shap(model, inputs, index)
    explanation = Explanation(model.features, inputs, values.astype(np.float32), base, output)
    if not explanation.error <= TOLERANCE * max(1.0, float(np.abs(output).max())):
        raise FlesimError(f"the SHAP values of {model.name} miss its output by {explanation.error:.2g}")
    return explanation


Parts = tuple[NDArray[Any], float, NDArray[np.float32]]


def _matrix(model: Model, columns: ReadColumns) -> NDArray[np.float32]:
    return np.stack([columns[feature] for feature in model.features], axis=1, dtype=np.float32)


def _pick(outputs: int, index: int) -> tuple[int, float]:
    """The raw output that speaks for a class, and its sign: two classes may share one log-odds."""
    return (0, 1.0 if index else -1.0) if outputs == 1 else (index, 1.0)


def _tree_shap(model: Model, inputs: NDArray[np.float32], index: int) -> Parts:
    import xgboost

    from flesim.consumers.inference.forest import Forest
    from flesim.consumers.inference.xgboost_file import parse, read_trees
    from flesim.training.bdt import as_dmatrix

    trees = read_trees(model.payload, model.name)
    output, sign = _pick(len(trees.base), index)
    # A booster of this class's trees alone: the others' values would cost as much each, and not be used.
    document = parse(model.payload)
    learner = document["learner"]
    stored = learner["gradient_booster"]["model"]
    own = [source for source, tree in zip(stored["trees"], trees.trees, strict=False) if tree.output == output]
    stored["trees"] = [source | {"id": place} for place, source in enumerate(own)]
    stored["tree_info"], stored["iteration_indptr"] = [0] * len(own), list(range(len(own) + 1))
    stored["gbtree_model_param"] = {"num_parallel_tree": "1", "num_trees": str(len(own))}
    learner["objective"] = {"name": "reg:squarederror", "reg_loss_param": {"scale_pos_weight": "1"}}
    learner["learner_model_param"] |= {"num_class": "0", "base_score": "0"}
    booster = xgboost.Booster({"nthread": 1}, model_file=bytearray(json.dumps(document).encode()))

    shares = sign * booster.predict(as_dmatrix(inputs, 1), pred_contribs=True, validate_features=False)
    margins = sign * Forest(trees).margins(list(inputs.T))[output]
    return shares[:, :-1], float(shares[0, -1] + sign * trees.base[output]), margins


def _deep_shap(model: Model, inputs: NDArray[np.float32], background: NDArray[np.float32], index: int) -> Parts:
    import onnx
    import shap
    import torch

    from flesim.consumers.inference.network import open_session

    if (layers := model.layers) is None:
        raise BadInput(f"SHAP needs the layers of {model.name}, which it knows only for an MLP that flesim trained")
    network = onnx.load_from_string(model.payload)
    network.graph.output.extend(onnx.ValueInfoProto(name=name) for name in ("encoded", "logits"))
    session = open_session(network.SerializeToString(), model.name)
    (encoded, logits), (reference, _) = (
        session.run(["encoded", "logits"], {"columns": np.ascontiguousarray(rows.T)}) for rows in (inputs, background)
    )
    output, sign = _pick(logits.shape[1], index)

    torch.set_num_threads(1)
    column = [output - logits.shape[1]]  # from the end: two classes' layers start with a logit of zero
    *hidden, (last, offsets) = zip(layers.weights, layers.biases, strict=True)
    modules: list[torch.nn.Module] = []
    for weights, biases in [*hidden, (sign * last[:, column], sign * offsets[column])]:
        linear = torch.nn.Linear(*weights.shape)
        linear.load_state_dict({"weight": torch.tensor(weights.T), "bias": torch.tensor(biases)})
        modules += [torch.nn.LeakyReLU(layers.slope), linear]
    explainer = shap.DeepExplainer(torch.nn.Sequential(*modules[1:]), torch.tensor(reference.T))
    shares = explainer.shap_values(torch.tensor(encoded.T), check_additivity=False)[:, :, 0]
    by_feature = shares @ np.eye(len(model.features))[layers.inputs.feature]
    return by_feature, float(explainer.expected_value[0]), sign * logits[:, output]
