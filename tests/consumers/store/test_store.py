import json
import resource
import threading
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from consumers.store import layout
from consumers.store.reading import kept_tables, read_kept
from consumers.store.settings import StoreSettings
from consumers.store.writing import Commit, Store
from stream.data.errors import BadInput, FlesimError
from stream.delivery.wire import encode_batch

ROWS = 100


@pytest.fixture
def folder(tmp_path):
    (tmp_path / layout.MANIFEST).write_text(json.dumps({"format_version": layout.FORMAT_VERSION}))
    return tmp_path


def opened(folder, **settings):
    return closing(Store(folder, StoreSettings(**{"min_free": 0} | settings)))


def commit(number):
    tracks = pa.record_batch({"event": number * ROWS + np.arange(ROWS)}, metadata={"field": "-1"})
    return Commit([encode_batch(tracks, "tracks"), encode_batch(tracks.slice(0, 1), "events")])


def events(folder):
    table = read_kept(folder)
    return table["event"].to_pylist() if table.num_rows else []


def test_a_finished_store_is_plain_parquet_with_its_notes(folder):
    with opened(folder, segment=4000) as store:
        for number in reversed(range(10)):
            store.commit(commit(number), b"")
        store.finish()
    assert layout.log_segments(folder) == []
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


def test_a_death_in_the_middle_of_a_conversion_makes_no_duplicate(folder):
    with opened(folder) as store:
        store.commit(commit(0), b"")
        log = layout.log_path(folder, 0).read_bytes()
        store.finish()
    layout.log_path(folder, 0).write_bytes(log)
    layout.parquet_path(folder, "events", 0).rename(folder / "kept/events/.cut.partial.parquet")
    assert events(folder) == list(range(100))
    with opened(folder) as store:
        store.finish()
    assert (events(folder), read_kept(folder, "events").num_rows) == (list(range(100)), 1)
    assert not list(folder.glob("kept/*/.*"))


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


def test_keep_bounds_the_disk_by_deleting_the_oldest(folder):
    with opened(folder, segment=1000, keep=10_000) as store:
        for number in range(30):
            store.commit(commit(number), b"")
        store.finish()
    assert 5_000 < sum(path.stat().st_size for path in layout.parquet_paths(folder)) <= 10_000
    assert events(folder)[-1] == 2999
    assert read_kept(folder, "events").num_rows * ROWS == len(events(folder))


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
    (folder / layout.MANIFEST).write_text('{"format_version": 2}')
    with pytest.raises(BadInput, match="has format 2"):
        read_kept(folder)
