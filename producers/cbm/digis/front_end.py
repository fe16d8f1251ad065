"""From signals to digis, channel by channel. Charges are in electrons and times in ps.

1. A signal is over the threshold if its charge and its noise are, with the channel's signals of the last shaping time.
2. It makes a digi unless another was over the threshold within the last dead time, whether or not that one made a digi.
3. The digi also gets the charge that comes in the next shaping time.

So a digi depends only on the signals from a dead time and a shaping time before it to a shaping time after it.
"""

from typing import NamedTuple

import numpy as np

from flesim.producers.cbm.digis.charge import Signals
from flesim.producers.cbm.plan import PS_PER_NS
from flesim.producers.cbm.settings import FrontEndSettings
from flesim.stream.data.columns import Array
from flesim.stream.data.digis import CHANNEL_SHIFT, CHARGE_BITS, MODULE_SHIFT, TICK_PS
from flesim.stream.data.sensors import STRIPS
from flesim.stream.kernels.functions import kernel

CHANNELS = 2 * STRIPS
COUNTS = 1 << CHARGE_BITS
NOISE_BLOCK_PS = 1_000_000
"""Noise is drawn per block of beam time, so that no batch changes it."""
NOISE_STREAM = 2
"""Beside the seed. The collisions' times take 0 and 1."""
NEVER = -(1 << 62)


class Electronics(NamedTuple):
    threshold: float
    range: float
    noise: float
    jitter: float
    shaping: int
    dead: int


class Sources(NamedTuple):
    """Crossings, and after them pulses of noise. Each of the two is in order of `clock`."""

    sensor: Array
    time: Array
    clock: Array
    """The time, with the sensors' stretches laid end to end, so that one set of channels serves them all."""


class NoisePulses(NamedTuple):
    time: Array
    sensor: Array
    channel: Array
    charge: Array


class Triggers(NamedTuple):
    """Digis before their time and charge are rounded, with room for one from every signal."""

    earlier: Array
    """By signal: the one before it on its channel."""
    signal: Array
    """The row of the one that crossed the threshold."""
    largest: Array
    """That of the one with the most charge."""
    charge: Array


def electronics_of(front_end: FrontEndSettings) -> Electronics:
    shaping, dead = (round(ns * PS_PER_NS) for ns in (front_end.shaping_ns, front_end.dead_time_ns))
    charges = front_end.threshold_e, front_end.range_e, front_end.noise_e
    return Electronics(*charges, front_end.time_ns * PS_PER_NS, shaping, max(dead, shaping))


def allocate_triggers(capacity: int) -> Triggers:
    return Triggers(*(np.zeros(capacity, kind) for kind in (np.int32, np.int32, np.int32, np.float64)))


def draw_noise(front_end: FrontEndSettings, sensors: int, seed: int, blocks: Array) -> NoisePulses:
    """The pulses that are over the threshold. Their heights follow the same formula as their rate."""
    mean, parts = front_end.noise_rate * 1e-12 * NOISE_BLOCK_PS * sensors * CHANNELS, [np.empty((3, 0))]
    for block in blocks if mean else ():
        random = np.random.default_rng([seed, NOISE_STREAM, block])
        parts.append(random.random((3, random.poisson(mean))))
    when, where, rarity = np.concatenate(parts, axis=1)
    starts = np.repeat(blocks[: len(parts) - 1] * NOISE_BLOCK_PS, [part.shape[1] for part in parts[1:]])
    sensor, channel = np.divmod((where * (sensors * CHANNELS)).astype(np.int32), CHANNELS)
    charge = np.sqrt(front_end.threshold_e**2 - 2 * front_end.noise_e**2 * np.log1p(-rarity))
    return NoisePulses(starts + (when * NOISE_BLOCK_PS).astype(np.int64), sensor, channel, charge)


@kernel
def discriminate(signals: Signals, pulses: int, clock: Array, rules: Electronics, state: Array, out: Triggers) -> int:
    """Writes the triggers, and returns their number.

    The signals of noise start at the row `pulses`. `state` has four numbers for each channel, all NEVER.
    """
    source, charge = signals.source, signals.charge
    last_signal, last_time, last_over, last_digi = state[0], state[1], state[2], state[3]
    count, crossed, pulsed, stop = 0, 0, pulses, len(source)
    for _ in range(stop):
        if pulsed == stop or (crossed < pulses and clock[source[crossed]] <= clock[source[pulsed]]):
            signal, crossed = crossed, crossed + 1
        else:
            signal, pulsed = pulsed, pulsed + 1
        channel, now = signals.channel[signal], clock[source[signal]]
        if channel < 0:
            continue
        height, largest, other = charge[signal] + rules.noise * signals.noise[signal], signal, -1
        if now - last_time[channel] < rules.shaping:
            digi, other = last_digi[channel], last_signal[channel]
            if digi >= 0 and now - clock[source[out.signal[digi]]] < rules.shaping:
                out.charge[digi] += charge[signal]
                if charge[signal] > charge[out.largest[digi]]:
                    out.largest[digi] = signal
        out.earlier[signal], last_signal[channel], last_time[channel] = other, signal, now
        while other >= 0 and now - clock[source[other]] < rules.shaping:
            height += charge[other]
            largest = other if charge[other] >= charge[largest] else largest
            other = out.earlier[other]
        # Half of the signals are over the threshold, so a branch here would often be mispredicted.
        over = height >= rules.threshold
        recorded = over & (now - last_over[channel] >= rules.dead)
        out.signal[count], out.largest[count], out.charge[count] = signal, largest, height
        last_digi[channel] += recorded * (count - last_digi[channel])
        last_over[channel] += over * (now - last_over[channel])
        count += recorded
    return count


@kernel
def convert(signals: Signals, sources: Sources, rules: Electronics, triggers: Triggers, out: Array) -> None:
    """The rows of `out` get each digi's tick, the bits of a packed digi that lie below it, and its largest source."""
    for digi in range(out.shape[1]):
        signal = triggers.signal[digi]
        source, error = signals.source[signal], np.int64(np.rint(signals.jitter[signal] * rules.jitter))
        counts = min(int(max(triggers.charge[digi] - rules.threshold, 0.0) / rules.range * COUNTS), COUNTS - 1)
        out[0, digi] = (sources.time[source] + error + TICK_PS // 2) // TICK_PS
        out[1, digi] = sources.sensor[source] << MODULE_SHIFT | signals.channel[signal] << CHANNEL_SHIFT | counts
        out[2, digi] = signals.source[triggers.largest[digi]]


def digitise(signals: Signals, pulses: int, sources: Sources, rules: Electronics, triggers: Triggers) -> Array:
    """The rows of `convert`, for the signals of one side. `triggers` is the room to work in."""
    count = discriminate(signals, pulses, sources.clock, rules, np.full((4, CHANNELS), NEVER), triggers)
    digis = np.empty((3, count), np.int64)
    convert(signals, sources, rules, triggers, digis)
    return digis
