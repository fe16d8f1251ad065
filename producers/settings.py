"""What a producer offers, and what it does when the workers fall behind."""

from typing import Literal, Self

from pydantic import Field, model_validator

from flesim.stream.settings import Bytes, Section


class ReplaySettings(Section):
    """Repeat a pool of slices, for loads above what fresh simulation gives."""

    enabled: bool = False
    """Slice n is entry n mod P of the pool. Physics figures count each collision once, and stored copies are marked."""
    pool: int = Field(10_000, ge=1)
    """Collisions in the pool, which each producer holds in memory."""


class OverloadSettings(Section):
    """A producer holds each slice until it is acknowledged."""

    policy: Literal["block", "drop"] = "block"
    """When the buffer is full, `block` waits, and `drop` discards as a real beam would force."""
    buffer: Bytes = Field(256e6, gt=0)
    """The size of each producer's buffer. An empty buffer takes a slice of any size."""


class PartitionSettings(Section):
    """A farm is several partitions, each with its own selector and folder. Slice n belongs to number n mod `count`."""

    index: int = Field(0, ge=0)
    """Which partition this is, from 0."""
    count: int = Field(1, ge=1)
    """How many there are. `events` and the load rate are those of all together."""

    @model_validator(mode="after")
    def _among_them(self) -> Self:
        if self.index >= self.count:
            raise ValueError(f"index {self.index} must be below count {self.count}")
        return self
