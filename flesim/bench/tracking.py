"""The speed and CBM's figures of the hit finder and the tracker, on one core, on freshly simulated digis and hits."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

import flesim
from flesim.analysis.targets import UNBOUNDED, Figure, at_least, at_most
from flesim.bench.harness import Workload, seconds
from flesim.consumers.cbm.hits.finder import HitFinder
from flesim.consumers.cbm.settings import HitFinderSettings
from flesim.consumers.cbm.truth.hit_labels import crossings_in_hits
from flesim.consumers.cbm.truth.track_figures import QUARTILES_IN_SIGMAS, TrackingFigures
from flesim.digis import PIECE_DIGIS
from flesim.producers.cbm.digis.simulation import DigiSimulation
from flesim.producers.cbm.export import simulate_tables
from flesim.producers.cbm.spectra import SPECTRA
from flesim.stream.data.columns import Array
from flesim.stream.data.digis import TICK_PS, packed
from flesim.stream.data.sensors import STRIPS
from flesim.stream.io.digis import DIGIS_TABLE, READ_OUT, DigisPiece
from flesim.stream.io.hits import HITS_TABLE
from flesim.stream.io.ordering import keyed
from flesim.stream.io.pieces import pieces

CENTRAL, MINBIAS = 100, 2_000
"""Collisions."""
_CROSSING = ["mc_event", "mc_particle", "module"]
_QUICK_FRONT_END = "simulation.detector.front_end.dead_time_ns=200"
_ROWS = ("fast_primaries", "slow_primaries", "fast_secondaries", "slow_secondaries", "v0_daughters")


def _tracked(
    workload: Workload, preset: str, collisions: int, *overrides: str, as_stream: bool = False
) -> tuple[float, TrackingFigures]:
    """In µs a collision."""
    settings, collisions = workload.settings(preset, *overrides), workload.sized(collisions)
    tables = simulate_tables("hits", settings.simulation, settings.field, workload.seed, collisions)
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


def _width(values: Array) -> float:
    return float(np.ptp(np.quantile(values, [0.25, 0.75])) / QUARTILES_IN_SIGMAS)


def _crossings_seen(finder: HitFinder, digis: pa.Table) -> tuple[int, int]:
    """How many crossings have a digi on each side of their sensor, and how many in both clusters of a hit."""
    event, particle, module = (digis[name].to_numpy() for name in _CROSSING)
    number = np.ravel_multi_index(ids := (event + 1, particle + 1, module), [own.max() + 1 for own in ids])
    crossing, is_front = np.where(particle < 0, -1, number), digis["channel"].to_numpy() < STRIPS
    ticks = np.rint(digis["time"].to_numpy() * (1000 / TICK_PS))
    fields = ticks - ticks[0], *(digis[name].to_numpy() for name in READ_OUT)
    found = finder.find(packed(*(own.astype(np.uint64) for own in fields)), 0)
    recorded = np.count_nonzero(np.intersect1d(crossing[is_front], crossing[~is_front]) >= 0)
    return int(recorded), len(np.unique(crossing[crossings_in_hits(found, crossing)]))


def _hit_figures(workload: Workload, preset: str, collisions: int, *overrides: str) -> dict[str, float]:
    settings, collisions = workload.settings(preset, *overrides), workload.sized(collisions)
    tables = simulate_tables("digis", settings.simulation, settings.field, workload.seed, collisions)
    digis = tables["digis"].combine_chunks()
    times_ps = np.rint(tables["collisions"]["time"].to_numpy() * 1000).astype(np.int64)
    simulation = DigiSimulation(settings.simulation, settings.magnet(), workload.seed, collisions)
    crossings = len(simulation.crossings(0, times_ps)[1].sensor)

    bare, finder = digis.select(["time", *READ_OUT]), HitFinder(HitFinderSettings(), settings.magnet())
    parts = pieces(DigisPiece, [keyed(DIGIS_TABLE.conformed(bare, "digis"), "digis")], PIECE_DIGIS, "digis")
    slices = [(words, start_ps) for piece in parts for _, words, start_ps in piece.stretches()]
    figures = {
        "stage": seconds(lambda: [len(finder.find(*own).hits) for own in slices]) / collisions * 1e6,
        "table": seconds(partial(flesim.find_hits, bare), 3) / collisions * 1e6,
    }
    hits = flesim.find_hits(digis)
    real: pa.Table = hits.filter(hits["mc_particle"].to_numpy() >= 0)
    leading, (recorded, found) = len(real.group_by(_CROSSING).aggregate([])), _crossings_seen(finder, digis)
    figures |= {"found": found / crossings, "recorded": recorded / crossings, "leading": leading / crossings}
    figures |= {"hits": len(hits) / collisions, "fake": 1 - len(real) / len(hits), "second": len(real) / leading - 1}
    for axis in "xy":
        residual = real[axis].to_numpy() - real[f"mc_{axis}"].to_numpy()
        figures[axis] = 1e4 * _width(residual)
        figures[f"pull_{axis}"] = _width(residual / np.sqrt(real[f"var_{axis}"].to_numpy()))
    return figures


def hit_finder(workload: Workload) -> Iterator[Figure]:
    """A crossing is found if it has a digi in both clusters of a hit. The stage's time includes the overlaps."""
    for name, own, is_held in (
        ("minbias at 10 MHz", _hit_figures(workload, "minbias", MINBIAS // 2), True),
        ("dead for 200 ns", _hit_figures(workload, "minbias", MINBIAS // 2, _QUICK_FRONT_END), False),
        ("central", _hit_figures(workload, "central", CENTRAL), False),
    ):
        limits = (at_least(96), at_most(10), at_most(110)) if is_held else (UNBOUNDED,) * 3
        beside = f"find_hits takes {own['table']:.0f}"
        yield Figure(f"{name}: the stage", own["stage"], unit="µs a collision", beside=beside)
        yield Figure(f"{name}: hits", own["hits"], unit="a collision", beside=f"{own['fake']:.1%} fake")
        beside = f"{own['recorded']:.2%} have digis on both sides"
        yield Figure(f"{name}: crossings found", 100 * own["found"], limits[0], required=False, unit="%", beside=beside)
        beside = f"{own['second']:.1%} of them make a second hit"
        yield Figure(f"{name}: leading both clusters", 100 * own["leading"], unit="%", beside=beside)
        for axis, limit in zip("xy", limits[1:], strict=True):
            yield Figure(
                f"{name}: residual in {axis}",
                own[axis],
                limit,
                required=False,
                unit="µm",
                beside=f"pull {own[f'pull_{axis}']:.2f}",
            )
