"""The chain from digis and from hits, as a worker runs it."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from flesim.analysis.values import core_width
from flesim.config import load_settings
from flesim.consumers.cbm.dedx import track_dedx
from flesim.consumers.cbm.kept import CANDIDATE_BYTES, DETAIL_BYTES, TRACK_BYTES
from flesim.consumers.menu.lines import RECORD_BYTES
from flesim.experiments.cbm import Cbm
from flesim.experiments.cbm.sample import examine
from flesim.stream.data.columns import columns_of, joined
from flesim.stream.data.particles import MASS, PION, PROTON
from flesim.stream.errors import BadInput
from tests.support.menu_streams import stream

COLLISIONS = 300
BUSY_MENU = ("lines.unbiased.prescale=5", "lines.lambda.prescale=1", "simulation.embedding.xi=0.3")


@pytest.fixture(scope="module", params=["digis", "hits"])
def streamed(request):
    overrides = (*BUSY_MENU, f"level={request.param}")
    return stream("raw", COLLISIONS, *overrides), overrides


@pytest.fixture(scope="module")
def central_tracks():
    parts = []
    for part in examine(load_settings("central", ["level=digis", "model=none"]), 40):
        truth = columns_of(part.time_slice.truth["tracks"], ("mc_pdg", "origin"))
        parts.append(part.found.tracks | part.found.tracked.details | truth)
    tracks = joined(parts)
    return tracks | {"p": 1 / abs(tracks["qp"])}


def test_the_slice_length_changes_no_stored_row_and_no_count(streamed):
    whole, overrides = streamed
    short = stream("raw", COLLISIONS, *overrides, "simulation.slice_length=3us")
    assert len(short.outcomes) > 4 * len(whole.outcomes)
    assert short.digest == whole.digest
    np.testing.assert_equal(short.counts, whole.counts)
    assert short.total("bytes_offered") == whole.total("bytes_offered")
    for name in whole.outcomes[0].tables:
        order = [(column, "ascending") for column in ("event", "pdg") if column in whole.table(name).column_names]
        ours, theirs = (run.table(name).sort_by(order) for run in (whole, short))
        assert ours.num_rows > 20
        for column in ours.column_names:
            np.testing.assert_array_equal(ours[column].to_numpy(), theirs[column].to_numpy(), f"{name}.{column}")


def test_without_truth_the_decisions_stand(streamed):
    whole, overrides = streamed
    experiment = whole.experiment
    source, processor = (
        experiment.source(COLLISIONS),
        Cbm(load_settings("raw", [*overrides[:2], overrides[-1], "simulation.truth=false"])).processor(),
    )
    for number, outcome in enumerate(whole.outcomes):
        assert processor.process(replace(source.make(number), truth={})).digest == outcome.digest


def test_outcomes_hold_what_is_declared_and_count_each_collision_once(streamed):
    run = streamed[0]
    declared = {tally.name: tally.shape for tally in run.experiment.tallies()}
    assert {name: counts.shape for name, counts in run.outcomes[0].counts.items()} == declared
    assert set(run.outcomes[0].stage_s) == set(run.experiment.processor().stages)
    assert run.counts["collision_fates"].sum() == COLLISIONS
    assert run.counts["track_matches"].sum() == run.counts["tracks"]
    assert run.counts["hit_matches"].sum() == run.counts["station_hits"].sum()


def test_the_tracker_finds_the_particles_and_the_wall_times_them(streamed):
    tracking = streamed[0].summary["tracking"]
    assert tracking["efficiency"]["fast_primaries"]["value"] > 0.98
    assert tracking["efficiency"]["v0_daughters"]["value"] > 0.95
    assert 0 < tracking["ghosts"]["value"] < 0.015
    assert tracking["clones"]["value"] < 0.005
    assert 0.3 < tracking["fake_hits"]["value"] < 0.5
    assert 0.35 < tracking["with_tof"]["value"] < 0.55
    assert 0.005 < tracking["tof_mismatched"]["value"] < 0.05


def test_the_bytes_are_those_of_the_raw_data_and_of_what_is_stored(streamed):
    run = streamed[0]
    level, rows = run.experiment.settings.level, {name: len(run.table(name)) for name in run.outcomes[0].tables}
    sizes = {"digis": 8, "hits": 48, "wall_hits": 16, "start_times": 8, "events": RECORD_BYTES}
    sizes |= {"tracks": TRACK_BYTES + DETAIL_BYTES, "candidates": CANDIDATE_BYTES}
    assert rows.keys() == sizes.keys() - {"digis", "hits"} | {level}
    assert run.total("bytes_kept") == sum(sizes[name] * count for name, count in rows.items())
    if level == "digis":
        offered = 8 * run.counts["digis"].sum() + 16 * run.counts["wall_hits"] + 8 * COLLISIONS
        assert run.total("bytes_offered") == offered
    kept = run.table("events").filter(pc.field("line_unbiased"))["event"]
    assert set(kept.to_pylist()) <= set(run.table(level)["event"].to_pylist())


def test_time_of_flight_gives_the_masses(central_tracks):
    tracks = central_tracks
    timed = np.isfinite(tracks["tof_m2"]) & (tracks["origin"] == 0) & (abs(tracks["p"] - 1.5) < 0.4)
    for pdg in (PROTON, PION):
        m2 = tracks["tof_m2"][timed & (abs(tracks["mc_pdg"]) == pdg)]
        assert np.median(m2) == pytest.approx(MASS[pdg] ** 2, abs=0.01)
        assert 0.01 < core_width(m2) < 0.045
    assert np.array_equal(np.isfinite(tracks["tof_m2"]), tracks["wall_hit"] >= 0)


def test_dedx_is_that_of_silicon_and_rises_for_slow_protons(central_tracks):
    tracks = central_tracks
    pions = tracks["dedx"][(abs(tracks["mc_pdg"]) == PION) & (abs(tracks["p"] - 1) < 0.5)]
    protons = tracks["dedx"][(tracks["mc_pdg"] == PROTON) & (abs(tracks["p"] - 0.7) < 0.1)]
    assert np.median(pions) == pytest.approx(2.7, rel=0.1)  # The most probable loss in 320 µm: about 86 keV
    assert np.median(protons) > 2 * np.median(pions)


def test_dedx_is_the_median_over_the_hits():
    generator = np.random.default_rng(1)
    offsets = np.cumsum([0, *generator.integers(4, 17, 50)]).astype(np.int32)
    charge = generator.integers(1, 9, 40).astype(np.float32) * 1e4
    hits = {side: generator.integers(0, 40, 300, np.int32) for side in ("front", "back")}
    rows, slopes = generator.integers(0, 300, offsets[-1], np.int32), np.full(50, 0.5, np.float32)
    each = (charge[hits["front"][rows]] + charge[hits["back"][rows]]) / 2
    expected = [np.median(own) * 3.57e-6 / (0.032 * 1.5**0.5) for own in np.split(each, offsets[1:-1])]
    np.testing.assert_allclose(track_dedx({"tx": slopes, "ty": slopes}, hits, charge, offsets, rows), expected, 1e-5)


@pytest.mark.parametrize("limit", ["hit_finder.max_clusters=40", "tracker.max_hits=4000"])
def test_an_event_past_a_limit_is_flagged_and_kept_with_all_its_digis(limit):
    run = stream("raw", 60, limit)
    flagged = run.table("events").filter(pc.field("line_oversized"))["event"].to_pylist()
    assert 0 < len(flagged) == run.counts["events_oversized"] < run.total("events_built") / 2
    assert all(pc.sum(pc.equal(run.table("digis")["event"], event)).as_py() > 4000 for event in flagged)


def test_the_reconstruction_follows_a_changed_detector():
    detector = "simulation.detector."
    changes = [detector + "stations_cm=[32, 41, 52, 63, 74, 85, 96]", detector + "tof.distance_cm=600"]
    tracking = stream("raw", 60, *changes, detector + "front_end.threshold_e=5000", "target.z=-44").summary["tracking"]
    assert tracking["efficiency"]["fast_primaries"]["value"] > 0.97
    assert tracking["with_tof"]["value"] > 0.35


def test_a_slice_with_a_broken_batch_is_refused(streamed):
    experiment = streamed[0].experiment
    good, processor = experiment.source(20).make(0), experiment.processor()
    level, wall = experiment.settings.level, good.data["wall_hits"]
    beyond = pa.record_batch({"particle": np.full(len(good.data[level]), 10**6, np.int32)})
    for broken, cause in [
        (replace(good, data=good.data | {"wall_hits": wall.take(np.arange(len(wall))[::-1])}), "not in order"),
        (replace(good, truth=good.truth | {level: good.truth[level][1:]}), "but truth for"),
        (replace(good, truth=good.truth | {level: beyond}), "names a row"),
        (replace(good, data={"wall_hits": wall}), f"has no `{level}`"),
    ]:
        with pytest.raises(BadInput, match=cause):
            processor.process(broken)


def test_the_imitation_of_raw_data_is_refused_beside_the_real_one():
    with pytest.raises(BadInput, match="has the real ones"):
        load_settings("raw", ["extra.cpu_per_track=1us"])
