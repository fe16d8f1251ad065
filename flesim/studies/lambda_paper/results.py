"""results.json: every figure of the report, each as a value and its error."""

from dataclasses import asdict
from typing import Any

from consumers.menu.figures import Measured
from consumers.truth.knowledge import LABELS
from flesim.studies.lambda_paper.comparison import Comparison
from flesim.studies.lambda_paper.peak_fit import PeakFit
from flesim.studies.lambda_paper.replication import INPUTS, Replication, counted_purity, five_figures, paper_counts
from flesim.studies.lambda_paper.spectra import Spectrum, ratio
from flesim.studies.lambda_paper.study import Study
from flesim.training.cbm.blind import cost_ns
from flesim.training.cbm.choice import in_words


def results(study: Study) -> dict[str, Any]:
    competition = study.competition
    tree = {
        "seed": study.seed,
        "size": asdict(study.size),
        "targets": [
            {
                "name": target.name,
                "measured": target.measured,
                "low": target.low,
                "high": target.high,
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
    return {key: _with_errors(value) for key, value in tree.items()}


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


def _peaks(spectra: dict[str, Spectrum]) -> dict[str, Any]:
    return {
        name: {label: spectrum.in_peak(truth) for truth, label in enumerate(LABELS)}
        for name, spectrum in spectra.items()
    }


def _fit(fit: PeakFit) -> dict[str, Any]:
    return {name: value for name, value in vars(fit).items() if name != "curves"}


def _with_errors(value: Any) -> Any:
    if isinstance(value, Measured):
        return value._asdict()
    if isinstance(value, dict):
        return {key: _with_errors(item) for key, item in value.items()}
    return [_with_errors(item) for item in value] if isinstance(value, list) else value
