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
        simulate,
        tracking_figures,
        write_table,
    )
    from flesim.classifiers import compare, features, load_model, save_model, score
    from flesim.runs import follow, read_kept, start

__all__ = [
    "compare",
    "features",
    "find_candidates",
    "find_hits",
    "find_lambdas",
    "find_tracks",
    "follow",
    "load_model",
    "read_hits",
    "read_kept",
    "read_tracks",
    "save_model",
    "score",
    "simulate",
    "start",
    "tracking_figures",
    "write_table",
]
_ELSEWHERE = {
    **dict.fromkeys(("compare", "features", "load_model", "save_model", "score"), "classifiers"),
    **dict.fromkeys(("follow", "read_kept", "start"), "runs"),
}


def __getattr__(name: str) -> object:
    """The API loads on first use, so that the command line starts fast."""
    if name not in __all__:
        raise AttributeError(f"module 'flesim' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"flesim.{_ELSEWHERE.get(name, 'api')}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
