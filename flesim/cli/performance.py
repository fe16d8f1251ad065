"""The commands that time this machine: stress and bench."""

import random
from typing import Annotated, Any

import typer

from flesim.cli import options

app = typer.Typer()


@app.command()
def stress(
    config: options.Config = None,
    out: options.OutDir = None,
    target: Annotated[
        str | None,
        typer.Option("--target", metavar="RATE", help="Exit with 1 unless this is sustained, such as 20kHz."),
    ] = None,
    latency_limit: Annotated[
        str, typer.Option("--latency-limit", metavar="T", help="For the 99th percentile of latency.")
    ] = "500ms",
    trial: Annotated[str, typer.Option("--trial", metavar="T", help="How long each load is offered.")] = "5s",
    workers: Annotated[
        int | None,
        typer.Option("--workers", metavar="N", help="By default, as many as leave cores for the other roles."),
    ] = None,
    producers: Annotated[
        int | None, typer.Option("--producers", metavar="N", help="By default, one for every 8 cores.")
    ] = None,
    store: Annotated[
        str | None, typer.Option("--store", metavar="events|candidates|none", help="What the selector writes.")
    ] = None,
    device: options.Device = None,
    level: options.Level = None,
    model: options.Model = None,
    seed: options.Seed = None,
    input: options.Input = None,
    field_tesla: options.FieldTesla = None,
    field_map: options.FieldMap = None,
    overrides: options.Set = None,
) -> None:
    """Find the highest rate that this machine sustains, and size the farm for 10 MHz.

    Runs short streams of replayed collisions at several loads. A load is sustained with no drop, no growing backlog
    and latency within the limit. Writes stress.json and report.html, in a minute or two.
    """
    from flesim.config import load_settings, validated
    from flesim.experiments import experiment_for
    from flesim.stream.errors import FlesimError
    from flesim.stream.io.files import claim_folder
    from flesim.studies.stress.report import MARK, caveats, farm_text, limit_text, omissions, stages_table, write_stress
    from flesim.studies.stress.study import Criteria, run_stress, with_processes
    from flesim.views.terminal import print_table
    from flesim.views.units import si

    criteria = validated(Criteria, {"target": target, "latency_limit": latency_limit, "trial": trial})
    named = {"workers": workers, "producers": producers, "device": device, "model": model, "seed": seed, "input": input}
    dotted = {"level": level, "store.mode": store, "field.tesla": field_tesla, "field.map": field_map}
    settings = with_processes(load_settings(config, overrides, named | dotted))
    experiment_for(settings).check()
    folder = claim_folder(out, "stress")

    def tell(point: dict[str, Any]) -> None:
        load = si(point["requested_hz"], "Hz") if point["requested_hz"] else "max"
        notes = [point["fault"], "sustained" * bool(point["sustained"]), MARK.lower() * point["oversubscribed"]]
        figures = f"{point['workers']:>7} {load:>9} {si(point['processed_hz'], 'Hz'):>10}"
        print(f"{figures} {si(point['latency_s']['p99'], 's'):>8}  {', '.join(filter(None, notes))}", flush=True)

    print(f"{'workers':>7} {'load':>9} {'processed':>10} {'p99':>8}", flush=True)
    measured = run_stress(settings, criteria, folder, tell)
    results = measured.results()
    report = write_stress(measured, results, folder)
    sustained = si(results["sustained_hz"], "Hz")
    print(f"\nSustained: {sustained}, storing {settings.store.mode}. {limit_text(results)}", *caveats(results))
    print_table((stages := stages_table(results)).columns, stages.rows)
    print(farm_text(results), *omissions(results), f"Assumptions and plots: {report}", sep="\n")
    if results["target_met"] is False:
        raise FlesimError(f"the target of {si(criteria.target, 'Hz')} was missed: {sustained} was sustained")
    if not results["sustained_hz"]:
        raise FlesimError("no rate that was tried was sustained: see the report, or raise --latency-limit")


@app.command()
def bench(
    groups: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[GROUP]...",
            help="All by default. On cpu: simulation, wire, hits, tracker, finders, models, worker, tables, python, "
            "commands, stream, raw, scaling. On cuda: agreement, throughput, stream.",
        ),
    ] = None,
    device: options.Device = None,
    seed: Annotated[
        int | None, typer.Option("--seed", metavar="S", help="By default a fresh one, which nothing was tuned to.")
    ] = None,
    scale: Annotated[
        float,
        typer.Option("--scale", min=0.001, max=100, help="Multiplies the inputs' sizes and the streams' lengths."),
    ] = 1.0,
    out: options.OutDir = None,
) -> None:
    """Time each feature on this machine, beside what is required of it.

    Takes about five minutes, and needs a quiet machine. Writes bench.json, and exits with 1 if a requirement is missed.
    """
    from flesim.bench.suite import run_suite

    run_suite(groups or [], device or "cpu", random.randrange(10**6, 10**9) if seed is None else seed, scale, out)
