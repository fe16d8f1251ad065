"""Prints docs/settings.md from the settings classes: `python -m flesim.settings_reference > docs/settings.md`."""

import inspect
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from flesim.config import preset_path, presets
from flesim.consumers.cbm.settings import HitFinderSettings, TrackerSettings
from flesim.experiments import BUILT_IN, settings_class
from flesim.settings import RunSettings
from flesim.settings.schema import alternatives, default_of, entry_type, fields_of
from flesim.stream.settings import BYTES, HERTZ, SECONDS, Bytes, Hertz, Seconds

INTRODUCTION = """\
# Settings

<!-- Made by `python -m flesim.settings_reference > docs/settings.md`. Edit the settings classes, not this page. -->

A command's CONFIG is a preset's name or a TOML file. A file holds only what differs from the defaults below, or from
the preset or file that it `extends`:

```toml
extends = "central"
seed = 7

[load]
rate = "1kHz"

[simulation.beam]
momentum_gev = 10
```

```sh
flesim run mine.toml --set finder.cuts=standard --set field.scale=0.5
```

| Rule | |
|---|---|
| What wins | Options such as `--seed`, then `--set`, then the file, then what it extends, then the defaults. |
| Tables and lists | Tables merge key by key, and a list is replaced. `--set key.0=…` changes one entry of a list. |
| Menus | A file's `lines` replace the default line, and add to the lines of a file that it extends. |
| No value | `none` unsets an optional value, and removes an inherited line: `--set lines.lambda=none`. |
| Units | Rates, times and sizes take units: `20kHz`, `30s`, `5ns`, `2GB`. A bare number is in Hz, s or bytes. |
| Paths | Relative to the file that names them. On the command line, relative to the current folder. |
| Mistakes | An unknown key or a wrong value stops the command with status 2, and the message names the nearest key. |

A run's folder holds `settings.toml`, with every setting resolved. It is a CONFIG too.

## Presets

| Name | What it runs |
|---|---|"""

_BOUNDS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}
_KINDS = {float: "a number", int: "a whole number", bool: "`true`, `false`", Path: "a path", tuple: "a list"}
_UNITS = ((Hertz, HERTZ), (Seconds, SECONDS), (Bytes, BYTES))
_WIDEST = 1e15
"""A bound beyond this only guards the arithmetic."""


def reference() -> str:
    lines = [INTRODUCTION, *(f"| `{name}` | {_purpose(name)} |" for name in presets())]
    lines += _tables("Every run", fields_of(RunSettings), "")
    for name in BUILT_IN:
        own = {
            key: field for key, field in fields_of(settings_class(name)).items() if key not in fields_of(RunSettings)
        }
        lines += _tables(f'Runs with `experiment = "{name}"`', own, "")
    if "tracker" not in fields_of(settings_class("cbm")):
        about = "For `flesim track`, and `flesim find` on hits. In Python each is a keyword, without `tracker.`."
        lines += ("", "## Hits tables", *_tables("`tracker`", fields_of(TrackerSettings), "tracker.", about=about))
    if "hit_finder" not in fields_of(settings_class("cbm")):
        about = "For `flesim track` and `flesim find` on digis. In Python each is a keyword, without `hit_finder.`."
        keys = fields_of(HitFinderSettings)
        lines += ("", "## Digis tables", *_tables("`hit_finder`", keys, "hit_finder.", about=about))
    return "\n".join(lines) + "\n"


def _purpose(preset: str) -> str:
    comment = []
    for line in preset_path(preset).read_text(encoding="utf-8").splitlines():
        if not line.startswith("# "):
            break
        comment.append(line[2:])
    return _cell(" ".join(comment))


def _tables(title: str, fields: dict[str, FieldInfo], prefix: str, given: Any = None, about: str = "") -> Iterator[str]:
    """`given` is the section's default, where it has one: its values override those of the section's class."""
    yield from ("", f"{'###' if prefix else '##'} {title}", *(("", about) if about else ()))
    defaults = {key: getattr(given, key, default_of(field)) for key, field in fields.items()}
    plain = [key for key, field in fields.items() if not fields_of(field.annotation)]
    if plain:
        yield from ("", "| Key | Default | Allowed | Meaning |", "|---|---|---|---|")
    for key in plain:
        meaning = _cell(fields[key].description or "")
        yield f"| `{prefix}{key}` | {_shown(defaults[key], fields[key])} | {_allowed(fields[key])} | {meaning} |"
    for key, field in fields.items():
        if fields_of(field.annotation):
            about = _cell(field.description or inspect.cleandoc(alternatives(field.annotation)[0].__doc__ or ""))
            yield from _tables(f"`{prefix}{key}`", fields_of(field.annotation), f"{prefix}{key}.", defaults[key], about)
        elif entries := fields_of(entry_type(field.annotation)):
            yield from _tables(f"`{prefix}{key}.NAME`", entries, f"{prefix}{key}.NAME.")


def _shown(value: object, field: FieldInfo) -> str:
    if value is None:
        return "none"
    if isinstance(value, dict):
        entries = (key if isinstance(entry, BaseModel) else f"{key} {entry:g}" for key, entry in value.items())
        return ", ".join(entries) or "empty"
    if isinstance(value, int | float) and not isinstance(value, bool):
        return f"`{_number(value, field)}`"
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _number(value: float, field: FieldInfo) -> str:
    """As a user would write it: in the largest of its units that leaves a whole part."""
    rules = _rules(field)
    units = next((units for kind, units in _UNITS if get_args(kind)[1] in rules), None)
    if units is None or value == 0:
        return f"{value:.10g}"
    decimal = {unit: size for unit, size in units.items() if math.log10(size) % 3 == 0 and size <= abs(value)}
    unit = max(decimal, key=decimal.__getitem__)
    return f"{value / units[unit]:g}{unit}"


def _rules(field: FieldInfo) -> list[Any]:
    """The bounds and parsers of a field, and of each member of its union."""
    rules = [*field.metadata]
    for member in get_args(field.annotation) if get_origin(field.annotation) is Union else ():
        for rule in getattr(member, "__metadata__", ()):
            rules += rule.metadata if isinstance(rule, FieldInfo) else [rule]
    return rules


def _allowed(field: FieldInfo) -> str:
    members = alternatives(field.annotation)
    words = [f"`{word}`" for member in members if get_origin(member) is Literal for word in get_args(member)]
    bounds = [
        f"{sign} {_number(getattr(rule, name), field)}"
        for rule in _rules(field)
        for name, sign in _BOUNDS.items()
        if getattr(rule, name, None) is not None and getattr(rule, name) < _WIDEST
    ]
    others = [_KINDS[kind] for member in members if (kind := get_origin(member) or member) in _KINDS]
    return ", ".join(words + (bounds or others))


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


if __name__ == "__main__":
    print(reference(), end="")
