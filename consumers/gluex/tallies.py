"""What a GlueX stream counts. The truth is looked at here alone, once the verdicts are in."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from flesim.stream.data.gluex import CHARGED_CLASSES, CLASSES, FIRED, SELECTION, SPECIES, VERDICTS, class_of, species_of
from flesim.stream.data.outcome import Counts, Tally
from flesim.stream.errors import BadInput

METHODS = ("model", "cuts")

_BY_CLASS = {"method": METHODS, "generated": CLASSES}
IDENTIFIED = Tally("gluex_identified", "Particles, by the verdict on them.", {"identified": VERDICTS})
CONFUSION = Tally("gluex_confusion", "Particles, by true class and verdict.", _BY_CLASS | {"identified": VERDICTS})
CORRECT = Tally("gluex_correct", "Particles identified as their true class.", _BY_CLASS)
JUDGED = Tally("gluex_judged", "Particles put to a method. The cuts see charged ones only.", _BY_CLASS)
FATES = Tally(
    "gluex_selection",
    "Particles fired, by what the event selection made of them.",
    {"species": tuple(species.name for species in SPECIES), "outcome": SELECTION},
)
TRUTH_TALLIES = tuple(replace(tally, once=True) for tally in (CONFUSION, CORRECT, JUDGED, FATES))


def cross_count(shape: tuple[int, ...], *places: NDArray[Any]) -> NDArray[np.int64]:
    return np.bincount(np.ravel_multi_index(places, shape), minlength=int(np.prod(shape))).reshape(shape)


def confusion_matrix(generated: NDArray[np.int64], identified: NDArray[np.int64]) -> NDArray[np.int64]:
    """[CLASSES, VERDICTS]"""
    return cross_count(CONFUSION.shape[1:], generated, identified)


def count_selection(fired: pa.RecordBatch) -> NDArray[np.int64]:
    """[SPECIES, SELECTION]"""
    species, selection = species_of(np.asarray(fired["pdg"])), np.asarray(fired["selection"])
    if np.any((species < 0) | (selection < 0) | (selection >= len(SELECTION))):
        raise BadInput("the truth names a species, or an outcome of the selection, that does not exist")
    return cross_count(FATES.shape, species, selection)


def count_truth(fired: pa.RecordBatch | None, events: NDArray[np.int64], verdicts: Sequence[NDArray[Any]]) -> Counts:
    """`verdicts` has each of METHODS' for these events."""
    if fired is None or not fired.schema.equals(FIRED) or any(column.null_count for column in fired.columns):
        raise BadInput(f"a GlueX slice's truth needs the table `fired`, with the columns {', '.join(FIRED.names)}")
    fates = count_selection(fired)
    _, _, places = np.intersect1d(events, np.asarray(fired["event"]), return_indices=True)
    if len(places) != len(events):
        raise BadInput("a GlueX slice has an event that its truth lacks")
    generated = class_of(np.asarray(fired["pdg"])[places])
    confusion = np.stack([confusion_matrix(generated, identified) for identified in verdicts])
    confusion[METHODS.index("cuts"), len(CHARGED_CLASSES) :] = 0
    return {
        CONFUSION.name: confusion,
        CORRECT.name: confusion.diagonal(axis1=1, axis2=2).copy(),
        JUDGED.name: confusion.sum(axis=2),
        FATES.name: fates,
    }
