"""Where kernels run. A kernel is an inline function of (work item, *arguments), written in lanes."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from flesim.stream.data.columns import Array
from flesim.stream.kernels.compile import compiled
from flesim.stream.kernels.lanes import LINE, ROW
from flesim.stream.kernels.simd import WIDTH

Kernel = Callable[..., None]


class Device:
    """One CPU core. Work items run in order, so what they append to a shared list is in order too."""

    name = f"cpu, {WIDTH} lanes"
    width = WIDTH
    in_order = True
    rows_by_column = False
    xp: ModuleType = np
    """The array library whose arrays kernels take."""

    def launch(self, kernel: Kernel, items: int, *arguments: Any) -> None:
        _loop(kernel)(items, arguments)

    def launch_over(self, kernel: Kernel, rows: int, *arguments: Any) -> None:
        """One work item per vector of rows. The kernel takes (work item, rows, *arguments)."""
        self.launch(kernel, -(-rows // self.width), rows, *arguments)

    def aligned(self, length: int, dtype: Any) -> Array:
        """An empty array that starts on a cache line: a vector across two lines takes two loads."""
        room = np.empty(length + LINE, dtype)
        return room[-room.ctypes.data // room.itemsize % LINE :][:length]

    def constant(self, array: Array) -> Array:
        """The array where kernels can read it. Read-only, as Arrow's are: Numba would compile each kind anew."""
        if not array.flags.writeable:
            return array
        view = array.view()
        view.flags.writeable = False
        return view


@functools.cache
def _loop(kernel: Kernel) -> Callable[..., None]:
    def loop(items: int, arguments: tuple[Any, ...]) -> None:
        for item in range(items):
            kernel(item, *arguments)

    loop.__module__, loop.__qualname__ = kernel.__module__, kernel.__qualname__
    return compiled(loop, _nrt=False)  # kernels allocate nothing, so they need no reference counts


@functools.cache
def open_device(name: str) -> Device:
    if name == "cpu":
        return Device()
    from flesim.stream.kernels.gpu import Gpu

    return Gpu()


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
