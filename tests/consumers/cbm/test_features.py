import numpy as np
import pytest

from flesim.consumers.cbm.features import SPECIES, Features, feature_names, identify
from flesim.consumers.cbm.scoring import Scorer
from flesim.consumers.inference.model import load_model
from flesim.models import model_path
from flesim.stream.data.candidates import DAUGHTER, MOTHER
from flesim.stream.data.particles import K_SHORT, KAON, MASS, PION, PROTON
from flesim.stream.errors import BadInput

PID, DEFAULT = (load_model(model_path(name)) for name in ("cbm_pid", "default"))


def candidates(rows=200):
    generator = np.random.default_rng(0)
    names = [*MOTHER, *(f"{name}_{charge}" for name in DAUGHTER for charge in ("pos", "neg"))]
    columns = {name: generator.uniform(0.2, 5, rows).astype(np.float32) for name in names}
    columns["tof_m2_pos"][::2] = np.nan
    return columns


def test_a_hit_names_the_species_and_a_track_without_one_stays_usable():
    m2 = np.array([MASS[code] ** 2 for code in (PROTON, PION, KAON)] + [np.nan])
    chances = identify(PID, np.full(4, 1.5), m2)
    assert SPECIES == ("proton", "pion", "kaon")
    assert (chances.diagonal() > 0.9).all()
    assert (chances[3] > 0.1).all()
    np.testing.assert_allclose(chances.sum(axis=1), 1, atol=1e-6)


def test_every_listed_feature_can_be_made():
    features = Features(candidates(), "lambda", PID)
    assert sorted(features) == sorted(feature_names("lambda"))
    assert all(len(features[name]) == 200 for name in feature_names("lambda"))


def test_a_table_offers_only_what_its_columns_allow():
    assert sorted(Features({"dt": np.ones(1), "p_pos": np.ones(1)}, "lambda", PID)) == ["abs_dt", "dt", "p_pos"]


def test_a_kshort_taken_for_a_lambda_has_no_gap_to_its_rival():
    rest = np.sqrt(MASS[K_SHORT] ** 2 / 4 - MASS[PION] ** 2)
    gamma, cosine = 6.0, np.linspace(-0.9, 0.9, 7)
    momenta = [
        np.hypot(
            rest * np.sqrt(1 - cosine**2), gamma * sign * rest * cosine + np.sqrt(gamma**2 - 1) * MASS[K_SHORT] / 2
        )
        for sign in (1, -1)
    ]
    p = np.full(7, MASS[K_SHORT] * np.sqrt(gamma**2 - 1))
    columns = {"p_pos": momenta[0], "p_neg": momenta[1], "pt": 0.28 * p, "pz": 0.96 * p}
    assert Features(columns, "lambda", PID)["rival_gap"].max() < 1e-6
    assert (Features(columns | {"pz": 0.9 * p}, "lambda", PID)["rival_gap"] == 0.02).all()


def test_an_antilambda_scores_as_its_mirror_image():
    columns = candidates()
    swapped = {
        name.replace("_pos", "_x").replace("_neg", "_pos").replace("_x", "_neg"): v for name, v in columns.items()
    }
    scores = Scorer(DEFAULT, PID).score(columns)
    assert np.array_equal(Scorer(DEFAULT, PID, "antilambda").score(swapped), scores)
    assert not np.array_equal(Scorer(DEFAULT, PID).score(swapped), scores)


def test_a_model_that_does_not_fit_is_refused_at_once():
    with pytest.raises(BadInput, match="trained on lambda candidates"):
        Scorer(DEFAULT, PID, "kshort")
    with pytest.raises(BadInput, match="'tof_m2'"):
        Scorer(PID, PID)
    with pytest.raises(BadInput, match="chi2_geo"):
        Scorer(DEFAULT, DEFAULT)
