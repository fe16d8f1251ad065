"""Signal and background under a mass peak, from a binned likelihood fit that uses no truth."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from iminuit import Minuit
from iminuit.cost import ExtendedBinnedNLL
from numpy.typing import NDArray
from scipy.special import betainc, ndtr, stdtr

from flesim.analysis.values import UNKNOWN, Measured
from flesim.stream.data.channels import CHANNELS, PEAK_BINS, bin_width

RANGE = (-30.0, 40.0)
"""From the table mass, in the channel's bin widths: MeV for Λ."""
DEGREE = 3
LEAST_ENTRIES = 50


@dataclass(frozen=True)
class PeakFit:
    signal: Measured = UNKNOWN
    """In the peak window, like the background."""
    background: Measured = UNKNOWN
    mass_gev: Measured = UNKNOWN
    width_mev: Measured = UNKNOWN
    """Of the Gaussian part."""
    chi2_per_ndf: float = np.nan
    curves: NDArray[np.float64] | None = None
    """Rows of mass, total and background, per bin. None where there was too little to fit, or no minimum."""


SIGNAL = {  # start, low, high
    "mean": (0.0, -2.0, 2.0),
    "width": (1.2, 0.4, 4.0),
    "tails": (0.5, 0.0, 1.0),
    "low_width": (1.3, 0.4, 5.0),
    "high_width": (1.3, 0.4, 5.0),
    "low_power": (3.0, 1.0, 30.0),
    "high_power": (3.0, 1.0, 30.0),
}
SHAPE = 1 + len(SIGNAL)
STARTS = ((1.2, 0.5), (1.7, 0.75), (0.9, 0.7), (1.4, 0.3))
"""Widths and shares of the tails. Core and tails can trade places, so the likelihood has several minima."""


def _signal(x: NDArray[Any], count: float, *values: float) -> Any:
    """A Gaussian, and half a Student's t on each side for the tails of scattering and wrong hits. Cumulative."""
    mean, width, tails, low_width, high_width, low_power, high_power = values
    offset, low_share = x - mean, low_width / (low_width + high_width)
    below = 2 * low_share * stdtr(low_power, offset / low_width)
    above = 1 - 2 * (1 - low_share) * stdtr(high_power, -offset / high_width)
    return count * ((1 - tails) * ndtr(offset / width) + tails * np.where(offset < 0, below, above))


def _background(x: NDArray[Any], *counts: float) -> Any:
    """A Bernstein polynomial, which cannot go negative. Cumulative."""
    place = (x - RANGE[0]) / (RANGE[1] - RANGE[0])
    return sum(count * betainc(term + 1, DEGREE + 1 - term, place) for term, count in enumerate(counts))


def _total(x: NDArray[Any], *values: float) -> Any:
    return _signal(x, *values[:SHAPE]) + _background(x, *values[SHAPE:])


def _minimise(cost: Any, signal: float, background: float, heavy_tails: bool, width: float, tails: float) -> Any:
    shape = {name: start for name, (start, _, _) in SIGNAL.items()} | {"width": width, "tails": tails}
    minuit = Minuit(cost, signal, *shape.values(), *[background / (DEGREE + 1)] * (DEGREE + 1))
    minuit.limits = [(0, None), *(each[1:] for each in SIGNAL.values()), *[(0, None)] * (DEGREE + 1)]
    if not heavy_tails:
        for name in ("low_power", "high_power"):
            minuit.fixto(1 + list(SIGNAL).index(name), SIGNAL[name][2])
    return minuit.migrad().hesse()


def fit_peak(channel: str, counts: NDArray[np.int64], heavy_tails: bool = True) -> PeakFit:
    """`counts` has the bins of `spectra.edges`. Without heavy tails the peak is, in effect, the usual two Gaussians."""
    table_mass, unit = CHANNELS[channel].mass, bin_width(channel)
    bins = ((fit_edges(channel) - table_mass) / unit).round(6)
    first, last = np.searchsorted(bins, RANGE)
    bins, counts = bins[first : last + 1], counts[first:last]
    if counts.sum() < LEAST_ENTRIES:
        return PeakFit()

    centres = (bins[1:] + bins[:-1]) / 2
    cost = ExtendedBinnedNLL(counts, bins, _total)
    flat = max(counts[np.abs(centres) > 15].mean() * len(counts), 1.0)
    attempts = [_minimise(cost, max(counts.sum() - flat, 1.0), flat, heavy_tails, *start) for start in STARTS]
    minuit = min((attempt for attempt in attempts if attempt.valid), key=lambda attempt: attempt.fval, default=None)
    if minuit is None:
        return PeakFit()

    window = np.array([-PEAK_BINS, PEAK_BINS])

    def in_window(values: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.concatenate(
            [np.diff(_signal(window, *values[:SHAPE])), np.diff(_background(window, *values[SHAPE:]))]
        )

    best, errors = np.array(minuit.values), np.array(minuit.errors)
    steps = np.diag(np.maximum(errors * 1e-3, 1e-9))
    slopes = np.stack([(in_window(best + step) - in_window(best)) / step.sum() for step in steps], axis=1)
    signal, background = map(
        Measured, in_window(best), np.sqrt(np.diag(slopes @ np.array(minuit.covariance) @ slopes.T)), strict=True
    )
    return PeakFit(
        signal,
        background,
        Measured(table_mass + best[1] * unit, errors[1] * unit),
        Measured(best[2], errors[2]).times(1e3 * unit),
        minuit.fmin.reduced_chi2,
        np.stack(
            [table_mass + centres * unit, np.diff(_total(bins, *best)), np.diff(_background(bins, *best[SHAPE:]))]
        ),
    )


FIT_BINS = (-112, 170)
"""In halves of the channel's bin width, from its table mass: 1.0597 to 1.2007 GeV for Λ."""


def fit_edges(channel: str) -> NDArray[np.float64]:
    return CHANNELS[channel].mass + bin_width(channel) / 2 * np.arange(FIT_BINS[0], FIT_BINS[1] + 1.0)
