"""The per-track kernels: which tracks fit no primary vertex, and those made ready for pairing."""

from typing import NamedTuple

import numpy as np

from flesim.consumers.cbm.decays.pairs import Path, path_of
from flesim.consumers.cbm.kalman.field_model import FieldModel
from flesim.consumers.cbm.kalman.track import Track, TrackRow, charged_track, has_arrived, transport
from flesim.consumers.cbm.vertexing.primary import (
    MAX_VERTICES,
    EventTracks,
    Impact,
    Symmetric,
    Vertex,
    VertexRules,
    explain,
    find_vertices,
    impact_of,
    set_vertex,
)
from flesim.stream.data.columns import Array
from flesim.stream.kernels import lanes, records
from flesim.stream.kernels.compile import inline
from flesim.stream.kernels.lanes import NAN, ONE, ZERO, F, Mask, Real, spread, unless, where

FAR_CHI2 = F(1e7)
"""χ²prim stops here. A track that would curl up before it reached the target gets this."""
NOWHERE = F(1e4)
AHEAD = 256
"""Tracks are fetched this many rows early: there are too many columns for the processor to follow by itself."""

SECONDARIES, SKIPPED = range(2)
"""What `Sorted.counters` counts."""


class Daughter(NamedTuple):
    track: Track
    chi2_prim: Real
    tof_m2: Real


class Secondary(NamedTuple):
    measured: TrackRow
    chi2_prim: Real
    tof_m2: Real


class Daughters(NamedTuple):
    """The same daughters twice: as rows for the fit, and as columns of paths for the pair search."""

    rows: Array
    paths: Array


class Input(NamedTuple):
    columns: tuple[Array, ...]
    """Of `Measured`."""
    tof_m2: Array
    offsets: Array
    given: Array
    """A table of `Vertex`, per event; NaN where it is to be fitted."""


class Scratch(NamedTuple):
    impacts: Array
    free: Array
    """Tables of `Impact`."""
    is_shared: bool
    """Whether events take turns, and so can all use the tables' first rows. Otherwise each uses its tracks' rows."""
    chi2_prim: Array
    """Always by the tracks' own rows, since it is also a result."""


class Primaries(NamedTuple):
    vertices: Array
    """A table of `Vertex`, with MAX_VERTICES slots per event."""
    found: Array
    """How many of each event's slots are filled."""


class Sorted(NamedTuple):
    """The secondaries, each event's together: positive ones in [first, middle), negative ones in [middle, stop)."""

    secondaries: Array
    """A table of `Secondary`, copied while the event is in the cache."""
    track: Array
    event: Array
    first: Array
    middle: Array
    stop: Array
    counters: Array


load_measured = records.reader(TrackRow, lanes.load)
_load_secondary = records.reader(Secondary, lanes.load)
_store_secondary = records.writer(Secondary, lanes.store)
_gather_measured = records.reader(TrackRow, lanes.gather)
store_impact = records.writer(Impact, lanes.store)
vertex_at = records.reader(Vertex, records.element)
gather_vertex = records.reader(Vertex, lanes.gather)
_store_daughter = records.row_writer(Daughter)
_prefetch_measured = records.visitor(TrackRow, lanes.prefetch)
_prefetch_secondary = records.visitor(Secondary, lanes.prefetch)
_prefetch_path = records.visitor(Path, lanes.prefetch)
_store_path = records.writer(Path, lanes.store)


@inline
def _impact_or_nowhere(impact: Impact, is_real: Mask) -> Impact:
    """Keeps NaN out of the vertex fit's sums."""
    errors = impact.covariance
    return Impact(
        where(is_real, impact.x, NOWHERE),
        where(is_real, impact.y, NOWHERE),
        impact.z,
        where(is_real, impact.tx, ZERO),
        where(is_real, impact.ty, ZERO),
        Symmetric(where(is_real, errors.xx, ONE), where(is_real, errors.xy, ZERO), where(is_real, errors.yy, ONE)),
    )


@inline
def _impact_at(measured: TrackRow, field: FieldModel, z: Real) -> tuple[Impact, Mask]:
    """On the plane z, and whether the track's numbers are usable."""
    track, is_usable = charged_track(measured, field)
    there = transport(track, spread(z))
    impact = impact_of(there)
    is_near = abs(impact.x) + abs(impact.y) + impact.covariance.xx + impact.covariance.yy < NOWHERE
    return _impact_or_nowhere(impact, is_usable & has_arrived(there) & is_near), is_usable


@inline
def impacts_at_target(item: int, stop: int, columns: tuple[Array, ...], field: FieldModel, out: Array) -> None:
    """Kernel: a vector of tracks, as a table of `Impact`. One that does not get there is NOWHERE."""
    start = item * lanes.width()
    store_impact(out, _impact_at(load_measured(columns, start, stop), field, ZERO)[0], start, stop)


@inline
def _extrapolate(given: Input, shift: int, field: FieldModel, z: Real, tracks: EventTracks) -> int:
    """Takes each track back to the plane z. Returns how many were unusable."""
    skipped = 0
    for start in range(tracks.first, tracks.stop, lanes.width()):
        _prefetch_measured(given.columns, start + shift + AHEAD)
        lanes.prefetch(given.tof_m2, start + shift + AHEAD)
        lanes.prefetch(tracks.chi2_prim, start + AHEAD)
        impact, is_usable = _impact_at(load_measured(given.columns, start + shift, tracks.stop + shift), field, z)
        store_impact(tracks.impacts, impact, start, tracks.stop)
        lanes.store(tracks.chi2_prim, where(is_usable, FAR_CHI2, NAN), start, tracks.stop)
        skipped += lanes.count(unless(is_usable) & (lanes.indices(start) < tracks.stop))
    return skipped


@inline
def _is_listed(given: Input, shift: int, tracks: EventTracks, cut: Real, charge: Real, start: int) -> Mask:
    qp = load_measured(given.columns, start + shift, tracks.stop + shift).qp
    return (lanes.load(tracks.chi2_prim, start, tracks.stop) > cut) & (qp * charge > ZERO)


@inline
def _list_secondaries(event: int, given: Input, shift: int, tracks: EventTracks, cut: Real, out: Sorted) -> None:
    positives = negatives = 0
    for start in range(tracks.first, tracks.stop, lanes.width()):
        positives += lanes.count(_is_listed(given, shift, tracks, cut, ONE, start))
        negatives += lanes.count(_is_listed(given, shift, tracks, cut, -ONE, start))
    place = lanes.reserve(out.counters, SECONDARIES, positives + negatives)
    out.first[event], out.middle[event], out.stop[event] = place, place + positives, place + positives + negatives
    for side in range(2):
        for start in range(tracks.first, tracks.stop, lanes.width()):
            chosen = _is_listed(given, shift, tracks, cut, -ONE if side else ONE, start)
            lanes.pack(out.track, lanes.indices(start + shift), place, chosen)
            place += lanes.count(chosen)


@inline
def _copy_secondaries(event: int, given: Input, chi2_prim: Array, out: Sorted) -> None:
    stop = out.stop[event]
    for start in range(out.first[event], stop, lanes.width()):
        _prefetch_secondary(out.secondaries, start + AHEAD // 2)
        row = lanes.load(out.track, start, stop)
        measured = _gather_measured(given.columns, row)
        secondary = Secondary(measured, lanes.gather(chi2_prim, row), lanes.gather(given.tof_m2, row))
        _store_secondary(out.secondaries, secondary, start, stop)
        lanes.store(out.event, np.int32(event), start, stop)


@inline
def sort_tracks(
    event: int,
    given: Input,
    field: FieldModel,
    rules: VertexRules,
    cut: Real,
    scratch: Scratch,
    primaries: Primaries,
    out: Sorted,
) -> None:
    """Kernel: an event's primary vertices, each track's χ²prim, and the list of those above the cut."""
    first, stop = given.offsets[event], given.offsets[event + 1]
    shift = first * scratch.is_shared  # from a row of the scratch tables to the track's own
    tracks = EventTracks(scratch.impacts, scratch.chi2_prim[shift:], scratch.free, first - shift, stop - shift)
    vertex = vertex_at(given.given, event)
    is_given = abs(vertex.x + vertex.y + vertex.z + vertex.var_x + vertex.var_y + vertex.var_z) >= ZERO
    skipped = _extrapolate(given, shift, field, where(is_given, vertex.z, ZERO), tracks)
    if skipped:
        lanes.reserve(out.counters, SKIPPED, skipped)
    if is_given:
        set_vertex(primaries.vertices, vertex, event * MAX_VERTICES)
        explain(tracks, vertex)
        primaries.found[event] = 1
    else:
        primaries.found[event] = find_vertices(tracks, rules, primaries.vertices, event * MAX_VERTICES)
    _list_secondaries(event, given, shift, tracks, cut, out)
    _copy_secondaries(event, given, scratch.chi2_prim, out)


@inline
def store_daughter(out: Daughters, daughter: Daughter, z_target: Real, start: int, stop: int) -> None:
    # A store that misses the cache holds up all those behind it, so where the next ones go is fetched too
    _prefetch_path(out.paths, start + 2 * lanes.width())
    for lane in range(lanes.width()):
        lanes.prefetch(out.rows, start + lanes.width() + lane)
    _store_daughter(out.rows, daughter, start, stop)
    _store_path(out.paths, path_of(daughter.track, z_target), start, stop)


@inline
def prepare_daughters(item: int, stop: int, field: FieldModel, at: Primaries, listed: Sorted, out: Daughters) -> None:
    """Kernel: a vector of secondaries, from any events, as daughters."""
    start = item * lanes.width()
    _prefetch_secondary(listed.secondaries, start + 4 * lanes.width())
    secondary = _load_secondary(listed.secondaries, start, stop)
    track, _ = charged_track(secondary.measured, field)
    vertex = gather_vertex(at.vertices, lanes.load(listed.event, start, stop) * np.int32(MAX_VERTICES))
    store_daughter(out, Daughter(track, secondary.chi2_prim, secondary.tof_m2), vertex.z, start, stop)
