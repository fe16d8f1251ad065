"""Fills a slice's tallies. Each channel's candidates go once into a table, of which every tally is a sum."""

from collections.abc import Mapping
from operator import itemgetter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flesim.consumers.cbm.decays.finder import Found
from flesim.consumers.cbm.kept import CANDIDATE_BYTES
from flesim.consumers.cbm.tallies import COMPARED, DENOMINATORS, SELECTIONS, CbmTallies, count_fates
from flesim.consumers.cbm.truth.matching import MatchedTruth
from flesim.consumers.menu.counting import OFFERED, LineCounter, LineCounts
from flesim.consumers.menu.decision import Decision
from flesim.consumers.menu.tallies import Moments
from flesim.stream.data.candidates import Candidates
from flesim.stream.data.channels import BINS, CHANNELS, ROTATED_BINS, WINDOWS, bin_width
from flesim.stream.data.truth import GHOST, LABELS, SIGNAL, TruthLevel
from flesim.stream.kernels.compile import compiled, inline

if TYPE_CHECKING:
    from flesim.consumers.cbm.slice_tracker import TrackedSlice

Sums = dict[str, NDArray[np.int64]]


class _Sorted(NamedTuple):
    """One channel's candidates, as the counting kernels need them."""

    mass: NDArray[np.float32]
    table_mass: float
    bin_width: float
    labels: NDArray[np.int8]
    rival: NDArray[np.bool_]
    moments: Moments


@inline
def _bin(mass: float, table_mass: float, width: float) -> int:
    place = (mass - table_mass) / width + (BINS // 2 + 1)
    return int(min(place, BINS + 1.0)) if place > 0 else 0


@compiled
def _fill(
    table: NDArray[np.int64],
    rivals: NDArray[np.int64],
    of: _Sorted,
    standard: NDArray[np.bool_],
    accepted: NDArray[np.bool_],
    accepted_at_peak: NDArray[np.bool_],
) -> None:
    """Into (moment, selection, truth, mass bin); and those in the rival's peak into (moment, compared, mass bin)."""
    for moment in range(len(table)):
        for row in range(len(of.mass)):
            label, place = of.labels[row], _bin(of.mass[row], of.table_mass, of.bin_width)
            weight = of.moments[moment, row]
            table[moment, 0, label, place] += weight
            table[moment, 1, label, place] += weight * standard[row]
            table[moment, 2, label, place] += weight * accepted[row]
            rivals[moment, 0, place] += weight * (of.rival[row] & standard[row])
            rivals[moment, 1, place] += weight * (of.rival[row] & accepted_at_peak[row])


@compiled
def _fill_line(
    table: NDArray[np.int64], of: _Sorted, rows: NDArray[np.intp], event: NDArray[np.int32], passed: NDArray[np.bool_]
) -> None:
    """Into (moment, truth, mass bin): the candidates that a line counts, in the events that pass it."""
    for row in rows:
        if passed[event[row]]:
            place = _bin(of.mass[row], of.table_mass, of.bin_width)
            for moment in range(len(table)):
                table[moment, of.labels[row], place] += of.moments[moment, row]


@compiled
def _fill_decays(
    table: NDArray[np.int64],
    wanted: NDArray[np.int64],
    pdg: NDArray[np.int32],
    reached: NDArray[np.bool_],
    moments: Moments,
) -> None:
    """Into (moment, channel, denominator). `reached` has a row for each denominator."""
    for channel in range(len(wanted)):
        for moment in range(len(table)):
            for stage in range(len(reached)):
                total = 0
                for row in range(len(pdg)):
                    total += moments[moment, row] * (reached[stage, row] & (pdg[row] == wanted[channel]))
                table[moment, channel, stage] = total


def _tallied(values: NDArray[np.int32], size: int) -> NDArray[np.int64]:
    """How often each number below `size` comes. For so few, comparing is quicker than np.bincount."""
    small = values.astype(np.int8)
    return np.array([np.count_nonzero(small == value) for value in range(size)], np.int64)


_verdicts = itemgetter("standard", "accepted", "accepted_at_peak")


class Counter:
    def __init__(self, tallies: CbmTallies, blind: Mapping[str, bool]) -> None:
        """`blind` says, for each channel, whether its model is known not to see the mass."""
        self._of, self._may_see_mass = tallies, np.array([not blind[channel] for channel in tallies.channels])
        self._lines = LineCounter(tallies.menu, CANDIDATE_BYTES, tallies.weighting)
        row = tallies.channels.index
        self._labelled_rows = np.array([row(channel) for channel in tallies.labelled])
        self._line_channel_rows = np.array([row(tallies.menu.lines[name].channel) for name in tallies.labelled_lines])
        self._pdg = np.array([CHANNELS[channel].pdg for channel in tallies.channels])

    def count(
        self, found: Found, decision: Decision, event_bytes: NDArray[np.int64], truth: MatchedTruth
    ) -> LineCounts:
        """Every tally that comes from candidates, decisions and truth."""
        events = self._of.weighting.moments(len(event_bytes), truth.event_weight)
        shape = len(self._of.channels), len(events)
        spectra = np.zeros((*shape, len(SELECTIONS), len(LABELS), BINS + 2), np.int64)
        rotated = np.zeros((*shape, len(SELECTIONS), 1, BINS + 2), np.int64)
        rivals = np.zeros((2, *shape, len(COMPARED), BINS + 2), np.int64)
        by_channel = {}
        for row, channel in enumerate(self._of.channels):
            candidates, pairs = found.candidates[channel], found.rotated[channel]
            by_channel[channel] = self._sorted(channel, candidates, truth)
            _fill(spectra[row], rivals[0, row], by_channel[channel], *_verdicts(candidates))
            _fill(rotated[row], rivals[1, row], self._sorted_rotated(channel, pairs, truth), *_verdicts(pairs))
        spectra, rotated_by_mass = spectra.swapaxes(0, 1), rotated.swapaxes(0, 1)[:, :, 1:, 0]
        by_truth, by_mass = spectra.sum(axis=-1), spectra.sum(axis=-2)
        sums = {"candidates": by_truth.sum(axis=-1), "window_candidates": by_mass[:, :, 1:] @ WINDOWS}
        sums["rival_candidates"], sums["rotated_rival_candidates"] = (rivals @ WINDOWS).swapaxes(1, 2)
        sums["rotated_candidates"] = rotated_by_mass @ WINDOWS
        sums["mass_seen_candidates"] = sums["candidates"][:, :, -1] * self._may_see_mass
        for row, name in enumerate(self._of.channels):
            sums[f"{name}_mass_candidates"] = by_mass[:, row, :, 1:-1]
            sums[f"{name}_rotated_mass_candidates"] = rotated_by_mass[:, row, :, 1:-1][..., ROTATED_BINS]
        if self._of.labelled:
            sums["peak_candidates"] = (spectra[:, :, 1:] @ WINDOWS[:, 0])[:, self._labelled_rows]
        if self._of.labelled_lines:
            sums |= self._line_sums(found, decision, by_channel, by_truth[:, self._line_channel_rows, 0, SIGNAL])
        if self._of.truth_level is TruthLevel.FULL:
            sums["decays"] = np.concatenate([self._denominators(truth), by_truth[..., SIGNAL]], axis=-1)

        lines = self._lines.count(decision, event_bytes, events)
        counts = lines.counts
        for name, table in sums.items():
            counts |= self._of.weighting.counts(name, table)
        if found.tracked is not None:
            counts |= self._tracking(found.tracked)
            # Noise between the events is offered too, and no byte twice
            counts["menu_bytes"][OFFERED] = found.tracked.raw.core_bytes * self._of.weighting.one
        if truth.fates is not None:
            counts["collision_fates"] = truth.fates
        return LineCounts(lines.bytes_kept, counts)

    def _tracking(self, tracked: TrackedSlice) -> Sums:
        data, core, runs = tracked.with_hits.data, tracked.raw.core, tracked.hit_runs.offsets
        station = data["hits"]["station"].to_numpy()[runs[0] : runs[-1]]
        sums = {
            "station_hits": _tallied(station, self._of.stations),
            "wall_hits": np.array(core["wall_hits"].stop - core["wall_hits"].start),
            "tracks_with_tof": np.array(np.count_nonzero(tracked.details["wall_hit"] >= 0)),
        }
        if "digi_fates" in data:
            sums["digis"] = count_fates(data["digi_fates"]["fate"].to_numpy()[core["digis"]])
        return sums

    def _sorted(self, channel: str, candidates: Candidates, truth: MatchedTruth) -> _Sorted:
        count = len(candidates["mass"])
        labels = truth.labels[channel] if channel in truth.labels else np.full(count, GHOST, np.int8)
        weights = truth.candidate_weights(channel, candidates) if self._of.weighting.weighted else None
        return self._with_moments(channel, candidates, labels, weights)

    def _sorted_rotated(self, channel: str, pairs: Candidates, truth: MatchedTruth) -> _Sorted:
        weights = truth.event_weight if self._of.weighting.weighted else None
        weights = None if weights is None else weights[pairs["event_row"]]
        return self._with_moments(channel, pairs, np.zeros(len(pairs["mass"]), np.int8), weights)

    def _with_moments(
        self, channel: str, pairs: Candidates, labels: NDArray[np.int8], weights: NDArray[np.float64] | None
    ) -> _Sorted:
        moments = self._of.weighting.moments(len(labels), weights)
        return _Sorted(pairs["mass"], CHANNELS[channel].mass, bin_width(channel), labels, pairs["rival"], moments)

    def _line_sums(
        self, found: Found, decision: Decision, by_channel: Mapping[str, _Sorted], signal_found: NDArray[np.int64]
    ) -> Sums:
        spectra = np.zeros((len(self._of.labelled_lines), len(signal_found), len(LABELS), BINS + 2), np.int64)
        for table, name in zip(spectra, self._of.labelled_lines, strict=True):
            place, channel = self._of.menu.names.index(name), self._of.menu.lines[name].channel
            events = found.candidates[channel]["event_row"]
            _fill_line(table, by_channel[channel], decision.counted[place], events, decision.passed[place])
        spectra = spectra.swapaxes(0, 1)
        decays = np.stack([signal_found, spectra[:, :, SIGNAL].sum(axis=-1)], axis=-1)
        return {"line_candidates": spectra @ WINDOWS[:, 0], "line_decays": decays}

    def _denominators(self, truth: MatchedTruth) -> NDArray[np.int64]:
        decays, in_core = truth.decays, truth.in_core()
        reached = np.array([in_core, in_core & decays["in_acceptance"], in_core & decays["reconstructed"]])
        moments = self._of.weighting.moments(len(in_core), decays["weight"])
        table = np.zeros((len(moments), len(self._of.channels), len(DENOMINATORS)), np.int64)
        _fill_decays(table, self._pdg, decays["pdg"], reached, moments)
        return table
