"""The Physics dashboard: what the selection gains over the standard cuts, and what each line costs."""

from flesim.analysis.peaks import rotation_weights
from flesim.consumers.cbm.tallies import WINDOW_TALLIES
from flesim.monitoring.panels import Panel, bars, figure, history, matrix, spectrum

CHANNEL = 'channel="$channel"'
PURITY = "selection:flesim_signal_to_background:ratio"
SIGNIFICANCE = f"selection:flesim_significance:ratio{{{CHANNEL}}}"
PER_BEAM_SECOND = "/ on () group_left () (sum(flesim_beam_seconds_total) > 0)"


def rows() -> dict[str, list[Panel]]:
    return {"Since the start of the run": _figures(), "Signal and background": _signal(), "Lines": _lines()}


def _model_over_cuts(metric: str) -> str:
    return f'sum({metric}{{{CHANNEL},selection="model"}}) / (sum({metric}{{{CHANNEL},selection="cuts"}}) > 0)'


def _figures() -> list[Panel]:
    return [
        figure(
            "S/B",
            "Truth-matched signal over all other accepted candidates in the peak (±3 MeV for Λ).",
            {"{{selection}}": f"{PURITY}{{{CHANNEL}}}"},
            "short",
            width=7,
        ),
        figure("Gain", "The model's S/B over the standard cuts'.", {"gain": _model_over_cuts(PURITY)}, "suffix:×"),
        figure(
            "Signal kept",
            "The model's signal over the standard cuts'.",
            {"signal": _model_over_cuts("selection:flesim_signal:sum")},
            "percentunit",
            width=6,
        ),
        figure(
            "Significance",
            "S/√(S+B). A replayed collision counts once.",
            {"{{selection}}": SIGNIFICANCE},
            "short",
            width=7,
        ),
    ]


def _window(pairs: str, window: str) -> str:
    return f'sum by (selection) (flesim_{WINDOW_TALLIES[pairs]}_total{{{CHANNEL},window="{window}"}})'


def _signal() -> list[Panel]:
    masses = "sum by (mass_gev, selection) (flesim_${{channel}}_mass_candidates_total{})"
    by_rotation = " + ".join(f"{weight:.6g} * {_window(*key)}" for key, weight in rotation_weights(blind=False).items())
    purities = {
        "{{selection}}": f"{PURITY}{{{CHANNEL}}}",
        "{{selection}}, from rotated pairs": f"{_window('real', 'peak')} / ({by_rotation} > 0) - 1",
    }
    efficiency = (
        f'sum by (stage) (flesim_decays_total{{{CHANNEL},stage!~"all|in_acceptance"}}) / on () group_left () '
        f'(sum(flesim_decays_total{{{CHANNEL},stage="in_acceptance"}}) > 0)'
    )
    background = (
        f'1000 * sum by (selection, truth) (flesim_peak_candidates_total{{{CHANNEL},truth!="signal"}}) '
        "/ on () group_left () (sum(flesim_collisions_distinct_total) > 0)"
    )
    return [
        spectrum(
            "Mass spectrum",
            "Candidates a bin, after the standard cuts and after the model.",
            masses.format('{selection!="found"}'),
            "mass_gev",
            "selection",
        ),
        spectrum(
            "Mass spectrum, logarithmic",
            "With every candidate found, before any selection.",
            masses.format("") + " > 0",
            "mass_gev",
            "selection",
            log=True,
        ),
        history(
            "Running S/B",
            "Since the start. Pairs with one daughter rotated give the background without truth, behind any model.",
            purities,
            "short",
            log=True,
        ),
        history("Running significance", "A replayed collision counts once.", {"{{selection}}": SIGNIFICANCE}, "short"),
        history("Efficiency", "Of the decays in the acceptance.", {"{{stage}}": efficiency}, "percentunit"),
        history(
            "Ghosts and physical background",
            "In the peak, for every 1,000 collisions.",
            {"{{selection}}: {{truth}}": background},
            "short",
            log=True,
        ),
    ]


def line_rates() -> Panel:
    kept = {"{{line}}": "sum by (line) (rate(flesim_line_kept_events_total[30s]))"}
    return history("Rate of each line", "Events kept a second of wall-clock time.", kept, "hertz")


def _lines() -> list[Panel]:
    events = 'sum by (line) (flesim_line_events_total{{count="{}"}})'.format
    candidates = "sum by (line) (flesim_line_candidates_total{{{}}})".format
    decays = 'sum by (line) (flesim_line_decays_total{{stage="{}"}})'.format
    overlaps = (
        f"sum by (line, other) (flesim_line_overlap_events_total) / on (line) group_left () ({events('inclusive')} > 0)"
    )
    return [
        line_rates(),
        matrix(
            "Overlaps", "Of a row's events, the share that a column keeps.", overlaps, "line", "other", "percentunit"
        ),
        bars(
            "Inclusive rate at the beam",
            "Events that the line keeps, in a second of beam time.",
            {"{{line}}": f"{events('inclusive')} {PER_BEAM_SECOND}"},
            "hertz",
            width=8,
        ),
        bars(
            "Exclusive rate at the beam",
            "Events that only this line keeps, in a second of beam time.",
            {"{{line}}": f"{events('exclusive')} {PER_BEAM_SECOND}"},
            "hertz",
            width=8,
        ),
        bars(
            "Bandwidth at the beam",
            "What the line asks to store, in a second of beam time.",
            {"{{line}}": f"sum by (line) (flesim_line_bytes_total) {PER_BEAM_SECOND}"},
            "Bps",
            width=8,
        ),
        bars(
            "Efficiency of each line",
            "Of the true decays that the finder found, the share that pass, before the prescale.",
            {"{{line}}": f"{decays('passed')} / ({decays('found')} > 0)"},
            "percentunit",
        ),
        bars(
            "S/B of each line",
            "Its candidates in the peak. A line with no background yet is left out.",
            {"{{line}}": "{} / ({} > 0)".format(candidates('truth="signal"'), candidates('truth!="signal"'))},
            "short",
        ),
    ]
