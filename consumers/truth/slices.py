"""A slice's truth: checked on arrival, then matched to the candidates once they are scored."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from consumers.cbm.reconstruction.finder import Found
from consumers.truth.collisions import TrueCollisions, follow
from consumers.truth.knowledge import SIGNAL, Knowledge
from consumers.truth.matching import Labels, label_cascades, label_pairs
from stream.data.batches import Columns, columns_of
from stream.data.candidates import Candidates
from stream.data.channels import CHANNELS
from stream.data.errors import BadInput
from stream.data.tracks import Events
from stream.data.truth import COLLISIONS, DECAYS, TRACK_TRUTH
from stream.kernels.compile import compiled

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


@dataclass(frozen=True)
class Matched:
    """Whatever the truth at hand cannot tell is absent."""

    labels: dict[str, Labels] = field(default_factory=dict)
    """By channel."""
    event_weight: NDArray[np.float64] | None = None
    fates: NDArray[np.int64] | None = None


class SliceTruth:
    def __init__(self, batches: Mapping[str, pa.RecordBatch], tracks: int, knowledge: Knowledge) -> None:
        self.knowledge = knowledge
        names = tuple(_NEEDED) if knowledge is Knowledge.FULL else ("tracks",) * knowledge
        tables = {name: _read(batches, name) for name in names}
        self.tracks, self.decays, self.collisions = (tables.get(name, {}) for name in _NEEDED)
        if knowledge and batches["tracks"].num_rows != tracks:
            raise BadInput(f"the slice has {tracks} tracks, but truth for {batches['tracks'].num_rows}")
        if knowledge is Knowledge.FULL:
            for name, column, target, least in _REFERENCES:
                if not _is_within(tables[name][column], least, batches[target].num_rows):
                    raise BadInput(f"the truth's {name}.{column} names a row that {target} does not have")

    def match(self, events: Events, found: Found) -> Matched:
        labels = {
            channel: self._label(channel, candidates)
            for channel, candidates in found.candidates.items()
            if self.knowledge.labels(channel)
        }
        if self.knowledge is not Knowledge.FULL:
            return Matched(labels)
        collisions = TrueCollisions(**self.collisions)
        vertices = np.ascontiguousarray(found.vertices)
        fates, weights = follow(collisions, self.tracks["collision"], events.offsets, vertices, found.vertex_count)
        return Matched(labels, weights, fates)

    def true_decays(self, channel: str, candidates: Candidates, labels: Labels) -> tuple[NDArray[Any], NDArray[Any]]:
        """The signal candidates' rows, and their rows among the true decays."""
        rows = (labels == SIGNAL).nonzero()[0]
        decays = self.tracks["decay"][candidates["track_bachelor" if CHANNELS[channel].v0 else "track_pos"][rows]]
        return rows[decays >= 0], decays[decays >= 0]

    def candidate_weights(self, channel: str, candidates: Candidates, matched: Matched) -> NDArray[np.float64]:
        """Embedding weights. Signal takes its own particle's, which is steadier than its event's."""
        assert matched.event_weight is not None
        weights: NDArray[np.float64] = matched.event_weight[candidates["event_row"]]
        rows, decays = self.true_decays(channel, candidates, matched.labels[channel])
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


def _read(batches: Mapping[str, pa.RecordBatch], name: str) -> Columns:
    schema, needed = _NEEDED[name]
    if name not in batches or not batches[name].schema.equals(schema):
        raise BadInput(f"the slice's truth needs a batch `{name}` with the columns {', '.join(schema.names)}")
    return columns_of(batches[name], needed)


@compiled
def _is_within(rows: NDArray[np.int32], least: int, stop: int) -> bool:
    inside = True
    for place in range(len(rows)):
        inside &= (rows[place] >= least) & (rows[place] < stop)
    return inside
