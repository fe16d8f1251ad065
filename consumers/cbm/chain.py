"""The one reconstruction chain. The stream, `find`, the Python API, training and the studies all call it.

TimeSlice ─ EventBuilder ─▶ TrackEvents ─ Finder ─▶ Found ─ Scoring ─▶ Found, with scores

A slice of hits first passes one more: TimeSlice ─ SliceTracker ─▶ TrackedSlice, which holds TrackEvents
One of digis passes another in front of that: TimeSlice ─ HitFinder ─▶ TimeSlice, of hits
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from flesim.consumers.cbm.decays.finder import Finder, Found
from flesim.consumers.cbm.events import EventBuilder
from flesim.consumers.cbm.scoring import Scoring
from flesim.consumers.cbm.stage import Stage, StageTimes
from flesim.stream.data.hits import HitEvents
from flesim.stream.data.timeslice import TimeSlice
from flesim.stream.data.tracks import TrackEvents

if TYPE_CHECKING:
    from flesim.consumers.cbm.slice_tracker import TrackedSlice

ChainInput = TimeSlice | HitEvents | TrackEvents


class Chain:
    """Not thread-safe: make one for each thread."""

    def __init__(self, finder: Finder, scoring: Scoring, front: Sequence[Stage[Any, Any]] = ()) -> None:
        """The stages in `front` run first. The last gives a slice of tracks, their events or a TrackedSlice."""
        self.finder, self.scoring = finder, scoring
        self.stages: list[Stage[Any, Any]] = [*front, EventBuilder(finder.settings), finder, scoring]

    @property
    def laps(self) -> tuple[str, ...]:
        return tuple(lap for stage in self.stages for lap in stage.laps)

    def warm_up(self) -> None:
        for stage in self.stages:
            stage.warm_up()

    def run(self, data: ChainInput) -> Found:
        times = StageTimes()
        built, tracked = self._events(data, times)
        return with_tracking(run_stages(self.stages[-2:], built, times), tracked)

    def run_many(self, inputs: Iterable[ChainInput]) -> Iterator[Found]:
        return map(self.run, inputs)

    def _events(self, data: ChainInput, times: StageTimes) -> tuple[TrackEvents, TrackedSlice | None]:
        """All that comes before the finder."""
        made = run_stages(self.stages[:-2], data, times)
        return (made, None) if isinstance(made, TrackEvents) else (made.built, made)


def with_tracking(found: Found, tracked: TrackedSlice | None) -> Found:
    return found if tracked is None else replace(found, tracked=tracked, oversized=found.oversized | tracked.flagged)


def run_stages(stages: Iterable[Stage[Any, Any]], data: Any, times: StageTimes) -> Any:
    """No stage is shown a slice's truth."""
    if isinstance(data, TimeSlice):
        data = replace(data, truth={})
    for stage in stages:
        if isinstance(data, stage.takes):
            data = stage.run(data, times)
    return data


@dataclass
class SearchCounts:
    tracks: int = 0
    events: int = 0
    skipped: int = 0
    oversized: int = 0

    @classmethod
    def of(cls, found: Found, tracks: int | None = None) -> SearchCounts:
        events = found.events
        built = int(events.offsets[-1] - events.offsets[0]) if tracks is None else tracks
        return cls(built, len(events), found.skipped, int(np.count_nonzero(found.oversized)))

    def add(self, other: SearchCounts) -> None:
        for name, count in vars(other).items():
            setattr(self, name, getattr(self, name) + count)

    def warnings(self) -> Iterator[str]:
        if self.skipped:
            yield f"{self.skipped:,} of {self.tracks:,} tracks were skipped for a NaN or an impossible covariance"
        if self.oversized:
            yield f"{self.oversized:,} events were not searched: they exceed a limit, such as finder.max_tracks"
