"""A track's energy loss in the sensors: the median over its hits, which Landau's tail leaves alone."""

import numpy as np

from flesim.stream.data.columns import Array, Columns
from flesim.stream.data.sensors import SENSOR_THICKNESS_CM
from flesim.stream.kernels.compile import compiled
from flesim.stream.kernels.lanes import HALF, INFINITY, ONE, F, indices, least, load, spread, where, width

MEV_PER_ELECTRON = 3.57e-6


def track_dedx(tracks: Columns, hits: Columns, cluster_charge: Array, hit_offsets: Array, hit_rows: Array) -> Array:
    """In MeV/cm. The hits' `front` and `back` are rows of `cluster_charge`, which is in electrons."""
    charge = _median_charges(cluster_charge, hits["front"], hits["back"], hit_offsets, hit_rows)
    path = F(SENSOR_THICKNESS_CM) * np.sqrt(ONE + tracks["tx"] ** 2 + tracks["ty"] ** 2)
    return np.asarray(charge * F(MEV_PER_ELECTRON) / path)


@compiled
def _median_charges(cluster_charge: Array, front: Array, back: Array, offsets: Array, rows: Array) -> Array:
    """By ranking each track's hits, which takes no branch that is hard to guess."""
    charges = np.empty(len(rows), F)
    for place in range(len(rows)):
        row = np.uint32(rows[place])
        charges[place] = HALF * (cluster_charge[np.uint32(front[row])] + cluster_charge[np.uint32(back[row])])
    medians = np.empty(len(offsets) - 1, F)
    for track in range(len(medians)):
        first, stop = offsets[track], offsets[track + 1]
        lower = upper = F(np.inf)
        for start in range(first, stop, width()):
            own, at_most = load(charges, start, stop), spread(0)
            for other in range(first, stop):
                at_most += where(charges[other] <= own, 1, 0)
            own = where(indices(start) < stop, own, INFINITY)
            lower = min(lower, least(where(2 * at_most >= stop - first, own, INFINITY)))
            upper = min(upper, least(where(2 * at_most > stop - first, own, INFINITY)))
        medians[track] = HALF * (lower + upper)
    return medians
