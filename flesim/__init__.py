"""Simulate the CBM data stream and run its First-Level Event Selection."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flesim.api import (
        find_candidates,
        find_hits,
        find_lambdas,
        find_tracks,
        read_hits,
        read_tracks,
        tracking_figures,
        write_table,
    )
    from flesim.runs import follow, read_kept

__all__ = [
    "find_candidates",
    "find_hits",
    "find_lambdas",
    "find_tracks",
    "follow",
    "read_hits",
    "read_kept",
    "read_tracks",
    "tracking_figures",
    "write_table",
]
_ELSEWHERE = dict.fromkeys(("follow", "read_kept"), "runs")


def __getattr__(name: str) -> object:
    """The API loads on first use, so that the command line starts fast."""
    if name not in __all__:
        raise AttributeError(f"module 'flesim' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"flesim.{_ELSEWHERE.get(name, 'api')}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
