"""The Python functions' arguments as flesim's own types. One that is wrong raises BadInput, which names it."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from flesim.config import validated
from flesim.stream.data.geometry import Target
from flesim.stream.errors import BadInput
from flesim.stream.io import tables as files
from flesim.stream.io.column_map import ColumnMap
from flesim.stream.io.fields import FieldSettings
from flesim.stream.io.formats import KEY, file_and_tree, plain_name
from flesim.stream.settings import Section
from flesim.stream.threads import threads_for

PathLike = str | os.PathLike[str]

ATTRS_KEYS = (b"pandas", b"PANDAS_ATTRS")
"""In a schema's metadata: where pandas looks for `attrs`, and where awkward does."""
OPTIONS = {
    "rate": "load.rate",
    "replay": "replay.enabled",
    "overload": "overload.policy",
    "store": "store.mode",
    **{f"field_{key}": f"field.{key}" for key in FieldSettings.model_fields},
}
"""The keywords that are not a setting's own name."""


def as_threads(threads: object) -> int:
    if not isinstance(threads, Integral) or threads < 0:
        raise BadInput(f"threads must be a positive whole number, or 0 for every core, not {threads!r}")
    return threads_for(int(threads))


def as_any_table(value: Any, name: str) -> pa.Table:
    table = files.read_table(Path(value)) if isinstance(value, str | os.PathLike) else as_table(value, name)
    renamed = table.rename_columns([plain_name(column) for column in table.column_names])
    return renamed.replace_schema_metadata(table.schema.metadata)


def as_path(value: object, name: str) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise BadInput(f"{name} must be a name or a path, not a {type(value).__name__}")
    return Path(value)


def as_config(value: object) -> str:
    """A preset's name, or a file's."""
    return value if isinstance(value, str) else str(as_path(value, "config").absolute())


def as_table(value: Any, name: str) -> pa.Table:
    """From Arrow, pandas, polars, a dict of columns, a NumPy array of records or a flat awkward array.

    pandas and awkward carry a table's notes in their `attrs`. polars has no place for them.
    """
    if isinstance(value, pa.Table):
        return value
    table, attrs = _with_plain_text(_as_arrow(value, name)), getattr(value, "attrs", None)
    if isinstance(attrs, Mapping) and isinstance(note := attrs.get(KEY), str):
        return table.replace_schema_metadata({KEY: note})
    return table


def for_pandas(table: pa.Table) -> pa.Table:
    """So that `to_pandas` and `awkward.from_arrow` put its notes into their results' `attrs`."""
    metadata = table.schema.metadata or {}
    if KEY.encode() not in metadata:
        return table
    attrs = {KEY: metadata[KEY.encode()].decode(errors="replace")}
    entries = map(json.dumps, ({"attributes": attrs, "index_columns": [], "columns": []}, attrs))
    return table.replace_schema_metadata(metadata | dict(zip(ATTRS_KEYS, entries, strict=True)))


def _with_plain_text(table: pa.Table) -> pa.Table:
    """Each library has its own type for text, and for a column of few words."""
    for place, field in enumerate(table.schema):
        kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        if kind in (pa.string(), pa.large_string(), pa.string_view()) and field.type != pa.string():
            words = table.column(place)
            if pa.types.is_dictionary(field.type):
                words = words.cast(pa.dictionary(field.type.index_type, pa.string()))
            table = table.set_column(place, field.name, words.cast(pa.string()))
    return table


def _as_arrow(value: Any, name: str) -> pa.Table:
    try:
        if type(value).__module__.startswith("awkward"):
            import awkward

            return awkward.to_arrow_table(value, extensionarray=False).replace_schema_metadata()
        if fields := getattr(getattr(value, "dtype", None), "names", None):
            return pa.table({field: value[field] for field in fields})
        table = pa.table(value)
    except (TypeError, ValueError, AttributeError, pa.ArrowException) as error:
        raise BadInput(f"{name} must be a table with named columns, not a {type(value).__name__} ({error})") from None
    return table.drop_columns([column for column in table.column_names if column.startswith("__index_level_")])


def as_names(value: Any, name: str) -> list[str]:
    """One name, or several."""
    names = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not names or not all(isinstance(each, str) for each in names):
        raise BadInput(f"{name} must be a list of one or more names, not {value!r}")
    if twice := [each for each, count in Counter(names).items() if count > 1]:
        raise BadInput(f"{name} has {twice[0]} twice")
    return [str(each) for each in names]


def as_filter(value: Any) -> pc.Expression | None:
    if value is None or isinstance(value, pc.Expression):
        return value
    try:
        return pq.filters_to_expression([value] if isinstance(value, tuple) else value)
    except TypeError, ValueError, IndexError, KeyError:
        raise BadInput(
            f'filter must be like pyarrow.compute.field("pt") > 1, or like [("pt", ">", 1)], not {value!r}'
        ) from None


def as_field(tesla: float | None, path: PathLike | None, scale: float | None) -> FieldSettings:
    try:
        return validated(FieldSettings, {"tesla": tesla, "map": path, "scale": scale})
    except BadInput as error:
        raise BadInput(str(error).replace("setting ", "argument field_").replace("setting:", "arguments:")) from None


def as_options(settings: Mapping[str, Any] | None, named: Mapping[str, Any]) -> dict[str, Any]:
    """Settings by dotted key, from a mapping that may be nested and from keywords named like the commands' options."""

    def dotted(tree: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for key, value in tree.items():
            if isinstance(value, Mapping):
                yield from dotted(value, f"{prefix}{key}.")
            elif value is not None:
                yield f"{prefix}{key}", os.fspath(value) if isinstance(value, os.PathLike) else value

    if not isinstance(settings, Mapping | None):
        raise BadInput(f'settings must be a dict, such as {{"field.scale": 0.5}}, not {settings!r}')
    renamed = {key if isinstance(value, Mapping) else OPTIONS.get(key, key): value for key, value in named.items()}
    options, keywords = dict(dotted(settings or {}, "")), dict(dotted(renamed, ""))
    if twice := options.keys() & keywords.keys():
        raise BadInput(f"{min(twice)} is given twice: as a keyword, and in settings")
    return options | keywords


def as_target(place: Sequence[float] | None) -> Target | None:
    try:
        return None if place is None else Target.at(place)
    except TypeError, ValueError:
        raise BadInput(f"target must be three numbers, x, y and z in cm, not {place!r}") from None


def as_settings[Settings: Section](kind: type[Settings], values: dict[str, Any]) -> Settings:
    try:
        return validated(kind, values)
    except BadInput as error:
        raise BadInput(str(error).replace("setting ", "argument ")) from None


class _Columns(Section):
    columns: ColumnMap


def as_column_map(columns: Mapping[str, str] | PathLike | None) -> dict[str, str] | None:
    given = os.fspath(columns) if isinstance(columns, os.PathLike) else columns
    return None if given is None else as_settings(_Columns, {"columns": given}).columns


def file_stamp(name: PathLike | None) -> object:
    if name is None or not (file := file_and_tree(Path(name))[0]).is_file():
        return None
    status = file.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns
