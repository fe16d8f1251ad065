"""The truth tables of a batch, read off its particles."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from flesim.producers.cbm.particles import ACCEPTED, DECAYED, TRACK_COLUMNS, TRACKED, Flown, Particles
from flesim.producers.cbm.species import SpeciesTable
from flesim.stream.data.columns import Array, Columns
from flesim.stream.data.truth import AT_FIRST_HIT, Origin

DTYPES = {
    pa.from_numpy_dtype(dtype): dtype for dtype in (np.bool_, np.int8, np.int32, np.int64, np.float32, np.float64)
}


def as_batch(columns: Mapping[str, Array], schema: pa.Schema) -> pa.RecordBatch:
    arrays = [columns[field.name].astype(DTYPES[field.type], copy=False) for field in schema]
    return pa.record_batch(arrays, schema=schema)


def look_up(values: Array, rows: Array, none: int = -1) -> Array:
    """values[rows], and `none` for a row of −1."""
    return np.where(rows >= 0, values.take(rows), none) if len(values) else np.full(len(rows), none, values.dtype)


class TruthTables:
    """`tracked` lists the particles that have a track, in the order of their tracks. A particle's id is its row."""

    def __init__(self, particles: Particles, count: int, species: SpeciesTable, tracked: Array) -> None:
        self._particles, self._species, self._count, self._tracked = particles, species, count, tracked
        self._pdg = species.pdg.take(particles.kind[:count])
        self.track = np.full(count, -1, np.int32)
        """By particle: its place in `tracked`."""
        self.track[tracked] = np.arange(len(tracked), dtype=np.int32)
        self._decays = self._sought_decays()
        self._decay = np.full(count, -1, np.int32)
        self._decay[self._decays] = np.arange(len(self._decays))

    def _sought_decays(self) -> Array:
        particles, sought = self._particles, self._species.sought
        rows = np.flatnonzero(particles.fate[: self._count] == DECAYED)
        rows = rows[sought.take(particles.mode.take(rows))]
        first = particles.first_daughter[rows]
        whole_chain = ~self._is_neutral(first) | sought.take(particles.mode[first], mode="clip")
        rows = rows[whole_chain]
        return np.asarray(rows[np.argsort(particles.collision[rows], kind="stable")])

    def _is_neutral(self, rows: Array) -> Array:
        return np.asarray(self._species.charge[self._particles.kind[rows]] == 0)

    def tracks(self) -> Columns:
        particles, rows = self._particles, self._tracked
        mother, origin = particles.mother.take(rows), particles.origin.take(rows).astype(np.int8)
        real = origin != int(Origin.FAKE)
        return {
            "mc_pdg": self._pdg.take(rows) * real,
            "mc_mother": mother,
            "mc_mother_pdg": look_up(self._pdg, mother, 0),
            "mc_particle": np.where(real, rows, -1).astype(np.int32),
            "collision": particles.collision.take(rows),
            "decay": look_up(self._decay, mother),
            "origin": origin,
        }

    def decays(self, run_ends: Array, run_weights: Array) -> Columns:
        """The primaries come in runs of one weight, which their descendants inherit."""
        particles, rows = self._particles, self._decays
        born, ended, mother = particles.born, particles.ended, particles.mother[rows]
        first = particles.first_daughter[rows]
        cascade = self._is_neutral(first)
        v0_first = np.where(cascade, particles.first_daughter[first], first)
        swapped = self._species.charge[particles.kind[v0_first]] < 0
        positive, negative, second = v0_first + swapped, v0_first + ~swapped, first + 1
        seen = np.minimum.reduce([particles.seen[daughter] for daughter in (positive, negative, second)])

        primary = rows
        while (ancestor := particles.mother[primary]).max(initial=-1) >= 0:
            primary = np.where(ancestor >= 0, ancestor, primary)
        pt, pz = np.hypot(born.px[rows], born.py[rows]), born.pz[rows]
        return {name: getattr(ended, name)[rows] for name in ("x", "y", "z", "px", "py", "pz")} | {
            "collision": particles.collision[rows],
            "particle": rows,
            "pdg": self._pdg[rows],
            "mother": mother,
            "mother_pdg": look_up(self._pdg, mother, 0),
            "mother_row": look_up(self._decay, mother),
            "track_pos": self.track[positive],
            "track_neg": self.track[negative],
            "track_bachelor": np.where(cascade, self.track[second], -1),
            "pt": pt,
            "rapidity": np.arcsinh(pz / np.hypot(pt, self._species.mass[particles.kind[rows]])),
            "weight": run_weights[np.searchsorted(run_ends, primary, side="right")],
            "in_acceptance": seen >= ACCEPTED,
            "reconstructed": seen == TRACKED,
        }

    def accepted(self, collisions: int) -> Array:
        """Charged particles in the acceptance, by collision."""
        particles, count = self._particles, self._count
        counted = (particles.seen[:count] >= ACCEPTED) & (particles.origin[:count] != int(Origin.FAKE))
        return np.bincount(particles.collision.take(np.flatnonzero(counted)), minlength=collisions)

    def particles(self, flown: Flown) -> Columns:
        particles = self._particles
        rows = np.flatnonzero(particles.origin[: self._count] != int(Origin.FAKE))
        rows = rows[np.argsort(particles.collision[rows].astype(np.uint16), kind="stable")]
        mother, tracked = particles.mother[rows], particles.seen[rows] == TRACKED
        at_hit = {name: flown.track[TRACK_COLUMNS.index(name), particles.slot[rows]] for name in AT_FIRST_HIT}
        return {
            **{name: getattr(particles.born, name)[rows] for name in ("x", "y", "z", "px", "py", "pz")},
            **{name: np.where(tracked, column, np.nan) for name, column in at_hit.items()},
            "collision": particles.collision[rows],
            "particle": rows,
            "pdg": self._pdg[rows],
            "mother": mother,
            "mother_pdg": look_up(self._pdg, mother, 0),
            "track": self.track[rows],
            "origin": particles.origin[rows],
            "in_acceptance": particles.seen[rows] >= ACCEPTED,
        }
