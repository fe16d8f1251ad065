import numpy as np
import pyarrow as pa
import pytest

from flesim.consumers.gluex.cuts import PAPER_CURVES, identify_by_cuts
from flesim.consumers.gluex.features import AVAILABLE, features
from flesim.consumers.gluex.identification import Identifier, conclude
from flesim.consumers.gluex.rows import HypothesisRows
from flesim.consumers.inference.model import load_model
from flesim.models import model_path
from flesim.stream.data.gluex import CLASSES, VERDICTS
from flesim.stream.errors import BadInput
from tests.support.gluex_samples import rows_of, shots, split


def track(hypothesis, late=0.0, dedx=np.nan, energy=0.1, p=0.5, flight=4.0, **more):
    times = {"tShower": flight + late, "tFlight": flight}
    momentum = {"px": p, "py": 0, "pz": 0}
    return {"event": 0, "hypothesis": hypothesis, "dEdxCDC": dedx * 1e-6, "E": energy} | momentum | times | more


def test_the_papers_curves_are_in_gev_per_cm():
    at_half = [curve.at(np.array([0.5]))[0] for curve in PAPER_CURVES]
    assert at_half == pytest.approx([4.975e-6, 2.579e-6, 2.194e-6], rel=1e-3)


@pytest.mark.parametrize(
    ("hypotheses", "verdict"),
    [
        ([track(11, dedx=2.4)], "e-"),
        ([track(-11, dedx=2.5, energy=0.85, p=0.9)], "e+"),  # past the crossing of f2 and f3, by E/p alone
        ([track(11, dedx=1.8)], "no_id"),
        ([track(211, dedx=2.4)], "pi+"),
        ([track(-211, dedx=2.4, energy=0.5)], "no_id"),
        ([track(211, late=0.54)], "pi+"),
        ([track(211, late=0.56)], "no_id"),
        ([track(321, late=0.8, flight=10)], "no_id"),
        ([track(321, late=0.8, flight=10, E1E9=0.5)], "K+"),
        ([track(321, late=0.8, flight=10, dedx=3)], "K+"),
        ([track(-2212, late=1.2, flight=25, dedx=6)], "pbar"),
        ([track(211, late=0.3), track(321, late=-0.2)], "K+"),
        ([track(-11, late=0.0), track(211, late=0.1), track(321, late=-0.2)], "pi+"),
        ([track(0, flight=np.nan)], "no_id"),
    ],
)
def test_the_cuts(hypotheses, verdict):
    assert [VERDICTS[place] for place in identify_by_cuts(rows_of(*hypotheses)).identified] == [verdict]


def test_a_prediction_must_match_its_hypothesis_and_be_confident():
    cases = [
        (0, 211, "K+", 0.99), (0, 321, "K+", 0.6), (0, 2212, "p", 0.5),
        (1, 211, "e+", 0.9), (1, 321, "p", 0.9),
        (2, -211, "pi-", 0.4),
        (3, 0, "n", 0.45),
        (4, 0, "KL", 0.35),
    ]  # fmt: skip
    rows = rows_of(*({"event": event, "hypothesis": hypothesis} for event, hypothesis, _, _ in cases))
    verdicts = conclude(rows, np.array([CLASSES.index(case[2]) for case in cases]), np.array([c[3] for c in cases]))
    assert [VERDICTS[place] for place in verdicts.identified] == ["K+", "no_id", "no_id", "n", "no_id"]
    assert verdicts.row.tolist() == [1, 3, 5, 6, 7]
    assert verdicts.confidence == pytest.approx([0.6, 0, 0, 0.45, 0])


def test_no_feature_gives_the_hypothesis_away():
    rows = split().of_kind("charged").rows.take(slice(500))
    disguised = HypothesisRows({**rows.columns, "hypothesis": np.full(500, 211), "tFlight": np.zeros(500)})
    np.testing.assert_equal(features(rows, AVAILABLE), features(disguised, AVAILABLE))


def test_a_model_of_other_classes_is_refused():
    with pytest.raises(BadInput, match="has the classes gamma, KL, n, not p, pbar"):
        Identifier(load_model(model_path("gluex_neutral_mlp")), None)


def test_malformed_rows_are_refused():
    rows = shots().rows.slice(0, 20)
    damaged = {
        "need a column E": rows.drop_columns("E"),
        "has nulls": rows.set_column(2, "E", pa.nulls(20, pa.float32())),
        "order of event": rows.take(np.arange(20)[::-1].copy()),
    }
    for message, table in damaged.items():
        with pytest.raises(BadInput, match=message):
            HypothesisRows.of(table)
