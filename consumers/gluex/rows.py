"""Hypothesis rows as columns, grouped by event."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from flesim.stream.data.columns import ReadColumns
from flesim.stream.data.gluex import NO_ID, ROWS, class_of
from flesim.stream.errors import BadInput


@dataclass(frozen=True)
class Verdicts:
    """A value per event."""

    identified: NDArray[np.int64]
    """A place in VERDICTS."""
    confidence: NDArray[np.float32]
    row: NDArray[np.int64]
    """The hypothesis that won; the event's first if none did."""


@dataclass(frozen=True)
class HypothesisRows:
    columns: ReadColumns
    """Those of ROWS, and nothing of the truth."""

    @classmethod
    def of(cls, table: pa.Table | pa.RecordBatch) -> HypothesisRows:
        for field in ROWS:
            if field.name not in table.schema.names or table.schema.field(field.name).type != field.type:
                raise BadInput(f"GlueX rows need a column {field.name} of type {field.type}")
            if table[field.name].null_count:
                raise BadInput(f"the column {field.name} has nulls; a missing feature is NaN")
        rows = cls({name: np.asarray(table[name]) for name in ROWS.names})
        if np.any(np.diff(rows["event"]) < 0):
            raise BadInput("GlueX rows must be in order of event")
        return rows

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.columns[name]

    def __len__(self) -> int:
        return len(self["event"])

    def take(self, chosen: NDArray[Any] | slice) -> HypothesisRows:
        return HypothesisRows({name: column[chosen] for name, column in self.columns.items()})

    @cached_property
    def starts(self) -> NDArray[np.int64]:
        """Each event's first row."""
        return np.flatnonzero(np.diff(self["event"], prepend=self["event"][:1] - 1))

    @cached_property
    def sizes(self) -> NDArray[np.int64]:
        return np.diff(self.starts, append=len(self))

    @cached_property
    def hypothesis(self) -> NDArray[np.int64]:
        """As a place in CLASSES; NO_ID for a lone shower."""
        return class_of(self["hypothesis"])

    @cached_property
    def charged(self) -> NDArray[np.bool_]:
        return np.asarray(self["hypothesis"] != 0)

    @cached_property
    def p(self) -> NDArray[np.float32]:
        return np.asarray(np.sqrt(self["px"] ** 2 + self["py"] ** 2 + self["pz"] ** 2))

    def elect(self, claims: NDArray[np.int64], merit: NDArray[Any], confidence: NDArray[Any] | float = 1.0) -> Verdicts:
        """For each event, the class that its best row claims. A row that claims NO_ID does not stand."""
        merit = np.where(claims == NO_ID, -np.inf, merit)
        best = np.repeat(np.maximum.reduceat(merit, self.starts), self.sizes)
        winners = np.minimum.reduceat(np.where(merit == best, np.arange(len(self)), len(self)), self.starts)
        return Verdicts(claims[winners], np.where(claims == NO_ID, 0, confidence)[winners].astype(np.float32), winners)
