"""The commands that work on simulated samples: train, scan, validate and reproduce."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from flesim.cli import options

app = typer.Typer()


@app.command()
def train(
    out: Annotated[Path, typer.Option(metavar="MODEL.zip", help="The model file to write.", show_default=False)],
    source: Annotated[
        str | None,
        typer.Argument(
            metavar="[CANDIDATES|CONFIG]",
            help="A candidates table with truth (.parquet, .csv, .root), or a preset or TOML file to simulate. "
            "By default, the collisions that the shipped model was trained on.",
            show_default=False,
        ),
    ] = None,
    recipe: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="default (a mass-blind MLP), bdt (mass-blind trees), paper (the Λ paper's network, which sees the "
            "mass), cbm_pid (track identification) or rare (for the channels xi, omega and antilambda).",
        ),
    ] = "default",
    events: Annotated[int | None, typer.Option(metavar="N", min=1, help="Collisions to simulate for training.")] = None,
    seed: Annotated[
        int, typer.Option(metavar="S", min=0, max=2**32 - 1, help="The same seed gives the same model.")
    ] = 1,
    channel: Annotated[str, typer.Option(metavar="NAME", help="lambda, antilambda, kshort, xi or omega.")] = "lambda",
    features: Annotated[str, typer.Option(metavar="A,B,…", help="The inputs, in place of the recipe's.")] = "",
    label: Annotated[
        str, typer.Option(metavar="COLUMN", help="A table's truth: signal, physical or ghost; or 1 for signal and 0.")
    ] = "truth",
    search: Annotated[
        int, typer.Option(metavar="TRIALS", min=0, help="Choose the model by Hyperband, on rejection and cost.")
    ] = 0,
    keep: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE", help="The threshold keeps this share of the standard cuts' signal. [default: 1.01]"
        ),
    ] = None,
    level: options.Level = None,
    overrides: options.Set = None,
) -> None:
    """Train a classifier of Λ candidates, on the simulation or on your own table.

    The file holds the model, its threshold and a card that says how it was made. Use it with --model.
    """
    from flesim.stream.io.files import new_file
    from flesim.training import require_training

    require_training()
    from flesim.consumers.inference.model import archive_of
    from flesim.training.cbm.train import TrainingRequest, train_model

    names = [name.strip().lower() for name in features.split(",") if name.strip()]
    kept = TrainingRequest.keep if keep is None else keep
    overrides = [*(overrides or ()), *([f"level={level}"] if level else ())]
    request = TrainingRequest(source, recipe, events, seed, overrides, channel, names, label, search, kept)
    with new_file(out) as temporary:
        model = train_model(request).with_card(command=f"{shlex.join(request.command())} --out {shlex.quote(out.name)}")
        temporary.write_bytes(archive_of(model))
    print(f"Wrote {out}\n{model.card.in_words()}")


@app.command()
def scan(
    config: options.Config = None,
    budget: Annotated[
        str | None,
        typer.Option(
            "--budget",
            metavar="B",
            help="Fit the menu to a bandwidth (3GB/s), an event rate (50kHz), a share of the events (2%) "
            "or a reduction in bytes (300x).",
        ),
    ] = None,
    events: Annotated[
        int | None,
        typer.Option("--events", metavar="N", help="Collisions to look at. By default 200,000, or all of the input."),
    ] = None,
    seed: options.Seed = None,
    level: options.Level = None,
    model: options.Model = None,
    input: options.Input = None,
    field_tesla: options.FieldTesla = None,
    field_map: options.FieldMap = None,
    overrides: options.Set = None,
    out: options.OutDir = None,
) -> None:
    """Rates, bandwidth, efficiency and S/B against threshold, and the menu that fits a budget.

    Writes report.html and results.json. With --budget it also writes fitted.toml, which `flesim run` takes as it is.
    Rates are scaled to simulation.beam.rate.
    """

    from flesim.config import load_settings
    from flesim.experiments.cbm import Cbm
    from flesim.experiments.cbm.settings import CbmSettings, without_foreign_thresholds
    from flesim.stream.errors import BadInput
    from flesim.stream.io.files import claim_folder
    from flesim.studies.scan.budget import BandwidthBudget
    from flesim.studies.scan.report import FITTED, lines_table, write_scan
    from flesim.studies.scan.study import run_scan
    from flesim.views.terminal import print_table

    named = {"events": events, "seed": seed, "level": level, "model": model, "input": input}
    field = {"field.tesla": field_tesla, "field.map": field_map}
    whole_input = [] if input is None else ["events=none"]
    settings = load_settings(config, [*whole_input, *(overrides or [])], named | field)
    if not isinstance(settings, CbmSettings):
        raise BadInput(f"scan works on CBM's candidates, and {config} is a {settings.experiment} run")
    wanted = None if budget is None else BandwidthBudget.parse(budget)
    experiment = Cbm(without_foreign_thresholds(settings))
    experiment.check()
    folder = claim_folder(out, "scan")
    result = run_scan(experiment.placed, wanted)
    report = write_scan(result, folder)

    figures = lines_table(result, ("keep_rate", "bytes_per_s", "reduction", "efficiency", "signal_to_background"))
    print_table(figures.columns, figures.rows, width=160)
    print(f"Report: {report}")
    if wanted is not None:
        print(f"To run this menu: flesim run {folder / FITTED}")


@app.command()
def validate(
    config: options.Config = None,
    events: Annotated[
        int,
        typer.Option("--events", metavar="N", min=10, help="Central collisions. Minimum bias gets four times as many."),
    ] = 5000,
    seed: options.Seed = None,
    level: options.Level = None,
    field_tesla: options.FieldTesla = None,
    field_map: options.FieldMap = None,
    overrides: options.Set = None,
    out: options.OutDir = None,
) -> None:
    """Set each figure of the CBM simulation beside its reference, in report.html and results.json.

    Exits with 1 if a calibration target is missed, as it may well be with a changed detector.
    """
    from flesim.analysis.targets import require_met
    from flesim.studies.validation import study

    named = {"seed": seed, "level": level, "field.tesla": field_tesla, "field.map": field_map}
    report, figures = study.validate(config, overrides, named, events, out)
    width = max(len(figure.name) for figure in figures)
    for figure in figures:
        verdict = "met" if figure.met else "MISSED" if figure.required else "differs"
        print(f"{figure.name:{width}}  {figure.value:8.3g}  {verdict:7}  {figure.bounds.text}")
    print(f"Report: {report}")
    require_met(figures, "calibration missed")


studies = typer.Typer(help="Repeat a paper's study on flesim's simulation, as one report.", no_args_is_help=True)
app.add_typer(studies, name="reproduce")

Quick = Annotated[bool, typer.Option("--quick", help="The same steps on small samples, in a few minutes.")]
Seed = Annotated[int, typer.Option(metavar="S", min=0, max=2**32 - 1, help="The same seed gives the same figures.")]


@studies.command("lambda")
def lambda_paper(out: options.OutDir = None, quick: Quick = False, seed: Seed = 1) -> None:
    """The Λ paper's network and ablations, the mass-blind default beside them, and the paper's next steps.

    Writes report.html and results.json. At full size, a missed target gives exit status 1.
    """
    from flesim.training import require_training

    require_training()
    from flesim.studies.lambda_paper.reproduce import reproduce

    reproduce(out, quick, seed)


@studies.command("pid")
def pid_paper(
    out: options.Out,
    quick: Quick = False,
    seed: Seed = 1,
    resume: Annotated[
        bool, typer.Option("--resume", help="Carry on with an interrupted study in that folder.")
    ] = False,
    threads: options.Threads = 1,
) -> None:
    """The GlueX paper: cuts, MLPs and BDTs for charged and neutral particles, with Hyperband and SHAP.

    Writes report.html and results.json. At full size, a missed target gives exit status 1.
    """
    from flesim.training import require_training

    require_training()
    from flesim.studies.pid.commands import reproduce

    reproduce(out, quick=quick, seed=seed, resume=resume, threads=threads)
