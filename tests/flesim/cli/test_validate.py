import json

import pytest
from typer.testing import CliRunner

from flesim.cli import build_app
from flesim.stream.errors import BadInput, FlesimError


def validate(*arguments):
    return CliRunner().invoke(build_app(), ["validate", *map(str, arguments)], catch_exceptions=False)


def test_the_simulation_meets_its_calibration(tmp_path):
    assert validate("--events", 600, "--out", tmp_path).exit_code == 0
    results = json.loads((tmp_path / "results.json").read_text())
    figures = results["figures"]
    targets = {key for key, figure in figures.items() if figure["required"] and figure["met"]}
    agreeing = ("true_lambdas", "ghosts", "physical", "relaxed", "peak_width", "tail_18.5", "tail_100", "model_gain")
    assert targets == {"peak_offset", "peak_width", *(f"fast_over_full_{key}" for key in agreeing)}
    fast, full = (results["levels"][level] for level in ("tracks", "digis"))
    assert full["true_lambdas"]["value"] == pytest.approx(5.5, abs=0.3)
    assert fast["ghosts"]["value"] == figures["ghosts"]["value"] == pytest.approx(full["ghosts"]["value"], rel=0.2)
    # Both follow flesim's tracker, which finds more and errs less than CBM's own on its real geometry
    of_cbm_s_tracker = {"true_lambdas", "ghosts", "physical", "fakes", "momentum_tail", "chi2_geo_3", "chi2_geo_6"}
    may_differ = (
        of_cbm_s_tracker
        | {"secondary_tracks", "tof_mismatched", "xi_width"}
        | {key for key in figures if key.startswith(("found_", "tail_"))}
    )
    assert {key for key, figure in figures.items() if not figure["met"]} <= may_differ

    for kind in ("ghosts", "physical"):
        assert sum(results["background"][kind].values()) == pytest.approx(figures[kind]["value"])
    fates = results["collision_fates"]
    assert all(sum(shares.values()) == pytest.approx(1) for shares in fates.values())
    assert fates["10 MHz"]["merged"] > 10 * fates["100 kHz"]["merged"]
    assert "Background by cause" in (tmp_path / "report.html").read_text()


def test_a_blind_detector_misses_and_still_gets_its_report(tmp_path):
    with pytest.raises(FlesimError, match="calibration missed: Λ peak"):
        validate("--events", 10, "--set", "simulation.detector.hit_efficiency=0", "--out", tmp_path)
    assert json.loads((tmp_path / "results.json").read_text())["figures"]["peak_width"]["value"] is None


def test_a_refusal_makes_no_folder(tmp_path):
    with pytest.raises(BadInput, match="no momentum"):
        validate("--field-tesla", 0, "--out", tmp_path / "report")
    assert not list(tmp_path.iterdir())
