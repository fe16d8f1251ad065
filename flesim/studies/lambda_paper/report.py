"""The study's report: the paper's figures beside ours, the mass-blind models, and the paper's next steps."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from flesim.analysis.fits import PeakFit, fit_edges
from flesim.analysis.values import Measured, ratio
from flesim.stream.data.channels import CHANNELS, bin_width, peak_half_width
from flesim.stream.data.truth import GHOST, LABELS, PHYSICAL, SIGNAL
from flesim.studies.lambda_paper import replication as published
from flesim.studies.lambda_paper.comparison import OWN_POINT, RELAXED_POINT, STANDARD_POINT, Comparison
from flesim.studies.lambda_paper.other_decays import CLASSES, EMBEDDED
from flesim.studies.lambda_paper.replication import INPUTS, Replication, counted_purity, five_figures, paper_counts
from flesim.studies.lambda_paper.spectra import MassSpectrum
from flesim.studies.lambda_paper.study import Study
from flesim.training.cbm.blind import cost_ns
from flesim.training.cbm.tuning import WORTH_DOUBLING, in_words
from flesim.training.hyperband import HyperbandResult
from flesim.training.recipes import MlpRecipe
from flesim.views import plots
from flesim.views.blocks import Block, Cell, Chapter, Facts, Plot, Table, Text
from flesim.views.units import with_error

MASS_LABELS = {"lambda": "m(pπ⁻) [GeV]", "antilambda": "m(p̄π⁺) [GeV]", "kshort": "m(π⁺π⁻) [GeV]"}


def cell(figure: Measured) -> str:
    return with_error(*figure)


def mass_plot(channel: str, counts: Mapping[str, NDArray[np.int64]], caption: str) -> Plot:
    shown = np.flatnonzero(sum(counts.values(), np.zeros(1, np.int64)))
    bins, mass, half = fit_edges(channel), CHANNELS[channel].mass, peak_half_width(channel)
    return plots.spectrum(
        bins[::2],
        {name: values.reshape(-1, 2).sum(axis=1) for name, values in counts.items()},
        window=(mass - half, mass + half),
        caption=caption,
        x_label=MASS_LABELS[channel],
        y_label=f"Candidates / {1e3 * bin_width(channel):g} MeV",
        x_range=(bins[shown[0]], bins[shown[-1] + 1]) if len(shown) else (None, None),
        log_y=True,
    )


def fit_plot(spectrum: MassSpectrum, fit: PeakFit, caption: str) -> Plot:
    if fit.curves is None:
        return mass_plot(spectrum.channel, {"all": spectrum.counts.sum(axis=0)}, f"{caption} The fit found no minimum.")
    masses, total, background = fit.curves
    return plots.spectrum(
        fit_edges(spectrum.channel),
        {"all candidates": spectrum.counts.sum(axis=0), "true background": spectrum.backgrounds},
        overlays=[
            plots.Curve("fit", masses, total),
            plots.Curve("fitted background", masses, background, style="dashed"),
        ],
        caption=f"{caption} χ²/NDF {fit.chi2_per_ndf:.2f}; peak at {cell(fit.mass_gev.times(1e3))} MeV.",
        x_label=MASS_LABELS[spectrum.channel],
        y_label=f"Candidates / {500 * bin_width(spectrum.channel):g} MeV",
        x_range=(masses[0], masses[-1]),
        y_range=(max(0.5, background.min() / 3), None),
        log_y=True,
    )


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


NAMES = {"lambda": "Λ", "kshort": "K⁰s", "ghost": "ghost"}
FIGURES = {
    "signal_over_standard_cuts": "Signal over the standard cuts'",
    "s_over_b": "S/B",
    "gain": "Gain in S/B",
    "rejection": "Standard cuts' background over this",
}


def chapters(study: Study, quick: bool) -> list[Chapter]:
    return [
        _summary(study, quick),
        paper_chapter(study.replication),
        Chapter("Mass-blind models, central collisions", _comparison(study.central)),
        _sculpting(study.central),
        _hyperband(study.search),
        Chapter("Minimum bias at 10 MHz", _comparison(study.minbias)),
        _fields(study),
        _competition(study),
        _antilambda(study),
        _shap(study),
    ]


def _summary(study: Study, quick: bool) -> Chapter:
    rows: list[list[Cell]] = [
        [each.name, with_error(each.value, each.error), each.bounds.text, each.met] for each in study.targets()
    ]
    blocks: list[Block] = [
        Text(
            "The paper is Kisel, Lakos and Zischka, Algorithms 18(4) 229. Its collisions are UrQMD's, through CBM's "
            "full simulation and reconstruction; ours are flesim's, with parametrised tracking. "
            "The simulations differ, so a figure of ours can resemble the paper's but cannot confirm it. "
            "Errors are statistical."
        ),
        Table(["Target", "Measured", "Wanted", ""], rows, f"Unless said otherwise: central, ±3 MeV, {STANDARD_POINT}."),
    ]
    small = Text("A quick run: the samples and the training are too small to judge the targets by.", warning=True)
    return Chapter("Summary", [small, *blocks] if quick else blocks)


def _figures_table(rows: dict[str, tuple[Comparison, MassSpectrum]], caption: str) -> Table:
    cells: list[list[Cell]] = [
        [
            name,
            spectrum.signal.amount,
            spectrum.background.amount,
            *(cell(comparison.figures(spectrum)[key]) for key in FIGURES),
        ]
        for name, (comparison, spectrum) in rows.items()
    ]
    return Table(["", "Signal", "Background", *FIGURES.values()], cells, caption)


def _comparison(comparison: Comparison) -> list[Block]:
    blocks: list[Block] = [
        Text(
            f"Counts in ±3 MeV, on {comparison.collisions:,} collisions that served no training and no choice. "
            "“default” and “bdt” are the shipped models, and “paper” is the network trained above. With no PID, every "
            "track loses its time of flight; the paper's network never uses it."
        )
    ]
    for point in (STANDARD_POINT, RELAXED_POINT, OWN_POINT):
        cuts = {"standard cuts": comparison.standard, "relaxed cuts": comparison.relaxed} if point == OWN_POINT else {}
        rows = {name: (comparison, spectrum) for name, spectrum in (cuts | comparison.spectra[point]).items()}
        blocks.append(_figures_table(rows, f"Each at {point}."))
    tuned = {
        f"{name}, at {point}": cuts.in_words()
        for point, named in comparison.tuned.items()
        for name, cuts in named.items()
    }
    return [*blocks, Facts(tuned, "The tuned cuts", folded=True)]


def _sculpting(central: Comparison) -> Chapter:
    names = ("default", "bdt", "paper", "tuned cuts")
    rows: list[list[Cell]] = [
        [name, figures["survivors"].amount, cell(figures["peak_over_sidebands"]), cell(figures["fit_over_truth"])]
        for name in central.shaped
        if (figures := central.sculpting(name))
    ]
    columns = ["", "Background in the peak", "Its acceptance, peak over sidebands", "Fitted over true background"]
    return Chapter(
        "Does it carve a peak?",
        [
            Table(columns, rows, f"At {STANDARD_POINT}, unless said otherwise. The sidebands lie 6–20 MeV away."),
            mass_plot(
                "lambda", {name: central.shaped[name].backgrounds for name in names}, "The background that is left."
            ),
            _acceptance({name: central.shaped[name] for name in names}, central.relaxed),
            *(
                fit_plot(central.shaped[name], central.fits[name], f"A fit with no truth, behind “{name}”.")
                for name in ("default", "paper")
            ),
        ],
    )


def _acceptance(spectra: dict[str, MassSpectrum], offered: MassSpectrum) -> Plot:
    merged = 6
    masses, totals = (
        np.reshape(values, (-1, merged)).sum(axis=1) for values in (offered.centres / merged, offered.backgrounds)
    )
    shown = totals > totals.max() / 10
    series = []
    for name, spectrum in spectra.items():
        counts = spectrum.backgrounds.reshape(-1, merged).sum(axis=1)[shown]
        values = np.where(counts > 0, counts / totals[shown], np.nan)
        series.append(plots.Curve(name, masses[shown], values, np.sqrt(counts) / totals[shown], style="joined"))
    caption = "The share of the relaxed cuts' background that is accepted."
    return plots.curves(series, x_label=MASS_LABELS["lambda"], y_label="Acceptance", log_y=True, caption=caption)


def _hyperband(search: HyperbandResult) -> Chapter:
    groups: dict[str, list[tuple[float, float]]] = {}
    for trial in search.trials:
        kind = "MLP" if isinstance(trial.recipe, MlpRecipe) else "BDT"
        label = "chosen" if trial is search.winner else kind + ", stopped early" * trial.pruned
        groups.setdefault(label, []).append((cost_ns(trial.recipe), math.exp(trial.best.metric)))
    series = [
        plots.Curve(label, [cost for cost, _ in points], [rejection for _, rejection in points], style="points")
        for label, points in sorted(groups.items())
    ]
    rows: list[list[Cell]] = [
        [
            in_words(trial.recipe),
            trial.recipe.learning_rate,
            round(cost_ns(trial.recipe)),
            math.exp(trial.best.metric),
        ]
        for trial in sorted(search.trials, key=lambda trial: -trial.value)
        if not trial.pruned
    ]
    return Chapter(
        "Hyperband: rejection against cost",
        [
            Text(
                f"{len(search.trials)} trials of MLPs and BDTs. Rejection is the standard cuts' background over the "
                f"model's, within ±10 MeV and at {STANDARD_POINT}: the geometric mean over central and minimum-bias "
                f"validation collisions. Twice the cost must buy {WORTH_DOUBLING:g} times the rejection. The "
                "cost is estimated from the model's size, so that the search is reproducible."
            ),
            plots.curves(series, x_label="Estimated CPU time per candidate [ns]", y_label="Rejection", log_x=True),
            Table(
                ["Model", "Learning rate", "Cost [ns]", "Rejection"],
                rows,
                "The trials that ran to their end, best first.",
            ),
        ],
    )


def _fields(study: Study) -> Chapter:
    rows = {name: (each, each.spectra[OWN_POINT]["default"]) for name, each in study.fields.items()}
    caption = f"“default” at its own threshold, on {study.size.variant:,} central collisions in each field."
    return Chapter("Other fields", [_figures_table(rows, caption)])


def _peak_table(spectra: dict[str, MassSpectrum], caption: str, signal_scale: float = 1.0) -> Table:
    rows: list[list[Cell]] = [
        [
            name,
            *(spectrum.in_peak(truth).amount for truth in (SIGNAL, PHYSICAL, GHOST)),
            cell(ratio(spectrum.signal.times(signal_scale), spectrum.background)),
        ]
        for name, spectrum in spectra.items()
    ]
    return Table(["", "Signal", "Physical background", "Ghosts", "S/B"], rows, caption)


def _competition(study: Study) -> Chapter:
    result = study.competition
    blocks: list[Block] = [
        Text(
            "A Λ and a K⁰s are each other's physical background. Competition gives a pair of tracks to the hypothesis "
            "nearer its table mass, in σ. The multi-class model sees neither mass; its threshold keeps as much signal "
            f"as competition does. The test has {result.collisions:,} central collisions."
        ),
        fit_plot(result.spectra["kshort"]["standard cuts"], result.kshort_fit, "K⁰s with the standard cuts."),
        plots.confusion(
            result.confusion, [NAMES[name] for name in CLASSES], caption="The likeliest class, near either peak."
        ),
    ]
    for channel, spectra in result.spectra.items():
        backgrounds = {name: spectrum.backgrounds for name, spectrum in spectra.items()}
        blocks += [
            _peak_table(spectra, f"In the {NAMES[channel]} peak."),
            mass_plot(channel, backgrounds, f"The {NAMES[channel]} background."),
        ]
    return Chapter("K⁰s, and a multi-class model against competition", blocks)


def _antilambda(study: Study) -> Chapter:
    result = study.antilambda
    caption = (
        f"In ±3 MeV, on {result.collisions:,} central collisions with {EMBEDDED:g} anti-Λ added to each. S/B is scaled "
        "back to the real yield. “default” scores an anti-Λ with the daughters' charges exchanged."
    )
    totals = {name: spectrum.counts.sum(axis=0) for name, spectrum in result.spectra.items()}
    return Chapter(
        "Anti-Λ",
        [
            _peak_table(result.spectra, caption, result.real_share),
            mass_plot("antilambda", totals, "With the added anti-Λ."),
        ],
    )


def _shap(study: Study) -> Chapter:
    bars = [
        plots.bars(
            each.ranking(),
            {name: list(each.importance().values())},
            x_label="Mean |SHAP| [log-odds]",
            caption=f"“{name}”. Each candidate's values add up to its output within {each.error:.0e}.",
        )
        for name, each in study.explanations.items()
    ]
    return Chapter("SHAP", [Text(f"On {study.size.explained:,} candidates, half of them signal."), *bars])
