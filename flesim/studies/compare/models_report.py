"""A comparison of models as people read it: report.html, results.json, and its main table."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from flesim.analysis.values import UNKNOWN, Measured
from flesim.experiments.cbm.figures import shown
from flesim.stream.data.channels import CHANNELS, bin_width, mass_edges, peak_half_width
from flesim.studies.compare.models import ROC_SHARES, SHARES, STANDARD, Figures, ModelComparison
from flesim.views import plots
from flesim.views.blocks import Block, Cell, Chapter, Facts, Plot, Table, Text
from flesim.views.page import write_report
from flesim.views.run_report import settings_chapter
from flesim.views.units import number

FEW = 20
"""Background candidates, below which a comparison is mostly chance."""
AXIS_LABELS = {"mass": "Mass, GeV", "pt": "pT, GeV/c", "rapidity": "Rapidity, in the laboratory"}


def write_models_report(comparison: ModelComparison, folder: Path) -> Path:
    chapters = [
        Chapter("At equal signal", _equal_signal(comparison)),
        Chapter("At their own thresholds", [_own_table(comparison), _spectrum(comparison, background=False)]),
        Chapter("Carving of the mass", _carving(comparison)),
        Chapter("Efficiency", [_binned(comparison, axis, "Signal kept, %") for axis in ("pt", "rapidity")]),
        Chapter("The models", _cards(comparison)),
        settings_chapter(comparison.asked),
    ]
    subtitle = f"On the same {comparison.collisions:,} collisions, of seed {comparison.settings.seed}"
    title = f"{CHANNELS[comparison.channel].symbol} models compared"
    return write_report(folder, title, chapters, subtitle=subtitle, results=comparison.results())


def figures_table(comparison: ModelComparison) -> pa.Table:
    """At the standard cuts' signal, with a row for those cuts first."""
    rows = []
    for name, figures in _at_equal_signal(comparison).items():
        row: dict[str, object] = {"model": name, "threshold": comparison.equal_thresholds.get(name)}
        for key in ("signal", "background", "signal_to_background", "carving"):
            row[key], row[f"{key}_error"] = figures.get(key) or (None, None)
        auc = None if name == STANDARD else comparison.auc(name)
        rows.append(row | {"auc": auc, "cost_ns": comparison.cost_ns.get(name)})
    schema = pa.schema((key, pa.string() if key == "model" else pa.float64()) for key in rows[0])
    return pa.Table.from_pylist(rows, schema)


def main_table(comparison: ModelComparison) -> Table:
    rows: list[list[Cell]] = [
        [
            name,
            number(comparison.equal_thresholds.get(name), 5),
            *(_count(figures.get(key)) for key in ("signal", "background")),
            *(shown(figures.get(key)) for key in ("signal_to_background", "carving")),
            None if name == STANDARD else number(comparison.auc(name), 5),
            number(comparison.cost_ns.get(name), 3),
        ]
        for name, figures in _at_equal_signal(comparison).items()
    ]
    caption = (
        f"Within ±{1e3 * peak_half_width(comparison.channel):g} MeV of the table mass, with each threshold set to keep "
        "the standard cuts' signal. A carving of 1 leaves the background's shape alone. The cost is CPU time for a "
        "candidate, with its inputs."
    )
    return Table(["Model", "Threshold", "Signal", "Background", "S/B", "Carving", "AUC", "Cost, ns"], rows, caption)


def too_few(comparison: ModelComparison) -> str | None:
    least = min(int(np.sum(accepted & comparison.background)) for accepted in comparison.equal.values())
    if least >= FEW:
        return None
    return f"The best selection leaves a background of only {least} in the peak: take more collisions."


def _at_equal_signal(comparison: ModelComparison) -> dict[str, Figures]:
    equal = comparison.equal
    return {name: comparison.figures(equal[name]) if name in equal else {} for name in comparison.own}


def _count(count: Measured | None) -> str:
    """Weighted counts need their error. A plain count's is its root."""
    return number(int(count.value)) if count and np.isclose(count.error**2, count.value) else shown(count)


def _colour(comparison: ModelComparison, name: str) -> str:
    return plots.GUIDE if name == STANDARD else plots.COLOURS[list(comparison.entrants).index(name)]


def _columns(figures: Sequence[Measured | None]) -> np.ndarray:
    """A row of values and a row of errors."""
    return np.transpose([figure or UNKNOWN for figure in figures])


def _equal_signal(comparison: ModelComparison) -> list[Block]:
    rows: list[list[Cell]] = [
        [name, *map(_count, comparison.backgrounds(name, SHARES))] for name in comparison.entrants
    ]
    total = comparison.count(comparison.background)
    by_share = Table(
        ["Model", *(f"At {share:.0%} of the signal" for share in SHARES)],
        rows,
        f"Background in the peak. The finder gives {_count(total)} there, and a signal of "
        f"{_count(comparison.count(comparison.signal))}.",
    )
    series = []
    for name in comparison.entrants:
        value, error = 100 * _columns(
            [left and left.out_of(total) for left in comparison.backgrounds(name, [*ROC_SHARES])]
        )
        series.append(plots.Curve(name, 100 * ROC_SHARES, value, error, colour=_colour(comparison, name)))
    cuts = _columns(
        [comparison.fraction(comparison.own[STANDARD], rows) for rows in (comparison.signal, comparison.background)]
    )
    series.append(plots.Curve(STANDARD, 100 * cuts[0, :1], 100 * cuts[0, 1:], style="points", colour=plots.GUIDE))
    roc = plots.curves(
        series,
        x_label="Signal kept, %",
        y_label="Background kept, %",
        log_y=True,
        x_range=(min(50.0, np.nan_to_num(100 * cuts[0, 0]) - 5), 100),
        y_range=(30 / max(int(comparison.background.sum()), 1), 100),
        caption="ROC, in the peak: lower is better. A curve begins where the first background passes.",
    )
    warning = too_few(comparison)
    return [*([Text(warning, warning=True)] if warning else []), main_table(comparison), by_share, roc]


def _own_table(comparison: ModelComparison) -> Table:
    rows: list[list[Cell]] = []
    for name, accepted in comparison.own.items():
        figures, entrant = comparison.figures(accepted), comparison.entrants.get(name)
        rows.append(
            [
                name,
                number(entrant.scorer.threshold if entrant else None, 5),
                shown(figures["efficiency"], 100),
                *(_count(figures[key]) for key in ("signal", "background")),
                *(shown(figures[key]) for key in ("signal_to_background", "carving")),
            ]
        )
    return Table(["Model", "Threshold", "Signal kept, %", "Signal", "Background", "S/B", "Carving"], rows)


def _spectrum(comparison: ModelComparison, background: bool) -> Plot:
    channel, candidates = comparison.channel, comparison.candidates
    step = 2 if background else 1
    edges, mass, half = mass_edges(channel)[step - 1 :: step], CHANNELS[channel].mass, peak_half_width(channel)
    chosen = (
        {name: rows & comparison.untrue for name, rows in comparison.equal.items()} if background else comparison.own
    )
    counts = {
        name: np.histogram(candidates["mass"][rows], edges, weights=candidates["weight"][rows])[0]
        for name, rows in chosen.items()
    }
    return plots.spectrum(
        edges,
        counts,
        colours=[_colour(comparison, name) for name in counts],
        window=(mass - half, mass + half),
        x_label=AXIS_LABELS["mass"],
        y_label=f"Candidates per {1e3 * step * bin_width(channel):g} MeV",
        log_y=True,
        caption=("The true background, at equal signal." if background else "All that each accepts.")
        + " The peak window is shaded.",
    )


def _carving(comparison: ModelComparison) -> list[Block]:
    text = (
        "A model that knows the mass accepts more background in the peak than beside it, and so makes a peak of its "
        "own. Carving is the share of the true background that it accepts in the peak, over that in the sidebands."
    )
    return [Text(text), _spectrum(comparison, background=True), _binned(comparison, "mass", "Background kept, %")]


def _binned(comparison: ModelComparison, axis: str, y_label: str) -> Plot:
    edges, series, is_mass = comparison.edges[axis], [], axis == "mass"
    for name, accepted in comparison.equal.items():
        value, error = 100 * _columns(comparison.by_bin(accepted, axis))
        series.append(
            plots.Curve(name, (edges[1:] + edges[:-1]) / 2, value, error, "joined", _colour(comparison, name))
        )
    caption = f"Of the finder's {'true background' if is_mass else 'signal in the peak'}, at equal signal."
    return plots.curves(
        series,
        x_label=AXIS_LABELS[axis],
        y_label=y_label,
        log_y=is_mass,
        y_range=(None, None) if is_mass else (0, 102),
        caption=caption,
    )


def _cards(comparison: ModelComparison) -> list[Block]:
    return [
        Facts(
            {
                "Hash of the file": entrant.file_hash,
                "Features": ", ".join(model.features),
                "Trained on": model.card.data or None,
            },
            name,
        )
        for name, entrant in comparison.entrants.items()
        if (model := entrant.scorer.model)
    ]
