"""Undisturbed runs under the launcher."""

import sqlite3
from contextlib import closing

import psutil
import pyarrow as pa
import pytest

from flesim.consumers.store.reading import read_kept
from flesim.launch.launcher import Launch, run
from flesim.views.terminal import summary_text
from tests.support.delivery_experiment import Counting
from tests.support.delivery_runs import assert_balanced, assert_equals_offline, counting, flows, scrape, until


@pytest.mark.parametrize(("events", "workers"), [(0, 1), (30, 2)])
def test_a_stream_of_no_slice_or_of_fewer_than_its_workers_ends(tmp_path, monkeypatch, events, workers):
    deep = tmp_path / ("long" * 40)
    deep.mkdir()
    monkeypatch.setenv("TMPDIR", str(deep))  # Longer than the path of any ipc socket may be
    folder = run(counting(tmp_path, f"events={events}", f"workers={workers}"), deep / "run")
    assert (folder.summary()["status"], folder.summary()["collisions"]["offered"]) == ("complete", events)
    assert_equals_offline(folder)
    assert not (folder.path / "secret").exists()


def test_full_size_slices_under_back_pressure_and_encryption_equal_an_offline_run(tmp_path):
    shape = ["events=5950", "tracks_each=2000", "producers=2", "workers=2", "store.segment=10MB"]
    folder = run(counting(tmp_path, *shape, "overload.buffer=7MB", "network.encrypt=true"), tmp_path / "run")
    assert_equals_offline(folder)
    assert folder.summary()["blocked_s"] > 0
    assert 3e6 < folder.summary()["buffer_peak_bytes"] <= 7e6


@pytest.mark.parametrize("policy", ["block", "drop"])
@pytest.mark.parametrize(
    ("slow", "load"),
    [
        ("workers", ["load.rate=20kHz", "slice_s=0.02", "overload.buffer=50kB"]),
        ("producers", ["load.rate=100kHz", "making_s=0.03", "overload.buffer=400kB"]),
    ],
)
def test_counts_balance_exactly_under_overload_and_the_slow_role_is_named(tmp_path, policy, slow, load):
    overload = [*load, f"overload.policy={policy}"]
    folder = run(counting(tmp_path, "events=10050", *overload), tmp_path / "run")
    with closing(sqlite3.connect(folder.path / "ledger.sqlite")) as ledger:
        dropped = {number for (number,) in ledger.execute("select slice from losses where fate = 'dropped'")}
    assert folder.summary()["collisions"]["offered"] == 10050
    assert folder.summary()["slices"]["dropped"] == len(dropped)
    assert bool(dropped) == (policy == "drop")
    assert f"the {slow} fell behind" in summary_text(folder.summary(), folder.path)
    assert_equals_offline(folder, without=dropped)


def test_the_rate_is_the_one_asked_for_though_a_slice_takes_a_good_part_of_the_run(tmp_path):
    summary = run(counting(tmp_path, "load.rate=50Hz", "duration=3s", "warm_up_s=1"), tmp_path / "run").summary()
    assert (summary["status"], summary["collisions"]["processed"]) == ("complete", 150)
    # Whatever this machine adds to the schedule is latency, and nothing else may enter the rate
    assert 3 <= summary["elapsed_s"] <= 3 + summary["latency_s"]["max"] + 0.5
    assert summary["rate_hz"] == {"requested": 50, "processed": 150 / summary["elapsed_s"]}


def test_a_replay_counts_each_collision_as_distinct_once_and_a_batching_worker_gets_what_waits(tmp_path):
    replay = [
        "events=5030",
        "replay.enabled=true",
        "replay.pool=350",
        "device=cuda",
        "delivery.credits=24",
        "slice_s=0.005",
    ]
    extra = ["extra.cpu_per_track=10us", "extra.bytes_per_collision=1kB"]
    folder = run(counting(tmp_path, *replay, *extra), tmp_path / "run")
    summary = folder.summary()
    assert_balanced(summary)
    assert sum(summary["remainders"]) == summary["collisions"]["offered"] == 5030
    assert sum(summary["distinct_remainders"]) == summary["distinct_collisions"] == 350
    assert len(set(read_kept(folder.path)["event"].to_pylist())) == summary["events"]["kept"]
    assert summary["stage_s"]["batched"] > 10
    assert summary["cpu_s"]["work"] > summary["stage_s"]["tracking"] == pytest.approx(5030 * 4 * 10e-6)
    assert summary["bytes"]["wire"] > 5030e3 > 10 * summary["bytes"]["offered"]


def test_two_partitions_add_up_to_the_whole(tmp_path):
    settings = counting(tmp_path, "events=1234", "partition.count=2")
    halves = [
        settings.model_copy(update={"partition": settings.partition.model_copy(update={"index": i})}) for i in (0, 1)
    ]
    with Launch(halves[0], tmp_path / "partition-0") as even, Launch(halves[1], tmp_path / "partition-1") as odd:
        folders = [even.wait(), odd.wait()]
    assert [folder.summary()["collisions"]["processed"] for folder in folders] == [634, 600]
    slices = [{event // 100 % 2 for event in read_kept(folder.path)["event"].to_pylist()} for folder in folders]
    assert slices == [{0}, {1}]
    source, processor = Counting(settings).source(1234), Counting(settings).processor()
    outcomes = [processor.process(source.make(number)) for number in range(source.slices)]
    assert (folders[0].totals() + folders[1].totals()).digest == sum(outcome.digest for outcome in outcomes) % 2**64
    assert read_kept(tmp_path) == pa.Table.from_batches(outcome.tables["tracks"] for outcome in outcomes)


def test_a_default_run_listens_on_loopback_alone_and_keeps_its_secret_off_the_command_line(tmp_path):
    with Launch(counting(tmp_path, "until_stopped=true", "load.rate=5kHz"), tmp_path / "run") as launch:
        flows(launch.folder, launch)
        until(lambda: len(launch.status()["processes"]) == 3, launch)
        processes = [psutil.Process(child.process.pid) for child in launch.children]
        listening = [
            one.laddr.ip for process in processes for one in process.net_connections() if one.status == "LISTEN"
        ]
        assert listening == ["127.0.0.1"] * 5
        secret = (launch.folder.path / "secret").read_text().strip()
        assert all(secret not in str([process.cmdline(), process.environ()]) for process in processes)
        targets = launch.folder.read("targets.json")
        assert sorted(target["labels"]["role"] for target in targets) == ["produce", "select", "work"]
        assert all(scrape(target["targets"][0])["flesim_ready"] == 1 for target in targets)
        launch.stop()
        folder = launch.wait()
    assert folder.summary()["status"] == "interrupted"
    assert_equals_offline(folder)
    assert not any(secret.encode() in path.read_bytes() for path in folder.path.rglob("*") if path.is_file())
