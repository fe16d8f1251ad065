"""Changes a live run: asks its selector, or those of all its partitions, for a new epoch."""

import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import zmq
from pydantic_core import to_jsonable_python
from zmq.utils.monitor import recv_monitor_message

from flesim.consumers.store.epochs import Epoch, read_epochs, verdict
from flesim.consumers.store.layout import partitions
from flesim.launch.folder import SUMMARY, RunFolder, locate, secret_path
from flesim.stream.delivery import protocol, wire
from flesim.stream.delivery.link import LAST_WORDS_MS, NEEDED, REFUSALS, Contact, Locate, dial, turned_away
from flesim.stream.delivery.protocol import Message
from flesim.stream.delivery.settings import DeliverySettings, NetworkSettings
from flesim.stream.delivery.sockets import Socket, Sockets, send
from flesim.stream.errors import BadInput, FlesimError

REACH_S = 10.0
"""Enough for a selector that is being restarted."""
ANSWER_S = 300.0
"""Workers may have to compile kernels. A selector refuses by itself after delivery.slice_timeout."""
POLL_S = 0.1
AGAIN = "If the change was made, asking for it again changes nothing"


class ChangeRefused(BadInput):
    """The run goes on as it was."""


class NoAnswer(FlesimError):
    """A selector could not be reached, or was lost before it answered."""


def change_run(
    run: Path | NetworkSettings,
    options: Mapping[str, Any] | None = None,
    overrides: Sequence[str] = (),
    paused: bool | None = None,
    secret_file: Path | None = None,
) -> Epoch:
    """Gives the new epoch once it is recorded, or the present one if nothing had to change.

    `run` is a run's or a farm's folder, or says where the selector is. `options` are values by dotted key, such as
    {"load.rate": "5kHz"}, and `overrides` are texts as after --set. Raises ChangeRefused, with the reason, or NoAnswer.
    """
    contacts = [_contact(folder, secret_file) for folder in partitions(run)] if isinstance(run, Path) else [_at(run)]
    change = protocol.Change(
        change=uuid.uuid4().hex,
        overrides=list(overrides),
        options={key: value for key, value in to_jsonable_python(options or {}).items() if value is not None},
        folder=str(Path.cwd()),
        paused=paused,
        partitions=len(contacts),
    )
    with closing(Sockets(DeliverySettings().max_frame)) as sockets, ExitStack() as connections:
        selectors = [connections.enter_context(closing(_Selector(sockets, contact))) for contact in contacts]
        for selector in selectors:
            selector.connect()
        if len(selectors) == 1:
            return _epoch(_ask(selectors, change)[0])
        assert isinstance(run, Path)
        return _change_together(run, selectors, change)


def _change_together(farm: Path, selectors: Sequence[_Selector], change: protocol.Change) -> Epoch:
    try:
        answers = _ask(selectors, change)
        if all(isinstance(answer, protocol.Changed) for answer in answers):
            return _epoch(answers[0])
        held = [
            each for each in _ask(selectors, protocol.Hold(change=change.change)) if isinstance(each, protocol.Agreed)
        ]
        if len(held) < len(selectors) or len({each.epoch for each in held}) > 1:
            raise ChangeRefused("the partitions are at different epochs")
        if verdict(farm, change.change, max(each.first_slice or 0 for each in held)) is None:
            raise ChangeRefused("the partitions did not agree in time")
    finally:
        for selector in selectors:
            selector.tell(protocol.Settle(change=change.change))
    # It is made now. A selector that is lost finds the verdict when it starts again
    for selector in selectors:
        with suppress(NoAnswer, ChangeRefused):
            selector.answer()
    if made := [epoch for folder in partitions(farm) for epoch in read_epochs(folder) if epoch.number == held[0].epoch]:
        return made[0]
    raise NoAnswer("the selectors were lost. They make the change when they start again")


def _ask(selectors: Sequence[_Selector], request: Message) -> list[Message]:
    for selector in selectors:
        selector.tell(request)
    return [selector.answer() for selector in selectors]


def _epoch(answer: Message) -> Epoch:
    assert isinstance(answer, protocol.Changed)
    return Epoch.model_validate_json(answer.epoch)


class _Selector:
    """One connection, which proves the run's secret."""

    def __init__(self, sockets: Sockets, find: Locate) -> None:
        self._sockets, self._find = sockets, find
        self._open: tuple[Socket, Socket] | None = None
        self._name = "the selector"

    def connect(self) -> None:
        """It looks for the address again and again, since a selector that starts anew may have another."""
        deadline, dialled = time.monotonic() + REACH_S, None
        while time.monotonic() < deadline:
            if (contact := self._find()) not in (None, dialled):
                assert contact is not None
                self.close()
                dialled, self._name = contact, f"the selector at {contact.host}:{contact.port}"
                self._open = dial(self._sockets, contact, zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED)
            if self._open is None:
                time.sleep(POLL_S)
            elif self._open[1].poll(round(1000 * POLL_S)):
                event = recv_monitor_message(self._open[1])["event"]
                if event & REFUSALS:
                    raise ChangeRefused(str(turned_away(self._name, event)))
                if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                    return
        raise NoAnswer(f"{self._name} does not answer: {NEEDED}")

    def tell(self, request: Message) -> None:
        assert self._open is not None
        send(self._open[0], [wire.encode(request)])

    def answer(self) -> Message:
        assert self._open is not None
        socket, _ = self._open
        if socket not in zmq.select(list(self._open), [], [], ANSWER_S)[0] and not socket.poll(round(1000 * POLL_S)):
            raise NoAnswer(f"{self._name} was lost before it answered. {AGAIN}")
        answer = wire.decode(socket.recv())
        if isinstance(answer, protocol.Refused):
            raise ChangeRefused(answer.reason)
        if isinstance(answer, protocol.Rejoin):
            raise ChangeRefused(f"{self._name} has another version of flesim")
        return answer

    def close(self) -> None:
        if self._open is not None:
            socket, monitor = self._open
            socket.disable_monitor()
            monitor.close()
            socket.close(LAST_WORDS_MS)
        self._open = None


def _contact(path: Path, secret_file: Path | None) -> Locate:
    folder = RunFolder(path).checked()

    def find() -> Contact | None:
        if (path / SUMMARY).exists():
            raise ChangeRefused(f"the run in {folder.path} has ended")
        return locate(NetworkSettings(secret_file=secret_file), path)

    return find


def _at(network: NetworkSettings) -> Locate:
    if locate(network, None) is None:
        raise BadInput(f"there is no secret in {secret_path(network)}: name the run's folder, or give --secret-file")
    return partial(locate, network, None)
