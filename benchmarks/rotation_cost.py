"""What the estimate without truth adds to a worker's stages: the chain with and without rotated pairs, in turns.

python benchmarks/rotation_cost.py
"""

import time

import numpy as np

from flesim.config import load_settings
from flesim.experiments.cbm import Cbm
from flesim.experiments.cbm.settings import CbmSettings

COLLISIONS, ROUNDS = 10_000, 100


def main() -> None:
    settings = load_settings("minbias", ["store.mode=none", "load.rate=max"])
    assert isinstance(settings, CbmSettings)
    experiment = Cbm(settings)
    source, processor = experiment.source(COLLISIONS), experiment.processor()
    slices = [source.make(number) for number in range(experiment.plan(COLLISIONS).slices or 0)]
    plain, rotating = experiment.chain(), experiment.chain(rotate=True)
    works = (
        lambda: [plain.run(one).skipped for one in slices],
        lambda: [rotating.run(one).skipped for one in slices],
        lambda: [processor.process(one).digest for one in slices],
    )
    seconds = np.zeros((ROUNDS, len(works)))
    for turn, column in np.ndindex(seconds.shape):
        start = time.thread_time()
        works[column]()
        seconds[turn, column] = time.thread_time() - start
    added, whole = np.median([seconds[:, 1] - seconds[:, 0], seconds[:, 2]], axis=1) / COLLISIONS * 1e6
    print(f"Rotated pairs add {added:.2f} µs a collision to {whole - added:.2f}: {added / (whole - added):.1%}")


if __name__ == "__main__":
    main()
