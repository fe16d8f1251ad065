"""Where the target and the tracker's stations are. The simulation and the reconstruction both read it."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from flesim.stream.errors import BadInput
from flesim.stream.settings import Section

AXES = ("x", "y", "z")
NOTE = "target"
PLACEHOLDER_CM = 0.9


class Target(Section):
    """The target's centre, in the coordinates of the tracks and of a field map. The beam runs along +z through it.

    With none of these set, a simulation puts it at the origin, and a tracks table shows where it is.
    """

    x: float = 0.0
    """In cm."""
    y: float = 0.0
    """In cm."""
    z: float = 0.0
    """In cm. CBM's own coordinates have it at −44."""

    @classmethod
    def at(cls, place: Any) -> Self:
        """From three numbers."""
        return cls(**dict(zip(AXES, map(float, place), strict=True)))

    @classmethod
    def noted(cls, notes: Mapping[str, str]) -> Self:
        """As a table's notes record it. Without the note it is at the origin."""
        try:
            return cls.at(notes[NOTE].split("/")) if NOTE in notes else cls()
        except ValueError:
            raise BadInput(f"the table's note of its target, {notes[NOTE]!r}, is not x/y/z in cm") from None

    @property
    def place(self) -> tuple[float, float, float]:
        return self.x, self.y, self.z

    @property
    def notes(self) -> dict[str, str]:
        return {NOTE: "/".join(map(repr, self.place))} if any(self.place) else {}

    def stands_for_none(self, vertices: NDArray[np.floating]) -> NDArray[np.bool_]:
        """For rows of x, y and z: whether one is a placeholder far from here, such as (0, 0, 0) or a z of −999."""
        far, whole = np.abs(vertices - np.array(self.place)) > PLACEHOLDER_CM, vertices == np.rint(vertices)
        none: NDArray[np.bool_] = (far & whole & (whole.all(axis=1)[:, None] | (np.abs(vertices) >= 99))).any(axis=1)
        return none

    def relative(self, columns: Mapping[str, Any]) -> dict[str, Any]:
        """The columns, with their positions counted from the target."""
        return self._moved(columns, -1)

    def absolute(self, columns: Mapping[str, Any]) -> dict[str, Any]:
        """The reverse."""
        return self._moved(columns, 1)

    def _moved(self, columns: Mapping[str, Any], sign: int) -> dict[str, Any]:
        moved = dict(columns)
        for axis, offset in zip(AXES, self.place, strict=True):
            for name in (axis, f"{axis}_v0", f"hit_{axis}", f"mc_{axis}") if offset else ():
                if name in moved:
                    moved[name] = np.add(moved[name], np.float32(sign * offset))
        return moved

    def __str__(self) -> str:
        return f"({self.x:g}, {self.y:g}, {self.z:g}) cm"


ORIGIN = Target()


class TrackerGeometry(Section):
    stations_cm: tuple[Annotated[float, Field(ge=5, le=200)], ...] = Field(
        default=(30, 40, 50, 60, 70, 80, 90, 100), min_length=3, max_length=16
    )
    """z of each station of the silicon tracker, from the target."""
    polar_angle_deg: tuple[Annotated[float, Field(ge=0)], Annotated[float, Field(le=35)]] = (2.5, 25.0)
    """Each station covers these angles from the target."""
    thickness: float = Field(default=0.0075, ge=0, le=0.05)
    """Of each station, with its cables and supports, in radiation lengths."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if any(after - before < 1 for before, after in pairwise(self.stations_cm)):
            raise ValueError("stations_cm must rise by at least 1 cm from each station to the next")
        if self.polar_angle_deg[0] >= self.polar_angle_deg[1]:
            raise ValueError("polar_angle_deg must be [inner, outer]")
        return self


CBM_TRACKER = TrackerGeometry()
