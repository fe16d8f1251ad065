"""The track finder: passes over an event's hits, from the easiest tracks to the hardest.

In a pass some stations in turn, from the last, start seeds. They are followed inwards and outwards, and the best
candidates become tracks. A hit shares its clusters with the fakes around it, so each track clears many hits away.
"""

from typing import NamedTuple

import numpy as np

from flesim.consumers.cbm.tracking.fit import Tracks
from flesim.consumers.cbm.tracking.following import (
    QP,
    Candidates,
    Progress,
    fill_progress,
    follow,
    start_following,
)
from flesim.consumers.cbm.tracking.index import (
    FIRST,
    STOP,
    HitIndex,
    drop_used,
    fill,
)
from flesim.consumers.cbm.tracking.seeds import Search, SearchContext, find_seeds
from flesim.consumers.cbm.tracking.selection import Ranking, select
from flesim.stream.data.hits import MOST_STATIONS
from flesim.stream.kernels import records
from flesim.stream.kernels.compile import inline
from flesim.stream.kernels.functions import kernel, real
from flesim.stream.kernels.lanes import ZERO, Array, F, Index, indices, load, spread, width

ONCE = MOST_STATIONS
SEARCHES = (
    Search(most_qp=1 / 0.5, off_target=0, least_hits=6, most_chi2=4, shared=0, skipped=0, stride=ONCE),
    Search(most_qp=1 / 0.4, off_target=0, least_hits=5, most_chi2=4, shared=0, skipped=3, stride=ONCE),
    Search(most_qp=1 / 0.3, off_target=0, least_hits=4, most_chi2=3, shared=0, skipped=1, stride=2),
    Search(most_qp=1 / 0.7, off_target=0.15, least_hits=4, most_chi2=3.5, shared=1, skipped=0, stride=2),
    Search(most_qp=1 / 0.1, off_target=0, least_hits=4, most_chi2=2.5, shared=-1, skipped=0, stride=2),
    Search(most_qp=1 / 0.2, off_target=0.35, least_hits=4, most_chi2=3, shared=-1, skipped=1, stride=2),
)
"""Four hits in a row hold a seed from either of two stations, so every second one will do."""
STALE_SHARE = 0.2
"""The index is cleared of used hits once about this share of it has become so."""

HITS_PER_TRACK = 10
"""That a track clears away, fakes included."""

_search_at = records.reader(Search, records.element)


class FinderScratch(NamedTuple):
    spare: HitIndex
    pairs: Array
    seeds: Array
    candidates: Candidates
    live: Array
    """The stations that have hits."""
    ranking: Ranking


@inline
def _candidates_from(of: SearchContext, search: Search, scratch: FinderScratch, outer: int, live: int) -> int:
    """Of the seeds that start in the live station of that number. −1 if there are too many."""
    own, first, last = scratch.candidates, np.int64(scratch.live[0]), np.int64(scratch.live[live - 1])
    a, b, c = np.int64(scratch.live[outer]), np.int64(scratch.live[outer - 1]), np.int64(scratch.live[outer - 2])
    size = find_seeds(of, search, (a, b, c), scratch.pairs, scratch.seeds, own.progress[QP])
    if size <= 0:
        return size
    for start in range(0, size, width()):
        for station in range(last + 1):
            fill(own.hits[station], spread(np.int32(-1)), start)
        fill(own.hits[a], load(scratch.seeds[0], start, size), start)
        fill(own.hits[b], load(scratch.seeds[1], start, size), start)
        fill(own.hits[c], load(scratch.seeds[2], start, size), start)
        progress = Progress(real(indices(start)), spread(F(3)), spread(ZERO), load(own.progress[QP], start, size))
        fill_progress(own.progress, progress, start)
    size = start_following(of, (a, b, c), own, size, np.bool_(True))
    size = follow(of, search, c - 1, first, np.int64(-1), last - a, own, size)
    if a == last or size == 0:
        return size
    size = start_following(of, (c, b, a), own, size, np.bool_(False))
    return follow(of, search, a + 1, last, np.int64(1), np.int64(0), own, size)


@inline
def _free_hits(index: HitIndex, station: int) -> int:
    return int(index.stations[STOP, station] - index.stations[FIRST, station])


@kernel
def find_tracks(
    of: SearchContext, searches: Array, scratch: FinderScratch, out: Tracks, found: Index
) -> tuple[Index, bool]:
    """Of the event in the index. Returns how many tracks `out` now has, and whether a search was cut short."""
    index, before, is_cut_short = of.free, found, False
    live = free = 0
    for station in range(MOST_STATIONS):
        scratch.live[live] = station
        live, free = live + (_free_hits(index, station) > 0), free + _free_hits(index, station)
    cleared, most_taken, stations = found, 1, scratch.live[max(live - 1, 0)] + 1
    for row in range(searches.shape[1]):
        search = _search_at(searches, row)
        for outer in range(live - 1 - int(search.skipped), 1, -int(search.stride)):
            if (found - cleared) * HITS_PER_TRACK > STALE_SHARE * free or (search.shared < 0 and most_taken):
                most_taken = 0 if search.shared < 0 else most_taken
                free, cleared = drop_used(index, np.int64(most_taken)), found
            size = _candidates_from(of, search, scratch, outer, live)
            is_cut_short |= size < 0
            if size > 0:
                found = select(of, search, scratch.candidates, size, scratch.ranking, stations, out, before, found)
    for station in range(stations, len(out.rows)):
        out.rows[station, before:found] = -1
    return found, is_cut_short
