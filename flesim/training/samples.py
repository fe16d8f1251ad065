"""Labelled rows to learn from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flesim.stream.errors import BadInput


@dataclass(frozen=True)
class Samples:
    columns: Mapping[str, NDArray[Any]]
    """The features, in order. NaN is a missing value."""
    labels: NDArray[Any]
    """Indices into `classes`."""
    classes: tuple[str, ...]
    weights: NDArray[Any] | None = None
    groups: NDArray[Any] | None = None
    """The event of each row. A split never parts a group."""
    nuisance: NDArray[Any] | None = None
    """For decorrelation: a bin of the variable that the score must not depend on, or −1 to leave the row out of it."""

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def features(self) -> tuple[str, ...]:
        return tuple(self.columns)

    def matrix(self) -> NDArray[np.float32]:
        """(rows, features)"""
        return np.stack(list(self.columns.values()), axis=1, dtype=np.float32)

    def unit_weights(self) -> NDArray[np.float32]:
        """The weights, with a mean of one."""
        if self.weights is None:
            return np.ones(len(self), np.float32)
        return np.asarray(self.weights / self.weights.mean(dtype=np.float64), np.float32)

    def with_features(self, names: Iterable[str]) -> Samples:
        return replace(self, columns={name: self.columns[name] for name in names})

    def take(self, rows: NDArray[Any] | slice) -> Samples:
        extras = (None if extra is None else extra[rows] for extra in (self.weights, self.groups, self.nuisance))
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Samples(columns, self.labels[rows], self.classes, *extras)

    def split(self, validation_fraction: float, seed: int) -> tuple[Samples, Samples]:
        apart = held_out(np.arange(len(self)) if self.groups is None else self.groups, validation_fraction, seed)
        return self.take(~apart), self.take(apart)

    def balanced(self, seed: int, size: int | None = None) -> Samples:
        return self.take(self.balanced_rows(seed, size))

    def balanced_rows(self, seed: int, size: int | None = None) -> NDArray[np.int64]:
        """As many rows of each class as the rarest has, and at most `size` in all."""
        members = [np.flatnonzero(self.labels == label) for label in range(len(self.classes))]
        each = min(min(map(len, members)), (size or len(self)) // len(members))
        generator = np.random.default_rng(seed)
        return np.sort(np.concatenate([generator.choice(rows, each, replace=False) for rows in members]))


def held_out(groups: NDArray[Any], fraction: float, seed: int) -> NDArray[np.bool_]:
    """Marks the rows of a random `fraction` of the groups."""
    distinct, group_of_row = np.unique(groups, return_inverse=True)
    chosen = np.random.default_rng(seed).permutation(len(distinct)) < round(fraction * len(distinct))
    if chosen.all() or not chosen.any():
        raise BadInput(f"{len(distinct)} events are too few to split into training and validation")
    return chosen[group_of_row]
