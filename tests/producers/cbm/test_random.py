import numpy as np
import pytest
from scipy import stats

from flesim.producers.cbm.random import Key, normal_pair, poisson, uniform
from flesim.stream.kernels.functions import circle, exp, kernel, log
from flesim.stream.kernels.lanes import load, store, width

COUNT = 100_000


@kernel
def evaluate(values, low, high, out):
    for start in range(0, len(values), width()):
        value, key = load(values, start, COUNT), Key(load(low, start, COUNT), load(high, start, COUNT))
        results = (
            log(value),
            exp(value * 20 - 10),
            *circle(value),
            uniform(key, 0),
            uniform(key, 1),
            *normal_pair(key, 2),
        )
        for row in range(len(results)):
            store(out[row], results[row], start, COUNT)


@kernel
def counts_of(mean, out):
    for place in range(len(out)):
        out[place] = poisson(np.uint64(place), mean)


@pytest.fixture(scope="module")
def evaluated():
    values, out = np.geomspace(1e-9, 1, COUNT, dtype=np.float32), np.zeros((8, COUNT), np.float32)
    evaluate(values, np.arange(COUNT, dtype=np.int32), np.zeros(COUNT, np.int32), out)
    return values.astype(float), out


def test_elementary_functions(evaluated):
    values, (logarithm, exponential, cosine, sine, *_) = evaluated
    np.testing.assert_allclose(logarithm, np.log(values), rtol=1e-6, atol=1e-7)
    np.testing.assert_allclose(exponential, np.exp(values * 20 - 10), rtol=3e-6)
    np.testing.assert_allclose(cosine + 1j * sine, np.exp(2j * np.pi * values), atol=2e-6)


def test_draws_are_independent_even_for_consecutive_keys(evaluated):
    draws = evaluated[1][4:]
    for values, distribution in zip(draws, ("uniform", "uniform", "norm", "norm"), strict=True):
        assert stats.kstest(values, distribution).pvalue > 1e-3
    correlations = np.corrcoef(np.vstack([draws, np.roll(draws, 1, axis=1)]))
    assert np.abs(correlations - np.eye(8)).max() < 4.5 / np.sqrt(COUNT)


@pytest.mark.parametrize("mean", [0.0, 0.01, 3.0, 200.0, 1800.0])
def test_poisson_counts(mean):
    counts = np.zeros(10_000, np.int64)
    counts_of(mean, counts)
    assert counts.mean() == pytest.approx(mean, abs=4 * np.sqrt(mean / len(counts)))
    assert counts.var() == pytest.approx(counts.mean(), rel=0.06)
