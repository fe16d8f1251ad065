"""When collisions happen, and which time slice each falls in.

Times are drawn per fixed block of beam time, so that no slicing changes them.
"""

from bisect import bisect_right
from functools import lru_cache
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from flesim.producers.cbm.settings import LONGEST_SLICE_S, BeamSettings, Level, SimulationSettings
from flesim.producers.cbm.spectra import CENTRAL_ACCEPTED, size_at
from flesim.stream.data.sensors import STRIPS, sensors_of
from flesim.stream.data.timeslice import EARLIEST_PS, LATEST_PS
from flesim.stream.data.tracks import OVERLAP_PS, SLICE_TRACKS
from flesim.stream.errors import BadInput

Times = NDArray[np.int64]

PS_PER_NS = 1000
START_PS = 1_000_000
"""The beam starts here, so that no track's time is negative."""
LEAST_EVEN_GAP_PS = 1_000_000
BLOCK_COLLISIONS = 1024
"""On average."""
PAGE_BLOCKS = 4096
"""Blocks whose counts are drawn together, which makes it cheap to number the collisions far into a stream."""


class Arrivals(Protocol):
    mean_gap_ps: float

    def before(self, time_ps: int) -> int:
        """How many collisions come before that time, which is also the number of the next."""

    def times(self, first: int, stop: int) -> Times:
        """The times of collisions `first` to `stop`, in order."""


def arrivals_of(beam: BeamSettings, seed: int) -> Arrivals:
    return PoissonArrivals(beam, seed) if beam.pile_up else EvenArrivals(beam)


class EvenArrivals:
    def __init__(self, beam: BeamSettings) -> None:
        self._gap_ps = max(round(1e12 / beam.rate), LEAST_EVEN_GAP_PS)
        self.mean_gap_ps = float(self._gap_ps)

    def before(self, time_ps: int) -> int:
        return max(0, -((START_PS - time_ps) // self._gap_ps))

    def times(self, first: int, stop: int) -> Times:
        return START_PS + self._gap_ps * np.arange(first, stop, dtype=np.int64)


class Ripple:
    """An intensity ∝ exp(a·cos(2π·phase)). Phase and dose, the intensity's integral, are both counted in periods."""

    def __init__(self, peak_over_mean: float) -> None:
        depths = np.linspace(0, 6, 601)
        depth = np.interp(peak_over_mean, np.exp(depths) / np.i0(depths), depths)
        self._phases = np.linspace(0, 1, 513)
        intensity = np.exp(depth * np.cos(np.pi * (self._phases[1:] + self._phases[:-1])))
        self._doses = np.concatenate(([0], np.cumsum(intensity) / intensity.sum()))

    def dose(self, phase: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray(np.floor(phase) + np.interp(phase % 1, self._phases, self._doses))

    def phase(self, dose: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray(np.floor(dose) + np.interp(dose % 1, self._doses, self._phases))


class PoissonArrivals:
    def __init__(self, beam: BeamSettings, seed: int) -> None:
        self.mean_gap_ps = 1e12 / beam.rate
        self._seed = seed
        self._block_ps = round(BLOCK_COLLISIONS * self.mean_gap_ps)
        self._period_ps = round(beam.ripple_period * 1e12)
        self._ripple = Ripple(beam.ripple_peak)
        self._page_firsts = [0]
        self._page = lru_cache(maxsize=4)(self._draw_page)
        self._block = lru_cache(maxsize=8)(self._draw_block)

    def before(self, time_ps: int) -> int:
        if time_ps <= START_PS:
            return 0
        block = (time_ps - START_PS) // self._block_ps
        page, place = divmod(block, PAGE_BLOCKS)
        return self._first_of(page) + int(self._page(page)[place] + np.searchsorted(self._block(block), time_ps))

    def times(self, first: int, stop: int) -> Times:
        while self._page_firsts[-1] <= first:
            self._first_of(len(self._page_firsts))
        page = bisect_right(self._page_firsts, first) - 1
        in_page = first - self._page_firsts[page]
        place = int(np.searchsorted(self._page(page), in_page, side="right")) - 1
        block = page * PAGE_BLOCKS + place
        parts = [self._block(block)[in_page - self._page(page)[place] :]]
        missing = stop - first - len(parts[0])
        while missing > 0:
            parts.append(self._block(block + len(parts)))
            missing -= len(parts[-1])
        return np.concatenate(parts)[: stop - first]

    def _first_of(self, page: int) -> int:
        while len(self._page_firsts) <= page:
            self._page_firsts.append(self._page_firsts[-1] + int(self._page(len(self._page_firsts) - 1)[-1]))
        return self._page_firsts[page]

    def _phase_at(self, block: int) -> float:
        return block * self._block_ps % self._period_ps / self._period_ps

    def _draw_page(self, page: int) -> NDArray[np.int64]:
        """How many of the page's collisions come before each of its blocks, and in all."""
        edges = self._phase_at(page * PAGE_BLOCKS) + np.arange(PAGE_BLOCKS + 1) * (self._block_ps / self._period_ps)
        means = np.diff(self._ripple.dose(edges)) * self._period_ps / self.mean_gap_ps
        counts = np.random.default_rng([self._seed, 0, page]).poisson(means)
        return np.concatenate(([0], np.cumsum(counts)))

    def _draw_block(self, block: int) -> Times:
        page, place = divmod(block, PAGE_BLOCKS)
        count = self._page(page)[place + 1] - self._page(page)[place]
        start = self._phase_at(block)
        low, high = self._ripple.dose(np.array([start, start + self._block_ps / self._period_ps]))
        doses = np.sort(np.random.default_rng([self._seed, 1, block]).uniform(low, high, count))
        offsets = ((self._ripple.phase(doses) - start) * self._period_ps).astype(np.int64)
        return START_PS + block * self._block_ps + np.clip(offsets, 0, self._block_ps - 1)


MOST_SLICE_TRACKS = {"tracks": 2_000_000, "hits": 250_000, "digis": 350_000}
MOST_COLLISIONS = 10**11
DIGIS_PER_TRACK = 50
"""Roughly: it only sizes slices and batches."""
READ_OUT_PS, NOISE_DRAWN_PS = 300_000, 3_500_000
"""Without pile-up: how long the read-out is on for each collision, and about how long its noise is simulated for."""


def tracks_per_collision(settings: SimulationSettings) -> float:
    """Roughly: it only sizes slices and batches."""
    return CENTRAL_ACCEPTED * float(size_at(np.linspace(*settings.centrality_range)).mean())


def noise_per_collision(settings: SimulationSettings, arrivals: Arrivals, drawn: bool = False) -> float:
    """The digis of noise that are read out, or all that must be drawn for them."""
    detector, on_ps = settings.detector, arrivals.mean_gap_ps
    if not settings.beam.pile_up:
        on_ps = min(on_ps, NOISE_DRAWN_PS if drawn else READ_OUT_PS)
    alive = ~np.isin(sensors_of(detector).station + 1, () if drawn else detector.dead_stations)
    return detector.front_end.noise_rate * 1e-12 * 2 * STRIPS * int(alive.sum()) * on_ps


class BeamPlan:
    """Slices of one length. A collision is counted in the slice whose core holds its time."""

    def __init__(
        self,
        settings: SimulationSettings,
        seed: int,
        collisions: int | None,
        tracks: int = SLICE_TRACKS,
        level: Level = "tracks",
    ) -> None:
        """`tracks` sizes the slices, unless the settings give their length. Noise counts as tracks of as many digis."""
        self.arrivals = arrivals_of(settings.beam, seed)
        noise = noise_per_collision(settings, self.arrivals, drawn=True) / DIGIS_PER_TRACK if level == "digis" else 0.0
        tracks_per_ps = (tracks_per_collision(settings) + noise) / self.arrivals.mean_gap_ps
        self.length_ps = round(1e12 * (settings.slice_length or min(tracks / tracks_per_ps / 1e12, LONGEST_SLICE_S)))
        if self.length_ps * tracks_per_ps > MOST_SLICE_TRACKS[level]:
            longest_us = MOST_SLICE_TRACKS[level] / tracks_per_ps / 1e6
            raise BadInput(f"slice_length makes slices of over 200 MB; this beam allows at most {longest_us:.0f}us")
        most = min(MOST_COLLISIONS, int(LATEST_PS / 2 / self.arrivals.mean_gap_ps))
        if collisions is not None and collisions > most:
            raise BadInput(f"a stream at this beam rate holds at most {most:,} collisions, not {collisions:,}")
        self._collisions = collisions
        self._last_ps = int(self.arrivals.times(collisions - 1, collisions)[0]) if collisions else START_PS

    @property
    def slices(self) -> int | None:
        if not self._collisions:
            return self._collisions
        return (self._last_ps - START_PS) // self.length_ps + 1

    @property
    def span(self) -> int:
        return self._last_ps + 2 * OVERLAP_PS

    def collisions(self, number: int) -> int:
        return len(self.between(*self.core(number)))

    def collisions_before(self, number: int) -> int:
        return self._before(self.core(number - 1)[1]) if number else 0

    def core(self, number: int) -> tuple[int, int]:
        """Its start and stop. The stream's first and last cores are open-ended."""
        start = START_PS + number * self.length_ps
        return start if number else EARLIEST_PS, LATEST_PS if number + 1 == self.slices else start + self.length_ps

    def between(self, start_ps: int, stop_ps: int) -> range:
        """The numbers of the collisions in that stretch of time."""
        return range(self._before(start_ps), self._before(stop_ps))

    def _before(self, time_ps: int) -> int:
        if self._collisions is not None and time_ps > self._last_ps:
            return self._collisions
        return self.arrivals.before(time_ps) if self._collisions != 0 else 0
