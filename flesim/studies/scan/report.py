"""A scan's folder: report.html, results.json and, with a budget, the settings that meet it."""

import math
from pathlib import Path

import numpy as np

from flesim.analysis.values import Measured
from flesim.consumers.menu.lines import Line
from flesim.experiments.cbm.figures import shown
from flesim.experiments.cbm.report import DENOMINATOR_NAMES
from flesim.experiments.cbm.settings import model_hash
from flesim.settings.schema import write_settings
from flesim.stream.data.channels import CHANNELS
from flesim.stream.data.columns import Array, Columns
from flesim.studies.scan.curves import EDGES, Efficiencies
from flesim.studies.scan.study import THRESHOLDS, Figures, Scan
from flesim.views import plots
from flesim.views.blocks import Block, Cell, Chapter, KeyFigure, KeyFigures, Plot, Table, Text
from flesim.views.menu_report import describe
from flesim.views.page import write_report
from flesim.views.units import number, si

FITTED = "fitted.toml"

HEADINGS = {
    "keep_rate": ("Events kept, %", 100),
    "rate_hz": ("Rate, kHz", 1e-3),
    "bytes_per_s": ("Output, MB/s", 1e-6),
    "reduction": ("Reduction in bytes", 1),
    "efficiency": ("Efficiency, %", 100),
    "purity": ("Purity, %", 100),
    "signal_to_background": ("S/B", 1),
    "significance": ("S/√(S+B)", 1),
}
_LOGARITHMIC = ("keep_rate", "bytes_per_s", "signal_to_background")
_RATES, _PHYSICS = tuple(HEADINGS)[:4], tuple(HEADINGS)[4:]
LEAST_DECAYS = 10
"""In a cell of an efficiency map."""


def write_scan(scan: Scan, folder: Path) -> Path:
    if scan.budget is not None:
        write_settings(scan.fitted_settings(), folder / FITTED)
    chapters = [_overview(scan), *(_line(scan, name) for name, line in scan.lines.items() if line.at_least)]
    names = {line.channel: scan.settings.model_names[line.channel] for line in scan.lines.values()}
    models = {channel: {"name": name, "hash": model_hash(channel, name)} for channel, name in names.items()}
    beam = f"{scan.sample.collisions:,} collisions, scaled to a beam of {si(scan.settings.simulation.beam.rate, 'Hz')}"
    subtitle = " · ".join(
        [beam, *(f"{CHANNELS[channel].symbol} model: {Path(name).name}" for channel, name in names.items())]
    )
    results = {"models": models, **scan.results()}
    return write_report(folder, "Threshold scan", chapters, subtitle=subtitle, results=results)


def _model(scan: Scan, line: Line) -> str:
    return Path(scan.settings.model_names[line.channel]).name


def _threshold(value: float) -> str:
    """To four digits of its distance from 0 or from 1. results.json has it in full."""
    return f"{value:.{3 + max(1, math.ceil(-math.log10(max(1 - value, 1e-5))))}g}"


def lines_table(scan: Scan, columns: tuple[str, ...], caption: str = "") -> Table:
    def cells(figures: Figures) -> list[Cell]:
        return [shown(figures.get(name), HEADINGS[name][1]) for name in columns]

    rows: list[list[Cell]] = [
        [name, _model(scan, line), _threshold(scan.threshold(line)), number(line.prescale), *cells(scan.figures(name))]
        for name, line in scan.lines.items()
    ]
    if len(rows) > 1 and scan.menu_figures.keys() & columns:
        rows.append(["Whole menu", "", "", "", *cells(scan.menu_figures)])
    return Table(["Line", "Model", "Threshold", "Prescale", *(HEADINGS[name][0] for name in columns)], rows, caption)


def _overview(scan: Scan) -> Chapter:
    figures = [
        KeyFigure(HEADINGS[name][0], shown(value, HEADINGS[name][1])) for name, value in scan.menu_figures.items()
    ]
    blocks: list[Block] = [
        KeyFigures(figures),
        lines_table(scan, _RATES, "Each line's own rates, after its prescale."),
        lines_table(
            scan,
            _PHYSICS,
            "Before the prescale. Efficiency is of the true decays that the finder found. The rest is in the peak.",
        ),
    ]
    if scan.budget is not None:
        blocks.append(Text(f"Fitted to a budget of {scan.budget.text}. {FITTED}, in this folder, runs this menu."))
    if any("truth" not in scan.sample.candidates[line.channel] for line in scan.lines.values()):
        blocks.append(Text("Without truth, the background is estimated from the sidebands or from rotated pairs."))
    curves = {name: _curve(scan, name) for name, line in scan.lines.items() if line.at_least}
    series = [
        plots.Curve(name, curve["reduction"][0], 100 * curve["efficiency"][0], 100 * curve["efficiency"][1])
        for name, curve in curves.items()
        if np.isfinite(curve["efficiency"][0] * curve["reduction"][0]).any()
    ]
    if series:
        caption = "Each line alone, with its prescale in the reduction, as its threshold moves."
        blocks.append(
            plots.curves(series, x_label="Reduction in bytes", y_label="Efficiency, %", log_x=True, caption=caption)
        )
    return Chapter("The menu", blocks)


def _curve(scan: Scan, name: str) -> dict[str, np.ndarray]:
    """For each figure, a row of values and a row of errors."""
    points = [scan.figures(name, threshold) for threshold in THRESHOLDS[1:]]
    return {key: np.transpose([point[key] or Measured(np.nan, np.nan) for point in points]) for key in HEADINGS}


def _line(scan: Scan, name: str) -> Chapter:
    line, curve, thresholds = scan.lines[name], _curve(scan, name), np.array(THRESHOLDS[1:])
    chosen = scan.threshold(line)
    blocks: list[Block] = [Text(f"Needs {describe(line)}. Stores the {line.store}. Model: {_model(scan, line)}.")]
    for key in ("keep_rate", "bytes_per_s", "efficiency", "purity", "signal_to_background", "significance"):
        label, factor = HEADINGS[key]
        values, errors = curve[key] * factor
        if (values > 0).any():
            series = [plots.Curve("", thresholds, values, errors)]
            marks = {_threshold(chosen): chosen} if 0 < chosen < 1 else {}
            log_y = key in _LOGARITHMIC
            blocks.append(
                plots.curves(series, x_label="Threshold", y_label=label, logit_x=True, log_y=log_y, marks=marks)
            )
    if name in scan.efficiencies:
        blocks += _efficiency_blocks(scan.efficiencies[name], scan.sample.decays[line.channel])
    return Chapter(f"Line {name}", blocks)


def _map(maps: Efficiencies, decays: Columns, denominator: str) -> Array:
    """In per cent. A cell of a few decays would show chance, and take the ends of the colour scale."""
    places = (decays[axis][decays.get(denominator, slice(None))] for axis in ("rapidity", "pt"))
    counts = np.histogramdd(tuple(places), [EDGES["rapidity"], EDGES["pt"]])[0]
    return np.where(counts >= LEAST_DECAYS, 100 * maps.by_rapidity_and_pt.value, np.nan)


def _efficiency_blocks(by_denominator: dict[str, Efficiencies], decays: Columns) -> list[Block]:
    cells = {DENOMINATOR_NAMES[whole]: _map(maps, decays, whole) for whole, maps in by_denominator.items()}
    highest = max(float(np.nanmax(values, initial=0)) for values in cells.values()) or 100
    named = {DENOMINATOR_NAMES[whole]: maps for whole, maps in by_denominator.items()}
    overall: list[list[Cell]] = [
        [label, shown(Measured(float(maps.overall.value), float(maps.overall.error)), 100)]
        for label, maps in named.items()
    ]
    figures: list[Plot] = [
        plots.heat_map(
            EDGES["rapidity"],
            EDGES["pt"],
            values,
            x_label="True rapidity, in the laboratory",
            y_label="True pT, GeV/c",
            z_label="Efficiency, %",
            z_range=(0, highest),
            caption=f"{label}. The maps share one scale, and a cell of fewer than {LEAST_DECAYS} decays is blank.",
        )
        for label, values in cells.items()
        if np.isfinite(values).any()
    ]
    centres = 50 * (EDGES["centrality"][1:] + EDGES["centrality"][:-1])
    series = [
        plots.Curve(label, centres, 100 * maps.by_centrality.value, 100 * maps.by_centrality.error, "joined")
        for label, maps in named.items()
        if np.isfinite(maps.by_centrality.value).any()
    ]
    if series:
        figures.append(plots.curves(series, x_label="Centrality, % (0 is head-on)", y_label="Efficiency, %"))
    return [Table(["Denominator", "Efficiency, %"], overall, "At the line's threshold, before its prescale."), *figures]
