"""Whether a candidate is signal, physical background or a ghost."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from consumers.truth.knowledge import GHOST, PHYSICAL, SIGNAL
from stream.data.candidates import Candidates
from stream.data.channels import Channel
from stream.kernels.compile import compiled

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
