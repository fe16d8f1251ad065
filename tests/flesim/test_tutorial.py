"""Runs the tutorial in a real kernel, at a smaller size, and then uses the run that it has left."""

import json
import os
from pathlib import Path

import nbclient
import nbformat
import pytest

import flesim
from flesim.stream.errors import BadInput, FlesimError
from tests.support.delivery_runs import CHECKOUT, is_gone
from tests.support.store_runs import runs_of_0_1_0
from tests.support.user_tables import command

CHECKS = """
assert difference < 1e-4
assert kept == run.wait()["lambda"]["candidates"]["model"] > 1000 and run.wait()["status"] == "complete"
cuts, default, mine = figures.itertuples()
assert mine.model == "mine.zip" and mine.auc > 0.95 and mine.background < cuts.background / 3
"""


def test_the_notebook_has_under_20_lines_and_runs(tmp_path):
    notebook = nbformat.read(CHECKOUT / "docs" / "tutorial.ipynb", as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert sum(bool(line) for cell in cells for line in cell.source.splitlines()) < 20
    for cell in cells:
        cell.source = cell.source.replace("events=20_000", "events=2_000")
    notebook.cells.append(nbformat.v4.new_code_cell(CHECKS))
    environment = os.environ | {"PYTHONPATH": str(CHECKOUT), "OMP_NUM_THREADS": "1"}
    nbclient.NotebookClient(notebook, startup_timeout=300).execute(cwd=str(tmp_path), env=environment)
    assert (tmp_path / "comparison" / "report.html").exists()
    assert f'model = "{tmp_path / "mine.zip"}"' in (tmp_path / "stream" / "settings.toml").read_text()


def test_a_run_is_started_steered_killed_resumed_stopped_and_compared_with_another(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    quick = {"settings": {"report": False, "simulation": {"centrality": [0.5, 0.8]}}, "store": "candidates"}
    run = flesim.start(out="first", until_stopped=True, rate="2kHz", **quick)
    assert run.control({"lines.lambda.prescale": 2}, rate="3kHz").number == 1
    with pytest.raises(BadInput, match="seed"):
        run.control(seed=5)
    follower = flesim.follow(run, "events")
    seen = next(follower)["event"].to_pylist()
    with pytest.raises(TimeoutError):
        run.wait(0.01)
    pids = [process["pid"] for process in run.status()["processes"]]
    run.kill()
    assert all(map(is_gone, pids)) and not run.is_running
    with pytest.raises(FlesimError, match="was killed"):
        run.wait()
    with pytest.raises(BadInput, match="has ended"):
        run.control(paused=True)
    seen += [event for table in follower for event in table["event"].to_pylist()]
    with flesim.start(out=run, resume=True) as run:
        follower = flesim.follow(run, "events", after=follower.position)
        seen += next(follower)["event"].to_pylist()
    seen += [event for table in follower for event in table["event"].to_pylist()]
    assert sorted(seen) == flesim.read_kept(run, "events")["event"].to_pylist()
    assert len(seen) == run.wait()["events"]["kept"] and len(run.wait()["epochs"]) >= 2

    (runs_of_0_1_0(tmp_path) / "complete").rename("<other>")
    command("compare", "first", "<other>", "--out", "both")
    results, page = json.loads(Path("both/results.json").read_text()), Path("both/report.html").read_text()
    assert results["differences"]["store.mode"] == {"first": "candidates", "<other>": "events"}
    assert (
        results["differences"]["changes in epoch 1"]["first"]
        and "seed" not in results["differences"]
        and results["figures"]["events.kept"]["first"] == len(seen)
    )
    assert "&lt;other&gt;" in page and "<other>" not in page and "decisions differ" in capsys.readouterr().out
    for words, cause in [(["first"], "2 to 10"), (["first", "both"], "not the folder of a run")]:
        with pytest.raises(BadInput, match=cause):
            command("compare", *words, "--out", "none")
    for arguments, cause in [
        ({"evnets": 3}, "evnets"),
        ({"out": "first"}, "already holds a run"),
        ({"resume": True}, "as `out`"),
        ({"rate": "1kHz", "settings": {"load.rate": "2kHz"}}, "given twice"),
    ]:
        with pytest.raises(BadInput, match=cause):
            flesim.start(**arguments)
    assert not Path("none").exists() and not Path("runs").exists()
