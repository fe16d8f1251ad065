"""The base of every component's settings, and quantities written with units."""

import re
from collections.abc import Callable
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict

HERTZ = {"Hz": 1.0, "kHz": 1e3, "MHz": 1e6, "GHz": 1e9}
SECONDS = {"ps": 1e-12, "ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0}
BYTES = {"B": 1.0, "kB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12, "KiB": 2.0**10, "MiB": 2.0**20, "GiB": 2.0**30}

_QUANTITY = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(\S*)\s*")


class Section(BaseModel):
    """A table of settings. Unknown keys are errors, and each field's docstring goes into the reference page."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, validate_default=True
    )


def quantity(units: dict[str, float]) -> Callable[[object], object]:
    """A parser of text such as `20kHz`. A bare number is in the unit whose factor is 1."""
    factors = {"": 1.0} | {unit.lower(): factor for unit, factor in units.items()}

    def parse(value: object) -> object:
        if not isinstance(value, str):
            return value
        match = _QUANTITY.fullmatch(value)
        if match is None or match[2].lower() not in factors:
            raise ValueError(f"{value!r} is not a number with one of the units {', '.join(units)}")
        return float(match[1]) * factors[match[2].lower()]

    return parse


Hertz = Annotated[float, BeforeValidator(quantity(HERTZ))]
Seconds = Annotated[float, BeforeValidator(quantity(SECONDS))]
Bytes = Annotated[float, BeforeValidator(quantity(BYTES))]
BytesPerSecond = Annotated[float, BeforeValidator(quantity({f"{unit}/s": size for unit, size in BYTES.items()}))]
