"""`flesim pid`"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from flesim.cli import options
from flesim.stream.errors import BadInput

app = typer.Typer()
steps = typer.Typer(help="Particle identification in GlueX, step by step.", no_args_is_help=True)
app.add_typer(steps, name="pid")

MOST_EVENTS, MOST_FIRED = 500_000, 20_000_000

Data = Annotated[Path, typer.Argument(metavar="DATA", help="A folder from `flesim pid simulate` or `import`.")]
Out = Annotated[Path, typer.Option("--out", metavar="DIR", help="A new or empty folder.", show_default=False)]
Seed = Annotated[int, typer.Option(metavar="S", min=0, max=2**63 - 1, help="The same seed gives the same result.")]
Models = Annotated[
    Path | None, typer.Option(metavar="DIR", help="A folder from `flesim pid train`. By default, the shipped models.")
]


class Method(StrEnum):
    mlp = "mlp"
    bdt = "bdt"
    paper = "paper"


class Effort(StrEnum):
    small = "small"
    quick = "quick"
    full = "full"
    paper = "paper"


def _events(split: str, default: str) -> object:
    text = f"Accepted {split} events of each species.  [default: {default}]"
    return typer.Option(metavar="N", min=0, max=MOST_EVENTS, help=text)


@steps.command()
def simulate(
    out: Out,
    training: Annotated[int | None, _events("training", "80,000")] = None,
    validation: Annotated[int | None, _events("validation", "20,000")] = None,
    test: Annotated[int | None, _events("test", "20,000")] = None,
    events: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=MOST_FIRED, help="Instead, the particles of `run gluex --events N`."),
    ] = None,
    seed: Seed = 1,
) -> None:
    """Fire the 13 species through the detector, select events, and write a data set.

    With --events, it has a test split alone.
    """
    from flesim.studies.pid import commands
    from flesim.studies.pid.recipes import FULL_EVENTS

    asked = {"training": training, "validation": validation, "test": test}
    given = {name: count for name, count in asked.items() if count is not None}
    if events is not None and given:
        raise BadInput(f"--events counts the particles fired for a test split, and cannot go with --{min(given)}")
    if not any((FULL_EVENTS | given).values()):
        raise BadInput("all three splits are empty, so there is nothing to simulate")
    commands.simulate(out, FULL_EVENTS | given, events, seed)


@steps.command("import")
def import_files(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="pandas HDF5 files, raw or processed.")],
    out: Out,
    trust: Annotated[
        bool, typer.Option("--trust", help="Unpickle whatever the files hold. This lets them run any code.")
    ] = False,
) -> None:
    """Make a data set from the files that the paper's authors published.

    A file with a `group` column holds validation and test events, and any other holds training events.
    """
    from flesim.training import require_training

    require_training()
    from flesim.studies.pid.importing import import_files

    print(import_files(files, out, trust))


@steps.command()
def train(
    data: Data,
    out: Out,
    method: Annotated[
        list[Method] | None,
        typer.Option(help="Our MLP or BDT, or the paper's MLP as written. May be repeated.  [default: all]"),
    ] = None,
    budget: Annotated[Effort, typer.Option(help="How long to search and train. `small` has no search.")] = Effort.full,
    overrides: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=N",
            help="Change the budget: trials, search_events, search_steps, epochs, rounds, bins.",
        ),
    ] = None,
    seed: Seed = 1,
    threads: options.Threads = 1,
    resume: Annotated[bool, typer.Option("--resume", help="Carry on with the work in that folder.")] = False,
) -> None:
    """Fit the dE/dx curves, and train models for charged and for neutral particles, with Hyperband."""
    from flesim.training import require_training

    require_training()
    from flesim.config import assembled
    from flesim.studies.pid import commands
    from flesim.studies.pid.recipes import BUDGETS, TrainingBudget

    chosen = assembled(TrainingBudget, overrides, None, [(BUDGETS[budget].model_dump(), Path())])
    commands.train(data, out, chosen, [each.value for each in dict.fromkeys(method or Method)], seed, threads, resume)


@steps.command()
def evaluate(
    data: Data,
    out: Out,
    models: Models = None,
    threshold: Annotated[
        float, typer.Option(metavar="P", help="A prediction counts only if its probability is above this.")
    ] = 0.4,
) -> None:
    """Judge the cuts and the models on the test events: accuracies, purities and confusion matrices.

    Writes report.html and results.json.
    """
    from flesim.studies.pid import commands

    if not 0 <= threshold < 1:
        raise BadInput(f"--threshold is a probability from 0 up to 1, not {threshold}")
    commands.report_evaluation(data, models, out, threshold)


@steps.command()
def explain(
    data: Data,
    out: Out,
    models: Models = None,
    rows: Annotated[int, typer.Option(metavar="N", min=1, help="Test rows to explain for each class.")] = 1000,
    background: Annotated[int, typer.Option(metavar="N", min=1, help="Training rows to compare an MLP with.")] = 100,
    seed: Seed = 1,
) -> None:
    """SHAP values of the MLP and the BDT, with each class's five weightiest features.

    Writes report.html, results.json and the values themselves.
    """
    from flesim.training import require_training

    require_training()
    from flesim.studies.pid import commands

    commands.explain(data, models, out, rows, background, seed)
