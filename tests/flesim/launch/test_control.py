"""Changes of a live run, with the experiment that has nothing to compile."""

import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from flesim.config import changed
from flesim.consumers.store.epochs import Epoch, propose, read_epochs, settle_proposal, verdict
from flesim.launch import control
from flesim.launch.control import ChangeRefused, change_run
from flesim.launch.launcher import Launch, run
from flesim.launch.like import repetition
from flesim.launch.request import RunRequest
from flesim.launch.results import FinishedRun, read_partitions, write_merged
from flesim.stream.errors import BadInput
from flesim.views.terminal import live_rows, status_line
from tests.flesim.launch.test_schedule import dropped_slices
from tests.support.delivery_runs import assert_equals_offline, counting, ended, flows, processed, scrape, until


def steer(launches, path, *overrides, **more):
    """The launchers must go on polling, to restart what has died."""
    with ThreadPoolExecutor(1) as thread:
        asked = thread.submit(change_run, path, None, overrides, **more)
        until(lambda: all(launch.poll() for launch in launches) and asked.done())
        return asked.result()


def test_changes_outlast_kills_a_pause_and_a_resume_and_like_repeats_them(tmp_path):
    settings = counting(tmp_path, "until_stopped=true", "load.rate=5kHz", "workers=2", "producers=2")
    with Launch(settings, tmp_path / "run") as launch:
        folder = launch.folder

        def change(*overrides, **more):
            return steer([launch], folder.path, *overrides, **more)

        flows(folder, launch)
        before = processed(folder)
        first = change("modulus=3", "warm_up_s=1")
        assert (first.number, first.changes) == (1, {"modulus": 3, "warm_up_s": 1.0})
        assert first.first_slice > before + 40  # The stream went on for the second that the workers took
        assert change("modulus=3") == first

        (tmp_path / "other").write_text("another run's secret")
        for reason, overrides, more in [
            ("modulus must be positive", ["modulus=0"], {}),
            ("seed cannot change", ["seed=2", "modulus=5"], {}),
            ("did you mean load.rate", ["load.rte=1"], {}),
            ("neither a positive rate", ["load.rate=-1"], {}),
            ("another secret", ["modulus=5"], {"secret_file": tmp_path / "other"}),
            ("workers were lost while they prepared", ["modulus=13"], {}),
        ]:
            with pytest.raises(ChangeRefused, match=reason):
                change(*overrides, **more)

        change("modulus=5", "warm_up_s=0", "load.rate=8kHz", "load.shape=poisson")
        flows(folder, launch)
        launch.children[0].process.kill()
        pause = change(paused=True)
        until(lambda: processed(folder) == pause.first_slice and folder.status()["state"] == "paused", launch)
        stopped = folder.status()
        assert change("modulus=2").first_slice == pause.first_slice
        status = until(lambda: (status := folder.status())["epoch"]["number"] == 4 and status, launch)
        assert (status["elapsed_s"], status["slices"]) == (stopped["elapsed_s"], stopped["slices"])
        assert status_line(status).startswith("paused") and "modulus = 2, paused" in live_rows(status)["Epoch"]
        metrics = scrape(status["processes"][0]["metrics"])
        assert (metrics["flesim_epoch"], metrics["flesim_paused"]) == (4, 1)
        assert metrics["flesim_epoch_collisions_total 0 processed"] == 100 * first.first_slice
        change(paused=False)
        flows(folder, launch)
    with Launch(settings, folder.path, resume=True) as launch:
        until(launch.status, launch)
        flows(folder, launch)
        assert change("modulus=7").settings["load"]["rate"] == 8000
        flows(folder, launch)
        launch.stop()
        summary = launch.wait().summary()
    assert [epoch["settings"]["modulus"] for epoch in summary["epochs"]] == [4, 3, 5, 5, 2, 2, 7]
    assert [part["rate_hz"]["requested"] for part in summary["parts"]] == [5000, 8000]
    assert sum(epoch["elapsed_s"] for epoch in summary["epochs"]) == pytest.approx(summary["elapsed_s"])
    assert_equals_offline(folder)
    with pytest.raises(ChangeRefused, match="has ended"):
        change_run(folder.path, {"modulus": 2})

    with pytest.raises(BadInput, match=r"cannot repeat .* seed"):
        repetition(folder.path, RunRequest(options={"seed": 2}))
    same, epochs = repetition(folder.path, RunRequest(options={"workers": 1, "producers": 1, "load.rate": "max"}))
    again = run(same, tmp_path / "again", epochs=epochs).summary()
    for key in ("digest", "collisions", "first_slice"):
        assert [epoch[key] for epoch in again["epochs"]] == [epoch[key] for epoch in summary["epochs"]]
    assert again["digest"] == summary["digest"]

    record = folder.path / "epochs" / "00000002.json"
    record.write_text(record.read_text().replace('"modulus": 5', '"modulus": 6'))
    with pytest.raises(BadInput, match=r"00000002\.json is damaged"):
        FinishedRun.read(folder.path)


def test_a_duration_has_the_rest_of_its_time_at_the_new_rate(commands):
    more = ["overload.policy=drop", "overload.buffer=50kB", "slice_s=0.01"]
    counting(commands.path, "duration=3s", "load.rate=1kHz", "report=true", *more)
    selector = commands.select("--secret-file=secret")
    commands.join("work"), commands.join("produce")
    flows(commands.folder, slices=1)
    change_run(commands.folder.path, paused=True)
    address = {"FLESIM_SELECTOR": commands.folder.status()["selector"], "FLESIM_SECRET_FILE": "secret"}
    epoch = json.loads(ended(commands.start("control", "--rate=30kHz", "--continue", "--json", **address)))
    assert epoch["changes"] == {"load.rate": 30000}
    ended(selector)
    summary = commands.folder.summary()
    slow, _, fast = summary["epochs"]
    assert summary["collisions"]["offered"] == pytest.approx(
        1e3 * slow["elapsed_s"] + 3e4 * (3 - slow["elapsed_s"]), rel=0.1
    )
    assert slow["collisions"]["dropped"] == 0 < fast["collisions"]["dropped"]
    assert_equals_offline(commands.folder, without=dropped_slices(commands.folder))
    assert "load.rate = 30 kHz" in (commands.folder.path / "report.html").read_text()


def test_partitions_change_at_one_slice_or_not_at_all(tmp_path, monkeypatch):
    settings = counting(tmp_path, "events=60000", "load.rate=2kHz", "partition.count=2")
    farm, paths = tmp_path / "farm", [tmp_path / "farm" / f"partition-{index}" for index in (0, 1)]
    with Launch(settings, paths[0]) as even, Launch(changed(settings, {"partition.index": 1}), paths[1]) as odd:
        for launch in (even, odd):
            flows(launch.folder, launch)
        with pytest.raises(ChangeRefused, match="2 partitions, which change together"):
            change_run(paths[0], {"modulus": 3})
        with pytest.raises(ChangeRefused, match="must be positive"):
            change_run(farm, {"modulus": 0})
        change_run(farm, {"modulus": 3})
        flows(odd.folder, odd)

        def verdict_after_a_death(*given):
            odd.children[0].process.send_signal(signal.SIGKILL)
            return verdict(*given)

        with monkeypatch.context() as patch:
            patch.setattr(control, "verdict", verdict_after_a_death)
            assert change_run(farm, {"modulus": 5}).number == 2
        assert len(read_epochs(paths[1])) == 1
        steer([even, odd], farm, "load.rate=max")
        until(lambda: not any([even.poll(), odd.poll()]))
    summary = write_merged(read_partitions(paths), farm)
    same, epochs = repetition(farm, RunRequest(options={"load.rate": "max"}))
    local = run(same, tmp_path / "local", epochs=epochs)
    assert_equals_offline(local)
    assert [epoch["digest"] for epoch in summary["epochs"]] == [epoch["digest"] for epoch in local.summary()["epochs"]]
    assert len(summary["epochs"]) == 4 and summary["collisions"]["processed"] == 60000


def test_a_partition_that_gives_up_first_withdraws_the_change_for_all(tmp_path):
    epoch = Epoch(number=1, first_slice=4, changes={}, paused=True, settings={}, files={}, time=time.time())
    folders = [tmp_path / f"partition-{index}" for index in (0, 1)]
    for folder in folders:
        folder.mkdir()
        propose(folder, "a" * 32, epoch)
    assert settle_proposal(folders[0]) is None
    assert verdict(tmp_path, "a" * 32, 7) is None
    assert settle_proposal(folders[1]) is None
    assert [list((folder / "epochs").iterdir()) for folder in folders] == [[], []]
