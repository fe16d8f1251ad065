"""From signals to digis, channel by channel. Charges are in electrons and times in ps.

1. A signal is over the threshold if its charge and its noise are, with the channel's signals of the last shaping time.
2. It makes a digi unless another was over the threshold within the last dead time, whether or not that one made a digi.
3. The digi also gets the charge that comes in the next shaping time.

So a digi depends only on the signals from a dead time and a shaping time before it to a shaping time after it.
"""

import math
from typing import NamedTuple

import numpy as np

from flesim.producers.cbm.digis.charge import Signals
from flesim.producers.cbm.plan import PS_PER_NS
from flesim.producers.cbm.settings import FrontEndSettings
from flesim.stream.data.columns import Array
from flesim.stream.data.digis import CHARGE_BITS
from flesim.stream.data.sensors import STRIPS
from flesim.stream.kernels.functions import kernel

CHANNELS = 2 * STRIPS
COUNTS = 1 << CHARGE_BITS
NOISE_BLOCK_PS = 1_000_000
"""Noise is drawn per block of beam time, so that no batch changes it."""
NOISE_STREAM = 2
"""Beside the seed. The collisions' times take 0 and 1."""
NEVER = -(1 << 62)


class Discriminator(NamedTuple):
    threshold: float
    noise: float
    shaping: int
    dead: int


class NoisePulses(NamedTuple):
    time: Array
    sensor: Array
    channel: Array
    charge: Array


class Triggers(NamedTuple):
    """Digis before their time and charge are rounded."""

    signal: Array
    """The row of the one that crossed the threshold."""
    largest: Array
    """That of the one with the most charge."""
    charge: Array


def discriminator_of(front_end: FrontEndSettings) -> Discriminator:
    shaping, dead = (round(ns * PS_PER_NS) for ns in (front_end.shaping_ns, front_end.dead_time_ns))
    return Discriminator(front_end.threshold_e, front_end.noise_e, shaping, max(dead, shaping))


def noise_per_ps(front_end: FrontEndSettings) -> float:
    """On one channel, by Rice's formula."""
    if front_end.noise_e == 0:
        return 0.0
    return front_end.zero_noise_rate * 1e-12 * math.exp(-((front_end.threshold_e / front_end.noise_e) ** 2) / 2)


def draw_noise(front_end: FrontEndSettings, sensors: int, seed: int, blocks: Array) -> NoisePulses:
    """The pulses that are over the threshold. Their heights follow the same formula as their rate."""
    mean, parts = noise_per_ps(front_end) * NOISE_BLOCK_PS * sensors * CHANNELS, [np.empty((3, 0))]
    for block in blocks if mean else ():
        random = np.random.default_rng([seed, NOISE_STREAM, block])
        parts.append(random.random((3, random.poisson(mean))))
    when, where, rarity = np.concatenate(parts, axis=1)
    starts = np.repeat(blocks[: len(parts) - 1] * NOISE_BLOCK_PS, [part.shape[1] for part in parts[1:]])
    sensor, channel = np.divmod((where * (sensors * CHANNELS)).astype(np.int32), CHANNELS)
    charge = np.sqrt(front_end.threshold_e**2 - 2 * front_end.noise_e**2 * np.log1p(-rarity))
    return NoisePulses(starts + (when * NOISE_BLOCK_PS).astype(np.int64), sensor, channel, charge)


def adc_counts(charge: Array, front_end: FrontEndSettings) -> Array:
    return np.asarray(np.minimum((charge - front_end.threshold_e) / front_end.range_e * COUNTS, COUNTS - 1), np.int32)


@kernel
def discriminate(
    signals: Signals, pulses: int, clock: Array, rules: Discriminator, state: Array, earlier: Array, out: Triggers
) -> int:
    """Writes the digis, and returns their number.

    `clock` is each source's time, with the sensors' stretches laid end to end, so that one set of channels serves all.
    The signals are in its order up to the row `pulses`, and again from there. `state` has three numbers for each
    channel, all NEVER. `earlier` gets each signal's predecessor on its channel.
    """
    source, charge = signals.source, signals.charge
    last_signal, last_over, last_digi = state[0], state[1], state[2]
    count, crossed, pulsed, stop = 0, 0, pulses, len(source)
    for _ in range(stop):
        if pulsed == stop or (crossed < pulses and clock[source[crossed]] <= clock[source[pulsed]]):
            signal, crossed = crossed, crossed + 1
        else:
            signal, pulsed = pulsed, pulsed + 1
        channel, now = signals.channel[signal], clock[source[signal]]
        if channel < 0:
            continue
        height, largest, other = charge[signal] + rules.noise * signals.noise[signal], signal, last_signal[channel]
        earlier[signal], last_signal[channel] = other, signal
        if other >= 0 and now - clock[source[other]] < rules.shaping:
            digi = last_digi[channel]
            if digi >= 0 and now - clock[source[out.signal[digi]]] < rules.shaping:
                out.charge[digi] += charge[signal]
                if charge[signal] > charge[out.largest[digi]]:
                    out.largest[digi] = signal
            while other >= 0 and now - clock[source[other]] < rules.shaping:
                height += charge[other]
                largest = other if charge[other] >= charge[largest] else largest
                other = earlier[other]
        if height >= rules.threshold:
            if now - last_over[channel] >= rules.dead:
                out.signal[count], out.largest[count], out.charge[count] = signal, largest, height
                last_digi[channel], count = count, count + 1
            last_over[channel] = now
    return count


def trigger(signals: Signals, pulses: int, clock: Array, rules: Discriminator) -> Triggers:
    """As `discriminate` takes them."""
    room = len(signals.source)
    out = Triggers(np.empty(room, np.int32), np.empty(room, np.int32), np.empty(room))
    count = discriminate(signals, pulses, clock, rules, np.full((3, CHANNELS), NEVER), np.empty(room, np.int64), out)
    return Triggers(*(column[:count] for column in out))
