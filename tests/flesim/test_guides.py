"""Runs the guides' own commands and code, at a smaller size."""

import json
import re
import shlex
from pathlib import Path

import pytest

from flesim.cli import build_app
from flesim.studies.stress import study
from tests.support.files_samples import lab_collisions, urqmd_text

DOCS = Path(__file__).parents[2] / "docs"
SMALLER = {
    "--events 20000": "--events 3000",
    "--duration 20s": "--duration 1s --set replay.pool=1000",
    "spill_period=5s": "spill_period=1s",
    "flesim stress fles": "flesim stress fles --trial 2s --workers 1 --latency-limit 1min --set replay.pool=1000",
}

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


@pytest.fixture
def follow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")

    def run(guide):
        """Returns the names that the guide's Python has made."""
        text, names = (DOCS / "guides" / guide).read_text(encoding="utf-8"), {}
        for block in re.finditer(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
            language, code = block.groups()
            if language == "toml":
                Path(re.findall(r"`(\w+\.toml)`", text[: block.start()])[-1]).write_text(code)
            elif language == "python":
                exec(code, names)
            elif language == "sh":
                for full, small in SMALLER.items():
                    code = code.replace(full, small)
                for line in code.replace("\\\n", "").splitlines():
                    program, *words = shlex.split(line)
                    assert program == "flesim"
                    assert not build_app()(words, standalone_mode=False)
        return names

    return run


def test_the_daq_engineer_s_guide(follow, monkeypatch):
    def one_light_trial(holds, capacity_hz, target_hz):
        holds(1000.0)
        return 1000.0

    monkeypatch.setattr(study, "highest_rate", one_light_trial)
    monkeypatch.setattr(study, "LIGHTER_LOADS", ())
    made = follow("farm.md")
    assert made["stress"]["cores_for_10mhz"] > 0
    assert made["collisions"]["offered"] == made["collisions"]["processed"] + made["collisions"]["dropped"] > 0


def test_the_physicist_s_guide(follow):
    pytest.importorskip("xgboost", reason="training needs the train extra")
    for seed, name in enumerate(("train.f14", "test.f14")):
        Path(name).write_text(urqmd_text(lab_collisions(count=120, particles=30, seed=seed)))
    made = follow("own-physics.md")
    assert made["run"]["collisions"]["processed"] == 120
    assert made["line"]["bytes_per_s"]["value"] == pytest.approx(500e6, rel=0.5)
    assert 0 < made["line"]["efficiency"]["value"] < 1


def test_the_analyst_s_guide(follow):
    made = follow("kept-events.md")
    fit, true = made["fit"], made["candidates"]["truth"].to_pylist().count("signal")
    assert fit.valid and fit.values["mean"] == pytest.approx(1115.68, abs=0.2)
    assert fit.values["signal"] == pytest.approx(true, rel=0.1)
    assert made["rows"] == len(made["candidates"]) > len(made["fast"]) > 0
    assert len(made["kaons"]) and Path("peak.png").exists() and Path("kept.root").exists()

    page = (DOCS / "formats.md").read_text(encoding="utf-8").split("## A run's folder")[1]
    summary = json.loads(Path("first/summary.json").read_text())
    columns = [name for name in made["events"].column_names + made["candidates"].column_names if name[:5] != "line_"]
    files = [path.name + "/" * path.is_dir() for path in Path("first").iterdir()]
    assert not [name for name in (*summary, *columns) if f"`{name}`" not in page]
    assert not [name for name in files if f"`{name}" not in page]
