"""What the readers of ROOT files share: opening one, telling what it holds, and the bytes of a stored object."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import uproot
from numpy.typing import NDArray

from flesim.stream.errors import BadInput

UNIGEN_TREE = "events"
FIELD_MAP_CLASS = "CbmFieldMapData"
_HAS_LENGTH = 0x4000_0000
_MEMBERWISE = 0x4000


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    with reading(path), path.open("rb") as raw, uproot.open(raw, array_cache=None) as file:
        yield file


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except BadInput:
        raise
    except Exception as error:  # uproot passes on whatever its parsers and decompressors raise
        reason = str(error).strip().partition("\n")[0]
        raise BadInput(f"{path} is a truncated or damaged ROOT file: {reason}") from None


def root_format(path: Path, named: str | None) -> Literal["root", "unigen", "analysis_tree", "cbmroot_map"]:
    with opened(path) as file:
        classes = file.classnames(cycle=False)
        if classes.get(UNIGEN_TREE) == "TTree" and named in (None, UNIGEN_TREE):
            leaves = leaves_of(file[UNIGEN_TREE])
            if any(name.endswith("fParticles.fPdg") for name in leaves) or "URun" in classes.values():
                return "unigen"
        if FIELD_MAP_CLASS in classes.values():
            return "cbmroot_map"
        return "analysis_tree" if classes.get("Configuration") == "AnalysisTree::Configuration" else "root"


def leaves_of(tree: Any) -> dict[str, Any]:
    """The branches that hold values. A member of an object goes by OBJECT.MEMBER, however ROOT has named it."""
    leaves: dict[str, Any] = {}
    for top in tree.branches:
        stem = f"{top.name.rstrip('.')}."
        leaves |= {stem + leaf.name.removeprefix(stem): leaf for leaf in top.itervalues() if not leaf.branches}
        leaves |= {} if top.branches else {top.name: top}
    return leaves


class ObjectBytes:
    """A cursor, for the classes that uproot's own models get wrong. Any fault raises struct.error."""

    def __init__(self, data: bytes) -> None:
        self._data, self._place = data, 0
        self.version, self.is_memberwise = 0, False

    @classmethod
    def of_key(cls, key: Any) -> Self:
        chunk, _ = key.get_uncompressed_chunk_cursor()
        return cls(chunk.raw_data.tobytes()).part()

    def numbers(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from(f">{layout}", self._data, self._place)
        self._place += struct.calcsize(f">{layout}")
        return values

    def text(self) -> str:
        (length,) = self.numbers("B")
        (length,) = self.numbers("I") if length == 255 else (length,)
        return str(self.numbers(f"{length}s")[0], errors="replace")

    def floats(self, count: int) -> NDArray[np.float32]:
        """A pointer to a TArrayF of so many, which ends with its size and its values."""
        (length,) = self.numbers("I")
        (array,) = self.numbers(f"{length & ~_HAS_LENGTH}s")
        if array[-4 * count - 4 : -4 * count] != struct.pack(">I", count):
            raise struct.error(f"an array does not have its {count:,} values")
        return np.frombuffer(array, ">f4", offset=len(array) - 4 * count)

    @property
    def at_part(self) -> bool:
        return self._data[self._place : self._place + 1] == b"\x40"

    def part(self) -> Self:
        """The next member or base class, which starts with its length and its version. This cursor moves past it."""
        (length,) = self.numbers("I")
        if not length & _HAS_LENGTH:
            raise struct.error("an object without a length")
        part = type(self)(self.numbers(f"{length ^ _HAS_LENGTH}s")[0])
        (version,) = part.numbers("H")
        part.version, part.is_memberwise = version & ~_MEMBERWISE, bool(version & _MEMBERWISE)
        if part.is_memberwise and part.numbers("H") == (0,):  # The elements' class goes by a checksum
            part.numbers("I")
        return part
