"""docs/protocol.md is enough to write a worker from."""

import re
import subprocess
import sys

import pytest

from flesim.consumers.store.reading import read_kept
from flesim.launch.control import change_run
from flesim.launch.launcher import Launch
from flesim.stream.data import digis, hits, stored_events, tracks, truth, wall
from tests.support.delivery_runs import CHECKOUT, PATIENCE_S, assert_balanced, counting, flows, until


def test_a_worker_that_does_not_import_flesim_has_its_results_committed_in_each_epoch(tmp_path):
    settings = counting(tmp_path, "until_stopped=true", "load.rate=4kHz", "delivery.silence=3", "slice_s=0.05")
    with Launch(settings, tmp_path / "run") as launch:
        folder = launch.folder
        until(folder.status, launch)
        until((folder.path / "contact.json").exists, launch)
        worker = subprocess.Popen([sys.executable, "-I", CHECKOUT / "tests/support/foreign_worker.py", folder.path])
        try:
            until(lambda: 0 in epochs_stored(folder), launch)
            change_run(folder.path, {"modulus": 5}, [], None, None)
            until(lambda: 1 in epochs_stored(folder), launch)
            flows(folder, launch)
            launch.stop()
            summary = launch.wait().summary()
            assert worker.wait(PATIENCE_S) == 0
        finally:
            worker.kill()
    assert_balanced(summary)
    sizes = read_kept(folder.path, "sizes").to_pydict()
    assert len(set(sizes["slice"])) == len(sizes["slice"]) and set(sizes["rows"]) == {400}
    by_flesim = summary["slices"]["processed"] - len(sizes["slice"])
    assert sum(summary["remainders"]) == 100 * by_flesim + sum(sizes["rows"])
    assert summary["slices"]["quarantined"] == 0


def epochs_stored(folder):
    try:
        return set(read_kept(folder.path, "sizes").to_pydict().get("epoch", ()))
    except ValueError as error:
        assert "stored no sizes" in str(error)
        return set()


@pytest.mark.parametrize(
    ("name", "schema"),
    [
        *{"tracks": tracks.TRACKS, "events": tracks.EVENTS, "hits": hits.HITS, "digis": digis.DIGIS}.items(),
        *{"digi_clock": digis.DIGI_CLOCK, "wall_hits": wall.WALL_HITS, "start_times": wall.START_TIMES}.items(),
        *{"collisions": truth.COLLISIONS, "decays": truth.DECAYS, "tracks": truth.TRACK_TRUTH}.items(),
        *{"stored_events": stored_events.STORED_EVENTS, "hits": truth.OWNERS}.items(),
    ],
)
def test_the_page_has_each_table_s_columns_in_order(name, schema):
    page = (CHECKOUT / "docs" / "protocol.md").read_text(encoding="utf-8").partition("### CBM's slices")[2]
    cells = re.findall(rf"^\|[^|]*\| `{name}`[^|]*\|(.*)$", page, re.MULTILINE)
    listed = [" ".join(re.findall(r"`([^`]+)`", cell)).split() for cell in cells]
    assert schema.names in [names[: len(schema)] for names in listed]
