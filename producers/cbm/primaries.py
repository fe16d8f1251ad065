"""The particles that come out of a collision: Poisson counts of each species, with thermal spectra.

Besides the beam's own there are fakes, and rare signals that are embedded with their weights.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flesim.producers.cbm.particles import NO_ROOM, Lineage, Particles, enlist, load_key
from flesim.producers.cbm.random import Key, derive, exponential, normal_pair, poisson, uniform
from flesim.producers.cbm.settings import SimulationSettings
from flesim.producers.cbm.species import FAKE_MINUS, FAKE_PLUS, KIND, SPECIES
from flesim.producers.cbm.spectra import (
    CENTRAL_ACCEPTED,
    NUCLEAR,
    REFERENCE_BEAM_GEV,
    SPECTRA,
    ThermalSpectrum,
    centre_of_mass_rapidity,
    production_scale,
)
from flesim.stream.data.columns import Array
from flesim.stream.data.truth import Origin
from flesim.stream.kernels.compile import inline
from flesim.stream.kernels.functions import circle, exp, kernel
from flesim.stream.kernels.lanes import HALF, ONE, TWO, ZERO, Real, load, sqrt, store, where, width

DRAW_TERMS, DRAW_FIRST_TERM, DRAW_SECOND_TERM, DRAW_AZIMUTH, DRAW_RAPIDITY, DRAW_MISS = (
    1000,
    1001,
    1002,
    1003,
    1004,
    1006,
)


class Emitters(NamedTuple):
    """A row for each spectrum that a collision emits."""

    label: Array
    """Sets the row's random numbers, so that adding a row changes no other."""
    kind: Array
    origin: Array
    per_central_collision: Array
    mass: Array
    slope: Array
    rapidity: Array
    rapidity_width: Array
    miss_cm: Array
    """The σ of its starting point about the vertex: 0 but for fakes."""


class CollisionVertices(NamedTuple):
    key: Array
    size: Array
    """Relative to a central collision."""
    x: Array
    y: Array
    z: Array


@inline
def thermal_momentum(key: Key, emitters: Emitters, which: int) -> tuple[Real, Real, Real]:
    """With K = mT − m, the density (m + K)·exp(−K/T) is a mixture of one exponential and of the sum of two."""
    mass, slope = emitters.mass[which], emitters.slope[which]
    two_terms = uniform(key, DRAW_TERMS) * (mass + slope) > mass
    kinetic = slope * (exponential(key, DRAW_FIRST_TERM) + where(two_terms, exponential(key, DRAW_SECOND_TERM), ZERO))
    pt = sqrt(abs(kinetic * (kinetic + TWO * mass)))
    cosine, sine = circle(uniform(key, DRAW_AZIMUTH))
    boost = exp(emitters.rapidity[which] + emitters.rapidity_width[which] * normal_pair(key, DRAW_RAPIDITY)[0])
    return pt * cosine, pt * sine, (mass + kinetic) * HALF * (boost - ONE / boost)


@kernel
def emit(particles: Particles, stop: int, emitters: Emitters, collisions: CollisionVertices, counts: Array) -> int:
    """Appends the primaries from row `stop` on, species by species, and returns the new stop.

    `counts` gets their number by emitter and collision.
    """
    born = particles.born
    for which in range(len(emitters.kind)):
        first = stop
        for collision in range(len(collisions.key)):
            key = derive(collisions.key[collision], emitters.label[which])
            count = poisson(derive(key, 0), emitters.per_central_collision[which] * collisions.size[collision])
            if stop + count > len(particles.kind):
                return NO_ROOM
            counts[which, collision] = count
            lineage = Lineage(collision, -1, emitters.origin[which])
            for row in range(stop, stop + count):
                enlist(particles, row, emitters.kind[which], derive(key, 1 + row - stop), lineage)
                born.x[row], born.y[row] = collisions.x[collision], collisions.y[collision]
                born.z[row] = collisions.z[collision]
            stop += count

        miss = emitters.miss_cm[which]
        for start in range(first, stop, width()):
            keys = load_key(particles.key, start, stop)
            px, py, pz = thermal_momentum(keys, emitters, which)
            store(born.px, px, start, stop)
            store(born.py, py, start, stop)
            store(born.pz, pz, start, stop)
            store(born.ct, ZERO, start, stop)
            if miss > 0:
                dx, dy = normal_pair(keys, DRAW_MISS)
                store(born.x, load(born.x, start, stop) + miss * dx, start, stop)
                store(born.y, load(born.y, start, stop) + miss * dy, start, stop)
    return stop


FAKE_SURVIVAL = 0.5
"""The share of the particles that stand for fakes that become tracks."""
EMBEDDED_LABEL, FAKE_LABEL = 100, 200


class Emission:
    def __init__(self, settings: SimulationSettings, from_file: bool) -> None:
        """With `from_file`, the collisions bring their own particles, and only fakes and embedded ones are emitted."""
        beam, tracking = settings.beam, settings.detector.tracking
        rows: dict[int, ThermalSpectrum] = {}
        fakes = tracking.fakes / (1 - tracking.fakes) * CENTRAL_ACCEPTED / FAKE_SURVIVAL
        for label, pdg in enumerate((FAKE_PLUS, FAKE_MINUS), FAKE_LABEL):
            rows[label] = SPECTRA["pi_minus"]._replace(pdg=pdg, per_central_collision=fakes / 2)
        for label, (name, spectrum) in enumerate(SPECTRA.items()):
            scale = 0 if from_file else 1 if spectrum.pdg in NUCLEAR else production_scale(beam.momentum_gev)
            rows[label] = spectrum._replace(per_central_collision=settings.yields[name] * scale)
            rows[EMBEDDED_LABEL + label] = spectrum._replace(per_central_collision=settings.embedding.get(name, 0))

        labels = np.array([label for label, row in rows.items() if row.per_central_collision > 0], np.int64)
        codes, mean, slope, width = np.array([rows[label] for label in labels], np.float64).reshape(-1, 4).T.copy()
        rapidity = centre_of_mass_rapidity(beam.momentum_gev)
        fake = labels >= FAKE_LABEL
        self.emitters = Emitters(
            label=labels,
            kind=np.array([KIND[int(code)] for code in codes], np.int32),
            origin=np.where(fake, Origin.FAKE, Origin.PRIMARY).astype(np.int32),
            per_central_collision=mean,
            mass=np.array([SPECIES[int(code)].mass for code in codes], np.float32),
            slope=slope.astype(np.float32),
            rapidity=np.full(len(labels), rapidity, np.float32),
            rapidity_width=(width * rapidity / centre_of_mass_rapidity(REFERENCE_BEAM_GEV)).astype(np.float32),
            miss_cm=np.where(fake, tracking.fake_miss_cm, 0).astype(np.float32),
        )
        extra = np.where((labels >= EMBEDDED_LABEL) & ~fake, mean, 0)
        same_species = codes[:, None] == codes
        self._extra = float(extra.sum())
        self._real_share = same_species @ (mean - extra) / (same_species @ mean)

    def collision_weights(self, counts: NDArray[np.int64], size: NDArray[np.float64]) -> NDArray[np.float64]:
        """The Poisson probability of each collision's counts at the real yields, over that at the raised ones."""
        raised = self._real_share < 1
        ratios = self._real_share[raised, None] ** counts[raised]
        return np.asarray(np.exp(self._extra * size) * ratios.prod(axis=0))

    def primary_weights(
        self, counts: NDArray[np.int64], from_file: int
    ) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """Where each run of primaries ends, and its weight. The first `from_file` rows are a generator's."""
        return np.cumsum([from_file, *counts.sum(axis=1)]), np.concatenate(([1], self._real_share))
