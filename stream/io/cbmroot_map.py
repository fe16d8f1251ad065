"""CbmRoot's field maps, as text or as a ROOT object.

Each has a symmetry, each axis's ends and number of points, and then Bx, By and Bz in T, with z running fastest.
"""

import io
import math
import warnings
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np

from flesim.stream.data.field import Doubles
from flesim.stream.errors import BadInput
from flesim.stream.io.formats import READ_ERRORS, ROOT_MARK, open_bytes

MIRRORS = {"nosym": "", "sym2": "xy", "sym3": "xyz"}
"""The axes of which only the positive side is stored. In ROOT these are the types 1, 2 and 3."""
MOST_POINTS = 20_000_000
LONGEST_LINE = 1000
MOST_EMPTY_LINES = 1000
"""In a row. Comments count as empty."""

Axis = tuple[float, float, int]


def read_cbmroot_map(path: Path) -> tuple[tuple[Doubles, ...], Doubles, str]:
    """The grid's axes in cm, the field by component, and the axes that are mirrored."""
    try:
        with io.TextIOWrapper(file := open_bytes(path), encoding="utf-8-sig", errors="replace") as text:
            is_root = file.read(len(ROOT_MARK)) == ROOT_MARK
            file.seek(0)
            mirrors, ends, tesla = _stored_object(path) if is_root else _MapText(text, path).parsed()
    except READ_ERRORS as error:
        raise BadInput(f"cannot read {path}: {error}") from None
    if not (finite := np.isfinite(tesla).all(axis=0)).all():
        raise BadInput(f"the field map {path} is not finite at point {finite.argmin()} (counted from 0)")
    shape = [count for _, _, count in ends]
    return tuple(np.linspace(*axis) for axis in ends), np.ascontiguousarray(tesla).reshape(3, *shape), mirrors


def _stored_object(path: Path) -> tuple[str, list[Axis], Doubles]:
    from flesim.stream.io.root_access import (
        FIELD_MAP_CLASS,
        ObjectBytes,
        opened,
    )  # uproot takes most of a second to load

    with opened(path) as file:
        names = file.keys(cycle=False, filter_classname=FIELD_MAP_CLASS)
        if len(names) != 1:
            raise BadInput(f"{path} holds several field maps: {', '.join(names)}")
        if file.key(names[0]).data_uncompressed_bytes > 12 * MOST_POINTS + 1000:
            raise BadInput(f"the field map {path} is too large: flesim reads up to {MOST_POINTS:,} points")
        stored = ObjectBytes.of_key(file.key(names[0]))
        stored.part()  # TNamed
        kind, *limits = stored.numbers("i6d")
        if (mirrors := dict(enumerate(MIRRORS.values(), 1)).get(kind)) is None:
            raise BadInput(f"the field map {path} is of type {kind}, and flesim reads types 1, 2 and 3")
        ends = list(zip(limits[::2], limits[1::2], stored.numbers("3i"), strict=True))
        for name, axis in zip("xyz", ends, strict=True):
            if fault := _axis_fault(name, *axis, mirrors):
                raise BadInput(f"the field map {path}: {fault}")
        points = math.prod(count for _, _, count in ends)
        return mirrors, ends, np.array([stored.floats(points) for _ in "xyz"], float)


def _axis_fault(name: str, low: float, high: float, count: float, mirrors: str) -> str | None:
    if not (-math.inf < low < high < math.inf and count >= 2 and float(count).is_integer()):
        return f"expected the least {name}, the greatest {name} and the number of points, which is 2 or more"
    return f"expected {name} to start at 0, where it is mirrored" if name in mirrors and not low <= 0 < high else None


class _MapText:
    def __init__(self, text: TextIO, path: Path) -> None:
        self._path, self._number, self._line = path, 0, ""
        self._lines = self._filled_lines(text)

    def parsed(self) -> tuple[str, list[Axis], Doubles]:
        if (mirrors := MIRRORS.get(next(self._lines, "").lower())) is None:
            raise self._fault(f"expected one of {', '.join(MIRRORS)}")
        ends = [self._axis(name, mirrors) for name in "xyz"]
        grid = " × ".join(str(count) for _, _, count in ends)
        if (points := math.prod(count for _, _, count in ends)) > MOST_POINTS:
            raise BadInput(f"the field map {self._path} has {grid} points, and flesim reads up to {MOST_POINTS:,}")
        values = self._rows(points + 1, "Bx, By and Bz")
        if len(values) > points:
            raise self._fault(f"expected the end, after the grid's {grid} points")
        if len(values) < points:
            raise BadInput(f"the field map {self._path} is truncated: it has {len(values):,} of its {grid} points")
        return mirrors, ends, values.T

    def _axis(self, name: str, mirrors: str) -> Axis:
        low, high, count = next(iter(self._rows(1, f"the grid in {name}").tolist()), (0.0, 0.0, 0.0))
        if fault := _axis_fault(name, low, high, count, mirrors):
            raise self._fault(fault)
        return low, high, int(count)

    def _rows(self, most: int, what: str) -> Doubles:
        """loadtxt takes a line at a time, so the one that it stops at is the latest."""
        try:
            with warnings.catch_warnings(action="ignore"):  # that there are no rows
                rows = np.loadtxt(islice(self._lines, most), ndmin=2, comments=None)
        except BadInput:
            raise
        except ValueError:
            raise self._fault(f"expected {what}, as three plain numbers with decimal points") from None
        return rows.reshape(-1, 3)

    def _filled_lines(self, text: TextIO) -> Iterator[str]:
        filled = 0
        while line := text.readline(LONGEST_LINE + 1):
            self._number += 1
            self._line = line.partition("#")[0].strip(" \t\n\x1a")
            if len(line) > LONGEST_LINE:
                raise self._fault(f"expected a line of under {LONGEST_LINE} characters")
            if self._line:
                if filled and len(self._line.split()) != 3:
                    raise self._fault("expected three numbers between spaces")
                filled = self._number
                yield self._line
            elif self._number - filled > MOST_EMPTY_LINES:
                raise self._fault(f"expected at most {MOST_EMPTY_LINES} empty lines in a row")

    def _fault(self, reason: str) -> BadInput:
        return BadInput(f"the field map {self._path}, line {self._number}: {reason}. Found {self._line[:80]!r}")
