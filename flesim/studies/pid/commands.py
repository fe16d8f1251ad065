"""What the `flesim pid` commands do, and `flesim reproduce pid`, which takes all their steps."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from flesim import models as shipped
from flesim.analysis.targets import Figure
from flesim.experiments.gluex.models import METHODS, load_identifier, models_in, read_versioned, write_versioned
from flesim.experiments.gluex.report import TITLES, in_percent, selection, selection_table
from flesim.stream.data.gluex import KINDS, SELECTION, SPECIES
from flesim.stream.errors import BadInput, FlesimError
from flesim.stream.io.files import claim_folder, file_hash
from flesim.studies.pid import report as pid_report
from flesim.studies.pid.dataset import SPLITS, check_apart, read_notes, read_split, simulate_splits, split_path
from flesim.studies.pid.evaluation import Evaluation, evaluate, targets
from flesim.studies.pid.explanation import explain_models, summarise
from flesim.studies.pid.recipes import BUDGETS, FULL_EVENTS, QUICK_EVENTS, TrainingBudget
from flesim.studies.pid.report import of_evaluation, shap
from flesim.studies.pid.training import train_models
from flesim.views.blocks import Chapter, Facts, Table, Text
from flesim.views.page import write_report
from flesim.views.terminal import print_table

TITLE = "Particle identification in GlueX"


def simulate(out: Path, events: Mapping[str, int], fired: int | None, seed: int) -> None:
    from flesim.studies.pid.dataset import simulate_splits, simulate_stream

    claim_folder(out)
    if fired is None:
        simulate_splits(out, events, seed)
    else:
        simulate_stream(out, fired, seed)
    counts = [read_notes(out, name)["selection"] for name in SPLITS if split_path(out, name).exists()]
    table = selection_table(np.sum(counts, axis=0))
    print_table(table.columns, table.rows)
    print(f"{table.caption} The data set is in {out}")


def train(
    data: Path, out: Path, budget: TrainingBudget, methods: Sequence[str], seed: int, threads: int, resume: bool
) -> None:
    from flesim.studies.pid.training import train_models

    check_apart(data, required=SPLITS[:2])
    hashes = {f"the {name} split's hash": file_hash(split_path(data, name)) for name in SPLITS[:2]}
    begin(out, {"seed": seed, **budget.model_dump(), **hashes}, resume)
    options = " ".join(f"--set {name}={value}" for name, value in budget.model_dump().items())
    command = f"flesim pid train DATA --seed {seed} {options} --out DIR"
    train_models(data, out, budget, methods, seed=seed, threads=threads, command=command)
    rows = [
        [TITLES[method], kind, in_percent(model.card.figures["validation_event_accuracy"])]
        for method, files in models_in(out).items()
        for kind in files
        if (model := getattr(load_identifier({kind: files[kind]}), kind))
    ]
    print_table(["Model", "Particles", "Validation events correct, %"], rows)
    print(f"The models are in {out}")


def report_evaluation(data: Path, models: Path | None, out: Path, threshold: float) -> None:
    check_apart(data, required=["test"])
    models_in(folder := models or shipped.FOLDER)
    claim_folder(out)
    evaluation = evaluate(read_split(data, "test"), folder, threshold)
    sections = of_evaluation(evaluation)
    if evaluation.simulated:
        sections.append(selection(np.array(evaluation.test.notes["selection"])))
    report = write_report(out, TITLE, sections, subtitle=evaluation.test.notes["origin"], results=evaluation.results())
    print_accuracies(evaluation, report)


def explain(data: Path, models: Path | None, out: Path, rows: int, background: int, seed: int) -> None:
    from flesim.studies.pid.explanation import explain_models, summarise

    check_apart(data, required=["test"])
    models_in(folder := models or shipped.FOLDER)
    explanations = explain_models(data, folder, claim_folder(out), rows=rows, background=background, seed=seed)
    results = summarise(explanations)
    report = write_report(out, TITLE, [shap(explanations)], results=results)
    top = [[name, ", ".join(features)] for name, features in results["top_features"].items()]
    print_table(["Class", "Weightiest features"], top)
    print(f"The report is {report}")


def print_accuracies(evaluation: Evaluation, report: Path) -> None:
    for kind, names in KINDS.items():
        rows = [
            [
                TITLES[method],
                *(in_percent(scores.accuracy.get(name)) for name in names),
                in_percent(scores.mean_accuracy(kind)),
            ]
            for method, scores in evaluation.scores.items()
            if kind in scores.kinds
        ]
        if rows:
            print_table(["Correct, %", *names, "mean"], rows)
    if evaluation.simulated:
        print("These accuracies are on flesim's own simulation, and do not reproduce the paper's.")
    print(f"The report is {report}")


FULL_SHAP_ROWS, QUICK_SHAP_ROWS, BACKGROUND_ROWS = 1000, 200, 100


def reproduce(out: Path, quick: bool = False, seed: int = 1, resume: bool = False, threads: int = 1) -> dict[str, Any]:
    events, budget = (QUICK_EVENTS, BUDGETS["quick"]) if quick else (FULL_EVENTS, BUDGETS["full"])
    command = f"flesim reproduce pid{' --quick' * quick} --seed {seed} --out DIR"
    shap_rows = QUICK_SHAP_ROWS if quick else FULL_SHAP_ROWS
    results = run_study(out, events, budget, shap_rows, seed=seed, resume=resume, threads=threads, command=command)
    missed = [target["name"] for target in results["targets"] if target["required"] and not target["met"]]
    if missed and not quick:
        raise FlesimError(f"the study missed these targets: {'; '.join(missed)}")
    return results


def run_study(
    out: Path,
    events: dict[str, int],
    budget: TrainingBudget,
    shap_rows: int,
    *,
    seed: int,
    resume: bool,
    threads: int,
    command: str,
) -> dict[str, Any]:
    plan = {"seed": seed, "events": events, "budget": budget.model_dump(), "shap_rows": shap_rows}
    begin(out, plan, resume)
    data, models = out / "data", out / "models"
    simulate_splits(data, events, seed)
    train_models(data, models, budget, METHODS, seed=seed, threads=threads, command=command)
    evaluation = evaluate(read_split(data, "test"), models)
    explanations = explain_models(data, models, out / "shap", rows=shap_rows, background=BACKGROUND_ROWS, seed=seed)

    fates = np.sum([read_notes(data, name)["selection"] for name in events], axis=0)
    checked = targets(evaluation.scores, evaluation.bands())
    results = evaluation.results() | {
        "plan": plan,
        "selection": {
            species.name: dict(zip(SELECTION, counts, strict=True))
            for species, counts in zip(SPECIES, fates.tolist(), strict=True)
        },
        "shap": summarise(explanations),
        "targets": list(map(_as_result, checked)),
    }
    opening, *rest = pid_report.of_evaluation(evaluation)
    method = _method(events, budget, shap_rows)
    sections = [opening, _targets(checked), *rest, selection(fates), pid_report.shap(explanations), method]
    report = write_report(out, TITLE, sections, subtitle=command, results=results)
    print_accuracies(evaluation, report)
    return results


def _as_result(target: Figure) -> dict[str, object]:
    _, low, high = target.bounds
    named = {"name": target.name, "measured": target.value, "limit": high if low is None else low}
    return named | {"at_least": low is not None, "required": target.required, "met": target.met}


def _targets(checked: list[Figure]) -> Chapter:
    rows = [
        (each.name + " (an aim)" * (not each.required), f"{each.value:.1f}", each.bounds.text, each.met)
        for each in checked
    ]
    caption = "In percent, or in points of it. The targets are set for the full size."
    return Chapter("Targets", [Table(["", "Measured", "Target", ""], rows, caption)])


def _method(events: dict[str, int], budget: TrainingBudget, shap_rows: int) -> Chapter:
    text = (
        "Models learn from true-hypothesis rows only. A prediction counts if it is its row's hypothesis, with a "
        "probability above 0.4. The MLP as written has the paper's best layers, its unscaled features and its null "
        "values. Our MLP scales them and flags the missing ones; it and our BDT also take ratios such as E/p. "
        "The budget is smaller than the paper's, which allows 50 epochs and 500 "
        "rounds, and explains 1,000 rows of each species against 1,000 of each as background."
    )
    facts = {f"{name.capitalize()} events of each species": count for name, count in events.items()} | {
        "Hyperband trials for each model": budget.trials,
        "Training events of each species in a trial": budget.search_events,
        "Epochs or rounds in a trial, at most": budget.search_steps,
        "Epochs of the final MLP, at most": budget.epochs,
        "Rounds of the final BDT, at most": budget.rounds,
        "Rows explained for each class": shap_rows,
        "Background rows for the MLP": BACKGROUND_ROWS,
    }
    return Chapter("Method", [Text(text), Facts(facts)])


PLAN_FILE = "plan.json"


def begin(folder: Path, plan: Mapping[str, Any], resume: bool) -> None:
    """Claims a new folder for this plan, or checks that the one to resume was begun with it."""
    if not (resume and (folder / PLAN_FILE).exists()):
        if (folder / PLAN_FILE).exists():
            raise BadInput(f"{folder} holds earlier work: continue it with --resume, or choose another folder")
        write_versioned(claim_folder(folder) / PLAN_FILE, plan)
        return
    earlier = read_versioned(folder / PLAN_FILE)
    for key, value in plan.items():
        if earlier.get(key) != value:
            raise BadInput(f"{folder} was begun with {key} = {earlier.get(key)}, so it cannot resume with {value}")
