"""The `fles` menu on collisions that played no part in training or tuning it. Each part exits with 1 on a miss.

python benchmarks/menu.py beam      reduction, each line's rates, and the Λ yield from the prescale weights
python benchmarks/menu.py rare      Ξ and Ω peaks and pulls, and the rare lines' efficiencies and curves
python benchmarks/menu.py raw       the `raw` menu from digis: reduction, efficiencies and S/B at three beam rates
python benchmarks/menu.py cost      a worker's CPU time, over that for the Λ line alone, as in `flesim bench worker`
"""

import argparse
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from flesim.analysis.targets import Figure, at_least, at_most, between
from flesim.analysis.values import Measured
from flesim.bench.harness import (
    Workload,
    cell,
    print_and_require,
    print_table,
    temporary_workload,
)
from flesim.bench.kernels import SIZES, menu_cost
from flesim.config import load_settings
from flesim.consumers.store.reading import read_kept
from flesim.experiments.cbm.sample import collect
from flesim.stream.data.channels import CHANNELS
from flesim.stream.data.truth import SIGNAL
from flesim.studies.scan.study import THRESHOLDS, run_scan
from flesim.views import plots
from flesim.views.units import with_error

RARE = ("omega", "xi", "antilambda")
EMBEDDING = "simulation.embedding={omega=0.25, antilambda=0.12, antixi=0.015, antiomega=0.0025}"
"""Ξ is common enough as it is. Anti-Λ's mothers are raised with it, so that all anti-Λ weigh the same."""
RAW_COLUMNS = {"efficiency": 100, "signal_to_background": 1, "bytes_per_s": 1e-6}
REDUCTIONS = (300, 500, 1000, 2000, 5000, 10_000, 20_000)


def beam(workload: Workload, collisions: int) -> Iterator[Figure]:
    folder = workload.run("fles", collisions)
    summary, rows = folder.summary(), []
    for name, line in summary["lines"].items():
        rates = [cell(line[key], 1e-3) for key in ("inclusive_hz", "exclusive_hz")]
        purity = line.get("signal_to_background")
        rows.append([name, *rates, cell(line["bytes_per_s"], 1e-6), cell(purity) if purity else "–"])
    print_table(["Line", "Inclusive, kHz", "Exclusive, kHz", "MB/s", "S/B"], rows)
    reduction = summary["bytes"]["offered"] / summary["bytes"]["kept"]
    unbiased = summary["lines"]["unbiased"]["bytes"] / (summary["bytes"]["offered"] / 300)
    yield Figure("reduction", reduction, at_least(300), unit="×", beside=cell(summary["menu"]["reduction"]))
    yield Figure("the unbiased line takes", 100 * unbiased, unit="% of the budget")

    table = read_kept(folder.path, "candidates").to_pydict()
    true = (np.array(table["pdg"]) == CHANNELS["lambda"].pdg) & (np.array(table["truth"]) == "signal")
    # An event's candidates share one draw of the prescale, so the variance is a sum over events.
    by_event = np.bincount(np.unique(table["event"], return_inverse=True)[1], true * np.array(table["weight"]))
    weighted = Measured(by_event.sum(), float(np.linalg.norm(by_event)))
    other = workload.run("fles", collisions // 10, "seed=2002", "store.mode=none").summary()["lambda"]
    corrected = weighted.over(Measured(**other["efficiency"]["model"]["all"]))
    assert corrected is not None
    for what, figure, stage in (("Accepted Λ", weighted, "model"), ("Λ → pπ in 4π", corrected, "all")):
        truth = summary["lambda"]["decays"][stage]
        counts = f"{with_error(*figure)} from the weights, {truth:,} in truth"
        yield Figure(f"{what}: pull", (figure.value - truth) / figure.error, between(-3, 3), unit="σ", beside=counts)
        yield Figure(f"{what}: σ", 100 * figure.error / truth, at_most(2), unit="%")


def rare(collisions: int, plot: Path | None) -> Iterator[Figure]:
    scan = run_scan(load_settings("fles", [EMBEDDING, "seed=2003", f"events={collisions}"]))
    rows, series = [], []
    for name in RARE:
        efficiency, by_denominator = scan.figures(name)["efficiency"], scan.efficiencies[name]
        assert efficiency is not None
        overall = (by_denominator[whole].overall for whole in ("reconstructed", "all"))
        cells = [with_error(100 * float(figure.value), 100 * float(figure.error)) for figure in (efficiency, *overall)]
        points = [scan.figures(name, threshold) for threshold in THRESHOLDS]
        curve = np.array(
            [[p["reduction"][0], *p["efficiency"]] for p in points if p["reduction"] and p["efficiency"]]
        ).T
        cells += [f"{100 * value:.0f}" for value in np.interp(np.log(REDUCTIONS), np.log(curve[0]), curve[1])]
        rows.append([name, *cells])
        series.append(
            plots.Curve(f"{CHANNELS[name].symbol}, storing the {scan.lines[name].store}", curve[0], *(100 * curve[1:]))
        )
        yield Figure(f"{name}: efficiency, of those found", 100 * efficiency.value, at_least(70), unit="%")
    denominators = ["Of those found, %", "Of those reconstructed, %", "Of all decays, %"]
    print_table(["Line", *denominators, *(f"{reduction:,}" for reduction in REDUCTIONS)], rows)
    if plot:
        labels = {"x_label": "Reduction in bytes, with the line alone", "y_label": "Efficiency, %"}
        plot.write_bytes(plots.curves(series, log_x=True, x_range=(100, 1e5), y_range=(0, 100), **labels).svg)


def raw(collisions: int) -> Iterator[Figure]:
    """The slower beams get a fifth of the collisions: at 0.1 MHz, noise makes each cost several times as much."""
    rows = []
    for rate, count in (("10MHz", collisions), ("1MHz", collisions // 5), ("0.1MHz", collisions // 5)):
        scan = run_scan(
            load_settings("raw", [EMBEDDING, "seed=2006", f"events={count}", f"simulation.beam.rate={rate}"])
        )
        reduction, lines = scan.menu_figures["reduction"], {name: scan.figures(name) for name in (*RARE, "lambda")}
        for name, figures in lines.items():
            cells = (figures[key] and figures[key].times(unit) for key, unit in RAW_COLUMNS.items())
            rows.append([rate, name, *(with_error(*each) if each else "–" for each in cells)])
        assert reduction is not None
        yield Figure(f"{rate}: reduction", reduction.value, at_least(300), unit="×", beside=with_error(*reduction))
        for name in RARE:
            efficiency = lines[name]["efficiency"]
            assert efficiency is not None
            yield Figure(f"{rate}: {name}, of those found", 100 * efficiency.value, at_least(85), unit="%")
    print_table(["Beam", "Line", "Of those found, %", "S/B", "MB/s"], rows)


def peaks(collisions: int) -> Iterator[Figure]:
    """Of all the true cascades that the finder finds, before any model or mass cut."""
    settings = load_settings("fles", ["simulation.embedding={omega=2, xi=2}", "seed=2004"])
    sample = collect(settings, collisions, keep=lambda _, table: table["truth"] == SIGNAL, columns=("mass", "mass_err"))
    for name in ("xi", "omega"):
        offset = sample.candidates[name]["mass"].astype(float) - CHANNELS[name].mass
        pulls = offset / sample.candidates[name]["mass_err"]
        width, pull_width = (np.diff(np.percentile(values, [15.87, 84.13]))[0] / 2 for values in (1e3 * offset, pulls))
        centre = 1e3 * np.median(offset)
        peak = f"{with_error(centre, 1.253 * width / len(offset) ** 0.5)}, width {width:.2f}, of {len(offset):,} decays"
        yield Figure(f"{name}: median less the table mass", centre, between(-0.5, 0.5), unit="MeV", beside=peak)
        tails = f"{np.mean(abs(pulls) > 3):.1%} beyond 3σ"
        yield Figure(f"{name}: pull width", pull_width, between(0.8, 1.25), beside=tails)


if __name__ == "__main__":
    defaults = {"beam": 3_000_000, "rare": 1_000_000, "raw": 200_000, "cost": SIZES["minbias"]}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=defaults)
    parser.add_argument("--events", type=int, help="collisions")
    parser.add_argument("--plot", type=Path, help="where `rare` writes its curves, as SVG")
    given = parser.parse_args()
    events = given.events or defaults[given.part]
    if given.part == "rare":
        print_and_require(chain(peaks(events // 10), rare(events, given.plot)))
    elif given.part == "raw":
        print_and_require(raw(events))
    elif given.part == "beam":
        with temporary_workload(2001) as workload:
            print_and_require(beam(workload, events))
    else:
        with temporary_workload(2005, events / SIZES["minbias"]) as workload:
            print_and_require([menu_cost(workload)])
