import numpy as np
import pytest
from scipy import stats

from flesim.producers.cbm.plan import BLOCK_COLLISIONS, PAGE_BLOCKS, BeamPlan, arrivals_of
from flesim.producers.cbm.settings import BeamSettings, SimulationSettings
from flesim.stream.errors import BadInput

BEAMS = [{}, {"rate": "1kHz"}, {"pile_up": False}, {"ripple_peak": 5, "ripple_period": "10ms"}]


def test_gaps_are_exponential():
    gaps = np.diff(arrivals_of(BeamSettings(), 3).times(0, 100_000))
    assert stats.kstest(gaps / 100_000, "expon").pvalue > 1e-3


@pytest.mark.parametrize("period_ps", [10**7, 10**9])
def test_ripple_has_its_peak_and_keeps_the_mean_rate(period_ps):
    times = arrivals_of(BeamSettings(ripple_peak=2.5, ripple_period=period_ps / 1e12), 3).times(0, 400_000)
    by_phase = np.histogram(times % period_ps, 40, (0, period_ps))[0]
    assert by_phase.max() / by_phase.mean() == pytest.approx(2.5, rel=0.04)
    assert times[-1] / len(times) == pytest.approx(100_000, rel=0.02)


@pytest.mark.parametrize("beam", BEAMS)
@pytest.mark.parametrize("first", [0, PAGE_BLOCKS * BLOCK_COLLISIONS - 4000, 10**8])
def test_times_and_numbers_agree_anywhere_in_the_stream(beam, first):
    times = arrivals_of(BeamSettings(**beam), 5).times(first, first + 8000)
    fresh = arrivals_of(BeamSettings(**beam), 5)
    assert (np.diff(times) >= 0).all()
    for place in (7000, 1, 4321):
        assert fresh.before(int(times[place])) == first + np.searchsorted(times, times[place])
        np.testing.assert_array_equal(fresh.times(first + place, first + place + 3), times[place : place + 3])


@pytest.mark.parametrize("beam", BEAMS)
@pytest.mark.parametrize("collisions", [0, 1, 2, 5000])
def test_slices_hold_exactly_the_collisions_asked_for(beam, collisions):
    plan = BeamPlan(SimulationSettings(beam=beam), 1, collisions)
    assert sum(plan.collisions(number) for number in range(plan.slices)) == collisions
    assert all(plan.core(number)[1] == plan.core(number + 1)[0] for number in range(plan.slices - 1))


def test_no_pile_up_keeps_collisions_apart_at_any_rate():
    assert np.diff(arrivals_of(BeamSettings(pile_up=False), 1).times(0, 10)).min() >= 1_000_000


def test_what_would_not_fit_is_refused():
    with pytest.raises(BadInput, match="slice_length"):
        BeamPlan(SimulationSettings(slice_length="40ms"), 1, None)
    with pytest.raises(BadInput, match="at most"):
        BeamPlan(SimulationSettings(), 1, 10**15)
