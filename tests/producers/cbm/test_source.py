from unittest import mock

import numpy as np
import pyarrow as pa
import pytest

from flesim.producers.cbm.generated import Collisions
from flesim.producers.cbm.particles import allocate
from flesim.producers.cbm.settings import SimulationSettings
from flesim.producers.cbm.simulation import FIRST_CAPACITY, Simulation
from flesim.producers.cbm.source import BeamSource
from flesim.stream.data.field import Dipole
from flesim.stream.data.tracks import OVERLAP_PS, TRACKS
from tests.support.sim_collisions import Gun, columns, simulate

COLLISIONS = 1000


def slices(collisions=COLLISIONS, seed=1, generator=None, **settings):
    source = BeamSource(SimulationSettings(**settings), Dipole(), seed, collisions, generator)
    return [source.make(number) for number in range(source.plan.slices)]


def bits(batch):
    """So that NaN equals NaN."""
    return np.column_stack([column.to_numpy().view(f"i{column.type.byte_width}") for column in batch])


def between(time_slice, start, stop):
    time = time_slice.data["tracks"]["time"].to_numpy()
    return bits(time_slice.data["tracks"].filter(pa.array((time >= start) & (time < stop))))


def cores(stream):
    return np.vstack([between(part, part.core_start_ps, part.core_stop_ps) for part in stream])


@pytest.fixture(scope="module")
def stream():
    return slices()


def test_slices_are_time_ordered_and_count_each_collision_once(stream):
    counted = []
    for part in stream:
        assert part.data["tracks"].schema == TRACKS
        assert (np.diff(part.data["tracks"]["time"]) >= 0).all()
        collisions = columns(part.truth["collisions"])
        assert collisions.in_core.sum() == part.collisions
        counted += collisions.number[collisions.in_core].tolist()
    assert counted == list(range(COLLISIONS))


@pytest.mark.parametrize("length", ["1us", "15us", "1ms"])
def test_no_bit_depends_on_the_slice_length(stream, length):
    np.testing.assert_array_equal(cores(slices(slice_length=length)), cores(stream))


def test_an_overlap_repeats_the_neighbour(stream):
    edge = stream[0].core_stop_ps
    shared = [between(part, edge - OVERLAP_PS, edge + OVERLAP_PS) for part in stream[:2]]
    assert len(shared[0])
    np.testing.assert_array_equal(*shared)


def test_a_slice_is_the_same_whenever_it_is_made(stream):
    endless = BeamSource(SimulationSettings(), Dipole(), 1, None)
    kept = endless.make(2)
    endless.make(7)
    np.testing.assert_array_equal(bits(kept.data["tracks"]), bits(stream[2].data["tracks"]))
    assert len(cores(slices(seed=2))) != len(cores(stream))


def test_tracks_are_the_same_without_truth(stream):
    bare = slices(truth=False)
    assert not any(part.truth for part in bare)
    np.testing.assert_array_equal(cores(bare), cores(stream))


def test_the_beam_rate_moves_only_the_times(stream):
    slow = cores(slices(beam={"rate": "100kHz"}))
    np.testing.assert_array_equal(np.sort(slow[:, 1:], axis=0), np.sort(cores(stream)[:, 1:], axis=0))


@pytest.mark.parametrize("settings", [{}, {"centrality": "central", "beam": {"rate": "100kHz", "pile_up": False}}])
def test_a_default_slice_is_a_few_megabytes(settings):
    assert 2e6 < BeamSource(SimulationSettings(**settings), Dipole(), 1, None).make(1).data["tracks"].nbytes < 4e6


@pytest.mark.parametrize("length", [None, "1ms"])
def test_the_truth_names_the_right_rows(length):
    part = slices(slice_length=length, embedding={"xi": 5})[0]
    truth, decays, collisions = (columns(part.truth[name]) for name in ("tracks", "decays", "collisions"))
    assert np.abs(part.data["tracks"]["time"].to_numpy() - collisions.time[truth.collision]).max() <= 25_000
    counted = np.bincount(truth.collision, minlength=len(collisions.tracks))
    np.testing.assert_array_equal(counted[collisions.in_core], collisions.tracks[collisions.in_core])

    found = decays.reconstructed & collisions.in_core[decays.collision]
    lambdas, xis = (np.flatnonzero(found & (decays.pdg == pdg)) for pdg in (3122, 3312))
    assert len(lambdas) > 100 and len(xis) > 20
    for rows, pdg in ((decays.track_pos, 2212), (decays.track_neg, -211)):
        assert (truth.mc_pdg[rows[lambdas]] == pdg).all()
        np.testing.assert_array_equal(truth.mc_mother[rows[lambdas]], decays.particle[lambdas])
        np.testing.assert_array_equal(truth.decay[rows[lambdas]], lambdas)
        np.testing.assert_array_equal(decays.mother_row[truth.decay[rows[xis]]], xis)
    np.testing.assert_array_equal(truth.decay[decays.track_bachelor[xis]], xis)
    assert decays.in_acceptance[decays.reconstructed].all()


def test_empty_slices_are_valid():
    stream = slices(3, beam={"rate": "100kHz", "pile_up": False}, slice_length="2us")
    assert [part.collisions for part in stream] == [1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1]
    assert len(stream[2].data["tracks"]) == len(stream[2].truth["decays"]) == 0


def test_a_generator_ends_the_stream_and_is_sliced_alike():
    gun = Gun(200, (3122, 0.3, 0.2, 3), (211, 0.1, 0.2, 2), (1000020040, 0.8, 0.1, 8))
    stream = slices(None, generator=gun)
    assert sum(part.collisions for part in stream) == 200
    np.testing.assert_array_equal(cores(slices(500, generator=gun, slice_length="3us")), cores(stream))
    assert not len(simulate(5, generator=Gun(5)).tracks.time)


@pytest.mark.parametrize("spare", range(10, 18))
def test_columns_that_are_all_but_full_give_the_same_tracks(spare):
    """Every particle is flown, and the Λ's daughters are queued at the very end."""
    count = len(allocate(FIRST_CAPACITY)[0].kind) - spare
    pdg, pz = np.full(count, 13, np.int32), np.full(count, 200.0)
    pdg[20], pz[20] = 3122, 5
    given = Collisions(np.array([0, count]), pdg, pz / 10, pz / 10, pz)
    generator = mock.MagicMock(read=lambda *_: given)
    settings = SimulationSettings(detector={"tracking": {"fakes": 0}})
    tight, roomy = (Simulation(settings, Dipole(), 1, generator) for _ in range(2))
    roomy._particles, roomy._flown = allocate(2 * count)
    np.testing.assert_array_equal(*(each.batch(0, np.array([10**6]), False).time for each in (tight, roomy)))
