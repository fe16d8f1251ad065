"""The time-of-flight wall and the start counter: where they are, and what they deliver. Units: cm, ps."""

import math

import pyarrow as pa
from pydantic import Field

from flesim.stream.settings import Section

WALL_HITS = pa.schema([("time", pa.int64()), ("x", pa.float32()), ("y", pa.float32())])
"""A slice's `wall_hits`, in order of time."""
START_TIMES = pa.schema([("time", pa.int64())])
"""A slice's `start_times`, in order: one for each collision that the start counter saw."""

LATEST_FLIGHT_PS = 100_000
"""After the collision. A slower particle leaves no hit."""
FRINGE_CM = 35.0
"""The field is taken to end this far behind the last station."""
MATERIAL_PLACE = 0.5
"""What lies between the field's end and the wall is taken to lie in one plane, at this share of the way."""
START_SHARE = 0.4
"""Of the variance of a time of flight. The rest is the wall's."""


class WallGeometry(Section):
    distance_cm: float = Field(default=720.0, gt=0, le=5000)
    """From the target to the wall."""
    resolution_ps: float = Field(default=77.0, ge=0, le=10_000)
    """Of the time of flight, the start time's share included."""
    position_cm: float = Field(default=0.6, gt=0, le=10)
    """The σ of a wall hit, in x and in y."""
    thickness: float = Field(default=0.25, ge=0, le=2)
    """Of the detectors and the air between the tracker and the wall, in radiation lengths."""

    @property
    def start_ps(self) -> float:
        """The σ of a start time."""
        return self.resolution_ps * math.sqrt(START_SHARE)

    @property
    def hit_ps(self) -> float:
        """The σ of a wall hit's time."""
        return self.resolution_ps * math.sqrt(1 - START_SHARE)
