"""Writes report.html, one file that needs no network, and the figures behind it as JSON."""

import base64
import json
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import groupby
from pathlib import Path
from typing import Any

import jinja2

from flesim.analysis.values import as_strict_json
from flesim.stream.io.files import replace_file
from flesim.views.blocks import Cell, Chapter, Table
from flesim.views.units import ABSENT, number

RESULTS_FORMAT = 1

_STARTS_AS_NUMBER = re.compile(rf"[-+−±<>≤≥~≈×]?\s?\d|{ABSENT}$")


def write_report(
    folder: Path,
    title: str,
    chapters: Sequence[Chapter],
    *,
    subtitle: str = "",
    results: Mapping[str, Any] | None = None,
    results_name: str = "results.json",
) -> Path:
    """Replaces what is there: the caller has claimed the folder."""
    if results is not None:
        write_results(folder / results_name, results)
    path = folder / "report.html"
    replace_file(path, render(title, chapters, subtitle).encode(errors="backslashreplace"))
    return path


def write_results(path: Path, results: Mapping[str, Any]) -> None:
    stamped = as_strict_json({"format_version": RESULTS_FORMAT, **results})
    text = json.dumps(stamped, indent=2, ensure_ascii=False, allow_nan=False) + "\n"
    replace_file(path, text.encode(errors="backslashreplace"))


def render(title: str, chapters: Sequence[Chapter], subtitle: str = "") -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("flesim.views"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "cell": _cell,
        "plain": as_strict_json,
        "numeric_columns": _numeric_columns,
        "base64": lambda data: base64.b64encode(data).decode(),
        "by_kind": lambda blocks: [(kind.__name__, list(run)) for kind, run in groupby(blocks, type)],
    }
    return environment.get_template("page.html").render(
        title=title,
        subtitle=subtitle,
        chapters=chapters,
        version=version("flesim"),
        written=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
    )


def _cell(value: Cell) -> str:
    return value if isinstance(value, str) else number(value)


def _numeric_columns(table: Table) -> list[bool]:
    def numeric(value: Cell) -> bool:
        return not isinstance(value, str) or not value or (len(value) < 32 and bool(_STARTS_AS_NUMBER.match(value)))

    return [
        column > 0 and all(numeric(row[column]) for row in table.rows if column < len(row))
        for column in range(len(table.columns))
    ]
