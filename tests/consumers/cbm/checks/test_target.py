import numpy as np
import pytest
import xgboost

import flesim
from flesim.config import load_settings
from flesim.stream.data.geometry import Target
from flesim.stream.data.tracks import PRIMARY_VERTEX
from flesim.stream.io.formats import notes_of
from flesim.stream.io.tables import read_table
from flesim.training.cbm.table import read_candidates
from tests.support.menu_streams import stream
from tests.support.user_tables import changed, command, moved, simulated, write_dipole_map

PLACES = [
    (0, 0, -44),
    (0, 0, -4),
    (0, 0, 100),
    (0, 0, -100),
    (0, 0, 0.013),
    (1, 0, 0),
    (0.08, -1, 0),
    (-0.7, 0.7, 37.77),
]


@pytest.fixture(scope="module")
def tracks():
    return simulated(6000, vertices=True)


def counts(candidates):
    """Accepted Λ, and the background behind the standard cuts and behind the model."""
    signal = candidates["truth"].to_numpy() == "signal"
    accepted, standard = (candidates[name].to_numpy() for name in ("accepted", "standard"))
    return np.array([(accepted & signal).sum(), (standard & ~signal).sum(), (accepted & ~signal).sum()])


def target_of(table):
    return Target.noted(notes_of(table.schema)).place


@pytest.mark.parametrize("place", PLACES, ids=str)
@pytest.mark.parametrize("dropped", [(), PRIMARY_VERTEX, (*PRIMARY_VERTEX, "event")], ids=["given", "fitted", "timed"])
def test_moving_everything_changes_no_count(tracks, tmp_path, place, dropped):
    table = tracks.drop_columns(list(dropped))
    here, there = (write_dipole_map(tmp_path / f"{name}.parquet", at) for name, at in (("a", (0, 0, 0)), ("b", place)))
    expected = flesim.find_lambdas(table, model="default", field_map=here)
    found = flesim.find_lambdas(moved(table, place), model="default", field_map=there)
    assert (target_of(expected), target_of(found)) == ((0, 0, 0), pytest.approx(place, abs=0.1))
    assert counts(found) == pytest.approx(counts(expected), rel=0.01)
    here_z, there_z = (np.median(table["z"].filter(table["accepted"])) for table in (expected, found))
    assert there_z - here_z == pytest.approx(place[2], abs=0.02)


def test_the_dipole_and_a_uniform_field_follow_the_target():
    for name, value in (("scale", 1), ("tesla", -1)):
        table, field = simulated(300, f"field.{name}={value}"), {f"field_{name}": value}
        expected = counts(flesim.find_lambdas(table, model="default", **field))
        for target in (None, (0, 0, -44)):
            found = flesim.find_lambdas(moved(table, (0, 0, -44)), model="default", target=target, **field)
            assert counts(found).tolist() == expected.tolist()


def test_decay_products_alone_place_the_target_by_their_mothers_and_say_so(tracks):
    table = tracks.filter(np.isin(tracks["mc_mother_pdg"], (3122, 310))).drop_columns(list(PRIMARY_VERTEX))
    assert target_of(flesim.find_lambdas(table, field_scale=1)) == (0, 0, 0)
    with pytest.warns(UserWarning, match="too few primary tracks"):
        found = flesim.find_lambdas(moved(table, (0, 0, -44)), field_scale=1)
    assert target_of(found) == pytest.approx((0, 0, -44), abs=0.3)


def test_the_simulation_and_a_run_write_in_the_users_coordinates(tmp_path):
    place = ["--set", "target.z=-44", "--field-map", write_dipole_map(tmp_path / "there.parquet", (0, 0, -44))]
    command(
        "simulate",
        "--events",
        300,
        "--out",
        tmp_path / "a.parquet",
        "--field-map",
        write_dipole_map(tmp_path / "here.parquet"),
    )
    command("simulate", "--events", 300, "--out", tmp_path / "b.parquet", *place)
    for suffix in ("", ".decays", ".collisions", ".particles"):
        here, there = (read_table(tmp_path / f"{name}{suffix}.parquet") for name in "ab")
        np.testing.assert_allclose(there["z"].to_numpy(), here["z"].to_numpy() - 44, atol=1e-3, rtol=1e-6)
        assert there["y"] == here["y"]

    simulating = [stream("minbias", 300, *more) for more in ([], ["target.z=-44"])]
    reading = [stream("minbias", None, f"input={tmp_path / name}.parquet") for name in "ab"]
    for here, there in (simulating, reading):
        assert here.digest == there.digest
        for name in ("tracks", "candidates"):
            np.testing.assert_allclose(
                there.table(name)["z"].to_numpy(), here.table(name)["z"].to_numpy() - 44, atol=1e-3
            )
        again = flesim.find_lambdas(there.table("tracks"), model="default")
        assert again["accepted"].to_numpy().sum() == pytest.approx(len(there.table("candidates")), abs=1)
    assert reading[1].experiment.settings.fixed(None).target == Target(z=-44)


def test_a_note_that_outlived_a_change_of_coordinates_is_not_believed(tracks):
    noted = tracks.drop_columns(list(PRIMARY_VERTEX)).replace_schema_metadata({"flesim": "scale=1&target=0/0/-44"})
    assert target_of(flesim.find_lambdas(noted)) == (0, 0, 0)


@pytest.mark.parametrize("dropped", [(), PRIMARY_VERTEX], ids=["given", "fitted"])
def test_cbms_own_coordinates_give_what_the_origin_gives(reference_data, dropped):
    for name in ("target-0", "target-44"):
        table = flesim.read_tracks(reference_data / "faults" / f"{name}.parquet").drop_columns(list(dropped))
        found = flesim.find_lambdas(table, "standard", field_map=reference_data / "faults" / f"{name}.map.parquet")
        assert [found["truth"].to_pylist().count(label) for label in ("signal", "ghost")] == [38, 119]


@pytest.mark.parametrize("step_cm", [0.05, 0.4, 1.0])
def test_a_target_of_several_foils_loses_next_to_no_signal(tracks, tmp_path, step_cm):
    table = tracks.drop_columns(list(PRIMARY_VERTEX))
    foils = changed(table, z=lambda z: z + step_cm * (table["event"].to_numpy() % 5 - 2))
    thin, thick = (counts(flesim.find_lambdas(one, model="default", field_scale=1)) for one in (table, foils))
    assert thick[0] > 0.96 * thin[0] and thick[2] < 1.5 * thin[2]
    flesim.write_table(foils[:50_000], tmp_path / "foils.parquet")
    settings = load_settings("minbias", [f"input={tmp_path / 'foils.parquet'}", "field.scale=1"])
    begun = settings.fixed(None)
    assert begun.finder.target_sigma == pytest.approx(1.6 * step_cm, rel=0.3)
    assert settings.fixed(begun) == begun


def test_trees_that_learnt_z_in_the_tables_coordinates_are_refused(tmp_path):
    table = moved(simulated(400), (0, 0, -44))
    found = flesim.find_lambdas(table, field_scale=1).to_pandas()
    for name, z in (("absolute", found["z"]), ("relative", found["z"] + 44)):
        rows = xgboost.DMatrix(found[["chi2_geo"]].assign(z=z), label=found["truth"] == "signal")
        booster = xgboost.train({"objective": "binary:logistic", "nthread": 1}, rows, 5)
        booster.save_model(tmp_path / f"{name}.json")
    with pytest.raises(ValueError, match="before the target"):
        flesim.find_lambdas(table, model=tmp_path / "absolute.json", field_scale=1)
    scores = flesim.find_lambdas(table, model=tmp_path / "relative.json", field_scale=1)["score"].to_numpy()
    assert np.mean(np.abs(scores - booster.predict(rows)) < 1e-6) > 0.99


def test_a_training_table_with_no_note_and_no_flight_shows_its_target_by_its_first_decays(tmp_path):
    found = flesim.find_lambdas(moved(simulated(400), (0, 0, -44)), field_scale=1).to_pandas()
    found[["mass", "z", "truth"]].to_csv(tmp_path / "mine.csv", index=False)
    np.testing.assert_allclose(read_candidates(tmp_path / "mine.csv")["z"], found["z"] + 44, atol=0.5)
