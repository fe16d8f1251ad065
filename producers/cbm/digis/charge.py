"""From a crossing's deposit to the charge on each strip, in electrons.

The deposit is laid along the particle's path in uneven steps, but for the hardest collision, whose δ electron has a
path of its own. Each of these segments drifts to both faces. The front strips are on the downstream one, and collect
the electrons; the holes drift the other way, so the field moves both to the same side.
"""

from typing import NamedTuple

import numpy as np

from flesim.producers.cbm.hits.crossings import DRAW_DEPOSIT
from flesim.producers.cbm.material import ELECTRON_MASS, SILICON_RADIATION_LENGTH_CM, electron_range, transfer_scales
from flesim.producers.cbm.particles import NO_ROOM
from flesim.producers.cbm.random import Key, exponential, normal_pair, skipped, uniform
from flesim.producers.cbm.settings import SiliconSettings
from flesim.stream.data.columns import Array
from flesim.stream.data.sensors import PITCH_CM, SENSOR_THICKNESS_CM, STEREO_SLOPE, STRIPS
from flesim.stream.kernels import lanes, records
from flesim.stream.kernels.compile import inline
from flesim.stream.kernels.functions import circle, kernel, real, scatter, truncated
from flesim.stream.kernels.lanes import HALF, INFINITY, ONE, TWO, ZERO, F, Index, Real, load, spread, sqrt, store, where
from flesim.stream.kernels.simd import WIDTH

STEPS = 8
"""Along the particle's path: 40 µm of depth each."""
SEGMENTS = STEPS + 1
"""The last is the δ electron's."""
LONGEST_DELTA_CM = F(0.3)
MOST_STRIPS = 128
"""On one side, for one crossing. The steepest path and the longest δ electron together cross about half as many."""
LEAST_EXTENT = F(0.01)
"""Of a segment and of its diffusion, in strips. It keeps float32's differences exact enough."""
THICKNESS = F(SENSOR_THICKNESS_CM)
DRAW_DELTA, DRAW_STEP, DRAW_STRIP = 10, 20, 1000


class Passages(NamedTuple):
    """Crossings as the sensors meet them, as lanes or as whole columns."""

    key_low: Index
    key_high: Index
    x: Real
    y: Real
    """On the upstream face, in cm from the sensor's centre."""
    tx: Real
    ty: Real
    p: Real
    mass: Real
    charge: Real
    deposit: Real
    """In GeV."""
    by: Real
    """In tesla."""


class StripSide(NamedTuple):
    first_channel: int
    wrap: int
    """The mask that takes a strip's number round the sensor, or −1."""
    stereo: Real
    face: Real
    """Its depth, as a share of the thickness."""
    lorentz: Real
    """For a drift through the whole sensor, in strips per tesla."""
    diffusion: Real
    """The half base of a triangle with the variance of that drift, in strips."""
    cross_talk: Real
    pairs_per_gev: Real
    fluctuates: bool
    delta_electrons: bool


class Signals(NamedTuple):
    """The charge that reaches a channel from one crossing, or as one pulse of noise."""

    source: Array
    """The row of the crossing or pulse."""
    channel: Array
    """−1 beyond the sensor's edge."""
    charge: Array
    noise: Array
    jitter: Array
    """Normal numbers, for the errors of the charge and of the time."""


class DeltaElectron(NamedTuple):
    energy: Real
    """At birth, in GeV."""
    deposit: Real
    depth: Real
    descent: Real
    """Where it starts, and how much deeper it ends, as shares of the thickness."""
    dx: Real
    dy: Real
    """From its start to its end, in cm."""


load_passages = records.reader(Passages, load)


def side_of(back: bool, silicon: SiliconSettings, fluctuates: bool) -> StripSide:
    strips_per_um = 1e-4 / PITCH_CM
    return StripSide(
        STRIPS * back,
        STRIPS - 1 if back else -1,
        F(STEREO_SLOPE * back),
        F(not back),
        F(2 * silicon.lorentz_um_per_tesla[back] * strips_per_um),  # The mean drift is through half of the sensor.
        F(6**0.5 * silicon.diffusion_um * strips_per_um),
        F(silicon.cross_talk),
        F(1e9 / silicon.pair_energy_ev),
        fluctuates,
        silicon.delta_electrons,
    )


def allocate_signals(capacity: int) -> Signals:
    return Signals(*np.zeros((2, capacity), np.int32), *np.zeros((3, capacity), np.float32))


def allocate_scratch() -> tuple[Array, Array]:
    """For `collect`: each segment's numbers, and a number for each lane."""
    return np.zeros((SEGMENTS, 5, WIDTH), np.float32), np.zeros(WIDTH, np.int32)


@inline
def delta_electron(key: Key, passage: Passages, xi: Real, most: Real, side: StripSide) -> DeltaElectron:
    """The hardest collision of `energy_loss`. Its electron flies straight, and ionises evenly over its range."""
    energy = lanes.minimum(lanes.minimum(xi / uniform(skipped(key, DRAW_DEPOSIT), 0), most), passage.deposit)
    energy = lanes.maximum(energy * F(side.fluctuates), F(1e-12))
    cos2 = lanes.minimum(energy * (most + TWO * ELECTRON_MASS) / (most * (energy + TWO * ELECTRON_MASS)), ONE)
    cosine, sine = circle(uniform(key, DRAW_DELTA))
    tx, ty = passage.tx, passage.ty
    along, level = sqrt(ONE + tx * tx + ty * ty), sqrt(ONE + tx * tx)
    # Its direction, on the particle's (tx, ty, 1) and on (1, 0, −tx) and (−tx·ty, 1 + tx², −ty) at right angles to it.
    ahead, across = sqrt(cos2) / along, sqrt(ONE - cos2) / level
    aside, up = across * cosine, across * sine / along
    x, y, z = ahead * tx + aside - up * tx * ty, ahead * ty + up * level * level, ahead - aside * tx - up * ty

    depth, reach = uniform(key, DRAW_DELTA + 1), electron_range(energy)
    to_face = THICKNESS * where(z > ZERO, ONE - depth, depth) / lanes.maximum(abs(z), F(1e-6))
    path = lanes.minimum(lanes.minimum(reach, to_face), LONGEST_DELTA_CM)
    deposit = energy * (path / reach) if side.delta_electrons else energy
    path *= F(side.delta_electrons)
    return DeltaElectron(energy, deposit, depth, path * z / THICKNESS, path * x, path * y)


@inline
def lay_segments(key: Key, passage: Passages, side: StripSide, segments: Array) -> tuple[Real, Real]:
    """Returns the lowest and the highest place that any charge reaches, in strips.

    Each of the `segments` gets its start, length and blur there, its charge per strip, and that over 6·blur².
    """
    path = THICKNESS * sqrt(ONE + passage.tx * passage.tx + passage.ty * passage.ty)
    xi, most = transfer_scales(passage.p, passage.mass, passage.charge, path * F(1 / SILICON_RADIATION_LENGTH_CM))
    delta = delta_electron(key, passage, xi, most, side)
    soft, weights, width = lanes.maximum(passage.deposit - delta.energy, F(1e-12)), spread(ZERO), lanes.width()
    for step in range(STEPS):
        # An even share, and the step's own hardest collision, given that none is harder than the δ electron's.
        hardest = ONE / (exponential(key, DRAW_STEP + step) * F(STEPS) / xi + ONE / delta.energy)
        weight = soft * F(1 / STEPS) + hardest
        store(segments[step, 3], weight, 0, width)
        weights += weight

    per_cm, lorentz = F(1 / PITCH_CM), side.lorentz * passage.by
    entry = (passage.x + side.stereo * passage.y) * per_cm + F(STRIPS / 2)
    slant = (passage.tx + side.stereo * passage.ty) * THICKNESS * per_cm
    lowest, highest = spread(INFINITY), spread(-INFINITY)
    for segment in range(SEGMENTS):
        if segment < STEPS:
            depth, descent, advance = spread(F(segment / STEPS)), spread(F(1 / STEPS)), slant * F(1 / STEPS)
            deposit = load(segments[segment, 3], 0, width) * (soft / weights)
        else:
            depth, descent, advance = delta.depth, delta.descent, (delta.dx + side.stereo * delta.dy) * per_cm
            deposit = delta.deposit
        first_drift, last_drift = abs(depth - side.face), abs(depth + descent - side.face)
        start = entry + slant * depth + lorentz * first_drift
        advance += lorentz * (last_drift - first_drift)
        start, length = start + lanes.minimum(advance, ZERO), lanes.maximum(abs(advance), LEAST_EXTENT)
        blur = lanes.maximum(side.diffusion * sqrt(HALF * (first_drift + last_drift)), LEAST_EXTENT)
        density = deposit * side.pairs_per_gev / length
        values = start, length, blur, density, density / (F(6) * blur * blur)
        for row in range(len(values)):
            store(segments[segment, row], values[row], 0, width)
        lowest, highest = lanes.minimum(start - blur, lowest), lanes.maximum(start + length + blur, highest)
    return lowest, highest


@inline
def charge_below(edge: Real, segments: Array) -> Real:
    """Each segment is an even line of charge, folded with a triangle for its diffusion."""
    below, width = spread(ZERO), lanes.width()
    for segment in range(SEGMENTS):
        rows = segments[segment]
        past, length, blur = edge - load(rows[0], 0, width), load(rows[1], 0, width), load(rows[2], 0, width)
        near, far = lanes.maximum(blur - abs(past), ZERO), lanes.maximum(blur - abs(past - length), ZERO)
        below += lanes.clip(past, ZERO, length) * load(rows[3], 0, width)
        below += (near * near * near - far * far * far) * load(rows[4], 0, width)
    return below


@inline
def strip_at(place: Real) -> Index:
    strip = truncated(place)
    return where(real(strip) > place, strip - 1, strip)


@kernel
def collect(passages: Passages, side: StripSide, segments: Array, places: Array, out: Signals) -> int:
    """Writes their signals on one side, and returns their number. Lanes with no more strips write to the last row."""
    count, stop, width, spare = 0, len(passages.x), lanes.width(), len(out.source) - 1
    for start in range(0, stop, width):
        if count + MOST_STRIPS * width > spare:
            return NO_ROOM
        row, passage = lanes.indices(start), load_passages(passages, start, stop)
        key = Key(passage.key_low, passage.key_high)
        lowest, highest = lay_segments(key, passage, side, segments)
        # Cross-talk reaches one strip further on each side.
        first = strip_at(lowest) - 1
        strips = where(row < stop, lanes.minimum(strip_at(highest) + 2 - first, MOST_STRIPS), 0)
        store(places, strips, 0, width)
        longest = 0
        for lane in range(width):
            own = places[lane]
            places[lane], count, longest = count, count + own, max(longest, own)

        before, here, below = spread(ZERO), spread(ZERO), spread(ZERO)
        for step in range(longest):
            upto = charge_below(real(first + (step + 2)), segments)
            after, strip = upto - below, (first + step) & side.wrap
            noise, jitter = normal_pair(key, DRAW_STRIP + 2 * (side.first_channel + step))
            place = where(strips > step, load(places, 0, width) + step, spare)
            scatter(out.source, row, place)
            scatter(out.channel, where((strip >= 0) & (strip < STRIPS), strip + side.first_channel, -1), place)
            scatter(out.charge, here + side.cross_talk * (before + after - TWO * here), place)
            scatter(out.noise, noise, place)
            scatter(out.jitter, jitter, place)
            before, here, below = here, after, upto
    return count
