"""A stress test's report.html and stress.json."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from flesim.studies.stress.study import SATURATED, Stress
from flesim.studies.stress.trial import GROWING
from flesim.views import plots
from flesim.views.blocks import Block, Cell, Chapter, KeyFigure, KeyFigures, Table, Text
from flesim.views.page import write_report
from flesim.views.run_report import ROLE_NAMES, settings_chapter, stage_plot
from flesim.views.units import number, percent, si

Results = dict[str, Any]

MARK = "More busy processes than cores"


def write_stress(stress: Stress, results: Results, out: Path) -> Path:
    settings = stress.settings
    chapters = [
        _verdict(results),
        _latency(results),
        _scaling(results),
        _farm(stress, results),
        _spills(stress, results),
        settings_chapter(settings),
    ]
    subtitle = (
        f"{settings.experiment} · workers: {settings.workers} · producers: {settings.producers} · "
        f"cores: {stress.cores} · {settings.device} · store {settings.store.mode}"
    )
    return write_report(out, "Stress test", chapters, subtitle=subtitle, results=results, results_name="stress.json")


def limit_text(results: Results) -> str:
    workers = f"The workers alone would take about {si(results['workers_limit_hz'], 'Hz')}."
    return {
        "work": "The workers are the limit.",
        "produce": f"The producers are the limit, not the workers: add some with --producers. {workers}",
        "select": f"The selector is the limit, not the workers: store less, or use partitions. {workers}",
        None: f"No role was saturated: they wait for the disk, the network or a core. {workers}",
    }[results["limiting_role"]]


def farm_text(results: Results) -> str:
    cover, network = results["cores_cover"], si(results["bytes_per_s_for_10mhz"]["wire"], "B/s")
    cores = f"{results['cores_for_10mhz']:,} worker cores {cover['tracking']}"
    return f"10 MHz takes {cores}, and {network} {_carried(results)}. The stages are {', '.join(cover['stages'])}."


def stages_table(results: Results) -> Table:
    seconds, cores = results["stage_s_per_collision"], results["cores_for_10mhz_by_stage"]
    rows: list[list[Cell]] = [
        [stage, si(seconds[stage], "s"), round(count, 1 if count < 100 else None)] for stage, count in cores.items()
    ]
    return Table(["A worker's stage", "CPU per collision", "Cores for 10 MHz"], rows)


def omissions(results: Results) -> list[str]:
    lacking = results["not_included"]
    return [f"A real FLES also has what these figures lack: {'; '.join(lacking)}."] if lacking else []


def _carried(results: Results) -> str:
    if results["level"] != "tracks":
        return f"of {results['level']} and wall hits"
    size = results["bytes_per_collision"]
    return "of tracks and imitated raw data" if size["wire"] > size["offered"] else "of tracks, without raw data"


def caveats(results: Results) -> Iterator[str]:
    if results["oversubscribed"]:
        yield f"{MARK}: the sustained rate is this machine's, not the processes'."
    if results["worker_cpu_share"] < SATURATED and results["device"] == "cpu":
        share = percent(results["worker_cpu_share"])
        yield f"Workers had a core for only {share} of their busy time: other work, or a CPU quota, lowers the rate."


def _verdict(results: Results) -> Chapter:
    figures = [
        KeyFigure("Sustained", si(results["sustained_hz"], "Hz"), f"{si(results['unpaced_hz'], 'Hz')} unpaced"),
        KeyFigure("Limiting role", ROLE_NAMES.get(results["limiting_role"], "None")),
        KeyFigure("Worker cores for 10 MHz", number(results["cores_for_10mhz"]), results["cores_cover"]["tracking"]),
        KeyFigure("Network for 10 MHz", si(8 * results["bytes_per_s_for_10mhz"]["wire"], "bit/s"), _carried(results)),
    ]
    if results["target_hz"] is not None:
        met = results["target_met"]
        figures.insert(
            1, KeyFigure("Target", si(results["target_hz"], "Hz"), *(("met", "good") if met else ("missed", "bad")))
        )
    blocks: list[Block] = [KeyFigures(figures), Text(limit_text(results), warning=results["limiting_role"] != "work")]
    blocks += [Text(caveat, warning=True) for caveat in caveats(results)]
    if not results["sustained_hz"]:
        blocks.append(Text("No rate that was tried held. Costs are those of an unpaced trial.", warning=True))
    rule = (
        f"A rate is sustained when, for {si(results['trial_s'], 's')}, nothing is dropped, the median latency grows by "
        f"no more than {si(GROWING, 's')} a second, and its 99th percentile is within "
        f"{si(results['latency_limit_s'], 's')}."
    )
    return Chapter("Result", [*blocks, Text(rule)])


def _latency(results: Results) -> Chapter:
    points = results["points"]
    khz = [point["requested_hz"] / 1e3 for point in points]
    quantiles = ("p50", "p99", "max")
    marks = {"sustained": results["sustained_hz"] / 1e3} if results["sustained_hz"] else {}
    rows: list[list[Cell]] = [
        [
            si(point["requested_hz"], "Hz"),
            si(point["processed_hz"], "Hz"),
            point["dropped"],
            *(si(point["latency_s"][name], "s") for name in quantiles),
            point["sustained"],
            ", ".join(filter(None, [point["fault"], MARK.lower() * point["oversubscribed"]])),
        ]
        for point in points
    ]
    latencies = [
        plots.Curve(name, khz, [1e3 * point["latency_s"][name] for point in points], style="joined")
        for name in quantiles
    ]
    loads = [
        plots.Curve(name, khz, [100 * point["loads"][role] for point in points], style="joined")
        for role, name in ROLE_NAMES.items()
    ]
    blocks: list[Block] = [
        plots.curves(
            latencies,
            x_label="Load, kHz",
            y_label="Latency, ms",
            x_range=(0, None),
            log_y=True,
            marks=marks,
            levels={"limit": 1e3 * results["latency_limit_s"]},
            caption="From a slice's scheduled send time to its acknowledgement.",
        ),
        plots.curves(
            loads,
            x_label="Load, kHz",
            y_label="Busy, % of the time",
            x_range=(0, None),
            y_range=(0, None),
            marks=marks,
            caption="The mean over each role's processes.",
        ),
        Table(["Load", "Processed", "Dropped", *quantiles, "Sustained", "Note"], rows),
    ]
    return Chapter("Latency against load", blocks)


def _scaling(results: Results) -> Chapter:
    points = results["scaling"]
    one_hz = points[0]["processed_hz"]
    rows: list[list[Cell]] = [
        [
            point["workers"],
            si(point["processed_hz"], "Hz"),
            percent(point["processed_hz"] / point["workers"] / one_hz),
            si(point["worker_cpu_s_per_collision"], "s"),
            *(percent(point["loads"][role]) for role in ROLE_NAMES),
            MARK.lower() * point["oversubscribed"],
        ]
        for point in points
    ]
    columns = [
        "Workers",
        "Rate",
        "Of linear",
        "CPU per collision",
        *(f"{name} busy" for name in ROLE_NAMES.values()),
        "Note",
    ]
    blocks: list[Block] = [Table(columns, rows, f"Unpaced, on {results['machine']['cores']} cores.")]
    if len(points) > 1:
        groups = {"Measured": points, MARK: [point for point in points if point["oversubscribed"]]}
        curves = [
            plots.Curve(name, [p["workers"] for p in group], [p["processed_hz"] / 1e3 for p in group], style="points")
            for name, group in groups.items()
            if group
        ]
        most = points[-1]["workers"]
        curves.append(plots.Curve("Linear", [0, most], [0, most * one_hz / 1e3], style="dashed", colour="grey"))
        blocks.insert(0, plots.curves(curves, x_label="Workers", y_label="Rate, kHz"))
    return Chapter("Scaling with workers", blocks)


def _farm(stress: Stress, results: Results) -> Chapter:
    summary = stress.measured.summary
    cores: list[list[Cell]] = [
        [name, si(results["cpu_s_per_collision"][role], "s"), results["cores_for_10mhz_by_role"][role]]
        for role, name in ROLE_NAMES.items()
    ]
    data: list[list[Cell]] = [
        [name, si(results["bytes_per_collision"][kind], "B"), si(rate, "B/s"), si(8 * rate, "bit/s")]
        for kind, name in (("wire", "Producers to workers"), ("stored", "Workers to disk"))
        for rate in [results["bytes_per_s_for_10mhz"][kind]]
    ]
    blocks: list[Block] = [
        stage_plot(summary["stage_s"], summary["collisions"]["processed"]),
        stages_table(results),
        Table(
            ["Role", "CPU per collision", f"Cores for 10 MHz, {results['cores_cover']['tracking']}"],
            cores,
            f"The workers' stages are {', '.join(results['cores_cover']['stages'])}.",
        ),
        Table(["Data", "Per collision", "At 10 MHz", "In bits"], data),
        Text(" ".join(results["assumptions"])),
        *map(Text, omissions(results)),
    ]
    return Chapter("The farm for 10 MHz", blocks)


def _spills(stress: Stress, results: Results) -> Chapter:
    load = stress.settings.load
    rows: list[list[Cell]] = [
        [percent(row["load"]), si(row["wait_s"], "s"), si(row["bytes"], "B"), si(row["bytes_for_10mhz"], "B")]
        for row in results["spill_buffers"]
    ]
    about = (
        f"Calculated for a spill every {si(load.spill_period, 's')} (load.spill_period) with a duty cycle of "
        f"{percent(load.duty_cycle)} (load.duty_cycle). The buffers, summed over producers, hold what arrives in a "
        "spill less what is processed meanwhile. Slices in flight come on top."
    )
    columns = ["Mean rate over capacity", "Longest wait", "Buffer on this machine", "For 10 MHz within the spill"]
    return Chapter("The buffer for a spill's peak", [Text(about), Table(columns, rows)])
