"""A model's verdict on candidates that have left the chain, and so have only their own columns."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from flesim.consumers.cbm.decays.fit import passes
from flesim.consumers.cbm.features import Features, relative_names
from flesim.consumers.cbm.scoring import Scorer
from flesim.consumers.cbm.settings import CUTS, Cuts
from flesim.consumers.inference.model import Model
from flesim.stream.data.channels import CHANNELS
from flesim.stream.data.columns import ReadColumns
from flesim.stream.errors import BadInput

_OF_TRACKS = {name: name for name in ("chi2_prim_pos", "chi2_prim_neg")}
_OF_VERTEX = {name: name for name in ("chi2_geo", "l_over_dl")}
V0_CUT_COLUMNS = _OF_TRACKS | {name: f"{name}_v0" for name in _OF_VERTEX}
"""What the cuts call a V⁰'s quantities, and what a cascade's table does."""


class TableScorer:
    def __init__(self, model: Model | None, identifier: Model, channel: str, columns: Collection[str] = ()) -> None:
        """A model may also ask for any of `columns`. With None, every candidate scores 1."""
        self.model, self.threshold = model, model.threshold if model else 0.0
        self._identifier, self._channel = identifier, channel
        extra = ("rapidity", *relative_names(channel), *columns)
        self._scorer = model and Scorer(model, identifier, channel, extra)
        self._cuts = Cuts(**dict(model.card.cuts)) if model and model.card.cuts else None

    def judge(self, columns: ReadColumns, rows: int) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """`score` and `accepted`, as the chain gives them."""
        score, known = self.score(columns, rows), self.known(columns, rows)
        return score * known, (score >= np.float32(self.threshold)) & known

    def score(self, columns: ReadColumns, rows: int) -> NDArray[np.float32]:
        if self._scorer is None:
            return np.ones(rows, np.float32)
        return self._scorer.score(Features(columns, self._channel, self._identifier))

    def known(self, columns: ReadColumns, rows: int) -> NDArray[np.bool_]:
        """Which pass the cuts that the model was trained with. A table that lacks those columns has relaxed cuts."""
        known = np.ones(rows, np.bool_)
        if self.model is None or self._cuts is None:
            return known
        vertices = [_OF_TRACKS | _OF_VERTEX]
        if CHANNELS[self._channel].v0:
            vertices = [_OF_VERTEX | {"chi2_prim_bachelor": "chi2_prim_bachelor"}, V0_CUT_COLUMNS]
        for names in vertices:
            if not (missing := [name for name in names.values() if name not in columns]):
                known &= passes({own: columns[name] for own, name in names.items()}, self._cuts)
            elif self._cuts.stricter_than(CUTS["relaxed"]):
                raise BadInput(f"{self.model.name} has cuts of its own, which need the columns {', '.join(missing)}")
        return known
