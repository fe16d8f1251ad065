"""Which particle each track is, from its hits' truth. As in CBM, a track is matched if 70% of its hits are one's."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flesim.stream.data.columns import Array, Columns
from flesim.stream.data.hashing import GOLDEN_GAMMA
from flesim.stream.io.tracks import TRUTH
from flesim.stream.kernels.compile import compiled, inline

MATCHED_PERCENT = 70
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
    inherited = {name: np.where(matches.hit < 0, _OF_A_GHOST[name], truth[name].take(matches.hit)) for name in names}
    columns = {name: values.astype(np.int64, copy=False) for name, values in inherited.items()}
    return {"mc_particle": matches.particle, "clone": matches.clone} | columns


@compiled
def _match(
    particle: Array, collision: Array | None, offsets: Array, rows: Array, matched: Array, matched_hit: Array
) -> None:
    for track in range(len(matched)):
        first, stop = np.uint64(offsets[track]), np.uint64(offsets[track + 1])
        size = np.int64(stop - first)
        needed = (MATCHED_PERCENT * size + 99) // 100
        matched[track] = matched_hit[track] = -1
        # So large a share has a hit among the first few, and nearly always the very first
        for place in range(first, np.uint64(np.int64(first) + min(size - needed + 1, size))):
            own, shared = np.uint64(rows[place]), 0
            for other in range(first, stop):
                same = particle[np.uint64(rows[other])] == particle[own]
                if collision is not None:
                    same &= collision[np.uint64(rows[other])] == collision[own]
                shared += same
            if shared >= needed and particle[own] >= 0:
                matched[track], matched_hit[track] = particle[own], own
                break


@inline
def first_slot(key: int, bits: int) -> np.int64:
    """In a hash table of 2**bits slots."""
    return np.int64((np.uint64(key) * GOLDEN_GAMMA) >> np.uint64(64 - bits))


@inline
def slot_bits(entries: int) -> int:
    """For a hash table that stays under half full."""
    bits = 1
    while 1 << bits <= 2 * entries:
        bits += 1
    return bits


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
