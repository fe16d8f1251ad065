"""The tracker's hits, against the formulas that they should follow."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from flesim.producers.cbm.export import simulate_tables
from flesim.producers.cbm.hits.clusters import make_hits
from flesim.producers.cbm.hits.crossings import allocate_crossings
from flesim.producers.cbm.hits.simulation import CLUSTER_BITS, HitSimulation
from flesim.producers.cbm.settings import DetectorSettings, SimulationSettings
from flesim.producers.cbm.species import SPECIES
from flesim.stream.data.columns import joined
from flesim.stream.data.field import KAPPA, Dipole, Uniform
from flesim.stream.data.geometry import CBM_TRACKER, Target
from flesim.stream.data.sensors import ACTIVE_WIDTH_CM, PITCH_CM, STEREO_SLOPE, sensors_of
from flesim.stream.data.truth import Origin
from flesim.stream.io.fields import FieldSettings
from flesim.stream.io.formats import notes_of
from tests.support.sim_collisions import Gun, columns, simulate

MUON, PROTON, HELIUM_3 = -13, 2212, 1000020030
SENSORS = sensors_of(CBM_TRACKER)
APART = {"pile_up": False}


def run(count, tesla=None, generator=None, **settings):
    tables = simulate_tables(
        "hits", SimulationSettings(**settings), FieldSettings(tesla=tesla), 1, count, generator=generator
    )
    return SimpleNamespace(**{name: columns(table.combine_chunks().to_batches()[0]) for name, table in tables.items()})


def shoot(count, pdg, p, tesla=-0.1, direction=(0.0, 0.2, 1.0), **detector):
    gun = Gun(count, (pdg, *(p * np.array(direction) / np.linalg.norm(direction))))
    return run(count, tesla, gun, beam=APART, detector={"hit_efficiency": 1, **detector})


def first_two_stations(hits):
    """Rows of the primaries' hits, one in each station."""
    rows = [np.flatnonzero(hits.mc_primary & (hits.station == station)) for station in (0, 1)]
    _, first, second = np.intersect1d(hits.event[rows[0]], hits.event[rows[1]], return_indices=True)
    return rows[0][first], rows[1][second]


def stretch(hits):
    return np.sqrt(1 + hits.mc_tx.astype(float) ** 2 + hits.mc_ty.astype(float) ** 2)


def angles_over_highland(pdg, p, tail):
    """A field along y keeps the angle to that axis, so only the first station's material changes it."""
    hits, species = shoot(6000, pdg, p, direction=(0.25, 0.2, 1), scattering_tail=tail).hits, SPECIES[pdg]
    first, second = first_two_stations(hits)
    dip, lengths = np.arcsin(hits.mc_ty / stretch(hits)), 0.0075 * stretch(hits)[first]
    beta = p / np.hypot(p, species.mass)
    return (dip[second] - dip[first]) / (
        0.0136 * species.charge / (beta * p) * np.sqrt(lengths) * (1 + 0.038 * np.log(lengths))
    )


def energy_losses(pdg, p, **detector):
    hits = shoot(6000, pdg, p, **detector).hits
    first, second = first_two_stations(hits)
    energy = np.hypot(hits.mc_p.astype(float), SPECIES[pdg].mass)
    return 1e3 * (energy[first] - energy[second]) / (0.0075 * 21.82 * stretch(hits)[first])  # MeV cm²/g


@pytest.fixture(scope="module")
def central():
    return run(20, centrality="central", beam=APART)


def test_the_layout_is_cbms():
    assert len(SENSORS.x) == pytest.approx(876, abs=10)
    assert len(set(zip(SENSORS.station, SENSORS.x, strict=True))) == 106
    assert np.abs(SENSORS.z - (30 + 10 * SENSORS.station)).max() == pytest.approx(0.5)
    gap_x = np.maximum(np.abs(SENSORS.x) - ACTIVE_WIDTH_CM / 2, 0)
    gap_y = np.maximum(np.abs(SENSORS.y) - SENSORS.active_length / 2, 0)
    assert np.degrees(np.arctan2(np.hypot(gap_x, gap_y), 30 + 10 * SENSORS.station)).min() == pytest.approx(2.5, 1e-3)


@pytest.mark.parametrize(("pdg", "p"), [(MUON, 1.0), (PROTON, 0.6), (HELIUM_3, 4.0)])
def test_without_a_tail_scattering_is_highlands(pdg, p):
    angles = angles_over_highland(pdg, p, 0)
    assert angles.std() == pytest.approx(1, abs=0.03)
    assert stats.kstest(angles, "norm").pvalue > 1e-3


def test_the_tail_adds_large_angles_to_the_same_core():
    angles = angles_over_highland(MUON, 1.0, 0.03)
    assert stats.iqr(angles, scale="normal") == pytest.approx(0.96, abs=0.04)
    assert 0.002 < np.mean(np.abs(angles) > 4) < 0.01


@pytest.mark.parametrize(("pdg", "p"), [(MUON, 0.1), (PROTON, 0.5), (HELIUM_3, 2.0)])
def test_energy_loss_is_bethes(pdg, p):
    """They are too slow for the density effect."""
    species, electron = SPECIES[pdg], 0.511e-3
    gamma, ratio = np.hypot(1, p / species.mass), electron / species.mass
    beta2, transfer = 1 - gamma**-2, 2 * electron * (gamma**2 - 1)
    bracket = np.log(transfer**2 / (1 + 2 * gamma * ratio + ratio**2) / 173e-9**2) / 2 - beta2
    bethe = 0.307075 * 14 / 28.0855 * species.charge**2 / beta2 * bracket
    np.testing.assert_allclose(energy_losses(pdg, p, energy_loss_fluctuations=False), bethe, rtol=0.005)
    assert energy_losses(pdg, p).mean() == pytest.approx(bethe, rel=0.02)


def test_a_minimum_ionising_particle_loses_silicons_value_with_a_long_tail():
    np.testing.assert_allclose(energy_losses(MUON, 0.37, energy_loss_fluctuations=False), 1.664, rtol=0.01)
    losses = energy_losses(MUON, 0.37)
    assert losses.mean() == pytest.approx(1.664, rel=0.05)
    assert np.median(losses) < 0.9 * losses.mean() < losses.max() / 5


def test_a_slow_proton_stops():
    """At 130 MeV/c it has 9 MeV, and a range in silicon below a station's 0.16 g/cm². At 160, it has 14 MeV."""
    assert set(shoot(100, PROTON, 0.13).hits.station) == {0}
    assert set(shoot(100, PROTON, 0.16).hits.station) == {0, 1}


def test_without_material_the_path_is_a_helix_and_the_time_its_flight():
    direction = np.array([-0.1, 0.15, 1])
    shot = shoot(50, PROTON, 1.0, -1.0, direction, thickness=0, hit_time_ns=0)
    hits, vertex, (px, py, pz) = shot.hits, shot.collisions, direction / np.linalg.norm(direction)
    turned = np.arcsin((px + KAPPA * (hits.z - vertex.z[hits.event])) / np.hypot(px, pz))
    path = (turned - np.arctan2(px, pz)) / KAPPA
    assert set(hits.station) == set(range(8))
    np.testing.assert_allclose(
        hits.mc_x - vertex.x[hits.event], (pz - np.hypot(px, pz) * np.cos(turned)) / KAPPA, atol=2e-4
    )
    np.testing.assert_allclose(hits.mc_y - vertex.y[hits.event], py * path, atol=2e-4)
    np.testing.assert_allclose(hits.mc_tx, np.tan(turned), atol=1e-5)
    flight = path * np.hypot(1, SPECIES[PROTON].mass) / 29.9792
    np.testing.assert_allclose(hits.time - vertex.time[hits.event], flight, atol=0.003)


def test_a_stations_material_is_met_once_with_two_sensors_one_or_none():
    directions = np.random.default_rng(1).uniform((-0.2, 0.06, 1), (0.2, 0.3, 1), (400, 3))
    directions[:100, :2] = -0.03, 0.0  # Through the first stations' holes, and then bent onto sensors
    gun = Gun(1, *((MUON, *(0.45 * direction / np.linalg.norm(direction))) for direction in directions))
    hits = run(1, -0.3, gun, detector={"energy_loss_fluctuations": False}).hits
    true = (hits.mc_particle >= 0) & (hits.station > 0)
    lost = np.hypot(0.45, 0.105658) - np.hypot(hits.mc_p[true], 0.105658)
    per_station = lost / hits.station[true] / (1.67e-3 * 0.0075 * 21.82)
    assert per_station.min() > 0.98
    assert per_station.max() < 1.15


def test_pulls_have_unit_width():
    shot = shoot(1500, MUON, 3.0, hit_efficiency=0.9)
    hits = shot.hits
    dx, dy = hits.x - hits.mc_x, hits.y - hits.mc_y
    flight = np.sqrt(hits.x**2 + hits.y**2 + hits.z**2) / 29.98
    late, true = hits.time - shot.collisions.time[hits.event] - flight, hits.mc_particle >= 0
    for residual, variance in ((dx, hits.var_x), (dy, hits.var_y), (late, hits.var_time)):
        pull = (residual / np.sqrt(variance))[true]
        assert (pull.mean(), pull.std()) == pytest.approx((0, 1), abs=0.03)
    assert np.mean((dx * dy / hits.cov_xy)[true]) == pytest.approx(1, abs=0.05)
    assert np.sqrt([hits.var_x[0], hits.var_y[0], hits.var_time[0]]) == pytest.approx([10e-4, 107e-4, 3.5], rel=0.02)
    assert true.sum() / len(shoot(1500, MUON, 3.0).hits.x) == pytest.approx(0.9, abs=0.01)


def hits_of(*points):
    """Of upright crossings of one long sensor, each (x, y, ns)."""
    crossings, sensor = allocate_crossings(len(points)), np.argmax(SENSORS.active_length)
    crossings.entry_x[:], crossings.entry_y[:], time = np.array(points).T
    crossings.sensor[:], crossings.deposit[:], crossings.key_low[:] = sensor, 1e-4, np.arange(len(points))
    detector = DetectorSettings(hit_efficiency=1, strip_resolution_um=1, hit_time_ns=2)
    return make_hits(crossings, (1000 * time).astype(np.int64), SENSORS, detector)


EDGE = ACTIVE_WIDTH_CM / 2


@pytest.mark.parametrize(
    ("other", "fronts", "backs", "hits"),
    [
        ((0.3, 0, 0), 2, 2, 4),
        ((0.3, 0, 30), 2, 2, 2),
        ((2.0, 0, 0), 2, 2, 2),
        ((1.5 * PITCH_CM, 3, 0), 1, 2, 2),
        ((2.5 * PITCH_CM, 3, 0), 2, 2, 4),
        ((1.5 * PITCH_CM, 3, 60), 2, 2, 2),
        ((0.5 * PITCH_CM, 0, 0), 1, 1, 1),
    ],
)
def test_neighbours_merge_and_those_that_cross_in_time_make_fakes(other, fronts, backs, hits):
    found = hits_of((0.5 * PITCH_CM, 0, 0), other)
    assert (len(found.front_crossings), len(found.back_crossings), len(found.front)) == (fronts, backs, hits)
    assert np.count_nonzero(found.crossing >= 0) == min(hits, 2)


def test_the_back_strips_wrap_round():
    assert len(hits_of((EDGE - 0.1, 3, 0), (0.1 - EDGE, 0, 0)).front) == 4
    same_strip = hits_of((EDGE - 0.1, 0.2 / STEREO_SLOPE, 0), (0.1 - EDGE, 0, 0))
    assert len(same_strip.back_crossings) == 1
    assert np.abs(np.diff(same_strip.columns["y"])) == pytest.approx(0.2 / STEREO_SLOPE, abs=0.01)


def test_a_central_collision_is_as_crowded_as_cbms(central):
    assert 6000 < len(central.hits.x) / 20 < 7700
    assert 0.42 < np.mean(central.hits.mc_particle < 0) < 0.5


def test_the_hits_truth_is_the_particles(central):
    hits, particles = central.hits, central.particles
    true = hits.mc_particle >= 0
    row = np.searchsorted(particles.event, hits.event[true]) + hits.mc_particle[true]
    for name in ("particle", "event", "pdg", "mother", "mother_pdg", "primary"):
        np.testing.assert_array_equal(getattr(hits, f"mc_{name}")[true], getattr(particles, name)[row])
    assert np.isnan(hits.mc_qp[~true]).all()
    seen = np.zeros((len(particles.pdg), 8), int)
    seen[row, hits.station[true]] = 1
    runs = [max(map(len, "".join(map(str, stations)).split("0"))) for stations in seen]
    np.testing.assert_array_equal(particles.consecutive_hits, runs)
    for origin in (Origin.CONVERSION, Origin.INTERACTION, Origin.DECAY_IN_FLIGHT, Origin.LAMBDA_DECAY):
        assert np.any((particles.origin == origin) & (particles.z > 31) & (particles.consecutive_hits >= 4))


def test_an_interaction_is_at_the_end_of_the_scattered_path():
    shot = shoot(3000, PROTON, 1.5)
    hits, particles = shot.hits, shot.particles
    born = np.flatnonzero((particles.origin == Origin.INTERACTION) & (particles.mother == 0))
    misses = [
        np.hypot(hits.mc_x - particles.x[row], hits.mc_y - particles.y[row])[there][0]
        for row in born
        if (there := hits.mc_primary & (hits.event == particles.event[row]) & (hits.z == particles.z[row])).any()
    ]
    assert len(misses) > 0.8 * len(born) > 50
    assert max(misses) < 1e-4


def test_the_primaries_are_those_of_the_tracks(central):
    tracked = simulate(20, centrality="central").particles
    np.testing.assert_array_equal(central.particles.px[central.particles.mother < 0], tracked.px[tracked.mother < 0])


def test_piled_up_collisions_make_fakes_together_whatever_the_batches():
    settings = SimulationSettings(beam={"rate": 50e6})
    whole = HitSimulation(settings, Dipole(), 3, 120).tables(0, 120)
    parts = [HitSimulation(settings, Dipole(), 3, 120).tables(*span) for span in ((0, 1), (1, 47), (47, 120))]
    np.testing.assert_equal({name: joined(part[name] for part in parts) for name in whole}, whole)

    hits = whole["hits"]
    fake = hits["mc_particle"] < 0
    np.testing.assert_array_equal(hits["event"][fake], hits["front"][fake] >> CLUSTER_BITS)
    assert np.mean(hits["event"][fake] != hits["back"][fake] >> CLUSTER_BITS) > 0.2
    assert len(set(zip(hits["front"], hits["back"], strict=True))) == len(fake)
    assert not np.isin(hits["front"], hits["back"]).any()


def test_a_dead_station_gives_no_hits_and_keeps_its_material(central):
    hits = run(20, centrality="central", beam=APART, detector={"dead_stations": [3]}).hits
    np.testing.assert_array_equal(hits.x, central.hits.x[central.hits.station != 2])


def test_a_shifted_target_moves_every_position():
    settings, field, target = SimulationSettings(), FieldSettings(tesla=-1), Target(x=1, y=-2, z=-44)
    here, there = (
        simulate_tables("hits", settings, field, 1, 5)["hits"],
        simulate_tables("hits", settings, field, 1, 5, target)["hits"],
    )
    assert Target.noted(notes_of(there.schema)) == target
    for name, shift in {"x": 1, "mc_x": 1, "y": -2, "mc_y": -2, "z": -44, "mc_tx": 0}.items():
        np.testing.assert_allclose(there[name].to_numpy(), here[name].to_numpy() + shift, atol=1e-5)


def test_embedded_particles_leave_hits():
    embedded = run(10, centrality="central", embedding={"omega": 5})
    assert np.count_nonzero(embedded.hits.mc_mother_pdg == 3334) > 50
    assert (embedded.collisions.weight != 1).all()


@pytest.mark.parametrize("count", [0, 3])
def test_no_particles_give_no_hits(count):
    assert (
        len(simulate_tables("hits", SimulationSettings(), FieldSettings(), 1, count, generator=Gun(count))["hits"]) == 0
    )


def test_crossings_say_what_each_sensor_is_given():
    simulation = HitSimulation(SimulationSettings(), Uniform(-1), 1, 500, Gun(500, (MUON, 0, 0.1, 0.5)))
    _, crossings = simulation.crossings(0, np.zeros(500, np.int64))
    np.testing.assert_allclose(crossings.path, 0.032 * np.sqrt(1 + crossings.tx**2 + crossings.ty**2), rtol=1e-5)
    assert np.median(crossings.deposit / crossings.path) * 0.032 == pytest.approx(95e-6, rel=0.12)
