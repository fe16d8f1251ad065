"""The log of a run's epochs, a file for each, which is only ever added to. The first epoch is the run's settings.

Partitions agree by a two-phase commit. Each records the proposed epoch before it names a boundary. The verdict is one
file in the folder above them, which only the first to try can write: the controller with the boundary, or a partition
that gives up waiting. So whoever dies, and whenever, all partitions make the change or none does.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from flesim.consumers.store import layout
from flesim.consumers.store.layout import Damaged
from flesim.stream.errors import FlesimError
from flesim.stream.io.files import replace_file


class Epoch(BaseModel):
    """A stretch of a run with one load, one menu and one set of models."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    number: int
    first_slice: int
    """Of the whole stream."""
    changes: dict[str, Any]
    """The settings that differ from the epoch before, by dotted key. None for one that was removed."""
    paused: bool
    settings: dict[str, Any]
    """All those that may change during a run."""
    files: dict[str, str]
    """The hash of each model and other file."""
    time: float | None = None
    """When it was asked for, in seconds since 1970. None for the first, and for one that repeats another run's."""


def epoch_path(folder: Path, number: int) -> Path:
    return folder / layout.EPOCHS / f"{number:08d}.json"


def read_epochs(folder: Path, at_least: int = 0) -> list[Epoch]:
    """From epoch 1 on."""
    count = max(len(list(folder.glob(f"{layout.EPOCHS}/[0-9]*.json"))), at_least)
    return [read_epoch(epoch_path(folder, number)) for number in range(1, count + 1)]


def append_epoch(folder: Path, epoch: Epoch) -> None:
    _write(epoch_path(folder, epoch.number), epoch)


def propose(folder: Path, change: str, epoch: Epoch) -> None:
    _write(folder / layout.EPOCHS / f"proposed-{change}.json", epoch)


def settle_proposal(folder: Path) -> Epoch | None:
    """Appends the partition's proposed epoch if the verdict is for it, and withdraws it if there is none yet."""
    for path in folder.glob(f"{layout.EPOCHS}/proposed-*.json"):
        epoch, first_slice = None, verdict(folder.absolute().parent, path.stem.removeprefix("proposed-"), None)
        if first_slice is not None:
            append_epoch(folder, epoch := read_epoch(path).model_copy(update={"first_slice": first_slice}))
        path.unlink()
        return epoch
    return None


def verdict(farm: Path, change: str, first_slice: int | None) -> int | None:
    """Records this boundary, or with None that the change is withdrawn. Gives whichever was recorded first."""
    path = farm / layout.EPOCHS / f"verdict-{change}"
    with _writing(path), tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as drafts:
        draft = Path(drafts, path.name)
        replace_file(draft, b"" if first_slice is None else b"%d" % first_slice, durable=True)
        with suppress(FileExistsError):
            os.link(draft, path)
    recorded = layout.read_file(path)
    return int(recorded) if recorded else None


def read_epoch(path: Path) -> Epoch:
    try:
        return Epoch.model_validate_json(layout.read_file(path))
    except ValidationError:
        raise Damaged(f"{path} is damaged: it does not hold an epoch") from None


def _write(path: Path, epoch: Epoch) -> None:
    with _writing(path):
        replace_file(path, epoch.model_dump_json(indent=1).encode(), durable=True)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        path.parent.mkdir(exist_ok=True)
        yield
        for folder in path.parents[:2]:
            layout.sync_folder(folder)
    except OSError as error:
        raise FlesimError(f"cannot write in {path.parent}: {error.strerror}. What was committed is safe") from None
