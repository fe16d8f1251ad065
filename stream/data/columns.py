"""Tables as kernels and NumPy take them: a dict of columns."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from flesim.stream.errors import BadInput

type Array = NDArray[Any]
Columns = dict[str, Array]
ReadColumns = Mapping[str, Array]
"""For what only reads them, and so also takes columns that are worked out on demand."""


def columns_of(batch: pa.RecordBatch, names: Iterable[str] | None = None) -> Columns:
    """Read-only views. Only booleans are copied, since Arrow packs them into bits."""
    columns = {}
    for name in batch.schema.names if names is None else names:
        column = batch.column(name)
        if column.null_count:
            raise BadInput(f"the column {name} of a slice has empty values")
        columns[name] = column.to_numpy(zero_copy_only=False)
    return columns


def taken(columns: ReadColumns, rows: Array | slice, names: Iterable[str] | None = None) -> Columns:
    return {name: columns[name][rows] for name in (columns if names is None else names)}


def joined(parts: Iterable[Columns]) -> Columns:
    """Column by column, emptying the parts, so that memory holds little more than the result."""
    tables = list(parts)
    return {name: np.concatenate([table.pop(name) for table in tables]) for name in list(tables[0])}
