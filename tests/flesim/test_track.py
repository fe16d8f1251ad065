import re
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import flesim
from flesim import track
from flesim.consumers.cbm.checks import hits as check
from flesim.stream.errors import BadInput
from flesim.stream.io import hit_pieces, ordering, parquet
from flesim.stream.io.formats import notes_of
from flesim.stream.io.tables import read_table
from tests.support.hit_tables import FIELD, as_stream, rows_of, sample, with_mothers
from tests.support.user_tables import changed, command, moved

pytestmark = pytest.mark.filterwarnings("error")
SUFFIXES = ["parquet", "csv", "root"]


@pytest.fixture(scope="module")
def hits(reference_data):
    return with_mothers(reference_data, sample(reference_data, 16))


@pytest.fixture(scope="module")
def tracks(hits):
    return flesim.find_tracks(hits, **FIELD)


@pytest.fixture
def small_pieces(monkeypatch):
    for module, name, size in [
        (track, "PIECE_HITS", 1500),
        (parquet, "CHUNK_ROWS", 900),
        (ordering, "SORT_ROWS", 4000),
    ]:
        monkeypatch.setattr(module, name, size)


def assert_same(table, expected):
    assert table.column_names == expected.column_names
    for name in expected.column_names:
        own, due = table[name].cast(expected[name].type, safe=False), expected[name]
        assert own.equals(due) or np.array_equal(own, due, equal_nan=True), name


def through_files(folder, hits, *options, verb="track", suffix="parquet"):
    source, out = folder / f"{verb}.hits.{suffix}", folder / f"{verb}.out.{suffix}"
    flesim.write_table(hits, source, tree="hits")
    command(verb, source, "--out", out, "--field-tesla", -1, *options)
    return (flesim.read_tracks if verb == "track" else read_table)(out)


def test_a_track_names_its_hits_in_order_of_z_and_starts_at_the_first(hits, tracks):
    z, event = hits["z"].to_numpy(), hits["event"].to_numpy()
    assert len(tracks) > 1000
    for own in tracks.select(["event", "z", "hits", "ndf"]).to_pylist():
        assert (np.diff(z[own["hits"]]) > 0).all() and set(event[own["hits"]]) == {own["event"]}
        assert own["z"] == pytest.approx(z[own["hits"][0]]) and own["ndf"] == 2 * len(own["hits"]) - 5
    assert notes_of(tracks.schema) == {"format": "1", "tesla": "-1.0", "hits": str(len(hits))}


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_each_format_gives_what_python_does(tmp_path, hits, tracks, suffix, small_pieces):
    filled = pa.table({name: hits[name].fill_null(False if name == "mc_primary" else 0) for name in hits.column_names})
    written = through_files(tmp_path, filled, "--threads", 2, suffix=suffix)
    assert_same(written, tracks)
    assert written["hits"].type == tracks["hits"].type and notes_of(written.schema) == notes_of(tracks.schema)
    assert_same(flesim.find_tracks(tmp_path / f"track.hits.{suffix}", **FIELD), tracks)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_empty_table_gives_an_empty_one(tmp_path, hits, tracks, suffix):
    assert through_files(tmp_path, hits[:0], suffix=suffix).column_names == tracks.column_names
    assert len(through_files(tmp_path, hits[:0], verb="find", suffix=suffix)) == 0


def test_rows_in_any_order_keep_their_own_numbers(tmp_path, hits, tracks, small_pieces):
    order = np.argsort(-hits["station"].to_numpy(), kind="stable")
    for found in (flesim.find_tracks(hits.take(order), **FIELD), through_files(tmp_path, hits.take(order))):
        assert sorted(order[rows].tolist() for rows in rows_of(found)) == sorted(rows_of(tracks))


def test_chunks_are_searched_where_they_lie(hits, tracks, monkeypatch):
    monkeypatch.setattr(hit_pieces, "LONG_CHUNK_ROWS", 1000)
    chunked = pa.Table.from_batches(hits.to_batches(7000))
    assert_same(flesim.find_tracks(chunked, **FIELD), tracks)
    parts = hit_pieces.pieces_in_memory(ordering.keyed(chunked, ""), 10**6, "")
    assert all(len(part.offsets) == 2 for part in parts if part.rows.table["x"].num_chunks > 1)


@pytest.mark.parametrize("apart_ns", [300, 12])
def test_a_stream_gives_the_same_bits_and_figures_however_it_is_cut(tmp_path, hits, apart_ns, request, capsys):
    stream = as_stream(hits, apart_ns)
    whole = flesim.find_tracks(stream, **FIELD)
    figures = flesim.tracking_figures(stream, whole)
    assert "event" not in whole.column_names and figures.efficiency["fast_primaries"] > 0.8
    request.getfixturevalue("small_pieces")
    assert_same(flesim.find_tracks(stream, **FIELD, threads=2), whole)
    assert_same(through_files(tmp_path, stream), whole)
    assert str(figures) in capsys.readouterr().out


def test_a_stream_is_searched_for_decays(hits):
    stream = as_stream(hits)
    for found in (flesim.find_lambdas(stream, **FIELD), flesim.find_lambdas(flesim.find_tracks(stream, **FIELD))):
        assert found["truth"].to_pylist().count("signal") > 5


def test_cluster_ids_count_only_as_equal_or_not(hits, tracks):
    for wide in (
        lambda ids: (ids.astype(np.int64) << 40) - 2**50,
        lambda ids: ids + (ids % 3) * np.int64(2**32) - 10**5,
        lambda ids: ids.astype(np.uint64) + 2**63,
    ):
        assert_same(flesim.find_tracks(changed(hits, front=wide, back=wide), **FIELD), tracks)


def test_times_are_optional_and_may_count_from_anywhere(hits, tracks):
    usual = changed(hits, var_time=lambda own: 0 * own + 3.5**2)
    assert_same(flesim.find_tracks(hits.drop_columns("var_time"), **FIELD), flesim.find_tracks(usual, **FIELD))
    later = flesim.find_tracks(changed(hits, time=lambda time: time.astype(float) + 1e9), **FIELD)
    assert np.allclose(later["time"].to_numpy() - 1e9, tracks["time"], atol=0.01)
    assert "time" not in flesim.find_tracks(hits.drop_columns("time"), **FIELD).column_names
    for none in (np.nan, -999):
        some = changed(hits, time=lambda time, none=none: np.where(np.arange(len(time)) % 5, time, none))
        assert len(flesim.find_tracks(some, **FIELD)) > 0.97 * len(tracks)
    with pytest.raises(BadInput, match="float32"):
        flesim.find_tracks(changed(hits, time=lambda time: time + np.float32(1e9)), **FIELD)


def test_bad_rows_are_skipped_and_counted(hits):
    row = np.arange(len(hits))
    spoilt = changed(
        hits, x=lambda x: np.where(row < 3, np.nan, x), station=lambda own: np.where(row == 9, 2**40, own.astype(int))
    )
    with pytest.warns(UserWarning, match=f"4 of {len(hits):,} hits were skipped"):
        assert not {0, 1, 2, 9} & set(pc.list_flatten(flesim.find_tracks(spoilt, **FIELD)["hits"]).to_pylist())


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_flagged_events_are_named_and_recorded(tmp_path, hits, suffix):
    hits = hits.drop_columns(["mc_pdg", "mc_mother", "mc_mother_pdg", "mc_primary"])
    large = np.flatnonzero(np.bincount(hits["event"]) > 2000).tolist()
    named = f"{len(large)} of 16 events were flagged.*event {', '.join(map(str, large))}$"
    with pytest.warns(UserWarning, match=named):
        found = flesim.find_tracks(hits, **FIELD, max_hits=2000)
    with pytest.warns(UserWarning, match=named):
        written = through_files(tmp_path, hits, "--set", "tracker.max_hits=2000", suffix=suffix)
    assert_same(written, found)
    flesim.write_table(found, tmp_path / f"again.{suffix}")
    for table in (found, written, flesim.read_tracks(tmp_path / f"again.{suffix}")):
        assert notes_of(table.schema)["flagged_events"] == "/".join(map(str, large))


def test_an_event_that_overfills_a_piece_is_flagged_and_not_held(tmp_path, hits, small_pieces, monkeypatch):
    monkeypatch.setattr(hit_pieces, "MOST_HITS", 8000)
    monkeypatch.setattr(check, "HEAD_HITS", 0)
    heaped = changed(hits, event=lambda event: np.where((event > 0) & (event < 15), 1, event))
    options = "--set", "tracker.max_hits=6000", "--set", "check_input=false"
    with pytest.warns(UserWarning, match="event 1$"):
        written, found = (
            through_files(tmp_path, heaped, *options),
            flesim.find_tracks(heaped, **FIELD, max_hits=6000, check_input=False),
        )
    assert_same(written, found)
    assert set(found["event"].to_pylist()) == {0, 15}


@pytest.mark.parametrize("place", [(0, 0, 0), (0.03, 0, -44.07)])
def test_find_on_hits_equals_track_and_then_find(tmp_path, hits, place, small_pieces):
    hits = moved(hits, place)
    direct = through_files(tmp_path, hits, "--threads", 2, verb="find")
    through_files(tmp_path, hits)
    command("find", tmp_path / "track.out.parquet", "--out", tmp_path / "second.parquet")
    assert_same(direct, read_table(tmp_path / "second.parquet"))
    assert_same(flesim.find_lambdas(hits, model="default", **FIELD), direct)
    assert direct["truth"].to_pylist().count("signal") > 5


def test_the_figures_come_from_the_particles_beside_the_hits(tmp_path, reference_data, capsys):
    hits, particles = sample(reference_data, 8), reference_data / "hits" / "minbias.particles.parquet"
    shutil.copy(particles, tmp_path / "track.particles.parquet")
    found = through_files(tmp_path, hits)
    printed = capsys.readouterr().out
    assert str(flesim.tracking_figures(hits, found, particles)) in printed and "Slow secondaries" in printed
    pq.write_table(pq.read_table(particles)[:50], tmp_path / "track.particles.parquet")
    with pytest.warns(UserWarning, match="lacks particles"):
        command("track", tmp_path / "track.hits.parquet", "--out", tmp_path / "b.parquet", "--field-tesla", -1)
    assert re.search(r"Fast +\d\d\.\d% found", capsys.readouterr().out)


def test_a_table_is_checked_once(hits, monkeypatch):
    own = hits.slice(0)
    flesim.find_tracks(own, **FIELD)
    monkeypatch.setattr(check, "check_hits", None)
    flesim.find_tracks(own, **FIELD)


def test_wrong_arguments_and_columns_are_named(hits, tracks):
    for call, message in [
        (lambda: flesim.find_tracks(hits, **FIELD, masss=1), "argument.*masss"),
        (lambda: flesim.find_tracks(hits.drop_columns("cov_xy"), **FIELD), "lacks the column cov_xy"),
        (lambda: flesim.find_lambdas(hits.drop_columns("back"), **FIELD), "hits table lacks the column back"),
        (lambda: flesim.find_lambdas(tracks, mass=1), "takes no argument mass"),
    ]:
        with pytest.raises(BadInput, match=message):
            call()
    assert not flesim.find_tracks(hits, **FIELD, mass=0.938)["c44"].equals(tracks["c44"])
