"""One batch of events on a device: gives each kernel its memory, and launches it."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from flesim.consumers.cbm.decays import pairs, rotation, secondaries
from flesim.consumers.cbm.decays.fit import FITTED, FitRules, Pairs, Survivors, fit_pairs, named, prepare_v0s
from flesim.consumers.cbm.decays.pairs import Side
from flesim.consumers.cbm.decays.secondaries import Daughters, Input, Primaries, Scratch, Secondary, Sorted
from flesim.consumers.cbm.kalman.field_model import FieldModel
from flesim.consumers.cbm.kalman.track import TrackRow
from flesim.consumers.cbm.settings import Cuts, FinderSettings
from flesim.consumers.cbm.stage import StageTimes
from flesim.consumers.cbm.vertexing.primary import MAX_VERTICES, Impact, Vertex, VertexRules
from flesim.consumers.cbm.vertexing.vertex_fit import Hypothesis
from flesim.stream.data.candidates import Candidates
from flesim.stream.data.channels import Channel, sideband_range
from flesim.stream.data.columns import Array
from flesim.stream.data.geometry import Target
from flesim.stream.data.tracks import Events
from flesim.stream.errors import BadInput
from flesim.stream.kernels.device import Device, Workspace
from flesim.stream.kernels.lanes import F
from flesim.stream.kernels.records import leaves

MOST_ROWS = 2**31 - 64
"""Of tracks, or of pairs, in one batch: kernels count them in int32."""

_IMPACT, _PATH, _SECONDARY, _VERTEX = (len(leaves(record)) for record in (Impact, pairs.Path, Secondary, Vertex))


@dataclass(frozen=True)
class Setup:
    """What stays the same from batch to batch."""

    settings: FinderSettings
    cuts: Cuts
    device: Device
    space: Workspace
    field: FieldModel
    vertex_rules: VertexRules
    tolerance: pairs.Tolerance
    target: Target
    rotated_share: float


class Firsts(NamedTuple):
    """A search's first daughters. Rotated copies of some follow them in the same tables."""

    real: Side
    rows: Array
    real_rows: int
    rotated: Side | None = None
    original: Array | None = None
    """For each rotated copy, the row that it was made from."""


class EventBatch:
    """Starts with the primary vertices found, and the secondaries ready for pairing."""

    def __init__(self, setup: Setup, tracks: dict[str, Array], events: Events, times: StageTimes) -> None:
        self._setup, self._device, self._space, self._xp = setup, setup.device, setup.space, setup.device.xp
        self.lap = times.lap
        self._events, self._tracks = len(events), len(tracks["time"])
        given = self._checked_input(tracks, events)
        self._sizes = (given.offsets[1:] - given.offsets[:-1]).astype(F)
        self.oversized = self._sizes > setup.settings.max_tracks
        self.primaries = Primaries(
            self._xp.zeros((_VERTEX, len(events) * MAX_VERTICES), F), self._xp.empty(len(events), np.int32)
        )
        self.chi2_prim = self._space.column("chi2_prim", self._tracks)[: self._tracks]

        listed = self._sort_tracks(given)
        self.vertices = self.primaries.vertices.T.reshape(len(events), MAX_VERTICES, _VERTEX)
        counted = listed.counters.tolist()
        count, self.skipped = counted[secondaries.SECONDARIES], counted[secondaries.SKIPPED]
        self.lap("vertices")

        out = self._daughters("tracks", count)
        self._device.launch_over(secondaries.prepare_daughters, count, setup.field, self.primaries, listed, out)
        self.track, self.rows = listed.track, out.rows
        self.positive, self.negative = (
            Side(out.paths, listed.first, listed.middle),
            Side(out.paths, listed.middle, listed.stop),
        )
        self.positive_firsts = self._with_rotated("tracks", self.positive, out, count)

    def search(self, name: str, firsts: Firsts, seconds: Side, channels: Sequence[Channel]) -> list[Pairs]:
        """Each channel's plausible pairs. They last until the next search of the same name."""
        self.lap("pairs" if firsts is self.positive_firsts else "fit")
        counts = (firsts.real.stop - firsts.real.first).astype(np.int64) * (seconds.stop - seconds.first)
        self.oversized |= counts > self._setup.settings.max_pairs
        seconds = seconds._replace(stop=self._xp.where(self.oversized, seconds.first, seconds.stop))
        if int(counts[~self.oversized].sum()) * (1 + self._setup.rotated_share) > MOST_ROWS:
            raise BadInput(f"a batch of events holds more than {MOST_ROWS} pairs of secondaries")
        searches = [(firsts.real, _hypotheses(self._device, tuple(channels), False))]
        if firsts.rotated is not None:
            searches.append((firsts.rotated, _hypotheses(self._device, tuple(channels), True)))
        room = self._tracks // 2 + self._device.width
        while True:  # a queue that proves too short is made longer, and filled again
            queues = pairs.Queues(
                first=self._space.table(f"{name} first", len(channels), room, np.int32),
                second=self._space.table(f"{name} second", len(channels), room, np.int32),
                event=self._space.table(f"{name} event", len(channels), room, np.int32),
                z=self._space.table(f"{name} z", len(channels), room),
                filled=self._xp.zeros(len(channels), np.int32),
            )
            for side, hypotheses in searches:
                arguments = (side, seconds, hypotheses, self._setup.tolerance, queues)
                self._device.launch(pairs.search_pairs, self._events, *arguments)
            filled = queues.filled.tolist()
            room = max(filled) + self._device.width
            if room <= queues.z.shape[1]:
                break
        self.lap("pairs")
        tables = (queues.first, queues.second, queues.event, queues.z)
        return [Pairs(*(table[channel, :count] for table in tables)) for channel, count in enumerate(filled)]

    def fit(self, channel: Channel, queue: Pairs, firsts: Firsts) -> tuple[Candidates, Pairs]:
        """The fitted columns of the pairs that pass the cuts, and those pairs, in order of their daughters.

        Those with a rotated daughter come last, are marked in the column `rotated`, and name its original.
        """
        cuts, count = self._setup.cuts, len(queue.z)
        rules = FitRules(_hypothesis(channel), F(channel.v0 is not None), F(cuts.chi2_geo), F(cuts.l_over_dl))
        table, indices = (
            self._space.table("fitted", len(FITTED), count),
            self._xp.empty((3, count + self._device.width), np.int32),
        )
        out = Survivors(table, indices[0], indices[1], indices[2], self._xp.zeros(1, np.int32))
        self._device.launch_over(fit_pairs, count, queue, (firsts.rows, self.rows), self.primaries, rules, out)
        (passed,) = out.filled.tolist()
        table, (first, second, event) = table[:, :passed], indices[:, :passed]
        rotated = first >= firsts.real_rows
        if firsts.original is not None:
            first[rotated] = firsts.original.take(first[rotated] - firsts.real_rows)
        if self._device.in_order:
            table = table.copy()
        else:
            rank = first if channel.v0 else self.track[first]  # V⁰s are in order already
            order = (rotated.astype(np.int64) << 62 | rank.astype(np.int64) << 31 | self.track[second]).argsort()
            table, (first, second, event), rotated = table[:, order], indices[:, order], rotated[order]
        fitted = named(channel, table)
        fitted |= {"event_row": event, "event_tracks": self._sizes.take(event), "rotated": rotated}
        return fitted, Pairs(first, second, event, fitted["z"])

    def as_daughters(self, v0: Channel, kept: Pairs, chi2_prim: Array) -> Firsts:
        """V⁰s, constrained to their table mass."""
        out, masses = self._daughters("v0", len(chi2_prim)), (_hypothesis(v0), F(v0.mass))
        self._device.launch_over(prepare_v0s, len(chi2_prim), kept, self.rows, chi2_prim, self.primaries, masses, out)
        offsets = self._xp.searchsorted(kept.event, self._xp.arange(self._events + 1, dtype=np.int32)).astype(np.int32)
        return self._with_rotated("v0", Side(out.paths, offsets[:-1], offsets[1:]), out, len(chi2_prim))

    def _with_rotated(self, name: str, real: Side, daughters: Daughters, count: int) -> Firsts:
        if not self._setup.rotated_share:
            return Firsts(real, daughters.rows, count)
        row, event = self._space.table(f"{name} chosen", 2, count + self._device.width, np.int32)
        first, stop = self._xp.empty((2, self._events), np.int32)
        chosen = rotation.Chosen(row, event, first, stop, self._xp.zeros(1, np.int32))
        self._device.launch(rotation.choose_daughters, self._events, real, F(self._setup.rotated_share), count, chosen)
        (rotated,) = chosen.filled.tolist()
        self._device.launch_over(rotation.rotate_daughters, rotated, chosen, self.primaries, count, daughters)
        return Firsts(real, daughters.rows, count, Side(real.paths, first, stop), row)

    def _checked_input(self, tracks: dict[str, Array], events: Events) -> Input:
        xp = self._xp
        offsets = xp.ascontiguousarray(xp.asarray(events.offsets, np.int64))
        in_order = (offsets[1:] >= offsets[:-1]).all() & (offsets[0] >= 0) & (offsets[-1] <= self._tracks)
        if len(offsets) != len(events) + 1 or self._tracks > MOST_ROWS or not in_order:
            raise BadInput(f"events must own runs of the {self._tracks} tracks, in order")
        given = xp.full((_VERTEX, len(events)), np.nan, F)
        if events.vertex is not None:
            is_none = self._setup.target.stands_for_none(events.vertex[:, :3])
            given[:] = xp.asarray(np.where(is_none[:, None], F("nan"), events.vertex), F).T
        if any(self._setup.target.place):
            given[:3] -= xp.asarray(self._setup.target.place, F)[:, None]
            tracks = {name: self._device.constant(own) for name, own in self._setup.target.relative(tracks).items()}
        measured = tuple(tracks[name] for name in TrackRow._fields)
        return Input(measured, tracks["tof_m2"], self._device.constant(offsets), given)

    def _sort_tracks(self, given: Input) -> Sorted:
        setup, space = self._setup, self._space
        first, middle, stop = self._xp.empty((3, self._events), np.int32)
        track, event = space.column("track", self._tracks, np.int32), space.column("event", self._tracks, np.int32)
        table = space.table("secondaries", _SECONDARY, self._tracks)
        listed = Sorted(table, track, event, first, middle, stop, self._xp.zeros(2, np.int32))
        impacts, free = (space.table(name, _IMPACT, self._tracks) for name in ("impacts", "free"))
        scratch = Scratch(impacts, free, self._device.in_order, self.chi2_prim)
        arguments = (given, setup.field, setup.vertex_rules, F(setup.cuts.chi2_prim), scratch, self.primaries, listed)
        self._device.launch(secondaries.sort_tracks, self._events, *arguments)
        return listed

    def _daughters(self, name: str, count: int) -> Daughters:
        room = count * (2 if self._setup.rotated_share else 1)
        return Daughters(self._space.rows(f"{name} rows", room), self._space.table(f"{name} paths", _PATH, room))


@functools.cache
def _hypotheses(device: Device, channels: tuple[Channel, ...], rotated: bool) -> Array:
    """A table of `Hypothesis`. Rotated pairs are wanted only as far as the sidebands reach."""
    if rotated:
        channels = tuple(replace(channel, window=sideband_range(channel.name)) for channel in channels)
    return device.constant(np.array([_hypothesis(channel) for channel in channels], F).T.copy())


@functools.cache
def _hypothesis(channel: Channel) -> Hypothesis:
    return Hypothesis(*map(F, (*channel.daughter_masses, *channel.window)))
