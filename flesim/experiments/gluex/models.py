"""The files of GlueX's models and dE/dx curves."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from flesim.consumers.gluex.cuts import BandEdge, Curves
from flesim.stream.data.gluex import CONFIDENCE, KINDS
from flesim.stream.errors import BadInput
from flesim.stream.io.files import new_file

if TYPE_CHECKING:
    from flesim.consumers.gluex.identification import Identifier


FORMAT_VERSION = 1
METHODS = ("paper", "mlp", "bdt")
"""The paper's MLP as it is written, our MLP and our BDT."""
CURVES_FILE = "curves.json"


def model_file(folder: Path, kind: str, method: str) -> Path:
    return folder / f"gluex_{kind}_{method}.zip"


def models_in(folder: Path) -> dict[str, dict[str, Path]]:
    """The files that are there, by method and then by kind."""
    found = {
        method: files
        for method in METHODS
        if (files := {kind: path for kind in KINDS if (path := model_file(folder, kind, method)).is_file()})
    }
    if not found:
        raise BadInput(f"{folder} is not a folder of models from `flesim pid train`")
    return found


def load_identifier(files: Mapping[str, Path], threshold: float = CONFIDENCE) -> Identifier:
    """`files` goes by kind."""
    from flesim.consumers.gluex.identification import Identifier
    from flesim.consumers.inference.model import load_model

    charged, neutral = (load_model(files[kind]) if kind in files else None for kind in KINDS)
    return Identifier(charged, neutral, threshold)


def write_curves(folder: Path, curves: Curves) -> None:
    write_versioned(folder / CURVES_FILE, {name: curve._asdict() for name, curve in curves._asdict().items()})


def read_curves(path: Path) -> Curves:
    stored = read_versioned(path)
    try:
        curves = Curves(*(BandEdge(*(float(stored[band][key]) for key in BandEdge._fields)) for band in Curves._fields))
    except KeyError, TypeError, ValueError:
        raise BadInput(f"{path} must give the numbers a, b and c for each of {', '.join(Curves._fields)}") from None
    if not np.isfinite(curves).all():
        raise BadInput(f"{path} has a constant that is not finite")
    return curves


def write_versioned(path: Path, content: Mapping[str, Any]) -> None:
    with new_file(path) as temporary:
        temporary.write_text(json.dumps({"format_version": FORMAT_VERSION, **content}, indent=2) + "\n")


def read_versioned(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise BadInput(f"cannot read {path}: {error}") from None
    if not isinstance(content, dict) or content.get("format_version") != FORMAT_VERSION:
        raise BadInput(f"{path} is not of format version {FORMAT_VERSION}, which this flesim reads")
    return content
