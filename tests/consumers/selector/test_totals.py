import numpy as np
import pytest

from flesim.consumers.selector import timeline
from flesim.consumers.selector.totals import Totals, latency_bins, latency_quantile, pack, sums, unpack
from flesim.stream.delivery.metrics import SECONDS_BUCKETS
from flesim.stream.delivery.protocol import Beat

DELAYS_S = np.random.default_rng(1).lognormal(-4, 1.5, 20_000)


@pytest.mark.parametrize("share", [0.5, 0.9, 0.99])
def test_the_summary_s_quantiles_of_known_delays_are_right_to_a_percent(share):
    assert latency_quantile(latency_bins(DELAYS_S), share) == pytest.approx(np.quantile(DELAYS_S, share), rel=0.01)


@pytest.mark.parametrize("delay_s", [0.0003, 0.021, 0.101, 2.1, 45.0])
def test_no_bucket_of_the_metrics_can_misplace_a_known_delay_by_more_than_half(delay_s):
    above = np.searchsorted(SECONDS_BUCKETS, delay_s)
    assert delay_s / 1.5 <= SECONDS_BUCKETS[above - 1] < delay_s <= SECONDS_BUCKETS[above] <= delay_s * 1.5


def test_totals_survive_packing_and_add_up():
    one = Totals(np.array([1, 2]), np.array([1, 0]), 2**64 - 1, sums({"offered": 5}), peaks=sums({"elapsed_s": 3.0}))
    other = Totals(np.array([4, 4]), np.array([0, 2]), 3, sums({"offered": 1}), latency=latency_bins([0.5]))
    both = unpack(pack(one + other))
    assert (both.tallies.tolist(), both.distinct.tolist(), both.digest) == ([5, 6], [1, 2], 2)
    assert (both.collisions["offered"], both.collisions["dropped"], both.peaks["elapsed_s"]) == (6, 0, 3.0)
    assert both.latency == other.latency
    assert one.collisions["offered"] == 5


def test_a_long_timeline_stays_small_and_keeps_its_worst_moment(monkeypatch):
    monkeypatch.setattr(timeline, "MOST_ROWS", 50)
    options, totals = timeline.Timeline([], 0.0, 100.0), Totals(np.zeros(0, np.int64))
    for second in range(1, 3000):
        options.note(Beat(cpu_s=0.0, busy_s=0.0, latencies_s=[7.0 if second == 42 else 0.1]))
        if options.is_due(second):
            options.add(second, totals, 1)
    assert 25 <= len(options.rows) <= 50
    assert max(row["latency_max_s"] for row in options.rows) == 7.0
    assert max(np.diff([0, *(row["elapsed_s"] for row in options.rows)])) < 300
