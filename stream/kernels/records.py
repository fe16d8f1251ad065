"""Moves named tuples in and out of tables, so that no kernel addresses a column by number.

A record's leaves, in the order of its fields, are the columns. Numba cannot loop over a tuple's fields, so each
function here is written out as one line of source, the way `dataclasses` writes `__init__`.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, get_type_hints

from flesim.stream.data.columns import Array
from flesim.stream.kernels import lanes
from flesim.stream.kernels.compile import inline


def leaves(record: Any) -> list[str]:
    """Each column's path, such as `x.value` or `x.error[2]`."""
    return [path.lstrip(".") for path in _paths(record, "")]


def reader(record: Any, read: Callable[..., Any]) -> Callable[..., Any]:
    """`f(table, *where)`, which builds the record from `read(table[column], *where)`."""
    built = _built(record, (f"read(table[{column}], *where)" for column in itertools.count()))
    return _define(f"read_{record.__name__}", "table, *where", built, record, read=read)


def writer(record: Any, write: Callable[..., Any]) -> Callable[..., Any]:
    """`f(table, record, *where)`, which calls `write(table[column], leaf, *where)` for each column."""
    calls = "; ".join(f"write(table[{column}], record.{leaf}, *where)" for column, leaf in enumerate(leaves(record)))
    return _define(f"write_{record.__name__}", "table, record, *where", "None", record, before=calls, write=write)


def visitor(record: Any, visit: Callable[..., Any]) -> Callable[..., Any]:
    """`f(table, *where)`, which calls `visit(table[column], *where)` for each column."""
    calls = "; ".join(f"visit(table[{column}], *where)" for column in range(len(leaves(record))))
    return _define(f"visit_{record.__name__}", "table, *where", "None", record, before=calls, visit=visit)


def row_reader(record: Any) -> Callable[..., Any]:
    """`f(rows, index)`, for a table with a row per record."""
    built = _built(record, (f"row[{column}]" for column in itertools.count()))
    before = "row = lanes.load_rows(rows, index)"
    return _define(f"read_row_{record.__name__}", "rows, index", built, record, before=before)


def row_writer(record: Any) -> Callable[..., Any]:
    """`f(rows, record, start, stop)`."""
    values = [f"record.{leaf}" for leaf in leaves(record)]
    values += values[:1] * (lanes.ROW - len(values))
    call = f"lanes.store_rows(rows, ({', '.join(values)}), start, stop)"
    return _define(f"write_row_{record.__name__}", "rows, record, start, stop", call, record)


@inline
def element(column: Array, index: int) -> Any:
    """Reads one scalar, where `load` and `gather` read lanes."""
    return column[index]


@inline
def set_element(column: Array, value: Any, index: int) -> None:
    column[index] = value


def _fields(kind: Any) -> dict[str, Any]:
    """A named tuple's fields, or the items of a tuple annotated with its length; nothing for a leaf."""
    if hasattr(kind, "__metadata__"):
        return {f"[{item}]": Any for item in range(kind.__metadata__[0])}
    hints = get_type_hints(kind, include_extras=True) if hasattr(kind, "_fields") else {}
    return {f".{name}": hint for name, hint in hints.items()}


def _paths(kind: Any, path: str) -> list[str]:
    return [leaf for step, inner in _fields(kind).items() for leaf in _paths(inner, path + step)] or [path]


def _built(kind: Any, values: Iterator[str]) -> str:
    parts = [_built(inner, values) for inner in _fields(kind).values()]
    return f"{kind.__name__ if hasattr(kind, '_fields') else ''}({', '.join(parts)},)" if parts else next(values)


def _classes(kind: Any) -> dict[str, Any]:
    nested = {name: found for inner in _fields(kind).values() for name, found in _classes(inner).items()}
    return nested | ({kind.__name__: kind} if hasattr(kind, "_fields") else {})


def _define(
    name: str, arguments: str, result: str, record: Any, before: str = "pass", **names: Any
) -> Callable[..., Any]:
    scope = {"__name__": __name__, "lanes": lanes, **_classes(record), **names}
    exec(f"def {name}({arguments}): {before}; return {result}", scope)
    function: Callable[..., Any] = scope[name]
    return inline(function)
