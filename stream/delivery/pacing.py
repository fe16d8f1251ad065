"""When each slice is due. The schedule is fixed in advance, so a stall cannot slow the load that would reveal it.

Every shape maps *steady time*, the collisions offered so far over the mean rate, to wall time.
"""

import math
from functools import lru_cache
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, ValidatorFunctionWrapHandler, field_validator

from flesim.stream.settings import Hertz, Seconds, Section

POISSON_BLOCK = 1024
"""Slices whose gaps are drawn together. Each block takes its mean time, so any block is known without the earlier."""
POISSON_STEPS = 16
"""Draws per slice, so that gaps stay exponential though slices differ in size."""


class LoadSettings(Section):
    """How fast collisions are offered, in wall-clock time. This changes no decision."""

    rate: Annotated[Hertz, Field(gt=0)] | Literal["max"] = 10e3
    """Mean collisions offered per second, or `max` for as fast as the workers take them."""
    shape: Literal["constant", "poisson", "ramp", "spills"] = "constant"
    """`poisson` sends slices at random times, `ramp` goes steadily from `ramp_from` to `rate`, `spills` in bursts."""
    ramp_from: Hertz = Field(0.0, ge=0)
    """The rate at which a ramp starts."""
    ramp_time: Seconds = Field(60.0, gt=0)
    """How long a ramp takes. The load then stays at `rate`."""
    spill_period: Seconds = Field(10.0, gt=0)
    """From the start of one spill to the start of the next."""
    duty_cycle: float = Field(0.5, gt=0, le=1)
    """The share of each period that has beam. Within a spill the load is `rate` divided by this."""

    @field_validator("rate", mode="wrap")
    @classmethod
    def _one_message(cls, value: object, validate: ValidatorFunctionWrapHandler) -> object:
        try:
            return validate(value)
        except ValueError:
            raise ValueError(f"{value!r} is neither a positive rate, such as 20kHz, nor max") from None

    @property
    def rate_hz(self) -> float | None:
        return None if self.rate == "max" else self.rate


def collisions_in(load: LoadSettings, seconds: float, before: int = 0) -> int | None:
    """How many the load has offered, so long after it had offered `before`. Poisson gaps move slices and add none."""
    steady = Pacing(load.model_copy(update={"shape": "constant"}) if load.shape == "poisson" else load, 0, 1)
    collisions = steady.collisions_by((steady.due_s(before) or 0.0) + seconds)
    return None if collisions is None else round(collisions)


class Pacing:
    """A pure function of its arguments, so every role has the same schedule. At `max` there is none."""

    def __init__(
        self,
        settings: LoadSettings,
        seed: int,
        slice_collisions: float,
        collisions: int | None = None,
        duration_s: float | None = None,
        before: int = 0,
    ) -> None:
        """If the stream's `collisions` are just those of `duration_s`, its last slice is due when that is over.

        A load that was set during the run starts, with its time and its shape, after `before` collisions.
        """
        if before:
            collisions, duration_s = None if collisions is None else max(collisions - before, 0), None
        self._load, self._before = settings, before
        self._seed = seed
        self._slice_collisions = max(slice_collisions, 1.0)
        self._collisions = math.inf if collisions is None else collisions
        self._end_s = duration_s if duration_s and collisions == collisions_in(settings, duration_s) else None
        self._stretch = 1.0
        """Makes Poisson gaps add up to the mean time of a stream that has an end."""
        if settings.shape == "poisson" and collisions and (rate := settings.rate_hz):
            self._stretch = collisions / rate / self._scatter(collisions / rate, rate, inverse=False)

    def due_s(self, collisions_before: int) -> float | None:
        """Seconds after the stream's start at which the slice that follows so many collisions is to be sent."""
        load, rate = self._load, self._load.rate_hz
        if rate is None:
            return None
        collisions_before = max(collisions_before - self._before, 0)
        if collisions_before >= self._collisions:  # A partition's estimate of the whole stream may pass its end
            if self._end_s is not None and collisions_before:
                return self._end_s
            collisions_before = int(self._collisions)
        steady_s = collisions_before / rate
        if load.shape == "poisson":
            return self._stretch * self._scatter(steady_s, rate, inverse=False)
        if load.shape == "spills":
            spills, into = divmod(steady_s, load.spill_period)
            return spills * load.spill_period + into * load.duty_cycle
        if load.shape == "ramp" and collisions_before > 0:
            on_ramp = (load.ramp_from + rate) / 2 * load.ramp_time
            if collisions_before >= on_ramp:
                return load.ramp_time + (collisions_before - on_ramp) / rate
            reached = math.sqrt(load.ramp_from**2 + 2 * (rate - load.ramp_from) / load.ramp_time * collisions_before)
            return 2 * collisions_before / (load.ramp_from + reached)
        return steady_s

    def collisions_by(self, seconds: float) -> float | None:
        """How many collisions are due by then: the inverse of `due_s`."""
        rate = self._load.rate_hz
        return None if rate is None else self._before + self._offered_in(max(seconds, 0.0), rate)

    def _offered_in(self, seconds: float, rate: float) -> float:
        load = self._load
        if load.shape == "poisson":
            return rate * self._scatter(seconds / self._stretch, rate, inverse=True)
        if load.shape == "spills":
            spills, into = divmod(seconds, load.spill_period)
            return rate * (spills * load.spill_period + min(into / load.duty_cycle, load.spill_period))
        if load.shape == "ramp":
            ramping_s = min(seconds, load.ramp_time)
            return (load.ramp_from + self._ramp_hz(ramping_s, rate)) / 2 * ramping_s + rate * (seconds - ramping_s)
        return rate * seconds

    def rate_hz(self, seconds: float) -> float | None:
        """The target at that moment."""
        load, rate = self._load, self._load.rate_hz
        if rate is not None and load.shape == "ramp":
            return self._ramp_hz(seconds, rate)
        if rate is not None and load.shape == "spills":
            return rate / load.duty_cycle if seconds % load.spill_period < load.duty_cycle * load.spill_period else 0.0
        return rate

    def _ramp_hz(self, seconds: float, rate: float) -> float:
        share = min(max(seconds / self._load.ramp_time, 0.0), 1.0)
        return self._load.ramp_from + share * (rate - self._load.ramp_from)

    def _scatter(self, seconds: float, rate: float, inverse: bool) -> float:
        block_s = POISSON_BLOCK * self._slice_collisions / rate
        block, share = divmod(seconds / block_s, 1.0)
        steady, scattered = _poisson_block(self._seed, int(block))
        mapped = np.interp(share, scattered, steady) if inverse else np.interp(share, steady, scattered)
        return (block + float(mapped)) * block_s


@lru_cache(maxsize=4)
def _poisson_block(seed: int, block: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Steady and scattered time, as shares of the block. The gamma steps of one slice add up to an exponential gap."""
    steps = np.random.default_rng([seed % 2**64, block]).gamma(1 / POISSON_STEPS, size=POISSON_BLOCK * POISSON_STEPS)
    scattered = np.concatenate(([0.0], np.cumsum(steps)))
    return np.linspace(0, 1, len(scattered)), scattered / scattered[-1]
