"""What a CBM run counts: candidates by selection, truth and mass, the true decays, and the menu's lines."""

from collections.abc import Sequence

import numpy as np

from flesim.consumers.menu.lines import Menu
from flesim.consumers.menu.tallies import Weighting, line_tallies
from flesim.stream.data.channels import ROTATED_BINS, mass_edges
from flesim.stream.data.columns import Array
from flesim.stream.data.outcome import Tally
from flesim.stream.data.truth import FATES, LABELS, TruthLevel

SELECTIONS = ("found", "cuts", "model")
"""All that the finder gives; those that pass the standard cuts; those that the model accepts."""
DENOMINATORS = ("all", "in_acceptance", "reconstructed")
COMPARED = SELECTIONS[1:]
WINDOW_NAMES = ("peak", "sidebands")
WINDOW_TALLIES = {
    "real": "window_candidates",
    "rival": "rival_candidates",
    "rotated": "rotated_candidates",
    "rotated_rival": "rotated_rival_candidates",
}
"""By the kind of pair that each counts."""
LINE_STAGES = ("found", "passed")
PARTICLE_CLASSES = ("fast_primaries", "slow_primaries", "fast_secondaries", "slow_secondaries", "v0_daughters", "all")
PARTICLE_COUNTS = ("particles", "found", "clones")
DIGI_FATES = ("used", "no_sensor", "repeated", "endless", "crowded")


class CbmTallies:
    def __init__(
        self,
        channels: Sequence[str],
        menu: Menu,
        truth_level: TruthLevel,
        embedded: bool,
        beam_rate_hz: float | None,
        rotated_share: float,
        level: str = "tracks",
        stations: int = 0,
    ) -> None:
        """`stations` matters only where the `level` is digis or hits."""
        self.level, self.stations = level, stations
        self.rotated_weight = 1 / rotated_share
        self.channels, self.menu, self.truth_level, self.beam_rate_hz = tuple(channels), menu, truth_level, beam_rate_hz
        self.weighting = Weighting(embedded)
        self.labelled = tuple(channel for channel in channels if truth_level.labels(channel))
        self.labelled_lines = tuple(name for name, line in menu.lines.items() if line.channel in self.labelled)

    def tallies(self) -> list[Tally]:
        plain = [
            Tally("tracks", "Tracks in the events that were built."),
            Tally("tracks_skipped", "Tracks left out for a NaN or an impossible covariance."),
            Tally("events_oversized", "Events past a limit: not searched, but kept and flagged."),
        ]
        if self.beam_rate_hz:
            seconds = 1 / self.beam_rate_hz
            plain += [Tally("beam_seconds", "Beam time: collisions over the beam rate.", unit=seconds, once=True)]
        if self.truth_level is TruthLevel.FULL:
            fates = {"fate": FATES}
            plain += [Tally("collision_fates", "Collisions, by what event building made of them.", fates, once=True)]
        weighted, background = (
            [each for tally in tallies for each in self.weighting.tallies(tally)]
            for tallies in (self._weighted(), self._background())
        )
        return [*plain, *weighted, *line_tallies(self.menu, self.weighting), *background, *self._tracking()]

    def _tracking(self) -> list[Tally]:
        """What the stages in front of the finder count."""
        if self.level == "tracks":
            return []
        stations = {"station": tuple(str(station + 1) for station in range(self.stations))}
        tallies = [
            Tally("station_hits", "Hits, fakes included, by station from 1.", stations),
            Tally("wall_hits", "Hits in the time-of-flight wall."),
            Tally("tracks_with_tof", "Tracks that were matched to a hit in the wall."),
        ]
        if self.level == "digis":
            tallies += [Tally("digis", "Digis, by whether they were used or why not.", {"fate": DIGI_FATES})]
        if self.truth_level is TruthLevel.FULL:
            particles = {"particles": PARTICLE_CLASSES, "count": PARTICLE_COUNTS}
            tallies += [
                Tally("tracked_particles", "Reconstructable particles, those found, and clones.", particles, once=True),
                Tally(
                    "track_matches",
                    "Tracks, by whether they are a particle's.",
                    {"truth": ("matched", "ghost")},
                    once=True,
                ),
                Tally("hit_matches", "Hits, by whether they are a particle's.", {"truth": ("real", "fake")}, once=True),
                Tally(
                    "wall_matches",
                    "Times of flight, by whether the hit is the track's.",
                    {"truth": ("right", "wrong")},
                    once=True,
                ),
            ]
        return tallies

    def _background(self) -> list[Tally]:
        """What the estimates without truth need, beyond the candidates in the peak and the sidebands."""
        channel, weight = {"channel": self.channels}, self.rotated_weight
        windows = channel | {"selection": COMPARED, "window": WINDOW_NAMES}
        return [
            Tally("rival_candidates", "Candidates that also lie in the peak of the rival decay.", windows),
            Tally("rotated_candidates", "Pairs with a rotated daughter, scaled to all daughters.", windows, weight),
            Tally(
                "rotated_rival_candidates", "Those of them that lie in the peak of the rival decay.", windows, weight
            ),
            # A report may be made when the model is gone, so what its card says travels as a count.
            Tally("mass_seen_candidates", "Candidates accepted by a model that may see the mass.", channel),
            *(
                Tally(
                    f"{name}_rotated_mass_candidates",
                    "Pairs with a rotated daughter, scaled to all daughters, by the centre of their mass bin.",
                    {"selection": COMPARED, "mass_gev": _bin_centres(name)[ROTATED_BINS]},
                    weight,
                )
                for name in self.channels
            ),
        ]

    def _weighted(self) -> list[Tally]:
        channel, compared = {"channel": self.channels}, {"selection": COMPARED}
        tallies = [
            Tally("candidates", "Candidates of any mass.", channel | {"selection": SELECTIONS}),
            Tally(
                "window_candidates",
                "Candidates in the peak and in its sidebands.",
                channel | compared | {"window": WINDOW_NAMES},
            ),
        ]
        for name in self.channels:
            labels = {"selection": SELECTIONS, "mass_gev": _bin_centres(name)}
            tallies += [Tally(f"{name}_mass_candidates", "Candidates by the centre of their mass bin.", labels)]
        if self.labelled:
            labels = {"channel": self.labelled} | compared | {"truth": LABELS}
            tallies += [Tally("peak_candidates", "Candidates in the peak (±3 MeV for Λ), by what they are.", labels)]
        if self.labelled_lines:
            line = {"line": self.labelled_lines}
            tallies += [
                Tally(
                    "line_candidates", "What a line counts in the peak, before its prescale.", line | {"truth": LABELS}
                ),
                Tally("line_decays", "True decays found, and passed by the line.", line | {"stage": LINE_STAGES}),
            ]
        if self.truth_level is TruthLevel.FULL:
            stages = {"stage": DENOMINATORS + SELECTIONS}
            tallies += [Tally("decays", "True decays in the channel, by how far they got.", channel | stages)]
        return tallies


def count_fates(fates: Array) -> Array:
    """How many digis had each of the DIGI_FATES. Nearly all are used, so only the others are binned."""
    counts = np.bincount(fates[fates.view(np.int8) != 0], minlength=len(DIGI_FATES))
    counts[0] = len(fates) - counts.sum()
    return counts


def class_title(particles: str) -> str:
    """Of one of the PARTICLE_CLASSES."""
    titles = {"v0_daughters": "Λ and K⁰s daughters", "all": "All particles"}
    return titles.get(particles, particles.replace("_", " ").capitalize())


def _bin_centres(channel: str) -> tuple[str, ...]:
    edges = mass_edges(channel)
    return tuple(f"{mass:.4f}" for mass in (edges[1:] + edges[:-1]) / 2)
