"""The one interface over every classifier, and its file.

A model file is a zip archive of `card.json` and either `network.onnx` or XGBoost's `trees.json`. Scaling and the
handling of missing values are inside those, and nothing in the archive is code. Plain ONNX and XGBoost files load too.
"""

import difflib
import io
import json
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from flesim.consumers.inference.card import FORMAT_VERSION, READABLE_VERSIONS, Card, Kind
from flesim.consumers.inference.layers import Layers, layers_json, read_layers, stored_layers
from flesim.stream.data.columns import ReadColumns
from flesim.stream.errors import BadInput
from flesim.stream.io.files import new_file

CARD, LAYERS = "card.json", "layers.json"
PAYLOAD: dict[Kind, str] = {"mlp": "network.onnx", "bdt": "trees.json"}
LARGEST_BYTES = 1 << 30
LARGEST_CARD_BYTES = 1 << 23
MOST_COMPRESSION = 100
"""Parsed, JSON can take 24 times its size in memory."""


class Evaluator(Protocol):
    @property
    def card(self) -> Card:
        """As much of a card as the ONNX or XGBoost file gives."""

    def probabilities(self, columns: Sequence[NDArray[Any]]) -> NDArray[np.float32]: ...


@dataclass(frozen=True, repr=False)
class Model:
    card: Card
    payload: bytes
    """The ONNX or XGBoost file."""
    evaluator: Evaluator
    name: str = "the model"
    """What messages call it."""
    layers: Layers | None = None
    """Of a network that flesim trained."""

    @property
    def features(self) -> tuple[str, ...]:
        return self.card.features

    @property
    def classes(self) -> tuple[str, ...]:
        return self.card.classes

    @property
    def threshold(self) -> float:
        return self.card.threshold

    def with_card(self, **changes: Any) -> Model:
        return replace(self, card=Card.model_validate(self.card.model_dump() | changes))

    def require(self, available: Iterable[str]) -> None:
        """Raises BadInput unless each of the model's features is among these names."""
        names = sorted(available)
        missing = [feature for feature in self.features if feature not in names]
        if missing:
            listed = ", ".join(_with_guess(feature, names) for feature in missing)
            raise BadInput(f"{self.name} needs features that are not there: {listed}. There are: {', '.join(names)}")

    def class_index(self, name: str) -> int:
        if name not in self.classes:
            raise BadInput(
                f"{self.name} has no class {name!r}; its classes are {', '.join(self.classes)}. To rename those of an "
                "ONNX or XGBoost file, list the names in that order in its metadata entry or attribute `classes`"
            )
        return self.classes.index(name)

    def predict(self, columns: ReadColumns) -> NDArray[np.float32]:
        """Probabilities, (rows, classes). NaN marks a missing input. A row's bits do not depend on its batch."""
        if not all(feature in columns for feature in self.features):
            self.require(columns)
        inputs = [columns[feature] for feature in self.features]
        if len({len(column) for column in inputs}) > 1:
            raise BadInput(f"the columns given to {self.name} differ in length")
        if len(inputs[0]) == 0:
            return np.empty_like(inputs[0], np.float32, shape=(0, len(self.classes)))
        return self.evaluator.probabilities(inputs)

    def score(self, columns: ReadColumns, target: str = "signal") -> NDArray[np.float32]:
        return self.predict(columns)[:, self.class_index(target)].copy()

    def warm_up(self) -> None:
        self.predict(dict.fromkeys(self.features, np.ones(1, np.float32)))


def build_model(
    kind: Kind, payload: bytes, name: str = "the model", path: Path | None = None, layers: Layers | None = None
) -> Model:
    """From the bytes of an ONNX or XGBoost file. Only the library that its kind needs is imported."""
    evaluator: Evaluator
    if kind == "mlp":
        from flesim.consumers.inference.dense import Dense
        from flesim.consumers.inference.network import Network

        evaluator = network = Network(payload, name, path)
        if layers := layers or (read_layers(payload) if network.is_own else None):
            if not layers.fit(len(network.card.features), len(network.card.classes)):
                raise BadInput(f"{name} is damaged: its layers do not fit together")
            evaluator = Dense(layers, network.card, name)
        elif b"TreeEnsembleClassifier" in payload:
            from flesim.consumers.inference.onnx_trees import forest_of

            evaluator = forest_of(network) or network
    else:
        from flesim.consumers.inference.forest import Forest
        from flesim.consumers.inference.xgboost_file import read_trees

        evaluator = Forest(read_trees(payload, name))
    repeated = [feature for feature, count in Counter(evaluator.card.features).items() if count > 1]
    if repeated:
        raise BadInput(f"{name} names the feature {repeated[0]!r} twice")
    return Model(evaluator.card, payload, evaluator, name, layers)


def load_model(path: Path | str) -> Model:
    path = Path(path)
    name = f"the model {path}"
    try:
        if path.stat().st_size > LARGEST_BYTES:
            raise BadInput(f"{name} is larger than the limit of 1 GiB")
        content = path.read_bytes()
    except OSError as error:
        raise BadInput(f"cannot read {name}: {error.strerror}") from None
    try:
        if content.startswith(b"PK"):
            return _from_archive(content, name)
        return build_model("bdt" if content.lstrip().startswith(b"{") else "mlp", content, name, path)
    except ValidationError as error:
        first = error.errors()[0]
        raise BadInput(f"{name} has a bad card: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def archive_of(model: Model) -> bytes:
    """The same model always gives the same bytes."""
    members = {CARD: (model.card.model_dump_json(indent=2) + "\n").encode(), PAYLOAD[model.card.kind]: model.payload}
    if model.layers:
        members[LAYERS] = layers_json(model.layers, model.payload)
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for member, data in members.items():
            archive.writestr(zipfile.ZipInfo(member), data, zipfile.ZIP_DEFLATED)
    return content.getvalue()


def save_model(model: Model, path: Path) -> None:
    """An existing file is never replaced."""
    with new_file(path) as temporary:
        temporary.write_bytes(archive_of(model))


def _from_archive(content: bytes, name: str) -> Model:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            _check_sizes(archive.infolist(), len(content), name)
            if CARD not in archive.namelist():
                raise BadInput(f"{name} is an archive without a {CARD}. Export a torch or Keras model to ONNX first")
            fields = json.loads(archive.read(CARD))
            if (version := fields["format_version"]) not in READABLE_VERSIONS:
                raise BadInput(f"{name} has format version {version}, and this flesim reads up to {FORMAT_VERSION}")
            card = Card.model_validate(fields | {"format_version": FORMAT_VERSION})
            payload = archive.read(PAYLOAD[card.kind])
            has_layers = card.kind == "mlp" and LAYERS in archive.namelist()
            layers = stored_layers(archive.read(LAYERS), payload) if has_layers else None
    except BadInput, ValidationError:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        KeyError,
        TypeError,
        ValueError,
        OverflowError,
        RuntimeError,
    ) as error:
        raise BadInput(f"{name} is damaged: {error}") from None
    model = build_model(card.kind, payload, name, layers=layers)
    if model.features != card.features or len(model.classes) != len(card.classes):
        raise BadInput(f"{name} has a card whose features or classes are not those of its {PAYLOAD[card.kind]}")
    return replace(model, card=card)


def _check_sizes(members: list[zipfile.ZipInfo], packed: int, name: str) -> None:
    unpacked = sum(member.file_size for member in members)
    if unpacked > LARGEST_BYTES:
        raise BadInput(f"{name} unpacks to more than the limit of 1 GiB")
    if unpacked > max(LARGEST_CARD_BYTES, MOST_COMPRESSION * packed):
        raise BadInput(f"{name} is damaged: it unpacks to {unpacked // packed} times its size, which no model does")
    if any(member.filename == CARD and member.file_size > LARGEST_CARD_BYTES for member in members):
        raise BadInput(f"{name} is damaged: its {CARD} is larger than {LARGEST_CARD_BYTES >> 20} MiB")


def _with_guess(name: str, names: Sequence[str]) -> str:
    guesses = difflib.get_close_matches(name, names, n=1, cutoff=0.75)
    return f"{name!r} (did you mean {guesses[0]!r}?)" if guesses else repr(name)
