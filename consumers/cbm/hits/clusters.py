"""Clusters: runs of adjacent strips on one side of a sensor, each of which fired at about the time of the next.

Three rules keep a cluster independent of digis far from it in time, and of the order of those that share a tick:
- A digi that follows another of its channel within two windows is left out. No front end is that quick, and so a digi
  has at most one neighbour on each side.
- A run that lasts longer than LONGEST_CLUSTER_TICKS, or that closes round the back, is left out.
- A side's clusters are put in order of time and then of their first strip.
"""

from typing import Any, NamedTuple

import numpy as np

from flesim.stream.data.columns import Array
from flesim.stream.data.digis import CHANNEL_SHIFT, CHARGE_BITS, MODULE_BITS, MODULE_SHIFT, TICK_SHIFT
from flesim.stream.data.sensors import PITCH_CM, STRIPS
from flesim.stream.kernels.compile import inline
from flesim.stream.kernels.functions import kernel
from flesim.stream.kernels.lanes import HALF, ONE, F

U = np.uint64
"""An unsigned index spares the test for a negative one."""

USED, NO_SENSOR, REPEATED, ENDLESS, CROWDED = range(5)
"""What became of a digi. One that is USED is in a cluster, which need not have made a hit."""
POSITION, VARIANCE, TIME_SHARE, CHARGE = range(4)
"""The columns of `ClusterTable.measured`: cm from strip 0's outer edge, cm², 1 / strips, and electrons."""
FIRST, SIZE, MODULE, NUMBER = range(4)
"""The columns of `ClusterTable.listed`. A cluster's digis are SIZE entries of `members`, from FIRST."""

STEPS_PER_TICK = 5
"""Clusters' and hits' times are whole numbers of these steps, so they do not depend on where the ticks count from."""
LONGEST_CLUSTER_TICKS = 32
STRIP_BITS = STRIPS.bit_length() - 1
TOP_COUNT = (1 << CHARGE_BITS) - 1
NONE = -1

ONE_STRIP_SIGMA, TWO_STRIP_SIGMA, WIDE_SIGMA = F(0.2), F(0.13), F(0.15)
"""In pitches, as measured on the simulation."""


class Readout(NamedTuple):
    window: int
    """In ticks, between neighbouring strips."""
    lowest_charge: np.float32
    charge_step: np.float32
    """In electrons: the middle of the ADC's count 0, and the width of a count."""


class SortedDigis(NamedTuple):
    """By side, and then in order of time. A side is 2 × module for the front, and one more for the back."""

    starts: Array
    words: Array
    rows: Array


class Links(NamedTuple):
    """Scratch for one side."""

    strips: Array
    """Rows, by strip: when it last fired, when it last gave a digi that was kept, and which that was."""
    right: Array
    """By digi: its neighbour on the next strip."""
    heads: Array
    """By digi: whether it has none on the strip before. Later, the list of those."""


class ClusterTable(NamedTuple):
    starts: Array
    """By side."""
    keys: Array
    """Ascending within a side: the time in steps, followed by STRIP_BITS for the first strip."""
    order: Array
    """Each key's row of the next two."""
    measured: Array
    listed: Array
    members: Array
    """Rows of the digis, cluster by cluster and strip by strip."""


@inline
def _tick(word: int) -> Any:
    return np.int64(U(word) >> U(TICK_SHIFT))


@inline
def _side(word: int) -> np.uint64:
    return U(word) >> U(MODULE_SHIFT - 1) & U((2 << MODULE_BITS) - 1)


@inline
def _strip(word: int) -> Any:
    return np.int64(word) >> CHANNEL_SHIFT & STRIPS - 1


@kernel
def sort_by_side(digis: Array, out: SortedDigis, fates: Array) -> bool:
    """False if they are not in order of time. `out.starts` has an entry for each side and three more."""
    starts, unknown = out.starts, U(len(out.starts) - 3)
    for side in range(len(starts)):
        starts[side] = 0
    before, in_order = 0, True
    for word in digis:
        starts[min(_side(word), unknown) + U(2)] += 1
        in_order &= _tick(word) >= before
        before = _tick(word)
    for side in range(1, len(starts)):
        starts[side] += starts[side - 1]
    for row in range(len(digis)):
        cell = min(_side(digis[row]), unknown) + U(1)
        place = U(starts[cell])
        out.words[place], out.rows[place] = digis[row], row
        starts[cell] += 1
    for stray in range(starts[unknown], len(digis)):
        fates[out.rows[stray]] = NO_SENSOR
    return in_order


@inline
def _link(words: Array, rows: Array, side: int, window: int, links: Links, fates: Array) -> tuple[int, int]:
    """Lists the digis that start a run. Returns their number, and that of all the digis that were kept."""
    fired, kept, latest, right, heads = links.strips[0], links.strips[1], links.strips[2], links.right, links.heads
    # On the front, the strips beyond both ends are one that never fires
    wrap, spare, left_out = STRIPS - 1 if side & 1 else 2 * STRIPS - 1, len(words), 0
    for digi in range(len(words)):
        # Each side has times of its own, so what the last one left here is long past
        now, strip = _tick(words[digi]) + (side + 1 << 32), _strip(words[digi])
        since, fired[U(strip)] = now - fired[U(strip)], now
        if since <= 2 * window:
            fates[rows[digi]], heads[digi] = REPEATED, False
            left_out += 1
            continue
        before, after = min(U(strip - 1 & wrap), U(STRIPS)), U(strip + 1 & wrap)
        has_left, has_right = now - kept[before] <= window, now - kept[after] <= window
        right[U(_either(has_left, latest[before], spare))] = digi
        heads[U(_either(has_right, latest[after], spare))] = False
        right[digi], heads[digi] = _either(has_right, latest[after], NONE), not has_left
        kept[U(strip)], latest[U(strip)] = now, digi
    runs = 0
    for digi in range(len(words)):
        is_head, heads[U(runs)] = heads[digi], digi
        runs += is_head
    return runs, len(words) - left_out


@inline
def _either(condition: bool, one: int, other: int) -> int:
    """Without a branch, which would be guessed wrong half of the time."""
    return other ^ (one ^ other) & -int(condition)


@inline
def _offset_and_sigma(size: int, first: np.float32, last: np.float32, total: np.float32) -> tuple[F, F]:
    """From the middle of the run, in pitches, given its end strips' charges and all of its charge."""
    inner = (total - first - last) / F(max(size - 2, 1))
    wide = HALF * (min(last, inner) - min(first, inner)) / max(inner, ONE)
    narrow = (last - first) / (F(3) * max(first, last))
    sigma = ONE_STRIP_SIGMA if size == 1 else TWO_STRIP_SIGMA if size == 2 else WIDE_SIGMA
    return (wide if size > 2 else narrow), sigma


@inline
def _insert(keys: Array, order: Array, first: int, cluster: int, key: int) -> None:
    """Clusters come nearly in order, as their first strips' times do."""
    place = cluster
    while place > first and keys[U(place - 1)] > key:
        keys[U(place)], order[U(place)] = keys[U(place - 1)], order[U(place - 1)]
        place -= 1
    keys[U(place)], order[U(place)] = key, cluster


@kernel
def find_clusters(digis: SortedDigis, readout: Readout, links: Links, out: ClusterTable, fates: Array) -> int:
    """Returns how many digis are in clusters. `links.strips` must be zeros."""
    clusters = filled = 0
    out.starts[0] = 0
    for side in range(len(out.starts) - 1):
        start, stop = digis.starts[side], digis.starts[side + 1]
        words, rows, filled_before = digis.words[start:stop], digis.rows[start:stop], filled
        runs, kept = _link(words, rows, side, readout.window, links, fates)
        for run in range(runs):
            digi = np.int64(links.heads[run])
            head = last = words[U(digi)]
            earliest = latest = _tick(head)
            size = ticks = counts = 0
            while digi != NONE:
                last, out.members[U(filled + size)] = words[U(digi)], rows[U(digi)]
                earliest, latest = min(earliest, _tick(last)), max(latest, _tick(last))
                size, ticks, counts = size + 1, ticks + _tick(last), counts + (np.int64(last) & TOP_COUNT)
                digi = links.right[U(digi)]
            if latest - earliest > LONGEST_CLUSTER_TICKS:
                continue
            share, own = ONE / F(size), U(clusters)
            first_charge = readout.lowest_charge + readout.charge_step * F(np.int64(head) & TOP_COUNT)
            last_charge = readout.lowest_charge + readout.charge_step * F(np.int64(last) & TOP_COUNT)
            charge = readout.lowest_charge * F(size) + readout.charge_step * F(counts)
            offset, sigma = _offset_and_sigma(size, first_charge, last_charge, charge)
            out.measured[own, POSITION] = (F(_strip(head)) + HALF * F(size) + offset) * F(PITCH_CM)
            out.measured[own, VARIANCE] = sigma * sigma * F(PITCH_CM**2)
            out.measured[own, TIME_SHARE], out.measured[own, CHARGE] = share, charge
            out.listed[own, FIRST], out.listed[own, SIZE] = filled, size
            out.listed[own, MODULE], out.listed[own, NUMBER] = side >> 1, NONE
            time = STEPS_PER_TICK * earliest + int(F(STEPS_PER_TICK * (ticks - size * earliest)) * share + HALF)
            _insert(out.keys, out.order, out.starts[side], clusters, time << STRIP_BITS | _strip(head))
            clusters, filled = clusters + 1, filled + size
        out.starts[side + 1] = clusters
        if filled - filled_before < kept:
            for row in rows:
                fates[row] = fates[row] or ENDLESS
            for row in out.members[filled_before:filled]:
                fates[row] = USED
    return filled
