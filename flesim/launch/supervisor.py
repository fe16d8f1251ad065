"""The supervisor, which keeps a role's process going for `flesim run` and for a Slurm task. Both its ends are here.

A role that ends is started again, unless its run is over or it has said why it cannot go on. It is given up after
`restarts` deaths in a row with no slice resolved between its warm-up and its death.

The role's standard input is a socket to the supervisor. The role ends when that closes, and writes a heartbeat to it
from the end of its warm-up. A role is frozen, and is killed so that another can take its place, if

- the system says that it is stopped, for twice `delivery.silence`; or
- its heartbeat ceases for `delivery.slice_timeout` more, as when compiled code hangs and holds Python's lock.

Neither is true of a role that is only slow. Time in which the supervisor itself was paused does not count.
"""

import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from flesim.consumers.selector.status import read_status, slices_resolved
from flesim.stream.errors import BadInput, FlesimError

SUPERVISED = "FLESIM_SUPERVISED"
HEARTBEAT_S = 0.25
BEAT, RUN_OVER = b".", b"!"
MESSAGE_PREFIX = "flesim: "
WARNING_PREFIX = f"{MESSAGE_PREFIX}warning: "


def is_supervised() -> bool:
    return SUPERVISED in os.environ


class SupervisorLink:
    """As the role sees it. A process that has none may call `start_heartbeat` all the same."""

    def __init__(self) -> None:
        self._socket: socket.socket | None = None
        self._beating = False

    def attach(self) -> None:
        self._socket = socket.socket(fileno=os.dup(sys.stdin.fileno()))
        threading.Thread(target=self._attend, args=(self._socket,), name="supervision", daemon=True).start()

    def start_heartbeat(self) -> None:
        """Only after warm-up: loading libraries and compiling may hold Python's lock for any time."""
        self._beating = True
        self._beat()

    def run_is_over(self) -> None:
        self._beat(RUN_OVER)

    def _attend(self, connection: socket.socket) -> None:
        while not select.select([connection], [], [], HEARTBEAT_S)[0]:
            self._beat()
        os._exit(1)

    def _beat(self, word: bytes = BEAT) -> None:
        if self._socket is not None and self._beating:
            with suppress(OSError):
                self._socket.send(word, socket.MSG_DONTWAIT)


supervisor_link = SupervisorLink()


class RoleProcess(subprocess.Popen[bytes]):
    def __init__(
        self,
        arguments: Sequence[str],
        environment: Mapping[str, str],
        delivery: Mapping[str, Any],
        prefix: Sequence[str] = (),
        **options: Any,
    ) -> None:
        """`delivery` is that table of the run's settings. A `prefix` must replace itself with the command."""
        self._stopped_limit_s = 2 * delivery["silence"]
        self._silent_limit_s = self._stopped_limit_s + delivery["slice_timeout"] + 2 * HEARTBEAT_S
        self._stopped_s = self._silent_s = 0.0
        self.is_warm = self.run_is_over = self._frozen = False
        self._checked_at = time.monotonic()
        self.role = arguments[0]
        self._socket, theirs = socket.socketpair()
        with theirs:
            command = [*prefix, sys.executable, "-P", "-m", "flesim", *arguments]
            super().__init__(command, stdin=theirs.fileno(), env={**environment, SUPERVISED: "1"}, **options)

    def has_ended(self) -> bool:
        """Call it several times a second. It also kills a role that is frozen."""
        if self.poll() is None and self._is_frozen():
            self._frozen = True
            self.kill()
        if self.returncode is not None:
            self._hear()
            self._socket.close()
        return self.returncode is not None

    @property
    def fate(self) -> str:
        if self._frozen:
            return "was frozen"
        status = self.returncode
        return f"was ended by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"

    def _hear(self) -> bool:
        heard = b""
        with suppress(OSError):
            heard = self._socket.recv(65536, socket.MSG_DONTWAIT)
        self.is_warm |= bool(heard)
        self.run_is_over |= RUN_OVER in heard
        return bool(heard)

    def _is_frozen(self) -> bool:
        import psutil  # Here, since only the supervisor needs it

        before, self._checked_at = self._checked_at, time.monotonic()
        step_s = min(self._checked_at - before, self._stopped_limit_s / 4)
        if self._hear():
            self._stopped_s = self._silent_s = 0.0
            return False
        try:
            state = psutil.Process(self.pid).status()
        except psutil.Error:
            return False
        self._stopped_s = self._stopped_s + step_s if state == psutil.STATUS_STOPPED else 0.0
        if self.is_warm and state != psutil.STATUS_TRACING_STOP:  # A debugger may take its time
            self._silent_s += step_s
        return bool(self._stopped_s > self._stopped_limit_s or self._silent_s > self._silent_limit_s)


class Supervisor:
    def __init__(
        self, name: str, spawn: Callable[..., RoleProcess], folder: Path, restarts: int, say: Callable[[str], None]
    ) -> None:
        """`spawn` takes Popen's options. `say` is given each line that the role writes, and each restart."""
        self.name, self._spawn, self._folder, self._restarts, self._say = name, spawn, folder, restarts, say
        self._deaths_in_a_row = 0
        self.start()

    def start(self) -> None:
        self.error: FlesimError | None = None
        """Why it has been given up."""
        self.message: str | None = None
        """Why it could not go on, if it said so itself."""
        self._resolved_when_warm: int | None = None
        self.process = self._spawn(stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        self._relay = threading.Thread(target=self._relay_output, args=(self.process,), daemon=True)
        self._relay.start()

    def poll(self, restart: bool = True) -> bool:
        """Whether the role is running, perhaps anew. Call it several times a second."""
        process = self.process
        if not self._has_ended():
            if process.is_warm and self._resolved_when_warm is None:
                self._resolved_when_warm = slices_resolved(read_status(self._folder))
            return True
        if self.message:
            self.error = (BadInput if process.returncode == BadInput.exit_status else FlesimError)(self.message)
        if self.error or not restart or (process.run_is_over and process.returncode == 0):
            return False
        before = self._resolved_when_warm
        made_progress = before is not None and slices_resolved(read_status(self._folder)) > before
        self._deaths_in_a_row = 1 if made_progress else self._deaths_in_a_row + 1
        if self._deaths_in_a_row > self._restarts:
            after = f"after {self._restarts} restarts in a row (the setting restarts)"
            self.error = FlesimError(f"{self.name} {process.fate}, {after}")
            return False
        self._say(f"{self.name} {process.fate}, and is started again")
        self.start()
        return True

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        self._has_ended()

    def _has_ended(self) -> bool:
        if not self.process.has_ended():
            return False
        self._relay.join(timeout=2.0)
        return True

    def _relay_output(self, process: RoleProcess) -> None:
        assert process.stdout is not None
        with process.stdout:
            for raw in process.stdout:
                line = raw.decode(errors="replace").rstrip()
                if line.startswith(WARNING_PREFIX):
                    self._say(line)
                elif line.startswith(MESSAGE_PREFIX):
                    self.message = line.removeprefix(MESSAGE_PREFIX)
                else:
                    self._say(f"{self.name}: {line}")
