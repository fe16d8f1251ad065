"""Settings from a preset or a TOML file, with overrides from the command line; and back to TOML."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from types import NoneType
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from flesim.experiments import settings_class
from flesim.settings import RunSettings
from flesim.settings.schema import (
    UNSET,
    accepts_word,
    alternatives,
    default_of,
    explanation,
    fields_of,
    settings_toml,
    type_at,
)
from flesim.stream.errors import BadInput

DEFAULT_PRESET = "minbias"
DEEPEST = 32
"""Of tables and lists within each other, and of files that extend each other. Far more would overflow the stack."""
_LONG_KEY = re.compile(rf"^[ \t\[]*+(?:[\w\-\"' \t]++\.){{{DEEPEST}}}", re.MULTILINE)
"""Sought before parsing, whose memory grows with the square of a dotted key's length."""

Tree = dict[str, Any]


def presets() -> list[str]:
    return sorted(path.stem for path in _preset_folder().glob("*.toml"))


def preset_path(name: str) -> Path:
    return _preset_folder() / f"{name}.toml"


def load_settings(
    config: str | Path | None, overrides: Sequence[str] | None = None, options: Mapping[str, object] | None = None
) -> RunSettings:
    """Later wins: what `config` extends, `config`, the `--set` texts, then the options that are not None."""
    layers = _layers(_locate(str(config or DEFAULT_PRESET), Path()), ())
    return _loaded(_with_recorded(layers, config is None, overrides, options), overrides, options, Path())


def _with_recorded(
    layers: list[tuple[Tree, Path]],
    is_default: bool,
    overrides: Sequence[str] | None,
    options: Mapping[str, object] | None,
) -> list[tuple[Tree, Path]]:
    """What a recorded beam or a run's folder says goes right beneath the file, or the command, that names it."""
    command: Tree = {key: _parsed(key, text, Path) for key, text in map(_split, overrides or ())}
    given = [*layers, (command | {key: value for key, value in (options or {}).items() if value is not None}, Path())]
    place = max((place for place, (tree, _) in enumerate(given) if "input" in tree), default=None)
    if place is None or any(tree.get("experiment", "cbm") != "cbm" for tree, _ in given):
        return layers
    from flesim.experiments.cbm.recorded import OF_THE_DATA, OF_THE_SELECTION, only, recorded_settings

    path = _conformed(given[place][0]["input"], Path | None, given[place][1])
    if not isinstance(path, Path) or (recorded := recorded_settings(path)) is None:
        return layers
    keys = OF_THE_DATA + OF_THE_SELECTION * is_default
    beneath = [
        ({key: value for key, value in tree.items() if key not in keys}, folder) for tree, folder in layers[:place]
    ]
    return [*beneath, (only(recorded, keys), path.parent), *layers[place:]]


def overridden(
    settings: RunSettings, overrides: Sequence[str], options: Mapping[str, object], folder: Path
) -> RunSettings:
    """As if a command in that folder had given these on top of a file of the settings."""
    if "experiment" in (key for key, _ in map(_split, overrides)):
        raise BadInput("the experiment cannot be replaced")
    return _loaded([(tomllib.loads(settings_toml(settings)), folder)], overrides, options, folder)


def _loaded(
    layers: Sequence[tuple[Tree, Path]],
    overrides: Sequence[str] | None,
    options: Mapping[str, object] | None,
    here: Path,
) -> RunSettings:
    experiments = [layer.get("experiment") for layer, _ in layers]
    experiments += [text for key, text in map(_split, overrides or ()) if key == "experiment"]
    kind = settings_class(next((str(name) for name in reversed(experiments) if name is not None), "cbm"))
    settings = assembled(kind, overrides, options, layers, here)
    command: Tree = {key: _parsed(key, text, Any) for key, text in map(_split, overrides or ())}
    command |= {key: value for key, value in (options or {}).items() if value is not None}
    return settings.layered([*(dotted(_conformed(tree, kind, folder)) for tree, folder in layers), dotted(command)])


def dotted(tree: Tree, prefix: str = "") -> Tree:
    flat: Tree = {}
    for key, value in tree.items():
        flat |= dotted(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def assembled[S: BaseModel](
    kind: type[S],
    overrides: Sequence[str] | None,
    options: Mapping[str, object] | None,
    layers: Sequence[tuple[Tree, Path]] = (),
    here: Path = Path(),
) -> S:
    """`options` go by dotted key. Paths among them and the overrides count from `here`."""
    tree: Tree = {}
    for layer, folder in layers:
        tree = _merged(tree, _conformed(layer, kind, folder))
    for key, text in map(_split, overrides or ()):
        _assign(tree, kind, key, text, True, here)
    for key, value in (options or {}).items():
        if value is not None:
            _assign(tree, kind, key, value, False, here)
    return validated(kind, _completed(tree, kind))


def validated[S: BaseModel](kind: type[S], values: Mapping[str, object]) -> S:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise BadInput(explanation(kind, error.errors())) from None


def changed[S: BaseModel](settings: S, values: Mapping[str, object]) -> S:
    """A checked copy with other values, by dotted key."""
    tree = settings.model_dump(by_alias=True)
    for key, value in values.items():
        _assign(tree, type(settings), key, value, parse=False)
    return validated(type(settings), tree)


def _preset_folder() -> Path:
    return Path(str(resources.files("flesim.configs")))


def _locate(config: str, folder: Path) -> Path:
    if config in presets():
        return preset_path(config)
    path = folder / Path(config).expanduser()
    if not path.is_file():
        raise BadInput(f"{config} is neither a settings file nor a preset ({', '.join(presets())})")
    return path.resolve()


def _layers(path: Path, extended_by: tuple[Path, ...]) -> list[tuple[Tree, Path]]:
    """Each file's settings and its folder, starting with the one that extends no other."""
    if path in extended_by:
        raise BadInput(f"{path} extends itself")
    if len(extended_by) > DEEPEST:
        raise BadInput(f"{extended_by[0]} extends a chain of more than {DEEPEST} files")
    try:
        tree = _toml(path.read_text(encoding="utf-8-sig"), path)
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise BadInput(f"cannot read {path} as TOML: {error}") from None
    parent = tree.pop("extends", None)
    inherited = [] if parent is None else _layers(_locate(str(parent), path.parent), (*extended_by, path))
    return [*inherited, (tree, path.parent)]


def _toml(text: str, source: object) -> Tree:
    too_deep = BadInput(f"{source} nests tables or lists more than {DEEPEST} deep, which no setting does")
    if _LONG_KEY.search(text):
        raise too_deep
    try:
        tree = tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    except tomllib.TOMLDecodeError:
        raise
    except ValueError:
        raise BadInput(f"{source} holds a number of thousands of digits") from None
    level: list[Any] = [tree]
    for _ in range(DEEPEST):
        level = [
            entry
            for node in level
            for entry in (node.values() if isinstance(node, dict) else node)
            if isinstance(entry, dict | list)
        ]
    if level:
        raise too_deep
    return tree


def _split(assignment: str) -> tuple[str, str]:
    key, equals, text = assignment.partition("=")
    if not equals or not key.strip():
        raise BadInput(f"--set takes KEY=VALUE, not {assignment!r}")
    if key.count(".") >= DEEPEST:
        raise BadInput(f"the setting {key[:40]}… nests tables more than {DEEPEST} deep, which no setting does")
    return key.strip(), text.strip()


def _parsed(key: str, text: str, kind: Any) -> object:
    """A TOML value where the text is one, so that words, paths and quantities need no quotes."""
    if {str, Path} >= set(alternatives(kind)) - {NoneType} and not text.startswith(('"', "'")):
        return text
    try:
        tree = _toml(f"value = {text}", f"the setting {key}")
    except tomllib.TOMLDecodeError:
        return text
    return tree["value"] if len(tree) == 1 else text


def _conformed(value: Any, kind: Any, folder: Path) -> Any:
    """With paths made absolute, and the word for no value made None."""
    if isinstance(value, dict):
        return {key: _conformed(entry, type_at(kind, key), folder) for key, entry in value.items()}
    if isinstance(value, list):
        return [_conformed(entry, type_at(kind, index), folder) for index, entry in enumerate(value)]
    if value == UNSET and not accepts_word(kind, UNSET) and (NoneType in alternatives(kind) or fields_of(kind)):
        return None
    if isinstance(value, str | Path) and Path in alternatives(kind) and not accepts_word(kind, str(value)):
        return (folder / Path(value).expanduser()).resolve()
    return value


def _merged(base: Any, update: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(update, dict)):
        return update
    return base | {key: _merged(base.get(key), value) for key, value in update.items()}


def _completed(value: Any, kind: Any) -> Any:
    """A section that is given in part keeps the rest of its default. Unset entries of free tables go."""
    if not isinstance(value, dict):
        return value
    fields, completed = fields_of(kind), {}
    for key, entry in value.items():
        if key in fields and isinstance(default_of(fields[key]), BaseModel):
            entry = _merged(_default_tree(kind, key), entry)
        if entry is not None or key in fields:
            completed[key] = _completed(entry, type_at(kind, key))
    return completed


def _default_tree(kind: Any, key: str) -> Any:
    field = fields_of(kind).get(key)
    default = None if field is None else default_of(field)
    if isinstance(default, BaseModel):
        return default.model_dump(mode="json", by_alias=True, exclude_unset=True)
    return {} if default is None else to_jsonable_python(default, by_alias=True)


def _assign(tree: Tree, kind: Any, key: str, value: Any, parse: bool, here: Path = Path()) -> None:
    node: Any = tree
    *tables, last = key.split(".")
    for name in tables:
        place = _place(node, name, key)
        if isinstance(node, dict) and node.get(name) is None:
            node[name] = _default_tree(kind, name)
        node, kind = node[place], type_at(kind, name)
    kind = type_at(kind, last)
    node[_place(node, last, key)] = _conformed(_parsed(key, value, kind) if parse else value, kind, here)


def _place(node: Any, name: str, key: str) -> str | int:
    """An entry of a list goes by its position or by its own `name`."""
    if isinstance(node, dict):
        return name
    if not isinstance(node, list):
        raise BadInput(f"unknown setting {key}: what comes before .{name} is a value, not a table")
    for index, entry in enumerate(node):
        if name == str(index) or (isinstance(entry, dict) and entry.get("name") == name):
            return index
    raise BadInput(f"unknown setting {key}: the list has no entry {name}")
