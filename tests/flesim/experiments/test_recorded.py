"""Runs on a recorded beam, and on the events that a run kept."""

import re
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import flesim
from flesim.config import load_settings
from flesim.experiments.cbm import Cbm
from flesim.launch.launcher import run
from flesim.launch.record import record_beam
from flesim.producers.recording import RecordedBeam
from flesim.stream.errors import BadInput
from tests.support.menu_streams import stream

COLLISIONS = 150
WORLD = ("seed=5", "target.z=-44", "field.scale=0.9", "simulation.slice_length=4us")
MENU = ("lines.unbiased.prescale=3", "lines.lambda.prescale=1")


def recorded(folder, level, *overrides):
    overrides = (*WORLD, *MENU, f"level={level}", *overrides)
    record_beam(load_settings("fles", [*overrides, f"events={COLLISIONS}"]), folder / "au.beam")
    return folder / "au.beam", overrides


@pytest.fixture(scope="module")
def beam(tmp_path_factory):
    return recorded(tmp_path_factory.mktemp("beam"), "tracks")[0]


@pytest.fixture(scope="module", params=["digis", "hits"])
def first_run(request, tmp_path_factory):
    """A real run on a recorded beam, in several segments."""
    folder = tmp_path_factory.mktemp(request.param)
    path, overrides = recorded(folder, request.param)
    settings = load_settings(None, ["load.rate=max", "store.segment=1MB", "report=false"], {"input": path})
    return run(settings, folder / "run"), overrides


def assert_same_tables(ours, theirs):
    for name in ours.outcomes[0].tables:
        order = [(column, "ascending") for column in ("event", "pdg") if column in ours.table(name).column_names]
        one, other = (each.table(name).sort_by(order) for each in (ours, theirs))
        np.testing.assert_equal(*({key: table[key].to_numpy() for key in one.column_names} for table in (one, other)))


def test_a_beam_gives_the_live_run_s_digest_counts_figures_and_tables(tmp_path):
    path, overrides = recorded(tmp_path, "tracks", "simulation.embedding.xi=0.3")
    live, again = stream("fles", COLLISIONS, *overrides), stream(None, None, f"input={path}")
    assert len(live.outcomes) > 2 and again.digest == live.digest != 0
    np.testing.assert_equal(again.counts, live.counts)
    assert again.summary == live.summary
    assert_same_tables(again, live)


def test_a_real_run_on_a_raw_beam_is_the_live_run(first_run):
    summary, live = first_run[0].summary(), stream("fles", COLLISIONS, *first_run[1])
    assert (summary["digest"], summary["collisions"]["processed"]) == (live.digest, COLLISIONS)
    assert {key: summary[key] for key in live.summary} == live.summary


@pytest.mark.parametrize("collisions", [1, 57])
def test_the_start_of_a_beam_counts_exactly_those_collisions(beam, collisions):
    start = stream(None, collisions, f"input={beam}")
    assert start.counts["collision_fates"].sum() == start.counts["beam_seconds"] == collisions
    assert start.total("events_built") <= 2 * collisions


def test_a_config_brings_its_menu_and_the_beam_the_rest(beam):
    settings = load_settings("central", [], {"input": beam})
    assert list(settings.lines) == ["lambda"] and settings.simulation.centrality == "minbias"
    assert (settings.target.z, Cbm(settings).field.scale) == (-44, 0.9)
    Cbm(load_settings(None, ["simulation.truth=false"], {"input": beam})).check()
    for change in ("level=hits", "target.z=0", "simulation.beam.rate=1MHz"):
        with pytest.raises(BadInput, match=f"recorded with another {change[:5]}"):
            Cbm(load_settings(None, [change], {"input": beam})).check()


def flipped(content, place):
    return content[:place] + bytes([content[place] ^ 1]) + content[place:][1:]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda whole: whole[:12], "cut short"),
        (lambda whole: whole[:-1], "cut short"),
        (lambda whole: whole + whole, "its index says"),
        (lambda whole: whole[:1000] + whole[2000:], "its index says"),
        (lambda whole: flipped(whole, 9), "format 257"),
        (lambda whole: flipped(whole, -18), "length of its index"),
        (lambda whole: flipped(whole, -100), "checksum of its index"),
        (lambda whole: flipped(whole, 5000), "checksum of slice 0"),
    ],
)
def test_a_damaged_beam_is_refused_by_name(beam, tmp_path, spoil, cause):
    (path := tmp_path / "bad.beam").write_bytes(spoil(beam.read_bytes()))
    with pytest.raises(BadInput, match=f"{re.escape(str(path))}.*{cause}"):
        Cbm(load_settings(None, [], {"input": path})).source(None).make(0)


def test_record_overwrites_nothing_and_takes_only_what_it_can_simulate(beam, tmp_path):
    for config, overrides, out, cause in [
        ("minbias", [], beam, "already exists"),
        ("gluex", [], tmp_path / "new", "CBM's beam"),
        ("minbias", ["events=none"], tmp_path / "new", "--events"),
        ("minbias", [f"input={beam}"], tmp_path / "new", "run --input"),
    ]:
        with pytest.raises(BadInput, match=cause):
            record_beam(load_settings(config, overrides), out)
    assert not list(tmp_path.iterdir()) and RecordedBeam(beam).entries


def test_kept_events_give_their_tracks_and_candidates_again(first_run):
    folder = first_run[0].path
    again, level = stream(None, None, f"input={folder}"), first_run[0].settings().level
    whole = flesim.read_kept(folder, "events").filter(pc.field("weight_whole") > 0)["event"]
    assert first_run[0].summary()["store"]["segments"] > 1
    assert again.total("events_built") == len(whole) > 20

    def share(name, keys, close):
        before = flesim.read_kept(folder, name).filter(pc.field("event").isin(whole))
        pairs = before.append_column("row", pa.array(range(len(before)))).join(
            again.table(name), keys, None, "inner", "", "_2"
        )
        same = np.isclose(pairs[close].to_numpy(), pairs[f"{close}_2"].to_numpy(), 1e-3, 1e-3)
        return len(set(pairs["row"].to_numpy()[same])), len(before)

    for name, keys, close in [("tracks", ["event", "time"], "qp"), ("candidates", ["event", "pdg"], "mass")]:
        found, stored = share(name, keys, close)
        assert found >= 0.85 * stored > 0
    stored_tof = np.isfinite(flesim.read_kept(folder)["tof_m2"].to_numpy()).sum()
    assert again.counts["tracks_with_tof"] == pytest.approx(stored_tof, rel=0.03)
    for name in (level, "wall_hits", "start_times"):
        ours = again.table(name).sort_by("event")
        theirs = flesim.read_kept(folder, name).filter(pc.field("event").isin(ours["event"]))
        for column in ours.column_names:
            np.testing.assert_allclose(ours[column].to_numpy(), theirs[column].to_numpy(), 0, 1e-4)


def test_kept_events_depend_on_no_slice_and_take_any_menu(first_run):
    overrides = f"input={first_run[0].path}", "model=bdt", "lines.all.at_least=0"
    long, short = stream("minbias", 20, *overrides), stream("minbias", 20, *overrides, "slice_tracks=100")
    assert len(short.outcomes) > len(long.outcomes)
    assert short.digest == long.digest and long.total("events_kept") == 20
    assert_same_tables(long, short)


def test_a_run_that_cannot_be_reconstructed_again_says_why(first_run, tmp_path):
    def check(path):
        Cbm(load_settings(None, [], {"input": path})).check()

    with pytest.raises(BadInput, match="not the folder of a run"):
        check(tmp_path)
    copy = shutil.copytree(first_run[0].path, tmp_path / "copy")
    (damaged := next(copy.glob("kept/tracks/*0.parquet"))).write_bytes(flipped(damaged.read_bytes(), 100))
    with pytest.raises(BadInput, match=f"{damaged.name} is damaged"):
        check(copy)
    (copy / "summary.json").unlink()
    with pytest.raises(BadInput, match="has not ended"):
        check(copy)
    level = first_run[0].settings().level
    flesim.write_table(flesim.read_kept(first_run[0].path, level), tmp_path / "raw.parquet")
    with pytest.raises(BadInput, match=f"is a {level} table.*flesim track"):
        check(tmp_path / "raw.parquet")


@pytest.mark.filterwarnings("ignore:.*digis were skipped")
def test_stored_raw_tables_can_be_searched_as_they_are(first_run):
    folder = first_run[0]
    assert len(flesim.find_lambdas(flesim.read_kept(folder.path, folder.settings().level))) > 10
