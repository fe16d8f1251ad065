"""What an experiment plugs into the roles, which know nothing else of it."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from flesim.stream.data.outcome import Counts, Processor, Tally
from flesim.stream.data.timeslice import Plan, Source


class Experiment(Protocol):
    """Built from the resolved settings. Each method imports what it needs, so a role loads only its own part."""

    def check(self) -> None:
        """Raise BadInput for anything that would stop a role later: a missing model, column or field."""

    def fingerprint(self) -> Mapping[str, str]:
        """Hashes of the files that the settings name (models, input, field map), by what to call them in a refusal."""

    def plan(self, collisions: int | None) -> Plan:
        """The stream of the first `collisions` collisions; with None, of all that there are."""

    def source(self, collisions: int | None) -> Source: ...

    def processor(self) -> Processor: ...

    def tallies(self) -> Sequence[Tally]:
        """Every count that an outcome holds. Those that need truth are absent when the stream has none."""

    def summarise(self, totals: Counts, distinct: Counts) -> dict[str, Any]:
        """The experiment's keys of summary.json. `distinct` counts a replayed collision once: use it for physics."""

    def headlines(self, totals: Counts, distinct: Counts) -> Mapping[str, str]:
        """A few labelled figures for the live view, the log and the closing summary."""

    def report(self, totals: Counts, distinct: Counts) -> Sequence[Any]:
        """The experiment's sections of report.html."""
