"""The command line: gathers the commands, and turns errors into one message and an exit status."""

import importlib
import sys
import warnings
from collections import Counter
from itertools import combinations
from typing import Any

import typer
from typer.core import TyperGroup

from flesim.stream.errors import BadInput, FlesimError

COMMANDS = ("stream", "tables", "classifiers", "studies", "pid", "performance")
"""Each of these modules has an `app`, and imports what is slow inside its functions, so that `--help` stays quick."""


class _Commands(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _refuse_repeated_options(self, ctx, args)
        return super().parse_args(ctx, args)


def _refuse_repeated_options(command: Any, parent: Any, words: list[str]) -> None:
    """The parser would keep the last value alone. Any other fault in the words is left to it."""
    context = command.context_class(command, parent, resilient_parsing=True)
    values, rest, given = command.make_parser(context).parse_args(list(words))
    for option, count in Counter(given).items():
        if count > 1 and not option.multiple:
            raise BadInput(f"{option.opts[0]} is given {count} times, and only one can apply: give it once")
        if "--set" in option.opts:
            _refuse_repeated_keys(values[option.name])
    if isinstance(command, TyperGroup) and rest and rest[0] in command.commands:
        _refuse_repeated_options(command.commands[rest[0]], context, rest[1:])


def _refuse_repeated_keys(assignments: list[str]) -> None:
    """Checked here and not with the settings, since commands put overrides of their own beneath the user's."""
    given = [(key.strip(), value.strip()) for key, _, value in (text.partition("=") for text in assignments)]
    for (key, value), (later_key, later_value) in combinations(given, 2):
        if (key == later_key and value != later_value) or key.startswith(f"{later_key}."):
            raise BadInput(f"--set {later_key}={later_value} would undo --set {key}={value}: give one of them")


def build_app() -> typer.Typer:
    app = typer.Typer(
        cls=_Commands,
        help="Simulate the CBM data stream and run its First-Level Event Selection.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"max_content_width": 120},
    )
    for module in COMMANDS:
        app.add_typer(importlib.import_module(f"flesim.cli.{module}").app)
    return app


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"flesim: warning: {message}\n"
    try:
        build_app()(prog_name="flesim")
    except FlesimError as error:
        print(f"flesim: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
