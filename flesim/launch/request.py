"""The settings that a command line asks for, on top of a preset, a file, or a run that exists already."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from flesim.config import load_settings, validated
from flesim.launch.folder import SETTINGS, RunFolder
from flesim.settings import RunSettings
from flesim.stream.errors import BadInput

ENDS = {"events": "none", "duration": "none", "until_stopped": "false", "end_slice": "none"}
"""The ways to end a run, each with the value that turns it off."""
OF_THE_RUN = frozenset(RunSettings.model_fields) - {"experiment", "seed", "device"}
"""What a producer or worker takes from the selector, even when it has a CONFIG of its own."""


@dataclass(frozen=True)
class RunRequest:
    config: str | None = None
    overrides: Sequence[str] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    """By dotted key. Only those that were given."""

    def settings(self, resume: bool = False, out: Path | None = None) -> RunSettings:
        if resume and out is None:
            raise BadInput("--resume needs the run's folder: add --out DIR")
        if resume and out is not None and self.config is None:
            return self._on(RunFolder(out).checked().path / SETTINGS)
        return self._on(self.config)

    def own(self) -> RunSettings:
        """Enough to reach the selector."""
        if self.config is not None:
            return self._on(self.config)
        tables: dict[str, dict[str, Any]] = {"network": {}, "delivery": {}}
        for key, value in self.given.items():
            table, _, name = key.partition(".")
            if table in tables:
                tables[table][name] = value
        return validated(RunSettings, tables)

    def joined(self, run_toml: str) -> RunSettings:
        """The run's settings, except where this request names others. The selector then judges the difference."""
        own = self.own()
        with tempfile.NamedTemporaryFile("w", suffix=".toml", encoding="utf-8") as file:
            print(run_toml, file=file, flush=True)
            run = load_settings(file.name, self.overrides, self.options)
        if self.config is not None:
            run = own.model_copy(update={key: getattr(run, key) for key in OF_THE_RUN}).fixed(run)
        return run.model_copy(update={"network": own.network})

    @property
    def given(self) -> dict[str, Any]:
        assigned = (text.partition("=") for text in self.overrides)
        return {key.strip(): value.strip() for key, _, value in assigned} | dict(self.options)

    def _on(self, config: str | Path | None) -> RunSettings:
        """An end on the command line replaces a preset's, and so does an input, which has an end of its own."""
        named = [key for key, off in ENDS.items() if str(self.given.get(key, off)).lower() != off]
        is_new_input = "input" in self.given and not str(config).endswith(".toml")
        cleared = [f"{key}={off}" for key, off in ENDS.items() if named or (is_new_input and key == "events")]
        return load_settings(config, [*cleared, *self.overrides], self.options)
