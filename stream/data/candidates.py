"""The columns that the finder gives for each candidate. Units: cm, GeV, ns. No χ² is divided by its NDF."""

from typing import Any

from numpy.typing import NDArray

Candidates = dict[str, NDArray[Any]]
"""Columns of one length, for one channel, in order of their tracks. Indices are int32 and quantities float32."""

MOTHER = {
    "mass": "before the primary-vertex constraint, like the momentum and the decay point",
    "mass_err": "its error",
    "pt": "transverse momentum",
    "chi2_geo": "χ² of both daughters to one point (NDF 1)",
    "chi2_prim": "χ² of the mother to the primary vertex that it fits best (NDF 2)",
    "chi2_topo": "chi2_geo + chi2_prim (NDF 3)",
    "l_over_dl": "signed decay length over its error, with the mother constrained to the primary vertex",
    "x": "decay point",
    "y": "decay point",
    "z": "decay point",
    "px": "momentum",
    "py": "momentum",
    "pz": "momentum",
    "decay_length": "signed, from the primary vertex",
    "impact": "how far the mother misses the primary vertex, across the beam",
    "dca": "the daughters' distance of closest approach",
    "z_err": "error of the decay point along the beam",
    "dt": "the first daughter's time minus the second's",
    "event_tracks": "tracks in the event",
}

DAUGHTER = {
    "pt": "transverse momentum at the decay point",
    "p": "momentum",
    "chi2_prim": "the least χ² to any of the event's primary vertices (NDF 2)",
    "gap": "z of the first hit, minus z of the decay point",
    "tof_m2": "m² from time of flight; NaN without a hit",
}
"""Each with a suffix: `_pos` and `_neg` for a V⁰; `_v0` and `_bachelor` for a cascade."""

TRACK_ROWS = ("track_pos", "track_neg", "track_bachelor")
INDICES = {
    "event_row": "the event's place among the events handed to the finder",
    "track_pos": "row of the positive track (a cascade's: of its V⁰'s)",
    "track_neg": "row of the negative track (a cascade's: of its V⁰'s)",
    "rotated": "whether its first daughter was rotated; the chain takes those apart",
}
CASCADE_INDICES = {
    "track_bachelor": "row of the bachelor track",
    "v0_row": "the V⁰'s row among the candidates of its own channel",
}
