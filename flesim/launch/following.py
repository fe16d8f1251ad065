"""Follows a run or a farm from outside: each committed row of one table once, until the run ends."""

import json
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, Self

import pyarrow as pa

from flesim.consumers.store import layout
from flesim.consumers.store.reading import Selection, require_stored
from flesim.consumers.store.tail import Cursor, Tail, open_tail
from flesim.launch.folder import RunFolder
from flesim.launch.slurm.layout import MANIFEST as FARM
from flesim.launch.status import STALE_S
from flesim.stream.errors import BadInput
from flesim.stream.io.files import replace_file, writing_to

FORMAT_VERSION = 1
POLL_S = 0.1
FOLDER_S = 15.0
"""How long a run that was started just now may take to make its folder."""
LONGEST_BOOKMARK = 1 << 20

type Until = Literal["ended", "complete"]


class Follower(Iterator[pa.Table]):
    """What `flesim.follow` returns: an iterator over tables, in the order of their commits."""

    def __init__(
        self,
        run: Path,
        table: str,
        selection: Selection,
        after: str | None = None,
        bookmark: Path | None = None,
        until: Until = "ended",
        timeout: float | None = None,
        is_running: Callable[[], bool] | None = None,
        present: Callable[[pa.Table], pa.Table] = lambda table: table,
    ) -> None:
        """`is_running` is for one who has started the run, and so knows better than the folder when it has ended."""
        self.missed = 0
        """Rows that store.keep deleted before this reader came to them."""
        self._run, self._table, self._selection, self._bookmark = run, table, selection, bookmark
        self._until, self._timeout, self._is_running = until, timeout, is_running
        self._tails: dict[str, Tail] = {}
        self._is_whole = False
        self._warned: set[str] = set()
        self._cursors = self._read_place(after)
        """By each partition's identity, after the last table that was given."""
        self._saved = self.position if bookmark and bookmark.exists() else None
        if is_running is None or is_running():
            self._await_folder()
        self._open_partitions()
        self.save()
        self._tables = map(present, self._follow())

    def __next__(self) -> pa.Table:
        return next(self._tables)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None:
            self.save()

    @property
    def position(self) -> str:
        """The place after the last table that was given. Store it with your own output, and pass it as `after`."""
        return json.dumps({"format_version": FORMAT_VERSION, "table": self._table, "partitions": self._cursors})

    def save(self) -> None:
        """Moves the bookmark past the last table that was given. Asking for the next one does that too."""
        if self._bookmark is not None and self.position != self._saved:
            with writing_to(self._bookmark):
                replace_file(self._bookmark, self.position.encode(), durable=True)
            self._saved = self.position

    def _read_place(self, after: str | None) -> dict[str, Cursor]:
        text: str | bytes | None = after
        if self._bookmark is not None and self._bookmark.exists():
            with layout.reading(self._bookmark), self._bookmark.open("rb") as file:
                text = file.read(LONGEST_BOOKMARK)
        if text is None:
            return {}
        try:
            place = json.loads(text)
            cursors = {run: Cursor(*map(int, numbers)) for run, numbers in place["partitions"].items()}
            is_sound = all(min(cursor) >= 0 and cursor.earlier <= cursor.passed for cursor in cursors.values())
            if place["format_version"] != FORMAT_VERSION or not is_sound:
                raise ValueError
            table = place["table"]
        except ValueError, TypeError, KeyError, AttributeError, OverflowError:
            raise BadInput(f"{self._bookmark or 'after'} does not hold a position that flesim.follow gave") from None
        if table != self._table:
            raise BadInput(f"{self._bookmark or 'after'} holds a position in the table {table}, not in {self._table}")
        return cursors

    def _await_folder(self) -> None:
        deadline = time.monotonic() + (FOLDER_S if self._timeout is None else self._timeout)
        while not self._run.is_file() and not (layout.partitions(self._run)[0] / layout.MANIFEST).exists():
            if (self._run / FARM).exists() or time.monotonic() > deadline:
                return
            time.sleep(POLL_S)

    def _open_partitions(self) -> None:
        """A farm's appear one by one, and none while its job is queued."""
        folders = layout.partitions(self._run)
        if self._is_whole or (folders == [self._run] and (self._run / FARM).exists()):
            return
        manifests = [layout.read_manifest(folder) for folder in folders]
        self._is_whole = folders == [self._run] or len(folders) >= int(manifests[0]["terms"]["partition.count"])
        if self._is_whole and folders != [self._run]:
            layout.require_all_partitions(folders)
        for folder, manifest in zip(folders, manifests, strict=True):
            if (run := str(manifest.get("run"))) not in self._tails:
                self._tails[run] = open_tail(folder, self._table, self._cursors.get(run, Cursor()))
        if self._cursors.keys() - self._tails.keys():
            raise BadInput(f"{self._bookmark or 'after'} holds a position in another run than {self._run}")

    def _follow(self) -> Iterator[pa.Table]:
        began = last_row = time.monotonic()
        while True:
            has_stopped = self._is_running is not None and not self._is_running()
            self._open_partitions()
            for tail in self._tails.values():
                tail.refresh()
            has_ended = has_stopped if self._is_running else self._has_ended()
            for rows in self._committed():
                yield rows
                self.save()
                last_row = time.monotonic()
            self.save()
            if has_ended:
                break
            if self._timeout is not None and time.monotonic() - last_row > self._timeout:
                raise TimeoutError(f"the run in {self._run} has given no {self._table} for {self._timeout:g} s")
            if time.monotonic() - began > STALE_S:
                self._warn_of_waiting()
            time.sleep(POLL_S)
        if not any(cursor.passed for cursor in self._cursors.values()):
            require_stored(self._run, self._table, self._stored())
        for tail in self._tails.values():
            if tail.summary.get("error"):
                self._warn(f"the run in {tail.folder} has ended with an error: {tail.summary['error']}")

    def _committed(self) -> Iterator[pa.Table]:
        """The partitions take turns, so that none is left to store.keep."""
        behind = dict(self._tails)
        while behind:
            for run, tail in list(behind.items()):
                if (piece := tail.next_rows()) is None:
                    del behind[run]
                    continue
                rows = None if piece.rows is None else self._selection.of(piece.rows, self._table)
                self._cursors[run] = tail.cursor
                if piece.missed:
                    self.missed += piece.missed
                    self._warn(
                        f"store.keep has deleted {piece.missed:,} {self._table} of {tail.folder} before they were "
                        f"read: {self.missed:,} are missed so far"
                    )
                if rows is not None and len(rows):
                    yield rows

    def _has_ended(self) -> bool:
        return self._is_whole and all(
            tail.has_ended and (self._until == "ended" or tail.summary.get("status", "complete") == "complete")
            for tail in self._tails.values()
        )

    def _stored(self) -> set[str]:
        return {name for tail in self._tails.values() for name in tail.tables}

    def _warn_of_waiting(self) -> None:
        waits = []
        if not self._is_whole:
            waits.append(f"the partitions of {self._run} that have not started")
        if (stored := self._stored()) and self._table not in stored:
            waits.append(f"the first {self._table} of {self._run}, which has only {', '.join(sorted(stored))}")
        for tail in self._tails.values():
            status = RunFolder(tail.folder).status()
            if status and not tail.has_ended and time.time() - status["time"] > STALE_S:
                waits.append(f"the run in {tail.folder}, which is silent. If it was killed, use --resume")
        for wait in set(waits) - self._warned:
            self._warned.add(wait)
            self._warn(f"waiting for {wait}")

    def _warn(self, text: str) -> None:
        warnings.warn(text, skip_file_prefixes=(str(Path(__file__).parent),))
