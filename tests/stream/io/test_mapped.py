"""The setting `columns`, and tables with an entry per event."""

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot

from flesim.config import assembled
from flesim.producers.table import TableStream
from flesim.search import SearchSettings, search_file
from flesim.stream.data.tracks import COVARIANCE, PRIMARY_VERTEX
from flesim.stream.errors import BadInput
from flesim.stream.io import mapped
from flesim.stream.io.digis import open_any
from flesim.stream.io.tables import read_table, write_table
from flesim.stream.io.tracks import TracksFile, read_tracks
from flesim.track import TrackSettings, track_file
from tests.support.cbm_files import add_tree
from tests.support.files_samples import random_tracks

TRACKS = random_tracks()
FLAT = {name: TRACKS[name].to_numpy() for name in TRACKS.column_names}
_, FIRST, COUNTS = np.unique(FLAT["event"], return_index=True, return_counts=True)


def assert_reads(path, column_map, expected=FLAT, rtol=0.0):
    for table in (read_tracks(path, column_map), pa.concat_tables(open_any(path, 2, column_map=column_map).chunks())):
        for name, values in expected.items():
            np.testing.assert_allclose(table[name].to_numpy(), values, rtol, err_msg=name)


@pytest.mark.parametrize("suffix", ["parquet", "csv", "root"])
def test_names_and_units_become_ours_and_the_covariance_follows(tmp_path, suffix):
    state = [10, 10, 1, 1, 1e-3]  # mm and c/MeV
    factors = {f"c{row}{column}": state[row] * state[column] for row in range(5) for column in range(row + 1)}
    factors |= {"x": 10, "y": 10, "z": 0.01, "qp": 1e-3, "time": 1e3, "tof_m2": 1e6}
    factors |= {name: 100 if "var" in name else 10 for name in PRIMARY_VERTEX}
    columns = {name: values * factors.get(name, 1) for name, values in FLAT.items()}
    columns["tof_m2"] = np.nan_to_num(columns["tof_m2"], nan=-999)
    theirs = {"x": "y", "y": "x", "event": "Event Nr", "z": "fZ", "mc_pdg": "event"}
    write_table(path := tmp_path / f"t.{suffix}", pa.table({theirs.get(n, n): v for n, v in columns.items()}))
    column_map = theirs | {"units": "mm, MeV/c, ps", "z": "fZ in m"}
    assert_reads(path, column_map, FLAT | {"tof_m2": np.nan_to_num(FLAT["tof_m2"], nan=-999)}, 3e-7)
    assert "time" not in TracksFile(path, column_map=column_map | {"time": "none"}).types
    stream = TableStream(path, column_map=column_map)
    assert stream.collisions(0) == len(COUNTS) and len(stream.make(0).data["tracks"]) == len(TRACKS)


def per_event(**changes):
    """With an empty event in front, arrays for the covariance and the vertex, and another collection."""
    counts = [0, *COUNTS]
    columns = {n: ak.unflatten(v, counts) for n, v in FLAT.items() if n not in (*COVARIANCE, *PRIMARY_VERTEX, "event")}
    columns["cov"] = ak.unflatten(np.stack([FLAT[name] for name in COVARIANCE], axis=1), counts)
    columns["pv"] = np.stack([FLAT[name][[0, *FIRST]] for name in PRIMARY_VERTEX], axis=1)
    return columns | {"number": FLAT["event"][[0, *FIRST]], "energies": [[1.0]] * len(counts)} | changes


ARRAYS = {"covariance": "cov"} | {name: f"pv[{place}]" for place, name in enumerate(PRIMARY_VERTEX)}


@pytest.mark.parametrize("kind", ["TTree", "RNTuple", "Parquet"])
def test_a_table_with_an_entry_per_event_gives_a_row_per_track(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(mapped, "MOST_CHUNK_ENTRIES", 7)
    path = tmp_path / "events"
    if kind == "Parquet":
        pq.write_table(ak.to_arrow_table(ak.Array(per_event()), extensionarray=False), path)
    else:
        with uproot.recreate(path) as file:
            add_tree(file, "t", per_event()) if kind == "TTree" else file.mkrntuple("t", ak.Array(per_event()))
    assert_reads(path, ARRAYS | {"event": "number"})
    assert_reads(path, ARRAYS, FLAT | {"event": np.repeat(np.arange(len(COUNTS)) + 1, COUNTS)})
    assert {"number", "energies"}.intersection(read_table(path).column_names) == {"number"}
    assert len(list(TracksFile(path, column_map=ARRAYS).chunks())) == 3


@pytest.mark.parametrize(
    ("column_map", "fault"),
    [
        ({"qp": "energies"}, r"entry 0 \(counted from 0\) has 1 values of energies, and 0 of tx"),
        ({"qp": "fQp"}, "for the setting `columns`, lacks the column fqp"),
        ({"pv_x": "pv[6]"}, "pv has 6 elements, so none numbered 6 for pv_x"),
        ({"event": "number[0]"}, "number holds no array"),
        ({"covariance": "square"}, "square has 25 elements, where the covariance's lower triangle has 15"),
        ({"covariance": "fCov"}, "lacks the column fcov"),
    ],
)
def test_a_mapping_that_does_not_fit_the_table_is_refused(tmp_path, column_map, fault):
    square = ak.unflatten(np.ones((len(TRACKS), 25)), [0, *COUNTS])
    pq.write_table(ak.to_arrow_table(ak.Array(per_event(square=square)), extensionarray=False), tmp_path / "t")
    with pytest.raises(BadInput, match=fault):
        read_tracks(tmp_path / "t", ARRAYS | column_map)


def test_the_setting_comes_from_a_file_or_key_by_key_and_is_checked(tmp_path):
    (path := tmp_path / "mine.toml").write_text('seed = 1\n[columns]\nunits = "mm"\nx = "pos[0]"\n', "utf-8-sig")
    for overrides in ([f"columns={path}"], ["columns.units=mm", "columns.x=pos[0]"]):
        assert assembled(TrackSettings, overrides, {}).columns == {"units": "mm", "x": "pos[0]"}
    (large := tmp_path / "large.toml").write_text("#" * 2_000_000)
    write_table(tmp_path / "t.csv", TRACKS)
    for override, fault in {
        "columns.units=inch": "'inch' is none of the units",
        "columns.units=mm cm": "two units of length",
        "columns.tx=slope in mm": "tx has no unit of length",
        "columns.unit=mm": "lacks the column mm",
        f"columns={large}": "over 1 MiB",
        f"columns={tmp_path}/absent.toml": "cannot read",
    }.items():
        with pytest.raises(BadInput, match=fault):
            read_tracks(tmp_path / "t.csv", assembled(TrackSettings, [override], {}).columns)


@pytest.mark.parametrize("command", [track_file, search_file])
def test_the_commands_read_their_table_through_the_setting(tmp_path, command):
    write_table(tmp_path / "t.csv", TRACKS)
    with pytest.raises(BadInput, match="for the setting `columns`, lacks the column fx"):
        command(tmp_path / "t.csv", tmp_path / "out.csv", SearchSettings(columns={"x": "fX"}), 1)
