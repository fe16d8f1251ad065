"""Where kernels run. A kernel is an inline function of (work item, *arguments), written in lanes."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from stream.kernels.compile import compiled
from stream.kernels.lanes import LINE, Array
from stream.kernels.simd import WIDTH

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
    from stream.kernels.gpu import Gpu

    return Gpu()
