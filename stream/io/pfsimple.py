"""PFSimple's candidates, with the names and the definitions of a candidates table."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from flesim.stream.data.channels import CHANNELS
from flesim.stream.data.truth import GHOST, LABELS, PHYSICAL, SIGNAL
from flesim.stream.errors import BadInput
from flesim.stream.io.formats import TableFile, Types, require_once

MARK = "chi2_prim_first"
GENERATION = "generation"
TOPO_NDF = 3
"""PFSimple divides each χ² of the mother by its NDF, which for chi2_geo is 1."""
_RENAMED = {"pid": "pdg", "l": "decay_length", "distance": "dca", "z_error": "z_err"}
_NEEDED = (
    *("pid", "mass", "px", "py", "pz", "chi2_geo", "chi2_topo"),
    *(MARK, "chi2_prim_second", "cosine_first", "cosine_second"),
)
_DERIVED = ("pt", "rapidity", "chi2_prim", "chi2_prim_pos", "chi2_prim_neg", "p_pos", "p_neg")

Values = NDArray[Any]


def is_pfsimple(names: Sequence[str]) -> bool:
    """A table that was read and saved again is not: it has our definitions."""
    return "chi2_prim_pos" not in names and any(name.endswith(MARK) for name in names)


class PfSimpleTable:
    """Its AnalysisTree output or its plain tree, where each name starts with that of the branch."""

    def __init__(self, file: TableFile, source: object) -> None:
        prefix = next(name for name in file.names if name.endswith(MARK)).removesuffix(MARK)
        self._file, self._source = file, source
        self._stored = {name.removeprefix(prefix): name for name in file.names}
        require_once(file.names, (prefix + name for name in _NEEDED), f"{source}, as a table of PFSimple's,")
        self._numbers_events = "event" not in self._stored and "id" in self._stored
        added = [*["event"] * self._numbers_events, *_DERIVED, *["truth"] * (GENERATION in self._stored)]
        self.names: Sequence[str] = list(dict.fromkeys([*(_RENAMED.get(name, name) for name in self._stored), *added]))
        self.notes: Mapping[str, str] = file.notes

    def depth(self, name: str) -> int:
        return 0

    def chunks(self, types: Types, threads: int, entries: int | None = None) -> Iterator[pa.Table]:
        tables = self._file.chunks(dict.fromkeys(self._stored.values(), pa.float64()), threads)
        return (table.select(list(types)) for table in self._converted(tables))

    def whole(self, types: Types) -> pa.Table:
        return next(self._converted(iter([self._file.whole({})])))

    def _converted(self, tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
        event, last_id = -1, np.inf
        for table in tables:
            stored = {name: table[own] for name, own in self._stored.items() if own in table.column_names}
            columns = {_RENAMED.get(name, name): column for name, column in stored.items()}
            columns |= _derived({name: self._numbers(stored, name) for name in _NEEDED})
            if GENERATION in stored:
                columns["truth"] = pa.array(LABELS).take(self._truth(self._numbers(stored, GENERATION)))
            if self._numbers_events:  # The plain tree has no event number, but ids start again in each event
                ids = self._numbers(stored, "id")
                events = columns["event"] = event + np.cumsum(np.diff(ids, prepend=last_id) <= 0)
                event, last_id = (int(events[-1]), ids[-1]) if len(ids) else (event, last_id)
            yield pa.table(columns)

    def _numbers(self, stored: Mapping[str, pa.ChunkedArray], name: str) -> Values:
        try:
            return np.asarray(stored[name].cast(pa.float64(), safe=False).to_numpy())
        except pa.ArrowException as error:
            raise BadInput(f"{self._source}: {self._stored[name]} must hold numbers ({error})") from None

    def _truth(self, generation: Values) -> Values:
        """1 is a primary mother, and 2 and up a secondary one. Background is 0, or else minus a code whose thousands
        are 1 for daughters of one mother."""
        if np.isnan(generation).any():
            raise BadInput(f"{self._source}: {self._stored[GENERATION]} has empty values")
        return np.select([generation > 0, -generation // 1000 == 1], [SIGNAL, PHYSICAL], GHOST)


def _derived(stored: Mapping[str, Values]) -> dict[str, Values]:
    pt, chi2_topo = np.hypot(stored["px"], stored["py"]), TOPO_NDF * stored["chi2_topo"]
    angles = np.arccos(np.clip([stored["cosine_first"], stored["cosine_second"]], -1, 1))
    opening = angles.sum(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):  # The sine rule, in the triangle of the three momenta
        momenta = np.hypot(pt, stored["pz"]) * np.sin(angles[::-1]) / np.sin(opening)
    momenta[:, ~(momenta > 0).all(axis=0)] = np.nan
    by_order = {"p": momenta, "chi2_prim": np.array([stored[MARK], stored["chi2_prim_second"]])}
    columns = {"pt": pt, "chi2_topo": chi2_topo, "chi2_prim": np.maximum(chi2_topo - stored["chi2_geo"], 0)}
    columns |= {f"{stem}_{charge}": np.full(len(pt), np.nan) for stem in by_order for charge in ("pos", "neg")}
    table_mass = stored["mass"].copy()
    for channel in CHANNELS.values():
        rows = np.flatnonzero(stored["pid"] == channel.pdg)
        table_mass[rows] = channel.mass
        if channel.v0 is None and len(rows):
            positive = _positive_daughter(
                momenta[:, rows], opening[rows], stored["mass"][rows], channel.daughter_masses
            )
            for stem, values in by_order.items():
                columns[f"{stem}_pos"][rows] = values[positive, rows]
                columns[f"{stem}_neg"][rows] = values[1 - positive, rows]
    columns["rapidity"] = np.arcsinh(stored["pz"] / np.hypot(pt, table_mass))
    return {name: values.astype(np.float32) for name, values in columns.items()}


def _positive_daughter(momenta: Values, opening: Values, mass: Values, masses: tuple[float, float]) -> int:
    """0 or 1. The file does not say in which order its settings listed them, but only one order gives its masses.
    Between equal masses it is the second, as in PFSimple's examples."""

    def miss(first: float, second: float) -> Values:
        energies = np.hypot(momenta[0], first) * np.hypot(momenta[1], second)
        squared = first**2 + second**2 + 2 * (energies - momenta[0] * momenta[1] * np.cos(opening))
        return np.asarray(np.abs(squared - mass**2))

    as_listed, swapped = miss(*masses), miss(*masses[::-1])
    return 0 if (as_listed < swapped).sum() > (swapped < as_listed).sum() else 1
