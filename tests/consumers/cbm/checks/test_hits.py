import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import flesim
from flesim.stream.data.geometry import ORIGIN, Target
from flesim.stream.errors import BadInput, Implausible
from flesim.stream.io.formats import noted, notes_of
from tests.support.hit_tables import FIELD, as_stream, rows_of, sample
from tests.support.user_tables import changed, moved

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def hits(reference_data):
    return sample(reference_data, 16)


def target_of(hits, **arguments):
    return Target.noted(notes_of(flesim.find_tracks(hits, **FIELD, **arguments).schema))


def lengths(hits, unit):
    return changed(hits, x=unit, y=unit, z=unit, var_x=unit**2, var_y=unit**2, cov_xy=unit**2)


def scrambled(hits):
    return changed(hits.drop_columns(["front", "back"]), y=np.random.default_rng(1).permutation)


def joined(hits):
    return changed(hits, event=lambda event: event % 8)


FAULTS = {
    "mm": (lambda hits: lengths(hits, 10), "in mm"),
    "m": (lambda hits: lengths(hits, 0.01), "in m,"),
    "x and y in mm": (lambda hits: changed(hits, x=10, y=10), "x and y in cm"),
    "sigmas": (lambda hits: changed(hits, var_x=np.sqrt, var_y=np.sqrt), "standard deviations"),
    "µm²": (lambda hits: changed(hits, var_x=1e8, var_y=1e8, cov_xy=1e8), "in µm²"),
    "correlation": (lambda hits: changed(hits, cov_xy=lambda cov: 0 * cov - 0.7), "correlation"),
    "ps": (lambda hits: changed(hits, time=1e3), "not ps"),
    "ps²": (lambda hits: changed(hits, time=1e3, var_time=1e6), "var_time in ns²"),
    "µs": (lambda hits: changed(hits, time=1e-3), "µs or s"),
    "stream in ps": (lambda hits: changed(as_stream(hits), time=1e3), "not ps"),
    "stream in µs": (lambda hits: changed(as_stream(hits, 1e5), time=1e-3), "µs or s"),
    "reversed": (lambda hits: changed(hits, station=lambda station: 7 - station), "along the beam"),
    "one station": (lambda hits: changed(hits, station=0), "number the planes"),
    "sensors": (lambda hits: changed(hits, station=lambda _: hits["module"].to_numpy()), "from 0 to 15"),
    "joined": (joined, "renumber"),
    "joined without clusters": (lambda hits: joined(hits).drop_columns(["front", "back"]), "two collisions"),
    "twice": (lambda hits: pa.concat_tables([hits, hits]), "joined twice"),
    "noise": (scrambled, "lie on tracks"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_an_implausible_table_is_refused_with_its_cause(hits, fault):
    spoil, cause = FAULTS[fault]
    with pytest.raises(Implausible, match=cause):
        flesim.find_tracks(spoil(hits), **FIELD)


def test_a_stream_in_seconds_is_refused(reference_data):
    with pytest.raises(Implausible, match="µs or s"):
        flesim.find_tracks(changed(as_stream(sample(reference_data, 100)), time=1e-9), **FIELD)


def test_the_check_can_be_turned_off(hits):
    assert len(flesim.find_tracks(joined(hits), **FIELD, check_input=False)) > 100


def test_the_field_must_be_named_and_not_zero(hits):
    with pytest.raises(BadInput, match="does not record its magnetic field"):
        flesim.find_tracks(hits)
    with pytest.raises(Implausible, match="no momentum"):
        flesim.find_tracks(hits, field_tesla=0)
    with pytest.warns(UserWarning, match="field's sign"):
        flesim.find_tracks(hits, field_tesla=1)
    with pytest.raises(Implausible, match="kilogauss"):
        flesim.find_tracks(hits, field_tesla=-10)


GOOD = {
    "empty": lambda hits: hits[:0],
    "one hit": lambda hits: hits[:1],
    "a handful": lambda hits: hits.filter(pc.field("mc_particle") == hits["mc_particle"][0])[:8],
    "dead first station": lambda hits: hits.filter(pc.field("station") != 0),
    "dead station": lambda hits: hits.filter(pc.field("station") != 3),
    "four stations": lambda hits: hits.filter(pc.field("station") < 4),
    "by station": lambda hits: hits.sort_by("station"),
    "by side": lambda hits: pa.concat_tables([hits.filter(pc.field("y") < 0), hits.filter(pc.field("y") >= 0)]),
    "bare": lambda hits: hits.drop_columns(["time", "front", "back"]),
    "stream": as_stream,
}


@pytest.mark.parametrize("case", GOOD)
def test_good_data_pass_with_the_target_at_the_origin(hits, case):
    assert target_of(GOOD[case](hits)) == ORIGIN


def test_each_single_collision_passes_with_the_target_at_the_origin(reference_data):
    assert {target_of(sample(reference_data, 1, first=event)) for event in range(60)} == {ORIGIN}
    for event in range(20):
        flesim.find_lambdas(sample(reference_data, 1, first=event), **FIELD)


def test_one_odd_event_at_the_start_is_flagged_and_not_refused(hits):
    odd = changed(hits.take(np.zeros(40_000, int)), event=lambda event: event - 1)
    with pytest.warns(UserWarning, match="event -1$"):
        assert target_of(pa.concat_tables([odd, hits])) == ORIGIN


def test_stations_may_count_from_one(hits):
    from_one = changed(hits, station=lambda station: station + 1)
    assert rows_of(flesim.find_tracks(from_one, **FIELD)) == rows_of(flesim.find_tracks(hits, **FIELD))


@pytest.mark.parametrize("place", [(0, 0, -44), (0.5, -1, 10), (0, 0, 3), (0, 0, 500)])
@pytest.mark.parametrize("dead", [-1, 0])
def test_the_target_is_found_anywhere(hits, place, dead):
    assert target_of(moved(hits.filter(pc.field("station") != dead), place)).place == place


def test_parts_of_a_table_get_the_same_target(reference_data):
    parts = (moved(sample(reference_data, 5, first=first), (0, 0, -44)) for first in range(0, 50, 5))
    assert set(map(target_of, parts)) == {Target(z=-44)}


def test_the_setting_comes_before_the_note_and_the_note_before_the_hits(hits):
    with_note = noted(hits, Target(z=0.1).notes)
    assert target_of(with_note) == Target(z=0.1)
    assert target_of(with_note, target=(0, 0, 0.2)) == Target(z=0.2)
    with pytest.warns(UserWarning, match="meet at about"):
        target_of(hits, target=(0, 0, 3))


def test_a_station_with_a_wrong_clock_is_refused(hits):
    late = changed(hits, time=lambda time: time + 40 * (hits["station"].to_numpy() == 3))
    with pytest.raises(Implausible, match=r"few of station 3's hits.*its clock"):
        flesim.find_tracks(late, **FIELD)


def test_gaps_in_the_stations_numbers_are_named(hits):
    with pytest.warns(UserWarning, match="7 station numbers are left out"):
        flesim.find_tracks(changed(hits, station=lambda station: 2 * station), **FIELD)


def test_a_station_of_noise_is_named_and_not_refused(hits):
    is_noise = hits["station"].to_numpy() == 7
    noisy = changed(hits, x=lambda x: np.where(is_noise, np.random.default_rng(0).permutation(x), x))
    with pytest.warns(UserWarning, match="few of station 7's hits"):
        assert len(flesim.find_tracks(noisy, **FIELD)) > 0.8 * len(flesim.find_tracks(hits, **FIELD))
