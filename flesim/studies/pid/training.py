"""Fits the dE/dx curves and trains the models, into a folder. What is there is kept, so a broken run resumes."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from flesim.consumers.gluex.cuts import PAPER_CURVES, BandEdge, Curves
from flesim.consumers.gluex.features import features
from flesim.consumers.gluex.identification import conclude, likeliest
from flesim.consumers.inference.model import Model, save_model
from flesim.experiments.gluex.models import CURVES_FILE, model_file, write_curves
from flesim.stream.data.gluex import CLASSES, CONFIDENCE, ELECTRON, KINDS
from flesim.stream.data.particles import KAON, PION, PROTON
from flesim.stream.errors import BadInput
from flesim.studies.pid.dataset import Split, check_apart, read_split
from flesim.studies.pid.recipes import TrainingBudget, at_full_length, draw, feature_names, paper_recipe, small_recipe
from flesim.training.hyperband import hyperband
from flesim.training.recipes import Recipe
from flesim.training.samples import Samples
from flesim.training.trainer import Metric, train
from flesim.views.progress import progress

EVENTS_PER_SPECIES = 5_000
FIRST_STEPS = np.tile([0.5, 0.3, 1e-7], 3)
"""In a, b and c. The search runs in these units, so that its simplex is of a sensible size along every axis."""


def misplaced(curves: Curves, species: NDArray[Any], p: NDArray[Any], dedx: NDArray[Any]) -> float:
    """The share of tracks that dE/dx alone gives to another species."""
    band = np.select([dedx > curve.at(p) for curve in curves], [PROTON, KAON, ELECTRON], PION)
    return float(np.mean(band != species))


def fit_curves(training: Split, start: Curves = PAPER_CURVES) -> Curves:
    """By Nelder–Mead: a count of errors is a step function, and has no gradient to follow."""
    rows = training.first(EVENTS_PER_SPECIES).of_kind("charged").true_hypotheses().rows
    rows = rows.take(np.isfinite(rows["dEdxCDC"]) & np.isfinite(rows.p))
    if not len(rows):
        raise BadInput("no training track has a dEdxCDC to fit the curves to")
    species = np.abs(rows["hypothesis"])

    def curves_at(steps: NDArray[np.float64]) -> Curves:
        return Curves(*(BandEdge(*row) for row in (np.ravel(start) + steps * FIRST_STEPS).reshape(3, 3).tolist()))

    simplex = np.vstack([np.zeros(len(FIRST_STEPS)), np.eye(len(FIRST_STEPS))])
    result = minimize(
        lambda steps: misplaced(curves_at(steps), species, rows.p, rows["dEdxCDC"]),
        simplex[0],
        method="Nelder-Mead",
        options={"initial_simplex": simplex, "adaptive": True, "maxfev": 1000, "xatol": 0.01},
    )
    return curves_at(result.x)


def train_models(
    data: Path, out: Path, budget: TrainingBudget, methods: Sequence[str], *, seed: int, threads: int, command: str
) -> None:
    """Each method for each kind of particle that the data set has, and the fitted curves."""
    wanted = [(kind, method) for method in methods for kind in KINDS if not model_file(out, kind, method).exists()]
    if not wanted:
        return
    check_apart(data, required=("training", "validation"))
    training, validation = read_split(data, "training").true_hypotheses(), read_split(data, "validation")
    out.mkdir(exist_ok=True)
    if not len(training.rows):
        raise BadInput(f"{data} has no training event")
    if training.rows.charged.any() and not (out / CURVES_FILE).exists():
        write_curves(out, fit_curves(training))
    for kind, method in wanted:
        taught, checked = training.of_kind(kind), validation.of_kind(kind)
        if len(taught.rows):
            if not len(checked.rows):
                raise BadInput(f"{data} has {kind} particles to train on, but none to validate on")
            study = _Study(kind, method, budget, seed, threads)
            model = study.run(taught, checked, out / "search" / f"{kind}_{method}")
            origin = f"{len(taught.rows):,} true-hypothesis rows from {training.notes['origin']}"
            model = model.with_card(data=origin, command=command, threshold=CONFIDENCE)
            save_model(model, model_file(out, kind, method))


def event_accuracy(validation: Split, classes: tuple[str, ...]) -> Metric:
    """The share of events identified correctly, after the hypotheses of each are reduced to one verdict."""
    truth = validation.classes

    def metric(probabilities: NDArray[np.float32]) -> float:
        return float(np.mean(conclude(validation.rows, *likeliest(probabilities, classes)).identified == truth))

    return metric


class _Study:
    def __init__(self, kind: str, method: str, budget: TrainingBudget, seed: int, threads: int) -> None:
        self._kind, self._method, self._budget, self._seed, self._threads = kind, method, budget, seed, threads
        self._classes = KINDS[kind]

    def run(self, training: Split, validation: Split, journal: Path) -> Model:
        trials: list[dict[str, Any]] = []
        recipe: Recipe
        if self._method == "paper":
            recipe = paper_recipe(self._kind)
        elif self._budget.trials == 0:
            recipe = small_recipe(self._method, self._budget)
        else:
            events = self._budget.search_events
            recipe, trials = self._search(training.first(events), validation.first(-(-events // 4)), journal)
        with progress(f"Training the {self._kind} {self._method}", recipe.steps, unit="steps") as advance:
            trained = train(
                recipe,
                self._samples(training),
                self._samples(validation),
                seed=self._seed,
                metric=event_accuracy(validation, self._classes),
                on_step=_count_with(advance),
                threads=self._threads,
            )
        history = [step.metric for step in trained.history]
        figures = {"validation_event_accuracy": trained.best.metric, "history": history, "trials": trials}
        return trained.model.with_card(figures=figures)

    def _search(self, training: Split, validation: Split, journal: Path) -> tuple[Recipe, list[dict[str, Any]]]:
        budget = self._budget
        with progress(f"Hyperband for the {self._kind} {self._method}", budget.trials, unit="trials") as advance:
            search = hyperband(
                lambda trial: draw(trial, self._method, budget),
                self._samples(training),
                self._samples(validation),
                trials=budget.trials,
                seed=self._seed,
                min_steps=max(budget.search_steps // 9, 1),
                max_steps=budget.search_steps,
                metric=event_accuracy(validation, self._classes),
                folder=journal,
                on_trial=_count_with(advance),
                threads=self._threads,
            )
        trials = [
            trial.recipe.model_dump(mode="json", include={"hidden", "depth", "learning_rate"})
            | {"steps": trial.steps, "pruned": trial.pruned, "accuracy": trial.value}
            for trial in search.trials
        ]
        return at_full_length(search.winner.recipe, budget), trials

    def _samples(self, split: Split) -> Samples:
        columns = features(split.rows, feature_names(self._kind, self._method))
        return Samples(columns, split.row_classes - CLASSES.index(self._classes[0]), self._classes)


def _count_with(advance: Callable[[int], None]) -> Callable[[object], None]:
    return lambda _: advance(1)
