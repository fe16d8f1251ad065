"""Scratch arrays that are kept between calls: fresh ones would cost a page fault every 4 kB."""

from typing import Any

import numpy as np

from stream.kernels.device import Device
from stream.kernels.lanes import LINE, ROW, Array


class Workspace:
    """Each array holds whatever its last use left, and has LINE elements to spare: the most that `pack` spoils."""

    def __init__(self, device: Device) -> None:
        self._aligned, self._rows_by_column = device.aligned, device.rows_by_column
        self._arrays: dict[str, Array] = {}

    def column(self, name: str, length: int, dtype: Any = np.float32) -> Array:
        column: Array = self.table(name, 1, length, dtype)[0]
        return column

    def table(self, name: str, columns: int, length: int, dtype: Any = np.float32) -> Array:
        held = self._arrays.get(name)
        if held is None or held.shape[0] != columns or held.shape[1] < length + LINE:
            # An odd number of cache lines apart, so that the columns do not compete for the same cache sets.
            stride = (length * 5 // 4 // LINE + 2 | 1) * LINE
            held = self._arrays[name] = self._aligned(columns * stride, dtype).reshape(columns, stride)
        return held

    def rows(self, name: str, length: int) -> Array:
        if self._rows_by_column:
            return self.table(name, ROW, length).T
        column = self.column(name, length * ROW)
        return column[: length * ROW].reshape(length, ROW)
