"""Tables in ROOT trees. An RNTuple is read like a TTree."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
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
from flesim.stream.io.root_access import leaves_of, opened, reading
from flesim.stream.threads import map_in_threads

_TREE_CLASSES = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")


def chosen_tree(file: Any, path: Path, named: str | None, usual: Sequence[str]) -> Any:
    """The one that is `named`. Otherwise, of several trees, the first of the `usual` names counts."""
    trees = [name for name, kind in file.classnames(cycle=False).items() if kind in _TREE_CLASSES]
    if named is not None:
        chosen, fault = _trees_named(trees, named.strip("/")), f"has no single tree {named}"
    else:
        chosen = trees if len(trees) == 1 else next(filter(None, (_trees_named(trees, name) for name in usual)), [])
        fault = f"has no single tree, and none that alone is named {' or '.join(usual)}"
    if not trees:
        raise BadInput(f"{path} holds no tree")
    if len(chosen) != 1:
        raise BadInput(f"{path} {fault}. Write {path}:TREE, with one of: {', '.join(trees)}")
    return file[chosen[0]]


class RootFile:
    def __init__(self, path: Path, usual: Sequence[str] = ("tracks",)) -> None:
        """`path` may be FILE.root:TREE."""
        self._usual = usual
        self._path, self._named = file_and_tree(path)
        with opened(self._path) as file:
            branches = self._branches(file)
            self.names: Sequence[str] = [name for name, _ in branches]
            self.notes: Mapping[str, str] = decoded(str(file[KEY])) if KEY in file else {}
        self._described = dict(branches)

    def depth(self, name: str) -> int:
        with reading(self._path):
            branch = self._described[name]
            if isinstance(branch, uproot.TBranch):
                return int(branch.interpretation.awkward_form(branch.file).purelist_depth) - 1
        with opened(self._path) as file:
            return int(dict(self._branches(file))[name].array(entry_stop=0).ndim) - 1

    def chunks(self, types: Types, threads: int, entries: int | None = None) -> Iterator[pa.Table]:
        with opened(self._path) as file:
            branches, step = self._branches(file), entries or CHUNK_ROWS
            columns = [_chunks_of(dict(branches)[name], step) for name in types]
            for start in range(0, branches[0][1].num_entries, step):
                # The first read fills uproot's caches, which are not safe for threads until then
                yield pa.table(list(map_in_threads(next, columns, threads if start else 1)), names=list(types))

    def whole(self, types: Types) -> pa.Table:
        with opened(self._path) as file:
            return pa.table(
                {
                    name: _column(branch, 0, branch.num_entries)
                    for name, branch in self._branches(file)
                    if name in types or _is_plain(branch)
                }
            )

    def _branches(self, file: Any) -> list[tuple[str, Any]]:
        tree = chosen_tree(file, self._path, self._named, self._usual)
        if isinstance(tree, uproot.TTree):
            # ROOT puts the length of an object's array in its name
            return [(plain_name(name.partition("[")[0]), leaf) for name, leaf in leaves_of(tree).items()]
        return [(plain_name(name), tree[name]) for name in tree.keys(recursive=False)]


def _is_plain(branch: Any) -> bool:
    """Of an object's members, only numbers and lists of them are read without being asked for."""
    if not isinstance(branch, uproot.TBranch):
        return not branch.keys()
    return branch.top_level or isinstance(branch.interpretation, uproot.AsDtype | uproot.AsJagged)


def _trees_named(trees: list[str], wanted: str) -> list[str]:
    """A whole path wins over a name in some directory."""
    return (
        [tree for tree in trees if tree == wanted]
        or [tree for tree in trees if plain_name(tree) == plain_name(wanted)]
        or [tree for tree in trees if plain_name(tree.rpartition("/")[2]) == plain_name(wanted)]
    )


def _chunks_of(branch: Any, step: int) -> Iterator[pa.ChunkedArray]:
    """A basket can be unpacked only whole, so what it has beyond one chunk is kept for the next."""
    if isinstance(branch, uproot.TBranch):
        basket_ends = branch.entry_offsets
    else:
        basket_ends = [cluster.num_first_entry + cluster.num_entries for cluster in branch.ntuple.cluster_summaries]
    held: list[pa.Array] = []
    read = 0
    for start in range(0, branch.num_entries, step):
        stop = min(start + step, branch.num_entries)
        if read < stop:
            end = basket_ends[bisect_left(basket_ends, stop)]
            held, read = [*held, _column(branch, read, end)], end
        column = pa.chunked_array(held)
        held = column[step:].chunks if read > stop else []
        yield column[:step]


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
