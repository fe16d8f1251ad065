import numpy as np
import pyarrow as pa
import pytest
from typer.testing import CliRunner

import flesim
from flesim import training as extra
from flesim.cli import build_app
from flesim.consumers.cbm.settings import CUTS
from flesim.consumers.inference.model import load_model, save_model
from flesim.stream.data.truth import LABELS
from flesim.stream.errors import BadInput
from flesim.training.cbm.simulated import cbm_settings, gather
from flesim.training.cbm.table import cuts_of
from flesim.training.cbm.train import TrainingRequest, train_model
from tests.support.user_tables import moved, simulated

MINIMAL = "event mass pt chi2_geo chi2_prim l_over_dl chi2_prim_pos chi2_prim_neg z"


def flesim_train(*words):
    return CliRunner().invoke(build_app(), ["train", *map(str, words)], catch_exceptions=False)


@pytest.fixture(scope="module")
def table():
    columns = gather(cbm_settings("central"), 600, 1, "a test of tables", dict)
    return pa.table({name: columns[name] for name in MINIMAL.split()} | {"truth": np.array(LABELS)[columns["truth"]]})


def written(table, path):
    flesim.write_table(table, path)
    return str(path)


def test_the_command_on_a_card_makes_the_same_file(tmp_path, monkeypatch):
    flesim_train("central", "--events", 300, "--set", "field.scale=0.8", "--seed", 3, "--out", tmp_path / "mine.zip")
    card = load_model(tmp_path / "mine.zip").card
    assert card.figures["validation"]["central"]["signal_over_standard_cuts"] >= 1.01
    assert card.figures["validation"]["central"]["rejection_over_standard_cuts"] > 3
    (tmp_path / "again").mkdir()
    monkeypatch.chdir(tmp_path / "again")
    flesim_train(*card.command.split()[2:])
    assert (tmp_path / "again/mine.zip").read_bytes() == (tmp_path / "mine.zip").read_bytes()
    with pytest.raises(BadInput, match="already exists"):
        flesim_train("--out", "mine.zip")


def test_a_table_trains_on_the_features_that_it_has_however_its_truth_is_written(table, tmp_path):
    model = train_model(TrainingRequest(written(table, tmp_path / "words.parquet"), "bdt"))
    assert set(model.features) == set(MINIMAL.split()) - {"event", "mass"}
    assert model.card.figures["validation"]["table"]["rejection_over_standard_cuts"] > 3
    flags = table.drop_columns("truth").append_column("Is_Signal", [table["truth"].to_numpy() == "signal"])
    flags = flags.set_column(0, "event", [[f"run1/{event}" for event in table["event"].to_pylist()]])
    assert (
        train_model(TrainingRequest(written(flags, tmp_path / "flags.csv"), "bdt", label="Is_Signal")).payload
        == model.payload
    )


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda table: table.drop_columns("truth"), {}, "no column `truth`"),
        (lambda table: table.slice(0, 0), {}, "no candidates"),
        (lambda table: table.slice(0, 5), {}, "too few"),
        (lambda table: table, {"label": "pt"}, "1 for signal"),
        (lambda table: table, {"features": ["pt", "chi2geo"]}, "no feature chi2geo"),
        (lambda table: table, {"features": ["truth"]}, "no feature truth"),
        (lambda table: table, {"recipe": "paper"}, "no feature pt_pos"),
        (lambda table: table, {"channel": "kshort"}, "no true decay"),
        (lambda table: table, {"collisions": 5}, "not for a table"),
        (lambda table: table, {"recipe": "forest"}, "--recipe is one of"),
    ],
)
def test_a_bad_request_names_its_cause(table, tmp_path, change, options, message):
    with pytest.raises(BadInput, match=message):
        train_model(TrainingRequest(written(change(table), tmp_path / "table.parquet"), **options))


def test_without_the_extra_it_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setattr(extra, "find_spec", lambda name: None)
    with pytest.raises(BadInput, match=r"flesim\[train\]"):
        flesim_train("--out", tmp_path / "model.zip")


@pytest.fixture(scope="module")
def tracks():
    return simulated(500, config="central")


def trained_on(candidates, folder, name, **options):
    model = train_model(TrainingRequest(written(candidates, folder / f"{name}.parquet"), "bdt", **options))
    save_model(model, folder / f"{name}.zip")
    return model.card, folder / f"{name}.zip"


def test_a_model_accepts_nothing_outside_the_cuts_that_it_was_trained_on(tracks, tmp_path):
    standard = flesim.find_lambdas(tracks, "standard", field_scale=1)
    card, path = trained_on(standard, tmp_path, "standard")
    assert (dict(card.cuts), card.sees_mass) == (CUTS["standard"]._asdict(), False)
    with_standard, with_relaxed = (flesim.find_lambdas(tracks, cuts, path, field_scale=1) for cuts in CUTS)
    assert (
        with_relaxed.filter(with_relaxed["accepted"])["mass"] == with_standard.filter(with_standard["accepted"])["mass"]
    )
    as_version_1 = load_model(path).with_card(cuts=None, sees_mass=None, format_version=1)
    save_model(as_version_1, tmp_path / "old.model")
    assert flesim.find_lambdas(tracks, model=tmp_path / "old.model", field_scale=1)["score"] == with_relaxed["score"]
    own, _ = trained_on(
        standard.filter(standard["l_over_dl"].to_numpy() > 10), tmp_path, "own", features=["mass", "pt"]
    )
    assert (own.cuts.l_over_dl, own.sees_mass) == (pytest.approx(10, abs=0.05), True)


def test_a_model_learns_positions_from_the_target_even_if_the_table_has_lost_its_note(tracks, tmp_path):
    there = flesim.find_lambdas(moved(tracks, (0, 0, -44)), field_scale=1).replace_schema_metadata()
    _, path = trained_on(there, tmp_path, "there", features=["z", "chi2_prim", "chi2_prim_neg"])
    found = flesim.find_lambdas(tracks, model=path, field_scale=1)
    signal = found["truth"].to_numpy() == "signal"
    _, same = trained_on(
        flesim.find_lambdas(tracks, field_scale=1), tmp_path, "here", features=["z", "chi2_prim", "chi2_prim_neg"]
    )
    expected = flesim.find_lambdas(tracks, model=same, field_scale=1)
    assert found["score"].to_numpy()[signal].mean() == pytest.approx(
        expected["score"].to_numpy()[signal].mean(), abs=0.005
    )


def test_no_figure_is_measured_against_cuts_that_the_table_cannot_apply(table, tmp_path):
    card, _ = trained_on(table.rename_columns({"chi2_prim_pos": "chi2primfirst"}), tmp_path, "renamed")
    assert card.cuts is None
    assert card.figures["validation"]["table"].keys() == {"signal_over_the_table", "rejection_over_the_table"}


def test_candidates_of_one_channel_do_not_train_anothers_model(tracks, tmp_path):
    with pytest.raises(BadInput, match="holds antilambda candidates"):
        trained_on(flesim.find_candidates(tracks, "antilambda", field_scale=1), tmp_path, "anti")
    with pytest.raises(BadInput, match="holds lambda candidates"):
        trained_on(flesim.find_lambdas(tracks, field_scale=1), tmp_path, "plain", channel="antilambda")


def test_an_infinite_value_is_no_cut():
    columns = {name: np.array([4.7, 5.9, np.inf, np.nan]) for name in ("chi2_prim_pos", "chi2_prim_neg", "chi2_geo")}
    assert cuts_of(columns | {"l_over_dl": np.array([2.1, 9, -np.inf, 3])}) == CUTS["relaxed"]
