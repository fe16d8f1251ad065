"""Makes one table of parts from different epochs, whose menus may have had different lines."""

import json
import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from flesim.consumers.menu.lines import LINES_NOTE, OVERSIZED
from flesim.consumers.store import layout
from flesim.consumers.store.epochs import epoch_path, read_epoch
from flesim.stream.data.outcome import REPEATED

EPOCH = "epoch"


def with_epoch(batch: pa.RecordBatch, epoch: int) -> pa.RecordBatch:
    """Only the menu's tables get the column, and only after a change: elsewhere it would be all zeros."""
    if not epoch or LINES_NOTE not in (batch.schema.metadata or {}):
        return batch
    place = batch.num_columns - (REPEATED in batch.schema.names)
    return batch.add_column(place, EPOCH, pa.repeat(pa.scalar(epoch, pa.int32()), len(batch)))


def joined(parts: Sequence[pa.Table]) -> pa.Table:
    """A line that a part's menu lacked did not fire there. Any other column that a part lacks is null."""
    if all(part.schema.equals(parts[0].schema, check_metadata=True) for part in parts):
        return pa.concat_tables(parts)
    if LINES_NOTE in (parts[0].schema.metadata or {}):
        names = _in_order(name for part in parts for name in _lines_of(part))
        has_epoch = any(EPOCH in part.schema.names for part in parts)
        parts = [_for_lines(part, names, has_epoch) for part in parts]
    return pa.concat_tables(parts, promote_options="default")


class RunLines:
    """The lines that a run has had, so that every part of a table can be given the same columns and bits."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._changes, self._names = folder, 0, set[str]()
        self.refresh()

    def refresh(self) -> None:
        """An epoch is recorded before any of its rows, so call it after reading the log's position."""
        while (path := epoch_path(self._folder, self._changes + 1)).exists():
            if not self._changes:
                self._names.update(self._first_lines())
            self._names.update(read_epoch(path).settings.get("lines") or ())
            self._changes += 1

    def applied_to(self, part: pa.Table) -> pa.Table:
        if not self._changes or LINES_NOTE not in (part.schema.metadata or {}):
            return part
        return _for_lines(part, _in_order([*self._names, *_lines_of(part)]), has_epoch=True)

    def _first_lines(self) -> Iterable[str]:
        path = self._folder / layout.SETTINGS
        try:
            return list(tomllib.loads(layout.read_file(path).decode()).get("lines", ()))
        except tomllib.TOMLDecodeError, UnicodeDecodeError:
            raise layout.Damaged(f"{path} is damaged: it does not hold a run's settings") from None


def _in_order(names: Iterable[str]) -> list[str]:
    """That of a menu."""
    return sorted(set(names), key=lambda name: (name == OVERSIZED, name))


def _lines_of(part: pa.Table) -> list[str]:
    return list(json.loads(part.schema.metadata[LINES_NOTE]))


def _for_lines(part: pa.Table, names: list[str], has_epoch: bool) -> pa.Table:
    own, columns = _lines_of(part), dict(zip(part.schema.names, part.columns, strict=True))
    last = {name: columns.pop(name) for name in (EPOCH, REPEATED) if name in columns}
    if own != names and "lines" in columns:
        bits = part["lines"].to_numpy()
        moved = ((bits >> bit & 1) << names.index(name) for bit, name in enumerate(own))
        columns["lines"] = sum(moved, np.zeros(len(part), np.int64))
    if f"line_{OVERSIZED}" in columns:
        columns |= {f"line_{name}": columns.pop(f"line_{name}", pa.repeat(False, len(part))) for name in names}
    if has_epoch:
        columns[EPOCH] = pa.repeat(pa.scalar(0, pa.int32()), len(part))
    return pa.table(columns | last, metadata=part.schema.metadata | {LINES_NOTE: json.dumps(names)})
