import json

import pytest
from typer.testing import CliRunner

from flesim.cli import build_app
from flesim.stream.errors import BadInput, FlesimError


def validate(*arguments):
    return CliRunner().invoke(build_app(), ["validate", *map(str, arguments)], catch_exceptions=False)


def test_the_simulation_meets_its_calibration(tmp_path):
    assert validate("--events", 1000, "--out", tmp_path).exit_code == 0
    results = json.loads((tmp_path / "results.json").read_text())
    figures = results["figures"]
    targets = {key for key, figure in figures.items() if figure["required"] and figure["met"]}
    assert targets >= {"true_lambdas", "ghosts", "physical", "relaxed", "peak_offset", "peak_width"}
    may_differ = {"secondary_tracks", "found_fast_secondaries", "found_slow_secondaries", "tof_mismatched"}
    assert {key for key, figure in figures.items() if not figure["met"]} <= may_differ
    assert len(figures.keys() - may_differ) >= 27

    for kind in ("ghosts", "physical"):
        assert sum(results["background"][kind].values()) == pytest.approx(figures[kind]["value"])
    fates = results["collision_fates"]
    assert all(sum(shares.values()) == pytest.approx(1) for shares in fates.values())
    assert fates["10 MHz"]["merged"] > 10 * fates["100 kHz"]["merged"]
    assert "Background by cause" in (tmp_path / "report.html").read_text()


def test_a_blind_detector_misses_and_still_gets_its_report(tmp_path):
    with pytest.raises(FlesimError, match="calibration missed: True Λ"):
        validate("--events", 10, "--set", "simulation.detector.hit_efficiency=0", "--out", tmp_path)
    assert json.loads((tmp_path / "results.json").read_text())["figures"]["peak_width"]["value"] is None


def test_a_refusal_makes_no_folder(tmp_path):
    with pytest.raises(BadInput, match="no momentum"):
        validate("--field-tesla", 0, "--out", tmp_path / "report")
    assert not list(tmp_path.iterdir())
