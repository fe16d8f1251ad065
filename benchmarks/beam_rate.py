"""What pile-up costs: Λ efficiency, S/B and a worker's CPU time, on the same collisions at each beam rate.

    python benchmarks/beam_rate.py [COLLISIONS]

Exits with 1 unless, at 10 MHz, 90% of the Λ accepted without pile-up are still accepted, S/B is 70% of that at 0.1 MHz,
and a collision costs at most twice as much as there.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

from flesim.config import load_settings
from flesim.launch.launcher import run
from flesim.views.units import with_error

SEED = 4001
BEAMS = {
    "no pile-up": ["simulation.beam.rate=0.1MHz", "simulation.beam.pile_up=false"],
    **{f"{rate} MHz": [f"simulation.beam.rate={rate}MHz"] for rate in (0.1, 1, 10)},
}


def summary_of(config: str, collisions: int, seed: int, overrides: list[str], folder: Path) -> dict[str, Any]:
    common = [f"events={collisions}", f"seed={seed}", "load.rate=max", "report=false"]
    return run(load_settings(config, common + overrides), folder).summary()


def shown(figure: dict[str, float], factor: float = 1.0) -> str:
    return with_error(figure["value"] * factor, figure["error"] * factor)


def main(collisions: int) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        runs = {
            name: summary_of("minbias", collisions, SEED, [*beam, "store.mode=none"], Path(scratch, str(place)))
            for place, (name, beam) in enumerate(BEAMS.items())
        }
    print("| Beam | Efficiency, % | Found | Accepted | S/B, cuts | S/B, model | Merged | Split | Missed | Worker, µs |")
    print("|---" * 10 + "|")
    kept, purity, cost = {}, {}, {}
    for name, summary in runs.items():
        figures, calm = summary["lambda"], runs["no pile-up"]["lambda"]["decays"]
        found, kept[name] = (figures["decays"][stage] / calm[stage] for stage in ("found", "model"))
        ratios = [figures["figures"][selection]["signal_to_background"] for selection in ("cuts", "model")]
        purity[name], cost[name] = ratios[1]["value"], summary["cpu_s"]["work"] / collisions
        fates = (f"{summary['event_building'][fate] / collisions:.1%}" for fate in ("merged", "split", "missed"))
        cells = [name, shown(figures["efficiency"]["model"]["reconstructed"], 100), f"{found:.1%}", f"{kept[name]:.1%}"]
        print("|", " | ".join([*cells, *map(shown, ratios), *fates, f"{1e6 * cost[name]:.1f}"]), "|")
    purity_ratio, cost_ratio = (figure["10 MHz"] / figure["0.1 MHz"] for figure in (purity, cost))
    print(f"10 MHz over 0.1 MHz: S/B {purity_ratio:.2f}, CPU time {cost_ratio:.2f}")
    return kept["10 MHz"] >= 0.9 and purity_ratio >= 0.7 and cost_ratio <= 2


if __name__ == "__main__":
    sys.exit(not main(int(sys.argv[1]) if sys.argv[1:] else 500_000))
