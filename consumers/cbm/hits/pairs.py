"""Hits: the pairs of a sensor's front and back clusters that agree in time and cross inside it. Lengths are in cm."""

from typing import NamedTuple

import numpy as np

from flesim.consumers.cbm.hits.branchless import either, mask_of
from flesim.consumers.cbm.hits.clusters import (
    CHARGE,
    CROWDED,
    FIRST,
    MODULE,
    NONE,
    NUMBER,
    POSITION,
    RECORD,
    SIZE,
    STEPS_PER_TICK,
    STRIP_BITS,
    TIME_SHARE,
    VARIANCE,
    ClusterTable,
    U,
)
from flesim.stream.data.columns import Array
from flesim.stream.data.digis import TICK_PS
from flesim.stream.data.sensors import ACTIVE_WIDTH_CM, STEREO_SLOPE
from flesim.stream.kernels.compile import inline
from flesim.stream.kernels.functions import kernel, real
from flesim.stream.kernels.lanes import HALF, ZERO, F, Real, count, indices, load, pack, prefetch, spread, where, width

STEP_PS = TICK_PS // STEPS_PER_TICK
PAIR_BITS = 29
"""A hit's key is its time in steps, followed by this many bits for its row of the pairs."""
DIGIT_BITS = 17
BLOCK_HITS = 256
NO_ROOM = -1


class SensorPlaces(NamedTuple):
    """By module."""

    station: Array
    x: Array
    """Of a particle whose front cluster lies at position 0."""
    y: Array
    z: Array
    skew: Array
    """How much further the Lorentz shift moves a back cluster than a front one."""
    reach: Array
    """The furthest that a back cluster may lie from a front one, across the strips."""


class Pairing(NamedTuple):
    window: int
    """In steps: the most that two clusters' times may differ, which is for those of one strip."""
    limit: np.float32
    """In steps²: the square of the window for two clusters, over the sum of their TIME_SHAREs."""
    most_clusters: int


class SensorScratch(NamedTuple):
    """For one sensor."""

    time: Array
    """Its back clusters' in order, like the next two. The lowest 32 bits suffice within a window."""
    position: Array
    time_share: Array
    front: Array
    """Its pairs, like the next: places among its front clusters, and among its back ones."""
    back: Array


class HitOutput(NamedTuple):
    time: Array
    whole: Array
    """Rows: station, front, back."""
    reals: Array
    """Rows: x, y, z, var_x, var_y, cov_xy, var_time."""
    cluster_whole: Array
    """Rows: module, first, strips."""
    cluster_charge: Array


@inline
def _across(front: Real, back: Real) -> Real:
    """From a front cluster to a back one, by the shorter way round."""
    distance, whole = back - front, F(ACTIVE_WIDTH_CM)
    return distance - where(distance > HALF * whole, whole, ZERO) + where(distance < -HALF * whole, whole, ZERO)


@inline
def _first_from(keys: Array, place: int, stop: int, time: int) -> int:
    while place < stop and keys[U(place)] < time << STRIP_BITS:
        place += 1
    return place


@inline
def _may_be_crowded(keys: Array, start: int, place: int, stop: int, pairing: Pairing) -> bool:
    """If too many of a cluster's own side lie within its window, half of them do before it or after it."""
    half, time = (pairing.most_clusters + 1) // 2, keys[U(place)] >> STRIP_BITS
    before = place - half >= start and keys[U(place - half)] >> STRIP_BITS >= time - pairing.window
    return bool(before or (place + half < stop and keys[U(place + half)] >> STRIP_BITS <= time + pairing.window))


@kernel
def pair_clusters(
    clusters: ClusterTable,
    sensors: SensorPlaces,
    pairing: Pairing,
    own: SensorScratch,
    pairs: Array,
    hit_keys: Array,
    fates: Array,
) -> int:
    """Fills rows of `pairs` with a front and a back cluster, and `hit_keys`. Returns how many, or NO_ROOM."""
    keys, order, measured, hits = clusters.keys, clusters.order, clusters.measured, 0
    for module in range(len(sensors.z)):
        start, middle, stop = clusters.starts[2 * module : 2 * module + 3]
        low = high = middle
        own_low = own_high = start
        reach, found = sensors.reach[module], 0
        for place in range(middle, stop):
            back, slot = U(order[U(place)]), U(place - middle)
            own.time[slot], own.position[slot] = keys[U(place)] >> STRIP_BITS, measured[back, POSITION]
            own.time_share[slot] = measured[back, TIME_SHARE]
        for place in range(start, middle):
            time, front = keys[U(place)] >> STRIP_BITS, U(order[U(place)])
            low = _first_from(keys, low, stop, time - pairing.window)
            high = _first_from(keys, high, stop, time + pairing.window + 1)
            is_crowded = high - low > pairing.most_clusters
            if _may_be_crowded(keys, start, place, middle, pairing):
                own_low = _first_from(keys, own_low, middle, time - pairing.window)
                own_high = _first_from(keys, own_high, middle, time + pairing.window + 1)
                is_crowded |= own_high - own_low > pairing.most_clusters
            if is_crowded:
                first = clusters.listed[front, FIRST]
                for row in clusters.members[first : first + clusters.listed[front, SIZE]]:
                    fates[row] = CROWDED
                continue
            if hits + found + high - low > len(hit_keys):
                return NO_ROOM
            position, share = measured[front, POSITION] + sensors.skew[module], measured[front, TIME_SHARE]
            for entry in range(low - middle, high - middle, width()):
                lag = real(load(own.time, entry, high - middle) - np.int32(time))
                is_in_time = lag * lag <= pairing.limit * (share + load(own.time_share, entry, high - middle))
                is_inside = abs(_across(position, load(own.position, entry, high - middle))) <= reach
                is_hit = is_in_time & is_inside & (indices(entry) < high - middle)
                pack(own.front, spread(np.int32(place - start)), found, is_hit)
                pack(own.back, indices(entry), found, is_hit)
                found += count(is_hit)
        for pair in range(hits, hits + found):
            one, two = U(start + own.front[U(pair - hits)]), U(middle + own.back[U(pair - hits)])
            pairs[U(pair), 0], pairs[U(pair), 1] = order[one], order[two]
            front_share, back_share = measured[U(order[one]), TIME_SHARE], measured[U(order[two]), TIME_SHARE]
            time = keys[one] >> STRIP_BITS
            # The mean of all the digis of both
            shift = F((keys[two] >> STRIP_BITS) - time) * front_share / (front_share + back_share)
            hit_keys[U(pair)] = time + int(np.floor(shift + HALF)) << PAIR_BITS | pair
        hits += found
    return hits


@kernel
def sort_by_digit(keys: Array, earliest: int, shift: int, counts: Array, out: Array) -> None:
    """One stable pass of a radix sort by time. `counts` is zeros, one more than the digit has values."""
    for key in keys:
        counts[U(((key >> PAIR_BITS) - earliest >> shift & (1 << DIGIT_BITS) - 1) + 1)] += 1
    for digit in range(1, len(counts)):
        counts[digit] += counts[digit - 1]
    for key in keys:
        cell = U((key >> PAIR_BITS) - earliest >> shift & (1 << DIGIT_BITS) - 1)
        out[U(counts[cell])] = key
        counts[cell] += 1


@inline
def _numbered(listed: Array, cluster: np.uint64, numbers: int, by_number: Array) -> tuple[int, int]:
    """A cluster's number, which it gets with its first hit, and how many are then given."""
    is_new = mask_of(listed[cluster, NUMBER] == NONE)
    number = either(is_new, numbers, listed[cluster, NUMBER])
    listed[cluster, NUMBER], by_number[U(number)] = number, cluster
    return number, numbers - is_new


@kernel
def write_hits(
    hit_keys: Array,
    pairs: Array,
    clusters: ClusterTable,
    sensors: SensorPlaces,
    start_ps: int,
    digi_variance: np.float32,
    out: HitOutput,
) -> int:
    """Returns how many clusters have hits. They are numbered in order of time: the tracker needs close ids."""
    measured, listed, by_number, numbers = clusters.measured, clusters.listed, clusters.order, 0
    x, y, z, var_x, var_y = out.reals[0], out.reals[1], out.reals[2], out.reals[3], out.reals[4]
    cov_xy, var_time, modules, fronts, backs = out.reals[5], out.reals[6], out.whole[0], out.whole[1], out.whole[2]
    for start in range(0, len(hit_keys), BLOCK_HITS):
        block, numbered = range(U(start), U(min(start + BLOCK_HITS, len(hit_keys)))), numbers
        # Loads from memory overlap best in short loops, so the columns first get their clusters' own values
        for hit in block:
            pair = U(hit_keys[hit] & (1 << PAIR_BITS) - 1)
            fronts[hit], backs[hit] = pairs[pair, 0], pairs[pair, 1]
            prefetch(clusters.flat, RECORD * fronts[hit])
            prefetch(clusters.flat, RECORD * backs[hit])
        for hit in block:
            x[hit], var_x[hit] = measured[U(fronts[hit]), POSITION], measured[U(fronts[hit]), VARIANCE]
            y[hit], var_y[hit] = measured[U(backs[hit]), POSITION], measured[U(backs[hit]), VARIANCE]
        for hit in block:
            modules[hit] = listed[U(fronts[hit]), MODULE]
            var_time[hit] = listed[U(fronts[hit]), SIZE] + listed[U(backs[hit]), SIZE]
        for hit in block:
            module = U(modules[hit])
            across = _across(x[hit] + sensors.skew[module], y[hit])
            out.time[hit] = start_ps + STEP_PS * (hit_keys[hit] >> PAIR_BITS)
            x[hit], y[hit] = sensors.x[module] + x[hit], sensors.y[module] + across * F(1 / STEREO_SLOPE)
            z[hit], out.whole[0, hit] = sensors.z[module], sensors.station[module]
            var_y[hit] = (var_x[hit] + var_y[hit]) * F(1 / STEREO_SLOPE**2)
            cov_xy[hit], var_time[hit] = var_x[hit] * F(-1 / STEREO_SLOPE), digi_variance / var_time[hit]
        for hit in block:
            fronts[hit], numbers = _numbered(listed, U(fronts[hit]), numbers, by_number)
            backs[hit], numbers = _numbered(listed, U(backs[hit]), numbers, by_number)
        for number in range(U(numbered), U(numbers)):
            cluster = U(by_number[number])
            out.cluster_whole[0, number] = listed[cluster, MODULE]
            out.cluster_charge[number] = measured[cluster, CHARGE]
            out.cluster_whole[1, number], out.cluster_whole[2, number] = listed[cluster, FIRST], listed[cluster, SIZE]
    return numbers
