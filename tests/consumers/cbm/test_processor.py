from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import flesim
from flesim.consumers.cbm.kept import CANDIDATE_BYTES, TRACK_BYTES
from flesim.consumers.cbm.processor import BatchingProcessor
from flesim.consumers.menu.lines import RECORD_BYTES
from flesim.experiments.cbm.sample import collect
from flesim.stream.data import hashing
from flesim.stream.data.channels import in_peak, in_sidebands
from flesim.stream.data.truth import LABELS
from flesim.stream.errors import BadInput
from tests.support.menu_streams import stream

COLLISIONS = 2000
BUSY_MENU = (
    "simulation.embedding={omega=0.3, xi=0.3, antilambda=0.3}",
    "lines.unbiased.prescale=20",
    "lines.lambda.prescale=3",
)


@pytest.fixture(scope="module")
def minbias():
    return stream("minbias", COLLISIONS)


@pytest.fixture(scope="module")
def fles():
    return stream("fles", COLLISIONS, *BUSY_MENU, "simulation.slice_length=8us")


@pytest.mark.parametrize("length", ["4us", "1us"])
def test_the_slice_length_changes_no_kept_event_and_no_count(fles, length):
    shorter = stream("fles", COLLISIONS, *BUSY_MENU, f"simulation.slice_length={length}")
    assert len(shorter.outcomes) >= 2 * len(fles.outcomes) - 1
    assert shorter.digest == fles.digest
    for name in ("events", "tracks", "candidates"):
        order = [(column, "ascending") for column in ("event", "pdg") if column in fles.table(name).column_names]
        ours, theirs = (run.table(name).sort_by(order) for run in (fles, shorter))
        assert ours.num_rows > 100
        np.testing.assert_equal(ours.to_pydict(), theirs.to_pydict())
    np.testing.assert_equal(shorter.counts, fles.counts)


def test_every_collision_and_track_is_counted_once(fles):
    source = fles.experiment.source(COLLISIONS)
    collisions = pa.Table.from_batches(source.make(n).truth["collisions"] for n in range(len(fles.outcomes)))
    assert fles.counts["collision_fates"].sum() == COLLISIONS
    assert fles.counts["tracks"] == pc.sum(collisions.filter(collisions["in_core"])["tracks"]).as_py()


def test_without_truth_the_decisions_stand_and_its_figures_are_absent(minbias):
    blind = stream("minbias", COLLISIONS, "simulation.truth=false")
    assert blind.digest == minbias.digest
    assert blind.summary["lambda"] == {key: minbias.summary["lambda"][key] for key in ("candidates", "sidebands")}
    assert "event_building" not in blind.summary
    assert "efficiency" not in blind.summary["lines"]["lambda"]
    assert "truth" not in blind.table("candidates").column_names
    assert blind.counts.keys() == {tally.name for tally in blind.experiment.tallies()}


def test_outcomes_hold_what_is_declared(minbias, fles):
    for run in (minbias, fles):
        declared = {tally.name: (tally.shape, np.int64) for tally in run.experiment.tallies()}
        assert {name: (counts.shape, counts.dtype) for name, counts in run.outcomes[0].counts.items()} == declared
        assert set(run.outcomes[0].stage_s) == set(run.experiment.processor().stages)


def test_tallies_equal_a_plain_count_of_the_candidates(minbias):
    sample = collect(minbias.experiment.settings, COLLISIONS)
    candidates, decays, summary = sample.candidates["lambda"], sample.decays["lambda"], minbias.summary["lambda"]
    peak, sidebands = in_peak("lambda", candidates["mass"]), in_sidebands("lambda", candidates["mass"])
    assert np.array_equal(peak, abs(candidates["mass"].astype(float) - 1.115683) < 0.003)
    for selection, chosen in (("cuts", candidates["standard"]), ("model", candidates["accepted"])):
        by_truth = np.bincount(candidates["truth"][chosen & peak], minlength=3)
        assert summary[selection] == dict(zip(LABELS, by_truth, strict=True))
        assert minbias.figures.totals.values("window_candidates", "lambda", selection, "sidebands") == (
            (chosen & sidebands).sum()
        )
        assert summary["decays"][selection] == (chosen & (candidates["truth"] == 0)).sum()
    by_sidebands = summary["sidebands"]["cuts"]["background"]["value"]
    assert by_sidebands == pytest.approx((candidates["standard"] & sidebands).sum() * 6 / 28)
    stages = [summary["decays"][stage] for stage in ("all", "in_acceptance", "reconstructed", "found", "model")]
    assert stages[:3] == [len(decays["pt"]), decays["in_acceptance"].sum(), decays["reconstructed"].sum()]
    assert stages == sorted(stages, reverse=True)
    assert minbias.total("events_kept") == len(np.unique(candidates["event_row"][candidates["accepted"]]))


def test_the_bytes_and_digest_are_those_of_the_stored_tables(fles):
    events, candidates, tracks = (fles.table(name) for name in ("events", "candidates", "tracks"))
    stored = len(events) * RECORD_BYTES + len(candidates) * CANDIDATE_BYTES + len(tracks) * TRACK_BYTES
    assert fles.total("bytes_kept") == stored
    assert fles.digest == hashing.mix(events["event"].to_numpy(), events["lines"].to_numpy()).sum()
    whole = events.filter(pc.or_(events["line_omega"], events["line_unbiased"]))
    assert tracks["event"].unique().to_pylist() == whole["event"].to_pylist()
    assert set(candidates["pdg"].to_pylist()) == {3122, -3122, 3312, 3334}


@pytest.mark.parametrize(("mode", "tables"), [("candidates", {"events", "candidates"}), ("none", set())])
def test_the_store_mode_changes_only_the_tables(minbias, mode, tables):
    run = stream("minbias", COLLISIONS, f"store.mode={mode}")
    assert set(run.outcomes[0].tables) == tables
    assert (run.digest, run.total("bytes_kept")) == (minbias.digest, minbias.total("bytes_kept"))


def test_kept_tracks_are_a_tracks_table_that_gives_the_same_candidates(tmp_path):
    first = stream("minbias", 300, "field.scale=0.7")
    pq.write_table(first.table("tracks"), tmp_path / "kept.parquet")
    again = stream("minbias", None, f"input={tmp_path / 'kept.parquet'}")
    assert again.digest == first.digest
    np.testing.assert_equal(again.table("candidates").to_pydict(), first.table("candidates").drop("truth").to_pydict())
    assert flesim.read_tracks(tmp_path / "kept.parquet")["time"].equals(first.table("tracks")["time"])


def test_slices_taken_together_give_what_each_gives_alone(minbias):
    experiment, alone = minbias.experiment, minbias.outcomes[:3]
    processor = BatchingProcessor(experiment.chain(rotate=True), experiment.counted, experiment.kept_tables(), "events")
    together = processor.process_many([experiment.source(COLLISIONS).make(number) for number in range(3)])
    np.testing.assert_equal([(o.digest, o.counts) for o in together], [(o.digest, o.counts) for o in alone])


def test_a_replayed_slice_is_shifted_on_output(minbias):
    time_slice, shift = minbias.experiment.source(COLLISIONS).make(0), 10**9
    first, replayed = minbias.outcomes[0], minbias.experiment.processor().process(replace(time_slice, shift=shift))
    for table in ("events", "candidates", "tracks"):
        assert replayed.tables[table]["event"].equals(pc.add(first.tables[table]["event"], shift))
    assert np.allclose(pc.subtract(replayed.tables["tracks"]["time"], first.tables["tracks"]["time"]), shift / 1000)
    assert replayed.digest != first.digest


def test_events_past_a_limit_are_kept_whole_and_flagged():
    run = stream("fles", 300, "finder.max_tracks=200")
    events, tracks = run.table("events"), run.table("tracks")
    flagged = events.filter(events["line_oversized"])["event"].to_numpy()
    identities, sizes = np.unique(tracks["event"], return_counts=True)
    assert len(flagged) == run.summary["menu"]["oversized"] > 10
    assert np.array_equal(flagged, identities[sizes > 200])


@pytest.mark.parametrize(
    ("batch", "column", "value"),
    [
        ("tracks", "collision", 10**6),
        ("tracks", "decay", -2),
        ("decays", "collision", -1),
        ("decays", "mother_row", 10**6),
    ],
)
def test_truth_that_points_out_of_range_is_refused(minbias, batch, column, value):
    time_slice = minbias.experiment.source(COLLISIONS).make(0)
    table = time_slice.truth[batch]
    place = table.schema.get_field_index(column)
    wrong = table.set_column(place, table.schema.field(place), pa.array(np.full(len(table), value, np.int32)))
    with pytest.raises(BadInput, match=f"{batch}.{column}"):
        minbias.experiment.processor().process(replace(time_slice, truth={**time_slice.truth, batch: wrong}))


def test_truth_of_the_wrong_length_or_none_is_refused(minbias):
    time_slice, processor = minbias.experiment.source(COLLISIONS).make(0), minbias.experiment.processor()
    for truth in ({}, {**time_slice.truth, "tracks": time_slice.truth["tracks"][1:]}):
        with pytest.raises(BadInput, match="truth"):
            processor.process(replace(time_slice, truth=truth))
