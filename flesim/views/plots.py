"""The reports' plots, in one style, as SVG. Importing this module imports matplotlib."""

import io
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypedDict, Unpack

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import FixedLocator, FuncFormatter, LogLocator, NullFormatter, NullLocator
from numpy.typing import ArrayLike

from flesim.views.blocks import Plot
from flesim.views.units import number

COLOURS = ("#3f90da", "#f59a0b", "#bd1f01", "#832db6", "#2a9d6f", "#717581", "#a96b59", "#e76300", "#b9ac70", "#5cc4ca")
GUIDE = "#5b6675"
SIZE_INCHES = (6.0, 3.8)
LOGIT_TICKS = (0.001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999, 0.9999)
SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")

STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a name with $ in it is a name
    "text.usetex": False,
    "font.family": "DejaVu Sans",
    "font.size": 9.5,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.formatter.useoffset": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.limits": (-4, 7),
    "axes.xmargin": 0.02,
    "xaxis.labellocation": "right",
    "yaxis.labellocation": "top",
    "xtick.direction": "in",
    "ytick.direction": "in",
    "lines.linewidth": 1.5,
    "lines.markersize": 4,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "svg.fonttype": "path",
    "svg.hashsalt": "flesim",
}


class Frame(TypedDict, total=False):
    caption: str
    x_label: str
    y_label: str
    log_x: bool
    logit_x: bool
    """For probabilities, with room near 0 and near 1."""
    log_y: bool
    x_range: tuple[float | None, float | None]
    y_range: tuple[float | None, float | None]
    marks: Mapping[str, float]
    """Labelled vertical lines."""
    levels: Mapping[str, float]
    """Labelled horizontal lines."""
    height: float
    """In inches."""


def custom(draw: Callable[[Axes], object], **frame: Unpack[Frame]) -> Plot:
    """Whatever `draw` puts on the axes, with a legend of what it labels."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        # An empty run has nothing to log-scale, and users' names may hold letters that the font lacks.
        warnings.filterwarnings("ignore", "Data has no positive values|Glyph .* missing|.*axes sizes collapsed")
        figure = Figure((SIZE_INCHES[0], frame.get("height", SIZE_INCHES[1])), layout="constrained")
        axes = figure.add_subplot()
        draw(axes)
        _frame(axes, frame)
        _legend(axes)
        for each in figure.axes:
            for axis in (each.xaxis, each.yaxis):
                _plain_log_ticks(axis)
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", dpi=150, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return Plot(svg.getvalue(), frame.get("caption", ""))


def legible(label: str) -> str:
    """A legend leaves out labels that start with an underscore; a hair space keeps them in."""
    return f"\u200a{label}" if label.startswith("_") else label


def _frame(axes: Axes, frame: Frame) -> None:
    axes.set(xlabel=frame.get("x_label", axes.get_xlabel()), ylabel=frame.get("y_label", axes.get_ylabel()))
    if frame.get("log_x"):
        axes.set_xscale("log")
    if frame.get("logit_x"):
        axes.set_xscale("logit")
        axes.xaxis.set_major_locator(FixedLocator(LOGIT_TICKS))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.xaxis.set_minor_locator(NullLocator())
    if frame.get("log_y"):
        axes.set_yscale("log")
    guide: dict[str, Any] = {"color": GUIDE, "linestyle": ":", "linewidth": 1.1}
    note: dict[str, Any] = {"color": GUIDE, "fontsize": 8.5, "textcoords": "offset points"}
    for label, x in frame.get("marks", {}).items():
        axes.axvline(x, **guide)
        axes.annotate(label, (x, 1), (-2, -4), ("data", "axes fraction"), rotation=90, ha="right", va="top", **note)
    for label, y in frame.get("levels", {}).items():
        axes.axhline(y, **guide)
        axes.annotate(label, (0, y), (5, -3), ("axes fraction", "data"), va="top", **note)
    if "x_range" in frame:
        axes.set_xlim(*frame["x_range"])
    if "y_range" in frame:
        axes.set_ylim(*frame["y_range"])


def _legend(axes: Axes) -> None:
    """Above the axes, where it hides no data."""
    handles, labels = axes.get_legend_handles_labels()
    if handles and axes.get_legend() is None:
        columns = min(len(labels), max(1, 64 // (max(map(len, labels)) + 5)))
        axes.legend(
            handles, labels, loc="lower left", bbox_to_anchor=(0, 1), ncols=columns,
            borderaxespad=0, handlelength=1.5, columnspacing=1.2, handletextpad=0.5,
        )  # fmt: skip


def _plain_log_ticks(axis: Axis) -> None:
    """Matplotlib's own labels for a log axis are mathtext, which is switched off."""
    if axis.get_scale() not in ("log", "symlog"):
        return
    low, high = sorted(axis.get_view_interval())
    if axis.get_scale() == "log" and high < 500 * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter(FuncFormatter(_log_label))
    axis.set_minor_formatter(NullFormatter())


def _log_label(value: float, _position: int) -> str:
    if value <= 0 or 1e-3 <= value <= 1e4:
        return f"{value:g}"
    power = math.floor(math.log10(value) + 1e-9)
    return f"{value / 10**power:.3g}×10{str(power).translate(SUPERSCRIPTS)}".removeprefix("1×")


__all__ = ["COLOURS", "Curve", "Frame", "bars", "confusion", "curves", "custom", "heat_map", "matrix", "spectrum"]

Style = Literal["line", "points", "dashed", "steps", "joined"]


@dataclass(frozen=True)
class Curve:
    label: str
    x: ArrayLike
    y: ArrayLike
    error: ArrayLike | None = None
    """Bars on points, a band on the rest."""
    style: Style = "line"
    colour: str | None = None


def curves(series: Sequence[Curve], **frame: Unpack[Frame]) -> Plot:
    def draw(axes: Axes) -> None:
        axes.grid(color="#e6e9ee", linewidth=0.7)
        axes.set_axisbelow(True)
        _draw_curves(axes, series, first_colour=0)

    if frame.get("log_y"):
        series = [replace(curve, y=np.where(np.asarray(curve.y, float) > 0, curve.y, np.nan)) for curve in series]
        values = np.concatenate([np.ravel(curve.y) for curve in series] + [list(frame.get("levels", {}).values())])
        low, high = frame.get("y_range", (None, None))
        # An error as large as its value would stretch the axis over empty decades
        if low is None and np.isfinite(values).any() and any(curve.error is not None for curve in series):
            frame["y_range"] = float(np.nanmin(values)) / 2, high
    return custom(draw, **frame)


def spectrum(
    edges: ArrayLike,
    counts: Mapping[str, ArrayLike],
    *,
    stacked: bool = False,
    window: tuple[float, float] | None = None,
    overlays: Sequence[Curve] = (),
    colours: Sequence[str] = (),
    **frame: Unpack[Frame],
) -> Plot:
    """Histograms with common bins. Stacked, the first lies at the bottom. `window` is shaded."""
    bins = np.asarray(edges, float)

    def draw(axes: Axes) -> None:
        below = np.zeros(len(bins) - 1)
        for place, (label, values) in enumerate(counts.items()):
            colour, heights = colours[place] if colours else _colour(place), below + np.asarray(values, float)
            if stacked:
                axes.stairs(heights, bins, fill=True, color=colour, label=legible(label), zorder=1 - place / 100)
                below = heights
            else:
                axes.stairs(heights, bins, color=colour, linewidth=1.4, label=legible(label))
        _draw_curves(axes, overlays, first_colour=len(counts))
        if window is not None:
            axes.axvspan(*window, color=GUIDE, alpha=0.1, linewidth=0, zorder=0)
        axes.set_xlim(bins[0], bins[-1])

    return custom(draw, **frame)


def bars(
    categories: Sequence[str],
    values: Mapping[str, ArrayLike],
    *,
    errors: Mapping[str, ArrayLike] | None = None,
    **frame: Unpack[Frame],
) -> Plot:
    """Horizontal bars, the first category on top."""

    def draw(axes: Axes) -> None:
        places, thickness = np.arange(len(categories)), 0.8 / max(len(values), 1)
        for place, (label, lengths) in enumerate(values.items()):
            axes.barh(
                places - 0.4 + (place + 0.5) * thickness,
                np.asarray(lengths, float),
                thickness,
                xerr=np.asarray(errors[label], float) if errors and label in errors else None,
                label=legible(label) if len(values) > 1 else None,
                error_kw={"elinewidth": 1},
            )
        axes.set_yticks(places, categories)
        axes.tick_params(axis="y", length=0)
        axes.grid(axis="x", color="#e6e9ee", linewidth=0.7)
        axes.set_axisbelow(True)
        axes.invert_yaxis()

    frame.setdefault("height", max(3.8, 0.8 + 0.12 * len(categories) * (1 + len(values))))
    return custom(draw, **frame)


def heat_map(
    x_edges: ArrayLike,
    y_edges: ArrayLike,
    values: ArrayLike,
    *,
    z_label: str = "",
    log_z: bool = False,
    z_range: tuple[float, float] | tuple[None, None] = (None, None),
    overlays: Sequence[Curve] = (),
    **frame: Unpack[Frame],
) -> Plot:
    """`values[x, y]`, as `numpy.histogram2d` gives them. NaN is left blank."""
    cells = np.asarray(values, float).T

    def draw(axes: Axes) -> None:
        norm = (LogNorm if log_z and (cells > 0).any() else Normalize)(*z_range)
        mesh = axes.pcolormesh(np.asarray(x_edges), np.asarray(y_edges), cells, norm=norm, rasterized=True)
        axes.figure.colorbar(mesh, label=z_label, pad=0.02)
        axes.autoscale_view()
        axes.autoscale(False)  # overlays do not widen the map
        _draw_curves(axes, overlays, first_colour=1)

    return custom(draw, **frame)


def matrix(
    values: ArrayLike, rows: Sequence[str], columns: Sequence[str], *, z_label: str = "", **frame: Unpack[Frame]
) -> Plot:
    """`values[row, column]`, each written in its cell."""
    cells = np.asarray(values, float)
    largest = np.nanmax(cells, initial=0) or 1

    def draw(axes: Axes) -> None:
        mesh = axes.pcolormesh(cells, cmap="Blues", vmin=min(0, np.nanmin(cells, initial=0)), vmax=largest)
        if z_label:
            axes.figure.colorbar(mesh, label=z_label, pad=0.02)
        size = min(10, 80 / max(len(columns), 1))
        for (row, column), value in np.ndenumerate(cells):
            text = f"{value:.3f}" if largest <= 1 and np.isfinite(value) else number(value, 3)
            colour = "white" if value > 0.55 * largest else "black"
            axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", color=colour, fontsize=size)
        crowded = sum(map(len, columns)) > 50
        axes.set_xticks(
            np.arange(len(columns)) + 0.5, columns, rotation=35 * crowded, ha="right" if crowded else "center"
        )
        axes.set_yticks(np.arange(len(rows)) + 0.5, rows)
        axes.tick_params(length=0)
        axes.invert_yaxis()

    return custom(draw, **frame)


def confusion(counts: ArrayLike, labels: Sequence[str], *, normalise: bool = True, **frame: Unpack[Frame]) -> Plot:
    """`counts[true, predicted]`. Labels past the last row name extra predictions, such as "none"."""
    cells = np.asarray(counts, float)
    if normalise:
        with np.errstate(invalid="ignore"):
            cells = cells / cells.sum(axis=1, keepdims=True)
    frame.setdefault("x_label", "Predicted")
    frame.setdefault("y_label", "True")
    return matrix(cells, labels[: cells.shape[0]], labels[: cells.shape[1]], **frame)


def _colour(place: int) -> str:
    return COLOURS[place % len(COLOURS)]


def _draw_curves(axes: Axes, series: Sequence[Curve], first_colour: int) -> None:
    for place, curve in enumerate(series, first_colour):
        x, y = np.asarray(curve.x, float), np.asarray(curve.y, float)
        error = None if curve.error is None else np.asarray(curve.error, float)
        colour, label = curve.colour or _colour(place), legible(curve.label)
        if curve.style in ("points", "joined"):
            marker = "o-" if curve.style == "joined" else "o"
            axes.errorbar(x, y, error, fmt=marker, color=colour, label=label, elinewidth=1)
            continue
        steps = curve.style == "steps"
        dashes = "--" if curve.style == "dashed" else "-"
        axes.plot(x, y, dashes, color=colour, label=label, drawstyle="steps-mid" if steps else "default")
        if error is not None:
            axes.fill_between(x, y - error, y + error, color=colour, alpha=0.2, lw=0, step="mid" if steps else None)
