"""What an epoch changed, in a line of text."""

import json
from collections.abc import Mapping
from typing import Any

from flesim.consumers.menu.lines import Line
from flesim.views.units import si


def describe_change(epoch: Mapping[str, Any]) -> str:
    """A line that came or went is named once, and not by each of its keys."""
    if not epoch["number"]:
        return "the first settings"
    changes, texts = dict(epoch["changes"]), []
    for key in [key for key in changes if key.startswith("lines.") and key.endswith(".channel")]:
        prefix, is_new = key.removesuffix("channel"), changes[key] is not None
        texts.append(f"{'added' if is_new else 'removed'} the line {prefix.removeprefix('lines.')[:-1]}")
        for name, default in Line().model_dump(mode="json").items():
            if not is_new or changes.get(prefix + name) == default:
                changes.pop(prefix + name, None)
    texts += [f"{key} = {_shown(key, value)}" for key, value in changes.items() if not key.endswith("fitted_to")]
    return ", ".join(texts + ["paused"] * epoch["paused"]) or "continued"


def _shown(key: str, value: object) -> str:
    if isinstance(value, float):
        return si(value, "Hz") if key in ("load.rate", "load.ramp_from") else f"{value:g}"
    return "none" if value is None else value if isinstance(value, str) else json.dumps(value)
