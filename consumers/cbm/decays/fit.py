"""Fits and cuts the queued pairs, names the result's columns, and makes V⁰s into daughters for cascades."""

import functools
from typing import NamedTuple

import numpy as np

from flesim.consumers.cbm.decays.pairs import PAST_FIRST_HIT_CM
from flesim.consumers.cbm.decays.secondaries import Daughter, Daughters, Primaries, gather_vertex, store_daughter
from flesim.consumers.cbm.kalman.track import Force, Track, TrackRow, slopes_of, straight_track, transport
from flesim.consumers.cbm.kalman.uncertain import Uncertain, covariance, propagate, variance
from flesim.consumers.cbm.settings import CUTS, Cuts
from flesim.consumers.cbm.vertexing.primary import MAX_VERTICES, Impact, chi2, impact_of, residual
from flesim.consumers.cbm.vertexing.vertex_fit import (
    Hypothesis,
    UncertainVector,
    constrain_vector,
    fit_decay,
    flight,
    magnitude,
    mother_mass,
    mother_momentum,
    mother_track,
    scalar_product,
)
from flesim.stream.data.candidates import Candidates
from flesim.stream.data.channels import Channel
from flesim.stream.data.columns import Array
from flesim.stream.kernels import lanes, records
from flesim.stream.kernels.compile import inline
from flesim.stream.kernels.lanes import INFINITY, NAN, ONE, ZERO, F, Index, Real, minimum, spread, sqrt, where
from flesim.stream.kernels.records import leaves

FARTHEST_APART_CM = F(1)
LONGEST_FLIGHT_CM = F(200)


class FitRules(NamedTuple):
    hypothesis: Hypothesis
    charged: Real
    """1 where the mother bends like its second daughter, 0 where it is neutral."""
    chi2_geo: Real
    l_over_dl: Real


class Pairs(NamedTuple):
    """Columns: each daughter's row, the event, and z near the decay point."""

    first: Array
    second: Array
    event: Array
    z: Array


class Prong(NamedTuple):
    pt: Real
    p: Real
    chi2_prim: Real
    gap: Real
    tof_m2: Real


class Fitted(NamedTuple):
    """The fitted columns of the candidates table."""

    mass: Real
    mass_err: Real
    pt: Real
    chi2_geo: Real
    chi2_prim: Real
    chi2_topo: Real
    l_over_dl: Real
    x: Real
    y: Real
    z: Real
    px: Real
    py: Real
    pz: Real
    decay_length: Real
    impact: Real
    dca: Real
    z_err: Real
    first: Prong
    second: Prong


class Survivors(NamedTuple):
    fitted: Array
    """A table of `Fitted`."""
    first: Array
    second: Array
    event: Array
    filled: Array


load_pairs = records.reader(Pairs, lanes.load)
load_daughter = records.row_reader(Daughter)
_prefetch_fitted = records.visitor(Fitted, lanes.prefetch)
pack_fitted = records.writer(Fitted, lanes.pack)


@inline
def _scaled(force: Force, by: Real) -> Force:
    x, y = force
    return Force((by * x[0], by * x[1], by * x[2], by * x[3]), (by * y[0], by * y[1], by * y[2], by * y[3]))


@inline
def _transverse(v: UncertainVector) -> Real:
    return sqrt(v.x.value * v.x.value + v.y.value * v.y.value)


@inline
def _prong(daughter: Daughter, momentum: UncertainVector, z: Real) -> Prong:
    return Prong(_transverse(momentum), magnitude(momentum), daughter.chi2_prim, daughter.track.z - z, daughter.tof_m2)


@inline
def best_slot(impact: Impact, primaries: Primaries, event: Index) -> Index:
    """Of the primary vertex that the mother fits best."""
    first, found = event * np.int32(MAX_VERTICES), lanes.gather(primaries.found, event)
    best, least = first, spread(INFINITY)
    most = -lanes.least(np.int32(0) - found)
    for which in range(most if most > 1 else 0):
        slot = where(found > which, first + np.int32(which), first)
        fit = chi2(residual(impact, gather_vertex(primaries.vertices, slot)))
        best, least = where(fit < least, slot, best), minimum(fit, least)
    return best


@inline
def fit_pairs(
    item: int, stop: int, pairs: Pairs, rows: tuple[Array, Array], primaries: Primaries, rules: FitRules, out: Survivors
) -> None:
    """Kernel: fits a vector of pairs, from any events, and keeps those that pass the cuts."""
    start = item * lanes.width()
    for later in range(start + lanes.width(), min(start + 2 * lanes.width(), stop)):
        lanes.prefetch(rows[0], pairs.first[later])
        lanes.prefetch(rows[1], pairs.second[later])
    pair = load_pairs(pairs, start, stop)
    a, b = load_daughter(rows[0], pair.first), load_daughter(rows[1], pair.second)
    decay = fit_decay(a.track, b.track, pair.z)
    point, momentum, mass = decay.point, mother_momentum(decay), mother_mass(decay, rules.hypothesis)

    mother = mother_track(point, momentum, _scaled(b.track.force, rules.charged))
    at_target = transport(mother, gather_vertex(primaries.vertices, pair.event * np.int32(MAX_VERTICES)).z)
    impact = impact_of(at_target)
    vertex = gather_vertex(primaries.vertices, best_slot(impact, primaries, pair.event))
    miss = residual(impact, vertex)
    length, length_err = flight(point.z, mother, at_target, vertex, miss)

    fitted = Fitted(
        mass=mass.value,
        mass_err=sqrt(variance(mass)),
        pt=_transverse(momentum),
        chi2_geo=decay.chi2,
        chi2_prim=chi2(miss),
        chi2_topo=decay.chi2 + chi2(miss),
        l_over_dl=length / length_err,
        x=point.x.value,
        y=point.y.value,
        z=point.z.value,
        px=momentum.x.value,
        py=momentum.y.value,
        pz=momentum.z.value,
        decay_length=length,
        impact=sqrt(miss.x * miss.x + miss.y * miss.y),
        dca=decay.closest,
        z_err=sqrt(variance(point.z)),
        first=_prong(a, decay.first, point.z.value),
        second=_prong(b, decay.second, point.z.value),
    )
    passes = (
        (lanes.indices(start) < stop)
        & (fitted.chi2_geo < rules.chi2_geo)
        & (fitted.l_over_dl > rules.l_over_dl)
        & (fitted.mass > rules.hypothesis.lowest)
        & (fitted.mass < rules.hypothesis.highest)
        & (fitted.dca < FARTHEST_APART_CM)
        & (length < LONGEST_FLIGHT_CM)
        & (minimum(scalar_product(decay.first, momentum), scalar_product(decay.second, momentum)) > ZERO)
        & (minimum(fitted.first.gap, fitted.second.gap) > -PAST_FIRST_HIT_CM)
        & (fitted.chi2_prim + fitted.mass_err < INFINITY)
    )
    place = lanes.reserve(out.filled, 0, lanes.count(passes))
    _prefetch_fitted(out.fitted, place + 2 * lanes.width())
    pack_fitted(out.fitted, fitted, place, passes)
    lanes.pack(out.first, pair.first, place, passes)
    lanes.pack(out.second, pair.second, place, passes)
    lanes.pack(out.event, pair.event, place, passes)


@inline
def _measured(track: Track) -> TrackRow:
    """A track as the table has it, which brings its ten sources of error back to five."""
    t = slopes_of(track)
    x, y, qp, mixed = track.x, track.y, track.inverse_p, t.secant * t.tx * t.ty
    tx = propagate(t.tx, (t.secant * (ONE + t.tx * t.tx), track.nx), (mixed, track.ny))
    ty = propagate(t.ty, (mixed, track.nx), (t.secant * (ONE + t.ty * t.ty), track.ny))
    c = covariance
    return TrackRow(
        x.value, y.value, track.z, t.tx, t.ty, qp.value,
        c(x, x),
        c(y, x), c(y, y),
        c(tx, x), c(tx, y), c(tx, tx),
        c(ty, x), c(ty, y), c(ty, tx), c(ty, ty),
        c(qp, x), c(qp, y), c(qp, tx), c(qp, ty), c(qp, qp),
    )  # fmt: skip


@inline
def prepare_v0s(
    item: int,
    stop: int,
    pairs: Pairs,
    rows: Array,
    chi2_prim: Array,
    primaries: Primaries,
    masses: tuple[Hypothesis, Real],
    out: Daughters,
) -> None:
    """Kernel: a vector of V⁰s as daughters, constrained to their table mass."""
    start = item * lanes.width()
    hypothesis, table_mass = masses
    pair = load_pairs(pairs, start, stop)
    a, b = load_daughter(rows, pair.first), load_daughter(rows, pair.second)
    decay = fit_decay(a.track, b.track, pair.z)
    mass = mother_mass(decay, hypothesis)
    excess = Uncertain(mass.value - table_mass, mass.error)
    point, momentum = constrain_vector(decay.point, excess), constrain_vector(mother_momentum(decay), excess)
    track, _ = straight_track(_measured(mother_track(point, momentum, b.track.force)))
    v0 = Daughter(track, lanes.load(chi2_prim, start, stop), spread(NAN))
    store_daughter(out, v0, gather_vertex(primaries.vertices, pair.event * np.int32(MAX_VERTICES)).z, start, stop)


FITTED = leaves(Fitted)
_STANDARD = CUTS["standard"]


def named(channel: Channel, table: Array) -> Candidates:
    """The rows of a table of `Fitted`, by name."""
    return dict(zip(_names(*(("v0", "bachelor") if channel.v0 else ("pos", "neg"))), table, strict=True))


def of_v0s(fitted: Candidates, positive: Array, negative: Array, time_ps: Array) -> Candidates:
    standard = passes(fitted, _STANDARD)
    lag = _lag_ns(time_ps, positive, negative)
    return fitted | {"track_pos": positive, "track_neg": negative, "dt": lag, "standard": standard}


def of_cascades(fitted: Candidates, v0s: Candidates, v0_row: Array, bachelor: Array, time_ps: Array) -> Candidates:
    """Without those whose bachelor is one of their V⁰'s own tracks."""
    positive, negative = v0s["track_pos"][v0_row], v0s["track_neg"][v0_row]
    cascades = fitted | {
        "track_pos": positive,
        "track_neg": negative,
        "track_bachelor": bachelor,
        "v0_row": v0_row,
        "dt": _lag_ns(time_ps, positive, bachelor),
        "standard": passes(fitted, _STANDARD) & v0s["standard"][v0_row],
    }
    (three_tracks,) = ((bachelor != positive) & (bachelor != negative)).nonzero()
    return {name: column[three_tracks] for name, column in cascades.items()}


def passes(fitted: Candidates, cuts: Cuts) -> Array:
    """At their own vertex: of a cascade's tracks, only the bachelor is looked at."""
    passed = (fitted["chi2_geo"] < cuts.chi2_geo) & (fitted["l_over_dl"] > cuts.l_over_dl)
    for track in ("bachelor",) if "chi2_prim_bachelor" in fitted else ("pos", "neg"):
        passed &= fitted[f"chi2_prim_{track}"] > cuts.chi2_prim
    return passed


def _lag_ns(time_ps: Array, first: Array, second: Array) -> Array:
    lag: Array = (time_ps.take(first) - time_ps.take(second)).astype(F) * F(1e-3)
    return lag


@functools.cache
def _names(first: str, second: str) -> list[str]:
    """`first.pt` becomes `pt_pos`."""
    suffix = {"first": f"_{first}", "second": f"_{second}", "": ""}
    return [name + suffix[prong] for prong, _, name in (leaf.rpartition(".") for leaf in FITTED)]
