"""A run's report.html: how the stream went, then the experiment's own chapters."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Unpack

import numpy as np
from numpy.typing import NDArray

from flesim.consumers.selector.status import LAG_WORTH_TELLING_S, Summary, periods
from flesim.consumers.selector.timeline import Row
from flesim.consumers.store.reading import DAMAGED
from flesim.settings import RunSettings
from flesim.settings.schema import settings_toml
from flesim.views import plots
from flesim.views.blocks import Block, Cell, Chapter, KeyFigure, KeyFigures, Listing, Plot, Table, Text
from flesim.views.epoch_report import epochs_chapter
from flesim.views.page import write_report
from flesim.views.terminal import MOST_RATES, listed_rows, store_rows
from flesim.views.units import number, percent, si

ROLE_NAMES = {"produce": "Producers", "work": "Workers", "select": "Selector"}
BEAM_HZ = 1e7
"""CBM's highest interaction rate."""


def write_run_report(
    out: Path,
    name: str,
    settings: RunSettings,
    summary: Summary,
    timeline: Sequence[Row],
    of_experiment: Sequence[Chapter],
    partitions: Sequence[Summary] = (),
) -> Path:
    chapters = [
        _outcome(settings, summary, timeline),
        *([_partitions(partitions)] if partitions else []),
        *([epochs_chapter(epochs)] if len(epochs := summary.get("epochs", [])) > 1 else []),
        *of_experiment,
    ]
    if timeline and summary["collisions"]["processed"]:
        chapters += [_rates_and_latency(summary, timeline), _costs(settings, summary, timeline)]
    about = [summary["status"], settings.experiment, f"seed {settings.seed}", f"store {settings.store.mode}"]
    subtitle = " · ".join(about + ["replay"] * settings.replay.enabled)
    return write_report(
        out, f"Run {name.removeprefix('run-')}", [*chapters, settings_chapter(settings)], subtitle=subtitle
    )


def settings_chapter(settings: RunSettings) -> Chapter:
    return Chapter("Settings", [Listing("As a TOML file, to run again", settings_toml(settings))])


def tracking_note(settings: RunSettings) -> str:
    """To stand beside every count of cores."""
    if (level := getattr(settings, "level", "tracks")) != "tracks":
        return f"from {level}"
    cpu_s = settings.extra.cpu_per_track
    return f"with tracking imitated at {si(cpu_s, 's')} a track" if cpu_s else "without tracking"


def stages_covered(stage_s: Mapping[str, float]) -> list[str]:
    return [stage for stage, seconds in stage_s.items() if seconds > 0]


def stage_plot(stage_s: Mapping[str, float], collisions: int) -> Plot:
    stages = {stage: 1e6 * seconds / collisions for stage, seconds in stage_s.items() if seconds > 0}
    return plots.bars(
        list(stages), {"CPU": list(stages.values())}, x_label="CPU µs per collision", caption="A worker's stages."
    )


def _outcome(settings: RunSettings, summary: Summary, timeline: Sequence[Row]) -> Chapter:
    collisions, events, latency = summary["collisions"], summary["events"], summary["latency_s"]
    lost = collisions["dropped"] + collisions["quarantined"]
    figures = [
        KeyFigure("Collisions processed", number(collisions["processed"]), f"in {si(summary['elapsed_s'], 's')}"),
        *_rates(summary),
        KeyFigure(
            "Collisions lost", number(lost), _share(lost, collisions["offered"], "offered"), "bad" if lost else "good"
        ),
        KeyFigure(
            "Latency, p99", si(latency["p99"], "s"), f"p50 {si(latency['p50'], 's')}, max {si(latency['max'], 's')}"
        ),
        KeyFigure("Events kept", number(events["kept"]), _share(events["kept"], events["built"], "built")),
        *_on_disk(summary),
    ]
    fates = ("offered", "processed", "dropped", "quarantined")
    counts = Table(
        ["", *(fate.capitalize() for fate in fates)],
        [
            ["Collisions", *(collisions[fate] for fate in fates)],
            ["Slices", *(summary["slices"][fate] for fate in fates)],
        ],
        f"Slices redelivered: {summary['slices']['redelivered']:,}. Workers lost: {summary['workers_lost']:,}. "
        f"Digest of the decisions: {summary['digest']}.",
    )
    return Chapter("Outcome", [*_warnings(summary, timeline), KeyFigures(figures), counts, *_replay(settings, summary)])


def _on_disk(summary: Summary) -> Iterator[KeyFigure]:
    if "store" in summary:
        yield KeyFigure("On disk", si(summary["store"]["bytes"], "B"), listed_rows(summary["store"]["rows"]))


def _rates(summary: Summary) -> Iterator[KeyFigure]:
    if len(periods(summary)) > MOST_RATES:
        yield KeyFigure("Rate", si(summary["rate_hz"]["processed"], "Hz"), f"the mean of {len(periods(summary))} parts")
        return
    for number_of_part, part in enumerate(periods(summary), 1):
        requested, processed = part["rate_hz"]["requested"], si(part["rate_hz"]["processed"], "Hz")
        asked = f"{'max' if requested is None else si(requested, 'Hz')} requested"
        if len(periods(summary)) == 1:
            yield KeyFigure("Rate", processed, asked)
        else:
            yield KeyFigure(f"Rate, part {number_of_part}", processed, f"{asked}, for {si(part['elapsed_s'], 's')}")


def _warnings(summary: Summary, timeline: Sequence[Row]) -> Iterator[Text]:
    if summary["status"] == DAMAGED:
        yield Text(f"The run's folder is damaged: {summary['error']}", warning=True)
    if "Deleted" in (store := store_rows(summary)):
        yield Text(f"Deleted: {store['Deleted']}. Left: {store['On disk']}. The figures cover the whole run.")
    if summary["status"] == "failed":
        yield Text(f"The run failed: {summary['error']}", warning=True)
    if summary["unresolved_slices"]:
        yield Text(
            f"{summary['unresolved_slices']:,} slices have no outcome yet: --resume finishes them.", warning=True
        )
    if held_back := summary.get("held_back"):
        yield Text(f"{held_back:,} more collisions were due, and were never offered: block waits.", warning=True)
    if summary.get("outage_s", 0) > LAG_WORTH_TELLING_S:
        yield Text(f"A role was away for {si(summary['outage_s'], 's')}, which is in rate and latency.", warning=True)
    elif summary["rate_hz"]["requested"] is not None and summary["blocked_s"] > 0.01 * summary["elapsed_s"]:
        waited = si(summary["blocked_s"], "s")
        yield Text(f"Producers waited {waited} on a full buffer. A real beam would have been dropped.", warning=True)
    elif (lag_s := max((row["lag_s"] or 0 for row in timeline), default=0)) > LAG_WORTH_TELLING_S:
        behind = f"Producers fell {si(lag_s, 's')} behind their schedule with room in the buffer"
        yield Text(f"{behind}: the rate and the latency are their limit, not the workers'.", warning=True)


def _replay(settings: RunSettings, summary: Summary) -> Iterator[Text]:
    if settings.replay.enabled:
        distinct = number(summary["distinct_collisions"])
        yield Text(f"{distinct} distinct collisions were replayed. Errors and significances count each once.")


def _rates_and_latency(summary: Summary, timeline: Sequence[Row]) -> Chapter:
    def column(key: str) -> NDArray[np.float64]:
        return np.array([row[key] for row in timeline], float)

    seconds = column("elapsed_s")
    spans = np.diff(seconds, prepend=0)
    whole = spans > min(0.5, spans.max() / 2)  # the last row may cover too little to give a rate
    style: plots.Style = "joined" if len(seconds) < 40 else "line"
    names = {"offered": "Offered", "processed": "Processed", "dropped": "Dropped", "events_kept": "Events kept"}
    rates = [
        plots.Curve(name, seconds[whole], np.diff(column(key), prepend=0)[whole] / spans[whole] / 1e3, style=style)
        for key, name in names.items()
    ]
    latencies = [
        plots.Curve(name, seconds, 1e3 * column(f"latency_{name}_s"), style=style) for name in ("p50", "p99", "max")
    ]
    requested = np.array([part["rate_hz"]["requested"] for part in periods(summary)], float) / 1e3
    levels = {"requested": float(requested[0])} if len(requested) == 1 and requested[0] > 0 else {}
    if len(requested) > 1:
        edges = np.cumsum([0, *(part["elapsed_s"] for part in periods(summary))])
        steps = np.repeat(edges, 2)[1:-1], np.repeat(requested, 2)
        rates.append(plots.Curve("Requested", *steps, style="dashed", colour="grey"))
    since = "From a slice's scheduled send time to its acknowledgement, once it is on disk."
    blocks = [
        _against_time(rates, y_label="Rate, kHz", y_range=(0, None), levels=levels, caption="In wall-clock time."),
        _against_time(latencies, y_label="Latency, ms", log_y=True, caption=since),
    ]
    return Chapter("Rates and latency", blocks)


def _costs(settings: RunSettings, summary: Summary, timeline: Sequence[Row]) -> Chapter:
    processed, elapsed_s = summary["collisions"]["processed"], summary["elapsed_s"]
    fill = plots.Curve(
        "",
        [row["elapsed_s"] for row in timeline],
        [100 * row["buffer_fill"] for row in timeline],
        style="steps",
    )
    cpu: list[list[Cell]] = [
        [
            name,
            summary["cpu_s"][role],
            1e6 * summary["cpu_s"][role] / processed,
            BEAM_HZ * summary["cpu_s"][role] / processed,
        ]
        for role, name in ROLE_NAMES.items()
    ]
    data: list[list[Cell]] = [
        [name, si(size, "B"), si(size / processed, "B"), si(size / elapsed_s, "B/s")]
        for kind, name in (("offered", "Offered"), ("wire", "On the wire"), ("kept", "Kept"), ("stored", "Written"))
        for size in [summary["bytes"][kind]]
    ]
    fullest = f"The fullest producer's buffer, of {si(settings.overload.buffer, 'B')}."
    blocks: list[Block] = [
        stage_plot(summary["stage_s"], processed),
        _against_time([fill], y_label="Buffer fill, %", y_range=(0, 105), caption=fullest),
        Table(
            ["Role", "CPU seconds", "CPU µs per collision", f"Cores at 10 MHz, {tracking_note(settings)}"],
            cpu,
            f"The workers' stages are {', '.join(stages_covered(summary['stage_s']))}. "
            "Warm-up is excluded and idle time is not: flesim stress measures under full load.",
        ),
        Table(["Data", "In all", "Per collision", "Rate"], data, "The wire also carries overlaps, truth and padding."),
    ]
    return Chapter("Cost", blocks)


def _against_time(curves: Sequence[plots.Curve], **frame: Unpack[plots.Frame]) -> Plot:
    frame.update({"x_label": "Time, s", "x_range": (0, None)})
    return plots.curves(curves, **frame)


def _share(part: int, whole: int, of: str) -> str:
    return f"{percent(part / whole)} of those {of}" if whole else ""


def _partitions(partitions: Sequence[Summary]) -> Chapter:
    rows: list[list[Cell]] = [
        [
            index,
            summary["status"],
            *(summary["collisions"][fate] for fate in ("processed", "dropped")),
            si(summary["rate_hz"]["processed"], "Hz"),
            si(summary["latency_s"]["p99"], "s"),
            summary["workers_lost"],
        ]
        for index, summary in enumerate(partitions)
    ]
    columns = ["Partition", "Status", "Processed", "Dropped", "Rate", "Latency, p99", "Workers lost"]
    about = "In the plots over time, rates are the partitions' sum, and latency and buffer fill the worst one's."
    return Chapter("Partitions", [Table(columns, rows, about)])
