"""Classifiers of V⁰ candidates that cannot see the mass, and are trained not to sculpt it.

No input gives the opening angle, without which the daughters' momenta say little about the mass. What they do say is
made worthless: signal and background are both learnt from a narrow window on the peak, where they have the same mass.
Where candidates are too rare for that, the sidebands are learnt from too, and an uneven acceptance is penalised.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from flesim.analysis.values import threshold_keeping
from flesim.consumers.cbm.settings import CUTS, Cuts
from flesim.consumers.inference.card import BINARY
from flesim.consumers.inference.model import Model
from flesim.experiments.cbm.settings import CbmSettings
from flesim.stream.data.candidates import Candidates
from flesim.stream.data.channels import CHANNELS, bin_width, in_peak
from flesim.stream.data.columns import ReadColumns, joined, taken
from flesim.stream.data.hashing import mix
from flesim.stream.data.truth import SIGNAL
from flesim.stream.errors import BadInput
from flesim.training.cbm.simulated import cbm_settings, gather, with_features, without
from flesim.training.cbm.table import cuts_of
from flesim.training.recipes import BdtRecipe, MlpRecipe, Recipe
from flesim.training.samples import Samples, held_out

LOGARITHMS = (
    *("chi2_geo", "chi2_prim", "l_over_dl", "chi2_prim_pos", "chi2_prim_neg", "decay_length", "impact", "dca"),
    *("p_pos", "p_neg", "event_tracks", "prob_proton_pos", "prob_pion_neg"),
)
DECADES = (*LOGARITHMS, "chi2_", "prob_", "z_err", "ctau", "pointing")
FEATURES = (*LOGARITHMS, "pt", "z", "gap_pos", "gap_neg", "abs_dt", "has_tof_pos", "has_tof_neg", "rival_gap")

MLP = MlpRecipe(
    hidden=(32, 32),
    learning_rate=0.01,
    schedule="cosine",
    batch_size=2048,
    epochs=27,
    logarithms=LOGARITHMS,
)
DEFAULT = MLP.model_copy(update={"hidden": (16, 16), "learning_rate": 0.024})
"""What Hyperband chose, in `flesim reproduce lambda`."""
BDT = BdtRecipe(depth=5, learning_rate=0.2, rounds=200, min_child_weight=20)

COMPARED_AT = 0.986
"""Classifiers are compared at the paper's working point: this share of the standard cuts' signal."""
KEEP = 1.01
"""A shipped threshold keeps this share."""
BARE, BARE_LOSS = ", with no times", 0.03
"""Ends the name of a beam without time of flight and track times. A threshold may keep so much less there."""
MOST_KEPT = 0.995
"""Of all the signal. A table made with the standard cuts has no more than they keep, and would accept everything."""
LEARNT_WITHIN, JUDGED_WITHIN = 6, 10
"""Distances from the table mass. Judging looks wider than the peak, for more rows and no reward for carving one."""
NO_TOF_SHARE, NO_TIME_SHARE = 0.15, 0.1
"""Shares of the training events that lose their time of flight, or their tracks' times, as some users' files have."""
FLAT_EDGES = (-20, -10, -4, 4, 10, 20)
"""Bins of the distance from the table mass, in the channel's bin widths, between which acceptance must be even."""


def for_features(recipe: Recipe, features: Sequence[str]) -> Recipe:
    """An MLP takes the logarithm of those features that span decades."""
    if isinstance(recipe, BdtRecipe):
        return recipe
    return recipe.model_copy(update={"logarithms": tuple(name for name in features if name.startswith(DECADES))})


def sees_mass(features: Sequence[str], blind: Sequence[str]) -> bool | None:
    """For a card. `blind` are the inputs with which a recipe is known not to carve a peak."""
    return True if "mass" in features else False if set(features) <= set(blind) else None


def for_size(recipe: Recipe, rows: int) -> Recipe:
    """A small table gets smaller batches and leaves, so that it still gives a few hundred updates an epoch."""
    if isinstance(recipe, BdtRecipe):
        return recipe.model_copy(update={"min_child_weight": min(recipe.min_child_weight, rows / 10_000)})
    return recipe.model_copy(update={"batch_size": min(recipe.batch_size, max(128, rows // 200))})


def distance(candidates: ReadColumns, channel: str) -> NDArray[np.floating]:
    """From the table mass, in bin widths: MeV for Λ."""
    bins: NDArray[np.floating] = (candidates["mass"] - CHANNELS[channel].mass) / bin_width(channel)
    return bins


def near(candidates: Candidates, channel: str = "lambda", within: float = JUDGED_WITHIN) -> Candidates:
    return taken(candidates, np.abs(distance(candidates, channel)) < within)


def training_rows(candidates: Candidates, features: Sequence[str], channel: str) -> Candidates:
    """The rows and columns to train on."""
    chosen = near(candidates, channel, LEARNT_WITHIN)
    for salt, (stem, share) in enumerate({"tof_m2": NO_TOF_SHARE, "dt": NO_TIME_SHARE}.items()):
        chosen = without(chosen, stem, mix(chosen["event"], salt) < share * 2.0**64)
    columns = with_features(chosen, channel)
    return {name: columns[name] for name in (*features, "mass", "truth", "event")}


def as_samples(candidates: ReadColumns, features: Sequence[str], channel: str) -> Samples:
    signal = candidates["truth"] == SIGNAL
    bins = np.digitize(distance(candidates, channel), FLAT_EDGES) - 1
    nuisance = np.where(signal | (bins == len(FLAT_EDGES) - 1), -1, bins).astype(np.int8)
    columns = with_features(candidates, channel)
    inputs = {name: columns[name] for name in features}
    return Samples(inputs, signal.astype(np.int8), BINARY, groups=candidates["event"], nuisance=nuisance)


class WorkingPoints:
    """Finds thresholds, and the background that they leave, among candidates that are not trained on."""

    def __init__(self, candidates: ReadColumns, channel: str = "lambda") -> None:
        true = candidates["truth"] == SIGNAL
        self.signal = true & in_peak(channel, candidates["mass"])
        self.knows_standard = "standard" in candidates
        """If not, every candidate stands in for those that pass the standard cuts."""
        self.standard = candidates["standard"].astype(bool) if self.knows_standard else np.ones_like(true)
        self.background = ~true & (np.abs(distance(candidates, channel)) < JUDGED_WITHIN)
        self.standard_signal = int(np.sum(self.signal & self.standard))
        if self.standard_signal == 0:
            raise BadInput("no true decay among the validation candidates passes the standard cuts: use more events")

    def threshold(self, scores: NDArray[np.float32], keep: float) -> float:
        return threshold_keeping(scores[self.signal], min(keep * self.standard_signal, MOST_KEPT * self.signal.sum()))

    def rejection(self, scores: NDArray[np.float32], threshold: float | None = None) -> float:
        """The standard cuts' background over the model's, by default at the paper's working point."""
        cut = self.threshold(scores, COMPARED_AT) if threshold is None else threshold
        return float((np.sum(self.background & self.standard) + 1) / (np.sum(scores[self.background] >= cut) + 1))

    def figures(self, scores: NDArray[np.float32], threshold: float) -> dict[str, float]:
        whole = "standard_cuts" if self.knows_standard else "the_table"
        return {
            f"signal_over_{whole}": round(np.sum(scores[self.signal] >= threshold) / self.standard_signal, 4),
            f"rejection_over_{whole}": round(self.rejection(scores, threshold), 1),
        }


@dataclass(frozen=True)
class Dataset:
    """All that a classifier is trained on and chosen by."""

    training: Samples
    validation: Samples
    working_points: dict[str, tuple[slice, WorkingPoints]]
    """For each beam, its rows among the validation samples."""
    channel: str
    description: str
    cuts: Cuts | None

    def metric(self, probabilities: NDArray[np.float32]) -> float:
        """The mean logarithm of the beams' rejections."""
        return float(
            np.mean([np.log(points.rejection(probabilities[rows, 1])) for rows, points in self.working_points.values()])
        )

    def finish(self, model: Model, keep: float) -> Model:
        """With the highest threshold that keeps this share of the standard cuts' signal in every beam."""
        scores = model.score(self.validation.columns)
        threshold = min(
            points.threshold(scores[rows], keep - BARE_LOSS * name.endswith(BARE))
            for name, (rows, points) in self.working_points.items()
        )
        figures = {
            name: points.figures(scores[rows], threshold) for name, (rows, points) in self.working_points.items()
        }
        return model.with_card(
            threshold=threshold,
            channel=self.channel,
            cuts=self.cuts and self.cuts._asdict(),
            sees_mass=sees_mass(model.features, FEATURES),
            data=self.description,
            figures={"validation": figures},
        )


def cost_ns(recipe: Recipe, features: int = len(FEATURES)) -> float:
    """CPU time for a row, as fitted to timings with AVX-512. A formula, so a search is reproducible."""
    if isinstance(recipe, BdtRecipe):
        return 10 + recipe.rounds * 0.2 * 1.4**recipe.depth
    widths = np.array([features, *recipe.hidden, 16])  # a lone output costs as much as a vector of them
    return float(1.8 * features + widths[:-1] @ widths[1:] / 90 + 0.15 * sum(recipe.hidden))


COLLISIONS = 600_000
VALIDATION = 0.3
"""Of a table's events; from the simulation, that many more collisions of each beam that is judged."""


@dataclass(frozen=True)
class Beam:
    name: str
    settings: CbmSettings
    share: float = 1.0
    """Of the training collisions."""
    judged: bool = True
    """Whether the choice of model and threshold looks at it."""


ROUGH_TRACKER = tuple(
    f"simulation.detector.{setting}"
    for setting in ("hit_resolution_um=25", "tracking.mixed=0.1", "tracking.mixed_error=8", "tracking.fakes=0.035")
)
"""Other trackers make more mistakes than flesim's own, and users bring their tracks."""


def mixed_beams(overrides: Sequence[str] = ()) -> list[Beam]:
    """Central collisions and piled-up minimum bias. Some are from digis, in another field, or from a rougher tracker.

    A level or a field that is named holds for all of them.
    """
    central, minbias = (cbm_settings(preset, overrides) for preset in ("central", "minbias"))
    beams = [Beam("central", central, 0.13), Beam("minbias", minbias, 0.48)]
    if not central.field.named:
        beams += [
            Beam("central in a uniform field", cbm_settings("central", [*overrides, "field.tesla=-1"]), 0.03, False),
            Beam("minbias at half field", cbm_settings("minbias", [*overrides, "field.scale=0.5"]), 0.09, False),
        ]
    if central.level == "tracks":
        named = {text.partition("=")[0].strip() for text in overrides}
        rough = cbm_settings(
            "minbias", [*overrides, *(text for text in ROUGH_TRACKER if text.partition("=")[0] not in named)]
        )
        beams += [Beam("minbias from a rougher tracker", rough, 0.10, False)]
    if "level" not in central.model_fields_set:
        beams += [
            Beam("central from digis", cbm_settings("central", [*overrides, "level=digis"]), 0.05),
            Beam("minbias from digis", cbm_settings("minbias", [*overrides, "level=digis"]), 0.12),
        ]
    return beams


def simulated_dataset(
    beams: Sequence[Beam], collisions: int, features: Sequence[str], seed: int, channel: str = "lambda"
) -> Dataset:
    training, validation, parts = [], {}, []
    for beam in beams:
        count = max(1, round(collisions * beam.share / sum(each.share for each in beams)))
        reduce: Callable[[Candidates], Candidates] = partial(training_rows, features=features, channel=channel)
        training.append(gather(beam.settings, count, seed, f"training, {beam.name}", reduce, channel))
        parts.append(f"{count:,} {beam.name}")
        if beam.judged:
            purpose, reduce = f"validation, {beam.name}", partial(near, channel=channel)
            rows = gather(beam.settings, 1 + int(count * VALIDATION), seed, purpose, reduce, channel)
            validation[beam.name] = _validation_rows(rows, features, channel)
            validation[beam.name + BARE] = _validation_rows(without(without(rows, "tof_m2"), "dt"), features, channel)
    description, cuts = f"simulated collisions: {', '.join(parts)}", CUTS[beams[0].settings.finder.cuts]
    return _dataset(joined(training), validation, features, channel, description, cuts)


def table_dataset(candidates: Candidates, name: str, features: Sequence[str], seed: int, channel: str) -> Dataset:
    apart = held_out(candidates["event"], VALIDATION, seed)
    training = training_rows(taken(candidates, ~apart), features, channel)
    validation = {"table": _validation_rows(taken(candidates, apart), features, channel)}
    return _dataset(
        training, validation, features, channel, f"the {len(apart):,} candidates of {name}", cuts_of(candidates)
    )


def _validation_rows(candidates: Candidates, features: Sequence[str], channel: str) -> Candidates:
    columns = with_features(near(candidates, channel), channel)
    return {name: columns[name] for name in (*features, "mass", "truth", "event", "standard") if name in columns}


def _dataset(
    training: Candidates,
    validation: dict[str, Candidates],
    features: Sequence[str],
    channel: str,
    description: str,
    cuts: Cuts | None,
) -> Dataset:
    ends = np.cumsum([0, *(len(part["mass"]) for part in validation.values())]).tolist()
    working_points = {
        name: (slice(ends[place], ends[place + 1]), WorkingPoints(part, channel))
        for place, (name, part) in enumerate(validation.items())
    }
    samples = (as_samples(rows, features, channel) for rows in (training, joined(validation.values())))
    return Dataset(next(samples), next(samples), working_points, channel, description, cuts)
