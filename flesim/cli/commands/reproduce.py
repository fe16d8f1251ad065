"""`flesim reproduce`"""

from typing import Annotated

import typer

from flesim.cli import options

app = typer.Typer()
studies = typer.Typer(help="Repeat a paper's study on flesim's simulation, as one report.", no_args_is_help=True)
app.add_typer(studies, name="reproduce")

Quick = Annotated[bool, typer.Option("--quick", help="The same steps on small samples, in a few minutes.")]
Seed = Annotated[int, typer.Option(metavar="S", min=0, max=2**32 - 1, help="The same seed gives the same figures.")]


@studies.command("lambda")
def lambda_paper(out: options.OutDir = None, quick: Quick = False, seed: Seed = 1) -> None:
    """The Λ paper's network and ablations, the mass-blind default beside them, and the paper's next steps.

    Writes report.html and results.json. At full size, a missed target gives exit status 1.
    """
    from flesim.training.extra import require_training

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
    from flesim.training.extra import require_training

    require_training()
    from flesim.studies.pid.reproduce import reproduce

    reproduce(out, quick=quick, seed=seed, resume=resume, threads=threads)
