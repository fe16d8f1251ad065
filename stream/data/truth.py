"""What the CBM simulation knows, as it travels beside a slice's tracks. Units: cm, GeV, ps.

A slice's truth has the batches `tracks`, `decays` and `collisions`. It covers the overlaps too, so whatever is counted
per collision or per decay is counted where the collision is `in_core`. No column has nulls; −1 means none.
"""

from enum import IntEnum

import pyarrow as pa

from flesim.stream.data.channels import CHANNELS


class Origin(IntEnum):
    """What made a particle, or a track."""

    PRIMARY = 0
    """The collision, or a decay too quick to leave the vertex, such as Σ⁰ → Λγ."""
    LAMBDA_DECAY = 1
    """Of a Λ or an anti-Λ."""
    KSHORT_DECAY = 2
    HYPERON_DECAY = 3
    """Of a Σ±, Ξ or Ω."""
    DECAY_IN_FLIGHT = 4
    """Of a π±, K± or K⁰L."""
    CONVERSION = 5
    INTERACTION = 6
    FAKE = 7
    """No particle: a track made of unrelated hits."""


def _columns(kind: pa.DataType, names: str) -> list[tuple[str, pa.DataType]]:
    return [(name, kind) for name in names.split()]


TRACK_TRUTH = pa.schema(
    [*_columns(pa.int32(), "mc_pdg mc_mother mc_mother_pdg mc_particle collision decay"), ("origin", pa.int8())]
)
"""`tracks`: a row for each row of the slice's tracks.

`mc_particle` and `mc_mother` are particle ids, unique within the slice. A PDG code of 0 means none: a primary's mother,
or a fake. `collision` is a row of `collisions`, and `decay` the row of `decays` that the track came straight out of.
"""

DECAYS = pa.schema(
    [
        *_columns(pa.int32(), "collision particle pdg mother mother_pdg mother_row track_pos track_neg track_bachelor"),
        *_columns(pa.float32(), "x y z px py pz pt rapidity weight"),
        *_columns(pa.bool_(), "in_acceptance reconstructed"),
    ]
)
"""`decays`: a row for each decay, in 4π, into one of the finder's channels; for a cascade, with its Λ → pπ.

The three denominators of an efficiency are all rows, those `in_acceptance` (each final daughter crosses enough stations
with enough momentum) and those `reconstructed` (each has a track). `track_*` are rows of the slice's tracks, named as a
candidate's are. `mother_row` is the row here of a Λ's cascade. `x … pz` hold at the decay; `pt` and `rapidity` (in the
laboratory) at birth. `weight` is 1 unless the particle, or its ancestor, was embedded: summed, it gives the real yield.
"""

COLLISIONS = pa.schema(
    [
        *_columns(pa.int64(), "number time"),
        *_columns(pa.float32(), "x y z centrality"),
        ("weight", pa.float64()),
        *_columns(pa.int32(), "accepted tracks"),
        ("in_core", pa.bool_()),
    ]
)
"""`collisions`, in order of time.

`number` counts from the start of the stream. `centrality` runs from 0, head-on, to 1; it is NaN for a collision from a
generator's file. `accepted` counts the charged particles in the acceptance, and `tracks` the tracks, fakes included.
`weight` is 1 without embedding. With it, it is how much likelier the collision is in the real beam than here: its
mean is 1, and an event weighs the product of its collisions' weights.
"""

SEEN_PARTICLES = TRACK_TRUTH.append(pa.field("p", pa.float32()))
"""`particles`, in place of `tracks` in a slice of digis or hits: those that cross a sensor. `p` holds at birth.

There the decays' `track_*` are rows of this batch. Nothing is `reconstructed` yet, and no collision has `tracks`.
"""

OWNERS = pa.schema([("particle", pa.int32())])
"""`digis`, `hits` and `wall_hits`: for each row of the slice's batch of that name, a row of `particles`."""

AT_FIRST_HIT = ("hit_x", "hit_y", "hit_tx", "hit_ty")
"""A particle's true state at its track's first hit; NaN without a track."""

PARTICLES = pa.schema(
    [
        *_columns(pa.int32(), "collision particle pdg mother mother_pdg track"),
        *_columns(pa.float32(), "x y z px py pz"),
        *((name, pa.float32()) for name in AT_FIRST_HIT),
        ("origin", pa.int8()),
        ("in_acceptance", pa.bool_()),
    ]
)
"""Every particle at its birth, but for photons that cannot convert. Too large to travel: `simulate` writes it."""

LABELS = ("signal", "physical", "ghost")
SIGNAL, PHYSICAL, GHOST = range(3)
"""What a candidate can be."""

FATES = ("alone", "merged", "split", "missed")
"""What event building can make of a collision."""


class TruthLevel(IntEnum):
    NONE = 0
    MOTHERS = 1
    """A table's mc_* columns. They label V⁰s, but cannot link a cascade's tracks or give an efficiency."""
    FULL = 2

    def labels(self, channel: str) -> bool:
        return self >= (TruthLevel.FULL if CHANNELS[channel].v0 else TruthLevel.MOTHERS)
