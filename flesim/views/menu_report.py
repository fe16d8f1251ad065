"""The trigger menu's chapter of a run's report, for any experiment."""

from collections.abc import Mapping

import numpy as np

from flesim.analysis.tallies import TallySums
from flesim.analysis.values import Measured
from flesim.consumers.menu.lines import Line, Menu
from flesim.views import plots
from flesim.views.blocks import Block, Cell, Chapter, Table
from flesim.views.units import number, with_error


def describe(line: Line) -> str:
    """A line's cuts, in a few words."""
    if line.at_least == 0:
        return "every event"
    cuts = [] if line.threshold is None else [f"score ≥ {line.threshold:.6g}"]
    cuts += [f"{column} {low:g} to {high:g}" for column, (low, high) in line.ranges.items()]
    return ", ".join([f"≥ {line.at_least} {line.channel}", *cuts])


def menu_chapter(
    menu: Menu,
    totals: TallySums,
    beam_seconds: float | None = None,
    more: Mapping[str, Mapping[str, Cell]] | None = None,
) -> Chapter:
    """With `beam_seconds`, rates are as the beam would give them. `more` adds columns, by heading and then by line."""
    more = more or {}
    rates, sizes = ("kHz", "MB/s") if beam_seconds else ("events", "MB")

    def scaled(figure: Measured, unit: float) -> Measured:
        return figure.times(1 / unit / (beam_seconds or 1))

    definitions: list[list[Cell]] = [
        [name, describe(line), number(line.prescale), line.store] for name, line in menu.lines.items()
    ]
    bandwidth = [scaled(totals.get("line_bytes", name), 1e6) for name in menu.names]
    rows: list[list[Cell]] = [
        [
            name,
            int(totals.values("line_kept_events", name)),
            *(
                with_error(*scaled(totals.get("line_events", name, count), 1e3 if beam_seconds else 1))
                for count in ("inclusive", "exclusive")
            ),
            with_error(*size),
            *(column.get(name) for column in more.values()),
        ]
        for name, size in zip(menu.names, bandwidth, strict=True)
    ]
    blocks: list[Block] = [
        Table(["Line", "Needs", "Prescale", "Stores"], definitions),
        Table(
            ["Line", "Kept", f"Inclusive, {rates}", f"Exclusive, {rates}", f"Stored, {sizes}", *more],
            rows,
            "Exclusive events are kept by no other line. Bytes are what the line would store if it were alone.",
        ),
    ]
    if len(menu.lines) > 1:
        values, errors = np.array(bandwidth).T
        overlap = totals.values("line_overlap_events")
        firing = np.flatnonzero(overlap.diagonal())
        names = [menu.names[place] for place in firing]
        blocks.append(plots.bars(menu.names, {"stored": values}, errors={"stored": errors}, x_label=f"Stored, {sizes}"))
        if len(firing) > 1:
            shared = (overlap[firing] / overlap.diagonal()[firing, None])[:, firing]
            caption = "Of the events that a row's line keeps, the part that a column's line keeps too."
            blocks.append(plots.matrix(shared, names, names, caption=caption))
    return Chapter("Trigger menu", blocks)
