import numpy as np
import pyarrow as pa
import pytest

import flesim
from flesim import digis as finding
from flesim import track
from flesim.config import load_settings
from flesim.producers.cbm.export import simulate_tables
from flesim.stream.data.geometry import Target
from flesim.stream.errors import BadInput
from flesim.stream.io import ordering, parquet
from flesim.stream.io.formats import notes_of
from flesim.stream.io.tables import read_table
from tests.support.user_tables import command

pytestmark = pytest.mark.filterwarnings("error")
READ_OUT = ["time", "module", "channel", "charge"]


def simulated(collisions, *overrides, target=(0, 0, 0)):
    settings = load_settings("minbias", overrides)
    return simulate_tables("digis", settings.simulation, settings.field, 4, collisions, Target.at(target))[
        "digis"
    ].combine_chunks()


@pytest.fixture(scope="module")
def digis():
    return simulated(30)


@pytest.fixture(scope="module")
def hits(digis):
    return flesim.find_hits(digis)


@pytest.fixture(scope="module")
def tracks(digis):
    return flesim.find_tracks(digis)


@pytest.fixture
def small_pieces(monkeypatch):
    for module, name, size in [
        (finding, "PIECE_DIGIS", 20_000),
        (track, "PIECE_HITS", 15_000),
        (parquet, "CHUNK_ROWS", 9000),
        (ordering, "SORT_ROWS", 40_000),
    ]:
        monkeypatch.setattr(module, name, size)


def with_columns(table, **columns):
    for name, values in columns.items():
        table = table.set_column(table.column_names.index(name), name, pa.array(values))
    return table


def assert_same(table, expected):
    assert table.column_names == expected.column_names
    for name in expected.column_names:
        own, due = table[name].cast(expected[name].type, safe=False), expected[name]
        assert own.equals(due) or np.array_equal(own, due, equal_nan=True), name


def width(values):
    return np.ptp(np.quantile(values, [0.25, 0.75])) / 1.349


def test_hits_lie_where_the_particles_crossed_within_their_errors(digis, hits):
    real, keys = hits.filter(hits["mc_particle"].to_numpy() >= 0), ["mc_event", "mc_particle", "module"]
    crossings = digis.filter(digis["mc_particle"].to_numpy() >= 0).group_by(keys).aggregate([])
    assert len(real.group_by(keys).aggregate([])) > 0.92 * len(crossings) > 10_000
    assert len(real) < 1.01 * len(real.group_by(keys).aggregate([]))
    assert 0.2 < 1 - len(real) / len(hits) < 0.5
    for axis, widest_cm in (("x", 10.3e-4), ("y", 110e-4)):
        residual = real[axis].to_numpy() - real[f"mc_{axis}"].to_numpy()
        assert width(residual) < widest_cm and abs(np.median(residual)) < widest_cm / 15
        pull = residual / np.sqrt(real[f"var_{axis}"].to_numpy())
        assert width(pull) == pytest.approx(1, abs=0.12) and np.mean(abs(pull) > 5) < 0.01
    assert np.median(real["front_charge"]) == pytest.approx(25_000, rel=0.15)


def test_a_hit_names_its_clusters_first_digis_and_does_not_depend_on_truth(digis, hits):
    for side in ("front", "back"):
        first = digis.take(hits[side])
        assert first["module"].equals(hits["module"])
        assert ((first["channel"].to_numpy() >= 1024) == (side == "back")).all()
    bare = flesim.find_hits(digis.select(READ_OUT).append_column("event", [np.arange(len(digis))]))
    assert_same(bare, hits.drop_columns([name for name in hits.column_names if name.startswith("mc_")]))


def test_a_hit_is_a_particle_s_if_it_leads_both_clusters():
    def particles(back):
        columns = {"time": [0.0] * 4, "module": [0] * 4, "channel": [5, 6, 7, 1030], "charge": [6, 9, 6, 9]}
        truth = {"mc_particle": [1, 2, 1, back[1]], "mc_event": [0, 0, 0, back[0]]}
        return flesim.find_hits(columns | truth, 0)["mc_particle"].to_pylist()

    assert [particles(back) for back in ((0, 1), (0, 2), (1, 1), (-1, -1))] == [[1], [-1], [-1], [-1]]


def test_pieces_threads_and_the_rows_order_change_no_hit(digis, hits, small_pieces):
    order = np.random.default_rng(1).permutation(len(digis))
    found = flesim.find_hits(digis.take(order), threads=2)
    assert_same(with_columns(found, **{side: order[found[side].to_numpy()] for side in ("front", "back")}), hits)


def test_a_stream_may_last_longer_than_a_digi_s_clock(digis):
    start = digis[:3000]
    late = with_columns(start, time=start["time"].to_numpy() + 3.125 * 2**40)
    once, twice = flesim.find_hits(start), flesim.find_hits(pa.concat_tables([start, late]))
    assert len(once) > 100 and twice["x"].to_pylist() == 2 * once["x"].to_pylist()
    np.testing.assert_array_equal(twice["time"][len(once) :], once["time"].to_numpy() + 3.125 * 2**40)
    np.testing.assert_array_equal(twice["back"][len(once) :], once["back"].to_numpy() + len(start))


def test_the_tracks_of_digis_are_those_of_their_hits(hits, tracks):
    assert_same(tracks, flesim.find_tracks(hits))
    figures = flesim.tracking_figures(hits, tracks)
    assert figures.efficiency["fast_primaries"] > 0.9 and figures.ghosts < 0.1 and figures.momentum_resolution < 0.025


@pytest.mark.parametrize("suffix", ["parquet", "csv", "root"])
def test_a_file_in_any_order_gives_the_same_tracks(tmp_path, digis, tracks, small_pieces, suffix, capsys):
    source, out = tmp_path / f"digis.{suffix}", tmp_path / "tracks.parquet"
    flesim.write_table(digis.take(np.random.default_rng(2).permutation(len(digis))), source, tree="digis")
    command("track", source, "--out", out, "--threads", 2)
    assert_same(flesim.read_tracks(out), tracks)
    said = capsys.readouterr().out
    assert f"hits of {len(digis):,} digis" in said and "Fast primaries" in said


def test_find_gives_the_same_candidates_from_a_file_as_from_memory(tmp_path, digis, hits, small_pieces):
    flesim.write_table(digis, source := tmp_path / "digis.parquet")
    command("find", source, "--out", tmp_path / "out.parquet", "--model", "none")
    found = flesim.find_lambdas(source)
    assert len(found) > 10 and "truth" in found.column_names
    assert_same(read_table(tmp_path / "out.parquet"), found)


def test_the_layout_the_front_end_and_the_target_come_from_settings_and_notes():
    stations = (25, 35, 45, 55, 70, 85)
    own = f"simulation.detector.stations_cm={list(stations)}", "simulation.detector.front_end.threshold_e=5000"
    digis = simulated(10, *own, target=(0, 0, -44))
    hits = flesim.find_hits(digis, stations_cm=stations, threshold_e=5000)
    assert np.abs(hits["z"].to_numpy() + 44 - np.take(stations, hits["station"])).max() < 0.51
    assert hits["front_charge"].to_numpy().min() == pytest.approx(5000 + 75_000 / 64)
    tracks = flesim.find_tracks(digis, stations_cm=stations, threshold_e=5000, mass=0.2)
    assert flesim.tracking_figures(hits, tracks).efficiency["fast_primaries"] > 0.85
    assert flesim.find_hits(digis, target=(0, 0, 0))["z"].to_numpy().min() == 29.5
    with pytest.raises(BadInput, match="module numbers the sensors"):
        flesim.find_tracks(digis)
    with pytest.raises(BadInput, match="stations_cm"):
        flesim.find_hits(digis, stations_cm=(30, 20, 40))


def test_bad_rows_are_skipped_and_counted(tmp_path, digis, hits):
    bad = {
        "time": [np.nan, None, np.inf, 1e300, *[digis["time"][500].as_py()] * 8],
        "module": [0, 0, 0, 0, -1, 5000, None, 0, 0, 0, 0, 0],
        "channel": [0, 0, 0, 0, 0, 0, 0, 2048, -1, 0, 0, 0],
        "charge": [0, 0, 0, 0, 0, 0, 0, 0, 0, 32, -1, None],
    }
    bare = digis.select(READ_OUT)
    spoilt = pa.concat_tables([bare, pa.table(bad, schema=bare.schema), bare[700:703]])
    with pytest.warns(UserWarning, match="digis were skipped") as warned:
        found = flesim.find_hits(spoilt)
    assert [str(note.message).split(" of ")[0] for note in warned] == ["12", "3"]
    assert_same(found, hits.select(found.column_names))
    flesim.write_table(spoilt, tmp_path / "digis.csv")
    with pytest.warns(UserWarning, match="digis were skipped") as warned:
        command("track", tmp_path / "digis.csv", "--out", tmp_path / "tracks.parquet")
    assert str(warned[0].message).startswith(f"12 of {len(spoilt):,} digis")


def test_crowded_sensors_are_reported_and_noted(digis, hits):
    with pytest.warns(UserWarning, match="more clusters than hit_finder.max_clusters") as warned:
        found = flesim.find_hits(digis, max_clusters=10)
    assert len(found) < len(hits)
    assert str(warned[0].message).startswith(f"{int(notes_of(found.schema)['flagged_digis']):,} of ")


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("time", lambda time: time * 1e3, "seem to be in ps"),
        ("time", lambda time: time * 1e-3, "seem to be in µs"),
        ("time", lambda time: time * 1e-9, "seem to be in s"),
        ("time", lambda time: time / 3.125, "seem to be in ticks"),
        ("time", lambda time: time * np.nan, "no usable time"),
        ("module", lambda module: module + 0x10008002, "not its address"),
        ("channel", lambda channel: channel + 2048, "no channel from 0 to 2047"),
        ("channel", lambda channel: channel % 1024, "all on the front"),
        ("charge", lambda charge: 4000 + 2343.75 * charge, "not in electrons"),
    ],
)
def test_an_implausible_table_is_refused_with_the_cause(tmp_path, digis, name, change, cause):
    wrong = with_columns(digis.select(READ_OUT), **{name: change(digis[name].to_numpy())})
    with pytest.raises(BadInput, match=cause):
        flesim.find_hits(wrong)
    flesim.write_table(wrong, tmp_path / "digis.parquet")
    with pytest.raises(BadInput, match=cause):
        command("track", tmp_path / "digis.parquet", "--out", tmp_path / "tracks.parquet")


def test_shifted_or_rounded_times_and_few_or_no_digis_pass(digis, hits):
    time = digis["time"].to_numpy()
    for own in (time - 1e6 + 1, time.round(1)):
        assert flesim.find_hits(with_columns(digis, time=own))["x"].equals(hits["x"])
    for few in (digis[:0], digis[:5]):
        assert flesim.find_hits(few).schema == hits.schema
        assert len(flesim.find_tracks(few)) == len(flesim.find_lambdas(few)) == 0
    with pytest.raises(BadInput, match="lacks the column charge"):
        flesim.find_tracks(digis.drop_columns("charge"))
