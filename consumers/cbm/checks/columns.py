"""What a table's columns show by themselves: other units, placeholders, repeated rows.

Each function yields what is wrong, in words. Its limits lie far from anything that a heavy-ion tracker measures.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from flesim.stream.data.columns import Array, Columns
from flesim.stream.data.hashing import GOLDEN_GAMMA
from flesim.stream.data.tracks import LONGEST_EVENT_PS, Events
from flesim.stream.io.ordering import run_edges

ENOUGH = 50
"""Tracks that a share of them needs, to mean anything."""
MOMENTA_GEV = (0.05, 60.0)
STEEPEST = 3.0
HEAVIEST_GEV2 = 100.0
FAST_GEV = 3.0
"""Above this momentum most tracks of a fixed-target collision are protons."""
WIDEST_COLLISION_PS = 40_000


def column_faults(tracks: Columns, events: Events, timed: bool) -> Iterator[str]:
    """`timed` says that the events were built from the tracks' times."""
    qp = tracks["qp"][np.isfinite(tracks["qp"]) & (tracks["qp"] != 0)]
    if len(qp):
        yield from _momenta(qp)
    if (slope := median(np.abs(tracks["ty"]))) > STEEPEST:
        yield f"ty is typically {slope:.3g}. Give tx and ty as px/pz and py/pz, not in degrees or mrad."
    yield from _time_of_flight(tracks["tof_m2"][np.isfinite(tracks["tof_m2"])])
    if len(qp) >= ENOUGH:
        yield from _repeats(tracks, events)
        yield from _shared_time(tracks["time"]) if timed else _times_in_events(tracks["time"], events)


def median(values: Array) -> float:
    """The median of those that are finite, or NaN. It takes a fifth of NumPy's time on a small sample."""
    values = values[np.isfinite(values)]
    return float(np.partition(values, len(values) // 2)[len(values) // 2]) if len(values) else np.nan


def _commonest(values: Array) -> tuple[float, int]:
    ordered = np.sort(values)
    starts = run_edges(ordered)
    longest = np.diff(starts).argmax()
    return float(ordered[starts[longest]]), int(starts[longest + 1] - starts[longest])


def _momenta(qp: Array) -> Iterator[str]:
    momentum = 1 / median(np.abs(qp))
    if not MOMENTA_GEV[0] < momentum < MOMENTA_GEV[1]:
        yield (
            f"qp gives a typical momentum of {momentum:.3g} GeV/c. It must be the charge over the momentum in GeV/c: "
            "if that is in MeV/c, convert qp and the covariances c40 to c44."
        )
    if len(qp) >= 4 * ENOUGH and np.count_nonzero(qp < 0) in (0, len(qp)):
        yield "qp has one sign for every track, so no decay can be found. It must be the charge over the momentum."
    if (share := negative_share(qp)) is not None:
        yield (
            f"{share:.0%} of the tracks above {FAST_GEV:g} GeV/c are negative, where most should be protons. "
            "qp seems to have the opposite sign: reverse it, and with it c40 to c43."
        )


def negative_share(qp: Array) -> float | None:
    """Of the fast tracks, if it is clearly too high for a fixed target."""
    fast = qp[np.abs(qp) < 1 / FAST_GEV] < 0
    if len(fast) >= ENOUGH and (share := np.count_nonzero(fast) / len(fast)) > 0.6 + 1.5 / np.sqrt(len(fast)):
        return float(share)
    return None


def _time_of_flight(m2: Array) -> Iterator[str]:
    if len(m2) < ENOUGH // 5:
        return
    value, count = _commonest(m2)
    if count > max(4, len(m2) / 20) and not -0.05 < value < 16:
        yield f"tof_m2 is {value:g} for {count} of {len(m2)} tracks. If that means no hit, leave those cells empty."
    if (typical := median(np.abs(m2))) > HEAVIEST_GEV2:
        yield f"tof_m2 is typically {typical:.3g}, where a proton has 0.88. If it is in MeV², convert it to GeV²."


def _repeats(tracks: Columns, events: Events) -> Iterator[str]:
    event = np.repeat(np.arange(len(events), dtype=np.uint64), np.diff(events.offsets))
    measured = np.isfinite(tracks["x"] + tracks["qp"]) & (tracks["qp"] != 0)
    return repeat_faults(event, [tracks[name] for name in ("x", "y", "tx", "qp")], "tracks", measured)


def repeat_faults(
    event: Array, columns: Sequence[Array], what: str, rows: Array | slice = slice(None)
) -> Iterator[str]:
    """`event` is each row's, as uint64. Among `rows`, those that agree in it and in these float32 columns repeat."""
    for column in columns:
        event = event * GOLDEN_GAMMA + column.view(np.uint32)
    ordered = np.sort(event[rows])
    if (repeated := np.count_nonzero(ordered[1:] == ordered[:-1])) > len(event) / 4:
        yield f"{repeated:,} of its first {len(event):,} {what} repeat another of their event. Was a file joined twice?"


def _shared_time(time_ps: Array) -> Iterator[str]:
    value, count = _commonest(time_ps)
    if count > 2000 or (
        value <= 0 and count > 200 and count < len(time_ps) and time_ps.max() > 1000 * LONGEST_EVENT_PS
    ):
        yield (
            f"{count:,} tracks have the time {value / 1000:g}, and there is no column event. "
            "Events are built from time, which must be each track's own, in ns from the start of the run."
        )


def _times_in_events(time_ps: Array, events: Events) -> Iterator[str]:
    sizes = np.diff(events.offsets)
    lag = np.abs(time_ps - np.repeat(time_ps[events.offsets[:-1] + sizes // 2], sizes))
    others = len(time_ps) - len(events)
    if others >= ENOUGH and (share := np.count_nonzero(lag > 2 * LONGEST_EVENT_PS) / others) > 0.2:
        apart = median(lag[lag > WIDEST_COLLISION_PS].astype(float)) / 1000
        yield (
            f"{share:.0%} of the tracks are far in time from the rest of their event, typically by {apart:.3g} ns. "
            "If time is in ps, convert it to ns. If files were joined, renumber their events."
        )
