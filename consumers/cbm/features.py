"""A classifier's inputs, by name: the candidates' columns, what follows from them, PID, and a cascade's V⁰."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flesim.consumers.inference.model import Model
from flesim.stream.data.candidates import DAUGHTER, MOTHER, Candidates
from flesim.stream.data.channels import CHANNELS, Channel, peak_half_width
from flesim.stream.data.columns import ReadColumns
from flesim.stream.errors import BadInput

SPECIES = ("proton", "pion", "kaon")
INPUTS = ("p", "tof_m2")


def check_identifier(pid: Model) -> None:
    pid.require(INPUTS)
    if pid.classes != SPECIES:
        raise BadInput(f"{pid.name} cannot identify tracks: its classes must be {', '.join(SPECIES)}, in that order")


def identify(pid: Model, p: NDArray[Any], tof_m2: NDArray[Any]) -> NDArray[np.float32]:
    """(tracks, SPECIES), for species that are equally common. A track with no hit, NaN, is judged by momentum alone."""
    return pid.predict({"p": p, "tof_m2": tof_m2})


Formula = tuple[tuple[str, ...], Callable[..., NDArray[Any]]]
"""The columns that a feature needs, and the function of them."""

RIVAL_REACH_GEV = 0.02
"""`rival_gap` stops here. Uncapped, it would tell a model every candidate's own mass."""
RIVAL_PEAK = 1.6
"""In half-widths of its peak window: the rival's decays that get past a model are the poorly measured ones."""
CONVERSION_GEV = 0.04
"""A pair that would be lighter than this as e⁺e⁻ may be a photon's conversion."""


def feature_names(channel: str) -> list[str]:
    """Everything that a model of this channel may ask for."""
    decay = CHANNELS[channel]
    daughters = [f"{name}_{suffix}" for suffix in _suffixes(decay) for name in DAUGHTER]
    return [*MOTHER, *daughters, *_formulas(decay), *_pid_names(decay)]


def conjugate(channel: str) -> str:
    return next((name for name, other in CHANNELS.items() if other.pdg == -CHANNELS[channel].pdg), channel)


class Features(Mapping[str, NDArray[Any]]):
    """Works out a feature when it is first asked for. A column of that name among the candidates comes first."""

    def __init__(self, candidates: ReadColumns, channel: str, pid: Model | None) -> None:
        self._columns = dict(candidates)
        self._channel, self._pid = channel, pid
        self._formulas = {
            name: formula
            for name, formula in _formulas(CHANNELS[channel]).items()
            if all(needed in candidates for needed in formula[0])
        }
        self._identified = {
            name: suffix
            for name, suffix in _pid_names(CHANNELS[channel]).items()
            if pid and f"p_{suffix}" in candidates and f"tof_m2_{suffix}" in candidates
        }

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self._columns:
            if name in self._formulas:
                needed, function = self._formulas[name]
                self._columns[name] = function(*(self._columns[column] for column in needed))
            else:
                suffix = self._identified[name]
                assert self._pid is not None
                result = identify(self._pid, self._columns[f"p_{suffix}"], self._columns[f"tof_m2_{suffix}"])
                self._columns |= {f"prob_{species}_{suffix}": result[:, index] for index, species in enumerate(SPECIES)}
        return self._columns[name]

    def __contains__(self, name: object) -> bool:
        return name in self._columns or name in self._formulas or name in self._identified

    def __iter__(self) -> Iterator[str]:
        return iter({**self._columns, **self._formulas, **self._identified})

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def mirrored(self) -> Features:
        """As the antiparticle would look: the positive and the negative track change places."""
        derived = self._formulas.keys()
        columns = {_other_charge(name): column for name, column in self._columns.items() if name not in derived}
        if "dt" in columns and CHANNELS[self._channel].v0 is None:
            columns["dt"] = -columns["dt"]
        return Features(columns, conjugate(self._channel), self._pid)


def in_rival_peak(features: ReadColumns, channel: str) -> NDArray[np.bool_]:
    """For a V⁰, a conversion is a rival too."""
    if (rival := CHANNELS[channel].rival) is None:
        return np.zeros_like(features["mass"], np.bool_)
    inside: NDArray[np.bool_] = features["rival_gap"] < np.float32(RIVAL_PEAK * peak_half_width(rival))
    if CHANNELS[channel].v0 is None:
        energy, pt, pz = features["p_pos"] + features["p_neg"], features["pt"], features["pz"]
        inside |= (energy - pz) * (energy + pz) - pt * pt < np.float32(CONVERSION_GEV**2)
    return inside


def _suffixes(channel: Channel) -> tuple[str, str]:
    return ("v0", "bachelor") if channel.v0 else ("pos", "neg")


def _tracks(channel: Channel) -> tuple[str, ...]:
    """The daughters that are tracks."""
    return ("bachelor",) if channel.v0 else ("pos", "neg")


@cache
def _pid_names(channel: Channel) -> dict[str, str]:
    return {f"prob_{species}_{suffix}": suffix for suffix in _tracks(channel) for species in SPECIES}


@cache
def _formulas(channel: Channel) -> dict[str, Formula]:
    first, second = _suffixes(channel)
    formulas: dict[str, Formula] = {
        "p": (("pt", "pz"), _length),
        "ctau": (("decay_length", "pt", "pz"), lambda flight, pt, pz: flight * channel.mass / _length(pt, pz)),
        "pointing": (("impact", "decay_length"), lambda impact, flight: impact / np.maximum(np.abs(flight), 1e-3)),
        "asymmetry": ((f"p_{first}", f"p_{second}"), lambda a, b: (a - b) / (a + b)),
        "abs_dt": (("dt",), np.abs),
    }
    for suffix in _tracks(channel):
        formulas[f"has_tof_{suffix}"] = ((f"tof_m2_{suffix}",), lambda m2: ~np.isnan(m2))
    if channel.rival:
        formulas["rival_gap"] = (("pt", "pz", f"p_{first}", f"p_{second}"), partial(_gap, CHANNELS[channel.rival]))
    return formulas


def _gap(rival: Channel, pt: NDArray[Any], pz: NDArray[Any], *momenta: NDArray[Any]) -> NDArray[Any]:
    """How far from the rival's table mass the pair lies, when its daughters are given the rival's masses."""
    first, second = (np.sqrt(p * p + mass**2) for p, mass in zip(momenta, rival.daughter_masses, strict=True))
    energy = first + second
    mass = np.sqrt(np.maximum((energy - pz) * (energy + pz) - pt * pt, 0))
    gap: NDArray[Any] = np.minimum(np.abs(mass - rival.mass), RIVAL_REACH_GEV)
    return gap


def _length(a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    length: NDArray[Any] = np.sqrt(a * a + b * b)
    return length


def _other_charge(name: str) -> str:
    stem, _, suffix = name.rpartition("_")
    return {"pos": f"{stem}_neg", "neg": f"{stem}_pos"}.get(suffix, name)


STORED = ("mass_v0", "pt_pos", "pt_neg", "chi2_prim_pos", "chi2_prim_neg")
"""What a cascade always takes from its V⁰, whatever its model asks for."""


def relative_names(channel: str) -> list[str]:
    """`offset_v0` is the V⁰'s distance from its table mass, and `flight_v0` how far along the beam it flew."""
    if not CHANNELS[channel].v0:
        return []
    own = [*(name for name in MOTHER if name not in DAUGHTER), "offset", "flight", "abs_dt"]
    daughter = [*DAUGHTER, *(f"prob_{species}" for species in SPECIES)]
    return [f"{name}_v0" for name in own] + [f"{name}_{charge}" for charge in ("pos", "neg") for name in daughter]


def add_relatives(candidates: Candidates, channel: str, names: Iterable[str], v0s: ReadColumns) -> None:
    """Adds those of `names` that `relative_names` lists. An antiparticle gets both `_pos` and `_neg`, for mirroring.

    `v0s` are the features of a cascade's V⁰ channel.
    """
    decay = CHANNELS[channel]
    rows = candidates["v0_row"].astype(np.intp) if decay.v0 else None
    for name in _wanted(channel, tuple(names)):
        if name == "offset_v0":
            candidates[name] = np.abs(v0s["mass"][rows] - np.float32(decay.daughter_masses[0]))
        elif name == "flight_v0":
            candidates[name] = v0s["z"][rows] - candidates["z"]
        else:
            candidates[name] = v0s[name.removesuffix("_v0")][rows]


@functools.cache
def _wanted(channel: str, names: tuple[str, ...]) -> tuple[str, ...]:
    if CHANNELS[channel].pdg < 0:
        other = {"pos": "neg", "neg": "pos"}
        parts = [name.rpartition("_") for name in names]
        names += tuple(stem + mark + other.get(suffix, suffix) for stem, mark, suffix in parts)
    return tuple(name for name in relative_names(channel) if name in names)
