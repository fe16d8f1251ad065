"""A slice's truth, matched to its scored candidates: whether each is signal, physical background or a ghost."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from flesim.consumers.cbm.decays.finder import Found
from flesim.consumers.cbm.truth.collisions import TrueCollisions, follow
from flesim.stream.data.candidates import Candidates
from flesim.stream.data.channels import CHANNELS, Channel
from flesim.stream.data.columns import Columns, columns_of
from flesim.stream.data.timeslice import TimeSlice
from flesim.stream.data.truth import COLLISIONS, DECAYS, GHOST, PHYSICAL, SIGNAL, TRACK_TRUTH, TruthLevel
from flesim.stream.errors import BadInput
from flesim.stream.kernels.compile import compiled

Labels = NDArray[np.int8]
Integers = NDArray[np.integer[Any]]


def label_pairs(
    candidates: Candidates, channel: Channel, mc_pdg: Integers, mc_mother: Integers, mc_mother_pdg: Integers
) -> Labels:
    """A V⁰ is signal when its tracks are one mother's decay in the channel, and physical when they share another."""
    tracks = candidates["track_pos"], candidates["track_neg"]
    return _label_pairs(*tracks, (channel.pdg, *channel.daughters), mc_pdg, mc_mother, mc_mother_pdg)


@compiled
def _label_pairs(
    pos: Integers, neg: Integers, decay: tuple[int, ...], pdg: Integers, mother: Integers, mother_pdg: Integers
) -> Labels:
    labels = np.full(len(pos), GHOST, np.int8)
    for row in range(len(pos)):
        a, b = pos[row], neg[row]
        if mother[a] == mother[b] and mother[a] >= 0:
            is_wanted = mother_pdg[a] == decay[0] and pdg[a] in (decay[1], 0) and pdg[b] in (decay[2], 0)
            labels[row] = SIGNAL if is_wanted else PHYSICAL
    return labels


def label_cascades(
    candidates: Candidates, channel: Channel, decay: Integers, mother_row: Integers, pdg: Integers
) -> Labels:
    """A cascade is signal when its three tracks are one decay in the channel, and physical when they are another's.

    `decay` is each track's row among the true decays, which `mother_row` and `pdg` describe.
    """
    v0, cascade = decay.take(candidates["track_pos"]), decay.take(candidates["track_bachelor"])
    related = ((v0 == decay.take(candidates["track_neg"])) & (v0 >= 0) & (cascade >= 0)).nonzero()[0]
    related = related[mother_row.take(v0[related]) == cascade[related]]
    labels = np.full(len(v0), GHOST, np.int8)
    labels[related] = np.where(pdg.take(cascade[related]) == channel.pdg, SIGNAL, PHYSICAL)
    return labels


_NEEDED = {
    "tracks": (TRACK_TRUTH, ("mc_pdg", "mc_mother", "mc_mother_pdg", "collision", "decay")),
    "decays": (DECAYS, ("collision", "pdg", "mother_row", "weight", "in_acceptance", "reconstructed")),
    "collisions": (COLLISIONS, TrueCollisions._fields),
}
_REFERENCES = (
    ("tracks", "collision", "collisions", -1),
    ("tracks", "decay", "decays", -1),
    ("decays", "collision", "collisions", 0),
    ("decays", "mother_row", "decays", -1),
)
"""A batch's column, the batch whose rows it names, and its least value."""


class MatchedTruth:
    """The truth behind what the chain found. Whatever its level cannot tell is absent."""

    def __init__(self, tables: Mapping[str, Columns], level: TruthLevel, found: Found) -> None:
        self.level = level
        self.tracks, self.decays, self.collisions = (tables.get(name, {}) for name in _NEEDED)
        self.labels = {
            channel: self._label(channel, candidates)
            for channel, candidates in found.candidates.items()
            if level.labels(channel)
        }
        self.fates: NDArray[np.int64] | None = None
        self.event_weight: NDArray[np.float64] | None = None
        if level is TruthLevel.FULL:
            events = found.events.offsets, np.ascontiguousarray(found.vertices), found.vertex_count
            self.fates, self.event_weight = follow(TrueCollisions(**self.collisions), self.tracks["collision"], *events)

    @classmethod
    def of_slice(cls, time_slice: TimeSlice, level: TruthLevel, found: Found) -> Self:
        """Its columns and row numbers are checked before a kernel sees them."""
        batches, tracks = time_slice.truth, len(found.tracks["time"])
        names = _NEEDED if level is TruthLevel.FULL else ("tracks",) * level
        tables = {name: checked_truth(batches, name, *_NEEDED[name]) for name in names}
        if level and batches["tracks"].num_rows != tracks:
            raise BadInput(f"the slice has {tracks} tracks, but truth for {batches['tracks'].num_rows}")
        for name, column, target, least in _REFERENCES if level is TruthLevel.FULL else ():
            require_rows(tables[name][column], least, batches[target].num_rows, f"{name}.{column}", target)
        return cls(tables, level, found)

    def true_decays(self, channel: str, candidates: Candidates) -> tuple[NDArray[Any], NDArray[Any]]:
        """The signal candidates' rows, and their rows among the true decays."""
        rows = (self.labels[channel] == SIGNAL).nonzero()[0]
        decays = self.tracks["decay"][candidates["track_bachelor" if CHANNELS[channel].v0 else "track_pos"][rows]]
        return rows[decays >= 0], decays[decays >= 0]

    def candidate_weights(self, channel: str, candidates: Candidates) -> NDArray[np.float64]:
        """Embedding weights. Signal takes its own particle's, which is steadier than its event's."""
        assert self.event_weight is not None
        weights: NDArray[np.float64] = self.event_weight[candidates["event_row"]]
        rows, decays = self.true_decays(channel, candidates)
        weights[rows] = self.decays["weight"][decays]
        return weights

    def in_core(self) -> NDArray[np.bool_]:
        """For each true decay, whether this slice is the one that counts it."""
        counted: NDArray[np.bool_] = self.collisions["in_core"].take(self.decays["collision"])
        return counted

    def _label(self, channel: str, candidates: Candidates) -> Labels:
        tracks, decays, decay_channel = self.tracks, self.decays, CHANNELS[channel]
        if decay_channel.v0:
            return label_cascades(candidates, decay_channel, tracks["decay"], decays["mother_row"], decays["pdg"])
        return label_pairs(candidates, decay_channel, tracks["mc_pdg"], tracks["mc_mother"], tracks["mc_mother_pdg"])


def require_rows(rows: Integers, least: int, stop: int, column: str, target: str) -> None:
    if not _is_within(rows, least, stop):
        raise BadInput(f"the truth's {column} names a row that {target} does not have")


def checked_truth(
    batches: Mapping[str, pa.RecordBatch], name: str, schema: pa.Schema, needed: Sequence[str] | None = None
) -> Columns:
    if name not in batches or not batches[name].schema.equals(schema):
        raise BadInput(f"the slice's truth needs a batch `{name}` with the columns {', '.join(schema.names)}")
    return columns_of(batches[name], needed)


@compiled
def _is_within(rows: Integers, least: int, stop: int) -> bool:
    inside = True
    for place in range(len(rows)):
        inside &= (rows[place] >= least) & (rows[place] < stop)
    return inside
