"""Lanes on a GPU: the 32 threads of a warp. A lanes value is each thread's own scalar, and a work item is a warp.

Kernels branch only on values that all lanes share, so a warp never diverges around these calls.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda
from numba.cuda.extending import overload

from flesim.stream.kernels import lanes
from flesim.stream.kernels.compile import INLINE

WARP = 32
_ALL = 0xFFFFFFFF


def _means(function: Any) -> Callable[[Any], None]:
    def register(body: Any) -> None:
        overload(function, target="cuda", jit_options=INLINE, strict=False)(lambda *kinds: body)

    return register


@_means(lanes.width)
def _width() -> int:
    return WARP


@_means(lanes.indices)
def _indices(start: int) -> Any:
    return np.int32(start + cuda.laneid)


@_means(lanes.spread)
def _spread(value: Any) -> Any:
    return value


@_means(lanes.load)
def _load(array: Any, start: int, stop: int) -> Any:
    index = start + cuda.laneid
    return array[np.uint64(index)] if index < stop else array.dtype.type(0)


@_means(lanes.store)
def _store(array: Any, value: Any, start: int, stop: int) -> None:
    index = start + cuda.laneid
    if index < stop:
        array[np.uint64(index)] = value
    cuda.syncwarp(_ALL)  # another lane may read it next


@_means(lanes.gather)
def _gather(array: Any, index: Any) -> Any:
    return array[np.uint32(index)]


@_means(lanes.pack)
def _pack(array: Any, value: Any, start: int, mask: Any) -> None:
    before = cuda.popc(cuda.ballot_sync(_ALL, mask) & cuda.lanemask_lt())
    if mask:
        array[np.uint64(start + before)] = value
    cuda.syncwarp(_ALL)


@_means(lanes.prefetch)
def _prefetch(array: Any, index: Any) -> None:
    """A card hides the wait behind its other warps."""


# A device function may not return a view of an array, so the row is written out as a tuple.
_means(lanes.load_rows)(
    eval(f"lambda rows, index: ({', '.join(f'rows[np.uint32(index), {column}]' for column in range(lanes.ROW))})")
)


@_means(lanes.store_rows)
def _store_rows(rows: Any, values: Any, start: int, stop: int) -> None:
    index = start + cuda.laneid
    if index < stop:
        for column in range(lanes.ROW):
            rows[np.uint64(index), column] = values[column]


@_means(lanes.count)
def _count(mask: Any) -> Any:
    return np.int64(cuda.popc(np.uint32(cuda.ballot_sync(_ALL, mask))))


@_means(lanes.total)
def _total(value: Any) -> Any:
    for distance in (16, 8, 4, 2, 1):
        value += cuda.shfl_xor_sync(_ALL, value, distance)
    return value


@_means(lanes.least)
def _least(value: Any) -> Any:
    for distance in (16, 8, 4, 2, 1):
        value = min(value, cuda.shfl_xor_sync(_ALL, value, distance))
    return value


@_means(lanes.reserve)
def _reserve(counters: Any, which: int, amount: int) -> Any:
    before = np.int32(0)
    if cuda.laneid == 0 and amount > 0:
        before = np.int32(cuda.atomic.add(counters, which, np.int32(amount)))
    return np.int64(cuda.shfl_sync(_ALL, before, 0))
