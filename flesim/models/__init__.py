"""The shipped models. Each file in this folder holds its own card."""

from pathlib import Path
from typing import Literal

from flesim.stream.errors import BadInput

FOLDER = Path(__file__).parent
ModelName = Literal["default", "paper", "bdt", "none"] | Path


def shipped_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.zip"))


def model_path(name: str | Path) -> Path:
    """The file of a shipped model's name, or of a path. Write `./default` for a file that has a shipped name."""
    if isinstance(name, str) and name in shipped_names():
        return FOLDER / f"{name}.zip"
    path = Path(name).expanduser()
    if not path.is_file():
        raise BadInput(f"the model {str(name)!r} is neither a file nor a shipped model ({', '.join(shipped_names())})")
    return path
