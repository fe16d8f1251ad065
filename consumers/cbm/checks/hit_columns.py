"""What a hits table's columns show by themselves: other units, misnumbered stations, joined files.

Each function yields what is wrong, in words. Its limits lie far from anything that a silicon tracker measures.
"""

from collections.abc import Iterator

import numpy as np

from flesim.consumers.cbm.checks.columns import ENOUGH, median, repeat_faults
from flesim.stream.data.columns import Array, Columns, taken
from flesim.stream.data.hashing import GOLDEN_GAMMA
from flesim.stream.data.hits import CLUSTERS, MEASURED, MOST_STATIONS
from flesim.stream.data.tracks import Events

SPACING_CM = (0.5, 60.0)
"""From one station to the next."""
THICKEST_STATION_CM = 15.0
STEEPEST = 1.0
"""A typical y, over the length of the tracker."""
FINER_CM2, COARSER_CM2 = (1e-9, 6e-4), 1e-2
"""A hit's smaller variance, that of 0.3 to 250 µm, and its larger one, that of 1 mm."""
VAR_TIME_NS2 = (1e-4, 1e4)


def usable_hits(hits: Columns) -> Array:
    """Those that the tracker would not skip, wherever the target is."""
    with np.errstate(all="ignore"):
        is_positive = (hits["var_x"] > 0) & (hits["var_x"] * hits["var_y"].astype(float) > hits["cov_xy"] ** 2)
        usable: Array = np.isfinite(sum(hits[name] for name in MEASURED)) & is_positive & _has_station(hits)
    return usable


def _has_station(hits: Columns) -> Array:
    return (hits["station"] >= 0) & (hits["station"] < MOST_STATIONS)


def station_places(hits: Columns) -> dict[int, float]:
    """Each station's typical z, in order of their numbers. A few stray rows make no station."""
    usable = _has_station(hits) & np.isfinite(hits["z"])
    station, z = hits["station"][usable], hits["z"][usable]
    counts = np.bincount(station, minlength=1)
    return {int(own): median(z[station == own]) for own in np.flatnonzero(counts > counts.max() / 200)}


def hit_column_faults(hits: Columns, events: Events, places: dict[int, float]) -> Iterator[str]:
    count, usable = len(hits["z"]), usable_hits(hits)
    if count >= ENOUGH and (outside := np.count_nonzero(~_has_station(hits))) > count / 5:
        yield (
            f"{outside:,} of its first {count:,} hits have no station from 0 to {MOST_STATIONS - 1}. "
            "station must number the tracker's planes along the beam, not its sensors or their addresses."
        )
    yield from _stations(hits, places)
    yield from _variances(hits)
    if count >= ENOUGH and np.count_nonzero(usable) < count / 2:
        yield (
            f"{np.count_nonzero(~usable):,} of its first {count:,} hits have a NaN or an impossible covariance. "
            "var_x and var_y must be variances in cm², and cov_xy their covariance, not their correlation."
        )
    if np.count_nonzero(usable) >= ENOUGH:
        event = np.repeat(np.arange(len(events), dtype=np.uint64), np.diff(events.offsets))[usable]
        hits = taken(hits, usable, ("x", "y", "z", "station", *CLUSTERS))
        yield from repeat_faults(event, [hits[axis] for axis in "xyz"], "hits")
        yield from _clusters(hits, event)


def _stations(hits: Columns, places: dict[int, float]) -> Iterator[str]:
    numbers, z = np.array(list(places)), np.array(list(places.values()))
    is_enough = len(hits["z"]) >= ENOUGH
    if is_enough and (np.diff(z) <= 0).any():
        early, late = (numbers[int((np.diff(z) <= 0).argmax()) + step] for step in (0, 1))
        yield (
            f"station {early} lies at z = {places[early]:.4g}, and station {late} at {places[late]:.4g}. "
            "Number the stations along the beam, which runs along +z."
        )
    spacing = median(np.abs(np.diff(z) / np.diff(numbers)))
    if len(z) >= (2 if is_enough else 3) and not SPACING_CM[0] < spacing < SPACING_CM[1]:
        yield (
            f"its stations are {spacing:.3g} cm apart. x, y and z must be in cm: if they are in "
            f"{'m' if spacing < 1 else 'mm'}, convert them and their variances."
        )
    if not is_enough or not len(z):
        return
    own = {station: hits["station"] == station for station in places}
    depth = median(np.array([2 * median(np.abs(hits["z"][rows] - places[station])) for station, rows in own.items()]))
    if depth > THICKEST_STATION_CM:
        yield f"a station's hits spread over {depth:.3g} cm in z. station must number the planes along the beam."
    height = median(np.abs(hits["y"] - median(hits["y"])))
    if len(z) >= 4 and height > STEEPEST * np.ptp(z):
        yield f"y is typically {height:.3g} cm off the axis, in a tracker {np.ptp(z):.3g} cm long. Give x and y in cm."


def _variances(hits: Columns) -> Iterator[str]:
    positive = (hits["var_x"] > 0) & (hits["var_y"] > 0)
    finer, coarser = sorted(median(hits[name][positive]) for name in ("var_x", "var_y"))
    if finer < FINER_CM2[0] or finer > FINER_CM2[1] or coarser > COARSER_CM2:
        cause = "in m²" if finer < FINER_CM2[0] else "in µm²" if finer > 0.5 else "standard deviations, or in mm²"
        yield (
            f"var_x and var_y give typical errors of {1e4 * finer**0.5:,.3g} and {1e4 * coarser**0.5:,.3g} µm. "
            f"They and cov_xy must be variances in cm²: they seem to be {cause}."
        )
    var_time = median(hits["var_time"][hits["var_time"] > 0])
    if var_time < VAR_TIME_NS2[0] or var_time > VAR_TIME_NS2[1]:
        yield f"var_time gives a typical error of {var_time**0.5:.3g} ns. Give time in ns, and var_time in ns²."


def _clusters(hits: Columns, event: Array) -> Iterator[str]:
    """A cluster lies in one sensor, and so in one station."""
    for name in CLUSTERS:
        known = hits[name] >= 0
        cluster = (event * GOLDEN_GAMMA + hits[name].astype(np.uint64))[known] * np.uint64(MOST_STATIONS)
        ordered = np.sort(cluster + hits["station"][known].astype(np.uint64))
        steps = ordered[1:] ^ ordered[:-1]
        clusters = 1 + np.count_nonzero(steps >= MOST_STATIONS)
        if len(ordered) >= ENOUGH and np.count_nonzero((steps > 0) & (steps < MOST_STATIONS)) > clusters / 20:
            yield (
                f"one event has the same {name} cluster in several stations. If files were joined, renumber their "
                "events. If front and back count within a sensor, make them unique within the event, or leave them out."
            )
