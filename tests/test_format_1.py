"""Tables, models and names of flesim 0.1.0. The expected values are what its own code gave.

Its run folders are opened in consumers/store/test_version_1.py, and their status and report in launch/test_stored.py.
"""

import pkgutil
import re
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import flesim
from flesim.consumers.inference.model import load_model
from flesim.stream.io.formats import notes_of
from flesim.stream.io.tables import read_table
from flesim.studies.pid.dataset import read_split
from tests.support.store_runs import files_of_0_1_0, runs_of_0_1_0

NOTES = {"format": "1", "tesla": "-0.8"}
TRACK_SUMS = {
    "event": 225,
    "time": 143026.525,
    "x": 89.33224277,
    "y": -76.87026674,
    "z": 4410,
    "tx": 2.979408148,
    "ty": -1.628200723,
    "qp": -4.571259268,
    "tof_m2": 32.63963479,
    "c00": 6.979753075e-4,
    "c10": -1.274878354e-7,
    "c11": 6.649647837e-4,
    "c20": -6.252505906e-5,
    "c21": 2.915916292e-8,
    "c22": 5.282443781e-4,
    "c30": 5.490239151e-8,
    "c31": -5.144365229e-5,
    "c32": -6.792907908e-6,
    "c33": 5.221227625e-4,
    "c40": 5.109123674e-4,
    "c41": -3.297447677e-7,
    "c42": -2.834952582e-3,
    "c43": 1.223035739e-4,
    "c44": 0.2033986701,
    "mc_pdg": 1000122119,
    "mc_mother": 11223,
    "mc_mother_pdg": 118790,
    "mc_particle": 21372,
    "mc_origin": 101,
}
ROWS = {"chi2_geo": [0.5, 2, 6, np.nan], "l_over_dl": [40, 8, 4, 15], "chi2_topo": [1, 4, 20, 2]}
ABSOLUTE_PATH = re.compile(rb"(?<![\w./+])/[a-z][\w.-]{2,}/[\w.-]{2,}")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return files_of_0_1_0(tmp_path_factory.mktemp("files"))


def sums(table, names):
    return {name: np.nansum(np.asarray(table[name]), dtype=float) for name in names}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", ["parquet", "csv", "root"])
def test_a_tracks_table_opens_whole_with_its_field(files, suffix):
    tracks = flesim.read_tracks(files / f"tracks.{suffix}")
    assert (tracks.num_rows, notes_of(tracks.schema)) == (124, NOTES)
    assert sums(tracks, tracks.column_names) == pytest.approx(TRACK_SUMS, rel=1e-9, abs=0)


def test_a_candidates_table_opens_whole_with_its_field(files):
    table = read_table(files / "candidates.parquet")
    assert (table.shape, notes_of(table.schema)) == ((12, 37), NOTES)
    expected = {"event": 19, "track_pos": 614, "track_neg": 649, "mass": 13.566653, "score": 7.943175, "accepted": 7}
    assert sums(table, expected) == pytest.approx(expected)
    assert sorted(table["truth"].to_pylist()) == ["ghost"] * 4 + ["signal"] * 8


@pytest.mark.parametrize(
    ("kind", "threshold", "scores"),
    [
        ("mlp", 0.7804642915725708, [0.9341003, 0.4693965, 0.0108062, 0.8779975]),
        ("bdt", 0.8737587928771973, [0.9634766, 0.6794266, 0.0195898, 0.8023917]),
    ],
)
def test_a_model_has_its_threshold_and_gives_its_scores(files, kind, threshold, scores):
    model = load_model(files / f"{kind}.zip")
    assert (model.card.kind, model.features, model.threshold) == (kind, tuple(ROWS), threshold)
    columns = {name: np.array(values, np.float32) for name, values in ROWS.items()}
    assert model.score(columns) == pytest.approx(scores, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "rows", "events", "pdg", "energy"),
    [("training", 26, 26, 4528, 7.6133016), ("validation", 42, 13, 2475, 15.193115), ("test", 84, 26, 4860, 27.47711)],
)
def test_a_pid_data_set_opens_whole(files, name, rows, events, pdg, energy):
    split = read_split(files / "pid", name)
    assert (len(split.rows), len(split.classes), split.pdg.sum()) == (rows, events, pdg)
    assert sums(split.rows, ["E"]) == pytest.approx({"E": energy})
    assert split.notes["origin"] == "flesim's GlueX particle gun, seed 1"


def contents(path):
    """With what a model file compresses and a Parquet file encodes."""
    yield path.read_bytes()
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            yield from map(archive.read, archive.namelist())
    if path.suffix == ".parquet":
        yield from (pq.read_schema(path).metadata or {}).values()


@pytest.mark.parametrize("unpack", [files_of_0_1_0, runs_of_0_1_0])
def test_no_fixture_holds_an_absolute_path(tmp_path, unpack):
    assert ABSOLUTE_PATH.search(b'"input": "/data/tracks.root"')
    paths = [path for path in unpack(tmp_path).rglob("*") if path.is_file()]
    assert paths
    for path in paths:
        assert not ABSOLUTE_PATH.findall(b"\n".join(contents(path))), path.name


@pytest.mark.parametrize("name", ["files", "runs"])
def test_no_archive_names_its_owner(name):
    with tarfile.open(Path(__file__).parent / f"support/{name}-0.1.0.tar.xz") as archive:
        assert {(member.uname, member.gname) for member in archive} == {("", "")}


@pytest.mark.parametrize(
    "name",
    [
        "flesim.config:load_settings",
        "flesim.experiment:Experiment",
        "flesim.experiments:experiment_for",
        "flesim.launch.folder:RunFolder",
        "flesim.launch.launcher:Launch",
        "flesim.launch.launcher:run",
        "flesim.models:model_path",
        "flesim.settings:RunSettings",
        "flesim.settings_reference:reference",
        "flesim.monitoring.__main__:files",
        "flesim.consumers.inference.model:load_model",
        "flesim.stream.delivery.wire:decode",
        "flesim.stream.delivery.wire:decode_slice",
    ],
)
def test_what_its_docs_show_still_imports(name):
    assert callable(pkgutil.resolve_name(name))


def test_a_table_of_a_few_collisions_passes_the_check_and_gives_the_same_candidates(files):
    found, stored = flesim.find_lambdas(files / "tracks.parquet"), pq.read_table(files / "candidates.parquet")
    for name in ("track_pos", "track_neg", "mass"):
        assert found[name].to_pylist() == pytest.approx(stored[name].to_pylist(), abs=1e-5)
