"""What event building made of each collision.

A collision belongs to the event that holds its middle track in time. That event lies in one slice's core, and the
overlap holds the rest of the collision, so each is judged once, and alike for any slice length.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flesim.stream.data.truth import FATES
from flesim.stream.kernels.compile import compiled, inline

ALONE, MERGED, SPLIT, MISSED = range(4)

WHOLE_FRACTION = 0.9
"""With less of its tracks than this in its event, a collision is split."""
NEAR_CM = 0.03
NEAR_SIGMAS = 5.0
"""A found vertex is a collision's if it lies within the larger of these two, along x and along y."""


class TrueCollisions(NamedTuple):
    x: NDArray[np.float32]
    y: NDArray[np.float32]
    tracks: NDArray[np.int32]
    weight: NDArray[np.float64]
    in_core: NDArray[np.bool_]


@inline
def _near(vertices: NDArray[np.float32], x: float, y: float) -> bool:
    found = False
    for place in range(len(vertices)):
        found_x, found_y, _, variance_x, variance_y, _ = vertices[place]
        near_x = (found_x - x) ** 2 <= max(NEAR_CM**2, NEAR_SIGMAS**2 * variance_x)
        found |= near_x & ((found_y - y) ** 2 <= max(NEAR_CM**2, NEAR_SIGMAS**2 * variance_y))
    return found


@inline
def _extremes(owners: NDArray[np.int32]) -> tuple[int, int]:
    first, last = np.uint32(2**31 - 1), np.int32(-1)
    for track in range(len(owners)):
        first, last = min(first, np.uint32(owners[track])), max(last, owners[track])  # unsigned, −1 is never least
    return int(first), int(last)


@inline
def _count(owners: NDArray[np.int32], collision: int) -> int:
    count = 0
    for track in range(len(owners)):
        count += owners[track] == collision
    return count


@compiled
def follow(
    collisions: TrueCollisions,
    track_collision: NDArray[np.int32],
    offsets: NDArray[np.int64],
    vertices: NDArray[np.float32],
    vertex_count: NDArray[np.int32],
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """How many collisions met each fate, and each event's weight: the product over the collisions with tracks in it.

    A collision is missed if it left no track, or none of its event's vertices is its own. Otherwise it may be split,
    else merged with another that belongs to the same event, else alone.
    """
    fates = np.zeros(len(FATES), np.int64)
    weights = np.ones(len(offsets) - 1)
    fates[MISSED] = (collisions.in_core & (collisions.tracks == 0)).sum()
    seen = np.zeros(len(collisions.tracks), np.int64)
    for collision in track_collision[: offsets[0]]:
        if collision >= 0:
            seen[collision] += 1
    for event in range(len(weights)):
        owners = track_collision[offsets[event] : offsets[event + 1]]
        first, last = _extremes(owners)
        members = intact = 0
        for collision in range(first, last + 1):
            inside, tracks = _count(owners, collision), collisions.tracks[collision]
            if inside:
                weights[event] *= collisions.weight[collision]
            if seen[collision] <= tracks // 2 < seen[collision] + inside:
                members += 1
                if not _near(vertices[event, : vertex_count[event]], collisions.x[collision], collisions.y[collision]):
                    fates[MISSED] += 1
                elif inside < WHOLE_FRACTION * tracks:
                    fates[SPLIT] += 1
                else:
                    intact += 1
            seen[collision] += inside
        fates[MERGED if members > 1 else ALONE] += intact
    return fates, weights
