from dataclasses import replace

import pytest

from flesim.config import load_settings
from flesim.experiments.cbm import Cbm
from flesim.experiments.cbm.settings import without_foreign_thresholds
from flesim.models import model_path
from flesim.settings.schema import write_settings
from flesim.stream.errors import BadInput
from flesim.studies.scan.budget import BandwidthBudget
from flesim.studies.scan.study import run_scan


def check(config, *overrides, **options):
    Cbm(load_settings(config, overrides, options)).check()


@pytest.fixture
def fitted(tmp_path):
    (tmp_path / "mine.zip").write_bytes(model_path("default").read_bytes())
    scan = run_scan(load_settings("minbias", ["events=500", f"model={tmp_path / 'mine.zip'}"]))
    write_settings(replace(scan, budget=BandwidthBudget.parse("10%")).fitted_settings(), tmp_path / "fitted.toml")
    return tmp_path / "fitted.toml"


def test_a_fitted_menu_takes_its_own_model_under_any_name_and_no_other(fitted):
    check(fitted)
    check(fitted, model="default")
    with pytest.raises(BadInput, match=r"threshold and lines\.lambda\.threshold were set for another lambda model"):
        check(fitted, model="bdt")
    with pytest.raises(BadInput, match=r"lines\.lambda\.threshold"):
        check(fitted, "threshold=0.9", model="bdt")
    for value in ("0.9", "none"):
        check(fitted, f"threshold={value}", f"lines.lambda.threshold={value}", model="bdt")


def test_a_model_that_was_replaced_under_its_name_is_another_model(fitted):
    fitted.with_name("mine.zip").write_bytes(model_path("bdt").read_bytes())
    with pytest.raises(BadInput, match="another lambda model"):
        check(fitted)


def test_a_threshold_in_any_file_belongs_to_the_model_in_force_there(tmp_path):
    (tmp_path / "base.toml").write_text('model = "paper"\nthreshold = 0.9\n')
    (tmp_path / "other.toml").write_text('extends = "base.toml"\nmodel = "bdt"\n')
    check(tmp_path / "base.toml")
    check("fles", model="bdt")  # none of its Λ lines has a threshold
    for config, overrides in ((tmp_path / "other.toml", []), ("fles", ["models.antilambda=bdt"])):
        with pytest.raises(BadInput, match="set for another"):
            check(config, *overrides)


def test_a_scan_starts_a_new_model_from_its_own_threshold_but_keeps_one_that_is_given_for_it(fitted):
    with pytest.warns(UserWarning, match="^threshold was set for another model"):
        settings = without_foreign_thresholds(load_settings(fitted, ["lines.lambda.threshold=0.2"], {"model": "bdt"}))
    Cbm(settings).check()
    assert (settings.threshold, settings.lines["lambda"].threshold) == (None, 0.2)
