"""The tracker's digis, against the formulas and rules that they should follow."""

from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from pydantic import ValidationError
from scipy import stats

from flesim.producers.cbm.digis.charge import Passages, Signals, allocate_scratch, allocate_signals, collect, side_of
from flesim.producers.cbm.digis.front_end import Sources, allocate_triggers, digitise, electronics_of
from flesim.producers.cbm.digis.simulation import DigiSimulation
from flesim.producers.cbm.export import simulate_tables
from flesim.producers.cbm.material import electron_range
from flesim.producers.cbm.settings import FrontEndSettings, SiliconSettings, SimulationSettings
from flesim.stream.data.columns import joined
from flesim.stream.data.field import Dipole
from flesim.stream.data.geometry import CBM_TRACKER, Target
from flesim.stream.data.sensors import (
    LORENTZ_CM_PER_TESLA,
    PITCH_CM,
    STEREO_SLOPE,
    STRIPS,
    sensors_of,
    strip_coordinates,
)
from flesim.stream.data.timeslice import EARLIEST_PS, LATEST_PS
from flesim.stream.io.fields import FieldSettings
from flesim.stream.io.formats import notes_of
from tests.support.sim_collisions import Gun

MUON, PROTON, HELIUM_3 = -13, 2212, 1000020030
SENSORS = sensors_of(CBM_TRACKER)
CHANNELS = 2048 * len(SENSORS.x)
APART = {"pile_up": False}
QUIET = {"zero_noise_rate": 0}
DEPOSIT_E = 90e3 / 3.57


def run(count, tesla=None, generator=None, **settings):
    made = simulate_tables(
        "digis", SimulationSettings(**settings), FieldSettings(tesla=tesla), 1, count, Target(), generator
    )
    return SimpleNamespace(
        **{
            name: SimpleNamespace(**{key: table[key].to_numpy() for key in table.column_names})
            for name, table in made.items()
        }
    )


def shoot(count, pdg, p, tesla=-0.1, **front_end):
    gun = Gun(count, (pdg, 0, p * np.sin(0.1), p * np.cos(0.1)))
    return run(count, tesla, gun, beam=APART, detector={"front_end": QUIET | front_end})


def clusters(digis, threshold_e=4000, range_e=75_000):
    """What each particle left on each side of each sensor. `miss` is its centre of charge less the truth, in cm."""
    back = digis.channel >= STRIPS
    key = digis.mc_event << 32 | digis.mc_particle.astype(np.int64) << 12 | digis.module << 1 | back
    _, first, cluster, size = np.unique(key, return_index=True, return_inverse=True, return_counts=True)
    true = strip_coordinates(digis.mc_x - SENSORS.x[digis.module], digis.mc_y - SENSORS.y[digis.module])
    miss = (digis.channel + 0.5 - np.where(back, true[1], true[0]) / PITCH_CM + STRIPS / 2) % STRIPS - STRIPS / 2
    charge = threshold_e + (digis.charge + 0.5) * range_e / 32
    total = np.bincount(cluster, charge)
    known = {"size": size, "charge": total, "miss": np.bincount(cluster, charge * miss) / total * PITCH_CM}
    known |= {"back": back[first], "module": digis.module[first], "primary": digis.mc_primary[first]}
    known |= {"event": digis.mc_event[first], "particle": digis.mc_particle[first]}
    return SimpleNamespace(**{name: column[known["event"] >= 0] for name, column in known.items()})


def strip_charges(count=1, back=False, fluctuates=False, x=0.0, y=0.0, tx=0.0, deposit=90e-6, **silicon):
    """By crossing and strip, for muons of 1 GeV/c that enter there, without a field."""
    keys = np.random.default_rng(1).integers(1 << 31, size=(2, count), dtype=np.int32)
    values = (np.full(count, value, np.float32) for value in (x, y, tx, 0, 1, 0.10566, 1, deposit, 0))
    side, out = side_of(back, SiliconSettings(**silicon), fluctuates), allocate_signals(20 * count + 3000)
    rows = np.flatnonzero(out.channel[: collect(Passages(*keys, *values), side, *allocate_scratch(), out)] >= 0)
    charges = np.zeros((count, STRIPS))
    charges[out.source[rows], out.channel[rows] - STRIPS * back] = out.charge[rows]
    return charges


@pytest.fixture(scope="module")
def central():
    return run(20, centrality="central", beam=APART)


@pytest.fixture(scope="module")
def piled_up():
    return run(150)


def test_a_strip_gives_its_neighbours_the_cross_talk():
    charges = strip_charges(x=PITCH_CM / 2)[0]
    np.testing.assert_allclose(charges[511:514], DEPOSIT_E * np.array([0.054, 0.892, 0.054]), rtol=1e-4)


def test_the_strips_share_the_charge_as_they_share_the_path():
    charges = strip_charges(x=PITCH_CM / 2, tx=3 * PITCH_CM / 0.032, cross_talk=0, diffusion_um=0)[0]
    np.testing.assert_allclose(charges[511:517], DEPOSIT_E * np.array([0, 1, 2, 2, 1, 0]) / 6, atol=5)


def test_diffusion_grows_with_the_root_of_the_drift():
    spilled = strip_charges(x=3e-4, cross_talk=0)[0, 511] / DEPOSIT_E
    assert spilled == pytest.approx(stats.norm.sf(3 / (6 * np.sqrt(np.linspace(1e-3, 1, 500)))).mean(), rel=0.08)


def test_back_strips_wrap_round_and_front_strips_end():
    edge = 511.5 * PITCH_CM
    front, back = strip_charges(x=edge)[0], strip_charges(back=True, x=edge, y=PITCH_CM / STEREO_SLOPE)[0]
    np.testing.assert_allclose(front[[1022, 1023, 0]], DEPOSIT_E * np.array([0.054, 0.892, 0]), atol=5)
    np.testing.assert_allclose(back[[1023, 0, 1]], DEPOSIT_E * np.array([0.054, 0.892, 0.054]), atol=5)


def test_delta_electrons_carry_charge_sideways_and_out_of_the_sensor():
    """ξ is 5.8 keV, so one crossing in 17 has a collision over 100 keV, whose electron has a range of 58 µm."""
    assert electron_range(np.float32(100e-6)) == pytest.approx(58e-4, rel=0.01)
    common = {"fluctuates": True, "x": PITCH_CM / 2, "deposit": 2e-3, "cross_talk": 0}
    without, charges = strip_charges(4000, delta_electrons=False, **common), strip_charges(4000, **common)
    np.testing.assert_allclose(without[:, 512], 2e6 / 3.57, rtol=1e-3)
    assert 0.03 < np.mean(charges.sum(axis=1) - charges[:, 512] > 4000) < 0.08
    assert 0.01 < np.mean(charges.sum(axis=1) < 0.99 * without.sum(axis=1)) < 0.05
    assert (charges.sum(axis=1) < 1.001 * without.sum(axis=1)).all()


@pytest.mark.parametrize(
    ("pdg", "p", "z", "mass"), [(MUON, 0.4, 1, 0.10566), (PROTON, 1, 1, 0.938), (HELIUM_3, 9, 2, 2.808)]
)
def test_the_most_probable_charge_is_landaus(pdg, p, z, mass):
    """With a threshold so low that the cross-talk counts too."""
    front_end = {"threshold_e": 500, "range_e": 40_000 * z**2}
    found = clusters(shoot(1000, pdg, p, noise_e=0, **front_end).digis, **front_end)
    grid = np.arange(10_000, 150_000, 250)
    peak = grid[stats.gaussian_kde(found.charge[found.primary & (found.charge < 150_000)], 0.15)(grid).argmax()]
    beta2, density_effect = p**2 / (p**2 + mass**2), 0.25 if p > 3 * mass else 0.05
    xi = 0.1535e6 * 0.4985 * 2.329 * 0.032 / np.cos(0.1) * z**2 / beta2
    landau = xi * (np.log(2 * 0.511e6 * (p / mass) ** 2 * xi / 173**2) + 0.2 - beta2 - density_effect)
    assert peak == pytest.approx(landau / 3.57, rel=0.05)


@pytest.mark.parametrize("tesla", [-1.0, 2.0])
def test_the_lorentz_shift_has_the_sign_and_size_that_the_hit_finder_is_told(tesla):
    found = clusters(shoot(1000, MUON, 3.0, tesla).digis)
    for back in (False, True):
        miss = found.miss[found.primary & (found.back == back)]
        assert stats.trim_mean(miss, 0.01) == pytest.approx(tesla * LORENTZ_CM_PER_TESLA[back], abs=1e-4)


def test_a_central_collision_has_cbms_occupancy(central):
    assert len(central.digis.time) / 20 == pytest.approx(16_000, rel=0.05)
    assert clusters(central.digis).size.mean() == pytest.approx(2.1, abs=0.05)


def test_times_have_the_front_ends_error_and_no_bias():
    exact, measured = shoot(500, MUON, 3.0, time_ns=0), shoot(500, MUON, 3.0)
    delays = [shot.digis.time - shot.collisions.time[shot.digis.mc_event] for shot in (exact, measured)]
    flight = [SENSORS.z[shot.digis.module] / np.cos(0.1) / 29.98 for shot in (exact, measured)]
    assert np.percentile(np.abs(delays[0] - flight[0]), 99) < 3.125 / 2 + 0.02
    assert np.mean(delays[1] - flight[1]) == pytest.approx(0, abs=0.15)
    assert np.std(delays[1] - flight[1]) == pytest.approx(np.hypot(5, 3.125 / 12**0.5), rel=0.03)


def test_noise_on_a_signal_blurs_the_threshold():
    """A threshold amid the charges passes each with the chance that the noise lifts it over."""
    front_end, count = FrontEndSettings(), 20_000
    rows, normal = np.arange(count), np.random.default_rng(1).standard_normal((2, count), np.float32)
    signals = Signals(rows.astype(np.int32), np.zeros(count, np.int32), np.full(count, 3000, np.float32), *normal)
    sources = Sources(rows * 0, rows * 10**6, rows * 10**6)
    made = digitise(signals, count, sources, electronics_of(front_end), allocate_triggers(count))
    assert made.shape[1] / count == pytest.approx(stats.norm.sf(1), rel=0.05)


@pytest.mark.parametrize("threshold", [3500, 4000])
def test_noise_follows_rices_formula(threshold):
    empty = run(300, generator=Gun(300), detector={"front_end": {"threshold_e": threshold}})
    digis, rate = empty.digis, 2e-3 * np.exp(-((threshold / 1000) ** 2) / 2)
    expected = rate * np.exp(-rate * 800) * CHANNELS * (empty.collisions.time[-1] + 200 - 900)
    assert len(digis.time) == pytest.approx(expected, abs=4 * expected**0.5)
    assert stats.chisquare(np.bincount(digis.module)).pvalue > 1e-3
    assert stats.chisquare(np.bincount(digis.channel)).pvalue > 1e-3
    assert np.mean(digis.charge == 0) > 0.999
    assert (digis.mc_event == -1).all() and (digis.mc_particle == -1).all() and np.isnan(digis.mc_x).all()


def test_without_pile_up_noise_comes_only_round_the_collisions():
    empty = run(50, generator=Gun(50), beam={"pile_up": False, "rate": 1e3})
    delay = empty.digis.time - empty.collisions.time[np.rint(empty.digis.time / 1e6).astype(int)]
    assert (delay.min(), delay.max()) == (-100, 200 - 3.125)
    assert len(delay) == pytest.approx(50 * 300 * CHANNELS * 2e-3 * np.exp(-8), rel=0.03)


def test_much_noise_is_warned_of_and_a_threshold_within_it_refused():
    with pytest.warns(UserWarning, match="24,1.. digis of noise for each collision; .*pile_up=false"):
        run(1, beam={"rate": 50e3})
    with pytest.raises(ValidationError, match="twice noise_e"):
        FrontEndSettings(threshold_e=1500)


def test_the_front_end_follows_its_three_rules():
    random, count, pulses = np.random.default_rng(2), 900, 700
    time = np.concatenate([np.sort(random.integers(100_000_000, size=size)) for size in (pulses, count - pulses)])
    channel = random.integers(3, size=count, dtype=np.int32)
    charge, noise = random.exponential(4000, count).astype(np.float32), random.standard_normal(count, np.float32)
    charge[::50] *= 30
    signals = Signals(np.arange(count, dtype=np.int32), channel, charge, noise, 0 * noise)
    sources, rules = Sources(0 * time, time, time), electronics_of(FrontEndSettings())
    tick, bits, largest = digitise(signals, pulses, sources, rules, allocate_triggers(count))

    age, same = time[:, None] - time, channel[:, None] == channel
    over = (same & (age >= 0) & (age < 80_000)) @ charge + 1000 * noise >= 4000
    recorded = np.flatnonzero(over & ~(same & (age > 0) & (age < 800_000) & over).any(axis=1))
    recorded = recorded[np.argsort(time[recorded])]
    summed = (same & (np.abs(age) < 80_000))[recorded] * charge
    counts = np.minimum(np.floor((summed.sum(axis=1) + 1000 * noise[recorded] - 4000) / 75_000 * 32), 31)
    assert 50 < len(recorded) < over.sum() / 2 and (largest != recorded).any() and counts.max() == 31
    np.testing.assert_array_equal(tick, np.floor(time[recorded] / 3125 + 0.5))
    np.testing.assert_array_equal(bits, channel[recorded] * 32 + counts)
    np.testing.assert_array_equal(largest, summed.argmax(axis=1))


@pytest.mark.parametrize("dead", [200, 800])
def test_a_channel_is_dead_after_a_digi(dead):
    digis = run(100, detector={"front_end": {"time_ns": 0, "dead_time_ns": dead}}).digis
    address = digis.module * 2048 + digis.channel
    order = np.lexsort((digis.time, address))
    assert np.diff(digis.time[order])[np.diff(address[order]) == 0].min() == dead


def test_the_rows_are_in_order_and_on_ticks(piled_up):
    digis = piled_up.digis
    np.testing.assert_array_equal(np.lexsort((digis.channel, digis.module, digis.time)), np.arange(len(digis.time)))
    assert (digis.time % 3.125 == 0).all()
    assert (digis.channel.min(), digis.channel.max(), digis.charge.min(), digis.charge.max()) == (0, 2047, 0, 31)


def test_the_particles_count_the_stations_with_digis_on_both_sides(piled_up):
    found, particles = clusters(piled_up.digis), piled_up.particles
    row = np.searchsorted(particles.event, found.event) + found.particle
    both = np.intersect1d(*((row << 10 | found.module)[found.back == back] for back in (False, True)))
    seen = np.zeros((len(particles.event), 8), int)
    seen[both >> 10, SENSORS.station[both & 1023]] = 1
    for station in range(1, 8):
        seen[:, station] *= seen[:, station - 1] + 1
    np.testing.assert_array_equal(particles.consecutive_hits, seen.max(axis=1))
    digis = piled_up.digis
    real = digis.mc_event >= 0
    row = np.searchsorted(particles.event, digis.mc_event[real]) + digis.mc_particle[real]
    for name in ("pdg", "mother", "mother_pdg", "primary"):
        np.testing.assert_array_equal(getattr(digis, f"mc_{name}")[real], getattr(particles, name)[row])


@pytest.mark.parametrize(
    ("beam", "front_end", "cuts_ns"),
    [
        ({"rate": 50e6}, {}, (1000, 1500.001, 1503.125, 2100, 2900)),
        ({"rate": 20e6}, {"dead_time_ns": 0, "shaping_ns": 400, "time_ns": 10}, (1700, 3000, 4444)),
        ({"pile_up": False, "rate": 0.2e6}, {"threshold_e": 3500, "dead_time_ns": 3000}, (6003, 8000, 10_950, 16_150)),
    ],
)
def test_any_cuts_of_the_beam_time_give_the_same_tables(beam, front_end, cuts_ns):
    settings, count = SimulationSettings(beam=beam, detector={"front_end": front_end}), 10 if "pile_up" in beam else 100
    whole = DigiSimulation(settings, Dipole(), 3, count).tables(EARLIEST_PS, LATEST_PS)
    cuts = (0, *(round(1000 * ns) for ns in cuts_ns), LATEST_PS)
    parts = [DigiSimulation(settings, Dipole(), 3, count).tables(*span) for span in pairwise(cuts)]
    np.testing.assert_equal(DigiSimulation(settings, Dipole(), 3, None).tables(0, cuts[1]), parts[0])
    np.testing.assert_equal({name: joined(part[name] for part in parts) for name in whole}, whole)


def test_a_collisions_digis_do_not_depend_on_when_it_comes():
    quick, slow = (
        run(5, beam={"pile_up": False, "rate": rate}, detector={"front_end": QUIET}).digis for rate in (1e6, 1e3)
    )
    np.testing.assert_equal(vars(quick) | {"time": 0}, vars(slow) | {"time": 0})


def test_a_dead_station_gives_no_digis_and_changes_no_others(central):
    digis = run(20, centrality="central", beam=APART, detector={"dead_stations": [3]}).digis
    alive = SENSORS.station[central.digis.module] != 2
    np.testing.assert_equal(vars(digis), {name: column[alive] for name, column in vars(central.digis).items()})


def test_a_shifted_target_moves_only_the_truth():
    settings, field, target = SimulationSettings(), FieldSettings(), Target(x=1, y=-2, z=-44)
    here, there = (
        simulate_tables("digis", settings, field, 1, 5)["digis"],
        simulate_tables("digis", settings, field, 1, 5, target)["digis"],
    )
    assert Target.noted(notes_of(there.schema)) == target
    for name, shift in {"mc_x": 1, "mc_y": -2, "channel": 0}.items():
        np.testing.assert_allclose(there[name].to_numpy(), here[name].to_numpy() + shift, atol=1e-5)


@pytest.mark.parametrize("count", [0, 3])
def test_no_particles_and_no_noise_give_no_digis(count):
    assert len(run(count, generator=Gun(count), detector={"front_end": QUIET}).digis.time) == 0
