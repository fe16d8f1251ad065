"""Deaths, pauses and poison, with real processes."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import msgpack
import psutil
import pytest

from flesim.consumers.store.reading import read_kept
from flesim.launch.folder import RunFolder
from flesim.launch.launcher import Launch, run
from flesim.stream.delivery import wire
from flesim.stream.errors import BadInput, FlesimError
from tests.support.delivery_runs import CHECKOUT, assert_equals_offline, counting, ended, flows, is_gone, scrape, until


def test_each_role_is_killed_in_turn_and_nothing_changes(tmp_path):
    busy = ["until_stopped=true", "slice_s=0.02", "overload.buffer=100kB", "workers=2", "store.segment=20kB"]
    with Launch(counting(tmp_path, *busy), tmp_path / "run") as launch:
        flows(launch.folder, launch)
        frozen = launch.pids("work")[0]
        os.kill(frozen, signal.SIGSTOP)
        flows(launch.folder, launch)
        with suppress(ProcessLookupError):  # The launcher may have been first
            os.kill(frozen, signal.SIGKILL)
        until(lambda: launch.status()["slices"]["redelivered"], launch)
        for role in ("produce", "select"):
            before = launch.status()["first_unresolved"]
            os.kill(launch.pids(role)[0], signal.SIGKILL)
            until(lambda: (launch.status() or {}).get("first_unresolved", 0) > before + 80, launch)  # noqa: B023
        launch.stop()
        folder = launch.wait()
    assert folder.summary()["workers_lost"] >= 1
    assert_equals_offline(folder)


def test_the_only_worker_is_frozen_and_replaced_and_the_run_ends_whole(tmp_path, caplog):
    with Launch(
        counting(tmp_path, "events=3000", "load.rate=1kHz", "delivery.silence=0.6"), tmp_path / "run"
    ) as launch:
        flows(launch.folder, launch, slices=1)
        os.kill(launch.pids("work")[0], signal.SIGSTOP)
        folder = launch.wait()
    assert caplog.text.count("worker 1 was frozen, and is started again") == 1
    assert (folder.summary()["status"], folder.summary()["collisions"]["processed"]) == ("complete", 3000)
    assert_equals_offline(folder)


def test_a_worker_that_hangs_with_python_s_lock_held_is_replaced(tmp_path, caplog):
    settings = counting(tmp_path, "events=300", "poison.2=lock", "delivery.slice_timeout=0.5", "delivery.silence=0.6")
    with Launch(settings, tmp_path / "run") as launch:
        until(lambda: "worker 1 was frozen, and is started again" in caplog.text, launch)


def test_a_pause_of_the_launcher_with_all_its_roles_replaces_none(commands):
    counting(commands.path, "load.rate=2kHz", "duration=2s")
    launcher = psutil.Process((started := commands.start("run", "counting.toml", "--out=run")).pid)
    flows(commands.folder, slices=1)
    roles = launcher.children()
    for process in (launcher, *roles):
        process.suspend()
    time.sleep(3)
    for process in (launcher, *roles):  # The launcher first, so that it sees them stopped
        process.resume()
        time.sleep(0.1)
    assert "started again" not in ended(started)
    assert commands.folder.summary()["collisions"]["processed"] == 4000


def test_a_pause_of_the_workers_bounds_memory_and_shows_in_the_tail(tmp_path):
    load = ["until_stopped=true", "load.rate=5kHz", "tracks_each=500", "overload.buffer=8MB", "store.mode=none"]
    with Launch(counting(tmp_path, *load, "delivery.silence=5"), tmp_path / "run") as launch:
        flows(launch.folder, launch)
        [producer] = [process for process in launch.status()["processes"] if process["role"] == "produce"]
        before = psutil.Process(producer["pid"]).memory_info().rss
        os.kill(launch.pids("work")[0], signal.SIGSTOP)
        until(lambda: scrape(producer["metrics"])["flesim_lag_seconds"] > 2, launch)
        assert scrape(producer["metrics"])["flesim_buffer_bytes"] <= 8e6
        assert psutil.Process(producer["pid"]).memory_info().rss - before < 40e6  # Against 80 MB that were due
        os.kill(launch.pids("work")[0], signal.SIGCONT)
        flows(launch.folder, launch, slices=100)
        metrics = scrape(producer["metrics"])
        launch.stop()
        summary = launch.wait().summary()
    # Ten slices were in the buffer. Far more are late, because the schedule did not wait with them
    assert metrics["flesim_latency_seconds_count"] - metrics["flesim_latency_seconds_bucket 1.0"] > 40
    assert summary["latency_s"]["max"] >= summary["latency_s"]["p99"] > 2
    assert max(row["latency_max_s"] or 0 for row in launch.folder.timeline()) > 2


def test_the_selector_holds_little_of_a_flood_of_kept_events_whatever_the_producers_buffer(tmp_path):
    flood = ["per_slice=1000000", "events=100000000", "replay.enabled=true", "replay.pool=1000000", "store.keep=100MB"]
    most = 0
    with Launch(counting(tmp_path, *flood, "overload.buffer=8GB", "delivery.silence=5"), tmp_path / "run") as launch:
        flows(launch.folder, launch, slices=1)
        selector = psutil.Process(launch.pids("select")[0])
        while launch.poll():
            with suppress(psutil.NoSuchProcess):
                most = max(most, selector.memory_info().rss)
            time.sleep(0.02)
    assert launch.folder.summary()["bytes"]["stored"] > 1.5e9
    assert 0 < most < 450e6


def test_busy_is_not_taken_for_dead(tmp_path, caplog):
    folder = run(counting(tmp_path, "events=300", "warm_up_s=2.5", "poison.1=slow"), tmp_path / "run")
    assert "started again" not in caplog.text
    assert (folder.summary()["workers_lost"], folder.summary()["slices"]["redelivered"]) == (0, 0)
    assert_equals_offline(folder)


@pytest.mark.parametrize(
    ("poison", "reason"), [("raise", "ZeroDivisionError"), ("crash", "Segmentation fault"), ("hang", "slice_timeout")]
)
def test_a_poisonous_slice_is_quarantined_alone_and_fails_the_run(tmp_path, poison, reason):
    settings = counting(tmp_path, "events=400", f"poison.2={poison}", "delivery.slice_timeout=0.8")
    with pytest.raises(FlesimError, match="1 slice failed three times"):
        run(settings, tmp_path / "run")
    folder = RunFolder(tmp_path / "run")
    assert (folder.summary()["status"], folder.summary()["collisions"]["quarantined"]) == ("failed", 100)
    assert_equals_offline(folder, without={2})
    assert reason in (folder.path / "quarantine/slice-2.txt").read_text()
    header, *frames = msgpack.unpackb((folder.path / "quarantine/slice-2.msgpack").read_bytes())
    assert wire.decode_slice(wire.decode(header), frames).data["tracks"]["event"][0].as_py() == 200


def test_a_role_that_keeps_dying_fails_the_run(tmp_path):
    with pytest.raises(FlesimError, match="producer 1 exited with status 3, after 1 restarts"):
        run(counting(tmp_path, "events=500", "poison.0=unmade", "restarts=1"), tmp_path / "run")
    assert RunFolder(tmp_path / "run").summary()["status"] == "failed"


def test_bad_input_that_only_a_role_can_find_gets_its_message_and_leaves_no_folder(tmp_path):
    with pytest.raises(BadInput, match=r"more than delivery\.max_frame"):
        run(counting(tmp_path, "tracks_each=1000", "delivery.max_frame=1MB"), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_of_two_commands_that_resume_at_once_one_is_refused_and_the_run_can_still_be_joined(tmp_path):
    settings = counting(tmp_path, "until_stopped=true", "slice_s=0.02", "overload.buffer=100kB")
    with Launch(settings, tmp_path / "run") as first:
        flows(first.folder, first)
    winner, loser = (Launch(settings, tmp_path / "run", resume=True) for _ in range(2))
    with winner:
        until(winner.status, winner)
        with pytest.raises(BadInput, match="still going"), loser:
            loser.wait()
        os.kill(winner.pids("work")[0], signal.SIGKILL)  # Its successor needs the folder's contact and secret
        flows(winner.folder, winner, slices=20)
        winner.stop()
        assert_equals_offline(winner.wait())


def test_the_children_end_with_their_launcher_and_a_resumed_run_is_the_same_run(commands):
    counting(commands.path, "events=20000", "load.rate=250Hz", "store.segment=20kB")
    launcher = commands.start("run", "counting.toml", "--out=run")
    flows(commands.folder)
    assert "running" in ended(commands.start("status", "run"))
    assert "still going" in ended(commands.start("run", "--resume", "--out=run"), status=2)
    status = commands.folder.status()
    launcher.kill()
    until(lambda: all(is_gone(process["pid"]) for process in status["processes"]))
    assert read_kept(commands.folder.path).num_rows >= 4 * status["events"]["kept"] > 0

    changed = [commands.start("run", "--resume", "--out=run", "--seed=2")]
    changed.append(commands.start("run", "--resume", "--out=run", COUNTING_MODEL="retrained"))
    assert "seed is 1 in the run, but this command has 2" in ended(changed[0], status=2)
    assert "the hash of the model" in ended(changed[1], status=2)
    assert "complete" in ended(commands.start("run", "--resume", "--out=run", "--rate=1MHz"))
    assert commands.folder.summary()["collisions"]["processed"] == 20000
    assert_equals_offline(commands.folder)

    finished = commands.folder.settings(), commands.folder.summary()["rate_hz"]
    assert "complete" in ended(commands.start("run", "--resume", "--out=run", "--rate=7kHz"))
    assert (commands.folder.settings(), commands.folder.summary()["rate_hz"]) == finished


def test_a_warning_of_the_roles_is_shown_once_and_is_no_failure(commands):
    counting(commands.path, "events=300", "warning=mind the field")
    assert ended(commands.start("run", "counting.toml", "--out=run")).count("warning: mind the field") == 1
    assert commands.folder.summary()["status"] == "complete"


def test_a_crash_in_the_report_fails_the_run_with_one_message_and_loses_nothing(commands):
    counting(commands.path, "events=300", "report=true", "poison.report=raise")
    output = ended(commands.start("run", "counting.toml", "--out=run"), status=1)
    assert output.count("report.html was not written: ZeroDivisionError") == 1
    assert "started again" not in output
    assert commands.folder.summary()["status"] == "failed"
    assert_equals_offline(commands.folder)


def test_chaos_leaves_the_result_alone_and_ctrl_c_drains(commands):
    counting(commands.path, "until_stopped=true", "load.rate=2kHz", "slice_s=0.02", "seed=4")
    launcher = commands.start("run", "counting.toml", "--out=run", "--chaos")
    until(lambda: "chaos kills" in launcher.output() and "chaos pauses" in launcher.output())
    launcher.send_signal(signal.SIGINT)
    assert "interrupted" in ended(launcher)
    assert_equals_offline(commands.folder)


def on_a_small_disk(commands, program, *overrides):
    """A run that has 8 MB of room. Its folder is copied out afterwards."""
    counting(commands.path, "tracks_each=500", "store.min_free=8MB", *overrides)
    (commands.path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=16m tmpfs disk || exit 77; "$@"; status=$?; cp -r disk/run run; exit $status'
    private = [program("unshare"), "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    launcher = commands.start("run", "counting.toml", "--out=disk/run", prefix=private)
    if launcher.wait() == 77 or "unshare:" in launcher.output():
        pytest.skip("this user cannot mount a small disk")
    return launcher


@pytest.mark.parametrize("end", [["events=10000000"], ["duration=8h", "store.keep=1GB"]], ids=str)
def test_a_run_that_the_disk_will_not_hold_drains_at_once_and_says_how_to_fit(commands, program, end):
    output = ended(on_a_small_disk(commands, program, "load.rate=500Hz", *end), status=1)
    assert "will not hold this run" in output and "--set store.keep=" in output
    assert commands.folder.summary()["status"] == "failed"
    assert_equals_offline(commands.folder)


@pytest.mark.parametrize("fits", [["load.rate=1.5kHz"], ["load.rate=5kHz", "store.keep=2MB"]], ids=str)
def test_a_run_that_fits_only_as_parquet_or_by_store_keep_is_not_stopped(commands, program, fits):
    ended(on_a_small_disk(commands, program, "duration=4s", "store.segment=300kB", *fits))
    assert commands.folder.summary()["bytes"]["stored"] > 10e6


def test_a_disk_that_fills_stops_the_run_with_one_message_and_keeps_what_was_committed(commands, program):
    launcher = on_a_small_disk(commands, program, "until_stopped=true", "store.segment=1MB")
    assert "nearly full" in ended(launcher, status=1)
    summary = commands.folder.summary()
    assert summary["status"] == "failed"
    assert read_kept(commands.folder.path).num_rows == 500 * summary["events"]["kept"] > 0


def test_a_short_campaign_of_faults_with_links_cut_between_namespaces(tmp_path, program):
    if os.geteuid() != 0 or subprocess.run([program("unshare"), "--net", "--mount", "true"]).returncode != 0:
        pytest.skip("network namespaces need root")
    program("ip"), program("nft")
    counting(tmp_path, "load.rate=600Hz", "delivery.silence=0.6")
    options = ["--faults=16", "--seconds-per-fault=10", f"--out={tmp_path / 'campaign'}"]
    script = [sys.executable, "-m", "benchmarks.fault_campaign", tmp_path / "counting.toml", *options]
    subprocess.run(script, cwd=CHECKOUT, check=False)  # Its status also judges the time taken, which a test may not
    results = json.loads((tmp_path / "campaign/results.json").read_text())
    assert results["differences"] == []
    assert len(results["faults"]) == 16
    lost = results["without_producers"]
    assert lost["scheduled"] == lost["offered"] == lost["processed"] + lost["dropped"] > lost["processed"]
    assert results["stored_rows"]["tracks"] > 0
