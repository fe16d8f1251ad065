"""An experiment with nothing to compile, whose slices can be made slow, large or poisonous."""

import ctypes
import os
import signal
import time
import warnings

import numpy as np
import pyarrow as pa

from flesim.settings import RunSettings
from flesim.stream.data.hashing import mix
from flesim.stream.data.outcome import Outcome, Tally
from flesim.stream.data.timeslice import TimeSlice
from flesim.stream.errors import BadInput

NAME = "tests.support.delivery_experiment:Counting"


class CountingSettings(RunSettings):
    CHANGEABLE = ("load", "modulus", "warm_up_s")

    modulus: int = 4
    """13 kills the process that checks it."""
    experiment: str = NAME
    report: bool = False
    per_slice: int = 100
    tracks_each: int = 4
    slice_s: float = 0.0
    """How long a slice takes, asleep."""
    making_s: float = 0.0
    warm_up_s: float = 0.0
    warning: str = ""
    """Given by the selector and the workers."""
    poison: dict[str, str] = {}  # noqa: RUF012
    """By slice number: raise, crash, hang, lock, slow, or unmade, which kills the producer. `report` may raise too."""


class Stream:
    span = 10**9

    def __init__(self, settings, collisions):
        self.settings, self.total = settings, collisions
        self.slices = None if collisions is None else -(-collisions // settings.per_slice)

    def collisions(self, number):
        size = self.settings.per_slice
        return size if self.total is None else min(size, self.total - number * size)

    def make(self, number):
        if self.settings.poison.get(str(number)) == "unmade":
            os._exit(3)
        time.sleep(self.settings.making_s)
        each = self.settings.tracks_each
        rows = number * self.settings.per_slice * each + np.arange(self.collisions(number) * each)
        tracks = pa.record_batch({"event": rows // each, "value": mix(rows, self.settings.seed)})
        return TimeSlice(number, self.collisions(number), {"tracks": tracks})


class Sieve:
    """Keeps the events whose tracks add up to a multiple of `modulus`, so that any changed byte shows."""

    stages = ("sieve",)

    def __init__(self, settings):
        self.settings = settings

    def warm_up(self):
        time.sleep(self.settings.warm_up_s)

    def process(self, time_slice):
        match self.settings.poison.get(str(time_slice.number)):
            case "raise":
                raise ZeroDivisionError("poisoned")
            case "crash":
                os.kill(os.getpid(), signal.SIGSEGV)
            case "hang":
                time.sleep(3600)
            case "lock":  # hangs with Python's lock held, so that no thread of the process runs
                ctypes.PyDLL(None).sleep(3600)
            case "slow":
                time.sleep(2.5 * self.settings.delivery.silence)
        time.sleep(self.settings.slice_s)
        tracks, each = time_slice.data["tracks"], self.settings.tracks_each
        values = tracks["value"].to_numpy().reshape(-1, each)
        events = tracks["event"].to_numpy()[::each] + time_slice.shift
        sums = values.sum(axis=1)
        keep = sums % self.settings.modulus == 0
        kept = pa.record_batch({"event": np.repeat(events[keep], each), "value": values[keep].ravel()})
        return Outcome(
            events_built=len(events),
            events_kept=int(keep.sum()),
            bytes_offered=tracks.nbytes,
            bytes_kept=kept.nbytes,
            digest=int(mix(events[keep], sums[keep]).sum()),
            counts={"remainders": np.bincount((sums % 4).astype(np.int64), minlength=4)},
            tables={} if self.settings.store.mode == "none" else {"tracks": kept},
            stage_s={"sieve": 1e-4},
        )


class BatchingSieve(Sieve):
    def process_many(self, slices):
        outcomes = [self.process(time_slice) for time_slice in slices]
        outcomes[0].stage_s["batched"] = len(slices)
        return outcomes


class Counting:
    Settings = CountingSettings

    def __init__(self, settings):
        self.settings = settings

    def check(self):
        if self.settings.modulus == 13:
            os.kill(os.getpid(), signal.SIGKILL)
        if self.settings.modulus < 1:
            raise BadInput("the modulus must be positive")

    def fingerprint(self):
        return {"the model": os.environ.get("COUNTING_MODEL", "shipped")}

    def plan(self, collisions):
        return Stream(self.settings, collisions)

    source = plan

    def processor(self):
        return (BatchingSieve if self.settings.device == "cuda" else Sieve)(self.settings)

    def tallies(self):
        if self.settings.warning:
            warnings.warn(self.settings.warning, stacklevel=1)
        return [Tally("remainders", "Events by remainder.", {"remainder": ("0", "1", "2", "3")})]

    def summarise(self, totals, distinct):
        return {"remainders": totals["remainders"], "distinct_remainders": distinct["remainders"]}

    def headlines(self, totals, distinct):
        return {"Odd": str(totals["remainders"][1::2].sum())}

    def report(self, totals, distinct):
        if self.settings.poison.get("report") == "raise":
            raise ZeroDivisionError("poisoned")
        return []
