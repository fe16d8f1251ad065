"""The format of a run's folder: where the store's files lie, and their checksums."""

import json
import os
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import xxhash

from flesim.stream.delivery.hub import differences
from flesim.stream.errors import BadInput

FORMAT_VERSION = 2
"""Version 1 has no checksums and no index. It is read, and never written to."""
MANIFEST = "run.json"
SETTINGS = "settings.toml"
SUMMARY = "summary.json"
TOTALS = "totals.msgpack"
DATABASE = "ledger.sqlite"
LOG = "log"
KEPT = "kept"
INDEX = "index"
QUARANTINE = "quarantine"
EPOCHS = "epochs"
EPOCH_TOTALS = f"{EPOCHS}/{TOTALS}"
COMMITTED = f"{LOG}/committed"
"""The log's committed position again, for readers: the selector keeps the database to itself."""
DELETED = f"{INDEX}/deleted.msgpack"


class Damaged(BadInput):
    """A file of a run's folder is missing, is not what was written, or does not belong there."""


def log_path(folder: Path, segment: int) -> Path:
    return folder / LOG / f"{segment:08d}.arrows"


def log_paths(folder: Path) -> list[Path]:
    return sorted(folder.glob(f"{LOG}/[!.]*.arrows"))


def parquet_path(folder: Path, table: str, segment: int) -> Path:
    return folder / KEPT / table / f"{segment:08d}.parquet"


def parquet_paths(folder: Path) -> list[Path]:
    return sorted(folder.glob(f"{KEPT}/*/[!.]*.parquet"))


def index_path(folder: Path, segment: int) -> Path:
    return folder / INDEX / f"{segment:08d}.msgpack"


def segment_of(path: Path) -> int | None:
    """None for a name that flesim does not give."""
    return int(path.stem) if re.fullmatch(r"[0-9]{8}|[1-9][0-9]{8,}", path.stem) else None


def partitions(folder: Path) -> list[Path]:
    """A farm's folder holds a run's folder for each partition. Any other folder is its own only partition."""
    manifests = [] if (folder / MANIFEST).exists() else sorted(folder.glob(f"partition-*/{MANIFEST}"))
    return [manifest.parent for manifest in manifests] or [folder]


def require_all_partitions(folders: Sequence[Path]) -> None:
    """Anything but every partition of one run, once each, would give a sum that means nothing."""
    terms = [read_manifest(folder)["terms"] for folder in folders]
    indices = [int(each.pop("partition.index")) for each in terms]
    # A file may lie elsewhere on each node. Its hash is a term too
    terms = [{key: value for key, value in each.items() if not value.startswith('"/')} for each in terms]
    for folder, other in zip(folders, terms, strict=True):
        if changed := differences(terms[0], other, str(folder)):
            raise Damaged(f"{folders[0]} and {folder} are not partitions of one run: {changed}")
    wanted = list(range(int(terms[0]["partition.count"])))
    if sorted(indices) != wanted:
        causes = [f"partition-{index} is missing" for index in wanted if index not in indices]
        causes += [f"{folders[at]} is a second copy" for at, index in enumerate(indices) if index in indices[:at]]
        raise Damaged(
            f"the run has the partitions {wanted}, but these folders hold {sorted(indices)}: {', '.join(causes)}"
        )


def read_manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
        version = manifest["format_version"]
    except PermissionError as error:
        raise BadInput(f"cannot read {folder / MANIFEST}: {error.strerror}") from None
    except OSError, ValueError, KeyError, TypeError:
        raise BadInput(f"{folder} is not the folder of a run: it has no readable {MANIFEST}") from None
    if version not in (1, FORMAT_VERSION):
        raise BadInput(f"the run in {folder} has format {version}, and this flesim reads up to {FORMAT_VERSION}")
    return manifest


def read_file(path: Path, length: int | None = None) -> bytes:
    """All of it, or the first so many bytes."""
    with reading(path), path.open("rb") as file:
        content = file.read(length)
    if length is not None and len(content) < length:
        raise Damaged(f"{path} is damaged: it has lost data, and holds {len(content):,} of {length:,} bytes")
    return content


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise Damaged(f"{path} is missing") from None
    except PermissionError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except OSError as error:
        raise Damaged(f"cannot read {path}: {error.strerror or error}") from None


def sync_folder(folder: Path) -> None:
    """A new file is durable only once its name is."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


Content = bytes | memoryview

_TRAILER = struct.Struct("<Q")


class Checksums:
    """64-bit XXH3 of the run's identity, the file's name and its content.

    So a file that is whole, but comes from another run or another place in this one, fails like a damaged one.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self._run = folder, read_manifest(folder).get("run")

    def running(self, path: Path, content: Content = b"") -> xxhash.xxh3_64:
        """For a file that grows."""
        running = xxhash.xxh3_64(f"{self._run} {path.relative_to(self.folder).as_posix()} ".encode())
        running.update(content)
        return running

    def of(self, path: Path, content: Content) -> int:
        return self.running(path, content).intdigest()

    def verify(self, path: Path, content: Content, checksum: int | None) -> None:
        if self.of(path, content) != checksum:
            raise Damaged(f"{path} is damaged, or belongs elsewhere: its checksum is wrong")

    def with_trailer(self, path: Path, content: bytes) -> bytes:
        """For a file that ends in its own checksum."""
        return content + trailer(self.running(path, content))

    def without_trailer(self, path: Path, whole: Content) -> memoryview:
        content, end = memoryview(whole)[: -_TRAILER.size], memoryview(whole)[-_TRAILER.size :]
        self.verify(path, content, _TRAILER.unpack(end)[0] if len(end) == _TRAILER.size else None)
        return content


def trailer(running: xxhash.xxh3_64) -> bytes:
    return _TRAILER.pack(running.intdigest())
