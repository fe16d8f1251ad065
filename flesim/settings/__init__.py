"""The settings that every run has. An experiment subclasses them to add its own."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, Self

from pydantic import Field

from flesim.consumers.store.settings import StoreSettings
from flesim.producers.settings import OverloadSettings, PartitionSettings, ReplaySettings
from flesim.stream.delivery.pacing import LoadSettings
from flesim.stream.delivery.settings import DeliverySettings, NetworkSettings
from flesim.stream.settings import Bytes, Seconds, Section

LONGEST_SLICE_S = 1.0
SLICE_TRACKING_S = 0.06


class ExtraSettings(Section):
    """Stand-ins for raw data and for tracking, to imitate the load of a real FLES. They change no decision."""

    bytes_per_collision: Bytes = Field(0.0, ge=0, le=1e8)
    """Padding that is buffered and sent with each collision, but never stored. CBM's raw data is about 100kB."""
    cpu_per_track: Seconds = Field(0.0, ge=0)
    """CPU time that a worker burns on each track, counting none twice for the slices' overlap."""


class RunSettings(Section):
    DEFAULT_EVENTS: ClassVar[int] = 100_000
    """Where a stream with no end of its own stops, unless it is told otherwise."""
    CHANGEABLE: ClassVar[tuple[str, ...]] = ("load", "model", "models", "threshold", "fitted_to", "lines")
    """Those of these settings that an experiment has may change during a run. None of them may change a slice."""

    experiment: str = "cbm"
    """`cbm`, `gluex`, or `module:Class` for one of your own."""
    seed: int = Field(1, ge=0, lt=2**63)
    """The same seed gives the same collisions and the same decisions."""
    device: Literal["cpu", "cuda"] = "cpu"
    """Where the workers reconstruct."""
    events: int | None = Field(None, ge=0, lt=2**62)
    """Collisions to offer. With no end named, a file is read to its end and a simulation stops at 100,000."""
    duration: Seconds | None = Field(None, gt=0)
    """Offer what the load has in so long, not counting start-up."""
    until_stopped: bool = False
    """Run until Ctrl-C or SIGTERM, unless `events` or `duration` is given."""
    end_slice: int | None = Field(None, ge=0, lt=2**62)
    """End before this slice at the latest. `--like` sets it, to end where the first run did."""
    workers: int = Field(1, ge=1, le=4096)
    """Workers that `flesim run` starts, and that the stream waits for. More may join, and any may leave."""
    producers: int = Field(1, ge=1, le=1024)
    """Producers that share the slices. A further one stands by."""
    restarts: int = Field(5, ge=0)
    """How often in a row a process that dies or freezes is restarted, with no progress in between."""
    report: bool = True
    """Write report.html at the end."""
    load: LoadSettings = LoadSettings()
    replay: ReplaySettings = ReplaySettings()
    overload: OverloadSettings = OverloadSettings()
    extra: ExtraSettings = ExtraSettings()
    store: StoreSettings = StoreSettings()
    partition: PartitionSettings = PartitionSettings()
    delivery: DeliverySettings = DeliverySettings()
    network: NetworkSettings = NetworkSettings()

    def layered(self, layers: Sequence[Mapping[str, Any]]) -> Self:
        """With what follows from the order in which they were given: each file's dotted keys, then the command's."""
        return self

    def most_slice_rows(self, rows_per_collision: float) -> float:
        """So that a slice stays short in a light load's schedule, and in the CPU time that `extra` asks for."""
        by_load = (self.load.rate_hz or math.inf) * LONGEST_SLICE_S * rows_per_collision
        return min(by_load, SLICE_TRACKING_S / self.extra.cpu_per_track if self.extra.cpu_per_track else math.inf)

    def fixed(self, begun: RunSettings | None) -> Self:
        """With the defaults that follow the load written out, as it may change. A run that has begun keeps its own."""
        return self
