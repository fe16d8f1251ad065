"""The commands of a stream: run, record, the three roles, submit, control, status and report."""

import json
import shlex
import signal
import time
from pathlib import Path
from typing import Annotated

import typer

from flesim.cli import options
from flesim.cli.options import Given, Join, Resume, takes_settings
from flesim.launch.startup import become_role
from flesim.stream.errors import BadInput, FlesimError

app = typer.Typer()


@app.command()
@takes_settings
def run(
    given: Given,
    out: options.OutDir = None,
    resume: Resume = False,
    chaos: Annotated[bool, typer.Option("--chaos", help="Kill and pause the roles at random, by the seed.")] = False,
    like: Annotated[
        Path | None,
        typer.Option(
            "--like", metavar="DIR", help="Repeat that run: its settings, and its changes at the same slices."
        ),
    ] = None,
) -> None:
    """Run the whole stream on this machine: producers, workers and a selector.

    With no arguments it offers 100,000 minimum-bias collisions at 10 kHz. Ctrl-C ends a run cleanly. The kept events,
    summary.json and report.html go into the run's folder.
    """
    from flesim.launch.launcher import POLL_S, Chaos, Launch
    from flesim.launch.like import repetition
    from flesim.stream.delivery.process import STOP_SIGNALS
    from flesim.views.terminal import display, summary_text

    if like is not None and resume:
        raise BadInput("a run that repeats another resumes by itself: give --resume without --like")
    settings, epochs = (given().settings(resume, out), []) if like is None else repetition(like, given())
    launch = Launch(settings, out, resume, epochs)
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: launch.stop())
    faults = Chaos(launch) if chaos else None
    try:
        with launch, display() as show:
            while launch.poll():
                if faults is not None:
                    faults.step()
                show(launch.status())
                time.sleep(POLL_S)
    except FlesimError as error:
        summary = launch.folder.read("summary.json")
        if summary and summary["error"] == str(error) and summary["slices"]["offered"]:
            print(summary_text(summary, launch.folder.path))
        raise
    print(summary_text(launch.folder.summary(), launch.folder.path))


@app.command()
def record(
    out: options.Out,
    config: options.Config = None,
    events: Annotated[int | None, typer.Option("--events", metavar="N", min=1, help="Collisions to record.")] = None,
    seed: options.Seed = None,
    level: options.Level = None,
    input_file: Annotated[
        Path | None, typer.Option("--input", metavar="FILE", help="A generator's file, in place of flesim's own.")
    ] = None,
    field_tesla: options.FieldTesla = None,
    field_map: options.FieldMap = None,
    overrides: options.Set = None,
) -> None:
    """Write a simulated beam to a file, as its slices, with pile-up and truth.

    `flesim run --input FILE` then decides as the live run does, or with any other menu or model.
    """
    from flesim.launch.record import record_beam
    from flesim.launch.request import RunRequest

    named: dict[str, object] = {"events": events, "seed": seed, "level": level, "input": input_file}
    named |= {"field.tesla": field_tesla, "field.map": field_map}
    given = {key: value for key, value in named.items() if value is not None}
    collisions = record_beam(RunRequest(config, overrides or [], given).settings(), out)
    print(f"Wrote {collisions:,} collisions to {out} ({out.stat().st_size / 1e6:,.1f} MB).")


@app.command()
@takes_settings
def select(given: Given, out: options.OutDir = None, resume: Resume = False) -> None:
    """Be a run's selector: hand out slices, count, and store what is kept.

    It has the run's settings and its folder, and listens on 127.0.0.1:5550 unless told otherwise. Start the three roles
    in any order. Ctrl-C or SIGTERM drains the run.
    """
    become_role("select")
    from flesim.launch import selector as selecting

    selecting.select(given().settings(resume, out), out, resume)


@app.command()
@takes_settings
def produce(given: Given, join: Join = None) -> None:
    """Be a producer: offer time slices to a run's workers.

    It learns the settings from the selector. Any that are given here must agree with the run's.
    """
    become_role("produce")
    from flesim.launch import assembly as joining

    joining.produce(given(), join)


@app.command()
@takes_settings
def work(given: Given, join: Join = None) -> None:
    """Be a worker: reconstruct time slices and decide on their events.

    It may join and leave at any time, and learns the settings from the selector. Any that are given here must agree
    with the run's.
    """
    become_role("work")
    from flesim.launch import assembly as joining

    joining.work(given(), join)


@app.command()
@takes_settings
def submit(
    given: Given,
    nodes: Annotated[int, typer.Option("--nodes", metavar="N", min=1, help="Nodes to spread the processes over.")] = 1,
    partitions: Annotated[
        int | None,
        typer.Option("--partitions", metavar="P", help="Selectors, each with its own producers and workers."),
    ] = None,
    sbatch: Annotated[
        list[str] | None,
        typer.Option("--sbatch", metavar="OPTION", help="Passed to sbatch, as in --sbatch=--time=30. May be repeated."),
    ] = None,
    out: options.OutDir = None,
    resume: Resume = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Prepare the folder, and only print the command.")] = False,
) -> None:
    """Submit a run to Slurm.

    --workers and --producers count for each partition, and --rate and --events for all together. Every process gets a
    core. The nodes must all see this installation and the run's folder. Cancelling the job drains the run.
    """
    from flesim.launch.slurm import submit as slurm

    if not dry_run:
        slurm.require_slurm()
    with slurm.prepared(given(), partitions, nodes, sbatch or [], out, resume) as job:
        if dry_run:
            print(shlex.join(job.command))
            return
        number = job.submit()
    folder = shlex.quote(str(job.folder))
    print(f"Submitted job {number}, of {job.layout.tasks} processes. Its log and report go into {folder}.")
    print(f"Follow:   flesim status {folder}")
    print(f"Metrics:  prometheus --config.file={folder}/prometheus.yml --web.listen-address=127.0.0.1:9090")
    print(f"Drain:    scancel {number}")


@app.command()
def control(
    folder: Annotated[
        Path | None,
        typer.Argument(metavar="[DIR]", help="A run's folder, or a farm's. Without one, the run at --selector."),
    ] = None,
    rate: Annotated[str | None, typer.Option("--rate", metavar="R|max", help="Collisions offered per second.")] = None,
    model: options.Model = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Such as lines.lambda.prescale=10. May be repeated."),
    ] = None,
    paused: Annotated[bool | None, typer.Option("--pause/--continue", help="Stop the stream, or go on.")] = None,
    selector: Annotated[
        str | None, typer.Option("--selector", metavar="HOST:PORT", envvar="FLESIM_SELECTOR", help="In place of DIR.")
    ] = None,
    secret_file: Annotated[
        Path | None,
        typer.Option("--secret-file", metavar="FILE", envvar="FLESIM_SECRET_FILE", help="Holds the run's secret."),
    ] = None,
    encrypt: Annotated[bool, typer.Option("--encrypt", help="Without DIR: the run has network.encrypt.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the epoch as one line of JSON.")] = False,
) -> None:
    """Change a live run's load, thresholds, prescales, lines or models, or pause it.

    The change is checked first, applies from one slice on in all partitions, and is recorded as a new epoch. A bad one
    is refused, and the run goes on. With no change, it shows the present epoch.
    """
    from flesim.config import validated
    from flesim.launch.control import ChangeRefused, change_run
    from flesim.stream.delivery.settings import NetworkSettings
    from flesim.views.changes import describe_change

    network = {"selector": selector, "secret_file": secret_file, "encrypt": encrypt}
    run = folder or validated(NetworkSettings, network)
    try:
        epoch = change_run(run, {"load.rate": rate, "model": model}, overrides or [], paused, secret_file)
    except ChangeRefused as refusal:
        raise BadInput(f"nothing was changed: {refusal}") from None
    text = f"Epoch {epoch.number}, from slice {epoch.first_slice:,}: {describe_change(epoch.model_dump())}"
    print(epoch.model_dump_json() if as_json else text)


@app.command()
def status(
    folders: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[DIR]...", help="A run's folder, or a farm's. By default the latest under runs/."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one line of JSON for each run.")] = False,
    quick: Annotated[
        bool, typer.Option("--quick", help="Check the kept files by name and size, without reading them.")
    ] = False,
    probe: Annotated[
        bool, typer.Option("--probe", help="A health check: fail unless the role on --metrics-port is in its run.")
    ] = False,
    metrics_port: Annotated[
        int, typer.Option("--metrics-port", metavar="PORT", envvar="FLESIM_METRICS_PORT", help="For --probe.")
    ] = 0,
) -> None:
    """Show how a run is doing, while it goes on or after it has ended, and check what it has stored."""
    if probe:
        _probe(metrics_port)
        return

    from flesim.launch.status import read_states
    from flesim.views.terminal import states_text

    states = read_states(folders or [], quick)
    lines = (json.dumps({"folder": str(folder), **state}) for folder, state in states)
    print("\n".join(lines) if as_json else states_text(states))
    if errors := [str(state["error"]) for _, state in states if "damaged" in (state.get("status"), state.get("state"))]:
        raise BadInput("; ".join(dict.fromkeys(errors)))


def _probe(port: int) -> None:
    import http.client

    try:
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
        connection.request("GET", "/metrics")
        lines = connection.getresponse().read().splitlines()
    except (OSError, OverflowError, http.client.HTTPException) as error:
        raise FlesimError(f"no role answers on the metrics port {port}: {error}") from None
    if b"flesim_ready 1.0" not in lines:
        raise FlesimError(f"the role on the metrics port {port} is not in touch with its run")


@app.command()
def report(
    folders: Annotated[
        list[Path],
        typer.Argument(metavar="DIR...", help="A run's folder, a submitted run's, or each partition's of one run."),
    ],
    out: Annotated[
        Path | None, typer.Option("--out", metavar="DIR", help="A new or empty folder. By default, DIR itself.")
    ] = None,
) -> None:
    """Write the report of a run that has ended, merging its partitions.

    Partitions also get one summary.json, whose counts and digest are those of the same run on one machine.
    """
    from flesim.consumers.store.reading import DAMAGED
    from flesim.launch.folder import REPORT
    from flesim.launch.results import FinishedRun, read_partitions, report_run, write_merged
    from flesim.launch.slurm.layout import MANIFEST, FarmLayout, partition_folder
    from flesim.stream.io.files import claim_folder
    from flesim.views.terminal import summary_text

    first = folders[0]
    if len(folders) > 1 and out is None:
        raise BadInput("several folders need a place for their merged report: add --out DIR")
    is_farm = len(folders) == 1 and (first / MANIFEST).exists()
    if is_farm:
        folders = [partition_folder(first, index) for index in range(FarmLayout.read(first).partitions)]
    merges = is_farm or len(folders) > 1
    runs = read_partitions(folders) if merges else [FinishedRun.read(first)]
    place = first if out is None else claim_folder(out)
    again = (place / REPORT).exists()
    try:
        if merges:
            print(summary_text(write_merged(runs, place), place))
        else:
            report_run(runs[0], first, place)
    except OSError as error:
        raise BadInput(f"cannot write in {place} ({error.strerror}): add --out DIR") from None
    print(f"{'Rewrote' if again else 'Wrote'} {place / REPORT}")
    if errors := [str(run.summary["error"]) for run in runs if run.summary["status"] == DAMAGED]:
        raise BadInput("; ".join(errors))
