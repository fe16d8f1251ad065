"""The report's chapters on the mass-blind models and on the paper's next steps."""

import math

import numpy as np

from consumers.truth.knowledge import GHOST, PHYSICAL, SIGNAL
from flesim.reports import plots
from flesim.reports.blocks import Block, Cell, Chapter, Facts, Plot, Table, Text
from flesim.studies.lambda_paper.comparison import OWN_POINT, RELAXED_POINT, STANDARD_POINT, Comparison
from flesim.studies.lambda_paper.drawing import MASS_LABELS, cell, fit_plot, mass_plot
from flesim.studies.lambda_paper.other_decays import CLASSES, EMBEDDED
from flesim.studies.lambda_paper.paper_report import paper_chapter
from flesim.studies.lambda_paper.spectra import Spectrum, ratio
from flesim.studies.lambda_paper.study import Study, Target
from flesim.training.cbm import choice
from flesim.training.cbm.blind import cost_ns
from flesim.training.recipes import MlpRecipe
from flesim.training.search import Search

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


def wanted(target: Target) -> str:
    if target.low is not None and target.high is not None:
        return f"{target.low:g} to {target.high:g}"
    return f"at least {target.low:g}" if target.low is not None else f"at most {target.high:g}"


def _summary(study: Study, quick: bool) -> Chapter:
    rows: list[list[Cell]] = [[each.name, cell(each.measured), wanted(each), each.met] for each in study.targets()]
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


def _figures_table(rows: dict[str, tuple[Comparison, Spectrum]], caption: str) -> Table:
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


def _acceptance(spectra: dict[str, Spectrum], offered: Spectrum) -> Plot:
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


def _hyperband(search: Search) -> Chapter:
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
            choice.in_words(trial.recipe),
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
                f"validation collisions. Twice the cost must buy {choice.WORTH_DOUBLING:g} times the rejection. The "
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


def _peak_table(spectra: dict[str, Spectrum], caption: str, signal_scale: float = 1.0) -> Table:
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
