"""The finder: from a batch of events to each channel's candidates."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from flesim.consumers.cbm.decays import pairs
from flesim.consumers.cbm.decays.batch import EventBatch, Setup
from flesim.consumers.cbm.decays.fit import Pairs, of_cascades, of_v0s
from flesim.consumers.cbm.kalman.field_model import FieldModel, fit_field
from flesim.consumers.cbm.settings import CUTS, Cuts, FinderSettings
from flesim.consumers.cbm.stage import StageTimes
from flesim.consumers.cbm.vertexing.primary import VertexRules
from flesim.stream.data.candidates import Candidates
from flesim.stream.data.channels import CHANNELS, Channel
from flesim.stream.data.columns import Array, Columns, columns_of
from flesim.stream.data.field import Field
from flesim.stream.data.geometry import ORIGIN, Target
from flesim.stream.data.tracks import TRACKS, Events, TrackEvents
from flesim.stream.errors import BadInput
from flesim.stream.kernels.device import Workspace, open_device
from flesim.stream.kernels.lanes import F

if TYPE_CHECKING:
    from flesim.consumers.cbm.slice_tracker import TrackedSlice

_TRACK_COLUMNS = TRACKS.names
V0_WINDOW = 0.0045
"""A V⁰ this near its table mass, in GeV, goes on to the cascades."""


@dataclass(frozen=True)
class Found:
    tracks: Columns
    events: Events
    """What was searched."""
    candidates: dict[str, Candidates]
    """Their positions count from the target, as do those of the vertices."""
    vertices: Array
    """(events, MAX_VERTICES, the fields of Vertex). Only the first `vertex_count` of an event mean anything."""
    vertex_count: Array
    track_chi2_prim: Array
    """Per track of the events; NaN for a skipped one. Scratch memory on the finder's device, until its next call."""
    skipped: int
    """Tracks with NaN or an impossible covariance."""
    oversized: Array
    """Per event: past a limit, and so not searched in full."""
    times: StageTimes
    rotated: dict[str, Candidates] = field(default_factory=dict)
    """Pairs with a rotated daughter, once the chain has scored them and taken them out of `candidates`."""
    tracked: TrackedSlice | None = None
    """Where the chain found the tracks itself."""


class Finder:
    """Holds scratch memory, so each thread needs its own. A cascade channel brings its V⁰'s channel with it."""

    takes, laps = TrackEvents, ("vertices", "pairs", "fit")

    def __init__(
        self,
        settings: FinderSettings,
        field: Field,
        channels: Iterable[str] = ("lambda",),
        device: str = "cpu",
        cuts: Cuts | None = None,
        target: Target = ORIGIN,
        rotate: bool = False,
    ) -> None:
        """`field` counts from the target. With `rotate`, the candidates end with pairs that have a rotated daughter."""
        names = set(channels)
        if unknown := names - CHANNELS.keys():
            raise BadInput(f"unknown channel {min(unknown)!r}: choose among {', '.join(CHANNELS)}")
        names |= {CHANNELS[name].v0 or name for name in names}
        self.channels = [channel.up_to(settings.highest_mass) for channel in CHANNELS.values() if channel.name in names]
        self.settings, self.device, cuts = settings, open_device(device), cuts or CUTS[settings.cuts]
        self.rotates = rotate
        rules = (settings.beam_sigma**2, settings.target_sigma**2, settings.vertex_tracks, settings.vertex_share)
        self._setup = Setup(
            settings,
            cuts,
            self.device,
            Workspace(self.device),
            FieldModel(*map(self.device.constant, fit_field(field))),
            VertexRules(*map(F, rules)),
            _tolerance(cuts) if settings.prefilter else pairs.Tolerance(F("inf"), F("inf"), F("inf")),
            target,
            settings.rotated_share * rotate,
        )

    def warm_up(self) -> None:
        self.find(pa.RecordBatch.from_pylist([], TRACKS), Events(np.zeros(0, np.int64), np.zeros(1, np.int64)))

    def run(self, built: TrackEvents, times: StageTimes) -> Found:
        return self.find(*built, times)

    def find(self, tracks: pa.RecordBatch | Columns, events: Events, times: StageTimes | None = None) -> Found:
        """Columns are taken to be on the finder's device already. The arrays of the result are there too."""
        times = StageTimes() if times is None else times
        if not isinstance(tracks, dict):
            tracks = {name: self.device.constant(own) for name, own in columns_of(tracks, _TRACK_COLUMNS).items()}
        batch = EventBatch(self._setup, tracks, events, times)
        v0s = [channel for channel in self.channels if channel.v0 is None]
        found: dict[str, Candidates] = {}
        for v0, queue in zip(v0s, batch.search("v0", batch.positive_firsts, batch.negative, v0s), strict=True):
            fitted, kept = batch.fit(v0, queue, batch.positive_firsts)
            found[v0.name] = of_v0s(fitted, batch.track.take(kept.first), batch.track.take(kept.second), tracks["time"])
            found |= self._cascades(batch, v0, found[v0.name], kept, tracks["time"])
            times.lap("fit")
        vertices = batch.vertices, batch.primaries.found
        return Found(tracks, events, found, *vertices, batch.chi2_prim, batch.skipped, batch.oversized, times)

    def _cascades(
        self, batch: EventBatch, v0: Channel, v0s: Candidates, kept: Pairs, time: Array
    ) -> dict[str, Candidates]:
        cascades = [channel for channel in self.channels if channel.v0 == v0.name]
        if not cascades:
            return {}
        near = ((abs(v0s["mass"] - F(v0.mass)) < V0_WINDOW) & ~v0s["rotated"]).nonzero()[0].astype(np.int32)
        firsts = batch.as_daughters(v0, Pairs(*(column[near] for column in kept)), v0s["chi2_prim"][near])
        found = {}
        for sign, bachelors in ((1, batch.positive), (-1, batch.negative)):
            # For π, K and p, the PDG code has the sign of the charge.
            if alike := [cascade for cascade in cascades if sign * cascade.daughters[1] > 0]:
                for cascade, queue in zip(alike, batch.search(v0.name, firsts, bachelors, alike), strict=True):
                    fitted, pair = batch.fit(cascade, queue, firsts)
                    bachelor = batch.track[pair.second]
                    found[cascade.name] = of_cascades(fitted, v0s, near[pair.first], bachelor, time)
        return found


def _tolerance(cuts: Cuts) -> pairs.Tolerance:
    """The same for both sets of cuts, so that the standard candidates are exactly a part of the relaxed ones."""
    return pairs.Tolerance(
        chi2=F(2 * max(cuts.chi2_geo, CUTS["relaxed"].chi2_geo) + 2), mass=F(0.008), upstream_cm=F(0)
    )
