"""Arguments and options that several commands share."""

import copy
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer

from flesim.launch.startup import OPTION_VARIABLES
from flesim.stream.errors import BadInput
from flesim.stream.threads import threads_for

if TYPE_CHECKING:
    from flesim.launch.request import RunRequest


Config = Annotated[
    str | None,
    typer.Argument(
        metavar="CONFIG",
        help="A TOML file, or a preset: minbias (the default), central, fles, raw, loadtest, gluex.",
        show_default=False,
    ),
]
Set = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a setting, such as field.scale=0.5. May be repeated."),
]
Seed = Annotated[int | None, typer.Option("--seed", metavar="S", help="The same seed gives the same collisions.")]
Model = Annotated[
    str | None,
    typer.Option("--model", metavar="M", help="default, paper, bdt, none (cuts alone) or a model's path."),
]
Level = Annotated[
    str | None,
    typer.Option("--level", metavar="tracks|hits|digis", help="Where the simulation stops and reconstruction starts."),
]
FieldTesla = Annotated[float | None, typer.Option("--field-tesla", metavar="B", help="A uniform By, in tesla.")]
FieldMap = Annotated[
    Path | None,
    typer.Option("--field-map", metavar="FILE", help="A CbmRoot map, or a grid's x y z (cm) and bx by bz (T)."),
]
Device = Annotated[str | None, typer.Option("--device", metavar="cpu|cuda", help="Where the finder runs.")]
Threads = Annotated[
    int,
    typer.Option(
        "--threads", metavar="N", min=0, max=1024, callback=threads_for, help="How many cores to use; 0 for all."
    ),
]
Input = Annotated[
    Path | None,
    typer.Option(
        "--input",
        metavar="FILE",
        help="A tracks table; a UrQMD f14, UniGen, OSCAR2013 or HepMC3 file; a recorded beam; or a raw run's folder.",
    ),
]
Out = Annotated[
    Path, typer.Option("--out", metavar="PATH", help="Where to write. Nothing is overwritten.", show_default=False)
]
OutDir = Annotated[
    Path | None, typer.Option("--out", metavar="DIR", help="A new or empty folder. By default, a new one under runs/.")
]

Resume = Annotated[bool, typer.Option("--resume", help="Finish the run in --out, with the settings recorded there.")]
Join = Annotated[
    Path | None, typer.Option("--join", metavar="DIR", help="Find the selector and the secret through a run's folder.")
]


def _option(kind: type, flag: str, metavar: str | None, help: str) -> Any:
    return Annotated[kind | None, typer.Option(flag, metavar=metavar, help=help, show_default=False)]


SHARED: dict[str, tuple[str, Any]] = {
    "rate": ("load.rate", _option(str, "--rate", "R|max", "Collisions offered per second, such as 20kHz.")),
    "duration": ("duration", _option(str, "--duration", "T", "End after so long, such as 30s.")),
    "events": ("events", _option(int, "--events", "N", "End after so many collisions.")),
    "seed": ("seed", Seed),
    "workers": ("workers", _option(int, "--workers", "N", "Worker processes. One by default.")),
    "producers": ("producers", _option(int, "--producers", "N", "Producer processes. One by default.")),
    "replay": ("replay.enabled", _option(bool, "--replay", None, "Repeat a pool of slices, for high rates.")),
    "overload": ("overload.policy", _option(str, "--overload", "block|drop", "What a full buffer does.")),
    "store": ("store.mode", _option(str, "--store", "events|candidates|none", "What to write of the kept events.")),
    "level": ("level", Level),
    "model": ("model", Model),
    "input": ("input", Input),
    "field_tesla": ("field.tesla", FieldTesla),
    "field_map": ("field.map", FieldMap),
    "device": ("device", Device),
    "selector": ("network.selector", _option(str, "--selector", "HOST:PORT", "The selector's address.")),
    "listen": (
        "network.listen",
        _option(str, "--listen", "HOST", "Where to serve data and metrics: loopback by default."),
    ),
    "metrics_port": ("network.metrics_port", _option(int, "--metrics-port", "PORT", "By default a free one.")),
    "secret_file": ("network.secret_file", _option(Path, "--secret-file", "FILE", "Holds the run's secret.")),
}
"""By parameter: the setting's key, and the option."""

Given = Callable[[], "RunRequest"]
"""Not yet called, so that a command can prepare its process before anything slow is imported."""


def takes_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command CONFIG, --set and the shared options. They reach it together, as its first argument."""

    @functools.wraps(command)
    def wrapper(config: str | None, overrides: list[str] | None, **values: Any) -> None:
        given = {key: value for name, (key, _) in SHARED.items() if (value := values.pop(name)) is not None}
        if "events" in given and "duration" in given:
            raise BadInput("give --events or --duration, not both")
        command(functools.partial(_request, config, overrides or [], given), **values)

    kinds = {"config": Config, **{name: kind for name, (_, kind) in SHARED.items()}, "overrides": Set}
    shared = [
        inspect.Parameter(
            name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=None, annotation=_with_variable(name, kind)
        )
        for name, kind in kinds.items()
    ]
    parameters = [*shared, *list(inspect.signature(command).parameters.values())[1:]]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def _with_variable(name: str, kind: Any) -> Any:
    variable = f"FLESIM_{name.upper()}"
    if variable not in OPTION_VARIABLES:
        return kind
    plain, info = get_args(kind)
    info = copy.copy(info)
    info.envvar = variable
    return Annotated[plain, info]


def _request(config: str | None, overrides: list[str], given: dict[str, Any]) -> RunRequest:
    from flesim.launch.request import RunRequest

    return RunRequest(config, overrides, given)
