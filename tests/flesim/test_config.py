import re
from pathlib import Path

import pytest

from flesim.config import assembled, load_settings, presets
from flesim.settings.schema import write_settings
from flesim.settings_reference import reference
from flesim.stream.errors import BadInput
from flesim.stream.settings import Section


def loaded(folder, text, *overrides):
    (folder / "run.toml").write_bytes(text.encode() if isinstance(text, str) else text)
    return load_settings(folder / "run.toml", overrides)


@pytest.mark.parametrize("preset", presets())
def test_every_preset_loads_and_comes_back_from_its_resolved_file(tmp_path, preset):
    settings = load_settings(preset)
    write_settings(settings, tmp_path / "settings.toml")
    assert load_settings(tmp_path / "settings.toml") == settings


def test_the_help_names_every_preset():
    from flesim.cli.options import Config

    assert all(preset in Config.__metadata__[0].help for preset in presets())


def test_the_reference_page_is_current_and_explains_every_key():
    page = (Path(__file__).parents[2] / "docs" / "settings.md").read_text(encoding="utf-8")
    assert page == reference(), "run: python -m flesim.settings_reference > docs/settings.md"
    assert not [line for line in page.splitlines() if line.endswith("|  |")]


def test_the_reference_page_s_example_loads(tmp_path):
    assert loaded(tmp_path, reference().split("```toml")[1].split("```")[0]).simulation.beam.momentum_gev == 10


def test_later_sources_win_key_by_key(tmp_path):
    (tmp_path / "run.toml").write_text('extends = "central"\nseed = 2\nworkers = 2\n[simulation.beam]\nrate = "1MHz"')
    settings = load_settings(tmp_path / "run.toml", ["workers=3", "seed = 4"], {"seed": 5, "workers": None})
    assert (settings.seed, settings.workers, settings.simulation.beam.rate) == (5, 3, 1e6)
    assert settings.simulation.beam.pile_up is False


def test_set_takes_values_as_people_type_them():
    settings = load_settings(
        "central",
        ["load.rate=20kHz", "events=none", "model=none", "report=False", "input=123", "lines.lambda.pt=[0.5, 2]"],
    )
    assert (settings.load.rate, settings.events, settings.model, settings.report) == (20e3, None, "none", False)
    assert settings.input == Path("123").resolve()
    assert list(settings.lines["lambda"].pt) == [0.5, 2]
    assert load_settings(None, ["events=1e5"]).events == 100_000


def test_paths_are_relative_to_the_file_that_names_them(tmp_path):
    (tmp_path / "base").mkdir()
    (tmp_path / "base" / "base.toml").write_text('field.map = "map.csv"')
    settings = loaded(tmp_path, 'extends = "base/base.toml"\nmodel = "mine.onnx"')
    assert (settings.field.map, settings.model) == (tmp_path / "base" / "map.csv", tmp_path / "mine.onnx")


def test_a_menu_replaces_the_default_and_adds_to_an_inherited_one(tmp_path):
    (tmp_path / "base.toml").write_text('[lines.a]\nchannel = "xi"\n[lines.b]\nchannel = "omega"')
    assert list(load_settings(tmp_path / "base.toml").lines) == ["a", "b"]
    lines = loaded(tmp_path, 'extends = "base.toml"\n[lines]\na = "none"\nb.prescale = 2\nc = {}').lines
    assert list(lines) == ["b", "c"] and (lines["b"].channel, lines["b"].prescale) == ("omega", 2)


class Inner(Section):
    first: int = 1
    second: int | None = 2


class Outer(Section):
    inner: Inner = Inner(first=10)
    table: dict[str, float] = {"a": 1, "b": 2}  # noqa: RUF012
    row: tuple[float, ...] = (1, 2, 3)


def test_setting_a_part_keeps_the_rest_of_its_default():
    settings = assembled(Outer, ["inner.second=none", "table.b=5", "row.1=7"], None)
    assert settings == Outer(inner=Inner(first=10, second=None), table={"a": 1, "b": 5}, row=(1, 7, 3))


def test_a_file_saved_on_windows(tmp_path):
    assert loaded(tmp_path, "# Größe\r\n\r\nseed = 7\r\n".encode("utf-8-sig")).seed == 7


@pytest.mark.parametrize(
    ("text", "override", "message"),
    [
        ("", "wokers=2", "unknown setting wokers: did you mean workers?"),
        ("", "Seed=2", "unknown setting Seed: did you mean seed?"),
        ("", "cuts=standard", "did you mean finder.cuts?"),
        ("", "simulaton.truth=false", "did you mean simulation"),
        ("[lines.a]\nprescal = 2", "seed=1", "unknown setting lines.a.prescal: did you mean lines.a.prescale?"),
        ("", "field.qqq=1", "field has tesla, map, scale"),
        ("", "workers=0", "wrong setting workers = 0: should be greater than or equal to 1"),
        ("", "load.rate=20 apples", "load.rate = '20 apples'"),
        ("", "field.tesla=-1,5", "field.tesla = '-1,5': should be a valid number"),
        ("", "field.tesla=nan", "field.tesla"),
        ("field.scale = 2", "field.tesla=1", "wrong setting field: a uniform field"),
        ("seed = 1", "seed.x=1", "is a value, not a table"),
        ("", "seed", "--set takes KEY=VALUE"),
        ("", "experiment=alice", "unknown experiment 'alice'"),
        ("seed = 1\nfield.tesla = -1,5", "seed=1", "line 2"),
        ('input = "C:\\Users\\me.csv"', "seed=1", "line 1"),
        ('extends = "run.toml"', "seed=1", "extends itself"),
        ('extends = "centrall"', "seed=1", "centrall is neither a settings file nor a preset (central, "),
        ("seed = 1".encode("utf-16"), "seed=1", "not UTF-8"),
    ],
)
def test_a_wrong_setting_gets_one_line_that_names_it(tmp_path, text, override, message):
    with pytest.raises(BadInput, match=re.escape(message)) as refusal:
        loaded(tmp_path, text, override)
    assert "\n" not in str(refusal.value)


DEEP = 5000


@pytest.mark.parametrize(
    ("text", "override"),
    [
        ("seed = " + "[" * DEEP + "]" * DEEP, "seed=1"),
        ("seed = " + "[" * 300 + "]" * 300, "seed=1"),
        ("lines = " + "{a = " * DEEP + "1" + "}" * DEEP, "seed=1"),
        ("lines = {" + "a." * 2000 + "a = 1}", "seed=1"),
        ("a." * 20 * DEEP + "a = 1", "seed=1"),
        ("[[" + '"a" . ' * DEEP + "a]]", "seed=1"),
        ("", "seed=" + "[" * DEEP + "]" * DEEP),
        ("", "lines=" + "{a=" * DEEP + "1" + "}" * DEEP),
        ("", "lines." * DEEP + "a=1"),
    ],
    ids=lambda text: text[:12],
)
def test_nesting_without_end_is_refused_in_one_short_line(tmp_path, text, override):
    with pytest.raises(BadInput, match="more than 32 deep") as refusal:
        loaded(tmp_path, text, override)
    assert len(str(refusal.value)) < 300


def test_a_long_chain_of_files_and_a_long_number_are_refused(tmp_path):
    for link in range(40):
        (tmp_path / f"{link}.toml").write_text(f'extends = "{link + 1}.toml"')
    with pytest.raises(BadInput, match="chain of more than 32 files"):
        load_settings(tmp_path / "0.toml")
    with pytest.raises(BadInput, match="thousands of digits"):
        loaded(tmp_path, "seed = " + "9" * DEEP)


def test_a_second_line_in_an_override_is_not_dropped():
    with pytest.raises(BadInput, match="wrong setting seed"):
        load_settings(None, ["seed=1\nworkers=2"])
