"""A user's own function of the candidates, named in the settings."""

import numpy as np
import pytest

from flesim.config import load_settings
from flesim.experiments.cbm import Cbm
from flesim.stream.errors import BadInput, FlesimError
from tests.support.menu_streams import stream

SOURCE = """
import numpy as np

def forward(candidates, least):
    assert not [name for name in candidates.column_names if name.startswith(("mc_", "tru", "track_"))]
    return candidates["rapidity"].to_numpy() > least

def half(candidates):
    return np.full(len(candidates), 0.5)

def raising(candidates):
    return candidates["nothing"]

def short(candidates):
    return [True]

def logits(candidates):
    return np.full(len(candidates), 3.0)
"""


@pytest.fixture
def staged(tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE)
    return lambda function, *more: (f"stages.mine.file={tmp_path}/mine.py", f"stages.mine.function={function}", *more)


def test_a_stage_vetoes_candidates_and_rotated_pairs_and_is_timed(staged):
    plain, vetoed = stream("minbias", 500), stream("minbias", 500, *staged("forward", "stages.mine.options.least=1.6"))
    rapidity = plain.table("candidates")["rapidity"].to_numpy()
    assert 0 < (rapidity > 1.6).sum() < len(rapidity)
    np.testing.assert_array_equal(vetoed.table("candidates")["rapidity"].to_numpy(), rapidity[rapidity > 1.6])
    assert set(vetoed.outcomes[0].stage_s) == set(vetoed.experiment.processor().stages) >= {"user_mine"}
    cuts, model = stream("minbias", 500, "model=none", *staged("forward", "stages.mine.options.least=9")).counts[
        "lambda_rotated_mass_candidates"
    ]
    assert cuts.sum() > 0 == model.sum()


def test_a_stage_from_a_module_may_give_scores(staged, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    runs = [stream("minbias", 100, "stages.mine.function=mine:half", f"threshold={least}") for least in (0.4, 0.6)]
    assert set(runs[0].table("candidates")["score"].to_pylist()) == {0.5}
    assert runs[1].total("events_kept") == 0


def test_a_stage_s_file_is_in_the_fingerprint(staged, tmp_path):
    before = Cbm(load_settings("minbias", staged("half"))).fingerprint()
    (tmp_path / "mine.py").write_text(SOURCE.replace("0.5", "0.6"))
    after = Cbm(load_settings("minbias", staged("half"))).fingerprint()
    assert [name for name in before if before[name] != after[name]] == ["the stage mine"]


@pytest.mark.parametrize(
    ("given", "kind", "cause"),
    [
        (["absent"], BadInput, "has no function absent"),
        (["forward"], BadInput, "missing a required argument: 'least'"),
        (["mine:half"], BadInput, "together with `file`"),
        (["half", "stages.mine.channel=xi"], BadInput, "the run has lambda"),
        (["half", "stages.other.function=no_such_module:f"], BadInput, "stage other.*No module named"),
        (["raising"], FlesimError, r"stage mine \(raising\) failed: KeyError.*mine.py, line 12"),
        (["short"], FlesimError, "a boolean or a score for each"),
        (["logits"], FlesimError, "not between 0 and 1"),
    ],
)
def test_a_stage_s_faults_are_named(staged, given, kind, cause):
    with pytest.raises(kind, match=cause):
        stream("minbias", 50, *staged(*given))
