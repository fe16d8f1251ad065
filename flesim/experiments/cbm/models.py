"""The CBM chain, from the names that users give their models."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from flesim.models import model_path
from flesim.stream.data.channels import CHANNELS
from flesim.stream.data.geometry import ORIGIN, Target
from flesim.stream.errors import BadInput

if TYPE_CHECKING:
    from flesim.consumers.cbm.chain import Chain
    from flesim.consumers.cbm.settings import FinderSettings
    from flesim.consumers.cbm.stage import Stage
    from flesim.consumers.cbm.user_stages import UserStage
    from flesim.consumers.inference.model import Model
    from flesim.stream.data.field import Field


IDENTIFIER = "cbm_pid"
UPSTREAM_CM = -2.0

Names = Mapping[str, str | Path | None]
"""By channel: `default`, another shipped model, a path, or `none` for the cuts alone."""
Thresholds = Mapping[str, float | None]
"""By channel. One that is not None replaces the model's own."""


def model_paths(names: Names) -> dict[str, Path]:
    """For the channels that have a model."""
    paths = {}
    for channel, name in names.items():
        if name is not None and name != "none":
            if (meant := CHANNELS[channel].model if name == "default" else name) is None:
                raise BadInput(f"no model is shipped for {channel}: name a model's file, or `none` for the cuts alone")
            paths[channel] = model_path(meant)
    return paths


def load_models(names: Names, thresholds: Thresholds | None = None) -> tuple[dict[str, Model | None], Model | None]:
    """Each channel's model, and the daughters' PID if any needs it."""
    from flesim.consumers.inference.model import load_model

    loaded = {channel: _with_its_cuts(load_model(path)) for channel, path in model_paths(names).items()}
    for channel, threshold in (thresholds or {}).items():
        if threshold is not None:
            if channel not in loaded:
                raise BadInput("a threshold needs a model: with model = none there is no score")
            loaded[channel] = loaded[channel].with_card(threshold=threshold)
    return {channel: loaded.get(channel) for channel in names}, load_model(model_path(IDENTIFIER)) if loaded else None


def _with_its_cuts(model: Model) -> Model:
    """A card of version 1 has no cuts. But only a table of the standard cuts left it less signal than they keep."""
    from flesim.consumers.cbm.settings import CUTS

    card = model.card
    match card.figures:
        case {"validation": {"table": {"signal_over_standard_cuts": float(share)}}} if share < 1:
            sees_cuts = {"chi2_prim_pos", "chi2_prim_neg", "chi2_geo", "l_over_dl"} <= set(card.features)
            if card.cuts is None and sees_cuts and "--keep" not in card.command:
                return model.with_card(cuts=CUTS["standard"]._asdict())
    return model


def check_positions(models: Mapping[str, Model | None], target: Target) -> None:
    """A model gets z from the target. One that flesim did not train may have learnt it as the tables have it."""
    from flesim.consumers.inference.xgboost_file import read_trees

    for model in models.values():
        if model is None or model.card.data or "z" not in model.features:
            continue
        advice = "flesim gives a model z less the target's z: train it on that, or with `flesim train`"
        if model.card.kind == "bdt":
            cuts = read_trees(model.payload, model.name).cuts_on("z")
            if len(cuts) and np.median(cuts) < UPSTREAM_CM:
                raise BadInput(f"{model.name} cuts z at about {np.median(cuts):.0f} cm, before the target. {advice}")
            if target.z < 0:
                continue
        if abs(target.z) > 1:
            warnings.warn(f"{model.name} takes z, and the target is at {target}. {advice}", stacklevel=1)


def make_chain(
    settings: FinderSettings,
    field: Field,
    names: Names,
    device: str = "cpu",
    thresholds: Thresholds | None = None,
    target: Target = ORIGIN,
    rotate: bool = False,
    front: Sequence[Stage[Any, Any]] = (),
    stages: Sequence[UserStage] = (),
) -> Chain:
    """`field` counts from the target. With `rotate`, results also hold pairs that have a rotated daughter."""
    from flesim.consumers.cbm.chain import Chain
    from flesim.consumers.cbm.decays.finder import Finder
    from flesim.consumers.cbm.gpu_chain import GpuChain
    from flesim.consumers.cbm.scoring import Scoring
    from flesim.consumers.cbm.user_stages import ScoringWithStages

    models, identifier = load_models(names, thresholds)
    check_positions(models, target)
    finder = Finder(settings, field, names, device, target=target, rotate=rotate)
    scoring = (
        ScoringWithStages(finder, models, identifier, [*stages]) if stages else Scoring(finder, models, identifier)
    )
    return (Chain if device == "cpu" else GpuChain)(finder, scoring, front)
