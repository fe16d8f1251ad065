"""Random faults against a stream of real processes, which must end as an undisturbed run does.

    sudo python -m benchmarks.fault_campaign --faults 200 --out runs/faults

The selector, two producers and two workers run in three network namespaces. Each fault kills, restarts or pauses one
process, freezes one until the supervision of `flesim run` and Slurm replaces it, or cuts the link between two
namespaces. After three quarters of them a producer is frozen for good, and has no successor. Flow has resumed when
every slice that was offered by the fault's end has its outcome, and so has a later one from each producer.

Last, a short run under `drop` loses both its producers for good, and must still account for its whole schedule.
Without root, add --no-links.
"""

import argparse
import itertools
import json
import math
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa

from flesim.analysis.targets import Figure, at_least, at_most
from flesim.bench.harness import (
    print_and_require,
)
from flesim.config import changed, load_settings
from flesim.consumers.store.reading import iter_kept, kept_tables
from flesim.experiments import experiment_for
from flesim.launch.folder import RunFolder
from flesim.launch.launcher import run
from flesim.launch.supervisor import RoleProcess
from flesim.settings import RunSettings
from flesim.settings.schema import write_settings
from flesim.stream.data.hashing import mix
from flesim.stream.delivery.ledger import FATES
from flesim.stream.io.files import claim_folder

ROLES = ("select", "produce", "work")
PROCESSES = (("select", 1), ("produce", 1), ("produce", 2), ("work", 1), ("work", 2))
LIMIT_S = 10.0
GIVE_UP_S = 180.0
LIGHT_LOAD = ["load.rate=100Hz", "simulation.slice_length=3us"]


class Hosts:
    """A namespace for each role, on a bridge in a fourth. The machine's own network is left alone."""

    def __init__(self, resources: ExitStack) -> None:
        self._names = {name: f"flesim-{os.getpid()}-{name}" for name in ("switch", *ROLES)}
        self.address = {role: f"10.77.0.{index + 1}" for index, role in enumerate(ROLES)}
        for name in self._names.values():
            subprocess.run(["ip", "netns", "add", name], check=True)
            resources.callback(subprocess.run, ["ip", "netns", "delete", name], check=True)
        self._do("switch", "ip link add name bridge0 up type bridge")
        for role in ROLES:
            self._do(
                "switch", f"ip link add name {role} up master bridge0 type veth peer eth0 netns {self._names[role]}"
            )
            self._do(role, f"ip address add {self.address[role]}/24 dev eth0")
            self._do(role, "ip link set eth0 up")
            self._do(role, "ip link set lo up")

    def prefix(self, role: str) -> list[str]:
        return ["ip", "netns", "exec", self._names[role]]

    def cut(self, one: str, other: str) -> None:
        """Packets vanish in both directions, and neither side is told."""
        for role, peer in ((one, other), (other, one)):
            chain = f"chain in {{ type filter hook input priority 0; ip saddr {self.address[peer]} drop; }}"
            self._do(role, f"nft table ip cut {{ {chain}; }}")

    def reconnect(self, one: str, other: str) -> None:
        for role in (one, other):
            self._do(role, "nft delete table ip cut")

    def _do(self, role: str, command: str) -> None:
        subprocess.run([*self.prefix(role), *command.split()], check=True)


class Stream:
    def __init__(self, path: Path, settings: RunSettings, hosts: Hosts | None, resources: ExitStack) -> None:
        self.folder = RunFolder(path)
        self.processes: dict[tuple[str, int], RoleProcess] = {}
        self.places = list(PROCESSES)
        """Those that are supervised, and filled again."""
        self._settings, self._hosts, self._config = settings, hosts, path.with_suffix(".toml")
        self._slices = experiment_for(settings).plan(settings.events).slices
        write_settings(settings, self._config)
        self._log = resources.enter_context(path.with_suffix(".log").open("ab"))
        resources.callback(self.kill_all)

    def restart_ended(self) -> None:
        for role, index in self.places:
            process = self.processes.get((role, index))
            if process is not None and not process.has_ended():
                continue
            if process is not None and process.returncode not in (0, -signal.SIGKILL, -signal.SIGTERM):
                raise SystemExit(f"{role} {process.fate}: see {self._log.name}")
            self.processes[role, index] = self._start(role)

    def lose(self, place: tuple[str, int]) -> None:
        """It stays frozen, with its connections open."""
        self.places.remove(place)
        self.processes[place].send_signal(signal.SIGSTOP)

    def kill_all(self) -> None:
        for process in self.processes.values():
            process.kill()
            process.wait()

    def await_flow(self) -> float | None:
        """None if the stream has run out."""
        began, offered = time.time(), None
        while (waited_s := time.time() - began) < GIVE_UP_S:
            self.restart_ended()
            status = self.folder.status()
            if status and status["slices"]["offered"] == self._slices:
                return None
            if status and status["time"] > began and status["state"] == "running":
                offered = status["slices"]["offered"] if offered is None else offered
                if status["first_unresolved"] >= offered + 2:
                    return waited_s
            time.sleep(0.1)
        raise SystemExit(f"no flow for {GIVE_UP_S:.0f} s: see {self._log.name}")

    def _start(self, role: str) -> RoleProcess:
        host = self._hosts.address[role] if self._hosts else "127.0.0.1"
        arguments = ["--join", str(self.folder.path), "--listen", host]
        if role == "select":
            arguments = [str(self._config), "--out", str(self.folder.path), "--selector", f"{host}:0"]
            arguments += ["--resume"] if self.processes else []
        prefix = self._hosts.prefix(role) if self._hosts else []
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        output = {"stdout": self._log, "stderr": self._log, "start_new_session": True}
        return RoleProcess([role, *arguments], environment, self._settings.delivery.model_dump(), prefix, **output)


def faults(count: int, links: bool, rng: random.Random) -> list[tuple[str, ...]]:
    """Every kind on every target, in random order, as often as it takes."""
    kinds: list[tuple[str, ...]] = list(itertools.product(("kill", "restart", "pause", "freeze"), ROLES))
    kinds += [("cut", *pair) for pair in itertools.combinations(ROLES, 2) if links]
    rounds = (rng.sample(kinds, len(kinds)) for _ in range(math.ceil(count / len(kinds))))
    series = list(itertools.chain(*rounds))[: count - 1]
    series.insert(3 * count // 4, ("lose", "produce"))
    return series


def inject(fault: tuple[str, ...], stream: Stream, hosts: Hosts | None, silence_s: float, rng: random.Random) -> None:
    kind, role, *other = fault
    place = rng.choice([name for name in stream.places if name[0] == role])
    process, lasts_s = stream.processes[place], rng.uniform(0.1, 1.7) * silence_s
    if kind == "cut" and hosts is not None:
        hosts.cut(role, *other)
        time.sleep(lasts_s)
        hosts.reconnect(role, *other)
    elif kind == "pause":
        process.send_signal(signal.SIGSTOP)
        time.sleep(lasts_s)
        process.send_signal(signal.SIGCONT)
    elif kind == "lose":
        stream.lose(place)
    else:
        process.send_signal({"kill": signal.SIGKILL, "restart": signal.SIGTERM, "freeze": signal.SIGSTOP}[kind])
        await_end(process)


def await_end(process: RoleProcess) -> None:
    deadline = time.monotonic() + GIVE_UP_S
    while not process.has_ended():
        if time.monotonic() > deadline:
            raise SystemExit(f"process {process.pid} has not ended in {GIVE_UP_S:.0f} s")
        time.sleep(0.05)


def without_producers(settings: RunSettings, path: Path) -> dict[str, int]:
    """The collisions of a run under `drop` whose producers are all lost early, beside those of its schedule."""
    duration_s = 8 * settings.delivery.silence
    settings = changed(settings, {"events": None, "duration": duration_s, "overload.policy": "drop"})
    with ExitStack() as resources:
        stream = Stream(path, settings, None, resources)
        stream.await_flow()
        for place in [name for name in PROCESSES if name[0] == "produce"]:
            stream.lose(place)
        await_end(stream.processes["select", 1])
    return {"scheduled": round(settings.load.rate_hz * duration_s), **stream.folder.summary()["collisions"]}


def stored(folder: Path) -> dict[str, tuple[int, int]]:
    """For each table, its rows and the sum of their hashes: every value counts, and the order of rows does not."""
    tables = {}
    for name in kept_tables(folder):
        rows = total = 0
        for part in iter_kept(folder, name):
            hashes = np.zeros(part.num_rows, np.uint64)
            for column in part.columns:
                hashes = mix(hashes, _bits(column))
            rows, total = rows + part.num_rows, (total + int(hashes.sum())) % 2**64
        tables[name] = rows, total
    return tables


def _bits(column: pa.ChunkedArray) -> np.ndarray:
    if not pa.types.is_primitive(column.type):
        return np.array([hash(value) for value in column.to_pylist()], np.int64)
    values = column.to_numpy()
    return values.view(f"u{values.itemsize}")


def decided(folder: RunFolder) -> dict[str, object]:
    summary = folder.summary()
    return {
        **{key: summary[key] for key in ("status", "digest", "collisions", "events")},
        "tallies": folder.totals().tallies.tolist(),
        "stored": stored(folder.path),
    }


def main() -> Iterator[Figure]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("config", nargs="?", help="by default minbias, in short slices at 100 Hz")
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seconds-per-fault", type=float, default=11.0, help="sets the length of the stream")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--no-links", action="store_true")
    parser.add_argument("--out", type=Path)
    asked = parser.parse_args()

    out, rng = claim_folder(asked.out, "faults").resolve(), random.Random(asked.seed)
    settings = load_settings(asked.config, [] if asked.config else LIGHT_LOAD, {"report": False, "seed": asked.seed})
    events = round(settings.load.rate_hz * asked.seconds_per_fault * (asked.faults + 5))
    settings = settings.model_copy(update={"events": events, "workers": 2, "producers": 2})
    at_once = settings.model_copy(update={"load": settings.load.model_copy(update={"rate": "max"})})
    at_once = at_once.model_copy(update={"workers": 1, "producers": 1})

    resumed_s = []
    with ExitStack() as resources:
        hosts = None if asked.no_links else Hosts(resources)
        stream = Stream(out / "disturbed", settings, hosts, resources)
        stream.await_flow()
        series = faults(asked.faults, hosts is not None, rng)
        for number, fault in enumerate(series, 1):
            inject(fault, stream, hosts, settings.delivery.silence, rng)
            if (seconds := stream.await_flow()) is None:
                print("The stream ran out before the faults did: raise --seconds-per-fault.")
                break
            resumed_s.append(seconds)
            print(f"{number:4} {' '.join(fault):22} flow after {resumed_s[-1]:4.1f} s", flush=True)
    disturbed = run(at_once, stream.folder.path, resume=True)  # Everything was killed: that is the last fault
    undisturbed = run(at_once, out / "undisturbed")

    expected, found, summary = decided(undisturbed), decided(disturbed), disturbed.summary()
    lost = without_producers(settings, out / "without-producers")
    results = {
        "faults": Counter(" ".join(fault) for fault in series[: len(resumed_s)]),
        "differences": [key for key in expected if expected[key] != found[key]],
        "resumed_s": {"median": float(np.median(resumed_s)), "max": max(resumed_s)},
        "later_than_limit": sum(seconds > LIMIT_S for seconds in resumed_s),
        **{key: summary[key] for key in ("digest", "collisions", "slices", "workers_lost")},
        "stored_rows": {name: rows for name, (rows, _) in found["stored"].items()},
        "without_producers": lost,
    }
    (out / "results.json").write_text(json.dumps(results, indent=1))
    print(json.dumps(results, indent=1))
    unaccounted = abs(lost["scheduled"] - lost["offered"]) + abs(lost["offered"] - sum(lost[fate] for fate in FATES))
    yield Figure("faults injected", len(resumed_s), at_least(asked.faults))
    yield Figure("differences from the undisturbed run", len(results["differences"]), at_most(0))
    yield Figure("the longest wait for flow", max(resumed_s), at_most(LIMIT_S), unit="s")
    yield Figure("collisions not accounted for without producers", unaccounted, at_most(0))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that the roles and the namespaces go too
    print_and_require(main())
