import numpy as np
import pyarrow as pa
import pytest
from typer.testing import CliRunner

import flesim
from consumers.inference.model import load_model
from consumers.truth.knowledge import LABELS
from flesim.cli import build_app
from flesim.training import extra
from flesim.training.cbm.collisions import cbm_settings, gather
from flesim.training.cbm.making import Request, make_model
from stream.data.errors import BadInput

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
    model = make_model(Request(written(table, tmp_path / "words.parquet"), "bdt"))
    assert set(model.features) == set(MINIMAL.split()) - {"event", "mass"}
    assert model.card.figures["validation"]["table"]["rejection_over_standard_cuts"] > 3
    flags = table.drop_columns("truth").append_column("Is_Signal", [table["truth"].to_numpy() == "signal"])
    flags = flags.set_column(0, "event", [[f"run1/{event}" for event in table["event"].to_pylist()]])
    assert (
        make_model(Request(written(flags, tmp_path / "flags.csv"), "bdt", label="Is_Signal")).payload == model.payload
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
        make_model(Request(written(change(table), tmp_path / "table.parquet"), **options))


def test_without_the_extra_it_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setattr(extra, "find_spec", lambda name: None)
    with pytest.raises(BadInput, match=r"flesim\[train\]"):
        flesim_train("--out", tmp_path / "model.zip")
