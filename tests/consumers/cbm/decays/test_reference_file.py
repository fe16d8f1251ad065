"""Tracks that flesim did not simulate, against the C++ KF Particle Finder and an exact fit."""

import pyarrow.parquet as pq
import pytest

import flesim
from flesim.stream.data.tracks import PRIMARY_VERTEX

PAIR = ["track_pos", "track_neg"]


@pytest.fixture(scope="module")
def tracks(reference_data):
    return pq.read_table(reference_data / "tracks.parquet")


@pytest.fixture(scope="module")
def expected(reference_data):
    return pq.read_table(reference_data / "expected.parquet").to_pandas()


@pytest.mark.parametrize("cuts", ["standard", "relaxed"])
def test_finds_what_kf_particle_finds_and_fits_it_at_least_as_well(tracks, expected, cuts):
    theirs = expected[expected.passes_standard] if cuts == "standard" else expected
    ours = flesim.find_lambdas(tracks, cuts=cuts, field_tesla=-1.0).to_pandas()
    assert len(ours) == pytest.approx(len(theirs), rel=0.12)
    both = theirs[theirs.is_signal].merge(ours, on=PAIR)
    assert len(both) >= 0.985 * theirs.is_signal.sum()
    for name in (column.removeprefix("fit_") for column in expected if column.startswith("fit_")):
        exact = both[f"fit_{name}"]
        assert (both[name] - exact).abs().median() <= (both[f"kf_{name}"] - exact).abs().median(), name


def test_the_mirror_image_in_the_opposite_field_gives_the_same_masses(tracks):
    mirrored = tracks.to_pandas()
    odd = ["x", "tx", "pv_x", "c10", "c21", "c30", "c32", "c40", "c42"]
    mirrored[odd] *= -1
    plain = flesim.find_lambdas(tracks, field_tesla=-1.0)
    flipped = flesim.find_lambdas(tracks.from_pandas(mirrored), field_tesla=1.0)
    assert flipped.select(PAIR).equals(plain.select(PAIR))
    assert flipped["mass"].to_numpy() == pytest.approx(plain["mass"].to_numpy(), abs=1e-5)


def test_fitted_vertices_find_nearly_as_many(tracks, expected):
    ours = flesim.find_lambdas(tracks.drop_columns(list(PRIMARY_VERTEX)), field_tesla=-1.0).to_pandas()
    assert len(expected[expected.is_signal].merge(ours, on=PAIR)) >= 0.97 * expected.is_signal.sum()
