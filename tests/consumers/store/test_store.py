import resource
import subprocess
import sys
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from flesim.consumers.store import layout
from flesim.consumers.store.reading import iter_kept, kept_tables, read_kept, verified
from flesim.consumers.store.writing import Commit
from flesim.stream.delivery.wire import encode_batch
from flesim.stream.errors import BadInput, FlesimError
from tests.support.delivery_runs import CHECKOUT
from tests.support.store_runs import ROWS, begun, commit, events, opened

PARTS = ("rows", "deleted_rows")


@pytest.fixture
def folder(tmp_path):
    return begun(tmp_path)


def test_a_finished_store_is_plain_parquet_with_its_notes(folder):
    with opened(folder, segment=4000) as store:
        for number in reversed(range(10)):
            store.commit(commit(number), b"")
        store.finish()
    assert layout.log_paths(folder) == []
    assert kept_tables(folder) == ["events", "tracks"]
    assert events(folder) == sorted(pq.read_table(folder / "kept/tracks")["event"].to_pylist()) == list(range(1000))
    assert read_kept(folder).schema.metadata == {b"field": b"-1"}
    with pytest.raises(BadInput, match=r"stored no candidates.*events, tracks"):
        read_kept(folder, "candidates")


def test_slices_that_were_committed_out_of_order_are_put_in_order_without_a_copy(folder):
    rows = np.arange(60_000)
    tracks = pa.record_batch({"event": rows // 100, "row": rows})
    with opened(folder) as store:
        for start in (20_000, 0, 40_000):
            store.commit(Commit([encode_batch(tracks.slice(start, 20_000), "tracks")]), b"")
    kept = read_kept(folder)
    assert kept == pa.table(tracks)
    assert kept["row"].num_chunks == 3


@pytest.mark.parametrize("torn", [1, 300, 10**6])
def test_what_was_written_but_not_committed_is_never_read_and_is_cut_off(folder, torn):
    with opened(folder) as store:
        store.commit(commit(0), b"first")
    with layout.log_path(folder, 0).open("ab") as log:
        log.write(b"".join(commit(1).records)[:torn])
    assert events(folder) == list(range(100))
    with opened(folder) as store:
        assert store.state == b"first"
        store.commit(commit(1), b"second")
    assert events(folder) == list(range(200))


@pytest.mark.parametrize("indexed", [False, True])
def test_a_death_in_the_middle_of_a_conversion_makes_no_duplicate(folder, indexed):
    with opened(folder) as store:
        store.commit(commit(0), b"")
        (folder / "log again").hardlink_to(layout.log_path(folder, 0))
        store.finish()
    (folder / "log again").rename(layout.log_path(folder, 0))
    if not indexed:
        layout.index_path(folder, 0).unlink()
        layout.parquet_path(folder, "events", 0).rename(folder / "kept/events/.cut.partial.parquet")
    assert events(folder) == list(range(100))
    with opened(folder) as store:
        store.finish()
    assert (events(folder), read_kept(folder, "events").num_rows) == (list(range(100)), 1)
    assert not list(folder.glob("kept/*/.*")) and not layout.log_paths(folder)


def test_a_reader_of_a_live_store_sees_all_that_is_committed_and_whole_commits_only(folder):
    committed = 0

    def write():
        nonlocal committed
        with opened(folder, segment=4000) as store:
            for number in range(60):
                store.commit(commit(number), b"")
                committed += 1

    writer = threading.Thread(target=write)
    writer.start()
    while writer.is_alive():
        at_least, seen = committed, events(folder)
        assert seen == list(range(len(seen)))
        assert len(seen) % ROWS == 0 and len(seen) >= at_least * ROWS
    assert len(events(folder)) == 6000


@pytest.mark.filterwarnings("ignore:store.keep")
@pytest.mark.parametrize("keep", [None, 15_000])
def test_a_selector_in_another_process_that_converts_deletes_and_is_killed_raises_no_false_alarm(folder, keep):
    script = f"""
import time
from pathlib import Path
from tests.support.store_runs import commit, opened
with opened(Path({str(folder)!r}), segment=3000, keep={keep}) as store:
    for number in range(int(store.state or 0), 10**6):
        store.commit(commit(number), b"%d" % (number + 1))
        time.sleep(0.005)  # or it outruns its reader
"""

    def latest():
        seen, contents = events(folder), verified(folder, {})["store"]
        assert not seen or (seen == list(range(seen[0], seen[-1] + 1)) and (keep or seen[0] == 0))
        assert all(rows.get("tracks", 0) == ROWS * rows.get("events", 0) for rows in map(contents.get, PARTS))
        return sum(contents[part].get("events", 0) for part in PARTS)

    for _ in range(2):
        enough = latest() + 40
        with subprocess.Popen([sys.executable, "-c", script], cwd=CHECKOUT) as selector:
            try:
                while latest() < enough:
                    assert selector.poll() is None
            finally:
                selector.kill()
    assert events(folder)[-1] == ROWS * latest() - 1


def test_keep_bounds_the_disk_by_deleting_the_oldest_and_says_what_is_left(folder):
    for numbers in (range(20), range(20, 30)):
        with opened(folder, segment=1000, keep=10_000) as store:
            for number in numbers:
                store.commit(commit(number), b"")
            store.finish()
    size = sum(path.stat().st_size for path in layout.parquet_paths(folder))
    left = len(list(folder.glob("kept/events/*")))
    assert 5_000 < size <= 10_000
    assert len(list(folder.glob("index/*"))) == left + 1
    with pytest.warns(UserWarning, match=f"the oldest {(30 - left) * ROWS:,} tracks .*: {left * ROWS} are left"):
        assert events(folder) == list(range((30 - left) * ROWS, 3000))
    with pytest.warns(UserWarning, match=f"deleted the oldest {30 - left} events .*: {left} are left"):
        assert sum(map(len, iter_kept(folder, "events"))) == left
    assert verified(folder, {})["store"] == {
        "rows": {"tracks": left * ROWS, "events": left},
        "bytes": size,
        "deleted_rows": {"tracks": (30 - left) * ROWS, "events": 30 - left},
        "segments": 30,
        "deleted_segments": 30 - left,
    }
    layout.parquet_path(folder, "tracks", 30 - left).unlink()
    with pytest.raises(BadInput, match=f"{30 - left:08d}.parquet is missing"):
        read_kept(folder)


@pytest.mark.filterwarnings("ignore:store.keep")
def test_a_resume_with_keep_makes_room_and_a_death_while_deleting_leaves_nothing_behind(folder):
    with opened(folder, segment=1000) as store:
        for number in range(5):
            store.commit(commit(number), b"")
        store.finish()
    oldest = layout.parquet_path(folder, "tracks", 0)
    content = oldest.read_bytes()
    with opened(folder, keep=1):
        oldest.write_bytes(content)
    assert events(folder) == list(range(400, 500))
    with opened(folder):
        assert not oldest.exists()


def test_a_marker_that_a_power_cut_left_behind_hides_no_commit(folder):
    with opened(folder, segment=4000) as store:
        store.commit(commit(0), b"")
        marker = (folder / layout.COMMITTED).read_bytes()
        for number in range(1, 8):
            store.commit(commit(number), b"")
    (folder / layout.COMMITTED).write_bytes(marker)
    assert events(folder) == list(range(800))
    assert verified(folder, {})["store"]["rows"] == {"tracks": 800, "events": 8}


def test_a_write_that_fails_half_way_loses_nothing_committed(folder):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    large = Commit([encode_batch(pa.record_batch({"event": np.arange(2_000_000)}), "tracks")])
    with opened(folder) as store:
        store.commit(commit(0), b"first")
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000_000, limits[1]))
        try:
            with pytest.raises(FlesimError, match=r"cannot write in .*: File too large"):
                store.commit(large, b"second")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert events(folder) == list(range(100))
    with opened(folder, min_free=1e18) as store, pytest.raises(FlesimError, match="nearly full"):
        assert store.state == b"first"
        store.commit(commit(1), b"")


def test_one_selector_at_a_time(folder):
    with opened(folder), pytest.raises(BadInput, match="still going"):
        opened(folder)


def test_a_log_that_lost_committed_data_is_not_passed_over(folder):
    with opened(folder) as store:
        store.commit(commit(0), b"")
    layout.log_path(folder, 0).write_bytes(b"")
    with pytest.raises(BadInput, match="damaged"):
        read_kept(folder)
    with pytest.raises(BadInput, match="lost data"):
        opened(folder)


def test_kept_events_without_their_ledger_are_not_taken_up_as_a_new_run_s(folder):
    with opened(folder) as store:
        store.commit(commit(0), b"")
        store.finish()
    (folder / layout.DATABASE).unlink()
    with pytest.raises(BadInput, match="missing or older"):
        opened(folder)
    assert events(folder) == list(range(ROWS))


def test_another_format_or_no_run_is_named(folder):
    with pytest.raises(BadInput, match="not the folder of a run"):
        read_kept(folder / "elsewhere")
    (folder / layout.MANIFEST).write_text('{"format_version": 3}')
    with pytest.raises(BadInput, match="has format 3"):
        read_kept(folder)
