from collections import Counter
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest

from flesim.consumers.cbm.settings import TrackerSettings
from flesim.consumers.cbm.tracking.tracker import Tracker
from flesim.stream.data.geometry import Target
from flesim.stream.data.hits import CLUSTERS, MEASURED
from flesim.stream.data.tracks import Events
from flesim.stream.errors import BadInput
from tests.support.hit_samples import hit_sample, rows_of


def find(sample, settings=None, target=None, **changes):
    tracker = Tracker(TrackerSettings(**(settings or {})), sample.field, target or Target())
    return tracker.find(sample.batch(**changes), sample.events)


def shares(sample, found):
    """Of the fast primaries with six hits, those found; and of the tracks, the ghosts and the clones."""
    columns = sample.columns
    best = [(Counter(columns["particle"][rows].tolist()).most_common(1)[0], len(rows)) for rows in rows_of(found)]
    matched = [particle for (particle, hits), length in best if particle >= 0 and hits >= 0.7 * length]
    hits = Counter(columns["particle"][columns["mc_primary"] & (columns["mc_p"] > 1)].tolist())
    efficiency = np.isin([particle for particle, count in hits.items() if count >= 6], matched).mean()
    return efficiency, 1 - len(matched) / len(best), (len(matched) - len(set(matched))) / len(best)


def assert_same(one, other):
    assert one.tracks.drop_columns("tof_m2").equals(other.tracks.drop_columns("tof_m2"))
    for name in ("chi2", "hit_offsets", "hit_rows"):
        assert getattr(one, name).tobytes() == getattr(other, name).tobytes()


@pytest.mark.parametrize("field", ["field.scale=1", "field.scale=-1.5", "field.tesla=0.5", "field.tesla=-1.5"])
def test_tracks_are_found_in_any_field(field):
    efficiency, ghosts, clones = shares(sample := hit_sample(10, field), sample.tracked())
    assert efficiency > 0.985 and ghosts < 0.01 and clones < 0.003


@pytest.mark.parametrize("station", [1, 4, 8])
def test_a_dead_station_costs_little(station):
    sample = hit_sample(10, f"simulation.detector.dead_stations=[{station}]")
    efficiency, ghosts, _ = shares(sample, sample.tracked())
    assert efficiency > 0.98 and ghosts < 0.02


def test_other_stations_are_taken_from_the_hits():
    sample = hit_sample(6, "simulation.detector.stations_cm=[20,28,36,50,64,78,92,106,120,134]", "field.tesla=-0.7")
    efficiency, ghosts, _ = shares(sample, found := sample.tracked())
    assert efficiency > 0.98 and ghosts < 0.02 and found.ndf.max() == 15


@pytest.mark.parametrize("absent", [("var_time",), CLUSTERS, ("var_time", *CLUSTERS)])
def test_times_and_clusters_are_optional(absent):
    sample = hit_sample(10)
    nothing = {name: np.full_like(sample.columns[name], np.nan if name == "var_time" else -1) for name in absent}
    efficiency, ghosts, _ = shares(sample, find(sample, **nothing))
    assert efficiency > 0.98 and ghosts < 0.01


def test_an_event_s_tracks_have_the_same_bits_in_any_batch_and_for_any_cluster_ids():
    sample = hit_sample(120, "simulation.centrality=minbias")
    whole, tracker, (identity, offsets, _) = (
        sample.tracked(),
        Tracker(TrackerSettings(), sample.field),
        vars(sample.events).values(),
    )
    parts = [
        tracker.find(sample.batch(), Events(identity[first:stop], offsets[first : stop + 1]))
        for first, stop in pairwise([0, 1, 2, 9, 9, 60, 119, 120])
    ]
    for name in whole.tracks.schema.names:
        assert (
            b"".join(part.tracks[name].to_numpy().tobytes() for part in parts)
            == whole.tracks[name].to_numpy().tobytes()
        )
    np.testing.assert_array_equal(np.concatenate([part.hit_rows for part in parts]), whole.hit_rows)
    far_apart = {
        name: np.random.default_rng(1).permutation(200_000)[sample.columns[name]] * 10_000 for name in CLUSTERS
    }
    assert_same(find(sample, **far_apart), whole)


def test_the_target_may_be_anywhere():
    sample, target = hit_sample(10), Target(x=0.7, y=-0.4, z=-44)
    moved, here = (
        find(sample, target=target, **target.absolute({axis: sample.columns[axis] for axis in "xyz"})),
        find(sample),
    )
    assert len(set(map(tuple, rows_of(moved))) ^ set(map(tuple, rows_of(here)))) < 0.01 * len(here.chi2)
    assert np.median(moved.tracks["z"]) == pytest.approx(np.median(here.tracks["z"]) - 44, abs=0.1)


@pytest.mark.parametrize(
    ("name", "value"),
    [("x", np.nan), ("y", np.inf), ("z", -5), ("z", 1e9), ("var_x", 0), ("var_y", -1), ("cov_xy", 1), ("station", 99)],
)
def test_bad_hits_are_skipped_and_counted(name, value):
    sample, bad = hit_sample(10), np.arange(0, 60_000, 997)
    column = sample.columns[name].copy()
    column[bad] = value
    found = find(sample, **{name: column})
    assert found.skipped == len(bad) and not np.isin(found.hit_rows, bad).any() and not found.oversized.any()
    assert shares(sample, found)[0] > 0.98


def test_events_past_a_limit_are_flagged_and_the_others_untouched():
    sample = hit_sample(10)
    whole, sizes = sample.tracked(), np.diff(sample.events.offsets)
    capped = sample.tracked(max_hits=int(sizes.max()) - 1)
    assert capped.oversized.tolist() == (sizes == sizes.max()).tolist() and not whole.oversized.any()
    assert np.diff(capped.events.offsets).tolist() == (np.diff(whole.events.offsets) * ~capped.oversized).tolist()
    assert sample.tracked(max_seeds=1000).oversized.all()
    front = sample.columns["front"].copy()
    front[:150] = front[0]
    overfull = find(sample, front=front)
    assert overfull.oversized.nonzero()[0].tolist() == [0] and overfull.hit_rows.min() >= 150
    assert overfull.events.offsets[1] > 0.95 * whole.events.offsets[1]


def test_a_crowded_event_gets_the_room_that_it_needs():
    sample = hit_sample(10)
    merged = sample._replace(events=Events(np.zeros(1, np.int64), sample.events.offsets[[0, 3]]))
    found = find(merged, time=np.zeros_like(sample.columns["time"]))
    assert not found.oversized.any() and len(found.chi2) > 0.9 * sample.tracked().events.offsets[3]


@pytest.mark.parametrize("seed", range(6))
def test_any_numbers_give_sound_tracks_or_none(seed):
    sample, rng = hit_sample(10), np.random.default_rng(seed)
    changes, rows = {}, len(sample.columns["x"])
    for name in (*MEASURED, "var_time", "station", "time", *CLUSTERS):
        column = sample.columns[name].copy()
        chosen = rng.random(rows) < rng.choice([0.001, 0.02, 1], p=[0.5, 0.4, 0.1])
        odd = rng.integers(0, 256, column.nbytes, np.uint8).view(column.dtype) if seed % 2 else rng.permutation(column)
        changes[name] = np.where(chosen, odd, column)
    found = find(sample, **changes)
    assert len(found.chi2) > 100 or any((changes[name] != sample.columns[name]).mean() > 0.5 for name in changes)
    assert all(np.isfinite(found.tracks[name].to_numpy()).all() for name in found.tracks.schema.names[:-1])
    assert all((np.diff(changes["station"][own]) > 0).all() for own in rows_of(found))


def test_no_hits_give_no_tracks_and_wrong_input_is_refused():
    sample = hit_sample(10)
    tracker = Tracker(TrackerSettings(), sample.field)
    found = tracker.find(sample.batch()[:0], Events(np.arange(2), np.zeros(3, np.int64)))
    assert len(found.tracks) == 0 and found.events.offsets.tolist() == [0, 0, 0]
    with pytest.raises(BadInput, match="must own runs"):
        tracker.find(sample.batch()[:10], sample.events)
    with pytest.raises(BadInput, match="must have the columns"):
        tracker.find(pa.record_batch({"x": [1.0]}), sample.events)


def test_a_far_hit_changes_no_other_event():
    sample = hit_sample(10)
    z, offsets = sample.columns["z"].copy(), sample.events.offsets
    z[offsets[3]], z[offsets[6]] = 150, 200
    found, whole = find(sample, z=z), sample.tracked()
    assert found.skipped == 1
    for event in (0, 2, 4, 9):
        one, other = (each.chi2[slice(*each.events.offsets[event : event + 2])] for each in (found, whole))
        assert one.tobytes() == other.tobytes()


@pytest.mark.parametrize("target_z", [0, 20, 25])
def test_noise_gives_few_tracks_however_near_the_target(target_z):
    sample, rng = hit_sample(10), np.random.default_rng(2)
    noise = {axis: (rng.uniform(-0.4, 0.4, len(z := sample.columns["z"])) * z).astype("f4") for axis in "xy"}
    found = find(sample, target=Target(z=target_z), **noise)
    assert (found.ndf > 7).sum() < 0.05 * len(sample.tracked().chi2)


def test_fakes_are_told_apart_with_neither_cluster_ids_nor_cov_xy():
    sample = hit_sample(10)
    nothing = dict.fromkeys(CLUSTERS, np.full_like(sample.columns["front"], -1))
    round_errors = {"cov_xy": 0 * sample.columns["cov_xy"], "var_x": sample.columns["var_y"]}
    efficiency, ghosts, _ = shares(sample, find(sample, **round_errors, **nothing))
    assert efficiency > 0.98 and ghosts < 0.02


def test_a_hit_with_a_wrong_z_leaves_its_event_s_other_tracks_alone():
    sample = hit_sample(10)
    z = sample.columns["z"].copy()
    z[sample.events.offsets[:-1]] = 100
    moved, whole = (set(map(tuple, rows_of(found))) for found in (find(sample, z=z), find(sample)))
    assert len(whole - moved) < 0.01 * len(whole)
