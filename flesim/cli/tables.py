"""The commands that write a table: simulate, track and find."""

from pathlib import Path
from typing import Annotated

import typer

from flesim.cli import options
from flesim.launch.startup import prepare_for_kernels
from flesim.stream.errors import BadInput

app = typer.Typer()


@app.command()
def simulate(
    out: Annotated[
        Path, typer.Option("--out", metavar="TABLE", help="A new .parquet, .csv or .root file.", show_default=False)
    ],
    config: options.Config = None,
    events: Annotated[
        int | None, typer.Option("--events", metavar="N", min=1, help="Collisions. With --input, all by default.")
    ] = None,
    level: options.Level = None,
    seed: options.Seed = None,
    input_file: Annotated[
        Path | None,
        typer.Option("--input", metavar="FILE", help="Collisions from a UrQMD f14, UniGen, OSCAR2013 or HepMC3 file."),
    ] = None,
    field_tesla: options.FieldTesla = None,
    field_map: options.FieldMap = None,
    threads: options.Threads = 1,
    overrides: options.Set = None,
) -> None:
    """Simulate CBM collisions and write their tracks, hits or digis to a table.

    Beside TABLE go its .collisions, .particles and, for tracks, .decays tables, unless simulation.truth is false.
    """
    prepare_for_kernels()
    from flesim.config import load_settings
    from flesim.experiments.cbm import Cbm
    from flesim.experiments.cbm.settings import CbmSettings
    from flesim.producers.cbm.export import BESIDE, export, paths_of
    from flesim.stream.io.files import refuse_existing
    from flesim.views.progress import progress

    if level is not None and level not in BESIDE:
        raise BadInput(f"--level must be one of {', '.join(BESIDE)}, not {level!r}")
    named = {"seed": seed, "input": input_file, "field.tesla": field_tesla, "field.map": field_map}
    settings = load_settings(config, overrides, named)
    if not isinstance(settings, CbmSettings):
        raise BadInput("`simulate` makes CBM tracks; for GlueX there is `flesim pid simulate`")
    level = level or settings.level
    paths = paths_of(out, settings.simulation.truth, level)
    for path in paths.values():
        refuse_existing(path)
    experiment = Cbm(settings)
    if experiment.recording is not None:
        raise BadInput(f"{settings.input} is simulated already: `simulate` takes a generator's file")
    if experiment.table is not None:
        raise BadInput(f"{settings.input} holds tracks already: `simulate` takes a generator's file")
    experiment.check_simulation()
    generator = experiment.generator
    if generator is not None:
        events = min(events or len(generator), len(generator))
    if events is None:
        raise BadInput("say how many collisions to simulate with --events")

    with progress("Simulating", events, unit="collisions") as advance:
        rows = export(
            out,
            settings.simulation,
            settings.field,
            experiment.target,
            settings.seed,
            events,
            generator,
            threads,
            advance,
            level,
        )
    print(
        f"Wrote {rows:,} {level} of {events:,} collisions, in {settings.field}: {', '.join(map(str, paths.values()))}"
    )


@app.command()
def track(
    hits: Annotated[
        Path, typer.Argument(metavar="HITS|DIGIS", help="A hits table or a digis table in Parquet, CSV or ROOT.")
    ],
    out: Annotated[
        Path, typer.Option(metavar="TRACKS", help="A new .parquet, .csv or .root file.", show_default=False)
    ],
    field_tesla: options.FieldTesla = None,
    field_map: options.FieldMap = None,
    threads: options.Threads = 1,
    overrides: options.Set = None,
) -> None:
    """Find and fit the tracks in a table of hits or of digis, of any size.

    Writes a tracks table, with each track's rows of the hits. Given truth, prints the efficiencies, ghosts, clones and
    momentum resolution. A table that does not record its magnetic field needs --field-tesla or --field-map.
    The target is found from hits. For digis it is the one that the table records, or else the origin.
    --set takes `check_input` and the keys of `columns`, `hit_finder`, `tracker`, `field` and `target`.
    """
    prepare_for_kernels()
    from flesim.config import assembled
    from flesim.track import TrackSettings, track_file

    settings = assembled(TrackSettings, overrides, {"field.tesla": field_tesla, "field.map": field_map})
    typer.echo(track_file(hits, out, settings, threads))


@app.command()
def find(
    tracks: Annotated[
        Path, typer.Argument(metavar="TRACKS", help="A table of tracks, hits or digis in Parquet, CSV or ROOT.")
    ],
    out: Annotated[
        Path, typer.Option(metavar="CANDIDATES", help="A new .parquet, .csv or .root file.", show_default=False)
    ],
    cuts: Annotated[str | None, typer.Option(metavar="standard|relaxed", help="By default, relaxed.")] = None,
    model: options.Model = None,
    channel: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="lambda (the default), antilambda, kshort, xi, antixi, omega, antiomega."),
    ] = None,
    field_tesla: options.FieldTesla = None,
    field_map: options.FieldMap = None,
    threads: options.Threads = 1,
    device: options.Device = None,
    overrides: options.Set = None,
) -> None:
    """Find Λ → pπ⁻, or another decay, in a table of tracks, hits or digis, of any size.

    Writes a row per candidate. Those that the model rejects stay, with `accepted` false; without --model, the default
    model scores them. A table that does not record its magnetic field needs --field-tesla or --field-map.
    The target is found from the table. --set takes `threshold`, `check_input` and the keys of `finder`, `tracker`,
    `hit_finder`, `columns`, `field` and `target`.
    """
    prepare_for_kernels()
    from flesim.config import assembled
    from flesim.search import SearchSettings, search_file

    named = {"finder.cuts": cuts, "model": model, "channel": channel, "device": device}
    settings = assembled(SearchSettings, overrides, named | {"field.tesla": field_tesla, "field.map": field_map})
    typer.echo(search_file(tracks, out, settings, threads))
