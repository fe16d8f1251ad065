"""Prepares a farm's folder, and hands the job to Slurm."""

import dataclasses
import json
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from flesim import configs
from flesim.consumers.store.layout import partitions as begun_partitions
from flesim.consumers.store.writing import refuse_live
from flesim.experiments import experiment_for
from flesim.launch.compatibility import changes, lasting, terms_of
from flesim.launch.folder import TARGETS, RunFolder
from flesim.launch.request import RunRequest
from flesim.launch.slurm.layout import MANIFEST, SETTINGS, FarmLayout, partition_folder
from flesim.settings import RunSettings
from flesim.settings.schema import settings_toml
from flesim.stream.delivery.settings import EVERY_ADDRESS
from flesim.stream.errors import BadInput, FlesimError
from flesim.stream.io.files import claim_folder

CONFIGS = Path(configs.__file__).parent
RULES = ("rules.yml", "alerts.yml")
PROMETHEUS = "prometheus.yml"


@dataclasses.dataclass(frozen=True)
class Job:
    folder: Path
    layout: FarmLayout
    nodes: int
    options: Sequence[str]

    @property
    def command(self) -> list[str]:
        folder = self.folder.resolve()
        shape = [f"--nodes={self.nodes}", f"--ntasks={self.layout.tasks}", f"--output={_literal(folder / 'job.log')}"]
        script = [str(CONFIGS / "slurm" / "job.sh"), sys.executable, str(folder)]
        return ["sbatch", "--parsable", *shape, *self.options, *script]

    def submit(self) -> str:
        """The job's number."""
        done = subprocess.run(self.command, capture_output=True, text=True, errors="replace", check=False)
        number = done.stdout.strip().partition(";")[0]
        if done.returncode and number:  # sbatch --wait passes the job's status on
            raise FlesimError(f"job {number} failed: see {self.folder / 'job.log'}")
        if done.returncode:
            raise BadInput(f"Slurm refused the job: {' '.join(done.stderr.split())}")
        return number


def require_slurm() -> None:
    if shutil.which("sbatch") is None:
        raise BadInput("sbatch was not found: run this on a Slurm cluster's login node, or see the job with --dry-run")


@contextmanager
def prepared(
    request: RunRequest, partitions: int | None, nodes: int, options: Sequence[str], out: Path | None, resume: bool
) -> Iterator[Job]:
    """Everything that can be checked is checked before the queue. A job that Slurm refuses leaves no folder."""
    request = dataclasses.replace(request, options={**request.options, "partition.count": partitions})
    settings = _resumed(request, out) if resume else request.settings()
    layout = _layout(settings, nodes, options)
    experiment_for(settings).check()
    folder = RunFolder(out if resume and out else claim_folder(out))
    folder.write(SETTINGS, settings_toml(settings).encode(), durable=True)
    layout.write(folder.path)
    _write_prometheus(folder, layout)
    try:
        yield Job(folder.path, layout, nodes, options)
    except BadInput:
        if not resume:
            folder.remove(SETTINGS, MANIFEST, PROMETHEUS, *RULES)
            folder.discard_if_unused()
        raise


def _resumed(request: RunRequest, out: Path | None) -> RunSettings:
    if out is None:
        raise BadInput("--resume needs the run's folder: add --out DIR")
    for index in range(FarmLayout.read(out).partitions):
        refuse_live(partition_folder(out, index))
    recorded = str(out / SETTINGS)
    now = dataclasses.replace(request, config=request.config or recorded).settings()
    first = RunFolder(begun_partitions(out)[0])
    if first.path == out:  # No partition has begun
        run = _lasting_terms(RunRequest(recorded).settings())
    else:
        run, now = first.terms | {"partition.index": "0"}, RunFolder.settings_for(first.path, True, now)
    if changed := changes(run, _lasting_terms(now), "this command"):
        raise BadInput(f"cannot resume {out}: {changed}")
    return now


def _lasting_terms(settings: RunSettings) -> dict[str, str]:
    return lasting(terms_of(settings, experiment_for(settings)))


def _layout(settings: RunSettings, nodes: int, options: Sequence[str]) -> FarmLayout:
    network = settings.network
    if network.selector or network.metrics_port or network.secret_file or settings.partition.index:
        raise BadInput("each partition finds free ports and makes its own secret: leave those settings out")
    for option in options:
        if not option.startswith("-"):
            raise BadInput(f"--sbatch takes one of sbatch's options, as in --sbatch=--time=30, not {option!r}")
    listen = network.listen or EVERY_ADDRESS
    layout = FarmLayout(settings.partition.count, settings.producers, settings.workers, settings.restarts, listen)
    if nodes > layout.tasks:
        raise BadInput(f"{layout.tasks} processes cannot occupy {nodes} nodes: give --workers, for each partition")
    return layout


def _write_prometheus(folder: RunFolder, layout: FarmLayout) -> None:
    for name in RULES:
        folder.write(name, (CONFIGS / "prometheus" / name).read_bytes())
    # Each selector keeps its targets current. They are polled, since a network file system announces no change.
    targets = [str(partition_folder(Path(), index) / TARGETS) for index in range(layout.partitions)]
    settings = {
        "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
        "rule_files": RULES,
        "scrape_configs": [{"job_name": "flesim", "file_sd_configs": [{"files": targets, "refresh_interval": "5s"}]}],
    }
    folder.write(PROMETHEUS, json.dumps(settings, indent=2).encode())  # JSON is YAML


def _literal(path: Path) -> str:
    """Slurm expands %j and its like in a file name, unless the name has a backslash, which it takes as an escape."""
    name = str(path)
    return name.replace("\\", "\\\\") if "\\" in name else name.replace("%", "%%")
