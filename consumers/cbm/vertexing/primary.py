"""Primary vertices: one per collision, so several in an event with pile-up.

A vertex is seeded by a vote among the tracks that no vertex explains yet, then fitted with Tukey's weights, so that
secondaries and scattering tails do not pull it. A track's χ²prim is its least χ² to any vertex, in the target's plane.
"""

from typing import NamedTuple

import numpy as np

from flesim.consumers.cbm.kalman.track import Track, slopes_of
from flesim.consumers.cbm.kalman.uncertain import covariance, variance
from flesim.stream.data.columns import Array
from flesim.stream.kernels import lanes, records
from flesim.stream.kernels.compile import inline
from flesim.stream.kernels.lanes import INFINITY, ONE, ZERO, F, Real, maximum, minimum, spread, total, where


class Symmetric(NamedTuple):
    """A symmetric 2×2 matrix."""

    xx: Real
    xy: Real
    yy: Real


class Impact(NamedTuple):
    """Within the target's thickness a track is straight."""

    x: Real
    y: Real
    z: Real
    tx: Real
    ty: Real
    covariance: Symmetric


class Vertex(NamedTuple):
    x: Real
    y: Real
    z: Real
    var_x: Real
    var_y: Real
    var_z: Real


class Residual(NamedTuple):
    """By how much a track misses a vertex, and the inverse of both their covariances together."""

    x: Real
    y: Real
    weight: Symmetric


@inline
def product(ax: Real, ay: Real, m: Symmetric, bx: Real, by: Real) -> Real:
    """aᵀ M b."""
    return ax * (m.xx * bx + m.xy * by) + ay * (m.xy * bx + m.yy * by)


@inline
def inverse(m: Symmetric) -> Symmetric:
    scale = ONE / (m.xx * m.yy - m.xy * m.xy)
    return Symmetric(m.yy * scale, -m.xy * scale, m.xx * scale)


@inline
def impact_of(track: Track) -> Impact:
    t = slopes_of(track)
    errors = Symmetric(variance(track.x), covariance(track.x, track.y), variance(track.y))
    return Impact(track.x.value, track.y.value, track.z, t.tx, t.ty, errors)


@inline
def residual(impact: Impact, vertex: Vertex) -> Residual:
    tx, ty, own, dz = impact.tx, impact.ty, impact.covariance, vertex.z - impact.z
    both = Symmetric(
        own.xx + vertex.var_x + tx * tx * vertex.var_z,
        own.xy + tx * ty * vertex.var_z,
        own.yy + vertex.var_y + ty * ty * vertex.var_z,
    )
    return Residual(impact.x + tx * dz - vertex.x, impact.y + ty * dz - vertex.y, inverse(both))


@inline
def chi2(r: Residual) -> Real:
    return product(r.x, r.y, r.weight, r.x, r.y)


MAX_VERTICES = 4

UNEXPLAINED = F(12)
"""A track with a larger χ² to every vertex so far is free to form a new one. Tukey's weight ends here too."""
SEED_TRACKS = 6
ANNEALING = (F(1), F(0.25), F(0), F(0))
"""The share of the seed's variance that each pass of the fit still allows for."""

load_impact = records.reader(Impact, lanes.load)
impact_at = records.reader(Impact, records.element)
_pack_impact = records.writer(Impact, lanes.pack)
set_vertex = records.writer(Vertex, records.set_element)


class VertexRules(NamedTuple):
    beam_var_xy: Real
    target_var_z: Real
    least_tracks: Real
    least_share: Real


class EventTracks(NamedTuple):
    """Rows [first, stop) of `impacts`, and of `chi2_prim`, which is NaN for a track that is to be left out."""

    impacts: Array
    chi2_prim: Array
    free: Array
    """Room, in the same rows, for the impacts of the tracks that no vertex explains yet."""
    first: int
    stop: int


class Voters(NamedTuple):
    """Rows [first, stop) of a table of `Impact`: the tracks that no vertex explains yet."""

    impacts: Array
    first: int
    stop: int


@inline
def _most_precise(tracks: EventTracks, first: int, stop: int) -> int:
    """The free track among these rows with the smallest errors, or -1."""
    best, row = spread(INFINITY), spread(np.int32(-1))
    for start in range(first, stop, lanes.width()):
        errors = load_impact(tracks.impacts, start, stop).covariance
        size = errors.xx + errors.yy
        better = (lanes.load(tracks.chi2_prim, start, stop) > UNEXPLAINED) & (size < best)
        best, row = where(better, size, best), where(better, lanes.indices(start), row)
    return int(lanes.least(where(best == lanes.least(best), row, np.int32(stop))))


@inline
def _list_free(tracks: EventTracks) -> int:
    """Returns the row at which the list stops. It is short, and so the votes for a further vertex are quick."""
    stop = tracks.first
    for start in range(tracks.first, tracks.stop, lanes.width()):
        is_free = lanes.load(tracks.chi2_prim, start, tracks.stop) > UNEXPLAINED
        _pack_impact(tracks.free, load_impact(tracks.impacts, start, tracks.stop), stop, is_free)
        stop += lanes.count(is_free)
    return stop


@inline
def _votes(voters: Voters, vertex: Vertex) -> Real:
    """How many of them fit the vertex, each counted by Tukey's weight."""
    votes = spread(ZERO)
    for start in range(voters.first, voters.stop, lanes.width()):
        fit = chi2(residual(load_impact(voters.impacts, start, voters.stop), vertex))
        votes += where(lanes.indices(start) < voters.stop, _tukey(fit), ZERO)
    return total(votes)


@inline
def _tukey(fit: Real) -> Real:
    slack = maximum(ONE - fit * (ONE / UNEXPLAINED), ZERO)
    return slack * slack


@inline
def _seed(tracks: EventTracks, voters: Voters, rules: VertexRules) -> tuple[Vertex, Real]:
    """The best supported of a few precise tracks. Rows are in time order, so each collision supplies some."""
    best, most = Vertex(ZERO, ZERO, ZERO, rules.beam_var_xy, rules.beam_var_xy, rules.target_var_z), ZERO
    step = (tracks.stop - tracks.first) // SEED_TRACKS + 1
    for first in range(tracks.first, tracks.stop, step):
        row = _most_precise(tracks, first, min(first + step, tracks.stop))
        if row >= 0:
            at = impact_at(tracks.impacts, row)
            seed = Vertex(at.x, at.y, ZERO, at.covariance.xx, at.covariance.yy, rules.target_var_z)
            # The beam's profile breaks ties, as between the two daughters in an event of little else.
            votes = _votes(voters, seed) / (ONE + (at.x * at.x + at.y * at.y) / (F(100) * rules.beam_var_xy))
            if votes > most:
                best, most = seed, votes
    return best, most


@inline
def _fit_pass(tracks: EventTracks, at: Vertex, rules: VertexRules) -> Vertex:
    """One weighted least-squares step from `at`, whose variances widen every track. The beam spot is a prior."""
    xx = xy = yy = xz = yz = zz = gx = gy = gz = spread(ZERO)
    for start in range(tracks.first, tracks.stop, lanes.width()):
        impact = load_impact(tracks.impacts, start, tracks.stop)
        r = residual(impact, at)
        fit = chi2(r)
        is_ours = fit < minimum(UNEXPLAINED, lanes.load(tracks.chi2_prim, start, tracks.stop))
        share = _tukey(fit)
        w = Symmetric(
            where(is_ours, share * r.weight.xx, ZERO),
            where(is_ours, share * r.weight.xy, ZERO),
            where(is_ours, share * r.weight.yy, ZERO),
        )
        wtx, wty = w.xx * impact.tx + w.xy * impact.ty, w.xy * impact.tx + w.yy * impact.ty
        xx, xy, yy, xz, yz = xx + w.xx, xy + w.xy, yy + w.yy, xz - wtx, yz - wty
        zz += wtx * impact.tx + wty * impact.ty
        gx, gy, gz = gx + w.xx * r.x + w.xy * r.y, gy + w.xy * r.x + w.yy * r.y, gz - wtx * r.x - wty * r.y

    # The normal equations, with x and y eliminated first.
    beam, target = ONE / rules.beam_var_xy, ONE / rules.target_var_z
    across = inverse(Symmetric(total(xx) + beam, total(xy), total(yy) + beam))
    cx, cy, bx, by = total(xz), total(yz), total(gx) - beam * at.x, total(gy) - beam * at.y
    var_z = ONE / maximum(total(zz) + target - product(cx, cy, across, cx, cy), target)
    dz = var_z * (total(gz) - target * at.z - product(cx, cy, across, bx, by))
    lean_x, lean_y = across.xx * cx + across.xy * cy, across.xy * cx + across.yy * cy
    return Vertex(
        at.x + across.xx * bx + across.xy * by - lean_x * dz,
        at.y + across.xy * bx + across.yy * by - lean_y * dz,
        at.z + dz,
        across.xx + lean_x * lean_x * var_z,
        across.yy + lean_y * lean_y * var_z,
        var_z,
    )


@inline
def _fit(tracks: EventTracks, seed: Vertex, rules: VertexRules) -> Vertex:
    v = seed
    for share in ANNEALING:
        v = _fit_pass(tracks, Vertex(v.x, v.y, v.z, share * seed.var_x, share * seed.var_y, share * seed.var_z), rules)
    return v


@inline
def explain(tracks: EventTracks, vertex: Vertex) -> int:
    """Lowers each track's χ²prim to its χ² to this vertex. Returns how many are still free."""
    free = 0
    for start in range(tracks.first, tracks.stop, lanes.width()):
        fit = chi2(residual(load_impact(tracks.impacts, start, tracks.stop), vertex))
        least = minimum(fit, lanes.load(tracks.chi2_prim, start, tracks.stop))
        lanes.store(tracks.chi2_prim, least, start, tracks.stop)
        free += lanes.count(least > UNEXPLAINED)
    return free


@inline
def find_vertices(tracks: EventTracks, rules: VertexRules, vertices: Array, first_slot: int) -> int:
    """Writes the event's vertices from `first_slot`, and returns how many: at least one."""
    needed, voters = -ONE, Voters(tracks.impacts, tracks.first, tracks.stop)
    for found in range(MAX_VERTICES):
        seed, votes = _seed(tracks, voters, rules)
        if votes < needed:
            return found
        vertex = _fit(tracks, seed, rules)
        if found > 0 and _votes(voters, vertex) < needed:
            return found
        set_vertex(vertices, vertex, first_slot + found)
        free = F(explain(tracks, vertex))
        # The tails of a large collision agree on some point by chance, so a further vertex must stand out from them.
        needed = rules.least_tracks + rules.least_share * free
        if free < needed:
            return found + 1
        voters = Voters(tracks.free, tracks.first, _list_free(tracks))
    return MAX_VERTICES
