"""Folders that flesim 0.1.0 wrote. The expected values are what its own read_kept gave."""

import shutil

import pytest

from flesim.consumers.store.layout import Damaged
from flesim.consumers.store.reading import read_kept, verified
from flesim.stream.errors import BadInput
from tests.support.store_runs import flip_bit, opened, remove, runs_of_0_1_0, truncate, zero_block

ROWS_AND_SUM_OF_EVENTS = {
    "complete": {"events": (21, 173782483), "candidates": (23, 198484045), "tracks": (259, 2088673589)},
    "killed": {"events": (23, 220306575), "candidates": (25, 245008137), "tracks": (272, 2394475398)},
}


@pytest.fixture
def runs(tmp_path):
    return runs_of_0_1_0(tmp_path)


@pytest.fixture(params=list(ROWS_AND_SUM_OF_EVENTS))
def folder(runs, request):
    return runs / request.param


def assert_whole(folder):
    for table, expected in ROWS_AND_SUM_OF_EVENTS[folder.name].items():
        events = read_kept(folder, table)["event"].to_pylist()
        assert (len(events), sum(events)) == expected


def assert_refused(folder, table, cause):
    for read in (lambda: read_kept(folder, table), lambda: verified(folder, {})):
        with pytest.raises(Damaged, match=cause):
            read()


@pytest.mark.filterwarnings("error")
def test_they_open_whole_and_are_never_written_to(folder):
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert_whole(folder)
    rows = {table: rows for table, (rows, _) in ROWS_AND_SUM_OF_EVENTS[folder.name].items()}
    assert verified(folder, {})["store"]["rows"] == rows
    with pytest.raises(BadInput, match="finish it with the flesim that began it"):
        opened(folder)
    assert before == {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("table", ["events", "candidates", "tracks"])
@pytest.mark.parametrize("name", ["00000000.parquet", "00000001.parquet", ""])
def test_the_ledger_s_counts_show_a_missing_file(folder, table, name):
    remove(folder / "kept" / table / name)
    assert_refused(folder, table, f"{table}/{name}.* is missing")


@pytest.mark.parametrize("harm", [zero_block, truncate])
def test_a_zeroed_block_or_a_short_file_is_named(folder, harm):
    harm(folder / "kept/tracks/00000000.parquet")
    assert_refused(folder, "tracks", "tracks/00000000.parquet")


@pytest.mark.parametrize(
    ("name", "cause"), [("00000001", "tracks belongs elsewhere"), ("00000002", "2.parquet is not")]
)
def test_a_duplicate_is_refused(folder, name, cause):
    shutil.copy(folder / "kept/tracks/00000000.parquet", folder / f"kept/tracks/{name}.parquet")
    assert_refused(folder, "tracks", cause)


def test_a_whole_segment_that_is_missing_is_named(folder):
    for path in folder.glob("kept/*/00000000.parquet"):
        path.unlink()
    assert_refused(folder, "events", "00000000.parquet is missing")


@pytest.mark.parametrize("harm", [remove, truncate, zero_block])
def test_a_killed_run_s_log_is_missed(runs, harm):
    harm(runs / "killed/log/00000002.arrows")
    assert_refused(runs / "killed", "events", "log/00000002.arrows")


@pytest.mark.parametrize("name", ["complete/log", "complete/ledger.sqlite", "killed/ledger.sqlite-wal"])
def test_without_the_marker_or_the_ledger_everything_is_read_and_the_loss_is_told(runs, name):
    remove(runs / name)
    assert_whole((runs / name).parent)
    with pytest.raises(Damaged, match=r"log/committed|ledger\.sqlite"):
        verified((runs / name).parent, {})


def test_totals_that_differ_from_the_ledger_s_are_named(runs):
    flip_bit(runs / "complete/totals.msgpack")
    with pytest.raises(Damaged, match=r"totals\.msgpack is damaged"):
        verified(runs / "complete", {})


def test_what_keep_deleted_is_no_damage(runs):
    folder = runs / "complete"
    settings = (folder / "settings.toml").read_text()
    (folder / "settings.toml").write_text(settings.replace("[store]", "[store]\nkeep = 20000.0"))
    for path in folder.glob("kept/*/00000000.parquet"):
        path.unlink()
    with pytest.warns(UserWarning, match="deleted the oldest 15 events .*: 6 are left"):
        assert len(read_kept(folder, "events")) == 6
    remove(folder / "kept/events/00000001.parquet")
    assert_refused(folder, "events", "events/00000001.parquet is missing")
