"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from stream.threads import threads_for

Config = Annotated[
    str | None,
    typer.Argument(
        metavar="CONFIG",
        help="A TOML file, or a preset: minbias (the default), central, fles, loadtest, gluex.",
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
FieldTesla = Annotated[float | None, typer.Option("--field-tesla", metavar="B", help="A uniform By, in tesla.")]
FieldMap = Annotated[
    Path | None,
    typer.Option("--field-map", metavar="FILE", help="A table of the field on a grid: x y z (cm), bx by bz (T)."),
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
    typer.Option("--input", metavar="FILE", help="A tracks table, or a UrQMD f14, OSCAR2013 or HepMC3 file."),
]
Out = Annotated[
    Path, typer.Option("--out", metavar="PATH", help="Where to write. Nothing is overwritten.", show_default=False)
]
OutDir = Annotated[
    Path | None, typer.Option("--out", metavar="DIR", help="A new or empty folder. By default, a new one under runs/.")
]
