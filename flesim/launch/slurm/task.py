"""One task of the Slurm job: supervises the role that its rank names.

By default Slurm signals only the task's own process, but a site may have it signal the role too (proctrack/linuxproc,
or SignalChildrenProcesses in cgroup.conf). A second SIGTERM would cut the drain short, so DRAIN_SIGNAL is passed on.
"""

import os
import signal
import sys
import time
import tomllib
from functools import partial
from pathlib import Path
from typing import Any

from flesim.launch.slurm.layout import SETTINGS, FarmLayout, partition_folder
from flesim.launch.supervisor import MESSAGE_PREFIX, RoleProcess, Supervisor
from flesim.stream.delivery.process import DRAIN_SIGNAL

POLL_S = 0.1
FOLDER_POLL_S = 2.0


class Task:
    def __init__(self, folder: Path, rank: int, attempt: str) -> None:
        self._folder, self._layout = folder, FarmLayout.read(folder)
        self._delivery = tomllib.loads((folder / SETTINGS).read_text(encoding="utf-8"))["delivery"]
        self._index, self._role = self._layout.place(rank)
        self._run = partition_folder(folder, self._index)
        # Once this exists the partition is over, so that no task waits until the time limit for another.
        self._over = folder / f".over-{attempt}-{self._index}"
        self._stopping = False

    def run(self) -> int:
        signal.signal(signal.SIGTERM, self._note_stop)
        name = f"partition {self._index}, {self._role}"
        role = Supervisor(name, self._spawn, self._run, self._layout.restarts, partial(print, flush=True))
        looked_at, passed_on = time.monotonic(), False
        while role.poll(restart=not self._stopping):
            if time.monotonic() - looked_at > FOLDER_POLL_S:
                looked_at = time.monotonic()
                if self._over.exists():
                    self._stopping = True
            if self._stopping and not passed_on:
                passed_on = True
                role.process.send_signal(signal.SIGCONT)  # As Slurm does before its SIGTERM
                role.process.send_signal(DRAIN_SIGNAL)
            time.sleep(POLL_S)
        if role.error:
            print(f"{MESSAGE_PREFIX}{role.error}", file=sys.stderr, flush=True)
        status = role.process.returncode
        if self._role == "select" or (role.error and not self._stopping):
            self._over.touch()
        # The selector's status says how the partition ended. A role that was still starting dies of the signal
        harmless = self._role != "select" or -status in (signal.SIGTERM, DRAIN_SIGNAL)
        return 0 if self._stopping and status < 0 and harmless else int(bool(status or role.error))

    def _note_stop(self, *_: object) -> None:
        self._stopping = True

    def _spawn(self, **options: Any) -> RoleProcess:
        return RoleProcess([self._role, *self._arguments()], os.environ, self._delivery, **options)

    def _arguments(self) -> list[str]:
        listen = self._layout.listen
        if self._role != "select":
            return [f"--join={self._run}", f"--listen={listen}"]
        return [
            str(self._folder / SETTINGS),
            f"--set=partition.index={self._index}",
            f"--out={self._run}",
            f"--selector={listen}:0",
            f"--listen={listen}",
            *(["--resume"] if (self._run / "run.json").exists() else []),
        ]


if __name__ == "__main__":
    job = f"{os.environ['SLURM_JOB_ID']}.{os.environ.get('SLURM_RESTART_COUNT', 0)}"
    sys.exit(Task(Path(sys.argv[1]), int(os.environ["SLURM_PROCID"]), job).run())
