"""What the finder's cuts make of central collisions, with no PID and no model, beside the Λ paper's counts."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flesim.analysis.targets import Bounds, Figure, about, between
from flesim.analysis.values import core_width, mean, quantile
from flesim.consumers.cbm.chain import Chain
from flesim.consumers.cbm.decays.finder import Finder
from flesim.consumers.cbm.scoring import Scoring
from flesim.consumers.cbm.settings import CUTS
from flesim.experiments.cbm.models import make_chain
from flesim.experiments.cbm.sample import collect, examine
from flesim.experiments.cbm.settings import CbmSettings
from flesim.stream.data.channels import CHANNELS
from flesim.stream.data.columns import Array, Columns, columns_of, joined
from flesim.stream.data.truth import GHOST, LABELS, PHYSICAL, SIGNAL, Origin
from flesim.studies.validation.figures import Figures, Findings, figure_table, guide
from flesim.views import plots
from flesim.views.blocks import Block, Chapter, Table, Text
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


@dataclass(frozen=True)
class _CentralSample:
    lambdas: Columns
    kshort_masses: Array
    vertex_errors: Array
    """By collision and axis."""
    secondary_share: float


def calibrate(central: CbmSettings, with_xi: CbmSettings, collisions: tuple[int, int], advance: Advance) -> Findings:
    """`collisions` has the number for the calibration, and that for each of the two side measurements."""
    seen = _central_sample(central, collisions[0], advance)
    lambdas, count = seen.lambdas, collisions[0]
    standard = {name: column[lambdas["standard"]] for name, column in lambdas.items()}
    offsets = 1e3 * (standard["mass"][standard["truth"] == SIGNAL] - CHANNELS["lambda"].mass)

    def rate(name: str, rows: Array, reference: Bounds) -> Figure:
        return Figure(name, len(rows) / count, reference, np.sqrt(len(rows)) / count)

    def of(label: int) -> Array:
        return np.flatnonzero(standard["truth"] == label)

    targets = {
        "true_lambdas": rate("True Λ per collision (the paper: 3.96)", of(SIGNAL), between(3.2, 4.8)),
        "ghosts": rate("Ghosts per collision (13.0)", of(GHOST), between(11, 15)),
        "physical": rate("Physical background per collision (0.76)", of(PHYSICAL), between(0.4, 1.5)),
        "relaxed": rate("Candidates per collision with the relaxed cuts (48)", lambdas["mass"], between(35, 65)),
        "peak_offset": Figure("Λ peak less the table mass (MeV)", quantile(offsets, 0.5), between(-0.2, 0.2)),
        "peak_width": Figure("Λ peak width (MeV)", core_width(offsets), between(1.2, 1.8)),
    }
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
        Chapter("Calibration", _calibration_blocks(targets, standard, offsets, count)),
        Chapter("Background by cause", _cause_blocks(causes)),
        Chapter("Vertices", _vertex_blocks(guides, seen.vertex_errors, chi2_geo)),
    ]
    return Findings(targets | guides, chapters, {"background": causes._asdict()})


def _central_sample(settings: CbmSettings, collisions: int, advance: Advance) -> _CentralSample:
    chain = make_chain(settings.finder, settings.magnet(), {"lambda": None, "kshort": None})
    lambdas, pieces = [], defaultdict[str, list[Array]](list)
    for part in examine(settings, collisions, chain):
        found, labels, truth = part.found, part.truth.labels, columns_of(part.time_slice.truth["tracks"])
        pairs, kshorts = found.candidates["lambda"], found.candidates["kshort"]
        lambdas.append(
            {"mass": pairs["mass"].copy(), "standard": pairs["standard"].copy(), "truth": labels["lambda"]}
            | {f"origin_{side}": truth["origin"][pairs[f"track_{side}"]] for side in ("pos", "neg")}
        )
        pieces["kshorts"].append(kshorts["mass"][kshorts["standard"] & (labels["kshort"] == SIGNAL)])
        offsets = part.found.events.offsets
        pieces["secondary"].append(found.track_chi2_prim[offsets[0] : offsets[-1]] > SECONDARY_CHI2)
        # A few stray tracks can make an event of their own, which is not the collision's vertex.
        events = np.flatnonzero(found.vertex_count > 0)
        owners, true = truth["collision"][offsets[events]], columns_of(part.time_slice.truth["collisions"])
        whole = 2 * np.diff(offsets)[events] > true["tracks"][owners]
        pieces["vertices"].append(
            (found.vertices[events, 0, :3] - np.column_stack([true[axis][owners] for axis in "xyz"]))[whole]
        )
        advance(part.time_slice.collisions)
    kshort_masses, secondary, vertex_errors = (
        np.concatenate(pieces[name]) for name in ("kshorts", "secondary", "vertices")
    )
    return _CentralSample(joined(lambdas), kshort_masses, vertex_errors, mean(secondary))


def _xi_masses(with_xi: CbmSettings, collisions: int, advance: Advance) -> Array:
    chain = make_chain(with_xi.finder, with_xi.magnet(), {"lambda": None, "xi": None})
    xi = collect(with_xi, collisions, chain, columns=("mass", "truth"), advance=advance).candidates["xi"]
    return np.asarray(xi["mass"][xi["truth"] == SIGNAL])


def _true_chi2_geo(settings: CbmSettings, collisions: int, advance: Advance) -> Iterator[Array]:
    """Of true Λ that pass the other standard cuts."""
    unfiltered = settings.finder.model_copy(update={"prefilter": False})
    finder = Finder(unfiltered, settings.magnet(), cuts=CUTS["standard"]._replace(chi2_geo=1e6))
    for part in examine(settings, collisions, Chain(finder, Scoring(finder, {}))):
        yield part.found.candidates["lambda"]["chi2_geo"][part.truth.labels["lambda"] == SIGNAL]
        advance(part.time_slice.collisions)


def _calibration_blocks(targets: Figures, standard: Mapping[str, Array], offsets: Array, count: int) -> list[Block]:
    edges, near = np.linspace(1.07, 1.2, 131), np.linspace(-10, 10, 81)
    spectra = {LABELS[label]: standard["mass"][standard["truth"] == label] for label in (GHOST, PHYSICAL, SIGNAL)}
    return [
        Text(f"{count:,} central collisions, the standard cuts, no PID and no model. Candidates count up to 1.2 GeV."),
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
        Text(
            "The reference for χ²prim is of the daughters of background K⁰s candidates; here all tracks are counted. "
            "Real secondaries make up about the reference alone, and primaries with a neighbour's hits the rest. "
            "Without those, the ghosts, the momentum tail and χ²geo all miss their references."
        ),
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
