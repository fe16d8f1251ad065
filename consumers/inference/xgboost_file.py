"""XGBoost's JSON and UBJSON files, read without XGBoost, which a stream does not have.

Every index is checked before a kernel sees it.
"""

import io
import json
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from flesim.consumers.inference.card import Card, channel_of, classes_of
from flesim.stream.errors import BadInput

_NUMBERS = {b"i": ">i1", b"U": ">u1", b"I": ">i2", b"l": ">i4", b"L": ">i8", b"d": ">f4", b"D": ">f8"}
_CONSTANTS = {b"T": True, b"F": False, b"Z": None}


def _from_ubjson(content: bytes) -> Any:
    """Raises ValueError or RecursionError on anything malformed."""
    stream = io.BytesIO(content)

    def take(count: int) -> bytes:
        if not 0 <= count <= len(content) - stream.tell():
            raise ValueError("it ends too soon")
        return stream.read(count)

    def numbers(marker: bytes, count: int) -> list[Any]:
        if marker not in _NUMBERS:
            raise ValueError(f"unknown marker {marker!r} before byte {stream.tell()}")
        dtype = np.dtype(_NUMBERS[marker])
        return list(np.frombuffer(take(count * dtype.itemsize), dtype).tolist())

    def length(marker: bytes) -> int:
        (number,) = numbers(marker, 1)
        if not isinstance(number, int):
            raise ValueError(f"a length that is no integer before byte {stream.tell()}")
        return number

    def array() -> list[Any]:
        marker = take(1)
        if marker == b"$":
            element, _ = take(1), take(1)
            return numbers(element, length(take(1)))
        if marker == b"#":
            return [value(take(1)) for _ in range(length(take(1)))]
        items = []
        while marker != b"]":
            items.append(value(marker))
            marker = take(1)
        return items

    def value(marker: bytes) -> Any:
        if marker == b"{":
            fields = {}
            while (marker := take(1)) != b"}":
                key = take(length(marker)).decode()
                fields[key] = value(take(1))
            return fields
        if marker == b"[":
            return array()
        if marker == b"S":
            return take(length(take(1))).decode()
        return _CONSTANTS[marker] if marker in _CONSTANTS else numbers(marker, 1)[0]

    return value(take(1))


OBJECTIVES = ("binary:logistic", "reg:logistic", "multi:softprob", "multi:softmax")
BYTES_PER_BRACKET = 12
"""Even trees of one leaf have twice as many. A file of mere brackets would fill the memory when parsed."""


@dataclass(frozen=True)
class Tree:
    """Nodes level by level from the root, so that a right child follows its sibling."""

    left: NDArray[np.int64]
    """The left child; a leaf names itself."""
    feature: NDArray[np.int64]
    value: NDArray[np.float32]
    """A split's cut: below it goes left. For a leaf, what it adds to the margin."""
    missing_left: NDArray[np.bool_]
    level_sizes: tuple[int, ...]
    output: int
    """The margin that it adds to."""


@dataclass(frozen=True)
class Trees:
    card: Card
    trees: tuple[Tree, ...]
    base: NDArray[np.float32]
    """Where the margins start: one for two classes trained as log-odds, else one per class."""
    missing: float
    """The value that stands for none, besides NaN."""

    def cuts_on(self, feature: str) -> NDArray[np.float32]:
        index = self.card.features.index(feature)
        splits = (tree.value[(tree.feature == index) & (tree.left != np.arange(len(tree.left)))] for tree in self.trees)
        return np.concatenate(list(splits))


def parse(content: bytes) -> Any:
    if content.count(b"[") + content.count(b"{") > 100 + len(content) / BYTES_PER_BRACKET:
        raise ValueError("it is little else than brackets")
    return _from_ubjson(content) if content[1:2] in (b"L", b"i", b"U") else json.loads(content)


def read_trees(content: bytes, name: str) -> Trees:
    try:
        return _read(parse(content)["learner"], name)
    except BadInput, ValidationError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else error
        raise BadInput(f"{name} is not a whole XGBoost model, as `save_model` writes one: {reason}") from None


def _read(learner: dict[str, Any], name: str) -> Trees:
    objective, booster = learner["objective"]["name"], learner["gradient_booster"]
    parameters, attributes = learner["learner_model_param"], learner.get("attributes", {})
    if objective not in OBJECTIVES:
        raise BadInput(f"{name} has the objective {objective}; a classifier has one of {', '.join(OBJECTIVES)}")
    if booster["name"] not in ("gbtree", "dart") or int(parameters.get("num_target", 1)) != 1:
        raise BadInput(f"{name} must be a gbtree or dart booster with one target")
    features = tuple(learner.get("feature_names") or ())
    if not features:
        raise BadInput(f"{name} does not name its features. Set `booster.feature_names` before `save_model`")

    if len(features) != int(parameters["num_feature"]):
        raise BadInput(f"{name} names {len(features)} features, and takes {parameters['num_feature']}")

    outputs = max(1, int(parameters["num_class"]))
    if objective.startswith("multi:") != (outputs > 1):
        raise ValueError(f"the objective {objective} does not go with its number of classes")
    model = booster.get("gbtree", booster)["model"]
    # DART weighs its trees. From XGBoost 3.3 on it calls itself gbtree, and the weights have had two places
    weights = booster.get("weight_drop") or model.get("weight_drop") or [1.0] * len(model["trees"])
    stored = list(zip(model["trees"], model["tree_info"], weights, strict=True))
    if outputs > max(1, len(stored)):
        raise ValueError("it has more classes than trees")
    if "best_iteration" in attributes and "scikit_learn" in attributes:  # XGBClassifier predicts with these alone
        stored = stored[: _best_trees(model, attributes, outputs)]
    if any(
        any(tree.get("split_type", ())) or int(tree["tree_param"].get("size_leaf_vector", 1)) > 1 for tree, *_ in stored
    ):
        raise BadInput(f"{name} has categorical splits or vector leaves, which flesim does not evaluate")
    trees = tuple(in_level_order(tree, int(output), weight) for tree, output, weight in stored)
    if not trees or not all(0 <= tree.output < outputs for tree in trees):
        raise ValueError("it has no trees, or a tree of a class that it lacks")
    if not all(tree.feature.min() >= 0 and tree.feature.max() < len(features) for tree in trees):
        raise ValueError("a tree splits on a feature that it lacks")

    base = np.broadcast_to(np.array(parameters["base_score"].strip("[]").split(","), np.float64), outputs)
    if not np.isfinite(base).all() or (outputs == 1 and not 0 < base[0] < 1):
        raise ValueError("its base score is out of range")
    estimator = json.loads(attributes.get("scikit_learn", "{}"))  # before XGBoost 2, all that XGBClassifier knew
    labels = estimator.get("classes_") or range(max(2, outputs))
    if len(labels) != max(2, outputs):
        raise ValueError("it names another number of classes than it has")
    classes = classes_of(labels, json.loads(attributes["classes"]) if "classes" in attributes else None, name)
    threshold, missing = attributes.get("threshold", 0.5), attributes.get("missing", estimator.get("missing"))
    card = Card(kind="bdt", features=features, classes=classes, channel=channel_of(classes), threshold=threshold)
    margins = (np.log(base / (1 - base)) if outputs == 1 else base).astype(np.float32)
    return Trees(card, trees, margins, np.nan if missing is None else float(missing))


def _best_trees(model: dict[str, Any], attributes: dict[str, str], outputs: int) -> int:
    rounds = int(attributes["best_iteration"]) + 1
    if "iteration_indptr" in model:
        return int(model["iteration_indptr"][rounds])
    if "num_parallel_tree" in model["gbtree_model_param"]:
        return rounds * int(model["gbtree_model_param"]["num_parallel_tree"]) * outputs
    return int(attributes["best_ntree_limit"]) * outputs  # before XGBoost 1.6


def in_level_order(tree: dict[str, Any], output: int, weight: float) -> Tree:
    children = np.array([tree["left_children"], tree["right_children"]], np.int64).T
    levels, reached = [np.zeros(1, np.int64)], 1
    while len(below := children[levels[-1]][children[levels[-1], 0] >= 0].ravel()):
        levels.append(below)
        reached += len(below)
        if reached > len(children) or below.min() < 0:
            raise ValueError("a tree's nodes do not form a tree")
    order = np.concatenate(levels)
    is_split = children[order, 0] >= 0
    value = np.array(tree["split_conditions"], np.float32)[order]
    value[~is_split] *= np.float32(weight)
    if np.isnan(value).any() or np.isinf(value[~is_split]).any():
        raise ValueError("a tree holds a number that is not finite")
    return Tree(
        left=np.where(is_split, 2 * np.cumsum(is_split) - 1, np.arange(len(order))),
        feature=np.where(is_split, np.array(tree["split_indices"], np.int64)[order], 0),
        value=value,
        missing_left=np.array(tree["default_left"], np.bool_)[order],
        level_sizes=tuple(len(level) for level in levels),
        output=output,
    )
