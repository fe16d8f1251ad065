"""What the processes of a run must agree on, and what a resumed run must still have."""

import json
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from flesim.experiment import Experiment
from flesim.experiments import BUILT_IN
from flesim.settings import RunSettings
from flesim.stream.delivery.hub import differences
from flesim.stream.io.files import HASH_DIGITS, file_hash

PER_PROCESS = (
    "network",
    "delivery",
    "extra",
    "workers",
    "restarts",
    "report",
    "overload.buffer",
    "store.keep",
    "store.min_free",
    "store.segment",
)
PER_START = ("producers", "load", "overload")
"""All roles must agree on these, but they change no decision, so a run may resume with others."""


HASH_OF = "the hash of "


def hashes_of(experiment: Experiment) -> dict[str, str]:
    return {name: digest[:HASH_DIGITS] for name, digest in experiment.fingerprint().items()}


def hashes_in(terms: Mapping[str, str]) -> dict[str, str]:
    return {key.removeprefix(HASH_OF): value for key, value in terms.items() if key.startswith(HASH_OF)}


def terms_of(settings: RunSettings, experiment: Experiment) -> dict[str, str]:
    files = {HASH_OF + name: digest for name, digest in hashes_of(experiment).items()}
    everything = {"flesim's version": version("flesim"), **dict(_flattened(settings.model_dump(mode="json"))), **files}
    return _without(everything, PER_PROCESS)


def of_sessions(terms: Mapping[str, str]) -> dict[str, str]:
    """The events of a run with a duration follow from its load, and producers are told when they change."""
    return _without(terms, ("events",) if "duration" in terms else ())


def lasting(terms: Mapping[str, str]) -> dict[str, str]:
    return _without(terms, PER_START)


def changes(recorded: Mapping[str, str], terms: Mapping[str, str], who: str) -> str:
    """Empty if there are none. A file may have moved, as long as the terms hold its hash."""

    def has_moved(key: str) -> bool:
        if recorded[key] == terms[key] or not (recorded[key].startswith('"/') and terms[key].startswith('"/')):
            return False
        if json.loads(recorded["experiment"]) in BUILT_IN:
            return True
        path = Path(json.loads(terms[key]))
        return path.is_file() and file_hash(path)[:HASH_DIGITS] in recorded.values()

    moved = {key: terms[key] for key in recorded.keys() & terms.keys() if has_moved(key)}
    return differences({**recorded, **moved}, terms, who)


def paths_of(settings: RunSettings) -> dict[str, Path]:
    """The files that the run's terms name, by dotted key."""

    def walk(tree: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Path]]:
        for key, value in tree.items():
            if isinstance(value, dict):
                yield from walk(value, f"{prefix}{key}.")
            elif isinstance(value, Path):
                yield prefix + key, value

    return dict(walk(settings.model_dump(by_alias=True, exclude={"network"}), ""))


def _without(terms: Mapping[str, str], tables: tuple[str, ...]) -> dict[str, str]:
    prefixes = tuple(f"{table}." for table in tables)
    return {key: value for key, value in terms.items() if not f"{key}.".startswith(prefixes)}


def _flattened(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key, json.dumps(value, ensure_ascii=False)
    if prefix == "lines.":  # Their order gives each line its bit in the digest
        yield "the order of the lines", ", ".join(tree)
    if prefix == "stages." and len(tree) > 1:
        yield "the order of the stages", ", ".join(tree)
