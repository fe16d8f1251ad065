import json
import subprocess
import sys
import zipfile
from dataclasses import replace

import numpy as np
import pytest

from flesim.consumers.inference.model import load_model, save_model
from flesim.models import model_path
from flesim.stream.errors import BadInput
from flesim.stream.kernels.compile import cache_root
from flesim.training.recipes import BdtRecipe, MlpRecipe
from flesim.training.trainer import train
from tests.support.ml_samples import blobs

RECIPES = {"mlp": MlpRecipe(hidden=(24, 17), epochs=2, logarithms=("chi2",)), "bdt": BdtRecipe(depth=8, rounds=5)}


@pytest.fixture(scope="module", params=[("mlp", 2), ("mlp", 9), ("bdt", 2), ("bdt", 9)], ids=str)
def model(request):
    kind, classes = request.param
    return train(RECIPES[kind], blobs(classes=classes), blobs(200, classes, seed=1), seed=1).model


def test_a_row_has_the_same_bits_in_any_batch(model):
    rows = blobs(1300, seed=2)
    whole = model.predict(rows.columns)
    np.testing.assert_allclose(whole.sum(axis=1), 1, atol=1e-6)
    generator = np.random.default_rng(0)
    for size in (1, 1, 1, 2, 3, 15, 63, 64, 65, 257, 512, 513, 1025):
        chosen = generator.choice(len(rows), size, replace=False)
        assert np.array_equal(model.predict(rows.take(chosen).columns), whole[chosen])


def test_no_rows_give_no_probabilities(model):
    assert model.predict(blobs().take(slice(0)).columns).shape == (0, len(model.classes))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 0.0, -1.0, 3e38])
def test_any_input_gives_probabilities(model, value):
    result = model.predict({name: np.full(3, value, np.float32) for name in model.features})
    np.testing.assert_allclose(result.sum(axis=1), 1, atol=1e-6)


def test_features_are_matched_by_name(model):
    columns = blobs(50).columns
    shuffled = {"unused": np.zeros(50)} | {name: columns[name].astype(np.float64) for name in reversed(columns)}
    assert np.array_equal(model.predict(shuffled), model.predict(columns))
    shuffled["chi_2"] = shuffled.pop("chi2")
    with pytest.raises(BadInput, match=r"'chi2' \(did you mean 'chi_2'\?\)"):
        model.predict(shuffled)


def test_a_saved_model_loads_the_same_and_is_never_replaced(model, tmp_path):
    carded = model.with_card(threshold=0.25, data="blobs", command="none")
    save_model(carded, tmp_path / "a.zip")
    loaded = load_model(tmp_path / "a.zip")
    assert loaded.card == carded.card
    assert np.array_equal(loaded.predict(blobs().columns), model.predict(blobs().columns))
    save_model(loaded, tmp_path / "b.zip")
    assert (tmp_path / "a.zip").read_bytes() == (tmp_path / "b.zip").read_bytes()
    with pytest.raises(BadInput, match="exists"):
        save_model(model, tmp_path / "a.zip")


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format_version": 3}, "format version 3"), ({"threshold": 7}, "threshold"), ({"features": ["a"]}, "features")],
)
def test_a_wrong_card_is_refused(model, tmp_path, change, message):
    save_model(model, tmp_path / "good.zip")
    with zipfile.ZipFile(tmp_path / "good.zip") as good, zipfile.ZipFile(tmp_path / "bad.zip", "w") as bad:
        card, payload, *_ = good.namelist()
        bad.writestr(card, json.dumps(json.loads(good.read(card)) | change))
        bad.writestr(payload, good.read(payload))
    with pytest.raises(BadInput, match=message):
        load_model(tmp_path / "bad.zip")


@pytest.mark.parametrize("content", [b"", b"PK\3\4 cut short", b"{}", b"{L", b"\x80\x04 a pickle"])
def test_what_is_no_model_is_refused_by_name(tmp_path, content):
    (tmp_path / "odd").write_bytes(content)
    with pytest.raises(BadInput, match="odd"):
        load_model(tmp_path / "odd")


@pytest.mark.parametrize(
    ("member", "megabytes", "packing", "message"),
    [
        ("trees.json", 30, zipfile.ZIP_DEFLATED, "times its size"),
        ("trees.json", 3, zipfile.ZIP_STORED, "brackets"),
        ("card.json", 9, zipfile.ZIP_STORED, "card.json is larger"),
    ],
)
def test_an_archive_that_would_fill_the_memory_is_refused_unparsed(tmp_path, member, megabytes, packing, message):
    members = {"card.json": '{"format_version": 1, "kind": "bdt", "features": ["a"]}', "trees.json": "{}"}
    members[member] = '{"learner": [' + "[]," * (megabytes * 10**6 // 3) + "[]]}"
    with zipfile.ZipFile(tmp_path / "m.zip", "w", packing) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    with pytest.raises(BadInput, match=message):
        load_model(tmp_path / "m.zip")


def test_the_smallest_and_most_repetitive_trees_are_no_such_archive(tmp_path):
    model = train(BdtRecipe(depth=1, rounds=1), blobs(200), blobs(50), seed=1).model
    document = json.loads(model.payload)
    trees = document["learner"]["gradient_booster"]["model"]
    trees["trees"], trees["tree_info"] = trees["trees"] * 2000, trees["tree_info"] * 2000
    save_model(replace(model, payload=json.dumps(document, separators=",:").encode()), tmp_path / "m.zip")
    assert load_model(tmp_path / "m.zip").features == model.features


def test_inference_imports_no_training_library(tmp_path):
    for kind, recipe in RECIPES.items():
        save_model(train(recipe, blobs(200), blobs(50), seed=1).model, tmp_path / kind)
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'xgboost', 'onnx', 'optuna', 'shap']))\n"
        "from flesim.consumers.inference.model import load_model\n"
        "for path in sys.argv[1:]: load_model(path).warm_up()"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "mlp", tmp_path / "bdt"], check=True)


def test_onnx_runtime_starts_no_telemetry(tmp_path):
    """With it on, loading a model leaves a device identifier and a queue of events in the user's cache."""
    save_model(train(RECIPES["mlp"], blobs(200), blobs(50), seed=1).model, tmp_path / "mlp")
    (home := tmp_path / "home").mkdir()
    script = (
        "import os, sys; from flesim.consumers.inference.model import load_model\n"
        "load_model(sys.argv[1]).warm_up(); assert os.environ['ORT_DISABLE_TELEMETRY'] == '1'"
    )
    environment = {"HOME": str(home), "FLESIM_CACHE_DIR": str(cache_root())}
    subprocess.run([sys.executable, "-c", script, tmp_path / "mlp"], check=True, env=environment)
    assert not list(home.iterdir())


def test_a_card_of_version_1_opens_and_claims_neither_cuts_nor_blindness(model, tmp_path):
    save_model(model, tmp_path / "new.zip")
    with zipfile.ZipFile(tmp_path / "new.zip") as new, zipfile.ZipFile(tmp_path / "old.zip", "w") as old:
        card, payload, *_ = new.namelist()
        fields = {key: value for key, value in json.loads(new.read(card)).items() if key not in ("cuts", "sees_mass")}
        old.writestr(card, json.dumps(fields | {"format_version": 1}))
        old.writestr(payload, new.read(payload))
    opened = load_model(tmp_path / "old.zip")
    assert (opened.card, opened.payload) == (model.card, model.payload)
    assert (opened.card.cuts, opened.card.sees_mass) == (None, None)


def repacked(path, out, change):
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(out, "w") as archive:
        for name, content in change({name: source.read(name) for name in source.namelist()}).items():
            archive.writestr(name, content)
    return out


@pytest.mark.parametrize("name", ["default", "paper", "gluex_neutral_mlp"])
def test_stored_layers_score_as_those_of_the_graph_and_yield_to_another_graph(name, tmp_path):
    def with_other_layers(members):
        return members | {"layers.json": zipfile.ZipFile(model_path("cbm_pid")).read("layers.json")}

    stored = load_model(model_path(name))
    columns = dict(zip(stored.features, np.random.default_rng(1).lognormal(size=(99, 200)), strict=False))
    for place, change in enumerate([lambda members: dict(list(members.items())[:2]), with_other_layers]):
        model = load_model(repacked(model_path(name), tmp_path / f"{place}.zip", change))
        assert model.layers and model.predict(columns).tobytes() == stored.predict(columns).tobytes()


@pytest.mark.parametrize(
    "change",
    [
        lambda layers: layers["inputs"]["feature"].__setitem__(0, 500),
        lambda layers: layers["inputs"]["mean"].pop(),
        lambda layers: layers["weights"][1].pop(),
        lambda layers: layers["biases"].pop(),
        lambda layers: layers.pop("slope"),
    ],
)
def test_stored_layers_that_do_not_fit_never_reach_the_kernel(change, tmp_path):
    def changed(members):
        change(layers := json.loads(members["layers.json"]))
        return members | {"layers.json": json.dumps(layers)}

    with pytest.raises(BadInput, match="damaged"):
        load_model(repacked(model_path("default"), tmp_path / "bad.zip", changed))


def test_a_shipped_model_loads_without_the_onnx_library():
    script = "import sys; from flesim.experiments.cbm.models import load_models; load_models({'lambda': 'default'})"
    subprocess.run([sys.executable, "-c", f"{script}; assert 'onnx' not in sys.modules"], check=True)
