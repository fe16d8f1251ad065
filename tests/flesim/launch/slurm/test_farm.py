import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

from flesim.consumers.selector.timeline import PEAKS
from flesim.launch.folder import RunFolder
from flesim.launch.request import RunRequest
from flesim.launch.results import merged_timeline
from flesim.launch.slurm.layout import FarmLayout
from flesim.launch.slurm.submit import prepared
from flesim.stream.errors import BadInput
from tests.support.delivery_experiment import NAME
from tests.support.ops_compose import ROOT
from tests.support.ops_hosts import wait_for


@pytest.mark.parametrize(("producers", "workers"), [(1, 1), (2, 7), (5, 2), (8, 120)])
def test_every_partition_gets_its_roles(producers, workers):
    layout = FarmLayout(3, producers, workers, restarts=0, listen="127.0.0.1")
    roles = ["select"] + ["produce"] * producers + ["work"] * workers
    assert sorted(map(layout.place, range(layout.tasks))) == sorted((i, role) for i in range(3) for role in roles)


def test_timelines_add_their_counts_and_keep_the_worst_latency():
    def row(seconds, processed, p99):
        counts = dict.fromkeys(("offered", "processed", "dropped", "events_kept"), processed)
        return {"elapsed_s": seconds, **counts, **dict.fromkeys(PEAKS), "latency_p99_s": p99}

    merged = merged_timeline([[row(1, 10, 0.1), row(2, 20, None), row(3, 30, 0.1)], [row(2, 100, 0.5)], []])
    assert [(each["processed"], each["latency_p99_s"]) for each in merged] == [(60, 0.1), (120, 0.5), (130, 0.1)]


@pytest.mark.parametrize(
    ("options", "nodes", "sbatch", "cause"),
    [
        ({}, 4, [], "3 processes cannot occupy 4 nodes"),
        ({}, 1, ["other.sh"], "one of sbatch's options"),
        ({"network.metrics_port": 9400}, 1, [], "free ports"),
        ({"model": "absent.zip"}, 1, [], "absent.zip"),
    ],
)
def test_a_job_that_cannot_work_is_refused_before_the_queue(tmp_path, options, nodes, sbatch, cause):
    with pytest.raises(BadInput, match=cause), prepared(RunRequest(options=options), 1, nodes, sbatch, tmp_path, False):
        pass
    assert not any(tmp_path.iterdir())


@contextmanager
def playing(tmp_path, *overrides):
    """A partition's three tasks, as Slurm would start them: the selector's, the producer's and the worker's."""
    (tmp_path / "config.toml").write_text(f'experiment = "{NAME}"')
    request, out = (
        RunRequest(str(tmp_path / "config.toml"), ["network.listen=127.0.0.1", *overrides]),
        tmp_path / "farm",
    )
    with prepared(request, 1, 1, [], out, False):
        run = RunFolder(out / "partition-0")
    command = [sys.executable, "-m", "flesim.launch.slurm.task", out]
    ranks = [
        os.environ | {"PYTHONPATH": str(ROOT), "SLURM_JOB_ID": "1", "SLURM_PROCID": str(rank)} for rank in range(3)
    ]
    tasks = [psutil.Popen(command, env=rank, stdout=subprocess.PIPE) for rank in ranks]
    try:
        wait_for(lambda: run.status() and run.status()["collisions"]["processed"], "some work")
        yield run, tasks
    finally:
        for task in tasks:
            for process in [*task.children(), task] if task.poll() is None else []:
                process.kill()


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_tasks_replace_a_selector_and_a_worker_that_are_killed_or_frozen(tmp_path, fault):
    with playing(tmp_path, "events=6000", "load.rate=2kHz", "delivery.silence=1s") as (run, tasks):
        for task in (tasks[0], tasks[2]):
            task.children()[0].send_signal(fault)
        assert [b"is started again" in task.communicate(timeout=120)[0] for task in tasks] == [True, False, True]
    assert [task.returncode for task in tasks] == [0, 0, 0]
    assert (run.summary()["status"], run.summary()["collisions"]["processed"]) == ("complete", 6000)


@pytest.mark.parametrize("roles_too", [False, True], ids=["proctrack/cgroup", "proctrack/linuxproc"])
def test_slurm_s_sigterm_drains_the_run_whether_or_not_it_reaches_the_roles(tmp_path, roles_too):
    backlog = ["until_stopped=true", "load.rate=max", "slice_s=0.05", "overload.buffer=150kB"]
    with playing(tmp_path, *backlog) as (run, tasks):
        roles = [task.children()[0] for task in tasks]
        for process in tasks + roles * roles_too:
            process.terminate()
        for task in tasks:
            task.communicate(timeout=60)
    assert [task.returncode for task in tasks] == [0, 0, 0]
    summary = run.summary()
    assert (summary["status"], summary["error"]) == ("interrupted", None)
    assert summary["collisions"]["processed"] == summary["collisions"]["offered"] > 0


def test_a_role_past_its_restarts_ends_the_partition_instead_of_leaving_it_waiting(tmp_path):
    with playing(tmp_path, "until_stopped=true", "restarts=0", "delivery.silence=1s") as (run, tasks):
        tasks[2].children()[0].kill()
        for task in tasks:
            task.communicate(timeout=120)
    assert tasks[2].returncode == 1
    assert run.summary()["status"] == "interrupted"
