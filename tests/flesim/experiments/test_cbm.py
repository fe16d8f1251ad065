import json
import subprocess
import sys

import numpy as np
import pytest

import flesim
from flesim.analysis.peaks import Peak
from flesim.analysis.values import Measured
from flesim.config import load_settings
from flesim.experiments.cbm import Cbm
from flesim.stream.errors import BadInput
from flesim.views.page import render
from tests.support.menu_streams import stream

RARE = ("antilambda", "xi", "omega")


@pytest.fixture(scope="module")
def embedded():
    return stream(
        "fles",
        12_000,
        "seed=5",
        "store.mode=candidates",
        "simulation.embedding={omega=2, xi=2, antilambda=1, antixi=0.1, antiomega=0.02}",
    )


@pytest.mark.parametrize("name", RARE)
def test_a_rare_line_keeps_most_of_what_is_found(embedded, name):
    efficiency = embedded.figures.line_efficiency(name)
    assert efficiency.error < 0.04
    assert efficiency.value > 0.7


@pytest.mark.parametrize(("pdg", "table_mass"), [(3312, 1.32171), (3334, 1.67245)])
def test_cascades_peak_at_their_table_mass_with_pulls_near_one(embedded, pdg, table_mass):
    candidates = {name: np.array(column) for name, column in embedded.table("candidates").to_pydict().items()}
    true = (candidates["pdg"] == pdg) & (candidates["truth"] == "signal")
    offset = candidates["mass"][true] - table_mass
    low, high = np.percentile(offset / candidates["mass_err"][true], [15.87, 84.13])
    assert abs(np.median(offset)) < 0.0005
    assert 0.8 < (high - low) / 2 < 1.3


def test_a_cascades_model_serves_its_antiparticle():
    lines = (f"lines.{name}.channel={name}" for name in ("antixi", "antiomega"))
    figures = stream("minbias", 8000, *lines, "store.mode=none", "simulation.embedding={antixi=2, antiomega=2}").figures
    for name in ("antixi", "antiomega"):
        assert figures.line_efficiency(name).value > 0.85
        found, accepted = (figures.totals.get("candidates", name, selection).value for selection in ("found", "model"))
        assert accepted < 0.2 * found


def test_embedding_weights_give_back_the_real_beam():
    real, raised = (
        stream("minbias", 6000, "store.mode=none", f"simulation.embedding.lambda={extra}").figures for extra in (0, 3)
    )
    assert (
        raised.totals.get("line_kept_events", "lambda").value
        > 1.03 * real.totals.get("line_kept_events", "lambda").value
    )
    for tally in [("decays", "lambda", "all"), ("decays", "lambda", "model"), ("line_events", "lambda", "inclusive")]:
        ratio = raised.totals.get(*tally).over(real.totals.get(*tally))
        assert ratio.value == pytest.approx(1, abs=3 * ratio.error)


def test_significance_is_the_real_beams_and_gains_nothing_from_replay(embedded):
    once = embedded.counts
    replayed = embedded.experiment.figures({name: 4 * counts for name, counts in once.items()}, once)
    peak = embedded.figures.peak("omega", "model")
    signal, background = peak.signal.value, peak.background.value
    assert peak.significance.value == pytest.approx(signal / (signal + background) ** 0.5)
    assert replayed.peak("omega", "model").significance.value == pytest.approx(peak.significance.value)
    assert replayed.line_efficiency("xi") == pytest.approx(embedded.figures.line_efficiency("xi"))


def test_a_lines_name_stays_text_in_the_report_and_the_summary(tmp_path):
    name = '<b>$x_{$ "Λ", y</b>'
    (tmp_path / "menu.toml").write_text(f"[lines.lambda]\n[lines.'{name}']\nat_least = 2\n", encoding="utf-8")
    run = stream(str(tmp_path / "menu.toml"), 300)
    page = render("run", run.experiment.report(run.counts, run.counts))
    assert "&lt;b&gt;$x_{$" in page
    assert "<b>$x" not in page
    assert json.loads(json.dumps(run.summary, allow_nan=False))["lines"][name]["kept"] > 0


def test_nothing_counted_yet_gives_no_figures_and_no_error():
    experiment = Cbm(load_settings("minbias"))
    zeros = {tally.name: np.zeros(tally.shape, np.int64) for tally in experiment.tallies()}
    summary = json.loads(json.dumps(experiment.summarise(zeros, zeros), allow_nan=False))
    assert summary["lambda"]["model"] == {"signal": 0, "physical": 0, "ghost": 0}
    assert summary["menu"]["reduction"] is None
    assert set(experiment.headlines(zeros, zeros).values()) == {"–"}
    assert "Trigger menu" in render("run", experiment.report(zeros, zeros))


def test_the_selector_loads_no_compiler_and_no_inference():
    code = (
        "import sys; from flesim.config import load_settings; from flesim.experiments.cbm import Cbm;"
        "e = Cbm(load_settings('fles')); e.tallies(); e.plan(10); e.headlines({}, {}); e.fingerprint();"
        "print(sorted({'numba', 'onnxruntime', 'matplotlib'} & sys.modules.keys()))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"


def test_a_table_with_mothers_labels_v0s_and_nothing_more(reference_data):
    run = stream("fles", None, f"input={reference_data / 'tracks.parquet'}", "field.tesla=-1")
    assert run.summary["lambda"]["cuts"]["signal"] > 100
    assert "efficiency" not in run.summary["lambda"]
    assert "cuts" not in run.summary["xi"]
    assert "inclusive_hz" not in run.summary["lines"]["lambda"]
    assert "pv_x" in run.table("tracks").column_names


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["lines.mine.channel=sigma"], "'mine' has the channel 'sigma'"),
        (["models.lambda=bdt"], "the setting `model`"),
        (["model=absent.onnx"], "absent.onnx"),
        (["models.xi=paper"], "trained on lambda"),
        (["input=absent.parquet"], "absent.parquet"),
        (["simulation.embedding.xi=1", "simulation.truth=false"], "needs simulation.truth"),
        (["lines.xi.mass=[1310, 1330]"], "'xi' can never fire"),
        (["finder.highest_mass=1.13"], "sidebands"),
        (["model=none", "threshold=0.5"], "no score"),
    ],
)
def test_what_would_stop_a_role_is_refused_at_once(overrides, cause):
    with pytest.raises(BadInput, match=cause):
        Cbm(load_settings("fles", overrides)).check()


def test_a_rare_classifier_trains_and_is_a_model_of_its_channel(tmp_path):
    pytest.importorskip("torch")
    from flesim.consumers.inference.model import archive_of
    from flesim.training.cbm.rare import train_rare

    model = train_rare(load_settings("minbias"), "xi", 4000, seed=1)
    assert "mass" not in model.features
    (tmp_path / "xi.zip").write_bytes(archive_of(model))
    own = ("lines.xi.channel=xi", f"models.xi={tmp_path / 'xi.zip'}", "simulation.embedding.xi=1", "store.mode=none")
    figures = stream("minbias", 4000, *own).figures
    found, accepted = (figures.totals.get("candidates", "xi", selection).value for selection in ("found", "model"))
    assert figures.line_efficiency("xi").value > 0.8
    assert accepted < 0.3 * found


def test_a_significance_has_the_error_of_its_signal_even_where_that_is_zero():
    assert Peak(Measured(0, 10), Measured(100, 7)).significance == pytest.approx((0, 1))
    assert Peak(Measured(100, 10), Measured(0, 0)).significance == pytest.approx((10, 0.5))


def test_stored_weights_give_the_real_beam_under_embedding():
    run = stream("minbias", 3000, "simulation.embedding.lambda=3", "store.mode=candidates")
    events, candidates = run.table("events"), run.table("candidates")
    assert events["weight"].to_numpy().sum() == pytest.approx(run.summary["lines"]["lambda"]["inclusive"], rel=1e-4)
    signal = candidates["weight"].to_numpy()[candidates["truth"].to_numpy() == "signal"]
    assert signal.sum() == pytest.approx(run.summary["lambda"]["decays"]["model"], rel=1e-4)
    assert signal.sum() < 0.9 * len(signal)


@pytest.mark.parametrize("preset", ["fles", "gluex"])
def test_a_replay_has_the_physics_of_its_pool_and_marks_the_copies(tmp_path, preset):
    more = ["--rate", "max", "--set", "report=false"]
    for name, words in {
        "once": ["--events", 2000],
        "again": ["--events", 7000, "--replay", "--set", "replay.pool=2000"],
    }.items():
        words = [sys.executable, "-m", "flesim", "run", preset, *map(str, words), *more, "--out", tmp_path / name]
        subprocess.run(words, check=True, capture_output=True)
    once, again = (json.loads((tmp_path / name / "summary.json").read_text()) for name in ("once", "again"))
    for key in ("lambda", "xi", "omega", "menu", "event_building") if preset == "fles" else ("pid",):
        assert again[key] == once[key]
    for name, line in once["lines"].items():
        assert again["lines"][name] | {"kept": line["kept"]} == line
    assert again["events"]["kept"] > 2 * once["events"]["kept"]
    for table in ("events", "candidates"):
        stored = flesim.read_kept(tmp_path / "again", table)
        originals = stored.filter(~stored["repeated"].to_numpy())
        assert originals["event"] == flesim.read_kept(tmp_path / "once", table)["event"]
