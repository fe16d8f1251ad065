"""Hyperband: many recipes start, and only the promising ones are trained to the end."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.trial import TrialState

from flesim.consumers.inference.model import Model, archive_of, load_model
from flesim.stream.errors import BadInput, FlesimError
from flesim.stream.io.files import replace_file
from flesim.training.recipes import Recipe
from flesim.training.samples import Samples
from flesim.training.trainer import Metric, Step, Trained, train

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Trial:
    number: int
    recipe: Recipe
    value: float
    """Its best metric, less the penalty."""
    history: list[Step]
    model: Model | None
    """None if it was pruned."""

    @property
    def steps(self) -> int:
        return len(self.history)

    @property
    def pruned(self) -> bool:
        return self.model is None

    @property
    def best(self) -> Step:
        return max(self.history, key=lambda step: step.metric)


@dataclass(frozen=True)
class HyperbandResult:
    trials: list[Trial]

    @property
    def winner(self) -> Trial:
        return max((trial for trial in self.trials if not trial.pruned), key=lambda trial: trial.value)

    @property
    def best(self) -> Trained:
        winner = self.winner
        assert winner.model is not None
        return Trained(winner.model, winner.history, winner.best)


def hyperband(
    space: Callable[[optuna.Trial], Recipe],
    training: Samples,
    validation: Samples,
    *,
    trials: int,
    seed: int,
    max_steps: int,
    min_steps: int = 1,
    metric: Metric | None = None,
    penalty: Callable[[Recipe], float] | None = None,
    folder: Path | None = None,
    on_trial: Callable[[Trial], object] | None = None,
    threads: int = 1,
) -> HyperbandResult:
    """`space` draws a recipe, and `penalty` is taken off its metric. `max_steps` is the longest that a recipe runs.

    Each finished trial is kept in `folder`. A search that finds some there draws the same recipes again and replays
    their recorded steps to the pruner, so it ends exactly as an unbroken one would.
    """
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(
        study_name=f"flesim-{seed}",  # the pruner assigns brackets by a hash of this name
        direction="maximize",
        sampler=optuna.samplers.RandomSampler(seed % 2**32),
        pruner=optuna.pruners.HyperbandPruner(min_steps, max_steps, reduction_factor=3),
    )
    journal = _Journal(folder, [seed, min_steps, max_steps, _digest(training), _digest(validation)]) if folder else None

    def run(asked: optuna.Trial) -> Trial:
        recipe = space(asked)
        cost = penalty(recipe) if penalty else 0.0
        history: list[Step] = []

        def judge(step: Step) -> None:
            history.append(step)
            asked.report(max(earlier.metric for earlier in history) - cost, step.step)
            if asked.should_prune() and step.step < recipe.steps:
                raise optuna.TrialPruned

        recorded = journal.read(asked.number, recipe) if journal else None
        model = None
        try:
            if recorded:
                for step in recorded[0]:
                    judge(step)
                model = recorded[1]
            else:
                model = train(
                    recipe, training, validation, seed=seed, metric=metric, on_step=judge, threads=threads
                ).model
        except optuna.TrialPruned:
            pass
        trial = Trial(asked.number, recipe, max(step.metric for step in history) - cost, history, model)
        if journal and not recorded:
            journal.write(trial)
        return trial

    finished = []
    for _ in range(trials):
        asked = study.ask()
        finished.append(trial := run(asked))
        study.tell(asked, None if trial.pruned else trial.value, TrialState.PRUNED if trial.pruned else None)
        if on_trial:
            on_trial(trial)
    if all(trial.pruned for trial in finished):
        raise FlesimError("no trial of the search ran to its end")
    return HyperbandResult(finished)


class _Journal:
    """A folder for each trial. It counts as finished once it has its trial.json."""

    def __init__(self, folder: Path, identity: list[Any]) -> None:
        self._folder, self._identity = folder, [FORMAT_VERSION, *identity]
        folder.mkdir(parents=True, exist_ok=True)

    def read(self, number: int, recipe: Recipe) -> tuple[list[Step], Model | None] | None:
        place = self._folder / f"trial-{number}"
        if not (place / "trial.json").is_file():
            return None
        record = json.loads((place / "trial.json").read_text())
        if record["search"] != self._identity or record["recipe"] != recipe.model_dump(mode="json"):
            raise BadInput(f"{self._folder} holds a search with other data, ranges or seed, so it cannot be resumed")
        model = None if record["pruned"] else load_model(place / "model.zip")
        return [Step(**step) for step in record["history"]], model

    def write(self, trial: Trial) -> None:
        place = self._folder / f"trial-{trial.number}"
        place.mkdir(exist_ok=True)
        record = {
            "search": self._identity,
            "recipe": trial.recipe.model_dump(mode="json"),
            "pruned": trial.pruned,
            "history": [asdict(step) for step in trial.history],
        }
        if trial.model:
            replace_file(place / "model.zip", archive_of(trial.model))
        replace_file(place / "trial.json", json.dumps(record).encode())


def _digest(samples: Samples) -> str:
    digest = hashlib.sha256(repr((samples.features, samples.classes)).encode())
    for array in (*samples.columns.values(), samples.labels, samples.unit_weights()):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
