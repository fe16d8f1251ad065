"""The chain's last stage: each channel's model scores its candidates."""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from flesim.consumers.cbm.decays.finder import Finder, Found
from flesim.consumers.cbm.decays.fit import passes
from flesim.consumers.cbm.features import (
    STORED,
    Features,
    add_relatives,
    check_identifier,
    conjugate,
    feature_names,
    in_rival_peak,
    relative_names,
)
from flesim.consumers.cbm.settings import CUTS, Cuts
from flesim.consumers.cbm.stage import StageTimes
from flesim.consumers.inference.gpu import on_gpu
from flesim.consumers.inference.model import Model
from flesim.stream.data.candidates import Candidates
from flesim.stream.data.channels import CHANNELS, PEAK_BINS, SIDEBAND_BINS, in_sidebands
from flesim.stream.data.columns import Array, ReadColumns
from flesim.stream.errors import BadInput

OF_ROTATED = (
    *("event_row", "mass", "pt", "rapidity", "score", "accepted", "standard", "rival"),
    *("score_at_peak", "accepted_at_peak"),
)
"""All that is counted of a pair with a rotated daughter.

A model that is given the mass empties the sidebands, where the rival decay is counted. So the columns that end in
`_at_peak` have its verdict on those candidates as if they lay in the peak.
"""


class Scorer:
    """A model, checked against a channel's features. It also serves the conjugate of the channel it was trained on."""

    def __init__(self, model: Model, pid: Model, channel: str = "lambda", extra: Iterable[str] = ()) -> None:
        check_identifier(pid)
        model.require([*feature_names(channel), *extra])
        trained_on = model.card.channel or channel
        self._mirror = trained_on != channel and channel not in model.classes
        if self._mirror and trained_on != conjugate(channel):
            raise BadInput(f"{model.name} was trained on {trained_on} candidates, and cannot score {channel} ones")
        self._target = next((name for name in (channel, trained_on) if name in model.classes), "signal")
        model.class_index(self._target)
        self.model, self.threshold = model, model.threshold
        self._pid, self._channel = pid, channel

    def warm_up(self) -> None:
        self._pid.warm_up()
        self.model.warm_up()

    def score(self, candidates: ReadColumns) -> NDArray[np.float32]:
        return self.model.score(self._inputs(candidates), self._target)

    def score_at_peak(self, candidates: ReadColumns, rows: NDArray[np.intp]) -> NDArray[np.float32]:
        """What those rows of the sidebands would score if their masses lay as far out within the peak."""
        inputs, table_mass = self._inputs(candidates), np.float32(CHANNELS[self._channel].mass)
        moved = {name: inputs[name][rows] for name in self.model.features}
        moved["mass"] = table_mass + (moved["mass"] - table_mass) * np.float32(PEAK_BINS / SIDEBAND_BINS[1])
        return self.model.score(moved, self._target)

    def _inputs(self, candidates: ReadColumns) -> Features:
        features = candidates if isinstance(candidates, Features) else Features(candidates, self._channel, self._pid)
        return features.mirrored() if self._mirror else features


class Scoring:
    takes, laps = Found, ("model",)

    def __init__(self, finder: Finder, models: Mapping[str, Model | None], identifier: Model | None = None) -> None:
        """With None for its model, a channel's candidates all score 1, and the cuts alone select."""
        if (xp := finder.device.xp) is not np:
            models = {channel: model and on_gpu(model, xp) for channel, model in models.items()}
            identifier = identifier and on_gpu(identifier, xp)
        self.identifier, self._rotate = identifier, finder.rotates
        self._scorers = scorers(models, identifier)
        self._own_cuts = {
            channel: cuts
            for channel, scorer in self._scorers.items()
            if scorer.model.card.cuts
            and (cuts := Cuts(**dict(scorer.model.card.cuts))).stricter_than(CUTS[finder.settings.cuts])
        }
        """Of the models that were trained on fewer candidates than the finder gives them."""

    def threshold(self, channel: str) -> float:
        return self._scorers[channel].threshold if channel in self._scorers else 0.0

    def is_blind(self, channel: str) -> bool:
        """Whether its selection is known not to see the mass."""
        return channel not in self._scorers or self._scorers[channel].model.card.sees_mass is False

    def warm_up(self) -> None:
        for scorer in self._scorers.values():
            scorer.warm_up()

    def run(self, found: Found, times: StageTimes) -> Found:
        """Adds `rapidity`, `score` and `accepted` to the candidates, on whichever device they are. None is dropped."""
        features: dict[str | None, ReadColumns] = {None: {}}
        for channel, candidates in found.candidates.items():
            decay, scorer = CHANNELS[channel], self._scorers.get(channel)
            candidates["rapidity"] = _rapidity(candidates, decay.mass)
            wanted = (*STORED, *(scorer.model.features if scorer else ()))
            add_relatives(candidates, channel, wanted, features[decay.v0])  # which reuses the V⁰s' PID
            features[channel] = Features(candidates, channel, self.identifier)
            known = self._known(found, channel)
            score = scorer.score(features[channel]) if scorer and len(candidates["mass"]) else None
            self._judge(candidates, "", np.ones_like(candidates["mass"]) if score is None else score, channel, known)
            if self._rotate:
                candidates["rival"] = in_rival_peak(features[channel], channel)
                candidates |= {f"{name}_at_peak": candidates[name] for name in ("score", "accepted")}
                if scorer and "mass" in scorer.model.features:
                    (rows,) = candidates["rival"].nonzero()
                    rows, score = rows[in_sidebands(channel, candidates["mass"][rows])], candidates["score"].copy()
                    score[rows] = scorer.score_at_peak(features[channel], rows)
                    self._judge(candidates, "_at_peak", score, channel, known)
        for channel, candidates in found.candidates.items():
            rotated = candidates.pop("rotated")
            if self._rotate:
                real = len(rotated) - int(np.count_nonzero(rotated))
                found.rotated[channel] = {name: candidates[name][real:] for name in OF_ROTATED}
                found.candidates[channel] = {name: column[:real] for name, column in candidates.items()}
        times.lap("model")
        return found

    def _known(self, found: Found, channel: str) -> Array | None:
        """Which candidates pass the cuts that their model was trained with. None where all do."""
        if not (cuts := self._own_cuts.get(channel)):
            return None
        known, v0 = passes(found.candidates[channel], cuts), CHANNELS[channel].v0
        return known & passes(found.candidates[v0], cuts)[found.candidates[channel]["v0_row"]] if v0 else known

    def _judge(self, candidates: Candidates, suffix: str, score: Array, channel: str, known: Array | None) -> None:
        accepted = score >= np.float32(self.threshold(channel))
        candidates[f"score{suffix}"] = score if known is None else score * known
        candidates[f"accepted{suffix}"] = accepted if known is None else accepted & known

    def add_features(self, found: Found, channel: str, names: Iterable[str]) -> None:
        """Gives a channel's candidates those of these columns that come from their V⁰."""
        v0 = CHANNELS[channel].v0
        v0s = Features(found.candidates[v0], v0, self.identifier) if v0 else {}
        add_relatives(found.candidates[channel], channel, names, v0s)


def scorers(models: Mapping[str, Model | None], identifier: Model | None) -> dict[str, Scorer]:
    """Raises BadInput for a model that needs what its channel does not have."""
    checked = {}
    for channel, model in models.items():
        if model is not None:
            assert identifier is not None
            checked[channel] = Scorer(model, identifier, channel, extra=("rapidity", *relative_names(channel)))
    return checked


def _rapidity(candidates: Candidates, mass: float) -> np.ndarray:
    pt = candidates["pt"]
    rapidity: np.ndarray = np.arcsinh(candidates["pz"] / np.sqrt(pt * pt + np.float32(mass * mass)))
    return rapidity
