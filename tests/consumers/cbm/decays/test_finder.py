import itertools

import numpy as np
import pyarrow as pa
import pytest
from particle import Particle

from flesim.consumers.cbm.decays.finder import Finder
from flesim.consumers.cbm.events import events_of
from flesim.consumers.cbm.kalman.field_model import fit_field
from flesim.consumers.cbm.settings import FinderSettings
from flesim.stream.data.candidates import CASCADE_INDICES, DAUGHTER, INDICES, MOTHER
from flesim.stream.data.channels import CHANNELS
from flesim.stream.data.field import Dipole, Uniform
from flesim.stream.data.particles import MASS
from flesim.stream.data.tracks import TRACKS, Events
from flesim.stream.errors import BadInput
from tests.support.beam import slices
from tests.support.exact_fit import Toy

SETTINGS = FinderSettings()


def run(time_slice, channels=("lambda",), **changes):
    finder = Finder(FinderSettings(**changes), Dipole(), channels)
    return finder.find(time_slice.data["tracks"], events_of(time_slice, SETTINGS))


def with_values(tracks, name, rows, values):
    column = tracks[name].to_numpy().copy()
    column[rows] = values
    return tracks.set_column(tracks.schema.get_field_index(name), name, pa.array(column))


def test_masses_are_the_pdgs():
    assert pytest.approx({pdg: Particle.from_pdgid(pdg).mass / 1000 for pdg in MASS}, abs=1e-5) == MASS


def test_the_columns_are_the_documented_ones():
    found = run(slices(6000)[0], ["xi"]).candidates
    for channel, suffixes, more in (("lambda", ("pos", "neg"), ()), ("xi", ("v0", "bachelor"), CASCADE_INDICES)):
        daughters = [f"{name}_{suffix}" for name in DAUGHTER for suffix in suffixes]
        assert set(found[channel]) == {*MOTHER, *INDICES, *daughters, *more, "standard"}


def test_the_prefilter_loses_under_two_per_mille_of_true_lambda():
    counts = {}
    for prefilter in (True, False):
        counts[prefilter] = 0
        for time_slice in slices(6000):
            found, truth = run(time_slice, prefilter=prefilter).candidates["lambda"], time_slice.truth["tracks"]
            mother, pdg = truth["mc_mother"].to_numpy(), truth["mc_mother_pdg"].to_numpy()
            same = mother[found["track_pos"]] == mother[found["track_neg"]]
            counts[prefilter] += np.count_nonzero(same & (pdg[found["track_pos"]] == 3122))
    assert counts[False] > 5000
    assert counts[False] >= counts[True] > 0.998 * counts[False]


def test_the_standard_cuts_candidates_are_those_marked_among_the_relaxed():
    relaxed, standard = (run(slices(6000)[1], cuts=cuts).candidates["lambda"] for cuts in ("relaxed", "standard"))
    assert standard["standard"].all()
    np.testing.assert_array_equal(relaxed["mass"][relaxed["standard"]], standard["mass"])


def test_any_batching_gives_the_same_bits():
    time_slice = slices(6000)[2]
    tracks, events = time_slice.data["tracks"], events_of(time_slice, SETTINGS)
    finder = Finder(SETTINGS, Dipole(), CHANNELS)
    whole = finder.find(tracks, events).candidates
    cuts = [0, 1, 2, 9, 50, 117, len(events)]
    parts = [
        finder.find(tracks, Events(events.identity[a:b], events.offsets[a : b + 1])).candidates
        for a, b in itertools.pairwise(cuts)
    ]
    for channel, columns in whole.items():
        for name in columns.keys() - {"event_row", "v0_row"}:
            assert np.concatenate([part[channel][name] for part in parts]).tobytes() == columns[name].tobytes(), name


def test_each_collision_in_a_merged_event_gets_its_vertex():
    time_slice = slices(6000)[3]
    found, events, truth = run(time_slice), events_of(time_slice, SETTINGS), time_slice.truth["collisions"]
    points = np.column_stack([truth[axis].to_numpy() for axis in "xy"])
    collision = time_slice.truth["tracks"]["collision"].to_numpy()
    misses = []
    for event in range(len(events)):
        large = np.flatnonzero(np.bincount(collision[events.offsets[event] : events.offsets[event + 1]]) >= 20)
        if len(large) > 1:
            vertices = found.vertices[event, : found.vertex_count[event], :2]
            misses += list(np.linalg.norm(points[large, None] - vertices, axis=2).min(axis=1))
    assert len(misses) > 20
    assert np.mean(np.array(misses) < 0.03) > 0.9


@pytest.mark.parametrize(
    ("name", "value"),
    [("x", np.nan), ("tx", np.inf), ("qp", 0), ("z", np.nan), ("c00", -1), ("c44", 0), ("c20", 1), ("c33", np.inf)],
)
def test_an_unusable_track_is_skipped_and_counted(name, value):
    toy = Toy(Uniform(-1.0), 40, seed=5)
    finder = Finder(SETTINGS, toy.field)
    clean = finder.find(toy.tracks, toy.events)
    spoiled = finder.find(with_values(toy.tracks, name, [6, 41], value), toy.events)
    assert (clean.skipped, spoiled.skipped) == (0, 2)
    others = ~np.isin(clean.candidates["lambda"]["event_row"], [3, 20])
    np.testing.assert_array_equal(spoiled.candidates["lambda"]["mass"], clean.candidates["lambda"]["mass"][others])


@pytest.mark.parametrize("limit", [{"max_tracks": 300}, {"max_pairs": 1000}])
def test_an_event_past_a_limit_is_flagged_and_the_rest_are_unchanged(limit):
    plain, limited = run(slices(6000)[0]), run(slices(6000)[0], **limit)
    assert not plain.oversized.any()
    assert 0 < limited.oversized.sum() < len(limited.oversized) / 2
    within = ~limited.oversized[plain.candidates["lambda"]["event_row"]]
    np.testing.assert_array_equal(limited.candidates["lambda"]["mass"], plain.candidates["lambda"]["mass"][within])


@pytest.mark.parametrize("offsets", [[-1, 2], [0, 99], [4, 2]])
def test_events_outside_the_tracks_are_refused(offsets):
    toy = Toy(Uniform(-1.0), 4, seed=5)
    with pytest.raises(BadInput, match="events must own"):
        Finder(SETTINGS, toy.field).find(toy.tracks, Events(np.zeros(1, np.int64), np.array(offsets)))


def test_a_field_too_rough_to_fit_is_refused():
    class Ripples:
        def at(self, x, y, z):
            return 0 * z, np.sin(z), 0 * z

    with pytest.raises(BadInput, match="too rough"):
        fit_field(Ripples())


def test_random_bits_as_tracks_give_only_candidates_within_their_events():
    rng = np.random.default_rng(6)
    time_slice = slices(6000)[0]
    tracks, events = time_slice.data["tracks"], events_of(time_slice, SETTINGS)
    finder = Finder(FinderSettings(prefilter=False), Dipole(), CHANNELS)
    for share in (0.001, 0.03, 1):
        for name in TRACKS.names[1:]:
            rows = np.flatnonzero(rng.random(len(tracks)) < share)
            tracks = with_values(tracks, name, rows, np.frombuffer(rng.bytes(4 * len(rows)), np.float32))
        given = np.frombuffer(rng.bytes(24 * len(events)), np.float32).reshape(-1, 6)
        for vertex in (None, given):
            for found in finder.find(tracks, Events(events.identity, events.offsets, vertex)).candidates.values():
                assert np.isfinite(found["mass"] + found["chi2_topo"]).all()
                for name in ("track_pos", "track_neg"):
                    assert (np.searchsorted(events.offsets, found[name], "right") - 1 == found["event_row"]).all()
