"""Every message between the roles. docs/protocol.md tells the same story in words.

A producer or worker has one *session* with the selector, which is one TCP connection. Within it nothing is lost or
reordered, so nothing is repeated. Any doubt (silence, a new connection, a bad frame) ends the session, and the selector
forgets what it knew of that peer. In the next, the peer says again what it holds.

    producer                 selector                  worker
       │── Ready(n) ───────────▶│                        │
       │                        │── Assign(n) ──────────▶│    takes one of the worker's credits
       │◀─────────────────────── Fetch(n) ───────────────│
       │──────────────────────── Slice(n) ──────────────▶│
       │                        │◀─ Result(n) or Failed ─│    returns the credit
       │                     commit                      │
       │◀─ Ack(n) ──────────────│                        │    only now does the producer let go of n

Slices are numbered 0, 1, 2… within their partition. Only a Slice also carries its number in the whole stream, and only
an Agreed counts that way.

A change of the run needs no session. A run of one partition leaves out the messages from Agreed to Settle.

    control                  selector                  worker
       │── Change ─────────────▶│── Prepare ────────────▶│    builds and checks the epoch's processor
       │◀─ Agreed ──────────────│◀─ Prepared ────────────│
       │── Hold ───────────────▶│                        │    assigns no new slice
       │◀─ Agreed(first_slice) ─│                        │
       │── Settle ─────────────▶│                        │    after recording the latest first_slice of all
       │◀─ Changed or Refused ──│                        │
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

VERSION = 2

BEATS_TO_SILENCE = 12
"""Silence is counted in one's own beats and not read from a clock, so a process that was paused blames nobody."""

Role = Literal["produce", "work"]
Count = Annotated[int, Field(ge=0, lt=2**63)]
Signed = Annotated[int, Field(ge=-(2**63), lt=2**63)]
Amount = Annotated[float, Field(ge=0)]
Port = Annotated[int, Field(ge=0, le=65535)]
SlotAddress = Annotated[str, Field(pattern=r"^[0-9]{1,10}/[0-9]{1,10}/[0-9a-f]{32}$")]
TableName = Annotated[str, Field(pattern=r"^[a-z0-9_]{1,64}$")]
ChangeId = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]


class Message(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


# To the selector


class Ask(Message):
    """Asks for the run's settings. It opens no session."""


class Describe(Message):
    """Asks for what a worker that is not flesim's own cannot work out from the settings. It needs no session."""

    epoch: Count = 0


class Hello(Message):
    role: Role
    process: str
    """Random, and the same in all sessions of one process."""
    pid: Count
    terms: dict[str, str]
    """Whatever could change a decision. It must equal the selector's."""
    listen: str
    metrics_port: Port
    data_port: Port = 0
    lane: Count | None = None
    """A returning producer's former lane."""
    credits: Annotated[int, Field(ge=0, le=1024)] = 0


class Beat(Message):
    """A sign of life, with the seconds spent since the last."""

    cpu_s: Amount
    busy_s: Amount
    blocked_s: Amount = 0.0
    latencies_s: list[Amount] = []
    buffer_bytes: Count = 0
    """The most since the last beat."""
    lag_s: Amount = 0.0


class Bye(Message):
    """Ends the session in good health."""


class Ready(Message):
    number: Count


class Dropped(Message):
    slices: dict[Count, Count]
    """Collisions, by slice."""


class Result(Message):
    """Followed by a frame of counts, and one for each table."""

    number: Count
    epoch: Count = 0
    collisions: Count
    events_built: Count
    events_kept: Count
    bytes_offered: Count
    bytes_kept: Count
    bytes_wire: Count
    digest: Annotated[int, Field(ge=0, lt=2**64)]
    stage_s: dict[str, Amount]
    tables: list[TableName]


class Failed(Message):
    """Followed by the slice as it came, for the quarantine."""

    number: Count
    reason: str


class Prepared(Message):
    change: ChangeId
    refusal: str | None


class Change(Message):
    """Asks for a new epoch. It opens no session."""

    change: ChangeId
    overrides: list[str]
    """KEY=VALUE, as after --set."""
    options: dict[str, Any]
    """By dotted key."""
    folder: str
    """What relative paths count from."""
    paused: bool | None
    partitions: Count
    """How many are being asked."""


class Hold(Message):
    change: ChangeId


class Settle(Message):
    """Makes the change if the partitions' common record has it, and withdraws it otherwise."""

    change: ChangeId


# From the selector


class Prepare(Message):
    """Comes before the first Assign of an epoch."""

    epoch: Count
    revision: str
    """What a processor is built from, as JSON. Empty for the settings that the run began with."""
    change: ChangeId | None = None
    """Given while the epoch is only proposed. It asks for a Prepared."""


class Agreed(Message):
    epoch: Count
    first_slice: Count | None
    """After a Hold: the earliest of the whole stream at which this partition can begin the epoch."""


class Changed(Message):
    epoch: str
    """As it is recorded, in JSON."""


class Settings(Message):
    text: str
    """TOML."""


class Description(Message):
    epoch: Count
    terms: dict[str, str]
    tallies: list[dict[str, Any]]
    """Each one's `name`, `labels` and `unit`, in the order of the epoch's frame of counts."""


class Welcome(Message):
    run: str


class Refused(Message):
    reason: str


class Rejoin(Message):
    """The answer to anything that comes outside a session."""


class Pulse(Message):
    """The selector's sign of life."""

    draining: bool
    limit: Count
    """A producer offers no slice from this number on."""


class Start(Message):
    """Gives a producer its lane: the slices whose number mod `lanes` is `lane`. It comes again at any change."""

    lane: Count
    lanes: Annotated[int, Field(ge=1)]
    unresolved: list[Count]
    """Slices of the lane that were offered, have no outcome and are held by no producer. They are made again."""
    reached: Count
    """The first slice that was never offered."""
    collisions: Count
    """In all slices before `reached`."""
    origin: Count
    """The collisions that had been offered when the clock was at zero."""
    clock_s: Amount
    limit: Count
    load: dict[str, Any]
    before: Count
    """The collisions of all partitions that came before this load. Its shape starts there."""
    events: Count | None
    """Where the stream ends. In a run with a duration, that follows the load."""
    paused: bool


class Assign(Message):
    number: Count
    epoch: Count
    host: str | None
    """The producer's. None is the selector's own machine."""
    port: Port
    alone: bool
    """The slice is suspected of killing workers: run it in a process of its own."""


class Ack(Message):
    numbers: list[Count]
    limit: Count


class Finished(Message):
    """The run is over."""


# Between a worker and a producer


class Fetch(Message):
    run: str
    number: Count
    slot: SlotAddress | None = None
    """Memory of the worker's, into which a producer on the same machine may put the tables."""


class Placed(Message):
    """The answer to a Fetch that lent a slot. Followed by a Slice, and those of its frames that are not in the slot."""

    slot: SlotAddress
    sizes: list[Count]
    """Of the frames that are, in bytes."""


class Slice(Message):
    """Followed by a frame for each table of data, one for each of truth, and any padding."""

    number: Count
    stream_number: Count
    collisions: Count
    core_start_ps: Signed
    core_stop_ps: Signed
    shift: Signed
    data: list[str]
    truth: list[str]
