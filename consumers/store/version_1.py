"""Folders of format 1, which flesim 0.1.0 wrote. They have no checksums and no index.

Their ledger says how many segments there are, and how many events and bytes were kept. Files are checked against that.
"""

import struct
import tomllib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgpack
import pyarrow as pa
import pyarrow.parquet as pq

from flesim.consumers.store import checkpoint, index, layout
from flesim.consumers.store.checkpoint import START, Position
from flesim.consumers.store.index import Deleted, Files, KeptFile
from flesim.consumers.store.layout import Content, Damaged
from flesim.consumers.store.partition import Partition, Segment

EVENT_BYTES = 24
CANDIDATE_BYTES, TRACK_BYTES = {"cbm": 124, "gluex": 41}, {"cbm": 96, "gluex": 168}
"""What a row added to the ledger's kept bytes, by experiment."""
MOST_NAMED = 3
ZEROED_BLOCK = bytes(4096)
"""LZ4 leaves no such run of zeros in a Parquet file."""


class PartitionV1(Partition):
    def __init__(self, folder: Path, read_ledger: bool = True) -> None:
        path = folder / layout.SETTINGS
        try:
            settings = tomllib.loads(layout.read_file(path).decode())
            self._store, self._experiment = settings["store"], settings["experiment"]
        except tomllib.TOMLDecodeError, UnicodeDecodeError, KeyError:
            raise Damaged(f"{path} is damaged: it does not hold a run's settings") from None
        self._recorded: tuple[Position, dict[str, Any]] = START, {}
        super().__init__(folder, read_ledger)
        self._noting_faults(self._compare_tallies)

    def segments(self, table: str | None = None, checksums: bool = True) -> Iterator[Segment]:
        self._check_counts(table)
        yield from super().segments(table, checksums)

    def _compare_tallies(self) -> None:
        """The report is made from totals.msgpack, which repeats the ledger's totals."""
        path, (_, recorded) = self.folder / layout.TOTALS, self._recorded
        if self.summary and self.summary["slices"]["processed"] == recorded.get("slices", {}).get("processed"):
            content = layout.read_file(path)
            if not all(tallies in content for tallies in (recorded["tallies"], recorded["distinct"] or b"")):
                raise Damaged(f"{path} is damaged: its counts are not those of {layout.DATABASE}")

    def _check_counts(self, table: str | None) -> None:
        """A table with no rows in a segment has no file there, so only the counts can tell that one is lost."""
        segments = list(super().segments(None, checksums=False))
        totals = self._totals()
        if totals is None or self._experiment not in TRACK_BYTES or self._store["mode"] == "none":
            return
        rows = Counter(index.summed(segment.rows for segment in segments))
        lacking = totals["events"].get("kept", 0) - rows["events"]
        if self.deleted.segments:
            self.deleted = self.deleted._replace(rows={"events": lacking})
            segments = segments[0 if self.summary else 1 :]  # A kill may have cut the deletion of the oldest short
            wrong = ["events"] if any("events" not in segment.rows for segment in segments) else []
        else:
            wrong = ["events"] if lacking else self._at_odds(rows, totals["bytes"]["kept"])
        absent = [(name, segment.number) for name in wrong for segment in segments if name not in segment.rows]
        if paths := [str(layout.parquet_path(self.folder, *place)) for place in absent if table in (None, place[0])]:
            more = [f"one of {len(paths) - MOST_NAMED:,} more"] if len(paths) > MOST_NAMED else []
            raise Damaged(f"{' or '.join(paths[:MOST_NAMED] + more)} is missing: the ledger counts more rows")
        if wrong and not absent and table in (None, *wrong):
            folders = " or ".join(str(self.folder / layout.KEPT / name) for name in wrong)
            raise Damaged(f"a file in {folders} belongs elsewhere: the ledger counts other rows")

    def _at_odds(self, rows: Counter[str], kept_bytes: int) -> list[str]:
        """The tables of which one has other rows than the kept bytes imply. Those count tracks, stored or not."""
        candidate, track = CANDIDATE_BYTES[self._experiment], TRACK_BYTES[self._experiment]
        has_tracks = self._store["mode"] == "events"
        rest = kept_bytes - EVENT_BYTES * rows["events"] - track * rows["tracks"]
        if self._experiment == "gluex":  # It stores a candidate for each event, and counts those that fired a line
            if rows["candidates"] != rows["events"]:
                return ["candidates"]
            return ["tracks"] if has_tracks and rest not in range(0, candidate * rows["events"] + 1, candidate) else []
        rest -= candidate * rows["candidates"]
        if has_tracks:
            return ["candidates", "tracks"] if rest else []
        return ["candidates"] if rest < 0 or rest % track else []

    def _totals(self) -> dict[str, Any] | None:
        """The later of the ledger's and the summary's. None if the run is live and has moved on."""
        recorded, totals = self._recorded
        if not self.summary and (recorded != self.position or (not self.faults and self._marker_is_ahead())):
            return None
        counted = [each for each in (totals, self.summary) if each.get("bytes")]
        return max(counted, key=lambda each: each["bytes"]["stored"], default=None)

    def _marker_is_ahead(self) -> bool:
        return self.has_begun and self._read_marker() > self.position

    def _read_marker(self) -> Position:
        path = self.folder / layout.COMMITTED
        try:
            return Position(*struct.unpack("<QQ", layout.read_file(path)))
        except struct.error:
            raise Damaged(f"{path} is damaged: it does not hold a position") from None

    def _read_ledger(self) -> Position:
        if (row := checkpoint.copied_checkpoint_row(self.folder)) is None:
            return START
        try:
            _, segment, length, state = row
            totals = msgpack.unpackb(msgpack.unpackb(state)[1], strict_map_key=False)
        except (ValueError, TypeError, IndexError) as error:
            raise Damaged(f"{self.folder / layout.DATABASE} is damaged: {error}") from None
        self._recorded = Position(segment, length), totals
        return self._recorded[0]

    def _read_deleted(self) -> Deleted:
        """Nothing recorded it, so under store.keep all before the oldest file is taken for deleted."""
        paths = layout.log_paths(self.folder) + layout.parquet_paths(self.folder) if "keep" in self._store else []
        oldest = min((number for number in map(layout.segment_of, paths) if number is not None), default=0)
        return Deleted(min(oldest, max(self.position.segment - 1, 0)), {})  # The newest always stayed

    def _read_files(self, number: int) -> Files | None:
        if layout.log_path(self.folder, number).exists():
            return None
        files = {}
        for path in self.folder.glob(str(layout.parquet_path(Path(), "*", number))):
            try:
                files[path.parent.name] = KeptFile(pq.read_metadata(path).num_rows, path.stat().st_size, None)
            except FileNotFoundError:
                continue
            except (OSError, pa.ArrowException) as error:
                raise Damaged(f"cannot read {path}: {error}") from None
        return files or None

    def _require_log(self, number: int) -> None:
        if not (log := layout.log_path(self.folder, number)).exists():
            raise Damaged(f"{layout.parquet_path(self.folder, '*', number)} is missing, and so is {log}") from None

    def _verified_log(self, path: Path, content: bytes, is_open: bool) -> Content:
        return content

    def _verify_parquet(self, path: Path, content: bytes, file: KeptFile) -> None:
        if ZEROED_BLOCK in content:
            raise Damaged(f"{path} is damaged: it is zeroed from byte {content.index(ZEROED_BLOCK):,}")
