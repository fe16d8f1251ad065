"""Classifiers of decays too rare to learn from the real beam: Ξ, Ω and anti-Λ.

The signal comes from collisions with the species embedded, and the background from others without it, so that the
background is the real beam's. Like the Λ classifier, they cannot see the mass and are trained not to sculpt it.
"""

import numpy as np
from numpy.typing import NDArray

from flesim.analysis.values import threshold_keeping
from flesim.consumers.cbm.settings import CUTS
from flesim.consumers.inference.model import Model
from flesim.experiments.cbm import Cbm
from flesim.experiments.cbm.sample import collect
from flesim.experiments.cbm.settings import CbmSettings
from flesim.stream.data.candidates import Candidates
from flesim.stream.data.channels import SIDEBAND_BINS
from flesim.stream.data.columns import joined
from flesim.stream.data.truth import SIGNAL
from flesim.stream.errors import BadInput
from flesim.training.cbm import blind
from flesim.training.cbm.simulated import seed_for, shipped, with_features
from flesim.training.samples import Samples
from flesim.training.trainer import train_with_progress
from flesim.views.progress import progress

COLLISIONS = 600_000
"""For the signal, and as many again for the background."""
EMBEDDED = 5.0
"""Extra particles per central collision."""
VALIDATION = 0.25
KEEP = 0.93
"""The card's threshold keeps this share of the true decays that the finder finds."""
MOST_ROWS = 600_000

_MOTHER = ("chi2_geo", "chi2_prim", "l_over_dl", "decay_length", "impact", "dca", "pt", "abs_dt")
_CASCADE = (
    *(*_MOTHER, "ctau", "z_err", "event_tracks"),
    *("chi2_prim_bachelor", "p_bachelor", "gap_bachelor", "prob_pion_bachelor", "prob_kaon_bachelor"),
    *("chi2_prim_v0", "chi2_geo_v0", "l_over_dl_v0", "impact_v0", "p_v0", "offset_v0", "flight_v0", "abs_dt_v0"),
    *("chi2_prim_pos", "chi2_prim_neg", "gap_pos", "gap_neg", "prob_proton_pos"),
)
FEATURES = {
    "xi": _CASCADE,
    "omega": (*_CASCADE, "rival_gap"),
    "antilambda": (
        *(*_MOTHER, "z", "rival_gap", "chi2_prim_pos", "chi2_prim_neg", "p_pos", "p_neg", "gap_pos", "gap_neg"),
        *("has_tof_neg", "prob_proton_neg"),
    ),
}
RECIPE = blind.MLP.model_copy(update={"batch_size": 1024, "epochs": 50, "decorrelation": 0.1})


def train_rare(settings: CbmSettings, channel: str, collisions: int | None, seed: int) -> Model:
    if channel not in FEATURES:
        raise BadInput(f"the recipe rare is for the channels {', '.join(FEATURES)}, not {channel!r}")
    collisions = collisions or COLLISIONS
    samples = rare_samples(settings, channel, collisions, seed)
    training, validation = samples.split(VALIDATION, seed)
    signal = validation.labels == 1
    if signal.all() or not signal.any():
        raise BadInput(f"{collisions:,} collisions give too few {channel} candidates to train on")

    def rejection(scores: NDArray[np.float32]) -> float:
        threshold = threshold_keeping(scores[signal], KEEP * signal.sum())
        return float((~signal).sum() / (np.sum(scores[~signal] >= threshold) + 1))

    recipe = blind.for_size(blind.for_features(RECIPE, samples.features), len(training))
    model = train_with_progress(
        f"the {channel} model", recipe, training, validation, seed=seed, metric=lambda chances: rejection(chances[:, 1])
    ).model
    scores = model.score(validation.columns)
    return model.with_card(
        channel=channel,
        cuts=CUTS[settings.finder.cuts]._asdict(),
        sees_mass=False,
        threshold=threshold_keeping(scores[signal], KEEP * signal.sum()),
        data=f"{samples.labels.sum():,} true decays embedded in {collisions:,} simulated collisions, and "
        f"{np.sum(samples.labels == 0):,} background candidates from as many without embedding",
        figures={"validation": {"efficiency": KEEP, "background_rejection": round(rejection(scores), 1)}},
    )


def rare_samples(settings: CbmSettings, channel: str, collisions: int, seed: int) -> Samples:
    signal, background = (_candidates(settings, channel, collisions, seed, true) for true in (True, False))
    signal["event"] += background["event"].max(initial=0) + 1
    return blind.as_samples(joined([signal, background]), FEATURES[channel], channel)


def _candidates(settings: CbmSettings, channel: str, collisions: int, seed: int, true: bool) -> Candidates:
    """Out to the far edge of the sidebands."""
    kind = "signal" if true else "background"
    simulation = settings.simulation.model_copy(update={"embedding": {channel: EMBEDDED} if true else {}})
    settings = settings.model_copy(update={"simulation": simulation, "seed": seed_for(seed, channel, kind)})
    chain = Cbm(settings).chain(names={channel: "none"})
    chain.scoring.identifier = shipped("cbm_pid")

    def keep(name: str, table: Candidates) -> NDArray[np.bool_]:
        wanted: NDArray[np.bool_] = ((table["truth"] == SIGNAL) == true) & (name == channel)
        wanted &= np.abs(blind.distance(table, channel)) < SIDEBAND_BINS[1]
        return wanted

    with progress(f"Simulating the {kind}", collisions, unit="collisions") as advance:
        sample = collect(settings, collisions, chain, keep, features=FEATURES[channel], advance=advance)
    columns = with_features(sample.candidates[channel], channel)
    table = {name: columns[name][:MOST_ROWS] for name in (*FEATURES[channel], "mass", "truth")}
    return table | {"event": columns["event_row"][:MOST_ROWS].astype(np.int64)}
