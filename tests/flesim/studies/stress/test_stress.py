import json
import subprocess
import sys

import pytest

from flesim.config import load_settings
from flesim.consumers.worker.executor import SliceExecutor
from flesim.experiments import experiment_for
from flesim.stream.delivery import wire
from flesim.studies.stress.report import caveats, farm_text, write_stress
from flesim.studies.stress.study import Criteria, Stress
from flesim.studies.stress.trial import LoadTrial, run_trial
from tests.support.delivery_experiment import CountingSettings


def trial(requested_hz, busy, workers=1, dropped=0, p99=0.05, growth=0.0):
    """Ten seconds of 10 kHz, in which a process of each role was busy for the given share."""
    processes = {"produce": 1, "work": workers, "select": 1}
    seconds = {role: 10 * share * processes[role] for role, share in zip(processes, busy, strict=True)}
    summary = {
        "collisions": {"processed": 100_000, "dropped": dropped},
        "rate_hz": {"processed": 10_000.0},
        "latency_s": {"p50": 0.01, "p99": p99, "max": p99},
        "elapsed_s": 10.0,
        "busy_s": seconds,
        "cpu_s": seconds,
        "stage_s": {"fit": seconds["work"]},
        "bytes": {"offered": 0.7e9, "wire": 1e9, "stored": 1e8},
        "unresolved_slices": 0,
    }
    return LoadTrial(requested_hz, processes, summary, growth)


def stress(busy, workers=1, cores=2):
    unpaced = [trial(None, busy, count) for count in sorted({1, workers})]
    return Stress(
        load_settings(None, [f"workers={workers}"]), Criteria(), cores, unpaced, [trial(10_000, busy, workers)], 10_000
    )


def test_each_way_to_miss_a_load_is_named():
    cases = [{}, {"dropped": 1}, {"growth": 0.05}, {"p99": 0.6}]
    faults = [trial(1e4, (0.1, 0.9, 0.1), **case).fault(0.5) for case in cases]
    assert faults == [None, "drops", "growing backlog", "latency"]


def test_a_producers_limit_is_not_passed_off_as_the_workers(tmp_path):
    measured = stress(busy=(1.0, 0.25, 0.1))
    results = measured.results()
    assert (results["limiting_role"], results["workers_limit_hz"], results["cores_for_10mhz"]) == ("produce", 4e4, 250)
    assert "The producers are the limit, not the workers" in write_stress(measured, results, tmp_path).read_text()


def test_no_role_is_blamed_when_all_wait():
    assert stress(busy=(0.3, 0.5, 0.2)).results()["limiting_role"] is None


def test_more_busy_processes_than_cores_is_marked(tmp_path):
    measured = stress(busy=(0.2, 1.0, 0.1), workers=2)
    results = measured.results()
    assert [point["oversubscribed"] for point in results["scaling"]] == [False, True]
    assert "More busy processes than cores" in write_stress(measured, results, tmp_path).read_text()


def test_a_shared_machine_is_told_from_slow_workers():
    measured = stress(busy=(0.1, 1.0, 0.1))
    assert not list(caveats(measured.results()))
    measured.full.summary["cpu_s"] = {"produce": 1.0, "work": 3.0, "select": 1.0}
    assert "a core for only 30%" in next(caveats(measured.results()))


def test_the_spill_buffer_holds_the_excess_of_the_spill():
    rows = {row["load"]: row for row in stress(busy=(0.1, 1.0, 0.1)).results()["spill_buffers"]}
    assert rows[0.5]["bytes"] == 0
    assert rows[0.7]["bytes"] == pytest.approx((14_000 - 10_000) * 5 * 10e3)
    assert rows[1.0]["bytes_for_10mhz"] == pytest.approx((10e6 - 5e6) * 5 * 7e3)


def test_the_farm_s_size_says_what_it_covers_and_its_network_carries_no_truth(tmp_path):
    measured = stress(busy=(0.1, 1.0, 0.1))
    results = measured.results()
    assert results["cores_cover"] == {"stages": ["fit"], "tracking": "without tracking"}
    assert "1,000 worker cores without tracking, and 70 GB/s of tracks" in farm_text(results)
    assert write_stress(measured, results, tmp_path).read_text().count("without tracking") >= 3


def test_imitated_tracking_costs_each_track_once_however_short_the_slices():
    experiment = experiment_for(load_settings(None, ["slice_tracks=500", "store.mode=none"]))
    bench, source = SliceExecutor(experiment.processor(), experiment.tallies(), 1e-7, 1e9), experiment.source(100)
    slices = [source.make(number) for number in range(source.plan.slices)]
    results = [bench.replies([wire.Parcel(*wire.encode_slice(each, 0))])[0].message for each in slices]
    tracks = experiment_for(load_settings(None)).source(100).make(0).data["tracks"].num_rows
    assert sum(result.stage_s["tracking"] for result in results) == pytest.approx(1e-7 * tracks)


def test_an_unpaced_trial_does_not_wait_for_its_full_buffer(tmp_path):
    summary = run_trial(CountingSettings(slice_s=0.05), None, 1.0, tmp_path).summary
    assert summary["unresolved_slices"] > summary["slices"]["processed"] > 0


def test_the_command_measures_real_runs_and_fails_on_a_missed_target(tmp_path):
    # Tracking of 2 µs a track, on 100 tracks a collision, holds a worker under 5 kHz on any machine.
    options = ["--workers=1", "--trial=2s", "--latency-limit=1min", "--store=none", "--target=1MHz"]
    settings = ["--set=extra.cpu_per_track=2us", "--set=replay.pool=1500", "--set=overload.buffer=40MB"]
    command = [sys.executable, "-m", "flesim", "stress", *options, *settings, f"--out={tmp_path}"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "the target of 1 MHz was missed" in done.stderr) == (1, True), done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["report.html", "stress.json"]
    results = json.loads((tmp_path / "stress.json").read_text())
    assert (results["target_met"], results["store"]) == (False, "none")
    assert 0 < results["sustained_hz"] < 5_000
    pool = experiment_for(load_settings(None, ["slice_tracks=1000000"])).source(1500).make(0).data["tracks"]
    assert results["stage_s_per_collision"]["tracking"] == pytest.approx(2e-6 * len(pool) / 1500, rel=0.02)
    assert results["cores_for_10mhz"] >= 1e7 * results["stage_s_per_collision"]["tracking"]
    assert "worker cores with tracking imitated at 2 µs a track" in done.stdout
    assert results["bytes_per_s_for_10mhz"]["wire"] == pytest.approx(100e9, rel=0.1)
    assert {point["sustained"] for point in results["points"]} == {True, False}
