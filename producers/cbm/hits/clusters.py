"""From crossings to clusters and hits, with a parametrised response of the strips. Lengths are in cm, times in ps."""

import math
from typing import NamedTuple

import numpy as np

from flesim.producers.cbm.batch import stable_order
from flesim.producers.cbm.hits.crossings import Crossings
from flesim.producers.cbm.plan import PS_PER_NS
from flesim.producers.cbm.random import Key, normal_pair, uniform
from flesim.producers.cbm.settings import DetectorSettings
from flesim.producers.cbm.truth import look_up
from flesim.stream.data.columns import Array, Columns
from flesim.stream.data.sensors import (
    ACTIVE_WIDTH_CM,
    PITCH_CM,
    SENSOR_THICKNESS_CM,
    STEREO_SLOPE,
    STRIPS,
    Sensors,
    round_the_back,
    stereo_covariance,
    strip_coordinates,
)
from flesim.stream.kernels.compile import compiled, inline
from flesim.stream.kernels.functions import kernel
from flesim.stream.kernels.lanes import load, store, width

CLUSTER_WINDOW_PS = 21_000
"""Signals on the same or adjacent strips merge if they are no further apart than this."""
HIT_WINDOW_SIGMAS = 4
LEAST_HIT_WINDOW_PS = 3_125
"""A tick of the front end's clock."""
LEAST_DEPOSIT_GEV = 1e-9
DRAW_RECORDED, DRAW_FRONT, DRAW_BACK = 0, 1, 3

inline(round_the_back)


class StripSignals(NamedTuple):
    """What the recorded crossings leave on one side of their sensors, in order of sensor and time."""

    sensor: Array
    time: Array
    deposit: Array
    first_strip: Array
    last_strip: Array
    """On the back they are not wrapped round, and so may lie beyond either end."""
    position: Array
    position_error: Array
    time_error: Array


class SideClusters(NamedTuple):
    """Those of one side, in order of sensor and measured time."""

    sensor: Array
    time: Array
    position: Array
    signal: Array
    """The one with the largest deposit."""


class FoundHits(NamedTuple):
    """In order of sensor. `front`, `back` and `crossing` are rows."""

    columns: Columns
    """`module`, `x`, `y`, `z`, the variances, and `time` in ps."""
    front: Array
    back: Array
    crossing: Array
    """The one that is in both its clusters, or −1 for a fake. Of several, that with the largest deposit."""
    front_crossings: Array
    back_crossings: Array
    """For each cluster, its crossing with the largest deposit."""


@kernel
def draw_response(key: Key, out: Array) -> None:
    """Rows of `out`: a uniform number, and two normal ones for each side."""
    stop = len(key.low)
    for start in range(0, stop, width()):
        own = Key(load(key.low, start, stop), load(key.high, start, stop))
        draws = (uniform(own, DRAW_RECORDED), *normal_pair(own, DRAW_FRONT), *normal_pair(own, DRAW_BACK))
        for row in range(len(draws)):
            store(out[row], draws[row], start, stop)


@inline
def _leader(leaders: Array, signal: int) -> int:
    while leaders[signal] != signal:
        signal = leaders[signal]
    return signal


@kernel
def merge(signals: StripSignals, back: bool, leaders: Array) -> None:
    """`leaders` holds each signal's own row, and gets that of the largest in its cluster."""
    sensor, time, first, last = signals.sensor, signals.time, signals.first_strip, signals.last_strip
    wrap = STRIPS - 1 if back else -1
    for a in range(len(sensor)):
        for b in range(a + 1, len(sensor)):
            if sensor[b] != sensor[a] or time[b] - time[a] > CLUSTER_WINDOW_PS:
                break
            # From the strip before a's first to b's last. It spans no more than both if they overlap or are adjacent.
            reach = (last[b] - first[a] + 1) & wrap
            if (reach >= 0) & (reach <= last[a] - first[a] + last[b] - first[b] + 2):
                one, other = _leader(leaders, a), _leader(leaders, b)
                leaders[one] = leaders[other] = one if signals.deposit[one] >= signals.deposit[other] else other
    for signal in range(len(sensor)):
        leaders[signal] = _leader(leaders, signal)


@compiled
def measure(signals: StripSignals, leaders: Array) -> tuple[Array, Array, Array]:
    """Each cluster's leader, time and position: the means weighted by the deposits, with the leader's errors."""
    deposit, delay, offset = np.zeros(len(leaders)), np.zeros(len(leaders)), np.zeros(len(leaders))
    for signal, leader in enumerate(leaders):
        weight = max(signals.deposit[signal], LEAST_DEPOSIT_GEV)
        deposit[leader] += weight
        if leader != signal:
            delay[leader] += weight * (signals.time[signal] - signals.time[leader])
            offset[leader] += weight * round_the_back(signals.position[signal] - signals.position[leader])
    rows = np.flatnonzero(deposit)
    time, position = np.empty(len(rows), np.int64), np.empty(len(rows))
    for place, row in enumerate(rows):
        time[place] = signals.time[row] + round(delay[row] / deposit[row] + signals.time_error[row])
        position[place] = signals.position[row] + offset[row] / deposit[row] + signals.position_error[row]
    return rows, time, position


@kernel
def pair(front: SideClusters, back: SideClusters, lengths: Array, window: int, out: Array, y: Array) -> int:
    """Counts the pairs that cross in their sensor in time, and writes their rows and their y while there is room."""
    count = first = 0
    sensors, times, positions = back.sensor, back.time, back.position
    for f in range(len(front.sensor)):
        sensor, time, position = front.sensor[f], front.time[f], front.position[f]
        while first < len(sensors) and (sensors[first], times[first]) < (sensor, time - window):
            first += 1
        if not 0 <= position <= ACTIVE_WIDTH_CM:
            continue
        for b in range(first, len(sensors)):
            if sensors[b] != sensor or times[b] > time + window:
                break
            height = round_the_back(positions[b] - position) * (1 / STEREO_SLOPE)
            if count < len(y):
                out[0, count], out[1, count], y[count] = f, b, height
            count += 2 * abs(height) <= lengths[sensor]
    return count


@kernel
def match(pairs: Array, clusters: Array, deposit: Array, matched: Array) -> None:
    """Gives each hit the signal whose front and back `clusters` are its own. The pairs are in order of the first."""
    for signal in range(len(deposit)):
        front, back = clusters[0, signal], clusters[1, signal]
        for hit in range(clusters[2, signal], pairs.shape[1]):
            if pairs[0, hit] != front:
                break
            if pairs[1, hit] == back and (matched[hit] < 0 or deposit[signal] > deposit[matched[hit]]):
                matched[hit] = signal


def by_sensor_and_time(sensor: Array, time: Array) -> Array:
    since = time - (time.min() if len(time) else 0)
    return stable_order(sensor * (since.max(initial=0) + 1) + since)


def cluster(signals: StripSignals, back: bool) -> tuple[SideClusters, Array]:
    """The clusters, and the one that each signal is in."""
    leaders = np.arange(len(signals.sensor))
    merge(signals, back, leaders)
    rows, time, position = measure(signals, leaders)
    order = by_sensor_and_time(signals.sensor[rows], time)
    rows, place = rows[order], np.empty(len(leaders), np.int64)
    place[rows] = np.arange(len(rows))
    return SideClusters(signals.sensor[rows], time[order], position[order], rows), place[leaders]


def make_hits(crossings: Crossings, time_ps: Array, sensors: Sensors, detector: DetectorSettings) -> FoundHits:
    """`time_ps` is each crossing's beam time."""
    draws = np.empty((5, len(time_ps)), np.float32)
    draw_response(Key(crossings.key_low, crossings.key_high), draws)
    alive = ~np.isin(sensors.station + 1, detector.dead_stations)
    rows = np.flatnonzero(alive[crossings.sensor] & (draws[0] <= detector.hit_efficiency))
    rows = rows[by_sensor_and_time(crossings.sensor[rows], time_ps[rows])]

    x, y, tx, ty, deposit = (
        getattr(crossings, name)[rows].astype(np.float64) for name in ("entry_x", "entry_y", "tx", "ty", "deposit")
    )
    entries = strip_coordinates(x, y)
    exits = strip_coordinates(x + SENSOR_THICKNESS_CM * tx, y + SENSOR_THICKNESS_CM * ty)
    sigma, sigma_ps = detector.strip_resolution_um * 1e-4, detector.hit_time_ns * PS_PER_NS
    recorded = crossings.sensor[rows], time_ps[rows], deposit

    def side(back: bool) -> tuple[SideClusters, Array]:
        start, end = entries[back], exits[back]
        strips = (np.floor(edge(start, end) / PITCH_CM).astype(np.int64) for edge in (np.minimum, np.maximum))
        errors = sigma * draws[1 + 2 * back, rows], sigma_ps * draws[2 + 2 * back, rows]
        return cluster(StripSignals(*recorded, next(strips), next(strips), (start + end) / 2, *errors), back)

    (front, in_front), (back, in_back) = side(False), side(True)
    window = max(round(HIT_WINDOW_SIGMAS * math.sqrt(2) * sigma_ps), LEAST_HIT_WINDOW_PS)
    count, room = 4 * len(rows), -1
    while count > room:
        room = count
        pairs, height = np.empty((2, room), np.int64), np.empty(room)
        count = pair(front, back, sensors.active_length, window, pairs, height)
    pairs, height = pairs[:, :count].copy(), height[:count]

    first_hits = np.concatenate(([0], np.cumsum(np.bincount(pairs[0], minlength=len(front.sensor)))))
    matched = np.full(count, -1)
    match(pairs, np.array([in_front, in_back, first_hits[in_front]]), deposit, matched)

    module = front.sensor[pairs[0]]
    variances = (*stereo_covariance(sigma**2, sigma**2), detector.hit_time_ns**2 / 2)
    columns = {
        "time": (front.time[pairs[0]] + back.time[pairs[1]]) // 2,
        "module": module,
        "x": (sensors.x[module] + (front.position[pairs[0]] - ACTIVE_WIDTH_CM / 2)).astype(np.float32),
        "y": (sensors.y[module] + height).astype(np.float32),
        "z": sensors.z[module],
    }
    for name, variance in zip(("var_x", "var_y", "cov_xy", "var_time"), variances, strict=True):
        columns[name] = np.full(count, variance, np.float32)
    return FoundHits(columns, pairs[0], pairs[1], look_up(rows, matched), rows[front.signal], rows[back.signal])
