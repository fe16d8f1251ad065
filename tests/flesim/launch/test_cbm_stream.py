"""The promises of delivery, with the real simulation and chain."""

import os
import signal
import time
from collections import Counter
from contextlib import suppress

import psutil
import pytest

from flesim.config import load_settings
from flesim.consumers.store.reading import read_kept
from flesim.launch.launcher import Launch, run
from flesim.stream.delivery import inbox
from tests.support.delivery_runs import assert_balanced, flows, until
from tests.support.menu_streams import stream

SMALL = ["events=2500", "simulation.slice_length=5us", "finder.max_tracks=600", "load.rate=max", "report=false"]


def run_counting_threads(settings, out):
    threads = Counter()
    with Launch(settings, out) as launch:
        while launch.poll():
            for child in launch.children[1:]:
                with suppress(psutil.NoSuchProcess):
                    role = child.process.role
                    threads[role] = max(threads[role], psutil.Process(child.process.pid).num_threads())
            time.sleep(0.02)
    return launch.folder, threads


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "16")
        return run_counting_threads(load_settings(None, SMALL), tmp_path_factory.mktemp("plain"))


@pytest.fixture(scope="module")
def plain(first_run):
    return first_run[0]


def test_the_digest_is_the_same_with_more_processes_and_a_worker_killed(plain, tmp_path):
    settings = load_settings(None, [*SMALL, "workers=3", "producers=2", "load.rate=600Hz", "delivery.silence=30"])
    with Launch(settings, tmp_path) as launch:
        flows(launch.folder, launch, slices=1)
        victim = launch.pids("work")[0]
        os.kill(victim, signal.SIGSTOP)
        until(lambda: launch.status()["slices"]["processed"] > launch.status()["first_unresolved"] + 5, launch)
        os.kill(victim, signal.SIGKILL)
        summary = launch.wait().summary()
    assert summary["slices"]["redelivered"] > 0
    assert_balanced(summary)
    for key in ("digest", "collisions", "events", "lambda", "lines"):
        assert summary[key] == plain.summary()[key]
    assert read_kept(tmp_path, "events") == read_kept(plain.path, "events")


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system cannot pin a process to a core")
def test_the_digest_is_the_same_without_truth_and_the_threads_are_as_many_on_one_core(first_run, plain, tmp_path):
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        folder, threads = run_counting_threads(load_settings(None, [*SMALL, "simulation.truth=false"]), tmp_path)
    finally:
        os.sched_setaffinity(0, cores)
    summary = folder.summary()
    assert threads == first_run[1]
    assert (summary["digest"], summary["events"]) == (plain.summary()["digest"], plain.summary()["events"])
    assert summary["events"]["kept"] > 500


def test_events_past_the_limit_of_multiplicity_are_kept_and_flagged_and_stall_nothing(plain):
    events = read_kept(plain.path, "events")
    assert plain.summary()["status"] == "complete"
    assert 0 < sum(events["line_oversized"].to_pylist()) < events.num_rows


@pytest.mark.skipif(not inbox.AVAILABLE, reason="slots need Linux")
@pytest.mark.parametrize("shared", [True, False])
def test_slices_go_through_memory_or_sockets_as_asked_and_give_the_same(plain, tmp_path, shared):
    settings = load_settings(None, [*SMALL, f"delivery.shared_memory={str(shared).lower()}", "load.rate=1kHz"])
    with Launch(settings, tmp_path) as launch:
        flows(launch.folder, launch)
        mapped = [each.path for each in psutil.Process(launch.pids("work")[0]).memory_maps()]
        summary = launch.wait().summary()
    assert any("memfd:flesim" in path for path in mapped) == shared
    for key in ("digest", "events", "lambda", "bytes"):
        assert summary[key] == plain.summary()[key]


def test_a_run_resumed_at_another_rate_keeps_its_slices(tmp_path):
    common = ["events=6000", "report=false", "store.mode=none"]
    with Launch(load_settings(None, [*common, "load.rate=1kHz"]), tmp_path / "slow") as launch:
        flows(launch.folder, launch, slices=2)
    resumed = run(load_settings(None, [*common, "load.rate=max"]), tmp_path / "slow", resume=True).summary()
    fast = run(load_settings(None, [*common, "load.rate=max"]), tmp_path / "fast").summary()
    assert (resumed["slices"]["offered"], fast["slices"]["offered"]) == (20, 7)
    for key in ("digest", "collisions", "events", "lambda"):
        assert resumed[key] == fast[key]


def test_a_raw_run_with_more_processes_and_a_worker_killed_is_the_plain_one_and_reports_its_tracking(tmp_path):
    small = ["events=300", "simulation.slice_length=3us", "lines.unbiased.prescale=10"]
    expected = stream("raw", 300, *small[1:])
    with Launch(load_settings("raw", [*small, "workers=2", "producers=2", "load.rate=200Hz"]), tmp_path) as launch:
        flows(launch.folder, launch, slices=1)
        os.kill(launch.pids("work")[0], signal.SIGKILL)
        summary = launch.wait().summary()
    assert_balanced(summary)
    assert summary["digest"] == expected.digest
    assert summary["tracking"] == expected.summary["tracking"]
    assert summary["stage_s"]["tracking"] > summary["stage_s"]["time_of_flight"] > 0
    assert read_kept(tmp_path, "digis").num_rows == expected.table("digis").num_rows > 0
    report = (tmp_path / "report.html").read_text()
    assert "Hits and tracks" in report and "from above, reconstructed again" in report and "from digis" in report
