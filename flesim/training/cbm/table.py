"""A user's candidates table, as columns to train on."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from consumers.cbm.reconstruction.settings import CUTS
from consumers.truth.knowledge import GHOST, LABELS, SIGNAL
from stream.data.candidates import Candidates
from stream.data.errors import BadInput
from stream.data.tables.reading import read_table

TRUTHS = {name: code for code, name in enumerate(LABELS)} | {"background": GHOST}
FLAGS = {"1": SIGNAL, "true": SIGNAL, "0": GHOST, "false": GHOST}


def read_candidates(path: Path, label: str = "truth") -> Candidates:
    """Its numeric columns, with `truth` as codes, an `event` and `standard`."""
    table = read_table(path)
    label = label.lower()
    for name in (label, "mass"):
        if name not in table.column_names:
            raise BadInput(f"{path} has no column `{name}`. Training needs `mass`, and `truth` or a --label column")
    if table.num_rows == 0:
        raise BadInput(f"{path} holds no candidates")
    columns = {
        field.name: pc.cast(table[place], pa.float32(), safe=False).to_numpy()
        for place, field in enumerate(table.schema)
        if field.name != label and any(test(field.type) for test in _NUMERIC)
    }
    if "mass" not in columns:
        raise BadInput(f"{path}: `mass` must hold numbers")
    return columns | {
        "truth": _truth(table[label], f"{path}: `{label}`"),
        "event": _events(table),
        "standard": _standard(columns),
    }


_NUMERIC = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_null)


def _truth(column: pa.ChunkedArray, name: str) -> NDArray[np.int8]:
    words = pc.utf8_lower(pc.utf8_trim_whitespace(pc.cast(column, pa.string()))).fill_null("").combine_chunks()
    encoded = words.dictionary_encode()
    found = encoded.dictionary.to_pylist()
    meanings = next((known for known in (TRUTHS, FLAGS) if all(word in known for word in found)), None)
    if meanings is None:
        raise BadInput(
            f"{name} must hold {', '.join(TRUTHS)}, or else 1 for signal and 0 for background; "
            f"it holds {sorted(found)[:6]}"
        )
    codes: NDArray[np.int8] = np.array([meanings[word] for word in found], np.int8)[encoded.indices.to_numpy()]
    return codes


def _events(table: pa.Table) -> NDArray[np.int64]:
    """Numbered afresh, from any type. Without the column, each candidate counts as an event."""
    if "event" not in table.column_names:
        return np.arange(table.num_rows)
    return np.asarray(table["event"].combine_chunks().dictionary_encode("encode").indices.to_numpy(), np.int64)


def _standard(columns: Candidates) -> NDArray[np.bool_]:
    """Who passes the standard cuts, as far as the table has their quantities."""
    cuts = CUTS["standard"]
    passed = np.ones(len(columns["mass"]), np.bool_)
    for name in ("chi2_prim_pos", "chi2_prim_neg"):
        passed &= columns.get(name, np.inf) > cuts.chi2_prim
    passed &= columns.get("chi2_geo", 0) < cuts.chi2_geo
    passed &= columns.get("l_over_dl", np.inf) > cuts.l_over_dl
    return passed
