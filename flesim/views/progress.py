"""Progress of long work, on standard error: a bar on a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

LOG_EVERY_S = 10.0

Advance = Callable[[int], None]


@contextmanager
def progress(label: str, total: int | None, unit: str = "") -> Iterator[Advance]:
    """Yields a function to call with each amount of work done."""
    if not sys.stderr.isatty():
        yield _logger(label, total, unit)
        return

    from rich import progress as bars
    from rich.console import Console

    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TextColumn(unit, markup=False),
        bars.TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True),
        refresh_per_second=4,
        transient=True,
    ) as bar:
        task = bar.add_task(label, total=total)
        yield lambda amount: bar.advance(task, amount)


def _logger(label: str, total: int | None, unit: str) -> Advance:
    done, logged_at = 0, time.monotonic()

    def advance(amount: int) -> None:
        nonlocal done, logged_at
        done += amount
        if time.monotonic() - logged_at >= LOG_EVERY_S:
            logged_at = time.monotonic()
            of_total = "" if total is None else f" of {total:,}"
            print(f"{label}: {done:,}{of_total} {unit}".rstrip(), file=sys.stderr, flush=True)

    return advance
