"""Labelled candidates of many collisions, through the very slices and chain that a run would use."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flesim.consumers.cbm.chain import Chain, SearchCounts
from flesim.consumers.cbm.decays.finder import Found
from flesim.consumers.cbm.kept import offered_bytes, stored_sizes
from flesim.consumers.cbm.processor import matched_truth
from flesim.consumers.cbm.truth.matching import MatchedTruth
from flesim.experiments.cbm import Cbm
from flesim.experiments.cbm.settings import CbmSettings
from flesim.stream.data.channels import CHANNELS
from flesim.stream.data.columns import Columns, joined
from flesim.stream.data.timeslice import TimeSlice
from flesim.stream.data.truth import FATES, TruthLevel
from flesim.stream.errors import BadInput

Keep = Callable[[str, Columns], NDArray[np.bool_]]


@dataclass(frozen=True)
class Examined:
    time_slice: TimeSlice
    found: Found
    truth: MatchedTruth
    tracking: Columns


@dataclass(frozen=True)
class Sample:
    """What needs truth that the source lacks is absent."""

    collisions: int
    events: Columns
    """`identity`, `tracks`, `bytes` if stored whole, `oversized` and `weight`, which is 1 without embedding."""
    candidates: Mapping[str, Columns]
    """By channel: the chain's columns, with `event_row` a row of `events`, and `weight`. With truth also `truth`, and
    each track's `mc_pdg_*`, `mc_mother_pdg_*` and `origin_*`. Signal has `true_pt`, `true_rapidity` and `centrality`.
    """
    decays: Mapping[str, Columns]
    """By channel, in 4π: `pt`, `rapidity`, `centrality`, `weight`, `in_acceptance` and `reconstructed`."""
    collision_fates: Mapping[str, int]
    rotated: Mapping[str, Columns]
    """By channel, if the chain makes them: pairs with a rotated daughter. `event_row` is a row of `events`."""
    offered_bytes: float
    """At the level at which the slices came."""
    tracking: Columns
    """From digis or hits, with truth: the tallies that judge the tracker."""

    @property
    def event_bytes(self) -> NDArray[np.int64]:
        return self.events["bytes"]


def examine(settings: CbmSettings, collisions: int | None, chain: Chain | None = None) -> Iterator[Examined]:
    """Slice by slice. With None, all the collisions of the input."""
    experiment = Cbm(settings)
    slices = experiment.plan(collisions).slices
    if slices is None:
        raise BadInput("a simulated stream has no end: say how many collisions with --events")
    source, chain = experiment.source(collisions), chain or experiment.chain()
    chain.warm_up()
    for number in range(slices):
        time_slice = source.make(number)
        found = chain.run(time_slice)
        time_slice, truth, tracking = matched_truth(time_slice, experiment.counted.truth_level, found)
        yield Examined(time_slice, found, truth, tracking)


def collect(
    settings: CbmSettings,
    collisions: int | None,
    chain: Chain | None = None,
    keep: Keep | None = None,
    *,
    columns: Sequence[str] | None = None,
    features: Sequence[str] = (),
    advance: Callable[[int], object] | None = None,
) -> Sample:
    """`keep` thins the candidates' rows as they come, and `columns` their columns.

    `features` names those of a cascade's V⁰ to add. `advance` is told of each slice's collisions.
    """
    chain = chain or Cbm(settings).chain()
    events: list[Columns] = []
    candidates: dict[str, list[Columns]] = defaultdict(list)
    decays: dict[str, list[Columns]] = defaultdict(list)
    rotated: dict[str, list[Columns]] = defaultdict(list)
    fates: Counter[str] = Counter()
    done = events_before = 0
    offered, tracking = 0.0, defaultdict[str, Any](int)
    searched = SearchCounts()
    for part in examine(settings, collisions, chain):
        events.append(_events(part))
        weighted = part.found.tracked is None  # Raw data are counted by time, and not by event
        offered += events[-1]["weight"] @ events[-1]["bytes"] if weighted else offered_bytes(part.found)
        for name, counts in part.tracking.items():
            tracking[name] += counts
        searched.add(SearchCounts.of(part.found))
        for channel in part.found.candidates:
            chain.scoring.add_features(part.found, channel, features)
            table = _candidates(part, channel)
            table["event_row"] = table["event_row"] + np.int32(events_before)
            rows = np.flatnonzero(keep(channel, table)) if keep else np.arange(len(table["mass"]))
            candidates[channel].append({name: table[name][rows] for name in columns or table if name in table})
            if part.truth.level is TruthLevel.FULL:
                decays[channel].append(_decays(part, channel))
        for channel, pairs in part.found.rotated.items():
            own = {name: column.copy() for name, column in pairs.items()}
            rotated[channel].append(own | {"event_row": own["event_row"] + np.int32(events_before)})
        if part.truth.fates is not None:
            fates.update(dict(zip(FATES, part.truth.fates.tolist(), strict=True)))
        done, events_before = done + part.time_slice.collisions, events_before + len(part.found.events)
        if advance:
            advance(part.time_slice.collisions)
    if not events:
        raise BadInput("there are no collisions to look at")
    for note in searched.warnings():
        warnings.warn(note, stacklevel=1)
    return Sample(
        done,
        joined(events),
        {channel: joined(parts) for channel, parts in candidates.items()},
        {channel: joined(parts) for channel, parts in decays.items()},
        dict(fates),
        {channel: joined(parts) for channel, parts in rotated.items()},
        offered,
        dict(tracking),
    )


def _events(part: Examined) -> Columns:
    weight = part.truth.event_weight
    return {
        "identity": part.found.events.identity.copy(),
        "tracks": np.diff(part.found.events.offsets),
        "bytes": stored_sizes(part.found),
        "oversized": part.found.oversized.copy(),
        "weight": np.ones(len(part.found.events)) if weight is None else weight,
    }


def _candidates(part: Examined, channel: str) -> Columns:
    table = dict(part.found.candidates[channel])
    count = len(table["mass"])
    table["weight"] = np.ones(count, np.float32)
    if channel not in part.truth.labels:
        return table
    table["truth"] = part.truth.labels[channel]
    for daughter in ("pos", "neg", "bachelor") if CHANNELS[channel].v0 else ("pos", "neg"):
        for name in ("mc_pdg", "mc_mother_pdg", "origin"):
            table[f"{name}_{daughter}"] = _truth_column(part, "tracks", name)[table[f"track_{daughter}"]]
    if part.truth.level is TruthLevel.FULL:
        table["weight"] = part.truth.candidate_weights(channel, table).astype(np.float32)
        rows, decays = part.truth.true_decays(channel, table)
        for name, values in _kinematics(part, decays).items():
            column = table[name if name == "centrality" else f"true_{name}"] = np.full(count, np.nan, np.float32)
            column[rows] = values
    return table


def _decays(part: Examined, channel: str) -> Columns:
    decays = part.truth.decays
    rows = np.flatnonzero(part.truth.in_core() & (decays["pdg"] == CHANNELS[channel].pdg))
    return _kinematics(part, rows) | {name: decays[name][rows] for name in ("weight", "in_acceptance", "reconstructed")}


def _kinematics(part: Examined, decays: NDArray[Any]) -> Columns:
    centrality = _truth_column(part, "collisions", "centrality")[part.truth.decays["collision"][decays]]
    return {name: _truth_column(part, "decays", name)[decays] for name in ("pt", "rapidity")} | {
        "centrality": centrality
    }


def _truth_column(part: Examined, batch: str, name: str) -> NDArray[Any]:
    values: NDArray[Any] = part.time_slice.truth[batch].column(name).to_numpy()
    return values
