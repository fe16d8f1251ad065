"""Boosted trees in an ONNX file, as LightGBM's and scikit-learn's converters write them, for flesim's own kernel.

That is several times as fast as ONNX Runtime, which still has the last word: the trees are used only if both agree.
"""

from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from flesim.consumers.inference.forest import Forest
from flesim.consumers.inference.network import Network
from flesim.consumers.inference.xgboost_file import Trees, in_level_order

PROBES = 1024
HARMLESS = {"TreeEnsembleClassifier", "Identity", "Cast", "ZipMap", "Mul", "Reshape"}


def forest_of(network: Network) -> Forest | None:
    """None for any other graph, such as a random forest or a pipeline."""
    try:
        trees = _read(onnx.load_from_string(network.payload).graph, network)
    except DecodeError, LookupError, TypeError, ValueError:
        return None
    generator, forest, probes = np.random.default_rng(0), Forest(trees), []
    for feature in trees.card.features:
        cuts = trees.cuts_on(feature)
        cuts = cuts[np.isfinite(cuts)]
        probes.append(generator.choice(np.r_[cuts, np.nextafter(cuts, -np.inf), 0, np.nan], PROBES))
    theirs = network.unchecked(probes)
    ours = forest.probabilities(probes)
    return forest if ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=0, atol=1e-5) else None


def _read(graph: Any, network: Network) -> Trees:
    (node,) = (node for node in graph.node if node.op_type == "TreeEnsembleClassifier")
    (port,) = graph.input
    if node.input[0] != port.name or not {each.op_type for each in graph.node} <= HARMLESS:
        raise ValueError("there is more to it than trees")
    given = {entry.name: np.array(onnx.helper.get_attribute_value(entry)) for entry in node.attribute}
    tree_ids, node_ids, modes = given["nodes_treeids"], given["nodes_nodeids"], given["nodes_modes"]
    if not set(modes.tolist()) <= {b"LEAF", b"BRANCH_LEQ", b"BRANCH_LT"} or np.any(np.diff(tree_ids) < 0):
        raise ValueError("it has other splits, or its trees are out of order")
    if given["post_transform"] not in (b"LOGISTIC", b"SOFTMAX"):
        raise ValueError("its trees do not add up to margins")

    cuts = given["nodes_values"].astype(np.float32)
    values = np.where(modes == b"BRANCH_LEQ", np.nextafter(cuts, np.inf), np.where(modes == b"LEAF", 0, cuts))
    places = {key: place for place, key in enumerate(zip(tree_ids.tolist(), node_ids.tolist(), strict=True))}
    leaves = [places[key] for key in zip(given["class_treeids"].tolist(), given["class_nodeids"].tolist(), strict=True)]
    values[leaves], outputs = given["class_weights"], np.zeros(len(modes), np.int64)
    outputs[leaves] = given["class_ids"] if len(set(given["class_ids"].tolist())) > 1 else 0
    missing_left = given.get("nodes_missing_value_tracks_true", np.zeros(len(modes)))

    trees = []
    for rows in np.split(np.arange(len(modes)), np.flatnonzero(np.diff(tree_ids)) + 1):
        local, is_leaf = dict(zip(node_ids[rows].tolist(), range(len(rows)), strict=True)), modes[rows] == b"LEAF"
        tree = {
            f"{side}_children": [-1 if leaf else local[id] for leaf, id in zip(is_leaf, ids[rows], strict=True)]
            for side, ids in (("left", given["nodes_truenodeids"]), ("right", given["nodes_falsenodeids"]))
        }
        splits = {"split_conditions": values[rows], "split_indices": given["nodes_featureids"][rows]}
        trees.append(in_level_order(tree | splits | {"default_left": missing_left[rows]}, int(outputs[rows].max()), 1))
    base = given.get("base_values", np.zeros(outputs.max() + 1))[-int(outputs.max()) - 1 :].astype(np.float32)
    features = np.concatenate([tree.feature for tree in trees])
    if outputs.min() < 0 or outputs.max() >= len(base) or features.min() < 0:
        raise ValueError("an index is out of range")
    if features.max() >= len(network.card.features):
        raise ValueError("a tree splits on a feature that it lacks")
    return Trees(network.card, tuple(trees), base, np.nan)
