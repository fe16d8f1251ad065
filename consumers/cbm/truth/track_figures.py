"""How well tracks were found, as CBM defines it.

A particle is reconstructable with hits in 4 consecutive stations and over 0.1 GeV/c, and fast above 1 GeV/c. It is
found if a track matches it, and each further such track is a clone. A track that matches none is a ghost.
"""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from flesim.consumers.cbm.tallies import class_title
from flesim.consumers.cbm.truth.track_labels import TrackMatches
from flesim.stream.data.channels import CHANNELS
from flesim.stream.data.columns import Array, Columns, taken
from flesim.stream.data.hits import MOST_STATIONS
from flesim.stream.data.truth import Origin
from flesim.stream.io.formats import plain_name, require_once
from flesim.stream.io.hit_pieces import HitsPiece
from flesim.stream.io.ids import first_slot, slot_bits
from flesim.stream.io.pieces import filled, paired_ids
from flesim.stream.io.tables import converted
from flesim.stream.kernels.compile import compiled

SLOWEST_GEV, FAST_GEV = 0.1, 1.0
V0_PDG = (CHANNELS["lambda"].pdg, CHANNELS["kshort"].pdg)
RESIDUAL_STEP, RESIDUAL_BINS = 2e-5, 50_001
"""Relative errors of the momentum are kept as a histogram about 0, so that memory does not grow with the table."""
QUARTILES_IN_SIGMAS = 1.349
PARTICLE_COLUMNS = ("event", "particle", "primary", "origin", "mother_pdg", "px", "py", "pz")

_DESCRIBED = ("mc_p", "mc_primary", "mc_mother_pdg")


@dataclass(frozen=True)
class TrackingFigures:
    """Shares run from 0 to 1, and are NaN where there is nothing to count."""

    efficiency: dict[str, float]
    """Of `all`, and as far as the truth tells them apart: `fast`, `slow`, `fast_primaries`, `slow_primaries`,
    `fast_secondaries`, `slow_secondaries` and `v0_daughters`."""
    reconstructable: dict[str, int]
    """How many particles each efficiency is a share of."""
    tracks: int
    ghosts: float
    """A share of the tracks."""
    clones: float
    """A share of the reconstructable particles."""
    momentum_resolution: float
    """σp/p from the quartiles, for reconstructable particles' tracks whose first hit is theirs. NaN without `mc_p`."""

    def __str__(self) -> str:
        coarse = ("fast", "slow") if "fast_primaries" in self.efficiency else ()
        rows = [
            (class_title(name), f"{share:.1%} found of {count:,}")
            for name, share in self.efficiency.items()
            if (count := self.reconstructable[name]) and name not in coarse
        ]
        shares = {"Ghosts": self.ghosts, "Clones": self.clones, "σp/p at the first hit": self.momentum_resolution}
        rows += [(title, f"{share:.2%}") for title, share in shares.items() if np.isfinite(share)]
        return "\n".join(f"  {title:<23}{value}" for title, value in rows)


class TrueParticles(NamedTuple):
    """A particles table, in order of `key`."""

    key: Array
    described: Columns
    """As the hits' columns would have them, but with the momentum at birth."""

    @classmethod
    def of(cls, table: pa.Table, source: object, by_event: bool) -> Self:
        """`by_event` says that a particle's id is unique only within its collision."""
        names = [plain_name(name) for name in table.column_names]
        kind = "origin" if "origin" in names and "primary" not in names else "primary"
        types = dict.fromkeys([*(["event"] if by_event else []), "particle", "mother_pdg"], pa.int64())
        types |= dict.fromkeys(("px", "py", "pz"), pa.float32())
        require_once(names, [*types, kind], source)
        table = converted(table.rename_columns(names), types, source)
        columns = {name: table[name].fill_null(0).to_numpy() for name in types}
        described = {
            "mc_p": np.sqrt(sum(columns[name] ** 2 for name in ("px", "py", "pz"))),
            "mc_primary": _are_primary(table[kind], kind),
            "mc_mother_pdg": columns["mother_pdg"],
        }
        key = _keys(columns.get("event"), columns["particle"])
        order = np.argsort(key)
        return cls(key[order], taken(described, order))

    def rows_of(self, key: Array) -> Array | None:
        """None unless it has them all."""
        rows = self.key.searchsorted(key)
        return rows if (rows < len(self.key)).all() and (self.key[rows] == key).all() else None


def _are_primary(column: pa.ChunkedArray, name: str) -> Array:
    values: Array = column.to_numpy()
    if name == "primary":
        return values.astype(bool)
    primary: Array = values == (Origin.PRIMARY.name.lower() if values.dtype == object else Origin.PRIMARY)
    return primary


def _keys(collision: Array | None, particle: Array) -> Array:
    return particle.astype(np.int64) if collision is None else paired_ids(collision, particle)


class TrackingTally:
    """Takes a table piece by piece. A particle is counted once a piece comes that overlaps none that had it."""

    def __init__(self, particles: TrueParticles | None = None) -> None:
        self._particles = particles
        self.lacks_particles = False
        """Whether the particles table misses some that have hits, and so cannot be theirs."""
        self._open: Columns | None = None
        self._counts = {source: Counter[tuple[str, str]]() for source in ("hits", "particles")}
        self._tracks = self._ghosts = 0
        self._residuals = np.zeros(RESIDUAL_BINS, np.int64)
        self._open_residuals = np.zeros((2, 0), np.int64)
        """Rows of keys and of bins, for the tracks of particles that are not yet counted."""

    def add(self, piece: HitsPiece, matches: TrackMatches, first_hit: Array, qp: Array) -> None:
        """For a piece with truth, and the tracks that were found in it."""
        truth, keys, core = piece.truth() or {}, piece.rows.keys, piece.core
        station, particle = filled(piece.columns["station"], -1).to_numpy(), truth["mc_particle"]
        collision = truth.get("mc_event", keys if "event" in piece.columns else None)
        real = (particle[core] >= 0) & (station[core] >= 0) & (station[core] < MOST_STATIONS)
        hits, matched = np.flatnonzero(real) + core.start, np.flatnonzero(matches.hit >= 0)
        rows = np.concatenate([hits, matches.hit[matched]])
        entries = taken(truth, rows, [name for name in _DESCRIBED if name in truth])
        entries["key"] = _keys(None if collision is None else collision[rows], particle[rows])
        entries["stations"] = np.concatenate([1 << station[hits].astype(np.int32), np.zeros(len(matched), np.int32)])
        entries["tracks"] = (entries["stations"] == 0).astype(np.int32)
        self._tracks += len(qp)
        self._ghosts += len(qp) - len(matched)
        if "mc_p" in truth:
            starts_right = particle[first_hit[matched]] == matches.particle[matched]
            own, key = matched[starts_right], entries["key"][len(hits) :][starts_right]
            with np.errstate(all="ignore"):
                steps = (1 / np.abs(qp[own].astype(float) * truth["mc_p"][first_hit[own]]) - 1) / RESIDUAL_STEP
            bins = (np.rint(steps[np.isfinite(steps)]) + RESIDUAL_BINS // 2).clip(0, RESIDUAL_BINS - 1)
            new = np.array([key[np.isfinite(steps)], bins.astype(np.int64)])
            self._open_residuals = np.concatenate([self._open_residuals, new], axis=1)
        if len(keys):
            self._merge(entries | {"until": np.full(len(rows), keys[-1], np.int64)}, keys[0])

    def figures(self) -> TrackingFigures:
        if self._open is not None:
            self._count(self._open)
            self._open = None
        counts = self._counts["hits" if self._particles is None or self.lacks_particles else "particles"]
        sizes = {name: count for (name, what), count in counts.items() if what == "particles"}
        so_far = np.cumsum(self._residuals)
        width = np.ptp(so_far.searchsorted(so_far[-1] * np.array([0.25, 0.75]))) * RESIDUAL_STEP
        return TrackingFigures(
            {name: _share(counts[name, "found"], size) for name, size in sizes.items()},
            sizes,
            self._tracks,
            _share(self._ghosts, self._tracks),
            _share(counts["all", "clones"], counts["all", "particles"]),
            float(width / QUARTILES_IN_SIGMAS) if so_far[-1] else np.nan,
        )

    def _merge(self, entries: Columns, start: int) -> None:
        """`start` and `until` are the first and last keys of a piece."""
        if self._open is not None:
            entries = {name: np.concatenate([self._open[name], values]) for name, values in entries.items()}
        first, last, stations, tracks = _by_particle(entries["key"], entries["stations"], entries["tracks"])
        merged = taken(entries, first) | {"stations": stations, "tracks": tracks, "until": entries["until"][last]}
        is_open = merged["until"] >= start
        self._count(taken(merged, ~is_open))
        self._open = taken(merged, is_open)
        if not is_open.all():
            self._open_residuals = self._open_residuals[:, np.isin(self._open_residuals[0], self._open["key"])]

    def _count(self, particles: Columns) -> None:
        particles = taken(particles, crosses_enough(particles["stations"]))
        if "mc_p" in particles and len(particles["key"]):
            key, bins = self._open_residuals
            counted = np.isin(key, particles["key"][particles["mc_p"] > SLOWEST_GEV])
            self._residuals += np.bincount(bins[counted], minlength=RESIDUAL_BINS)
        self._counts["hits"].update(particle_counts(particles))
        if self._particles is not None:
            if (rows := self._particles.rows_of(particles["key"])) is None:
                self.lacks_particles = True
            else:
                self._counts["particles"].update(particle_counts(particles | taken(self._particles.described, rows)))


def crosses_enough(stations: Array) -> Array:
    """Whether four consecutive bits are set."""
    return np.asarray((stations & (stations >> 1) & (stations >> 2) & (stations >> 3)) != 0)


def particle_counts(particles: Columns) -> dict[tuple[str, str], int]:
    """Of particles that cross enough stations."""
    tracks, classes = particles["tracks"], {}
    every = np.ones(len(tracks), bool)
    if "mc_p" in particles:
        every, fast = particles["mc_p"] > SLOWEST_GEV, particles["mc_p"] > FAST_GEV
        classes = {"fast": fast, "slow": ~fast}
        if "mc_primary" in particles:
            origins = {"primaries": particles["mc_primary"], "secondaries": ~particles["mc_primary"]}
            classes |= {f"{speed}_{origin}": a & b for origin, b in origins.items() for speed, a in classes.items()}
    if "mc_mother_pdg" in particles:
        classes["v0_daughters"] = np.isin(np.abs(particles["mc_mother_pdg"]), V0_PDG)
    counts: dict[tuple[str, str], int] = {}
    for name, members in (classes | {"all": every}).items():
        own = tracks[members & every]
        found = int(np.count_nonzero(own))
        counts |= {(name, "particles"): len(own), (name, "found"): found, (name, "clones"): int(own.sum()) - found}
    return counts


def _share(part: int, whole: int) -> float:
    return part / whole if whole else np.nan


@compiled
def _by_particle(key: Array, stations: Array, tracks: Array) -> tuple[Array, Array, Array, Array]:
    """For each key: its entry with the first station, its last entry, all its stations' bits and all its tracks."""
    bits = slot_bits(len(key))
    slots = np.full(1 << bits, -1, np.int32)
    first, last = np.empty(len(key), np.int64), np.empty(len(key), np.int64)
    crossed, found = np.zeros(len(key), np.int32), np.zeros(len(key), np.int32)
    count = 0
    for entry in range(len(key)):
        slot = first_slot(key[entry], bits)
        while slots[slot] >= 0 and key[first[slots[slot]]] != key[entry]:
            slot = (slot + 1) & (len(slots) - 1)
        if slots[slot] < 0:
            slots[slot] = count
            count += 1
        own = slots[slot]
        lowest, lowest_so_far = stations[entry] & -stations[entry], crossed[own] & -crossed[own]
        if lowest_so_far == 0 or 0 < lowest < lowest_so_far:
            first[own] = entry
        last[own] = entry
        crossed[own] |= stations[entry]
        found[own] += tracks[entry]
    return first[:count], last[:count], crossed[:count], found[:count]
