"""What the settings classes say about each key, and what follows from that: errors in one line, and TOML."""

import difflib
import typing
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import tomli_w
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails, to_jsonable_python

from flesim.stream.io.files import new_file


def alternatives(kind: Any) -> list[Any]:
    """The members of a union, without their constraints. Any other type is its own single member."""
    if get_origin(kind) is Annotated:
        return alternatives(get_args(kind)[0])
    if get_origin(kind) in (Union, UnionType):
        return [member for part in get_args(kind) for member in alternatives(part)]
    return [kind]


def fields_of(kind: Any) -> dict[str, FieldInfo]:
    """By the name that users write. Empty unless `kind` is a section."""
    return {
        field.alias or name: field
        for member in alternatives(kind)
        if isinstance(member, type) and get_origin(member) is None and issubclass(member, BaseModel)
        for name, field in member.model_fields.items()
    }


def entry_type(kind: Any) -> Any:
    """The type of a list's or a free table's entries. Any for other types."""
    for member in alternatives(kind):
        if get_origin(member) in (dict, Mapping):
            return get_args(member)[1]
        if get_origin(member) in (list, tuple, Sequence):
            return get_args(member)[0]
    return typing.Any


def type_at(kind: Any, key: str | int) -> Any:
    field = fields_of(kind).get(str(key))
    return entry_type(kind) if field is None else field.annotation


def default_of(field: FieldInfo) -> Any:
    return None if field.is_required() else field.get_default(call_default_factory=True, validated_data={})


def accepts_word(kind: Any, word: str) -> bool:
    return any(
        member is str or (get_origin(member) is Literal and word in get_args(member)) for member in alternatives(kind)
    )


def dotted_keys(kind: Any, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Every key of a section and of the sections in it, each table before its own keys."""
    for name, field in fields_of(kind).items():
        yield prefix + name, field
        yield from dotted_keys(field.annotation, f"{prefix}{name}.")


def explanation(root: type[BaseModel], errors: list[ErrorDetails]) -> str:
    """The first fault, with every reason given for it: a union gives one for each of its members."""
    first = min(errors, key=lambda error: error["type"] != "extra_forbidden")
    key, table = _key_of(root, first)
    if first["type"] == "extra_forbidden":
        return f"unknown setting {key}{_suggestion(root, table, key, first['input'])}"
    if first["type"] == "missing":
        return f"the setting {key} is missing"
    reasons = dict.fromkeys(
        error["msg"].removeprefix("Value error, ").removeprefix("Input ")
        for error in errors
        if _key_of(root, error)[0] == key
    )
    given = "" if isinstance(first["input"], dict) else f" = {to_jsonable_python(first['input'])!r}"
    return f"wrong setting{' ' if key else ''}{key}{given}: {'; or '.join(reasons)}"


def _key_of(kind: Any, error: ErrorDetails) -> tuple[str, Any]:
    """The dotted key, without pydantic's names for a union's members, and the type of the table that holds it."""
    names, table = [], kind
    for name in error["loc"]:
        if fields_of(kind) or type_at(kind, name) is not Any:
            names.append(str(name))
            table, kind = kind, type_at(kind, name)
    return ".".join(names), table


def _suggestion(root: type[BaseModel], table: Any, key: str, value: object) -> str:
    path, dot, name = key.rpartition(".")
    everywhere = [known for known, _ in dotted_keys(root)]
    leaves = [name, *value] if isinstance(value, dict) else [name]
    siblings = difflib.get_close_matches(name.lower(), fields_of(table), n=1)
    elsewhere = [known for known in everywhere if known.rpartition(".")[2] in (leaf.lower() for leaf in leaves)]
    nearest = [path + dot + sibling for sibling in siblings] + elsewhere
    nearest = nearest or difflib.get_close_matches(key, everywhere, cutoff=0.8)
    if nearest:
        return f": did you mean {' or '.join(list(dict.fromkeys(nearest))[:3])}?"
    return f": {path or 'the top level'} has {', '.join(fields_of(table))}"


UNSET = "none"
"""TOML has no null. This word unsets an optional value, or removes an entry from an inherited table."""


def settings_toml(settings: BaseModel) -> str:
    return tomli_w.dumps(_without_nulls(settings.model_dump(mode="json", by_alias=True), type(settings)))


def write_settings(settings: BaseModel, path: Path) -> None:
    with new_file(path) as temporary:
        temporary.write_text(settings_toml(settings), encoding="utf-8")


def _without_nulls(value: Any, kind: Any) -> Any:
    if isinstance(value, list):
        return [_without_nulls(entry, type_at(kind, index)) for index, entry in enumerate(value)]
    if not isinstance(value, dict):
        return UNSET if value is None else value
    unset_by_default = {key for key, field in fields_of(kind).items() if field.default is None}
    return {
        key: _without_nulls(entry, type_at(kind, key))
        for key, entry in value.items()
        if entry is not None or key not in unset_by_default
    }
