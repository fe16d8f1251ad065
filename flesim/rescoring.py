"""A candidates table that exists already: its models' inputs, and its scores anew. Behind `flesim score`."""

import functools
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from flesim.consumers.cbm.features import Features, feature_names, relative_names
from flesim.consumers.cbm.table_scoring import TableScorer
from flesim.consumers.inference.model import Model, load_model
from flesim.experiments.cbm.models import IDENTIFIER, check_positions, load_models
from flesim.models import model_path
from flesim.stream.data.channels import CHANNELS
from flesim.stream.data.columns import Columns
from flesim.stream.data.geometry import Target
from flesim.stream.errors import BadInput
from flesim.stream.io.column_map import ColumnMap
from flesim.stream.io.files import refuse_existing
from flesim.stream.io.formats import format_of, noted, notes_of, plain_name, require_once
from flesim.stream.io.tables import TableWriter, open_table
from flesim.stream.settings import Section
from flesim.training.cbm.table import channel_by_charges, target_of
from flesim.views.progress import progress

_NUMERIC = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_null)


class CandidatesTable:
    """With its numbers as the chain has them: float32, and counted from the target."""

    def __init__(self, table: pa.Table, source: str, channel: str | None = None, target: Target | None = None) -> None:
        self.table, self.source = table, source
        self._names = [plain_name(name) for name in table.column_names]
        require_once(self._names, self._names, source)
        columns = {
            name: pc.cast(column, pa.float32(), safe=False).to_numpy()
            for name, column in zip(self._names, table.columns, strict=True)
            if any(test(column.type) for test in _NUMERIC)
        }
        notes = notes_of(table.schema)
        self.channel = self._channel(columns, channel, notes.get("channel"))
        self.target = target or (target_of(columns, Target.noted(notes)) if len(table) else Target.noted(notes))
        self.columns: Columns = self.target.relative(columns)

    def _channel(self, columns: Columns, named: str | None, noted: str | None) -> str:
        """A table need not say which decay it holds: its masses and its daughters' momenta show it."""
        if named is not None and named not in CHANNELS:
            raise BadInput(f"the channels are {', '.join(CHANNELS)}, not {named!r}")
        codes = set(np.unique(columns["pdg"]).tolist()) if "pdg" in columns else set()
        shown = [name for name, channel in CHANNELS.items() if np.float32(channel.pdg) in codes]
        if len(shown) > 1:
            raise BadInput(
                f"{self.source} holds {' and '.join(shown)} candidates: take one decay's rows, by `pdg` or --channel"
            )
        if stated := next(iter(shown), noted):
            if named not in (None, stated):
                raise BadInput(f"{self.source} holds {stated} candidates, not {named} ones")
            return stated
        if named is not None or not np.isfinite(columns.get("mass", np.nan)).any():
            return named or "lambda"
        is_cascade, mass = any(name.endswith("_bachelor") for name in columns), np.nanmedian(columns["mass"])
        alike = [channel for channel in CHANNELS.values() if bool(channel.v0) == is_cascade and channel.pdg > 0]
        return channel_by_charges(columns, min(alike, key=lambda channel: abs(channel.mass - mass)).name)

    def features(self, names: Sequence[str]) -> pa.Table:
        """Any other column of the table may be named too, and stays as it is."""
        features = Features(self.columns, self.channel, identifier())
        inputs = {*feature_names(self.channel), *relative_names(self.channel), "rapidity"}
        if missing := [name for name in names if name not in features and name not in self._names]:
            there = ", ".join(sorted({*features, *self._names}))
            raise BadInput(f"{self.source} does not give {', '.join(missing)}. It gives: {there}")
        return pa.table(
            {
                name: np.asarray(features[name], np.float32)
                if name in features and (name in inputs or name not in self._names)
                else self.table.column(self._names.index(name))
                for name in names
            }
        )

    def scorer(self, model: Model | str | Path, threshold: float | None = None) -> TableScorer:
        chosen = model_for(self.channel, model, threshold)
        check_positions({self.channel: chosen}, self.target)
        return TableScorer(chosen, identifier(), self.channel, self.columns)

    def scored(self, scorer: TableScorer) -> pa.Table:
        table = self.table
        for name, values in zip(("score", "accepted"), scorer.judge(self.columns, len(table)), strict=True):
            if name in self._names:
                table = table.set_column(self._names.index(name), name, pa.array(values))
            else:
                table = table.append_column(name, pa.array(values))
        return table


@functools.cache
def identifier() -> Model:
    return load_model(model_path(IDENTIFIER))


def model_for(channel: str, model: Model | str | Path, threshold: float | None = None) -> Model | None:
    """None for `none`. The name `default` stands for the channel's own shipped model."""
    if threshold is not None and not 0 <= threshold <= 1:
        raise BadInput(f"the threshold must lie between 0 and 1, not at {threshold}")
    if isinstance(model, Model):
        return model if threshold is None else model.with_card(threshold=threshold)
    return load_models({channel: model}, {channel: threshold})[0][channel]


class ScoreSettings(Section):
    model: str = "default"
    threshold: float | None = None
    channel: str | None = None
    columns: ColumnMap = Field(default={})


def score_file(path: Path, out: Path, settings: ScoreSettings) -> str:
    """Returns a line on what was written. The first chunk settles the channel and the target."""
    refuse_existing(out)
    chunks = _chunks(path, settings)
    first = CandidatesTable(next(chunks), str(path), settings.channel)
    scorer, accepted = first.scorer(settings.model, settings.threshold), 0
    later = (CandidatesTable(chunk, str(path), first.channel, first.target) for chunk in chunks)
    with (
        TableWriter(out, notes_of(first.table.schema), tree="candidates") as writer,
        progress("Scoring", None, "candidates") as advance,
    ):
        for part in chain([first], later):
            writer.write(table := part.scored(scorer))
            accepted += pc.sum(table["accepted"], min_count=0).as_py()
            advance(len(table))
    return (
        f"Wrote {writer.rows:,} {first.channel} candidates to {out}: {accepted:,} accepted by {settings.model}, "
        f"at a threshold of {scorer.threshold:.6g}."
    )


def _chunks(path: Path, settings: ScoreSettings) -> Iterator[pa.Table]:
    """At least one. Only Parquet is read in parts: which columns the others have, or of what type, shows in the whole.

    Of a table that holds several decays, they have the rows of the one that is named.
    """
    file = open_table(path, ("candidates",), settings.columns)
    require_once(file.names, file.names, path)
    is_parquet = format_of(path) == "parquet"
    chunks = file.chunks(dict.fromkeys(file.names, pa.float64()), 1) if is_parquet else iter([file.whole({})])
    rows, last = 0, None
    for last in chunks:
        if settings.channel in CHANNELS and "pdg" in file.names:
            last = last.filter(pc.equal(last["pdg"], CHANNELS[settings.channel].pdg))
        if len(last):
            rows += len(last)
            yield noted(last, file.notes)
    if not rows:
        yield noted(file.whole({}) if last is None else last, file.notes)
