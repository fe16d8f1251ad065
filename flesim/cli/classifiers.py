"""The commands that judge what exists already: score and compare."""

from pathlib import Path
from typing import Annotated

import typer

from flesim.cli import options
from flesim.launch.startup import prepare_for_kernels
from flesim.stream.errors import BadInput

app = typer.Typer()


@app.command()
def score(
    candidates: Annotated[
        Path, typer.Argument(metavar="CANDIDATES", help="A candidates table in Parquet, CSV or ROOT.")
    ],
    out: Annotated[
        Path, typer.Option(metavar="SCORED", help="A new .parquet, .csv or .root file.", show_default=False)
    ],
    model: options.Model = None,
    threshold: Annotated[
        float | None, typer.Option(metavar="T", help="The least score that is accepted. By default, the model's own.")
    ] = None,
    channel: Annotated[
        str | None, typer.Option(metavar="NAME", help="The candidates' decay. By default, what the table shows.")
    ] = None,
    overrides: options.Set = None,
) -> None:
    """Score a candidates table anew, with another model or threshold.

    Writes every row and column, with `score` and `accepted` as `flesim find` with that model would give them.
    Of a table with several decays, --channel takes one. --set takes the keys of `columns`.
    """
    prepare_for_kernels()
    from flesim.config import assembled
    from flesim.rescoring import ScoreSettings, score_file

    settings = assembled(ScoreSettings, overrides, {"model": model, "threshold": threshold, "channel": channel})
    typer.echo(score_file(candidates, out, settings))


@app.command()
def compare(
    runs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[RUN RUN... | CONFIG]",
            help="The folders of runs that have ended. With --model: a preset or a TOML file, by default minbias.",
            show_default=False,
        ),
    ] = None,
    models: Annotated[
        list[str] | None,
        typer.Option("--model", metavar="M", help="A shipped model's name, or a path. Repeat it for each model."),
    ] = None,
    channel: Annotated[str | None, typer.Option(metavar="NAME", help="The models' decay. By default lambda.")] = None,
    events: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Collisions to judge on. By default 100,000, or all of the input."),
    ] = None,
    seed: options.Seed = None,
    input: options.Input = None,
    field_tesla: options.FieldTesla = None,
    field_map: options.FieldMap = None,
    overrides: options.Set = None,
    out: options.OutDir = None,
) -> None:
    """Compare models on the same collisions, or runs side by side.

    Models get their ROC, background at equal signal, carving of the mass, efficiency in pT and rapidity, and cost.
    Runs get what differs in their settings, and their figures. Both write report.html and results.json.
    """
    from flesim.stream.io.files import claim_folder
    from flesim.views.terminal import print_table

    named = {"events": events, "seed": seed, "input": input, "field.tesla": field_tesla, "field.map": field_map}
    given, words = {key: value for key, value in named.items() if value is not None}, runs or []
    if models:
        from flesim.studies.compare.models import ModelComparison, comparison_settings
        from flesim.studies.compare.models_report import main_table, too_few, write_models_report

        if len(words) > 1 or (words and Path(words[0], "run.json").exists()):
            raise BadInput("compare either runs, or models with --model: not both")
        settings = comparison_settings(words[0] if words else None, overrides or [], given)
        judged = ModelComparison(settings, models, channel or "lambda")
        report = write_models_report(judged, claim_folder(out, "compare"))
        tables, remark = [main_table(judged)], " ".join(filter(None, [main_table(judged).caption, too_few(judged)]))
    else:
        from flesim.studies.compare.runs import RunComparison

        if given or overrides or channel:
            raise BadInput("runs are compared as they are: options other than --out go with --model")
        comparison = RunComparison.read([Path(word) for word in words])
        report = comparison.write(claim_folder(out, "compare"))
        tables, remark = [comparison.settings_table(), comparison.main_table()], comparison.verdict
    for table in tables:
        if table.rows:
            print_table(table.columns, table.rows, width=160)
    print(f"{remark}\nReport: {report}")
