"""An NVIDIA card as a device: kernels through numba-cuda, arrays through CuPy."""

import functools
import warnings
from typing import Any

from numba import config, cuda

from flesim.stream.data.columns import Array
from flesim.stream.errors import BadInput
from flesim.stream.kernels.device import Device, Kernel

WARPS_PER_BLOCK = 2
"""Few, because events differ a hundredfold in size and a block lasts as long as its largest."""


@functools.cache
def grid(kernel: Kernel) -> Any:
    """The kernel as a CUDA launch, with a warp for each work item."""
    if not config.ENABLE_CUDASIM:  # the simulator runs plain Python, where a work item has one lane
        from flesim.stream.kernels import warp  # noqa: F401

    def launch(items: int, arguments: tuple[Any, ...]) -> None:
        item = cuda.blockIdx.x * cuda.blockDim.y + cuda.threadIdx.y
        if item < items:
            kernel(item, *arguments)

    return cuda.jit(launch, fastmath=True)  # for what it calls, only quicker divisions and roots, and no denormals


class Gpu(Device):
    """Launches go to the default stream, as CuPy's do. Work items run in any order."""

    width = 32
    in_order = False
    rows_by_column = True  # so that a warp's accesses fall together

    def __init__(self) -> None:
        try:
            import cupy
        except ImportError as error:
            raise BadInput(f"--device cuda needs the gpu extra: pip install '.[gpu]' ({error})") from error
        if not (cuda.is_available() and cupy.is_available()):
            raise BadInput("--device cuda: found no NVIDIA card with a working driver")
        self.xp = cupy
        self.name = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
        warnings.filterwarnings("ignore", ".*Grid size .* will likely result in GPU under-utilization")

    def launch(self, kernel: Kernel, items: int, *arguments: Any) -> None:
        blocks = max(1, -(-items // WARPS_PER_BLOCK))
        grid(kernel)[blocks, (self.width, WARPS_PER_BLOCK)](items, self._for_numba(arguments))

    def _for_numba(self, value: Any) -> Any:
        if isinstance(value, tuple):
            items = [self._for_numba(item) for item in value]
            return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
        if isinstance(value, self.xp.ndarray):
            return cuda.as_cuda_array(value, sync=False)
        return value

    def aligned(self, length: int, dtype: Any) -> Array:
        on_card: Array = self.xp.empty(length, dtype)
        return on_card

    def constant(self, array: Array) -> Array:
        on_card: Array = self.xp.asarray(array)
        return on_card
