"""Which particle each track is, from its hits' truth. As in CBM, a track is matched if 70% of its hits are one's."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flesim.stream.data.columns import Array, Columns
from flesim.stream.io.ids import first_slot, slot_bits
from flesim.stream.io.tracks import TRUTH
from flesim.stream.kernels.compile import compiled

MATCHED_PERCENT = 70
AT_ONCE = 8
"""Hits that are compared together. A loop of a fixed length spares a wrong guess of the branch for each track."""
LABELS_FROM = ("mc_particle", "mc_event", *TRUTH)
"""The hits' columns that labels need."""
_OF_A_GHOST = {"mc_event": -1, "mc_pdg": 0, "mc_mother": -1, "mc_mother_pdg": 0}


class TrackMatches(NamedTuple):
    particle: NDArray[np.int64]
    """−1 for a ghost."""
    hit: NDArray[np.int64]
    """The row of one of that particle's hits. −1 for a ghost."""
    clone: NDArray[np.bool_]
    """Whether an earlier track of its event is the same particle's."""


def match_tracks(truth: Columns, event_offsets: Array, hit_offsets: Array, hit_rows: Array) -> TrackMatches:
    """Events own runs of tracks, and tracks runs of `hit_rows`, which are rows of `truth`."""
    count = len(hit_offsets) - 1
    matches = TrackMatches(np.empty(count, np.int64), np.empty(count, np.int64), np.zeros(count, np.bool_))
    _match(truth["mc_particle"], truth.get("mc_event"), hit_offsets, hit_rows, matches.particle, matches.hit)
    _mark_clones(truth.get("mc_event"), event_offsets, *matches)
    return matches


def track_truth(truth: Columns, matches: TrackMatches) -> Columns:
    """The truth columns of a tracks table."""
    names = [*(["mc_event"] if "mc_event" in truth else []), *(TRUTH if truth.keys() >= set(TRUTH) else [])]
    columns = {name: _inherited(truth[name], matches.hit, _OF_A_GHOST[name]) for name in names}
    return {"mc_particle": matches.particle, "clone": matches.clone} | columns


@compiled
def _inherited(column: Array, hit: Array, of_a_ghost: int) -> Array:
    values = np.empty(len(hit), np.int64)
    for track in range(len(hit)):
        values[track] = of_a_ghost if hit[track] < 0 else column[np.uint64(hit[track])]
    return values


@compiled
def _match(
    particle: Array, collision: Array | None, offsets: Array, rows: Array, matched: Array, matched_hit: Array
) -> None:
    # Loads from memory overlap best in a loop with no branches
    owners = np.empty(len(rows), particle.dtype)
    for place in range(len(rows)):
        owners[place] = particle[np.uint64(rows[place])]
    collisions = np.empty(0 if collision is None else len(rows), np.int64)
    if collision is not None:
        for place in range(len(rows)):
            collisions[place] = collision[np.uint64(rows[place])]
    for track in range(len(matched)):
        first, size = int(offsets[track]), int(offsets[track + 1] - offsets[track])
        needed = (MATCHED_PERCENT * size + 99) // 100
        matched[track] = matched_hit[track] = -1
        # So large a share has a hit among the first few, and nearly always the very first
        for place in range(first, first + min(size - needed + 1, size)):
            own, shared = np.uint64(place), 0
            for step in range(0, size, AT_ONCE):
                for lane in range(AT_ONCE):
                    other = np.uint64(first + min(step + lane, size - 1))
                    same = (owners[other] == owners[own]) & (step + lane < size)
                    if collision is not None:
                        same &= collisions[other] == collisions[own]
                    shared += same
            if shared >= needed and owners[own] >= 0:
                matched[track], matched_hit[track] = owners[own], rows[own]
                break


@compiled
def _mark_clones(collision: Array | None, offsets: Array, particle: Array, hit: Array, clone: Array) -> None:
    most = 0
    for event in range(len(offsets) - 1):
        most = max(most, offsets[event + 1] - offsets[event])
    bits = slot_bits(2 * most)
    slots = np.full(1 << bits, -1, np.int32)  # A slot that names an earlier event's track is free
    for event in range(len(offsets) - 1):
        for track in range(offsets[event], offsets[event + 1]):
            if particle[track] < 0:
                continue
            slot = first_slot(particle[track], bits)
            while slots[slot] >= offsets[event]:
                other = slots[slot]
                same = particle[other] == particle[track]
                if collision is not None:
                    same &= collision[hit[other]] == collision[hit[track]]
                if same:
                    clone[track] = True
                    break
                slot = (slot + 1) & (len(slots) - 1)
            slots[slot] = track
