"""A track's energy loss in the sensors: the median over its hits, which Landau's tail leaves alone."""

import numpy as np

from flesim.stream.data.columns import Array, Columns
from flesim.stream.data.hits import MOST_STATIONS
from flesim.stream.data.sensors import SENSOR_THICKNESS_CM
from flesim.stream.kernels.compile import compiled
from flesim.stream.kernels.lanes import HALF, ONE, F

MEV_PER_ELECTRON = 3.57e-6


def track_dedx(tracks: Columns, hits: Columns, cluster_charge: Array, hit_offsets: Array, hit_rows: Array) -> Array:
    """In MeV/cm. The hits' `front` and `back` are rows of `cluster_charge`, which is in electrons."""
    charge = HALF * sum(cluster_charge.take(hits[side].take(hit_rows)) for side in ("front", "back"))
    path = F(SENSOR_THICKNESS_CM) * np.sqrt(ONE + tracks["tx"] ** 2 + tracks["ty"] ** 2)
    return np.asarray(_medians(charge, hit_offsets) * F(MEV_PER_ELECTRON) / path)


@compiled
def _medians(values: Array, offsets: Array) -> Array:
    """Of each run, by ranking it, which takes no branch that is hard to guess."""
    medians, ranked = np.empty(len(offsets) - 1, F), np.empty(MOST_STATIONS, F)
    for run in range(len(medians)):
        own = values[offsets[run] : offsets[run + 1]]
        for place in range(len(own)):
            rank = 0
            for other in range(len(own)):
                rank += (own[other] < own[place]) | ((own[other] == own[place]) & (other < place))
            ranked[rank] = own[place]
        medians[run] = HALF * (ranked[(len(own) - 1) // 2] + ranked[len(own) // 2])
    return medians
