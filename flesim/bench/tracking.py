"""The tracker's speed and CBM's figures, through `flesim.find_tracks` on one core, on freshly simulated hits."""

from collections.abc import Iterator
from functools import partial

import flesim
from flesim.analysis.targets import Figure, at_most
from flesim.bench.harness import Workload, seconds
from flesim.consumers.cbm.truth.track_figures import TrackingFigures
from flesim.producers.cbm.export import simulate_hit_tables
from flesim.producers.cbm.spectra import SPECTRA
from flesim.stream.io.hits import HITS_TABLE

CENTRAL, MINBIAS = 100, 2_000
"""Collisions."""
_ROWS = ("fast_primaries", "slow_primaries", "fast_secondaries", "slow_secondaries", "v0_daughters")


def _tracked(
    workload: Workload, preset: str, collisions: int, *overrides: str, as_stream: bool = False
) -> tuple[float, TrackingFigures]:
    """In µs a collision."""
    settings, collisions = workload.settings(preset, *overrides), workload.sized(collisions)
    tables = simulate_hit_tables(settings.simulation, settings.field, workload.seed, collisions)
    hits = tables["hits"].drop_columns("event").sort_by("time") if as_stream else tables["hits"]
    hits = HITS_TABLE.conformed(hits, "hits").combine_chunks().replace_schema_metadata(hits.schema.metadata)
    find = partial(flesim.find_tracks, hits)
    return seconds(find, 3) / collisions * 1e6, flesim.tracking_figures(hits, find(), tables["particles"])


def _figure(name: str, measured: tuple[float, TrackingFigures]) -> Figure:
    spent, figures = measured
    found = " ".join(f"{100 * figures.efficiency[row]:.1f}" for row in _ROWS)
    beside = f"found {found}%, ghosts {figures.ghosts:.2%}, clones {figures.clones:.2%}"
    return Figure(name, spent, unit="µs a collision", beside=f"{beside}, σp/p {figures.momentum_resolution:.2%}")


def _denser(times: int) -> list[str]:
    return [f"simulation.yields.{name}={times * own.per_central_collision}" for name, own in SPECTRA.items()]


def tracker(workload: Workload) -> Iterator[Figure]:
    """Efficiencies are of fast and slow primaries, fast and slow secondaries, and Λ and K⁰s daughters."""
    cases = {
        "in the dipole": [],
        **{f"in {tesla} T": [f"field.tesla={tesla}"] for tesla in (0.5, 1, -1, -1.5)},
        **{f"station {dead} of 8 dead": [f"simulation.detector.dead_stations=[{dead}]"] for dead in (1, 4, 7)},
        **{f"{times} times the particles": _denser(times) for times in (2, 3)},
    }
    for name, overrides in cases.items():
        yield _figure(f"central, {name}", _tracked(workload, "central", CENTRAL, *overrides))
    yield _figure("central, ten times the collisions", _tracked(workload, "central", 10 * CENTRAL))
    apart = _tracked(workload, "minbias", MINBIAS, "simulation.beam.pile_up=false")
    piled_up = _tracked(workload, "minbias", MINBIAS, as_stream=True)
    yield _figure("minbias, without pile-up", apart)
    yield _figure("minbias, a stream at 10 MHz", piled_up)
    yield Figure("the stream's cost over that without pile-up", piled_up[0] / apart[0], at_most(1.5), unit="×")
