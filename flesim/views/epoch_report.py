"""The chapter of a run's report on its epochs, for any experiment."""

from collections.abc import Mapping, Sequence
from typing import Any

from flesim.consumers.selector.status import EpochFlow
from flesim.views.blocks import Block, Cell, Chapter, Table, Text
from flesim.views.changes import describe_change
from flesim.views.units import number, si


def epochs_chapter(epochs: Sequence[EpochFlow]) -> Chapter:
    counted = [epoch for epoch in epochs if any(epoch["slices"].values())]
    labels = list(dict.fromkeys(label for epoch in counted for label in epoch["headlines"]))
    blocks: list[Block] = [
        Text("The run was changed as it went. The other chapters add up all epochs, and show a line as it last was."),
        Table(
            ["Epoch", "Change", "First slice", "From, s"],
            [[epoch["number"], describe_change(epoch), epoch["first_slice"], epoch["begun_s"]] for epoch in epochs],
            "The stream's clock stands still during a pause.",
        ),
        Table(
            ["Epoch", "Processed", "Dropped", "Rate", "Requested", "Events kept", *labels],
            [[*_flow(epoch), *map(epoch["headlines"].get, labels)] for epoch in counted],
            "The epochs that had slices.",
        ),
    ]
    if lines := [row for epoch in counted for row in _lines(epoch)]:
        caption = "Events that passed the line's cuts, that also won its prescale, and that it kept."
        blocks.append(Table(["Line", "Epoch", "Prescale", "Stores", "Passed", "Fired", "Kept"], sorted(lines), caption))
    return Chapter("Epochs", blocks)


def _flow(epoch: EpochFlow) -> list[Cell]:
    requested, collisions = epoch["rate_hz"]["requested"], epoch["collisions"]
    rates = [si(epoch["rate_hz"]["processed"] or None, "Hz"), "max" if requested is None else si(requested, "Hz")]
    return [epoch["number"], collisions["processed"], collisions["dropped"], *rates, epoch["events"]["kept"]]


def _lines(epoch: Mapping[str, Any]) -> list[list[Cell]]:
    """Of an experiment that has a menu."""
    menu, rows = epoch["settings"].get("lines"), []
    for name, line in menu.items() if isinstance(menu, dict) else ():
        match line, epoch.get("lines", {}).get(name):
            case {"prescale": prescale, "store": store}, {"passed": passed, "inclusive": fired, "kept": kept}:
                rows.append([name, epoch["number"], number(prescale), store, passed, fired, kept])
    return rows
