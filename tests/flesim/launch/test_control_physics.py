"""Changes of a live run's menu and models, with the real experiments."""

import json

import numpy as np
import pytest

import flesim
from flesim.config import load_settings
from flesim.experiments import experiment_for
from flesim.launch.compatibility import hashes_of
from flesim.launch.control import ChangeRefused, change_run
from flesim.launch.epochs import RunEpochs, revised_experiment
from flesim.launch.launcher import Launch
from flesim.launch.results import report_own_run
from flesim.models import model_path
from flesim.stream.delivery.protocol import Change
from flesim.stream.errors import BadInput
from tests.support.delivery_runs import assert_balanced, flows, until


@pytest.fixture(scope="module")
def steered(tmp_path_factory):
    """The prescale is changed three times. A line comes and goes, a shadow line comes, and the model is replaced."""
    given = ["until_stopped=true", "load.rate=5kHz", "store.mode=candidates", "store.segment=100kB", "report=false"]
    with Launch(load_settings("minbias", given), tmp_path_factory.mktemp("steered")) as launch:
        folder = launch.folder
        flows(folder, launch)
        with pytest.raises(ChangeRefused, match="cannot score lambda"):
            change_run(folder.path, {"model": str(model_path("kshort"))})
        for change in (
            ["lines.lambda.prescale=4", "lines.all.at_least=0", "lines.all.prescale=50"],
            ["lines.lambda.prescale=10", 'lines.shadow={threshold = 0.1, store = "none"}', "lines.all=none"],
            ["lines.lambda.prescale=2", "lines.kaon.channel=kshort", "model=paper", "lines.shadow.threshold=0.2"],
        ):
            number = change_run(folder.path, overrides=change).number
            until(lambda n=number: (e := folder.status()["epoch"])["number"] == n and e["slices"]["processed"] > 7)
        launch.stop()
        return launch.wait()


def test_weights_give_the_true_yield_across_three_changes_of_prescale(steered):
    summary = steered.summary()
    assert_balanced(summary)
    true = flesim.read_kept(steered.path, "candidates").to_pandas().query("pdg == 3122 and truth == 'signal'")
    assert true.groupby("epoch").weight.max().tolist() == pytest.approx([1, 1 / (1 - 0.75 * 0.98), 10, 2])
    by_event = true.groupby("event").weight.agg(["sum", "max"])
    error = np.sqrt((by_event["sum"] ** 2 * (1 - 1 / by_event["max"])).sum())
    accepted = summary["lambda"]["decays"]["model"]
    assert accepted == sum(epoch["lambda"]["decays"]["model"] for epoch in summary["epochs"])
    assert abs(true.weight.sum() - accepted) < 4 * error < 0.3 * accepted
    assert len(true) < 0.8 * accepted


def test_the_stored_events_have_the_lines_of_all_epochs(steered):
    summary, table = steered.summary(), flesim.read_kept(steered.path, "events")
    names, events = json.loads(table.schema.metadata[b"flesim.lines"]), table.to_pandas()
    assert names == list(summary["lines"]) == ["all", "kaon", "lambda", "shadow", "oversized"]
    assert events.groupby("epoch").size().tolist() == [epoch["events"]["kept"] for epoch in summary["epochs"]]
    for bit, name in enumerate(names):
        assert (events[f"line_{name}"] == (events.lines.to_numpy() >> bit & 1)).all()
        each = [epoch["lines"].get(name, {"kept": 0})["kept"] for epoch in summary["epochs"]]
        assert summary["lines"][name]["kept"] == sum(each) == (0 if name == "shadow" else events[f"line_{name}"].sum())
    assert summary["lines"]["shadow"]["inclusive"] > events.line_shadow.sum() > 0
    kaons = flesim.read_kept(steered.path, "events", columns=["epoch"], filter=[("line_kaon", "==", True)])
    assert set(kaons["epoch"].to_pylist()) == {3}
    assert {part.schema.names == table.schema.names for part in flesim.follow(steered.path, "events")} == {True}
    assert len({epoch["files"]["the lambda model"] for epoch in summary["epochs"]}) == 2
    page = report_own_run(steered.path).read_text()
    assert "removed the line all" in page and "K⁰s candidates" in page


def revised(epochs, *overrides):
    change = Change(change="0" * 32, overrides=list(overrides), options={}, folder="/", paused=None, partitions=1)
    return epochs.revised(change, epochs.epochs[-1].settings["load"])


def epochs_of(preset, *overrides):
    settings = load_settings(preset, overrides).fixed(None)
    experiment = experiment_for(settings)
    return RunEpochs(settings, experiment, hashes_of(experiment))


def test_changes_that_would_spoil_the_records_are_refused(tmp_path):
    own = tmp_path / "own.zip"
    own.write_bytes(model_path("default").read_bytes())
    epochs = epochs_of("minbias", f"model={own}", "lines.lambda.threshold=0.5")
    with pytest.raises(BadInput, match="has counted lambda"):
        revised(epochs, "lines.lambda.channel=kshort")
    with pytest.raises(BadInput, match="was set for another lambda model"):
        revised_experiment(epochs.settings[0], epochs.revision(revised(epochs, "model=paper")))
    epochs.add(revised(epochs, *(f"lines.a{number}.prescale=2" for number in range(61))))
    with pytest.raises(BadInput, match="at most 62 lines, counting those that it has had"):
        revised(epochs, "lines.a0=none", "lines.b.prescale=2")
    own.write_bytes(model_path("paper").read_bytes())
    with pytest.raises(BadInput, match="give a new model a name of its own"):
        revised(epochs, "lines.lambda.prescale=2")


def test_gluex_takes_another_model_and_menu():
    epochs = epochs_of("gluex")
    epoch = revised(epochs, "neutral_model=paper", "lines.kaon_plus=none", "lines.pion.channel=pi+")
    epochs.add(epoch)
    experiment = revised_experiment(epochs.settings[0], epochs.revision(epoch))
    outcome = experiment.processor().process(experiment.source(500).make(0))
    assert "line_kaon_plus" not in outcome.tables["events"].schema.names
    assert any(outcome.tables["events"]["line_pion"].to_pylist())
    assert {"kaon_plus", "pion"} <= epochs.whole.settings.lines.keys()
    assert epoch.files["the neutral model"] != epochs.epochs[0].files["the neutral model"]
