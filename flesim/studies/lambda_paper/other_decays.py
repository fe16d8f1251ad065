"""K⁰s and anti-Λ on the same finder, and one model for Λ, K⁰s and ghosts against particle competition."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flesim.analysis.fits import PeakFit, fit_peak
from flesim.analysis.values import confusion, threshold_keeping
from flesim.consumers.cbm.scoring import Scorer
from flesim.consumers.inference.model import Model
from flesim.stream.data.candidates import Candidates
from flesim.stream.data.channels import CHANNELS, in_peak
from flesim.stream.data.columns import joined, taken
from flesim.stream.data.truth import GHOST, SIGNAL
from flesim.studies.lambda_paper.spectra import Chunk, MassSpectrum, Selection, fill, standard
from flesim.training.cbm import blind
from flesim.training.cbm.simulated import cbm_settings, shipped, simulate, with_features
from flesim.training.samples import Samples
from flesim.training.trainer import train_with_progress

RIVALS = ("lambda", "kshort")
CLASSES = (*RIVALS, "ghost")
FEATURES = (*blind.FEATURES, "prob_pion_pos")
EMBEDDED = 0.5
"""Anti-Λ added to each central collision, which has 0.024 of its own."""


@dataclass(frozen=True)
class Competition:
    collisions: int
    model: Model
    spectra: dict[str, dict[str, MassSpectrum]]
    """By channel, then by selection."""
    confusion: NDArray[np.int64]
    """[true, likeliest] of the CLASSES, for pairs near either peak."""
    kshort_fit: PeakFit


def compete(collisions: int, seed: int) -> Competition:
    def pairs(count: int, purpose: str) -> Iterator[dict[str, Candidates]]:
        for chunk in simulate(cbm_settings("central"), count, seed, f"Λ and K⁰s, {purpose}", RIVALS):
            yield {name: chunk[name] | {"wins": wins(chunk, name)} for name in RIVALS}

    def near_peaks(count: int, purpose: str) -> dict[str, Candidates]:
        chunks = [{name: blind.near(chunk[name], name) for name in RIVALS} for chunk in pairs(count, purpose)]
        return {name: joined(chunk[name] for chunk in chunks) for name in RIVALS}

    training, choice = _samples(near_peaks(2 * collisions, "training")), near_peaks(collisions // 2 + 1, "thresholds")
    recipe = blind.for_features(blind.MLP.model_copy(update={"hidden": (48, 48)}), FEATURES)
    recipe = blind.for_size(recipe, len(training))
    model = train_with_progress("Λ, K⁰s and ghosts", recipe, training, _samples(choice), seed=seed).model

    test = list(pairs(collisions, "test"))
    spectra = {
        name: fill((Chunk(chunk[name], name) for chunk in test), _selections(model, choice[name], name))
        for name in RIVALS
    }
    judged = _samples({name: joined(blind.near(chunk[name], name) for chunk in test) for name in RIVALS})
    matrix = confusion(judged.labels, model.predict(judged.columns).argmax(axis=1), len(CLASSES))
    fit = fit_peak("kshort", spectra["kshort"]["standard cuts"].counts.sum(axis=0), heavy_tails=False)
    return Competition(collisions, model, spectra, matrix, fit)


def wins(chunk: dict[str, Candidates], channel: str) -> NDArray[np.bool_]:
    """Of two hypotheses on the same tracks, the one nearer its table mass, in σ, wins."""
    (other,) = set(RIVALS) - {channel}
    _, own_rows, other_rows = np.intersect1d(_keys(chunk[channel]), _keys(chunk[other]), True, return_indices=True)
    own, rival = (
        np.abs(chunk[name]["mass"] - CHANNELS[name].mass) / chunk[name]["mass_err"] for name in (channel, other)
    )
    winning = np.ones(len(own), np.bool_)
    winning[own_rows] = own[own_rows] <= rival[other_rows]
    return winning


def _keys(candidates: Candidates) -> NDArray[np.int64]:
    """One number for each pair of tracks. An event's tracks are consecutive rows, and fewer than 2¹⁵."""
    pos, neg = (candidates[f"track_{charge}"].astype(np.int64) & 0x7FFF for charge in ("pos", "neg"))
    keys: NDArray[np.int64] = (candidates["event_row"].astype(np.int64) << 30) | (pos << 15) | neg
    return keys


def _samples(channels: dict[str, Candidates]) -> Samples:
    """No input depends on the hypothesis, so both channels make one sample. A pair near both peaks is in twice."""
    rows = joined(
        taken(with_features(table, name), slice(None), (*FEATURES, "truth", "mc_mother_pdg_pos"))
        for name, table in channels.items()
    )
    mother = np.where(rows["truth"] == GHOST, 0, rows["mc_mother_pdg_pos"])
    labels = np.select([mother == CHANNELS[name].pdg for name in RIVALS], range(len(RIVALS)), len(RIVALS))
    return Samples({name: rows[name] for name in FEATURES}, labels, CLASSES)


def _selections(model: Model, choice: Candidates, channel: str) -> dict[str, Selection]:
    """The model's threshold keeps as much signal as the competition does."""
    scorer = Scorer(model, shipped("cbm_pid"), channel)
    signal = (choice["truth"] == SIGNAL) & in_peak(channel, choice["mass"])
    threshold = threshold_keeping(scorer.score(choice)[signal], np.sum(signal & choice["standard"] & choice["wins"]))
    return {
        "standard cuts": standard,
        "standard cuts and competition": lambda chunk: standard(chunk) & chunk.candidates["wins"],
        "multi-class model": lambda chunk: scorer.score(chunk.features()) >= threshold,
    }


@dataclass(frozen=True)
class Antilambda:
    collisions: int
    real_share: float
    """Of the simulated anti-Λ, the share that a real beam would have."""
    spectra: dict[str, MassSpectrum]


def find_antilambda(collisions: int, seed: int) -> Antilambda:
    settings = cbm_settings("central", [f"simulation.embedding.antilambda={EMBEDDED}"])
    scorer = Scorer(shipped("default"), shipped("cbm_pid"), "antilambda")
    selections: dict[str, Selection] = {
        "standard cuts": standard,
        "default, mirrored": lambda chunk: scorer.score(chunk.features()) >= scorer.threshold,
    }
    chunks = simulate(settings, collisions, seed, "anti-Λ", ("antilambda",))
    spectra = fill((Chunk(chunk["antilambda"], "antilambda") for chunk in chunks), selections)
    real = settings.simulation.yields["antilambda"]
    return Antilambda(collisions, real / (real + EMBEDDED), spectra)
