import pytest

from flesim.studies.stress.study import MOST_TRIALS, RESOLUTION, highest_rate, worker_counts
from flesim.studies.stress.trial import GROWING, latency_growth


def search(limit_hz, **options):
    tried = []
    found = highest_rate(lambda rate: tried.append(rate) or rate <= limit_hz, 10_000, **options)
    return found, tried


@pytest.mark.parametrize("limit_hz", [5_000, 7_700, 9_400, 9_900, 10_600, 15_000])
def test_the_search_closes_in_on_the_limit_from_either_side(limit_hz):
    found, tried = search(limit_hz)
    assert found in tried
    assert limit_hz / RESOLUTION <= found <= limit_hz


def test_the_usual_case_takes_three_trials():
    assert len(search(9_900)[1]) == 3


def test_a_rate_that_never_holds_ends_the_search_at_zero():
    found, tried = search(0)
    assert (found, len(tried)) == (0, MOST_TRIALS)


def test_a_target_within_the_resolution_gets_a_trial_of_its_own():
    assert search(9_900)[0] < 9_850
    assert search(9_900, target_hz=9_850)[0] == 9_850
    assert search(9_900, target_hz=9_910)[0] < 9_900


def test_worker_counts():
    assert [worker_counts(most) for most in (1, 2, 16)] == [[1], [1, 2], [1, 2, 4, 8, 16]]


def test_a_small_excess_is_a_growing_backlog_and_a_hiccup_is_not():
    def growth(latencies_s):
        return latency_growth([{"elapsed_s": t, "latency_p50_s": value} for t, value in enumerate(latencies_s)])

    assert growth([0.05, 0.08, None, 0.14, 0.17]) == pytest.approx(0.03)
    assert growth([0.05, 0.05, 0.05, 0.05, 0.9]) < GROWING
    assert growth([0.20, 0.22, 0.25]) < GROWING
