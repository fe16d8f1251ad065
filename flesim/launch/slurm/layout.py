"""A farm's folder, and which of its tasks plays which role. Every task imports this, so it imports nothing slow."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from flesim.stream.errors import BadInput

FORMAT = 1
MANIFEST = "farm.json"
SETTINGS = "settings.toml"


@dataclass(frozen=True)
class FarmLayout:
    partitions: int
    producers: int
    workers: int
    """Like `producers`, in each partition."""
    restarts: int
    listen: str

    @property
    def partition_tasks(self) -> int:
        return 1 + self.producers + self.workers

    @property
    def tasks(self) -> int:
        return self.partitions * self.partition_tasks

    def place(self, rank: int) -> tuple[int, str]:
        """A task's partition and role. Slurm gives neighbouring ranks the same node, so a partition keeps together."""
        partition, place = divmod(rank, self.partition_tasks)
        if place == 0:
            return partition, "select"
        # Producers are spread among the workers, so that no one node's link carries all slices.
        others = self.producers + self.workers
        return partition, "produce" if (place - 1) * self.producers % others < self.producers else "work"

    def write(self, folder: Path) -> None:
        (folder / MANIFEST).write_text(json.dumps({"format_version": FORMAT, **asdict(self)}, indent=2) + "\n")

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            values = json.loads((folder / MANIFEST).read_text())
            if values.pop("format_version") != FORMAT:
                raise BadInput(f"{folder} was written by another version of flesim")
            return cls(**values)
        except OSError, json.JSONDecodeError, KeyError, TypeError:
            raise BadInput(f"{folder} is not the folder of a submitted run: it has no readable {MANIFEST}") from None


def partition_folder(folder: Path, index: int) -> Path:
    return folder / f"partition-{index}"
