"""Changes of a live run, first in calm and then under --chaos, each checked against a repetition of the run.

    python -m benchmarks.control_campaign --out runs/control

The calm run has its prescale changed three times and its model twice. Each change is timed from the start of
`flesim control` until a slice of its epoch is committed, and the weighted yield of true Λ is set against the count
before any prescale. The other run gets random changes among random faults. Its selector is also killed during a change,
and once everything is killed and resumed. `--like` then repeats it with another number of workers.
"""

import argparse
import json
import random
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.fault_campaign import decided
from flesim.analysis.targets import Figure, at_least, at_most, between
from flesim.bench.harness import print_and_require
from flesim.config import load_settings
from flesim.consumers.store.epochs import read_epochs
from flesim.consumers.store.reading import read_kept
from flesim.launch.folder import RunFolder
from flesim.launch.launcher import Chaos, Launch
from flesim.stream.delivery.ledger import FATES
from flesim.stream.io.files import claim_folder

FLESIM = (sys.executable, "-m", "flesim")
CALM_CHANGES = (
    "lines.lambda.prescale=4",
    "model=paper",
    "lines.lambda.prescale=20",
    "model=bdt",
    "lines.lambda.prescale=2",
    "lines.xi.channel=xi",
    "load.rate=4kHz",
)
LIMIT_S = 2.0


def control(launch: Launch, *words: str) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [*FLESIM, "control", launch.folder.path, "--json", *words], stdout=subprocess.PIPE, text=True
    )


def wait_for(launch: Launch, condition: Callable[[], object], chaos: Chaos | None = None) -> None:
    while not condition():
        if not launch.poll():
            sys.exit("the run ended early")
        if chaos is not None:
            chaos.step()
        time.sleep(0.02)


def flow(launch: Launch, collisions: int, chaos: Chaos | None = None) -> None:
    """Until the latest epoch has processed so many."""
    number = len(read_epochs(launch.folder.path))

    def has_enough() -> bool:
        epoch = status["epoch"] if (status := launch.status()) else None
        return bool(epoch and epoch["number"] == number and epoch["collisions"]["processed"] >= collisions)

    wait_for(launch, has_enough, chaos)


def is_committed(launch: Launch, epoch: int) -> bool:
    """By the metrics, since the status is up to a second old."""
    status = launch.status()
    assert status is not None
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{status['processes'][0]['metrics']}/metrics") as page:
        samples = [sample for each in text_string_to_metric_families(page.read().decode()) for sample in each.samples]
    time.sleep(0.05)  # A scrape takes the selector's time
    return any(sample.value and sample.labels == {"epoch": str(epoch), "outcome": "processed"} for sample in samples)


def calm(out: Path, seed: int, collisions: int) -> Iterator[Figure]:
    given = ["until_stopped=true", "load.rate=5kHz", "store.mode=candidates", f"seed={seed}"]
    with Launch(load_settings("minbias", given), out) as launch:
        flow(launch, collisions)
        for change in CALM_CHANGES:
            asked = time.monotonic()
            number = json.loads(control(launch, "--set", change).communicate()[0])["number"]
            wait_for(launch, lambda epoch=number: is_committed(launch, epoch))
            yield Figure(f"until {change} is in effect", time.monotonic() - asked, at_most(LIMIT_S), unit="s")
            flow(launch, collisions)
        launch.stop()
        summary = launch.wait().summary()
    true = read_kept(out, "candidates").to_pandas().query("pdg == 3122 and truth == 'signal'")
    by_event = true.groupby("event").weight.agg(["sum", "max"])
    estimate, error = by_event["sum"].sum(), np.sqrt((by_event["sum"] ** 2 * (1 - 1 / by_event["max"])).sum())
    accepted = summary["lambda"]["decays"]["model"]
    print(
        f"true Λ in {summary['collisions']['processed']:,} collisions: {estimate:,.0f} ± {error:,.0f} from the weights"
    )
    print(f"of {len(true):,} stored, and {accepted:,} before the prescales. Latency: {summary['latency_s']}")
    yield Figure("the weighted yield less the true one", (estimate - accepted) / error, between(-3, 3), unit="σ")


def random_change(rng: random.Random) -> list[str]:
    changes = [
        ["--set", f"lines.lambda.prescale={rng.randint(1, 9)}"],
        ["--rate", f"{rng.randint(1000, 3000)}Hz", "--set", f"load.shape={rng.choice(['constant', 'poisson'])}"],
        ["--model", rng.choice(["default", "paper", "bdt"]), "--set", "threshold=none"],
        ["--set", f"threshold={rng.uniform(0.3, 0.9):.2f}"],
        ["--set", rng.choice(["lines.kaon.channel=kshort", "lines.kaon=none"])],
        ["--set", f'lines.shadow={{pt = [{rng.random():.2f}, 9], store = "none"}}'],
    ]
    return rng.choice(changes)


def stormy(out: Path, seed: int, changes: int) -> Iterator[Figure]:
    given = ["until_stopped=true", "load.rate=2kHz", "store.mode=candidates", "workers=2", f"seed={seed}"]
    settings, rng, faults = load_settings("minbias", given), random.Random(seed), 0
    for resume, until in ((False, changes // 2), (True, changes)):
        with Launch(settings, out / "chaos", resume) as launch:
            chaos, kills_selector = Chaos(launch), True
            flow(launch, 1000, chaos)
            while len(read_epochs(launch.folder.path)) < until:
                asking = control(launch, *random_change(rng))
                if kills_selector:
                    with suppress(subprocess.TimeoutExpired):
                        asking.wait(rng.uniform(0.5, 1.5))
                    launch.children[0].process.kill()
                    kills_selector = False
                wait_for(launch, lambda process=asking: process.poll() is not None, chaos)
                flow(launch, 4000, chaos)
            faults += chaos.faults + 1
            if resume:
                launch.stop()
                wait_for(launch, lambda own=launch: not own.poll(), chaos)
    first, again = RunFolder(out / "chaos"), RunFolder(out / "again")
    subprocess.run(
        [*FLESIM, "run", "--like", first.path, "--workers=1", "--out", again.path], check=True, capture_output=True
    )
    summary, expected, found = first.summary(), decided(first), decided(again)
    for each, folder in ((expected, first), (found, again)):
        del each["status"]  # The first was stopped, and its repetition ends by itself
        each["epochs"] = [(epoch["first_slice"], epoch["digest"]) for epoch in folder.summary()["epochs"]]
    print(f"{faults} faults: {summary['collisions']}, {summary['slices']}, digest {summary['digest']}")
    unaccounted = summary["collisions"]["offered"] - summary["collisions"]["processed"]
    unaccounted += sum(
        abs(summary["collisions"][fate] - sum(epoch["collisions"][fate] for epoch in summary["epochs"]))
        for fate in FATES
    )
    yield Figure("changes under chaos", len(summary["epochs"]) - 1, at_least(changes))
    yield Figure("collisions lost or not accounted for", unaccounted, at_most(0))
    yield Figure("differences from the repetition", sum(expected[key] != found[key] for key in expected), at_most(0))


def main() -> Iterator[Figure]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--changes", type=int, default=20, help="under chaos; 0 for the calm run alone")
    parser.add_argument("--collisions", type=int, default=25_000, help="in each epoch of the calm run; 0 for none")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--out", type=Path)
    asked = parser.parse_args()

    out = claim_folder(asked.out, "control")
    if asked.collisions:
        yield from calm(out / "calm", asked.seed, asked.collisions)
    if asked.changes:
        yield from stormy(out, asked.seed, asked.changes)


if __name__ == "__main__":
    print_and_require(main())
