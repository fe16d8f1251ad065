"""What to train, and for how long. A step is an MLP's epoch, or `rounds_per_step` rounds of boosting."""

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from flesim.stream.settings import Section


class _Stopping(Section):
    patience: PositiveInt | None = None
    """Stop after this many steps without a gain in the validation metric. None never stops early."""
    min_delta: float = Field(default=0.0, ge=0)
    """The least gain that counts."""


class MlpRecipe(_Stopping):
    """Trained with Adam (β₁ 0.9, β₂ 0.999, ε 10⁻⁸) on the cross-entropy of a softmax."""

    hidden: tuple[PositiveInt, ...] = Field(default=(64, 64), min_length=1)
    """Neurons in each hidden layer."""
    activation: Literal["relu", "leaky_relu"] = "relu"
    """The leaky one has a negative slope of 0.1."""
    learning_rate: PositiveFloat = 1e-3
    """Adam's α; with a schedule, its highest value."""
    schedule: Literal["constant", "cosine"] = "constant"
    """Cosine takes the learning rate to zero by the last epoch."""
    batch_size: PositiveInt = 512
    """Rows for each update."""
    epochs: PositiveInt = 30
    """Passes over the training rows, at most."""
    logarithms: tuple[str, ...] = ()
    """Features that span decades, and enter as their logarithm."""
    standardise: bool = True
    """Clip each input to its range in training, and scale it to mean 0 and width 1."""
    null_values: dict[str, float] = Field(default_factory=dict)
    """Stand-ins for missing values. Other features take their mean, and a flag if training saw them missing."""
    decorrelation: float = Field(default=0.0, ge=0)
    """Weight of the penalty on a signal probability that differs between the bins of the samples' `nuisance`."""

    @property
    def steps(self) -> int:
        return self.epochs


class BdtRecipe(_Stopping):
    depth: int = Field(default=6, ge=1, le=30)
    """Splits from the root to the deepest leaf."""
    learning_rate: PositiveFloat = 0.1
    """The shrinkage of each tree."""
    rounds: PositiveInt = 200
    """Rounds of boosting, at most. With more than two classes, each adds a tree per class."""
    tree_method: Literal["hist", "approx"] = "hist"
    """XGBoost's way to find splits."""
    min_child_weight: float = Field(default=1.0, ge=0)
    """The least sum of Hessians in a leaf."""
    subsample: float = Field(default=1.0, gt=0, le=1)
    """The share of rows that each tree sees."""
    max_bin: int = Field(default=256, ge=2)
    """Candidate cuts per feature."""
    rounds_per_step: PositiveInt = 10
    """Rounds between two looks at the validation rows."""

    @property
    def steps(self) -> int:
        return -(-self.rounds // self.rounds_per_step)


Recipe = MlpRecipe | BdtRecipe
