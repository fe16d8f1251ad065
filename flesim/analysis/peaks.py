"""A peak's signal and background: by the truth, or estimated from the data alone.

There are two estimates, and the one with the smaller error is taken.

- The sidebands hold every kind of background, but also the signal's tails, and say nothing of a carved peak.
- Rotated pairs give the ghosts behind any model, with no signal in them. What two real daughters of the rival decay
  add, such as K⁰s or conversions for Λ, is read off the sidebands' candidates that lie in the rival's own peak.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from flesim.analysis.values import Measured
from flesim.stream.data.channels import SIDEBAND_SCALE

TAILS, RIVAL_TAILS = 0.035, 0.005
"""Signal in the sidebands for each true decay in the peak: of all, and of those in the rival's peak. The first only
widens an error, and allows for a rough tracker. The second is the simulation's, and as uncertain as it is large."""
OTHER_PAIRS = 0.2
"""What other related tracks add, such as a proton and its pion's muon. Likewise the simulation's."""
SIDEBANDS_ERROR, ROTATION_ERROR = 0.05, 0.2
"""Shares of the background: for its curvature in mass, and for those other pairs."""

Key = tuple[str, str]
"""Which pairs (`real`, `rival`, `rotated` or `rotated_rival`), and in which window (`peak` or `sidebands`)."""


@dataclass(frozen=True)
class Peak:
    signal: Measured
    background: Measured
    method: str = "truth"
    """Or `sidebands` or `rotation`. The background was then subtracted to get the signal."""

    @property
    def signal_to_background(self) -> Measured | None:
        if self.background.value <= 0:
            return None
        ratio = self.signal.value / self.background.value
        variance = self.signal.error**2 + (ratio * self.background.error) ** 2 + 2 * ratio * self._subtracted_variance
        return Measured(ratio, math.sqrt(variance) / self.background.value)

    @property
    def purity(self) -> Measured | None:
        ratio = self.signal_to_background
        if ratio is None or ratio.value <= -1:
            return Measured(1.0, 0.0) if self.signal.value > 0 else None
        return Measured(ratio.value / (1 + ratio.value), ratio.error / (1 + ratio.value) ** 2)

    @property
    def significance(self) -> Measured | None:
        """S/√(S+B), with an estimated background's variance added under the root. S and B count as independent."""
        (signal, signal_error), (background, background_error) = self.signal, self.background
        total = signal + background + self._subtracted_variance
        if not total > 0:
            return None
        spread = math.hypot((total - signal / 2) * signal_error, signal / 2 * background_error)
        return Measured(signal, spread / total).times(1 / math.sqrt(total))

    @property
    def _subtracted_variance(self) -> float:
        return 0.0 if self.method == "truth" else self.background.error**2


class Windows(NamedTuple):
    """What one selection counted, in the peak and in the sidebands."""

    counts: Mapping[Key, Measured]
    """Rotated pairs are scaled to all the daughters. They are absent from a run of format 1."""
    blind: bool
    """Whether the selection is known not to see the mass, so that the background runs smoothly through the peak."""
    rotated_weight: float = 1.0
    """What one rotated pair counts for."""


def rotation_weights(blind: bool) -> dict[Key, float]:
    """The background in the peak is the sum of the counts, each times its weight."""
    pooled = SIDEBAND_SCALE / (1 + SIDEBAND_SCALE)
    ghosts = {("rotated", "peak"): pooled, ("rotated", "sidebands"): pooled} if blind else {("rotated", "peak"): 1.0}
    rivals = {
        ("rival", "sidebands"): SIDEBAND_SCALE,
        ("rival", "peak"): -SIDEBAND_SCALE * RIVAL_TAILS,
        ("rotated_rival", "sidebands"): -SIDEBAND_SCALE,
    }
    return {key: (1 + OTHER_PAIRS) * weight for key, weight in (ghosts | rivals).items()}


def estimated_peak(windows: Windows) -> Peak | None:
    """None where neither estimate holds."""
    total, estimates = windows.counts["real", "peak"], {}
    if windows.blind:
        estimates["sidebands"] = _from_sidebands(windows)
    if ("rotated", "peak") in windows.counts:
        estimates["rotation"] = _from_rotation(windows)
    if not estimates:
        return None
    method, background = min(estimates.items(), key=lambda estimate: estimate[1].error)
    return _subtracted(total, background, method)


def _from_sidebands(windows: Windows) -> Measured:
    background = windows.counts["real", "sidebands"].times(SIDEBAND_SCALE)
    tails = SIDEBAND_SCALE * TAILS * max(windows.counts["real", "peak"].value - background.value, 0)
    return _widened(background, SIDEBANDS_ERROR * background.value, tails, SIDEBAND_SCALE)


def _from_rotation(windows: Windows) -> Measured:
    weights = rotation_weights(windows.blind)
    ghosts = rivals = Measured(0.0, 0.0)
    for key, weight in weights.items():
        term = windows.counts[key].times(weight)
        ghosts, rivals = (ghosts.plus(term), rivals) if key[0] == "rotated" else (ghosts, rivals.plus(term))
    background = ghosts.plus(rivals._replace(value=max(rivals.value, 0.0)))
    tails = weights["rival", "peak"] * windows.counts["rival", "peak"].value
    one_pair = weights["rotated", "peak"] * windows.rotated_weight
    return _widened(background, ROTATION_ERROR * background.value, tails, one_pair)


def _widened(background: Measured, *errors: float) -> Measured:
    """Among the errors is always one count's worth, since to have counted none does not mean that there are none."""
    return background._replace(error=math.hypot(background.error, *errors))


def within(peak: Peak, share: float, total: Measured) -> Peak:
    """An estimate for the part of the peak window that a mass cut leaves, in which `total` were counted."""
    return _subtracted(total, peak.background.times(share), peak.method)


def _subtracted(total: Measured, background: Measured, method: str) -> Peak:
    return Peak(total.plus(background.times(-1)), background, method)
