"""A run's folder outlives the places of its files."""

import shutil

import numpy as np
import pyarrow as pa
import pytest

from flesim import write_table
from flesim.cli import build_app
from flesim.config import load_settings
from flesim.consumers.selector.totals import Totals
from flesim.experiments import experiment_for
from flesim.launch.compatibility import terms_of
from flesim.launch.epochs import RunEpochs
from flesim.launch.folder import RunFolder
from flesim.launch.launcher import Launch, run
from flesim.launch.request import RunRequest
from flesim.launch.results import FinishedRun, summarise
from flesim.launch.slurm.submit import prepared
from flesim.models import model_path
from flesim.stream.data.field import Dipole
from flesim.stream.data.outcome import TallyLayout
from flesim.stream.errors import BadInput
from tests.support.delivery_runs import flows
from tests.support.files_samples import lab_collisions, urqmd_text


def flesim(*words):
    assert not build_app()(list(map(str, words)), standalone_mode=False)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A table that records its field map, the map, and a model."""
    path = tmp_path_factory.mktemp("moved") / "project"
    grid = np.meshgrid(np.linspace(-60, 60, 13), np.linspace(-60, 60, 13), np.linspace(-10, 120, 27))
    points = [axis.ravel() for axis in grid]
    field = pa.table([*points, *Dipole().at(*points)], names=["x", "y", "z", "bx", "by", "bz"])
    write_table(field, path / "data/map.parquet")
    shutil.copy(model_path("default"), path / "mine.zip")
    flesim("simulate", "--events=600", f"--set=field.map={path}/data/map.parquet", f"--out={path}/data/tracks.parquet")
    return path


def test_a_run_that_was_moved_with_its_files_resumes_and_is_reported_once_they_are_gone(project, tmp_path, capsys):
    given = [f"input={project}/data/tracks.parquet", f"model={project}/mine.zip", "slice_tracks=2000", "report=false"]
    whole = run(load_settings(None, [*given, "load.rate=max"]), tmp_path / "whole").summary()
    with Launch(load_settings(None, [*given, "load.rate=50Hz"]), project / "runs/first") as launch:
        flows(launch.folder, launch, slices=1)
    moved = project.rename(tmp_path / "elsewhere")
    out = moved / "runs/first"

    def resume(*overrides):
        return run(RunRequest(None, ["load.rate=max", *overrides]).settings(True, out), out, resume=True).summary()

    try:
        with pytest.raises(BadInput, match="the hash of the lambda model"):
            resume(f"model={model_path('bdt')}")
        resumed = resume()
        assert resumed["parts"][0]["processed"] < whole["collisions"]["processed"]
        assert [resumed[key] for key in ("status", "digest", "lambda")] == [
            "complete",
            whole["digest"],
            whole["lambda"],
        ]
        shutil.move(out, out := tmp_path / "alone")
    finally:
        moved.rename(project.with_name("gone"))
    flesim("report", out)
    flesim("status", out)
    assert f"{whole['collisions']['processed']} processed" in capsys.readouterr().out


@pytest.mark.parametrize("truth", ["true", "false"])
def test_the_summary_of_a_generator_s_run_tells_its_tallies_without_the_input(tmp_path, truth):
    (path := tmp_path / "input.f14").write_text(urqmd_text(lab_collisions()))
    settings = load_settings(None, [f"input={path}", f"simulation.truth={truth}"])
    experiment = experiment_for(settings)
    totals = Totals(TallyLayout(experiment.tallies()).pack({"beam_seconds": np.array(3)}))
    ended = FinishedRun(settings, summarise(RunEpochs(settings, experiment), totals, "complete"), totals, [])
    path.unlink()
    assert [tally.name for tally in ended.experiment.tallies()] == [tally.name for tally in experiment.tallies()]


def test_a_farm_that_was_moved_with_its_model_is_submitted_again(tmp_path):
    (tmp_path / "old").mkdir()
    request = RunRequest(options={"model": shutil.copy(model_path("default"), tmp_path / "old/mine.zip")})
    with prepared(request, 1, 1, [], tmp_path / "old/farm", False):
        settings = request.settings().fixed(None)
        RunFolder.prepare(
            tmp_path / "old/farm/partition-0", False, settings, terms_of(settings, experiment_for(settings))
        )
    new = (tmp_path / "old").rename(tmp_path / "new")
    with prepared(RunRequest(), None, 1, [], new / "farm", True):
        assert load_settings(new / "farm/settings.toml").model == new / "mine.zip"
