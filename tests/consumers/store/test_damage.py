"""Whatever happens to a file, a reader gets all that was stored, or an error that names the file."""

import json
import re
import shutil
import sqlite3
from contextlib import closing

import pytest

from flesim.consumers.store import layout
from flesim.consumers.store.layout import Damaged
from flesim.consumers.store.reading import concluded, iter_kept, read_kept, verified
from flesim.stream.errors import BadInput
from flesim.stream.io.parquet import ParquetFile
from tests.support.store_runs import begun, commit, empty, events, flip_bit, opened, remove, truncate, zero_block

EVERYTHING = list(range(700))
HARM = [remove, zero_block, flip_bit, truncate, empty]
DATA = ["kept/tracks/00000000.parquet", "kept/tracks/00000001.parquet", "index/00000001.msgpack"]
LOGS = ["log/00000002.arrows", "log/00000003.arrows"]


def killed(folder, scratch):
    """Two segments in Parquet, one closed in the log and one open, and the ledger with its write-ahead log."""
    with opened(begun(scratch), segment=20_000) as store:
        for number in range(7):
            if number == 5:
                (scratch / "closed").hardlink_to(layout.log_path(scratch, 2))
            store.commit(commit(number, columns=16), b"state" * 2000)
        store._archive.check(most_waiting=0)
        shutil.copytree(scratch, folder)
    (folder / "closed").rename(layout.log_path(folder, 2))
    for path in folder.glob("[ki]*/**/00000002.*"):
        path.unlink()
    return folder


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Two runs that stored the same."""
    return [killed(tmp_path_factory.mktemp("run") / "run", tmp_path_factory.mktemp("live")) for _ in range(2)]


@pytest.fixture
def folder(runs, tmp_path):
    return shutil.copytree(runs[0], tmp_path / "run")


def finished(folder):
    with opened(folder) as store:
        store.finish()
    (folder / layout.SUMMARY).write_text(
        json.dumps(dict(zip(("checksums", "store"), concluded(folder, {}), strict=True)))
    )
    return folder


def assert_refused(folder, name):
    for read in (read_kept, lambda folder: list(iter_kept(folder)), lambda folder: verified(folder, {})):
        with pytest.raises(Damaged, match=re.escape(name)):
            read(folder)


def test_the_run_is_whole_to_begin_with_and_reading_changes_nothing(folder):
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert {folder / name for name in (*DATA, *LOGS, "ledger.sqlite-wal")} < set(before)
    assert events(folder) == EVERYTHING
    assert verified(folder, {})["store"]["rows"] == {"tracks": 700, "events": 7}
    assert before == {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert events(finished(folder)) == EVERYTHING


@pytest.mark.parametrize("harm", HARM)
@pytest.mark.parametrize("name", DATA + LOGS)
def test_a_harmed_file_is_named(folder, name, harm):
    harm(folder / name)
    assert_refused(folder, name)


@pytest.mark.parametrize("name", ["kept", "kept/tracks", "index", "log"])
def test_a_missing_folder_is_named(folder, name):
    remove(folder / name)
    assert_refused(folder, f"{name}/")


@pytest.mark.parametrize("name", DATA + LOGS)
def test_the_same_file_of_another_run_is_refused_if_it_differs(folder, runs, name):
    shutil.copy(runs[1] / name, folder / name)
    if (runs[0] / name).read_bytes() == (runs[1] / name).read_bytes():
        assert events(folder) == EVERYTHING
    else:
        assert_refused(folder, name)


def test_files_that_changed_places_are_refused(folder):
    first, second = (folder / f"kept/events/0000000{segment}.parquet" for segment in (0, 1))
    contents = first.read_bytes(), second.read_bytes()
    first.write_bytes(contents[1])
    second.write_bytes(contents[0])
    with pytest.raises(Damaged, match=r"events/00000000\.parquet is damaged, or belongs elsewhere"):
        read_kept(folder, "events")


@pytest.mark.parametrize(
    "name",
    [
        "kept/tracks/00000009.parquet",
        "kept/tracks/00000001 (copy).parquet",
        "kept/tracks/1.parquet",
        "log/00000004.arrows",
    ],
)
def test_a_file_that_the_run_did_not_write_is_refused(folder, name):
    shutil.copy(folder / DATA[1], folder / name)
    assert_refused(folder, name)


def test_a_table_that_a_segment_never_had_is_refused_and_a_file_manager_s_litter_is_not(folder):
    for name in (".DS_Store", "._00000000.parquet", "notes.txt"):
        (folder / "kept/tracks" / name).write_text("litter")
    assert events(folder) == EVERYTHING
    shutil.copytree(folder / "kept/events", folder / "kept/candidates")
    with pytest.raises(Damaged, match=r"candidates/00000000\.parquet is not among"):
        read_kept(folder, "candidates")


def test_a_table_that_is_whole_is_read_though_another_is_not(folder):
    remove(folder / "kept/tracks")
    assert read_kept(folder, "events")["event"].to_pylist() == EVERYTHING[::100]


@pytest.mark.parametrize("harm", [remove, zero_block, truncate, empty])
@pytest.mark.parametrize("name", ["log/committed", "ledger.sqlite"])
def test_the_marker_and_the_ledger_each_stand_in_for_the_other_and_the_harm_is_still_told(folder, name, harm):
    harm(finished(folder) / name)
    assert events(folder) == EVERYTHING
    with pytest.raises(Damaged, match=name):
        verified(folder, {})
    remove(folder / ({"log/committed", "ledger.sqlite"} - {name}).pop())
    assert_refused(folder, name)


@pytest.mark.parametrize("harm", [remove, zero_block])
def test_a_killed_run_s_ledger_without_its_latest_commits_is_told_and_not_resumed(folder, harm):
    harm(folder / "ledger.sqlite-wal")
    assert events(folder) == EVERYTHING
    for use in (lambda folder: verified(folder, {}), opened):
        with pytest.raises(Damaged, match=r"ledger\.sqlite"):
            use(folder)


def test_counts_that_changed_inside_the_ledger_are_not_resumed_from(folder):
    with closing(sqlite3.connect(folder / layout.DATABASE)) as database, database:
        (record,) = database.execute("select record from checkpoint").fetchone()
        database.execute("update checkpoint set record = ?", (record.replace(b"state", b"stale", 1),))
    with pytest.raises(Damaged, match=r"ledger\.sqlite is damaged"):
        opened(folder)


@pytest.mark.parametrize(("name", "harm"), [(DATA[0], remove), (DATA[2], remove), *((log, flip_bit) for log in LOGS)])
def test_a_resume_does_not_pass_over_a_lost_file_or_turn_a_damaged_log_into_parquet(folder, name, harm):
    harm(folder / name)
    with pytest.raises(Damaged, match=name):
        opened(folder)


def test_a_run_whose_oldest_file_is_lost_goes_on_once_keep_has_deleted_that_segment(folder):
    remove(folder / DATA[0])
    with opened(folder, keep=35_000) as store:
        store.finish()
    assert verified(folder, {})["store"]["deleted_rows"] == {"tracks": 600, "events": 6}


def test_a_kept_file_has_page_checksums_for_those_who_open_it_alone(folder):
    flip_bit(folder / DATA[0])
    with pytest.raises(BadInput, match="damaged Parquet file"):
        ParquetFile(folder / DATA[0]).whole({})


def test_a_log_that_is_damaged_under_a_live_run_stops_it(tmp_path):
    with opened(begun(tmp_path)) as store, pytest.raises(Damaged, match=r"00000000\.arrows"):
        store.commit(commit(0, columns=16), b"")
        zero_block(layout.log_path(tmp_path, 0))
        store.finish()
    assert not layout.parquet_paths(tmp_path)


def test_a_copy_that_was_begun_before_the_run_ended_is_not_taken_for_the_whole(folder, tmp_path):
    early = shutil.copytree(folder, tmp_path / "copy")
    shutil.copy(finished(folder) / layout.SUMMARY, early)
    assert_refused(early, "older than summary.json")


class TestFarm:
    @pytest.fixture
    def farm(self, tmp_path):
        for index in range(3):
            with opened(begun(tmp_path / f"partition-{index}", index, 3)) as store:
                store.commit(commit(index), b"")
        assert events(tmp_path) == list(range(300))
        return tmp_path

    @pytest.mark.parametrize("name", ["partition-0", "partition-2", "partition-1/run.json"])
    def test_a_missing_partition_is_named(self, farm, name):
        remove(farm / name)
        with pytest.raises(Damaged, match=f"{name[:11]} is missing"):
            read_kept(farm)

    def test_a_second_copy_of_a_partition_is_named(self, farm):
        shutil.copytree(farm / "partition-1", farm / "partition-1.old")
        with pytest.raises(Damaged, match=r"partition-1\.old is a second copy"):
            read_kept(farm)

    def test_a_partition_of_another_run_is_named(self, farm):
        begun(farm / "partition-2", 2, 3, seed=2).joinpath(layout.DATABASE).unlink()
        remove(farm / "partition-2/log")
        with pytest.raises(BadInput, match="partition-2 are not partitions of one run: seed"):
            read_kept(farm)

    def test_a_farm_that_is_starting_is_empty(self, tmp_path):
        with opened(begun(tmp_path / "partition-1", 1, 3)):
            assert events(tmp_path) == []
