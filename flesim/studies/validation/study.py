"""Runs the stages of the validation and writes their report."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from flesim.analysis.targets import Figure
from flesim.config import changed, load_settings
from flesim.experiments.cbm import Cbm
from flesim.experiments.cbm.sample import collect
from flesim.experiments.cbm.settings import CbmSettings
from flesim.producers.cbm.detector import build_detector
from flesim.stream.data.truth import FATES
from flesim.stream.errors import BadInput
from flesim.stream.io.files import claim_folder
from flesim.studies.validation.calibration import calibrate
from flesim.studies.validation.detector import MOST_CENTRAL, MOST_MINIMUM_BIAS, measure_detector
from flesim.studies.validation.figures import Findings
from flesim.views import plots
from flesim.views.blocks import Block, Chapter, KeyFigure, KeyFigures, Table, Text
from flesim.views.page import write_report
from flesim.views.progress import progress
from flesim.views.units import percent, si

BEAM_RATES_HZ = (1e5, 1e6, 1e7)
MINIMUM_BIAS_PER_CENTRAL = 4
MOST_ASIDE = 1000
"""Central collisions for the Ξ peak, and for χ²geo without its cut."""
EXTRA_XI = 10.0


def validate(
    config: str | None,
    overrides: Sequence[str] | None,
    options: Mapping[str, object],
    collisions: int,
    out: Path | None,
) -> tuple[Path, list[Figure]]:
    """The user's settings give the detector, the field and the finder; each stage sets its own collisions and beam."""
    variant = _variants(config, overrides, options)
    central = variant({"simulation.centrality": "central", "simulation.beam.pile_up": False})
    with_xi = variant(
        {"simulation.centrality": "central", "simulation.beam.pile_up": False, "simulation.embedding.xi": EXTRA_XI}
    )
    minbias = {"simulation.centrality": "minbias", "simulation.beam.pile_up": True}
    beams = {rate: variant(minbias | {"simulation.beam.rate": rate}) for rate in BEAM_RATES_HZ}
    build_detector(central.simulation, central.magnet())  # refuses a useless field before the folder is made
    folder = claim_folder(out, "validate")

    aside, many = min(collisions, MOST_ASIDE), MINIMUM_BIAS_PER_CENTRAL * collisions
    for_detector = min(collisions, MOST_CENTRAL), min(many, MOST_MINIMUM_BIAS)
    total = 2 * collisions + 2 * aside + sum(for_detector) + len(beams) * many
    with progress("Validating", total, unit="collisions") as advance:
        parts = [
            calibrate(central, with_xi, (collisions, aside), advance),
            measure_detector(central, beams[BEAM_RATES_HZ[-1]], for_detector, advance),
            build_events(beams, many, advance),
        ]
    keyed = {key: figure for part in parts for key, figure in part.figures.items()}
    figures = list(keyed.values())
    results = {
        "central_collisions": collisions,
        "seed": central.seed,
        "figures": {key: _as_result(figure) for key, figure in keyed.items()},
        **{key: value for part in parts for key, value in part.results.items()},
        "settings": central.model_dump(mode="json", include={"level", "simulation", "field", "finder"}),
    }
    chapters = [_summary(figures), *(chapter for part in parts for chapter in part.chapters)]
    subtitle = f"Seed {central.seed}, from {central.level}, in {central.field}"
    return write_report(
        folder, "The CBM simulation beside its references", chapters, subtitle=subtitle, results=results
    ), figures


def _as_result(figure: Figure) -> dict[str, object]:
    named = {"label": figure.name, "value": figure.value, "reference": figure.bounds._asdict()}
    return named | {"error": figure.error, "required": figure.required, "met": figure.met}


def _variants(
    config: str | None, overrides: Sequence[str] | None, options: Mapping[str, object]
) -> Callable[[Mapping[str, object]], CbmSettings]:
    base = load_settings(config, overrides, options)
    if not isinstance(base, CbmSettings) or base.input is not None or any(base.simulation.embedding.values()):
        raise BadInput(
            "`validate` checks flesim's own CBM collisions: it takes no other experiment, input or embedding"
        )
    fixed = {
        "simulation.truth": True,
        "simulation.slice_length": None,
        "finder.cuts": "relaxed",
        "finder.highest_mass": 1.2,
    }
    return lambda changes: changed(base, {**fixed, **changes})


def _summary(figures: Sequence[Figure]) -> Chapter:
    def tally(label: str, required: bool) -> KeyFigure:
        met = [figure.met for figure in figures if figure.required == required]
        return KeyFigure(
            label, f"{sum(met)} of {len(met)}", verdict="good" if all(met) else "bad" if required else None
        )

    missed = [figure.name for figure in figures if not figure.met]
    notes = [Text(f"Different from the reference: {'; '.join(missed)}.")] if missed else []
    return Chapter(
        "Summary", [KeyFigures([tally("Calibration targets met", True), tally("Detector figures met", False)]), *notes]
    )


def build_events(beams: Mapping[float, CbmSettings], collisions: int, advance: Callable[[int], None]) -> Findings:
    """`beams` has the settings by beam rate."""
    shares = {}
    for rate, settings in beams.items():
        chain = Cbm(settings).chain(names={"lambda": None})
        sample = collect(settings, collisions, chain, columns=("truth",), advance=advance)
        shares[si(rate, "Hz")] = {fate: sample.collision_fates[fate] / collisions for fate in FATES}
    blocks: list[Block] = [
        Text(
            f"The same {collisions:,} minimum-bias collisions at each beam rate. A collision is missed if it left no "
            "track or none of its event's vertices is its own; split if a tenth of its tracks went to other events; "
            "and merged if it shares its event with another, though its own vertex was found."
        ),
        Table(("Beam rate", *FATES), [(rate, *map(percent, row.values())) for rate, row in shares.items()]),
        plots.bars(FATES, {rate: list(row.values()) for rate, row in shares.items()}, x_label="Share of collisions"),
    ]
    return Findings({}, [Chapter("Event building", blocks)], {"collision_fates": shares})
