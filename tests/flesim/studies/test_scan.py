import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from flesim.config import load_settings
from flesim.settings.schema import write_settings
from flesim.stream.errors import BadInput
from flesim.studies.scan.budget import BandwidthBudget
from flesim.studies.scan.curves import RunningSum
from flesim.studies.scan.study import run_scan
from tests.support.menu_streams import stream

COLLISIONS = 6000
MENU = (
    "lines.pairs={at_least=2, pt=[0.5, 2.0], store='candidates', share=0.025}",
    "lines.unbiased={at_least=0, share=0.2}",
)


@pytest.fixture(scope="module")
def scan():
    return run_scan(load_settings("minbias", [*MENU, f"events={COLLISIONS}"]))


@pytest.mark.parametrize("threshold", [0.05, 0.9])
def test_curves_equal_a_run_on_the_same_collisions(scan, threshold):
    run = stream("minbias", COLLISIONS, *MENU, "store.mode=none", f"threshold={threshold}")
    for name, line in run.summary["lines"].items():
        if name != "oversized":
            figures = scan.figures(name, threshold)
            assert figures["rate_hz"]._asdict() == pytest.approx(line["inclusive_hz"])
            assert figures["bytes_per_s"]._asdict() == pytest.approx(line["bytes_per_s"], rel=0.01)
            assert figures["bytes_per_s"].value == pytest.approx(line["bytes_per_s"]["value"])
            for key in ("efficiency", "signal_to_background"):
                assert figures[key]._asdict() == pytest.approx(line[key])


def test_a_fitted_menu_keeps_its_promise_on_other_collisions(scan, tmp_path):
    fitted = replace(scan, budget=BandwidthBudget.parse("2x"))
    write_settings(fitted.fitted_settings(), tmp_path / "fitted.toml")
    run = stream(str(tmp_path / "fitted.toml"), 3 * COLLISIONS, "store.mode=none")
    assert run.experiment.settings.seed != scan.settings.seed
    assert fitted.lines["unbiased"].prescale == pytest.approx(10.25, abs=0.25)  # a standard error to spare
    assert fitted.figures("lambda")["reduction"].value == pytest.approx(2 / 0.775, rel=0.06)
    assert run.figures.reduction.value > 2
    assert fitted.lines["pairs"].threshold > 0
    assert run.figures.line_peak("pairs").background.value > 30
    for predicted, seen in [
        (fitted.figures("lambda")["rate_hz"], run.summary["lines"]["lambda"]["inclusive_hz"]),
        (fitted.figures("pairs")["signal_to_background"], run.summary["lines"]["pairs"]["signal_to_background"]),
    ]:
        assert seen["value"] == pytest.approx(predicted.value, abs=3 * np.hypot(predicted.error, seen["error"]))


def test_a_lone_lambda_lines_threshold_becomes_the_models(scan):
    alone = scan.settings.model_copy(update={"lines": {"lambda": scan.settings.lines["lambda"]}})
    fitted = replace(scan, settings=alone, budget=BandwidthBudget.parse("30%")).fitted_settings()
    assert fitted.threshold == fitted.lines["lambda"].threshold > scan.model_thresholds["lambda"]
    assert replace(scan, budget=BandwidthBudget.parse("2x")).fitted_settings().threshold is None


def test_the_three_denominators_are_ordered_and_agree_with_the_maps(scan):
    every, accepted, reconstructed = scan.efficiencies["lambda"].values()
    assert 0 < every.overall.value < accepted.overall.value < reconstructed.overall.value < 1
    assert np.nanmax(reconstructed.by_rapidity_and_pt.value) <= 1
    assert reconstructed.by_centrality.value[0] == pytest.approx(reconstructed.overall.value, abs=0.06)


def test_without_truth_or_a_model_the_sidebands_and_the_prescale_serve():
    settings = load_settings("minbias", ["events=1500", "simulation.truth=false", "model=none"])
    scan = run_scan(settings, BandwidthBudget.parse("100kHz"))
    figures = scan.figures("lambda")
    assert (scan.lines["lambda"].threshold, figures["efficiency"], scan.efficiencies) == (None, None, {})
    assert 90e3 < figures["rate_hz"].value <= 100e3
    assert figures["signal_to_background"].value > 0


@pytest.mark.parametrize(("allowance", "threshold"), [(1, None), (2.5, 0.9), (4.5, 0.9), (5, 0.7), (99, 0.0)])
def test_the_lowest_threshold_leaves_a_standard_error_and_parts_no_tie(allowance, threshold):
    assert RunningSum(np.float32([0.7, 0.9, 0.2, 0.7]), np.ones(4)).lowest_within(allowance) == threshold


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("3 GB/s", ("bytes", 3e9, "second")),
        ("50kHz", ("events", 5e4, "second")),
        ("2%", ("events", 0.02, "offered")),
        ("250x", ("bytes", 0.004, "offered")),
    ],
)
def test_budgets_take_units(text, meaning):
    assert BandwidthBudget.parse(text) == BandwidthBudget(text, *meaning)


@pytest.mark.parametrize("text", ["300", "3GB", "10Gb/s", "-1kHz", "0x", "1e999x", "lots", ""])
def test_a_budget_that_means_nothing_is_refused(text):
    with pytest.raises(BadInput, match="3GB/s"):
        BandwidthBudget.parse(text)


def test_the_command_scans_a_users_generator_file_and_model(reference_data, tmp_path):
    from flesim.models import model_path

    (tmp_path / "mine.zip").write_bytes(model_path("bdt").read_bytes())
    words = ["--input", reference_data / "smash_particle_lists.oscar", "--model", "mine.zip", "--budget", "90%"]
    words += ["--set", "generator.frame=cm", "--set", "generator.beam_momentum=12"]
    command = [sys.executable, "-m", "flesim", "scan", *words, "--out", "scan"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "flesim run" in done.stdout
    assert json.loads((tmp_path / "scan" / "results.json").read_text())["lines"]["lambda"]["curve"][0]["threshold"] == 0
    assert load_settings(tmp_path / "scan" / "fitted.toml").model == tmp_path / "mine.zip"
    page = (tmp_path / "scan" / "report.html").read_text()
    assert "Threshold scan" in page and "Λ model: mine.zip" in page and "mine.zip" in done.stdout


def test_a_scan_warns_of_events_that_were_not_searched():
    with pytest.warns(UserWarning, match="events were not searched"):
        run_scan(load_settings("minbias", ["events=300", "finder.max_tracks=100"]))
