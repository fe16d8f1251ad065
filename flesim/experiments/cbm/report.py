"""CBM's chapters of a run's report: each channel's peak and efficiency, the menu, and event building."""

from collections.abc import Sequence
from typing import Any

from flesim.analysis.values import Measured
from flesim.consumers.cbm.tallies import COMPARED, DENOMINATORS, SELECTIONS, class_title
from flesim.experiments.cbm.figures import METHODS, CbmFigures, shown
from flesim.stream.data.channels import CHANNELS, ROTATED_BINS, bin_width, mass_edges, peak_half_width
from flesim.stream.data.truth import FATES, LABELS
from flesim.views import plots
from flesim.views.blocks import Block, Cell, Chapter, KeyFigure, KeyFigures, Plot, Table, Text
from flesim.views.menu_report import menu_chapter
from flesim.views.units import percent

SELECTION_NAMES = {"found": "All found", "cuts": "Standard cuts", "model": "Model"}
DENOMINATOR_NAMES = {"all": "All decays (4π)", "in_acceptance": "In the acceptance", "reconstructed": "Reconstructed"}


def chapters(figures: CbmFigures, display: Sequence[Block] = ()) -> list[Chapter]:
    """`display` pictures an event, where there are hits to show."""
    tracking = [_tracking(found, display)] if (found := figures.tracking()) else []
    channels = [_channel(figures, channel) for channel in figures.counted.channels]
    return [*channels, _menu(figures), *tracking, _input(figures)]


def _tracking(found: dict[str, Any], display: Sequence[Block]) -> Chapter:
    shares = {
        "ghosts": ("Ghost tracks, %", "under 70% of their hits are one particle's"),
        "clones": ("Clones, %", "of the reconstructable particles"),
        "fake_hits": ("Fake hits, %", "where two particles' strips cross"),
        "with_tof": ("Tracks with a time of flight, %", ""),
        "tof_mismatched": ("Of those, mismatched, %", "the wall hit is not the track's"),
    }
    key_figures = [
        KeyFigure(label, shown(found[key], 100), note) for key, (label, note) in shares.items() if key in found
    ]
    if digis := found.get("digis_per_collision"):
        key_figures.insert(0, KeyFigure("Digis a collision", f"{digis:,.0f}", "with the noise"))
    blocks: list[Block] = [KeyFigures(key_figures), *display]
    if hits := found["hits_per_collision"]:
        stations = [f"Station {station}" for station in range(1, len(hits) + 1)]
        blocks.append(
            plots.bars(stations, {"hits": hits}, x_label="Hits a collision", caption="Occupancy, with fakes.")
        )
    if "efficiency" in found:
        rows: list[list[Cell]] = [[class_title(kind), shown(share, 100)] for kind, share in found["efficiency"].items()]
        caption = "Of the particles with hits in four consecutive stations and over 0.1 GeV/c. Fast is over 1 GeV/c."
        blocks.append(Table(["Particles", "Found, %"], rows, caption))
    if lost := {fate: count for fate, count in found.get("digis", {}).items() if count and fate != "used"}:
        blocks.append(Text(f"Digis left out: {', '.join(f'{n:,} {fate}' for fate, n in lost.items())}.", warning=True))
    return Chapter("Hits and tracks", blocks)


def _channel(figures: CbmFigures, channel: str) -> Chapter:
    window = f"±{1e3 * peak_half_width(channel):g} MeV"
    peaks = {"standard cuts": figures.best_peak(channel, "cuts"), "model": figures.best_peak(channel, "model")}
    key_figures = [
        *(
            KeyFigure(f"S/B, {name}", shown(peak.signal_to_background), f"{window}, {METHODS[peak.method]}")
            for name, peak in peaks.items()
            if peak
        ),
        KeyFigure("Gain in S/B", shown(figures.gain(channel)), "on the same events"),
        KeyFigure("Signal, model over cuts", percent(figures.signal_kept(channel))),
    ]
    blocks: list[Block] = [KeyFigures(key_figures), *_spectra(figures, channel), _peak_table(figures, channel, window)]
    if "decays" in figures.totals:
        rows: list[list[Cell]] = [
            [
                DENOMINATOR_NAMES[whole],
                figures.totals.get("decays", channel, whole).amount,
                *(shown(figures.efficiency(channel, selection, whole), 100) for selection in SELECTIONS),
            ]
            for whole in DENOMINATORS
        ]
        headings = ["Denominator", "Decays", *(f"{SELECTION_NAMES[selection]}, %" for selection in SELECTIONS)]
        blocks.append(Table(headings, rows, "Efficiency, at any mass. The denominators go by the final daughters."))
    return Chapter(f"{CHANNELS[channel].symbol} candidates", blocks)


def _spectra(figures: CbmFigures, channel: str) -> list[Plot]:
    mass, half = CHANNELS[channel].mass, peak_half_width(channel)
    counts = dict(zip(SELECTIONS, figures.totals.values(f"{channel}_mass_candidates"), strict=True))
    rotated = []
    if (tally := f"{channel}_rotated_mass_candidates") in figures.totals:
        centres = mass_edges(channel)[:-1][ROTATED_BINS] + bin_width(channel) / 2
        rotated = [
            plots.Curve(f"{SELECTION_NAMES[selection]}, rotated", centres, values, style="points", colour=colour)
            for selection, values, colour in zip(COMPARED, figures.totals.values(tally), plots.COLOURS, strict=False)
        ]
    return [
        plots.spectrum(
            mass_edges(channel),
            {SELECTION_NAMES[selection]: counts[selection] for selection in selections},
            window=(mass - half, mass + half),
            overlays=rotated if log_y else (),
            x_label="Mass, GeV",
            y_label=f"Candidates per {1e3 * bin_width(channel):g} MeV",
            log_y=log_y and bool(counts["found"].any()),
            caption=caption,
        )
        for selections, log_y, caption in [
            (COMPARED, False, "The standard cuts and the model, on the same events. The peak window is shaded."),
            ((*COMPARED, "found"), True, "With all that reaches the model. Rotated pairs show the ghosts alone."),
        ]
    ]


def _peak_table(figures: CbmFigures, channel: str, window: str) -> Table:
    headings = ["Selection", "Without truth", "Signal", "S/B"]
    if channel in figures.counted.labelled:
        headings += ["True signal", "Physical", "Ghosts", "True S/B"]
    rows: list[list[Cell]] = []
    for selection in COMPARED:
        estimate, peak = figures.estimated_peak(channel, selection), figures.peak(channel, selection)
        row: list[Cell] = [SELECTION_NAMES[selection], None, None, None]
        if estimate is not None:
            row[1:] = METHODS[estimate.method], shown(estimate.signal), shown(estimate.signal_to_background)
        if peak is not None:
            row += [figures.totals.get("peak_candidates", channel, selection, truth).amount for truth in LABELS]
            row += [shown(peak.signal_to_background)]
        best = peak or estimate
        significance = best.significance if best else None
        rows.append([*row, significance and significance.value])
    caption = (
        f"Within {window} of the table mass. Without truth, the background is estimated from the sidebands or from "
        "pairs with one daughter rotated, whichever is the more precise. Its error then enters the significance."
    )
    return Table([*headings, "Significance"], rows, caption)


def _menu(figures: CbmFigures) -> Chapter:
    peaks = {name: peak for name in figures.counted.labelled_lines if (peak := figures.line_peak(name))}
    more = {
        "Efficiency, %": {name: shown(figures.line_efficiency(name), 100) for name in peaks},
        "S/B": {name: shown(peak.signal_to_background) for name, peak in peaks.items()},
    }
    chapter = menu_chapter(figures.counted.menu, figures.totals, figures.beam_seconds, more if peaks else None)
    totals = figures.totals
    kept = totals.get("menu_events", "kept").out_of(totals.get("menu_events", "offered"))
    key_figures = [
        KeyFigure("Reduction in bytes", shown(figures.reduction), "uncompressed, without truth or overlaps"),
        KeyFigure("Events kept, %", shown(kept, 100)),
    ]
    if figures.beam_seconds:
        output = totals.get("menu_bytes", "kept").times(1e-6 / figures.beam_seconds)
        key_figures.append(KeyFigure("Output, MB/s", shown(output), "at the beam rate"))
    blocks: list[Block] = [KeyFigures(key_figures), *chapter.blocks]
    if peaks:
        blocks.append(Text("A line's efficiency is before its prescale, and of the true decays that the finder found."))
    if figures.counted.weighting.weighted:
        blocks.append(Text("Signals were embedded. Every figure but Kept is weighted back to the real beam."))
    return Chapter(chapter.title, blocks)


def _input(figures: CbmFigures) -> Chapter:
    totals = figures.totals
    skipped, oversized = totals.get("tracks_skipped").amount, totals.get("events_oversized").amount
    key_figures = [
        KeyFigure("Tracks", f"{totals.get('tracks').amount:,}"),
        KeyFigure("Tracks skipped", f"{skipped:,}", "a NaN or an impossible covariance", "bad" if skipped else None),
        KeyFigure("Events past a limit", f"{oversized:,}", "kept, but not searched", "bad" if oversized else None),
    ]
    blocks: list[Block] = [KeyFigures(key_figures)]
    if "collision_fates" in totals:
        meanings = (
            "has an event to itself",
            "shares its event with another collision, and has a vertex of its own",
            "has over a tenth of its tracks in other events",
            "left no track, or its vertex was not found",
        )
        every: Measured = totals.get("collision_fates")
        rows: list[list[Cell]] = []
        for fate, meaning in zip(FATES, meanings, strict=True):
            figure = totals.get("collision_fates", fate)
            rows.append([fate, meaning, figure.amount, shown(figure.out_of(every), 100)])
        blocks.append(Table(["Fate", "The collision", "Collisions", "%"], rows))
    return Chapter("Event building", blocks)
