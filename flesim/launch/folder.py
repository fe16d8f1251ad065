"""A run's folder: how one is begun or reopened, what can be read from it, and how roles find the selector by it."""

import json
import shutil
import socket
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, cast

import msgpack
import platformdirs

from flesim.config import changed, load_settings
from flesim.consumers.selector.status import STATUS, Status, Summary, read_status
from flesim.consumers.selector.totals import Totals, unpack
from flesim.consumers.store import layout
from flesim.consumers.store.epochs import Epoch, append_epoch, read_epochs
from flesim.consumers.store.reading import verify_concluding_files
from flesim.consumers.store.writing import refuse_live, refuse_older_format, require_space
from flesim.experiment import Experiment
from flesim.launch.compatibility import changes, hashes_in, lasting, paths_of
from flesim.launch.epochs import RunEpochs
from flesim.settings import RunSettings
from flesim.settings.schema import settings_toml
from flesim.stream.delivery.link import Contact
from flesim.stream.delivery.settings import DEFAULT_SELECTOR, EVERY_ADDRESS, NetworkSettings, split_address
from flesim.stream.delivery.sockets import Secret
from flesim.stream.errors import BadInput, FlesimError
from flesim.stream.io.files import claim_folder, find_moved, replace_file

SETTINGS, SUMMARY, TOTALS = layout.SETTINGS, layout.SUMMARY, layout.TOTALS
TIMELINE = "timeline.json"
TARGETS = "targets.json"
CONTACT = "contact.json"
SECRET = "secret"
REPORT = "report.html"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def settings_for(cls, out: Path | None, resume: bool, settings: RunSettings) -> RunSettings:
        """The settings that the run there has, or would have."""
        if not resume or out is None:
            return settings.fixed(None)
        return cls(out).with_moved_files(settings.fixed(cls(out).settings()))

    @classmethod
    def prepare(
        cls,
        out: Path | None,
        resume: bool,
        settings: RunSettings,
        terms: Mapping[str, str],
        epochs: Sequence[Epoch] = (),
    ) -> Self:
        """`epochs` are changes that a new run is to make by itself."""
        if resume:
            assert out is not None
            refuse_older_format(out)
            return cls(out)._reopen(settings, terms)
        if out is not None and (out / layout.MANIFEST).exists():
            raise BadInput(f"{out} already holds a run, and flesim overwrites nothing: add --resume, or choose another")
        return cls(claim_folder(out))._begin(settings, terms, epochs)

    def checked(self) -> Self:
        layout.read_manifest(self.path)
        return self

    @property
    def identity(self) -> str:
        return str(layout.read_manifest(self.path)["run"])

    @property
    def is_complete(self) -> bool:
        """Such a run keeps the settings that it ran with, whatever a later --resume asks for."""
        return bool((self.read(SUMMARY) or {}).get("status") == "complete")

    def settings(self) -> RunSettings:
        return load_settings(self.checked().path / SETTINGS)

    @property
    def terms(self) -> dict[str, str]:
        """Those that it began with."""
        terms: dict[str, str] = layout.read_manifest(self.path)["terms"]
        return terms

    def with_moved_files(self, settings: RunSettings) -> RunSettings:
        """Finds the input, field map and models that were moved together with this folder."""
        hashes = self.terms.values()
        return _with_paths(
            settings, {key: find_moved(path, self.path, hashes) for key, path in paths_of(settings).items()}
        )

    def summary(self) -> Summary:
        path = self._ended(SUMMARY)
        if not isinstance(summary := self.read(SUMMARY), dict):
            raise layout.Damaged(f"{path} is damaged, or cannot be read")
        return cast(Summary, summary)

    def totals(self) -> Totals:
        verify_concluding_files(self.path, self.summary())
        try:
            return unpack(layout.read_file(self.path / TOTALS))
        except (ValueError, TypeError, AttributeError) as error:  # Format 1 has no checksum to show it
            raise layout.Damaged(f"{self.path / TOTALS} cannot be read: {error}") from None

    def epochs(self, settings: RunSettings, experiment: Experiment) -> RunEpochs:
        """From the settings that the run began with."""
        epochs = RunEpochs(settings, experiment, hashes_in(self.terms))
        for epoch in read_epochs(self.path):
            epochs.add(epoch, self.path)
        return epochs

    def epoch_totals(self) -> list[Totals]:
        """Of a run that has ended. Empty if it had no change."""
        if layout.EPOCH_TOTALS not in (summary := self.summary()).get("checksums", {}):
            return []
        verify_concluding_files(self.path, summary)
        return list(map(unpack, msgpack.unpackb(layout.read_file(self.path / layout.EPOCH_TOTALS))))

    def status(self) -> Status | None:
        """What the selector last said of itself. None before it has started."""
        return read_status(self.path)

    def timeline(self) -> list[dict[str, Any]]:
        return self.read(TIMELINE) or []

    def read(self, name: str) -> Any:
        """None for a file that is missing, or that a power cut left empty."""
        try:
            return json.loads((self.path / name).read_bytes())
        except OSError, ValueError:
            return None

    def write(self, name: str, content: Any, durable: bool = False) -> None:
        """Replaces the file in one step, so that no reader sees half of it. Anything but bytes is written as JSON."""
        if not isinstance(content, bytes):
            content = json.dumps(content, indent=1 if durable else None, default=lambda value: value.tolist()).encode()
        try:
            replace_file(self.path / name, content, durable)
        except OSError as error:
            raise FlesimError(f"cannot write in {self.path}: {error.strerror}. What was committed is safe") from None

    def remove(self, *names: str) -> None:
        for name in names:
            with suppress(OSError):
                (self.path / name).unlink()

    def discard_if_unused(self) -> None:
        """A run that could not even start should not stand in the way of the next attempt."""
        if not (self.path / layout.DATABASE).exists():
            self.discard()

    def discard(self) -> None:
        """Only for a run that has offered nothing. Files that are not flesim's own stay."""
        self.remove(
            layout.MANIFEST, layout.DATABASE, layout.COMMITTED, SETTINGS, SECRET, CONTACT, STATUS, TARGETS, TIMELINE
        )
        shutil.rmtree(self.path / layout.EPOCHS, ignore_errors=True)
        for folder in (self.path / layout.LOG, self.path):
            with suppress(OSError):
                folder.rmdir()

    def _begin(self, settings: RunSettings, terms: Mapping[str, str], epochs: Sequence[Epoch]) -> Self:
        manifest = {"format_version": layout.FORMAT_VERSION, "run": uuid.uuid4().hex, "terms": lasting(terms)}
        try:
            require_space(self.path, settings.store)
            self.write(SETTINGS, settings_toml(settings).encode(), durable=True)
            for epoch in epochs:
                append_epoch(self.path, epoch)
            self.write(layout.MANIFEST, manifest, durable=True)
        except FlesimError:
            self.discard_if_unused()
            raise
        return self

    def _reopen(self, settings: RunSettings, terms: Mapping[str, str]) -> Self:
        if difference := changes(self.terms, lasting(terms), "this command"):
            raise BadInput(f"cannot resume {self.path}: {difference}")
        refuse_live(self.path)
        self.remove(CONTACT)
        recorded = self.settings()
        lasting_settings = settings.model_copy(update={"network": recorded.network})
        if self.is_complete:
            lasting_settings = _with_paths(recorded, paths_of(settings))
        if lasting_settings is not recorded:
            self.write(SETTINGS, settings_toml(lasting_settings).encode(), durable=True)
        return self

    def _ended(self, name: str) -> Path:
        if not (self.checked().path / name).exists():
            raise BadInput(f"the run in {self.path} has not ended: wait for it, or finish it with --resume")
        return self.path / name


def _with_paths(settings: RunSettings, paths: Mapping[str, Path]) -> RunSettings:
    return settings if paths == paths_of(settings) else changed(settings, paths)


def selector_address(network: NetworkSettings) -> tuple[str, int]:
    return split_address(network.selector or DEFAULT_SELECTOR)


def secret_path(network: NetworkSettings, folder: RunFolder | None = None) -> Path:
    """A selector on a free port is found through its folder, so the secret goes there. Any other's goes by its port."""
    if network.secret_file is not None:
        return network.secret_file
    _, port = selector_address(network)
    if port == 0 and folder is not None:
        return folder.path / SECRET
    return platformdirs.user_state_path("flesim") / f"secret-{port}"


def reachable(host: str) -> str:
    return socket.gethostname() if host == EVERY_ADDRESS else host


def publish(folder: RunFolder, network: NetworkSettings, host: str, port: int) -> None:
    secret_file = str(secret_path(network, folder).resolve())
    folder.write(CONTACT, {"host": host, "port": port, "secret_file": secret_file, "encrypt": network.encrypt})


def locate(network: NetworkSettings, join: Path | None) -> Contact | None:
    if join is None:
        secret = Secret.read(secret_path(network), network.encrypt)
        return Contact(*selector_address(network), secret) if secret else None
    found = RunFolder(join).read(CONTACT)
    secret = found and Secret.read(network.secret_file or Path(found["secret_file"]), found["encrypt"])
    return Contact(found["host"], found["port"], secret) if secret else None
