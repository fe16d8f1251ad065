"""Which particle each hit is, from its digis' truth: the one that left the most charge in both its clusters."""

import numpy as np

from flesim.consumers.cbm.hits.finder import DigiHits
from flesim.stream.data.columns import Array, Columns, columns_of
from flesim.stream.io.hit_pieces import NO_TRUTH
from flesim.stream.io.pieces import paired_ids
from flesim.stream.kernels.compile import compiled

THRESHOLD_COUNTS = 2
"""About what a digi has below the ADC's count 0."""


def hit_truth(found: DigiHits, truth: Columns, charge: Array) -> Columns:
    """The columns of `truth`, which like `charge` is by digi. A fake has NO_TRUTH, or else 0."""
    clusters, hits = columns_of(found.clusters), columns_of(found.hits, ("front", "back"))
    owner = truth["mc_particle"]
    if "mc_event" in truth:
        owner = np.where(owner < 0, -1, paired_ids(truth["mc_event"], owner))
    leaders = _leaders(clusters["first"], clusters["strips"], found.members, owner, charge)
    real = _real(hits["front"], hits["back"], *leaders)
    return {
        name: np.append(values, values.dtype.type(NO_TRUTH.get(name, 0))).take(real) for name, values in truth.items()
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
def _leaders(first: Array, strips: Array, members: Array, owner: Array, charge: Array) -> tuple[Array, Array]:
    """For each cluster, the first digi of the particle that has the most charge in it, and that particle."""
    owners, changes = np.empty(len(members), owner.dtype), np.zeros(len(members), np.int32)
    for place in range(len(members)):
        owners[place] = owner[np.uint32(members[place])]
    # Nearly every cluster is one particle's, which a running count tells with no branch on its width
    for place in range(1, len(members)):
        changes[place] = changes[place - 1] + (owners[place] != owners[place - 1])
    leaders, led_by = np.empty(len(first), np.int32), np.empty(len(first), owner.dtype)
    for cluster in range(len(first)):
        start, stop = np.uint32(first[cluster]), np.uint32(first[cluster] + strips[cluster])
        leader, most = start, 0.0
        if changes[start] != changes[np.uint32(stop - 1)]:
            for place in range(start, stop):
                own = 0.0
                for other in range(start, stop):
                    own += (owners[other] == owners[place]) * (charge[members[other]] + THRESHOLD_COUNTS)
                if own > most:
                    leader, most = np.uint32(place), own
        leaders[cluster], led_by[cluster] = members[leader], owners[leader]
    return leaders, led_by


@compiled
def _real(fronts: Array, backs: Array, leaders: Array, led_by: Array) -> Array:
    digis = np.empty(len(fronts), np.int32)
    for hit in range(len(digis)):
        front, back = np.uint32(fronts[hit]), np.uint32(backs[hit])
        digis[hit] = leaders[front] | -np.int32((led_by[front] < 0) | (led_by[front] != led_by[back]))
    return digis
