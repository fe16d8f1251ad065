import numpy as np
import pytest
from pydantic import ValidationError

from flesim.stream.delivery.pacing import LoadSettings, Pacing, collisions_in

SHAPES = [
    {"shape": "constant"},
    {"shape": "poisson"},
    {"shape": "ramp", "ramp_time": "20s"},
    {"shape": "ramp", "ramp_from": "50kHz", "ramp_time": "5s"},
    {"shape": "spills", "spill_period": "4s", "duty_cycle": 0.25},
]


def pacing(seed=1, **settings):
    return Pacing(LoadSettings(**{"rate": "10kHz"} | settings), seed, slice_collisions=100)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_a_schedule_starts_at_zero_never_runs_backwards_and_has_an_inverse(shape):
    schedule = pacing(**shape)
    before = np.arange(0, 500_000, 100)
    due = np.array([schedule.due_s(n) for n in before])
    assert due[0] == 0
    assert (np.diff(due) >= 0).all()
    assert [schedule.collisions_by(t) for t in due] == pytest.approx(before, abs=50)


@pytest.mark.parametrize("shape", [SHAPES[0], *SHAPES[2:]], ids=str)
def test_the_target_rate_is_the_slope_of_what_is_due(shape):
    schedule = pacing(**shape)
    for t in np.arange(0.3, 30, 0.5):
        slope = (schedule.collisions_by(t + 0.01) - schedule.collisions_by(t - 0.01)) / 0.02
        assert schedule.rate_hz(t) == pytest.approx(slope)


def test_spills_keep_the_mean_rate_and_send_nothing_between_them():
    schedule = pacing(**SHAPES[-1])
    assert schedule.collisions_by(40) == pytest.approx(400_000)
    assert all(schedule.due_s(n) % 4 < 1 for n in range(0, 400_000, 137))


def test_poisson_gaps_are_exponential_even_when_slices_differ_in_size():
    before = np.cumsum(np.random.default_rng(0).poisson(100, 8000))
    gaps = np.diff([pacing(shape="poisson").due_s(n) for n in before])
    assert gaps.mean() == pytest.approx(0.01, rel=0.01)
    assert gaps.std() == pytest.approx(0.01, rel=0.05)
    assert (gaps > 0.03).mean() == pytest.approx(np.exp(-3), rel=0.2)


def test_poisson_depends_on_the_seed_and_not_on_what_was_asked_before():
    late = pacing(shape="poisson").due_s(10**9 + 50)
    busy = pacing(shape="poisson")
    for n in range(0, 10**6, 10**4):
        busy.due_s(n)
    assert busy.due_s(10**9 + 50) == late
    assert pacing(seed=2, shape="poisson").due_s(10**9 + 50) != late


@pytest.mark.parametrize(
    ("shape", "collisions"), list(zip(SHAPES, [100_000, 100_000, 25_000, 200_000, 120_000], strict=True)), ids=str
)
def test_a_duration_holds_the_shape_s_integral_and_its_last_slice_is_due_at_its_end(shape, collisions):
    load = LoadSettings(rate="10kHz", **shape)
    assert collisions_in(load, 10) == collisions
    schedule = Pacing(load, 1, 30_000, collisions, duration_s=10)
    due = [schedule.due_s(n) for n in range(0, 2 * collisions, collisions // 100)]
    assert due == sorted(due) and due[99] < due[100] == due[-1] == 10


def test_max_has_no_schedule():
    schedule = pacing(rate="max")
    assert schedule.due_s(100) is schedule.collisions_by(1) is schedule.rate_hz(1) is None


@pytest.mark.parametrize("rate", ["fast", "0Hz", -1, "20kg", "nan"])
def test_a_wrong_rate_gets_one_message(rate):
    with pytest.raises(ValidationError, match="neither a positive rate") as caught:
        LoadSettings(rate=rate)
    assert caught.value.error_count() == 1
