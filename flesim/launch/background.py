"""A run on this machine that a Python program has started, supervised by a thread while the program goes on."""

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from flesim.consumers.selector.status import Status, Summary
from flesim.consumers.store.epochs import Epoch
from flesim.consumers.store.layout import MANIFEST
from flesim.launch.control import ChangeRefused, change_run
from flesim.launch.launcher import POLL_S, Launch
from flesim.stream.errors import FlesimError


class Run:
    """What `flesim.start` returns. It stands for its folder wherever a path is taken, as in `flesim.follow(run)`.

    Leaving a `with` block stops it. If the program ends first, the run is killed, and can be resumed.
    """

    def __init__(self, launch: Launch, as_options: Callable[..., Mapping[str, Any]]) -> None:
        """`as_options` turns the arguments of `control` into settings by dotted key."""
        self._as_options = as_options
        self.folder: Path = launch.folder.path
        self._launch, self._killed = launch, False
        self._error: BaseException | None = None
        self._ended = threading.Event()
        with ExitStack() as stack:
            stack.push(launch)
            launch.__enter__()
            threading.Thread(target=self._supervise, args=(stack.pop_all(),), name="flesim run", daemon=True).start()

    def _supervise(self, launched: ExitStack) -> None:
        try:
            with launched:
                while not self._killed and self._launch.poll():
                    time.sleep(POLL_S)
        except BaseException as error:
            self._error = error
        finally:
            self._ended.set()

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return f"<flesim run in {self.folder}, {'running' if self.is_running else 'ended'}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            if failure is None and not self._killed:
                self.stop()
        finally:
            self.kill()

    @property
    def is_running(self) -> bool:
        return not self._ended.is_set()

    def status(self) -> Status | None:
        """What status.json holds, which is renewed twice a second. None until the selector has started."""
        return self._launch.status()

    def control(self, settings: Mapping[str, Any] | None = None, *, paused: bool | None = None, **named: Any) -> Epoch:
        """Changes its load, thresholds, prescales, lines or models, as `flesim control` does, and returns the epoch.

        Settings are named as for `flesim.start`. A bad change raises BadInput, and the run goes on as it was.

        Example:
            run.control({"lines.lambda.prescale": 10}, rate="5kHz", model="bdt")
            run.control(paused=True)
        """
        options = self._as_options(settings, named)
        while self.is_running and self.status() is None:  # A selector may take any time to start
            time.sleep(POLL_S)
        if not self.is_running:
            raise ChangeRefused(f"the run in {self.folder} has ended")
        return change_run(self.folder, options, paused=paused)

    def wait(self, timeout: float | None = None) -> Summary:
        """What summary.json holds, once the run has ended. Raises FlesimError if it has failed.

        After a TimeoutError or Ctrl-C, the run goes on.
        """
        if not self._ended.wait(timeout):
            raise TimeoutError(f"the run in {self.folder} is still going after {timeout:g} s")
        if self._error is not None:
            raise self._error
        if self._killed:
            raise FlesimError(f"the run in {self.folder} was killed: finish it with resume=True")
        return self._launch.folder.summary()

    def stop(self, timeout: float | None = None) -> Summary:
        """Offers no more, finishes what has been offered, and returns the summary. A second call cuts that short."""
        self._launch.stop()
        return self.wait(timeout)

    def kill(self) -> None:
        """Ends its processes at once. What was committed is safe."""
        self._killed = self._killed or self.is_running
        self._ended.wait()

    def may_commit_more(self) -> bool:
        """For its followers. A run that could not start has left no folder, so they get its error."""
        if not self.is_running and not (self.folder / MANIFEST).exists():
            self.wait()
        return self.is_running
