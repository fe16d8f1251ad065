"""Makes a data set from the files of the paper's authors, raw or processed."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from flesim.stream.data.gluex import (
    CHARGED_CLASSES,
    FEATURES,
    LIGHT_CM_PER_NS,
    MUON,
    NULL_VALUES,
    ROWS,
    SHOWER_FEATURES,
    class_of,
    mass_of,
    species_of,
)
from flesim.stream.data.particles import PION
from flesim.stream.errors import BadInput
from flesim.stream.io.files import claim_folder
from flesim.studies.pid.dataset import TRUTH, write_split
from flesim.studies.pid.hdf5 import Frame, read_frame
from flesim.views.progress import progress

NO_TRACK = 1e6
"""`docaTrack` in a raw file, where no track points at the cluster."""
NO_TIME = -10.0
GROUPS_PER_SPECIES, VALIDATION_GROUPS = 40_000, 20_000
FIRST_TRAINING_EVENT = 2**53
"""Training rows have no `group`, and are numbered from beyond any that a file can hold exactly."""


def import_files(paths: Sequence[Path], out: Path, trust: bool = False) -> str:
    """Gives an account of what was written. Nothing is, unless every file can be read."""
    claim_folder(out)
    taught: dict[Path, Frame] = {}
    judged: dict[Path, Frame] = {}
    left_out = 0
    with progress("Reading", len(paths), unit="files") as advance:
        for path in dict.fromkeys(path.resolve() for path in paths):
            file = _File(path, read_frame(path, trust))
            rows = file.rows(FIRST_TRAINING_EVENT + len(taught) * 2**40)
            # The paper's own selection has no track for a neutral particle, and one for a charged particle.
            consistent = (rows["hypothesis"] != 0) == _is_charged(rows[TRUTH])
            left_out += int(np.count_nonzero(~consistent))
            rows = _take(rows, consistent)
            if "group" in file.frame:
                judged[path] = _new_events(path, rows, judged)
            else:
                _check_species_are_new(path, rows, taught)
                taught[path] = rows
            advance(1)

    validating = {path: rows["event"] % GROUPS_PER_SPECIES < VALIDATION_GROUPS for path, rows in judged.items()}
    splits = {
        "training": taught,
        "validation": {path: _take(rows, validating[path]) for path, rows in judged.items()},
        "test": {path: _take(rows, ~validating[path]) for path, rows in judged.items()},
    }
    account = []
    for name, parts in splits.items():
        if sources := [path for path, rows in parts.items() if len(rows["event"])]:
            joined = {column: np.concatenate([parts[path][column] for path in sources]) for column in parts[sources[0]]}
            table = pa.table([joined[column] for column in ROWS.names], schema=ROWS)
            write_split(out, name, table, joined[TRUTH], {"origin": ", ".join(path.name for path in sources)})
            account.append(f"{name}: {len(np.unique(joined['event'])):,} events in {len(table):,} rows")
    if not account:
        raise BadInput("the files hold no usable row")
    if left_out:
        account.append(f"left out: {left_out:,} rows of a neutral particle with a track, or a charged one without")
    return "\n".join([*account, f"The data set is in {out}"])


def _is_charged(pdg: NDArray[Any]) -> NDArray[np.bool_]:
    return class_of(pdg) < len(CHARGED_CLASSES)


def _take(rows: Frame, chosen: NDArray[Any]) -> Frame:
    return {name: column[chosen] for name, column in rows.items()}


def _check_species_are_new(path: Path, rows: Frame, earlier: dict[Path, Frame]) -> None:
    for other, known in earlier.items():
        if len(shared := np.intersect1d(rows[TRUTH], known[TRUTH])):
            raise BadInput(
                f"{other} and {path} both hold training events of PDG code {shared[0]}, which may be the same events: "
                "import the raw file or the processed ones, not both"
            )


def _new_events(path: Path, rows: Frame, earlier: dict[Path, Frame]) -> Frame:
    """A processed file repeats events of the raw one, and each counts once."""
    for other, known in earlier.items():
        shared, here, there = np.intersect1d(rows["event"], known["event"], return_indices=True)
        if not all(np.array_equal(rows[name][here], known[name][there], equal_nan=True) for name in (TRUTH, "E")):
            raise BadInput(f"{other} and {path} use the same group numbers for different events")
        rows = _take(rows, ~np.isin(rows["event"], shared))
    return rows


class _File:
    def __init__(self, path: Path, frame: Frame) -> None:
        self._path, self.frame = path, frame

    def rows(self, first_event: int) -> Frame:
        """The columns of ROWS, and the truth. `first_event` numbers rows that have no group."""
        grouped = "group" in self.frame or "true ptype" in self.frame
        fitted = self._codes("ptype")
        truth = self._codes("true ptype") if grouped else fitted
        events = self._whole("group") if grouped else first_event + np.arange(len(truth))
        if len(np.unique(events)) != len(np.unique(np.stack([events, truth]), axis=1).T):
            raise BadInput(f"{self._path} has a group whose rows differ in their true ptype")

        needed = FEATURES if _is_charged(truth).any() else tuple(set(SHOWER_FEATURES) - {"docaTrack"})
        rows = {
            name: self._feature(name, null) if name in needed or name in self.frame else np.full(len(truth), np.nan)
            for name, null in NULL_VALUES.items()
        }
        rows["docaTrack"][rows["docaTrack"] >= NO_TRACK] = np.nan
        rows["q"] = np.nan_to_num(rows["q"])
        fitted = np.where(np.abs(fitted) == MUON, -np.sign(fitted) * PION, fitted)
        hypothesis = np.where((rows["q"] != 0) & _is_charged(fitted), fitted, 0).astype(np.int32)
        with np.errstate(all="ignore"):
            rows["tFlight"] = self._flight_time(rows, hypothesis)
            floats = {name: column.astype(np.float32) for name, column in rows.items()}
        return {"event": events, "hypothesis": hypothesis, **floats, TRUTH: truth}

    def _flight_time(self, rows: Frame, hypothesis: NDArray[np.int32]) -> NDArray[np.float64]:
        """As the file predicts it, for the calorimeter that has the shower; failing that, path length over βc."""
        forward = ~np.isnan(rows["E1E9"])
        given = np.full(len(forward), np.nan)
        if "tFlights" in self.frame and len(forward):
            times = self._numbers("tFlights", (len(forward), 4))
            given = np.where(forward, times[:, 2], times[:, 0])
        elif {"tFlightBCAL", "tFlightFCAL"} <= self.frame.keys():
            given = np.where(forward, self._feature("tFlightFCAL", NO_TIME), self._feature("tFlightBCAL", NO_TIME))
        path = np.where(forward, rows["fCalPathLength"], rows["bCalPathLength"])
        p_squared = rows["px"] ** 2 + rows["py"] ** 2 + rows["pz"] ** 2
        return np.where(given > 0, given, path * np.sqrt(1 + mass_of(hypothesis) ** 2 / p_squared) / LIGHT_CM_PER_NS)

    def _numbers(self, name: str, shape: tuple[int, ...] | None = None) -> NDArray[np.float64]:
        if name not in self.frame:
            raise BadInput(f"{self._path} has no column {name!r}")
        column = self.frame[name]
        try:
            return np.array(column.tolist() if column.dtype == object else column, float).reshape(shape or len(column))
        except (TypeError, ValueError, OverflowError) as error:
            wanted = "lists of four numbers" if shape else "numbers"
            raise BadInput(f"the column {name!r} of {self._path} must hold {wanted}: {error}") from None

    def _feature(self, name: str, null: float) -> NDArray[np.float64]:
        values = self._numbers(name)
        return np.where((values == null) | np.isinf(values), np.nan, values)

    def _whole(self, name: str) -> NDArray[np.int64]:
        values = self._numbers(name)
        if np.any(wrong := ~(np.abs(values) < FIRST_TRAINING_EVENT) | (values != np.rint(values))):
            raise BadInput(f"the column {name!r} of {self._path} must hold whole numbers, and has {values[wrong][0]}")
        return values.astype(np.int64)

    def _codes(self, name: str) -> NDArray[np.int64]:
        codes = self._whole(name)
        if np.any(unknown := species_of(codes) < 0):
            raise BadInput(f"the column {name!r} of {self._path} has {codes[unknown][0]}, none of the 13 PDG codes")
        return codes
