"""The beam, the collisions and the detector, as a user may change them."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from flesim.producers.cbm.spectra import CENTRALITY_CLASSES, SPECTRA
from flesim.stream.data.geometry import TrackerGeometry
from flesim.stream.data.sensors import LORENTZ_CM_PER_TESLA, FrontEnd
from flesim.stream.data.wall import WallGeometry
from flesim.stream.settings import Hertz, Seconds, Section

Fraction = Annotated[float, Field(ge=0, le=1)]
Yield = Annotated[float, Field(ge=0, le=2000)]
HitError = Annotated[float, Field(ge=3, le=500)]
LorentzShift = Annotated[float, Field(ge=-100, le=100)]

Level = Literal["digis", "hits", "tracks"]
"""Where the simulation stops and the reconstruction starts."""

LONGEST_SLICE_S = 0.25


class BeamSettings(Section):
    rate: Hertz = Field(default=10e6, ge=1e3, le=50e6)
    """Mean collisions per second of beam time. It sets the pile-up, not how fast the stream is sent."""
    pile_up: bool = True
    """Collisions come at Poisson times. If false they come evenly spaced, and at least 1 µs apart."""
    ripple_peak: float = Field(default=1.0, ge=1, le=5)
    """The beam's peak intensity over its mean; 1 is a smooth beam."""
    ripple_period: Seconds = Field(default=100e-6, ge=1e-6, le=10)
    """The time from one peak of the ripple to the next."""
    momentum_gev: float = Field(default=12.0, ge=3, le=50)
    """Beam momentum per nucleon. It moves and widens the rapidity spectra and scales the produced yields."""
    width_mm: float = Field(default=1.0, ge=0, le=5)
    """The beam's σ, in x and in y."""
    target_um: float = Field(default=250.0, ge=0, le=2000)
    """Thickness of the gold target."""


class TrackingSettings(Section):
    """What pattern recognition makes of the hits."""

    min_stations: int = Field(default=4, ge=3)
    """A track needs hits in this many stations."""
    min_momentum_gev: float = Field(default=0.1, ge=0.05)
    """No slower particle is tracked."""
    pointing_efficiency: tuple[Fraction, Fraction] = (0.99, 0.997)
    """Chance of finding a slow and a fast track that has enough hits and points to the target."""
    displaced_efficiency: tuple[Fraction, Fraction] = (0.85, 0.97)
    """The same for a track that misses the target by far more than `road_cm`."""
    road_cm: float = Field(default=3.0, gt=0)
    """A track that misses the target by this much is halfway between the two efficiencies."""
    mixed: Fraction = 0.02
    """Share of the tracks that hold a merged cluster or a neighbour's hit."""
    mixed_error: float = Field(default=3.2, ge=1, le=20)
    """Such a track's errors are on average this many times what its fit believes. The excess is exponential."""
    fakes: float = Field(default=0.008, ge=0, le=0.5)
    """About this share of the tracks is made of unrelated hits."""
    fake_miss_cm: float = Field(default=1.0, ge=0, le=10)
    """The σ by which a fake misses the target."""


class TimeOfFlightSettings(WallGeometry):
    efficiency: Fraction = 0.7
    """For the parametrised tracks: the chance of a match, for a fast particle that lives to reach the wall."""
    mismatched: Fraction = 0.012
    """For the parametrised tracks: the share of a fast track's matches that are to another particle's hit."""
    hit_efficiency: Fraction = 0.8
    """For hits and digis: the chance that such a particle is not absorbed on the way, and leaves a hit."""
    strays: Fraction = 0.8
    """For hits and digis: the chance that a particle makes a late hit near its own, through a secondary."""


class SiliconSettings(Section):
    pair_energy_ev: float = Field(default=3.57, ge=1, le=20)
    """The deposit that frees one electron and one hole."""
    diffusion_um: float = Field(default=6.0, ge=0, le=30)
    """The σ of a charge that drifts through the whole sensor. Einstein's relation gives 5.8 at 140 V and −5 °C."""
    cross_talk: float = Field(default=0.054, ge=0, le=0.25)
    """Share of a strip's charge that goes to each of its neighbours."""
    lorentz_um_per_tesla: tuple[LorentzShift, LorentzShift] = (
        round(1e4 * LORENTZ_CM_PER_TESLA[0], 6),
        round(1e4 * LORENTZ_CM_PER_TESLA[1], 6),
    )
    """The charge's mean shift in +x per tesla of By, on the front and the back. Hit finding assumes the default."""
    delta_electrons: bool = True
    """A crossing's hardest collision sends an electron through the sensor. If false, its energy stays on the spot."""


class FrontEndSettings(FrontEnd):
    noise_e: float = Field(default=1000.0, ge=0, le=10_000)
    """The σ of a channel's charge."""
    zero_noise_rate: Hertz = Field(default=2e6, ge=0, le=20e6)
    """A channel's noise digis come at this rate times exp(−threshold² / 2σ²). With 0 there are none."""
    shaping_ns: float = Field(default=80.0, ge=1, le=500)
    """Signals on one channel add up if they are closer than this."""
    dead_time_ns: float = Field(default=800.0, ge=0, le=5000)
    """After every signal over the threshold, recorded or not. It is never shorter than `shaping_ns`."""

    @property
    def noise_rate(self) -> float:
        """Of one channel's noise digis, in Hz."""
        return self.zero_noise_rate * math.exp(-((self.threshold_e / self.noise_e) ** 2) / 2) if self.noise_e else 0.0

    @model_validator(mode="after")
    def _above_the_noise(self) -> Self:
        if self.zero_noise_rate and self.threshold_e < 2 * self.noise_e:
            raise ValueError("threshold_e must be at least twice noise_e, or the noise keeps the channels dead")
        return self


class DetectorSettings(TrackerGeometry):
    dead_stations: tuple[int, ...] = ()
    """Stations, counted from 1, that give no hits. Their material stays."""
    hit_resolution_um: HitError | tuple[HitError, HitError] = (10.0, 100.0)
    """For the parametrised tracks: [in x, in y], or one number for both."""
    strip_resolution_um: float = Field(default=10.0, ge=1, le=100)
    """Of a cluster, across its strips, when hits are simulated."""
    hit_time_ns: float = Field(default=5.0, ge=0, le=10)
    """Time resolution of one hit of a parametrised track, or of each of a simulated hit's two clusters."""
    hit_efficiency: Fraction = 0.98
    """Chance that a live station records a particle that crosses it. Digis have only the front end's own losses."""
    scattering_tail: float = Field(default=0.03, ge=0, le=0.2)
    """Share of the scattering angles that follow Rutherford's tail and not the Gaussian core."""
    energy_loss_fluctuations: bool = True
    """When hits or digis are simulated. If false, a particle loses exactly Bethe's mean in each station."""
    silicon: SiliconSettings = SiliconSettings()
    """How a sensor's charge reaches its strips, when digis are simulated."""
    front_end: FrontEndSettings = FrontEndSettings()
    """The electronics that turn it into digis. Charges are in electrons."""
    tracking: TrackingSettings = TrackingSettings()
    """Track finding."""
    tof: TimeOfFlightSettings = TimeOfFlightSettings()
    """The time-of-flight wall."""

    @model_validator(mode="after")
    def _can_track(self) -> Self:
        count = len(self.stations_cm)
        if any(not 1 <= station <= count for station in self.dead_stations):
            raise ValueError(f"dead_stations are counted from 1 to {count}")
        if count - len(set(self.dead_stations)) < self.tracking.min_stations:
            raise ValueError(f"a track needs {self.tracking.min_stations} stations, and fewer than that are alive")
        if self.tof.distance_cm <= self.stations_cm[-1]:
            raise ValueError("tof.distance_cm must lie behind the last station")
        return self


class SimulationSettings(Section):
    beam: BeamSettings = BeamSettings()
    """The beam and the target."""
    centrality: Literal["minbias", "central"] | tuple[Fraction, Fraction] = "minbias"
    """`minbias`, `central` (0 to 0.03), or [from, to] as shares of the cross-section, where 0 is head-on."""
    yields: dict[str, Yield] = Field(default={})
    """Particles per central collision at 12 AGeV/c, by species. Those not named keep their defaults."""
    embedding: dict[str, Annotated[float, Field(ge=0, le=50)]] = Field(default={})
    """Extra particles per central collision, by species. The truth's weights undo them; keep their sum below 1."""
    detector: DetectorSettings = DetectorSettings()
    """The tracker and the time-of-flight wall."""
    slice_length: Annotated[Seconds, Field(ge=1e-6, le=LONGEST_SLICE_S)] | None = None
    """Beam time in a slice's core. By default, what gives about `slice_tracks` tracks."""
    truth: bool = True
    """Send the truth beside the tracks. The tracks are the same without it."""

    @property
    def centrality_range(self) -> tuple[float, float]:
        return CENTRALITY_CLASSES[self.centrality] if isinstance(self.centrality, str) else self.centrality

    @field_validator("yields", "embedding")
    @classmethod
    def _known_species(cls, named: dict[str, float]) -> dict[str, float]:
        if unknown := sorted(named.keys() - SPECTRA.keys()):
            raise ValueError(f"no species is called {unknown[0]!r}; there are {', '.join(SPECTRA)}")
        return named

    @field_validator("yields")
    @classmethod
    def _with_defaults(cls, named: dict[str, float]) -> dict[str, float]:
        return {name: named.get(name, float(spectrum.per_central_collision)) for name, spectrum in SPECTRA.items()}

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.centrality_range[0] > self.centrality_range[1]:
            raise ValueError("centrality must be [from, to], the more central end first")
        return self
