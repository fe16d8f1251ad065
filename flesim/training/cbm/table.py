"""A user's candidates table, as columns to train on."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from flesim.consumers.cbm.decays.fit import passes
from flesim.consumers.cbm.features import conjugate
from flesim.consumers.cbm.settings import CUTS, Cuts
from flesim.stream.data.candidates import Candidates
from flesim.stream.data.channels import CHANNELS, in_peak
from flesim.stream.data.geometry import AXES, Target
from flesim.stream.data.truth import GHOST, LABELS, SIGNAL
from flesim.stream.errors import BadInput
from flesim.stream.io.formats import notes_of
from flesim.stream.io.pfsimple import GENERATION
from flesim.stream.io.tables import read_table

TRUTHS = {name: code for code, name in enumerate(LABELS)} | {"background": GHOST}
FLAGS = {"1": SIGNAL, "true": SIGNAL, "0": GHOST, "false": GHOST}
CUT_COLUMNS = {"chi2_prim_pos", "chi2_prim_neg", "chi2_geo", "l_over_dl"}
NEAR_A_CUT = 0.1
"""A limit within this share of one of the finder's cuts is that cut."""
MISPLACED_CM = 0.2
FIRST_DECAYS_CM = (-3.0, 15.0)
"""Where the first hundredth of the decays may end, from the target. The finder's own end within half a cm."""


def read_candidates(
    path: Path, label: str = "truth", channel: str = "lambda", column_map: Mapping[str, str] | None = None
) -> Candidates:
    """Its numeric columns, counted from the target, with `truth` as codes, an `event` and perhaps `standard`."""
    table = _of_channel(read_table(path, column_map=column_map), channel, path)
    label = label.lower()
    if label == GENERATION and {GENERATION, "truth"} <= set(table.column_names):
        label = "truth"  # PFSimple's label, in our words
    for name in (label, "mass"):
        if name not in table.column_names:
            raise BadInput(f"{path} has no column `{name}`. Training needs `mass`, and `truth` or a --label column")
    if table.num_rows == 0:
        raise BadInput(f"{path} holds no candidates")
    columns = {
        field.name: pc.cast(table[place], pa.float32(), safe=False).to_numpy()
        for place, field in enumerate(table.schema)
        if field.name not in (label, GENERATION) and any(test(field.type) for test in _NUMERIC)
    }
    if "mass" not in columns:
        raise BadInput(f"{path}: `mass` must hold numbers")
    columns = target_of(columns, Target.noted(notes_of(table.schema))).relative(columns)
    if columns.keys() >= CUT_COLUMNS:
        columns["standard"] = passes(columns, CUTS["standard"])
    elif "standard" in columns:
        columns["standard"] = columns["standard"] > 0
    columns |= {"truth": _truth(table[label], f"{path}: `{label}`"), "event": _events(table)}
    if (own := channel_by_charges(columns, channel)) != channel:
        raise BadInput(f"{path} holds {own} candidates, not {channel} ones: add --channel {own}")
    return columns


def _of_channel(table: pa.Table, channel: str, path: Path) -> pa.Table:
    """PFSimple's tables and a run's hold several decays, each by its mother's code."""
    if table.column_names.count("pdg") != 1 or not len(table) or not any(test(table["pdg"].type) for test in _NUMERIC):
        return table
    codes = table["pdg"].cast(pa.float64()).to_numpy()
    if (is_own := codes == CHANNELS[channel].pdg).any():
        return table.filter(is_own)
    if others := [name for name, other in CHANNELS.items() if other.pdg in codes]:
        raise BadInput(f"{path} holds {' and '.join(others)} candidates, not {channel} ones: add --channel {others[0]}")
    raise BadInput(f"{path} holds no {channel} candidates: no `pdg` is {CHANNELS[channel].pdg}")


def channel_by_charges(columns: Candidates, channel: str) -> str:
    """The heavier daughter takes most of the momentum. Another mass would leave no signal in the peak, and show."""
    first, second = CHANNELS[channel].daughter_masses
    stem = next((stem for stem in ("p", "pt") if {f"{stem}_pos", f"{stem}_neg"} <= columns.keys()), None)
    if stem is None or first == second or not (near := in_peak(channel, columns["mass"])).any():
        return channel
    is_faster = np.mean(columns[f"{stem}_pos"][near] > columns[f"{stem}_neg"][near]) > 0.5
    return channel if is_faster == (first > second) else conjugate(channel)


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


def target_of(columns: Candidates, noted: Target) -> Target:
    """A candidate's flight starts there. The table's note has gone if it was in pandas, and outlives any change."""
    if not {"decay_length", "pt", "pz"} <= columns.keys():
        first = float(np.nanquantile(columns["z"], 0.01)) if "z" in columns else noted.z
        is_elsewhere = first < noted.z + FIRST_DECAYS_CM[0] or first > noted.z + FIRST_DECAYS_CM[1]
        return noted.model_copy(update={"z": round(first, 1)}) if is_elsewhere else noted
    per_p, found = columns["decay_length"] / np.hypot(columns["pt"], columns["pz"]), {}
    chi2 = columns.get("chi2_prim", np.zeros_like(per_p))
    pointing = ~(chi2 > np.nanquantile(chi2, 0.25))  # The others' flights do not start at a primary vertex
    for axis, expected in zip(AXES, noted.place, strict=True):
        if {axis, f"p{axis}"} <= columns.keys():
            start = float(np.nanmedian((columns[axis] - per_p * columns[f"p{axis}"])[pointing]))
            found[axis] = round(start, 1) if abs(start - expected) > MISPLACED_CM else expected
    return noted.model_copy(update=found)


def cuts_of(columns: Candidates) -> Cuts | None:
    """What every row has passed, or None without those columns. Background is dense up to each cut, and so shows it."""
    if not columns.keys() >= CUT_COLUMNS:
        return None
    finite = {name: columns[name][np.isfinite(columns[name])] for name in CUT_COLUMNS}
    if not all(map(len, finite.values())):
        return None
    prim = min(finite["chi2_prim_pos"].min(), finite["chi2_prim_neg"].min())
    seen = Cuts(float(prim), float(finite["chi2_geo"].max()), float(finite["l_over_dl"].min()))
    return Cuts(
        *(
            next((named for named in limits if abs(limit - named) < NEAR_A_CUT * named), float(f"{limit:.4g}"))
            for limit, *limits in zip(seen, *CUTS.values(), strict=True)
        )
    )
