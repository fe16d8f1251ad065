"""One run on this machine: starts the three role commands, restarts those that die or freeze, and stops them all."""

import logging
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Self

from flesim.consumers.selector.status import Status, slices_resolved
from flesim.consumers.store import layout
from flesim.consumers.store.epochs import Epoch
from flesim.consumers.store.writing import Store, refuse_live
from flesim.experiments import experiment_for
from flesim.launch import folder as files
from flesim.launch.compatibility import terms_of
from flesim.launch.folder import RunFolder
from flesim.launch.selector import conclude, open_accounts
from flesim.launch.startup import LAUNCHED, OPTION_VARIABLES
from flesim.launch.supervisor import WARNING_PREFIX, RoleProcess, Supervisor
from flesim.settings import RunSettings
from flesim.stream.delivery.settings import LOOPBACK
from flesim.stream.errors import BadInput, FlesimError

log = logging.getLogger(__name__)

POLL_S = 0.1


def run(
    settings: RunSettings, out: Path | None = None, resume: bool = False, epochs: Sequence[Epoch] = ()
) -> RunFolder:
    """Runs to the end, without a word. Raises FlesimError if the run fails."""
    with Launch(settings, out, resume, epochs) as launch:
        return launch.wait()


class Launch:
    """Leaving the `with` block kills whatever still runs, which loses nothing that was acknowledged."""

    def __init__(
        self, settings: RunSettings, out: Path | None = None, resume: bool = False, epochs: Sequence[Epoch] = ()
    ) -> None:
        """`epochs` are another run's changes, to be made at the same slices."""
        self.settings = settings = RunFolder.settings_for(out, resume, settings)
        self._experiment = experiment_for(settings)
        self._experiment.check()
        self.folder = RunFolder.prepare(out, resume, settings, terms_of(settings, self._experiment), epochs)
        self.children: list[Supervisor] = []
        """The selector's first."""
        self._warned: set[str] = set()
        self._signalled: Counter[int] = Counter()
        self._is_new = not resume
        self._stops = 0
        self._over = False

    def __enter__(self) -> Self:
        network, path = self.settings.network, str(self.folder.path.resolve())
        listen = [f"--listen={network.listen or LOOPBACK}"]
        selecting = [
            *("--resume", f"--out={path}", f"--metrics-port={network.metrics_port}"),
            f"--selector={network.selector or f'{LOOPBACK}:0'}",
            f"--set=network.encrypt={str(network.encrypt).lower()}",
            *(listen if network.listen else []),
            *([f"--secret-file={network.secret_file}"] if network.secret_file else []),
        ]
        self._start("the selector", "select", *selecting)
        for role, noun in (("produce", "producer"), ("work", "worker")):
            for index in range(getattr(self.settings, f"{noun}s")):
                self._start(f"{noun} {index + 1}", role, f"--join={path}", *listen)
        return self

    def _start(self, name: str, *arguments: str) -> None:
        environment = {key: value for key, value in os.environ.items() if key not in OPTION_VARIABLES}
        # It imports what this process would, and nothing that happens to lie in the working folder
        environment |= {LAUNCHED: "1", "PYTHONPATH": os.pathsep.join(sys.path)}
        # Its own session keeps the terminal's Ctrl-C from it
        spawn = partial(
            RoleProcess, arguments, environment, self.settings.delivery.model_dump(), start_new_session=True
        )
        self.children.append(Supervisor(name, spawn, self.folder.path, self.settings.restarts, self._say))

    def _say(self, line: str) -> None:
        """Every role would give the same warnings."""
        if line not in self._warned:
            self._warned |= {line} if line.startswith(WARNING_PREFIX) else set()
            log.warning("%s", line)

    def __exit__(self, *_: object) -> None:
        self._kill_all()
        with suppress(BadInput):
            refuse_live(self.folder.path)  # Of two commands that resume at once, the one that lost must leave these
            self.folder.remove(files.CONTACT, files.SECRET)
        if self._is_new:
            self.folder.discard_if_unused()

    def pids(self, role: str) -> list[int]:
        return [
            child.process.pid for child in self.children if child.process.role == role and child.process.poll() is None
        ]

    def status(self) -> Status | None:
        """None until the present selector has said something."""
        status = self.folder.status()
        return status if status and status["processes"][0]["pid"] == self.children[0].process.pid else None

    def stop(self) -> None:
        """The first call drains, and the second gives up the drain. Safe in a signal handler."""
        self._stops += 1

    def wait(self) -> RunFolder:
        while self.poll():
            time.sleep(POLL_S)
        return self.folder

    def poll(self) -> bool:
        """Whether the run is still going. Raises FlesimError once it has failed."""
        if self._over:
            return False
        selector, *others = self.children
        if not selector.poll() and (selector.message or not selector.error):
            self._kill_all()
            if selector.error:
                raise selector.error
            return False
        status = self.status()
        for child in others:
            if not child.poll(restart=not status or status["state"] != "finished") and not child.error:
                self._recall(child)
        if error := next((child.error for child in self.children if child.error), None):
            self._fail(error)
        if self._stops > 2:
            self._kill_all()
            raise FlesimError(f"killed: finish the run with --resume --out {self.folder.path}")
        if status and self._signalled[selector.process.pid] < self._stops:
            self._signalled[selector.process.pid] += 1
            selector.process.send_signal(signal.SIGTERM)
        return True

    def _recall(self, child: Supervisor) -> None:
        """A selector that died as it finished has a successor, which may need those whom it had sent away."""
        if (status := self.status()) and status["state"] != "finished":
            child.start()

    def _fail(self, error: FlesimError) -> None:
        self._kill_all()
        if (self.folder.path / layout.DATABASE).exists():
            with suppress(FlesimError):
                with closing(Store(self.folder.path, self.settings.store)) as store:
                    *_, epochs, accounting = open_accounts(self.folder, self.settings, self._experiment, store)
                if self._is_new and isinstance(error, BadInput) and accounting.ledger.reached == 0:
                    self.folder.discard()
                else:
                    conclude(self.folder, epochs, accounting, str(error))
        raise error

    def _kill_all(self) -> None:
        self._over = True
        for child in self.children:
            child.kill()


CALM_S = (0.5, 3.0)
"""Between two faults, counted from when slices flow again, so that the run does get to its end."""


class Chaos:
    """Kills and pauses of a run's processes, for resilience tests.

    The seed fixes the series of faults. Which slices they hit depends on timing.
    """

    def __init__(self, launch: Launch) -> None:
        self.faults = 0
        self._launch = launch
        self._random = random.Random(launch.settings.seed)
        self._paused: subprocess.Popen[bytes] | None = None
        self._resolved = 0
        self._next_at: float | None = None

    def step(self) -> None:
        status, now = self._launch.status(), time.monotonic()
        if self._next_at is None:
            if slices_resolved(status) > self._resolved:
                self._next_at = now + self._random.uniform(*CALM_S)
        elif now >= self._next_at and self._paused is not None:
            self._paused.send_signal(signal.SIGCONT)
            self._paused = self._next_at = None
            self._resolved = slices_resolved(status)
        elif now >= self._next_at and status and status["state"] == "running" and self._all_there(status):
            self._resolved = slices_resolved(status)
            self._strike(now)

    def _all_there(self, status: Status) -> bool:
        return {child.process.pid for child in self._launch.children} <= {each["pid"] for each in status["processes"]}

    def _strike(self, now: float) -> None:
        self.faults += 1
        victim = self._random.choice(self._launch.children)
        if self._random.random() < 0.5:
            log.warning("chaos kills %s", victim.name)
            victim.process.kill()
            self._next_at = None
        else:
            pause_s = self._random.uniform(0.1, 1.5) * self._launch.settings.delivery.silence
            log.warning("chaos pauses %s for %.1f s", victim.name, pause_s)
            victim.process.send_signal(signal.SIGSTOP)
            self._paused, self._next_at = victim.process, now + pause_s
