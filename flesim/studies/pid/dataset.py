"""A data set, and how the particle gun fills it: a Parquet file for each split, of ROWS and the true species."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from flesim.consumers.gluex.rows import HypothesisRows
from flesim.consumers.gluex.tallies import count_selection
from flesim.producers.gluex.gun import Shots, fire
from flesim.stream.data.gluex import ACCEPTED, CHARGED_CLASSES, NO_ID, ROWS, SELECTION, SPECIES, class_of
from flesim.stream.errors import BadInput
from flesim.stream.io.files import new_file
from flesim.views.progress import progress

FORMAT_VERSION = 1
SPLITS = ("training", "validation", "test")
NOTES_KEY = b"flesim.pid"
TRUTH = "mc_pdg"


@dataclass(frozen=True)
class Split:
    rows: HypothesisRows
    pdg: NDArray[np.int32]
    """The true species, for each row."""
    notes: Mapping[str, Any]
    """`origin` says in words where the rows came from, and `selection`, if they were simulated, holds Table 1."""

    def take(self, chosen: NDArray[Any]) -> Split:
        return Split(self.rows.take(chosen), self.pdg[chosen], self.notes)

    @cached_property
    def row_classes(self) -> NDArray[np.int64]:
        return class_of(self.pdg)

    @property
    def classes(self) -> NDArray[np.int64]:
        """The true class of each event."""
        return self.row_classes[self.rows.starts]

    def of_kind(self, kind: str) -> Split:
        return self.take(self.rows.charged == (kind == "charged"))

    def true_hypotheses(self) -> Split:
        return self.take((self.rows.hypothesis == self.row_classes) | ~self.rows.charged)

    def first(self, events: int | None) -> Split:
        """At most so many events of each species."""
        if events is None:
            return self
        species, chosen = self.pdg[self.rows.starts], np.zeros(len(self.rows.starts), bool)
        for pdg in np.unique(species):
            chosen[np.flatnonzero(species == pdg)[:events]] = True
        return self.take(np.repeat(chosen, self.rows.sizes))


def split_path(folder: Path, name: str) -> Path:
    return folder / f"{name}.parquet"


def write_split(folder: Path, name: str, rows: pa.Table, pdg: NDArray[np.integer], notes: Mapping[str, Any]) -> None:
    table = rows.append_column(TRUTH, pa.array(pdg.astype(np.int32))).sort_by("event")
    stamped = json.dumps({"format_version": FORMAT_VERSION, **notes})
    with new_file(split_path(folder, name)) as temporary:
        pq.write_table(table.replace_schema_metadata({NOTES_KEY: stamped}), temporary, use_dictionary=False)


def read_notes(folder: Path, name: str) -> dict[str, Any]:
    with _reading(folder, name) as path:
        schema = pq.read_schema(path)
        notes: dict[str, Any] = {"origin": path.name, **json.loads((schema.metadata or {}).get(NOTES_KEY, "{}"))}
        if notes.setdefault("format_version", FORMAT_VERSION) != FORMAT_VERSION:
            raise ValueError(f"its format version is {notes['format_version']}, and this flesim reads {FORMAT_VERSION}")
        if missing := [column for column in (*ROWS.names, TRUTH) if column not in schema.names]:
            raise ValueError(f"it has no column {missing[0]}")
    return notes


def read_split(folder: Path, name: str) -> Split:
    notes = read_notes(folder, name)
    with _reading(folder, name) as path:
        table = pq.read_table(path)
        split = Split(HypothesisRows.of(table), np.asarray(table[TRUTH]), notes)
        if np.any(unknown := split.row_classes == NO_ID):
            raise ValueError(f"it has the PDG code {split.pdg[unknown][0]}, which is none of the paper's 13 species")
        if np.any(split.rows.charged != (split.row_classes < len(CHARGED_CLASSES))):
            raise ValueError("it has a charged particle without a hypothesis, or a neutral one with one")
    return split


def check_apart(folder: Path, required: Sequence[str]) -> None:
    """Refuses a data set that lacks one of these splits, or in which an event has rows on both sides of a split."""
    events = {}
    for name in SPLITS:
        if name in required or split_path(folder, name).exists():
            read_notes(folder, name)
            with _reading(folder, name) as path:
                events[name] = np.unique(pq.read_table(path, columns=["event"])["event"])
    for first, second in combinations(events, 2):
        if len(shared := np.intersect1d(events[first], events[second], assume_unique=True)):
            raise BadInput(f"event {shared[0]} of {folder} is among both the {first} and the {second} events")


@contextmanager
def _reading(folder: Path, name: str) -> Iterator[Path]:
    path = split_path(folder, name)
    if not path.is_file():
        raise BadInput(f"there is no {path}: `flesim pid simulate` and `flesim pid import` make a data set's folder")
    try:
        yield path
    except (OSError, ValueError, pa.ArrowException) as error:
        raise BadInput(f"cannot read {path}: {error}") from None


FIRST_EVENT = {"test": 0, "validation": len(SPECIES) << 50, "training": len(SPECIES) << 51}
"""A stream fires the test split's events, so whatever its seed it meets none that a model has learnt from."""
BLOCK = 20_000


def simulate_splits(folder: Path, events: Mapping[str, int], seed: int) -> None:
    """So many accepted events of each species, in each split that the folder lacks."""
    for name, wanted in events.items():
        if wanted and not split_path(folder, name).exists():
            with progress(f"Simulating the {name} split", wanted * len(SPECIES), unit="events") as advance:
                firsts = range(FIRST_EVENT[name], FIRST_EVENT[name] + len(SPECIES))
                _store(folder, name, (shots for n in firsts for shots in _accept(n, wanted, seed, advance)), seed)


def simulate_stream(folder: Path, fired: int, seed: int) -> None:
    """A test split of the very particles that `flesim run gluex --events` fires."""

    def blocks(advance: Callable[[int], None]) -> Iterator[Shots]:
        for first in range(0, fired, BLOCK):
            shots = fire(np.arange(first, min(first + BLOCK, fired)), seed)
            advance(len(shots.fired))
            yield shots

    with progress("Simulating", fired, unit="particles") as advance:
        _store(folder, "test", blocks(advance), seed)


def _accept(first: int, wanted: int, seed: int, advance: Callable[[int], None]) -> Iterator[Shots]:
    """Fires one species until the selection has accepted enough."""
    while wanted:
        events = first + len(SPECIES) * np.arange(min(BLOCK, 2 * wanted + 100))
        shots = fire(events, seed)
        accepted = np.flatnonzero(np.asarray(shots.fired["selection"]) == ACCEPTED)[:wanted]
        if len(accepted) == wanted:
            rows = np.searchsorted(np.asarray(shots.rows["event"]), events[accepted[-1]], "right")
            shots = Shots(shots.rows.slice(0, rows), shots.fired.slice(0, accepted[-1] + 1))
        yield shots
        advance(len(accepted))
        first, wanted = events[-1] + len(SPECIES), wanted - len(accepted)


def _store(folder: Path, name: str, blocks: Iterator[Shots], seed: int) -> None:
    codes = np.array([species.pdg for species in SPECIES])
    selection, batches = np.zeros((len(SPECIES), len(SELECTION)), np.int64), []
    for shots in blocks:
        selection += count_selection(shots.fired)
        hypothesis, pdg = np.asarray(shots.rows["hypothesis"]), codes[np.asarray(shots.rows["event"]) % len(SPECIES)]
        true = (class_of(hypothesis) == class_of(pdg)) | (hypothesis == 0)
        batches.append(shots.rows.filter(true) if name == "training" else shots.rows)
    rows = pa.Table.from_batches(batches, ROWS)
    notes = {"origin": f"flesim's GlueX particle gun, seed {seed}", "selection": selection.tolist()}
    write_split(folder, name, rows, codes[np.asarray(rows["event"]) % len(SPECIES)], notes)
