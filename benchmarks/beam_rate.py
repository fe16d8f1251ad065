"""What pile-up costs: Λ efficiency, S/B and a worker's CPU time, on the same collisions at each beam rate.

    python benchmarks/beam_rate.py [COLLISIONS]

Exits with 1 unless, at 10 MHz, 90% of the Λ accepted without pile-up are still accepted, S/B is 70% of that at 0.1 MHz,
and a collision costs at most twice as much as there.
"""

import sys
from collections.abc import Iterator

from flesim.analysis.targets import Figure, at_least, at_most
from flesim.bench.harness import (
    Workload,
    cell,
    print_and_require,
    print_table,
    temporary_workload,
)

SEED = 4001
BEAMS = {
    "no pile-up": ["simulation.beam.rate=0.1MHz", "simulation.beam.pile_up=false"],
    **{f"{rate} MHz": [f"simulation.beam.rate={rate}MHz"] for rate in (0.1, 1, 10)},
}
COLUMNS = ["Efficiency, %", "Found", "Accepted", "S/B, cuts", "S/B, model", "Merged", "Split", "Missed", "Worker, µs"]


def main(workload: Workload, collisions: int) -> Iterator[Figure]:
    runs = {
        name: workload.run("minbias", collisions, *beam, "store.mode=none").summary() for name, beam in BEAMS.items()
    }
    rows, kept, purity, cost = [], {}, {}, {}
    for name, summary in runs.items():
        figures, no_pile_up = summary["lambda"], runs["no pile-up"]["lambda"]["decays"]
        found, kept[name] = (figures["decays"][stage] / no_pile_up[stage] for stage in ("found", "model"))
        ratios = [figures["figures"][selection]["signal_to_background"] for selection in ("cuts", "model")]
        purity[name], cost[name] = ratios[1]["value"], summary["cpu_s"]["work"] / collisions
        fates = (f"{summary['event_building'][fate] / collisions:.1%}" for fate in ("merged", "split", "missed"))
        cells = [name, cell(figures["efficiency"]["model"]["reconstructed"], 100), f"{found:.1%}", f"{kept[name]:.1%}"]
        rows.append([*cells, *map(cell, ratios), *fates, f"{1e6 * cost[name]:.1f}"])
    print_table(["Beam", *COLUMNS], rows)
    yield Figure("Λ accepted, 10 MHz over no pile-up", kept["10 MHz"], at_least(0.9), unit="×")
    yield Figure("S/B, 10 MHz over 0.1 MHz", purity["10 MHz"] / purity["0.1 MHz"], at_least(0.7), unit="×")
    yield Figure("CPU time, 10 MHz over 0.1 MHz", cost["10 MHz"] / cost["0.1 MHz"], at_most(2), unit="×")


if __name__ == "__main__":
    with temporary_workload(SEED) as workload:
        print_and_require(main(workload, int(sys.argv[1]) if sys.argv[1:] else 500_000))
