"""What a stage of the chain is: one kind of data in, one out, with its own settings and its own timing."""

import time
from typing import Protocol


class StageTimes(dict[str, float]):
    """This thread's CPU seconds, by the name of the step that took them."""

    def __init__(self) -> None:
        self.resume()

    def resume(self) -> None:
        """The time since the last lap belongs to no step."""
        self._last = time.thread_time()

    def lap(self, name: str) -> None:
        before, self._last = self._last, time.thread_time()
        self[name] = self.get(name, 0.0) + self._last - before


class Stage[Taken, Given](Protocol):
    @property
    def takes(self) -> type:
        """Data of any other type have passed this point already, and skip the stage."""

    @property
    def laps(self) -> tuple[str, ...]:
        """The names under which it times itself. They become labels in the metrics and keys in summary.json."""

    def warm_up(self) -> None:
        """Compiles or loads every kernel."""

    def run(self, data: Taken, times: StageTimes, /) -> Given: ...
