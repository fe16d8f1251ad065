"""CbmRoot's ASCII field maps: a symmetry's name; each axis's ends and points; Bx By Bz in T, with z running fastest."""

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
from flesim.stream.io.formats import READ_ERRORS, open_bytes

MIRRORS = {"nosym": "", "sym2": "xy", "sym3": "xyz"}
"""The axes of which only the positive side is stored."""
MOST_POINTS = 20_000_000
LONGEST_LINE = 1000
MOST_EMPTY_LINES = 1000
"""In a row. Comments count as empty."""


def read_cbmroot_map(path: Path) -> tuple[tuple[Doubles, ...], Doubles, str]:
    """The grid's axes in cm, the field by component, and the axes that are mirrored."""
    try:
        with io.TextIOWrapper(open_bytes(path), encoding="utf-8-sig", errors="replace") as text:
            return _MapText(text, path).parsed()
    except READ_ERRORS as error:
        raise BadInput(f"cannot read {path}: {error}") from None


class _MapText:
    def __init__(self, text: TextIO, path: Path) -> None:
        self._path, self._number, self._line = path, 0, ""
        self._lines = self._filled_lines(text)

    def parsed(self) -> tuple[tuple[Doubles, ...], Doubles, str]:
        if (mirrors := MIRRORS.get(next(self._lines, "").lower())) is None:
            raise self._fault(f"expected one of {', '.join(MIRRORS)}")
        ends = [self._axis(name, name in mirrors) for name in "xyz"]
        shape = [count for _, _, count in ends]
        grid = " × ".join(map(str, shape))
        if (points := math.prod(shape)) > MOST_POINTS:
            raise BadInput(f"the field map {self._path} has {grid} points, and flesim reads up to {MOST_POINTS:,}")
        values = self._rows(points + 1, "Bx, By and Bz")
        if len(values) > points:
            raise self._fault(f"expected the end, after the grid's {grid} points")
        if len(values) < points:
            raise BadInput(f"the field map {self._path} is truncated: it has {len(values):,} of its {grid} points")
        if not (finite := np.isfinite(values).all(axis=1)).all():
            raise BadInput(f"the field map {self._path} is not finite at point {finite.argmin()} (counted from 0)")
        return tuple(np.linspace(*axis) for axis in ends), np.ascontiguousarray(values.T).reshape(3, *shape), mirrors

    def _axis(self, name: str, is_mirrored: bool) -> tuple[float, float, int]:
        what = f"the least {name}, the greatest {name} and the number of points"
        low, high, count = next(iter(self._rows(1, what).tolist()), (0.0, 0.0, 0.0))
        if not (-math.inf < low < high < math.inf and count >= 2 and count.is_integer()):
            raise self._fault(f"expected {what}, which is 2 or more")
        if is_mirrored and not low <= 0 < high:
            raise self._fault(f"expected {name} to start at 0, where it is mirrored")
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
