"""Real streams for tests: under the launcher or role by role, and what they should give."""

import os
import subprocess
import sys
import time
import urllib.request
from bisect import bisect_right
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
from prometheus_client.parser import text_string_to_metric_families

from flesim.config import load_settings
from flesim.consumers.store.reading import read_kept
from flesim.experiments import experiment_for
from flesim.launch.epochs import with_values
from flesim.launch.folder import RunFolder
from flesim.settings.schema import write_settings
from tests.support.delivery_experiment import NAME

CHECKOUT = Path(__file__).parents[2]
PATIENCE_S = 90


def counting(folder, *overrides):
    """Settings of the cheap experiment, which are also left in the folder as counting.toml."""
    (folder / "base.toml").write_text(f'experiment = "{NAME}"\ndelivery.silence = 1.0\nload.rate = "max"\n')
    settings = load_settings(folder / "base.toml", overrides)
    write_settings(settings, folder / "counting.toml")
    return settings


def until(condition, launch=None):
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        assert launch is None or launch.poll(), "the run ended early"
        time.sleep(0.05)
    return value


def processed(folder):
    return (folder.status() or {"slices": {"processed": 0}})["slices"]["processed"]


def flows(folder, launch=None, slices=5):
    before = processed(folder)
    until(lambda: processed(folder) >= before + slices, launch)


def assert_equals_offline(folder, without=()):
    """Against the same slices, made and processed in this process with no delivery in between."""
    summary, settings = folder.summary(), folder.settings()
    settings = settings.model_copy(update={"slice_s": 0.0, "making_s": 0.0, "poison": {}})
    source = experiment_for(settings).source(summary["collisions"]["offered"])
    firsts = [epoch["first_slice"] for epoch in summary["epochs"]]
    processors = [experiment_for(with_values(settings, epoch["settings"])).processor() for epoch in summary["epochs"]]
    numbers = [number for number in range(summary["slices"]["offered"]) if number not in without]
    epochs = [bisect_right(firsts, number) - 1 for number in numbers]
    outcomes = [processors[epoch].process(source.make(number)) for epoch, number in zip(epochs, numbers, strict=True)]
    for epoch in summary["epochs"]:
        own = [outcome for outcome, number in zip(outcomes, epochs, strict=True) if number == epoch["number"]]
        assert epoch["digest"] == sum(outcome.digest for outcome in own) % 2**64
        assert epoch["remainders"] == sum((outcome.counts["remainders"] for outcome in own), np.zeros(4)).tolist()
    for fate, collisions in summary["collisions"].items():
        assert fate == "offered" or collisions == sum(epoch["collisions"][fate] for epoch in summary["epochs"])
    assert summary["slices"]["processed"] == len(outcomes)
    assert summary["collisions"]["processed"] == sum(outcome.events_built for outcome in outcomes)
    assert summary["digest"] == sum(outcome.digest for outcome in outcomes) % 2**64
    if outcomes:
        assert summary["remainders"] == sum(outcome.counts["remainders"] for outcome in outcomes).tolist()
        assert read_kept(folder.path) == pa.Table.from_batches(outcome.tables["tracks"] for outcome in outcomes)
    assert_balanced(summary)


def assert_balanced(summary):
    for counts in (summary["collisions"], summary["slices"]):
        assert counts["offered"] == counts["processed"] + counts["dropped"] + counts["quarantined"]


def scrape(address):
    """By name and label values, such as `flesim_slices_total processed`."""
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{address}/metrics") as page:
        families = text_string_to_metric_families(page.read().decode())
    return {" ".join([one.name, *one.labels.values()]): one.value for family in families for one in family.samples}


def is_gone(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


class Commands:
    """flesim commands as a user would start them, in a folder of their own. Whatever is left at the end is killed."""

    def __init__(self, path):
        self.path, self.folder, self.started = path, RunFolder(path / "run"), []

    def start(self, *arguments, prefix=(), **environment):
        log = self.path / f"{len(self.started)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [*prefix, sys.executable, "-m", "flesim", *map(str, arguments)],
                cwd=self.path,
                env=os.environ
                | {"PYTHONPATH": str(CHECKOUT), "XDG_STATE_HOME": str(self.path / "state")}
                | environment,
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        process.output = log.read_text
        self.started.append(process)
        return process

    def select(self, *arguments):
        return self.start("select", "counting.toml", "--out=run", "--selector=127.0.0.1:0", *arguments)

    def join(self, role, *arguments, **environment):
        return self.start(role, "--join=run", *arguments, **environment)

    def listed(self, process):
        """Its entry in the run's status, once it has joined."""
        return until(
            lambda: next(
                (one for one in (self.folder.status() or {}).get("processes", []) if one["pid"] == process.pid), 0
            )
        )

    def close(self):
        for process in self.started:
            process.kill()
            process.wait()


def ended(process, status=0):
    assert process.wait(PATIENCE_S) == status, process.output()
    assert "Traceback" not in process.output()
    return process.output()
