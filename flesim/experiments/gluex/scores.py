"""What the paper reads off a confusion matrix, and its own figures."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flesim.stream.data.gluex import CHARGED_CLASSES, CLASSES, KINDS, NO_ID, VERDICTS

PAPER_ACCURACY = {
    "cuts": dict(zip(CHARGED_CLASSES, (0.943, 0.635, 0.576, 0.822, 0.838, 0.838, 0.625, 0.625), strict=True)),
    "mlp": dict(zip(CLASSES, (0.977, 0.944, 0.833, 0.877, 0.965, 0.948, 0.928, 0.928, 0.992, 0.81, 0.86), strict=True)),
    "bdt": {"K+": 0.915, "K-": 0.855, "gamma": 0.99, "KL": 0.831, "n": 0.93},
}
"""Those that its text gives, or that follow from the differences that it quotes."""
PAPER_MEAN = {"charged": {"cuts": 0.738, "mlp": 0.925, "bdt": 0.944}, "neutral": {"mlp": 0.887, "bdt": 0.917}}
PAPER_NO_ID = dict(zip(CHARGED_CLASSES, (0.05, 0.31, 0.25, 0.09, 0.12, 0.12, 0.17, 0.17), strict=True))
PAPER_SELECTION = (
    (0.352, 0.637, 0.011, 0.000),
    (0.331, 0.295, 0.374, 0.000),
    (0.155, 0.057, 0.011, 0.777),
    (0.357, 0.328, 0.031, 0.285),
    (0.443, 0.375, 0.024, 0.159),
    (0.549, 0.422, 0.026, 0.003),
    (0.401, 0.210, 0.022, 0.366),
    (0.476, 0.366, 0.027, 0.131),
    (0.521, 0.452, 0.027, 0.000),
    (0.522, 0.452, 0.026, 0.000),
    (0.698, 0.249, 0.053, 0.000),
    (0.217, 0.422, 0.108, 0.253),
    (0.142, 0.844, 0.014, 0.000),
)
"""Its Table 1, as [SPECIES, SELECTION]."""

Shares = dict[str, float | None]


@dataclass(frozen=True)
class Scores:
    """Each share is given for the classes that have events, and is None where it has no denominator."""

    confusion: NDArray[np.int64]
    """Events, as [CLASSES, VERDICTS]."""

    @property
    def events(self) -> NDArray[np.int64]:
        return np.asarray(self.confusion.sum(axis=1))

    @property
    def kinds(self) -> list[str]:
        """Those that have events."""
        return [kind for kind in KINDS if self.mean_accuracy(kind) is not None]

    @property
    def accuracy(self) -> Shares:
        return self._shares(self.confusion.diagonal(), self.events)

    @property
    def no_id(self) -> Shares:
        return self._shares(self.confusion[:, NO_ID], self.events)

    @property
    def purity(self) -> Shares:
        """In the paper's sense: correct, out of the events of that class that got an ID."""
        return self._shares(self.confusion.diagonal(), self.events - self.confusion[:, NO_ID])

    @property
    def precision(self) -> Shares:
        """Correct, out of all events identified as that class. It depends on the sample's mix."""
        return self._shares(self.confusion.diagonal(), self.confusion.sum(axis=0))

    def mean_accuracy(self, kind: str) -> float | None:
        """Each class counts once, however many events it has."""
        shares = [share for name, share in self.accuracy.items() if name in KINDS[kind] and share is not None]
        return sum(shares) / len(shares) if shares else None

    def summary(self) -> dict[str, Any]:
        return {
            "mean_accuracy": {kind: self.mean_accuracy(kind) for kind in self.kinds},
            **{name: getattr(self, name) for name in ("accuracy", "no_id", "purity", "precision")},
            "confusion": {"generated": CLASSES, "identified": VERDICTS, "events": self.confusion.tolist()},
        }

    def _shares(self, parts: NDArray[np.int64], wholes: NDArray[np.int64]) -> Shares:
        return {
            CLASSES[place]: float(parts[place] / wholes[place]) if wholes[place] else None
            for place in np.flatnonzero(self.events)
        }
