"""Writes the beam that a run would simulate to a file."""

from collections.abc import Iterator
from pathlib import Path

from flesim.experiments.cbm import Cbm, CbmSettings
from flesim.producers.cbm.source import BeamSource
from flesim.producers.recording import write_beam
from flesim.settings import RunSettings
from flesim.settings.schema import settings_toml
from flesim.stream.data.columns import Array
from flesim.stream.data.timeslice import TimeSlice
from flesim.stream.delivery.settings import NetworkSettings
from flesim.stream.errors import BadInput
from flesim.stream.io.fields import field_notes
from flesim.stream.io.files import refuse_existing
from flesim.views.progress import progress


def record_beam(settings: RunSettings, path: Path) -> int:
    """Returns the number of collisions."""
    refuse_existing(path)
    if not isinstance(settings, CbmSettings):
        raise BadInput(f"`record` writes CBM's beam, and these settings are for {settings.experiment}")
    settings = settings.fixed(None)
    experiment = Cbm(settings)
    if experiment.table is not None or experiment.recording is not None:
        raise BadInput(f"`record` simulates, from a generator's file or none. Give {settings.input} to `run --input`")
    if not settings.events and (experiment.generator is None or settings.events == 0):
        raise BadInput("say how many collisions to record, with --events")
    experiment.check()
    source = experiment.source(settings.events)
    assert isinstance(source, BeamSource)
    plan, slices = source.plan, source.plan.slices or 0
    collisions = plan.collisions_before(slices)

    def made() -> Iterator[tuple[TimeSlice, Array]]:
        with progress("Recording", collisions, unit="collisions") as advance:
            for number in range(slices):
                own = plan.between(*plan.core(number))
                yield source.make(number), plan.arrivals.times(own.start, own.stop)
                advance(len(own))

    text = settings_toml(settings.model_copy(update={"network": NetworkSettings()}))
    write_beam(path, made(), plan.span, text, field_notes(experiment.field))
    return collisions
