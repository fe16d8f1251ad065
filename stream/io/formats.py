"""What the table formats share: telling them apart, what a reader offers, and a table's notes.

The notes give its format version and its field in one line, `format=1&tesla=-1.0`, which needs no quoting. Parquet
keeps it in the schema's metadata, ROOT in a string beside the tree, and CSV in a last column, which any reader takes.
"""

import bz2
import gzip
import lzma
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from compression import zstd
from pathlib import Path
from typing import Any, BinaryIO, Literal, Protocol
from urllib.parse import parse_qsl, urlencode

import pyarrow as pa

from flesim.stream.errors import BadInput

Format = Literal["parquet", "root", "csv", "analysis_tree", "urqmd", "oscar", "hepmc", "unigen", "cbmroot_map"]
GENERATOR_FORMATS = ("urqmd", "oscar", "hepmc", "unigen")

READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError)
ROOT_MARK = b"root\0"
HEAD_BYTES = 4096
CHUNK_ROWS = 131_072
Types = Mapping[str, pa.DataType]

_OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
    b"\x50\x2a\x4d\x18": zstd.open,  # pzstd starts with a frame to be skipped
}
"""By a file's first bytes."""
_TEXT_MARKS: dict[Format, re.Pattern[bytes]] = {
    "urqmd": re.compile(rb"\bUr?QMD\s+version:", re.IGNORECASE),
    "oscar": re.compile(rb"#!(OSCAR|ASCII)|\bOSC199", re.IGNORECASE),
    "hepmc": re.compile(rb"HepMC::", re.IGNORECASE),
    "cbmroot_map": re.compile(rb"(?:\A(?:\xef\xbb\xbf)?|[\r\n])[ \t]*(?:nosym|sym\d)(?:\s|\Z)", re.IGNORECASE),
}


class TableFile(Protocol):
    """Columns go by `plain_name`. A fault in the file is a BadInput."""

    names: Sequence[str]
    notes: Mapping[str, str]

    def depth(self, name: str) -> int:
        """How deeply lists are nested in that column: 0 for a value in each row."""

    def chunks(self, types: Types, threads: int, entries: int | None = None) -> Iterator[pa.Table]:
        """The columns named in `types`. Only a format without types of its own applies them.

        One that can hold lists gives so many `entries` at a time.
        """

    def whole(self, types: Types) -> pa.Table:
        """Every column."""


def list_depth(kind: pa.DataType) -> int:
    return 1 + list_depth(kind.value_type) if hasattr(kind, "value_field") else 0


def file_and_tree(path: Path) -> tuple[Path, str | None]:
    """Splits FILE.root:TREE. A file that has such a name itself is left whole."""
    named = re.fullmatch(r"(.*\.root[^:/]*):(.+)", str(path), re.IGNORECASE)
    return (path, None) if named is None or path.exists() else (Path(named[1]), named[2])


def format_of(path: Path) -> Format:
    """By content, as generator files have no settled suffix."""
    path, tree = file_and_tree(path)
    if path.exists() and not path.is_file():
        raise BadInput(f"{path} is a folder or a pipe, not a file")
    try:
        with open_bytes(path) as file:
            head = file.read(HEAD_BYTES)
    except READ_ERRORS as error:
        raise BadInput(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    if not head:
        raise BadInput(f"{path} is empty")
    if head.startswith((b"PAR1", ROOT_MARK)) and _opener(path) is not open:
        raise BadInput(f"{path} is a Parquet or ROOT file that was compressed as a whole: unpack it first")
    if head.startswith(ROOT_MARK):
        from flesim.stream.io.root_access import root_format  # uproot takes most of a second to load

        return root_format(path, tree)
    if tree is not None:
        raise BadInput(f"{path} is not a ROOT file, so it has no tree {tree}")
    if head.startswith(b"PAR1"):
        return "parquet"
    if head.startswith(b"PK\3\4") or head[257:262] == b"ustar":
        raise BadInput(f"{path} is an archive or a spreadsheet. Unpack an archive, and save a spreadsheet as CSV UTF-8")
    if b"\0" in head:
        raise BadInput(f"{path} is not Parquet, ROOT or UTF-8 text. Save a spreadsheet or UTF-16 text as CSV UTF-8")
    return next((name for name, mark in _TEXT_MARKS.items() if mark.search(head)), "csv")


def open_bytes(path: Path) -> BinaryIO:
    """Unpacks as it reads. In a compressed file, a seek backwards unpacks again from the start."""
    file: BinaryIO = _opener(path)(path, "rb")
    return file


def _opener(path: Path) -> Callable[..., Any]:
    with path.open("rb") as file:
        start = file.read(6)
    return next((opener for mark, opener in _OPENERS.items() if start.startswith(mark)), open)


def is_table(path: Path) -> bool:
    """False for a generator file."""
    return format_of(path) not in GENERATOR_FORMATS


def plain_name(name: str) -> str:
    return name.strip().lower().replace(" ", "_").replace("-", "_")


def require_once(names: Sequence[str], wanted: Iterable[str], source: object) -> None:
    counts, wanted = Counter(names), dict.fromkeys(wanted)
    missing = [name for name in wanted if counts[name] == 0]
    if missing:
        found = ", ".join(names[:40]) + (", …" if len(names) > 40 else "")
        raise BadInput(f"{source} lacks the column{'s' * (len(missing) > 1)} {', '.join(missing)}. It has: {found}")
    for name in wanted:
        if counts[name] > 1:
            raise BadInput(f"{source} has {counts[name]} columns named {name} (letter case does not count)")


KEY = "flesim"
FORMAT_VERSION = "1"
FLAGGED = "flagged"
"""The notes whose names start so are known only once a table is written. They come last."""

Notes = Mapping[str, str]


def encoded(notes: Notes) -> str:
    return urlencode({"format": FORMAT_VERSION, **notes}, safe="/")


def decoded(text: str) -> dict[str, str]:
    notes = dict(parse_qsl(text.strip()))
    if notes.get("format", FORMAT_VERSION) != FORMAT_VERSION:
        raise BadInput(f"the table is in format {notes['format']}, and this flesim reads format {FORMAT_VERSION}")
    return notes


def notes_of(schema: pa.Schema) -> dict[str, str]:
    text = (schema.metadata or {}).get(KEY.encode())
    return {} if text is None else decoded(text.decode(errors="replace"))


def with_notes(schema: pa.Schema, notes: Notes) -> pa.Schema:
    return schema.with_metadata({**(schema.metadata or {}), KEY.encode(): encoded(notes).encode()})


def noted(table: pa.Table, notes: Notes) -> pa.Table:
    """Other metadata goes: what pandas left there names columns as they were spelled in the file."""
    return table.replace_schema_metadata({KEY: encoded(notes)})
