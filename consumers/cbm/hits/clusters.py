"""Clusters: runs of adjacent strips on one side of a sensor, each of which fired at about the time of the next.

Three rules keep a cluster independent of digis far from it in time, and of the order of those that share a tick:
- A digi that follows another of its channel within two windows is left out. No front end is that quick, and so a digi
  has at most one neighbour on each side.
- A run that lasts longer than LONGEST_CLUSTER_TICKS, or that closes round the back, is left out.
- A side's clusters are put in order of time and then of their first strip.
"""

from typing import Any, NamedTuple

import numpy as np

from flesim.consumers.cbm.hits.branchless import either, mask_of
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
FIRST, SIZE, MODULE, NUMBER = range(4, 8)
"""The columns of `ClusterTable.listed`. A cluster's digis are SIZE entries of `members`, from FIRST."""

STEPS_PER_TICK = 5
"""Clusters' and hits' times are whole numbers of these steps, so they do not depend on where the ticks count from."""
LONGEST_CLUSTER_TICKS = 32
USUAL_STRIPS = 3
"""So many steps along a run are always taken, as a loop of a fixed length spares a wrong guess of its end."""
STRIP_BITS = STRIPS.bit_length() - 1
TOP_COUNT = (1 << CHARGE_BITS) - 1
NONE = -1


class Readout(NamedTuple):
    window: int
    """In ticks, between neighbouring strips."""
    pedestal: np.float32
    """What a count of 0 stands for, in counts: the threshold and a half."""
    charge_step: np.float32
    """A count, in electrons."""
    variances: Array
    """Of a cluster's position in cm², by its number of strips."""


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
    """By digi: its neighbour on the next strip, or else itself."""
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
    """The same memory as `measured`, read as whole numbers, so that a cluster lies in one cache line."""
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


@inline
def _count(word: int) -> Any:
    return np.int64(word) & TOP_COUNT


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
        has_left, has_right = mask_of(now - kept[before] <= window), mask_of(now - kept[after] <= window)
        right[U(either(has_left, latest[before], spare))] = digi
        heads[U(either(has_right, latest[after], spare))] = False
        right[U(digi)], heads[U(digi)] = either(has_right, latest[after], digi), has_left + 1
        kept[U(strip)], latest[U(strip)] = now, digi
    runs = 0
    for digi in range(len(words)):
        is_head, heads[U(runs)] = heads[digi], digi
        runs += is_head
    return runs, len(words) - left_out


class _Walk(NamedTuple):
    """Along a run, with the sums so far."""

    digi: Any
    size: int
    ticks: int
    counts: int
    earliest: int
    latest: int
    goes_on: int
    """A mask."""


@inline
def _step(walk: _Walk, words: Array, rows: Array, right: Array, members: Array, first: int) -> _Walk:
    """At the run's last digi it stays, and adds nothing more."""
    word, following, size = words[U(walk.digi)], np.int64(right[U(walk.digi)]), walk.size - walk.goes_on
    members[U(first + size - 1)] = rows[U(walk.digi)]
    return _Walk(
        following,
        size,
        walk.ticks + (_tick(word) & walk.goes_on),
        walk.counts + (_count(word) & walk.goes_on),
        min(walk.earliest, _tick(word)),
        max(walk.latest, _tick(word)),
        mask_of(following != walk.digi),
    )


@inline
def _offset(size: int, first: int, last: int, counts: int, pedestal: np.float32) -> np.float32:
    """From the middle of the run, in pitches, given the counts of its end strips and of all.

    With inner strips it is (q_last − q_first) / (2 × their mean q), where an end's q is at most that mean.
    Without, it is (q_last − q_first) / (3 × the larger q).
    """
    is_wide = mask_of(size > 2)
    strips, scale = either(is_wide, size - 2, 1), either(is_wide, counts - first - last, max(first, last))
    excess = min(last * strips, scale) - min(first * strips, scale)
    return F(F(excess) / (F(3 + is_wide) * (F(scale) + F(strips) * pedestal)))


@inline
def _sort(keys: Array, order: Array, first: int, stop: int) -> None:
    """By insertion: clusters come nearly in order, as their first strips' times do."""
    for cluster in range(first, stop):
        place, key = cluster, keys[U(cluster)]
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
            head = words[U(links.heads[run])]
            walk = _Walk(np.int64(links.heads[run]), 0, 0, 0, _tick(head), _tick(head), -1)
            for _ in range(USUAL_STRIPS):
                walk = _step(walk, words, rows, links.right, out.members, filled)
            while walk.goes_on:
                walk = _step(walk, words, rows, links.right, out.members, filled)
            digi, size, ticks, counts, earliest, latest, _ = walk
            last = words[U(digi)]
            if latest - earliest > LONGEST_CLUSTER_TICKS:
                continue
            share, own = ONE / F(size), U(clusters)
            offset = _offset(size, _count(head), _count(last), counts, readout.pedestal)
            charge = (F(counts) + F(size) * readout.pedestal) * readout.charge_step
            out.measured[own, POSITION] = (F(_strip(head)) + HALF * F(size) + offset) * F(PITCH_CM)
            out.measured[own, VARIANCE] = readout.variances[U(size)]
            out.measured[own, TIME_SHARE], out.measured[own, CHARGE] = share, charge
            out.listed[own, FIRST], out.listed[own, SIZE] = filled, size
            out.listed[own, MODULE], out.listed[own, NUMBER] = side >> 1, NONE
            time = STEPS_PER_TICK * earliest + int(F(STEPS_PER_TICK * (ticks - size * earliest)) * share + HALF)
            out.keys[own] = time << STRIP_BITS | _strip(head)
            clusters, filled = clusters + 1, filled + size
        out.starts[side + 1] = clusters
        _sort(out.keys, out.order, out.starts[side], clusters)
        if filled - filled_before < kept:
            for row in rows:
                fates[row] = fates[row] or ENDLESS
            for row in out.members[filled_before:filled]:
                fates[row] = USED
    return filled
