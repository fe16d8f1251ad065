"""Tables in flat ROOT trees. An RNTuple is read like a TTree."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import awkward as ak
import pyarrow as pa
import uproot

from flesim.stream.errors import BadInput
from flesim.stream.io.formats import (
    CHUNK_ROWS,
    KEY,
    Notes,
    Types,
    decoded,
    encoded,
    file_and_tree,
    notes_of,
    plain_name,
)
from flesim.stream.threads import map_in_threads

_TREE_CLASSES = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")


class RootFile:
    def __init__(self, path: Path, usual: Sequence[str] = ("tracks",)) -> None:
        """`path` may be FILE.root:TREE. Otherwise, of several trees, the first of the `usual` names counts."""
        self._usual = usual
        self._path, self._named = file_and_tree(path)
        with self._opened() as file:
            tree = self._tree(file)
            self._branches = list(tree.keys(recursive=False))
            self.names: Sequence[str] = [plain_name(name) for name in self._branches]
            self.notes: Mapping[str, str] = decoded(str(file[KEY])) if KEY in file else {}

    def chunks(self, types: Types, threads: int) -> Iterator[pa.Table]:
        with self._opened() as file:
            tree = self._tree(file)
            columns = [_chunks_of(tree[self._branches[self.names.index(name)]]) for name in types]
            for start in range(0, tree.num_entries, CHUNK_ROWS):
                # The first read fills uproot's caches, which are not safe for threads until then
                yield pa.table(list(map_in_threads(next, columns, threads if start else 1)), names=list(types))

    def whole(self, types: Types) -> pa.Table:
        with self._opened() as file:
            tree = self._tree(file)
            columns = {
                name: _column(tree[branch], 0, tree.num_entries)
                for name, branch in zip(self.names, self._branches, strict=True)
                if name in types or not tree[branch].keys()
            }
            return pa.table(columns)

    def _tree(self, file: Any) -> Any:
        trees = [name for name, kind in file.classnames(cycle=False).items() if kind in _TREE_CLASSES]
        if self._named is not None:
            chosen, fault = _trees_named(trees, self._named.strip("/")), f"has no single tree {self._named}"
        else:
            chosen = (
                trees
                if len(trees) == 1
                else next(filter(None, (_trees_named(trees, name) for name in self._usual)), [])
            )
            fault = f"has no single tree, and none that alone is named {' or '.join(self._usual)}"
        if not trees:
            raise BadInput(f"{self._path} holds no tree")
        if len(chosen) != 1:
            raise BadInput(f"{self._path} {fault}. Write {self._path}:TREE, with one of: {', '.join(trees)}")
        return file[chosen[0]]

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        try:
            with self._path.open("rb") as raw, uproot.open(raw, array_cache=None) as file:
                yield file
        except BadInput:
            raise
        except Exception as error:  # uproot passes on whatever its parsers and decompressors raise
            reason = str(error).strip().partition("\n")[0]
            raise BadInput(f"{self._path} is a truncated or damaged ROOT file: {reason}") from None


def _trees_named(trees: list[str], wanted: str) -> list[str]:
    """A whole path wins over a name in some directory."""
    return (
        [tree for tree in trees if tree == wanted]
        or [tree for tree in trees if plain_name(tree) == plain_name(wanted)]
        or [tree for tree in trees if plain_name(tree.rpartition("/")[2]) == plain_name(wanted)]
    )


def _chunks_of(branch: Any) -> Iterator[pa.ChunkedArray]:
    """A basket can be unpacked only whole, so what it has beyond one chunk is kept for the next."""
    if isinstance(branch, uproot.TBranch):
        basket_ends = branch.entry_offsets
    else:
        basket_ends = [cluster.num_first_entry + cluster.num_entries for cluster in branch.ntuple.cluster_summaries]
    held: list[pa.Array] = []
    read = 0
    for start in range(0, branch.num_entries, CHUNK_ROWS):
        stop = min(start + CHUNK_ROWS, branch.num_entries)
        if read < stop:
            end = basket_ends[bisect_left(basket_ends, stop)]
            held, read = [*held, _column(branch, read, end)], end
        column = pa.chunked_array(held)
        held = column[CHUNK_ROWS:].chunks if read > stop else []
        yield column[:CHUNK_ROWS]


def _column(branch: Any, start: int, stop: int) -> pa.Array:
    return ak.to_arrow(branch.array(entry_start=start, entry_stop=stop), extensionarray=False)


class RootWriter:
    def __init__(self, path: Path, schema: pa.Schema, tree: str) -> None:
        self._path, self._raw = path, path.open("w+b")
        self._file = uproot.recreate(self._raw, compression=uproot.ZSTD(1))  # as small as zlib, in a tenth of the time
        self._file[KEY] = encoded(notes_of(schema))
        self._tree = self._file.mktree(
            tree, {name: values.type.content for name, values in _branches(schema.empty_table()).items()}
        )

    def write(self, table: pa.Table) -> None:
        self._tree.extend(_branches(table))

    def close(self) -> None:
        with self._raw:
            self._file.close()

    def renote(self, notes: Notes) -> None:
        with self._path.open("r+b") as raw, uproot.update(raw) as file:
            del file[KEY]
            file[KEY] = encoded(notes)


def _branches(table: pa.Table) -> dict[str, Any]:
    """Labels become strings, lists arrays of varying length, and a missing float NaN."""
    branches = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_dictionary(column.type) or pa.types.is_string(column.type):
            branches[name] = ak.drop_none(ak.from_arrow(column.cast(pa.string()).fill_null("").combine_chunks()))
        elif column.null_count and not pa.types.is_floating(column.type):
            raise BadInput(f"{name} has empty values, which ROOT cannot hold as {column.type}: fill them in first")
        elif pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
            lists = column.combine_chunks()
            branches[name] = ak.unflatten(lists.flatten().to_numpy(), lists.value_lengths().to_numpy())
        else:
            branches[name] = ak.from_numpy(column.to_numpy())
    return branches
