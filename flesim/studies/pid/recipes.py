"""A study's budget and its recipes: the paper's as it is written, and ours, which Hyperband draws from its ranges."""

from typing import TYPE_CHECKING

from pydantic import Field, NonNegativeInt, PositiveInt

from flesim.consumers.gluex.features import AVAILABLE, DERIVED_FOR_SHOWERS
from flesim.stream.data.gluex import FEATURES, NULL_VALUES, SHOWER_FEATURES
from flesim.stream.settings import Section
from flesim.training.recipes import BdtRecipe, MlpRecipe, Recipe

if TYPE_CHECKING:
    from optuna import Trial


class TrainingBudget(Section):
    trials: NonNegativeInt
    """Recipes that Hyperband tries for each model. With 0 there is no search, and the models are small ones."""
    search_events: PositiveInt
    """Training events of each species that the search uses. It validates on a quarter as many."""
    search_steps: PositiveInt = Field(ge=3)
    """The longest trial, in epochs or in rounds of boosting."""
    epochs: PositiveInt
    """The most for the final MLP, which learns from all training events."""
    rounds: PositiveInt
    """The most for the final BDT, likewise."""
    bins: int = Field(default=64, ge=2)
    """Candidate cuts for each of a BDT's features."""


BUDGETS = {
    "small": TrainingBudget(trials=0, search_events=1, search_steps=3, epochs=40, rounds=30),
    "quick": TrainingBudget(trials=6, search_events=1_000, search_steps=9, epochs=15, rounds=20),
    "full": TrainingBudget(trials=16, search_events=6_000, search_steps=27, epochs=24, rounds=48),
    "paper": TrainingBudget(trials=100, search_events=80_000, search_steps=50, epochs=50, rounds=500, bins=256),
}
"""`small` made the shipped models. `paper` has the paper's limits on epochs and rounds, and takes many hours."""

FULL_EVENTS = {"training": 80_000, "validation": 20_000, "test": 20_000}
QUICK_EVENTS = {"training": 6_000, "validation": 1_500, "test": 2_000}
"""Accepted events of each species."""

LOGARITHMS = ("E", "dEdxCDC", "dEdxFDC", "dEdxSc", "dEdxTOF", "bCalPathLength", "p", "EOverP", "showerDistance")
PAPER_NETWORKS = {"charged": ((111, 27), 1e-3), "neutral": ((479,), 2e-4)}
"""The hidden layers and the learning rate that its own search chose."""


def feature_names(kind: str, method: str) -> tuple[str, ...]:
    if kind == "charged":
        return FEATURES if method == "paper" else AVAILABLE
    return SHOWER_FEATURES if method == "paper" else (*SHOWER_FEATURES, *DERIVED_FOR_SHOWERS)


def paper_recipe(kind: str) -> MlpRecipe:
    """Unscaled inputs, Table 2's null values, and the paper's rule for stopping."""
    hidden, learning_rate = PAPER_NETWORKS[kind]
    return MlpRecipe(
        hidden=hidden,
        learning_rate=learning_rate,
        batch_size=128,
        epochs=50,
        patience=5,
        min_delta=0.001,
        standardise=False,
        null_values=NULL_VALUES,
    )


def small_recipe(method: str, budget: TrainingBudget) -> Recipe:
    if method == "mlp":
        return _mlp((64, 32), 5e-3, budget.epochs)
    return _bdt(5, 0.3, budget.rounds, budget.bins)


def draw(trial: Trial, method: str, budget: TrainingBudget) -> Recipe:
    """From Tables 5 and 6. Layers may be wider than Table 5's 400, as the paper's best neutral model is."""
    if method == "mlp":
        layers = trial.suggest_int("layers", 1, 3)
        hidden = tuple(trial.suggest_int(f"neurons_{layer}", 25, 500, log=True) for layer in range(layers))
        return _mlp(hidden, trial.suggest_float("learning_rate", 1e-4, 1e-2, log=True), budget.search_steps)
    depth, learning_rate = trial.suggest_int("depth", 3, 15), trial.suggest_float("learning_rate", 1e-3, 0.3)
    return _bdt(depth, learning_rate, budget.search_steps, budget.bins).model_copy(update={"rounds_per_step": 1})


def at_full_length(recipe: Recipe, budget: TrainingBudget) -> Recipe:
    if isinstance(recipe, MlpRecipe):
        return _mlp(recipe.hidden, recipe.learning_rate, budget.epochs)
    return _bdt(recipe.depth, recipe.learning_rate, budget.rounds, budget.bins)


def _mlp(hidden: tuple[int, ...], learning_rate: float, epochs: int) -> MlpRecipe:
    return MlpRecipe(
        hidden=hidden, learning_rate=learning_rate, schedule="cosine", epochs=epochs, patience=10, logarithms=LOGARITHMS
    )


def _bdt(depth: int, learning_rate: float, rounds: int, bins: int) -> BdtRecipe:
    return BdtRecipe(
        depth=depth,
        learning_rate=learning_rate,
        rounds=rounds,
        tree_method="approx",
        max_bin=bins,
        rounds_per_step=2,
        patience=5,
    )
