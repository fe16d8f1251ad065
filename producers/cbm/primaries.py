"""The particles that come out of a collision: Poisson counts of each species, with thermal spectra."""

from typing import NamedTuple

from producers.cbm.dice import Key, derive, exponential, normal_pair, poisson, uniform
from producers.cbm.particles import NO_ROOM, Lineage, Particles, enlist, load_key
from stream.kernels.compile import inline
from stream.kernels.functions import circle, exp, kernel
from stream.kernels.lanes import HALF, ONE, TWO, ZERO, Array, Real, load, sqrt, store, where, width

DRAW_TERMS, DRAW_FIRST_TERM, DRAW_SECOND_TERM, DRAW_AZIMUTH, DRAW_RAPIDITY, DRAW_MISS = (
    1000,
    1001,
    1002,
    1003,
    1004,
    1006,
)


class Emitters(NamedTuple):
    """A row for each spectrum that a collision emits."""

    label: Array
    """Sets the row's random numbers, so that adding a row changes no other."""
    kind: Array
    origin: Array
    per_central_collision: Array
    mass: Array
    slope: Array
    rapidity: Array
    rapidity_width: Array
    miss_cm: Array
    """The σ of its starting point about the vertex: 0 but for fakes."""


class Collisions(NamedTuple):
    key: Array
    size: Array
    """Relative to a central collision."""
    x: Array
    y: Array
    z: Array


@inline
def thermal_momentum(key: Key, emitters: Emitters, which: int) -> tuple[Real, Real, Real]:
    """With K = mT − m, the density (m + K)·exp(−K/T) is a mixture of one exponential and of the sum of two."""
    mass, slope = emitters.mass[which], emitters.slope[which]
    two_terms = uniform(key, DRAW_TERMS) * (mass + slope) > mass
    kinetic = slope * (exponential(key, DRAW_FIRST_TERM) + where(two_terms, exponential(key, DRAW_SECOND_TERM), ZERO))
    pt = sqrt(abs(kinetic * (kinetic + TWO * mass)))
    cosine, sine = circle(uniform(key, DRAW_AZIMUTH))
    boost = exp(emitters.rapidity[which] + emitters.rapidity_width[which] * normal_pair(key, DRAW_RAPIDITY)[0])
    return pt * cosine, pt * sine, (mass + kinetic) * HALF * (boost - ONE / boost)


@kernel
def emit(particles: Particles, stop: int, emitters: Emitters, collisions: Collisions, counts: Array) -> int:
    """Appends the primaries from row `stop` on, species by species, and returns the new stop.

    `counts` gets their number by emitter and collision.
    """
    born = particles.born
    for which in range(len(emitters.kind)):
        first = stop
        for collision in range(len(collisions.key)):
            key = derive(collisions.key[collision], emitters.label[which])
            count = poisson(derive(key, 0), emitters.per_central_collision[which] * collisions.size[collision])
            if stop + count > len(particles.kind):
                return NO_ROOM
            counts[which, collision] = count
            lineage = Lineage(collision, -1, emitters.origin[which])
            for row in range(stop, stop + count):
                enlist(particles, row, emitters.kind[which], derive(key, 1 + row - stop), lineage)
                born.x[row], born.y[row] = collisions.x[collision], collisions.y[collision]
                born.z[row] = collisions.z[collision]
            stop += count

        miss = emitters.miss_cm[which]
        for start in range(first, stop, width()):
            keys = load_key(particles.key, start, stop)
            px, py, pz = thermal_momentum(keys, emitters, which)
            store(born.px, px, start, stop)
            store(born.py, py, start, stop)
            store(born.pz, pz, start, stop)
            store(born.ct, ZERO, start, stop)
            if miss > 0:
                dx, dy = normal_pair(keys, DRAW_MISS)
                store(born.x, load(born.x, start, stop) + miss * dx, start, stop)
                store(born.y, load(born.y, start, stop) + miss * dy, start, stop)
    return stop
