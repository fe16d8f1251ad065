"""Multiplicities, efficiencies and resolutions, of the fast simulation alone, at any level of the validation."""

from collections.abc import Callable

import numpy as np

from flesim.analysis.targets import about, between
from flesim.analysis.values import by_bin, core_width, mean, quantile
from flesim.experiments.cbm.settings import CbmSettings
from flesim.producers.cbm.batch import Collided
from flesim.producers.cbm.simulation import Simulation
from flesim.stream.data.columns import Array, Columns, columns_of, joined
from flesim.stream.data.particles import PROTON
from flesim.stream.data.truth import Origin
from flesim.studies.validation.figures import Findings, figure_table, guide
from flesim.views import plots
from flesim.views.blocks import Chapter, Plot, Text
from flesim.views.plots import Curve

COLLISIONS_AT_ONCE = 100
MOST_CENTRAL, MOST_MINIMUM_BIAS = 2000, 20_000
"""More would only fill memory: these give every figure here to a per cent or two."""
FAST_GEV = 1.0
PROTON_M2_WIDTHS = {1.5: 0.03, 2.5: 0.05, 4.0: 0.10, 6.5: 0.25}
"""GeV², by momentum in GeV/c."""
MOMENTA = np.geomspace(0.1, 12, 17)
MIDDLES = np.sqrt(MOMENTA[1:] * MOMENTA[:-1])
MOMENTUM_LABEL = "Momentum (GeV/c)"


def measure_detector(
    central: CbmSettings, minbias: CbmSettings, collisions: tuple[int, int], advance: Callable[[int], None]
) -> Findings:
    def gather(settings: CbmSettings, count: int) -> list[tuple[Columns, Columns, Array]]:
        simulation, parts = Simulation(settings.simulation, settings.magnet(), settings.seed), []
        for first in range(0, count, COLLISIONS_AT_ONCE):
            size = min(COLLISIONS_AT_ONCE, count - first)
            collided = simulation.collide(first, np.zeros(size, np.int64), particles=True)
            accepted, multiplicity = _accepted(collided)
            parts.append((_tracks(collided), accepted, multiplicity) if settings is central else ({}, {}, multiplicity))
            advance(size)
        return parts

    tracks_parts, accepted_parts, sizes = zip(*gather(central, collisions[0]), strict=True)
    tracks, accepted = joined(tracks_parts), joined(accepted_parts)
    minbias_sizes = np.concatenate([part[2] for part in gather(minbias, collisions[1])])
    parts = [
        _multiplicity(np.concatenate(sizes), minbias_sizes),
        _finding(tracks, accepted),
        _errors(tracks),
        _tof(tracks),
    ]
    return Findings(
        {key: each for part in parts for key, each in part.figures.items()}, [part.chapters[0] for part in parts]
    )


def _momentum(particles: Columns) -> Array:
    return np.asarray(np.sqrt(particles["px"] ** 2 + particles["py"] ** 2 + particles["pz"] ** 2))


def _accepted(collided: Collided) -> tuple[Columns, Array]:
    """The particles in the acceptance, and how many of each collision's are primary."""
    particles = columns_of(collided.truth["particles"])
    inside, primary = particles["in_acceptance"], particles["origin"] == Origin.PRIMARY
    columns = {"p": _momentum(particles), "primary": primary, "found": particles["track"] >= 0}
    multiplicity = np.bincount(particles["collision"][inside & primary], minlength=len(collided.truth["collisions"]))
    return {name: column[inside] for name, column in columns.items()}, multiplicity


def _tracks(collided: Collided) -> Columns:
    """Each track's errors; NaN for a fake."""
    tracks, truth = columns_of(collided.tracks), columns_of(collided.truth["tracks"])
    particles = columns_of(collided.truth["particles"])
    tracked = particles["track"] >= 0
    true = np.full((2, len(collided.tracks)), np.nan, np.float32)
    true[:, particles["track"][tracked]] = _momentum(particles)[tracked], particles["hit_tx"][tracked]
    p, tx = true
    return {
        "p": p,
        "fitted_p": 1 / tracks["qp"],
        "dp": 1 / abs(tracks["qp"]) / p - 1,
        "dtx": tracks["tx"] - tx,
        "pull": (tracks["tx"] - tx) / np.sqrt(tracks["c22"]),
        "m2": tracks["tof_m2"],
        "pdg": truth["mc_pdg"],
        "origin": truth["origin"],
    }


def _multiplicity(central: Array, minbias: Array) -> Findings:
    figures = {
        "accepted_central": guide("Central, mean", mean(central), about(366)),
        "accepted_minbias": guide("Minimum bias, mean", mean(minbias), about(98)),
        "accepted_minbias_median": guide("Minimum bias, median", quantile(minbias, 0.5), about(49)),
        "accepted_minbias_p90": guide("Minimum bias, 90th percentile", quantile(minbias, 0.9), about(280)),
    }
    edges = np.linspace(0, max(central.max(), minbias.max(), 50), 51)
    shares = {"minimum bias": minbias, "central": central}
    plot = plots.spectrum(
        edges,
        {label: np.histogram(sizes, edges)[0] / len(sizes) for label, sizes in shares.items()},
        x_label="Charged primaries in the acceptance",
        y_label="Share of collisions",
        log_y=True,
    )
    return Findings(
        figures, [Chapter("Multiplicity", [figure_table(figures, "Charged primaries in the acceptance."), plot])]
    )


def _finding(tracks: Columns, accepted: Columns) -> Findings:
    primary, fast, found = accepted["primary"], accepted["p"] > FAST_GEV, accepted["found"]
    classes = {
        "fast primaries": (primary & fast, 95),
        "slow primaries": (primary & ~fast, 88),
        "fast secondaries": (~primary & fast, 75),
        "slow secondaries": (~primary & ~fast, 51),
    }
    figures = {
        f"found_{name.replace(' ', '_')}": guide(f"Found, of {name} (%)", 100 * mean(found[rows]), about(logged, 0.05))
        for name, (rows, logged) in classes.items()
    }
    figures["fakes"] = guide("Fake tracks (%)", 100 * mean(tracks["origin"] == Origin.FAKE), about(3.5))
    curves = [
        Curve(label, MIDDLES, by_bin(mean, accepted["p"][rows], found[rows], MOMENTA), style="joined")
        for label, rows in (("primaries", primary), ("secondaries", ~primary))
    ]
    note = Text(
        "Of the parametrised tracks, which follow flesim's own tracker. Fast is above 1 GeV/c. The references come "
        "from an old log of CBM's track finder, on its real geometry."
    )
    plot = plots.curves(
        curves, x_label=MOMENTUM_LABEL, y_label="Found, of those in the acceptance", log_x=True, y_range=(0, 1)
    )
    return Findings(figures, [Chapter("Track finding", [figure_table(figures), note, plot])])


def _errors(tracks: Columns) -> Findings:
    real = tracks["origin"] != Origin.FAKE
    p, dp, dtx, pull = (tracks[name][real] for name in ("p", "dp", "dtx", "pull"))
    width = core_width(dp)
    figures = {
        "momentum_width": guide("σp/p (%)", 100 * width, between(1.3, 1.7)),
        "momentum_tail": guide("Tracks beyond 3σ in momentum (%)", 100 * mean(abs(dp) > 3 * width), between(6, 8)),
        "angle_width": guide("Slope's error times momentum (mrad·GeV/c)", 1e3 * core_width(dtx * p), about(1.3)),
    }
    edges = np.linspace(-12, 12, 97)
    centres = (edges[1:] + edges[:-1]) / 2
    gaussian = len(pull) * (edges[1] - edges[0]) * np.exp(-(centres**2) / 2) / np.sqrt(2 * np.pi)
    blocks = [
        plots.curves(
            [Curve("simulated", MIDDLES, 100 * by_bin(core_width, p, dp, MOMENTA), style="joined")],
            x_label=MOMENTUM_LABEL,
            y_label="σp/p (%)",
            log_x=True,
            y_range=(0, None),
            levels={"reference, least": 1.3, "reference, most": 1.7},
        ),
        plots.curves(
            [
                Curve("simulated", MIDDLES, 1e3 * by_bin(core_width, p, dtx, MOMENTA), style="points"),
                Curve("1.3 mrad / p", MIDDLES, 1.3 / MIDDLES, style="dashed"),
            ],
            x_label=MOMENTUM_LABEL,
            y_label="Error of tx (mrad)",
            log_x=True,
            log_y=True,
        ),
        plots.spectrum(
            edges,
            {"simulated": np.histogram(pull, edges)[0]},
            overlays=[Curve("as the covariance states", centres, gaussian, style="dashed")],
            x_label="Error of tx over its stated σ",
            y_label="Tracks",
            log_y=True,
            y_range=(1, None),
        ),
    ]
    return Findings(
        figures, [Chapter("Track errors", [figure_table(figures, "Widths are from the quartiles."), *blocks])]
    )


def _tof(tracks: Columns) -> Findings:
    hit = np.isfinite(tracks["m2"])
    p, m2, proton = tracks["fitted_p"][hit], tracks["m2"][hit], tracks["pdg"][hit] == PROTON
    with_hit = 100 * mean(hit & (tracks["origin"] == Origin.PRIMARY))
    figures = {"tof_primaries": guide("Tracks that are primaries with a hit (%)", with_hit, about(40))}
    for momentum, width in PROTON_M2_WIDTHS.items():
        near = core_width(m2[proton & (abs(p / momentum - 1) < 0.1)])
        name = f"Proton m² width at {momentum:g} GeV/c (GeV²)"
        figures[f"m2_width_{momentum:g}"] = guide(name, near, about(width, 0.2))
    too_light = 100 * mean(m2[proton & (p < 1.5)] < 0.5)
    figures["tof_mismatched"] = guide("Mismatched: slow protons below 0.5 GeV² (%)", too_light, between(2, 3))
    return Findings(figures, [Chapter("Time of flight", [figure_table(figures), _m2_map(p, m2)])])


def _m2_map(p: Array, m2: Array) -> Plot:
    counts, p_edges, m2_edges = np.histogram2d(p, m2, (np.linspace(-8, 10, 181), np.linspace(-0.5, 4.2, 189)))
    counts[counts == 0] = np.nan
    return plots.heat_map(
        p_edges, m2_edges, counts, log_z=True, z_label="Tracks", x_label="p/q (GeV/c)", y_label="m² (GeV²)"
    )
