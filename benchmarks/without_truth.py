"""S/B as a run estimates it from the data alone, beside the truth's; and what it makes of a beam with no Λ.

python benchmarks/without_truth.py [COLLISIONS [SEED]]
"""

import sys
from collections.abc import Iterator
from typing import Any

from flesim.bench.harness import (
    cell,
    print_table,
    slices_of,
)
from flesim.config import load_settings
from flesim.experiments.cbm import Cbm
from flesim.experiments.cbm.settings import CbmSettings

NO_LAMBDA = [f"simulation.yields.{species}=0" for species in ("lambda", "sigma_zero", "xi", "xi_zero", "omega")]
ROWS = {"standard cuts": ("none", "cuts"), **{f"`{name}`": (name, "model") for name in ("default", "bdt", "paper")}}


def summary(collisions: int, *overrides: str) -> dict[str, Any]:
    settings = load_settings("minbias", ["store.mode=none", "load.rate=max", *overrides])
    assert isinstance(settings, CbmSettings)
    experiment = Cbm(settings)
    counted = [outcome.counts for outcome in map(experiment.processor().process, slices_of(experiment, collisions))]
    counts = {name: sum(each[name] for each in counted) for name in counted[0]}
    figures: dict[str, Any] = experiment.summarise(counts, counts)["lambda"]
    return figures


def rows(collisions: int = 500_000, seed: int = 2027) -> Iterator[list[str]]:
    for label, (model, selection) in ROWS.items():
        beam, empty = (summary(collisions, f"model={model}", f"seed={seed}", *more) for more in ([], NO_LAMBDA))
        estimated, true = (beam[key][selection]["signal_to_background"] for key in ("sidebands", "figures"))
        cells = [label, beam["sidebands"][selection]["method"], cell(estimated), cell(true)]
        cells += [f"{estimated['value'] / true['value']:.2f}", f"{empty['sidebands'][selection]['significance']:.1f}"]
        yield cells


if __name__ == "__main__":
    columns = ["Selection", "Method", "S/B, estimated", "S/B, true", "Ratio", "Significance with no Λ"]
    print_table(columns, rows(*map(int, sys.argv[1:])))
