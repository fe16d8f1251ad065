"""The collisions of a text file of any size, by number."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from flesim.producers.generators.hepmc import HepmcReader
from flesim.producers.generators.oscar import OscarReader
from flesim.producers.generators.records import CollisionRecord, Lines, Malformed, Reader, UnequalWeights
from flesim.producers.generators.urqmd import UrqmdReader
from flesim.stream.errors import BadInput
from flesim.stream.io.formats import HEAD_BYTES, READ_ERRORS, open_bytes

READERS: dict[str, Callable[[Lines], Reader]] = {"urqmd": UrqmdReader, "oscar": OscarReader, "hepmc": HepmcReader}
BLOCK_BYTES = 1 << 22
LONGEST_RECORD_BYTES = 1 << 28
MOST_HANDLES = 16


class TextCollisions:
    """Opening one scans it for where its collisions start."""

    def __init__(self, path: Path, reader: Callable[[Lines], Reader]) -> None:
        self._path = path
        self._handles: list[BinaryIO] = []
        weakref.finalize(self, _close, self._handles)
        self._held = (0, b"")
        """The end of the file and where that starts, until the first collision is read."""
        self._reader = self._parsed(reader, 0, HEAD_BYTES)
        cuts, size = self._scan()
        self._parsed(self._reader.check_end, cuts[-1] if cuts else 0, size)
        self._edges = np.array(self._reader.records(cuts, size))

    def __len__(self) -> int:
        return len(self._edges) - 1

    def record(self, number: int) -> CollisionRecord:
        if number == 0:
            self._held = (0, b"")
        return self._parsed(self._reader.parse, int(self._edges[number]), int(self._edges[number + 1]))

    def place_of(self, number: int) -> str:
        return self._line(int(self._edges[number]), 0)

    def unequal_weights(self) -> UnequalWeights | None:
        return self._reader.unequal_weights

    def _scan(self) -> tuple[list[int], int]:
        cuts: list[int] = []
        position, before, previous = 0, b"", b""
        with self._reading(), open_bytes(self._path) as file:
            while block := file.read(BLOCK_BYTES) + file.readline(BLOCK_BYTES):
                cuts += (position + cut - 1 for cut in self._reader.cuts(b"\n" + block.lower()))
                position += len(block)
                before, previous = previous, block
        self._held = (position - len(before) - len(previous), before + previous)
        return cuts, position

    def _parsed[T](self, parse: Callable[[Lines], T], start: int, stop: int) -> T:
        if stop - start > LONGEST_RECORD_BYTES:
            raise self._fault(start, 0, f"no collision ends within {LONGEST_RECORD_BYTES >> 20} MiB of here")
        text = self._bytes(start, stop).lower().removeprefix(b"\xef\xbb\xbf")
        lines = [line.strip() for line in text.split(b"\n")]
        try:
            return parse(list(filter(None, lines)))
        except Malformed as fault:
            filled = [place for place, line in enumerate(lines) if line]
            raise self._fault(start, filled[fault.line], str(fault)) from None

    def _bytes(self, start: int, stop: int) -> bytes:
        """No handle ever seeks backwards, which would unpack a compressed file again from its start. Threads that read
        out of turn get a few handles, each of which passes through the file once."""
        held_from, held = self._held
        if held and start >= held_from:
            return held[start - held_from : stop - held_from]
        with self._reading():
            if not (behind := [file for file in self._handles if file.tell() <= start]):
                if len(self._handles) >= MOST_HANDLES:
                    self._handles.pop(0).close()
                self._handles += (behind := [open_bytes(self._path)])
            file = max(behind, key=lambda file: file.tell())
            file.seek(start)
            return file.read(stop - start)

    def _fault(self, start: int, lines_on: int, reason: str) -> BadInput:
        return BadInput(f"{self._line(start, lines_on)}: {reason}")

    def _line(self, start: int, lines_on: int) -> str:
        """Lines are counted only now, which keeps the scan fast."""
        blocks = (self._bytes(done, min(done + BLOCK_BYTES, start)) for done in range(0, start, BLOCK_BYTES))
        line = 1 + sum(block.count(b"\n") for block in blocks) + lines_on
        return f"{self._path}, line {line}"

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except READ_ERRORS as error:
            raise BadInput(f"cannot read {self._path}: {error}") from None


def _close(handles: list[BinaryIO]) -> None:
    for file in handles:
        file.close()
