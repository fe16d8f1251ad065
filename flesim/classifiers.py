"""Classifiers from Python: their inputs and scores, their files, and their comparison."""

import os
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from pydantic import ValidationError

from flesim.arguments import PathLike, as_any_table, as_config, as_names, as_options, as_path, as_table, for_pandas
from flesim.consumers.inference import model as model_file
from flesim.consumers.inference.model import Model
from flesim.models import model_path, shipped_names
from flesim.stream.data.channels import CHANNELS
from flesim.stream.errors import BadInput
from flesim.stream.io.files import refuse_existing

if TYPE_CHECKING:
    from flesim.rescoring import CandidatesTable


def load_model(name_or_path: PathLike) -> Model:
    """A shipped model by its name, or a flesim, ONNX or XGBoost file. It has `features`, `predict` and a `card`.

    Example:
        pid = flesim.load_model("cbm_pid")
        pid.predict({"p": np.array([2.0]), "tof_m2": np.array([0.88])})  # a row of probabilities, in pid.classes
    """
    return model_file.load_model(model_path(_name_or_path(name_or_path, "name_or_path")))


def features(
    candidates: Any, names: Sequence[str] | PathLike | Model = "default", *, channel: str | None = None
) -> pa.Table:
    """A model's inputs as float32, a row for each candidate, exactly as a run gives them to it.

    Positions count from the target, and a missing value is NaN.

    Args:
        candidates: any candidates table, or its path.
        names: a list of features, or a model whose own are meant. Other columns, such as `truth`, may be listed too.
        channel: the candidates' decay. By default, what the table shows.

    Example:
        inputs = flesim.features(candidates, ["chi2_geo", "l_over_dl", "prob_proton_pos"])
        matrix = np.asarray(flesim.features(candidates, "default"))
    """
    from flesim.rescoring import model_for

    table = _candidates(candidates, channel)
    is_name = isinstance(names, str) and (names in shipped_names() or Path(names).suffix or Path(names).is_file())
    if is_name or isinstance(names, Model | os.PathLike):
        model = model_for(table.channel, names if isinstance(names, Model) else _name_or_path(names, "names"))
        names = model.features if model else ()
    return table.features(as_names(names, "names"))


def score(
    candidates: Any, model: PathLike | Model = "default", *, threshold: float | None = None, channel: str | None = None
) -> pa.Table:
    """The candidates, with `score` and `accepted` anew, as a run or `find_candidates` with that model would give them.

    Args:
        candidates: any candidates table, or its path.
        model: `default` for the channel's own, another shipped model, a path, or what `load_model` returns.
        threshold: the least score that is accepted. By default, the model's own.
        channel: the candidates' decay. By default, what the table shows.

    Example:
        scored = flesim.score(candidates, "bdt")
        accepted = scored.filter(scored["accepted"])
    """
    table = _candidates(candidates, channel)
    chosen = model if isinstance(model, Model) else _name_or_path("none" if model is None else model, "model")
    return for_pandas(table.scored(table.scorer(chosen, _threshold(threshold))))


def save_model(
    model: Any,
    path: PathLike,
    features: Sequence[str] | None = None,
    threshold: float | None = None,
    *,
    example: Any = None,
    channel: str | None = None,
    classes: Sequence[str] | None = None,
    sees_mass: bool | None = None,
    logits: bool | None = None,
) -> Path:
    """Writes a classifier as a new model file, and returns its path. All but XGBoost's need the `export` extra.

    Raises FlesimError, and writes nothing, unless the file gives the library's probabilities within 0.0001.

    Args:
        model: a trained classifier of scikit-learn, LightGBM, XGBoost or torch, or an ONNX model or its path.
        features: its inputs' names, in order. By default, those of the columns that it was trained on.
        threshold: the least score that is accepted. By default 0.5.
        example: a table or a matrix of inputs, on which to check the file. By default, random rows.
        channel: the decay that it was trained on. It then also scores the antiparticle's, and refuses any other.
        classes: names for its outputs, with `signal` among them, if its labels do not say which that is.
        sees_mass: false if its inputs cannot give the mass away, so that a run may trust the sidebands behind it.
        logits: whether a torch network gives logits, not probabilities. By default its outputs show that.

    Example:
        inputs = flesim.features(candidates, "default")
        trees = xgboost.XGBClassifier().fit(np.asarray(inputs), candidates["truth"].to_numpy() == "signal")
        flesim.save_model(trees, "mine.zip", features=inputs.column_names, threshold=0.9)
    """
    from flesim.consumers.inference.converting import converted, feature_names_of

    refuse_existing(out := as_path(path, "path"))
    if channel is not None and channel not in CHANNELS:
        raise BadInput(f"the channels are {', '.join(CHANNELS)}, not {channel!r}")
    asked = {"threshold": _threshold(threshold), "channel": channel, "sees_mass": sees_mass}
    if not isinstance(model, Model):
        source = Path(model) if isinstance(model, str | os.PathLike) else model
        names = feature_names_of(source, None if features is None else as_names(features, "features"))
        model = converted(source, names, None if example is None else _matrix(example, names), classes, logits)
        if classes is None and not {"signal", *CHANNELS} & set(model.classes):
            labels = ", ".join(model.classes)
            raise BadInput(f"the labels {labels} do not say which is the signal: name them in that order, as `classes`")
    elif features is not None and tuple(features) != model.features:
        raise BadInput(f"{model.name} has the features {', '.join(model.features)}")
    if "mass" in model.features:
        asked["sees_mass"] = True
    try:
        model = model.with_card(**{key: value for key, value in asked.items() if value is not None})
    except ValidationError as error:
        raise BadInput(f"{error.errors()[0]['loc'][0]}: {error.errors()[0]['msg']}") from None
    model_file.save_model(model, out)
    return out


def compare(
    models: Sequence[PathLike],
    config: PathLike = "minbias",
    *,
    channel: str = "lambda",
    out: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    **named: Any,
) -> pa.Table:
    """Judges models on the same collisions, as `flesim compare` does. Gives a row of figures for each.

    Args:
        models: shipped models' names, or paths.
        out: a new folder for report.html and results.json. By default none is written.
        config, settings, named: as for `start`. Take other collisions than a model was trained on.

    Example:
        flesim.compare(["default", "mine.zip"], events=20_000, seed=2, out="comparison").to_pandas()
    """
    from flesim.stream.io.files import claim_folder
    from flesim.studies.compare.models import ModelComparison, comparison_settings
    from flesim.studies.compare.models_report import figures_table, write_models_report

    listed = [models] if isinstance(models, str | os.PathLike) else models
    names = [_name_or_path(model, "models") for model in listed]
    comparison = ModelComparison(
        comparison_settings(as_config(config), (), as_options(settings, named)), names, channel
    )
    folder = None if out is None else claim_folder(as_path(out, "out"))
    table = figures_table(comparison)
    if folder is not None:
        write_models_report(comparison, folder)
    return table


def _candidates(candidates: Any, channel: str | None) -> CandidatesTable:
    from flesim.rescoring import CandidatesTable

    if isinstance(candidates, str | os.PathLike):
        return CandidatesTable(as_any_table(candidates, "candidates"), str(candidates), channel)
    return CandidatesTable(as_table(candidates, "candidates"), "the candidates table", channel)


def _name_or_path(value: Any, name: str) -> str | Path:
    return value if isinstance(value, str) else as_path(value, name)


def _threshold(value: Any) -> float | None:
    if value is not None and not isinstance(value, Real):
        raise BadInput(f"threshold must be a number, not {value!r}")
    return None if value is None else float(value)


def _matrix(example: Any, names: Sequence[str]) -> np.ndarray:
    if getattr(example, "ndim", 1) == 2 and not hasattr(example, "columns"):
        matrix = np.asarray(example, np.float32)
    elif set(names) <= set((table := as_table(example, "example")).column_names):
        matrix = np.column_stack([table[name].cast(pa.float32(), safe=False).to_numpy() for name in names])
    else:
        raise BadInput(f"example lacks {', '.join(name for name in names if name not in table.column_names)}")
    if matrix.shape[1] != len(names) or not len(matrix):
        raise BadInput(f"example must have rows of {len(names)} features, and has the shape {matrix.shape}")
    return np.ascontiguousarray(matrix)
