import json
import shutil
import subprocess
import sys
import threading
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import flesim
from flesim.consumers.store import layout
from flesim.consumers.store.writing import Commit
from flesim.stream.delivery.wire import encode_batch
from flesim.stream.errors import BadInput
from tests.support.delivery_runs import CHECKOUT
from tests.support.store_runs import ROWS, begun, commit, flip_bit, opened, runs_of_0_1_0

POOLS = []
"""A pool must outlive its buffers."""


@pytest.fixture
def folder(tmp_path):
    return begun(tmp_path / "run")


def write(folder, numbers, ending=None, **settings):
    with opened(folder, **{"segment": 4000} | settings) as store:
        for number in numbers:
            store.commit(commit(number), b"")
        if ending:
            store.finish()
            (folder / layout.SUMMARY).write_text(json.dumps({"status": ending}))


def events(tables):
    """Until the run ends, or has nothing more for now."""
    seen = []
    with suppress(TimeoutError):
        for table in tables:
            seen += table["event"].to_pylist()
    return seen


def test_each_row_comes_once_while_selectors_convert_are_killed_and_resume_and_readers_restart(folder, tmp_path):
    script = f"""
import time
from pathlib import Path
from tests.support.store_runs import commit, opened
with opened(Path({str(folder)!r}), segment=9000) as store:
    for number in range(int(store.state or 0), 10**6):
        store.commit(commit(number), b"%d" % (number + 1))
        time.sleep(0.02)
"""
    seen, bookmark = [], tmp_path / "reader.json"
    for _ in range(2):
        with subprocess.Popen([sys.executable, "-c", script], cwd=CHECKOUT) as selector:
            try:
                for _ in range(3):
                    enough = len(seen) + 7 * ROWS
                    with flesim.follow(folder, bookmark=bookmark, timeout=90) as follower:
                        while len(seen) < enough:
                            seen += next(follower)["event"].to_pylist()
            finally:
                selector.kill()
    write(folder, [], "complete")
    seen += events(flesim.follow(folder, bookmark=bookmark))
    assert seen == list(range(len(flesim.read_kept(folder))))
    assert events(flesim.follow(folder, bookmark=bookmark)) == []


def test_a_position_holds_wherever_in_a_segment_it_was_taken(folder):
    follower, positions = flesim.follow(folder), []
    with opened(folder, segment=6000) as store:
        for number in range(8):
            store.commit(commit(number), b"")
            table = next(follower)
            assert table["event"].to_pylist() == list(range(number * ROWS, (number + 1) * ROWS))
            assert table.schema.metadata == {b"field": b"-1"}
            positions.append(follower.position)
    for ending in (None, "complete"):
        write(folder, [], ending)
        for done, position in enumerate(positions, 1):
            assert events(flesim.follow(folder, after=position, timeout=0)) == list(range(done * ROWS, 8 * ROWS))
    assert events(follower) == []


def test_the_table_that_a_reader_failed_over_comes_again(folder, tmp_path):
    write(folder, range(9), "complete")
    with pytest.raises(ZeroDivisionError), flesim.follow(folder, bookmark=tmp_path / "place") as follower:
        done = len(next(follower))
        len(next(follower)) / 0
    assert events(flesim.follow(folder, bookmark=tmp_path / "place")) == list(range(done, 900))


def test_neither_a_torn_write_nor_a_marker_that_is_behind_misleads_it(folder):
    write(folder, [0], segment=1e6)
    follower, marker = flesim.follow(folder, timeout=90), (folder / layout.COMMITTED).read_bytes()
    assert len(next(follower)) == ROWS
    write(folder, [1], segment=1e6)
    (folder / layout.COMMITTED).write_bytes(marker)
    with layout.log_path(folder, 0).open("ab") as log:
        log.write(b"".join(commit(7).records))
    assert next(follower)["event"][0].as_py() == ROWS
    write(folder, [2], "complete", segment=1e6)
    assert events(follower) == list(range(200, 300))


def test_it_says_how_many_rows_store_keep_took_from_it_and_nothing_if_it_had_read_them(folder):
    write(folder, [0], segment=1e6)
    follower = flesim.follow(folder)
    next(follower)
    write(folder, [], "complete")
    (folder / layout.SUMMARY).unlink()
    write(folder, [1], "complete", keep=1)
    assert (next(follower)["event"][0].as_py(), follower.missed) == (ROWS, 0)
    write(folder, range(2, 7), "complete", keep=1, segment=1000)
    with pytest.warns(UserWarning, match="store.keep has deleted 400 tracks"):
        assert events(later := flesim.follow(folder, after=follower.position)) == list(range(600, 700))
    assert later.missed == 400


def test_an_interrupted_run_ends_it_unless_it_is_to_wait_for_the_resume(folder):
    write(folder, [0], "interrupted")
    assert len(list(flesim.follow(folder))) == 1
    follower = flesim.follow(folder, until="complete", timeout=90)
    next(follower)
    threading.Timer(0.3, write, [folder, [1], "complete"]).start()
    assert events(follower) == list(range(100, 200))


def test_a_farm_ends_with_its_last_partition_which_may_start_late(tmp_path):
    def late():
        write(begun(tmp_path / "partition-1", 1, 2), range(1, 10, 2), "complete")

    write(begun(tmp_path / "partition-0", 0, 2), range(0, 10, 2), "complete")
    follower = flesim.follow(tmp_path, timeout=90)
    threading.Timer(0.3, late).start()
    assert sorted(events(follower)) == list(range(1000))
    assert events(flesim.follow(tmp_path, after=follower.position)) == []


@pytest.mark.parametrize("name", ["complete", "killed"])
def test_a_folder_of_0_1_0_is_followed_to_its_end(tmp_path, name):
    run = runs_of_0_1_0(tmp_path) / name
    follower = flesim.follow(run)
    seen = next(follower)["event"].to_pylist() + events(flesim.follow(run, after=follower.position))
    assert sorted(seen) == flesim.read_kept(run)["event"].to_pylist()


def test_what_is_wrong_is_named(folder, tmp_path):
    write(folder, [0], segment=1e6)
    shutil.copytree(folder, tmp_path / "copy")
    write(tmp_path / "copy", [], "complete")
    write(folder, [1], segment=1e6)
    follower = flesim.follow(folder, timeout=0)
    assert len(events(follower)) == 200
    (tmp_path / "notes.txt").write_text("mine")
    for run, arguments, cause in [
        (tmp_path / "nowhere", {"timeout": 0}, "not the folder of a run"),
        (begun(tmp_path / "other"), {"after": follower.position}, "another run"),
        (tmp_path / "copy", {"after": follower.position}, "older copy"),
        (tmp_path / "copy", {"table": "trakcs"}, "stored no trakcs"),
        (folder, {"table": "events", "after": follower.position}, "in the table tracks"),
        (folder, {"bookmark": tmp_path / "notes.txt"}, "does not hold a position"),
        (folder, {"columns": ["pt"]}, "no column pt. It has: event"),
        (folder, {"columns": []}, "one or more names"),
        (folder, {"filter": pc.field("pt") > 1}, "does not fit .*pt"),
        (folder, {"filter": "pt > 1"}, "filter must be like"),
    ]:
        with pytest.raises(BadInput, match=cause):
            list(flesim.follow(run, **arguments))
    assert (tmp_path / "notes.txt").read_text() == "mine"
    flip_bit(layout.log_path(folder, 0))
    with pytest.raises(BadInput, match=r"00000000\.arrows is damaged"):
        next(flesim.follow(folder))


def test_columns_and_a_filter_and_the_memory_that_reading_takes(folder):
    event = np.random.default_rng(1).permutation(200_000)
    rows = pa.record_batch({"event": event, **{f"c{n}": event + 0.5 * n for n in range(20)}}, metadata={"a": "b"})
    with opened(folder, segment=1e6) as store:
        for start in range(0, len(rows), 10_000):
            store.commit(Commit([encode_batch(rows.slice(start, 10_000), "tracks")]), b"")
    write(folder, [], "complete")

    def peak(read):
        default = pa.default_memory_pool()
        POOLS.append(pool := pa.proxy_memory_pool(default))
        pa.set_memory_pool(pool)
        try:
            return read(), pool.max_memory() / rows.nbytes
        finally:
            pa.set_memory_pool(default)

    whole, share = peak(lambda: flesim.read_kept(folder))
    assert whole == pa.table(rows).sort_by("event") and whole.schema.metadata == {b"a": b"b"} and share < 1.25
    asked = {"columns": ["c4", "c2"], "filter": [("c0", "<", 1000)]}
    some, share = peak(lambda: flesim.read_kept(folder, **asked))
    assert some == whole.select(["c4", "c2"])[:1000] and some.schema.metadata == {b"a": b"b"} and share < 0.2
    assert pa.concat_tables(flesim.follow(folder, **asked)).sort_by("c2") == some
    count, share = peak(lambda: sum(map(len, flesim.follow(folder))))
    assert count == len(rows) and share < 0.2
    assert flesim.read_kept(folder, columns="c1", filter=pc.field("c0") < 0).shape == (0, 1)
