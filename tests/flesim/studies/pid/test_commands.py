import json

import pytest
from typer.testing import CliRunner

from flesim.cli.pid import steps
from flesim.stream.errors import BadInput


def pid(*arguments):
    return CliRunner().invoke(steps, list(map(str, arguments)), catch_exceptions=False).output


def test_the_steps_follow_one_another(tmp_path):
    data, models = tmp_path / "data", tmp_path / "models"
    assert "(0.637)" in pid("simulate", "--training", 100, "--validation", 20, "--test", 30, "--out", data)
    pid("train", data, "--budget", "small", "--set", "rounds=8", "--method", "bdt", "--out", models)
    assert "do not reproduce the paper's" in pid("evaluate", data, "--models", models, "--out", tmp_path / "judged")
    results = json.loads((tmp_path / "judged" / "results.json").read_text())
    assert results["charged_mean_accuracy"].keys() == {"cuts", "cuts_fitted", "bdt"}
    assert results["test_events"] == 13 * 30
    with pytest.raises(BadInput, match="overwrites nothing"):
        pid("explain", data, "--models", models, "--out", tmp_path / "judged")
    with pytest.raises(BadInput, match="not a folder of models"):
        pid("evaluate", data, "--models", data, "--out", tmp_path / "other")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["simulate", "--events", 10, "--test", 5], "cannot go with --test"),
        (["simulate", "--training", 0, "--validation", 0, "--test", 0], "nothing to simulate"),
        (["train", "data", "--set", "trails=3"], "trials"),
        (["evaluate", "data", "--threshold", "nan"], "a probability"),
        (["evaluate", "no-such-folder"], "there is no"),
    ],
)
def test_wrong_arguments_leave_nothing_behind(tmp_path, arguments, message):
    with pytest.raises(BadInput, match=message):
        pid(*arguments, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()
