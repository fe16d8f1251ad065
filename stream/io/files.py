"""Files and folders: written whole, never over a user's own, and found again by their hash."""

import hashlib
import itertools
import os
import shutil
import signal
import tempfile
import threading
import time
import uuid
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from flesim.stream.errors import BadInput, FlesimError
from flesim.stream.io.formats import file_and_tree

_ENDING_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
_unfinished: dict[Path, int] = {}
"""The hidden files, each with the id of its process: a forked child must not remove its parent's."""


def refuse_existing(path: Path) -> None:
    if os.path.lexists(path):
        raise BadInput(f"{path} already exists, and flesim overwrites nothing: remove it, or choose another name")


def claim_folder(path: Path | None, prefix: str = "run") -> Path:
    """Make `path`, which may be an empty folder already. Without one, make runs/PREFIX-DATE-TIME."""
    try:
        if path is None:
            return _new_dated_folder(prefix)
        if not (path.is_dir() and not any(path.iterdir())):
            refuse_existing(path)
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"cannot make the folder {path or 'runs'}: {error.strerror}") from None
    if not os.access(path, os.W_OK):
        raise BadInput(f"cannot write in the folder {path}: permission denied")
    return path


def _new_dated_folder(prefix: str) -> Path:
    name = f"{prefix}-{time.strftime('%Y%m%d-%H%M%S')}"
    Path("runs").mkdir(exist_ok=True)
    attempts = itertools.count(2)
    path = Path("runs", name)
    while True:
        try:
            path.mkdir()
        except FileExistsError:
            path = Path("runs", f"{name}-{next(attempts)}")
        else:
            return path


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yields a hidden file to fill. It takes the name `path` once it is whole and on disk, and goes on any failure."""
    refuse_existing(path)
    temporary = path.with_name(f".{uuid.uuid4().hex[:12]}.partial{path.suffix}")
    with _removed_on_signal(temporary):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary.touch()
        except OSError as error:
            raise BadInput(f"cannot write {path}: {error.strerror}") from None
        with writing_to(path), _renamed_when_whole(temporary, path, durable=True):
            yield temporary
            refuse_existing(path)


def replace_file(path: Path, content: bytes, durable: bool = False) -> None:
    """For a file that is flesim's own to replace, with one writer. A `durable` one is synced before it is named."""
    draft = path.with_name(f".{path.name}.partial")
    with _renamed_when_whole(draft, path, durable):
        draft.write_bytes(content)


@contextmanager
def _renamed_when_whole(draft: Path, path: Path, durable: bool) -> Iterator[None]:
    try:
        yield
        if durable:
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _removed_on_signal(temporary: Path) -> Iterator[None]:
    """By default SIGTERM and SIGHUP end a process with no clean-up. One that is handled or ignored is left alone."""
    _unfinished[temporary] = os.getpid()
    _replace_handlers(signal.SIG_DFL, _remove_and_end)
    try:
        yield
    finally:
        del _unfinished[temporary]
        if not _unfinished:
            _replace_handlers(_remove_and_end, signal.SIG_DFL)


def _replace_handlers(old: object, new: Any) -> None:
    if threading.current_thread() is threading.main_thread():
        for number in _ENDING_SIGNALS:
            if signal.getsignal(number) is old:
                signal.signal(number, new)


def _remove_and_end(number: int, _: object) -> None:
    """It raises nothing: an exception is lost in a library's callback, and would wait for threads to finish."""
    for temporary, process in _unfinished.copy().items():
        if process == os.getpid():
            with suppress(OSError):
                temporary.unlink()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # A container's first process outlives a signal that it does not handle


@contextmanager
def copy_of(path: Path) -> Iterator[IO[bytes]]:
    """A copy with no name, from which to write the file anew."""
    with tempfile.TemporaryFile(dir=path.parent) as copy:
        with path.open("rb") as file:
            shutil.copyfileobj(file, copy)
        copy.seek(0)
        yield copy


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FlesimError(f"{path} was not written: {error}") from error


def file_hash(path: Path) -> str:
    """Two trees of one file, each named as FILE.root:TREE, have different hashes."""
    path, tree = file_and_tree(path)
    try:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    digest.update(os.fsencode(tree or ""))
    return digest.hexdigest()


HASH_DIGITS = 16
"""So much of a file's hash is recorded."""


def find_moved(path: Path, folder: Path, hashes: Container[str]) -> Path:
    """Tries each ending of the path in the record's `folder` and above it, nearest first. Failing that, gives `path`.

    A file must have one of the hashes. A folder has none, so the caller checks what is in it.
    """
    if path.exists():
        return path
    folder = folder.resolve()
    endings = [Path(*path.parts[start:]) for start in range(1, len(path.parts))]
    for place in (above / ending for above in (folder, *folder.parents) for ending in endings):
        with suppress(BadInput, OSError):
            is_device_or_pipe = place.exists() and not place.is_file()
            if place.is_dir() or (not is_device_or_pipe and file_hash(place)[:HASH_DIGITS] in hashes):
                return place
    return path
