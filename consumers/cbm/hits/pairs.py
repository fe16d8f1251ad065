"""Hits: the pairs of a sensor's front and back clusters that agree in time and cross inside it. Lengths are in cm."""

from typing import NamedTuple

import numpy as np

from flesim.consumers.cbm.hits.clusters import (
    CHARGE,
    CROWDED,
    FIRST,
    MODULE,
    NONE,
    NUMBER,
    POSITION,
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
from flesim.stream.kernels.functions import kernel
from flesim.stream.kernels.lanes import HALF, ONE, F

STEP_PS = TICK_PS // STEPS_PER_TICK
PAIR_BITS = 29
"""A hit's key is its time in steps, followed by this many bits for its row of the pairs."""
DIGIT_BITS = 17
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
def _across(front: np.float32, back: np.float32) -> np.float32:
    """From a front cluster to a back one, by the shorter way round."""
    distance = back - front
    return F(distance - F(ACTIVE_WIDTH_CM) * np.rint(distance * F(1 / ACTIVE_WIDTH_CM)))


@inline
def _first_from(keys: Array, place: int, stop: int, time: int) -> int:
    while place < stop and keys[U(place)] < time << STRIP_BITS:
        place += 1
    return place


@inline
def _is_crowded(keys: Array, start: int, place: int, stop: int, pairing: Pairing) -> bool:
    """Whether a cluster has too many of its own side within the window, itself included."""
    half = pairing.most_clusters // 2
    time = keys[U(place)] >> STRIP_BITS
    earlier, later = keys[U(max(place - half, start))] >> STRIP_BITS, keys[U(min(place + half, stop - 1))] >> STRIP_BITS
    if (place - half < start or earlier < time - pairing.window) and (
        place + half >= stop or later > time + pairing.window
    ):
        return False
    low = high = place
    while low > start and keys[U(low - 1)] >> STRIP_BITS >= time - pairing.window:
        low -= 1
    high = _first_from(keys, high, stop, time + pairing.window + 1)
    return high - low > pairing.most_clusters


@kernel
def pair_clusters(
    clusters: ClusterTable, sensors: SensorPlaces, pairing: Pairing, pairs: Array, hit_keys: Array, fates: Array
) -> int:
    """Fills rows of `pairs` with a front and a back cluster, and `hit_keys`. Returns how many, or NO_ROOM."""
    keys, order, measured, count = clusters.keys, clusters.order, clusters.measured, 0
    for module in range(len(sensors.z)):
        start, middle, stop = clusters.starts[2 * module : 2 * module + 3]
        low = high = middle
        reach, first_pair = sensors.reach[module], count
        for place in range(start, middle):
            time, front = keys[U(place)] >> STRIP_BITS, U(order[U(place)])
            low = _first_from(keys, low, stop, time - pairing.window)
            high = _first_from(keys, high, stop, time + pairing.window + 1)
            if high - low > pairing.most_clusters or _is_crowded(keys, start, place, middle, pairing):
                first = clusters.listed[front, FIRST]
                for row in clusters.members[first : first + clusters.listed[front, SIZE]]:
                    fates[row] = CROWDED
                continue
            if count + high - low > len(hit_keys):
                return NO_ROOM
            position, share = measured[front, POSITION] + sensors.skew[module], measured[front, TIME_SHARE]
            for other in range(low, high):
                back, lag = U(order[U(other)]), F((keys[U(other)] >> STRIP_BITS) - time)
                pairs[U(count), 0], pairs[U(count), 1] = place, other
                is_in_time = lag * lag <= pairing.limit * (share + measured[back, TIME_SHARE])
                count += is_in_time & (abs(_across(position, measured[back, POSITION])) <= reach)
        for pair in range(first_pair, count):
            one, two = U(pairs[U(pair), 0]), U(pairs[U(pair), 1])
            pairs[U(pair), 0], pairs[U(pair), 1] = order[one], order[two]
            front_share, back_share = measured[U(order[one]), TIME_SHARE], measured[U(order[two]), TIME_SHARE]
            time = keys[one] >> STRIP_BITS
            # The mean of all the digis of both
            shift = F((keys[two] >> STRIP_BITS) - time) * front_share / (front_share + back_share)
            hit_keys[U(pair)] = time + int(np.floor(shift + HALF)) << PAIR_BITS | pair
    return count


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
    is_new = int(listed[cluster, NUMBER] == NONE)
    number = listed[cluster, NUMBER] + (numbers - NONE) * is_new
    listed[cluster, NUMBER], by_number[U(number)] = number, cluster
    return number, numbers + is_new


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
    cov_xy, var_time = out.reals[5], out.reals[6]
    for hit in range(len(hit_keys)):
        pair = U(hit_keys[hit] & (1 << PAIR_BITS) - 1)
        front, back = U(pairs[pair, 0]), U(pairs[pair, 1])
        module, position, variance = U(listed[front, MODULE]), measured[front, POSITION], measured[front, VARIANCE]
        across = _across(position + sensors.skew[module], measured[back, POSITION])
        out.time[hit] = start_ps + STEP_PS * (hit_keys[hit] >> PAIR_BITS)
        x[hit], y[hit] = sensors.x[module] + position, sensors.y[module] + across * F(1 / STEREO_SLOPE)
        z[hit], out.whole[0, hit] = sensors.z[module], sensors.station[module]
        var_x[hit], cov_xy[hit] = variance, variance * F(-1 / STEREO_SLOPE)
        var_y[hit] = (variance + measured[back, VARIANCE]) * F(1 / STEREO_SLOPE**2)
        var_time[hit] = digi_variance * (ONE / F(listed[front, SIZE] + listed[back, SIZE]))
        out.whole[1, hit], numbers = _numbered(listed, front, numbers, by_number)
        out.whole[2, hit], numbers = _numbered(listed, back, numbers, by_number)
    for number in range(numbers):
        cluster = U(by_number[number])
        out.cluster_whole[0, number], out.cluster_charge[number] = listed[cluster, MODULE], measured[cluster, CHARGE]
        out.cluster_whole[1, number], out.cluster_whole[2, number] = listed[cluster, FIRST], listed[cluster, SIZE]
    return numbers
