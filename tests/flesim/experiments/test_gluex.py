import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from flesim.config import load_settings
from flesim.consumers.store.reading import read_kept
from flesim.experiments.gluex import Gluex
from flesim.launch.launcher import run
from flesim.stream.data.gluex import VERDICTS
from flesim.stream.errors import BadInput
from flesim.studies.pid import commands


def outcomes(*overrides, particles=3000):
    experiment = Gluex(load_settings("gluex", overrides))
    experiment.check()
    source, processor = experiment.source(particles), experiment.processor()
    processor.warm_up()
    results = [processor.process(source.make(number)) for number in range(experiment.plan(particles).slices)]
    totals = {tally.name: sum(result.counts[tally.name] for result in results) for tally in experiment.tallies()}
    assert totals.keys() == results[0].counts.keys()
    assert all(totals[tally.name].shape == tally.shape for tally in experiment.tallies())
    return results, experiment.summarise(totals, totals)


def digest(results):
    return sum(result.digest for result in results) % 2**64


def test_a_runs_confusion_matrices_are_the_offline_ones(tmp_path):
    settings = load_settings("gluex", ["load.rate=max", "seed=5", "events=9001"])
    summary = run(settings, tmp_path / "run").summary()
    commands.simulate(tmp_path / "data", {}, 9001, seed=5)
    commands.report_evaluation(tmp_path / "data", None, tmp_path / "offline", 0.4)
    offline = json.loads((tmp_path / "offline" / "results.json").read_text())

    assert summary["collisions"]["processed"] == 9001
    assert summary["events"]["built"] == offline["test_events"] > 3000
    assert summary["pid"]["model"] == offline["methods"]["mlp"]
    assert summary["pid"]["cuts"] == offline["methods"]["cuts"]
    assert "neither reproduce nor beat" in (tmp_path / "run" / "report.html").read_text()
    kept = read_kept(tmp_path / "run", "candidates")
    assert len(kept) == summary["events"]["kept"] == len(np.unique(read_kept(tmp_path / "run")["event"]))
    assert summary["lines"]["kaon_plus"]["kept"] == summary["pid"]["identified"]["K+"] > 0

    # The shipped models, on events that they never saw.
    charged, neutral = offline["charged_mean_accuracy"], offline["neutral_mean_accuracy"]
    assert min(charged["mlp"], charged["bdt"]) > charged["cuts"] + 0.15
    assert min(neutral["mlp"], neutral["bdt"]) > 0.82


def test_decisions_depend_on_neither_the_slicing_nor_the_truth():
    whole, summary = outcomes("gun.slice_particles=3000")
    sliced, sliced_summary = outcomes("gun.slice_particles=131")
    blind, blind_summary = outcomes("gun.truth=false")
    assert digest(whole) == digest(sliced) == digest(blind) != 0
    assert summary == sliced_summary
    assert blind_summary["pid"] == {"identified": summary["pid"]["identified"]}


def test_without_a_model_the_cuts_decide():
    _, summary = outcomes("model=none")
    assert summary["pid"]["model"]["mean_accuracy"] == summary["pid"]["cuts"]["mean_accuracy"] | {"neutral": 0}
    assert summary["lines"]["kaon_long"]["kept"] == 0 < summary["lines"]["kaon_plus"]["kept"]


def test_lines_cut_on_confidence_and_momentum_and_store_what_they_ask_for():
    line = 'lines.hard={channel="p", threshold=0.999, pt=[0.7, 2], store="candidates"}'
    (result,), _ = outcomes(line, "lines.unbiased=none", particles=2000)
    particles = result.tables["candidates"]
    hard = particles.filter(result.tables["events"]["line_hard"]).to_pydict()
    assert set(hard["identified"]) == {"p"} and min(hard["confidence"]) >= 0.999
    assert np.hypot(hard["px"], hard["py"]).min() >= 0.7
    assert set(result.tables["tracks"]["event"].to_pylist()) == set(particles["event"].to_pylist()) - set(hard["event"])
    assert set(particles["identified"].to_pylist()) <= set(VERDICTS)


def test_a_replayed_slice_is_stored_under_new_identities():
    experiment = Gluex(load_settings("gluex", ["lines.unbiased=none"]))
    first, processor = experiment.source(500).make(0), experiment.processor()
    once, again = processor.process(first), processor.process(replace(first, shift=experiment.plan(500).span))
    for name, table in once.tables.items():
        assert np.array_equal(np.asarray(table["event"]) + 501, again.tables[name]["event"])
    with pytest.raises(BadInput, match="its truth lacks"):
        processor.process(replace(first, truth={"fired": first.truth["fired"].slice(100)}))
    with pytest.raises(BadInput, match="needs the table `rows`"):
        processor.process(replace(first, data={"tracks": pa.record_batch({"x": [1]})}))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("lines.x.channel=kaon", "there are p, pbar, K"),
        ("lines.kaon_plus.at_least=2", "a GlueX event has one"),
        ("lines.kaon_long.pt=[0, 1]", "not measured for KL"),
        ("model=/no/such/model.zip", "neither a file nor"),
        ("curves=/no/such/curves.json", "cannot read"),
        ("device=cuda", "device"),
    ],
)
def test_wrong_settings_are_named(override, message):
    with pytest.raises(BadInput, match=message):
        Gluex(load_settings("gluex", [override])).check()
