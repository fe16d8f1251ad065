"""The `fles` menu on collisions that played no part in training or tuning it. Each part exits with 1 on a miss.

python benchmarks/menu.py beam      reduction, each line's rates, and the Λ yield from the prescale weights
python benchmarks/menu.py rare      Ξ and Ω peaks and pulls, and the rare lines' efficiencies and curves
python benchmarks/menu.py cost      a worker's CPU time, over that for the Λ line alone
"""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
from beam_rate import shown, summary_of

from flesim.analysis.values import Measured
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
REDUCTIONS = (300, 500, 1000, 2000, 5000, 10_000, 20_000)


def beam(collisions: int, scratch: Path) -> bool:
    summary = summary_of("fles", collisions, 2001, [], scratch / "beam")
    print("| Line | Inclusive, kHz | Exclusive, kHz | MB/s | S/B |\n|---|---|---|---|---|")
    for name, line in summary["lines"].items():
        rates = [shown(line[key], 1e-3) for key in ("inclusive_hz", "exclusive_hz")] + [
            shown(line["bytes_per_s"], 1e-6)
        ]
        purity = line.get("signal_to_background")
        print("|", " | ".join([name, *rates, shown(purity) if purity else "–"]), "|")
    reduction = summary["bytes"]["offered"] / summary["bytes"]["kept"]
    unbiased = summary["lines"]["unbiased"]["bytes"] / (summary["bytes"]["offered"] / 300)
    print(f"Reduction {shown(summary['menu']['reduction'])}; the unbiased line takes {unbiased:.1%} of the budget")

    table = read_kept(scratch / "beam", "candidates").to_pydict()
    true = (np.array(table["pdg"]) == CHANNELS["lambda"].pdg) & (np.array(table["truth"]) == "signal")
    # An event's candidates share one draw of the prescale, so the variance is a sum over events.
    by_event = np.bincount(np.unique(table["event"], return_inverse=True)[1], true * np.array(table["weight"]))
    weighted = Measured(by_event.sum(), float(np.linalg.norm(by_event)))
    other = summary_of("fles", collisions // 10, 2002, ["store.mode=none"], scratch / "other")["lambda"]
    corrected = weighted.over(Measured(**other["efficiency"]["model"]["all"]))
    assert corrected is not None
    met = reduction >= 300
    for what, figure, stage in (("Accepted Λ", weighted, "model"), ("Λ → pπ in 4π", corrected, "all")):
        truth = summary["lambda"]["decays"][stage]
        pull, precision = (figure.value - truth) / figure.error, figure.error / truth
        print(f"{what}: {with_error(*figure)} from the weights, {truth:,} in truth ({pull:+.1f}σ, σ = {precision:.2%})")
        met &= abs(pull) < 3 and precision < 0.02
    return met


def rare(collisions: int, plot: Path | None) -> bool:
    met = peaks(collisions // 10)
    scan = run_scan(load_settings("fles", [EMBEDDING, "seed=2003", f"events={collisions}"]))
    print("| Line | Of those found, % | Of those reconstructed, % | Of all decays, % |", end="")
    print("".join(f" {reduction:,} |" for reduction in REDUCTIONS), "|---" * (4 + len(REDUCTIONS)) + "|", sep="\n")
    series = []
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
        print("|", " | ".join([name, *cells]), "|")
        series.append(
            plots.Curve(f"{CHANNELS[name].symbol}, storing the {scan.lines[name].store}", curve[0], *(100 * curve[1:]))
        )
        met &= efficiency.value >= 0.7
    if plot:
        labels = {"x_label": "Reduction in bytes, with the line alone", "y_label": "Efficiency, %"}
        plot.write_bytes(plots.curves(series, log_x=True, x_range=(100, 1e5), y_range=(0, 100), **labels).svg)
    return met


def peaks(collisions: int) -> bool:
    """Of all the true cascades that the finder finds, before any model or mass cut."""
    settings = load_settings("fles", ["simulation.embedding={omega=2, xi=2}", "seed=2004"])
    sample = collect(settings, collisions, keep=lambda _, table: table["truth"] == SIGNAL, columns=("mass", "mass_err"))
    met = True
    for name in ("xi", "omega"):
        offset = sample.candidates[name]["mass"].astype(float) - CHANNELS[name].mass
        pulls = offset / sample.candidates[name]["mass_err"]
        width, pull_width = (np.diff(np.percentile(values, [15.87, 84.13]))[0] / 2 for values in (1e3 * offset, pulls))
        centre = with_error(1e3 * np.median(offset), 1.253 * width / len(offset) ** 0.5)
        print(
            f"{name}: {len(offset):,} decays, median {centre} MeV from the table mass, width {width:.2f} MeV,", end=" "
        )
        print(f"pull width {pull_width:.2f}, {np.mean(abs(pulls) > 3):.1%} beyond 3σ")
        met &= abs(np.median(offset)) < 5e-4 and 0.8 < pull_width < 1.25
    return met


def cost(collisions: int, scratch: Path) -> bool:
    """In turns, so that a change in the machine's speed falls on both."""
    menus = {"full": [], "alone": [f"lines.{name}=none" for name in load_settings("fles").lines if name != "lambda"]}
    spent: dict[str, list[float]] = {name: [] for name in menus}
    for turn in range(3):
        for name, overrides in menus.items():
            summary = summary_of(
                "fles", collisions, 2005, ["replay.enabled=true", *overrides], scratch / f"{name}{turn}"
            )
            spent[name].append(1e6 * summary["cpu_s"]["work"] / collisions)
    full, alone = map(median, spent.values())
    print(
        f"Worker CPU time a collision: {full:.1f} µs for the menu, {alone:.1f} for its Λ line alone: {full / alone:.2f}"
    )
    return full <= 1.5 * alone


if __name__ == "__main__":
    defaults = {"beam": 3_000_000, "rare": 1_000_000, "cost": 300_000}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=defaults)
    parser.add_argument("--events", type=int, help="collisions")
    parser.add_argument("--plot", type=Path, help="where `rare` writes its curves, as SVG")
    given = parser.parse_args()
    events = given.events or defaults[given.part]
    if given.part == "rare":
        sys.exit(not rare(events, given.plot))
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not {"beam": beam, "cost": cost}[given.part](events, Path(folder)))
