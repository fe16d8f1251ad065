"""GlueX's chapters of a report: accuracies, verdicts and the event selection."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flesim.experiments.gluex.scores import PAPER_ACCURACY, PAPER_MEAN, PAPER_NO_ID, PAPER_SELECTION, Scores
from flesim.stream.data.gluex import CLASSES, KINDS, NO_ID, SPECIES, VERDICTS
from flesim.views import plots
from flesim.views.blocks import Block, Cell, Chapter, KeyFigure, KeyFigures, Table, Text

SYMBOLS = {species.name: species.symbol for species in SPECIES} | {"pi+": "π⁺|μ⁺", "pi-": "π⁻|μ⁻", "no_id": "no ID"}
TITLES = {
    "cuts": "Cuts",
    "cuts_fitted": "Cuts, fitted curves",
    "paper": "MLP as written",
    "mlp": "MLP",
    "bdt": "BDT",
    "model": "Model",
}
NOT_THE_PAPERS = (
    "These accuracies are on flesim's own simulation. They neither reproduce nor beat the paper's, which come from "
    "the full GlueX simulation and reconstruction. What carries over is the method."
)


def in_percent(share: float | None) -> Cell:
    return None if share is None else f"{100 * share:.1f}"


def accuracies(scores: Mapping[str, Scores], simulated: bool) -> list[Chapter]:
    """The mean accuracies, then a chapter for each kind of particle."""
    judged = {kind: {method: each for method, each in scores.items() if kind in each.kinds} for kind in KINDS}
    figures = [
        KeyFigure(
            f"{TITLES[method]}, {kind}",
            f"{in_percent(each.mean_accuracy(kind))}%",
            f"the paper: {in_percent(PAPER_MEAN[kind][method])}%" if method in PAPER_MEAN[kind] else "",
        )
        for kind, methods in judged.items()
        for method, each in methods.items()
    ]
    opening: list[Block] = [Text(NOT_THE_PAPERS, warning=True)] if simulated else []
    kinds = [_kind(kind, methods) for kind, methods in judged.items() if methods]
    return [Chapter("Mean accuracy", [*opening, KeyFigures(figures)]), *kinds]


def _kind(kind: str, scores: Mapping[str, Scores]) -> Chapter:
    names = KINDS[kind]
    symbols, places = [SYMBOLS[name] for name in names], [CLASSES.index(name) for name in names]

    def row(title: str, shares: Mapping[str, float | None]) -> list[Cell]:
        return [title, *(in_percent(shares.get(name)) for name in names)]

    correct: list[list[Cell]] = []
    for method, each in scores.items():
        correct.append([*row(TITLES[method], each.accuracy), in_percent(each.mean_accuracy(kind))])
        if method in PAPER_MEAN[kind]:
            theirs = row(f"{TITLES[method]} in the paper", PAPER_ACCURACY[method])
            correct.append([*theirs, in_percent(PAPER_MEAN[kind][method])])
    no_id = [row(TITLES[method], each.no_id) for method, each in scores.items()]
    if "cuts" in scores:
        no_id.insert(list(scores).index("cuts") + 1, row("Cuts in the paper", PAPER_NO_ID))
    blocks: list[Block] = [
        Table(["Correct, %", *symbols, "Mean"], correct, "An event with no ID counts as wrong."),
        Table(["No ID, %", *symbols], no_id),
        Table(
            ["Purity, %", *symbols],
            [row(TITLES[method], each.purity) for method, each in scores.items()],
            "In the paper's sense: correct, out of the events of that class that got an ID.",
        ),
        Table(
            ["Precision, %", *symbols],
            [row(TITLES[method], each.precision) for method, each in scores.items()],
            "Correct, out of all events identified as that class, for this sample's mix of species.",
        ),
    ]
    for method, each in scores.items():
        counts, labels = each.confusion[np.ix_(places, [*places, NO_ID])], [*symbols, SYMBOLS["no_id"]]
        caption = f"{TITLES[method]}: {counts.sum():,} events"
        blocks.append(plots.confusion(counts, labels, caption=caption, x_label="Identified", y_label="Generated"))
    return Chapter(f"{kind.capitalize()} particles", blocks)


def verdicts(counts: NDArray[Any]) -> Chapter:
    return Chapter("Verdicts", [plots.bars([SYMBOLS[name] for name in VERDICTS], {"": counts}, x_label="Particles")])


def selection(counts: NDArray[np.int64]) -> Chapter:
    return Chapter("Event selection", [selection_table(counts)])


def selection_table(counts: NDArray[np.int64]) -> Table:
    """`counts` is [SPECIES, SELECTION]."""
    rows: list[list[Cell]] = [
        [species.symbol, int(ours.sum()), *(f"{ours[i] / ours.sum():.3f} ({theirs[i]:.3f})" for i in (1, 2, 3, 0))]
        for species, ours, theirs in zip(SPECIES, counts, PAPER_SELECTION, strict=True)
        if ours.any()
    ]
    columns = ["Particle", "Fired", "Undetected", "Multiple particles", "Multiple vertices", "Accepted"]
    return Table(columns, rows, "Shares of those fired, with the paper's in brackets.")
