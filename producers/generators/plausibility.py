"""What a generator's particles say about their own units, frame and beam energy.

- In the laboratory little flies backwards. In the nucleon-nucleon centre of mass much does, whatever the two nuclei.
- In that centre of mass every nucleon arrives with the same energy. So the energy per baryon gives the beam's momentum,
  for any nuclei and centrality, with or without the spectators.

A file may hold a selection of the particles, or a toy that conserves nothing. So the limits are wide unless the
transverse momenta balance, and a limit must be passed by more than chance allows.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from flesim.producers.cbm.species import NEUTRON, SPECIES
from flesim.producers.generators.records import CollisionRecord
from flesim.stream.data.field import Doubles
from flesim.stream.data.particles import MASS, PION, PROTON

NUCLEON_GEV = MASS[PROTON]
SIGMAS = 3
FERMI_GEV = 0.4
"""A slower nucleon may be a spectator at rest, whose direction says nothing."""
MOST_BACKWARD = 0.35
"""Of the laboratory's longitudinal momentum. It is 0.001 for Au+Au in UrQMD, and 0.2 for p+Au at 2.5 GeV/c."""
FAST_BACKWARD_GEV, MOST_FAST_BACKWARD = 0.5, 0.02
"""The share of the mesons that may fly backwards faster than this, in the laboratory."""
LEAST_BACKWARD, USUAL_BACKWARD = 0.15, 0.05
"""Of the mesons' longitudinal momentum: the least in a centre of mass, and the most that suggests the laboratory."""
BARYON_LAG = 0.4
"""In rapidity, behind the mesons. With a heavy beam on a light target the baryons lead instead."""
BEAM_HOLE = math.tan(math.radians(1))
WHOLE_LIMITS, SELECTION_LIMITS, CUT_LIMITS = (0.94, 1.06), (0.67, 1.35), (0.25, 1.35)
"""The energy per baryon over the beam's: for whole collisions, for any others, and for those cut in rapidity."""

Mask = NDArray[np.bool_]


def cm_rapidity(beam_momentum: float) -> float:
    return math.asinh(beam_momentum / NUCLEON_GEV) / 2


class GeneratorSample:
    """Some collisions that have particles, in the file's own frame."""

    def __init__(self, records: Sequence[CollisionRecord]) -> None:
        self._counts = [len(record.pdg) for record in records]
        self._pdg = np.concatenate([record.pdg for record in records]).astype(np.int64)
        self._energy, px, py, self._pz = np.concatenate([record.momentum for record in records]).T
        self._pt = np.hypot(px, py)
        self._rapidity = np.arcsinh(self._pz / np.sqrt(np.maximum(self._energy**2 - self._pz**2, 0.01)))
        code = np.abs(self._pdg)
        self._baryons = np.sign(self._pdg) * np.where(code > 10**9, code // 10 % 1000, code // 1000 % 10 > 0)
        self._mesons = (self._baryons == 0) & (code > 100)
        self._whole = _balance(records)

    def wrong_units(self) -> str | None:
        masses = np.array([SPECIES[code].mass if code in SPECIES else 0 for code in self._pdg.tolist()])
        if not (hadrons := masses > 0.1).any():
            return None
        ratio = np.median(np.sqrt(np.abs(self._energy**2 - self._pt**2 - self._pz**2))[hadrons] / masses[hadrons])
        if ratio > 100:
            return f"its particles are {ratio:.0f} times too heavy, so its momenta are in MeV. Convert them to GeV"
        if abs(1000 * ratio - 1) < 0.1:
            return "its particles are 1000 times too light, so its momenta are in GeV, and not in the MeV that it names"
        return None

    def wrong_direction(self, target_rapidities: Sequence[float]) -> str | None:
        """For a target that has these rapidities in the file's frame, one for each collision."""
        boost = -np.repeat(target_rapidities, self._counts)
        pz = np.cosh(boost) * self._pz + np.sinh(boost) * self._energy
        moving = pz[self._moving(pz)]
        if (
            _exceeds(moving < 0, np.abs(moving), MOST_BACKWARD)
            or _exceeds(pz[self._mesons] < -FAST_BACKWARD_GEV, np.ones(self._mesons.sum()), MOST_FAST_BACKWARD)
            or self._is_hot_and_at_rest(pz, np.cosh(boost) * self._energy + np.sinh(boost) * self._pz)
        ):
            return f"{np.mean(pz < 0):.0%} of its particles would fly backwards from the fixed target"
        return None

    def wrong_centre_of_mass(self, beam_momentum: float) -> str | None:
        forward_only = self._is_forward_selection(cm_rapidity(beam_momentum))
        if not forward_only and self._is_light_beam_in_laboratory():
            return "its mesons fly forwards and leave the baryons behind, as from a target at rest"
        if (found := self._energy_per_baryon()) is None:
            return None
        expected = NUCLEON_GEV * math.cosh(cm_rapidity(beam_momentum))
        cut = forward_only or self._lacks_tails()
        low, high = WHOLE_LIMITS if self._whole else CUT_LIMITS if cut else SELECTION_LIMITS
        scatter = math.hypot(np.linalg.norm(self._energy - found * self._baryons), found)  # a few may agree by chance
        error = 0 if self._whole else scatter / self._baryons.sum()
        if low * expected - SIGMAS * error <= found <= high * expected + SIGMAS * error:
            return None
        return f"its collisions have {found:.3g} GeV per baryon, where that beam brings {expected:.3g}"

    def only_scatters(self, beam_momentum: float) -> bool:
        """Nucleons alone, from a slow beam: at any boost they make no decay to get wrong.

        Not so where that beam momentum looks like another quantity of their own beam, and is thus a slip.
        """
        energy = self._energy_per_baryon()
        if energy is None or not np.isin(self._pdg, (PROTON, NEUTRON)).all() or energy > NUCLEON_GEV + MASS[PION]:
            return False
        slips = (2 * energy, 1000 * _momentum_of(root_s=2 * energy))
        return beam_momentum > 1 and not any(math.isclose(beam_momentum, slip, rel_tol=0.3) for slip in slips)

    def suggestion(self, beam_momentum: float | None = None) -> str:
        """A sentence on the frame that the particles look like. `beam_momentum` is one that was found wrong."""
        if self._looks_like_laboratory(self._pz):
            return "The particles suggest the laboratory: generator.frame=lab."
        if self._looks_like_laboratory(-self._pz):
            return "The particles suggest the laboratory with the beam along −z: negate py and pz in the file."
        energy = self._energy_per_baryon()
        if energy is None or energy <= NUCLEON_GEV:
            return "The particles suggest the centre of mass: generator.frame=cm, with generator.beam_momentum."
        momentum = _momentum_of(root_s=2 * energy)
        return (
            f"The particles suggest the centre of mass of a beam of about {momentum:.3g} GeV/c per nucleon: "
            f"generator.frame=cm, with the exact generator.beam_momentum.{_mistaken_quantity(beam_momentum, momentum)}"
        )

    def _moving(self, pz: Doubles) -> Mask:
        moving: Mask = np.hypot(self._pt, pz) > FERMI_GEV * np.abs(self._baryons)
        return moving

    def _is_hot_and_at_rest(self, pz: Doubles, energy: Doubles) -> bool:
        """For beams too slow for the other signs. A beam brings more momentum than kinetic energy, never less."""
        baryons = self._baryons.sum()
        at_rest = self._whole and baryons > 0 and pz.sum() < 0.1 * np.abs(pz).sum()
        return bool(at_rest and (energy - pz).sum() > WHOLE_LIMITS[1] * NUCLEON_GEV * baryons)

    def _is_forward_selection(self, boost: float) -> bool:
        """One hemisphere of the centre of mass, or a detector's acceptance with its hole for the beam."""
        pz = math.cosh(boost) * self._pz + math.sinh(boost) * self._energy
        return bool((self._pz > 0).all() or (self._pt > BEAM_HOLE * pz).all())

    def _is_light_beam_in_laboratory(self) -> bool:
        """Without the spectators, its energy per baryon can by chance be that of the centre of mass."""
        pz, baryons = self._pz[self._mesons], self._baryons > 0
        if not len(pz) or not baryons.any():
            return False
        lag = np.median(self._rapidity[self._mesons]) - np.median(self._rapidity[baryons])
        return bool(lag > BARYON_LAG) and _exceeds(pz > 0, np.abs(pz), 1 - LEAST_BACKWARD)

    def _looks_like_laboratory(self, pz: Doubles) -> bool:
        moving = self._moving(pz)
        at_rest = self._baryons[~moving].sum() > self._baryons[moving].sum()
        telling = self._mesons if self._mesons.sum() >= 10 else moving
        return _backward(pz[moving]) < MOST_BACKWARD and (at_rest or _backward(pz[telling]) < USUAL_BACKWARD)

    def _energy_per_baryon(self) -> float | None:
        """None for a file that lacks the neutrons, or most nucleons: it is a selection, such as of a signal."""
        baryons = self._baryons.sum()
        neutrons = np.count_nonzero(self._pdg == NEUTRON) + self._baryons[self._pdg > 10**9].sum() / 2
        if baryons < 2 * len(self._counts) or not (self._whole or neutrons > 0.25 * baryons):
            return None
        return float(self._energy.sum() / baryons)

    def _lacks_tails(self) -> bool:
        """Whether the mesons' rapidities lack the tails that they have in any collision."""
        if len(rapidity := self._rapidity[self._mesons]) < 30:
            return True
        return bool(np.abs(np.percentile(rapidity, [0.5, 99.5]) - rapidity.mean()).max() < 2.2 * rapidity.std())


def _balance(records: Sequence[CollisionRecord]) -> bool:
    """Whether the transverse momenta cancel far better than by chance, which leaves a share near 1."""
    transverse = [record.momentum[:, 1:3] for record in records if record.momentum[:, 1:3].any()]
    left = [(momenta.sum(axis=0) ** 2).sum() / (momenta**2).sum() for momenta in transverse]
    return bool(left and np.mean(left) < 1e-3 and np.prod(left) < 1e-6)


def _exceeds(chosen: Mask, weights: Doubles, share: float) -> bool:
    """Whether the chosen have more than that share of the weight, beyond chance and beyond any two of them."""
    if not len(weights):
        return False
    margin = SIGMAS * math.sqrt(share * (1 - share) * (weights**2).sum()) + 2 * weights.mean()
    return bool(weights[chosen].sum() > share * weights.sum() + margin)


def _backward(pz: Doubles) -> float:
    return float(-pz[pz < 0].sum() / np.abs(pz).sum()) if pz.any() else 0.5


def _momentum_of(root_s: float) -> float:
    return NUCLEON_GEV * math.sinh(2 * math.acosh(max(root_s / 2 / NUCLEON_GEV, 1)))


def _mistaken_quantity(given: float | None, suggested: float) -> str:
    if given is None:
        return ""
    meanings = {
        "√s_NN in GeV": _momentum_of(root_s=given),
        "the kinetic energy in AGeV": math.sqrt(given**2 + 2 * given * NUCLEON_GEV),
        "in MeV/c": given / 1000,
    }
    meaning, momentum = min(meanings.items(), key=lambda item: abs(item[1] - suggested))
    return f" If {given:g} is {meaning}, that is {momentum:.3g}." if abs(momentum / suggested - 1) < 0.3 else ""
