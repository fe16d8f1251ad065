"""What a run says of itself: status.json while it goes on, and summary.json at its end. docs/formats.md has the keys.

A supervisor on every node imports this, so it imports nothing slow. Keys that 0.1.0 did not write are NotRequired.
"""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NotRequired, TypedDict, final

if TYPE_CHECKING:
    from flesim.consumers.store.reading import Contents

STATUS = "status.json"
LAG_WORTH_TELLING_S = 1.0

State = Literal["starting", "running", "paused", "draining", "finished", "silent", "damaged"]
"""The selector writes the first five. A reader may find the last two."""
Ending = Literal["damaged", "failed", "interrupted", "complete"]
"""The worst first."""


class Rates(TypedDict):
    requested: float | None
    """None for as fast as possible."""
    processed: float


class Period(TypedDict):
    """A stretch of the run at one rate."""

    elapsed_s: float
    rate_hz: Rates
    processed: NotRequired[int]


class EpochFlow(TypedDict):
    """An epoch as it is recorded, and what was counted in it. A summary also has the experiment's own keys here."""

    number: int
    first_slice: int
    changes: dict[str, Any]
    paused: bool
    settings: dict[str, Any]
    files: dict[str, str]
    time: float | None
    begun_s: float | None
    """On the stream's clock. None if the run ended before it."""
    elapsed_s: float
    collisions: dict[str, int]
    slices: dict[str, int]
    events: dict[str, int]
    bytes: dict[str, int]
    rate_hz: Rates
    digest: int
    headlines: dict[str, str]


class Flow(TypedDict):
    """What every experiment's stream counts."""

    format_version: int
    collisions: dict[str, int]
    slices: dict[str, int]
    events: dict[str, int]
    held_back: NotRequired[int]
    rate_hz: Rates
    parts: NotRequired[list[Period]]
    latency_s: dict[str, float | None]
    cpu_s: dict[str, float]
    digest: int
    elapsed_s: float
    busy_s: dict[str, float]
    stage_s: dict[str, float]
    bytes: dict[str, int]
    blocked_s: float
    buffer_peak_bytes: float
    bottleneck: str | None
    distinct_collisions: int
    workers_lost: int
    outage_s: NotRequired[float]
    unresolved_slices: int
    headlines: dict[str, str]
    store: NotRequired[Contents]


class Process(TypedDict):
    role: str
    pid: int
    metrics: str
    """HOST:PORT"""


class End(TypedDict):
    slices: int | None
    duration_s: float | None


@final
class Status(Flow):
    state: State
    time: float
    """When it was written, in seconds since 1970."""
    selector: str
    processes: list[Process]
    """The selector first."""
    end: End
    first_unresolved: int
    epoch: NotRequired[EpochFlow]
    """The one in force."""
    recent: list[dict[str, float]]
    """The timeline's last rows."""
    error: NotRequired[str | None]


@final
class Summary(Flow):
    """The file also has the experiment's own keys."""

    status: Ending
    error: str | None
    checksums: NotRequired[dict[str, str]]
    partitions: NotRequired[int]
    epochs: NotRequired[list[EpochFlow]]
    planned_events: NotRequired[int | None]
    """The length of the stream of which the run took all or the start. None for no end, or for the default one."""


@final
class NoStatus(TypedDict):
    state: Literal["not started", "damaged"]
    error: NotRequired[str]


def read_status(folder: Path) -> Status | None:
    """None before the selector has started, or if a power cut left the file empty."""
    try:
        status: Status = json.loads((folder / STATUS).read_bytes())
    except OSError, ValueError:
        return None
    return status


def slices_resolved(status: Status | None) -> int:
    return status["slices"]["offered"] - status["unresolved_slices"] if status else 0


def periods(flow: Flow) -> list[Period]:
    return flow.get("parts") or [{"elapsed_s": flow["elapsed_s"], "rate_hz": flow["rate_hz"]}]
