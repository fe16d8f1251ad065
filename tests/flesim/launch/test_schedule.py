"""What the schedule offers is processed or counted, whatever the rate and whoever is away."""

import signal
import sqlite3
import time
from contextlib import closing

import pytest

from flesim import read_kept
from flesim.config import changed, load_settings
from flesim.launch.launcher import Launch, run
from flesim.launch.results import read_partitions, report_own_run, write_merged
from flesim.views.terminal import summary_text
from tests.support.delivery_runs import assert_balanced, assert_equals_offline, counting, ended, flows

QUICK = "delivery.silence=0.6"


def dropped_slices(folder):
    with closing(sqlite3.connect(folder.path / "ledger.sqlite")) as ledger:
        return {number for (number,) in ledger.execute("select slice from losses")}


def by_hand(commands, *overrides, producers=1):
    counting(commands.path, QUICK, "load.rate=1kHz", f"producers={producers}", *overrides)
    selector, _ = commands.select(), commands.join("work")
    started = [commands.join("produce") for _ in range(producers)]
    flows(commands.folder, slices=2)
    return selector, started[0]


@pytest.mark.parametrize(
    ("load", "collisions"),
    [
        (["load.rate=10Hz"], 10),
        (["load.rate=730Hz", "load.shape=poisson", "producers=2", "overload.policy=drop"], 730),
        (["load.rate=450Hz", "load.shape=spills", "load.spill_period=2s", "replay.enabled=true"], 900),
    ],
)
def test_a_duration_offers_what_its_schedule_holds(tmp_path, load, collisions):
    summary = run(counting(tmp_path, "duration=1s", *load), tmp_path / "run").summary()
    assert summary["collisions"] == {"offered": collisions, "processed": collisions, "dropped": 0, "quarantined": 0}
    assert summary["elapsed_s"] >= 1


def test_partitions_offer_the_schedule_between_them(tmp_path):
    settings = counting(tmp_path, "duration=1s", "load.rate=210Hz", "partition.count=2")
    paths = [tmp_path / f"partition-{index}" for index in (0, 1)]
    with Launch(settings, paths[0]) as even, Launch(changed(settings, {"partition.index": 1}), paths[1]) as odd:
        assert [launch.wait().summary()["collisions"]["processed"] for launch in (even, odd)] == [110, 100]
    [part] = write_merged(read_partitions(paths), tmp_path)["parts"]
    assert (part["processed"], part["rate_hz"]["requested"]) == (210, 210)


@pytest.mark.parametrize("policy", ["drop", "block"])
def test_a_rate_far_beyond_the_producers_ends_in_time_with_the_rest_counted(tmp_path, policy):
    load = ["duration=1s", "load.rate=3MHz", "per_slice=1000", "making_s=0.05", f"overload.policy={policy}"]
    folder = run(counting(tmp_path, *load), tmp_path / "run")
    summary = folder.summary()
    assert summary["collisions"]["offered"] + summary["held_back"] == 3_000_000
    assert (summary["held_back"] if policy == "drop" else summary["collisions"]["dropped"]) == 0
    assert ("never offered" in summary_text(summary, folder.path)) == (policy == "block")
    assert summary["collisions"]["processed"] < 300_000
    assert_equals_offline(folder, without=dropped_slices(folder))


@pytest.mark.parametrize(("fault", "end"), [(signal.SIGSTOP, "duration=3s"), (signal.SIGKILL, "events=3000")])
def test_under_drop_the_slices_of_a_producer_that_never_returns_are_counted_as_dropped(commands, fault, end):
    selector, producer = by_hand(commands, end, "overload.policy=drop")
    producer.send_signal(fault)
    assert "with a role away" in ended(selector)
    summary = commands.folder.summary()
    assert (summary["status"], summary["collisions"]["offered"], summary["bottleneck"]) == ("complete", 3000, None)
    assert summary["collisions"]["dropped"] > 0
    assert_equals_offline(commands.folder, without=dropped_slices(commands.folder))


def test_ctrl_c_counts_what_fell_due_while_the_producer_was_away(commands):
    selector, producer = by_hand(commands, "until_stopped=true", "overload.policy=drop")
    producer.kill()
    time.sleep(0.7)
    selector.terminate()
    ended(selector)
    assert commands.folder.summary()["collisions"]["dropped"] >= 500
    assert_equals_offline(commands.folder, without=dropped_slices(commands.folder))


def test_under_block_a_run_without_its_producer_fails_and_resumes_whole(commands):
    selector, producer = by_hand(commands, "duration=2.5s")
    producer.kill()
    assert "no producer came back" in ended(selector, status=1)
    ended(commands.start("run", "--resume", "--out=run"))
    assert commands.folder.summary()["collisions"]["processed"] == 2500
    assert_equals_offline(commands.folder)


def test_under_block_a_producer_s_successor_makes_up_for_it_after_the_duration(tmp_path):
    with Launch(counting(tmp_path, "load.rate=1kHz", "duration=2s"), tmp_path / "run") as launch:
        flows(launch.folder, launch, slices=1)
        launch.children[1].process.send_signal(signal.SIGSTOP)
        summary = launch.wait().summary()
    assert (summary["collisions"]["processed"], summary["held_back"]) == (2000, 0)
    assert_equals_offline(launch.folder)


def test_the_time_without_a_selector_is_neither_dropped_nor_made_up_for(tmp_path):
    settings = counting(tmp_path, "load.rate=1kHz", "events=2000", "overload.policy=drop", "overload.buffer=40kB")
    with Launch(settings, tmp_path / "run") as launch:
        flows(launch.folder, launch, slices=1)
        launch.children[0].process.send_signal(signal.SIGSTOP)
        summary = launch.wait().summary()
    assert summary["collisions"]["processed"] == 2000
    assert summary["elapsed_s"] >= 1.4  # All 2 s, but for the slices that were under way


def test_the_other_producers_take_over_from_one_that_never_returns(commands):
    busy = ["load.rate=max", "events=40000", "slice_s=0.004", "overload.buffer=100kB"]
    selector, producer = by_hand(commands, *busy, producers=3)
    producer.send_signal(signal.SIGSTOP)
    assert "was lost" in ended(selector)
    assert commands.folder.summary()["collisions"]["processed"] == 40000
    assert_equals_offline(commands.folder)


def test_a_run_resumed_at_another_rate_has_the_rest_of_its_time_and_reports_each_part(tmp_path):
    settings = counting(tmp_path, "load.rate=3kHz", "duration=3s")
    with Launch(settings, tmp_path / "run") as launch:
        flows(launch.folder, launch)
        launch.stop()
        first = launch.wait().summary()
    folder = run(changed(settings, {"load.rate": "6kHz"}), tmp_path / "run", resume=True)
    summary, before = folder.summary(), first["collisions"]["offered"]
    slow, fast = summary["parts"]
    assert (
        slow == first["parts"][0] == {"elapsed_s": first["elapsed_s"], "processed": before, "rate_hz": first["rate_hz"]}
    )
    assert fast["processed"] == round(6000 * (3 - first["elapsed_s"]))
    assert fast["rate_hz"] == {"requested": 6000, "processed": fast["processed"] / fast["elapsed_s"]}
    assert 3000 < summary["rate_hz"]["requested"] < 6000
    assert "(3 kHz asked for), then" in summary_text(summary, folder.path)
    assert "6 kHz requested" in report_own_run(folder.path).read_text()
    assert_balanced(summary)
    assert_equals_offline(folder)


def test_a_replay_that_drops_part_of_its_first_cycle_still_stores_each_collision_once_unrepeated(tmp_path):
    given = ["replay.enabled=true", "replay.pool=4000", "load.rate=200kHz", "duration=2s", "overload.policy=drop"]
    given += ["overload.buffer=3MB", "slice_tracks=10000", "extra.cpu_per_track=1us", "store.mode=candidates"]
    folder = run(load_settings("minbias", given), tmp_path / "run")
    summary, events = folder.summary(), read_kept(folder.path, "events")
    assert min(dropped_slices(folder)) < 20
    originals = read_kept(folder.path, "candidates").to_pandas().query("not repeated")
    assert len(originals) == len(originals.drop_duplicates(["mass", "z"]))
    assert (~events["repeated"].to_numpy()).sum() == pytest.approx(0.49 * summary["distinct_collisions"], rel=0.1)
