"""The whole study, and the targets that it is held to."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from consumers.inference.model import Model
from consumers.menu.figures import Measured
from consumers.truth.knowledge import SIGNAL
from flesim.studies.lambda_paper.comparison import OWN_POINT, STANDARD_POINT, Comparison, compare
from flesim.studies.lambda_paper.other_decays import Antilambda, Competition, compete, find_antilambda
from flesim.studies.lambda_paper.replication import INPUTS, Replication, five_figures, replicate
from flesim.studies.lambda_paper.sizes import Size
from flesim.training.cbm import blind, choice, courses
from flesim.training.cbm.collisions import cbm_settings, gather, shipped, taken, with_features
from flesim.training.explain import Explanation, explain
from flesim.training.search import Search

FIELDS = {
    "half the field": "field.scale=0.5",
    "1.5 times the field": "field.scale=1.5",
    "the field reversed": "field.scale=-1",
    "a uniform −1 T": "field.tesla=-1",
}
SHAP_BACKGROUND = 100


@dataclass(frozen=True)
class Target:
    name: str
    measured: Measured
    low: float | None = None
    high: float | None = None

    @property
    def met(self) -> bool:
        value = self.measured.value
        return bool((self.low is None or value >= self.low) and (self.high is None or value <= self.high))


@dataclass(frozen=True)
class Study:
    size: Size
    seed: int
    replication: Replication
    search: Search
    central: Comparison
    minbias: Comparison
    fields: dict[str, Comparison]
    competition: Competition
    antilambda: Antilambda
    explanations: dict[str, Explanation]

    def targets(self) -> list[Target]:
        central, minbias = self.central, self.minbias
        accuracies = [five_figures(self.replication.confusion(name))["balanced_accuracy"] for name in INPUTS]
        least_step = min(more.plus(Measured(-fewer.value, fewer.error)) for more, fewer in pairwise(accuracies))
        at_point = central.figures(central.spectra[STANDARD_POINT]["default"])
        own, streamed = (beam.figures(beam.spectra[OWN_POINT]["default"]) for beam in (central, minbias))
        shape = central.sculpting("default")
        return [
            Target("The paper's recipe: balanced accuracy", accuracies[0], low=0.975),
            Target("The paper's recipe: the smaller loss of accuracy to an ablation", least_step, low=0),
            Target(
                "default: background over the paper's recipe's",
                central.background_over(STANDARD_POINT, "default", "paper"),
                high=0.5,
            ),
            Target(
                "default: background over the tuned cuts'",
                central.background_over(STANDARD_POINT, "default", "tuned cuts"),
                high=0.5,
            ),
            Target("default: the standard cuts' background over its own", at_point["rejection"], low=22),
            Target(
                "default, shipped threshold: signal over the standard cuts'",
                own["signal_over_standard_cuts"],
                low=blind.COMPARED_AT,
            ),
            Target("default: background acceptance, peak over sidebands", shape["peak_over_sidebands"], 0.75, 1.25),
            Target("default: fitted over true background in the peak", shape["fit_over_truth"], 0.75, 1.25),
            Target("default: background candidates in the peak behind those two", shape["survivors"], low=1000),
            Target("default, minimum bias, shipped threshold: gain in S/B", streamed["gain"], low=5),
            Target(
                "default, minimum bias, shipped threshold: signal over the standard cuts'",
                streamed["signal_over_standard_cuts"],
                low=0.95,
            ),
        ]


def run_study(size: Size, seed: int) -> Study:
    replication = replicate(size, seed)
    models = {"default": shipped("default"), "bdt": shipped("bdt"), "paper": replication.trained["all ten"].model}
    default = {"default": models["default"]}
    return Study(
        size,
        seed,
        replication,
        choice.search(
            courses.simulated_course(courses.mixed_beams(), size.search_collisions, blind.FEATURES, seed),
            size.trials,
            seed,
        ),
        compare(cbm_settings("central"), "central", models, seed, size.choice, size.test),
        compare(cbm_settings("minbias"), "minbias", models, seed, size.minbias, size.minbias),
        {
            name: compare(cbm_settings("central", [field]), name, default, seed, 0, size.variant)
            for name, field in FIELDS.items()
        },
        compete(size.variant, seed),
        find_antilambda(size.variant, seed),
        _explanations(models, size.explained, seed),
    )


def _explanations(models: dict[str, Model], rows: int, seed: int) -> dict[str, Explanation]:
    """Of as much signal as background, of any mass."""
    candidates = gather(cbm_settings("central"), rows + SHAP_BACKGROUND, seed, "SHAP", dict)
    generator, signal = np.random.default_rng(seed), candidates["truth"] == SIGNAL
    halves = [
        generator.permutation(np.flatnonzero(half))[: (rows + SHAP_BACKGROUND) // 2] for half in (signal, ~signal)
    ]
    order = np.stack(halves, axis=1).ravel()
    background, explained = (with_features(taken(candidates, part)) for part in np.split(order, [SHAP_BACKGROUND]))
    return {name: explain(model, explained, background) for name, model in models.items()}
