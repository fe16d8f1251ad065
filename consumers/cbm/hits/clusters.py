"""Clusters: runs of adjacent strips on one side of a sensor, each of which fired at about the time of the next.

A run goes on across one strip without a digi if the charges beside it are faint, and it is split at a deep dip.

Three rules keep a cluster independent of digis far from it in time, and of the order of those that share a tick:
- A digi that follows another of its channel within two windows is left out. No front end is that quick, and so a digi
  has at most one neighbour on each side.
- A run that lasts longer than LONGEST_CLUSTER_TICKS, or that closes round the back, is left out.
- A side's clusters are put in order of time and then of their first strip.
"""

from typing import Any, NamedTuple

import numpy as np

from flesim.consumers.cbm.hits.branchless import either, mask_of
from flesim.consumers.cbm.hits.positions import USUAL_CHARGE_E, ClusterShape, offset_of, variance_of
from flesim.stream.data.columns import Array
from flesim.stream.data.digis import CHANNEL_SHIFT, CHARGE_BITS, MODULE_BITS, MODULE_SHIFT, TICK_SHIFT
from flesim.stream.data.sensors import PITCH_CM, STRIPS
from flesim.stream.kernels.compile import inline
from flesim.stream.kernels.functions import kernel, real, scatter
from flesim.stream.kernels.lanes import HALF, LINE, ONE, F, indices, load, prefetch, where, width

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
RECORD = 8
"""The columns in all."""
LONGEST_CLUSTER_TICKS = 32
FAINT_E, FRAGMENT_E = 8000, 14_000
"""A gap of one strip is bridged between two digis below the first, or beside a lone digi below the second."""
TWO_PARTICLES_E, DIP = 1.5 * USUAL_CHARGE_E, F(0.5)
"""A run with that much charge is split at a strip that has less than this share of a peak on each side."""
USUAL_STRIPS = 3
"""So many steps along a run are always taken, as a loop of a fixed length spares a wrong guess of its end."""
STRIP_BITS = STRIPS.bit_length() - 1
TOP_COUNT = (1 << CHARGE_BITS) - 1
SUMMED_BITS = -1 << TICK_SHIFT | TOP_COUNT
"""Of a digi: its tick and its count, which one addition sums along a run. The ticks' sum may wrap round."""
NONE = -1


class Readout(NamedTuple):
    window: int
    """In ticks, between neighbouring strips."""
    pedestal: np.float32
    """What a count of 0 stands for, in counts: the threshold and a half."""
    charge_step: np.float32
    """A count, in electrons."""
    slants: Array
    """Rows, by side: across how many strips a track from the target leaves charge at strip 0, and per strip further."""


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
    gaps: Array
    """Rows: pairs of digis two strips apart, by the lower strip and the higher."""
    runs: Array
    """Rows, by cluster: the low bits of its first digi and of its last, how many it has, and their counts' sum."""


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
    flat: Array
    """The same again, as one row. There is a cluster to spare."""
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
        place = starts[cell]
        out.words[U(place)], out.rows[U(place)] = digis[row], row
        starts[cell] += 1
        # The processor cannot follow so many sides by itself
        prefetch(out.words, place + LINE // 2)
        prefetch(out.rows, place + LINE)
    for stray in range(starts[unknown], len(digis)):
        fates[out.rows[stray]] = NO_SENSOR
    return in_order


@inline
def _link(words: Array, rows: Array, side: int, window: int, links: Links, fates: Array) -> tuple[int, int]:
    """Joins neighbours. Returns how many digis were kept, and how many gaps were listed."""
    fired, kept, latest, right, heads = links.strips[0], links.strips[1], links.strips[2], links.right, links.heads
    # On the front, the strips beyond both ends are ones that never fire
    wrap, spare, left_out, gaps = STRIPS - 1 if side & 1 else 2 * STRIPS - 1, len(words), 0, 0
    lower, higher = links.gaps[0], links.gaps[1]
    for digi in range(len(words)):
        # Each side has times of its own, so what the last one left here is long past
        now, strip = _tick(words[digi]) + (side + 1 << 32), _strip(words[digi])
        since, fired[U(strip)] = now - fired[U(strip)], now
        if since <= 2 * window:
            fates[rows[digi]], heads[digi] = REPEATED, False
            left_out += 1
            continue
        before, after = U(strip - 1 & wrap), U(strip + 1 & wrap)
        has_left, has_right = mask_of(now - kept[before] <= window), mask_of(now - kept[after] <= window)
        right[U(either(has_left, latest[before], spare))] = digi
        heads[U(either(has_right, latest[after], spare))] = False
        right[U(digi)], heads[U(digi)] = either(has_right, latest[after], digi), has_left + 1
        kept[U(strip)], latest[U(strip)] = now, digi
        before, after = U(strip - 2 & wrap), U(strip + 2 & wrap)
        # Negative where a digi lies two strips off, with none between
        to_left, to_right = now - window - 1 - kept[before] & ~has_left, now - window - 1 - kept[after] & ~has_right
        if to_left | to_right < 0:
            lower[U(gaps)], higher[U(gaps)] = latest[before], digi
            gaps += to_left < 0
            lower[U(gaps)], higher[U(gaps)] = digi, latest[after]
            gaps += to_right < 0
    return len(words) - left_out, gaps


@inline
def _charge_e(word: int, readout: Readout) -> np.float32:
    return F((F(_count(word)) + readout.pedestal) * readout.charge_step)


@inline
def _bridge(words: Array, gaps: int, readout: Readout, links: Links) -> None:
    """The strip between was dead, or under the threshold. All gaps are judged before any is bridged."""
    right, heads, lower, higher, bridges = links.right, links.heads, links.gaps[0], links.gaps[1], 0
    for gap in range(gaps):
        one, two = lower[gap], higher[gap]
        first, second = _charge_e(words[U(one)], readout), _charge_e(words[U(two)], readout)
        is_faint = (first < FAINT_E) & (second < FAINT_E)
        is_faint |= (first < FRAGMENT_E) & (heads[U(one)] != 0) | (second < FRAGMENT_E) & (right[U(two)] == two)
        lower[U(bridges)], higher[U(bridges)] = one, two
        bridges += is_faint & (right[U(one)] == one) & (heads[U(two)] != 0)
    for gap in range(bridges):
        right[U(lower[gap])], heads[U(higher[gap])] = higher[gap], False


@inline
def _list_heads(heads: Array, digis: int) -> int:
    runs = 0
    for digi in range(digis):
        is_head, heads[U(runs)] = heads[digi], digi
        runs += is_head
    return runs


class _Walk(NamedTuple):
    """Along a run, with the sums so far."""

    digi: Any
    size: int
    sums: Any
    earliest: Any
    latest: Any
    """Whole digis, like the one before."""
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
        walk.sums + (np.int64(word) & SUMMED_BITS & walk.goes_on),
        min(walk.earliest, word),
        max(walk.latest, word),
        mask_of(following != walk.digi),
    )


@inline
def _before_dip(head: Any, words: Array, right: Array, readout: Readout) -> Any:
    """The digi after which a run is to be split, or NONE. The dip goes with its larger neighbour."""
    digi, peak = head, _charge_e(words[head], readout)
    here, lowest, cut = peak, peak, np.int64(NONE)
    while right[digi] != digi:
        before, previous, digi = here, digi, np.int64(right[digi])
        here = _charge_e(words[digi], readout)
        if lowest < DIP * min(peak, here):
            return cut
        if here > peak:
            peak = lowest = here
        elif here < lowest:
            lowest, cut = here, digi if before >= _charge_e(words[right[digi]], readout) else previous
    return NONE


@inline
def _measure(runs: Array, size: int, side: int, readout: Readout, records: Array, first: int) -> None:
    """Of a side's clusters, from `first` in `ClusterTable.flat`. Idle lanes write to the one that comes next."""
    step = readout.charge_step * F(1 / USUAL_CHARGE_E)
    for start in range(0, size, width()):
        head, last = load(runs[0], start, size), load(runs[1], start, size)
        strips = real(((last >> CHANNEL_SHIFT) - (head >> CHANNEL_SHIFT) & STRIPS - 1) + 1)
        middle = real(head >> CHANNEL_SHIFT & STRIPS - 1) + HALF * strips
        digis, counts = real(load(runs[2], start, size)), real(load(runs[3], start, size))
        shape = ClusterShape(
            strips,
            (real(head & TOP_COUNT) + readout.pedestal) * step,
            (real(last & TOP_COUNT) + readout.pedestal) * step,
            (counts + strips * readout.pedestal) * step,
            abs(readout.slants[0, side] + readout.slants[1, side] * middle),
        )
        own = where(indices(start) < size, indices(start), size) * RECORD
        scatter(records[RECORD * first + POSITION :], (middle + offset_of(shape)) * F(PITCH_CM), own)
        scatter(records[RECORD * first + VARIANCE :], variance_of(shape) * F(PITCH_CM**2), own)
        scatter(records[RECORD * first + CHARGE :], (counts + digis * readout.pedestal) * readout.charge_step, own)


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
    out.starts[0], two_particles = 0, F(TWO_PARTICLES_E) / readout.charge_step
    for side in range(len(out.starts) - 1):
        start, stop = digis.starts[side], digis.starts[side + 1]
        words, rows, filled_before = digis.words[start:stop], digis.rows[start:stop], filled
        kept, gaps = _link(words, rows, side, readout.window, links, fates)
        _bridge(words, gaps, readout, links)
        run, runs, first = 0, _list_heads(links.heads, len(words)), clusters
        while run < runs:
            head = words[U(links.heads[U(run)])]
            walk = _Walk(np.int64(links.heads[U(run)]), 0, 0, head, head, -1)
            for _ in range(USUAL_STRIPS):
                walk = _step(walk, words, rows, links.right, out.members, filled)
            while walk.goes_on:
                walk = _step(walk, words, rows, links.right, out.members, filled)
            size, counts, earliest = walk.size, walk.sums & (1 << TICK_SHIFT) - 1, _tick(walk.earliest)
            if _tick(walk.latest) - earliest > LONGEST_CLUSTER_TICKS:
                run += 1
                continue
            if mask_of(size > 2) & mask_of(F(counts) + F(size) * readout.pedestal > two_particles):
                cut = _before_dip(np.int64(links.heads[run]), words, links.right, readout)
                if cut != NONE:
                    links.heads[runs], links.right[cut], runs = links.right[cut], cut, runs + 1
                    continue
            share, own, found = ONE / F(size), U(clusters), U(clusters - first)
            links.runs[0, found], links.runs[1, found] = head, words[U(walk.digi)]
            links.runs[2, found], links.runs[3, found] = size, counts
            out.measured[own, TIME_SHARE] = share
            out.listed[own, FIRST], out.listed[own, SIZE] = filled, size
            out.listed[own, MODULE], out.listed[own, NUMBER] = side >> 1, NONE
            later = _tick(walk.sums - (size * earliest << TICK_SHIFT))
            time = STEPS_PER_TICK * earliest + int(F(STEPS_PER_TICK * later) * share + HALF)
            out.keys[own] = time << STRIP_BITS | _strip(head)
            clusters, filled, run = clusters + 1, filled + size, run + 1
        _measure(links.runs, clusters - first, side, readout, out.flat, first)
        out.starts[side + 1] = clusters
        _sort(out.keys, out.order, first, clusters)
        if filled - filled_before < kept:
            for row in rows:
                fates[row] = fates[row] or ENDLESS
            for row in out.members[filled_before:filled]:
                fates[row] = USED
    return filled
