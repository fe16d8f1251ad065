"""A generator file of any size: its collisions by number, in the laboratory's frame."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from flesim.producers.cbm.generated import Collisions, species_of
from flesim.producers.cbm.species import NEUTRON
from flesim.producers.generators.plausibility import NUCLEON_GEV, GeneratorSample, cm_rapidity
from flesim.producers.generators.records import CollisionRecord, Rapidities, StoredCollisions
from flesim.producers.generators.settings import GeneratorSettings
from flesim.producers.generators.text import READERS, TextCollisions
from flesim.stream.data.particles import LAMBDA, PROTON
from flesim.stream.errors import BadInput, Implausible
from flesim.stream.io.formats import format_of

SAMPLE_COLLISIONS, SAMPLE_PARTICLES = 500, 20_000
"""A sample ends at whichever it reaches first."""
SINGLE_BARYONS = {1000010010: PROTON, 1000000010: NEUTRON, 1010000010: LAMBDA}
"""Some generators give these a nucleus's code."""


class GeneratorFile:
    """Opening one finds its collisions, and reads the first and the last."""

    def __init__(self, path: Path, settings: GeneratorSettings) -> None:
        self._path, self._settings, self._stored = path, settings, _opened(path)
        self._latest: dict[int, CollisionRecord] = {}
        """The collisions of the last read, as the next one overlaps it."""
        self._known: set[int] = set()
        if not len(self):
            raise BadInput(f"{path} holds no collisions")
        self._record(len(self) - 1)
        if (first := next(self._filled_records(), None)) is None:
            raise BadInput(f"{path} holds no particles: each of its {len(self):,} collisions is empty")
        self.beam_momentum = settings.beam_momentum or (_beam_momentum(first.frame) if first.frame else None)
        """In GeV/c per nucleon. None where nothing needs or states it."""
        self._target_rapidity(first)

    def __len__(self) -> int:
        return len(self._stored)

    def check(self) -> None:
        """Raises Implausible if the collisions' weights differ, or if the particles at the start of the file cannot be
        in the units, the frame and the beam that they are taken to be in."""
        if weights := self._stored.unequal_weights():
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

    def _record(self, number: int) -> CollisionRecord:
        record = self._stored.record(number)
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
                raise BadInput(
                    f"{self._stored.place_of(number)}: {reason}, which is in the collision that starts here. {way_out}"
                )
            warnings.warn(f"{self._path}: {reason}, so it is left out", stacklevel=1)
        return replace(record, pdg=pdg[kept], momentum=record.momentum[kept])


def _opened(path: Path) -> StoredCollisions:
    kind = format_of(path)
    if kind == "unigen":
        from flesim.producers.generators.unigen import UnigenCollisions  # uproot takes most of a second to load

        return UnigenCollisions(path)
    if kind not in READERS:
        raise BadInput(f"{path} is not a UrQMD f14, UniGen, OSCAR2013 or HepMC3 file")
    return TextCollisions(path, READERS[kind])


def _contradicts(stated: Rapidities | None, target_rapidity: float) -> bool:
    return stated is not None and abs(stated.target - target_rapidity) > 0.02


def _beam_momentum(frame: Rapidities) -> float:
    return NUCLEON_GEV * math.sinh(frame.beam - frame.target)
