from typing import Literal

from pydantic import Field

from flesim.stream.settings import Bytes, Section


class StoreSettings(Section):
    """What a run keeps on disk."""

    mode: Literal["events", "candidates", "none"] = "events"
    """Store the kept events with their tracks, only their candidates, or only the counts."""
    keep: Bytes | None = Field(None, gt=0)
    """Delete the oldest kept events once they take more than this. By default nothing is deleted."""
    min_free: Bytes = Field(250e6, ge=0)
    """Stop the run when the disk has less than this free."""
    segment: Bytes = Field(64e6, ge=1e3, le=1e9)
    """The log becomes Parquet in pieces of this size."""
