"""The setting `columns`: which of a table's columns are ours, and the units that it has them in."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, BeforeValidator

from flesim.stream.data.tracks import COVARIANCE, PRIMARY_VERTEX
from flesim.stream.io.formats import plain_name

LENGTH, MOMENTUM, TIME = "length", "momentum", "time"
UNITS = {
    **{unit: (LENGTH, cm) for unit, cm in {"um": 1e-4, "µm": 1e-4, "μm": 1e-4, "mm": 0.1, "cm": 1.0, "m": 1e2}.items()},
    **{unit + per_c: (MOMENTUM, gev) for unit, gev in {"MeV": 1e-3, "GeV": 1.0}.items() for per_c in ("", "/c")},
    **{unit: (TIME, ns) for unit, ns in {"ps": 1e-3, "ns": 1.0, "us": 1e3, "µs": 1e3, "μs": 1e3, "s": 1e9}.items()},
}
"""Each with what it measures, and its size in cm, GeV or ns."""
ALL_UNITS, WHOLE_COVARIANCE, LEFT_OUT = "units", "covariance", "none"
LONGEST_FILE_BYTES = 1 << 20

_DAUGHTERS = ("pos", "neg", "v0", "bachelor")
_COLUMNS_BY_POWER = {
    (LENGTH, 1): (
        *("x", "y", "z", "mc_x", "mc_y", *PRIMARY_VERTEX[:3], "z_err", "impact", "decay_length", "dca"),
        *(f"gap_{one}" for one in _DAUGHTERS),
    ),
    (LENGTH, 2): ("var_x", "var_y", "cov_xy", *PRIMARY_VERTEX[3:]),
    (MOMENTUM, 1): (
        *("mass", "mass_err", "mass_v0", "p", "pt", "px", "py", "pz", "mc_p"),
        *(f"{stem}_{one}" for stem in ("p", "pt") for one in _DAUGHTERS),
    ),
    (MOMENTUM, 2): ("tof_m2", *(f"tof_m2_{one}" for one in _DAUGHTERS)),
    (MOMENTUM, -1): ("qp",),
    (TIME, 1): ("time", "dt"),
    (TIME, 2): ("var_time",),
}
_POWERS = {name: {measure: power} for (measure, power), names in _COLUMNS_BY_POWER.items() for name in names} | {
    name: {LENGTH: name.count("0") + name.count("1"), MOMENTUM: -name.count("4")} for name in COVARIANCE
}
"""Of each of our columns that has a unit."""
_ENTRY = re.compile(r"(?P<name>.*?)(?:\[(?P<index>\d{1,6})\])?(?:(?:^|\s+)in\s+(?P<units>.+))?")


class ColumnSource(NamedTuple):
    name: str
    element: int | None
    """Its place, where the table's column holds an array."""
    factor: float
    among: int | None = None
    """The length that the array must have."""


def sources(columns: Mapping[str, str]) -> dict[str, ColumnSource]:
    """For each of our columns that the setting names or scales. A fault in it is a ValueError."""
    entries = {plain_name(key): text.strip() for key, text in columns.items()}
    common = _sizes(entries.pop(ALL_UNITS, ""))
    found = {name: ColumnSource(name, None, _factor(name, common)) for name in _POWERS if _factor(name, common) != 1}
    for ours, text in sorted(entries.items(), key=lambda entry: entry[0] != WHOLE_COVARIANCE):
        entry = _ENTRY.fullmatch(text)
        if entry is None or not text:
            raise ValueError(f"{ours} must be NAME, NAME[INDEX] or NAME in UNIT, not {text!r}")
        own, name = _sizes(entry["units"] or ""), plain_name(entry["name"]) or ours
        if ours == WHOLE_COVARIANCE:
            if entry["index"]:
                raise ValueError(f"{ours} names a whole array, so it takes no index")
            for index, element in enumerate(COVARIANCE):
                found[element] = ColumnSource(name, index, _factor(element, common | own), len(COVARIANCE))
        elif foreign := [measure for measure in own if not _POWERS.get(ours, {}).get(measure)]:
            raise ValueError(f"{ours} has no unit of {foreign[0]}")
        else:
            place = int(entry["index"]) if entry["index"] else None
            found[ours] = ColumnSource(name, place, _factor(ours, common | own))
    return found


def _sizes(text: str) -> dict[str, float]:
    sizes, known = {}, {unit.lower(): meaning for unit, meaning in UNITS.items()}
    for word in text.replace(",", " ").split():
        if word.lower() not in known:
            raise ValueError(f"{word!r} is none of the units {', '.join(UNITS)}. Squares and inverses follow from them")
        measure, size = known[word.lower()]
        if measure in sizes:
            raise ValueError(f"{text!r} has two units of {measure}")
        sizes[measure] = size
    return sizes


def _factor(name: str, sizes: Mapping[str, float]) -> float:
    factor = 1.0
    for measure, power in _POWERS.get(name, {}).items():
        factor *= sizes.get(measure, 1.0) ** power
    return factor


def _from_file(value: object) -> object:
    if not isinstance(value, str | Path):
        return value
    try:
        with Path(value).expanduser().open("rb") as file:
            content = file.read(LONGEST_FILE_BYTES + 1)
        if len(content) > LONGEST_FILE_BYTES:
            raise ValueError(f"it is over {LONGEST_FILE_BYTES >> 20} MiB")
        return tomllib.loads(content.decode("utf-8-sig"))["columns"]
    except (OSError, ValueError, RecursionError) as error:
        raise ValueError(f"cannot read {value} as TOML in UTF-8: {error}") from None
    except KeyError:
        raise ValueError(f"{value} has no table [columns]") from None


def _checked(columns: dict[str, str]) -> dict[str, str]:
    sources(columns)
    return columns


ColumnMap = Annotated[dict[str, str], BeforeValidator(_from_file), AfterValidator(_checked)]
"""For a field of settings: the table itself, or the path of a TOML file that has it."""
