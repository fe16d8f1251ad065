"""Which magnetic field: as users name it in settings, as files record it, and as a map on a grid gives it."""

import warnings
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated, NamedTuple, Self

import numpy as np
import pyarrow as pa
from pydantic import Field as Bounds
from pydantic import ValidationError, model_validator

from flesim.stream.data.field import Dipole, Doubles, Field, Shifted, Uniform
from flesim.stream.data.geometry import CBM_TRACKER, ORIGIN, Target
from flesim.stream.errors import BadInput
from flesim.stream.io.cbmroot_map import read_cbmroot_map
from flesim.stream.io.files import file_hash, find_moved
from flesim.stream.io.formats import Notes, file_and_tree, format_of
from flesim.stream.io.tables import read_table
from flesim.stream.settings import Section

POSITION = ("x", "y", "z")
COMPONENTS = ("bx", "by", "bz")
STRONGEST_TESLA = 10.0
LONGEST_MAGNET_CM = 450.0


@dataclass(frozen=True, eq=False)
class FieldMap:
    """Trilinear between the grid's points. Beyond the grid, the field keeps its value at the edge."""

    axes: tuple[Doubles, ...]
    """The ascending x, y and z of the grid, in cm. Their steps may vary."""
    tesla: Doubles
    """By component, x, y and z."""

    def at(self, x: Doubles, y: Doubles, z: Doubles) -> tuple[Doubles, Doubles, Doubles]:
        from scipy.ndimage import map_coordinates  # which is slow to import, and only a map needs it

        places = [
            np.interp(np.ravel(position), axis, np.arange(len(axis)))
            for position, axis in zip((x, y, z), self.axes, strict=True)
        ]
        bx, by, bz = (map_coordinates(b, places, order=1, mode="nearest").reshape(np.shape(z)) for b in self.tesla)
        return bx, by, bz


@dataclass(frozen=True, eq=False)
class MirroredMap:
    """A map as CbmRoot has it: a part, whose mirror images give the rest. There is no field beyond them."""

    part: FieldMap
    mirrors: str
    """The axes whose negative side is not stored."""

    @property
    def axes(self) -> tuple[Doubles, ...]:
        return tuple(
            np.union1d(-axis, axis) if name in self.mirrors else axis
            for name, axis in zip(POSITION, self.part.axes, strict=True)
        )

    def at(self, x: Doubles, y: Doubles, z: Doubles) -> tuple[Doubles, Doubles, Doubles]:
        signs = [
            np.where((position < 0) & (name in self.mirrors), -1.0, 1.0)
            for name, position in zip(POSITION, (x, y, z), strict=True)
        ]
        folded = [sign * position for sign, position in zip(signs, (x, y, z), strict=True)]
        inside = np.all([(a[0] <= at) & (at <= a[-1]) for a, at in zip(self.part.axes, folded, strict=True)], axis=0)
        bx, by, bz = (inside * b for b in self.part.at(*folded))
        return bx * signs[0] * signs[1], by, bz * signs[1] * signs[2]


def read_field_map(path: Path, scale: float = 1.0) -> FieldMap | MirroredMap:
    return _read(path, scale, file_hash(path))


@lru_cache(maxsize=2)
def _read(path: Path, scale: float, content: str) -> FieldMap | MirroredMap:
    """`content` renews it when the file changes."""
    if format_of(path) != "cbmroot_map":
        return _checked_units(_from_table(path, scale), path)
    axes, tesla, mirrors = read_cbmroot_map(path)
    tesla *= scale
    return MirroredMap(_checked_units(FieldMap(axes, tesla), path), mirrors)


def _from_table(path: Path, scale: float) -> FieldMap:
    names = (*POSITION, *COMPONENTS)
    table = read_table(path, names, dict.fromkeys(names, pa.float64()))
    values = np.array([column.to_numpy() for column in table.columns])
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values.T))[0]
        raise BadInput(f"the field map {path} has no finite {names[column]} in row {row} (counted from 0)")

    # Rounded to a micron, so that a plane's coordinate may differ in its last digits from row to row.
    axes, places = zip(*(np.unique(position.round(4), return_inverse=True) for position in values[:3]), strict=True)
    nx, ny, nz = shape = [len(axis) for axis in axes]
    if not 0 < nx * ny * nz == len(table) == len(np.unique(np.ravel_multi_index(places, shape))):
        raise BadInput(
            f"the field map {path} is not a whole grid: its {len(table):,} rows must hold each of its "
            f"{nx} × {ny} × {nz} combinations of x, y and z once"
        )
    tesla = np.empty((3, *shape))
    tesla[:, *places] = scale * values[3:]
    return FieldMap(axes, tesla)


def _checked_units(field: FieldMap, path: Path) -> FieldMap:
    strength = np.linalg.norm(field.tesla, axis=0)
    if strength.max() > STRONGEST_TESLA:
        raise BadInput(
            f"the field map {path} reaches {strength.max():g} T. If it is in kilogauss, scale the field by 0.1"
        )
    z, profile = field.axes[2], strength[*(np.abs(axis).argmin() for axis in field.axes[:2])]
    strong = z[profile >= profile.max() / 2]
    if np.ptp(profile) > 0.1 * profile.max() and np.ptp(strong) > LONGEST_MAGNET_CM:
        raise BadInput(
            f"the field map {path} is strong from z = {strong[0]:g} to {strong[-1]:g}, which no tracker's magnet is. "
            "If x, y and z are in mm, convert them to cm"
        )
    return field


def check_coverage(path: Path, scale: float, target: Target, origin_z: float) -> None:
    """Catches a map in m, in other coordinates than the target's, or of one octant with the rest left to symmetry."""
    first_station = (target.x, target.y, target.z + CBM_TRACKER.stations_cm[0])
    x, y, z = read_field_map(path, scale).axes
    for name, axis, inside in zip(POSITION, (x, y, z + origin_z), first_station, strict=True):
        if len(axis) > 1 and not axis[0] < inside < axis[-1]:
            raise BadInput(
                f"the field map {path} has {name} from {axis[0]:g} to {axis[-1]:g}, which does not surround {name} = "
                f"{inside:g} cm. Give positions in cm, on both sides of the beam, in coordinates that have the "
                f"target at {target}"
            )


class FieldOptions(NamedTuple):
    """What the user calls the three ways to name a field."""

    tesla: str
    map: str
    dipole: str


FLAGS = FieldOptions("--field-tesla B", "--field-map FILE", "--set field.scale=1")


class FieldSettings(Section):
    """The magnetic field. With nothing set, a simulation takes the dipole, and a tracks table the field it records."""

    tesla: Annotated[float, Bounds(ge=-20, le=20)] | None = None
    """A uniform By, in T."""
    map: Path | None = None
    """A table of the field on a grid: x y z in cm, bx by bz in T. Or a map of CbmRoot's, in ASCII or ROOT."""
    scale: Annotated[float, Bounds(ge=-20, le=20)] | None = None
    """Multiplies the map or, without one, the dipole, whose integral over the tracker is −1 T·m at scale 1."""
    origin_z: Annotated[float, Bounds(ge=-1e4, le=1e4)] | None = None
    """Where the map's z = 0 lies in the tracks' coordinates, in cm. CbmRoot's maps count from the magnet's centre."""

    @model_validator(mode="after")
    def _one_field(self) -> Self:
        if self.tesla is not None and (self.map is not None or self.scale is not None):
            raise ValueError("a uniform field (tesla) goes with neither a map nor a scale: name one field")
        if self.origin_z is not None and self.map is None:
            raise ValueError("origin_z places a map: name the map too")
        return self

    @property
    def named(self) -> bool:
        return (self.tesla, self.map, self.scale) != (None, None, None)

    @property
    def factor(self) -> float:
        return 1.0 if self.scale is None else self.scale

    @property
    def is_zero(self) -> bool:
        return self.tesla == 0 or self.scale == 0

    def seen_from(self, target: Target) -> Field:
        """Positions count from the target. A map is in the tracks' coordinates, and the dipole follows the target."""
        if self.tesla is not None:
            return Uniform(self.tesla)
        if self.map is None:
            return Dipole(self.factor)
        return Shifted(read_field_map(self.map, self.factor), (target.x, target.y, target.z - (self.origin_z or 0)))

    def build(self, target: Target | None = None) -> Field:
        """The same, and a map is refused unless it covers the tracker."""
        if self.map is not None:
            check_coverage(self.map, self.factor, target or ORIGIN, self.origin_z or 0)
        return self.seen_from(target or ORIGIN)

    def peaks_at(self, target: Target) -> bool:
        """Whether it is a map whose magnet is centred on the target, which lies upstream of it in CBM."""
        if self.map is None:
            return False
        z = np.array([-50.0, -20, 0, 20, 50])
        strength = np.linalg.norm(self.seen_from(target).at(0 * z, 0 * z, z), axis=0)
        return bool(strength.argmax() == 2 and strength[[0, -1]].max() < 0.85 * strength[2])

    def __str__(self) -> str:
        if self.tesla is not None:
            return f"a uniform By of {self.tesla:g} T"
        placed = f", with its origin at z = {self.origin_z:g} cm" if self.origin_z else ""
        return f"{'the dipole' if self.map is None else f'the map {self.map}'} at scale {self.factor:g}{placed}"


def field_notes(field: FieldSettings) -> dict[str, str]:
    if field.tesla is not None:
        return {"tesla": repr(field.tesla)}
    if field.map is None:
        return {"scale": repr(field.factor)}
    notes = {"scale": repr(field.factor), "map": str(field.map.resolve()), "map_hash": file_hash(field.map)[:16]}
    return notes | ({"origin_z": repr(field.origin_z)} if field.origin_z else {})


def field_for(named: FieldSettings, notes: Notes, source: str, names: FieldOptions = FLAGS) -> FieldSettings:
    """The field of a table's tracks. None is ever guessed: tracks show its size, but not its shape."""
    if named.named and not notes:
        return named
    try:
        recorded = FieldSettings.model_validate({key: notes.get(key) for key in FieldSettings.model_fields})
    except ValidationError:
        recorded = FieldSettings()
    if recorded.map is not None and not named.named:
        found = find_moved(recorded.map, Path(source).parent, [notes.get("map_hash", "")])
        recorded = recorded.model_copy(update={"map": found})
    if named.named:
        if recorded.named and _differs(named, notes):
            warnings.warn(f"{source} records {recorded}, but {named} is used, as asked", stacklevel=2)
        return named
    if not recorded.named:
        raise BadInput(
            f"{source} does not record its magnetic field. "
            f"Name it: {names.tesla} for a uniform By, {names.map}, or {names.dipole} for flesim's dipole"
        )
    if recorded.map is not None and (not file_and_tree(recorded.map)[0].is_file() or _differs(recorded, notes)):
        raise BadInput(f"{source} was made with {recorded}, which is missing or has changed. Name it: {names.map}")
    return recorded


def _differs(field: FieldSettings, notes: Notes) -> bool:
    own = field_notes(field)
    return any(own.get(key) != notes.get(key) for key in ("tesla", "scale", "map_hash", "origin_z"))
