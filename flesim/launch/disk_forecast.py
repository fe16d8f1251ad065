"""Whether the disk will hold what a run is going to store. It errs towards letting the run go on."""

import math
import shutil
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from flesim.consumers.selector.role import Selector
from flesim.consumers.store.joining import joined
from flesim.consumers.store.settings import StoreSettings
from flesim.launch.slurm.layout import MANIFEST
from flesim.settings import RunSettings
from flesim.stream.delivery import wire
from flesim.stream.io.parquet import quick_options
from flesim.views.units import percent, si

FIRST_S, EVERY_S = 2.0, 1.0
MARGIN = 0.1
"""Of the forecast, besides three times the statistical error of the kept events' number."""


class DiskForecast:
    def __init__(self, folder: Path, settings: RunSettings, selector: Selector) -> None:
        self.shortfall: str | None = None
        """Once the disk is known to be too small: by how much, and how to fit."""
        self._folder, self._store, self._selector = folder, settings.store, selector
        self._sharers = settings.partition.count if (folder.parent / MANIFEST).exists() else 1
        self._begun = selector.accounting.durable
        self._next_s = self._first_s = FIRST_S if settings.store.min_free else math.inf
        self._load = selector.accounting.offering.load
        self._parquet_share = (0, 1.0)
        """With the number of frames that it was measured on."""

    def update(self) -> None:
        selector, totals = self._selector, self._selector.accounting.durable
        if selector.accounting.offering.load is not self._load:  # The selector's clock has started again
            self._load, self._begun, self._next_s = selector.accounting.offering.load, totals, self._first_s
        kept = totals.events["kept"] - self._begun.events["kept"]
        if selector.clock_s < self._next_s or selector.draining or not kept:
            return
        self._next_s = selector.clock_s + EVERY_S
        logged = totals.bytes["stored"] - self._begun.bytes["stored"]
        to_log = logged * selector.work_left(self._begun) * self._sharers
        certain = 1 - MARGIN - 3 / math.sqrt(kept)
        try:
            room = shutil.disk_usage(self._folder).free - self._store.min_free
        except OSError:
            return  # The next commit says what is wrong
        if to_log * certain <= max(room, 0):  # Parquet is no larger than the log
            return
        share = self._measure_parquet_share()
        stored = totals.bytes["stored"] * share
        below_keep = math.inf if self._store.keep is None else (self._store.keep - stored) * self._sharers
        if min(to_log * share * certain, below_keep) > max(room, 0):
            keep = 0.8 * (room / self._sharers + stored)
            self.shortfall = self._advice(min(to_log * share, below_keep), room, room / (to_log * share), keep)

    def _measure_parquet_share(self) -> float:
        sample = self._selector.accounting.sample
        if len(sample) != self._parquet_share[0]:
            self._parquet_share = len(sample), parquet_bytes(sample) / sum(map(len, sample))
        return self._parquet_share[1]

    def _advice(self, needed: float, room: float, fits: float, keep: float) -> str:
        out = self._folder.parent if self._sharers > 1 else self._folder
        return (
            f"the disk will not hold this run: it would store about {si(needed, 'B')} more, and there is room for "
            f"{si(room, 'B')}, or {percent(float(f'{fits:.2g}'))} of the rest. What is stored is safe. Finish with "
            f"--resume --out {out} --set store.keep={si(keep, 'B').replace(' ', '')}, which deletes the oldest kept "
            f"events, or on a larger disk. Or start a shorter run, or one with --store {_smaller_mode(self._store)}"
        )


def parquet_bytes(frames: Sequence[wire.Frame]) -> int:
    """What these frames of the log add to Parquet files."""
    batches = defaultdict(list)
    for frame in frames:
        name, batch = wire.read_batch(pa.BufferReader(pa.py_buffer(bytes(frame))))
        batches[name].append(pa.Table.from_batches([batch]))
    tables = map(joined, batches.values())
    return sum(_file_bytes(table) - _file_bytes(table[:1]) for table in tables)


def _file_bytes(table: pa.Table) -> int:
    file = pa.MockOutputStream()
    pq.write_table(table, file, **quick_options(table.schema))
    return int(file.size())


def _smaller_mode(store: StoreSettings) -> str:
    return "candidates" if store.mode == "events" else "none"
