"""`flesim reproduce lambda`: writes the report, and results.json with each of its figures as a value and its error."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from flesim.analysis.fits import PeakFit
from flesim.analysis.targets import require_met
from flesim.analysis.values import ratio
from flesim.consumers.inference.model import save_model
from flesim.stream.data.truth import LABELS
from flesim.stream.io.files import claim_folder
from flesim.studies.lambda_paper.comparison import Comparison
from flesim.studies.lambda_paper.replication import INPUTS, Replication, counted_purity, five_figures, paper_counts
from flesim.studies.lambda_paper.report import chapters
from flesim.studies.lambda_paper.spectra import MassSpectrum
from flesim.studies.lambda_paper.study import FULL, QUICK, Size, Study, run_study
from flesim.training.cbm.blind import cost_ns
from flesim.training.cbm.train import TrainingRequest
from flesim.training.cbm.tuning import in_words
from flesim.views.page import write_report
from flesim.views.units import with_error


def reproduce(out: Path | None, quick: bool, seed: int) -> None:
    folder = claim_folder(out, "lambda")
    study = write_study(folder, QUICK if quick else FULL, seed)
    for target in study.targets():
        measured = with_error(target.value, target.error)
        print(f"{'met   ' if target.met else 'MISSED'}  {target.name}: {measured} ({target.bounds.text})")
    print(f"The report is {folder / 'report.html'}")
    if quick:
        print("A quick run is too small to judge the targets by.")
    else:
        require_met(study.targets())


def write_study(folder: Path, size: Size, seed: int) -> Study:
    """Writes report.html, results.json, and the paper's network as paper.zip."""
    study, quick = run_study(size, seed), size != FULL
    command = f"flesim reproduce lambda{' --quick' * quick} --seed {seed}"
    network = study.replication.trained["all ten"].model
    same = f"{' '.join(TrainingRequest(recipe='paper', seed=seed).command())} --out paper.zip"
    save_model(network.with_card(command=command if quick else same), folder / "paper.zip")
    write_report(
        folder,
        "The Λ paper, and beyond it",
        chapters(study, quick),
        subtitle=command,
        results={"quick": quick} | results(study),
    )
    return study


def results(study: Study) -> dict[str, Any]:
    competition = study.competition
    return {
        "seed": study.seed,
        "size": asdict(study.size),
        "targets": [
            {
                "name": target.name,
                "measured": {"value": target.value, "error": target.error},
                "low": target.bounds.low,
                "high": target.bounds.high,
                "met": target.met,
            }
            for target in study.targets()
        ],
        "paper": _paper(study.replication),
        "central": _comparison(study.central)
        | {"sculpting": {name: study.central.sculpting(name) for name in study.central.shaped}},
        "minbias": _comparison(study.minbias),
        "fields": {name: _comparison(each) for name, each in study.fields.items()},
        "hyperband": {
            "winner": study.search.winner.number,
            "trials": [
                {
                    "model": in_words(trial.recipe),
                    "recipe": trial.recipe.model_dump(mode="json"),
                    "cost_ns": cost_ns(trial.recipe),
                    "log_rejection": trial.best.metric,
                    "steps": trial.steps,
                    "pruned": trial.pruned,
                }
                for trial in study.search.trials
            ],
        },
        "competition": {channel: _peaks(spectra) for channel, spectra in competition.spectra.items()}
        | {"classes": competition.model.classes, "confusion": competition.confusion},
        "kshort": _fit(competition.kshort_fit),
        "antilambda": {"real_share": study.antilambda.real_share} | _peaks(study.antilambda.spectra),
        "shap": {
            name: {"mean_absolute": each.importance(), "additivity_error": each.error}
            for name, each in study.explanations.items()
        },
    }


def _paper(replication: Replication) -> dict[str, Any]:
    return {
        "networks": {
            name: {
                "validation": replication.validation[name],
                "test": five_figures(replication.confusion(name)),
                "history": [asdict(step) for step in replication.trained[name].history],
            }
            for name in INPUTS
        },
        "confusion": replication.confusion(),
        "gain_from_counts": ratio(*(counted_purity(replication.spectra[name]) for name in ("network", "cuts"))),
    } | {
        name: paper_counts(replication.spectra[name]) | replication.purity(name) | {"fit": _fit(fit)}
        for name, fit in replication.fits.items()
    }


def _comparison(comparison: Comparison) -> dict[str, Any]:
    return {
        "collisions": comparison.collisions,
        "standard_cuts": comparison.figures(comparison.standard),
        "relaxed_cuts": comparison.figures(comparison.relaxed),
        "working_points": {
            point: {name: comparison.figures(spectrum) for name, spectrum in spectra.items()}
            for point, spectra in comparison.spectra.items()
        },
        "tuned_cuts": {
            point: {name: cuts.in_words() for name, cuts in named.items()} for point, named in comparison.tuned.items()
        },
    }


def _peaks(spectra: dict[str, MassSpectrum]) -> dict[str, Any]:
    return {
        name: {label: spectrum.in_peak(truth) for truth, label in enumerate(LABELS)}
        for name, spectrum in spectra.items()
    }


def _fit(fit: PeakFit) -> dict[str, Any]:
    return {name: value for name, value in vars(fit).items() if name != "curves"}
