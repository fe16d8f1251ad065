import re
import resource
import subprocess
import sys
from functools import partial
from unittest import mock

import numpy as np
import pytest
from typer.testing import CliRunner

from flesim.cli import build_app
from flesim.producers.cbm.export import simulate_tables
from flesim.producers.cbm.settings import SimulationSettings
from flesim.stream.errors import BadInput
from flesim.stream.io.fields import FieldSettings
from flesim.stream.io.formats import notes_of
from flesim.stream.io.tables import read_table
from flesim.stream.io.tracks import read_tracks


def simulate(*arguments):
    with mock.patch("flesim.cli.tables.prepare_for_kernels"):  # it would change this process for good
        return CliRunner().invoke(build_app(), ["simulate", *map(str, arguments)], catch_exceptions=False)


def columns(path):
    table = read_table(path)
    return {name: table[name].to_numpy() for name in table.schema.names}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    path = tmp_path_factory.mktemp("simulated") / "tracks.parquet"
    simulate("--events", 700, "--seed", 4, "--out", path)
    return path


def test_the_tables_refer_to_each_other(written):
    tracks = columns(written)
    collisions, particles, decays = (
        columns(written.with_suffix(f".{name}.parquet")) for name in ("collisions", "particles", "decays")
    )
    np.testing.assert_array_equal(collisions["event"], np.arange(700))
    np.testing.assert_array_equal(tracks["event"], np.repeat(collisions["event"], collisions["tracks"]))
    assert np.abs(tracks["time"] - collisions["time"][tracks["event"]]).max() <= 25.001

    tracked = particles["track"] >= 0
    assert tracked.sum() == np.count_nonzero(tracks["mc_pdg"])
    for ours, theirs in (("event", "event"), ("pdg", "mc_pdg"), ("particle", "mc_particle"), ("mother", "mc_mother")):
        np.testing.assert_array_equal(particles[ours][tracked], tracks[theirs][particles["track"][tracked]])
    found = decays["reconstructed"] & (decays["pdg"] == 3122)
    np.testing.assert_array_equal(tracks["mc_mother"][decays["track_pos"][found]], decays["particle"][found])


def test_threads_change_nothing(written, tmp_path):
    simulate("--events", 700, "--seed", 4, "--threads", 3, "--out", tmp_path / written.name)
    for path in written.parent.iterdir():
        np.testing.assert_equal(columns(tmp_path / path.name), columns(path))


@pytest.mark.parametrize("suffix", ["parquet", "csv", "root"])
def test_each_format_records_the_field(tmp_path, suffix):
    path = tmp_path / f"tracks.{suffix}"
    simulate("central", "--events", 2, "--field-tesla", 0.8, "--out", path)
    assert len(read_tracks(path)) > 600
    assert float(notes_of(read_table(path).schema)["tesla"]) == 0.8
    assert len(list(tmp_path.iterdir())) == 4


def test_without_truth_there_are_only_the_same_tracks(written, tmp_path):
    simulate("--events", 700, "--seed", 4, "--set", "simulation.truth=false", "--out", tmp_path / "bare.parquet")
    (path,) = tmp_path.iterdir()
    np.testing.assert_equal(
        columns(path), {name: values for name, values in columns(written).items() if "mc_" not in name}
    )


def test_a_generators_file_goes_through_the_detector(tmp_path):
    collision = "# event {0} out 1\n0 0 0 0 1.116 3.2396 0.0 0.5 3.0 3122 0 0\n# event {0} end 0\n"
    header = "#!OSCAR2013 particle_lists t x y z mass p0 px py pz pdg ID charge\n"
    (tmp_path / "lambdas.oscar").write_text(header + "".join(collision.format(number) for number in range(100)))
    simulate("--input", tmp_path / "lambdas.oscar", "--set", "generator.frame=lab", "--out", tmp_path / "t.parquet")
    assert len(columns(tmp_path / "t.collisions.parquet")["event"]) == 100
    assert (columns(tmp_path / "t.parquet")["mc_mother_pdg"] == 3122).sum() > 60


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--events"),
        (["--events", 1, "--level", "strips"], "tracks, hits, digis"),
        (["--events", 1, "--field-tesla", 0], "no momentum"),
        (["gluex", "--events", 1], "pid simulate"),
    ],
)
def test_a_refusal_leaves_no_file(tmp_path, arguments, message):
    with pytest.raises(BadInput, match=message):
        simulate(*arguments, "--out", tmp_path / "tracks.parquet")
    assert not list(tmp_path.iterdir())


def test_nothing_is_overwritten_and_tracks_are_no_generator(written, tmp_path):
    (tmp_path / "tracks.particles.parquet").write_text("mine")
    with pytest.raises(BadInput, match="already exists"):
        simulate("--events", 1, "--out", tmp_path / "tracks.parquet")
    with pytest.raises(BadInput, match="holds tracks already"):
        simulate("--input", written, "--out", tmp_path / "again.parquet")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(("events", "name"), [(300, "t.root"), (300, "t.csv"), (3000, "t.parquet")])
def test_a_failed_write_names_its_own_file_and_leaves_no_other(written, tmp_path, events, name):
    command = [sys.executable, "-m", "flesim", "simulate", f"--events={events}", "--threads=2", f"--out={name}"]
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (2_000_000, 2_000_000))
    done = subprocess.run(command, cwd=tmp_path, preexec_fn=limit, capture_output=True, text=True)
    assert done.returncode == 1
    assert re.search(r"\bt(\.particles)?\.\w+ was not written", done.stderr), done.stderr
    assert not list(tmp_path.iterdir())


def test_hits_are_the_same_for_any_threads_and_without_truth(tmp_path):
    common = ("--level", "hits", "--events", 200, "--set", "target.z=-44")
    simulate(*common, "--out", tmp_path / "one.parquet")
    simulate(*common, "--threads", 3, "--out", tmp_path / "three.parquet")
    simulate(*common, "--set", "simulation.truth=false", "--out", tmp_path / "bare.parquet")
    assert len(list(tmp_path.iterdir())) == 7
    for name in ("parquet", "collisions.parquet", "particles.parquet"):
        np.testing.assert_equal(columns(tmp_path / f"three.{name}"), columns(tmp_path / f"one.{name}"))
    hits = columns(tmp_path / "one.parquet")
    np.testing.assert_equal(columns(tmp_path / "bare.parquet"), {k: v for k, v in hits.items() if "mc_" not in k})
    collisions = columns(tmp_path / "one.collisions.parquet")
    np.testing.assert_array_equal(hits["event"], np.repeat(np.arange(200), collisions["hits"]))
    assert hits["z"].min() == -14.5


def test_digis_are_the_same_for_any_threads_and_without_truth(tmp_path):
    common = ("--level", "digis", "--events", 200)
    simulate(*common, "--out", tmp_path / "one.parquet")
    simulate(*common, "--threads", 3, "--out", tmp_path / "three.parquet")
    simulate(*common, "--set", "simulation.truth=false", "--out", tmp_path / "bare.parquet")
    assert len(list(tmp_path.iterdir())) == 7
    for name in ("parquet", "collisions.parquet", "particles.parquet"):
        assert (tmp_path / f"three.{name}").read_bytes() == (tmp_path / f"one.{name}").read_bytes()
    digis, bare = columns(tmp_path / "one.parquet"), columns(tmp_path / "bare.parquet")
    assert list(bare) == ["time", "module", "channel", "charge"]
    np.testing.assert_equal(bare, {name: digis[name] for name in bare})
    np.testing.assert_array_equal(columns(tmp_path / "one.collisions.parquet")["event"], np.arange(200))


@pytest.mark.parametrize("level", ["hits", "digis"])
@pytest.mark.parametrize("suffix", ["parquet", "csv", "root"])
def test_each_format_holds_what_is_made_in_memory(tmp_path, suffix, level):
    simulate("--level", level, "--events", 4, "--seed", 2, "--field-tesla", -1, "--out", tmp_path / f"h.{suffix}")
    made, read = (
        simulate_tables(level, SimulationSettings(), FieldSettings(tesla=-1), 2, 4)[level],
        read_table(tmp_path / f"h.{suffix}"),
    )
    assert notes_of(read.schema) == notes_of(made.schema)
    for name in made.schema.names:
        np.testing.assert_array_equal(read[name].to_numpy().astype(made[name].to_numpy().dtype), made[name].to_numpy())
