"""A generator file of any size: its collisions by number, in the laboratory's frame."""

import math
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from flesim.producers.cbm.generated import Collisions, species_of
from flesim.producers.cbm.species import NEUTRON
from flesim.producers.generators.hepmc import HepmcReader
from flesim.producers.generators.oscar import OscarReader
from flesim.producers.generators.plausibility import NUCLEON_GEV, GeneratorSample, cm_rapidity
from flesim.producers.generators.records import CollisionRecord, Lines, Malformed, Rapidities, Reader
from flesim.producers.generators.settings import GeneratorSettings
from flesim.producers.generators.urqmd import UrqmdReader
from flesim.stream.data.particles import LAMBDA, PROTON
from flesim.stream.errors import BadInput, Implausible
from flesim.stream.io.formats import HEAD_BYTES, READ_ERRORS, format_of, open_bytes

READERS: dict[str, Callable[[Lines], Reader]] = {"urqmd": UrqmdReader, "oscar": OscarReader, "hepmc": HepmcReader}
BLOCK_BYTES = 1 << 22
LONGEST_RECORD_BYTES = 1 << 28
MOST_HANDLES = 16
SAMPLE_COLLISIONS, SAMPLE_PARTICLES = 500, 20_000
"""A sample ends at whichever it reaches first."""
SINGLE_BARYONS = {1000010010: PROTON, 1000000010: NEUTRON, 1010000010: LAMBDA}
"""Some generators give these a nucleus's code."""


class GeneratorFile:
    """Opening one scans it for where its collisions start, and parses the first and the last."""

    def __init__(self, path: Path, settings: GeneratorSettings) -> None:
        kind = format_of(path)
        if kind not in READERS:
            raise BadInput(f"{path} is not a UrQMD f14, OSCAR2013 or HepMC3 file")
        self._path, self._settings = path, settings
        self._handles: list[BinaryIO] = []
        weakref.finalize(self, _close, self._handles)
        self._held = (0, b"")
        """The end of the file and where that starts, while it is being opened."""
        self._latest: dict[int, CollisionRecord] = {}
        """The collisions of the last read, as the next one overlaps it."""
        self._known: set[int] = set()

        self._reader = self._parsed(READERS[kind], 0, HEAD_BYTES)
        cuts, size = self._scan()
        self._parsed(self._reader.check_end, cuts[-1] if cuts else 0, size)
        self._edges = np.array(self._reader.records(cuts, size))
        if not len(self):
            raise BadInput(f"{path} holds no collisions")
        self._record(len(self) - 1)
        self._held = (0, b"")
        if (first := next(self._filled_records(), None)) is None:
            raise BadInput(f"{path} holds no particles: each of its {len(self):,} collisions is empty")
        self.beam_momentum = settings.beam_momentum or (_beam_momentum(first.frame) if first.frame else None)
        """In GeV/c per nucleon. None where nothing needs or states it."""
        self._target_rapidity(first)

    def __len__(self) -> int:
        return len(self._edges) - 1

    def check(self) -> None:
        """Raises Implausible if the collisions' weights differ, or if the particles at the start of the file cannot be
        in the units, the frame and the beam that they are taken to be in."""
        if weights := self._reader.unequal_weights:
            raise Implausible(
                f"{self._path} has weighted collisions, and flesim counts each once: the first weighs {weights[0]:g}, "
                f"and number {weights[2]:,} (counted from 0) {weights[1]:g}. Generate unweighted ones."
            )
        records = self._sample()
        sample, settings = GeneratorSample(records), self._settings
        if fault := sample.wrong_units():
            raise Implausible(f"{self._path}: {fault}.")

        taken = [self._target_rapidity(record) for record in records]
        in_cm = self.beam_momentum if settings.frame == "cm" else None
        fault, stated = sample.wrong_direction(taken), records[0].frame
        # A file's own word counts against the settings only if its particles bear it out
        if stated and not sample.wrong_direction([(record.frame or stated).target for record in records]):
            if _contradicts(stated, taken[0]):
                raise Implausible(
                    f"{self._path} states a beam of {_beam_momentum(stated):.3g} GeV/c per nucleon and a target at "
                    f"rapidity {stated.target + 0:.2f}, as its particles suggest too, where the settings put the "
                    f"target at {taken[0]:.2f}. Leave generator.frame and generator.beam_momentum unset."
                )
        elif in_cm:
            fault = sample.wrong_centre_of_mass(in_cm) or fault
        if fault:
            frame = "the laboratory's frame" if settings.frame == "lab" else "the frame that it states"
            frame = f"the centre of mass of a beam of {in_cm:g} GeV/c per nucleon" if in_cm else frame
            message = f"{self._path} cannot be in {frame}: {fault}. {sample.suggestion(in_cm)}"
            if not (in_cm and sample.only_scatters(in_cm)):
                raise Implausible(message)
            warnings.warn(message, stacklevel=1)

    def read(self, start: int, stop: int) -> Collisions:
        if not 0 <= start <= stop <= len(self):
            raise IndexError(f"{self._path} has {len(self)} collisions, not {start} to {stop}")
        self._latest = {number: self._latest.get(number) or self._record(number) for number in range(start, stop)}
        records = self._latest.values()
        counts = [len(record.pdg) for record in records]
        targets = [self._target_rapidity(record) for record in records]
        if any(_contradicts(record.frame, target) for record, target in zip(records, targets, strict=True)):
            warnings.warn(f"{self._path} states another frame than the settings, which are used", stacklevel=1)
        boost = -np.repeat(targets, counts or 0)
        energy, px, py, pz = np.concatenate([np.empty((0, 4)), *(record.momentum for record in records)]).T.copy()
        pdg = np.concatenate([np.empty(0, np.int32), *(record.pdg for record in records)])
        return Collisions(np.cumsum([0, *counts]), pdg, px, py, np.cosh(boost) * pz + np.sinh(boost) * energy)

    def _filled_records(self) -> Iterator[CollisionRecord]:
        return (record for record in map(self._record, range(len(self))) if len(record.pdg))

    def _sample(self) -> list[CollisionRecord]:
        records, particles = [], 0
        for record in self._filled_records():
            records.append(record)
            particles += len(record.pdg)
            if len(records) >= SAMPLE_COLLISIONS or particles >= SAMPLE_PARTICLES:
                break
        return records

    def _target_rapidity(self, record: CollisionRecord) -> float:
        asked, stated = self._settings.frame, record.frame
        if stated is not None and (asked is None or not len(record.pdg)):
            return stated.target
        if asked == "lab" or not len(record.pdg):
            return 0.0
        if asked == "cm" and self.beam_momentum:
            return -cm_rapidity(self.beam_momentum)
        raise BadInput(
            f"{self._path} does not state its frame and beam energy. Add --set generator.frame=lab, or --set "
            "generator.frame=cm --set generator.beam_momentum=P, with P in GeV/c per nucleon on the fixed target. "
            f"{GeneratorSample(self._sample()).suggestion()}"
        )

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

    def _record(self, number: int) -> CollisionRecord:
        start = int(self._edges[number])
        record = self._parsed(self._reader.parse, start, int(self._edges[number + 1]))
        if self._known.issuperset(record.pdg.tolist()) and not record.unknown:
            return record
        pdg, faults = record.pdg.copy(), [f"flesim knows no decay for {name}" for name in record.unknown]
        kept = np.ones(len(pdg), np.bool_)
        for code in set(pdg.tolist()) - self._known:
            if abs(code) in SINGLE_BARYONS:
                pdg[record.pdg == code] = np.sign(code) * SINGLE_BARYONS[abs(code)]
                continue
            try:
                species_of(code)
                self._known.add(code)
            except BadInput as fault:
                faults.append(str(fault))
                kept &= record.pdg != code
        for reason in sorted(faults):
            if not self._settings.leave_out_unknown:
                way_out = "Let the generator decay it, or set generator.leave_out_unknown=true to go without it"
                raise self._fault(start, 0, f"{reason}, which is in the collision that starts here. {way_out}")
            warnings.warn(f"{self._path}: {reason}, so it is left out", stacklevel=1)
        return replace(record, pdg=pdg[kept], momentum=record.momentum[kept])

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
        """Lines are counted only now, which keeps the scan fast."""
        blocks = (self._bytes(done, min(done + BLOCK_BYTES, start)) for done in range(0, start, BLOCK_BYTES))
        line = 1 + sum(block.count(b"\n") for block in blocks) + lines_on
        return BadInput(f"{self._path}, line {line}: {reason}")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except READ_ERRORS as error:
            raise BadInput(f"cannot read {self._path}: {error}") from None


def _contradicts(stated: Rapidities | None, target_rapidity: float) -> bool:
    return stated is not None and abs(stated.target - target_rapidity) > 0.02


def _beam_momentum(frame: Rapidities) -> float:
    return NUCLEON_GEV * math.sinh(frame.beam - frame.target)


def _close(handles: list[BinaryIO]) -> None:
    for file in handles:
        file.close()
