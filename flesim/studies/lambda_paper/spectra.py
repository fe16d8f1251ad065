"""Mass spectra by truth, for many selections on the same collisions, and the figures that are counted from them."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from flesim.analysis.fits import FIT_BINS, fit_edges
from flesim.analysis.peaks import Peak
from flesim.analysis.values import UNKNOWN, Measured, counted, ratio, share
from flesim.consumers.cbm.features import Features
from flesim.consumers.inference.model import Model
from flesim.stream.data.candidates import Candidates
from flesim.stream.data.channels import in_peak, in_sidebands
from flesim.stream.data.truth import GHOST, LABELS, PHYSICAL, SIGNAL
from flesim.training.cbm.simulated import with_features, without


class Chunk:
    """Candidates whose features and scores are worked out once, however many selections ask."""

    def __init__(self, candidates: Candidates, channel: str = "lambda") -> None:
        self.candidates, self.channel = candidates, channel
        self._scores: dict[tuple[int, bool], NDArray[np.float32]] = {}

    def features(self, pid: bool = True) -> Features:
        return self._identified if pid else self._unidentified

    def scores(self, model: Model, pid: bool = True) -> NDArray[np.float32]:
        if (id(model), pid) not in self._scores:
            self._scores[id(model), pid] = model.score(self.features(pid))
        return self._scores[id(model), pid]

    @cached_property
    def _identified(self) -> Features:
        return with_features(self.candidates, self.channel)

    @cached_property
    def _unidentified(self) -> Features:
        return with_features(without(self.candidates, "tof_m2"), self.channel)


Selection = Callable[[Chunk], NDArray[np.bool_]]


def relaxed(chunk: Chunk) -> NDArray[np.bool_]:
    return np.ones(len(chunk.candidates["mass"]), np.bool_)


def standard(chunk: Chunk) -> NDArray[np.bool_]:
    return chunk.candidates["standard"]


def above(model: Model, threshold: float | None = None, pid: bool = True) -> Selection:
    return lambda chunk: chunk.scores(model, pid) >= (model.threshold if threshold is None else threshold)


def significance(signal: Measured, background: Measured) -> Measured:
    return Peak(signal, background).significance or UNKNOWN


@dataclass(frozen=True)
class MassSpectrum:
    channel: str
    split: NDArray[np.int64]
    """[whether it passes the standard cuts too, truth, mass bin]"""

    @property
    def counts(self) -> NDArray[np.int64]:
        """[truth, mass bin]"""
        return np.asarray(self.split.sum(axis=0))

    @property
    def centres(self) -> NDArray[np.float64]:
        bins = fit_edges(self.channel)
        return (bins[1:] + bins[:-1]) / 2

    @property
    def backgrounds(self) -> NDArray[np.int64]:
        return np.asarray(self.counts[PHYSICAL] + self.counts[GHOST])

    def in_peak(self, truth: int) -> Measured:
        return counted(self.counts[truth, in_peak(self.channel, self.centres)].sum())

    @property
    def signal(self) -> Measured:
        return self.in_peak(SIGNAL)

    @property
    def background(self) -> Measured:
        return self.in_peak(PHYSICAL).plus(self.in_peak(GHOST))

    def signal_over(self, cuts: MassSpectrum) -> Measured:
        """Over the standard cuts' signal. Most of it is common to both, and that part hardly adds to the error."""
        only_ours, both = self.split[:, SIGNAL, in_peak(self.channel, self.centres)].sum(axis=1)
        theirs = cuts.signal.value
        if theirs == 0:
            return UNKNOWN
        value = float(only_ours + both) / theirs
        return Measured(value, math.sqrt(only_ours + value**2 * (theirs - both) + (1 - value) ** 2 * both) / theirs)

    def peak_over_sidebands(self, offered: MassSpectrum) -> Measured:
        """The share of the background that is accepted in the peak, over that in the sidebands."""
        windows = (in_peak(self.channel, self.centres), in_sidebands(self.channel, self.centres))
        return ratio(*(share(self.backgrounds[bins].sum(), offered.backgrounds[bins].sum()) for bins in windows))


def fill(chunks: Iterable[Chunk], selections: Mapping[str, Selection]) -> dict[str, MassSpectrum]:
    shape = (2, len(LABELS), FIT_BINS[1] - FIT_BINS[0])
    totals = {name: np.zeros(shape, np.int64) for name in selections}
    channel = "lambda"
    for chunk in chunks:
        channel, columns = chunk.channel, chunk.candidates
        bins = np.searchsorted(fit_edges(channel), columns["mass"]) - 1
        inside = (bins >= 0) & (bins < shape[2])
        cells = np.ravel_multi_index((columns["standard"].astype(np.int8), columns["truth"], bins), shape, mode="clip")
        for name, selection in selections.items():
            totals[name] += np.bincount(cells[selection(chunk) & inside], minlength=math.prod(shape)).reshape(shape)
    return {name: MassSpectrum(channel, total) for name, total in totals.items()}
