"""Work on a stream of items in several threads."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager


def usable_cores() -> int:
    """Those that this process may run on, which under `taskset` or Slurm are fewer than the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def threads_for(asked: int) -> int:
    """0 asks for one on each core."""
    return asked or usable_cores()


def map_in_threads[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Iterator[Result]:
    """Like `map`, which it is for one thread."""
    if threads == 1:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        yield from in_order(pool, work, items, 2 * threads)


def in_order[Item, Result](
    pool: Executor, work: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Iterator[Result]:
    """Like the pool's own `map`, but it takes only `ahead` items beyond the one being waited for."""
    waiting: deque[Future[Result]] = deque()
    for item in items:
        waiting.append(pool.submit(work, item))
        if len(waiting) > ahead:
            yield waiting.popleft().result()
    while waiting:
        yield waiting.popleft().result()


class ObjectPool[Kept]:
    """Of objects that are costly to make and that one thread at a time may use. There are as many as were needed."""

    def __init__(self, make: Callable[[], Kept], ready: int = 0) -> None:
        self._make, self._idle = make, [make() for _ in range(ready)]

    @contextmanager
    def borrowed(self) -> Iterator[Kept]:
        """One whose use has raised is not lent again."""
        try:
            kept = self._idle.pop()
        except IndexError:
            kept = self._make()
        yield kept
        self._idle.append(kept)
