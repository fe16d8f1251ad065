"""Simulated candidates for training and for tests, from seeds that no other purpose shares."""

import hashlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from flesim.config import load_settings
from flesim.consumers.cbm.features import Features
from flesim.consumers.inference.model import Model, load_model
from flesim.experiments.cbm import Cbm
from flesim.experiments.cbm.sample import collect
from flesim.experiments.cbm.settings import CbmSettings
from flesim.models import model_path
from flesim.stream.data.candidates import Candidates
from flesim.stream.data.columns import ReadColumns, joined
from flesim.stream.errors import BadInput
from flesim.views.progress import progress

CHUNK = 4000
"""Collisions simulated at once. It bounds the memory that their candidates take."""


def cbm_settings(config: str | None, overrides: Sequence[str] = ()) -> CbmSettings:
    settings = load_settings(config, overrides)
    if not isinstance(settings, CbmSettings):
        raise BadInput(f"{config} is not a CBM stream. For GlueX, see `flesim pid train`")
    if settings.input or not settings.simulation.truth:
        raise BadInput(
            "training simulates its own collisions, with their truth. Give a candidates table to use your own"
        )
    return settings


def seed_for(seed: int, *purpose: object) -> int:
    """Far from the small seeds that people give their runs, so a run never meets a collision that was trained on."""
    return int.from_bytes(hashlib.sha256(repr((seed, purpose)).encode()).digest()[:7]) + 2**56


@cache
def shipped(name: str) -> Model:
    return load_model(model_path(name))


def with_features(candidates: ReadColumns, channel: str = "lambda") -> Features:
    return Features(candidates, channel, shipped("cbm_pid"))


def simulate(
    settings: CbmSettings, collisions: int | None, seed: int, purpose: str, channels: Sequence[str] = ("lambda",)
) -> Iterator[dict[str, Candidates]]:
    """Each channel's candidates, a chunk at a time, with `truth` and an `event` that is unique over the chunks."""
    chain = Cbm(settings).chain(names=dict.fromkeys(channels, "none"))
    with progress(f"Simulating for {purpose}", collisions, unit="collisions") as advance:
        for first in itertools.count(0, CHUNK) if collisions is None else range(0, collisions, CHUNK):
            count = CHUNK if collisions is None else min(CHUNK, collisions - first)
            sample = collect(settings.model_copy(update={"seed": seed_for(seed, purpose, first)}), count, chain)
            advance(count)
            yield {
                name: columns | {"event": columns["event_row"] + np.int64(first << 16)}
                for name, columns in sample.candidates.items()
            }


def gather(
    settings: CbmSettings,
    collisions: int,
    seed: int,
    purpose: str,
    reduce: Callable[[Candidates], Candidates],
    channel: str = "lambda",
) -> Candidates:
    """What `reduce` keeps of each chunk."""
    return joined(reduce(chunk[channel]) for chunk in simulate(settings, collisions, seed, purpose, (channel,)))


def without(candidates: Candidates, stem: str, rows: NDArray[np.bool_] | bool = True) -> Candidates:
    """As if the tracks had no `tof_m2`, or no time to give a `dt`. What follows from them is worked out again."""
    absent = np.float32({"tof_m2": np.nan, "dt": 0}[stem])
    blanked = {
        name: np.where(rows, absent, candidates[name])
        for name in (stem, f"{stem}_pos", f"{stem}_neg")
        if name in candidates
    }
    stale = {"tof_m2": ("prob_", "has_tof_"), "dt": ("abs_dt",)}[stem] if blanked else ()
    return {name: column for name, column in candidates.items() if not name.startswith(stale)} | blanked
