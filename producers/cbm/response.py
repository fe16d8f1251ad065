"""From particles to tracks: which are found, their fitted state, their time and their time of flight."""

from flesim.producers.cbm.detector import CM_PER_PS, Detector, Tracking
from flesim.producers.cbm.flight import (
    Journey,
    Traveller,
    covered,
    end_of,
    fate_of,
    fly,
    set_off,
    traveller_of,
    worth_flying,
)
from flesim.producers.cbm.magnet import Ray, stretch
from flesim.producers.cbm.particles import (
    ACCEPTED,
    ESCAPED,
    TRACKED,
    UNSEEN,
    Flown,
    Particles,
    PhasePoint,
    Span,
    gather_key,
    gather_point,
    load_key,
    load_point,
    scatter_point,
    store_point,
)
from flesim.producers.cbm.random import Key, exponential, normal_pair, uniform
from flesim.producers.cbm.species import SpeciesTable
from flesim.producers.cbm.track_fit import Fit, fit_track
from flesim.stream.data.columns import Array
from flesim.stream.data.truth import Origin
from flesim.stream.kernels import lanes
from flesim.stream.kernels.compile import inline
from flesim.stream.kernels.functions import kernel, real, scatter, truncated
from flesim.stream.kernels.lanes import (
    NAN,
    ONE,
    ZERO,
    F,
    Index,
    Mask,
    Real,
    gather,
    load,
    spread,
    sqrt,
    store,
    unless,
    where,
)

FAKE = int(Origin.FAKE)
TRACK_TIME_LIMIT_PS = 25_000
"""No track's time is further than this from its collision's."""
HALF_EFFICIENT_GEV = F(0.6)
"""The momentum at which track finding is halfway from its slow to its fast efficiency."""
MATCH_BLUR_GEV, MISMATCH_RISE = F(0.55), F(7)
"""Scattering blurs a track's place on the wall. At this βp half the matches are lost, and so many more are wrong."""
STRAY_SLOWNESS = F(0.06)
"""The mean of 1/β − 1 over the hits in the time-of-flight wall."""
DRAW_FOUND, DRAW_FAKE_START, DRAW_MATCH, DRAW_MISMATCH, DRAW_STRAY, DRAW_TIMES = 10, 11, 12, 13, 14, 15


@inline
def count_bits(bits: Index, stations: int) -> Index:
    count = spread(0)
    for station in range(stations):
        count += bits >> station & 1
    return count


@inline
def fake_hits(key: Key, detector: Detector) -> Index:
    """A fake is a short run of hits, in the crowded stations at the front."""
    return ((2 << detector.tracking.min_stations) - 1) << truncated(uniform(key, DRAW_FAKE_START) * F(2.5))


@inline
def distance(point: PhasePoint) -> Real:
    return sqrt(point.x * point.x + point.y * point.y + point.z * point.z)


@inline
def finding_efficiency(traveller: Traveller, tracking: Tracking) -> Real:
    """Track finding looks first for fast tracks from the target. It knows a secondary only by how far it misses."""
    born, softness = traveller.born, HALF_EFFICIENT_GEV / traveller.p
    slow = ONE - ONE / (ONE + softness * softness * softness * softness)
    along = (born.x * born.px + born.y * born.py + born.z * born.pz) / traveller.p
    miss2 = abs(born.x * born.x + born.y * born.y + born.z * born.z - along * along)
    displaced = miss2 / (miss2 + tracking.road * tracking.road)
    if_pointing = slow * tracking.pointing_efficiency[0] + (ONE - slow) * tracking.pointing_efficiency[1]
    if_displaced = slow * tracking.displaced_efficiency[0] + (ONE - slow) * tracking.displaced_efficiency[1]
    return if_pointing + displaced * (if_displaced - if_pointing)


@inline
def track_time(traveller: Traveller, journey: Journey, hits: Index, noise: Real, detector: Detector) -> Index:
    """The mean over the hits, less the flight from the target at c, in ps after the collision."""
    late_cm = traveller.born.ct - distance(traveller.born) + F(0.65) * journey.path * (traveller.slowness - ONE)
    error = detector.stations.hit_time_error / sqrt(real(count_bits(hits, len(detector.stations.z))))
    time = late_cm * F(1 / CM_PER_PS) + noise * error
    return truncated(lanes.clip(time, F(-TRACK_TIME_LIMIT_PS), F(TRACK_TIME_LIMIT_PS)))


@inline
def tof_m2(traveller: Traveller, journey: Journey, qp: Real, noise: Real, fake: Mask, detector: Detector) -> Real:
    """m² = p²·(1/β² − 1), with the fitted momentum, for a particle taken to have come from the target."""
    key, ray, wall = traveller.key, journey.ray, detector.wall
    dz = wall.z - ray.z
    path = journey.path + dz * stretch(ray.tx, ray.ty)
    aimed = covered(detector.stations, ray.x + dz * ray.tx, ray.y + dz * ray.ty, wall.z)
    arrives = aimed & (journey.depth >= ZERO) & (traveller.life > path) & unless(fake)
    blur = MATCH_BLUR_GEV * abs(traveller.qp) * traveller.slowness
    mismatched = lanes.minimum(wall.mismatched * (ONE + MISMATCH_RISE * blur), ONE)
    chance = wall.efficiency / (ONE + blur * blur) * where(arrives, ONE, where(aimed, mismatched, ZERO))
    stray = unless(arrives) | (uniform(key, DRAW_MISMATCH) < mismatched)
    ct = traveller.born.ct + path * traveller.slowness + noise * wall.ct_error
    own = ct / (distance(traveller.born) + path)
    slowness = where(stray, ONE + STRAY_SLOWNESS * exponential(key, DRAW_STRAY), own)
    return where(uniform(key, DRAW_MATCH) <= chance, (slowness * slowness - ONE) / (qp * qp), NAN)


@inline
def track_columns(ray: Ray, qp: Real, fit: Fit, m2: Real) -> tuple[Real, ...]:
    """In the order of TRACK_COLUMNS."""
    e, c = fit.error, fit.covariance
    state = (ray.x + e.x, ray.y + e.y, ray.z, ray.tx + e.tx, ray.ty + e.ty, qp)
    triangle = (c.x.x, c.y.x, c.y.y, c.tx.x, c.tx.y, c.tx.tx, c.ty.x, c.ty.y, c.ty.tx, c.ty.ty)
    last = (c.qp.x, c.qp.y, c.qp.tx, c.qp.ty, c.qp.qp)
    return state + triangle + last + (m2, ray.x, ray.y, ray.tx, ray.ty)


@inline
def detect(traveller: Traveller, journey: Journey, fake: Mask, detector: Detector) -> tuple[Index, Index]:
    """What is seen of it, and its track's hits."""
    tracking, stations = detector.tracking, len(detector.stations.z)
    hits = where(fake, journey.hits & fake_hits(traveller.key, detector), journey.hits)
    fast_enough = abs(traveller.qp) * tracking.min_momentum <= ONE
    accepted = fast_enough & (count_bits(journey.crossed, stations) >= tracking.min_stations)
    found = accepted & (count_bits(hits, stations) >= tracking.min_stations)
    found &= uniform(traveller.key, DRAW_FOUND) <= finding_efficiency(traveller, tracking)
    return where(found, TRACKED, where(accepted, ACCEPTED, UNSEEN)), where(found, hits, 0)


@kernel
def launch(particles: Particles, rows: Span, species: SpeciesTable, detector: Detector, queue: Array) -> int:
    """Ends each particle as if there were no detector, and queues those for which it matters. Returns how many."""
    queued, stop = 0, rows.stop
    for start in range(rows.start, stop, lanes.width()):
        key, born = load_key(particles.key, start, stop), load_point(particles.born, start, stop)
        traveller = traveller_of(species, load(particles.kind, start, stop), key, born)
        journey = set_off(traveller, detector)
        fate = fate_of(traveller, journey)
        store(particles.fate, fate, start, stop)
        store(particles.seen, UNSEEN, start, stop)
        if lanes.count(fate != ESCAPED):
            store_point(particles.ended, end_of(traveller, journey), start, stop)
        wanted = worth_flying(traveller, journey, detector) & (lanes.indices(start) < stop)
        lanes.pack(queue, lanes.indices(start), queued, wanted)
        queued += lanes.count(wanted)
    return queued


@kernel
def follow(
    particles: Particles, flown: Flown, slots: Span, species: SpeciesTable, detector: Detector, trail: Ray
) -> None:
    """Flies the queued particles, and records how each ended and what was seen of it."""
    stop = slots.stop
    for start in range(slots.start, stop, lanes.width()):
        slot = lanes.minimum(lanes.indices(start), stop - 1)  # Spare lanes repeat the last particle.
        row = gather(flown.row, slot)
        key, born = gather_key(particles.key, row), gather_point(particles.born, row)
        traveller = traveller_of(species, gather(particles.kind, row), key, born)
        journey = fly(traveller, set_off(traveller, detector), detector, trail)
        fate, fake = fate_of(traveller, journey), gather(particles.origin, row) == FAKE
        if lanes.count(fate != ESCAPED):
            scatter(particles.fate, fate, row)
            scatter_point(particles.ended, end_of(traveller, journey), row)
        seen, hits = detect(traveller, journey, fake, detector)
        scatter(particles.seen, seen, row)
        if not lanes.count(seen == TRACKED):
            continue

        ray, fit = fit_track(traveller, hits, trail, detector)
        qp, (time_noise, tof_noise) = traveller.qp + fit.error.qp, normal_pair(key, DRAW_TIMES)
        columns = track_columns(ray, qp, fit, tof_m2(traveller, journey, qp, tof_noise, fake, detector))
        for column in range(len(columns)):
            lanes.prefetch(flown.track[column], start + 2 * lanes.width())
            store(flown.track[column], columns[column], start, stop)
        store(flown.track_time, track_time(traveller, journey, hits, time_noise, detector), start, stop)
        scatter(particles.slot, slot, row)
