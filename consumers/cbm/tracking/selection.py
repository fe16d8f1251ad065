"""Which candidates become tracks: the longest and best first, each taking its clusters from the rest."""

from typing import NamedTuple

import numpy as np

from flesim.consumers.cbm.tracking.fit import Tracks
from flesim.consumers.cbm.tracking.following import Candidates, Progress, progress_at
from flesim.consumers.cbm.tracking.index import BACK, DEPTH, FRONT, ROW, HitColumns, HitIndex, Y, Z
from flesim.consumers.cbm.tracking.seeds import Search, SearchContext
from flesim.stream.data.columns import Array
from flesim.stream.data.hits import MOST_STATIONS
from flesim.stream.kernels.compile import inline
from flesim.stream.kernels.functions import kernel
from flesim.stream.kernels.lanes import F, Index, Real, count, load, width

RANKS_PER_HIT = 8
TWIN_SLOPE, TWIN_QP = F(0.005), F(0.15)
"""A track's twin has its y/z within this, and its q/p within this share."""
TWIN_CM, OTHER_SENSOR_CM = F(0.1), F(0.02)


class Ranking(NamedTuple):
    """Scratch."""

    starts: Array
    """For each rank."""
    ranks: Array
    order: Array
    """For each candidate."""
    slopes: Array
    """For each of the event's tracks, y/z."""


@inline
def _rank(progress: Progress, search: Search) -> int:
    """The longest first, and among them the best. −1 for a candidate that is too poor, or whose filter has failed."""
    share = progress.chi2 / (F(2) * progress.hits - F(5)) / search.most_chi2
    return int((MOST_STATIONS - progress.hits + share) * RANKS_PER_HIT) if 0 <= share < 1 else -1


@inline
def _in_order(search: Search, own: Candidates, size: int, ranking: Ranking, stations: int) -> int:
    """Fills in the order. Returns how many candidates are good enough to be in it."""
    starts, ranks, good = ranking.starts, ranking.ranks, 0
    lowest, highest = (MOST_STATIONS - stations) * RANKS_PER_HIT, (MOST_STATIONS - 2) * RANKS_PER_HIT
    starts[lowest : highest + 1] = 0
    for place in range(size):
        ranks[place] = rank = _rank(progress_at(own.progress, place), search) + 1
        starts[np.uint32(rank)] += 1
    for rank in range(lowest + 1, highest + 1):
        starts[rank], good = good, good + starts[rank]
    for place in range(size):
        if ranks[place]:
            ranking.order[np.uint32(starts[np.uint32(ranks[place])])] = place
            starts[np.uint32(ranks[place])] += 1
    return good


@inline
def _is_free(index: HitIndex, hits: Array, number: Index, stations: int, length: Real) -> bool:
    """A longer track may share more clusters. The shortest may share none, and have no gap."""
    shared, gaps, pending = 0, 0, -MOST_STATIONS
    for station in range(stations):
        hit = hits[station, number]
        if hit >= 0:
            shared += index.used[np.uint32(index.whole[FRONT, np.uint32(hit)])]
            shared += index.used[np.uint32(index.whole[BACK, np.uint32(hit)])]
            gaps, pending = gaps + max(pending, 0), 0
        else:
            pending += index.planes[DEPTH, station] >= 0
    return bool(2 * shared <= length - 3 and (length > 4 or not gaps))


@inline
def _are_twins(hits: HitColumns, rows: Array, stations: int, one: int, other: int) -> bool:
    """Where sensors overlap a particle leaves two hits in a station, and along a seam enough for two tracks."""
    both = 0
    for station in range(stations):
        a, b = rows[station, one], rows[station, other]
        if a >= 0 and b >= 0:
            dz = hits.z[b] - hits.z[a]
            ahead = dz / (hits.z[a] - hits.target.z)
            dx = hits.x[b] - hits.x[a] - ahead * (hits.x[a] - hits.target.x)
            dy = hits.y[b] - hits.y[a] - ahead * (hits.y[a] - hits.target.y)
            if abs(dz) < OTHER_SENSOR_CM or abs(dy) > TWIN_CM or abs(dx) > TWIN_CM + F(0.3) * abs(dz):
                return False
            both += 1
    return both > 2


@inline
def _has_twin(hits: HitColumns, out: Tracks, slopes: Array, stations: int, first: int, track: int) -> bool:
    """Among the event's tracks before it."""
    slope, qp = slopes[track - first], out.qp[track]
    reach = TWIN_QP * abs(qp)
    for start in range(first, track, width()):
        is_near = abs(load(slopes, start - first, track - first) - slope) < TWIN_SLOPE
        if count(is_near & (abs(load(out.qp, start, track) - qp) < reach)):
            for other in range(start, min(start + width(), track)):
                is_alike = abs(slopes[other - first] - slope) < TWIN_SLOPE and abs(out.qp[other] - qp) < reach
                if is_alike and _are_twins(hits, out.rows, stations, track, other):
                    return True
    return False


@kernel
def select(
    of: SearchContext,
    search: Search,
    own: Candidates,
    size: int,
    ranking: Ranking,
    stations: int,
    out: Tracks,
    first: int,
    found: int,
) -> int:
    """The event's tracks so far are those from `first` to `found`. Returns where they end now."""
    index = of.free
    for place in ranking.order[: _in_order(search, own, size, ranking, stations)]:
        progress = progress_at(own.progress, np.uint32(place))
        number, last = np.uint32(progress.number), np.uint32(0)
        if not _is_free(index, own.hits, number, stations, progress.hits):
            continue
        for station in range(stations):
            out.rows[station, found] = -1
            if own.hits[station, number] >= 0:
                last = np.uint32(own.hits[station, number])
                index.used[np.uint32(index.whole[FRONT, last])] = index.used[np.uint32(index.whole[BACK, last])] = 1
                out.rows[station, found] = index.whole[ROW, last]
        out.qp[found], ranking.slopes[found - first] = progress.qp, index.reals[Y, last] / index.reals[Z, last]
        found += not _has_twin(of.hits, out, ranking.slopes, stations, first, found)
    return found
