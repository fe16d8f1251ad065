"""A slice's record batches as kernels take them."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

from stream.data.errors import BadInput

Columns = dict[str, NDArray[Any]]


def columns_of(batch: pa.RecordBatch, names: Iterable[str] | None = None) -> Columns:
    """Read-only views. Only booleans are copied, since Arrow packs them into bits."""
    columns = {}
    for name in batch.schema.names if names is None else names:
        column = batch.column(name)
        if column.null_count:
            raise BadInput(f"the column {name} of a slice has empty values")
        columns[name] = column.to_numpy(zero_copy_only=False)
    return columns
