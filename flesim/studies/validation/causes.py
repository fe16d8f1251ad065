"""Where the background's tracks come from."""

from typing import NamedTuple

import numpy as np

from consumers.truth.knowledge import GHOST, PHYSICAL
from flesim.studies.validation.figures import Columns
from stream.data.truth import Origin

CAUSES = {
    Origin.PRIMARY: "Mismeasured primaries",
    Origin.LAMBDA_DECAY: "Λ daughters",
    Origin.KSHORT_DECAY: "K⁰s daughters",
    Origin.HYPERON_DECAY: "Σ±, Ξ and Ω daughters",
    Origin.DECAY_IN_FLIGHT: "π and K decays in flight",
    Origin.CONVERSION: "Photon conversions",
    Origin.INTERACTION: "Interactions in material",
    Origin.FAKE: "Fake tracks",
}


class Causes(NamedTuple):
    """Candidates per collision, by cause."""

    ghosts: dict[str, float]
    physical: dict[str, float]


def causes_of(candidates: Columns, collisions: int) -> Causes:
    """Each track stands for half of its candidate."""

    def shares(label: int) -> dict[str, float]:
        origins = np.concatenate(
            [candidates[f"origin_{side}"][candidates["truth"] == label] for side in ("pos", "neg")]
        )
        return {cause: np.count_nonzero(origins == origin) / 2 / collisions for origin, cause in CAUSES.items()}

    return Causes(shares(GHOST), shares(PHYSICAL))
