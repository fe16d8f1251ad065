"""CBM as an experiment: simulated, generated or recorded collisions, or a table's, through the chain and the menu."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flesim.analysis.tallies import TallySums
from flesim.analysis.values import as_strict_json
from flesim.consumers.cbm.tallies import CbmTallies
from flesim.consumers.menu.lines import Menu
from flesim.experiments.cbm.figures import CbmFigures
from flesim.experiments.cbm.models import IDENTIFIER, Names, check_positions, load_models, make_chain, model_paths
from flesim.experiments.cbm.settings import CbmSettings, check_thresholds
from flesim.models import model_path
from flesim.stream.data.field import Field
from flesim.stream.data.geometry import ORIGIN, Target
from flesim.stream.data.outcome import Counts, Processor, Tally
from flesim.stream.data.timeslice import Plan, Source
from flesim.stream.data.truth import TruthLevel
from flesim.stream.errors import BadInput, Implausible
from flesim.stream.io.fields import FieldSettings, field_for, field_notes
from flesim.stream.io.files import file_hash
from flesim.stream.io.formats import is_table
from flesim.stream.io.ordering import OrderedTable
from flesim.stream.io.tracks import TracksFile
from flesim.views.blocks import Block, Chapter

if TYPE_CHECKING:
    from flesim.consumers.cbm.chain import Chain
    from flesim.consumers.cbm.kept import KeptTables
    from flesim.consumers.cbm.stage import Stage
    from flesim.consumers.cbm.user_stages import UserStage
    from flesim.experiments.cbm.stored_run import StoredRun, StoredStream
    from flesim.producers.generators.file import GeneratorFile
    from flesim.producers.recording import BeamStream, RecordedBeam
    from flesim.producers.table import TableStream

__all__ = ["Cbm", "CbmSettings"]

DISPLAYED_COLLISIONS = 40
"""The event display chooses among so many."""


class Cbm:
    def __init__(self, settings: CbmSettings) -> None:
        self.settings, self._slice_tracks = settings, settings.tracks_in_a_slice
        self._streams: dict[int | None, TableStream] = {}

    @cached_property
    def table(self) -> TracksFile | None:
        path = self.settings.input
        if path is None or self.recording is not None or not is_table(path):
            return None
        try:
            return TracksFile(path, column_map=self.settings.columns)
        except BadInput:
            _refuse_raw_table(path, self.settings.columns)
            raise

    @cached_property
    def beam(self) -> RecordedBeam | None:
        if (path := self.settings.input) is None:
            return None
        from flesim.producers.recording import RecordedBeam, is_beam

        return RecordedBeam(path) if is_beam(path) else None

    @cached_property
    def stored_run(self) -> StoredRun | None:
        if (path := self.settings.input) is None or not path.is_dir():
            return None
        from flesim.experiments.cbm.stored_run import StoredRun

        return StoredRun(path)

    @property
    def recording(self) -> RecordedBeam | StoredRun | None:
        return self.beam or self.stored_run

    @cached_property
    def generator(self) -> GeneratorFile | None:
        if self.settings.input is None or self.table is not None or self.recording is not None:
            return None
        from flesim.producers.generators.file import GeneratorFile

        return GeneratorFile(self.settings.input, self.settings.generator)

    @cached_property
    def user_stages(self) -> dict[str, UserStage]:
        if not self.settings.stages:
            return {}
        from flesim.consumers.cbm.user_stages import UserStage

        return {name: UserStage(name, **dict(stage)) for name, stage in self.settings.stages.items()}

    @cached_property
    def field(self) -> FieldSettings:
        if (noted := self.table if self.recording is None else self.recording) is None:
            return self.settings.field
        return field_for(self.settings.field, noted.notes, str(self.settings.input))

    @cached_property
    def placed(self) -> CbmSettings:
        """The settings, with what a table shows of its target. This is where the table is checked."""
        if self.table is None:
            return self.settings
        from flesim.consumers.cbm.checks.table_start import TableStart
        from flesim.consumers.cbm.checks.tracks import check_tracks

        settings, tracks = self.settings, OrderedTable(self.table)
        start = TableStart.of_file(tracks, tracks.chunks())
        placement = check_tracks(start, self.field, settings.target, settings.finder, settings.check_input)
        return settings.model_copy(update=placement._asdict())

    @property
    def target(self) -> Target:
        return self.settings.target or self.placed.target or ORIGIN

    @cached_property
    def _table_has_truth(self) -> bool | None:
        """None where the collisions are simulated."""
        if self.stored_run is not None:
            return False
        return None if self.table is None else self.table.has_truth

    def recall(self, summary: Mapping[str, Any]) -> None:
        """For a run that has ended, whose input may be gone."""
        simulated = self.settings.input is None or "event_building" in summary or "bytes_per_s" in summary["menu"]
        self._table_has_truth = None if simulated else "figures" in summary["lambda"]

    @cached_property
    def counted(self) -> CbmTallies:
        simulation, menu = self.settings.simulation, Menu(self.settings.lines)
        rotated_share = self.settings.finder.rotated_share
        tracking = self.settings.level, len(simulation.detector.stations_cm)
        if self._table_has_truth is not None:
            truth_level = TruthLevel.MOTHERS if self._table_has_truth and simulation.truth else TruthLevel.NONE
            return CbmTallies(self.settings.channels, menu, truth_level, False, None, rotated_share, *tracking)
        truth_level = TruthLevel.FULL if simulation.truth else TruthLevel.NONE
        embedded = any(simulation.embedding.values())
        rate = simulation.beam.rate
        return CbmTallies(self.settings.channels, menu, truth_level, embedded, rate, rotated_share, *tracking)

    def check(self) -> None:
        from flesim.consumers.cbm.scoring import scorers
        from flesim.experiments.cbm.recorded import check_recorded

        if self.recording is not None:
            check_recorded(self.settings, self.recording.path)
        if self.settings.input is not None and self.beam is None and any(self.settings.simulation.embedding.values()):
            raise BadInput("simulation.embedding raises the yields of flesim's own collisions: it cannot go with input")
        if self.table is not None and self.settings.level != "tracks":
            raise BadInput(f"{self.settings.input} holds tracks, so it cannot go with level = {self.settings.level}")
        models, identifier = load_models(self.settings.model_names)
        scorers(models, identifier)
        check_thresholds(self.settings)
        self.user_stages  # noqa: B018  Loading them checks them
        self.check_simulation()
        self.field.build(self.placed.target)
        check_positions(models, self.target)
        if self.table is None:
            self.plan(self.settings.events)

    def check_simulation(self) -> None:
        if self.table is not None or self.recording is not None or not self.settings.check_input:
            return
        if self.generator is not None:
            self.generator.check()
        if self.settings.target is None and self.field.peaks_at(ORIGIN):
            raise Implausible(
                f"{self.field} is strongest at the origin, where the target would be. If the map has CBM's "
                "coordinates, set target.z=-44; if the target is at the magnet's centre, set target.z=0."
            )

    def fingerprint(self) -> Mapping[str, str]:
        files = {f"the {channel} model": path for channel, path in model_paths(self.settings.model_names).items()}
        if files:
            files["the PID model"] = model_path(IDENTIFIER)
        named = {"the input": None if self.recording else self.settings.input, "the field map": self.field.map}
        named |= {f"the stage {name}": stage.source for name, stage in self.user_stages.items()}
        hashes = {name: file_hash(path) for name, path in (files | named).items() if path is not None}
        return hashes | ({"the input": self.recording.hash} if self.recording else {})

    def plan(self, collisions: int | None) -> Plan:
        if (stream := self._stream(collisions)) is not None:
            return stream
        from flesim.producers.cbm.plan import BeamPlan

        settings, collisions = self.settings, self._available(collisions)
        return BeamPlan(settings.simulation, settings.seed, collisions, self._slice_tracks, settings.level)

    def source(self, collisions: int | None) -> Source:
        if (stream := self._stream(collisions)) is not None:
            return stream
        from flesim.producers.cbm.source import BeamSource

        settings, field, collisions = self.settings, self.field.build(self.target), self._available(collisions)
        sizes = self._slice_tracks, settings.level
        return BeamSource(settings.simulation, field, settings.seed, collisions, self.generator, *sizes)

    def chain(self, rotate: bool = False, names: Names | None = None) -> Chain:
        """A table's slices have its own coordinates. The simulation's count from the target.

        `names` replaces the settings' channels and models, with their own thresholds and without the user's stages.
        """
        settings, field = self.settings if self.settings.target else self.placed, self.field.build(self.target)
        thresholds, target = (
            {} if names else {"lambda": settings.threshold},
            ORIGIN if self.table is None else self.target,
        )
        stages = [] if names else list(self.user_stages.values())
        names, front = names or settings.model_names, self._front(field, target)
        return make_chain(settings.finder, field, names, settings.device, thresholds, target, rotate, front, stages)

    def _front(self, field: Field, target: Target) -> list[Stage[Any, Any]]:
        """The stages that bring the level's slices to tracks."""
        if (settings := self.settings).level == "tracks":
            return []
        from flesim.consumers.cbm.hits.finder import HitFinder
        from flesim.consumers.cbm.slice_tracker import SliceTracker
        from flesim.consumers.cbm.stored_events import StoredEventPicker
        from flesim.consumers.cbm.time_of_flight import WallMatcher
        from flesim.consumers.cbm.tracking.tracker import Tracker

        sensors, tracker = settings.for_the_detector(settings.hit_finder), settings.for_the_detector(settings.tracker)
        matcher = WallMatcher(settings.simulation.detector.tof, sensors.stations_cm[-1], field, target)
        hit_finder = [HitFinder(sensors, field, target)] if settings.level == "digis" else []
        picker = [StoredEventPicker(settings.finder)] if self.stored_run is not None else []
        return [*hit_finder, SliceTracker(Tracker(tracker, field, target), matcher, settings.finder), *picker]

    def kept_tables(self) -> KeptTables:
        from flesim.consumers.cbm.kept import KeptTables

        columns = ("time",) if self.table is None else self.table.types
        has = {"times": "time" in columns, "vertices": "pv_x" in columns, "truth": bool(self.counted.truth_level)}
        has |= {"copies": self.settings.replay.enabled, "simulated": self.table is None}
        has |= {"tracked": self.settings.level != "tracks"}
        return KeptTables(self.counted.menu, field_notes(self.field), self.target, **has)

    def processor(self) -> Processor:
        from flesim.consumers.cbm.processor import BatchingProcessor, CbmProcessor

        kind = CbmProcessor if self.settings.device == "cpu" else BatchingProcessor
        return kind(self.chain(rotate=True), self.counted, self.kept_tables(), self.settings.store.mode)

    def tallies(self) -> Sequence[Tally]:
        return self._tallies

    def figures(self, totals: Counts, distinct: Counts) -> CbmFigures:
        return CbmFigures(self.counted, TallySums(self._tallies, totals, distinct))

    def summarise(self, totals: Counts, distinct: Counts) -> dict[str, Any]:
        return dict(as_strict_json(self.figures(totals, distinct).summary()))

    def headlines(self, totals: Counts, distinct: Counts) -> Mapping[str, str]:
        return self.figures(totals, distinct).headlines()

    def report(self, totals: Counts, distinct: Counts) -> Sequence[Chapter]:
        from flesim.experiments.cbm.report import chapters

        figures = self.figures(totals, distinct)
        return chapters(figures, self._event_display() if figures.totals.get("tracks").value else ())

    def _event_display(self) -> Sequence[Block]:
        """Of the stream's start. A report may be made when the input or the field map is gone, and then has none."""
        settings = self.settings
        if settings.level == "tracks" or (settings.input and not settings.input.exists()):
            return ()
        if self.field.map and not self.field.map.exists():
            return ()
        from flesim.experiments.cbm.display import event_display

        on_cpu = Cbm(settings.model_copy(update={"device": "cpu"}))
        collisions = min(DISPLAYED_COLLISIONS, settings.events or DISPLAYED_COLLISIONS)
        source, chain = on_cpu.source(collisions), on_cpu.chain(names={"lambda": "none"})
        return event_display(chain.run(source.make(number)) for number in range(on_cpu.plan(collisions).slices or 0))

    @cached_property
    def _tallies(self) -> list[Tally]:
        return self.counted.tallies()

    def _available(self, collisions: int | None) -> int | None:
        if self.generator is None:
            return collisions
        return len(self.generator) if collisions is None else min(collisions, len(self.generator))

    def _stream(self, collisions: int | None) -> TableStream | BeamStream | StoredStream | None:
        """Both the plan and the source of an input that is not simulated now."""
        if self.beam is not None:
            return self.beam.stream(collisions)
        if self.stored_run is not None:
            from flesim.experiments.cbm.stored_run import StoredStream

            return StoredStream(self.stored_run, collisions, self._slice_tracks, self.target)
        if self.table is None:
            return None
        from flesim.producers.table import TableStream

        assert self.settings.input is not None
        if collisions not in self._streams:
            path, columns = self.settings.input, self.settings.columns
            self._streams[collisions] = TableStream(path, collisions, self._slice_tracks, columns)
        return self._streams[collisions]


def _refuse_raw_table(path: Path, columns: Mapping[str, str]) -> None:
    from flesim.stream.io.digis import open_any

    try:
        row = open_any(path, column_map=columns).kind.row
    except BadInput:
        return
    if row != "track":
        raise BadInput(
            f"{path} is a {row}s table, which a stream does not take. `flesim track` turns it into a tracks table, "
            f"which it does, and `flesim find` searches it as it is. To stream {row}s with their time of flight, give "
            "the folder of the run that kept them, or a beam from `flesim record`"
        ) from None
