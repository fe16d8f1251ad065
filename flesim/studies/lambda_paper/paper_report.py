"""The report's chapter on the paper itself, with its figures beside ours."""

from consumers.truth.knowledge import GHOST, LABELS, PHYSICAL, SIGNAL
from flesim.reports import plots
from flesim.reports.blocks import Block, Cell, Chapter, Table, Text
from flesim.studies.lambda_paper import replication as published
from flesim.studies.lambda_paper.drawing import cell, fit_plot, mass_plot
from flesim.studies.lambda_paper.replication import INPUTS, Replication, counted_purity, five_figures, paper_counts
from flesim.studies.lambda_paper.spectra import ratio

SELECTIONS = {"cuts": "standard cuts", "network": "relaxed cuts and network"}


def paper_chapter(study: Replication) -> Chapter:
    model = study.trained["all ten"].model
    recipe = (
        f"Four hidden layers of 64 with a leaky ReLU, Adam at 0.001, batches of 100, {model.card.recipe['epochs']} "
        f"epochs, on {model.card.data}. The epoch with the best validation accuracy is kept. It is then tested on "
        f"{study.collisions:,} fresh central collisions."
    )
    return Chapter(
        "The paper's recipe", [Text(recipe), *_training(study), *_spectra(study), *_test(study), *_fits(study)]
    )


def _training(study: Replication) -> list[Block]:
    history = study.trained["all ten"].history
    epochs = [step.step for step in history]
    curves = [
        plots.curves(
            [
                plots.Curve(part, epochs, [getattr(step, f"{part}_{figure}") for step in history])
                for part in ("training", "validation")
            ],
            x_label="Epoch",
            y_label=label,
            caption=f"{label} during training (the paper's Figure 2).",
        )
        for figure, label in {"accuracy": "Accuracy", "loss": "Cross-entropy"}.items()
    ]
    rows: list[list[Cell]] = [
        [
            name,
            published.PUBLISHED_VALIDATION[name],
            *(cell(study.validation[name][figure]) for figure in ("accuracy", "precision", "f1")),
            cell(five_figures(study.confusion(name))["balanced_accuracy"]),
        ]
        for name in INPUTS
    ]
    columns = ["Inputs", "Accuracy, paper", "Accuracy, ours", "Precision", "F1", "Balanced accuracy on the test"]
    return [*curves, Table(columns, rows, "The network and both ablations, on the balanced validation candidates.")]


def _spectra(study: Replication) -> list[Block]:
    parts = {
        "All candidates (Figure 3).": [SIGNAL, PHYSICAL, GHOST],
        "Signal (Figure 4a).": [SIGNAL],
        "All background (Figure 4b).": [PHYSICAL, GHOST],
        "Physical background (Figure 4c).": [PHYSICAL],
        "Ghosts (Figure 4d).": [GHOST],
    }
    spectra = [
        mass_plot(
            "lambda",
            {label: study.spectra[name].counts[truths].sum(axis=0) for name, label in SELECTIONS.items()},
            caption,
        )
        for caption, truths in parts.items()
    ]
    rows: list[list[Cell]] = [
        [
            f"{label}: {truth}",
            published.PUBLISHED_COUNTS[name][place] / published.PUBLISHED_COLLISIONS,
            cell(paper_counts(study.spectra[name])[truth].times(1 / study.collisions)),
        ]
        for name, label in SELECTIONS.items()
        for place, truth in enumerate(LABELS)
    ]
    theirs = {name: signal / sum(rest) for name, (signal, *rest) in published.PUBLISHED_COUNTS.items()}
    gain = ratio(counted_purity(study.spectra["network"]), counted_purity(study.spectra["cuts"]))
    rows.append(["Gain in S/B from these counts", theirs["network"] / theirs["cuts"], cell(gain)])
    caption = "Candidates per collision: signal in 1.100–1.135 GeV, background in 1.06–1.2 GeV."
    return [*spectra, Table(["", "Paper", "Ours"], rows, caption)]


def _test(study: Replication) -> list[Block]:
    rows: list[list[Cell]] = [
        [name.replace("_", " ").capitalize(), published.PUBLISHED_FIGURES.get(name), cell(figure)]
        for name, figure in five_figures(study.confusion()).items()
    ]
    caption = "On the test. The paper prints precision and recall the other way round; these follow its own counts."
    return [
        plots.confusion(study.confusion(), ["background", "signal"], normalise=False, caption="The test (Figure 5)."),
        Table(["", "Paper", "Ours"], rows, caption),
    ]


def _fits(study: Replication) -> list[Block]:
    ours = {name: study.purity(name) for name in SELECTIONS}
    rows: list[list[Cell]] = []
    for place, (figure, title) in enumerate({"s_over_b": "S/B", "significance": "S/√(S+B)"}.items()):
        keys = [f"{figure}_by_fit", f"{figure}_by_truth"]
        theirs = {name: figures[place] for name, figures in published.PUBLISHED_FIT.items()}
        rows += [
            [f"{title}, {label}", theirs[name], *(cell(ours[name][key]) for key in keys)]
            for name, label in SELECTIONS.items()
        ]
        gains = (cell(ratio(ours["network"][key], ours["cuts"][key])) for key in keys)
        rows.append([f"{title}, gain", theirs["network"] / theirs["cuts"], *gains])
    return [
        *(fit_plot(study.spectra[name], study.fits[name], f"The {label}.") for name, label in SELECTIONS.items()),
        Table(["", "Paper, by its fit", "Ours, by a fit", "Ours, by truth"], rows, "In ±3 MeV (the paper's Table 3)."),
        Text(
            "Our fit is two Gaussians on a cubic, from 30 MeV below the table mass to 40 above. "
            "The paper gives neither its fit functions nor its range, and its significances are not those of its "
            "46,000 collisions, so only their ratio compares. Behind this network no fit can be trusted: it has seen "
            "the mass, and leaves a background that is itself a peak."
        ),
    ]
