import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

import flesim
from flesim.stream.data.tracks import COVARIANCE, PRIMARY_VERTEX
from flesim.stream.errors import BadInput, Implausible
from flesim.stream.io import parquet
from flesim.stream.io.fields import FieldSettings, field_notes
from flesim.stream.io.tables import write_table
from tests.support.user_tables import changed, command, good_sample, in_units, moved, simulated, write_dipole_map

PLAIN = list(PRIMARY_VERTEX)


@pytest.fixture(scope="module")
def given():
    return simulated(400, vertices=True)


@pytest.fixture(scope="module")
def tracks(given):
    return given.drop_columns(PLAIN)


def scores(table, **options):
    return flesim.find_lambdas(table, model="default", **({"field_scale": 1} | options))["score"].to_pylist()


def joined(first, second):
    return pa.concat_tables([first, changed(second, event=lambda event: event - event.min())])


@pytest.mark.filterwarnings("ignore:.*(too few primary|would meet better)")
@pytest.mark.parametrize("first", range(2000, 2200, 50))
def test_good_data_are_never_refused(first):
    for seed in range(first, first + 50):
        table, field, place = good_sample(seed)
        found = flesim.find_lambdas(table, **field)
        if len(found) > 100:
            assert np.quantile(found["z"], 0.05) == pytest.approx(place[2] + 3, abs=4), seed


def test_the_reference_tracks_pass(reference_data):
    table = flesim.read_tracks(reference_data / "tracks.parquet")
    for dropped in ([], PLAIN):
        assert scores(table.drop_columns(dropped), field_scale=None, field_tesla=-1)


FAULTS = {
    "mm": (lambda t: in_units(t, length=10), "x, y and z .* mm or m"),
    "m": (lambda t: in_units(t, length=0.01), "x, y and z .* mm or m"),
    "mm in CBM's coordinates": (lambda t: in_units(moved(t, (0, 0, -44)), length=10), "mm or m"),
    "MeV": (lambda t: in_units(t, qp=0.001), "qp .* MeV/c"),
    "charge reversed": (lambda t: in_units(t, qp=-1), "qp .* opposite sign"),
    "no charge": (lambda t: changed(t, qp=np.abs), "qp has one sign"),
    "charge times p": (lambda t: changed(t, qp=lambda qp: 1 / qp), "units of x, y, z and qp"),
    "degrees": (lambda t: changed(t, tx=57.3, ty=57.3), "tx and ty"),
    "ps": (lambda t: changed(t, time=1000), "time is in ps"),
    "ps, no event": (lambda t: changed(t, time=1000).drop_columns("event"), "time must be in ns"),
    "s, no event": (lambda t: changed(t, time=1e-9).drop_columns("event"), "in ns"),
    "MeV²": (lambda t: changed(t, tof_m2=1e6), "tof_m2 .* MeV²"),
    "odd placeholder": (lambda t: changed(t, tof_m2=lambda m2: np.nan_to_num(m2, nan=-9.99)), "tof_m2 is -9.99"),
    "row as event": (lambda t: changed(t, event=lambda e: np.arange(len(e))), "event must number the collisions"),
    "one event": (lambda t: changed(t, event=0).drop_columns("time"), "event must number the collisions"),
    "σ for variance": (lambda t: changed(t, **{f"c{i}{i}": np.sqrt for i in range(5)}), "must be variances"),
    "errors too large": (lambda t: changed(t, **dict.fromkeys(COVARIANCE, 10)), "must be variances"),
    "errors too small": (lambda t: changed(t, **dict.fromkeys(COVARIANCE, 0.1)), "must be variances"),
    "no covariance": (lambda t: changed(t, **dict.fromkeys(COVARIANCE, 0)), "impossible covariance"),
    "joined": (lambda t: joined(t[:9000], t[20_000:]), "renumber"),
    "joined, no time": (lambda t: joined(t[:9000], t[20_000:]).drop_columns("time"), "renumber"),
    "joined and sorted": (lambda t: joined(t[:9000], t[20_000:]).sort_by("event"), "renumber"),
    "joined to itself": (lambda t: pa.concat_tables([t, t]), "joined twice"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_what_cannot_be_is_refused_with_its_cause(tracks, fault):
    change, cause = FAULTS[fault]
    with pytest.raises(Implausible, match=f"{cause}.*check_input"):
        scores(change(tracks))


@pytest.mark.parametrize(("tesla", "cause"), [(1.4, "its sign"), (-14, "kilogauss"), (-1.6, "its size"), (0, "sign")])
def test_a_wrong_field_is_refused_and_the_right_one_suggested(tesla, cause):
    table = simulated(1, "field.tesla=-1.4", config="central")
    with pytest.raises(Implausible, match=rf"By of -1\.(39|4).*{cause}"):
        flesim.find_lambdas(table, field_tesla=tesla)
    assert flesim.find_lambdas(table, field_tesla=tesla, check_input=False).column_names


def test_a_field_a_little_off_runs_and_is_pointed_out(tracks):
    with pytest.warns(UserWarning, match=r"meet better in 0\.96 times"):
        assert scores(tracks, field_scale=1.04)


def test_momenta_from_a_fit_in_a_wrong_field_show_in_the_peak():
    with pytest.raises(Implausible, match=r"Λ peak lies at 1\.10"):
        scores(in_units(simulated(100, config="central"), qp=1.15), field_scale=1 / 1.15)


def test_a_map_in_mm_or_in_other_coordinates_is_refused(tracks, tmp_path):
    with pytest.raises(BadInput, match="in mm"):
        scores(tracks, field_map=write_dipole_map(tmp_path / "mm.parquet", length=10))
    with pytest.raises(Implausible, match="tracks' own coordinates"):
        scores(moved(tracks, (0, 0, -44)), field_map=write_dipole_map(tmp_path / "origin.parquet"))


def test_vertices_or_a_target_that_are_not_the_tracks_own_are_refused(given, tracks):
    for table in (changed(given, pv_x=10, pv_y=10, pv_z=10), changed(given, z=lambda z: z - 4)):
        with pytest.raises(Implausible, match="pv_x, pv_y and pv_z"):
            scores(table)
    with pytest.raises(Implausible, match=r"meet at about \(0, 0, 0\) cm.*the setting target"):
        scores(tracks, target=(0, 0, -44))


@pytest.mark.parametrize("placeholder", [-999, -1, 0, 9999, np.inf])
def test_a_placeholder_for_no_hit_is_no_hit(tracks, placeholder):
    assert scores(changed(tracks, tof_m2=lambda m2: np.nan_to_num(m2, nan=placeholder))) == scores(tracks)


@pytest.mark.parametrize("placeholder", [-999, 0])
def test_placeholders_for_no_vertex_and_no_time_are_empty_cells(given, placeholder):
    some = given["event"].to_numpy() % 3 == 0
    for names, rows in ((PLAIN, some), (["time"], np.arange(len(given)) % 7 == 0)):
        rows = rows & (np.bincount(given["event"])[given["event"]] > 1)
        with_value, empty = (
            changed(given, **dict.fromkeys(names, lambda column, v=value, r=rows: np.where(r, v, column)))
            for value in (placeholder, np.nan)
        )
        assert scores(with_value) == scores(empty)


def test_numbers_that_repeat_far_into_a_file_are_found(tracks, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "CHUNK_ROWS", 5000)
    late = changed(simulated(30, seed=2), event=lambda event: event + 350)
    write_table(
        tmp_path / "t.parquet", pa.concat_tables([tracks, late]).drop_columns("time"), field_notes(FieldSettings())
    )
    with pytest.raises(Implausible, match=r"the number 35\d stands for two collisions"):
        command("find", tmp_path / "t.parquet", "--out", tmp_path / "c.parquet")


@pytest.mark.parametrize("words", [["find"], ["run", "--input"], ["scan", "--input"], ["stress", "--input"]], ids=str)
def test_every_command_refuses_with_status_2_and_writes_nothing(tracks, tmp_path, words):
    write_table(tmp_path / "t.parquet", tracks)
    words = [sys.executable, "-m", "flesim", *words, "t.parquet", "--set", "field.scale=-1", "--out", "out.parquet"]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and "its sign" in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["t.parquet"]


def test_one_setting_lets_a_wrong_calibration_be_studied(tracks, tmp_path):
    write_table(tmp_path / "t.parquet", moved(tracks, (0, 0, -44)))
    wrong = ["--set", "field.scale=0.8", "--set", "check_input=false"]
    command("find", tmp_path / "t.parquet", *wrong, "--out", tmp_path / "c.parquet")
    command("scan", "--input", tmp_path / "t.parquet", *wrong, "--out", tmp_path / "scan")
    assert b"target=0.0/0.0/-44.0" in parquet.pq.read_schema(tmp_path / "c.parquet").metadata[b"flesim"]


@pytest.mark.parametrize("words", [["simulate"], ["run"], ["scan"]], ids=str)
def test_every_command_checks_a_generator_file(reference_data, tmp_path, words):
    given = ["--input", reference_data / "smash_particle_lists.oscar", "--set", "generator.frame=lab"]
    with pytest.raises(Implausible, match="centre of mass"):
        command(*words, *given, "--out", tmp_path / "out.parquet")


def test_placeholders_in_some_events_are_fitted_wherever_the_target_is(given):
    there, some = moved(given, (0, 0, -44)), given["event"].to_numpy() % 3 == 0

    def with_values(**values):
        return changed(there, **{name: lambda v, to=to: np.where(some, to, v) for name, to in values.items()})

    expected = scores(with_values(**dict.fromkeys(PLAIN, np.nan)))
    assert scores(with_values(pv_x=0, pv_y=0, pv_z=0)) == scores(with_values(pv_z=-999)) == expected
    assert scores(with_values(pv_var_x=1000)) == expected
    with pytest.raises(Implausible, match="leave unknown ones empty"):
        scores(with_values(pv_x=0.25, pv_y=0.25))
    with pytest.raises(Implausible, match="not standard deviations"):
        scores(changed(given, pv_var_x=np.sqrt, pv_var_y=np.sqrt, pv_var_z=np.sqrt))


def test_a_table_whose_arrays_changed_in_place_is_checked_again(tracks):
    columns = {name: tracks[name].to_numpy().copy() for name in tracks.column_names}
    table = pa.table(columns)
    accepted = np.sum(np.array(scores(table)) > 0.9)
    columns["z"] -= 44
    assert np.sum(np.array(scores(table)) > 0.9) == accepted


def test_a_map_that_counts_from_the_magnets_centre_needs_tracks_or_a_target_that_do(tracks, tmp_path):
    centred = write_dipole_map(tmp_path / "centred.parquet", (0, 0, -44))
    with pytest.raises(Implausible, match="strongest at the target, but its tracks meet better"):
        scores(tracks, field_map=centred)
    words = ["simulate", "--events", 300, "--field-map", centred, "--out", tmp_path / "tracks.parquet"]
    refused = subprocess.run([sys.executable, "-m", "flesim", *map(str, words)], capture_output=True, text=True)
    assert refused.returncode == 2 and "target.z=-44" in refused.stderr
    command(*words, "--set", "target.z=0")
    assert len(scores(flesim.read_tracks(tmp_path / "tracks.parquet"), field_map=centred)) > 1000


@pytest.mark.filterwarnings("ignore:.*(too few primary|not searched)")
def test_a_handful_of_tracks_and_one_huge_event_pass(tracks):
    table, field, _ = good_sample(2623)
    assert len(table) == 7 and len(flesim.find_lambdas(table, **field)) < 7
    heaped = changed(tracks.drop_columns("time"), event=lambda event: np.maximum(event, event[len(event) // 2]))
    assert len(scores(heaped)) > 500
