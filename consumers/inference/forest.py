"""Boosted trees, evaluated without a branch, a block of rows at a time.

The top of a tree has few nodes, so vector lanes try each of them on every row. Below that each row steps down on its
own, level by level, and the CPU overlaps the rows' loads. A leaf is its own child, so trees may have any shape.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flesim.consumers.inference.xgboost_file import Trees
from flesim.stream.data.columns import Array
from flesim.stream.kernels.compile import compiled, inline
from flesim.stream.kernels.lanes import INFINITY, Index, Real, load, spread, store, where, width

BLOCK = 256
STRIDE = BLOCK + 16
"""Between two features' values. Not a power of two, or they would all fall in the same few cache sets."""
WIDEST_SWEEP = 16
"""A level with more splits than this is cheaper to step through."""

NODE = np.dtype([("cut", np.float32), ("column", np.uint32), ("left", np.uint32), ("value", np.float32)])
"""`column` is where the split's feature starts in the block. A leaf's cut is NaN, so that no row goes right."""


class ForestTables(NamedTuple):
    nodes: Array
    swept: Array
    """The splits of each tree's top levels, parents first."""
    swept_ends: Array
    roots: Array
    steps: Array
    """Each tree's levels below its swept ones."""
    outputs: Array


class Forest:
    def __init__(self, trees: Trees) -> None:
        self.card = trees.card
        self._base, self._missing = trees.base, np.float32(trees.missing)
        self._tables = _tables(trees)

    def margins(self, columns: Sequence[NDArray[Any]]) -> NDArray[np.float32]:
        """(outputs, rows)"""
        margins = np.repeat(self._base[:, None], len(columns[0]), axis=1)
        values = np.concatenate(columns, dtype=np.float32).reshape(len(columns), -1)
        if not np.isnan(self._missing):
            values[values == self._missing] = np.nan
        _add_leaves(values, self._tables, margins)
        return margins

    def probabilities(self, columns: Sequence[NDArray[Any]]) -> NDArray[np.float32]:
        margins = self.margins(columns)
        if len(margins) == 1:
            margins = np.pad(margins, ((1, 0), (0, 0)))
        odds: NDArray[np.float32] = np.exp(margins - margins.max(axis=0))
        odds /= sum(odds)  # odds.sum() adds a lone row in another order
        return odds.T


def _tables(trees: Trees) -> ForestTables:
    roots = np.cumsum([0] + [len(tree.left) for tree in trees.trees])
    nodes = np.empty(roots[-1], NODE)
    swept, steps = [], []
    for root, tree in zip(roots, trees.trees, strict=False):
        own = nodes[root : root + len(tree.left)]
        is_split = tree.left != np.arange(len(own))
        own["cut"] = np.where(is_split, np.maximum(tree.value, np.finfo(np.float32).min), np.nan)
        own["column"] = (2 * tree.feature + tree.missing_left) * STRIDE
        own["left"] = root + tree.left
        own["value"] = tree.value
        splits = [size // 2 for size in tree.level_sizes[1:]]
        top = next((level for level, count in enumerate(splits) if count > WIDEST_SWEEP), len(splits))
        swept.append(root + np.flatnonzero(is_split)[: sum(splits[:top])])
        steps.append(len(splits) - top)
    ends, outputs = np.cumsum([0, *map(len, swept)]), [tree.output for tree in trees.trees]
    return ForestTables(
        nodes, *(np.array(table, np.uint32) for table in (np.concatenate(swept), ends, roots[:-1], steps, outputs))
    )


@inline
def _fill_block(columns: Array, first: int, rows: int, block: Array) -> None:
    """Each feature twice: with missing values above every cut, and below. A split reads the copy that suits it."""
    for feature in range(len(columns)):
        column = columns[feature]
        for row in range(0, rows, width()):
            value = load(column, first + row, first + rows)
            place = 2 * feature * STRIDE + row
            store(block, where(value == value, value, INFINITY), place, place + width())
            store(block, where(value == value, value, -INFINITY), place + STRIDE, place + STRIDE + width())


@inline
def _try_split(at: Index, node: Index, cut: Real, left: Index, block: Array, place: Any) -> Index:
    """Moves the rows that stand at this node to its children."""
    return where(at == node, where(load(block, place, place + width()) >= cut, left + np.int32(1), left), at)


@inline
def _sweep(tables: ForestTables, tree: int, block: Array, row: int, at: Array) -> None:
    """Four vectors at once, as each must wait for its own last move."""
    lanes = width()
    a = b = c = d = spread(np.int32(tables.roots[tree]))
    for entry in range(tables.swept_ends[tree], tables.swept_ends[tree + 1]):
        index = tables.swept[entry]
        split = tables.nodes[index]
        node, cut, left = spread(np.int32(index)), spread(split["cut"]), spread(np.int32(split["left"]))
        place = np.int64(split["column"]) + row
        a = _try_split(a, node, cut, left, block, place)
        b = _try_split(b, node, cut, left, block, place + lanes)
        c = _try_split(c, node, cut, left, block, place + 2 * lanes)
        d = _try_split(d, node, cut, left, block, place + 3 * lanes)
    store(at, a, row, row + lanes)
    store(at, b, row + lanes, row + 2 * lanes)
    store(at, c, row + 2 * lanes, row + 3 * lanes)
    store(at, d, row + 3 * lanes, row + 4 * lanes)


@inline
def _child(nodes: Array, index: Any, block: Array, row: Any) -> Any:
    split = nodes[np.uint32(index)]
    return split["left"] + np.uint32(block[split["column"] + row] >= split["cut"])


@compiled
def _add_leaves(columns: Array, tables: ForestTables, margins: Array) -> None:
    """Adds the trees in their order, in float32, as XGBoost does."""
    block = np.zeros(2 * len(columns) * STRIDE, np.float32)
    at = np.zeros(BLOCK, np.int32)
    nodes = tables.nodes
    for first in range(0, columns.shape[1], BLOCK):
        rows = min(BLOCK, columns.shape[1] - first)
        _fill_block(columns, first, rows, block)
        for tree in range(len(tables.roots)):
            for start in range(0, rows, 4 * width()):
                _sweep(tables, tree, block, start, at)
            for _ in range(tables.steps[tree]):
                for row in range(np.uint64(rows)):
                    at[row] = _child(nodes, at[row], block, row)
            sums = margins[tables.outputs[tree], first : first + rows]
            for row in range(np.uint64(rows)):
                sums[row] += nodes[np.uint32(at[row])]["value"]
