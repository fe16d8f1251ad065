"""What the finder makes of central collisions, in the fast and in the full simulation, beside CBM's figures."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flesim.analysis.targets import Figure, about, between
from flesim.analysis.values import UNKNOWN, Measured, core_width, counted, mean, quantile, ratio, share
from flesim.config import changed
from flesim.consumers.cbm.chain import Chain
from flesim.consumers.cbm.decays.finder import Finder
from flesim.consumers.cbm.scoring import Scoring
from flesim.consumers.cbm.settings import CUTS
from flesim.experiments.cbm import Cbm
from flesim.experiments.cbm.sample import collect, examine
from flesim.experiments.cbm.settings import CbmSettings
from flesim.stream.data.channels import CHANNELS, in_peak
from flesim.stream.data.columns import Array, Columns, columns_of, joined, taken
from flesim.stream.data.truth import GHOST, LABELS, PHYSICAL, SIGNAL, Origin
from flesim.studies.validation.figures import Figures, Findings, figure_table, guide, shown
from flesim.training.cbm.blind import WorkingPoints
from flesim.views import plots
from flesim.views.blocks import Block, Cell, Chapter, Table, Text
from flesim.views.progress import Advance

CAUSES = {
    Origin.PRIMARY: "Mismeasured primaries",
    Origin.LAMBDA_DECAY: "Λ daughters",
    Origin.KSHORT_DECAY: "K⁰s daughters",
    Origin.HYPERON_DECAY: "Σ±, Ξ and Ω daughters",
    Origin.DECAY_IN_FLIGHT: "π and K decays in flight",
    Origin.CONVERSION: "Photon conversions",
    Origin.INTERACTION: "Interactions in material",
    Origin.FAKE: "Fake tracks",
}


class Causes(NamedTuple):
    """Candidates per collision, by cause."""

    ghosts: dict[str, float]
    physical: dict[str, float]


def causes_of(candidates: Columns, collisions: int) -> Causes:
    """Each track stands for half of its candidate."""

    def shares(label: int) -> dict[str, float]:
        origins = np.concatenate(
            [candidates[f"origin_{side}"][candidates["truth"] == label] for side in ("pos", "neg")]
        )
        return {cause: np.count_nonzero(origins == origin) / 2 / collisions for origin, cause in CAUSES.items()}

    return Causes(shares(GHOST), shares(PHYSICAL))


SECONDARY_CHI2 = 18.5
PEAK_WIDTHS_MEV = {"kshort": 3.7, "xi": 2.0}


CBM_TAILS = {18.5: 5.7, 100: 2.1, 1000: 0.9}
"""The percentage of primaries with a time of flight above each χ²prim, in a public file of CBM's full simulation."""
AGREEMENT = 0.2
AGREEING = ("true_lambdas", "ghosts", "physical", "relaxed", "peak_width", "tail_18.5", "tail_100", "model_gain")


@dataclass(frozen=True)
class _CentralSample:
    collisions: int
    lambdas: Columns
    kshort_masses: Array
    vertex_errors: Array
    """By collision and axis."""
    secondary_share: float
    timed_primaries_chi2: Array

    @property
    def standard(self) -> Columns:
        return taken(self.lambdas, self.lambdas["standard"])

    @property
    def offsets(self) -> Array:
        """Of the true Λ from the table mass, in MeV."""
        standard = self.standard
        return np.asarray(1e3 * (standard["mass"][standard["truth"] == SIGNAL] - CHANNELS["lambda"].mass))

    def figures(self) -> Figures:
        """Only the peak is required to be as in CBM, whose tracker finds fewer particles and makes more mistakes."""
        truth, offsets, width = self.standard["truth"], self.offsets, core_width(self.offsets)

        def rate(name: str, rows: Array, reference: float) -> Figure:
            value, error = counted(np.count_nonzero(rows)).times(1 / self.collisions)
            return Figure(f"{name} per collision", value, about(reference, AGREEMENT), error, required=False)

        figures = {
            "true_lambdas": rate("True Λ", truth == SIGNAL, 3.96),
            "ghosts": rate("Ghosts", truth == GHOST, 13.0),
            "physical": rate("Physical background", truth == PHYSICAL, 0.76),
            "relaxed": rate("Candidates with the relaxed cuts", self.lambdas["mass"], 48),
            "peak_offset": Figure("Λ peak less the table mass (MeV)", quantile(offsets, 0.5), between(-0.2, 0.2)),
            "peak_width": Figure(
                "Λ peak width (MeV)", width, between(1.2, 1.8), 1.17 * width / max(len(offsets), 1) ** 0.5
            ),
        }
        for limit, reference in CBM_TAILS.items():
            chi2, name = self.timed_primaries_chi2, f"Timed primaries with χ²prim > {limit:g} (%)"
            value, error = share(np.count_nonzero(chi2 > limit), len(chi2)).times(100)
            figures[f"tail_{limit:g}"] = Figure(name, value, about(reference, AGREEMENT), error, required=False)
        gain, error = self._gain()
        return figures | {"model_gain": Figure("The model's gain at equal signal", gain, error=error, required=False)}

    def _gain(self) -> Measured:
        if not np.any(
            self.lambdas["standard"] & in_peak("lambda", self.lambdas["mass"]) & (self.lambdas["truth"] == SIGNAL)
        ):
            return UNKNOWN
        points = WorkingPoints(self.lambdas)
        gain = points.rejection(self.lambdas["score"])
        return Measured(gain, gain * (gain / (np.sum(points.background & points.standard) + 1)) ** 0.5)


def _side_by_side(fast: Figures, full: Figures, level: str) -> tuple[Figures, Chapter]:
    """A ratio may miss the agreement by twice its statistical error."""
    ratios, rows = {}, list[list[Cell]]()
    for key, own in fast.items():
        over = ratio(*(Measured(each[key].value, each[key].error or 0.0) for each in (fast, full)))
        if key in AGREEING and np.isfinite(over.value):
            bounds = about(1, AGREEMENT + 2 * over.error)._replace(
                text=f"1 (within {AGREEMENT:.0%} and twice its error)"
            )
            ratios[f"fast_over_full_{key}"] = Figure(f"Fast over full: {own.name}", over.value, bounds, over.error)
        judged = ratios.get(f"fast_over_full_{key}")
        verdict: list[Cell] = [None, None] if judged is None else [shown(judged), judged.met]
        rows.append([own.name, shown(own), shown(full[key]), *verdict, own.bounds.text or None])
    about_it = Text(
        f"The same central collisions as parametrised tracks, and through the whole chain from {level}, where no "
        "setting stands for a mistake of the tracking. CBM's counts are the Λ paper's, and its tails are those of a "
        "public file of its full simulation. The gain is the standard cuts' background over the model's, within "
        "10 MeV of the peak."
    )
    table = Table(("Figure", "Fast", "Full", "Fast over full", "", "CBM"), rows)
    return ratios, Chapter("The fast and the full simulation", [about_it, table])


def calibrate(central: CbmSettings, with_xi: CbmSettings, collisions: tuple[int, int], advance: Advance) -> Findings:
    """`collisions` has the number for each level, and that for each of the two side measurements."""
    count, full = collisions[0], "digis" if central.level == "tracks" else central.level
    samples = {level: _central_sample(changed(central, {"level": level}), count, advance) for level in ("tracks", full)}
    by_level = {level: sample.figures() for level, sample in samples.items()}
    ratios, comparison = _side_by_side(by_level["tracks"], by_level[full], full)
    seen, targets = samples[central.level], by_level[central.level]
    standard, offsets = seen.standard, seen.offsets
    masses = {"kshort": seen.kshort_masses, "xi": _xi_masses(with_xi, collisions[1], advance)}
    chi2_geo = np.concatenate(list(_true_chi2_geo(central, collisions[1], advance)))
    across, along = (
        1e4 * core_width(errors.ravel()) for errors in (seen.vertex_errors[:, :2], seen.vertex_errors[:, 2])
    )
    guides = {
        f"{name}_width": guide(
            f"{CHANNELS[name].symbol} peak width (MeV)", 1e3 * core_width(masses[name]), about(width, 0.2)
        )
        for name, width in PEAK_WIDTHS_MEV.items()
    }
    guides |= {
        "chi2_geo_3": guide("True Λ with χ²geo < 3 (%)", 100 * mean(chi2_geo < 3), about(81, 0.05)),
        "chi2_geo_6": guide("True Λ with χ²geo < 6 (%)", 100 * mean(chi2_geo < 6), about(89, 0.05)),
        "secondary_tracks": guide("Tracks with χ²prim > 18.5 (%)", 100 * seen.secondary_share, between(9, 13)),
        "vertex_across": guide("Primary vertex's error across the beam (µm)", across, about(10, 0.5)),
        "vertex_along": guide("Primary vertex's error along the beam (µm)", along, between(20, 60)),
    }
    causes = causes_of(standard, count)
    chapters = [
        comparison,
        Chapter("Calibration", _calibration_blocks(targets, standard, offsets, count)),
        Chapter("Background by cause", _cause_blocks(causes)),
        Chapter("Vertices", _vertex_blocks(guides, seen.vertex_errors, chi2_geo)),
    ]
    levels = {
        level: {key: {"value": figure.value, "error": figure.error} for key, figure in figures.items()}
        for level, figures in by_level.items()
    }
    return Findings(targets | ratios | guides, chapters, {"background": causes._asdict(), "levels": levels})


def _central_sample(settings: CbmSettings, collisions: int, advance: Advance) -> _CentralSample:
    chain = Cbm(settings).chain(names={"lambda": settings.model, "kshort": None})
    lambdas, pieces = [], defaultdict[str, list[Array]](list)
    for part in examine(settings, collisions, chain):
        found, labels, truth = part.found, part.truth.labels, columns_of(part.time_slice.truth["tracks"])
        pairs, kshorts = found.candidates["lambda"], found.candidates["kshort"]
        lambdas.append(
            {name: pairs[name].copy() for name in ("mass", "standard", "score")}
            | {"truth": labels["lambda"]}
            | {f"origin_{side}": truth["origin"][pairs[f"track_{side}"]] for side in ("pos", "neg")}
        )
        pieces["kshorts"].append(kshorts["mass"][kshorts["standard"] & (labels["kshort"] == SIGNAL)])
        offsets = part.found.events.offsets
        own = slice(offsets[0], offsets[-1])
        timed = (truth["origin"][own] == Origin.PRIMARY) & np.isfinite(found.tracks["tof_m2"][own])
        pieces["secondary"].append(found.track_chi2_prim[own] > SECONDARY_CHI2)
        pieces["timed"].append(found.track_chi2_prim[own][timed])
        # A few stray tracks can make an event of their own, which is not the collision's vertex.
        events = np.flatnonzero(found.vertex_count > 0)
        owners, true = truth["collision"][offsets[events]], columns_of(part.time_slice.truth["collisions"])
        whole = (2 * np.diff(offsets)[events] > true["tracks"][owners]) & (owners >= 0)
        pieces["vertices"].append(
            (found.vertices[events, 0, :3] - np.column_stack([true[axis][owners] for axis in "xyz"]))[whole]
        )
        advance(part.time_slice.collisions)
    kshort_masses, secondary, vertex_errors, timed = (
        np.concatenate(pieces[name]) for name in ("kshorts", "secondary", "vertices", "timed")
    )
    return _CentralSample(collisions, joined(lambdas), kshort_masses, vertex_errors, mean(secondary), timed)


def _xi_masses(with_xi: CbmSettings, collisions: int, advance: Advance) -> Array:
    chain = Cbm(with_xi).chain(names={"lambda": None, "xi": None})
    xi = collect(with_xi, collisions, chain, columns=("mass", "truth"), advance=advance).candidates["xi"]
    return np.asarray(xi["mass"][xi["truth"] == SIGNAL])


def _true_chi2_geo(settings: CbmSettings, collisions: int, advance: Advance) -> Iterator[Array]:
    """Of true Λ that pass the other standard cuts."""
    unfiltered = settings.finder.model_copy(update={"prefilter": False})
    finder = Finder(unfiltered, settings.magnet(), cuts=CUTS["standard"]._replace(chi2_geo=1e6))
    front = Cbm(settings).chain(names={"lambda": None}).stages[:-3]
    for part in examine(settings, collisions, Chain(finder, Scoring(finder, {}), front)):
        yield part.found.candidates["lambda"]["chi2_geo"][part.truth.labels["lambda"] == SIGNAL]
        advance(part.time_slice.collisions)


def _calibration_blocks(targets: Figures, standard: Mapping[str, Array], offsets: Array, count: int) -> list[Block]:
    edges, near = np.linspace(1.07, 1.2, 131), np.linspace(-10, 10, 81)
    spectra = {LABELS[label]: standard["mass"][standard["truth"] == label] for label in (GHOST, PHYSICAL, SIGNAL)}
    return [
        Text(f"{count:,} central collisions, counted with the standard cuts and no PID, up to a mass of 1.2 GeV."),
        figure_table(targets, "The peak is the median of the true Λ, and its width is from their quartiles."),
        plots.spectrum(
            edges,
            {label: np.histogram(masses, edges)[0] / count for label, masses in spectra.items()},
            stacked=True,
            x_label="pπ⁻ mass (GeV)",
            y_label="Candidates per collision and MeV",
        ),
        plots.spectrum(
            near,
            {"true Λ": np.histogram(offsets, near)[0]},
            x_label="Mass less the table's (MeV)",
            y_label="Candidates",
        ),
    ]


def _cause_blocks(causes: Causes) -> list[Block]:
    names = list(causes.ghosts)
    return [
        Text(
            "Background per collision that passes the standard cuts. Each of a ghost's two tracks gives half of it to "
            "its own cause; physical background has one cause for both."
        ),
        Table(("Cause", "Ghosts", "Physical"), [(name, causes.ghosts[name], causes.physical[name]) for name in names]),
        plots.bars(
            names,
            {"ghosts": list(causes.ghosts.values()), "physical": list(causes.physical.values())},
            x_label="Candidates per collision",
        ),
    ]


def _vertex_blocks(guides: Figures, vertex_errors: Array, chi2_geo: Array) -> list[Block]:
    microns, chi2 = np.linspace(-200, 200, 81), np.linspace(0, 30, 61)
    return [
        figure_table(guides),
        Text("The reference for χ²prim is of the daughters of background K⁰s candidates; here all tracks are counted."),
        plots.spectrum(
            microns,
            {axis: np.histogram(1e4 * errors, microns)[0] for axis, errors in zip("xyz", vertex_errors.T, strict=True)},
            x_label="Fitted primary vertex less the true one (µm)",
            y_label="Collisions",
        ),
        plots.spectrum(
            chi2, {"true Λ": np.histogram(chi2_geo, chi2)[0]}, x_label="χ²geo", y_label="Candidates", log_y=True
        ),
    ]
