"""Cluster ids as the finder needs them: close together within an event, and there even if the hits came without.

The finder tells fakes by the clusters that they share with a track's hits. Where no ids are given, a stereo sensor's
hits still show theirs: those of one front cluster have the same x, and those of one back cluster the same
x + y tan(stereo angle), where that tangent is −var_x / cov_xy.
"""

import numpy as np
import pyarrow as pa

from flesim.stream.data.columns import Array, Columns

STEP_CM, SENSOR_STEP_CM = 5e-4, 0.01
"""Hits share a cluster if they agree so closely across its strips, and in z. Strips are 58 µm apart."""
STEREO_CORRELATION = 0.3
"""Where x and y are less correlated, the errors do not show the stereo angle, and only front clusters are inferred."""


def cluster_ids(hits: Columns, offsets: Array) -> Columns:
    """For `front` and `back`."""
    bounds = np.concatenate([[0], offsets, [len(hits["x"])]])
    event = np.repeat(np.arange(len(bounds) - 1) << 36, np.diff(bounds))
    with np.errstate(all="ignore"):
        is_stereo = hits["cov_xy"] ** 2 > STEREO_CORRELATION**2 * hits["var_x"] * hits["var_y"]
        is_known = {"front": np.ones_like(is_stereo), "back": is_stereo}
        across = {"front": hits["x"], "back": hits["x"] - hits["y"] * hits["var_x"] / hits["cov_xy"]}
        sensor = (1 << 35) | (_steps(hits["z"], SENSOR_STEP_CM, 15) << 20)
        strips = {side: sensor | _steps(place, STEP_CM, 20) for side, place in across.items()}
    ids = {}
    for side, implied in strips.items():
        is_given = hits[side] >= 0
        numbers = pa.array(event | np.where(is_given, hits[side], implied)).dictionary_encode().indices
        ids[side] = np.where(is_given | is_known[side], numbers.to_numpy(), np.int32(-1))
    return ids


def _steps(place: Array, step: float, bits: int) -> Array:
    steps: Array = np.rint(place / step).astype(np.int64) & ((1 << bits) - 1)
    return steps
