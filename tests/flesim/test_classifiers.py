import json

import awkward
import numpy as np
import polars
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import flesim
from flesim.stream.data.channels import in_peak
from flesim.stream.errors import BadInput
from flesim.stream.io import parquet
from flesim.stream.io.tables import read_table
from tests.support.user_tables import command

BEAM = {"simulation.yields.xi": 8, "simulation.yields.antilambda": 8, "target.z": -44}


@pytest.fixture(scope="module")
def tracks():
    return flesim.simulate("central", events=24, seed=3, settings=BEAM)


@pytest.fixture(scope="module")
def candidates(tracks):
    return flesim.find_lambdas(tracks)


def assert_same_verdict(scored, expected):
    np.testing.assert_allclose(scored["score"], expected["score"], atol=1e-4)
    assert np.mean(scored["accepted"].to_numpy() != expected["accepted"].to_numpy()) < 1e-3


@pytest.mark.parametrize("level", ["tracks", "hits"])
def test_simulate_gives_what_the_command_writes(tmp_path, level):
    command("simulate", "--events", 3, "--seed", 5, "--level", level, "--field-tesla", -1, "--out", tmp_path / "t.pq")
    for table, path in [(None, "t.pq"), ("collisions", "t.collisions.pq")]:
        made, written = (
            flesim.simulate("minbias", 3, 5, level, table=table, field_tesla=-1),
            read_table(tmp_path / path),
        )
        assert made.to_pandas().equals(written.to_pandas())
        assert made.schema.metadata[b"flesim"] == written.schema.metadata[b"flesim"]


def test_pandas_and_awkward_keep_the_field_and_polars_needs_it_named(tracks, candidates):
    frame = tracks.to_pandas()
    for table in (frame[frame["z"] > -100], awkward.from_arrow(tracks)):
        assert flesim.find_lambdas(table)["mass"] == candidates["mass"]
    assert flesim.find_lambdas(polars.from_arrow(tracks), field_scale=1)["mass"] == candidates["mass"]
    with pytest.raises(BadInput, match="does not record its magnetic field"):
        flesim.find_lambdas(polars.from_arrow(tracks))


@pytest.mark.parametrize(
    ("channel", "model"),
    [("lambda", "default"), ("lambda", "paper"), ("antilambda", "bdt"), ("kshort", "default"), ("xi", "default")],
)
def test_a_table_that_names_neither_channel_nor_target_is_scored_as_the_chain_would(tracks, channel, model):
    expected = flesim.find_candidates(tracks, channel, model=model)
    bare = polars.from_arrow(expected.drop_columns(["score", "accepted"]))
    assert len(expected) > 20 and 0 < pc.sum(expected["accepted"]).as_py() < len(expected)
    assert_same_verdict(flesim.score(bare, model), expected)


def test_features_are_a_model_s_very_inputs(tracks, candidates):
    model, inputs = flesim.load_model("default"), flesim.features(candidates)
    assert tuple(inputs.column_names) == model.features and set(inputs.schema.types) == {pa.float32()}
    scores = model.score({name: inputs[name].to_numpy() for name in model.features})
    np.testing.assert_allclose(scores, flesim.find_lambdas(tracks, model="default")["score"], atol=1e-4)
    some = flesim.features(candidates, ["z", "truth"])
    np.testing.assert_allclose(some["z"], candidates["z"].to_numpy() + 44, atol=1e-5)
    assert some["truth"] == candidates["truth"]
    assert flesim.features(candidates[:0]).shape == (0, len(model.features)) and not len(flesim.score(candidates[:0]))


def test_a_model_s_own_cuts_and_a_threshold_apply(candidates):
    model = flesim.load_model("bdt").with_card(cuts={"chi2_prim": 18.42, "chi2_geo": 3, "l_over_dl": 3})
    assert flesim.score(candidates, model, threshold=0)["accepted"] == candidates["standard"]
    assert pc.all(flesim.score(flesim.score(candidates), "none")["accepted"]).as_py()


@pytest.mark.parametrize("suffix", ["parquet", "csv", "root"])
def test_the_command_scores_a_file(tmp_path, monkeypatch, candidates, suffix):
    monkeypatch.setattr(parquet, "CHUNK_ROWS", 500)
    flesim.write_table(
        candidates.to_pandas().rename(columns={"dca": "Distance"}), tmp_path / f"c.{suffix}", "candidates"
    )
    words = "--model", "bdt", "--threshold", 0.3, "--set", "columns.dca=Distance"
    command("score", tmp_path / f"c.{suffix}", *words, "--out", tmp_path / "s.parquet")
    scored = read_table(tmp_path / "s.parquet")
    assert set(scored.column_names) == set(candidates.column_names) and b"target" in scored.schema.metadata[b"flesim"]
    assert_same_verdict(scored, flesim.score(candidates, "bdt", threshold=0.3))


def test_each_library_s_kinds_of_text_can_be_written(tmp_path):
    words = {"truth": ["signal", "ghost"]}
    frames = polars.DataFrame(words), polars.DataFrame(words, {"truth": polars.Categorical})
    for number, frame in enumerate([*frames, pa.table(words).to_pandas().astype("category")]):
        flesim.write_table(frame, tmp_path / f"{number}.root")
        assert read_table(tmp_path / f"{number}.root").to_pydict() == words


def test_the_command_takes_one_decay_of_several(tmp_path, tracks):
    found = {pdg: flesim.find_candidates(tracks, name) for pdg, name in ((3122, "lambda"), (310, "kshort"))}
    both = pa.concat_tables(table.append_column("pdg", [[pdg] * len(table)]) for pdg, table in found.items())
    flesim.write_table(both, tmp_path / "c.parquet")
    with pytest.raises(BadInput, match="holds lambda and kshort"):
        command("score", tmp_path / "c.parquet", "--out", tmp_path / "s.parquet")
    command("score", tmp_path / "c.parquet", "--channel", "kshort", "--out", tmp_path / "s.parquet")
    assert_same_verdict(read_table(tmp_path / "s.parquet"), flesim.score(found[310]))


def test_what_is_wrong_is_named(candidates):
    for call, cause in [
        (lambda: flesim.features(candidates, ["dcaa"]), "does not give dcaa. It gives: .*dca"),
        (lambda: flesim.score(candidates.drop_columns("chi2_topo"), "paper"), "chi2_topo"),
        (lambda: flesim.score(candidates, "kshort"), "trained on kshort"),
        (lambda: flesim.score(candidates, "nothing"), "neither a file nor a shipped model"),
        (lambda: flesim.score(candidates, threshold=2), "between 0 and 1"),
        (lambda: flesim.score(candidates, channel="sigma"), "the channels are"),
        (lambda: flesim.simulate(), "how many collisions"),
        (lambda: flesim.simulate(events=2.5), "whole number"),
        (lambda: flesim.simulate("gluex", 1), "is a gluex run"),
        (lambda: flesim.compare(["bdt", "bdt"]), "different models"),
        (lambda: flesim.compare(["bdt"], settings={"simulation.truth": False}), "needs the truth"),
    ]:
        with pytest.raises(BadInput, match=cause):
            call()


def test_compared_models_have_the_figures_that_their_scored_tables_give(tmp_path):
    from sklearn.metrics import roc_auc_score

    tracks = flesim.simulate("central", events=150, seed=4)
    flesim.write_table(tracks, tmp_path / "t.parquet")
    words = "--model", "default", "--model", "paper", "--model", "none", "--input", tmp_path / "t.parquet"
    command("compare", *words, "--out", tmp_path / "out")
    results = json.loads((tmp_path / "out" / "results.json").read_text())
    for name in ("default", "paper"):
        found, figures = flesim.find_lambdas(tracks, model=name).to_pandas(), results["models"][name]
        peak = found[in_peak("lambda", found["mass"].to_numpy())]
        true, own, equal = peak["truth"] == "signal", figures["own_threshold"], figures["equal_signal"]
        assert own["signal"]["value"] == (true & peak["accepted"]).sum()
        assert own["background"]["value"] == (~true & peak["accepted"]).sum()
        assert equal["signal"]["value"] == pytest.approx((true & peak["standard"]).sum(), abs=3)
        assert equal["background"]["value"] == (~true & (peak["score"] >= np.float32(equal["threshold"]))).sum()
        assert figures["auc"] == pytest.approx(roc_auc_score(true, peak["score"]))
        slow = peak[true & (peak["pt"] < 0.25)]
        assert equal["by_pt"][0]["value"] == pytest.approx(np.mean(slow["score"] >= np.float32(equal["threshold"])))
    carving = {name: figures["own_threshold"]["carving"]["value"] for name, figures in results["models"].items()}
    assert carving["paper"] > 3 and carving["none"] == 1 and results["models"]["none"]["auc"] == 0.5


def test_a_cascade_s_models_are_compared_on_embedded_decays():
    cuts, model = flesim.compare(
        ["default"], channel="xi", events=300, settings={"simulation.embedding.xi": 50}
    ).to_pylist()
    assert model["signal"] == pytest.approx(cuts["signal"], rel=0.2) and model["background"] <= cuts["background"]
