"""Small labelled samples with what makes real ones awkward: decades, offsets and missing values."""

import numpy as np

from flesim.consumers.inference.card import BINARY
from flesim.training.samples import Samples


def blobs(rows=2000, classes=2, seed=0):
    generator = np.random.default_rng(seed)
    labels = generator.integers(classes, size=rows)
    noise = generator.normal(size=(4, rows))
    columns = {
        "chi2": np.exp(3 * labels + 2 * noise[0]),
        "mass": 1.1 + 0.002 * (2 * labels + noise[1]),
        "m2": np.where(generator.random(rows) < 0.3, np.nan, labels + 0.5 * noise[2]),
        "noise": noise[3],
    }
    columns = {name: column.astype(np.float32) for name, column in columns.items()}
    return Samples(
        columns, labels, BINARY if classes == 2 else tuple(map(str, range(classes))), groups=np.arange(rows) // 4
    )
