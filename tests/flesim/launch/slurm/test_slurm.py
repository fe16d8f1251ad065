"""Jobs under real Slurm, on two nodes."""

import json
import re
import subprocess
import sys

import pytest

from flesim.consumers.store.reading import read_kept
from tests.support.ops_compose import query
from tests.support.ops_hosts import wait_for
from tests.support.ops_slurm import cluster

RUN = ["minbias", "--seed=7", "--events=12000", "--store=candidates"]
DECIDED = ("collisions", "events", "lambda", "lines", "digest")


@pytest.fixture(scope="module")
def head(program):
    with cluster(program) as made:
        yield made


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    out = tmp_path_factory.mktemp("local")
    command = [sys.executable, "-m", "flesim", "run", *RUN, "--rate=max", "--set=report=false", f"--out={out}"]
    subprocess.run(command, check=True, capture_output=True)
    return out


def read(folder, name="summary.json"):
    return json.loads((folder / name).read_text()) if (folder / name).exists() else {}


def test_two_partitions_are_watched_changed_cancelled_and_resumed_and_equal_a_local_run(head, local, program, tmp_path):
    out = tmp_path / "run %j 'a' $(touch ran) `touch ran`; é"
    partitions = [out / "partition-0", out / "partition-1"]
    submit = ["flesim", "submit", "--nodes=2", f"--out={out}"]
    said = head.run(*submit, *RUN, "--partitions=2", "--rate=100Hz", "--set=report=false").stdout
    job = re.search(r"scancel (\d+)", said)[1]

    monitor = [f"--config.file={out}/prometheus.yml", "--web.listen-address=127.0.0.1:9090"]
    head.start(program("prometheus"), *monitor, log="prometheus")
    up = "count by (partition) (flesim_ready == 1) == 3"
    wait_for(lambda: len(query(head, program("curl"), "127.0.0.1:9090", up)) == 2, "six roles in Prometheus")
    wait_for(lambda: all(read(each, "status.json")["collisions"]["processed"] for each in partitions), "some work")
    assert head.run("squeue", "--noheader", "--format=%N").stdout.strip() == "one,two"
    assert "Together" in head.run("flesim", "status", out).stdout
    assert "Epoch 1" in head.run("flesim", "control", out, "--rate=150Hz", "--set=lines.lambda.share=0.5").stdout

    head.run("scancel", job)
    wait_for(lambda: not head.run("squeue", "--noheader").stdout, "the job's end")
    drained = read(out)
    assert drained["status"] == "interrupted", (out / "job.log").read_text()
    assert 0 < drained["collisions"]["processed"] == drained["collisions"]["offered"] < 12000

    head.run(*submit, "--resume", "--rate=max", "--sbatch=--wait")
    merged, expected = read(out), read(local)
    assert (merged["status"], merged["partitions"]) == ("complete", 2)
    assert {key: merged[key] for key in DECIDED} == {key: expected[key] for key in DECIDED}
    assert [epoch["changes"] for epoch in merged["epochs"]] == [{}, {"load.rate": 150, "lines.lambda.share": 0.5}]
    kept = [event for each in partitions for event in read_kept(each, "events")["event"].to_pylist()]
    assert sorted(kept) == read_kept(local, "events")["event"].to_pylist()
    assert "Partitions" in (out / "report.html").read_text()
    assert "srun" in (out / "job.log").read_text()
    assert not [*tmp_path.rglob("ran"), *head.folder.rglob("ran")]

    for folders, cause in [([partitions[0]] * 2, "hold [0, 0]"), ([partitions[0], local], "not partitions of one run")]:
        refused = head.run("flesim", "report", *folders, f"--out={tmp_path / 'merged'}", check=False)
        assert (refused.returncode, cause in refused.stderr) == (2, True), refused.stderr


def test_a_job_that_slurm_refuses_leaves_no_folder(head, tmp_path):
    refused = head.run("flesim", "submit", "--sbatch=--partition=absent", f"--out={tmp_path / 'run'}", check=False)
    assert refused.returncode == 2
    assert re.fullmatch("flesim: Slurm refused the job: .*invalid partition.*\n", refused.stderr)
    assert not (tmp_path / "run").exists()
