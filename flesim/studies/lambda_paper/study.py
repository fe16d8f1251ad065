"""The whole study, its size, and the targets that it is held to."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from flesim.analysis.targets import Figure, at_least, at_most, between
from flesim.analysis.values import Measured
from flesim.consumers.inference.model import Model
from flesim.stream.data.columns import taken
from flesim.stream.data.truth import SIGNAL
from flesim.studies.lambda_paper.comparison import OWN_POINT, STANDARD_POINT, Comparison, compare
from flesim.studies.lambda_paper.other_decays import Antilambda, Competition, compete, find_antilambda
from flesim.studies.lambda_paper.replication import INPUTS, Replication, five_figures, replicate
from flesim.training.cbm import blind, paper
from flesim.training.cbm import tuning as choice
from flesim.training.cbm.blind import COLLISIONS, mixed_beams, simulated_dataset
from flesim.training.cbm.simulated import cbm_settings, gather, shipped, with_features
from flesim.training.explain import Explanation, explain
from flesim.training.hyperband import HyperbandResult


@dataclass(frozen=True)
class Size:
    """Collisions, unless said otherwise."""

    level: str = "digis"
    """Of the paper's training and test, and of the comparisons in the dipole. All else is from the fast simulation."""
    paper_candidates: int = paper.CANDIDATES
    paper_epochs: int = paper.RECIPE.epochs
    paper_test: int = 46_000
    search_collisions: int = COLLISIONS // 2
    trials: int = 30
    choice: int = 12_000
    """Central collisions on which thresholds and tuned cuts are set."""
    test: int = 160_000
    """Central collisions on which they are judged."""
    minbias: int = 40_000
    """For the choice of thresholds, and as many again for the test."""
    variant: int = 8_000
    """For each other field, and each other decay."""
    explained: int = 1_000
    """Candidates."""


FULL = Size()
QUICK = Size(
    level="tracks",
    paper_candidates=100_000,
    paper_epochs=10,
    paper_test=6_000,
    search_collisions=24_000,
    trials=10,
    choice=6_000,
    test=16_000,
    minbias=20_000,
    variant=2_000,
    explained=200,
)

FIELDS = {
    "half the field": "field.scale=0.5",
    "1.5 times the field": "field.scale=1.5",
    "the field reversed": "field.scale=-1",
    "a uniform −1 T": "field.tesla=-1",
}
SHAP_BACKGROUND = 100


@dataclass(frozen=True)
class Study:
    size: Size
    seed: int
    replication: Replication
    search: HyperbandResult
    central: Comparison
    minbias: Comparison
    fields: dict[str, Comparison]
    competition: Competition
    antilambda: Antilambda
    explanations: dict[str, Explanation]

    def targets(self) -> list[Figure]:
        central, minbias = self.central, self.minbias
        accuracies = [five_figures(self.replication.confusion(name))["balanced_accuracy"] for name in INPUTS]
        least_step = min(more.plus(Measured(-fewer.value, fewer.error)) for more, fewer in pairwise(accuracies))
        at_point = central.figures(central.spectra[STANDARD_POINT]["default"])
        own, streamed = (beam.figures(beam.spectra[OWN_POINT]["default"]) for beam in (central, minbias))
        shape, even = central.sculpting("default"), between(0.75, 1.25)
        over = partial(central.background_over, STANDARD_POINT, "default")
        kept, kept_streamed = own["signal_over_standard_cuts"], streamed["signal_over_standard_cuts"]
        wanted = [
            ("The paper's recipe: balanced accuracy", accuracies[0], at_least(0.975)),
            ("The paper's recipe: the smaller loss of accuracy to an ablation", least_step, at_least(0)),
            ("default: background over the paper's recipe's", over("paper"), at_most(0.5)),
            ("default: background over the tuned cuts'", over("tuned cuts"), at_most(0.5)),
            ("default: the standard cuts' background over its own", at_point["rejection"], at_least(22)),
            ("default, shipped threshold: signal over the standard cuts'", kept, at_least(blind.COMPARED_AT)),
            ("default: background acceptance, peak over sidebands", shape["peak_over_sidebands"], even),
            ("default: fitted over true background in the peak", shape["fit_over_truth"], even),
            ("default: background candidates in the peak behind those two", shape["survivors"], at_least(1000)),
            ("default, minimum bias, shipped threshold: gain in S/B", streamed["gain"], at_least(5)),
            ("default, minimum bias, shipped threshold: signal over the standard cuts'", kept_streamed, at_least(0.95)),
        ]
        return [Figure(name, measured.value, bounds, measured.error) for name, measured, bounds in wanted]


def run_study(size: Size, seed: int) -> Study:
    central, minbias = (cbm_settings(preset, [f"level={size.level}"]) for preset in ("central", "minbias"))
    replication = replicate(central, size.paper_candidates, size.paper_epochs, size.paper_test, seed)
    models = {"default": shipped("default"), "bdt": shipped("bdt"), "paper": replication.trained["all ten"].model}
    default = {"default": models["default"]}
    return Study(
        size,
        seed,
        replication,
        choice.search(
            simulated_dataset(mixed_beams(["level=tracks"]), size.search_collisions, blind.FEATURES, seed),
            size.trials,
            seed,
        ),
        compare(central, "central", models, seed, size.choice, size.test),
        compare(minbias, "minbias", models, seed, size.minbias, size.minbias),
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
