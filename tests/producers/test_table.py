import numpy as np
import pyarrow as pa
import pytest

from flesim.producers.table import TableStream
from flesim.stream.data.tracks import EVENTS, OVERLAP_PS, TRACKS
from flesim.stream.data.truth import TRACK_TRUTH
from flesim.stream.errors import BadInput
from flesim.stream.io import ordering, parquet, pieces
from flesim.stream.io.tables import write_table
from tests.support.files_samples import random_tracks
from tests.support.user_tables import simulated

TABLE = random_tracks(events=200)
SHUFFLED = TABLE.take(np.random.default_rng(1).permutation(len(TABLE)))


@pytest.fixture
def streamed(tmp_path, monkeypatch):
    """With every size made small, a table of a thousand rows is larger than memory."""
    monkeypatch.setattr(parquet, "CHUNK_ROWS", 70)
    monkeypatch.setattr(ordering, "SORT_ROWS", 200)
    monkeypatch.setattr(ordering, "SAMPLE_STEP", 10)

    def stream(table, collisions=None, tracks=100):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.parquet"
        write_table(path, table)
        source = TableStream(path, collisions, tracks)
        return source, [source.make(number) for number in range(source.slices)]

    return stream


def column(slices, batch, name):
    return np.concatenate([one.data[batch][name].to_numpy() for one in slices])


@pytest.mark.parametrize("table", [TABLE, SHUFFLED], ids=["sorted", "shuffled"])
def test_each_event_comes_once_and_whole(streamed, table):
    source, slices = streamed(table)
    expected = table.sort_by("event")
    assert len(slices) > 8 and sum(one.collisions for one in slices) == 200
    assert (slices[0].data["tracks"].schema, slices[0].data["events"].schema) == (TRACKS, EVENTS)
    sizes = column(slices, "events", "tracks")
    for name in ("event", "pv_z"):
        np.testing.assert_array_equal(np.repeat(column(slices, "events", name), sizes), expected[name])
    for name in ("x", "tof_m2"):
        np.testing.assert_array_equal(column(slices, "tracks", name), expected[name].to_numpy())
    assert len(sizes) == 200 and source.span > np.ptp(table["event"].to_numpy())


@pytest.mark.parametrize("table", [TABLE, SHUFFLED], ids=["sorted", "shuffled"])
def test_without_events_each_track_is_in_one_core_and_the_overlaps_are_full(streamed, table):
    _, slices = streamed(table.drop_columns("event"))
    times = np.sort(np.rint(TABLE["time"].to_numpy() * 1000))
    assert [one.core_stop_ps for one in slices[:-1]] == [one.core_start_ps for one in slices[1:]]
    assert slices[0].core_start_ps < times[0] and times[-1] < slices[-1].core_stop_ps
    assert sum(one.collisions for one in slices) == 200
    for one in slices:
        wanted = (one.core_start_ps - OVERLAP_PS <= times) & (times < one.core_stop_ps + OVERLAP_PS)
        assert list(one.data) == ["tracks"]
        np.testing.assert_array_equal(one.data["tracks"]["time"], times[wanted])


def test_slices_are_the_same_in_any_order(streamed):
    source, slices = streamed(SHUFFLED.drop_columns("tof_m2"))
    for number in (5, 5, 2, 7, 0):
        again = source.make(number)
        assert again.data["events"] == slices[number].data["events"] and again.truth == slices[number].truth


@pytest.mark.parametrize("dropped", ["time", "event"])
def test_a_stream_stops_at_the_collisions_asked_for(streamed, dropped):
    whole, _ = streamed(TABLE.drop_columns(dropped))
    for asked in (0, 1, whole.collisions(0), 77, 200, 1000):
        _, slices = streamed(TABLE.drop_columns(dropped), asked)
        rows = [
            row
            for one in slices
            for row, time in zip(*(one.data["tracks"][name].to_pylist() for name in ("x", "time")), strict=True)
            if one.core_start_ps <= time < one.core_stop_ps
        ]
        assert sum(one.collisions for one in slices) == min(asked, 200)
        assert sorted(rows) == np.flatnonzero(TABLE["event"].to_numpy() < 3 * asked - 4).tolist()


@pytest.mark.parametrize("dropped", ["time", "event"])
@pytest.mark.parametrize("asked", [1, 77, None])
def test_the_shift_between_replays_does_not_depend_on_the_size_of_slices(streamed, dropped, asked):
    (span,) = {streamed(TABLE.drop_columns(dropped), asked, tracks)[0].span for tracks in (30, 100, 5000)}
    rows = TABLE.filter(TABLE["event"].to_numpy() < 3 * (asked or 1000) - 4)
    assert span > np.ptp(rows["event"].to_numpy() if dropped == "time" else 1000 * rows["time"].to_numpy())


def test_mothers_become_unique_within_the_slice(streamed):
    _, (first, *_) = streamed(TABLE)
    truth, rows = first.truth["tracks"], TABLE[: len(first.truth["tracks"])]
    event, mother, renumbered = (values.to_numpy() for values in (rows["event"], rows["mc_mother"], truth["mc_mother"]))
    siblings = (event == event[:, None]) & (mother == mother[:, None]) & (mother >= 0)
    assert truth.schema == TRACK_TRUTH
    np.testing.assert_array_equal((renumbered == renumbered[:, None]) & (renumbered >= 0), siblings)
    assert streamed(TABLE.drop_columns(["mc_pdg", "mc_mother", "mc_mother_pdg"]))[1][0].truth == {}


def replaced(name, values):
    return TABLE.drop_columns(name).append_column(name, [values])


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (TABLE[:0], "holds no tracks"),
        (replaced("event", pa.array(range(len(TABLE)), mask=np.arange(len(TABLE)) == 99)), "row 99 .* has no event"),
        (replaced("time", np.full(len(TABLE), 1.7e18)).drop_columns("event"), "from the start of the run"),
        (replaced("time", np.zeros(len(TABLE))).drop_columns("event"), "more than 500 tracks have about the same time"),
        (replaced("event", TABLE["event"].to_numpy() % 300), "two primary vertices"),
    ],
)
def test_a_table_that_makes_no_stream_is_refused(streamed, monkeypatch, table, cause):
    monkeypatch.setattr(pieces, "MOST_TRACKS", 500)
    with pytest.raises(BadInput, match=cause):
        streamed(table)


@pytest.mark.parametrize("beam", ["rate=100kHz", "rate=10MHz", "rate=20MHz", "pile_up=false"])
def test_without_event_numbers_collisions_that_pile_up_are_counted_too(tmp_path, beam):
    table = simulated(4000, f"simulation.beam.{beam}", "simulation.centrality=[0.3, 0.8]")
    write_table(tmp_path / "t.parquet", table.drop_columns("event"))
    for asked, expected in ((None, pytest.approx(4000, rel=0.03)), (1001, 1001), (1, 1)):
        plans = [TableStream(tmp_path / "t.parquet", asked, tracks) for tracks in (1000, 30_000)]
        assert [sum(map(plan.collisions, range(plan.slices))) for plan in plans] == [expected] * 2
        assert plans[0].span == plans[1].span
        first = plans[0].make(0)
        assert first.data["tracks"]["time"][0].as_py() < first.core_stop_ps
