"""The report's event display: the hits, the tracks and a Λ of one of the run's first events."""

from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from flesim.consumers.cbm.decays.finder import Found
from flesim.stream.data.channels import in_peak
from flesim.stream.data.columns import Array, columns_of
from flesim.views import plots
from flesim.views.blocks import Block, Plot

CLEAR_TRACKS = 40
"""The event nearest to this size is drawn: full enough to be typical, and sparse enough to read."""
LEAST_FLIGHT_CM = 5.0


def event_display(searched: Iterable[Found]) -> list[Block]:
    """From above and from the side. It uses no truth, and is empty if no Λ passes the standard cuts."""
    shown = []
    for found in searched:
        lambdas = found.candidates["lambda"]
        clear = lambdas["standard"] & in_peak("lambda", lambdas["mass"]) & (lambdas["z"] > LEAST_FLIGHT_CM)
        sizes = np.diff(found.events.offsets)[lambdas["event_row"]]
        shown += [(abs(int(sizes[row]) - CLEAR_TRACKS), int(row), found) for row in np.flatnonzero(clear)]
    if not shown:
        return []
    _, row, found = min(shown, key=lambda each: each[:2])
    return [_view(found, row, axis) for axis in "xy"]


def _view(found: Found, row: int, axis: str) -> Plot:
    assert found.tracked is not None
    tracked, candidate = found.tracked, {name: column[row] for name, column in found.candidates["lambda"].items()}
    hits, event = columns_of(tracked.with_hits.data["hits"]), candidate["event_row"]
    first, stop = found.events.offsets[event : event + 2]

    def points(track: int) -> Array:
        place = tracked.order[track]
        rows = tracked.found.hit_rows[tracked.found.hit_offsets[place] : tracked.found.hit_offsets[place + 1]]
        return np.column_stack([hits["z"][rows], hits[axis][rows]])

    times = tracked.found.tracks["time"].to_numpy()[tracked.order[[first, stop - 1]]]  # On the clock of the hits
    around = slice(*hits["time"].searchsorted(times + np.array([-10_000, 15_000])))
    decay = np.array([candidate["z"], candidate[axis]])

    def draw(axes: Axes) -> None:
        axes.plot(hits["z"][around], hits[axis][around], ".", color=plots.GUIDE, markersize=2, label="hits")
        lines = [points(track) for track in range(first, stop)]
        axes.add_collection(LineCollection(lines, colors=plots.COLOURS[0], linewidths=0.6, alpha=0.6, label="tracks"))
        for daughter, label, colour in (("pos", "p", plots.COLOURS[2]), ("neg", "π⁻", plots.COLOURS[1])):
            axes.plot(*np.vstack([decay, points(candidate[f"track_{daughter}"])]).T, color=colour, label=label)
        vertex = found.vertices[event, 0, [2, "xy".index(axis)]] if found.vertex_count[event] else np.zeros(2)
        axes.plot(*np.vstack([vertex, decay]).T, "--o", color=plots.COLOURS[3], label="Λ")

    captions = {
        "x": f"Event {found.events.identity[event]} from above, reconstructed again for this picture: "
        f"{around.stop - around.start:,} hits, {stop - first} tracks, and a Λ of {1e3 * candidate['mass']:.1f} MeV.",
        "y": "The same from the side, where the field hardly bends the tracks.",
    }
    return plots.custom(draw, x_label="z from the target, cm", y_label=f"{axis}, cm", caption=captions[axis])
