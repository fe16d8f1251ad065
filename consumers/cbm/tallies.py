"""What a CBM run counts: candidates by selection, truth and mass, the true decays, and the menu's lines."""

from collections.abc import Sequence

from consumers.cbm.windows import mass_edges
from consumers.menu.menu import Menu
from consumers.menu.tallies import line_tallies
from consumers.menu.weights import Weighing
from consumers.truth.knowledge import FATES, LABELS, Knowledge
from stream.data.outcome import Tally

SELECTIONS = ("found", "cuts", "model")
"""All that the finder gives; those that pass the standard cuts; those that the model accepts."""
DENOMINATORS = ("all", "in_acceptance", "reconstructed")
LINE_STAGES = ("found", "passed")


class CbmTallies:
    def __init__(
        self, channels: Sequence[str], menu: Menu, knowledge: Knowledge, embedded: bool, beam_rate_hz: float | None
    ) -> None:
        self.channels, self.menu, self.knowledge, self.beam_rate_hz = tuple(channels), menu, knowledge, beam_rate_hz
        self.weighing = Weighing(embedded)
        self.labelled = tuple(channel for channel in channels if knowledge.labels(channel))
        self.labelled_lines = tuple(name for name, line in menu.lines.items() if line.channel in self.labelled)

    def tallies(self) -> list[Tally]:
        plain = [
            Tally("tracks", "Tracks in the events that were built."),
            Tally("tracks_skipped", "Tracks left out for a NaN or an impossible covariance."),
            Tally("events_oversized", "Events past a limit: not searched, but kept and flagged."),
        ]
        if self.beam_rate_hz:
            plain += [Tally("beam_seconds", "Beam time: collisions over the beam rate.", unit=1 / self.beam_rate_hz)]
        if self.knowledge is Knowledge.FULL:
            plain += [Tally("collision_fates", "Collisions, by what event building made of them.", {"fate": FATES})]
        weighted = [each for tally in self._weighted() for each in self.weighing.tallies(tally)]
        return [*plain, *weighted, *line_tallies(self.menu, self.weighing)]

    def _weighted(self) -> list[Tally]:
        channel, compared = {"channel": self.channels}, {"selection": SELECTIONS[1:]}
        tallies = [
            Tally("candidates", "Candidates of any mass.", channel | {"selection": SELECTIONS}),
            Tally(
                "window_candidates",
                "Candidates in the peak and in its sidebands, of which 6/28 estimate the background in the peak.",
                channel | compared | {"window": ("peak", "sidebands")},
            ),
        ]
        for name in self.channels:
            edges = mass_edges(name)
            labels = {
                "selection": SELECTIONS,
                "mass_gev": tuple(f"{mass:.4f}" for mass in (edges[1:] + edges[:-1]) / 2),
            }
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
        if self.knowledge is Knowledge.FULL:
            stages = {"stage": DENOMINATORS + SELECTIONS}
            tallies += [Tally("decays", "True decays in the channel, by how far they got.", channel | stages)]
        return tallies
