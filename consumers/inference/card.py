"""What a model says about itself, and what the class labels of one that was made elsewhere mean."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from flesim.stream.data.channels import CHANNELS
from flesim.stream.errors import BadInput

FORMAT_VERSION = 2
READABLE_VERSIONS = (1, FORMAT_VERSION)
"""A card of version 1 has neither `cuts` nor `sees_mass`."""
BINARY = ("background", "signal")

Kind = Literal["mlp", "bdt"]


class TrainingCuts(BaseModel):
    """What every training candidate had passed: χ²geo below its limit, and the other two above theirs."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    chi2_prim: float
    chi2_geo: float
    l_over_dl: float


class Card(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    format_version: int = FORMAT_VERSION
    kind: Kind
    features: tuple[str, ...] = Field(min_length=1)
    classes: tuple[str, ...] = Field(default=BINARY, min_length=2)
    threshold: float = Field(default=0.5, ge=0, le=1)
    """A score at or above it accepts."""
    channel: str | None = None
    """The decay that it was trained on, for a classifier of candidates."""
    cuts: TrainingCuts | None = None
    """It has seen no candidate that fails these, and accepts none."""
    sees_mass: bool | None = None
    """Whether it can carve a peak out of the background. None where that is not known."""
    data: str = ""
    """What it was trained on, in words."""
    seed: int | None = None
    command: str = ""
    """The command that makes it again."""
    parity: float | None = None
    """The largest difference in a probability between this file and the library that trained it."""
    recipe: dict[str, JsonValue] = {}
    figures: dict[str, JsonValue] = {}
    """What was measured when it was made."""

    def in_words(self) -> str:
        lines = {"kind": self.kind.upper(), "features": ", ".join(self.features), "trained on": self.data}
        if self.cuts:
            lines["cuts"] = ", ".join(f"{name} {limit:.4g}" for name, limit in self.cuts)
        lines |= {"threshold": f"{self.threshold:.4g}", **dict(_leaves(self.figures))}
        return "\n".join(f"  {name}: {text}" for name, text in lines.items())


def _leaves(tree: dict[str, JsonValue], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in tree.items():
        name = prefix + key.replace("_", " ")
        yield from _leaves(value, f"{name}, ") if isinstance(value, dict) else [(name, str(value))]


BACKGROUND, SIGNAL = BINARY
_FLAGS = {
    **dict.fromkeys(("1", "+1", "1.0", "true", "yes", "s"), SIGNAL),
    **dict.fromkeys(("0", "-1", "0.0", "-1.0", "false", "no", "b"), BACKGROUND),
}
"""These mean something only as a pair: of the labels 1 and 2, neither is plainly the signal."""
_NAMES = {SIGNAL: SIGNAL, "sig": SIGNAL, "λ": "lambda"} | {name: name for name in CHANNELS}


def classes_of(labels: Sequence[object], given: Sequence[object] | None, name: str) -> tuple[str, ...]:
    """A card's classes, from the `labels` that the model was trained with, or those that its user has `given` them."""
    if given is not None:
        if len(given) != len(labels):
            raise BadInput(f"{name} names {len(given)} classes, and gives {len(labels)} probabilities")
        if (own := _sought(labels)) and (named := _sought(given)) and not own & named:
            raise BadInput(
                f"{name} was trained with the labels {_listed(labels)}, which its entry `classes` contradicts: "
                f"{_listed(given)}. Remove the entry, or list the classes in that order"
            )
    texts = [str(label).strip() for label in (labels if given is None else given)]
    flags = tuple(_FLAGS.get(text.lower(), "") for text in texts)
    if sorted(flags) == [BACKGROUND, SIGNAL]:
        return flags
    classes = tuple(_NAMES.get(text.lower(), text) for text in texts)
    if len(set(classes)) < len(classes):
        raise BadInput(f"{name} names a class twice: {_listed(classes)}")
    return classes


def channel_of(classes: Sequence[str]) -> str | None:
    """The one decay that the classes name, unless another of them is the signal."""
    channels = [name for name in classes if name in CHANNELS]
    return channels[0] if len(channels) == 1 and SIGNAL not in classes else None


def _sought(labels: Sequence[object]) -> set[int]:
    return {place for place, label in enumerate(labels) if str(label).strip().lower() in _NAMES}


def _listed(labels: Iterable[object]) -> str:
    return ", ".join(map(str, labels))
