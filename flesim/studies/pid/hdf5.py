"""Reads a pandas data frame from HDF5, in its fixed or its table layout, without pandas.

pandas keeps lists and strings as pickles, which are read without running anything that they name. A pickle builds
lists, strings and numbers by itself, and calls a named function for anything else. The few names that NumPy arrays need
are answered by the inert stand-ins below, and every other name is refused.
"""

import io
import pickle
import re
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from flesim.stream.errors import BadInput

DEEPEST = 4
ELEMENTS_PER_BYTE = 16
"""A pickle names a list again in two bytes, so lists that share lists can unfold to any size."""
_CONTAINERS = (list, tuple, dict, set, frozenset)


class Untrusted(pickle.UnpicklingError):
    """The pickle wants to call something. The message is its name."""


class _Type:
    """Stands in for `numpy.dtype`."""

    def __init__(self, code: str, *_: object) -> None:
        self.code, self.order = code, "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.order = state[1]

    def values(self, raw: bytes) -> list[Any]:
        if not re.fullmatch(r"[<>|=][biufUS]\d{1,4}", kind := "".join((self.order, self.code))):
            raise Untrusted(f"numpy.dtype({self.code!r})")
        return list(np.frombuffer(raw, kind).tolist())


class _Array(list[Any]):
    """Stands in for `numpy.ndarray`: its elements, flat."""

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        kind, _, content = state[-3:]
        self.extend(content if isinstance(content, list) else kind.values(content))


_STAND_INS: dict[str, Callable[..., Any]] = {
    "numpy.dtype": _Type,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": lambda *_: _Array(),
    "numpy.core.multiarray.scalar": lambda kind, raw: kind.values(raw)[0],
    "numpy.core.numeric._frombuffer": lambda raw, kind, *_: kind.values(raw),
    "_codecs.encode": lambda text, _: text.encode("latin-1"),
}


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        stand_in = _STAND_INS.get(f"{module.replace('._core', '.core')}.{name}")
        if stand_in is None:
            raise Untrusted(f"{module}.{name}")
        return lambda *arguments: stand_in(*arguments)  # a new object, as a pickle may set its attributes


def read_list(content: bytes, trust: bool) -> list[Any]:
    """The elements of a pickled list or array, row by row."""
    loaded = pickle.loads(content) if trust else _Reader(io.BytesIO(content)).load()
    elements = list(loaded.ravel() if isinstance(loaded, np.ndarray) else loaded)
    _check_size(elements, ELEMENTS_PER_BYTE * len(content))
    return elements


def _check_size(elements: list[Any], most: int) -> None:
    level: list[Any] = [elements]
    for _ in range(DEEPEST):
        most -= sum(map(len, level))
        if most < 0:
            break
        inner = chain.from_iterable(node.items() if isinstance(node, dict) else node for node in level)
        level = [node for node in inner if isinstance(node, _CONTAINERS)]
    if level:
        raise pickle.UnpicklingError("it holds lists within lists, deeper or longer than any column of a data frame")


KEY = "event1"
LARGEST_BYTES = 8 << 30

Frame = dict[str, NDArray[Any]]
Blocks = Iterator[tuple[list[Any], NDArray[Any]]]
"""The names of some columns, and their values row by row."""


def read_frame(path: Path, trust: bool = False) -> Frame:
    """The frame under the key `event1`, or the file's only one."""
    if not path.is_file():
        raise BadInput(f"there is no file {path}")
    try:
        with h5py.File(path, "r") as file:
            if KEY not in list(file) and len(file) != 1:
                raise ValueError(f"it has no key {KEY}")
            group = _member(file, KEY if KEY in list(file) else next(iter(file)))
            layout = {b"frame": _fixed, b"frame_table": _table}.get(bytes(group.attrs.get("pandas_type", b"")))
            if layout is None:
                raise ValueError(f"{group.name} is not a pandas data frame")
            frame: Frame = {}
            for names, values in layout(group, trust):
                frame |= dict(zip(map(_text, names), values.reshape(-1, len(names)).T, strict=True))
    except Untrusted as name:
        raise BadInput(f"reading {path} would run {name}. If you trust whoever made the file, add --trust") from None
    except (OSError, ValueError, LookupError, TypeError, AttributeError, EOFError, pickle.UnpicklingError) as error:
        raise BadInput(f"cannot read {path} as a pandas HDF5 file: {error}") from None
    except ImportError as error:
        raise BadInput(f"{path} holds objects of a library that is not installed: {error}") from None
    if len({len(column) for column in frame.values()}) > 1:
        raise BadInput(f"the columns of {path} differ in length")
    return frame


def _text(name: object) -> str:
    return name.decode() if isinstance(name, bytes) else str(name)


def _member(group: h5py.Group, name: str) -> Any:
    """HDF5 lets a member stand for any other file on the machine. No such member is followed."""
    if isinstance(group.get(name, getlink=True), h5py.ExternalLink | h5py.SoftLink):
        raise ValueError(f"{name} is a link")
    member = group[name]
    if isinstance(member, h5py.Dataset):
        if member.external or member.is_virtual:
            raise ValueError(f"{name} keeps its data in another file")
        if member.nbytes > LARGEST_BYTES:
            raise ValueError(f"{name} is larger than the limit of {LARGEST_BYTES >> 30} GiB")
        filters = member.id.get_create_plist()
        for code, *_, library in map(filters.get_filter, range(filters.get_nfilters())):
            if not h5py.h5z.filter_avail(code):
                raise ValueError(f"it is compressed with {_text(library)}. Save it again with complib='zlib'")
    return member


def _fixed(group: h5py.Group, trust: bool) -> Blocks:
    for block in range(int(group.attrs["nblocks"])):
        names, values = (_member(group, f"block{block}_{part}") for part in ("items", "values"))
        if "shape" in values.attrs:  # pandas's mark of a frame without rows
            yield list(names[()]), np.empty(0)
        elif values.dtype == object:
            yield list(names[()]), np.fromiter(read_list(values[0].tobytes(), trust), object)
        else:
            yield list(names[()]), values[()]


def _table(group: h5py.Group, trust: bool) -> Blocks:
    table = _member(group, "table")
    records = table[()]
    for block in read_list(bytes(group.attrs["values_cols"]), trust):
        names = read_list(bytes(table.attrs[f"{block}_kind"]), trust)
        if table.attrs.get(f"{block}_meta") == b"category":
            categories = _member(_member(_member(_member(group, "meta"), block), "meta"), "table")["values"]
            yield names, np.append(categories.astype(object), np.nan)[records[block]]  # −1 is a missing value
        else:
            yield names, records[block]
