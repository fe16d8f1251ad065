import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import awkward
import numpy as np
import pyarrow as pa
import pytest

import flesim
from flesim import search
from flesim import search as search_file
from flesim.stream.data.channels import CHANNELS
from flesim.stream.errors import BadInput
from flesim.stream.io import ordering, parquet
from flesim.stream.io.fields import FieldSettings, field_notes
from flesim.stream.io.formats import notes_of
from flesim.stream.io.tables import read_table, write_table
from flesim.stream.io.tracks import TYPES
from tests.support.user_tables import command

FORMATS_PAGE = (Path(__file__).parents[2] / "docs" / "formats.md").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def tracks_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("simulated") / "tracks.parquet"
    command("simulate", "central", "--events", 24, "--set", "simulation.yields.xi=8", "--out", path)
    return path


@pytest.fixture(scope="module")
def tracks(tracks_file):
    return flesim.read_tracks(tracks_file)


@pytest.fixture
def small_pieces(monkeypatch):
    for module, name, size in [
        (search, "PIECE_TRACKS", 1000),
        (search_file, "PIECE_TRACKS", 1000),
        (parquet, "CHUNK_ROWS", 700),
        (ordering, "SORT_ROWS", 2000),
    ]:
        monkeypatch.setattr(module, name, size)


def assert_equal(table, expected):
    assert table.column_names == expected.column_names
    for name in expected.column_names:
        np.testing.assert_array_equal(table[name].to_numpy().astype(expected[name].to_numpy().dtype), expected[name])


def test_candidates_point_at_their_tracks(tracks):
    found = flesim.find_lambdas(tracks)
    positive, negative = tracks.take(found["track_pos"]), tracks.take(found["track_neg"])
    assert positive["event"] == negative["event"] == found["event"]
    assert (positive["qp"].to_numpy() > 0).all() and (negative["qp"].to_numpy() < 0).all()
    signal = found["truth"].to_numpy() == "signal"
    assert signal.sum() > 50 and set(positive["mc_mother_pdg"].filter(signal).to_pylist()) == {3122}
    assert np.median(found["mass"].filter(signal)) == pytest.approx(1.1157, abs=5e-4)
    assert found["accepted"].to_numpy().all()


def test_the_standard_cuts_find_those_marked_standard(tracks):
    relaxed = flesim.find_lambdas(tracks)
    assert_equal(flesim.find_lambdas(tracks, "standard"), relaxed.filter(relaxed["standard"]))


def test_a_model_rejects_candidates_but_drops_none_and_never_sees_the_truth(tracks):
    scored = flesim.find_lambdas(tracks, model="default")
    assert scored["mass"] == flesim.find_lambdas(tracks)["mass"]
    assert 0 < scored["accepted"].to_numpy().sum() < len(scored) / 2
    blind = flesim.find_lambdas(tracks.drop_columns(["mc_pdg", "mc_mother", "mc_mother_pdg"]), model="default")
    assert_equal(blind, scored.drop_columns("truth"))


@pytest.mark.parametrize("dropped", [[], ["event"]], ids=["ready built", "from time"])
def test_neither_pieces_nor_threads_change_a_bit(tracks, dropped, request):
    table = tracks.drop_columns(dropped)
    whole = flesim.find_lambdas(table)
    request.getfixturevalue("small_pieces")
    assert_equal(flesim.find_lambdas(table), whole)
    assert_equal(flesim.find_lambdas(pa.concat_tables([table[:1234], table[1234:]]), threads=3), whole)
    assert_equal(flesim.find_lambdas(table, threads=0), whole)


def test_a_result_outlives_the_next_call(tracks):
    first = flesim.find_lambdas(tracks)
    copy = first.take(np.arange(len(first)))
    flesim.find_lambdas(tracks[3000:])
    assert_equal(first, copy)


def test_any_table_will_do_once_its_field_is_named(tracks):
    frame = tracks.to_pandas().astype(float).rename(columns=str.upper).iloc[:, ::-1]
    assert_equal(flesim.find_lambdas(frame, field_scale=1), flesim.find_lambdas(tracks))
    with pytest.raises(BadInput, match="Name it: field_tesla="):
        flesim.find_lambdas(frame.to_dict("series"))


def test_other_kinds_of_table_are_searched_and_written_or_else_refused(tracks, tmp_path):
    columns = {name: tracks[name].to_numpy() for name in tracks.column_names}
    frame = tracks.to_pandas()
    kinds = [columns, awkward.Array(columns), frame.to_records(index=False), frame[frame["z"] > 0]]
    for number, table in enumerate(kinds):
        assert_equal(flesim.find_lambdas(table, field_scale=1), flesim.find_lambdas(tracks))
        flesim.write_table(table, tmp_path / f"{number}.csv")
        assert flesim.read_tracks(tmp_path / f"{number}.csv").column_names == tracks.column_names
    by_event = awkward.unflatten(awkward.Array(columns), np.bincount(columns["event"]))
    for table in (object(), 3, [1, 2], np.zeros((2, 2)), by_event, awkward.Array([1.0])):
        with pytest.raises(BadInput):
            flesim.find_lambdas(table, field_scale=1)
    with pytest.raises(BadInput, match="table must be a table"):
        flesim.write_table(object(), tmp_path / "none.csv")


@pytest.mark.parametrize("dropped", [[], ["event"]], ids=["ready built", "from time"])
@pytest.mark.parametrize("threads", [2, 0])
def test_find_gives_rows_of_an_unsorted_file_larger_than_memory(tmp_path, tracks, small_pieces, dropped, threads):
    order = np.argsort(-tracks["event"].to_numpy() % 7, kind="stable")
    write_table(tmp_path / "t.parquet", tracks.drop_columns(dropped).take(order), field_notes(FieldSettings()))
    command("find", tmp_path / "t.parquet", "--model", "none", "--threads", threads, "--out", tmp_path / "c.parquet")
    found, expected = read_table(tmp_path / "c.parquet"), flesim.find_lambdas(tracks.drop_columns(dropped))
    for name in ("track_pos", "track_neg"):
        found = found.set_column(found.column_names.index(name), name, [order[found[name].to_numpy()]])
    assert_equal(found, expected)


@pytest.mark.parametrize("suffix", ["parquet", "csv", "root"])
def test_find_reads_and_writes_each_format(tmp_path, tracks, suffix, capsys):
    write_table(tmp_path / f"t.{suffix}", tracks, field_notes(FieldSettings()))
    command("find", tmp_path / f"t.{suffix}", "--out", tmp_path / f"c.{suffix}")
    found, expected = read_table(tmp_path / f"c.{suffix}"), flesim.find_lambdas(tracks, model="default")
    assert_equal(found, expected)
    assert notes_of(found.schema) == notes_of(expected.schema) == notes_of(tracks.schema) != {}
    assert f"Wrote {len(expected):,} lambda candidates" in capsys.readouterr().out


@pytest.mark.parametrize("dropped", [[], ["event"]], ids=["ready built", "from time"])
def test_no_tracks_give_an_empty_table_with_every_column(tmp_path, tracks, dropped):
    write_table(tmp_path / "t.csv", tracks.drop_columns(dropped)[:0])
    command("find", tmp_path / "t.csv", "--model", "none", "--field-tesla", 1, "--out", tmp_path / "c.parquet")
    for found in (read_table(tmp_path / "c.parquet"), flesim.find_lambdas(tracks.drop_columns(dropped)[:0])):
        assert_equal(found, flesim.find_lambdas(tracks)[:0])


@pytest.mark.parametrize("channel", ["lambda", "kshort", "xi"])
def test_a_threshold_applies_to_the_channel_that_is_searched(tmp_path, tracks_file, channel):
    command("find", tracks_file, "--channel", channel, "--set", "threshold=0", "--out", tmp_path / "all.parquet")
    accepted = read_table(tmp_path / "all.parquet")["accepted"].to_numpy()
    assert len(accepted) > 0 and accepted.all()


def test_a_threshold_without_a_model_is_refused(tmp_path, tracks_file):
    with pytest.raises(BadInput, match="needs a model"):
        command("find", tracks_file, "--model", "none", "--set", "threshold=0.5", "--out", tmp_path / "none.parquet")


def test_a_new_channel_is_one_row(tracks, monkeypatch):
    monkeypatch.setitem(CHANNELS, "narrow", replace(CHANNELS["kshort"], name="narrow", window=(0.48, 0.52), model=None))
    wide, narrow = (flesim.find_candidates(tracks, name)["mass"].to_numpy() for name in ("kshort", "narrow"))
    inside = set(wide[(wide > 0.48) & (wide < 0.52)])
    assert set(narrow) <= inside and len(narrow) > 0.99 * len(inside)  # the pair search only estimates a mass
    with pytest.raises(BadInput, match="no model is shipped for narrow"):
        flesim.find_candidates(tracks, "narrow", model="default")


def test_cascades_are_another_channel(tracks):
    found = flesim.find_candidates(tracks, "xi")
    from_xi = tracks.take(found["track_bachelor"])["mc_mother_pdg"].to_numpy() == 3312
    assert (np.abs(found["mass"].to_numpy()[from_xi] - CHANNELS["xi"].mass) < 0.005).sum() > 5


@pytest.mark.parametrize("dropped", [[], ["event"]], ids=["ready built", "from time"])
def test_broken_tracks_are_skipped_aloud_and_counted_once(tmp_path, tracks, small_pieces, dropped):
    row = np.arange(len(tracks))
    broken = tracks.drop_columns([*dropped, "tx", "c00"])
    broken = broken.append_column("tx", pa.array(tracks["tx"].to_numpy(), mask=row % 100 == 0))
    broken = broken.append_column("c00", [np.where(row % 100 == 1, -1, tracks["c00"])])
    message = f"^{np.count_nonzero(row % 100 < 2)} of {len(tracks):,} tracks were skipped"
    with pytest.warns(UserWarning, match=message):
        found = flesim.find_lambdas(broken)
    assert (found["track_pos"].to_numpy() % 100 > 1).all() and (found["track_neg"].to_numpy() % 100 > 1).all()
    write_table(tmp_path / "t.parquet", broken, field_notes(FieldSettings()))
    with pytest.warns(UserWarning, match=message):
        command("find", tmp_path / "t.parquet", "--out", tmp_path / "c.parquet")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"cuts": "tight"}, "'standard' or 'relaxed'"),
        ({"model": "best"}, "best"),
        ({"threads": -1}, "threads"),
        ({"field_tesla": 1, "field_scale": 1}, "name one field"),
        ({"field_tesla": 99}, "argument field_tesla"),
        ({"model": object()}, "model must be a name or a path"),
        ({"threads": "all"}, "threads"),
        ({"target": -44}, "target must be three numbers"),
    ],
)
def test_a_wrong_argument_is_named(tracks, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        flesim.find_lambdas(tracks, **arguments)


@pytest.mark.parametrize(("dropped", "cause"), [([], "does not record its magnetic field"), (["qp"], "column qp")])
def test_bad_input_is_one_line_and_status_2(tmp_path, tracks, dropped, cause):
    write_table(tmp_path / "t.parquet", tracks.drop_columns(dropped))
    words = [sys.executable, "-m", "flesim", "find", tmp_path / "t.parquet", "--out", tmp_path / "c.parquet"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and cause in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["t.parquet"]


def test_the_command_line_starts_without_the_slow_libraries():
    code = "import sys, flesim.cli; flesim.cli.build_app(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "pyarrow", "pydantic", "numba"} & set(loaded)


def documented_columns(heading):
    section = FORMATS_PAGE.split(f"\n## {heading}\n")[1].split("\n#")[0]
    return {
        name for cell in re.findall(r"^\| (`.*?) \|", section, re.MULTILINE) for name in cell.replace("`", "").split()
    }


def test_the_formats_page_lists_exactly_the_columns(tracks):
    assert documented_columns("Tracks table") == set(TYPES)
    assert documented_columns("Candidates table") == set(flesim.find_lambdas(tracks).column_names)
