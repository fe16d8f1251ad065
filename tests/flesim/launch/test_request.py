import pytest

from flesim.experiments import experiment_for
from flesim.launch.assembly import collisions_asked
from flesim.launch.compatibility import terms_of
from flesim.launch.launcher import Launch
from flesim.launch.request import RunRequest
from flesim.settings.schema import settings_toml
from flesim.stream.errors import BadInput
from tests.support.delivery_runs import counting


@pytest.mark.parametrize(
    ("asked", "events"),
    [
        (RunRequest(), 100_000),
        (RunRequest("loadtest"), None),
        (RunRequest("loadtest", ["events=70"]), 70),
        (RunRequest("central", ["until_stopped=true"]), None),
        (RunRequest("central", [], {"duration": "5s"}), None),
        (RunRequest("central", ["duration=5s", "events=9"]), 9),
    ],
)
def test_an_end_on_the_command_line_replaces_the_preset_s(asked, events):
    settings = asked.settings()
    assert collisions_asked(settings, experiment_for(settings)) == events


def test_an_input_is_read_to_its_end_whatever_the_preset_says(tmp_path):
    assert RunRequest("central", [], {"input": tmp_path / "tracks.parquet"}).settings().events is None


def test_a_role_takes_the_shape_of_the_run_from_the_selector_and_keeps_its_own_network():
    run = RunRequest("central", ["network.metrics_port=1", "seed=5"], {"events": 10, "store.mode": "none"}).settings()
    bare = RunRequest(None, [], {"network.listen": "0.0.0.0"}).joined(settings_toml(run))
    assert bare.model_copy(update={"network": run.network}) == run
    assert (bare.network.listen, bare.network.metrics_port) == ("0.0.0.0", 0)
    configured = RunRequest("central").joined(settings_toml(run))
    assert (configured.events, configured.store.mode, configured.seed) == (10, "none", 1)


def test_the_order_of_the_lines_is_a_term_of_the_run():
    settings = RunRequest("fles").settings()
    reordered = settings.model_copy(update={"lines": dict(reversed(settings.lines.items()))})
    assert terms_of(settings, experiment_for(settings)) != terms_of(reordered, experiment_for(reordered))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("network.selector=nowhere", "HOST:PORT"),
        ("network.selector=node..farm:5550", "not the name or address"),
        ("network.listen=node..farm", "not the name or address"),
        ("partition.index=1", "must be below count"),
        ("experiment=atlas", "unknown experiment"),
        ("experiment=no_such_module:X", "cannot load the experiment"),
    ],
)
def test_a_wrong_setting_is_named(override, message):
    with pytest.raises(BadInput, match=message):
        RunRequest(None, [override]).settings()


def test_a_folder_that_cannot_be_made_or_holds_a_run_is_refused(tmp_path):
    settings = counting(tmp_path)
    with pytest.raises(BadInput, match="cannot make the folder"):
        Launch(settings, tmp_path / "counting.toml" / "run")
    Launch(settings, tmp_path / "run")
    with pytest.raises(BadInput, match="already holds a run"):
        Launch(settings, tmp_path / "run")


@pytest.mark.parametrize(
    ("overrides", "tracks"),
    [
        ([], 30_000),
        (["load.rate=50kHz"], 90_000),
        (["load.rate=max"], 90_000),
        (["load.rate=max", "extra.bytes_per_collision=100kB"], 30_000),
        (["partition.count=2", "extra.cpu_per_track=1us"], 90_000),
        (["load.rate=max", "slice_tracks=5000"], 5000),
        (["load.rate=10Hz"], 1000),
        (["load.rate=0.1Hz"], 100),
        (["extra.cpu_per_track=80us"], 750),
    ],
)
def test_the_load_sizes_the_slices_and_every_role_takes_the_size_that_the_run_began_with(overrides, tracks):
    run = RunRequest("minbias", overrides).settings().fixed(None)
    assert run.slice_tracks == tracks
    for request in (RunRequest(), RunRequest("minbias"), RunRequest(None, ["extra.cpu_per_track=9us"])):
        assert request.joined(settings_toml(run)).slice_tracks == tracks


@pytest.mark.parametrize(
    ("overrides", "particles"), [([], 2000), (["load.rate=10Hz"], 10), (["load.rate=1Hz", "gun.slice_particles=7"], 7)]
)
def test_a_light_load_shortens_the_gun_s_slices_too(overrides, particles):
    run = RunRequest("gluex", overrides).settings().fixed(None)
    assert run.gun.slice_particles == particles
    assert RunRequest().joined(settings_toml(run)).gun.slice_particles == particles
    assert RunRequest("gluex").joined(settings_toml(run)).gun.slice_particles == particles
