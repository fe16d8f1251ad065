"""Fits a menu's thresholds and prescales into a budget of bytes or events."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from flesim.consumers.menu.lines import RECORD_BYTES, Line
from flesim.experiments.cbm.sample import Sample
from flesim.stream.errors import BadInput
from flesim.stream.settings import BYTES, HERTZ, quantity
from flesim.studies.scan.curves import LineCurve, RunningSum

FORMS = "a bandwidth (3GB/s), an event rate (50kHz), a share of the events (2%) or a reduction in bytes (300x)"

Of = Literal["bytes", "events"]
Per = Literal["second", "offered"]
_KINDS: list[tuple[dict[str, float], Of, Per]] = [
    ({f"{unit}/s": size for unit, size in BYTES.items()}, "bytes", "second"),
    (HERTZ, "events", "second"),
    ({"%": 0.01}, "events", "offered"),
    ({"x": 1.0}, "bytes", "offered"),
]


@dataclass(frozen=True)
class BandwidthBudget:
    text: str
    of: Of
    amount: float
    per: Per

    @classmethod
    def parse(cls, text: str) -> BandwidthBudget:
        if re.search(r"[kMGT]i?b/s", text):  # units ignore case, which would make bits eight times too many
            raise BadInput(f"--budget {text!r} reads as bits. Give a bandwidth in bytes, such as 3GB/s")
        for units, of, per in _KINDS:
            with suppress(ValueError):
                # A bare number fits every kind, so it is none of them.
                amount = quantity(units | {"": math.nan})(text)
                if isinstance(amount, float) and 0 < amount < math.inf:
                    return cls(text.strip(), of, 1 / amount if "x" in units else amount, per)
        raise BadInput(f"--budget {text!r} is not {FORMS}")

    def allowance(self, sample: Sample, beam_seconds: float) -> float:
        """Over the whole sample, less what the events past a limit take."""
        weight, whole = sample.events["weight"], sample.event_bytes
        in_bytes = sample.offered_bytes, weight * (whole + RECORD_BYTES)
        offered, stored = in_bytes if self.of == "bytes" else (weight.sum(), weight)
        left = self.amount * (beam_seconds if self.per == "second" else offered)
        left -= stored[sample.events["oversized"]].sum()
        if left <= 0:
            raise BadInput(f"the events past the finder's limits, which are always kept, use up all of {self.text}")
        return float(left)

    def cost(self, curve: LineCurve) -> RunningSum:
        return curve.bytes if self.of == "bytes" else curve.events


def fit_menu(
    lines: Mapping[str, Line],
    curves: Mapping[str, LineCurve],
    thresholds: Mapping[str, float],
    budget: BandwidthBudget,
    allowance: float,
) -> dict[str, Line]:
    """Lines with a `share` get that, and the others divide what is left. `thresholds` are those now in force.

    Each line is fitted as if it were alone, with a standard error to spare, so the menu's total is within the budget.
    """
    fitted, left = {name: line for name, line in lines.items() if line.store == "none"}, allowance
    storing = {name: line for name, line in lines.items() if name not in fitted}
    unshared = sum(line.share is None for line in storing.values())
    for name, line in sorted(storing.items(), key=lambda item: item[1].share is None):
        if line.share is None and left <= 0:
            raise BadInput(f"the other lines' shares leave nothing for the line {name!r}")
        cost = budget.cost(curves[name])
        fitted[name] = _fit(
            line, cost, thresholds[name], left / unshared if line.share is None else line.share * allowance
        )
        threshold = fitted[name].threshold
        left -= cost.at(thresholds[name] if threshold is None else threshold).value / fitted[name].prescale
        unshared -= line.share is None
    return {name: fitted[name] for name in lines}


def _fit(line: Line, cost: RunningSum, in_force: float, allowance: float) -> Line:
    if line.tune == "threshold" and line.at_least > 0:
        threshold = cost.lowest_within(allowance * line.prescale)
        if threshold is not None:
            return line.model_copy(update={"threshold": threshold})
    needed = max(sum(cost.at(in_force)) / allowance, 1.0)
    step = 10.0 ** (math.floor(math.log10(needed)) - 2)
    return line.model_copy(update={"prescale": float(f"{math.ceil(needed / step - 1e-9) * step:.3g}")})
