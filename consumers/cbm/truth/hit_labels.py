"""Which particle each hit is, from its digis' truth: the one that left the most charge in both its clusters."""

import numpy as np

from flesim.consumers.cbm.hits.finder import DigiHits
from flesim.stream.data.columns import Array, Columns, columns_of
from flesim.stream.io.hit_pieces import NO_TRUTH
from flesim.stream.kernels.compile import compiled

THRESHOLD_COUNTS = 2
"""About what a digi has below the ADC's count 0."""


def hit_truth(found: DigiHits, truth: Columns, charge: Array) -> Columns:
    """The columns of `truth`, which like `charge` is by digi. A fake has NO_TRUTH, or else 0."""
    clusters, hits = columns_of(found.clusters), columns_of(found.hits, ("front", "back"))
    particle, collision = truth["mc_particle"], truth.get("mc_event", truth["mc_particle"])
    leaders = _leaders(clusters["first"], clusters["strips"], found.members, particle, collision, charge)
    front, back = leaders[hits["front"]], leaders[hits["back"]]
    is_real = (particle[front] >= 0) & (particle[front] == particle[back]) & (collision[front] == collision[back])
    return {
        name: np.where(is_real, values[front], values.dtype.type(NO_TRUTH.get(name, 0)))
        for name, values in truth.items()
    }


def crossings_in_hits(found: DigiHits, particle: Array) -> Array:
    """Rows of the digis: for each hit, its front ones whose particle has a digi in its back cluster too.

    That is how CbmRoot's `CbmCaInputQaSts` takes a crossing to be found. `particle` is by digi, −1 for noise.
    """
    clusters, hits = columns_of(found.clusters), columns_of(found.hits, ("front", "back"))
    return _in_both(hits["front"], hits["back"], clusters["first"], clusters["strips"], found.members, particle)


@compiled
def _in_both(fronts: Array, backs: Array, first: Array, strips: Array, members: Array, particle: Array) -> Array:
    rows = []
    for front, back in zip(fronts, backs):  # noqa: B905 Numba's zip has no `strict`
        others = particle[members[first[back] : first[back] + strips[back]]]
        for row in members[first[front] : first[front] + strips[front]]:
            if particle[row] >= 0 and particle[row] in others:
                rows.append(row)
    return np.array(rows)


@compiled
def _leaders(first: Array, strips: Array, members: Array, particle: Array, collision: Array, charge: Array) -> Array:
    """For each cluster, the first digi of the particle that has the most charge in it."""
    leaders = np.empty(len(first), np.int64)
    for cluster in range(len(first)):
        rows, most = members[first[cluster] : first[cluster] + strips[cluster]], 0.0
        for row in rows:
            own = others = 0.0
            for other in rows:
                is_same = (particle[other] == particle[row]) & (collision[other] == collision[row])
                own += is_same * (charge[other] + THRESHOLD_COUNTS)
                others += ~is_same * (charge[other] + THRESHOLD_COUNTS)
            if own > most:
                leaders[cluster], most = row, own
            if own >= others:
                break
    return leaders
