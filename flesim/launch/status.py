"""The state of runs, from what their selectors leave in the folders. Any machine that can see those can read it."""

import time
from pathlib import Path

from flesim.consumers.selector.status import NoStatus, Status, Summary
from flesim.consumers.store.layout import MANIFEST, Damaged, partitions
from flesim.consumers.store.reading import audited, open_partitions
from flesim.launch.folder import SUMMARY, RunFolder
from flesim.stream.errors import BadInput

STALE_S = 15.0
"""A live selector writes twice a second. The rest is for clocks that differ and file systems that lag."""


def read_states(paths: list[Path], quick: bool) -> list[tuple[Path, Summary | Status | NoStatus]]:
    """Of each partition, with its stored files checked. Without paths, of the latest run under runs/."""
    paths = paths or [_latest()]
    folders = [RunFolder(folder).checked() for path in paths for folder in partitions(path)]
    states = [(folder.path, _state(folder, quick)) for folder in folders]
    for farm in (path for path in paths if partitions(path) != [path]):
        try:
            open_partitions(farm)
        except Damaged as damage:
            states.append((farm, NoStatus(state="damaged", error=str(damage))))
    return states


def _latest() -> Path:
    manifests = [*Path().glob(f"runs/*/{MANIFEST}"), *Path().glob(f"runs/*/*/{MANIFEST}")]
    if not manifests:
        raise BadInput("there is no run under runs/: name a run's folder")
    return Path(*max(manifests, key=lambda path: path.stat().st_mtime).parts[:2])


def _state(folder: RunFolder, quick: bool) -> Summary | Status | NoStatus:
    summary: Summary | None = folder.read(SUMMARY)
    state = summary or folder.status() or NoStatus(state="not started")
    if "time" in state and time.time() - state["time"] > STALE_S:
        state["state"] = "silent"
    is_live = "time" in state and state["state"] != "silent"  # Reading all of it would take the disk from the run
    return audited(folder.path, state, checksums=not (quick or is_live))
