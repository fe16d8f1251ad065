"""SHAP values of the MLP and the BDT for each class, on test rows of that class, as in the paper's section 5.4."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from flesim.consumers.gluex.features import features
from flesim.consumers.gluex.rows import HypothesisRows
from flesim.consumers.inference.model import Model
from flesim.experiments.gluex.models import FORMAT_VERSION, load_identifier, models_in
from flesim.stream.data.gluex import CLASSES, KINDS
from flesim.stream.errors import BadInput
from flesim.stream.io.files import new_file
from flesim.studies.pid.dataset import Split, read_split, split_path
from flesim.training.explain import Explanation, explain
from flesim.views.progress import progress

TOP = 5
Explanations = dict[str, dict[str, Explanation]]
"""By class, then by method."""


def explain_models(data: Path, models: Path, out: Path, *, rows: int, background: int, seed: int) -> Explanations:
    """Keeps each explanation in `out`, as METHOD_CLASS.npz, and makes only those that are not there."""
    identifiers = {method: load_identifier(files) for method, files in models_in(models).items() if method != "paper"}
    test = read_split(data, "test")
    taught = read_split(data, "training") if split_path(data, "training").exists() else test.true_hypotheses()
    backgrounds = {kind: _some(taught, taught.rows.charged == (kind == "charged"), background, seed) for kind in KINDS}
    jobs: list[tuple[str, str, str, Model]] = [
        (kind, name, method, model)
        for kind, names in KINDS.items()
        for name in names
        for method, identifier in identifiers.items()
        if (model := getattr(identifier, kind)) and len(backgrounds[kind]) and CLASSES.index(name) in test.row_classes
    ]
    if not jobs:
        raise BadInput(f"{models} has no MLP or BDT for the particles in {data}")
    explanations: Explanations = {}
    with progress("SHAP values", len(jobs), unit="classes and models") as advance:
        for kind, name, method, model in jobs:
            path = out / f"{method}_{name}.npz"
            if not path.exists():
                chosen = features(_some(test, test.row_classes == CLASSES.index(name), rows, seed), model.features)
                explanation = explain(model, chosen, features(backgrounds[kind], model.features), name)
                with new_file(path) as temporary:
                    np.savez_compressed(temporary, format_version=FORMAT_VERSION, **asdict(explanation))
            explanations.setdefault(name, {})[method] = _read(path)
            advance(1)
    return explanations


def top_features(explanations: dict[str, Explanation]) -> list[str]:
    """By mean |SHAP|, averaged over the models, among the features that they share."""
    importances = [explanation.importance() for explanation in explanations.values()]
    shared = [name for name in importances[0] if all(name in importance for importance in importances)]
    return sorted(shared, key=lambda name: -sum(importance[name] for importance in importances))[:TOP]


def summarise(explanations: Explanations) -> dict[str, Any]:
    return {
        "largest_additivity_error": max(each.error for both in explanations.values() for each in both.values()),
        "top_features": {name: top_features(both) for name, both in explanations.items()},
        "importance": {
            name: {method: each.importance() for method, each in both.items()} for name, both in explanations.items()
        },
    }


def _some(split: Split, among: np.ndarray, count: int, seed: int) -> HypothesisRows:
    return split.rows.take(np.sort(np.random.default_rng(seed).permutation(np.flatnonzero(among))[:count]))


def _read(path: Path) -> Explanation:
    with np.load(path) as stored:
        names = tuple(stored["features"].tolist())
        return Explanation(names, stored["inputs"], stored["values"], float(stored["base"]), stored["output"])
