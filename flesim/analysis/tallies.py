"""A run's tallies as values with errors, and the menu's figures that follow from them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flesim.analysis.values import Measured
from flesim.consumers.menu.lines import Menu
from flesim.consumers.menu.tallies import COUNTS, FLOWS, VARIANCE
from flesim.stream.data.outcome import Counts, Tally


class TallySums:
    """A run's tallies, by name. `distinct` has them with each replayed collision counted once."""

    def __init__(self, tallies: Sequence[Tally], totals: Counts, distinct: Counts) -> None:
        self._tallies = {tally.name: tally for tally in tallies}
        self._totals, self._distinct = totals, distinct

    def __contains__(self, name: str) -> bool:
        return name in self._tallies and name in self._totals

    def values(self, name: str, *labels: str) -> NDArray[np.float64]:
        """What is left of a tally once its first axes are fixed at these labels."""
        return self._read(self._distinct if self._tallies[name].once else self._totals, name, labels)

    def get(self, name: str, *labels: str) -> Measured:
        """The sum of those values."""
        value, squares = float(self.values(name, *labels).sum()), name + VARIANCE
        variance = self.values(squares, *labels).sum() if squares in self else value * self._tallies[name].unit
        return Measured(value, math.sqrt(variance))

    def distinct(self, name: str, *labels: str) -> NDArray[np.float64]:
        """As `values`, with each replayed collision counted once."""
        return self._read(self._distinct, name, labels)

    def _read(self, counts: Counts, name: str, labels: tuple[str, ...]) -> NDArray[np.float64]:
        tally = self._tallies[name]
        table = np.reshape(counts[name], tally.shape) if name in counts else np.zeros(tally.shape)
        index = tuple(axis.index(label) for axis, label in zip(tally.labels.values(), labels, strict=False))
        return np.asarray(table[index] * tally.unit, np.float64)


def summarise_lines(menu: Menu, totals: TallySums, beam_seconds: float | None = None) -> dict[str, dict[str, Any]]:
    """summary.json's `lines`. With the beam time that the run covers, also rates as that beam would give them."""
    lines: dict[str, dict[str, Any]] = {}
    for name in menu.names:
        events = {count: totals.get("line_events", name, count) for count in COUNTS}
        size = totals.get("line_bytes", name)
        shared = {other: totals.get("line_overlap_events", name, other).amount for other in menu.names}
        lines[name] = {
            "kept": int(totals.values("line_kept_events", name)),
            **{count: figure.amount for count, figure in events.items()},
            "bytes": size.amount,
            "overlap": {other: count for other, count in shared.items() if other != name},
        }
        if beam_seconds:
            lines[name] |= {
                "inclusive_hz": events["inclusive"].times(1 / beam_seconds),
                "exclusive_hz": events["exclusive"].times(1 / beam_seconds),
                "bytes_per_s": size.times(1 / beam_seconds),
            }
    return lines


def reduction(totals: TallySums) -> Measured | None:
    """Bytes offered for each byte kept."""
    offered, kept = (totals.get("menu_bytes", flow) for flow in FLOWS)
    fraction = kept.out_of(offered)
    return None if fraction is None else Measured(1.0, 0.0).over(fraction)
