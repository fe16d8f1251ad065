"""Daughters turned half way round the beam, about their primary vertex.

A rotated daughter keeps its momentum, its identity and its χ²prim, but can share no decay with any other track. So the
pairs that it forms are background alone, and meet the cuts and the model as real ones do.
"""

from typing import NamedTuple

import numpy as np

from flesim.consumers.cbm.decays.fit import best_slot, load_daughter
from flesim.consumers.cbm.decays.pairs import Side, load_path
from flesim.consumers.cbm.decays.secondaries import Daughter, Daughters, Primaries, gather_vertex, store_daughter
from flesim.consumers.cbm.kalman.track import Track, transport
from flesim.consumers.cbm.kalman.uncertain import Uncertain
from flesim.consumers.cbm.vertexing.primary import MAX_VERTICES, impact_of
from flesim.stream.data.columns import Array
from flesim.stream.kernels import lanes
from flesim.stream.kernels.compile import inline
from flesim.stream.kernels.lanes import HALF, ONE, TWO, F, Index, Mask, Real

PER_GEV = F(127)
"""Daughters are chosen by their momentum's place within steps of 8 MeV/c: evenly, and whatever the slices are."""
_WHOLE = F(2**23)
"""Adding this to a float32 rounds it to a whole number."""


class Chosen(NamedTuple):
    """The daughters to rotate. Each event's will be the rows [first, stop) of their tables, after the real ones."""

    row: Array
    event: Array
    first: Array
    stop: Array
    filled: Array


@inline
def _is_chosen(paths: Array, share: Real, start: int, stop: Index) -> Mask:
    steps = load_path(paths, start, stop).p * PER_GEV
    return (abs(steps - ((steps + _WHOLE) - _WHOLE)) >= HALF * (ONE - share)) & (lanes.indices(start) < stop)


@inline
def choose_daughters(event: int, side: Side, share: Real, real_rows: int, out: Chosen) -> None:
    """Kernel: lists that share of an event's daughters."""
    first, stop, count = np.int64(side.first[event]), np.int64(side.stop[event]), 0
    for start in range(first, stop, lanes.width()):
        count += lanes.count(_is_chosen(side.paths, share, start, stop))
    place = lanes.reserve(out.filled, 0, count)
    out.first[event], out.stop[event] = real_rows + place, real_rows + place + count
    for start in range(first, stop if count else first, lanes.width()):
        is_chosen = _is_chosen(side.paths, share, start, stop)
        lanes.pack(out.row, lanes.indices(start), place, is_chosen)
        lanes.pack(out.event, np.int32(event), place, is_chosen)
        place += lanes.count(is_chosen)


@inline
def _with_values(track: Track, x: Real, y: Real, nx: Real, ny: Real) -> Track:
    return Track(
        track.z,
        Uncertain(x, track.x.error),
        Uncertain(y, track.y.error),
        Uncertain(nx, track.nx.error),
        Uncertain(ny, track.ny.error),
        track.inverse_p,
        track.force,
    )


@inline
def rotate_daughters(
    item: int, stop: int, chosen: Chosen, primaries: Primaries, first_row: int, daughters: Daughters
) -> None:
    """Kernel: a vector of the chosen daughters, rotated, into the same tables from `first_row` on.

    The turn is made at the target, since a dipole bends the rotated track the same way as the original.
    """
    start = item * lanes.width()
    daughter, event = (
        load_daughter(daughters.rows, lanes.load(chosen.row, start, stop)),
        lanes.load(chosen.event, start, stop),
    )
    z_target = gather_vertex(primaries.vertices, event * np.int32(MAX_VERTICES)).z
    at = transport(daughter.track, z_target)
    vertex = gather_vertex(primaries.vertices, best_slot(impact_of(at), primaries, event))
    turned = _with_values(at, TWO * vertex.x - at.x.value, TWO * vertex.y - at.y.value, -at.nx.value, -at.ny.value)
    back = transport(turned, daughter.track.z)
    track = _with_values(daughter.track, back.x.value, back.y.value, back.nx.value, back.ny.value)
    rotated = Daughter(track, daughter.chi2_prim, daughter.tof_m2)
    store_daughter(daughters, rotated, z_target, first_row + start, first_row + stop)
