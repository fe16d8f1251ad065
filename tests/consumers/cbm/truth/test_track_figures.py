import numpy as np
import pytest

import flesim
from flesim.consumers.cbm.truth.track_labels import match_tracks
from flesim.stream.errors import BadInput
from tests.support.hit_tables import FIELD, sample, with_mothers

CLASSES = ("fast_primaries", "slow_primaries", "fast_secondaries", "slow_secondaries", "v0_daughters")
CBM_2021 = {
    "central": ((98.7, 98.1, 97.9, 70.8, 96.3), 0.86, 0.11, 1.61),
    "minbias": ((99.5, 99.0, 98.4, 72.3, 98.2), 0.28, 0.10, 1.59),
}
"""In %, as an independent program scored CBM's cellular automaton on the samples."""


@pytest.mark.parametrize("name", CBM_2021)
def test_the_figures_of_cbm_s_own_tracker_are_reproduced(reference_data, name):
    paths = (reference_data / "hits" / f"{name}.{table}.parquet" for table in ("hits", "peer", "particles"))
    figures, (efficiencies, *others) = flesim.tracking_figures(*paths), CBM_2021[name]
    assert tuple(round(100 * figures.efficiency[own], 1) for own in CLASSES) == efficiencies
    assert [round(100 * own, 2) for own in (figures.ghosts, figures.clones, figures.momentum_resolution)] == others


def test_the_classes_are_those_that_the_truth_tells_apart(reference_data):
    hits = sample(reference_data, 8)
    tracks = flesim.find_tracks(hits, **FIELD)
    assert set(flesim.tracking_figures(hits.drop_columns("mc_p"), tracks).efficiency) == {"all"}
    assert set(flesim.tracking_figures(hits, tracks).efficiency) == {"all", "fast", "slow"}
    own = flesim.tracking_figures(with_mothers(reference_data, hits), tracks)
    beside = flesim.tracking_figures(hits, tracks, reference_data / "hits" / "minbias.particles.parquet")
    assert own.efficiency == pytest.approx(beside.efficiency, abs=0.02)
    assert own.ghosts == np.mean(tracks["mc_particle"].to_numpy() < 0)
    with pytest.raises(BadInput, match="must be rows of"):
        flesim.tracking_figures(hits[:100], tracks)


def test_a_match_takes_seven_hits_in_ten_and_a_second_one_is_a_clone():
    tracks = [[1, 2, 3] + [5] * 7, [5, 5, 6], [-1] * 4, [6, 5, 5, 5], [7] * 3, [5] * 3, [5] * 3]
    particle, sizes = np.concatenate(tracks), list(map(len, tracks))
    arguments = np.array([0, 5, 7]), np.cumsum([0, *sizes]), np.arange(len(particle))
    matches = match_tracks({"mc_particle": particle}, *arguments)
    assert matches.particle.tolist() == [5, -1, -1, 5, 7, 5, 5]
    assert matches.clone.nonzero()[0].tolist() == [3, 6]
    collision = np.repeat([0, 0, 0, 1, 1, 2, 2], sizes)
    collision[-1] = 3
    matches = match_tracks({"mc_particle": particle, "mc_event": collision}, *arguments)
    assert matches.particle.tolist() == [5, -1, -1, 5, 7, 5, -1] and not matches.clone.any()
