"""The chapters that the study adds to those of a GlueX run."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d

from flesim.experiments.gluex.report import SYMBOLS, TITLES, accuracies, in_percent
from flesim.stream.data.gluex import KINDS
from flesim.training.explain import Explanation
from flesim.views import plots
from flesim.views.blocks import Block, Cell, Chapter, Facts, Plot, Table, Text

if TYPE_CHECKING:
    from flesim.studies.pid.evaluation import Evaluation
    from flesim.studies.pid.explanation import Explanations


def energy_loss(evaluation: Evaluation) -> Chapter:
    rows = evaluation.test.of_kind("charged").true_hypotheses().rows
    p_edges, dedx_edges = np.linspace(0.1, 1.1, 101), np.linspace(0, 14, 101)
    counts = np.histogram2d(rows.p, 1e6 * rows["dEdxCDC"], (p_edges, dedx_edges))[0]
    blocks: list[Block] = [
        plots.heat_map(
            p_edges,
            dedx_edges,
            counts,
            log_z=True,
            z_label="Tracks",
            overlays=[plots.Curve(f"f{n}", p_edges, 1e6 * curve.at(p_edges)) for n, curve in enumerate(curves, 1)],
            x_label="p, GeV/c",
            y_label="dE/dx in the CDC, keV/cm",
            caption=TITLES[method],
        )
        for method, curves in evaluation.curves.items()
    ]
    bands = [
        [band["species"], band["p"], f"{band['kev_per_cm']:.2f}", f"{band['paper']:.2f}", in_percent(band["width"])]
        for band in evaluation.bands()
    ]
    columns = ["Band", "p, GeV/c", "Median, keV/cm", "The paper's plots", "Width, %"]
    constants: list[list[Cell]] = [
        [f"{TITLES[method]}: f{n}", *curve]
        for method, curves in evaluation.curves.items()
        for n, curve in enumerate(curves, 1)
    ]
    blocks += [Table(columns, bands), Table(["exp(a p + b) + c", "a, c/GeV", "b", "c, GeV/cm"], constants)]
    return Chapter("Energy loss", blocks)


def training(evaluation: Evaluation) -> Chapter:
    """From the models' cards: their recipes, learning curves and Hyperband's trials."""
    curves: list[Block] = []
    searches: list[Block] = []
    details: list[Block] = []
    for kind in KINDS:
        series = []
        for method, identifier in evaluation.identifiers.items():
            if model := getattr(identifier, kind):
                title, card = f"{TITLES[method]}, {kind}", model.card
                history, trials = card.figures.get("history", []), card.figures.get("trials", [])
                series.append(plots.Curve(TITLES[method], np.arange(1, len(history) + 1), history))
                if trials:
                    searches.append(_trials(title, trials))
                recipe = {name: str(value) for name, value in card.recipe.items() if name != "null_values"}
                details.append(Facts({"data": card.data, "command": card.command, **recipe}, title, folded=True))
        if series:
            x_label, y_label = "Epoch, or pair of boosting rounds", "Validation events identified correctly"
            curves.append(plots.curves(series, caption=kind.capitalize(), x_label=x_label, y_label=y_label))
    return Chapter("Training", [*curves, *searches, *details])


def _trials(title: str, trials: list[dict[str, Any]]) -> Table:
    rows: list[list[Cell]] = [
        [
            "–".join(map(str, trial["hidden"])) if "hidden" in trial else f"depth {trial['depth']}",
            trial["learning_rate"],
            trial["steps"],
            in_percent(trial["accuracy"]),
            "pruned" if trial["pruned"] else "",
        ]
        for trial in sorted(trials, key=lambda trial: (trial["pruned"], -trial["accuracy"]))
    ]
    return Table([title, "Learning rate", "Steps", "Accuracy, %", ""], rows, "Hyperband's trials, the winner first.")


def shap(explanations: Explanations) -> Chapter:
    from flesim.studies.pid.explanation import top_features

    error = max(each.error for both in explanations.values() for each in both.values())
    blocks: list[Block] = [
        Text(
            "For test rows of each class: what its five weightiest features add to the model's raw output for that "
            f"class. Colours show the feature's own value. The values add up to the output to within {error:.1g}."
        )
    ]
    for name, both in explanations.items():
        top = top_features(both)
        blocks += [violins(each, top, f"{SYMBOLS[name]}, {TITLES[method]}") for method, each in both.items()]
    return Chapter("SHAP values", blocks)


def of_evaluation(evaluation: Evaluation) -> list[Chapter]:
    chapters = accuracies(evaluation.scores, evaluation.simulated)
    if evaluation.test.rows.charged.any():
        chapters.append(energy_loss(evaluation))
    return [*chapters, training(evaluation)]


COLOURS = ("#2166ac", "#92c5de", "#f4a582", "#b2182b", "#a0a0a0")
LABELS = ("lowest", "low", "high", "highest", "missing")
LINEAR_WITHIN, BINS = 0.3, 70


def layers_of(values: NDArray[Any]) -> NDArray[np.int64]:
    """A place in LABELS: the quartile of each value's rank, with ties sharing their middle rank."""
    present = np.sort(values[~np.isnan(values)])
    rank = (np.searchsorted(present, values, "left") + np.searchsorted(present, values, "right")) / 2
    quartile = np.minimum(4 * rank // max(len(present), 1), 3).astype(np.int64)
    return np.where(np.isnan(values), LABELS.index("missing"), quartile)


def violins(explanation: Explanation, names: Sequence[str], caption: str) -> Plot:
    columns = [explanation.features.index(name) for name in names]
    reach = 1.5 * max(float(np.abs(explanation.values[:, columns]).max()), LINEAR_WITHIN)

    def draw(axes: Axes) -> None:
        axes.set_xscale("symlog", linthresh=LINEAR_WITHIN)
        scale = axes.xaxis.get_transform()
        evenly = np.linspace(-1, 1, BINS + 1) * scale.transform(np.array([reach]))[0]
        edges, centres = (scale.inverted().transform(x) for x in (evenly, (evenly[1:] + evenly[:-1]) / 2))
        for place, column in enumerate(columns):
            layers, values = layers_of(explanation.inputs[:, column]), explanation.values[:, column]
            counts = np.array([np.histogram(values[layers == layer], edges)[0] for layer in range(len(LABELS))])
            widths = gaussian_filter1d(counts.astype(float), 1.0, axis=1).cumsum(axis=0)
            widths *= 0.45 / widths.max()
            for layer in reversed(range(len(LABELS))):
                label = None if place else LABELS[layer]
                half = widths[layer]
                axes.fill_between(centres, place - half, place + half, color=COLOURS[layer], linewidth=0, label=label)
        axes.axvline(0, color="#5b6675", linewidth=0.6)
        axes.set_yticks(range(len(names)), names)
        axes.invert_yaxis()

    return plots.custom(draw, caption=caption, x_label="SHAP value", x_range=(-reach, reach), height=3.0)
